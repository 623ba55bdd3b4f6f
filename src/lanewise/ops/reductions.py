"""Reductions, with NumPy's signatures and dtypes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise import lang as lw
from lanewise.errors import ArgumentError
from lanewise.graph import primitives, reducers
from lanewise.graph.fuse import Fused
from lanewise.graph.operands import lift
from lanewise.graph.traced import Traced
from lanewise.ir.types import bool_, f32, f64, i64, u64
from lanewise.ops import checks
from lanewise.ops.rowwise import average, combined, count, exponentials, root, total, widened


def _op(function: Any) -> Fused:
    return Fused(function, region=f"lanewise.reduce.{function.__name__}")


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
    return result if keepdims else result.squeeze(tuple(axes))


def _for_totals(x: Traced) -> Traced:
    return x if x.dtype.is_float else x.astype(u64 if x.dtype.kind == "uint" else i64)


def _for_moments(x: Traced) -> Traced:
    return x if x.dtype.is_float else x.astype(f64)


@_op
def sum(x: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
    """The sum. Integers and bools give i64, or u64 if unsigned, and wrap."""
    x, axes = _operand("sum", x, axis)
    x = _for_totals(x)
    # The identity of addition is -0, but NumPy starts from +0.
    return _finished((total(widened(x), axes) + 0).astype(x.dtype), axes, keepdims)


@_op
def prod(x: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
    """The product, with the dtypes of `sum`."""
    x, axes = _operand("prod", x, axis)
    x = _for_totals(x)
    return _finished(combined("mul", widened(x), axes).astype(x.dtype), axes, keepdims)


@_op
def mean(x: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
    """The mean. Integers and bools give f64, and no elements give NaN."""
    x, axes = _operand("mean", x, axis)
    x = _for_moments(x)
    return _finished(((total(widened(x), axes) + 0) / float(count(x, axes))).astype(x.dtype), axes, keepdims)


def _variance(op: str, x: Traced, axes: Sequence[int], ddof: Any) -> Traced:
    wide = widened(x)
    freedom = lw.maximum(float(count(x, axes)) - checks.number(op, "ddof", ddof), 0.0)
    freedom = lift(x.graph, freedom).astype(wide.dtype)
    centred = wide - average(wide, axes)

    def backward(gradient: Traced) -> tuple[Traced]:
        return (centred * (2 * gradient / freedom),)

    return primitives.with_derivative([total(centred * centred, axes) / freedom], [wide], backward)[0]


@_op
def var(x: Traced, axis: Any = None, keepdims: bool = False, *, ddof: float = 0) -> Traced:
    """The sum of squared distances from the mean, over `n - ddof`. It has the dtypes of `mean`."""
    x, axes = _operand("var", x, axis)
    x = _for_moments(x)
    return _finished(_variance("var", x, axes, ddof).astype(x.dtype), axes, keepdims)


@_op
def std(x: Traced, axis: Any = None, keepdims: bool = False, *, ddof: float = 0) -> Traced:
    """The square root of `var`."""
    x, axes = _operand("std", x, axis)
    x = _for_moments(x)
    return _finished(root(_variance("std", x, axes, ddof)).astype(x.dtype), axes, keepdims)


@_op
def max(x: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
    """The greatest element. NaN propagates, -0 is less than +0, and an empty axis is an error."""
    x, axes = _filled_operand("max", x, axis)
    return _finished(combined("maximum", widened(x), axes).astype(x.dtype), axes, keepdims)


@_op
def min(x: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
    """The least element. NaN propagates, -0 is less than +0, and an empty axis is an error."""
    x, axes = _filled_operand("min", x, axis)
    return _finished(combined("minimum", widened(x), axes).astype(x.dtype), axes, keepdims)


def _position(op: str, operation: str, x: Traced, axis: Any, keepdims: bool) -> Traced:
    x, axes = _filled_operand(op, x, axis)
    wide = primitives.detached(widened(x))
    positions = primitives.iota(x.graph, tuple(n if k in axes else 1 for k, n in enumerate(x.shape)))
    return primitives.reduce(reducers.first_extreme(operation, wide.dtype), [wide, positions], axes, keepdims)[1]


@_op
def argmax(x: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
    """The i64 position of the first greatest element, or the first NaN. Several axes count in row-major order."""
    return _position("argmax", "maximum", x, axis, keepdims)


@_op
def argmin(x: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
    """The i64 position of the first least element, or the first NaN. Several axes count in row-major order."""
    return _position("argmin", "minimum", x, axis, keepdims)


@_op
def any(x: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
    """Whether some element is not zero."""
    x, axes = _operand("any", x, axis)
    return _finished(combined("bit_or", x.astype(bool_), axes), axes, keepdims)


@_op
def all(x: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
    """Whether no element is zero."""
    x, axes = _operand("all", x, axis)
    return _finished(combined("bit_and", x.astype(bool_), axes), axes, keepdims)


@_op
def logsumexp(x: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
    """log(sum(exp(x))), without overflow. No elements give -inf, and integers give f32, as in PyTorch."""
    x, axes = _operand("logsumexp", x, axis)
    x = x if x.dtype.is_float else x.astype(f32)
    parts = exponentials(x, axes, x.dtype.is_narrow, finite_peak=True)

    def backward(gradient: Traced) -> tuple[Traced]:
        return ((parts.terms * (widened(gradient) / parts.sum)).astype(x.dtype),)

    (result,) = primitives.with_derivative([(parts.log_sum() + parts.peak).astype(x.dtype)], [x], backward)
    return _finished(result, axes, keepdims)
