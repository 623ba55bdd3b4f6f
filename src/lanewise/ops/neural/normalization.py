"""Softmax, the norms and cross-entropy: each op, with its oracle, tolerance and known answers."""

from __future__ import annotations

import math
from math import inf, nan
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.graph import primitives
from lanewise.graph.model.axes import as_integer
from lanewise.graph.primitives import widened
from lanewise.graph.trace import bounds
from lanewise.graph.trace.operands import lift
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType
from lanewise.ir.types import FLOATS, INTEGERS
from lanewise.ops.catalog.bounds import EXPONENTIALS, FUNCTION, ROUGH_EXP, ROUNDING, SUM, log_sum_size, unit, within
from lanewise.ops.catalog.definition import fused_op
from lanewise.ops.catalog.entries import Tolerance, known
from lanewise.ops.catalog.laws import Law
from lanewise.ops.catalog.oracles import Array, as_rows, f64_oracle, first_type_oracle, round_once, row_mean, widen
from lanewise.ops.catalog.row_inputs import row_inputs
from lanewise.ops.common import checks
from lanewise.ops.common.exponentials import exponentials
from lanewise.ops.common.rowwise import average, nan_if_infinite, total

_LN_3 = math.log(3)
_SHARE = EXPONENTIALS + FUNCTION + 2 * ROUNDING
_LOG_SHARE = EXPONENTIALS + 2 * ROUNDING
LOSS_UNITS = _LOG_SHARE + 2 * ROUNDING
_NORM = (SUM + 8 * ROUNDING) // 2 + FUNCTION + 3 * ROUNDING
"""The root halves the error of the mean of squares."""


def _below_peak(x: Array, axis: Any) -> Array:
    return np.asarray(x - as_rows(x, axis, keepdims=True).max(-1, initial=-inf))


def _exp_sum(x: Array, axis: Any) -> Array:
    return np.asarray(as_rows(np.exp(_below_peak(x, axis)), axis, keepdims=True).sum(-1))


def _true_softmax(x: Array, axis: Any = -1) -> Array:
    return np.asarray(np.exp(_below_peak(x, axis)) / _exp_sum(x, axis))


def _true_log_softmax(x: Array, axis: Any = -1) -> Array:
    return np.asarray(_below_peak(x, axis) - np.log(_exp_sum(x, axis)))


def _softmax_size(dtype: DType, x: Array, axis: Any = -1) -> Array:
    """The exponential magnifies the rounding of x - peak, and of its change of base."""
    return np.asarray(_true_softmax(x, axis) * (1 - 2 * _below_peak(x, axis) / _SHARE))


@fused_op(
    "nn",
    oracle=f64_oracle(_true_softmax),
    tolerance=within(_SHARE, _softmax_size, 2 * ROUGH_EXP),
    inputs=row_inputs(FLOATS, any_axis=True),
    laws=[Law.bounded(0, 1)],
    cases=[
        known(
            [[-inf, 0, _LN_3], [1000, 1000, 0], [-inf] * 3, [inf, 0, 0]],
            [[0, 0.25, 0.75], [0.5, 0.5, 0], [nan] * 3, [nan] * 3],
        )
    ],
)
def softmax(x: Traced, axis: int = -1) -> Traced:
    """exp(x) / sum(exp(x)) along an axis. A row with NaN or +inf, or of -inf alone, gives NaN throughout.

    >>> ops.softmax(np.log([1.0, 3.0]))
    array([0.25, 0.75])
    """
    x = checks.floats("softmax", "x", x)
    axes = checks.axes(x, axis)
    shares = exponentials(x, axes).shares()

    def backward(gradient: Traced) -> tuple[Traced]:
        wide = widened(gradient)
        return ((shares * (wide - total(wide * shares, axes))).astype(x.dtype),)

    return primitives.with_derivative([shares.astype(x.dtype)], [x], backward)[0]


@fused_op(
    "nn",
    oracle=f64_oracle(_true_log_softmax),
    tolerance=within(_LOG_SHARE, lambda dtype, x, axis=-1: log_sum_size(as_rows(x, axis).shape[-1]), ROUGH_EXP),
    inputs=row_inputs(FLOATS, any_axis=True),
    laws=[Law.bounded(high=0)],
    cases=[known([[-inf, 0, _LN_3], [1000, 0, -inf]], [[-inf, -1.38629436, -0.287682072], [0, -1000, -inf]])],
)
def log_softmax(x: Traced, axis: int = -1) -> Traced:
    """x - log(sum(exp(x))) along an axis.

    >>> np.exp(ops.log_softmax(np.log([1.0, 3.0])))
    array([0.25, 0.75])
    """
    x = checks.floats("log_softmax", "x", x)
    axes = checks.axes(x, axis)
    parts = exponentials(x, axes)
    result = widened(x) - parts.peak - parts.log_sum()

    def backward(gradient: Traced) -> tuple[Traced]:
        wide = widened(gradient)
        return ((wide - parts.terms * (total(wide, axes) / parts.sum)).astype(x.dtype),)

    return primitives.with_derivative([result.astype(x.dtype)], [x], backward)[0]


def _per_column(op: str, name: str, value: Any, x: Traced) -> Traced:
    """A weight or a bias, in the type that `x` computes in."""
    reason = f"the rows of `x` have shape {x.shape[-1:]}"
    return checks.shaped(op, name, checks.floats(op, name, value), x.shape[-1:], reason).astype(x.dtype.widened)


def _some_parameters(most: int) -> Any:
    """Up to `most` arrays with a value for each column, in the type of `x` or in f32."""

    def make(rng: np.random.Generator, x: Array) -> tuple[Array, ...]:
        dtype = x.dtype if rng.random() < 0.7 else np.float32
        return tuple(rng.normal(0, 2, (min(int(rng.integers(most + 2)), most), x.shape[-1])).astype(dtype))

    return make


def _epsilon(op: str, eps: Any, x: Traced) -> Traced:
    return lift(x.graph, checks.number(op, "eps", eps))


def _true_squares(x: Array) -> Array:
    return np.where(np.isinf(x), nan, x * x)


@fused_op(
    "nn",
    oracle=f64_oracle(lambda x, eps=1e-12: x / np.maximum(np.sqrt(as_rows(_true_squares(x), -1, True).sum(-1)), eps)),
    tolerance=within(_NORM),
    inputs=row_inputs(FLOATS),
    laws=[Law.odd()],
    cases=[
        known([[3, -4], [0, -0.0], [3e-13, 4e-13]], [[0.6, -0.8], [0, -0.0], [0.3, 0.4]]),
        known(np.array([45056, 0], np.float16), np.array([1, 0], np.float16)),
    ],
)
def l2_norm(x: Traced, eps: Any = 1e-12) -> Traced:
    """x / max(sqrt(sum(x**2)), eps), along the last axis.

    >>> ops.l2_norm(np.array([3.0, 4.0]))
    array([0.6, 0.8])
    """
    x = checks.float_rows("l2_norm", "x", x)
    wide, axes, eps = widened(x), (x.ndim - 1,), _epsilon("l2_norm", eps, x)
    length = lw.sqrt(nan_if_infinite(total(wide * wide, axes)))
    scale = 1 / lw.maximum(length, eps).astype(wide.dtype)
    normal = wide * scale

    def backward(gradient: Traced) -> tuple[Traced, Traced]:
        slope, is_short = total(gradient * wide, axes) * scale, length < eps
        of_eps = lw.select(is_short, -slope * scale, 0.0).sum()
        return (gradient - normal * lw.select(is_short, 0.0, slope)) * scale, of_eps

    return primitives.with_derivative([normal], [wide, eps], backward)[0].astype(x.dtype)


def _over_root_mean_square(values: Traced, wide: Traced, eps: Traced) -> Traced:
    """`values` are `wide`, or else its distances from the mean.

    The chain rule would cube the scale, which leaves the type's range long before the squares do.
    """
    axes = (wide.ndim - 1,)
    scale = lw.rsqrt(nan_if_infinite((average(values * values, axes) + eps).astype(wide.dtype)))
    normal = values * scale

    def backward(gradient: Traced) -> tuple[Traced, Traced]:
        slope = average(gradient * values, axes) * scale
        own = gradient if values is wide else gradient - average(gradient, axes)
        return lw.fma(normal, -slope, own) * scale, (slope * scale * scale).sum() * (-wide.shape[-1] / 2)

    return primitives.with_derivative([normal], [wide, eps], backward)[0]


def _true_rms_norm(x: Array, weight: Any = None, eps: float = 1e-6) -> Array:
    return np.asarray(x / np.sqrt(row_mean(as_rows(_true_squares(x), -1)) + eps) * (1 if weight is None else weight))


@fused_op(
    "nn",
    oracle=first_type_oracle(_true_rms_norm),
    tolerance=within(_NORM),
    inputs=row_inputs(FLOATS, _some_parameters(1)),
    laws=[Law.odd()],
    cases=[
        known([[1, -7], [0, 0]], [10, 2], [[2, -2.8], [nan, nan]], eps=0.0),
        known([0.001, 0.001], [0.707106781, 0.707106781]),
        known(np.array([60000, -60000], np.float16), np.array([1, -1], np.float16)),
    ],
)
def rms_norm(x: Traced, weight: Traced | None = None, eps: Any = 1e-6) -> Traced:
    """x / sqrt(mean(x**2) + eps) * weight, along the last axis.

    >>> ops.rms_norm(np.array([1.0, 7.0]), eps=0.0)  # The mean square is 25.
    array([0.2, 1.4])
    """
    x = checks.float_rows("rms_norm", "x", x)
    wide = widened(x)
    normal = _over_root_mean_square(wide, wide, _epsilon("rms_norm", eps, x))
    return (normal if weight is None else normal * _per_column("rms_norm", "weight", weight, x)).astype(x.dtype)


def _standardized(x: Array, eps: float) -> tuple[Array, Array]:
    rows = as_rows(x, -1)
    centred = rows - row_mean(rows)
    deviation = np.sqrt(row_mean(centred * centred) + eps)
    return centred / deviation, deviation


def _true_layer_norm(x: Array, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Array:
    scaled = _standardized(x, eps)[0] * (1 if weight is None else weight)
    return np.asarray(scaled if bias is None else scaled + bias)


_CENTRED_NORM = SUM + 4 * ROUNDING


def _layer_norm_size(dtype: DType, x: Array, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Array:
    """An error in the mean shifts every result, and adds its square to the variance. A zero may have either sign."""
    normal, deviation = _standardized(x, eps)
    shift = np.maximum(row_mean(abs(x)) / deviation, 1e-100)
    size = abs(normal) * (1 + _CENTRED_NORM * unit(dtype) * shift**2) + shift
    return np.asarray(size * (1 if weight is None else abs(weight)) + (0 if bias is None else abs(bias)))


@fused_op(
    "nn",
    oracle=first_type_oracle(_true_layer_norm),
    tolerance=within(_CENTRED_NORM, _layer_norm_size),
    inputs=row_inputs(FLOATS, _some_parameters(2)),
    cases=[
        known([10000, 10001, 10002, 10003], [-1.34163542, -0.447211807, 0.447211807, 1.34163542]),
        known([[1, 5], [4, 2]], [2, 3], [10, 20], [[8, 23], [12, 17]], eps=0.0),
    ],
)
def layer_norm(x: Traced, weight: Traced | None = None, bias: Traced | None = None, eps: Any = 1e-5) -> Traced:
    """(x - mean(x)) / sqrt(var(x) + eps) * weight + bias, along the last axis.

    >>> ops.layer_norm(np.array([1.0, 5.0]), bias=np.full(2, 10.0), eps=0.0)
    array([ 9., 11.])
    """
    x = checks.float_rows("layer_norm", "x", x)
    wide = widened(x)
    result = _over_root_mean_square(wide - average(wide, (x.ndim - 1,)), wide, _epsilon("layer_norm", eps, x))
    result = result if weight is None else result * _per_column("layer_norm", "weight", weight, x)
    return (result if bias is None else result + _per_column("layer_norm", "bias", bias, x)).astype(x.dtype)


def true_cross_entropy(logits: Array, labels: Array, ignore_index: int = -100) -> Array:
    with np.errstate(all="ignore"):
        logs = _true_log_softmax(widen(logits))
    losses = np.zeros(labels.shape)
    for row, label in np.ndenumerate(labels):
        if int(label) != ignore_index:
            losses[row] = 0 - logs[row][label]
    return round_once(losses, lw.f32)


def loss_size(dtype: DType, logits: Array, *others: Any, **options: Any) -> float:
    return log_sum_size(logits.shape[-1]) + (ROUGH_EXP / _LOG_SHARE if dtype.is_narrow else 0)


def is_left_out(labels: Traced, classes: int, name: str, ignore_index: int) -> Traced:
    """Where a label is `ignore_index`. A kernel that asks raises for any other that is not a class."""
    advice = "give each row a class. To leave a row out, give it the label `ignore_index`."
    return bounds.checked(labels, classes, name, advice, exempt=labels == ignore_index) == ignore_index


def _some_labels(rng: np.random.Generator, logits: Array) -> tuple[Array]:
    rows, classes = logits.shape[:-1], logits.shape[-1]
    dtype = INTEGERS[rng.integers(len(INTEGERS))] if 0 < classes < 128 else lw.i64
    is_ignored = (rng.random(rows) < 0.15) & dtype.is_signed | (classes == 0)
    return (np.where(is_ignored, -100, rng.integers(max(classes, 1), size=rows)).astype(dtype.numpy),)


@fused_op(
    "nn",
    oracle=true_cross_entropy,
    tolerance=Tolerance({lw.f32: LOSS_UNITS}, loss_size, by_operand=True),
    inputs=row_inputs(FLOATS, _some_labels),
    laws=[Law.bounded(0)],
    cases=[
        known([[0, _LN_3, -inf]] * 4, np.array([0, 1, 2, -100]), [1.38629436, 0.287682072, inf, 0]),
        known([[1000, 0], [nan, 0]], np.array([1, 0]), [1000, 0], ignore_index=0),
    ],
)
def cross_entropy(logits: Traced, labels: Traced, ignore_index: int = -100) -> Traced:
    """One f32 loss for each row of logits along the last axis.

    A label equal to `ignore_index` gives 0. Any other that is not a class raises `lw.BoundsError`.
    With 16-bit logits, the loss may be off by 3e-5.

    >>> ops.cross_entropy(np.zeros((2, 2)), np.array([0, -100])).round(3)  # An even guess costs log(2).
    array([0.693, 0.   ], dtype=float32)
    """
    logits = checks.float_rows("cross_entropy", "logits", logits)
    labels = checks.integers("cross_entropy", "labels", checks.lifted(logits, labels))
    checks.shaped("cross_entropy", "labels", labels, logits.shape[:-1], f"`logits` has shape {logits.shape}")
    ignore_index = as_integer(ignore_index, "The ignore_index of cross_entropy")
    axis, classes, label = logits.ndim - 1, logits.shape[-1], labels[..., None]
    parts = exponentials(logits, (axis,))
    loss = parts.log_sum() + (parts.peak - widened(primitives.take(logits, label, axis)))
    # An earlier test would hold its outcome in registers for the length of the row.
    late = bounds.after(label, parts.sum)
    is_ignored = is_left_out(late, classes, "the last axis of cross_entropy's `logits`", ignore_index)
    loss = lw.select(is_ignored, 0.0, loss)

    def backward(gradient: Traced) -> tuple[Traced]:
        weight = gradient[..., None].astype(loss.dtype)
        is_label = primitives.iota(logits.graph, (classes,)) == label
        slope = parts.terms * (weight / parts.sum) - lw.select(is_label, weight, 0.0)
        return (lw.select(is_ignored, 0.0, slope).astype(logits.dtype),)

    return primitives.with_derivative([loss[..., 0].astype(lw.f32)], [logits], backward)[0]
