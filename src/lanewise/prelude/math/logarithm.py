"""Logarithms. Each writes its argument as 2**n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2)."""

import math

from lanewise import lang as lw
from lanewise.prelude.math.exponential import LOG2_E
from lanewise.prelude.math.floats import bits_of, constants, polynomial, power_of_two


@lw.func
def _fields(x: lw.Value) -> lw.Value:
    """Gives (n + BIAS, f) for a positive normal x."""
    k = constants(x)
    shifted = bits_of(x) + ((k.BIAS << k.FRACTION_BITS) - k.SQRT_HALF_BITS)
    fraction = shifted & (1 << k.FRACTION_BITS) - 1
    return shifted >> k.FRACTION_BITS, lw.bitcast(fraction + k.SQRT_HALF_BITS, x.dtype) - 1.0


@lw.func
def _unbiased(biased: lw.Value, like: lw.Value) -> lw.Value:
    """biased - BIAS as a float. It goes through the bits, since AVX2 cannot convert 64-bit integers."""
    k = constants(like)
    placed = lw.bitcast(biased | (k.BIAS + k.FRACTION_BITS) << k.FRACTION_BITS, like.dtype)
    return placed - (2.0**k.FRACTION_BITS + k.BIAS)


@lw.func
def decompose(x: lw.Value) -> lw.Value:
    """Gives (n, f) for a positive finite x."""
    k = constants(x)
    subnormal = x < k.MIN_NORMAL
    biased, f = _fields(lw.select(subnormal, x * 2.0**k.FRACTION_BITS, x))
    n = _unbiased(biased, x)
    return lw.select(subnormal, n - k.FRACTION_BITS, n), f


@lw.func
def with_special_values(x: lw.Value, logarithm: lw.Value) -> lw.Value:
    """`logarithm` where x is positive and finite, and elsewhere what every logarithm gives."""
    special = lw.select(x == 0.0, -math.inf, lw.select(x < 0.0, math.nan, x))
    return lw.select((x > 0.0) & (x < math.inf), logarithm, special)


@lw.func
def _log_factors(f: lw.Value) -> lw.Value:
    """Two factors of log(1 + f) - f, left apart so that the caller can fuse their product."""
    k = constants(f)
    if f.dtype == lw.f32:
        return f * f, polynomial(f, k.LOG)
    # A division saves f64 a dozen terms: log(1 + f) = 2 atanh(s), and 2 s = f - s f.
    s = f / (2.0 + f)
    square = s * s
    return s, lw.fma(square, polynomial(square, k.LOG), -f)


@lw.func
def _log(n: lw.Value, f: lw.Value) -> lw.Value:
    a, b = _log_factors(f)
    return lw.fma(n, constants(f).LN2[0], lw.fma(a, b, f))


@lw.func
def log(x: lw.Value) -> lw.Value:
    n, f = decompose(x)
    return with_special_values(x, _log(n, f))


@lw.func
def log2(x: lw.Value) -> lw.Value:
    n, f = decompose(x)
    a, b = _log_factors(f)
    return with_special_values(x, n + lw.fma(f, LOG2_E, a * b * LOG2_E))


@lw.func
def log1p(x: lw.Value) -> lw.Value:
    k = constants(x)
    rounded = x + 1.0
    biased, rounded_f = _fields(rounded)
    # f comes from x, which has the bits that the sum lost. 2**-n may be subnormal, but four times it is not.
    inverse = power_of_two(2 * k.BIAS + 2 - biased, x) * 0.25
    # A GPU may take it for zero all the same, but by then the sum has lost nothing that counts.
    f = lw.select(x > 2.0**100, rounded_f, lw.fma(x, inverse, inverse - 1.0))
    return lw.select(x == 0.0, x, with_special_values(rounded, _log(_unbiased(biased, x), f)))
