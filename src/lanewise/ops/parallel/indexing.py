"""`gather` and `scatter_add`: each op, with its oracle, tolerance and known answers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.errors import ArgumentError
from lanewise.graph.model.axes import as_flag, axis_of, broadcasts_to
from lanewise.graph.primitives.scatter import add_at
from lanewise.graph.trace.bounds import require_inside
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType
from lanewise.ir.types import FLOATS, INTEGERS, bool_
from lanewise.lang.context import Context
from lanewise.lang.function import intrinsic
from lanewise.ops.catalog.bounds import ROUNDING, within
from lanewise.ops.catalog.definition import fused_op, routine_op
from lanewise.ops.catalog.entries import Case, known
from lanewise.ops.catalog.inputs import random_values, special_values
from lanewise.ops.catalog.oracles import Array, dtype_of, round_once, widen
from lanewise.ops.catalog.row_inputs import moderate, with_margin
from lanewise.ops.common import checks, operands
from lanewise.ops.common.lookup import look_up, take_in_numpy
from lanewise.runtime.call.arguments import encode_scalar, scalar_type
from lanewise.runtime.call.workspace import WorkArray, Workspace
from lanewise.runtime.kernels.kernel import library_kernel


def _wild_indices(rng: np.random.Generator, dtype: DType, extent: int) -> Array:
    return np.concatenate([special_values(dtype), rng.integers(extent + 2, size=300).astype(dtype.numpy)])


def _gather_inputs(rng: np.random.Generator) -> Iterator[Case]:
    for dtype, index_type in zip((*FLOATS, bool_, lw.i8, lw.u16, lw.u64), INTEGERS, strict=True):
        x, indices = random_values(rng, dtype, (40,)), _wild_indices(rng, index_type, 40)
        yield Case((x, indices), kwargs={"fill": 1}, label="in and out of range")
        yield Case((x, indices % 40))
    x, indices = random_values(rng, lw.f32, (5, 9, 37)), rng.integers(5, size=(6, 4))
    yield from (Case((x, indices, axis), out=with_margin) for axis in (0, 1, -1))
    yield Case((x.T[::-2], indices.T * 3 - 1, 1), kwargs={"fill": -0.5}, label="strided")
    yield Case((x, np.array(3)), label="0-d")
    yield Case((x[:0], indices), kwargs={"fill": 0}, label="empty")
    yield from (Case(args, label="empty") for args in ((x[:, :0], indices), (x, indices[:0])))


@fused_op(
    "parallel",
    takes_complex=True,
    oracle=take_in_numpy,
    inputs=_gather_inputs,
    cases=[known([[1, 2], [3, 4]], np.array([1, 2, -1, 0]), [[2, 0, 0, 1], [4, 0, 0, 3]], axis=1, fill=0)],
)
def gather(x: Traced, indices: Traced, axis: int = 0, *, fill: Any = None) -> Traced:
    """The slices of `x` at these indices along an axis, as `np.take`: the axes of `indices` take its place.

    An index outside `0 <= i < x.shape[axis]` raises `lw.BoundsError`, or gives the number `fill` if there is one.

    >>> ops.gather(np.array([10, 20, 30]), np.array([2, 0, 7]), fill=-1)
    array([30, 10, -1])
    """
    x = checks.array("gather", "x", x)
    indices, axis = checks.integers("gather", "indices", checks.lifted(x, indices)), axis_of(axis, x.ndim)
    return look_up("gather", f"axis {axis} of gather's `x`", x, indices, axis, fill)


@intrinsic
def _require_row(ctx: Context, row: Any, rows: Any) -> None:
    advice = "keep every index at 0 or above, and below the length. To leave such rows out, pass `skip_outside=True`."
    require_inside(ctx, row.instr, rows.instr, "scatter_add's `target`", advice)


@library_kernel
def _check_rows(indices: lw.Value, rows: lw.Value) -> None:
    _require_row(indices.flat[lw.global_id()], rows)


def _add_in_numpy(target: Array, indices: Array, values: Any, skip_outside: bool = False) -> Array:
    total, is_inside = np.array(widen(target)), (indices >= 0) & (indices < len(target))
    terms = np.broadcast_to(widen(values), indices.shape + target.shape[1:])
    np.add.at(total, indices[is_inside].astype(int), terms[is_inside].astype(total.dtype))
    dtype = dtype_of(target)
    return round_once(total, dtype) if dtype and dtype.is_float else total


def _scatter_size(dtype: DType, target: Array, indices: Array, values: Any, skip_outside: bool = False) -> Array:
    """In whatever order, each of an element's additions may round by as much as all its terms' sizes allow."""
    terms = _add_in_numpy(np.ones(target.shape), indices, 1)
    return np.asarray(_add_in_numpy(abs(target), indices, abs(values)) * terms)


def _scatter_inputs(rng: np.random.Generator) -> Iterator[Case]:
    skipping = {"skip_outside": True}
    for dtype, index_type in zip((*FLOATS, lw.i32, lw.i8, lw.u16, lw.u32), INTEGERS, strict=True):
        indices = _wild_indices(rng, index_type, 40)
        yield Case((moderate(rng, dtype, (40,)), indices, moderate(rng, dtype, indices.shape)), kwargs=skipping)
    indices = rng.integers(9, size=(6, 4))
    for shape in ((6, 4, 3, 37), (4, 1, 1), ()):
        yield Case((moderate(rng, lw.f32, (37, 6, 9)).T[:, ::-2], indices, moderate(rng, lw.f32, shape)))
    for size in (0, 9):
        yield Case((np.ones(size, np.int32), indices, 2), kwargs=skipping)
        yield Case((np.ones(size, np.int32), indices[:0], 2))


@routine_op(
    "parallel",
    on_complex="take",
    oracle=_add_in_numpy,
    tolerance=within(ROUNDING, _scatter_size),
    inputs=_scatter_inputs,
    updates=[0],
    cases=[known([1, 2, 3], np.array([2, 0, 2, 3, -1]), [10, 20, 30, 40, 50], [21, 2, 43], skip_outside=True)],
)
def scatter_add(
    work: Workspace, target: WorkArray, indices: WorkArray, values: Any, *, skip_outside: bool = False
) -> WorkArray:
    """Add `values[k]` to `target[indices[k]]` in place, as `np.add.at` does, and return `target`.

    `values` is a number, or broadcasts to `(*indices.shape, *target.shape[1:])`. An index outside
    `0 <= i < len(target)` raises `lw.BoundsError`, or adds nothing with `skip_outside=True`. Floats are added in no
    fixed order, and narrow types in 32 bits.

    >>> ops.scatter_add(np.zeros(3), np.array([2, 0, 2]), np.array([1.0, 2.0, 4.0]))
    array([2., 0., 5.])
    """
    target = operands.array(work, "target", target, has_axes=True)
    indices = operands.integers(work, "indices", indices)
    work.update(target)
    wide, given = target.dtype.widened, scalar_type(values) or operands.array(work, "values", values).dtype
    if target.dtype is bool_ or (given.is_inexact and wide.kind not in (given.kind, "c")):
        raise ArgumentError(
            f"scatter_add cannot add {given} to a target of {target.dtype}.",
            "pass a target of floats, or one of integers with values that are integers.",
        )
    if not isinstance(values, WorkArray):
        encode_scalar("values", values, wide)
        values = work.fill(work.empty((), wide), values)
    shape = (*indices.shape, *target.shape[1:])
    if not broadcasts_to(values.shape, shape):
        raise ArgumentError(
            f"The values of scatter_add have shape {values.shape}, which does not broadcast to {shape}.",
            "pass a number, or a row of `target` for each index.",
        )
    if not as_flag(skip_outside, "`skip_outside`"):
        # In a launch of its own, so that on the host a refused call has added nothing.
        work.launch(_check_rows, indices, len(target), grid=indices.size)
    if not target.size:
        return target
    terms = work.apart(values, target).broadcast_to(shape).reshape(indices.size, *target.shape[1:])
    places = work.apart(indices, target).reshape(indices.size, *[1] * (target.ndim - 1))
    if wide is target.dtype:
        work.launch(add_at, terms, places, target, 0, 0, grid=terms.size)
        return target
    # Bytes are widened half at a time, to keep the scratch memory within input plus output.
    total = work.empty((max(len(target) * target.dtype.itemsize // 2, 1), *target.shape[1:]), wide)
    for first in range(0, len(target), len(total)):
        part = target[first : first + len(total)]
        work.copy(part, total[: len(part)])
        work.launch(add_at, terms, places, total[: len(part)], 0, first, grid=terms.size)
        work.copy(total[: len(part)], part)
    return target
