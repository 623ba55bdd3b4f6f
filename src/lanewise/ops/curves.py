"""The curves that activations are made of, in the kernel language.

Each has two forms. For an f32 or f64 result it stays within a few ULP however far out the tail. A 16-bit
kernel runs out of instructions before bandwidth, so there it uses hardware approximations, with a relative
error under 2**-12: less than one ULP of f16.

`result` is the type that the value will be stored in, and `x` is already widened.
"""

from __future__ import annotations

import math
from decimal import Context, Decimal

import numpy as np

from lanewise import lang as lw
from lanewise.ir import DType

LOG2_E = math.log2(math.e)

# Approximate instructions flush subnormals, which bf16 has. So they work 2**32 higher, and a multiplication,
# which does not flush, brings the value down.
HEADROOM = 32.0
LOWER = 2.0**-HEADROOM

# Below -TAIL, σ(x) is σ(x + SHIFT) * e**-SHIFT to within e**-40, which is less than an ULP of f64.
TAIL = 80.0
SHIFT = 40.0
UNSHIFT = math.exp(-SHIFT)

# Minimax polynomials, lowest power first.
NORMAL_TAIL_END = 14.5
"""Φ(-14.5) is 0 in f32."""
LOG2_NORMAL_TAIL = (
    -1.00006449 + HEADROOM,
    -1.15052858,
    -0.459734356,
    -0.0532011572,
    0.0083643491,
    -0.000953071682,
    7.47391995e-05,
    -3.78534584e-06,
    1.10793658e-07,
    -1.4180336e-09,
)
"""log2 Φ(-a) + HEADROOM up to NORMAL_TAIL_END, to within 2**-13.9."""
LOG1P_RATIO = (0.999943281, -0.49697783, 0.306300974, -0.157427214, 0.041347284)
"""log(1 + e) / e for e up to 1, to within a factor of 1 + 2**-14.1."""

DIGITS = Context(prec=40)
SQRT_HALF = DIGITS.sqrt(Decimal("0.5"))
GELU_LINEAR = DIGITS.sqrt(DIGITS.divide(8, Decimal("3.141592653589793238462643383279502884197")))
GELU_CUBIC = DIGITS.multiply(GELU_LINEAR, Decimal("0.044715"))


def _pairs(exact: Decimal) -> tuple[tuple[float, float], ...]:
    """A constant as the nearest float and what is left over: for f32, then for f64."""
    highs = (float(np.float32(float(exact))), float(exact))
    return tuple((high, float(DIGITS.subtract(exact, Decimal.from_float(high)))) for high in highs)


SQRT_HALF_PAIRS, LINEAR_PAIRS, CUBIC_PAIRS = map(_pairs, (SQRT_HALF, GELU_LINEAR, GELU_CUBIC))
LINEAR_LOG2, CUBIC_LOG2 = float(GELU_LINEAR) * LOG2_E, float(GELU_CUBIC) * LOG2_E


@lw.func
def _polynomial(x: lw.Value, coefficients: tuple[float, ...]) -> lw.Value:
    total = x.dtype(coefficients[len(coefficients) - 1])
    for k in lw.unroll(range(len(coefficients) - 2, -1, -1)):
        total = lw.fma(total, x, coefficients[k])
    return total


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
    if result.is_narrow:
        # The hardware's tanh is too coarse for f16. This form cancels near 0, where the series is good.
        far = lw.fma(lw.approx_rcp(1.0 + lw.approx_exp2(abs(ratio) * (2 * LOG2_E))), -2.0, 1.0)
        near = x * lw.fma(ratio * ratio, -1 / 3, 1.0)
        return lw.select(abs(ratio) < 0.125, near, cap * lw.copysign(far, ratio))
    return lw.select(abs(ratio) < 2.0**-30, x, cap * lw.tanh(ratio))


@lw.func
def quotient(x: lw.Value, divisor: lw.Value, result: DType) -> lw.Value:
    """x / divisor. The 16-bit form may give infinity for a quotient over 2**96."""
    if result.is_narrow:
        # One division serves all elements when the divisor is a scalar. Raising a small one keeps it finite.
        lift = lw.select(abs(divisor) < 1.0, x.dtype(1 / LOWER), x.dtype(1))
        return (x * lift) * (1.0 / (divisor * lift))
    return x / divisor


@lw.func
def softplus(x: lw.Value, result: DType) -> lw.Value:
    if result.is_narrow:
        small = lw.approx_exp2(lw.fma(abs(x), -LOG2_E, HEADROOM)) * LOWER
        return lw.fma(small, _polynomial(small, LOG1P_RATIO), lw.maximum(x, 0.0))
    return lw.maximum(x, 0.0) + lw.log1p(lw.exp(-abs(x)))


@lw.func
def normal_cdf(x: lw.Value, result: DType) -> lw.Value:
    """Φ(x). The 16-bit form gives any value for NaN."""
    if result.is_narrow:
        distance = lw.minimum(abs(x), NORMAL_TAIL_END)
        tail = lw.approx_exp2(_polynomial(distance, LOG2_NORMAL_TAIL)) * LOWER
        return lw.select(x < 0.0, tail, 1.0 - tail)
    high, low = SQRT_HALF_PAIRS[x.dtype.bits // 64]
    z = x * -high
    # In the tail erfc magnifies the rounding of z by 2 * z**2. Undo it: d(log erfc)/dz is close to -2z.
    missing = lw.fma(x, -low, lw.fma(x, -high, -z))
    half = lw.select((z > 0.0) & (z < 32.0), lw.fma(-z, missing, 0.5), x.dtype(0.5))
    return lw.erfc(z) * half


@lw.func
def tanh_gelu(x: lw.Value, result: DType) -> lw.Value:
    """x * σ(u) with u = x * (linear + cubic * x**2). It is x/2 * (1 + tanh(u/2)), and never cancels."""
    if result.is_narrow:
        return x * _quick_sigmoid(x, lw.fma(x * x, -CUBIC_LOG2, -LINEAR_LOG2))
    linear, linear_low = LINEAR_PAIRS[x.dtype.bits // 64]
    cubic, cubic_low = CUBIC_PAIRS[x.dtype.bits // 64]
    # σ magnifies the rounding of u by up to |u|, so each step also gives what it rounded away.
    square = x * x
    term = cubic * square
    term_low = lw.fma(cubic, lw.fma(x, x, -square), lw.fma(cubic_low, square, lw.fma(cubic, square, -term)))
    slope = linear + term
    from_term = slope - linear
    slope_low = ((linear - (slope - from_term)) + (term - from_term)) + (term_low + linear_low)
    u = x * slope
    u_low = lw.select(abs(x) < 32.0, lw.fma(x, slope_low, lw.fma(x, slope, -u)), x.dtype(0))
    weight, rest = sigmoid_factors(u, result)
    return x * lw.fma(weight, u_low * (1.0 - weight), weight) * rest
