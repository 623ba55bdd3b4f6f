"""The error function and its complement."""

from lanewise import lang as lw
from lanewise.prelude.math.exponential import exp_excess, scale, split_exp2, split_exponent
from lanewise.prelude.math.floats import at_most, constants, exact_product, polynomial, power_of_two


@lw.func
def erf(x: lw.Value) -> lw.Value:
    k = constants(x)
    size = at_most(abs(x), k.ERF_LIMIT)
    near = lw.fma(size, polynomial(size * size, k.ERF_NEAR), size)
    count, factor = split_exp2(polynomial(size - 1.0, k.ERF_FAR), k.BIAS)
    far = lw.fma(-factor, power_of_two(count, x), 1.0)
    return lw.copysign(lw.select(size < 1.0, near, far), x)


@lw.func
def _scaled_erfc(x: lw.Value) -> lw.Value:
    """exp(x**2) * erfc(x) as a head and a tail, for 0 <= x <= ERFC_LIMIT.

    It is (1 + bump) / (1 + 2 x), where the bump is small and smooth in x / (x + ERFC_PIVOT).
    """
    k = constants(x)
    shifted, divisor = x + k.ERFC_PIVOT, lw.fma(x, 2.0, 1.0)
    both = 1.0 / (shifted * divisor)  # One division gives the two reciprocals.
    u, inverse = x * divisor * both, shifted * both
    bump = u * polynomial(u - 0.5, k.ERFC)
    head = lw.fma(bump, inverse, inverse)
    remainder = (lw.fma(-2.0 * x, head, 1.0) - head) + bump
    return head, remainder * inverse


@lw.func
def erfc(x: lw.Value) -> lw.Value:
    k = constants(x)
    size = at_most(abs(x), k.ERFC_LIMIT)
    ratio, ratio_tail = _scaled_erfc(size)
    exponent, exponent_tail = exact_product(-size, size)
    count, head, tail = split_exponent(exponent, 2 * k.BIAS)
    growth = head + exp_excess(head, tail + exponent_tail)
    result = scale(ratio + lw.fma(ratio, growth, lw.fma(ratio_tail, growth, ratio_tail)), count)
    return lw.select(x < 0.0, 2.0 - result, result)
