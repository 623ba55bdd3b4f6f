"""The functions that write to an array. A call that cannot be traced is refused outright, as no copy would do."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.graph.primitives import leaves
from lanewise.graph.trace.operands import read
from lanewise.ir.types import bool_
from lanewise.numpy_api import array as handles
from lanewise.numpy_api import index_arrays, operations
from lanewise.numpy_api.functions import joining, picking, values
from lanewise.numpy_api.functions.registry import Family, Form, Function
from lanewise.numpy_api.functions.values import array_of, converted, operand_of
from lanewise.numpy_api.spellings import real_target_error
from lanewise.runtime.call.trees import map_leaves

stands_for = Family("Writing in place")


def _target(array: Any) -> handles.TracedArray:
    if not isinstance(array, handles.TracedArray):
        raise real_target_error()
    return array


@stands_for(np.copyto, form=Form.HANDLES)
def _copy_to(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    if casting not in ("same_kind", "unsafe"):
        raise ArgumentError(f"`np.copyto` is not traced with `casting={casting!r}`.", "leave `casting` out.")
    old, value = read(_target(dst)), operand_of(src)
    if casting == "unsafe" or (
        value.is_weak and dst.dtype is not bool_ and values.casts_within_kind(value.dtype, dst.dtype, is_tensor=True)
    ):
        value = values.assigned(old, map_leaves(read, src))
    operations.store(value, dst, "`copyto`", is_exact=False, where=where)


@stands_for(np.putmask, form=Form.HANDLES)
def _putmask(a: Any, mask: Any, values: Any) -> None:
    new = converted(map_leaves(read, values), _target(a).dtype)
    if new.size:
        new = new if new.shape in ((), a.shape) else joining.resize(new, a.shape)
        operations.store(new, a, "`putmask`", is_exact=True, where=array_of(mask).astype(bool_).reshape(a.shape))


@stands_for(np.put, form=Form.HANDLES)
def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    places, new = operations.as_array(ind).reshape(-1), converted(map_leaves(read, v), _target(a).dtype)
    if new.size and places.size:
        a.flat[picking.in_mode(places, a.size, mode)] = joining.resize(new, places.size)


@stands_for(np.put_along_axis, form=Form.HANDLES)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    x, places = read(_target(arr)), index_arrays.integers(array_of(indices))
    along = picking.along_axis("put_along_axis", x.reshape(-1) if axis is None else x, places, axis)
    if axis is None:
        arr.flat[places] = values
    else:
        arr[tuple(places if k == along else leaves.positions(x, k) for k in range(x.ndim))] = values


@stands_for(np.fill_diagonal, form=Form.HANDLES)
def _fill_diagonal(a: Any, val: Any, wrap: Any = False) -> None:
    shape = values.with_axes(read(_target(a)), "fill_diagonal", 2).shape
    if len(shape) > 2 and len(set(shape)) > 1:
        raise ArgumentError(f"An array of shape {shape} has no main diagonal.", "give all its axes one size.")
    step = sum(shape[-1] ** k for k in range(len(shape)))
    places = range(a.size)[: shape[1] ** 2 if len(shape) == 2 and not wrap else None : step]
    if (new := converted(map_leaves(read, val), a.dtype)).size:
        a.flat[: places.stop : step] = joining.resize(new, len(places)) if new.ndim else new


def _accumulating(ufunc: np.ufunc) -> Function:
    return lambda a, indices, b: index_arrays.accumulate(ufunc, _target(a), indices, b)


for _ufunc in np.add, np.subtract, np.maximum, np.minimum:
    stands_for(_ufunc.at, form=Form.HANDLES)(_accumulating(_ufunc))
