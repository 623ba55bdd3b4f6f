"""`compact` and `nonzero`: count what each chunk keeps, turn the counts into offsets, and write each chunk there."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from math import nan
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.errors import ArgumentError
from lanewise.ir.types import FLOATS, INTEGERS, bool_
from lanewise.ops.catalog.definition import routine_op
from lanewise.ops.catalog.entries import Case, known
from lanewise.ops.catalog.inputs import random_values
from lanewise.ops.catalog.oracles import widen
from lanewise.ops.catalog.row_inputs import samples, with_margin
from lanewise.ops.common import operands
from lanewise.ops.prefix.counts import alone, exclusive_scan
from lanewise.runtime.call.workspace import WorkArray, Workspace
from lanewise.runtime.kernels.kernel import library_kernel

_LANES = lw.SUBGROUP_SIZE
_EACH, _WORKGROUP = 16, 128
"""On a GPU a chunk is a subgroup's, with this many elements for each lane."""
_EACH_IN_SHADERS = 4
"""WebGPU's compilers are slow over long code."""
_SERIAL_CHUNK = 1 << 13


@lw.func
def _chunk_number() -> lw.Value:
    return lw.group_id() if lw.workgroup_size() == _LANES else lw.global_id() // _LANES


@library_kernel
def _count(mask: lw.Value, counts: lw.Value, chunk: lw.comptime, width: lw.comptime) -> None:
    number, count = _chunk_number(), lw.i32(0)
    for k in range(0, chunk, _LANES * width):
        count += sum(lw.i32(lw.load(mask, number * chunk + k + lw.lane_id() * width, width, fill=mask.dtype(0)) != 0))
    count = lw.subgroup_sum(count)
    if lw.lane_id() == 0 and number < len(counts):
        counts[number] = count


@lw.func
def _emit(results: lw.Value, shape: lw.Value, place: lw.Value, item: lw.Value) -> None:
    """With several results, the item is a position in `shape`."""
    for axis in lw.unroll(range(len(results) - 1, 0, -1)):
        item, results[axis][place] = divmod(item, shape[axis])
    results[0][place] = item


@library_kernel(workgroup_size=1)
def _write_in_turn(
    mask: lw.Value, x: lw.Value, offsets: lw.Value, results: lw.Value, shape: lw.Value, chunk: lw.comptime
) -> None:
    """An element that is not kept is written too, and then written over, so no branch depends on the mask."""
    alone()
    place, end = lw.index(offsets[lw.group_id()]), lw.index(offsets[lw.group_id() + 1])
    for i in range(lw.group_id() * chunk, min((lw.group_id() + 1) * chunk, len(mask))):
        if place >= end:
            break
        _emit(results, shape, place, i if x is None else x[i])
        place += mask[i] != 0


@library_kernel(workgroup_size=_WORKGROUP)
def _write_together(
    mask: lw.Value, x: lw.Value, offsets: lw.Value, results: lw.Value, shape: lw.Value, chunk: lw.comptime
) -> None:
    """Lanes take neighbouring elements, so that those they keep are neighbours too."""
    number = _chunk_number()
    first = number * chunk + lw.lane_id()
    flags = [lw.load(mask, first + k, fill=mask.dtype(0)) for k in range(0, chunk, _LANES)]
    items = [first + k if x is None else lw.load(x, first + k, fill=x.dtype(0)) for k in range(0, chunk, _LANES)]
    place, below = lw.index(lw.load(offsets, number, fill=0)), (lw.u32(1) << lw.lane_id()) - 1
    for flag, item in zip(flags, items, strict=True):
        kept = lw.subgroup_ballot(flag != 0)
        if flag != 0:
            _emit(results, shape, place + lw.index(lw.popcount(kept & below)), item)
        place += lw.index(lw.popcount(kept))


def _keep(
    work: Workspace, mask: WorkArray, x: WorkArray | None, allocate: Callable[[int], list[WorkArray]]
) -> list[WorkArray]:
    """The elements or short rows of `x`, or else the positions, where `mask` is not 0. `allocate` is told how many."""
    shape, mask, is_serial = mask.shape, mask.reshape(-1), work.traits.serial_workgroups
    each = _EACH if work.traits.index_bits == 64 else _EACH_IN_SHADERS
    chunk, width, size = (_SERIAL_CHUNK, 1, _LANES) if is_serial else (_LANES * each, each, _WORKGROUP)
    counts = work.empty(-(-mask.size // chunk), lw.i32)
    groups = -(-counts.size * _LANES // size)
    work.launch(_count, mask, counts, chunk, width, groups=groups, workgroup_size=size)
    offsets = exclusive_scan(work, counts)
    results = allocate(int(offsets[-1]))
    write = _write_in_turn if is_serial else _write_together
    if x is not None and x.ndim == 2:
        for column in range(x.shape[1]):
            work.launch(write, mask, x[:, column], offsets, (results[0][:, column],), (), chunk, groups=groups)
    else:
        work.launch(write, mask, x, offsets, tuple(results), shape if len(results) > 1 else (), chunk, groups=groups)
    return results


@library_kernel
def _take_rows(x: lw.Value, rows: lw.Value, result: lw.Value) -> None:
    row, column = divmod(lw.global_id(), x.shape[1])
    result[row, column] = x[rows[row], column]


def _compact_inputs(rng: np.random.Generator) -> Iterator[Case]:
    for k, (label, x, _) in enumerate(samples(rng, (lw.f32, lw.bf16, lw.u8, lw.i64), random_values)):
        mask = rng.random(x.shape[: 1 if k % 5 == 0 else None]) < rng.choice([0.01, 0.5, 0.99])
        yield Case((x, mask), out=with_margin if k % 4 == 0 else None, label=label)


@routine_op(
    "parallel",
    on_complex="take",
    oracle=lambda x, mask: x[mask],
    inputs=_compact_inputs,
    cases=[
        known([1, nan, -0.0, 4], np.array([False, True, True, False]), [nan, -0.0]),
        known([[1, 2], [3, 4]], np.array([False, True]), [[3, 4]]),
    ],
)
def compact(work: Workspace, x: WorkArray, mask: WorkArray) -> WorkArray:
    """NumPy's `x[mask]`: the elements where a bool array is true, in row-major order.

    A mask with the shape of only the first axes of `x` keeps whole rows. The call waits for the number kept.

    >>> x = np.array([3, -1, 4, -5])
    >>> ops.compact(x, x > 0)
    array([3, 4])
    """
    x, mask = operands.array(work, "x", x), operands.array(work, "mask", mask)
    mask = operands.unless_empty_list(work, mask, bool_)
    if mask.dtype is not bool_ or mask.shape != x.shape[: mask.ndim]:
        raise ArgumentError(
            f"The mask of compact is {mask.dtype}{list(mask.shape)}, and `x` has shape {x.shape}.",
            "pass bools in the shape of `x`, or of its first axes.",
        )
    if mask.ndim == x.ndim:
        return _keep(work, mask, x.reshape(-1), lambda count: [work.result(count, x.dtype)])[0]
    row = x.shape[mask.ndim :]
    if 0 < (width := math.prod(row)) * x.dtype.itemsize < work.long.itemsize:  # Their numbers would take more room.
        made: list[WorkArray] = []

        def allocate(count: int) -> list[WorkArray]:
            made.append(work.result((count, *row), x.dtype))
            return [made[0].reshape(count, width)]

        _keep(work, mask, x.reshape(mask.size, width), allocate)
        return made[0]
    (rows,) = _keep(work, mask, None, lambda count: [work.empty(count, work.long)])
    result = work.result((rows.size, *row), x.dtype)
    if result.size:
        work.launch(_take_rows, x.reshape(mask.size, -1), rows, result.reshape(rows.size, -1), grid=result.size)
    return result


def _nonzero_inputs(rng: np.random.Generator) -> Iterator[Case]:
    for label, x, _ in samples(rng, (*FLOATS, bool_, *INTEGERS[::3])):
        if x.flags.writeable:
            x[rng.random(x.shape) < rng.choice([0.01, 0.5, 0.99])] = 0
        yield Case((x,), label=label)


def _positions(*axes: Any) -> tuple[Any, ...]:
    return tuple(np.array(each, np.int64) for each in axes)


@routine_op(
    "parallel",
    oracle=lambda x: np.nonzero(widen(x)),
    inputs=_nonzero_inputs,
    cases=[Case((np.array([[0, nan, -0.0], [2, 0, -1]], np.float32),), _positions([0, 1, 1], [1, 0, 2]))],
)
def nonzero(work: Workspace, x: WorkArray) -> tuple[WorkArray, ...]:
    """The positions of the elements that are not 0, in row-major order, as a tuple with an i64 array for each axis.

    >>> ops.nonzero(np.array([[0, 7], [8, 0]]))
    (array([0, 1]), array([1, 0]))
    """
    x = operands.array(work, "x", x, has_axes=True)
    return tuple(_keep(work, x, None, lambda count: work.results(*[(count, work.long)] * x.ndim)))
