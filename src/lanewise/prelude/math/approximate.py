"""The approximate f32 operations, for a backend that lacks them, and the fast forms built on them."""

import math

from lanewise import lang as lw
from lanewise.prelude.math.constants import Approximate, Single
from lanewise.prelude.math.exponential import LOG2_E
from lanewise.prelude.math.floats import at_least, at_most, bits_of, polynomial, power_of_two, within


@lw.func
def approx_exp2(x: lw.Value) -> lw.Value:
    # At the two ends, the exponent field spells 0 and infinity.
    x = at_most(at_least(x, -127.0), 128.0)
    n = lw.floor(x)
    r = x - n
    power = power_of_two(bits_of(n + (Single.ROUNDER + Single.BIAS)), x)
    return lw.fma(polynomial(r, Approximate.EXP2), r, 1.0) * power


@lw.func
def approx_log2(x: lw.Value) -> lw.Value:
    bits = lw.bitcast(x, lw.i32)
    n = (bits - Single.SQRT_HALF_BITS) >> Single.FRACTION_BITS
    f = lw.bitcast(bits - (n << Single.FRACTION_BITS), lw.f32) - 1.0
    result = lw.select(x < math.inf, lw.fma(polynomial(f, Approximate.LOG2), f, lw.f32(n)), x)
    return lw.select(x < 0.0, math.nan, lw.select(x < Single.MIN_NORMAL, -math.inf, result))


@lw.func
def approx_rcp(x: lw.Value) -> lw.Value:
    # One vector division costs less than a guess from the bits, its refinement and the special values.
    return 1.0 / x


@lw.func
def approx_rsqrt(x: lw.Value) -> lw.Value:
    return 1.0 / lw.sqrt(x)


@lw.func
def approx_div(a: lw.Value, b: lw.Value) -> lw.Value:
    return a / b


@lw.func
def approx_tanh(x: lw.Value) -> lw.Value:
    # Past the limit the ratio stays fixed, so the product grows until it is cut off at 1.
    square = at_most(x * x, Approximate.TANH_LIMIT**2)
    numerator = x * polynomial(square, Approximate.TANH_NUMERATOR)
    return within(numerator / polynomial(square, Approximate.TANH_DENOMINATOR), 1.0)


@lw.func
def fast_div(a: lw.Value, b: lw.Value) -> lw.Value:
    # A product with the reciprocal would make 0 / 1e-45 and inf / 3e38 NaN.
    return lw.approx_div(a, b)


@lw.func
def fast_rsqrt(x: lw.Value) -> lw.Value:
    return lw.approx_rsqrt(x)


@lw.func
def fast_exp(x: lw.Value) -> lw.Value:
    return lw.approx_exp2(x * LOG2_E)


@lw.func
def fast_exp2(x: lw.Value) -> lw.Value:
    return lw.approx_exp2(x)


@lw.func
def fast_log(x: lw.Value) -> lw.Value:
    return lw.approx_log2(x) * Single.LN2[0]


@lw.func
def fast_log2(x: lw.Value) -> lw.Value:
    return lw.approx_log2(x)


@lw.func
def fast_tanh(x: lw.Value) -> lw.Value:
    return lw.approx_tanh(x)


@lw.func
def fast_sigmoid(x: lw.Value) -> lw.Value:
    return lw.approx_rcp(1.0 + lw.approx_exp2(x * -LOG2_E))
