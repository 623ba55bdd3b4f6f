"""Writing to a part of an array. In the graph that gives a new array, and fusion makes it a write in place again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise.backends.layout import dense_strides
from lanewise.graph.model.index_maps import Space, Window, composed
from lanewise.graph.model.nodes import MISFIT, Element, Gradient, Gradients, Graph, Kind, Node
from lanewise.graph.primitives import maps, tuples, views

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced


def update(base: Traced, steps: Sequence[views.Step], value: Traced) -> Traced:
    """`base` with `value` in the view that `steps` lead to. It has that view's shape, and the same dtype."""
    graph = base.graph
    if not value.size:
        return base
    if value.size == base.size and all(step.kind not in ("window", "shift") for step in steps):
        shapes = [base.shape, *(step.shape for step in steps)]
        for step, shape in zip(reversed(steps), reversed(shapes[:-1]), strict=True):
            value = views.undone(value, step, shape)
        return value
    args = base.node, value.node, *(shift.by for shift in shifts_of(steps))
    return graph.wrap(graph, graph.node("update", args, base.shape, base.dtype, tuple(steps), base.node.layout))


def shifts_of(steps: Sequence[views.Step]) -> list[views.Shift]:
    return [step.detail for step in steps if step.kind == "shift"]


def with_shifts(steps: Sequence[views.Step], scalars: Sequence[Node]) -> list[views.Step]:
    """The steps in the graph that fusion reads, where these are the scalars of their shifts."""
    rest = iter(scalars)
    return [x._replace(detail=x.detail._replace(by=next(rest))) if x.kind == "shift" else x for x in steps]


class Part(NamedTuple):
    """Where an update's value goes. The window has a leading axis for each shift, with that many places."""

    window: Window
    counts: tuple[int, ...] = ()


def _part_of(steps: Sequence[views.Step]) -> Part | None:
    if not shifts_of(steps):
        return None if (window := views.window_of(steps)) is None else Part(window)
    counts, shape = list[int](), steps[-1].shape
    window = Window(0, dense_strides(shape))
    for step in reversed(steps):
        if (window := composed((*counts, *shape), window, step.shape, step.window)) is None:
            return None
        if step.kind == "shift":
            counts, window = [step.detail.limit, *counts], Window(window.offset, (step.detail.stride, *window.strides))
    return Part(window, tuple(counts))


def overwritten(base: Traced, value: Traced) -> Traced:
    """`value`, in the memory of `base`. It is written in its turn among the updates, and not when first needed."""
    graph, whole = base.graph, views.whole(base.shape)
    node = graph.node("update", (base.node, value.node), base.shape, base.dtype, (whole,), base.node.layout)
    return graph.wrap(graph, node) if base.size else base


def wholly(base: Traced, value: Traced) -> Node:
    """For fusion: an update of every element."""
    part = Part(Window(0, dense_strides(base.shape)))
    return base.graph.node("update", (base.node, value.node), base.shape, base.dtype, part, base.node.layout)


def in_windows(base: Traced, steps: Sequence[views.Step], value: Traced) -> Traced:
    """An update as fusion reads it. Where one window cannot express the steps, it is several."""
    graph = base.graph
    if (part := _part_of(steps)) is not None:
        args = base.node, value.node, *(shift.by for shift in shifts_of(steps))
        return graph.wrap(graph, graph.node("update", args, base.shape, base.dtype, part, base.node.layout))
    first, view = steps[0], views.viewed(base, steps[:1]).node
    view = view.kind.legalized(graph, view, view.args) if first.kind == "shift" else view
    inner = in_windows(graph.wrap(graph, view), steps[1:], value)
    is_whole = inner.size == base.size and first.kind not in ("window", "shift")
    return views.undone(inner, first, base.shape) if is_whole else in_windows(base, [first], inner)


class _Update(Kind, op="update"):
    """`args[0]` with `args[1]` in the view that `attr` describes: by its steps, and for fusion as one `Part`.

    The other `args` are the scalars of its shifts.
    """

    def gradient(self, node: Node, inputs: Sequence[Traced], given: Gradients, wanted: Sequence[int]) -> Gradients:
        gradient, is_gated = given[0]
        of_value = views.viewed(gradient, node.attr)
        zeros = maps.full(gradient.graph, of_value.shape, 0, gradient.dtype)
        found = Gradient(update(gradient, node.attr, zeros), True), Gradient(of_value, is_gated)
        return {k: found[k] for k in wanted}

    def legalized(self, graph: Graph, node: Node, operands: Sequence[Any]) -> Any:
        base, value = tuples.wrapped(graph, operands[:2])
        return in_windows(base, with_shifts(node.attr, operands[2:]), value).node

    def demand(self, element: Element, space: Space, is_root: bool) -> tuple[Element, ...] | str:
        return MISFIT
