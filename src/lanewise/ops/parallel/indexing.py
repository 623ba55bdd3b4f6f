"""`gather` and `scatter_add`: each op, with its oracle, tolerance and known answers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.errors import ArgumentError
from lanewise.graph import primitives, views
from lanewise.graph.scatter import add_at
from lanewise.graph.traced import Traced
from lanewise.ir import DType
from lanewise.ir.types import FLOATS, INTEGERS, bool_
from lanewise.ops.catalog.bounds import ROUNDING, within
from lanewise.ops.catalog.definition import fused_op, routine_op
from lanewise.ops.catalog.entries import Case, known
from lanewise.ops.catalog.inputs import random_values, special_values
from lanewise.ops.catalog.oracles import Array, dtype_of, round_once, widen
from lanewise.ops.catalog.row_inputs import moderate, with_margin
from lanewise.ops.common import checks, operands
from lanewise.ops.common.rowwise import selected
from lanewise.runtime.arguments import encode_scalar, scalar_type
from lanewise.runtime.workspace import Part, Workspace


def _take_or_zero(x: Array, indices: Array, axis: int = 0) -> Array:
    extent = x.shape[axis]
    padded = np.insert(x, extent, np.zeros((), x.dtype), axis)
    return np.asarray(np.take(padded, np.where((indices >= 0) & (indices < extent), indices.astype(int), extent), axis))


def _wild_indices(rng: np.random.Generator, dtype: DType, extent: int) -> Array:
    return np.concatenate([special_values(dtype), rng.integers(extent + 2, size=300).astype(dtype.numpy)])


def _gather_inputs(rng: np.random.Generator) -> Iterator[Case]:
    for dtype, index_type in zip((*FLOATS, bool_, lw.i8, lw.u16, lw.u64), INTEGERS, strict=True):
        yield Case((random_values(rng, dtype, (40,)), _wild_indices(rng, index_type, 40)), label="in and out of range")
    x, indices = random_values(rng, lw.f32, (5, 9, 37)), rng.integers(-1, 10, (6, 4))
    yield from (Case((x, indices, axis), out=with_margin) for axis in (0, 1, -1))
    yield Case((x.T[::-2], indices.T, 1), label="strided")
    yield Case((x, np.array(3)), label="0-d")
    yield from (Case(args, label="empty") for args in ((x[:0], indices), (x[:, :0], indices), (x, indices[:0])))


@fused_op(
    "parallel",
    oracle=_take_or_zero,
    inputs=_gather_inputs,
    cases=[known([[1, 2], [3, 4]], np.array([1, 2, -1, 0]), [[2, 0, 0, 1], [4, 0, 0, 3]], axis=1)],
)
def gather(x: Traced, indices: Traced, axis: int = 0) -> Traced:
    """The slices of `x` at these indices along an axis, as `np.take`: the axes of `indices` take its place.

    An index outside `0 <= i < x.shape[axis]` gives zeros, and reads nothing. Indices do not count from the end.

    >>> ops.gather(np.array([10, 20, 30]), np.array([2, 0, 7]))
    array([30, 10,  0])
    """
    x = checks.array("gather", "x", x)
    indices, axis = checks.integers("gather", "indices", checks.lifted(x, indices)), views.axis_of(axis, x.ndim)
    along = indices.reshape([indices.size if k == axis else 1 for k in range(x.ndim)])
    is_inside, zero = (along >= 0) & (along < x.shape[axis]), primitives.full(x.graph, (), 0, x.dtype)
    taken = selected(is_inside, primitives.take(x, along, axis), zero)
    return taken.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _add_in_numpy(target: Array, indices: Array, values: Any) -> Array:
    total, is_inside = np.array(widen(target)), (indices >= 0) & (indices < len(target))
    terms = np.broadcast_to(widen(values), indices.shape + target.shape[1:])
    np.add.at(total, indices[is_inside].astype(int), terms[is_inside].astype(total.dtype))
    dtype = dtype_of(target)
    return round_once(total, dtype) if dtype and dtype.is_float else total


def _scatter_size(dtype: DType, target: Array, indices: Array, values: Any) -> Array:
    """In whatever order, each of an element's additions may round by as much as all its terms' sizes allow."""
    terms = _add_in_numpy(np.ones(target.shape), indices, 1)
    return np.asarray(_add_in_numpy(abs(target), indices, abs(values)) * terms)


def _scatter_inputs(rng: np.random.Generator) -> Iterator[Case]:
    for dtype, index_type in zip((*FLOATS, lw.i32, lw.i8, lw.u16, lw.u32), INTEGERS, strict=True):
        indices = _wild_indices(rng, index_type, 40)
        yield Case((moderate(rng, dtype, (40,)), indices, moderate(rng, dtype, indices.shape)))
    indices = rng.integers(-1, 10, (6, 4))
    for shape in ((6, 4, 3, 37), (4, 1, 1), ()):
        yield Case((moderate(rng, lw.f32, (37, 6, 9)).T[:, ::-2], indices, moderate(rng, lw.f32, shape)))
    yield from (Case((np.ones(size, np.int32), each, 2)) for size in (0, 9) for each in (indices, indices[:0]))


@routine_op(
    "parallel",
    oracle=_add_in_numpy,
    tolerance=within(ROUNDING, _scatter_size),
    inputs=_scatter_inputs,
    updates=[0],
    cases=[known([1, 2, 3], np.array([2, 0, 2, 3, -1]), [10, 20, 30, 40, 50], [21, 2, 43])],
)
def scatter_add(work: Workspace, target: Part, indices: Part, values: Any) -> Part:
    """Add `values[k]` to `target[indices[k]]` in place, as `np.add.at` does, and return `target`.

    `values` is a number, or broadcasts to `(*indices.shape, *target.shape[1:])`. An index outside
    `0 <= i < len(target)` adds nothing. Floats are added in no fixed order, and narrow types in 32 bits.

    >>> ops.scatter_add(np.zeros(3), np.array([2, 0, 2]), np.array([1.0, 2.0, 4.0]))
    array([2., 0., 5.])
    """
    target = operands.array(work, "target", target, has_axes=True)
    indices = operands.integers(work, "indices", indices)
    work.update("target", target)
    wide, given = target.dtype.widened, scalar_type(values) or operands.array(work, "values", values).dtype
    if target.dtype is bool_ or (given.is_float and not wide.is_float):
        raise ArgumentError(
            f"scatter_add cannot add {given} to a target of {target.dtype}.",
            "pass a target of floats, or one of integers with values that are integers.",
        )
    if not isinstance(values, Part):
        encode_scalar("values", values, wide)
        values = work.fill(work.empty((), wide), values)
    shape = (*indices.shape, *target.shape[1:])
    if values.ndim > len(shape) or any(a not in (1, b) for a, b in zip(values.shape[::-1], shape[::-1], strict=False)):
        raise ArgumentError(
            f"The values of scatter_add have shape {values.shape}, which does not broadcast to {shape}.",
            "pass a number, or a row of `target` for each index.",
        )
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
