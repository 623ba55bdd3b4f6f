"""Softmax, the norms and cross-entropy."""

from __future__ import annotations

import math
from typing import Any

from lanewise import lang as lw
from lanewise.graph import primitives, views
from lanewise.graph.fuse import Fused
from lanewise.graph.traced import Traced
from lanewise.ops.rowwise import average, exponentials, total, widened


def _op(function: Any) -> Fused:
    return Fused(function, region=f"lanewise.nn.{function.__name__}")


@_op
def softmax(x: Traced, axis: int = -1) -> Traced:
    """exp(x) / sum(exp(x)) along an axis."""
    axes = views.axes_of(axis, x.ndim)
    shares = exponentials(x, axes, x.dtype.is_narrow).shares()

    def backward(gradient: Traced) -> tuple[Traced]:
        wide = widened(gradient)
        return ((shares * (wide - total(wide * shares, axes))).astype(x.dtype),)

    return primitives.with_derivative([shares.astype(x.dtype)], [x], backward)[0]


@_op
def rms_norm(x: Traced, weight: Traced | None = None, eps: Any = 1e-6) -> Traced:
    """x / sqrt(mean(x**2) + eps) * weight, along the last axis."""
    wide, axes = widened(x), (x.ndim - 1,)
    normal = wide * lw.rsqrt(average(wide * wide, axes) + eps)
    return (normal if weight is None else normal * weight.astype(wide.dtype)).astype(x.dtype)  # type: ignore[no-any-return]


@_op
def layer_norm(x: Traced, weight: Traced | None = None, bias: Traced | None = None, eps: Any = 1e-5) -> Traced:
    """(x - mean(x)) / sqrt(var(x) + eps) * weight + bias, along the last axis."""
    wide, axes = widened(x), (x.ndim - 1,)
    centred = wide - average(wide, axes)
    scale = lw.rsqrt(average(centred * centred, axes) + eps)
    normal = centred * scale

    def backward(gradient: Traced) -> tuple[Traced]:
        slope = average(gradient * centred, axes) * scale
        return ((gradient - average(gradient, axes) - normal * slope) * scale,)

    (result,) = primitives.with_derivative([normal], [wide], backward)
    result = result if weight is None else result * weight.astype(wide.dtype)
    return (result if bias is None else result + bias.astype(wide.dtype)).astype(x.dtype)


@_op
def cross_entropy(logits: Traced, labels: Traced, ignore_index: int = -100) -> Traced:
    """One f32 loss for each row of logits along the last axis."""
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
