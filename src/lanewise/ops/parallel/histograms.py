"""`bincount`: workgroups count in shared memory where the bins fit, and add their counts to the result."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from lanewise import lang as lw
from lanewise.errors import ArgumentError
from lanewise.ir.types import INTEGERS, bool_
from lanewise.ops.catalog.definition import routine_op
from lanewise.ops.catalog.entries import Case, known
from lanewise.ops.catalog.row_inputs import with_margin
from lanewise.ops.common import operands
from lanewise.runtime.call.workspace import WorkArray, Workspace
from lanewise.runtime.kernels.kernel import library_kernel

_LANES = lw.SUBGROUP_SIZE
_WORKGROUP, _GROUPS_PER_UNIT = 512, 4
_COUNTERS, _SERIAL_COUNTERS = 1 << 13, 1 << 15
"""How many a workgroup keeps. On a GPU, few bins are kept once for each lane, so that no two lanes share a bank."""
_LEAST_SHARE, _MOST_SHARE = 1 << 16, 1 << 30
"""Of the elements, for a workgroup: enough to pay for its counters, and too few to overflow them."""


@lw.func
def _share(x: lw.Value, width: lw.Value) -> lw.Value:
    """This workgroup's part of the array, as a start, a stop and a step."""
    step = lw.workgroup_size() * width
    size = -(-len(x) // (lw.group_count() * step)) * step
    return lw.group_id() * size, min((lw.group_id() + 1) * size, len(x)), step


@library_kernel
def _find_extremes(x: lw.Value, extremes: lw.Value, width: lw.comptime) -> None:
    start, stop, step = _share(x, width)
    least = most = extremes.dtype(0)
    for base in range(start, stop, step):
        for value in lw.load(x, base + lw.local_id() * width, width, fill=0):
            least, most = min(least, value), max(most, value)
    least, most = lw.group_min(least), lw.group_max(most)
    if lw.local_id() == 0:
        lw.store(extremes, (lw.group_id(), 0), lw.vector(least, most))


@lw.func
def _tally(counts: lw.Value, value: lw.Value, copies: lw.Value) -> None:
    place = lw.i32(value) if value.dtype is lw.bool else value
    lw.atomic_add(counts, place if copies == 1 else lw.i32(place) * copies + lw.i32(lw.lane_id() % copies), 1)


@library_kernel
def _count(x: lw.Value, counts: lw.Value, bins: lw.comptime, copies: lw.comptime, width: lw.comptime) -> None:
    """With 0 `bins`, nothing is kept in shared memory."""
    own = lw.shared(lw.u32, bins * copies) if bins else counts
    start, stop, step = _share(x, width)
    whole = stop - max(stop - start, 0) % step
    for base in range(start, whole, step):
        for value in lw.load(x, base + lw.local_id() * width, width):
            _tally(own, value, copies)
    for i in range(whole + lw.local_id(), stop, lw.workgroup_size()):
        _tally(own, x[i], copies)
    if bins:
        lw.barrier()
        for k in range(lw.local_id(), min(bins, len(counts)), lw.workgroup_size()):
            count = lw.u32(0)
            for copy in range(copies):
                count += own[k * copies + (k + copy) % copies]
            if count:
                lw.atomic_add(counts, k, counts.dtype(count))


def _shape(work: Workspace, x: WorkArray) -> tuple[int, dict[str, int]]:
    """How many elements an invocation loads at once, and the launch's size."""
    traits = work.traits
    groups = max(min(-(-x.size // _LEAST_SHARE), traits.units * _GROUPS_PER_UNIT), -(-x.size // _MOST_SHARE))
    size = _LANES if traits.serial_workgroups else min(_WORKGROUP, traits.largest_workgroup)
    return max(traits.vector_bytes // x.dtype.itemsize, 1), {"groups": groups, "workgroup_size": size}


def _counted(work: Workspace, x: WorkArray, length: int) -> WorkArray:
    traits, (width, launch) = work.traits, _shape(work, x)
    room = min(_SERIAL_COUNTERS if traits.serial_workgroups else _COUNTERS, traits.shared_bytes // 4)
    bins = max(1 << (length - 1).bit_length(), 256)
    copies = 1 if traits.serial_workgroups else min(max(room // bins, 1), _LANES)
    counts = work.zeros(length, lw.i64 if traits.index_bits == 64 else lw.i32)
    work.launch(_count, x, counts, bins if bins <= room else 0, copies, width, **launch)
    return counts


def _require_natural(least: int) -> None:
    if least < 0:
        raise ArgumentError(f"The argument `x` of bincount holds {least}.", "pass integers that are not negative.")


def _inputs(rng: np.random.Generator) -> Iterator[Case]:
    for dtype, top in zip(INTEGERS, (100, 300, 5000, 70000, 255, 65535, 2, 9000), strict=True):
        x = rng.integers(min(top, int(dtype.max)) + 1, size=20011).astype(dtype.numpy)
        yield Case((x,), kwargs={"minlength": int(rng.choice([0, 400]))})
    x = rng.integers(7, size=140000, dtype=np.uint8)
    yield from (Case((each,), out=with_margin) for each in (x, x[1:999], x[::-3], x > 2, x[:0]))


@routine_op(
    "parallel",
    oracle=lambda x, minlength=0: np.bincount(x.astype(np.int64), minlength=minlength),
    inputs=_inputs,
    cases=[
        known(np.array([3, 1, 3], np.uint8), np.array([0, 1, 0, 2], np.int64)),
        known(np.array([1], np.int32), np.array([0, 1, 0], np.int64), minlength=3),
    ],
)
def bincount(work: Workspace, x: WorkArray, minlength: int = 0) -> WorkArray:
    """How often each of 0, 1, ... `max(x)` occurs in a 1-D array of integers, as i64, padded to `minlength`.

    A negative element is refused. The call waits for the largest element.

    >>> ops.bincount(np.array([2, 0, 2]), minlength=4)
    array([1, 0, 2, 0])
    """
    x, minlength = operands.array(work, "x", x, ndim=1), operands.count(work, "minlength", minlength)
    if x.dtype is not bool_:
        x = operands.integers(work, "x", x)
    if x.dtype.itemsize == 1:  # The counts of all bytes tell the extremes, which saves a trip through memory.
        counts = _counted(work, x if x.dtype is bool_ else x.reinterpreted(lw.u8), 256)
        found = np.flatnonzero(counts.numpy()).astype(np.uint8).view(np.int8 if x.dtype is lw.i8 else np.uint8)
    else:
        width, launch = _shape(work, x)
        extremes = work.empty((launch["groups"], 2), x.dtype.widened)
        work.launch(_find_extremes, x, extremes, width, **launch)
        counts, found = None, extremes.numpy()
    _require_natural(int(found.min(initial=0)))
    length = int(found.max()) + 1 if found.size else 0
    if max(length, minlength) > 1 << 40:
        raise ArgumentError(f"bincount would give {max(length, minlength):,} counts.", "pass smaller integers.")
    counts = _counted(work, x, length) if counts is None else counts
    if counts.dtype is work.long and length >= minlength:
        return counts[:length]
    result = work.fill(work.result(max(length, minlength), work.long), 0)
    work.copy(counts, result[:length])
    return result
