"""The ufuncs that take more than one operation, in the kernel language. Kernels and traced arrays share them.

Each takes operands of one type, which is 32 or 64 bits wide unless it `keeps_width`.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from lanewise import lang as lw
from lanewise.ir.types import i32, u8
from lanewise.lang.context import MARKING, Context
from lanewise.lang.function import Func
from lanewise.lang.marks import marked
from lanewise.lang.values import Value

Function = Callable[..., Value]


class Formula(Func):
    """`slopes` overrules its derivative. It takes the same operands, and gives a slope for each of the leading ones."""

    def __init__(self, function: Function, slopes: Function | None, keeps_width: bool) -> None:
        super().__init__(function)
        self.slopes, self.keeps_width = Func(slopes) if slopes else None, keeps_width

    def invoke(self, ctx: Context, arguments: dict[str, Value]) -> Value:
        result = ctx.run(self, arguments)
        if self.slopes is None or not MARKING.get():
            return result
        slopes = ctx.call(self.slopes, *arguments.values())
        return marked(ctx, result, list(zip(arguments.values(), slopes, strict=False)))


FORMS: dict[np.ufunc, Formula] = {}


def _formula(
    ufunc: np.ufunc | None, slopes: Function | None = None, keeps_width: bool = False
) -> Callable[[Function], Formula]:
    def decorate(function: Function) -> Formula:
        formula = Formula(function, slopes, keeps_width)
        if ufunc:
            FORMS[ufunc] = formula
        return formula

    return decorate


def _asinh_slope(x: Value) -> Value:
    return (1.0 / math.hypot(x, 1.0),)


@_formula(np.arcsinh, _asinh_slope)
def arcsinh(x: Value) -> Value:
    return math.asinh(x)


def _acosh_slope(x: Value) -> Value:
    return (1.0 / (lw.sqrt(x - 1.0) * lw.sqrt(x + 1.0)),)


@_formula(np.arccosh, _acosh_slope)
def arccosh(x: Value) -> Value:
    return math.acosh(x)


def _atanh_slope(x: Value) -> Value:
    return (1.0 / ((1.0 - x) * (1.0 + x)),)


@_formula(np.arctanh, _atanh_slope)
def arctanh(x: Value) -> Value:
    return math.atanh(x)


def _cbrt_slope(x: Value) -> Value:
    return (1.0 / (3.0 * abs(x) ** (2 / 3)),)


@_formula(np.cbrt, _cbrt_slope)
def cbrt(x: Value) -> Value:
    return math.cbrt(x)


def _log10_slope(x: Value) -> Value:
    return (math.log10(math.e) / x,)


@_formula(np.log10, _log10_slope)
def log10(x: Value) -> Value:
    """A power of ten gives a whole number, on which `floor(log10(x))` depends."""
    result = math.log10(x)
    whole = lw.round(result)
    if abs(result - whole) < 1e-4 and 0 < abs(whole) < (38 if x.dtype.bits == 32 else 308):
        power = lw.pow(x.dtype(10), whole)
        result = whole + lw.log1p((x - power) / power) * math.log10(math.e)
    return result


def _hypot_slopes(x: Value, y: Value) -> Value:
    length = math.hypot(x, y)
    return lw.select(length == 0, 0.0, x / length), lw.select(length == 0, 0.0, y / length)


@_formula(np.hypot, _hypot_slopes)
def hypot(x: Value, y: Value) -> Value:
    """Scaling by a power of two rounds nothing, so whole sides give a whole hypotenuse."""
    limit, factor = (2.0**50, 2.0**90) if x.dtype.bits == 32 else (2.0**450, 2.0**600)
    size, one = max(abs(x), abs(y)), x.dtype(1)
    scale = lw.select(size > limit, one / factor, lw.select(size < 1 / limit, one * factor, one))
    back = lw.select(size > limit, one * factor, lw.select(size < 1 / limit, one / factor, one))
    a, b = x * scale, y * scale
    return lw.select(lw.isinf(x) | lw.isinf(y), math.inf, lw.sqrt(lw.fma(a, a, b * b)) * back)


def _ldexp_slope(x: Value, exponent: Value) -> Value:
    return (math.ldexp(x.dtype(1), exponent),)


@_formula(np.ldexp, _ldexp_slope)
def ldexp(x: Value, exponent: Value) -> Value:
    return math.ldexp(x, exponent)


@_formula(np.gcd)
def gcd(a: Value, b: Value) -> Value:
    return math.gcd(a, b)


@_formula(np.lcm)
def lcm(a: Value, b: Value) -> Value:
    return math.lcm(a, b)


@_formula(None)
def exponent(x: Value) -> Value:
    """The second result of `np.frexp`."""
    return i32(math.frexp(x)[1])


@_formula(None)
def mantissa(x: Value) -> Value:
    return ldexp(x, -exponent(x))


def _fraction_slope(x: Value) -> Value:
    return (1.0,)


@_formula(None, _fraction_slope)
def fraction(x: Value) -> Value:
    """The first result of `np.modf`. `copysign` gives a part of 0 its sign, but would give it no slope."""
    return math.modf(x)[0]


@_formula(np.signbit, keeps_width=True)
def signbit(x: Value) -> Value:
    return lw.bitcast(x, x.dtype.signed) < 0


@_formula(np.fmod)
def fmod(a: Value, b: Value) -> Value:
    if a.dtype.is_float:
        rest = lw.select(signbit(a), -a, a) % abs(b)
        return lw.select(signbit(a), -rest, rest)
    rest = a % b
    return lw.select((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


@_formula(np.nextafter, keeps_width=True)
def nextafter(a: Value, b: Value) -> Value:
    signed = a.dtype.signed
    bits, least = lw.bitcast(a, signed), lw.select(signbit(b), signed.min + 1, 1)
    stepped = signed(lw.select(a == 0, least, lw.select((a < b) == (a > 0), bits + 1, bits - 1)))
    return lw.select((a != a) | (b != b), a.dtype(a + b), lw.select(a == b, b, lw.bitcast(stepped, a.dtype)))


@_formula(np.spacing, keeps_width=True)
def spacing(x: Value) -> Value:
    # NumPy's f16 steps upwards, and its other floats away from 0.
    away = x.dtype(lw.select((x < 0) & (x.dtype.bits > 16), x.dtype.widened(-math.inf), math.inf))
    return lw.select(lw.isinf(x), math.nan, nextafter(x, away) - x)


@_formula(np.bitwise_count)
def bitwise_count(x: Value) -> Value:
    assert not x.dtype.is_float, f"`np.bitwise_count` takes integers, but got {x.dtype}."
    return u8(lw.popcount(x.dtype.unsigned(abs(x))))


@_formula(np.heaviside)
def heaviside(x: Value, middle: Value) -> Value:
    return lw.select(x != x, x, lw.select(x == 0, middle, x.dtype(x > 0)))


@_formula(np.fmax)
def fmax(a: Value, b: Value) -> Value:
    return lw.select(a != a, b, lw.select(b != b, a, lw.maximum(a, b)))


@_formula(np.fmin)
def fmin(a: Value, b: Value) -> Value:
    return lw.select(a != a, b, lw.select(b != b, a, lw.minimum(a, b)))


@lw.func
def _high_and_gap(a: Value, b: Value) -> Value:
    """Each branch is smooth, so derivatives of every order are right where the operands are equal too."""
    high, low = lw.select(a > b, a, b), lw.select(a > b, b, a)
    return high, lw.select((a == b) & lw.isinf(a), 0, low - high)


@_formula(np.logaddexp)
def logaddexp(a: Value, b: Value) -> Value:
    high, gap = _high_and_gap(a, b)
    return high + lw.log1p(lw.exp(gap))


@_formula(np.logaddexp2)
def logaddexp2(a: Value, b: Value) -> Value:
    """Near operands start from `high + 1`. Otherwise two probabilities near a half would lose digits as they cancel."""
    high, gap = _high_and_gap(a, b)
    rest = lw.select(gap > -1, lw.expm1(gap * math.log(2)) * 0.5, lw.exp2(gap))
    return lw.select(gap > -1, high + 1, high) + lw.log1p(rest) * math.log2(math.e)
