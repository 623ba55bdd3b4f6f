"""The functions that work element by element, and are not ufuncs."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise import ops
from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.model.axes import as_integer
from lanewise.graph.primitives import views
from lanewise.graph.trace.operands import lift, read
from lanewise.graph.trace.operators import compute
from lanewise.graph.trace.traced import Traced
from lanewise.ir.types import bool_
from lanewise.numpy_api import operations
from lanewise.numpy_api.functions import values
from lanewise.numpy_api.functions.registry import Family, Form
from lanewise.numpy_api.functions.values import array_of, is_exact, is_nan, operand_of, where
from lanewise.runtime.call.trees import map_leaves

stands_for = Family("Element by element", Form.MAP)

stands_for(np.where, form=Form.MAP | Form.ARRAY)(where)
stands_for(np.isposinf)(lambda x: array_of(x) == math.inf)
stands_for(np.isneginf)(lambda x: array_of(x) == -math.inf)
stands_for(np.fix)(lambda x: compute(np.trunc, array_of(x)))


@stands_for(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    if isinstance(a, Traced) and a.dtype.is_integer:  # A Python bound beyond the type's range limits nothing.
        low = None if type(low) is int and low <= a.dtype.min else low
        high = None if type(high) is int and high >= a.dtype.max else high
    x, *bounds = map(operand_of, [a, *(each for each in (low, high) if each is not None)])
    raised = x if low is None else compute(np.maximum, x, low)
    result = raised if high is None else compute(np.minimum, raised, high)
    if not (bounds and result.dtype.is_float):
        return result

    def backward(gradient: Traced) -> list[Traced]:
        """On a bound it all goes to the value, as for `lw.clamp`."""
        never = lift(x.graph, False)
        is_above = never if high is None else raised > high
        is_below = never if low is None else (x < low) & ~is_above
        chosen = [~(is_above | is_below), *[is_below] * (low is not None), *[is_above] * (high is not None)]
        return [lw.select(each, gradient, 0.0) for each in chosen]

    inputs = [views.broadcast_to(each, result.shape) for each in (x, *bounds)]
    return primitives.with_derivative([result], inputs, backward, is_gated=True)[0]


@stands_for(np.round, np.around)
def _round(a: Any, decimals: Any = 0) -> Traced:
    x, digits = array_of(a), as_integer(decimals, "The number of decimals")
    if x.dtype.is_complex:
        return primitives.complexes.by_parts(lambda part: _round(part, digits), x)
    if x.dtype.is_integer and digits >= 0:
        return x
    if not digits:
        return compute(np.rint, x)
    wide = values.inexact(x)
    scale = array_of(10.0 ** min(abs(digits), 308)).astype(wide.dtype)
    return (compute(np.rint, wide * scale) / scale if digits > 0 else compute(np.rint, wide / scale) * scale).astype(
        x.dtype
    )


@stands_for(np.select, form=Form.MAP | Form.ARRAY)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Traced:
    conditions = [array_of(condlist[k]) for k in range(len(condlist))]
    *choices, result = values.promoted(
        [*(operand_of(choicelist[k]) for k in range(len(choicelist))), operand_of(default)]
    )
    if not conditions or len(conditions) != len(choices) or any(x.dtype is not bool_ for x in conditions):
        raise ArgumentError(
            "The conditions of `np.select` do not match its choices.", "give each choice an array of bools."
        )
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = where(condition, choice, result)
    return result


@stands_for(np.piecewise, form=Form.HANDLES)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    """Each function gets a selection."""
    array, given = operations.as_array(x), array_of(map_leaves(read, condlist)).astype(bool_)
    masks = [given] if given.ndim == array.ndim else [given[k] for k in range(len(given))]
    if len(funclist) == len(masks) + 1:
        masks.append(~functools.reduce(operator.or_, masks))
    if len(funclist) != len(masks):
        raise ArgumentError("The conditions of `np.piecewise` do not match its functions.", "give each function one.")
    result = np.zeros_like(array)
    for mask, piece in zip(masks, funclist, strict=True):
        result[mask] = piece(array[mask], *args, **kw) if callable(piece) else piece
    return result


@stands_for(np.nan_to_num)
def _nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Traced:
    value = array_of(x)
    if not copy:
        raise ArgumentError("`np.nan_to_num` is not traced with `copy=False`.", "write `x[...] = np.nan_to_num(x)`.")
    if is_exact(value):
        return value
    if value.dtype.is_complex:
        return primitives.complexes.by_parts(lambda part: _nan_to_num(part, copy, nan, posinf, neginf), value)
    layout, result = value.dtype.format, value
    largest = (2 - 2.0**-layout.fraction_bits) * 2.0**layout.bias
    for is_it, given, usual in (
        (is_nan(value), nan, 0),
        (value == math.inf, posinf, largest),
        (value == -math.inf, neginf, -largest),
    ):
        result = where(is_it, values.converted(usual if given is None else given, value.dtype), result)
    return result


@stands_for(np.sinc)
def _sinc(x: Any) -> Traced:
    angle = math.pi * array_of(x)
    return where(angle == 0, 1, compute(np.sin, angle) / angle)


@stands_for(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Traced:
    x, y = operand_of(a), operand_of(b)
    y = y * 1.0 if is_exact(y) else y
    is_close = ((abs(x - y) <= operand_of(atol) + operand_of(rtol) * abs(y)) & compute(np.isfinite, y)) | (x == y)
    return is_close | (is_nan(x) & is_nan(y)) if equal_nan else is_close


@stands_for(np.allclose, form=Form.NEW)
def _allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    return ops.all(_isclose(a, b, rtol, atol, equal_nan))


@stands_for(np.array_equal, form=Form.NEW)
def _array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    x, y = array_of(a1), array_of(a2)
    if x.shape != y.shape:
        return False
    return ops.all((x == y) | (is_nan(x) & is_nan(y)) if equal_nan else x == y)
