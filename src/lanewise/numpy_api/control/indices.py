"""Subscripts with an integer that the host works out, such as a loop's counter. They give views, as plain ones do."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from lanewise.errors import ArgumentError, BoundsError, Diagnostic, Site
from lanewise.graph import primitives
from lanewise.graph.model.index_maps import Shape
from lanewise.graph.primitives import scalars, views
from lanewise.graph.trace import operators
from lanewise.graph.trace.operands import Handle, lift, read
from lanewise.graph.trace.traced import Traced
from lanewise.ir.types import index
from lanewise.numpy_api.control.scopes import context


def _is_host_integer(item: Any) -> bool:
    value = vars(item).get("_value") if isinstance(item, Handle) else None
    return value is not None and bool(value.node.is_scalar and value.dtype.is_integer)


def has_computed_length(shape: Shape, key: Any) -> bool:
    """Outside loops, where the turns could be traced apart."""
    items = key if type(key) is tuple else (key,)
    slices = [x for x in items if type(x) is slice and any(map(_is_host_integer, (x.start, x.stop)))]
    if not slices or not all(x is None or x is ... or type(x) in (int, slice) for x in items):
        return False
    control = context()
    bounds = [read(end).node for x in slices for end in (x.start, x.stop) if _is_host_integer(end)]
    is_computed = any("other" in control.kinds_of_sources(node) for node in bounds)
    is_inside = any(scope.counter for scope in control.scopes)
    return is_computed and not is_inside and not all(_slice(x, max(shape, default=0)) for x in slices)


def resolved(shape: Shape, key: Any) -> Any:
    """The key with a `Moving` for each such index or slice, unless it has arrays too. A known array is made real."""
    items = [
        x if (real := getattr(x, "_host", None)) is None else real for x in (key if type(key) is tuple else (key,))
    ]
    is_basic = all(
        x is None or x is Ellipsis or type(x) in (int, slice) or isinstance(x, np.integer) or _is_host_integer(x)
        for x in items
    )
    spare, axis = len(shape) - sum(x is not None and x is not Ellipsis for x in items), 0
    for k, item in enumerate(items) if is_basic and spare >= 0 else ():
        if _is_host_integer(item):
            items[k] = _index(operators.astype(read(item), index), shape[axis])
        elif type(item) is slice and any(isinstance(x, Handle) for x in (item.start, item.stop)):
            items[k] = _slice(item, shape[axis]) or slice(*map(_known, (item.start, item.stop, item.step)))
        axis += spare if item is Ellipsis else item is not None
    return tuple(items) if type(key) is tuple else items[0]


def _known(bound: Any) -> Any:
    return None if bound is None else operator.index(bound)


def _index(position: Traced, extent: int) -> Any:
    if not scalars.sources_of(position.node):
        return context().value_of(position)
    low, high = context().span_of(position.node) or (-extent - 1, extent)
    if -extent <= low and high < 0:
        position += extent
    elif not (low >= 0 and high < extent):
        position = primitives.on_host(_inside(extent), [position], index, None)
    return views.Moving(position) if extent else 0


@functools.lru_cache(maxsize=256)  # With one function, a read and a write are seen to have the same index.
def _inside(extent: int) -> Any:
    def inside(position: int) -> int:
        if not -extent <= position < extent:
            message = f"The index {position} is outside an axis of size {extent}."
            raise BoundsError(Diagnostic("out-of-bounds", message, f"use one from {-extent} to {extent - 1}.", Site()))
        return position % extent

    return inside


def _slice(item: slice, extent: int) -> views.Moving | None:
    """None if its length changes, or its bounds are known."""
    control, step = context(), 1 if item.step is None else item.step
    bounds = (item.start, item.stop)
    if (
        type(step) is not int
        or step < 1
        or not all(isinstance(x, int | np.integer) or _is_host_integer(x) for x in bounds)
    ):
        return None
    start, stop = (operators.astype(lift(control.graph, x), index) for x in bounds)
    width, terms = scalars.affine(stop.node).plus(scalars.affine(start.node), -1)
    if terms or not 0 < width <= extent or not scalars.sources_of(start.node):
        return None
    span, length = control.span_of(start.node), -(-width // step)
    if span is not None and (span[0] < 0 or span[1] + width > extent):
        fits = operators.of_numbers(
            "eq",
            [operators.of_numbers("clamp", [start, *(lift(control.graph, x) for x in (0, extent - width))]), start],
        )
        if not control.value_of(fits):
            return None
    elif span is None:
        start = primitives.on_host(_whole(width, extent), [start], index, None)
    return views.Moving(start, length, step)


@functools.lru_cache(maxsize=256)
def _whole(width: int, extent: int) -> Any:
    def whole(start: int) -> int:
        first, stop = (max(x + extent, 0) if x < 0 else min(x, extent) for x in (start, start + width))
        if stop - first != width:
            raise ArgumentError(
                f"The slice {start}:{start + width} has a computed start, and an axis of size {extent} cuts it short.",
                "keep it inside the axis, as with `min(start, len(x) - length)`.",
            )
        return first

    return whole
