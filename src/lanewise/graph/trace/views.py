"""Views of a traced array, and the checking of axes and shapes. A view moves no data."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.backends.layout import dense_strides
from lanewise.errors import ArgumentError
from lanewise.graph.model.index_maps import IndexMap, Shape, Term, Window
from lanewise.graph.model.nodes import Node

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced


def integer(value: Any, what: str) -> int:
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise ArgumentError(
        f"{what} is {value!r}, which is not an integer.",
        "pass a Python int, and several as a tuple: an argument that is a list is taken for an array."
        if getattr(value, "ndim", 0)
        else "pass a Python int.",
    )


def flag(value: Any, what: str) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer):
        raise ArgumentError(f"{what} is {value!r}, which is not a bool.", "pass True or False.")
    return bool(value)


def axis_of(axis: Any, ndim: int) -> int:
    """An axis counted from the front."""
    number = integer(axis, "An axis")
    if not -ndim <= number < ndim:
        raise ArgumentError(
            f"There is no axis {number} in an array of {ndim} {'axis' if ndim == 1 else 'axes'}.",
            f"pass an axis from {-ndim} to {ndim - 1}." if ndim else "pass an array with at least one axis.",
        )
    return number % ndim


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    """The axes that an `axis=` argument names. None names them all."""
    listed = range(ndim) if axis is None else axis if isinstance(axis, tuple | list) else (axis,)
    axes = tuple(axis_of(each, ndim) for each in listed)
    if len(set(axes)) < len(axes):
        raise ArgumentError(f"The axes {axis} name one axis twice.", "name each axis once.")
    return axes


def broadcast_shape(shapes: Sequence[Shape], names: Sequence[str]) -> Shape:
    result: Shape = ()
    for position, shape in enumerate(shapes):
        if not _compatible(shape, result):
            other = next(k for k in range(position) if not _compatible(shape, shapes[k]))
            raise ArgumentError(
                f"`{names[other]}` has shape {shapes[other]} and `{names[position]}` has shape {shape}, "
                "which do not broadcast.",
                "counting from the last axis, make each pair of sizes equal, or one of them 1.",
            )
        rank = max(len(shape), len(result))
        result = tuple(b if a == 1 else a for a, b in zip(_padded(shape, rank), _padded(result, rank), strict=True))
    return result


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _compatible(first: Shape, second: Shape) -> bool:
    return all(a == b or 1 in (a, b) for a, b in zip(reversed(first), reversed(second), strict=False))


def _view(x: Traced, shape: Shape, window: Window, op: str, attr: Any = None) -> Traced:
    graph = x.graph
    node = graph.node("view", (x.node,), shape, x.dtype, window, _layout(x.node, shape, window))
    return graph.wrap(graph, node, graph.origin(op, (x,), attr))


def _layout(source: Node, shape: Shape, window: Window) -> Shape | None:
    if 0 in shape:
        return None
    terms = (Term(axis, 1, *pair) for axis, pair in enumerate(zip(shape, window.strides, strict=True)))
    form = IndexMap.of(window.offset, terms).through(source.shape, Window(0, source.layout))
    if form is None:
        return None
    steps = {term.source: term.step for term in form.terms if term.unit == 1}
    return tuple(steps.get(axis, 0) for axis in range(len(shape)))


def broadcast_to(x: Traced, shape: Shape) -> Traced:
    if x.shape == shape:
        return x
    own = _padded(x.shape, len(shape))
    if len(own) > len(shape) or any(a not in (1, b) for a, b in zip(own, shape, strict=True)):
        raise ArgumentError(
            f"An array of shape {x.shape} does not broadcast to {shape}.",
            "counting from the last axis, make each of its sizes the new one, or 1.",
        )
    strides = tuple(0 if extent == 1 else stride for extent, stride in zip(own, dense_strides(own), strict=True))
    return _view(x, shape, Window(0, strides), "broadcast")


def reshape(x: Traced, shape: Sequence[Any]) -> Traced:
    asked = tuple(integer(extent, "A size") for extent in shape)
    known = math.prod(extent for extent in asked if extent != -1)
    extents = tuple(x.size // known if extent == -1 and known else extent for extent in asked)
    if asked.count(-1) > 1 or min(extents, default=0) < 0 or math.prod(extents) != x.size:
        raise ArgumentError(
            f"An array of shape {x.shape} cannot be reshaped to {asked}.",
            f"pass sizes whose product is {x.size}. One of them may be -1.",
        )
    return x if extents == x.shape else _view(x, extents, Window(0, dense_strides(extents)), "reshape")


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
            "and for an array of indices `ops.embedding`.",
        ) from None
    return found if isinstance(found, range) else range(found, found + 1)
