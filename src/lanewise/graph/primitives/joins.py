"""Arrays that are put together from parts."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lanewise import lang as lw
from lanewise.backends.layout import dense_strides
from lanewise.graph.model.index_maps import IndexMap, Space, Window
from lanewise.graph.model.nodes import Element, Kind, Node
from lanewise.graph.primitives import gathers, leaves, maps, overrides, views

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced


def concatenate(parts: Sequence[Traced], axis: int) -> Traced:
    """For parts of one dtype, whose other axes agree."""
    parts = _in_runs(parts) if axis == 0 else parts
    if len(parts) == 1:
        return parts[0]
    graph, starts = parts[0].graph, list(itertools.accumulate((x.shape[axis] for x in parts), initial=0))
    shape = (*parts[0].shape[:axis], starts[-1], *parts[0].shape[axis + 1 :])
    filled = [(start, x) for start, x in zip(starts, parts, strict=False) if x.size]
    if not filled:
        result = maps.full(graph, shape, 0, parts[0].dtype)
    else:
        # Each element reads every part, at the nearest position that it has, and keeps one.
        positions = leaves.positions_in(graph, shape, axis)
        result, *others = (x if x.shape[axis] == 1 else gathers.take(x, positions - at, axis) for at, x in filled)
        for (start, _), other in zip(filled[1:], others, strict=True):
            result = maps.selected(positions < start, result, other)
        args = views.broadcast_to(result, shape).node, *(x.node for _, x in filled)
        result = graph.wrap(graph, graph.node("join", args, shape, result.dtype, axis, args[0].layout))

    def backward(gradient: Traced) -> list[Traced]:
        return [gradient[(*[slice(None)] * axis, slice(*ends))] for ends in itertools.pairwise(starts)]

    return overrides.with_derivative([result], parts, backward)[0]


def stack(parts: Sequence[Traced]) -> Traced:
    """Join arrays along a new first axis."""
    return concatenate([x[None] for x in parts], 0)


def _in_runs(parts: Sequence[Traced]) -> list[Traced]:
    """Neighbouring rows of one array as one part. A list that a loop has filled has thousands."""
    runs: list[tuple[Node, int, int] | Traced] = []
    for x in parts:
        node = x.node
        while node.op == "view" and node.attr.kind == "reshape":
            node = node.args[0]
        whole = node.args[0] if node.op == "view" and node.attr.kind == "slice" else node
        rows, *others = node.attr.detail if whole is not node else [range(0)]
        is_whole = [*others] == [range(n) for n in whole.shape[1:]] and node.shape == x.shape
        if not (rows and rows.step == 1 and is_whole):
            runs.append(x)
        elif runs and isinstance(last := runs[-1], tuple) and last[0] is whole and last[2] == rows.start:
            runs[-1] = whole, last[1], rows.stop
        else:
            runs.append((whole, rows.start, rows.stop))
    graph = parts[0].graph
    return [graph.wrap(graph, x[0])[x[1] : x[2]] if isinstance(x, tuple) else x for x in runs]


def roll(x: Traced, shift: int | Traced, axis: int) -> Traced:
    extent = x.shape[axis]
    if x.size and not isinstance(shift, int):
        amount = shift.astype(x.graph.long)
        moved = leaves.positions(x, axis) - amount % extent
        result = gathers.take(x, lw.select(moved < 0, moved + extent, moved), axis)
        return overrides.with_derivative([result], [x], lambda gradient: (roll(gradient, -amount, axis),))[0]
    if not isinstance(shift, int) or not x.size or not (shift := shift % extent):
        return x
    # Either way, the usual position is the plain difference, which a CPU follows from lane to lane.
    if shift <= extent // 2:
        moved = leaves.positions(x, axis) - shift
        moved = lw.select(moved < 0, moved + extent, moved)
    else:
        moved = leaves.positions(x, axis) + (extent - shift)
        moved = lw.select(moved < extent, moved, moved - extent)
    result = gathers.take(x, moved, axis)
    return overrides.with_derivative([result], [x], lambda gradient: (roll(gradient, -shift, axis),))[0]


def position_in(element: Element) -> IndexMap | None:
    """An element's position along the axis of its `join`."""
    node = element.node
    return element.form.through(node.shape, Window(0, tuple(int(k == node.attr) for k in range(len(node.shape)))))


def starts_of(node: Node) -> list[int]:
    """Where each part of a `join` starts, and then its length."""
    return list(itertools.accumulate((part.shape[node.attr] for part in node.args[1:]), initial=0))


class _Join(Kind, op="join"):
    """`args[1:]` end to end along the axis `attr`. `args[0]` is the same, for a kernel that meets several."""

    def demand(self, element: Element, space: Space, is_root: bool) -> tuple[Element, ...] | str:
        node, position = element.node, position_in(element)
        for part, (start, stop) in zip(node.args[1:], itertools.pairwise(starts_of(node)), strict=True):
            if position is not None and start <= position.span[0] and position.span[1] < stop:
                strides = dense_strides(part.shape)
                if moved := element.form.through(node.shape, Window(-start * strides[node.attr], strides)):
                    return (Element(part, moved),)
        return (Element(node.args[0], element.form),)
