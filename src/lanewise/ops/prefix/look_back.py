"""A GPU's scan of long rows in one trip through memory.

Each workgroup scans a tile, and posts its total on a board. The last of each 32 tiles posts their total a level up,
and so on. What comes before a tile is then at most 31 posts of each level, combined in an order that timing cannot
change. A post holds its own "ready" bit, so relaxed atomics are enough.

A workgroup waits only so long for a post, and then gives up. A second kernel, which usually ends at once, completes
the board from the tiles' totals and scans the tiles again. So workgroups may run in any order, even one at a time.
"""

from __future__ import annotations

from typing import Any

from lanewise import lang as lw
from lanewise.backends.interface import Traits
from lanewise.ir.sizes import ceil_power
from lanewise.ops.prefix.scan_steps import (
    LANES,
    chosen,
    load,
    load_runs,
    scan_lanes,
    scan_run,
    shuffled,
    store,
    store_run,
)
from lanewise.runtime.call.workspace import Workspace
from lanewise.runtime.kernels.kernel import library_kernel

WORKGROUP, STEPS = 128, 16
"""A tile has this many vectors of a single array for each of this many invocations."""
_REGISTERS = 96
"""Five tiles then fit a multiprocessor, and some load while the others wait for posts."""
PATIENCE = 2048
"""How many times a post is looked for."""
_READY = 1 << 32
_BITS = 5
"""Of a tile's number, for each level."""


def suits(traits: Traits) -> bool:
    """It needs 64-bit atomics, which WebGPU may lack even where it has such integers."""
    return not traits.serial_workgroups and traits.index_bits == 64


def scan(work: Workspace, fn: Any, identity: Any, x: Any, result: Any, width: int) -> None:
    length, rows = x[0].shape[-1], x[0].size // x[0].shape[-1]
    most = max(STEPS // ceil_power(2 * len(x) - 1), 1)  # A tuple also needs registers for its carries and posts.
    steps = min(most, ceil_power(-(-length // (WORKGROUP * width))))
    tiles = -(-length // (WORKGROUP * width * steps))
    levels = -(-(tiles - 1).bit_length() // _BITS)
    board = gave_up = None
    if levels:
        words = sum(-(-each.itemsize // 4) for each in identity)
        memory = work.zeros(rows * levels * tiles * words + 1, lw.u64)
        board, gave_up = memory[:-1].reshape(rows, levels, tiles, -1), memory[-1:]
    common = fn, identity, x, result, board, gave_up, (levels, steps, width)
    work.launch(_scan_tiles, *common, groups=(tiles, rows), workgroup_size=WORKGROUP)
    if levels:
        work.launch(_recover, *common, groups=min(work.traits.units, tiles * rows), workgroup_size=WORKGROUP)


@lw.func
def _post(board: lw.Value, place: lw.Value, element: lw.Value) -> None:
    """Each 32 bits of the element go in a word of their own."""
    for n in lw.unroll(range(len(element))):
        _post_number(board, place, _words(element[:n]), element[n])


@lw.func
def _words(numbers: lw.Value) -> lw.Value:
    return sum([2 if each.dtype.bits == 64 else 1 for each in numbers])


@lw.func
def _post_number(board: lw.Value, place: lw.Value, word: lw.Value, value: lw.Value) -> None:
    bits = lw.u64(value if value.dtype is lw.bool else lw.bitcast(value, lw.u64 if value.dtype.bits == 64 else lw.u32))
    for k in lw.unroll(range(2 if value.dtype.bits == 64 else 1)):
        lw.atomic_exchange(board, (*place, word + k), _READY | bits >> 32 * k & _READY - 1)


@lw.func
def _look(board: lw.Value, place: lw.Value, identity: lw.Value) -> lw.Value:
    """A post's element, and whether all of it is there yet."""
    looks = [_look_at_number(board, place, _words(identity[:n]), identity[n].dtype) for n in range(len(identity))]
    is_ready = looks[0][1]
    for n in lw.unroll(range(1, len(looks))):
        is_ready = is_ready & looks[n][1]
    return [value for value, _ in looks], is_ready


@lw.func
def _look_at_number(board: lw.Value, place: lw.Value, word: lw.Value, dtype: lw.Value) -> lw.Value:
    low = lw.atomic_or(board, (*place, word), 0)
    if dtype.bits == 64:
        high = lw.atomic_or(board, (*place, word + 1), 0)
        return lw.bitcast(high << 32 | low & _READY - 1, dtype), low & high >= _READY
    return lw.u32(low) != 0 if dtype is lw.bool else lw.bitcast(lw.u32(low), dtype), low >= _READY


@lw.func
def _before(
    fn: lw.Value,
    identity: lw.Value,
    total: lw.Value,
    board: lw.Value,
    gave_up: lw.Value,
    row: lw.Value,
    tile: lw.Value,
    levels: lw.Value,
) -> lw.Value:
    """In the first subgroup, all that comes before a tile with this total. Without `gave_up`, the board is complete."""
    lane, rank = lw.lane_id(), lw.local_id()
    if gave_up is not None and rank == 0:
        _post(board, (row, 0, tile), total)
    looks: lw.Value = ()
    for level in lw.unroll(range(levels)):  # All the first looks are in flight together.
        number, value, is_ready = tile >> _BITS * level, identity, True
        place = row, level, number - number % LANES + lane
        if rank < number % LANES:
            value, is_ready = _look(board, place, identity)
        looks = (*looks, (number, place, value, is_ready))
    before, is_last = identity, True
    for level in lw.unroll(range(levels)):
        number, place, value, is_ready = looks[level]
        if gave_up is not None:
            tries = lw.i32(0)
            while not is_ready and tries < PATIENCE:
                value, is_ready = _look(board, place, identity)
                tries += 1
            if not is_ready:
                lw.atomic_exchange(gave_up, 0, 1)
        upto = scan_lanes(fn, chosen(lane == number % LANES, total, value), LANES)
        earlier = shuffled(upto, number - 1)
        before = chosen(number % LANES == 0, before, fn(earlier, before))
        if gave_up is not None and level + 1 < levels:
            total = shuffled(upto, LANES - 1)
            is_last = is_last & lw.subgroup_all(is_ready) & (number % LANES == LANES - 1)
            if is_last and rank == 0:
                _post(board, (row, level + 1, number // LANES), total)
    return before


@lw.func
def _scan_tile(
    fn: lw.Value,
    identity: lw.Value,
    x: lw.Value,
    result: lw.Value,
    board: lw.Value,
    gave_up: lw.Value,
    shape: lw.Value,
    row: lw.Value,
    tile: lw.Value,
) -> None:
    levels, steps, width = shape
    lane, subgroup, subgroups = lw.lane_id(), lw.local_id() // LANES, WORKGROUP // LANES
    first = ((tile * subgroups + subgroup) * steps * LANES + lane) * width
    runs = load_runs(x, row, first, width, steps, identity)
    scanned: lw.Value = ()
    carry = identity
    for run in runs:
        values, carry = scan_run(fn, carry, run, LANES)
        scanned = (*scanned, values)
    totals = [lw.shared(each.dtype, subgroups, zeroed=False) for each in identity]
    if lane == 0:
        store(totals, subgroup, carry)
    lw.barrier()
    upto = scan_lanes(fn, load(totals, lane % subgroups, identity), subgroups)
    start = chosen(subgroup == 0, identity, shuffled(upto, subgroup - 1))
    if levels:
        before = _before(fn, identity, shuffled(upto, subgroups - 1), board, gave_up, row, tile, levels)
        start = fn([lw.group_broadcast(each) for each in before], start)
    for k in lw.unroll(range(steps)):
        store_run(result, row, first + k * LANES * width, [fn(start, each) for each in scanned[k]])


@library_kernel(registers=_REGISTERS)
def _scan_tiles(
    fn: lw.comptime,
    identity: lw.Value,
    x: lw.Value,
    result: lw.Value,
    board: lw.Value,
    gave_up: lw.Value,
    shape: lw.comptime,
) -> None:
    _scan_tile(fn, identity, x, result, board, gave_up, shape, lw.group_id(1), lw.group_id(0))


@library_kernel
def _recover(
    fn: lw.comptime,
    identity: lw.Value,
    x: lw.Value,
    result: lw.Value,
    board: lw.Value,
    gave_up: lw.Value,
    shape: lw.comptime,
) -> None:
    """Every workgroup completes the whole board, so that none depends on another."""
    if gave_up[0] == 0:
        return
    rows, tiles = board.shape[0], board.shape[2]
    for level in lw.unroll(range(shape[0] - 1)):
        count = tiles >> _BITS * (level + 1)
        for base in range(0, rows * count, WORKGROUP // LANES):
            row, number = divmod(min(base + lw.local_id() // LANES, rows * count - 1), count)
            upto = scan_lanes(fn, _look(board, (row, level, number * LANES + lw.lane_id()), identity)[0], LANES)
            if lw.lane_id() == LANES - 1:
                _post(board, (row, level + 1, number), upto)
        lw.barrier()
    for k in range(lw.group_id(), rows * tiles, lw.group_count()):
        _scan_tile(fn, identity, x, result, board, None, shape, *divmod(k, tiles))
