"""`cumsum` and `scan`: each op, with its oracle, tolerance and known answers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from math import inf, nan
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.graph.primitives import views
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType
from lanewise.ir.types import FLOATS, INTEGERS, bool_
from lanewise.ops.catalog.bounds import within
from lanewise.ops.catalog.definition import routine_op
from lanewise.ops.catalog.entries import Case, known
from lanewise.ops.catalog.oracles import Array, dtype_of, round_once, widen
from lanewise.ops.catalog.row_inputs import moderate, samples, with_margin
from lanewise.ops.common import operands
from lanewise.ops.prefix import scans
from lanewise.ops.prefix.scan_steps import add
from lanewise.ops.reducing import folding
from lanewise.runtime.call.workspace import WorkArray, Workspace

_ADDITIONS = 4 * scans.WALKED_CHUNK
"""A term passes through a chunk's total and a chunk's scan at each level. This allows for two whole levels."""


def _scan_along(work: Workspace, fn: Any, identity: Any, x: WorkArray, axis: Any, dtype: DType) -> WorkArray:
    if axis is None or not x.ndim:
        x = x.reshape(-1)
    axis = 0 if axis is None else views.axis_of(axis, x.ndim)
    folded = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    result = work.result(x.shape, dtype)
    scans.scan(work, fn, identity, x.reshape(folded), result.reshape(folded))
    return result


def _running_sum(x: Array, axis: Any = None) -> Array:
    dtype = dtype_of(x)
    with np.errstate(all="ignore"):
        if dtype and dtype.is_float:  # Added one by one, f64 would be less exact than the op.
            return round_once(np.cumsum(widen(x), axis, np.longdouble), dtype)
        return np.cumsum(x, axis)


def _cumsum_inputs(rng: np.random.Generator) -> Iterator[Case]:
    for k, (label, x, axis) in enumerate(samples(rng, (*FLOATS, bool_, *INTEGERS), any_axis=True)):
        keywords = {"axis": axis[0] if isinstance(axis, tuple) else axis}
        yield Case((x,), kwargs=keywords, out=with_margin if k % 4 == 0 else None, label=label)


def _cumsum_gradient(gradient: Traced, x: Traced, axis: Any) -> tuple[Traced]:
    along = 0 if axis is None else views.axis_of(axis, gradient.ndim)
    backwards = (*[slice(None)] * along, slice(None, None, -1))
    return (cumsum(gradient[backwards], along)[backwards].reshape(x.shape),)


@routine_op(
    "parallel",
    _cumsum_gradient,
    oracle=_running_sum,
    tolerance=within(_ADDITIONS, lambda dtype, x, axis=None: np.cumsum(abs(x), axis, np.float64)),
    inputs=_cumsum_inputs,
    cases=[
        known([[1, 2, 3.5], [-0.0, -0.0, 0], [inf, 1, -inf]], [[1, 3, 6.5], [-0.0, -0.0, 0], [inf, inf, nan]], axis=1),
        known(np.full((2, 2), 200, np.uint8), np.array([200, 400, 600, 800], np.uint64)),
        known(np.array([2048, 1, 1], np.float16), np.array([2048, 2048, 2050], np.float16)),
    ],
)
def cumsum(work: Workspace, x: WorkArray, axis: Any = None) -> WorkArray:
    """The running sum along an axis, or along all the elements in row-major order.

    Integers and bools give i64, or u64 if unsigned, and wrap. f16 and bf16 are added in f32. Floats are added in a
    fixed tree, so a result may be a rounding below the one before it even where no term is negative.

    >>> ops.cumsum(np.array([[1, 2], [3, 4]]))
    array([ 1,  3,  6, 10])
    """
    x = operands.array(work, "x", x)
    dtype = operands.total_type(work, x.dtype)
    return _scan_along(work, add, dtype.widened.numpy.type(-0.0), x, axis, dtype)


def _accumulate_in_python(fn: Any, x: Array, identity: float, axis: Any = -1) -> Array:
    rows = np.moveaxis(np.atleast_1d(widen(x)).reshape(-1) if axis is None else widen(x), axis or 0, -1)
    places, combine = np.ndindex(rows.shape[:-1]), folding.IN_PYTHON.get(fn, fn)
    results = [list(itertools.accumulate(rows[place].tolist(), combine)) for place in places]
    return np.moveaxis(np.array(results, x.dtype).reshape(rows.shape), -1, axis or 0)


def _scan_inputs(rng: np.random.Generator) -> Iterator[Case]:
    for label, x, axis in samples(rng, [lw.u32], folding.invertible_maps, any_axis=True):
        keywords = {"axis": axis[0] if isinstance(axis, tuple) else axis}
        yield Case((folding.then, x, 0), kwargs=keywords, label=label)
    for dtype in (bool_, lw.i8, lw.u64, lw.bf16, lw.f64):
        x = moderate(rng, dtype, (2, 9000))
        x[rng.random(x.shape) < 0.99] = 0
        yield Case((folding.last_nonzero, x, 0))


@routine_op(
    "parallel",
    oracle=_accumulate_in_python,
    inputs=_scan_inputs,
    cases=[
        Case((folding.last_nonzero, np.array([0, 3, 0, 7, 0], np.int32), 0), np.array([0, 3, 3, 7, 7], np.int32)),
        Case((max, np.array([[1, 5], [3, 2]], np.float32), -inf, 0), np.array([[1, 5], [3, 5]], np.float32)),
    ],
)
def scan(work: Workspace, fn: lw.comptime, x: WorkArray, identity: lw.comptime, axis: Any = -1) -> WorkArray:
    """Each element combined with all those before it along an axis, by `fn(left, right)`, in the dtype of `x`.

    `fn` and `identity` are as for `reduce`: `fn` must be associative, but need not be commutative. With `axis=None`
    the scan is of all the elements in row-major order.

    >>> ops.scan(lambda left, right: max(left, right), np.array([3, 1, 4, 1, 5]), 0)
    array([3, 3, 4, 4, 5])
    """
    x = operands.array(work, "x", x)
    wide = x.dtype if x.dtype is bool_ else x.dtype.widened
    combiner = folding.combiner_of("scan", fn, wide, "accurate")
    combiner.current()
    start = wide(folding.identity_of("scan", identity, x.dtype))
    return _scan_along(work, combiner.fn, start, x, axis, x.dtype)
