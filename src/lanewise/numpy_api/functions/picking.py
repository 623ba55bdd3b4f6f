"""The functions that pick elements by their places."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from lanewise import ops
from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.model.axes import as_integer, axes_of, axis_of
from lanewise.graph.primitives import leaves
from lanewise.graph.trace import bounds, operators
from lanewise.graph.trace.operands import graph_of, read
from lanewise.graph.trace.traced import Traced
from lanewise.ir.types import bool_
from lanewise.numpy_api import index_arrays, layouts, operations, selections
from lanewise.numpy_api.functions import values
from lanewise.numpy_api.functions.registry import Family, Form, Function
from lanewise.numpy_api.functions.values import array_of, with_axes
from lanewise.numpy_api.spellings import Unsupported

stands_for = Family("Picking elements")


def in_mode(indices: Any, extent: int, mode: str) -> Any:
    """Apply the `mode` of `np.take` to indices, which may be an array, a selection or a value."""
    if mode not in ("raise", "wrap", "clip"):
        raise ArgumentError(f"The mode is {mode!r}.", "pass 'raise', 'wrap' or 'clip'.")
    if indices.dtype is bool_ or (mode != "raise" and indices.dtype.is_integer):
        indices = indices.astype(values.graph_for([]).long)
    if mode == "raise" or not extent:
        return indices
    return indices % extent if mode == "wrap" else indices.clip(0, extent - 1)


@stands_for(np.take, form=Form.HANDLES)
def _take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    x = operations.as_array(a)
    x = x.reshape(-1) if axis is None or not x.ndim else x
    axis = 0 if axis is None else axis_of(axis, x.ndim)
    if type(indices) is not selections.Selection:
        indices = operations.as_array(np.zeros(0, int) if type(indices) is list and not indices else indices)
    taken = x[(*[slice(None)] * axis, in_mode(indices, x.shape[axis], mode))]
    return taken.copy()


def along_axis(name: str, x: Traced, indices: Traced, axis: Any) -> int:
    if x.ndim != indices.ndim:
        raise ArgumentError(
            f"`np.{name}` was given an array of shape {x.shape}, and indices of shape {indices.shape}.",
            "give both the same number of axes.",
        )
    return 0 if axis is None else axis_of(axis, x.ndim)


@stands_for(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Traced:
    x, given = array_of(arr).reshape(-1) if axis is None else array_of(arr), array_of(indices)
    axis = along_axis("take_along_axis", x, given, axis)
    places = index_arrays.checked(given, x.shape[axis])
    return bounds.after(primitives.take(x, places, axis), places)


@stands_for(np.choose)
def _choose(a: Any, choices: Any, *, mode: str = "raise") -> Traced:
    options = values.promoted([values.operand_of(choices[k]) for k in range(len(choices))])
    places = read(in_mode(operations.as_array(a), len(options), mode))
    places = bounds.checked(index_arrays.integers(places), len(options), "the choices", "pass `mode='clip'`.")
    chosen = functools.reduce(lambda x, k: values.where(places == k, options[k], x), range(1, len(options)), options[0])
    return bounds.after(chosen, places)


@stands_for(np.nonzero, form=Form.HANDLES)
def _nonzero(a: Any) -> tuple[Any, ...]:
    return selections.coordinates(with_axes(array_of(a), "nonzero", 1).astype(bool_))


stands_for(np.flatnonzero, form=Form.HANDLES)(lambda a: _nonzero(array_of(a).reshape(-1))[0])


@stands_for(np.extract, form=Form.HANDLES)
def _extract(condition: Any, arr: Any) -> Any:
    return operations.as_array(arr).reshape(-1)[operations.as_array(condition).reshape(-1).astype(bool_)]


@stands_for(np.ix_, form=Form.HANDLES)
def _ix(*args: Any) -> tuple[Any, ...]:
    vectors = [operations.as_array(x) if graph_of([x]) else np.ix_(x)[0] for x in args]
    if any(x.ndim != 1 or x.dtype is bool_ for x in vectors):
        raise Unsupported("`np.ix_` is traced for vectors of integers only.", "use the mask `rows[:, None] & columns`.")
    return tuple(x.reshape([x.size if k == axis else 1 for k in range(len(args))]) for axis, x in enumerate(vectors))


@stands_for(np.unravel_index)
def _unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Traced, ...]:
    sizes, flat = values.shape_of(shape), index_arrays.integers(array_of(indices))
    flat = flat.astype(flat.graph.long)
    is_inside = (flat >= 0) & (flat < math.prod(sizes))
    flat = values.required(flat, is_inside, "An index of `np.unravel_index` is outside.", "pass one below the size.")
    strides = layouts.in_order(order)(sizes, [])
    return tuple(flat // max(stride, 1) % max(size, 1) for size, stride in zip(sizes, strides, strict=True))


@stands_for(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Traced:
    sizes, flat = values.shape_of(dims), array_of(0)
    if len(sizes) != len(multi_index):
        raise ArgumentError(f"There are {len(multi_index)} indices for the shape {sizes}.", "give each axis one.")
    for k, stride in enumerate(layouts.in_order(order)(sizes, [])):
        x = read(in_mode(operations.as_array(multi_index[k]), sizes[k], mode if isinstance(mode, str) else mode[k]))
        x = index_arrays.integers(x).astype(flat.dtype)
        is_inside = (x >= 0) & (x < sizes[k])
        x = values.required(x, is_inside, "An index of `np.ravel_multi_index` is outside.", "pass `mode='clip'`.")
        flat = flat + x * stride
    return flat


def diagonal(x: Traced, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Traced:
    k = as_integer(offset, "The offset of a diagonal")
    x = values.moved(x, axes_of((axis1, axis2), x.ndim), [x.ndim - 2, x.ndim - 1])
    x = x[..., max(-k, 0) :, max(k, 0) :]
    x = x[..., : min(x.shape[-2:]), : min(x.shape[-2:])]
    return primitives.take(x, leaves.positions(x, x.ndim - 2), x.ndim - 1).reshape(x.shape[:-1])


@stands_for(np.diagonal, form=Form.HANDLES)
def _diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    return operations.as_array(a)._derived(lambda x: diagonal(x, offset, axis1, axis2))


stands_for(np.linalg.diagonal, form=Form.HANDLES)(lambda x, *, offset=0: _diagonal(x, offset, -2, -1))


@stands_for(np.trace)
def _trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Traced:
    return values.in_dtype(ops.sum(values.in_dtype(diagonal(array_of(a), offset, axis1, axis2), dtype), -1), dtype)


stands_for(np.linalg.trace)(lambda x, *, offset=0, dtype=None: _trace(x, offset, -2, -1, dtype))


@stands_for(np.diagflat)
def _diagflat(v: Any, k: Any = 0) -> Traced:
    x, k = array_of(v).reshape(-1), as_integer(k, "The offset of a diagonal")
    places = values.counted(x, x.size + abs(k))
    terms = values.slices_at(x, operators.compute(np.minimum, places, max(x.size - 1, 0)), 0)
    return values.where(places - places[:, None] == k, terms[:, None] if k >= 0 else terms, values.zeros(x, ()))


@stands_for(np.diag, form=Form.HANDLES)
def _diag(v: Any, k: Any = 0) -> Any:
    if with_axes(array_of(v), "diag", 1, 2).ndim == 2:
        return _diagonal(v, k)
    return operations.call(np.diagflat, (v, k), {})


def _triangle(m: Any, k: Any, comparison: np.ufunc) -> Traced:
    x = with_axes(array_of(m), "tril` or `np.triu", 1)
    rows, columns = (x.shape * 2)[-2:] if x.ndim == 1 else x.shape[-2:]
    is_kept = operators.compute(comparison, values.counted(x, columns) - values.counted(x, rows)[:, None], k)
    return values.where(is_kept, x, values.zeros(x, ()))


stands_for(np.tril)(lambda m, k=0: _triangle(m, k, np.less_equal))
stands_for(np.triu)(lambda m, k=0: _triangle(m, k, np.greater_equal))


def _of_shape(function: Function) -> Function:
    """The stand-in for a function that reads only its array's shape."""

    def stand_in(arr: Any, k: Any = None) -> Any:
        shape = with_axes(array_of(arr), function.__name__, 2, None if function is np.diag_indices_from else 2).shape
        if function is np.diag_indices_from and len(set(shape)) > 1:
            raise ArgumentError(f"An array of shape {shape} has no main diagonal.", "give all its axes one size.")
        return function(np.broadcast_to(0, shape), *[] if k is None else [as_integer(k, "The offset of a diagonal")])

    return stand_in


for _function in np.diag_indices_from, np.tril_indices_from, np.triu_indices_from:
    stands_for(_function)(_of_shape(_function))
