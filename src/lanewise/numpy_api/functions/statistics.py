"""Averages, quantiles, covariances and histograms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise import ops
from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.model.axes import as_integer, axes_of
from lanewise.graph.primitives import scatter, views, widened
from lanewise.graph.trace import bounds
from lanewise.graph.trace.operands import graph_of
from lanewise.graph.trace.operators import compute
from lanewise.graph.trace.traced import Traced
from lanewise.ir.types import bool_, i32
from lanewise.numpy_api import index_arrays
from lanewise.numpy_api.functions import making, ordering, reductions, values
from lanewise.numpy_api.functions.registry import Family, Form, Function
from lanewise.numpy_api.functions.values import array_of, is_exact, is_nan, operand_of, required, slices_at, with_axes
from lanewise.numpy_api.spellings import Unsupported

stands_for = Family("Statistics")
_METHODS = "linear", "lower", "higher", "nearest", "midpoint"


@stands_for(np.average, form=Form.REDUCTION)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False, where: Any = True
) -> Any:
    x = array_of(a)
    axes = axes_of(axis, x.ndim)
    if weights is None:
        result = reductions.mean(x, axes, keepdims=keepdims, where=where)
        total = ops.sum(reductions.mask_of(x, where), axes, keepdims).astype(result.dtype)
    else:
        x, w = values.promoted([values.inexact(x), array_of(weights)])
        if w.shape != x.shape:
            if axis is None or w.shape != tuple(x.shape[k] for k in axes):
                raise ArgumentError(
                    f"The weights have shape {w.shape}, and the array {x.shape}.",
                    "give them the array's shape, or pass the `axis` that they lie along.",
                )
            w = views.broadcast_to(values.moved(w[(..., *[None] * (x.ndim - w.ndim))], range(w.ndim), axes), x.shape)
        total = reductions.sum_of(w, axes, keepdims=keepdims, where=where)
        result = reductions.sum_of(x * w, axes, keepdims=keepdims, where=where) / total
        result = required(result, total != 0, "The weights of `np.average` add up to 0.", "pass others.")
    return (result, total) if returned else result


class _Sorted:
    """Rows along the last axis, each with its `count` of elements first."""

    def __init__(self, a: Any, axis: Any, keepdims: Any, where: Any, skips_nan: bool) -> None:
        x = array_of(a)
        axes = axes_of(axis, x.ndim)
        others = [k for k in range(x.ndim) if k not in axes]
        self.shape = tuple(1 if k in axes else n for k, n in enumerate(x.shape) if keepdims or k not in axes)
        if skips_nan and not is_exact(x):
            where = reductions.mask_of(x, where) & ~is_nan(x)
        rows = reductions.kept(x, where, values.extreme(x, np.minimum)).transpose([*others, *axes])
        rows = rows.reshape(math.prod(self.shape), math.prod(x.shape[k] for k in axes))
        self._rows = ops.sort(rows)
        counts = array_of(rows.shape[1]) if where is True else ops.sum(reductions.mask_of(x, where), axes)
        self.count = counts.reshape(-1, 1) if counts.size else counts.reshape(0, 1)
        self._has_nan = ops.any(is_nan(rows), 1, True)

    def at(self, places: Traced) -> Traced:
        return primitives.take(self._rows, places.astype(places.graph.long), 1)

    def finished(self, result: Traced, leading: tuple[int, ...]) -> Traced:
        if not is_exact(result):
            result = values.where(self._has_nan | (self.count == 0), math.nan, result)
        return result.T.reshape((*leading, *self.shape))


def _median(skips_nan: bool) -> Function:
    def stand_in(
        a: Any, axis: Any = None, *, overwrite_input: Any = False, keepdims: Any = False, where: Any = True
    ) -> Traced:
        rows = _Sorted(a, axis, keepdims, where, skips_nan)
        low, high = (values.inexact(rows.at(place // 2)) for place in (rows.count - 1, rows.count))
        middle = values.where(rows.count % 2 == 1, low, ((widened(low) + widened(high)) / 2).astype(low.dtype))
        return rows.finished(middle, ())

    return stand_in


def _quantile(whole: int, skips_nan: bool) -> Function:
    def stand_in(
        a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: Any = False, where: Any = True
    ) -> Traced:
        if method not in _METHODS:
            raise Unsupported(f"A quantile by the method {method!r} cannot be traced.", f"use one of {_METHODS}.")
        rows, given = _Sorted(a, axis, keepdims, where, skips_nan), operand_of(q)
        fraction = values.inexact(array_of(given)).reshape(1, given.size) / whole
        is_valid = (fraction >= 0) & (fraction <= 1)
        fraction = required(fraction, is_valid, "A quantile is out of range.", f"pass one from 0 to {whole}.")
        place = (rows.count - 1) * fraction
        below, above = compute(np.floor, place), compute(np.ceil, place)
        if method in ("lower", "higher", "nearest"):
            chosen = below if method == "lower" else above if method == "higher" else compute(np.rint, place)
            return rows.finished(bounds.after(rows.at(chosen), is_valid), given.shape)
        above = compute(np.minimum, below + 1, rows.count - 1) if method == "linear" else above
        low, high = values.inexact(rows.at(below)), values.inexact(rows.at(above))
        share = place - below if method == "linear" else (above - below) / 2
        share = share.astype(values.common_type([low, given]))
        result = values.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
        return rows.finished(result, given.shape)

    return stand_in


for _prefix in "", "nan":
    stands_for(f"{_prefix}median", form=Form.REDUCTION)(_median(bool(_prefix)))
    stands_for(f"{_prefix}quantile", form=Form.REDUCTION)(_quantile(1, bool(_prefix)))
    stands_for(f"{_prefix}percentile", form=Form.REDUCTION)(_quantile(100, bool(_prefix)))


@stands_for(np.cov, form=Form.ARRAY)
def _cov(m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None, *, dtype: Any = None) -> Any:
    def variables(given: Any, is_second: bool) -> Traced:
        x = with_axes(array_of(given), "cov", 0, 2)
        rows = x[(None,) * (2 - x.ndim)]
        return rows if rowvar or (len(rows) == 1 if is_second else x.ndim == 1) else rows.T

    x = values.joined([variables(m, False), *([] if y is None else [variables(y, True)])], 0)
    double = primitives.full(x.graph, (), 0, x.graph.double)
    x = values.in_dtype(x, values.common_type([x, double]) if dtype is None else dtype)
    centred, freedom = x - ops.mean(x, 1, True), x.shape[1] - (int(not bias) if ddof is None else ddof)
    return (ops.matmul(centred, values.conjugate(centred).T) * (1 / freedom if freedom > 0 else math.inf)).squeeze()


@stands_for(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    c = _cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviation = compute(np.sqrt, c.reshape(-1)[:: len(c) + 1].real)
    ratio = c / deviation[:, None] / deviation
    return primitives.complexes.by_parts(_within_one, ratio) if ratio.dtype.is_complex else _within_one(ratio)


def _within_one(ratio: Traced) -> Traced:
    clipped = compute(np.minimum, compute(np.maximum, ratio, -1), 1)
    return primitives.with_derivative([clipped], [ratio], lambda gradient: (gradient,))[0]  # Only rounding exceeds 1.


def _tally(places: Traced, weights: Traced | None, count: int) -> Traced:
    """A place that is outside counts nothing."""
    places, long = places.reshape(-1), places.graph.long
    if weights is None:
        ones = primitives.full(places.graph, places.shape, 1, i32 if places.size <= i32.max else long)
        return scatter.scatter_add(ones, places, 0, (count,)).astype(long)
    return scatter.scatter_add(weights.reshape(-1), places, 0, (count,)).astype(weights.dtype)


def _weights_for(x: Traced, weights: Any) -> Traced | None:
    if weights is not None and (weights := array_of(weights)).shape != x.shape:
        raise ArgumentError(f"The weights have shape {weights.shape}, and the array {x.shape}.", "give them one shape.")
    return weights  # type: ignore[no-any-return]


@stands_for(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: Any = 0, *, where: Any = True) -> Traced:
    given, (count,) = with_axes(array_of(x), "bincount", 1, 1), values.shape_of(minlength)
    advice = "pass a `minlength` that is greater than every element, none of which may be negative."
    if not count:
        raise Unsupported("The length of this `np.bincount` depends on the values.", advice)
    places = given.astype(i32) if given.dtype is bool_ else index_arrays.integers(given)
    skipped = None if where is True else ~reductions.mask_of(given, where)
    places = bounds.checked(places, count, "the result of `np.bincount`", advice, skipped).astype(given.graph.long)
    terms = _weights_for(given, weights)
    terms = terms if given.size else None  # NumPy then gives integers.
    return _tally(
        reductions.kept(places, where, -1), None if terms is None else terms.astype(given.graph.double), count
    )


def _edges(x: Traced, bins: Any, limits: Any, where: Any, is_rounded: bool = True) -> Traced:
    if isinstance(bins, str):
        raise Unsupported(f"The number of bins by the rule {bins!r} depends on the values.", "pass a number of bins.")
    if isinstance(bins, tuple | list | range) or getattr(bins, "shape", None):
        edges = with_axes(array_of(bins), "histogram", 1, 1)
        return required(edges, ops.all(edges[1:] >= edges[:-1]), "The edges of the bins do not rise.", "sort them.")
    if (count := as_integer(bins, "The number of bins")) < 1:
        raise ArgumentError(f"The number of bins is {count}.", "pass 1 or more.")
    if limits is not None:
        low, high = operand_of(limits[0]), operand_of(limits[1])
    else:
        low = reductions.min_of(x, initial=values.extreme(x, np.minimum), where=where)
        high = reductions.max_of(x, initial=values.extreme(x, np.maximum), where=where)
        low, high = (values.where(low > high, k, end) for k, end in enumerate((low, high)))
    dtype = values.inexact(values.promoted([x[:0], low, high])[0]).dtype
    low, high = values.promoted([values.inexact(low), values.inexact(high)])
    is_valid = (low <= high) & compute(np.isfinite, low) & compute(np.isfinite, high)
    margin = values.where(low == high, 0.5, values.zeros(low, ()))
    edges = making.linspace(low - margin, high + margin, count + 1)
    edges = edges.astype(dtype) if is_rounded else edges
    return required(edges, is_valid, "The range of the histogram falls, or is not finite.", "pass a finite `range=`.")


def _bins_of(x: Traced, edges: Traced, is_even: bool) -> Traced:
    """-1 for a value that is in none. The last bin holds its right edge."""
    count = edges.size - 1
    if is_even:
        # The estimate may be a rounding off, which the edges themselves settle.
        first = widened(edges[0])
        estimate = (x - first) * (count / (edges[-1] - first))
        places = compute(np.minimum, compute(np.maximum, estimate.astype(x.graph.long), 0), count - 1)
        places = places - (x < slices_at(edges, places, 0)) + (x >= slices_at(edges, places + 1, 0))
    else:
        places = ordering.searchsorted(edges, x, "right") - 1
    return values.where((x >= edges[0]) & (x <= edges[-1]), compute(np.minimum, places, count - 1), -1)


def _is_count(bins: Any) -> bool:
    return graph_of([bins]) is None and not np.ndim(bins)


def _samples(a: Any) -> Traced:
    x = array_of(a).reshape(-1)
    return x.astype(i32) if x.dtype is bool_ else x


@stands_for(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None, *, where: Any = True
) -> tuple[Traced, Traced]:
    x, terms = _samples(a), _weights_for(array_of(a), weights)
    where = where if where is True else reductions.mask_of(array_of(a), where).reshape(-1)
    edges = _edges(x, bins, range, where)
    counts = _tally(reductions.kept(_bins_of(x, edges, _is_count(bins)), where, -1), terms, edges.size - 1)
    return counts / (edges[1:] - edges[:-1]).astype(x.graph.double) / ops.sum(counts) if density else counts, edges


stands_for(np.histogram_bin_edges)(lambda a, bins=10, range=None: _edges(_samples(a), bins, range, True))


@stands_for(np.histogram2d)
def _histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Traced, ...]:
    points = values.stacked([with_axes(array_of(each), "histogram2d", 1, 1) for each in (x, y)], 0)
    each_bins = [bins[0], bins[1]] if not _is_count(bins) and len(bins) == 2 else [bins, bins]
    edges = [_edges(points[k], each_bins[k], None if range is None else range[k], True, False) for k in (0, 1)]
    rows, columns = (_bins_of(points[k], edges[k], False) for k in (0, 1))
    height, width = (e.size - 1 for e in edges)
    terms, double = _weights_for(points[0], weights), points.graph.double
    places = values.where((rows < 0) | (columns < 0), -1, rows * width + columns)
    counts = _tally(places, None if terms is None else terms.astype(double), height * width).astype(double)
    counts = counts.reshape(height, width)
    if density:
        counts = counts / (edges[0][1:] - edges[0][:-1])[:, None] / (edges[1][1:] - edges[1][:-1]) / ops.sum(counts)
    return counts, *edges
