"""Differences, integrals, interpolation, convolution and polynomials."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from lanewise import ops
from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.model.axes import as_integer, axes_of, axis_of
from lanewise.graph.primitives import views, widened
from lanewise.graph.primitives.views import lying_along
from lanewise.graph.trace.operators import compute
from lanewise.graph.trace.traced import Traced
from lanewise.ir.types import bool_
from lanewise.numpy_api.functions import ordering, values
from lanewise.numpy_api.functions.registry import Family
from lanewise.numpy_api.functions.values import along, array_of, is_nan, joined, operand_of, slices_at, where, with_axes
from lanewise.numpy_api.spellings import Unsupported

stands_for = Family("Differences, interpolation and polynomials")
_FEW_TAPS = 16
"""A filter of so many is a sum of shifted slices, which a kernel reads in whole vectors."""


@stands_for(np.diff)
def _diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Traced:
    x = array_of(a)
    axis = axis_of(axis, x.ndim)
    if as_integer(n, "The order of `np.diff`") < 0:
        raise ArgumentError(f"The order of `np.diff` is {n}.", "pass 0 or more.")
    if n and (prepend is not None or append is not None):
        parts, edge = [array_of(each) for each in (prepend, x, append) if each is not None], list(x.shape)
        edge[axis] = 1
        x = joined([each if each.ndim else views.broadcast_to(each, tuple(edge)) for each in parts], axis)
    for _ in range(n):
        later, earlier = along(x, axis, 1, None), along(x, axis, None, -1)
        x = later ^ earlier if x.dtype is bool_ else later - earlier
    return x


stands_for(np.ediff1d)(lambda ary: _diff(array_of(ary).reshape(-1)))


@stands_for(np.unwrap)
def _unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * math.pi) -> Traced:
    x, span = array_of(p), operand_of(period)
    if values.is_exact(x) and values.is_exact(span):
        raise Unsupported("`np.unwrap` of integers by an integer cannot be traced.", "pass the period as a float.")
    axis, half = axis_of(axis, x.ndim), span / 2
    steps = _diff(x, 1, axis)
    wrapped = (steps + half) % span - half
    wrapped = where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = where(abs(steps) < (half if discont is None else discont), 0, wrapped - steps)
    return joined([along(x, axis, None, 1), along(x, axis, 1, None) + ops.cumsum(jumps, axis)], axis)


@stands_for(np.gradient)
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    x = values.inexact(array_of(f))
    axes, spacings = axes_of(axis, x.ndim), [operand_of(each) for each in varargs or [1.0]]
    spacings *= len(axes) if len(spacings) == 1 and not spacings[0].ndim else 1
    if len(spacings) != len(axes) or edge_order not in (1, 2) or any(x.shape[k] <= edge_order for k in axes):
        raise ArgumentError(
            f"`np.gradient` cannot take {len(varargs)} spacings and `edge_order={edge_order}` for shape {x.shape}.",
            "pass one spacing, or one for each axis, and an order of 1 or 2 that is less than each axis's size.",
        )
    slopes = tuple(_slope(x, k, spacing, edge_order) for k, spacing in zip(axes, spacings, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes


def _slope(x: Traced, axis: int, spacing: Traced, order: int) -> Traced:
    def part(of: Traced, start: int, stop: int | None = None) -> Traced:
        return along(of, axis, start, (start + 1 or None) if stop is None else stop or None)

    before, here, after = part(x, 0, -2), part(x, 1, -1), part(x, 2, 0)
    if not spacing.ndim:
        h0 = h1 = g0 = g1 = spacing
        inner = (after - before) / (2.0 * spacing)
    else:
        if spacing.shape != (x.shape[axis],):
            raise ArgumentError(f"The coordinates have shape {spacing.shape}.", f"pass {x.shape[axis]} of them.")
        gaps = lying_along(_diff(values.inexact(spacing)), axis, x.ndim)
        h0, h1, g0, g1 = (part(gaps, k) for k in (0, 1, -2, -1))
        p, q = part(gaps, 0, -1), part(gaps, 1, 0)
        weighted = -q / (p * (p + q)) * before + (q - p) / (p * q) * here + p / (q * (p + q)) * after
        inner = where(ops.all(gaps == h0), (after - before) / (2.0 * h0), weighted)
        # Even gaps leave `here` out, in case it is not finite. The derivative is still the general formula's.
        inner = primitives.with_derivative([inner], [weighted], lambda gradient: (gradient,))[0]
    if order == 1:
        first, last = (part(x, 1) - part(x, 0)) / h0, (part(x, -1) - part(x, -2)) / g1
    else:
        first = _one_sided([part(x, k) for k in (0, 1, 2)], h0, h1)
        last = -_one_sided([part(x, k) for k in (-1, -2, -3)], g1, g0)
    return joined([each.astype(x.dtype) for each in (first, inner, last)], axis)


def _one_sided(points: list[Traced], p: Traced, q: Traced) -> Traced:
    """The slope at the first of three points, of the parabola through them. `p` and `q` are the gaps."""
    p, q = p * 1.0, q * 1.0
    return -(2.0 * p + q) / (p * (p + q)) * points[0] + (p + q) / (p * q) * points[1] - p / (q * (p + q)) * points[2]


@stands_for(np.trapezoid, "trapz")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    heights, widths = array_of(y), operand_of(dx if x is None else x)
    k = axis_of(axis, heights.ndim)
    if x is not None:
        widths = lying_along(_diff(widths), k, heights.ndim) if widths.ndim == 1 else _diff(widths, 1, axis)
    return ops.sum(widths * (along(heights, k, 1, None) + along(heights, k, None, -1)) / 2.0, axis)


@stands_for(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Traced:
    at, knots = (array_of(each).astype(array_of(each).graph.double) for each in (x, xp))
    heights = values.promoted([array_of(fp), knots])[0]
    if knots.ndim != 1 or knots.shape != heights.shape or not knots.size:
        raise ArgumentError(
            f"`np.interp` was given points of shapes {knots.shape} and {heights.shape}.",
            "pass two vectors of one length, which is not 0.",
        )
    if period is not None:
        span, left, right = abs(operand_of(period)), None, None
        order = ops.argsort(knots % span)
        at, knots, heights = at % span, slices_at(knots % span, order, 0), slices_at(heights, order, 0)
        knots = joined([knots[-1:] - span, knots, knots[:1] + span], 0)
        heights = joined([heights[-1:], heights, heights[:1]], 0)
    place = compute(np.minimum, ordering.searchsorted(knots, at, "right") - 1, knots.size - 2)
    x0, x1, y0, y1 = (slices_at(table, place + k, 0) for table in (knots, heights) for k in (0, 1))
    slope = (y1 - y0) / (x1 - x0)
    result = slope * (at - x0) + y0
    # As NumPy does, where a height is infinite.
    other = slope * (at - x1) + y1
    result = where(is_nan(result), where(at == x0, y0, where(is_nan(other) & (y0 == y1), y0, other)), result)
    result = where(at == knots[-1], heights[-1], result)
    result = where(is_nan(at), math.nan if knots.size > 1 else heights[0], result)
    result = where(at < knots[0], heights[0] if left is None else values.converted(left, heights.dtype), result)
    return where(at > knots[-1], heights[-1] if right is None else values.converted(right, heights.dtype), result)


def _sliding_products(name: str, long: Traced, short: Traced, mode: str) -> Traced:
    """The sums of `long[i + j - margin] * short[j]` over j."""
    if mode not in ("full", "same", "valid") or not short.size:
        raise ArgumentError(
            f"`np.{name}` was given {short.size} elements, and the mode {mode!r}.",
            "pass vectors that are not empty, and 'full', 'same' or 'valid'.",
        )
    dtype, taps = values.common_type([long, short]), short.size
    long, short = widened(long.astype(dtype)), widened(short.astype(dtype))
    before, after = {"full": (taps - 1, taps - 1), "same": (taps // 2, (taps - 1) // 2), "valid": (0, 0)}[mode]
    whole = long.size - taps + 1

    def windows(start: int, count: int, is_inside: bool) -> Traced:
        places = values.window_places(long, count, taps) + start
        terms = slices_at(long, places, 0) * short
        return ops.sum(terms if is_inside else where((places >= 0) & (places < long.size), terms, 0), 1)  # type: ignore[no-any-return]

    if taps <= _FEW_TAPS:
        middle = functools.reduce(operator.add, (long[j : j + whole] * short[j] for j in range(taps)))
    else:
        middle = windows(0, whole, True)
    parts = windows(-before, before, False), middle, windows(whole, after, False)
    return joined([part.astype(dtype) for part in parts if part.size], 0)


@stands_for(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Traced:
    x, y = (with_axes(array_of(each), "convolve", 0, 1).reshape(-1) for each in (a, v))
    long, short = (y, x) if y.size > x.size else (x, y)
    return _sliding_products("convolve", long, short[::-1], mode)


@stands_for(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Traced:
    x, y = (with_axes(array_of(each), "correlate", 1, 1) for each in (a, v))
    if y.size > x.size:
        return _sliding_products("correlate", values.conjugate(y), x, mode)[::-1]
    return _sliding_products("correlate", x, values.conjugate(y), mode)


@stands_for(np.polyval)
def _polyval(p: Any, x: Any) -> Traced:
    coefficients, at = with_axes(array_of(p), "polyval", 1), array_of(x)
    return functools.reduce(lambda y, k: y * at + coefficients[k], range(len(coefficients)), values.zeros(at, at.shape))
