"""Activations: each op, with its oracle, tolerance, laws and known answers.

A tolerance is a sum of relative errors, in units of half an ULP of 1.0. That bounds the error in ULPs of any
result. A rounding counts 1, and a math function, being within 4 ULP, counts 8.
"""

from __future__ import annotations

import decimal
import math
from collections.abc import Callable
from decimal import Decimal
from math import inf, nan
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.ir import DType, types
from lanewise.ir.types import FLOATS, INTEGERS
from lanewise.ops.catalog.entries import Case, Tolerance, known
from lanewise.ops.catalog.inputs import ElementwiseInputs
from lanewise.ops.catalog.laws import Law
from lanewise.ops.catalog.oracles import FORMATS, Array, common_float, f64_oracle, round_once
from lanewise.ops.common import curves
from lanewise.ops.neural import activation_derivatives
from lanewise.ops.neural.activation_definition import activation_op

ROUNDING, FUNCTION = 1, 8


def _within(ulps: int, oracle: int, scale: Callable[..., Any] | None = None) -> Tolerance:
    """`ulps` of the true value. The oracle's own error adds its rounding in f32, and `oracle` in f64."""
    return Tolerance({types.f16: 1, types.bf16: 1, types.f32: ulps + ROUNDING, types.f64: ulps + oracle}, scale)


def _underflow(dtype: DType, value: Array, magnified_by: Any) -> Array:
    """The scale of the error from `value` being subnormal in the type that `dtype` computes in."""
    precision, lowest = FORMATS[dtype.widened]
    # A 16-bit tolerance is one ULP: room for a few of the f32 steps that the error is made of.
    scale = 2.0 ** (lowest + (FORMATS[dtype][0] - precision + 2 if dtype.is_narrow else 0))
    return np.where(abs(value) < 2.0**lowest, scale * np.fmax(abs(magnified_by), 1), 0)


def _gate_scale(dtype: DType, weight: Array, gate: Any, up: Any) -> Array:
    """For gate * (up * weight). Far enough out, the weight is exactly 0 in every type."""
    scale = _underflow(dtype, weight, gate) * np.fmax(abs(up), 1) + _underflow(dtype, up * weight, gate)
    return np.where(gate < -800, 0, scale)


def _logistic(x: Any) -> Array:
    return np.asarray(np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))))


def _refine(rough: Any, x: Any, exact: Callable[[Decimal], Decimal]) -> Array:
    """Recompute the lower tail in decimal, where f64 would magnify the rounding of an argument."""
    values, tail = np.array(rough), (x < -1) & (x > -40)
    distinct, places = np.unique(np.asarray(x)[tail], return_inverse=True)
    with decimal.localcontext(decimal.Context(prec=25)):
        values[tail] = np.array([float(exact(Decimal(value))) for value in distinct.tolist()])[places]
    return values


def _normal_cdf(x: Any) -> Array:
    def exact(value: Decimal) -> Decimal:
        z = -value / Decimal(2).sqrt()
        near = float(z)
        slope = Decimal(-2 / math.sqrt(math.pi) * math.exp(-near * near))
        return max(Decimal(math.erfc(near)) + slope * (z - Decimal(near)), Decimal(0)) / 2

    return _refine(np.vectorize(math.erfc, [float])(-x / math.sqrt(2)) / 2, x, exact)


@activation_op(
    oracle=f64_oracle(lambda residual, branch: residual + branch),
    laws=[Law.commutative(), Law.identity(-0.0)],
    cases=[known([1, -2, 3.5, 0], [0.5, 4, -1.5, -0.0], [1.5, 2, 2, 0])],
)
def residual_add(residual: lw.Value, branch: lw.Value) -> lw.Value:
    """residual + branch.

    >>> ops.residual_add(np.array([1.0, 2.0]), np.array([10.0, 20.0]))
    array([11., 22.])
    """
    return residual + branch


@activation_op(
    oracle=f64_oracle(lambda gate, branch: branch * _logistic(gate)),
    tolerance=_within(
        FUNCTION + 3 * ROUNDING, 5, lambda dtype, gate, branch: _underflow(dtype, _logistic(gate), branch)
    ),
    laws=[Law.odd(1)],
    cases=[known([0, 1, -95, inf, -inf], [3, 2, 1e6, 5, 5], [1.5, 1.46211716, 5.52108228e-36, 5, 0])],
    slopes=activation_derivatives.sigmoid_gate,
)
def sigmoid_gate(gate: lw.Value, branch: lw.Value) -> lw.Value:
    """branch * σ(gate).

    >>> ops.sigmoid_gate(np.array([0.0, np.inf]), 6.0)
    array([3., 6.])
    """
    result = lw.result_type(gate, branch)
    weight, rest = curves.sigmoid_factors(result.widened(gate), result)
    return branch * weight * rest


@activation_op(
    oracle=f64_oracle(lambda gate, up: gate * (up * _logistic(gate))),
    tolerance=_within(
        FUNCTION + 4 * ROUNDING, 6, lambda dtype, gate, up: _gate_scale(dtype, _logistic(gate), gate, up)
    ),
    laws=[Law.odd(1)],
    cases=[
        known(
            [0, 1, -2, -95, inf, -inf],
            [3, 2, 4, 1e3, 2, 2],
            [0, 1.46211716, -0.953623376, -5.24502816e-37, inf, nan],
        )
    ],
    slopes=activation_derivatives.swiglu,
)
def swiglu(gate: lw.Value, up: lw.Value) -> lw.Value:
    """gate * (up * σ(gate)). A gate of -inf gives NaN, as in PyTorch.

    >>> ops.swiglu(np.array([0.0, 50.0]), 2.0)
    array([  0., 100.])
    """
    result = lw.result_type(gate, up)
    weight, rest = curves.sigmoid_factors(result.widened(gate), result)
    return gate * (up * weight) * rest


@activation_op(
    oracle=f64_oracle(lambda gate, up: gate * (up * _normal_cdf(gate))),
    tolerance=_within(
        FUNCTION + 5 * ROUNDING, 12, lambda dtype, gate, up: _gate_scale(dtype, _normal_cdf(gate), gate, up)
    ),
    laws=[Law.odd(1)],
    cases=[known([0, 1, -10, inf], [3, 2, 4, -2], [0, 1.68268949, -3.04794121e-22, -inf])],
    slopes=activation_derivatives.geglu,
)
def geglu(gate: lw.Value, up: lw.Value) -> lw.Value:
    """gelu(gate) * up, with the exact gelu. A gate of -inf gives NaN.

    >>> ops.geglu(np.array([0.0, 50.0]), 2.0)
    array([  0., 100.])
    """
    result = lw.result_type(gate, up)
    return gate * (up * curves.normal_cdf(result.widened(gate), result))


def _skip_gate_scale(dtype: DType, gate: Array, branch: Any, skip: Any) -> Array:
    """The two terms may cancel."""
    taken, skipped = _logistic(gate), _logistic(-gate)
    larger = np.maximum(abs(taken * branch), abs(skipped * skip))
    sizes = np.minimum(abs(taken * branch) + abs(skipped * skip), np.finfo(np.float64).max)
    terms = np.where(np.isfinite(larger) & (np.signbit(branch) != np.signbit(skip)), np.fmax(sizes, 5e-324), 0)
    return np.asarray(terms + _underflow(dtype, taken, branch) + _underflow(dtype, skipped, skip))


@activation_op(
    oracle=f64_oracle(lambda gate, branch, skip: _logistic(gate) * branch + _logistic(-gate) * skip),
    tolerance=_within(FUNCTION + 3 * ROUNDING, 6, _skip_gate_scale),
    cases=[known([0, inf, -inf, 30], [2, 2, 2, 0], [4, 4, 4, 1], [3, 2, 4, 9.35762297e-14])],
    slopes=activation_derivatives.skip_gate,
)
def skip_gate(gate: lw.Value, branch: lw.Value, skip: lw.Value) -> lw.Value:
    """σ(gate) * branch + (1 - σ(gate)) * skip.

    >>> ops.skip_gate(np.array([-np.inf, 0.0, np.inf]), 8.0, 2.0)
    array([2., 5., 8.])
    """
    result = lw.result_type(gate, branch, skip)
    x = result.widened(gate)
    lesser = curves.sigmoid(-abs(x), result)  # At most a half, so taking it from 1 cancels nothing.
    greater = 1.0 - lesser
    return lw.select(x < 0.0, lesser, greater) * branch + lw.select(x < 0.0, greater, lesser) * skip


@activation_op(
    oracle=f64_oracle(lambda x: np.where(x <= 0, 0.0, x)),
    laws=[Law.idempotent(), Law.monotonic(), Law.bounded(0)],
    cases=[known([-2, -0.0, 3, nan, inf, -inf], [0, 0, 3, nan, inf, 0])],
    slopes=activation_derivatives.relu,
    is_gated=True,
)
def relu(x: lw.Value) -> lw.Value:
    """max(x, 0). NaN stays NaN, and -0 gives +0.

    >>> ops.relu(np.array([-2.0, 3.0]))
    array([0., 3.])
    """
    return lw.maximum(x, 0.0)


@activation_op(
    oracle=f64_oracle(lambda x, slope=0.01: np.where(x > 0, x, x * slope)),
    # A Python slope is rounded to f32 before the product is.
    tolerance=Tolerance({types.f16: 1, types.bf16: 1, types.f32: 2 * ROUNDING, types.f64: 0}),
    inputs=ElementwiseInputs(FLOATS, keywords=[{"slope": -0.3}]),
    laws=[Law("identity(slope=1)", lambda op, x: Law.identity(1.0).holds(lambda a, b: op(a, slope=b), x))],
    cases=[known([-200, -0.0, 3, nan], [-2, -0.0, 3, nan]), known([-4, 4], [0.25, 0.25], [-1, 4])],
)
def leaky_relu(x: lw.Value, slope: lw.Value = 0.01) -> lw.Value:
    """x where it is positive, and x * slope elsewhere.

    >>> ops.leaky_relu(np.array([-2.0, 3.0]), slope=0.25)
    array([-0.5,  3. ])
    """
    wide = lw.result_type(x, slope).widened(x)
    return lw.select(wide > 0.0, wide, wide * slope)


@activation_op(
    oracle=f64_oracle(lambda x: np.maximum(x / 2, x) ** 2),
    laws=[Law.bounded(0)],
    cases=[known([-4, -0.0, 3, -inf, nan], [4, 0, 9, inf, nan])],
)
def leaky_relu_sq(x: lw.Value) -> lw.Value:
    """max(x / 2, x) ** 2.

    >>> ops.leaky_relu_sq(np.array([-4.0, 3.0]))
    array([4., 9.])
    """
    leaky = lw.maximum(x * 0.5, x)
    return leaky * leaky


def _gelu_oracle(x: Array, approximate: str = "none") -> Array:
    if approximate == "none":
        return np.asarray(x * _normal_cdf(x))
    root = Decimal("0.7978845608028653558798921198687637")  # sqrt(2 / pi)
    rough = x * _logistic(2 * float(root) * (x + 0.044715 * x**3))
    return _refine(rough, x, lambda v: v / (1 + (-2 * root * (v + Decimal("0.044715") * v**3)).exp()))


def _gelu_scale(dtype: DType, x: Array, approximate: str = "none") -> Any:
    """Φ(x) turns subnormal a little before x * Φ(x) does. In f32 that is far below a 16-bit ULP."""
    if dtype.is_narrow or approximate == "tanh":
        return 0
    return np.where(x > -40, _underflow(dtype, _normal_cdf(x), x), 0)


@activation_op(
    choices={"approximate": ("none", "tanh")},
    oracle=f64_oracle(_gelu_oracle),
    tolerance=_within(FUNCTION + 5 * ROUNDING, 11, _gelu_scale),
    inputs=ElementwiseInputs(FLOATS, keywords=[{"approximate": "tanh"}]),
    laws=[Law.bounded(-0.171)],
    cases=[
        known([12, -15, 1, -12, inf, -inf], [12, -0.0, 0.841344746, -2.13177853e-32, inf, nan]),
        known([12, -15, 1, -10, inf], [12, -0.0, 0.841191991, -1.20409235e-37, inf], approximate="tanh"),
    ],
    slopes=activation_derivatives.gelu,
)
def gelu(x: lw.Value, approximate: lw.comptime = "none") -> lw.Value:
    """x * Φ(x), or with approximate="tanh" the usual cubic form. -inf gives NaN, as in PyTorch.

    >>> ops.gelu(np.array([0.0, 1.0])).round(4)  # Φ(1) is 0.8413.
    array([0.    , 0.8413])
    """
    result = lw.result_type(x)
    assert approximate in ("none", "tanh"), 'approximate must be "none" or "tanh"'
    if approximate == "tanh":
        return curves.tanh_gelu(result.widened(x), result)
    return x * curves.normal_cdf(result.widened(x), result)


def _silu_oracle(x: Array) -> Array:
    root = np.exp(np.minimum(x, 0) / 2)  # exp(x) itself turns subnormal before the result does.
    return np.asarray(x * root / (1 + np.exp(-abs(x))) * root)


@activation_op(
    oracle=f64_oracle(_silu_oracle),
    tolerance=_within(FUNCTION + 3 * ROUNDING, 9),
    laws=[Law.bounded(-0.28)],
    cases=[known([0, 1, -90, -200, inf, -inf], [0, 0.731058579, -7.37461136e-38, -0.0, inf, nan])],
    slopes=activation_derivatives.silu,
)
def silu(x: lw.Value) -> lw.Value:
    """x * σ(x). -inf gives NaN, as in PyTorch.

    >>> ops.silu(np.array([0.0, 50.0]))
    array([ 0., 50.])
    """
    result = lw.result_type(x)
    weight, rest = curves.sigmoid_factors(result.widened(x), result)
    return x * weight * rest


@activation_op(
    oracle=f64_oracle(_logistic),
    tolerance=_within(FUNCTION // 2, 4),  # The function alone: its ULPs are the result's.
    laws=[Law.bounded(0, 1)],
    cases=[known([0, 100, 1, -80, inf, -inf], [0.5, 1, 0.731058579, 1.80485139e-35, 1, 0])],
    slopes=activation_derivatives.sigmoid,
)
def sigmoid(x: lw.Value) -> lw.Value:
    """σ(x) = 1 / (1 + exp(-x)).

    >>> ops.sigmoid(np.array([0.0, np.log(3)]))
    array([0.5 , 0.75])
    """
    result = lw.result_type(x)
    return curves.sigmoid(result.widened(x), result)


@activation_op(
    oracle=f64_oracle(np.tanh),
    tolerance=_within(FUNCTION // 2, 2),
    laws=[Law.odd(), Law.bounded(-1, 1)],
    cases=[known([50, -0.0, 1, 1e-40, -inf], [1, -0.0, 0.761594156, 1e-40, -1])],
    slopes=activation_derivatives.tanh,
)
def tanh(x: lw.Value) -> lw.Value:
    """The hyperbolic tangent.

    >>> ops.tanh(np.array([0.0, np.log(2), np.inf]))
    array([0. , 0.6, 1. ])
    """
    result = lw.result_type(x)
    if result.is_narrow:
        return curves.scaled_tanh(lw.f32(x), lw.f32(x), 1.0, result)
    return lw.tanh(x)


@activation_op(
    oracle=f64_oracle(lambda x: np.logaddexp(0, x)),
    tolerance=_within(2 * FUNCTION + ROUNDING, 5),
    laws=[Law.bounded(0)],
    cases=[known([200, -30, 0, inf, -inf], [200, 9.35762297e-14, 0.693147181, inf, 0])],
    slopes=activation_derivatives.softplus,
)
def softplus(x: lw.Value) -> lw.Value:
    """log(1 + exp(x)).

    >>> np.exp(ops.softplus(np.log([1.0, 4.0])))
    array([2., 5.])
    """
    result = lw.result_type(x)
    return curves.softplus(result.widened(x), result)


@activation_op(
    oracle=f64_oracle(lambda x, cap: np.where(abs(x / cap) < 1e-20, x, cap * np.tanh(x / cap))),
    tolerance=_within(FUNCTION + 3 * ROUNDING, 6),
    laws=[Law.odd()],
    cases=[known([30, -inf, 1e-38, 7], [30, 50, 1e6, inf], [22.8478247, -50, 1e-38, 7])],
    slopes=activation_derivatives.softcap,
)
def softcap(x: lw.Value, cap: lw.Value) -> lw.Value:
    """cap * tanh(x / cap). An infinite cap leaves a finite x as it is.

    >>> ops.softcap(np.array([-1e6, 0.0, 1e6]), 30.0)
    array([-30.,   0.,  30.])
    """
    result = lw.result_type(x, cap)
    wide, limit = result.widened(x), result.widened(cap)
    return curves.scaled_tanh(curves.quotient(wide, limit, result), wide, limit, result)


def _powi_oracle(base: Any, exponent: Any) -> Array:
    """The definition itself, with a rounding at each step."""
    dtype = common_float([base])
    with np.errstate(all="ignore"):
        factor, exponent = np.broadcast_arrays(np.asarray(base).astype(dtype.widened.numpy), exponent)
        factor = np.where(exponent < 0, 1 / factor, factor)
        magnitude = np.where(exponent < 0, ~exponent.astype(np.uint64) + 1, exponent.astype(np.uint64))
        power = np.ones_like(factor)
        for bit in range(int(magnitude.max(initial=0)).bit_length()):
            power = np.where(magnitude >> bit & 1, power * factor, power)
            factor = factor * factor
        return round_once(power, dtype)


@activation_op(
    integers=["exponent"],
    oracle=_powi_oracle,
    inputs=ElementwiseInputs(FLOATS, INTEGERS),
    laws=[Law.identity(1)],
    cases=[
        Case(
            (
                np.array([2, -3, 2, 81, -1, -1, -0.0, nan, 2], np.float32),
                np.array([3, 2, -1, 1, 2**24 + 1, -(2**31), -1, 0, -149], np.int32),
            ),
            np.array([8, 9, 0.5, 81, -1, 1, -inf, 1, 2.0**-149], np.float32),
        )
    ],
)
def powi(base: lw.Value, exponent: lw.Value) -> lw.Value:
    """base to an integer power, by squaring. The result has the base's dtype.

    >>> ops.powi(np.array([2.0, 3.0]), np.array([-1, 2]))
    array([0.5, 9. ])
    """
    return lw.powi(base, exponent)
