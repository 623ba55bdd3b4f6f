"""Real powers."""

import math

from lanewise import lang as lw
from lanewise.prelude.math.exponential import exp_excess, scale, split_exponent
from lanewise.prelude.math.floats import constants, exact_product, exact_sum, polynomial, within
from lanewise.prelude.math.logarithm import decompose, with_special_values


@lw.func
def rsqrt(x: lw.Value) -> lw.Value:
    return 1.0 / lw.sqrt(x)


@lw.func
def _long_log(x: lw.Value) -> lw.Value:
    """log(x) as a head and a tail. pow multiplies its error by as much as log of the largest float."""
    k = constants(x)
    n, f = decompose(x)

    # log(1 + f) = 2 atanh(s) = 2 s + s**3 * series, with s = f / (2 + f).
    inverse = 1.0 / (2.0 + f)
    s = f * inverse
    s_tail = lw.fma(-s, f, lw.fma(s, -2.0, f)) * inverse
    square, square_tail = exact_product(s, s)
    cube, cube_tail = exact_product(square, s)
    cube_tail = lw.fma(square_tail, s, cube_tail)
    higher = polynomial(square, k.POW_LOG)
    series = lw.fma(square, higher, k.TWO_THIRDS[0])
    series_tail = lw.fma(square, higher, k.TWO_THIRDS[0] - series) + lw.fma(square_tail, higher, k.TWO_THIRDS[1])
    term, tail = exact_product(cube, series)
    tail = lw.fma(cube, series_tail, lw.fma(cube_tail, series, tail))
    slope = lw.fma(lw.fma(square, 2.0, 2.0), square, 2.0)  # Of 2 atanh, at s.
    tail = lw.fma(s_tail, slope, tail)

    fraction, fraction_tail = exact_sum(s + s, term)
    whole, whole_tail = exact_product(n, k.LN2[0])
    head, head_tail = exact_sum(whole, fraction)
    return with_special_values(x, head), head_tail + (lw.fma(n, k.LN2[1], whole_tail) + (fraction_tail + tail))


@lw.func
def _long_exp(x: lw.Value, x_tail: lw.Value) -> lw.Value:
    """exp(x + x_tail), with only the last sum's rounding of any size, so that pow(10, 2) is 100."""
    k = constants(x)
    count, head, tail = split_exponent(within(x, k.EXP_LIMIT), 2 * k.BIAS)
    tail += lw.select(abs(x) < k.EXP_LIMIT, x_tail, 0.0)  # The tail of an infinity is NaN.
    linear, linear_tail = exact_sum(1.0, head)
    return scale(linear + (linear_tail + exp_excess(head, tail)), count)


@lw.func
def pow(x: lw.Value, y: lw.Value) -> lw.Value:
    size = abs(x)
    logarithm, logarithm_tail = _long_log(size)
    exponent, exponent_tail = exact_product(y, logarithm)
    result = _long_exp(exponent, lw.fma(y, logarithm_tail, exponent_tail))

    is_integer = lw.trunc(y) == y
    is_odd = is_integer & (lw.trunc(0.5 * y) != 0.5 * y)
    is_complex = (x < 0.0) & (x > -math.inf) & (lw.trunc(y) != y)
    is_one = (x == 1.0) | (y == 0.0) | ((size == 1.0) & (abs(y) == math.inf))
    result = lw.select(is_odd, lw.copysign(result, x), result)
    return lw.select(is_one, 1.0, lw.select(is_complex, math.nan, result))
