"""A sum for each segment of a run of terms, however unequal the segments' lengths, in a fixed order.

The terms and the segments' ends are merged into one sequence, where term k of segment s stands at k + s, and that is
cut into equal tiles. A tile sums the segments that end in it. The first of them may have begun earlier, so its sum
is only a *head*, and the terms after the last are a *tail*. A last kernel adds the tails to the heads.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.runtime.call.workspace import WorkArray, Workspace
from lanewise.runtime.kernels.kernel import Kernel, library_kernel
from lanewise.templates.compensation import add_compensated

LANES = lw.SUBGROUP_SIZE
WORKGROUP, EACH = 256, 8
"""A GPU's tile of single numbers has this many for each of this many invocations."""
SERIAL_TILE, WIDE_TILE = 4096, 256


class SerialTiles(NamedTuple):
    """What a CPU runs in place of `_sum_in_turn`, for terms that have a better way. It checks the offsets too."""

    kernel: Kernel
    size: int


def sum_segments(
    work: Workspace,
    term: Any,
    operands: Any,
    count: int,
    offsets: WorkArray,
    result: WorkArray,
    from_zero: bool,
    serial: SerialTiles | None = None,
) -> WorkArray:
    """Fill `result`, which has one or two axes, and give two flags: for bad offsets, and for a bad term.

    `term(operands, k, column, dtype)` gives term k of `count`, and whether it is bad. `column` is () or one index.
    """
    traits, segments, faults = work.traits, len(result), work.zeros(2, lw.u32)
    is_wide, wide = result.ndim > 1, result.dtype.widened
    is_shared = not is_wide and not traits.serial_workgroups
    size = min(WORKGROUP, traits.largest_workgroup)
    each = min(EACH, traits.shared_bytes // (2 * size * wide.itemsize))
    serial = None if is_wide or is_shared else serial
    tile = size * each if is_shared else WIDE_TILE if is_wide else serial.size if serial else SERIAL_TILE
    tiles = -(-(count + segments) // tile)
    firsts, ends = work.empty(tiles + 1, work.long), work.empty((2, tiles, *result.shape[1:]), wide)
    if serial is None:
        work.launch(check_offsets, offsets, count, from_zero, faults, grid=offsets.size)
    work.launch(_find_tiles, offsets, firsts, tile, grid=tiles + 1)
    common = offsets, firsts, faults[:1], ends, result, tile
    summed = term, operands, faults[1:], *common
    if is_wide:
        work.launch(_sum_columns, *summed, grid=(result.shape[1], tiles))
        work.launch(_join, *common, False, grid=(result.shape[1], tiles))
    elif is_shared:
        work.launch(_sum_together, *summed, groups=tiles, workgroup_size=size)
        work.launch(_join, *common, True, groups=-(-tiles * LANES // size), workgroup_size=size)
    else:
        work.launch(serial.kernel if serial else _sum_in_turn, *summed, groups=tiles)
        work.launch(_join, *common, False, grid=tiles)
    return faults


@library_kernel
def check_offsets(offsets: lw.Value, count: lw.Value, from_zero: lw.comptime, faults: lw.Value) -> None:
    """An invocation for each offset sets the first flag unless they rise from 0, or from later, to at most `count`."""
    i = lw.global_id()
    offset = offsets[i]
    if (offset < lw.load(offsets, i - 1, fill=0)) | (offset > count) | (from_zero & (i == 0) & (offset != 0)):
        lw.atomic_exchange(faults, 0, 1)


@library_kernel
def _find_tiles(offsets: lw.Value, firsts: lw.Value, tile: lw.comptime) -> None:
    """How many segments end before each tile."""
    low, high = 0, len(offsets) - 1
    while low < high:
        middle = (low + high) // 2
        if lw.index(offsets[middle + 1]) + middle < lw.global_id() * tile:
            low = middle + 1
        else:
            high = middle
    firsts[lw.global_id()] = low


@lw.func
def tile_bounds(offsets: lw.Value, firsts: lw.Value, number: lw.Value, tile: lw.Value) -> lw.Value:
    """A tile's first segment, the one that its tail belongs to, and the range of its terms."""
    first, last = lw.index(firsts[number]), lw.index(firsts[number + 1])
    return first, last, number * tile - first, min((number + 1) * tile - last, lw.index(offsets[len(offsets) - 1]))


@lw.func
def _place(result: lw.Value) -> lw.Value:
    """This invocation's tile, and its column as a tuple of no index or one."""
    return (lw.global_id(), ()) if result.ndim == 1 else (lw.global_id(1), (lw.global_id(0),))


@lw.func
def _deliver(
    ends: lw.Value,
    result: lw.Value,
    number: lw.Value,
    span: lw.Value,
    segment: lw.Value,
    column: lw.Value,
    total: lw.Value,
) -> None:
    first, last = span
    if segment == last:
        lw.store(ends, (1, number, *column), total)
    elif segment == first:
        lw.store(ends, (0, number, *column), total)
    else:
        lw.store(result, (segment, *column), total)


@library_kernel
def _sum_columns(
    term: lw.comptime,
    operands: lw.Value,
    bad_term: lw.Value,
    offsets: lw.Value,
    firsts: lw.Value,
    bad_offsets: lw.Value,
    ends: lw.Value,
    result: lw.Value,
    tile: lw.comptime,
) -> None:
    """An invocation for each column goes through the tile."""
    if bad_offsets[0]:
        return
    number, column = _place(result)
    first, last, start, stop = tile_bounds(offsets, firsts, number, tile)
    start, is_bad = max(start, lw.index(offsets[first])), False
    for segment in range(first, last + 1):
        total, end = ends.dtype(0), stop if segment == last else lw.index(offsets[segment + 1])
        for k in range(start, end):
            value, is_wrong = term(operands, k, column, ends.dtype)
            total, is_bad = total + value, is_bad | is_wrong
        _deliver(ends, result, number, (first, last), segment, column, total)
        start = end
    if is_bad:
        lw.atomic_exchange(bad_term, 0, 1)


@library_kernel(workgroup_size=LANES)
def _sum_in_turn(
    term: lw.comptime,
    operands: lw.Value,
    bad_term: lw.Value,
    offsets: lw.Value,
    firsts: lw.Value,
    bad_offsets: lw.Value,
    ends: lw.Value,
    result: lw.Value,
    tile: lw.comptime,
) -> None:
    """A CPU finds the terms in whole vectors, and then sums a segment at a time: one masked vector for most."""
    if bad_offsets[0]:
        return
    dtype, lane, is_bad = ends.dtype, lw.lane_id(), False
    first, last, start, stop = tile_bounds(offsets, firsts, lw.group_id(), tile)
    terms = lw.shared(dtype, tile + LANES, zeroed=False)
    whole = stop - max(stop - start, 0) % LANES
    for base in range(start, whole, LANES):
        terms[base - start + lane], is_wrong = term(operands, base + lane, (), dtype)
        is_bad |= is_wrong
    if whole + lane < stop:
        terms[whole - start + lane], is_wrong = term(operands, whole + lane, (), dtype)
        is_bad |= is_wrong
    lw.barrier()
    at = max(lw.index(offsets[first]) - start, 0)
    for segment in range(first, last + 1):
        total, end = dtype(0), (stop if segment == last else lw.index(offsets[segment + 1])) - start
        while at + LANES < end:
            total += terms[at + lane]
            at += LANES
        # A branch here would often be mispredicted, and 64-bit lanes would fill twice the registers.
        rest = terms[at + lane]
        total += rest if lw.i32(lane) < lw.i32(max(end - at, 0)) else dtype(0)
        total, at = lw.subgroup_sum(total), end
        if lane == 0:
            _deliver(ends, result, lw.group_id(), (first, last), segment, (), total)
    if is_bad:
        lw.atomic_exchange(bad_term, 0, 1)


@library_kernel
def _sum_together(
    term: lw.comptime,
    operands: lw.Value,
    bad_term: lw.Value,
    offsets: lw.Value,
    firsts: lw.Value,
    bad_offsets: lw.Value,
    ends: lw.Value,
    result: lw.Value,
    tile: lw.comptime,
) -> None:
    """All load the terms, and then each sums a segment. The sum of each 32 terms is kept too, for the long ones."""
    if bad_offsets[0]:
        return
    dtype, size, rank = ends.dtype, lw.workgroup_size(), lw.local_id()
    first, last, start, stop = tile_bounds(offsets, firsts, lw.group_id(), tile)
    terms, blocks = lw.shared(dtype, tile, zeroed=False), lw.shared(dtype, tile // LANES, zeroed=False)
    if start < stop:
        # Reading the last term again in place of a test keeps all the loads in flight together.
        loaded = [term(operands, min(start + k + rank, stop - 1), (), dtype) for k in range(0, tile, size)]
        for k in lw.unroll(range(tile // size)):
            terms[k * size + rank] = loaded[k][0]
        if sum([is_wrong for _, is_wrong in loaded]):
            lw.atomic_exchange(bad_term, 0, 1)
        lw.barrier()
        for block in range(rank, tile // LANES, size):  # Each starts in another bank.
            blocks[block] = sum([terms[block * LANES + (k + block) % LANES] for k in range(LANES)])
        lw.barrier()
    for segment in range(first + rank, last + 1, size):
        at = lw.i32(max(lw.index(offsets[segment]), start) - start)
        end = lw.i32(max(stop, start) - start if segment == last else lw.index(offsets[segment + 1]) - start)
        total = dtype(0)
        while at < end:
            is_block = (at % LANES == 0) & (at + LANES <= end)
            total += blocks[at // LANES] if is_block else terms[at]
            at += LANES if is_block else 1
        _deliver(ends, result, lw.group_id(), (first, last), segment, (), total)


@library_kernel
def _join(
    offsets: lw.Value,
    firsts: lw.Value,
    bad_offsets: lw.Value,
    ends: lw.Value,
    result: lw.Value,
    tile: lw.comptime,
    by_subgroups: lw.comptime,
) -> None:
    if bad_offsets[0]:
        return
    number, column = (lw.global_id() // LANES, ()) if by_subgroups else _place(result)
    member, team = (lw.lane_id(), LANES) if by_subgroups else (0, 1)
    segment, total = lw.index(lw.load(firsts, number, fill=0)), ends.dtype(0)
    has_head = segment < lw.load(firsts, number + 1, fill=0)
    if has_head:
        lost = total
        for earlier in range((lw.index(offsets[segment]) + segment) // tile + member, number, team):
            total, lost = add_compensated(total, lost, lw.load(ends, (1, earlier, *column)))
    if by_subgroups:
        total = lw.subgroup_sum(total)
    if has_head and member == 0:
        lw.store(result, (segment, *column), total + lw.load(ends, (0, number, *column)))
