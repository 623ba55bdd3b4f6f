"""What the math functions share: constants by type, polynomials, and access to a float's bits."""

from lanewise import lang as lw
from lanewise.prelude.math.constants import Double, Single


@lw.func
def constants(x: lw.Value) -> lw.Value:
    """The compile-time constants for the type of `x`."""
    return Single if x.dtype == lw.f32 else Double


@lw.func
def polynomial(x: lw.Value, coefficients: lw.Value) -> lw.Value:
    """Horner's rule, highest power first."""
    total = x.dtype(coefficients[0])
    for coefficient in lw.unroll(coefficients[1:]):
        total = lw.fma(total, x, coefficient)
    return total


@lw.func
def at_most(x: lw.Value, limit: lw.Value) -> lw.Value:
    """Keeps a NaN in `x`. Unlike `lw.minimum`, it is one instruction on x86."""
    return lw.select(x > limit, limit, x)


@lw.func
def at_least(x: lw.Value, limit: lw.Value) -> lw.Value:
    return lw.select(x < limit, limit, x)


@lw.func
def within(x: lw.Value, limit: lw.Value) -> lw.Value:
    return at_most(at_least(x, -limit), limit)


@lw.func
def bits_of(x: lw.Value) -> lw.Value:
    return lw.bitcast(x, x.dtype.unsigned)


@lw.func
def power_of_two(biased: lw.Value, like: lw.Value) -> lw.Value:
    """The float, of the type of `like`, whose exponent field is the low bits of `biased`."""
    return lw.bitcast(biased << constants(like).FRACTION_BITS, like.dtype)


@lw.func
def exact_sum(larger: lw.Value, smaller: lw.Value) -> lw.Value:
    """The rounded sum, and what the rounding lost. `larger` may also be 0."""
    total = larger + smaller
    return total, (larger - total) + smaller


@lw.func
def exact_product(a: lw.Value, b: lw.Value) -> lw.Value:
    """The rounded product, and what the rounding lost."""
    product = a * b
    return product, lw.fma(a, b, -product)
