"""The ufuncs that are not one operation of the table, and the methods of all ufuncs."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.graph import primitives
from lanewise.graph.functions.elementwise import Elementwise
from lanewise.graph.trace import operators
from lanewise.graph.trace.operators import compute
from lanewise.graph.trace.traced import Traced
from lanewise.ir.types import bool_, i8, i32, u8
from lanewise.numpy_api import operations
from lanewise.numpy_api.functions import values
from lanewise.numpy_api.functions.registry import Family, Form, Function
from lanewise.numpy_api.functions.values import array_of, is_nan, operand_of, where
from lanewise.numpy_api.spellings import Unsupported

stands_for = Family("Ufuncs", Form.MAP)

for _ufunc in operators.UFUNCS:
    stands_for(_ufunc)(functools.partial(compute, _ufunc))


def _in_loop(ufunc: np.ufunc, *operands: Any) -> list[Traced]:
    """The operands in the types that NumPy computes this ufunc in."""
    lifted = [operand_of(x) for x in operands]
    lifted = list(map(array_of, lifted)) if all(x.is_weak for x in lifted) else lifted
    dtypes = operators.loop_types(ufunc, lifted)
    return [
        values.converted(given, dtype) if type(given) is int else x.astype(dtype)
        for given, x, dtype in zip(operands, lifted, dtypes, strict=False)
    ]


def _of_elements(ufunc: np.ufunc, slopes: Function | None = None) -> Function:
    """Register a function of the kernel language, which gets wide types. Its result has the first operand's."""

    def decorate(function: Function) -> Function:
        mapped = Elementwise(function, slopes=slopes and lw.func(slopes))

        def stand_in(*operands: Any) -> Any:
            xs = _in_loop(ufunc, *operands)
            return mapped(*(x.astype(x.dtype.widened) for x in xs)).astype(xs[0].dtype)

        return stands_for(ufunc)(stand_in)

    return decorate


def _asinh_slope(x: lw.Value) -> lw.Value:
    return (1.0 / math.hypot(x, 1.0),)


@_of_elements(np.arcsinh, _asinh_slope)
def arcsinh(x: lw.Value) -> lw.Value:
    return math.asinh(x)


def _acosh_slope(x: lw.Value) -> lw.Value:
    return (1.0 / (lw.sqrt(x - 1.0) * lw.sqrt(x + 1.0)),)


@_of_elements(np.arccosh, _acosh_slope)
def arccosh(x: lw.Value) -> lw.Value:
    return math.acosh(x)


def _atanh_slope(x: lw.Value) -> lw.Value:
    return (1.0 / ((1.0 - x) * (1.0 + x)),)


@_of_elements(np.arctanh, _atanh_slope)
def arctanh(x: lw.Value) -> lw.Value:
    return math.atanh(x)


def _cbrt_slope(x: lw.Value) -> lw.Value:
    return (1.0 / (3.0 * abs(x) ** (2 / 3)),)


@_of_elements(np.cbrt, _cbrt_slope)
def cbrt(x: lw.Value) -> lw.Value:
    return math.cbrt(x)


def _log10_slope(x: lw.Value) -> lw.Value:
    return (math.log10(math.e) / x,)


@_of_elements(np.log10, _log10_slope)
def log10(x: lw.Value) -> lw.Value:
    """A power of ten gives a whole number, on which `floor(log10(x))` depends."""
    result = math.log10(x)
    whole = lw.round(result)
    if abs(result - whole) < 1e-4 and 0 < abs(whole) < (38 if x.dtype.bits == 32 else 308):
        power = lw.pow(x.dtype(10), whole)
        result = whole + lw.log1p((x - power) / power) * math.log10(math.e)
    return result


def _hypot_slopes(x: lw.Value, y: lw.Value) -> lw.Value:
    length = math.hypot(x, y)
    return lw.select(length == 0, 0.0, x / length), lw.select(length == 0, 0.0, y / length)


@_of_elements(np.hypot, _hypot_slopes)
def hypot(x: lw.Value, y: lw.Value) -> lw.Value:
    """Scaling by a power of two rounds nothing, so whole sides give a whole hypotenuse."""
    limit, factor = (2.0**50, 2.0**90) if x.dtype.bits == 32 else (2.0**450, 2.0**600)
    size, one = max(abs(x), abs(y)), x.dtype(1)
    scale = lw.select(size > limit, one / factor, lw.select(size < 1 / limit, one * factor, one))
    back = lw.select(size > limit, one * factor, lw.select(size < 1 / limit, one / factor, one))
    a, b = x * scale, y * scale
    return lw.select(lw.isinf(x) | lw.isinf(y), math.inf, lw.sqrt(lw.fma(a, a, b * b)) * back)


def _ldexp_slope(x: lw.Value, exponent: lw.Value) -> lw.Value:
    return (math.ldexp(x.dtype(1), exponent),)


@_of_elements(np.ldexp, _ldexp_slope)
def ldexp(x: lw.Value, exponent: lw.Value) -> lw.Value:
    return math.ldexp(x, exponent)


@_of_elements(np.gcd)
def gcd(a: lw.Value, b: lw.Value) -> lw.Value:
    return math.gcd(a, b)


@_of_elements(np.lcm)
def lcm(a: lw.Value, b: lw.Value) -> lw.Value:
    return math.lcm(a, b)


@Elementwise
def _exponent(x: lw.Value) -> lw.Value:
    return i32(math.frexp(x)[1])


@stands_for(np.frexp)
def _frexp(x: Any) -> tuple[Traced, Traced]:
    (value,) = _in_loop(np.fabs, x)
    exponent = _exponent(value.astype(value.dtype.widened))
    return ldexp(value, -exponent), exponent


@stands_for(np.modf)
def _modf(x: Any) -> tuple[Traced, Traced]:
    (value,) = _in_loop(np.fabs, x)
    whole = compute(np.trunc, value)
    part = where(compute(np.isinf, value), 0, value - whole)
    # `copysign` gives a part of 0 its sign, but would give it no slope.
    return primitives.with_derivative([compute(np.copysign, part, value)], [value], lambda g: (g,))[0], whole


@stands_for(np.fmod)
def _fmod(x1: Any, x2: Any) -> Traced:
    a, b = _in_loop(np.fmod, x1, x2)
    if a.dtype.is_float:
        rest = where(_signbit(a), -a, a) % abs(b)
        return where(_signbit(a), -rest, rest)
    rest = a % b
    return where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


def _bits(x: Traced) -> Traced:
    return lw.bitcast(x, x.dtype.signed)  # type: ignore[no-any-return]


@stands_for(np.signbit)
def _signbit(x: Any) -> Traced:
    value = array_of(x)
    return _bits(value) < 0 if value.dtype.is_float else value < 0


@stands_for(np.nextafter)
def _nextafter(x1: Any, x2: Any) -> Traced:
    a, b = _in_loop(np.nextafter, x1, x2)
    bits, least = _bits(a), _bits(compute(np.copysign, values.zeros(b, ()), b)) | 1
    stepped = lw.bitcast(where(a == 0, least, where((a < b) == (a > 0), bits + 1, bits - 1)), a.dtype)
    return where(is_nan(a) | is_nan(b), a + b, where(a == b, b, stepped))


@stands_for(np.spacing)
def _spacing(x: Any) -> Traced:
    (value,) = _in_loop(np.spacing, x)
    # NumPy's f16 steps upwards, and its other floats away from 0.
    away = where((value < 0) & (value.dtype.bits > 16), -math.inf, math.inf).astype(value.dtype)
    return where(compute(np.isinf, value), math.nan, _nextafter(value, away) - value)


@stands_for(np.bitwise_count)
def _bitwise_count(x: Any) -> Traced:
    (value,) = _in_loop(np.bitwise_count, x)
    size = abs(value).astype(value.dtype.unsigned)
    return lw.popcount(size.astype(size.dtype.widened)).astype(u8)  # type: ignore[no-any-return]


@stands_for(np.heaviside)
def _heaviside(x1: Any, x2: Any) -> Traced:
    x, middle = _in_loop(np.heaviside, x1, x2)
    return where(is_nan(x), x, where(x == 0, middle, (x > 0).astype(x.dtype)))


def _ignoring_nan(ufunc: np.ufunc) -> Function:
    def stand_in(x1: Any, x2: Any) -> Traced:
        a, b = _in_loop(ufunc, x1, x2)
        return where(is_nan(a), b, where(is_nan(b), a, compute(ufunc, a, b)))

    return stand_in


def _on_truths(ufunc: np.ufunc) -> Function:
    return lambda x1, x2: compute(ufunc, operand_of(x1).astype(bool_), operand_of(x2).astype(bool_))


def _log_of_sum(power: np.ufunc, scale: float) -> Function:
    def stand_in(x1: Any, x2: Any) -> Traced:
        """Each branch is smooth, so derivatives of every order are right where the operands are equal too."""
        dtype = compute(np.arctan2, x1, x2).dtype.concrete  # NumPy gives the two the same types.
        a, b = (operand_of(x).astype(dtype.widened) for x in (x1, x2))
        high, low = where(a > b, a, b), where(a > b, b, a)
        rest = compute(np.log1p, compute(power, where((a == b) & compute(np.isinf, a), 0, low - high)))
        return (high + (rest if scale == 1 else rest * scale)).astype(dtype)

    return stand_in


@stands_for(np.reciprocal)
def _reciprocal(x: Any) -> Traced:
    if values.is_exact(value := array_of(x)):
        raise Unsupported(f"`np.reciprocal` of {value.dtype} would round to an integer.", "write `1 / x`.")
    return 1 / value


def _as_number(x: Any) -> Traced:
    return value.astype(i8) if (value := operand_of(x)).dtype is bool_ else value


stands_for(np.fmax)(_ignoring_nan(np.maximum))
stands_for(np.fmin)(_ignoring_nan(np.minimum))
stands_for(np.logical_and)(_on_truths(np.bitwise_and))
stands_for(np.logical_or)(_on_truths(np.bitwise_or))
stands_for(np.logical_xor)(_on_truths(np.bitwise_xor))
stands_for(np.logical_not)(lambda x: ~operand_of(x).astype(bool_))
stands_for(np.logaddexp)(_log_of_sum(np.exp, 1))
stands_for(np.logaddexp2)(_log_of_sum(np.exp2, math.log2(math.e)))
stands_for(np.positive)(lambda x: operand_of(x))
stands_for(np.square)(lambda x: _as_number(x) * _as_number(x))
stands_for(np.fabs)(lambda x: abs(_in_loop(np.fabs, x)[0]))
stands_for(np.degrees, np.rad2deg)(lambda x: _in_loop(np.degrees, x)[0] * (180 / math.pi))
stands_for(np.radians, np.deg2rad)(lambda x: _in_loop(np.radians, x)[0] * (math.pi / 180))
stands_for(np.float_power)(lambda x1, x2: compute(np.power, *_in_loop(np.float_power, x1, x2)))
stands_for(np.divmod)(lambda x1, x2: (compute(np.floor_divide, x1, x2), compute(np.remainder, x1, x2)))
if np.conjugate not in operators.UFUNCS:
    stands_for(np.conjugate)(lambda x: _as_number(x))


def _outer(ufunc: np.ufunc) -> Function:
    def stand_in(A: Any, B: Any, *, dtype: Any = None) -> Any:
        a, b = array_of(A), array_of(B)
        return operations.compute(ufunc, (a.reshape((*a.shape, *[1] * b.ndim)), b), dtype=dtype)

    return stand_in


for _ufunc in {each for each in vars(np).values() if isinstance(each, np.ufunc)}:
    if _ufunc.nin == 2 and _ufunc.signature is None:
        stands_for(_ufunc.outer, form=Form.NEW)(_outer(_ufunc))
