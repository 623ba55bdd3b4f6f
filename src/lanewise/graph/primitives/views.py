"""Views of a traced array. A view moves no data."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise import lang as lw
from lanewise.backends.layout import dense_strides
from lanewise.errors import ArgumentError
from lanewise.graph.model.axes import as_integer, axes_of, broadcasts_to, padded
from lanewise.graph.model.index_maps import IndexMap, Shape, Space, Term, Window, by_axes, composed
from lanewise.graph.model.nodes import MISFIT, Element, Gradient, Gradients, Graph, Kind, Node
from lanewise.graph.primitives import gathers, joins, leaves, maps, reductions, updates
from lanewise.ir import DType, Emitter, Instr
from lanewise.ir.fragment import Fragment

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced


_UNSET = object()


class Step(NamedTuple):
    """How a view comes from the array before it. The window counts that array's elements in row-major order."""

    kind: str
    """A broadcast, reshape, transpose, slice or shift, or any other window."""
    shape: Shape
    window: Window
    detail: Any = None
    """The order of a transpose's axes, the ranges of a slice, or the `Shift` of a shift. True for a window that has
    no element twice, and so has a gradient."""


class Shift(NamedTuple):
    """A window moves along an axis by a scalar, which is known to be a natural number below `limit`."""

    by: Node
    limit: int
    stride: int


@dataclass(frozen=True, eq=False)
class Moving:
    """In a subscript: `length` elements, `step` apart, from a run-time `start` on. All of them are inside the axis.

    Without a length it is one index.
    """

    start: Traced
    length: int | None = None
    step: int = 1


def whole(shape: Shape) -> Step:
    """The step that keeps all of an array of this shape as it is."""
    return Step("reshape", shape, Window(0, dense_strides(shape)))


def _view(x: Traced, shape: Shape, window: Window, kind: str, detail: Any = None) -> Traced:
    return viewed(x, [Step(kind, shape, window, detail)])


def viewed(x: Traced, steps: Sequence[Step]) -> Traced:
    graph, node = x.graph, x.node
    for step in steps:
        op, args = ("shift", (node, step.detail.by)) if step.kind == "shift" else ("view", (node,))
        strides = _layout(node.shape, node.layout, step.shape, step.window)
        node = graph.node(op, args, step.shape, node.dtype, step, strides)
    return graph.wrap(graph, node) if steps else x


def unset(x: Traced) -> Traced:
    """The same, but for a kernel that writes it, whose elements need not be there first. So it is with `np.empty`."""
    return _view(x, x.shape, Window(0, dense_strides(x.shape)), "reshape", _UNSET)


def is_unset(node: Node) -> bool:
    return node.op == "view" and node.attr.detail is _UNSET


def shifted(x: Traced, axis: int, moving: Moving) -> Traced:
    length, strides = moving.length or 1, dense_strides(x.shape)
    count = x.shape[axis] - (length - 1) * moving.step
    window = Window(0, (*strides[:axis], strides[axis] * moving.step, *strides[axis + 1 :]))
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    return _view(x, shape, window, "shift", Shift(moving.start.node, count, strides[axis]))


def source_of(node: Node, stop: Node | None = None) -> tuple[Node, list[Step]]:
    """What a node is a view of, going no further than `stop`, and the steps from there."""
    steps = []
    while node.op in ("view", "shift") and node is not stop:
        steps.append(node.attr)
        node = node.args[0]
    return node, steps[::-1]


def window_of(steps: Sequence[Step]) -> Window | None:
    """One window for some steps, of which there is at least one, unless strides cannot express them."""
    window: Window | None = steps[-1].window
    for step in reversed(steps[:-1]):
        window = window and composed(steps[-1].shape, window, step.shape, step.window)
    if window is None:  # A reshape may fit only once the transposes before it have cancelled.
        window = steps[0].window
        for before, step in itertools.pairwise(steps):
            window = window and composed(step.shape, step.window, before.shape, window)
    return window


def undone(x: Traced, step: Step, shape: Shape) -> Traced:
    """The array of this shape of which `x` is a view, for a step that keeps every element once."""
    if step.kind == "transpose":
        return transpose(x, [step.detail.index(k) for k in range(x.ndim)])
    return sliced(x, step.detail) if step.kind == "slice" else reshape(x, shape)


@functools.lru_cache(maxsize=1024)  # A loop takes the same views again and again.
def _layout(source: Shape, strides: Shape, shape: Shape, window: Window) -> Shape | None:
    if 0 in shape:
        return None
    form = by_axes(shape, window).through(source, Window(0, strides))
    if form is None:
        return None
    steps = {term.source: term.step for term in form.terms if term.unit == 1}
    return tuple(steps.get(axis, 0) for axis in range(len(shape)))


def broadcast_to(x: Traced, shape: Shape) -> Traced:
    if x.shape == shape:
        return x
    if not broadcasts_to(x.shape, shape):
        raise ArgumentError(
            f"An array of shape {x.shape} does not broadcast to {shape}.",
            "counting from the last axis, make each of its sizes the new one, or 1.",
        )
    own = padded(x.shape, len(shape))
    strides = tuple(0 if extent == 1 else stride for extent, stride in zip(own, dense_strides(own), strict=True))
    return _view(x, shape, Window(0, strides), "broadcast")


def reshape(x: Traced, shape: Sequence[Any]) -> Traced:
    asked = tuple(as_integer(extent, "A size") for extent in shape)
    known = math.prod(extent for extent in asked if extent != -1)
    extents = tuple(x.size // known if extent == -1 and known else extent for extent in asked)
    if asked.count(-1) > 1 or min(extents, default=0) < 0 or math.prod(extents) != x.size:
        raise ArgumentError(
            f"An array of shape {x.shape} cannot be reshaped to {asked}.",
            f"pass sizes whose product is {x.size}. One of them may be -1.",
        )
    return x if extents == x.shape else _view(x, extents, Window(0, dense_strides(extents)), "reshape")


def lying_along(vector: Traced, axis: int, ndim: int) -> Traced:
    """The elements along one axis of `ndim`, so that they broadcast across the others."""
    return reshape(vector, [vector.size if k == axis else 1 for k in range(ndim)])


def transpose(x: Traced, axes: Sequence[Any]) -> Traced:
    order, strides = axes_of(tuple(axes), x.ndim), dense_strides(x.shape)
    if len(order) != x.ndim:
        raise ArgumentError(f"The axes {tuple(axes)} are not all {x.ndim} of the array's.", "name each axis once.")
    if list(order) == sorted(order):
        return x
    window = Window(0, tuple(strides[axis] for axis in order))
    return _view(x, tuple(x.shape[axis] for axis in order), window, "transpose", order)


def sliced(x: Traced, ranges: Sequence[range]) -> Traced:
    """The elements whose index on each axis is in that axis's range."""
    if all(each == range(extent) for each, extent in zip(ranges, x.shape, strict=True)):
        return x
    pairs = list(zip(ranges, dense_strides(x.shape), strict=True))
    window = Window(sum(r.start * stride for r, stride in pairs), tuple(r.step * stride for r, stride in pairs))
    return _view(x, tuple(map(len, ranges)), window, "slice", tuple(ranges))


def subscript(x: Traced, key: Any) -> Traced:
    """NumPy's basic indexing."""
    items = list(key) if isinstance(key, tuple) else [key]
    dots = [k for k, item in enumerate(items) if item is Ellipsis]
    spare = x.ndim - sum(item is not None and item is not Ellipsis for item in items)
    if spare < 0 or len(dots) > 1:
        raise ArgumentError(
            f"An array of shape {x.shape} was given too many indices.", "give each axis one at most, and one `...`."
        )
    at = dots[0] if dots else len(items)
    items[at : at + 1] = [slice(None)] * spare
    ranges: list[range] = []
    shape = []
    for item in items:
        if isinstance(item, Moving):
            x, item = shifted(x, len(ranges), item), 0 if item.length is None else slice(None)
        if item is not None:
            ranges.append(_range(item, x.shape[len(ranges)]))
        if item is None or isinstance(item, slice):
            shape.append(1 if item is None else len(ranges[-1]))
    return reshape(sliced(x, ranges), shape)


def _range(item: Any, extent: int) -> range:
    try:
        if isinstance(item, bool):
            raise TypeError
        found = range(extent)[item]
    except IndexError:
        raise ArgumentError(
            f"The index {item} is outside an axis of size {extent}.", f"pass one from {-extent} to {extent - 1}."
        ) from None
    except (TypeError, ValueError):
        raise ArgumentError(
            f"A traced array cannot be indexed by {item!r}.",
            "use integers, slices of integers, None and `...`. For a mask use `lw.select`, "
            "and for an array of indices `ops.gather`.",
        ) from None
    return found if isinstance(found, range) else range(found, found + 1)


def _unbroadcast(gradient: Traced, x: Traced) -> Traced:
    axes = [axis for axis, extent in enumerate(padded(x.shape, gradient.ndim)) if extent != gradient.shape[axis]]
    return (reductions.combined("add", maps.widened(gradient), axes) if axes else gradient).reshape(x.shape)


@functools.lru_cache(maxsize=64)
def _place_in_slice(dtype: DType, step: int) -> Fragment:
    """Whether a position is in a slice, and if so where. The step is compiled in, as a division would be slow."""

    def body(out: Emitter, position: Instr, first: Instr, last: Instr) -> tuple[Instr, Instr]:
        offset = out.op("sub", position, first)
        is_kept = out.op("bit_and", out.op("ge", position, first), out.op("le", position, last))
        if step == 1:
            return is_kept, offset
        natural, stride = out.op("maximum", offset, out.const(0, dtype)), out.const(step, dtype)
        is_met = out.op("eq", out.op("mod", natural, stride), out.const(0, dtype))
        return out.op("bit_and", is_kept, is_met), out.op("floor_div", natural, stride)

    return Fragment.build("slice", (dtype,) * 3, body)


def _unslice(gradient: Traced, x: Traced, ranges: Sequence[range]) -> Traced:
    shape, is_inside, spread = list(x.shape), None, []
    for axis, given in enumerate(ranges):
        kept = given[::-1] if given.step < 0 else given
        if given.step < 0:
            gradient = gradient[(*[slice(None)] * axis, slice(None, None, -1))]
        if len(kept) > 1 and kept.step > 1 and shape[axis] % kept.step == 0:
            # As an interleaving with zeros, whose parts a kernel tells apart at compile time.
            spread.append((axis, kept.step, kept.start % kept.step))
            shape[axis], kept = shape[axis] // kept.step, range(kept[0] // kept.step, kept[-1] // kept.step + 1)
        if len(kept) == shape[axis]:
            continue
        positions = leaves.positions_in(x.graph, tuple(shape), axis)
        ends = (leaves.literal(x.graph, end, positions.dtype) for end in (kept[0], kept[-1]))
        is_kept, place = maps.apply(
            _place_in_slice(positions.dtype, kept.step if len(kept) > 1 else 1), (positions, *ends)
        )
        if len(kept) > 1:
            gradient = gathers.take(gradient, place, axis)
        is_inside = is_kept if is_inside is None else is_inside & is_kept
    if is_inside is not None:
        gradient = broadcast_to(lw.select(is_inside, gradient, 0.0), tuple(shape))
    for axis, step, phase in spread:
        before, after = gradient.shape[: axis + 1], gradient.shape[axis + 1 :]
        gaps = [maps.full(x.graph, (*before, count, *after), 0, gradient.dtype) for count in (phase, step - phase - 1)]
        parts = gaps[0], reshape(gradient, (*before, 1, *after)), gaps[1]
        gradient = reshape(joins.concatenate(parts, axis + 1), (*before[:-1], -1, *after))
    return gradient


class _View(Kind, op="view"):
    """Elements of `args[0]`, which the `Step` in `attr` picks."""

    def gradient(self, node: Node, inputs: Sequence[Traced], given: Gradients, wanted: Sequence[int]) -> Gradients:
        (gradient, is_gated), step, x = given[0], node.attr, inputs[0]
        if step.kind == "slice":
            return {0: Gradient(_unslice(gradient, x, step.detail), True)}
        if step.kind in ("window", "shift"):
            if step.kind == "window" and not step.detail:
                raise overlap_error()
            zeros = maps.full(x.graph, x.shape, 0, gradient.dtype)
            return {0: Gradient(updates.update(zeros, [step], gradient), True)}
        found = _unbroadcast(gradient, x) if step.kind == "broadcast" else undone(gradient, step, x.shape)
        return {0: Gradient(found, is_gated)}

    def legalized(self, graph: Graph, node: Node, operands: Sequence[Any]) -> Any:
        step = Step("window", node.shape, node.attr.window, _UNSET if is_unset(node) else None)
        return graph.node("view", tuple(operands), node.shape, node.dtype, step, node.layout)

    def demand(self, element: Element, space: Space, is_root: bool) -> tuple[Element, ...] | str:
        node, form = element
        moved = form.through(node.shape, node.attr.window)
        return MISFIT if moved is None else (Element(node.args[0], moved),)


class _Shift(_View, op="shift"):
    """A view whose `Step` moves by the scalar `args[1]`. Fusion knows it as "moved", and takes it for no view."""

    def legalized(self, graph: Graph, node: Node, operands: Sequence[Any]) -> Any:
        step = node.attr._replace(detail=node.attr.detail._replace(by=operands[1]))
        return graph.node("moved", tuple(operands), node.shape, node.dtype, step, node.layout)


class _Moved(Kind, op="moved"):
    def demand(self, element: Element, space: Space, is_root: bool) -> tuple[Element, ...] | str:
        node, form = element
        if (moved := form.through(node.shape, node.attr.window)) is None:
            return MISFIT
        _, count, stride = node.attr.detail
        by = Element(node.args[1], IndexMap())
        return Element(node.args[0], IndexMap.of(moved.offset, [*moved.terms, Term(by, 1, count, stride)])), by


def overlap_error() -> ArgumentError:
    return ArgumentError(
        "A function that writes to arguments that overlap has no gradient, and cannot be compiled by PyTorch.",
        "pass a copy of one of them, or write `x = x + v` for `x += v`.",
    )
