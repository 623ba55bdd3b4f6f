"""Softmax, the norms and cross-entropy."""

from __future__ import annotations

import math
from typing import Any

from lanewise import lang as lw
from lanewise.graph import primitives, views
from lanewise.graph.fuse import Fused
from lanewise.graph.traced import Traced
from lanewise.ops import checks
from lanewise.ops.rowwise import average, exponentials, root, total, widened


def _op(function: Any) -> Fused:
    return Fused(function, region=f"lanewise.nn.{function.__name__}")


@_op
def softmax(x: Traced, axis: int = -1) -> Traced:
    """exp(x) / sum(exp(x)) along an axis."""
    x = checks.floats("softmax", "x", x)
    axes = checks.axes(x, axis)
    shares = exponentials(x, axes, x.dtype.is_narrow).shares()

    def backward(gradient: Traced) -> tuple[Traced]:
        wide = widened(gradient)
        return ((shares * (wide - total(wide * shares, axes))).astype(x.dtype),)

    return primitives.with_derivative([shares.astype(x.dtype)], [x], backward)[0]


@_op
def log_softmax(x: Traced, axis: int = -1) -> Traced:
    """x - log(sum(exp(x))) along an axis."""
    x = checks.floats("log_softmax", "x", x)
    axes = checks.axes(x, axis)
    parts = exponentials(x, axes, x.dtype.is_narrow)
    result = widened(x) - parts.peak - parts.log_sum()

    def backward(gradient: Traced) -> tuple[Traced]:
        wide = widened(gradient)
        return ((wide - parts.terms * (total(wide, axes) / parts.sum)).astype(x.dtype),)

    return primitives.with_derivative([result.astype(x.dtype)], [x], backward)[0]


def _per_column(op: str, name: str, value: Any, x: Traced) -> Traced:
    """A weight or a bias, in the type that `x` computes in."""
    reason = f"the rows of `x` have shape {x.shape[-1:]}"
    return checks.shaped(op, name, checks.floats(op, name, value), x.shape[-1:], reason).astype(x.dtype.widened)


@_op
def l2_norm(x: Traced, eps: Any = 1e-12) -> Traced:
    """x / max(sqrt(sum(x**2)), eps), along the last axis."""
    x, eps = checks.float_rows("l2_norm", "x", x), checks.number("l2_norm", "eps", eps)
    wide = widened(x)
    length = lw.maximum(root(total(wide * wide, (x.ndim - 1,))), eps).astype(wide.dtype)
    return (wide * (1 / length)).astype(x.dtype)


@_op
def rms_norm(x: Traced, weight: Traced | None = None, eps: Any = 1e-6) -> Traced:
    """x / sqrt(mean(x**2) + eps) * weight, along the last axis."""
    x, eps = checks.float_rows("rms_norm", "x", x), checks.number("rms_norm", "eps", eps)
    wide, axes = widened(x), (x.ndim - 1,)
    normal: Traced = wide * lw.rsqrt((average(wide * wide, axes) + eps).astype(wide.dtype))
    return (normal if weight is None else normal * _per_column("rms_norm", "weight", weight, x)).astype(x.dtype)


@_op
def layer_norm(x: Traced, weight: Traced | None = None, bias: Traced | None = None, eps: Any = 1e-5) -> Traced:
    """(x - mean(x)) / sqrt(var(x) + eps) * weight + bias, along the last axis."""
    x, eps = checks.float_rows("layer_norm", "x", x), checks.number("layer_norm", "eps", eps)
    wide, axes = widened(x), (x.ndim - 1,)
    centred = wide - average(wide, axes)
    scale = lw.rsqrt((average(centred * centred, axes) + eps).astype(wide.dtype))
    normal = centred * scale

    def backward(gradient: Traced) -> tuple[Traced]:
        slope = average(gradient * centred, axes) * scale
        return ((gradient - average(gradient, axes) - normal * slope) * scale,)

    (result,) = primitives.with_derivative([normal], [wide], backward)
    result = result if weight is None else result * _per_column("layer_norm", "weight", weight, x)
    return (result if bias is None else result + _per_column("layer_norm", "bias", bias, x)).astype(x.dtype)


@_op
def cross_entropy(logits: Traced, labels: Traced, ignore_index: int = -100) -> Traced:
    """One f32 loss for each row of logits along the last axis."""
    logits = checks.float_rows("cross_entropy", "logits", logits)
    labels = checks.integers("cross_entropy", "labels", checks.lifted(logits, labels))
    checks.shaped("cross_entropy", "labels", labels, logits.shape[:-1], f"`logits` has shape {logits.shape}")
    ignore_index = views.integer(ignore_index, "The ignore_index of cross_entropy")
    axis, classes, label = logits.ndim - 1, logits.shape[-1], labels[..., None]
    parts = exponentials(logits, (axis,), logits.dtype.is_narrow)
    loss = parts.log_sum() + (parts.peak - widened(primitives.take(logits, label, axis)))
    is_ignored, is_class = label == ignore_index, (label >= 0) & (label < classes)
    loss = lw.select(is_ignored, 0.0, lw.select(is_class, loss, math.nan))

    def backward(gradient: Traced) -> tuple[Traced]:
        weight = lw.select(is_class, gradient[..., None].astype(loss.dtype), math.nan)
        is_label = primitives.iota(logits.graph, (classes,)) == label
        slope = parts.terms * (weight / parts.sum) - lw.select(is_label, weight, 0.0)
        return (lw.select(is_ignored, 0.0, slope).astype(logits.dtype),)

    return primitives.with_derivative([loss[..., 0].astype(lw.f32)], [logits], backward)[0]
