"""Exponentials, and the hyperbolic functions made of them.

Each writes its argument as n * log(2) + r, takes a polynomial in r, and scales by 2**n. A NaN makes n
meaningless, but it also reaches the polynomial, and so the result.
"""

import math

from lanewise import lang as lw
from lanewise.prelude.math.floats import (
    at_least,
    at_most,
    bits_of,
    constants,
    polynomial,
    power_of_two,
    within,
)

LOG2_E = 1 / math.log(2)


@lw.func
def _doublings(x: lw.Value, offset: lw.Value) -> lw.Value:
    """Gives (count, n): n is x / log(2) rounded, and the low bits of count hold n + offset."""
    rounder = constants(x).ROUNDER + offset
    shifted = lw.fma(x, LOG2_E, rounder)
    return bits_of(shifted), shifted - rounder


@lw.func
def _reduce(x: lw.Value, offset: lw.Value) -> lw.Value:
    """Gives (count, r)."""
    k = constants(x)
    count, n = _doublings(x, offset)
    return count, lw.fma(n, -k.LN2[1], lw.fma(n, -k.LN2[0], x))


@lw.func
def split_exponent(x: lw.Value, offset: lw.Value) -> lw.Value:
    """Gives (count, head, tail), where head + tail is r to more than a float's precision."""
    k = constants(x)
    count, n = _doublings(x, offset)
    return count, lw.fma(n, -k.LN2[0], x), n * -k.LN2[1]


@lw.func
def scale(x: lw.Value, count: lw.Value) -> lw.Value:
    """x * 2**n, given n + 2 * BIAS. Two factors reach the subnormals and infinity with one rounding."""
    half = count >> 1
    return x * power_of_two(half, x) * power_of_two(count - half, x)


@lw.func
def exp_excess(head: lw.Value, tail: lw.Value) -> lw.Value:
    """exp(head + tail) - 1 - head, for a reduced argument."""
    r = head + tail
    return lw.fma(r * r, polynomial(r, constants(r).EXP), tail)


@lw.func
def _scaled_exp(x: lw.Value, shift: lw.Value) -> lw.Value:
    """exp(x) * 2**shift, for |x| <= EXP_LIMIT."""
    k = constants(x)
    count, r = _reduce(x, 2 * k.BIAS + shift)
    return scale(lw.fma(lw.fma(polynomial(r, k.EXP), r, 1.0), r, 1.0), count)


@lw.func
def exp(x: lw.Value) -> lw.Value:
    return _scaled_exp(within(x, constants(x).EXP_LIMIT), 0)


@lw.func
def split_exp2(x: lw.Value, offset: lw.Value) -> lw.Value:
    """Gives (count, factor) with 2**x = factor * 2**n, and n + offset in the low bits of count."""
    k = constants(x)
    shifted = x + (k.ROUNDER + offset)
    r = x - (shifted - (k.ROUNDER + offset))
    return bits_of(shifted), lw.fma(polynomial(r, k.EXP2), r, 1.0)


@lw.func
def exp2(x: lw.Value) -> lw.Value:
    k = constants(x)
    count, factor = split_exp2(within(x, 2.0 * (k.BIAS - 2)), 2 * k.BIAS)
    return scale(factor, count)


@lw.func
def expm1(x: lw.Value) -> lw.Value:
    k = constants(x)
    # Half of the result is computed, because 2**n overflows a little before the result does.
    count, head, tail = split_exponent(at_most(at_least(x, -2 * k.TANH_LIMIT), k.EXPM1_LIMIT), k.BIAS - 1)
    power = power_of_two(count, x)
    half = lw.fma(power, exp_excess(head, tail), lw.fma(power, head, power - 0.5))
    return lw.select(abs(x) < 2 * k.MIN_NORMAL, x, half + half)


@lw.func
def sinh(x: lw.Value) -> lw.Value:
    k = constants(x)
    size, square = abs(x), x * x
    half_exp = _scaled_exp(at_most(size, k.EXP_LIMIT), -1)
    near = lw.fma(size * square, polynomial(square, k.SINH), size)
    return lw.copysign(lw.select(size < 1.0, near, half_exp - 0.25 / half_exp), x)


@lw.func
def cosh(x: lw.Value) -> lw.Value:
    half_exp = _scaled_exp(at_most(abs(x), constants(x).EXP_LIMIT), -1)
    return half_exp + 0.25 / half_exp


@lw.func
def tanh(x: lw.Value) -> lw.Value:
    k = constants(x)
    size = at_most(abs(x), k.TANH_LIMIT)
    count, r = _reduce(size + size, k.BIAS)
    power = power_of_two(count, x)
    growth = lw.fma(power, lw.fma(r * r, polynomial(r, k.EXP), r), power - 1.0)  # expm1(2 |x|)
    return lw.copysign(growth / (growth + 2.0), x)


@lw.func
def sigmoid(x: lw.Value) -> lw.Value:
    # exp(-x) would overflow where the result is still a subnormal.
    small = lw.exp(-abs(x))
    return lw.select(x < 0.0, small, 1.0) / (1.0 + small)
