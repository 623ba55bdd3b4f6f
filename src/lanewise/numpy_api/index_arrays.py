"""Subscripts that hold arrays: of indices, or of bools. An integer that is known only at run time is such an array."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from lanewise import lang as lw
from lanewise.backends.layout import dense_strides
from lanewise.errors import ArgumentError, BoundsError, Diagnostic, Site
from lanewise.graph import primitives
from lanewise.graph.model.axes import broadcast_shape
from lanewise.graph.model.index_maps import Shape
from lanewise.graph.primitives import puts, scatter, views
from lanewise.graph.primitives.views import lying_along
from lanewise.graph.trace import bounds
from lanewise.graph.trace.operands import graph_of, lift, read
from lanewise.graph.trace.operators import compute
from lanewise.graph.trace.traced import Traced
from lanewise.ir.types import as_dtype, index
from lanewise.numpy_api import array as handles
from lanewise.numpy_api import layouts, operations, selections
from lanewise.numpy_api.functions import values
from lanewise.numpy_api.selections import Mask, Selection
from lanewise.runtime.arrays import library_of
from lanewise.runtime.call.trees import map_leaves

_AXIS, _ADVICE = "the axis that is indexed", "keep every index below the length, and no lower than minus the length."


class Masked(NamedTuple):
    """The elements of a view where one mask holds."""

    view: Traced
    mask: Mask


class Indexed(NamedTuple):
    """The slices of a view at `places` along an axis. All the axes that have an index are merged into that one."""

    view: Traced
    axis: int
    places: Any
    """A traced array or a real one. They have been checked, and none counts from the end."""
    mask: Mask | None
    """Where the indices are selections, which of the places count."""

    @property
    def shape(self) -> Shape:
        return (*self.view.shape[: self.axis], *self.places.shape, *self.view.shape[self.axis + 1 :])

    @property
    def result_mask(self) -> Mask | None:
        return self.mask and Mask(self.mask.value, self.mask.after + self.view.ndim - self.axis - 1)

    def as_view(self) -> Traced | None:
        """For real indices that a slice would give too."""
        is_vector = type(self.places) is np.ndarray and self.places.ndim == 1
        span = values.as_slice(self.places) if is_vector else None
        return None if span is None else self.view[(*[slice(None)] * self.axis, span)]

    def taken(self) -> Traced:
        if (view := self.as_view()) is not None:
            return view
        places = lift(self.view.graph, self.places)
        taken = values.slices_at(self.view, places, self.axis)
        return bounds.after(taken, places[(..., *[None] * (self.view.ndim - self.axis - 1))])

    def targets(self) -> Traced:
        """As a vector, with -1 for those that do not count."""
        places = lift(self.view.graph, self.places).astype(self.view.graph.long)
        return (places if self.mask is None else values.where(self.mask.spread, places, -1)).reshape(-1)

    def terms(self, value: Traced) -> Traced:
        """A value that broadcasts to `shape`, with a slice for each of the `targets`."""
        own = self.view.shape
        return views.broadcast_to(value, self.shape).reshape(
            (*own[: self.axis], self.places.size, *own[self.axis + 1 :])
        )


def items_of(key: Any) -> tuple[Any, ...] | None:
    """Each array in it as a value, a real array or a selection. None for a key that has no array."""
    items = tuple(map(_item, key if type(key) is not Selection and isinstance(key, tuple) else (key,)))
    return items if any(map(_is_array, items)) else None


def _item(item: Any) -> Any:
    if item is None or type(item) in (int, slice, Selection, views.Moving) or type(item := read(item)) is Traced:
        return item
    if isinstance(item, list | tuple | range | bool | np.bool_):
        if graph_of([item]):
            return values.array_of(item)
        return array if (array := np.asarray(item)).size else array.astype(int)
    if isinstance(item, np.ndarray):
        return np.asarray(item)
    return item if library_of(item) is None else values.array_of(item)


def _is_array(item: Any) -> bool:
    return type(item) in (Traced, np.ndarray, Selection)


def _is_mask(item: Any) -> bool:
    return _is_array(item) and item.dtype.kind == "b"


def _keeps_axes(item: Any) -> bool:
    return item is None or item is Ellipsis or type(item) is slice


def _axes_used(item: Any) -> int:
    return 0 if item is None or item is Ellipsis else item.ndim if _is_mask(item) else 1


def parsed(x: Traced, items: tuple[Any, ...], is_tensor: bool = False, needs_count: bool = True) -> Indexed | Masked:
    """Unless it `needs_count`, a real mask is used as a traced one is, which takes less work."""
    picks = [k for k, item in enumerate(items) if not _keeps_axes(item)]
    is_apart, arrays = picks[-1] - picks[0] >= len(picks), [item for item in items if _is_array(item)]
    basic, axes, starts, position = list[Any](), list[int](), list[int](), 0
    for item in items:
        count = x.ndim - sum(map(_axes_used, items)) if item is Ellipsis else _axes_used(item)
        if _is_array(item):
            starts.append(position)
            axes += range(position, position + count)
        basic += [slice(None)] * count if _is_array(item) else [item]
        position += 1 if item is None else count if _is_array(item) or _keeps_axes(item) else 0
    view, first = views.subscript(x, tuple(basic)), starts[0]
    if is_apart and first and is_tensor and axes[-1:] == [first + len(axes) - 1] and any(each.ndim for each in arrays):
        raise ArgumentError(
            "An integer and an array of indices stand apart in a subscript. NumPy then moves that array's axes to the "
            "front, and PyTorch does not.",
            "index in two steps, as in `x[0][:, indices]`.",
        )
    axis = 0 if is_apart else first
    view = values.moved(view, axes, range(axis, axis + len(axes)))
    extents, after = view.shape[axis : axis + len(axes)], view.shape[axis + len(axes) :]
    _check_masks(arrays, extents)
    if len(arrays) == 1 and _is_mask(mask := arrays[0]) and (type(mask) is not np.ndarray or not needs_count):
        return Masked(view, Mask(lift(x.graph, mask), len(after)))
    if (whole := selections.mask_of_coordinates(arrays)) is not None and whole.shape == extents:
        return Masked(view, Mask(whole, len(after)))
    places, selected = _flat_places(x, arrays, extents)
    return Indexed(view.reshape((*view.shape[:axis], math.prod(extents), *after)), axis, places, selected)


def _check_masks(arrays: list[Any], extents: Shape) -> None:
    for each in arrays:
        own, extents = extents[: _axes_used(each)], extents[_axes_used(each) :]
        if _is_mask(each) and read(each).shape != own and (type(each) is not np.ndarray or each.size):
            _outside(f"A mask of shape {each.shape} does not match axes of sizes {own}.", "give it those sizes.")


def _outside(message: str, fix: str = _ADVICE) -> None:
    raise BoundsError(Diagnostic("out-of-bounds", message, fix, Site()))


def _flat_places(x: Traced, arrays: list[Any], extents: Shape) -> tuple[Any, Mask | None]:
    indices, sizes, left = list[Any](), list[int](), iter(extents)
    for each in arrays:
        if not _is_mask(each):
            indices.append(each)
        elif type(each) is np.ndarray:
            indices += np.nonzero(np.atleast_1d(each))
        else:
            indices += selections.coordinates(each if each.ndim else each[None])
        sizes += [next(left) for _ in range(_axes_used(each))] or [1]
    mask = next((each._mask for each in indices if type(each) is Selection), None)
    if mask is not None:
        indices = [mask.aligned(each) for each in indices]
    shape = broadcast_shape([each.shape for each in indices], [f"index {k + 1}" for k in range(len(indices))])
    if 0 in shape:
        for each in indices:
            integers(each)
        return np.zeros(shape, int), mask
    exempt = None if mask is None else ~mask.spread
    parts = [checked(each, size, exempt) for each, size in zip(indices, sizes, strict=True)]
    if len(parts) == 1:
        return parts[0], mask
    if any(type(each) is Traced for each in parts):
        parts = [lift(x.graph, each).astype(x.graph.long) for each in parts]
    places = functools.reduce(operator.add, map(operator.mul, parts, dense_strides(sizes)))
    return places if type(places) is Traced else np.asarray(places, x.graph.long.numpy), mask


def integers(indices: Any) -> Any:
    if indices.dtype.kind not in "iu":
        raise ArgumentError(
            f"A traced array cannot be indexed by values of {as_dtype(indices.dtype).concrete}.",
            "use integers, or bools for a mask.",
        )
    return indices


def checked(indices: Any, extent: int, exempt: Traced | None = None) -> Any:
    """The same places, none of which counts from the end. Real ones are tested now, and others by the kernels."""
    long = values.graph_for([indices]).long
    if type(integers(indices)) is np.ndarray:
        if (outside := indices[(indices < -extent) | (indices >= extent)]).size:
            _outside(f"The index {outside[0]} is outside {_AXIS}, of length {extent}.")
        return np.asarray(indices.astype(long.numpy) % max(extent, 1))
    if indices.size and not extent and exempt is None:
        _outside(f"Every index is outside {_AXIS}, of length 0.")
    indices = indices.astype(long) if indices.dtype is index else indices
    if indices.dtype.min < 0:
        indices = indices.astype(long) if indices.dtype.is_narrow or extent > indices.dtype.max else indices
        indices = lw.select((indices < 0) & (indices >= -extent), indices + extent, indices)
    return bounds.checked(indices, extent, _AXIS, _ADVICE, exempt)


def get(source: handles.Numeric, key: Any, items: tuple[Any, ...]) -> Any:
    target = parsed(read(source), items, source._plain.is_tensor)
    value, mask = (target.view, target.mask) if isinstance(target, Masked) else (target.taken(), target.result_mask)
    if mask is not None:
        return Selection(operations.new(value, [source], layouts.of_unknown, is_numpy=False), mask)
    has_dots = any(item is Ellipsis for item in items)
    given = key if isinstance(key, tuple) else (key,)
    are_numbers = all(
        not _is_array(item)
        or type(own) in (handles.Scalar, handles.Number)
        or (source._plain.is_tensor and not item.ndim)
        for item, own in zip(items, given, strict=True)
    )
    is_scalar = not (value.ndim or has_dots) and source._plain.has_scalars
    if are_numbers and not is_scalar and isinstance(source, handles.TracedArray):  # NumPy gives a view.
        return source._derived(lambda x: parsed(x, items).taken(), items, value)  # type: ignore[union-attr]
    is_plain = isinstance(target, Indexed) and not target.axis and not is_scalar
    strides = layouts.of_result if is_plain else layouts.of_unknown
    return operations.new(value, [source, *given], strides, is_numpy=not has_dots)


def assign(array: handles.TracedArray, items: tuple[Any, ...], value: Any, within: Any = None) -> None:
    """`array[items] = value`. With `within`, the items index the view that it gives of the array's value."""
    whole = read(array)
    is_number = type(value) is not Selection and not isinstance(value, tuple | list) and not getattr(value, "ndim", 0)
    target = parsed(whole if within is None else within(whole), items, array._plain.is_tensor, not is_number)
    if isinstance(target, Masked):
        new = values.assigned(target.view, target.mask.aligned(value, whole.dtype))
        array._write_part(whole, target.view, values.where(target.mask.spread, new, target.view))
        return
    mask = target.result_mask
    given = map_leaves(read, value) if mask is None else mask.aligned(value, whole.dtype)
    new = values.assigned(values.zeros(whole, target.shape), given)
    if (view := target.as_view()) is not None:
        array._write_part(whole, view, new)
    elif new.size:
        places, steps = _last_of_each(target), views.source_of(target.view.node, whole.node)[1]
        array._change(lambda old, own: primitives.put(old, [*own, *steps], target.terms(new), places, target.axis))


def _last_of_each(target: Indexed) -> Traced:
    """The places as `put` takes them. As in NumPy, the last of equal ones wins."""
    if type(target.places) is not np.ndarray:
        return puts.without_repeats(target.targets(), target.view.shape[target.axis])
    backwards = target.places.reshape(-1)[::-1]
    kept, firsts = np.full_like(backwards, -1), np.unique(backwards, return_index=True)[1]
    kept[firsts] = backwards[firsts]
    return lift(target.view.graph, kept[::-1].copy())


def accumulate(ufunc: np.ufunc, array: handles.TracedArray, key: Any, operand: Any) -> None:
    """`ufunc.at`, for a sum, a difference or an extreme."""
    whole, items = read(array), items_of(key)
    target = None if items is None else parsed(whole, items)
    if not isinstance(target, Indexed):  # No element is named twice.
        array[key] = operations.call(ufunc, (array[key], operand), {})
        return
    mask, (view, axis, *_) = target.result_mask, target
    given = values.array_of(operand if mask is None else mask.aligned(operand))
    if values.is_exact(view) and not values.is_exact(given):
        raise ArgumentError(
            f"`np.{ufunc.__name__}.at` would round each {given.dtype} result to {view.dtype}.",
            "make the array one of floats, or the values integers.",
        )
    if not math.prod(target.shape):
        return
    places = lying_along(target.targets(), axis, view.ndim)
    if ufunc in (np.maximum, np.minimum):
        terms = target.terms(given.astype(view.dtype))
        result = scatter.extremes(view, terms, places, axis, is_greatest=ufunc is np.maximum)
    else:
        terms = target.terms(given.astype(view.dtype.widened))
        # Adding -0 leaves every element as it is.
        totals = scatter.scatter_add(-terms if ufunc is np.subtract else terms, places, axis, view.shape, -0.0)
        result = compute(np.add, view, totals)
    array._write_part(whole, view, result.astype(view.dtype))
