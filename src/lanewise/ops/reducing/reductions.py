"""Reductions with NumPy's signatures and dtypes: each op, with its oracle, tolerance and known answers."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from math import inf, nan
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.model import reducers
from lanewise.graph.model.axes import as_flag
from lanewise.graph.primitives import combined, widened
from lanewise.graph.trace.operands import lift
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType
from lanewise.ir.types import FLOATS, INTEGERS, bool_, f32, f64, i64
from lanewise.ops.catalog.bounds import EXPONENTIALS, ROUGH_EXP, ROUNDING, SUM, log_sum_size, unit, within
from lanewise.ops.catalog.definition import fused_op
from lanewise.ops.catalog.entries import Inputs, known
from lanewise.ops.catalog.inputs import random_values
from lanewise.ops.catalog.laws import Law
from lanewise.ops.catalog.oracles import Array, as_rows, dtype_of, round_once, row_mean, widen
from lanewise.ops.catalog.row_inputs import reduction_inputs
from lanewise.ops.common import checks
from lanewise.ops.common.exponentials import exponentials
from lanewise.ops.common.rowwise import average, count, nan_if_infinite, root, total

_DTYPES = (*FLOATS, bool_, *INTEGERS)
_MOSTLY_FLOATS = (*FLOATS, lw.i32)


def _oracle(formula: Callable[..., Any], of_integers: DType = f64) -> Callable[..., Array]:
    """An oracle made from a formula over the last axis. A float result has the type of `x`, or else `of_integers`."""

    def oracle(x: Array, axis: Any = None, keepdims: bool = False, **options: Any) -> Array:
        dtype = dtype_of(x)
        with np.errstate(all="ignore"):
            result = np.asarray(formula(as_rows(widen(x), axis, keepdims), **options))
        return (
            round_once(result, dtype if dtype and dtype.is_float else of_integers)
            if result.dtype.kind == "f"
            else result
        )

    return oracle


def _size(formula: Callable[..., Any]) -> Callable[..., Any]:
    """A tolerance's magnitude, from a formula of the dtype and the rows."""
    return lambda dtype, x, axis=None, keepdims=False, **options: formula(
        dtype, as_rows(x, axis, keepdims).astype(np.float64), **options
    )


def _operand(op: str, x: Any, axis: Any) -> tuple[Traced, tuple[int, ...]]:
    checked = checks.array(op, "x", x)
    return checked, checks.axes(checked, axis)


def _filled_operand(op: str, x: Any, axis: Any) -> tuple[Traced, tuple[int, ...]]:
    checked, axes = _operand(op, x, axis)
    if not count(checked, axes):
        raise ArgumentError(
            f"There is no {op} of no elements: `x` has shape {checked.shape}, and the axis is {axis}.",
            "reduce along axes that are not empty, or give `ops.reduce` an identity.",
        )
    return checked, axes


def _finished(result: Traced, axes: Sequence[int], keepdims: Any) -> Traced:
    return result if as_flag(keepdims, "`keepdims`") else result.squeeze(tuple(axes))


def _for_totals(x: Traced) -> Traced:
    total = i64 if x.dtype.bits == 64 else x.graph.long
    return x if x.dtype.is_inexact else x.astype(total.unsigned if x.dtype.kind == "u" else total)


def _for_moments(x: Traced) -> Traced:
    return x if x.dtype.is_inexact else x.astype(x.graph.double)


@fused_op(
    "reduce",
    takes_complex=True,
    oracle=_oracle(lambda rows: rows.sum(-1) + 0),
    tolerance=within(SUM, _size(lambda dtype, rows: abs(rows).sum(-1))),
    inputs=reduction_inputs(_DTYPES),
    cases=[
        known([[1, 2, 3.5], [-0.0, -0.0, -0.0], [inf, 1, -inf]], [6.5, 0, nan], axis=1),
        known(np.full(9, 200, np.uint8), np.array(1800, np.uint64)),
        known(np.ones(4100, np.float16), np.array(4100, np.float16)),
    ],
)
def sum(x: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
    """The sum. Integers and bools give i64, or u64 if unsigned, and wrap.

    >>> ops.sum(np.array([[1, 2], [3, 4]]), axis=1)
    array([3, 7])
    """
    x, axes = _operand("sum", x, axis)
    x = _for_totals(x)
    # The identity of addition is -0, but NumPy starts from +0.
    return _finished((total(widened(x), axes) + 0).astype(x.dtype), axes, keepdims)


def _factors(rng: np.random.Generator, dtype: DType, shape: tuple[int, ...]) -> Array:
    """However many there are, their product neither overflows nor comes to 0."""
    if not dtype.is_float:
        return np.asarray(random_values(rng, dtype, shape) | np.ones((), dtype.numpy))
    return round_once(np.exp(rng.normal(0, 0.01, shape)) * rng.choice([-1, 1], shape), dtype)


@fused_op(
    "reduce",
    takes_complex=True,
    oracle=_oracle(lambda rows: rows.prod(-1)),
    # In whatever order, every factor's rounding reaches the result.
    tolerance=within(ROUNDING, _size(lambda dtype, rows: abs(rows.prod(-1)) * rows.shape[-1])),
    inputs=reduction_inputs((*FLOATS, bool_, lw.i8, lw.u32), _factors),
    cases=[
        known([[2, -3, 0.5], [-1, 0, 4], [inf, 0, 1]], [-3, -0.0, nan], axis=1),
        known(np.full(3, 100, np.int8), np.array(10**6, np.int64)),
    ],
)
def prod(x: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
    """The product, with the dtypes of `sum`.

    >>> ops.prod(np.array([[1, 2], [3, 4]]), axis=1)
    array([ 2, 12])
    """
    x, axes = _operand("prod", x, axis)
    x = _for_totals(x)
    return _finished(combined("mul", widened(x), axes).astype(x.dtype), axes, keepdims)


@fused_op(
    "reduce",
    takes_complex=True,
    oracle=_oracle(lambda rows: row_mean(rows.astype(np.float64))[..., 0] + 0),
    tolerance=within(SUM + 3 * ROUNDING, _size(lambda dtype, rows: row_mean(abs(rows))[..., 0])),
    inputs=reduction_inputs((*FLOATS, bool_, lw.i8, lw.u64)),
    cases=[
        known([[1, 2], [4, 9]], [2.5, 5.5], axis=0),
        known(np.array([1, 2], np.int8), np.array(1.5)),
        known(np.full(3, 60000, np.float16), np.array(60000, np.float16)),
        known([], nan),
    ],
)
def mean(x: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
    """The mean. Integers and bools give f64, and no elements give NaN.

    >>> ops.mean(np.array([[1, 2], [3, 4]]), axis=0)
    array([2., 3.])
    """
    x, axes = _operand("mean", x, axis)
    x = _for_moments(x)
    return _finished(((total(widened(x), axes) + 0) / float(count(x, axes))).astype(x.dtype), axes, keepdims)


def _variance(op: str, x: Traced, axes: Sequence[int], ddof: Any) -> Traced:
    if x.dtype.is_complex:
        return _variance(op, x.real, axes, ddof) + _variance(op, x.imag, axes, ddof)
    wide = widened(x)
    freedom = float(count(x, axes)) - checks.number(op, "ddof", ddof)
    freedom = lw.maximum(freedom, 0.0) if isinstance(freedom, Traced) else builtins.max(freedom, 0.0)
    freedom = lift(x.graph, freedom).astype(wide.dtype)
    centred = wide - average(wide, axes)

    def backward(gradient: Traced) -> tuple[Traced]:
        return (centred * (2 * gradient / freedom),)

    squares = total(centred * centred, axes)
    # The root of a sum that has overflowed is most often in range, so infinity would be no rounding of it.
    squares = nan_if_infinite(squares) if op == "std" else squares
    return primitives.with_derivative([squares / freedom], [wide], backward)[0]


def _true_variance(rows: Array, ddof: float = 0) -> Array:
    rows = rows.astype(np.float64)
    return np.asarray(((rows - row_mean(rows)) ** 2).sum(-1) / builtins.max(rows.shape[-1] - ddof, 0))


_MOMENT = SUM + 6 * ROUNDING


def _variance_size(dtype: DType, rows: Array, ddof: float = 0) -> Array:
    """An error in the mean adds its square to each squared distance."""
    offset = _MOMENT * unit(dtype) * row_mean(abs(rows))[..., 0] ** 2 * rows.shape[-1]
    return np.asarray(_true_variance(rows, ddof) + offset / builtins.max(rows.shape[-1] - ddof, 0))


def _deviation_size(dtype: DType, rows: Array, ddof: float = 0) -> Array:
    size, variance = _variance_size(dtype, rows, ddof), _true_variance(rows, ddof)
    return np.asarray(2 * size / (np.sqrt(variance + _MOMENT * unit(dtype) * size) + np.sqrt(variance)))


@fused_op(
    "reduce",
    takes_complex=True,
    oracle=_oracle(_true_variance),
    tolerance=within(_MOMENT, _size(_variance_size)),
    inputs=reduction_inputs(_MOSTLY_FLOATS, ddof=1),
    laws=[Law.bounded(0)],
    cases=[known([10000, 10001, 10002, 10003], 1.25), known([1, 2, 6], 7, ddof=1), known([1, 2], inf, ddof=3)],
)
def var(x: Traced, axis: Any = None, keepdims: bool = False, *, ddof: float = 0) -> Traced:
    """The sum of squared distances from the mean, over `n - ddof`. It has the dtypes of `mean`.

    >>> ops.var(np.array([1.0, 5.0])), ops.var(np.array([1.0, 5.0]), ddof=1)
    (array(4.), array(8.))
    """
    x, axes = _operand("var", x, axis)
    x = _for_moments(x)
    return _finished(_variance("var", x, axes, ddof).astype(x.dtype.part), axes, keepdims)


@fused_op(
    "reduce",
    takes_complex=True,
    oracle=_oracle(lambda rows, ddof=0: np.sqrt(_true_variance(rows, ddof))),
    tolerance=within(_MOMENT, _size(_deviation_size)),
    inputs=reduction_inputs(_MOSTLY_FLOATS, ddof=1),
    laws=[Law.bounded(0)],
    cases=[known([2, 4, 4, 4, 5, 5, 7, 9], 2), known([[1, 2, 3], [5, 5, 5]], [1, 0], axis=1, ddof=1)],
)
def std(x: Traced, axis: Any = None, keepdims: bool = False, *, ddof: float = 0) -> Traced:
    """The square root of `var`.

    >>> ops.std(np.array([1.0, 5.0]))
    array(2.)
    """
    x, axes = _operand("std", x, axis)
    x = _for_moments(x)
    return _finished(root(_variance("std", x, axes, ddof)).astype(x.dtype.part), axes, keepdims)


def _greatest(rows: Array) -> Array:
    """NumPy leaves the sign of a zero to chance."""
    peak = rows.max(-1)
    if rows.dtype.kind != "f":
        return np.asarray(peak)
    return np.where(peak == 0, np.where(np.signbit(rows).all(-1), -0.0, 0.0), peak)


_FILLED = reduction_inputs(_DTYPES, takes_empty=False)


@fused_op(
    "reduce",
    oracle=_oracle(_greatest),
    inputs=_FILLED,
    cases=[known([[2, nan, 5], [-0.0, 0, -1], [-inf, -inf, -inf], [-3, -2, -4]], [nan, 0, -inf, -2], axis=1)],
)
def max(x: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
    """The greatest element. NaN propagates, -0 is less than +0, and an empty axis is an error.

    >>> ops.max(np.array([[1, 9], [4, 3]]), axis=1)
    array([9, 4])
    """
    x, axes = _filled_operand("max", x, axis)
    return _finished(combined("maximum", widened(x), axes).astype(x.dtype), axes, keepdims)


@fused_op(
    "reduce",
    oracle=_oracle(lambda rows: -_greatest(-rows) if rows.dtype.kind == "f" else rows.min(-1)),
    inputs=_FILLED,
    cases=[known([[2, nan, 5], [0, -0.0, 1], [inf, inf, inf], [3, 2, 4]], [nan, -0.0, inf, 2], axis=1)],
)
def min(x: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
    """The least element. NaN propagates, -0 is less than +0, and an empty axis is an error.

    >>> ops.min(np.array([[1, 9], [4, 3]]), axis=1)
    array([1, 3])
    """
    x, axes = _filled_operand("min", x, axis)
    return _finished(combined("minimum", widened(x), axes).astype(x.dtype), axes, keepdims)


def _position(op: str, operation: str, x: Traced, axis: Any, keepdims: bool) -> Traced:
    x, axes = _filled_operand(op, x, axis)
    wide = primitives.detached(widened(x))
    positions = primitives.iota(x.graph, tuple(n if k in axes else 1 for k, n in enumerate(x.shape)))
    return primitives.reduce(
        reducers.first_extreme(operation, wide.dtype, positions.dtype), [wide, positions], axes, keepdims
    )[1]


@fused_op(
    "reduce",
    oracle=_oracle(lambda rows: rows.argmax(-1).astype(np.int64)),
    inputs=_FILLED,
    cases=[
        known([[2, nan, 5, nan], [1, 7, 3, 7], [-0.0, 0, -1, 0], [-inf] * 4], np.array([1, 1, 0, 0], np.int64), axis=1)
    ],
)
def argmax(x: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
    """The i64 position of the first greatest element, or the first NaN. Several axes count in row-major order.

    >>> ops.argmax(np.array([4, 9, 1, 9]))
    array(1)
    """
    return _position("argmax", "maximum", x, axis, keepdims)


@fused_op(
    "reduce",
    oracle=_oracle(lambda rows: rows.argmin(-1).astype(np.int64)),
    inputs=_FILLED,
    cases=[known([[2, 5, nan], [3, 1, 1], [0, -0.0, 1], [inf] * 3], np.array([2, 1, 0, 0], np.int64), axis=1)],
)
def argmin(x: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
    """The i64 position of the first least element, or the first NaN. Several axes count in row-major order.

    >>> ops.argmin(np.array([4, 9, 1, 1]))
    array(2)
    """
    return _position("argmin", "minimum", x, axis, keepdims)


def _with_few(rare: int) -> Inputs:
    """About half of the rows hold one element that is `rare`, 0 or 1, among its opposites."""

    def values(rng: np.random.Generator, dtype: DType, shape: tuple[int, ...]) -> Array:
        is_rare = rng.random(shape) * builtins.max(shape, default=1) < 0.7
        return np.where(is_rare, rare, 1 - rare).astype(np.float32).astype(dtype.numpy)

    return reduction_inputs((bool_, lw.u8, i64, lw.bf16, f32), values)


@fused_op(
    "reduce",
    takes_complex=True,
    oracle=_oracle(lambda rows: rows.any(-1)),
    inputs=_with_few(1),
    cases=[known([[0, -0.0], [0, nan], [1e-45, 0]], np.array([False, True, True]), axis=1), known([], np.array(False))],
)
def any(x: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
    """Whether some element is not zero.

    >>> ops.any(np.array([[0, 5], [0, 0]]), axis=1)
    array([ True, False])
    """
    x, axes = _operand("any", x, axis)
    return _finished(combined("bit_or", x.astype(bool_), axes), axes, keepdims)


@fused_op(
    "reduce",
    takes_complex=True,
    oracle=_oracle(lambda rows: rows.all(-1)),
    inputs=_with_few(0),
    cases=[known([[1, -0.0], [-2, nan], [1e-45, 3]], np.array([False, True, True]), axis=1), known([], np.array(True))],
)
def all(x: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
    """Whether no element is zero.

    >>> ops.all(np.array([[1, 5], [1, 0]]), axis=1)
    array([ True, False])
    """
    x, axes = _operand("all", x, axis)
    return _finished(combined("bit_and", x.astype(bool_), axes), axes, keepdims)


def _true_logsumexp(rows: Array) -> Array:
    rows = rows.astype(np.float64)
    peak = rows.max(-1, initial=-inf)
    return np.asarray(np.where(np.isinf(peak), peak, peak + np.log(np.exp(rows - peak[..., None]).sum(-1))))


@fused_op(
    "reduce",
    oracle=_oracle(_true_logsumexp, of_integers=f32),
    tolerance=within(EXPONENTIALS + ROUNDING, _size(lambda dtype, rows: log_sum_size(rows.shape[-1])), ROUGH_EXP),
    inputs=reduction_inputs((*FLOATS, lw.i8)),
    cases=[
        known([[1000, 1000], [-inf, -inf], [inf, 1], [-inf, 2], [inf, nan]], [1000.69315, -inf, inf, 2, nan], axis=1),
        known([], -inf),
    ],
)
def logsumexp(x: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
    """log(sum(exp(x))), without overflow. No elements give -inf, and integers give f32, as in PyTorch.

    >>> ops.logsumexp(np.array([1000.0, 1000.0])).round(3).item()  # 1000 + log(2)
    1000.693
    """
    x, axes = _operand("logsumexp", x, axis)
    x = x if x.dtype.is_float else x.astype(f32)
    parts = exponentials(x, axes, finite_peak=True)

    def backward(gradient: Traced) -> tuple[Traced]:
        return ((parts.terms * (widened(gradient) / parts.sum)).astype(x.dtype),)

    (result,) = primitives.with_derivative([(parts.log_sum() + parts.peak).astype(x.dtype)], [x], backward)
    return _finished(result, axes, keepdims)
