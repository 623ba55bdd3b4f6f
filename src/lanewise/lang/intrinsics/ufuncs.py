"""NumPy's functions of numbers, as kernels see them.

They follow the type rules of the language's own operators. So on Python numbers alone they give a Python number,
where NumPy's f64 would widen whatever it met.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from lanewise.ir.types import bool_, f64, weak_float
from lanewise.ir.ufuncs import COMPLEX_UFUNCS, ON_BOOLS, UFUNCS
from lanewise.lang.arithmetic import apply
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.conversion import cast, operand
from lanewise.lang.function import Intrinsic
from lanewise.lang.intrinsics.numeric import by_element
from lanewise.lang.promotion import storage_type
from lanewise.lang.values import Scalar, Value, describe, ir_type, is_complex, type_of

Builder = Callable[..., Value]


def _operation(ufunc: np.ufunc, ctx: Context, *numbers: Value) -> Value:
    name = UFUNCS[ufunc]
    if all(not is_complex(x) and type_of(x) is bool_ for x in numbers):
        name = ON_BOOLS.get(name, name)
    return apply(ctx, name, *numbers)


def _on_truths(name: str) -> Builder:
    return lambda ctx, *numbers: apply(ctx, name, *(cast(ctx, x, bool_) for x in numbers))


def _reciprocal(ctx: Context, x: Value) -> Value:
    if not type_of(x).is_float:
        raise Fault("wrong-kind", f"`np.reciprocal` of {describe(x)} would round to an integer.", "write `1 / x`.")
    return apply(ctx, "div", 1, x)


def _in_f64(ctx: Context, x: Value) -> Value:
    return cast(ctx, x, f64.paired if is_complex(x) else f64)


_ON_ANY_NUMBERS: dict[np.ufunc, Builder] = {
    **{ufunc: partial(_operation, ufunc) for ufunc in UFUNCS},
    np.logical_and: _on_truths("bit_and"),
    np.logical_or: _on_truths("bit_or"),
    np.logical_xor: _on_truths("bit_xor"),
    np.logical_not: _on_truths("logical_not"),
    np.positive: lambda ctx, x: x,
    np.square: lambda ctx, x: apply(ctx, "mul", x, x),
    np.float_power: lambda ctx, x, y: apply(ctx, "pow", _in_f64(ctx, x), _in_f64(ctx, y)),
}
_ON_REALS: dict[np.ufunc, Builder] = {
    np.conjugate: lambda ctx, x: x,
    np.reciprocal: _reciprocal,
    np.divmod: lambda ctx, x, y: (apply(ctx, "floor_div", x, y), apply(ctx, "mod", x, y)),
    np.fabs: lambda ctx, x: ctx.call(math.fabs, x),
    **dict.fromkeys((np.degrees, np.rad2deg), lambda ctx, x: ctx.call(math.degrees, x)),
    **dict.fromkeys((np.radians, np.deg2rad), lambda ctx, x: ctx.call(math.radians, x)),
}
_KEEP_INTEGERS = (np.gcd, np.lcm, np.fmod, np.fmax, np.fmin, np.bitwise_count)


def _by_formula(ufunc: np.ufunc, ctx: Context, *numbers: Value) -> Value:
    from lanewise.lang.intrinsics import ufunc_forms as forms  # It is written in the language, with this module.

    alike = numbers[:1] if ufunc is np.ldexp else numbers
    dtype = storage_type(map(type_of, alike))
    if not dtype.is_float and ufunc not in _KEEP_INTEGERS:
        dtype = weak_float
    formula = forms.FORMS.get(ufunc)
    dtype = dtype if formula and formula.keeps_width else ir_type(dtype).widened
    given = [*(Scalar(operand(ctx, x, dtype), dtype) for x in alike), *numbers[len(alike) :]]
    if ufunc is np.frexp:
        return ctx.call(forms.mantissa, *given), ctx.call(forms.exponent, *given)
    if ufunc is np.modf:
        return ctx.call(forms.fraction, *given), apply(ctx, "trunc", *given)
    return ctx.call(forms.FORMS[ufunc], *given)


def _ufunc(ufunc: np.ufunc, ctx: Context, *operands: Value) -> Value:
    name = ufunc.__name__
    if len(operands) != ufunc.nin:
        fix = f"call it as `np.{name}({', '.join('xy'[: ufunc.nin])})`, and assign its result."
        raise Fault("bad-call", f"This call of `np.{name}` has the wrong number of operands.", fix)
    if any(map(is_complex, operands)):
        build = _ON_ANY_NUMBERS.get(ufunc)
        return build(ctx, *operands) if build else apply(ctx, COMPLEX_UFUNCS.get(ufunc, name), *operands)
    build = _ON_ANY_NUMBERS.get(ufunc) or _ON_REALS.get(ufunc) or partial(_by_formula, ufunc)
    return by_element(ctx, Intrinsic(build, name), *operands)


def _clip(
    ctx: Context, a: Value, a_min: Value = None, a_max: Value = None, *, min: Value = None, max: Value = None
) -> Value:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    if low is None:
        return a if high is None else apply(ctx, "minimum", a, high)
    return apply(ctx, "maximum", a, low) if high is None else apply(ctx, "clamp", a, low, high)


def _round(ctx: Context, a: Value, decimals: Value = 0) -> Value:
    if decimals != 0:
        fix = "scale it yourself, as in `np.round(v * 100) / 100`."
        raise Fault("bad-call", "In a kernel, `np.round` rounds to whole numbers only.", fix)
    return apply(ctx, "round", a)


_OTHERS: dict[Any, Builder] = {
    np.clip: _clip,
    np.where: lambda ctx, condition, x, y, /: apply(ctx, "select", condition, x, y),
    np.round: _round,
    np.around: _round,
}


class _NumPyFunction(Intrinsic):
    """NumPy itself works it out on Python numbers."""

    def __init__(self, function: Any, build: Builder) -> None:
        @wraps(build)
        def call(ctx: Context, /, *args: Value, **kwargs: Value) -> Value:
            if len(args) == getattr(function, "nin", len(args)) and not kwargs:
                if (result := _on_python_numbers(function, args)) is not None:
                    return result
            return build(ctx, *args, **kwargs)

        super().__init__(call, function.__name__)


def _on_python_numbers(function: Any, args: tuple[Value, ...]) -> Value:
    """None where NumPy has no answer, or one that is rounded to f16."""
    if not all(type(x) in (int, float) for x in args) or (function is np.where and len(args) != 3):
        return None
    try:
        with np.errstate(all="ignore"):
            result = function(*args)
    except (ArithmeticError, TypeError, ValueError):
        return None
    arrays = [np.asarray(each) for each in (result if isinstance(result, tuple) else (result,))]
    if any(each.dtype.name in ("float16", "object") for each in arrays):
        return None
    return tuple(each.item() for each in arrays) if isinstance(result, tuple) else arrays[0].item()


def numpy_function(callee: Any) -> Intrinsic | None:
    if callee in _OTHERS:
        return _NumPyFunction(callee, _OTHERS[callee])
    is_numpys = isinstance(callee, np.ufunc) and getattr(np, callee.__name__, None) is callee
    if is_numpys and callee.signature is None and callee is not np.isnat:
        return _NumPyFunction(callee, partial(_ufunc, callee))
    return None
