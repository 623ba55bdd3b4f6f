"""Reductions and running totals, with `where=` and `initial=`, and those that pass over NaN."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise import ops
from lanewise.errors import ArgumentError
from lanewise.graph.model.axes import axis_of
from lanewise.graph.primitives import views, widened
from lanewise.graph.trace.operators import compute
from lanewise.graph.trace.traced import Traced
from lanewise.ir.types import bool_
from lanewise.numpy_api.functions import values
from lanewise.numpy_api.functions.registry import Family, Form, Function, signature_of
from lanewise.numpy_api.functions.values import array_of, converted, extreme, in_dtype, is_exact, is_nan
from lanewise.numpy_api.spellings import Unsupported

stands_for = Family("Reductions", Form.REDUCTION)


def mask_of(x: Traced, where: Any) -> Traced:
    if (mask := array_of(where)).dtype is not bool_:
        raise ArgumentError(f"`where` has dtype {mask.dtype}.", "pass an array of bools.")
    return views.broadcast_to(mask, x.shape)


def kept(x: Traced, where: Any, filler: Any) -> Traced:
    """`x`, with `filler` for the elements that `where` leaves out."""
    return x if where is True else values.where(mask_of(x, where), x, converted(filler, x.dtype))


def _numbers(x: Traced, where: Any) -> Any:
    """`where`, without the NaNs."""
    return where if is_exact(x) else ~is_nan(x) & mask_of(x, where)


def _total(name: str, ufunc: np.ufunc, skips_nan: bool = False) -> Function:
    def stand_in(
        a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True
    ) -> Traced:
        x = array_of(a)
        x = in_dtype(kept(x, _numbers(x, where) if skips_nan else where, ufunc.identity), dtype)
        result = in_dtype(getattr(ops, name)(x, axis, keepdims), dtype)
        return result if initial is None else compute(ufunc, result, converted(initial, result.dtype))

    return stand_in


def _extremum(name: str, ufunc: np.ufunc) -> Function:
    def stand_in(a: Any, axis: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True) -> Any:
        x = array_of(a)
        if initial is None:
            if where is not True:
                raise ArgumentError(f"`{name}` has no identity to give where nothing is selected.", "pass `initial=`.")
            return getattr(ops, name)(x, axis, keepdims)
        first = converted(initial, x.dtype)
        if not x.size:
            return views.broadcast_to(first, ops.sum(x, axis, keepdims).shape)
        return compute(ufunc, getattr(ops, name)(kept(x, where, extreme(x, ufunc)), axis, keepdims), first)

    return stand_in


def _nan_extremum(plain: Function, ufunc: np.ufunc) -> Function:
    def stand_in(a: Any, axis: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True) -> Any:
        x = array_of(a)
        if is_exact(x):
            return plain(x, axis, keepdims=keepdims, initial=initial, where=where)
        result = plain(kept(x, ~is_nan(x), extreme(x, ufunc)), axis, keepdims=keepdims, initial=initial, where=where)
        return result if initial is not None else kept(result, ops.any(~is_nan(x), axis, keepdims), math.nan)

    return stand_in


def _position(name: str, ufunc: np.ufunc, skips_nan: bool = False) -> Function:
    def stand_in(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        x = array_of(a)
        if not skips_nan or is_exact(x):
            return getattr(ops, name)(x, axis, keepdims)
        place = getattr(ops, name)(kept(x, ~is_nan(x), extreme(x, ufunc)), axis, keepdims)
        has_numbers = ops.any(~is_nan(x), axis, keepdims)
        return values.required(place, has_numbers, f"`np.nan{name}` was given only NaNs.", "test with `np.isnan`.")

    return stand_in


def _truth(name: str, filler: bool) -> Function:
    def stand_in(a: Any, axis: Any = None, *, keepdims: Any = False, where: Any = True) -> Any:
        return getattr(ops, name)(kept(array_of(a), where, filler), axis, keepdims)

    return stand_in


sum_of, _prod = _total("sum", np.add), _total("prod", np.multiply)
max_of, min_of = _extremum("max", np.maximum), _extremum("min", np.minimum)
_any, _all = _truth("any", False), _truth("all", True)
_nanmax, _nanmin = _nan_extremum(max_of, np.maximum), _nan_extremum(min_of, np.minimum)
stands_for(np.sum)(sum_of)
stands_for(np.prod)(_prod)
stands_for(np.nansum)(_total("sum", np.add, skips_nan=True))
stands_for(np.nanprod)(_total("prod", np.multiply, skips_nan=True))
stands_for(np.max, np.amax)(max_of)
stands_for(np.min, np.amin)(min_of)
stands_for(np.nanmax)(_nanmax)
stands_for(np.nanmin)(_nanmin)
stands_for(np.any)(_any)
stands_for(np.all)(_all)
_ufunc: np.ufunc
for _name, _ufunc in ("argmax", np.maximum), ("argmin", np.minimum):
    stands_for(_name)(_position(_name, _ufunc))
    stands_for(f"nan{_name}", form=Form.NEW)(_position(_name, _ufunc, skips_nan=True))
stands_for(np.count_nonzero)(lambda a, axis=None, *, keepdims=False: ops.sum(array_of(a) != 0, axis, keepdims))
stands_for(np.ptp)(
    lambda a, axis=None, *, keepdims=False: max_of(a, axis, keepdims=keepdims) - min_of(a, axis, keepdims=keepdims)
)


@stands_for(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = True) -> Traced:
    x = in_dtype(array_of(a), dtype)
    if where is True:
        return in_dtype(ops.mean(x, axis, keepdims), dtype)
    x = values.inexact(x)
    total = ops.sum(widened(kept(x, where, 0)), axis, keepdims)
    return in_dtype((total / ops.sum(mask_of(x, where), axis, keepdims).astype(total.dtype)).astype(x.dtype), dtype)


def _spread(name: str, skips_nan: bool = False) -> Function:
    def stand_in(
        a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False, where: Any = True
    ) -> Traced:
        x = in_dtype(array_of(a), dtype)
        where = _numbers(x, where) if skips_nan else where
        if where is True:
            return in_dtype(getattr(ops, name)(x, axis, keepdims, ddof=ddof), dtype)
        wide = widened(x := values.inexact(x))
        distance = abs(kept(wide - mean(wide, axis, keepdims=True, where=where), where, 0))
        freedom = ops.sum(mask_of(x, where), axis, keepdims).astype(distance.dtype) - ddof
        result = ops.sum(distance * distance, axis, keepdims) / compute(np.maximum, freedom, 0)
        result = kept(result, freedom > 0, math.nan) if skips_nan else result
        return in_dtype((compute(np.sqrt, result) if name == "std" else result).astype(abs(x).dtype), dtype)

    return stand_in


for _name in "var", "std":
    stands_for(_name)(_spread(_name))
    stands_for(f"nan{_name}")(_spread(_name, skips_nan=True))


@stands_for(np.nanmean)
def _nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = True) -> Traced:
    return mean(a, axis, dtype, keepdims=keepdims, where=_numbers(array_of(a), where))


@stands_for(np.cumsum, form=Form.NEW)
def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Traced:
    x, axis = values.flat_unless(in_dtype(array_of(a), dtype), axis)
    return in_dtype(ops.cumsum(x, axis), dtype)


@stands_for(np.cumprod, form=Form.NEW)
def _cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Traced:
    x, axis = values.flat_unless(in_dtype(array_of(a), dtype), axis)
    return in_dtype(values.running_product(x.astype(ops.prod(x, ()).dtype), axis), dtype)


stands_for(np.nancumsum, form=Form.NEW)(
    lambda a, axis=None, dtype=None: cumsum(kept(x := array_of(a), ~is_nan(x), 0), axis, dtype)
)
stands_for(np.nancumprod, form=Form.NEW)(
    lambda a, axis=None, dtype=None: _cumprod(kept(x := array_of(a), ~is_nan(x), 1), axis, dtype)
)


@lw.func
def _and(a: lw.Value, b: lw.Value) -> lw.Value:
    return a & b


@lw.func
def _xor(a: lw.Value, b: lw.Value) -> lw.Value:
    return a ^ b


def _bitwise(ufunc: np.ufunc) -> Function:
    def stand_in(a: Traced, axis: Any, *, keepdims: Any = False) -> Any:
        x = a.astype(compute(ufunc, a, a).dtype)
        if ufunc is np.bitwise_xor:
            return ops.reduce(_xor, x, 0, axis, keepdims)
        ones = -1 if x.dtype.is_signed else x.dtype.max
        return (
            ops.reduce(_and, x, ones, axis, keepdims)
            if ufunc is np.bitwise_and
            else ~ops.reduce(_and, ~x, ones, axis, keepdims)
        )

    return stand_in


def _reduce(function: Function) -> Function:
    def stand_in(array: Any, axis: Any = 0, dtype: Any = None, **options: Any) -> Traced:
        x = in_dtype(array_of(array), dtype)
        if unknown := options.keys() - signature_of(function).parameters.keys():
            raise Unsupported(f"This `reduce` is not traced with `{min(unknown)}=`.", "leave it out.")
        return in_dtype(function(x, axis if x.ndim else None, **options), dtype)

    return stand_in


_REDUCTIONS: dict[np.ufunc, Function] = {
    np.add: sum_of,
    np.multiply: _prod,
    np.maximum: max_of,
    np.minimum: min_of,
    np.fmax: _nanmax,
    np.fmin: _nanmin,
    np.logical_or: _any,
    np.logical_and: _all,
    np.logical_xor: lambda a, axis, *, keepdims=False: ops.sum(a != 0, axis, keepdims) & 1 == 1,
    **{ufunc: _bitwise(ufunc) for ufunc in (np.bitwise_and, np.bitwise_or, np.bitwise_xor)},
    np.logaddexp: lambda a, axis, *, keepdims=False: ops.logsumexp(a.astype(compute(np.exp, a).dtype), axis, keepdims),
}
for _ufunc, _function in _REDUCTIONS.items():
    stands_for(_ufunc.reduce, form=Form.NEW)(_reduce(_function))


@lw.func
def _greater(a: lw.Value, b: lw.Value) -> lw.Value:
    return lw.maximum(a, b)


@lw.func
def _lesser(a: lw.Value, b: lw.Value) -> lw.Value:
    return lw.minimum(a, b)


def _running_extremum(combine: Any, ufunc: np.ufunc) -> Function:
    def running(x: Traced, axis: int) -> Any:
        return ops.scan(combine, widened(x), extreme(widened(x), ufunc), axis).astype(x.dtype)

    return running


def _accumulate(function: Function) -> Function:
    def stand_in(array: Any, axis: Any = 0, dtype: Any = None) -> Traced:
        x = in_dtype(array_of(array), dtype)
        return in_dtype(function(x, axis_of(axis, x.ndim)), dtype)

    return stand_in


_RUNNING: dict[np.ufunc, Function] = {
    np.add: cumsum,
    np.multiply: _cumprod,
    np.maximum: _running_extremum(_greater, np.maximum),
    np.minimum: _running_extremum(_lesser, np.minimum),
    np.logical_or: lambda x, axis: cumsum(x != 0, axis) > 0,
    np.logical_and: lambda x, axis: cumsum(x == 0, axis) == 0,
    np.logical_xor: lambda x, axis: cumsum(x != 0, axis) & 1 == 1,
}
for _ufunc, _function in _RUNNING.items():
    stands_for(_ufunc.accumulate, form=Form.NEW)(_accumulate(_function))
