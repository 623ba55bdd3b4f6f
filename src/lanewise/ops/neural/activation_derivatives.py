"""The activations' derivatives, in the kernel language. Each gives the slope for each float operand.

The curves' own formulas are folded about 0, rescaled and fitted, so their derivatives are not the true curve's.
An activation that is not here is written plainly enough to be differentiated as it stands.
"""

from __future__ import annotations

import functools
import math

from lanewise import lang as lw
from lanewise.graph.functions.elementwise import Elementwise
from lanewise.ir import DType
from lanewise.ops.common import curves
from lanewise.ops.common.curves import HEADROOM, LOG2_E, LOWER, TANH_GELU_END

_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)
_LINEAR = math.sqrt(8 / math.pi)
_CUBIC = 0.044715 * _LINEAR


@lw.func
def _sides(x: lw.Value, result: DType) -> lw.Value:
    """σ(x) and 1 - σ(x), neither by cancellation. `abs` would lose the second derivative at 0."""
    lesser = curves.sigmoid(lw.select(x < 0.0, x, -x), result)
    return lw.select(x < 0.0, lesser, 1.0 - lesser), lw.select(x < 0.0, 1.0 - lesser, lesser)


@lw.func
def _bell(x: lw.Value, result: DType) -> lw.Value:
    """The slope of σ."""
    lesser = curves.sigmoid(-abs(x), result)
    return lesser * (1.0 - lesser)


@lw.func
def _silu_and_slope(x: lw.Value, result: DType) -> lw.Value:
    weight, rest = curves.sigmoid_factors(x, result)
    return x * weight * rest, weight * lw.fma(x, 1.0 - weight * rest, 1.0) * rest


@lw.func
def _normal_density(x: lw.Value, result: DType) -> lw.Value:
    if result.is_narrow:
        return (lw.approx_exp2(lw.fma(x * x, -0.5 * LOG2_E, HEADROOM)) * (LOWER * _NORMAL_PEAK),)
    return (lw.exp(-0.5 * x * x) * _NORMAL_PEAK,)


@functools.partial(Elementwise, slopes=_normal_density)
def _normal_cdf(x: lw.Value, result: DType) -> lw.Value:
    return curves.normal_cdf(x, result)


@lw.func
def _gelu_and_slope(x: lw.Value, result: DType) -> lw.Value:
    below = _normal_cdf(x, result)
    return x * below, lw.fma(x, _normal_density(x, result)[0], below)


@lw.func
def sigmoid_gate(gate: lw.Value, branch: lw.Value) -> lw.Value:
    result = lw.result_type(gate, branch)
    taken, skipped = _sides(result.widened(gate), result)
    return branch * taken * skipped, taken


@lw.func
def swiglu(gate: lw.Value, up: lw.Value) -> lw.Value:
    result = lw.result_type(gate, up)
    value, slope = _silu_and_slope(result.widened(gate), result)
    return up * slope, value


@lw.func
def geglu(gate: lw.Value, up: lw.Value) -> lw.Value:
    result = lw.result_type(gate, up)
    value, slope = _gelu_and_slope(result.widened(gate), result)
    return up * slope, value


@lw.func
def skip_gate(gate: lw.Value, branch: lw.Value, skip: lw.Value) -> lw.Value:
    result = lw.result_type(gate, branch, skip)
    taken, skipped = _sides(result.widened(gate), result)
    return taken * skipped * (result.widened(branch) - skip), taken, skipped


@lw.func
def relu(x: lw.Value) -> lw.Value:
    wide = lw.result_type(x).widened
    return (lw.select(x <= 0.0, wide(0), wide(1)),)


@lw.func
def gelu(x: lw.Value, approximate: lw.comptime) -> lw.Value:
    result = lw.result_type(x)
    if approximate == "none":
        return (_gelu_and_slope(result.widened(x), result)[1],)
    near = lw.clamp(result.widened(x), -TANH_GELU_END, TANH_GELU_END)
    square = near * near
    taken, skipped = _sides(near * lw.fma(square, _CUBIC, _LINEAR), result)
    return (taken * lw.fma(near * lw.fma(square, 3 * _CUBIC, _LINEAR), skipped, 1.0),)


@lw.func
def silu(x: lw.Value) -> lw.Value:
    result = lw.result_type(x)
    return (_silu_and_slope(result.widened(x), result)[1],)


@lw.func
def sigmoid(x: lw.Value) -> lw.Value:
    result = lw.result_type(x)
    return (_bell(result.widened(x), result),)


@lw.func
def tanh(x: lw.Value) -> lw.Value:
    result = lw.result_type(x)
    return (4.0 * _bell(2.0 * result.widened(x), result),)


@lw.func
def softplus(x: lw.Value) -> lw.Value:
    result = lw.result_type(x)
    return (curves.sigmoid(result.widened(x), result),)


@lw.func
def softcap(x: lw.Value, cap: lw.Value) -> lw.Value:
    result = lw.result_type(x, cap)
    ratio = curves.quotient(result.widened(x), result.widened(cap), result)
    slope = 4.0 * _bell(2.0 * ratio, result)
    return slope, lw.tanh(ratio) - lw.select(lw.isinf(ratio), 0.0, ratio * slope)
