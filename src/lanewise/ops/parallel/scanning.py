"""`cumsum` and `scan`: each op, with its oracle, tolerance and known answers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from math import inf, nan
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.errors import ArgumentError
from lanewise.graph.model.axes import axis_of, broadcast_shape
from lanewise.graph.primitives import views
from lanewise.graph.trace.traced import Traced
from lanewise.ir.types import FLOATS, INTEGERS, bool_
from lanewise.ops.catalog.bounds import within
from lanewise.ops.catalog.definition import fused_op, routine_op
from lanewise.ops.catalog.entries import Case, known
from lanewise.ops.catalog.oracles import Array, dtype_of, round_once, widen
from lanewise.ops.catalog.row_inputs import moderate, samples, with_margin
from lanewise.ops.common import checks, operands
from lanewise.ops.prefix import scans, traced_scans
from lanewise.ops.prefix.scan_steps import add
from lanewise.ops.reducing import folding
from lanewise.runtime.call.trees import leaves, rebuilt
from lanewise.runtime.call.workspace import WorkArray, Workspace

_ADDITIONS = 4 * scans.WALKED_CHUNK
"""A term passes through a chunk's total and a chunk's scan at each level. This allows for two whole levels."""


def _folded(shape: tuple[int, ...], axis: Any) -> tuple[tuple[int, ...], tuple[int, int, int]]:
    """The result's shape, and that as the axes before the scanned one, its length and the axes after it."""
    shape = (math.prod(shape),) if axis is None or not shape else shape
    axis = 0 if axis is None else axis_of(axis, len(shape))
    return shape, (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))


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
    along = 0 if axis is None else axis_of(axis, gradient.ndim)
    backwards = (*[slice(None)] * along, slice(None, None, -1))
    return (cumsum(gradient[backwards], along)[backwards].reshape(x.shape),)


@routine_op(
    "parallel",
    _cumsum_gradient,
    on_complex="by parts",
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
    shape, folded = _folded(x.shape, axis)
    result = work.result(shape, dtype)
    scans.scan(work, add, (dtype.widened.numpy.type(-0.0),), (x.reshape(folded),), (result.reshape(folded),))
    return result


def _accumulate_in_python(fn: Any, x: Any, identity: Any, axis: Any = -1) -> Any:
    arrays, combine = np.broadcast_arrays(*leaves(x)), folding.IN_PYTHON.get(fn, fn)
    flat = [np.atleast_1d(widen(each)).reshape(-1) if axis is None else widen(each) for each in arrays]
    rows = [np.moveaxis(each, axis or 0, -1) for each in flat]
    results = [np.empty(own.shape, each.dtype) for own, each in zip(rows, arrays, strict=True)]
    for place in np.ndindex(rows[0].shape[:-1]):
        columns = [each[place].tolist() for each in rows]
        elements = zip(*columns, strict=True) if isinstance(x, tuple) else columns[0]
        totals = list(itertools.accumulate(elements, combine))
        for k, result in enumerate(results):
            result[place] = np.array([each[k] for each in totals] if isinstance(x, tuple) else totals, result.dtype)
    results = [np.moveaxis(each, -1, axis or 0) for each in results]
    return tuple(results) if isinstance(x, tuple) else results[0]


def _affine(left: Any, right: Any) -> Any:
    """It runs as Python too."""
    return left[0] * right[0], left[1] * right[0] + right[1]


def _scan_inputs(rng: np.random.Generator) -> Iterator[Case]:
    for label, x, axis in samples(rng, [lw.u32], folding.invertible_maps, any_axis=True):
        keywords = {"axis": axis[0] if isinstance(axis, tuple) else axis}
        yield Case((folding.then, x, 0), kwargs=keywords, label=label)
    for dtype in (bool_, lw.i8, lw.u64, lw.bf16, lw.f64):
        x = moderate(rng, dtype, (2, 9000))
        x[rng.random(x.shape) < 0.99] = 0
        yield Case((folding.last_nonzero, x, 0))
    for shape, axis in (((2, 9000), 1), ((3, 300, 5), 1), ((7, 33), -1)):  # Small integers keep every sum exact.
        signs = rng.choice([-1, 0, 1], shape[1:], p=[0.495, 0.01, 0.495]).astype(np.int8)
        terms = rng.integers(1, 9, shape).astype(np.int32)
        yield Case((_affine, (signs, terms), (1, 0), axis), label="a tuple")


@fused_op(
    "parallel",
    oracle=_accumulate_in_python,
    inputs=_scan_inputs,
    cases=[
        Case((folding.last_nonzero, np.array([0, 3, 0, 7, 0], np.int32), 0), np.array([0, 3, 3, 7, 7], np.int32)),
        Case((max, np.array([[1, 5], [3, 2]], np.float32), -inf, 0), np.array([[1, 5], [3, 5]], np.float32)),
        Case(
            (_affine, (np.array([3, 0.5, 0, 2], np.float16), np.array([4, 1, 5, 1], np.float32)), (1, 0)),
            (np.array([3, 1.5, 0, 0], np.float16), np.array([4, 3, 5, 11], np.float32)),
        ),
    ],
)
def scan(fn: lw.comptime, x: Any, identity: lw.comptime, axis: Any = -1) -> Any:
    """Each element combined with all those before it along an axis, by `fn(left, right)`, in the dtype of `x`.

    `fn` and `identity` are as for `reduce`: `fn` must be associative, but need not be commutative. With `axis=None`
    the scan is of all the elements in row-major order.

    `x` may be a tuple of arrays, which broadcast and keep their own dtypes. Then `identity`, the result and what `fn`
    returns are tuples too. `fn` takes two tuples, or all their numbers as in `fn(a1, b1, a2, b2)`.

    The gradient is computed by another scan, so it too is parallel and takes linear memory.

    >>> ops.scan(lambda left, right: max(left, right), np.array([3, 1, 4, 1, 5]), 0)
    array([3, 3, 4, 4, 5])
    >>> a, b = np.array([0.5, 0.5, 0.0, 2.0]), np.array([4.0, 1.0, 5.0, 1.0])  # h[t] = a[t] * h[t - 1] + b[t]
    >>> ops.scan(lambda a1, b1, a2, b2: (a1 * a2, a2 * b1 + b2), (a, b), (1, 0))[1]
    array([ 4.,  3.,  5., 11.])
    """
    given, identities = _operands(x, identity)
    arrays = _arrays(given)
    whole = broadcast_shape([each.shape for each in arrays], list(given))
    (shape, folded), dtypes = _folded(whole, axis), [each.dtype for each in arrays]
    wide = [dtype if dtype is bool_ else dtype.widened for dtype in dtypes]
    combine = folding.combiner_of("scan", fn, arrays[0].graph, rebuilt(x, wide) if isinstance(x, tuple) else wide[0])
    starts = [folding.identity_of("scan", *pair) for pair in zip(identities, dtypes, strict=True)]
    arrays = [views.broadcast_to(each, whole).reshape(folded) for each in arrays]
    results = traced_scans.scan(combine, starts, arrays, dtypes) if arrays[0].size else arrays
    return rebuilt(x, [each.reshape(shape) for each in results]) if isinstance(x, tuple) else results[0].reshape(shape)


def _arrays(given: dict[str, Any]) -> list[Traced]:
    """A Python float takes the type that the arrays of floats are combined in."""
    arrays = {name: checks.array("scan", name, each) for name, each in given.items()}
    own = [x.dtype.widened for name, x in arrays.items() if x.dtype.is_float and not given[name].is_weak]
    weak = max(own, key=lambda dtype: dtype.bits, default=next(iter(arrays.values())).graph.double)
    return [given[name].astype(weak) if x.dtype.is_float and given[name].is_weak else x for name, x in arrays.items()]


def _operands(x: Any, identity: Any) -> tuple[dict[str, Any], tuple[Any, ...]]:
    """The arrays by their names, and the identity of each."""
    if isinstance(x, list):
        raise ArgumentError(
            "The argument `x` of scan is a list of arrays.",
            "pass a tuple to scan them together, or make them one array with `np.stack`.",
        )
    if not isinstance(x, tuple):
        return {"x": x}, (identity,)
    if not x or not isinstance(identity, tuple) or len(identity) != len(x):
        raise ArgumentError(
            f"scan was given a tuple of {len(x)} arrays, and the identity {identity!r:.60}.",
            "pass at least one array, and a tuple with an identity for each.",
        )
    return {f"x[{k}]": each for k, each in enumerate(x)}, identity
