"""The functions that put arrays together, or repeat one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.graph.model.axes import as_integer, axes_of, axis_of
from lanewise.graph.primitives import joins, views
from lanewise.graph.trace.traced import Traced
from lanewise.numpy_api.functions import values
from lanewise.numpy_api.functions.registry import Family, Form, Function
from lanewise.numpy_api.functions.shapes import at_least
from lanewise.numpy_api.functions.values import along, array_of, joined, known, slices_at
from lanewise.numpy_api.spellings import Unsupported

stands_for = Family("Joining and repeating")
_PADDINGS = "constant", "edge", "wrap", "reflect", "symmetric"


def _parts(arrays: Any, dtype: Any = None, ndim: int = 0) -> list[Traced]:
    parts = [array_of(arrays[k]) for k in range(len(arrays))]
    target = None if dtype is None else values.as_numpy_means(dtype)
    if target and not all(values.casts_within_kind(x.dtype, target, False) for x in parts):
        raise ArgumentError(f"These arrays cannot be joined as {target}.", "convert them with `.astype`.")
    return [at_least(values.in_dtype(x, dtype), ndim) for x in parts]


@stands_for(np.concatenate)
def _concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Traced:
    if axis is None and dtype is None and isinstance(arrays, tuple | list):
        arrays = values.promoted([values.operand_of(x) for x in arrays])
    return joined([x.reshape(-1) if axis is None else x for x in _parts(arrays, dtype)], axis or 0)


stands_for(np.stack)(lambda arrays, axis=0, *, dtype=None: values.stacked(_parts(arrays, dtype), axis))
stands_for(np.vstack)(lambda tup, *, dtype=None: joined(_parts(tup, dtype, 2), 0))
stands_for(np.dstack)(lambda tup: joined(_parts(tup, None, 3), 2))
stands_for(np.column_stack)(lambda tup: joined([x.reshape(x.size, 1) if x.ndim < 2 else x for x in _parts(tup)], 1))
stands_for(np.append)(lambda arr, values, axis=None: _concatenate(_parts([arr, values]), axis))


@stands_for(np.hstack)
def _hstack(tup: Any, *, dtype: Any = None) -> Traced:
    parts = _parts(tup, dtype, 1)
    return joined(parts, 0 if parts[0].ndim == 1 else 1)


@stands_for(np.block, form=Form.ARRAY)
def _block(arrays: Any) -> Traced:
    def depth(item: Any) -> int:
        if not isinstance(item, list | tuple):
            return 0
        if isinstance(item, tuple) or len(depths := set(map(depth, item))) != 1:
            raise ArgumentError("The blocks are not nested evenly.", "pass lists of one depth, and none that is empty.")
        return 1 + depths.pop()

    def rank(item: Any) -> int:
        return max(map(rank, item)) if isinstance(item, list) else array_of(item).ndim

    def build(item: Any, level: int) -> Traced:
        if level:
            return joined([build(each, level - 1) for each in item], -level)
        return (x := array_of(item))[(None,) * (ndim - x.ndim)]

    ndim = max(depth(arrays), rank(arrays))
    return build(arrays, depth(arrays))


def _concatenator(are_columns: bool) -> Function:
    def stand_in(key: Any) -> Traced:
        items = key if isinstance(key, tuple) else (key,)
        ends = [end for x in items if isinstance(x, slice) for end in (x.start, x.stop, x.step) if end is not None]
        known(ends, "The ends of a slice in `np.r_` or `np.c_`", "use `np.linspace`.")
        if any(isinstance(x, str) for x in items):
            raise Unsupported("A string in `np.r_` or `np.c_` cannot be traced.", "use `np.concatenate`.")
        parts = values.promoted([values.operand_of(np.r_[x] if isinstance(x, slice) else x) for x in items])
        if are_columns:
            return joined([x.reshape(x.size, 1) if x.ndim < 2 else x for x in parts], -1)
        return joined(_parts(parts, None, 1), 0)

    return stand_in


stands_for(np.r_.__getitem__)(_concatenator(False))
stands_for(np.c_.__getitem__)(_concatenator(True))


@stands_for(np.roll, form=Form.ARRAY)
def _roll(a: Any, shift: Any, axis: Any = None) -> Traced:
    x = array_of(a)
    if axis is None:
        return _roll(x.reshape(-1), shift, 0).reshape(x.shape)
    shifts, axes = (_listed(each) for each in (shift, axis))
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ArgumentError(f"The shifts {shift} do not match the axes {axis}.", "give each axis one shift.")
    for amount, each in itertools.product(shifts, axes) if len(shifts) != len(axes) else zip(shifts, axes, strict=True):
        k = axis_of(each, x.ndim)
        if isinstance(amount, Traced) and amount.dtype.is_integer:
            x = joins.roll(x, amount, k)
        else:
            x = joins.roll(x, as_integer(amount, "A shift"), k)
    return x


def _half_turn(sign: int) -> Function:
    def stand_in(x: Any, axes: Any = None) -> Traced:
        value = array_of(x)
        listed = axes_of(axes, value.ndim)
        return _roll(value, [sign * (value.shape[k] // 2) for k in listed], listed)

    return stand_in


stands_for(np.fft.fftshift)(_half_turn(1))
stands_for(np.fft.ifftshift)(_half_turn(-1))


def _listed(items: Any) -> list[Any]:
    is_sequence = isinstance(items, tuple | list) or bool(getattr(items, "ndim", 0))
    return [items[k] for k in range(len(items))] if is_sequence else [items]


def _sources(function: Function, extent: int, *args: Any) -> Any:
    """For each place in the result of a function that only moves elements along an axis, the one that it comes from."""
    try:
        return function(np.arange(extent), *args)
    except (IndexError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"This call of `np.{function.__name__}` is wrong: {error}.", f"pass what fits an axis of size {extent}."
        ) from None


def _interleaved(outer: Sequence[int], inner: Sequence[int]) -> tuple[int, ...]:
    return tuple(itertools.chain.from_iterable(zip(outer, inner, strict=True)))


@stands_for(np.tile, form=Form.ARRAY)
def tile(A: Any, reps: Any) -> Traced:
    x, counts = array_of(A), values.shape_of(known(reps, "The counts of `np.tile`"))
    ndim = max(x.ndim, len(counts))
    shape, counts = (1,) * (ndim - x.ndim) + x.shape, (1,) * (ndim - len(counts)) + counts
    copies = views.broadcast_to(x.reshape(_interleaved([1] * ndim, shape)), _interleaved(counts, shape))
    return copies.reshape([count * extent for count, extent in zip(counts, shape, strict=True)])


@stands_for(np.resize)
def resize(a: Any, new_shape: Any) -> Traced:
    flat, shape = array_of(a).reshape(-1), values.shape_of(new_shape)
    size = math.prod(shape)
    return (tile(flat, -(-size // flat.size))[:size] if flat.size else values.zeros(flat, (size,))).reshape(shape)


@stands_for(np.repeat)
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Traced:
    x, axis = values.flat_unless(array_of(a), axis)
    counts = known(repeats, "The counts of `np.repeat`", "pass a Python integer, or use `np.take` with indices.")
    if counts.size != 1:
        return slices_at(x, _sources(np.repeat, x.shape[axis], counts), axis)
    (count,), before, after = values.shape_of(counts.item()), x.shape[: axis + 1], x.shape[axis + 1 :]
    copies = views.broadcast_to(x.reshape((*before, 1, *after)), (*before, count, *after))
    return copies.reshape((*before[:-1], before[-1] * count, *after))


@stands_for(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Traced:
    x, axis = values.flat_unless(array_of(arr), axis)
    known([] if isinstance(obj, slice) else obj, "The places of `np.delete`")
    return slices_at(x, _sources(np.delete, x.shape[axis], obj), axis)


@stands_for(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Traced:
    return _inserted(array_of(arr), obj, values, axis)


def _inserted(x: Traced, obj: Any, given: Any, axis: Any) -> Traced:
    x, axis = values.flat_unless(x, axis)
    new, extent = values.converted(given, x.dtype), x.shape[axis]
    places = np.arange(extent)[obj] if isinstance(obj, slice) else known(obj, "The places of `np.insert`")
    new = new[(None,) * (x.ndim - new.ndim)]
    count = int(np.count_nonzero(places)) if places.dtype == bool else places.size
    if count == 1:
        new = new if places.ndim else values.moved(new, [0], [axis])
        count = new.shape[axis]
    new = values.assigned(values.zeros(x, (*x.shape[:axis], count, *x.shape[axis + 1 :])), new)
    return slices_at(joined([x, new], axis), _sources(np.insert, extent, places, extent + np.arange(count)), axis)


@stands_for(np.pad, form=Form.ARRAY)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Traced:
    x = array_of(array)
    if mode not in _PADDINGS or isinstance(pad_width, dict) or (constant_values is not None and mode != "constant"):
        raise Unsupported(
            f"This `np.pad` in the mode {mode!r} cannot be traced.",
            f"pass widths as numbers or pairs, and one of the modes {', '.join(_PADDINGS)}.",
        )
    widths = known(pad_width, "The widths of `np.pad`")
    if widths.dtype.kind != "i" or (widths < 0).any():
        raise ArgumentError(f"The widths of `np.pad` are {pad_width}.", "pass integers of 0 or more.")
    given = values.converted(0 if constant_values is None else constant_values, x.dtype)
    fills = views.broadcast_to(given, (x.ndim, 2))
    for axis, (before, after) in enumerate(np.broadcast_to(widths, (x.ndim, 2)).tolist()):
        if mode == "constant":
            sides = [(*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in (before, after)]
            left, right = (views.broadcast_to(fills[axis, k] if given.ndim else given, sides[k]) for k in (0, 1))
        else:
            sources = _sources(np.pad, x.shape[axis], (before, after), mode)
            left, right = _picked(x, sources[:before], axis), _picked(x, sources[len(sources) - after :], axis)
        x = joined([left, x, right], axis) if before or after else x
    return x


def _picked(x: Traced, places: Any, axis: int) -> Traced:
    """As a view if that can be, which a kernel reads faster."""
    if (span := values.as_slice(places)) is not None:
        return along(x, axis, span.start, span.stop, span.step)
    if (places == places[0]).all():
        shape = (*x.shape[:axis], len(places), *x.shape[axis + 1 :])
        return views.broadcast_to(along(x, axis, places[0], places[0] + 1), shape)
    return slices_at(x, places, axis)
