"""The curves that activations are made of, in the kernel language.

Each has two forms. For an f32 or f64 result it stays within a few ULP however far out the tail. A 16-bit
kernel runs out of instructions before bandwidth, so there it uses hardware approximations, with a relative
error under 2**-12 (2**-10 for bf16's tanh): less than one ULP.

`result` is the type that the value will be stored in, and `x` is already widened.
"""

from __future__ import annotations

import math
from decimal import Context, Decimal

from lanewise import lang as lw
from lanewise.ir import DType
from lanewise.prelude.math.floats import polynomial

LOG2_E = math.log2(math.e)

# Approximate instructions flush subnormals, which bf16 has. So they work 2**32 higher, and a multiplication,
# which does not flush, brings the value down.
HEADROOM = 32.0
LOWER = 2.0**-HEADROOM

# Below -TAIL, σ(x) is σ(x + SHIFT) * e**-SHIFT to within e**-40, which is less than an ULP of f64.
TAIL = 80.0
SHIFT = 40.0
UNSHIFT = math.exp(-SHIFT)

# Minimax polynomials, highest power first.
NORMAL_TAIL_END = 14.5
"""Φ(-14.5) is 0 in f32."""
LOG2_NORMAL_TAIL = (
    -1.4180336e-09,
    1.10793658e-07,
    -3.78534584e-06,
    7.47391995e-05,
    -0.000953071682,
    0.0083643491,
    -0.0532011572,
    -0.459734356,
    -1.15052858,
    -1.00006449 + HEADROOM,
)
"""log2 Φ(-a) + HEADROOM up to NORMAL_TAIL_END, to within 2**-13.9."""
LOG1P_RATIO = (0.041347284, -0.157427214, 0.306300974, -0.49697783, 0.999943281)
"""log(1 + e) / e for e up to 1, to within a factor of 1 + 2**-14.1."""

SCALED_TAIL = (
    -0.06732551753520966,
    -0.04758710414171219,
    0.1398765742778778,
    0.13951103389263153,
    -0.2832558751106262,
    -0.2631551921367645,
    1.042116641998291,
    -1.2648398876190186,
    0.8714839220046997,
)
"""Φ(-a) * exp(a**2 / 2) * (a + 3) in a / (a + 3) - 3/8, up to NORMAL_TAIL_END, to within a factor of 1 + 2**-24."""
LOG1P_EXCESS = (
    0.005364812910556793,
    -0.030065733939409256,
    0.07920441776514053,
    -0.1375379115343094,
    0.19153648614883423,
    -0.24857161939144135,
    0.3332132399082184,
    -0.49999648332595825,
)
"""(log(1 + e) - e) / e**2 for e up to 1. The logarithm is then within a factor of 1 + 2**-24.9."""

DIGITS = Context(prec=40)
SQRT_HALF = DIGITS.sqrt(Decimal("0.5"))
# tanh_gelu's argument is x * (LINEAR + CUBIC * x**2), as a power of 4.
LINEAR = DIGITS.divide(
    DIGITS.sqrt(DIGITS.divide(8, Decimal("3.141592653589793238462643383279502884197"))), DIGITS.ln(4)
)
CUBIC = DIGITS.multiply(LINEAR, Decimal("0.044715"))
TANH_GELU_END = 30.0
"""From here the result is x or 0, even in f64."""


def _split(exact: Decimal, bits: int) -> tuple[float, float]:
    """A constant as a multiple of 2**-bits, and what is left over."""
    high = round(DIGITS.multiply(exact, 2**bits)) / 2**bits
    return high, float(DIGITS.subtract(exact, Decimal.from_float(high)))


SQRT_HALF_PARTS = _split(SQRT_HALF, 53)
# LINEAR's first part is a multiple of every slope's ULP, so that taking a slope from it is exact.
GELU_PARTS = {lw.f32: (*_split(LINEAR, 17), *_split(CUBIC, 28)), lw.f64: (*_split(LINEAR, 46), *_split(CUBIC, 57))}
LINEAR_LOG2, CUBIC_LOG2 = 2 * float(LINEAR), 2 * float(CUBIC)


@lw.func
def _quick_sigmoid(x: lw.Value, rate: lw.Value) -> lw.Value:
    """1 / (1 + 2**(x * rate))."""
    return lw.approx_rcp(LOWER + lw.approx_exp2(lw.fma(x, rate, -HEADROOM))) * LOWER


@lw.func
def sigmoid(x: lw.Value, result: DType) -> lw.Value:
    if result.is_narrow:
        return _quick_sigmoid(x, -LOG2_E)
    return lw.sigmoid(x)


@lw.func
def sigmoid_factors(x: lw.Value, result: DType) -> lw.Value:
    """Two factors of σ(x). Multiplying by the second last keeps the digits that a subnormal σ loses."""
    if result.is_narrow:
        return _quick_sigmoid(x, -LOG2_E), x.dtype(1)
    far = x < -TAIL
    return lw.sigmoid(lw.select(far, x + SHIFT, x)), lw.select(far, x.dtype(UNSHIFT), x.dtype(1))


@lw.func
def scaled_tanh(ratio: lw.Value, x: lw.Value, cap: lw.Value, result: DType) -> lw.Value:
    """cap * tanh(ratio), where ratio is x / cap. It tends to x even where the ratio underflows."""
    if result == lw.bf16:
        return lw.select(abs(ratio) < 2.0**-30, x, cap * lw.approx_tanh(ratio))
    if result.is_narrow:
        # The hardware's tanh is too coarse for f16. This form cancels near 0, where the series is good.
        far = lw.fma(lw.approx_rcp(1.0 + lw.approx_exp2(abs(ratio) * (2 * LOG2_E))), -2.0, 1.0)
        near = x * lw.fma(ratio * ratio, -1 / 3, 1.0)
        return lw.select(abs(ratio) < 0.125, near, cap * lw.copysign(far, ratio))
    return lw.select(abs(ratio) < 2.0**-30, x, cap * lw.tanh(ratio))


@lw.func
def quotient(x: lw.Value, divisor: lw.Value, result: DType) -> lw.Value:
    """x / divisor, with two roundings. Below f64, a quotient over 2**96 may be infinite."""
    if result == lw.f64:
        return x / divisor
    # One reciprocal serves all elements when the divisor is a scalar. The factor keeps it a normal number.
    lift = lw.select(abs(divisor) < 1.0, x.dtype(1 / LOWER), lw.select(abs(divisor) < 2.0**64, x.dtype(1), LOWER))
    return (x * lift) * (lw.approx_rcp(divisor * lift) if result.is_narrow else 1.0 / (divisor * lift))


@lw.func
def softplus(x: lw.Value, result: DType) -> lw.Value:
    if result.is_narrow:
        small = lw.approx_exp2(lw.fma(abs(x), -LOG2_E, HEADROOM)) * LOWER
        return lw.fma(small, polynomial(small, LOG1P_RATIO), lw.maximum(x, 0.0))
    small = lw.exp(-abs(x))
    if result == lw.f64:
        return lw.maximum(x, 0.0) + lw.log1p(small)
    return lw.maximum(x, 0.0) + lw.fma(small * small, polynomial(small, LOG1P_EXCESS), small)


@lw.func
def normal_cdf(x: lw.Value, result: DType) -> lw.Value:
    """Φ(x). It may give any value for NaN."""
    if result == lw.f64:
        high, low = SQRT_HALF_PARTS
        z = x * -high
        # In the tail erfc magnifies the rounding of z by 2 * z**2. Undo it: d(log erfc)/dz is close to -2z.
        missing = lw.fma(x, -low, lw.fma(x, -high, -z))
        return lw.erfc(z) * lw.select((z > 0.0) & (z < 32.0), lw.fma(-z, missing, 0.5), 0.5)
    distance = lw.minimum(abs(x), NORMAL_TAIL_END)
    if result.is_narrow:
        tail = lw.approx_exp2(polynomial(distance, LOG2_NORMAL_TAIL)) * LOWER
    else:
        inverse = lw.approx_rcp(distance + 3.0)
        ratio = inverse * polynomial(lw.fma(distance, inverse, -0.375), SCALED_TAIL)
        half = -0.5 * distance
        exponent = half * distance
        tail = lw.exp(exponent) * lw.fma(ratio, lw.fma(half, distance, -exponent), ratio)
    return lw.select(x < 0.0, tail, 1.0 - tail)


@lw.func
def tanh_gelu(x: lw.Value, result: DType) -> lw.Value:
    """x * σ(u), where u is a cubic in x. It is x/2 * (1 + tanh(u/2)), and never cancels."""
    if result.is_narrow:
        return x * _quick_sigmoid(x, lw.fma(x * x, -CUBIC_LOG2, -LINEAR_LOG2))
    linear, linear_low, cubic, cubic_low = GELU_PARTS[result]
    # σ magnifies the rounding of u by up to |u|, so each step also gives what it rounded away.
    a = lw.minimum(abs(x), TANH_GELU_END)
    square = a * a
    slope = lw.fma(cubic, square, linear)
    slope_low = lw.fma(cubic, lw.fma(a, a, -square), lw.fma(cubic_low, square, linear_low))
    slope_low += lw.fma(cubic, square, linear - slope)
    power = -a * slope
    power_low = lw.fma(-a, slope_low, lw.fma(-a, slope, -power))
    # The square root of exp(-|u|), which stays normal for as long as the result has any digits.
    root = lw.exp2(power)
    root = lw.fma(root, power_low * math.log(2), root)
    divisor = lw.fma(root, root, 1.0)
    above = x * lw.approx_rcp(divisor) if result == lw.f32 else x / divisor
    return lw.select(x < 0.0, above * root * root, above)
