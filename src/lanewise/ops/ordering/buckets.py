"""How a CPU sorts wide values: from the top digit down, so that all but the first pass stay in a core's cache.

A sample of a long row gives each element one of `RADIX` buckets of about equal size, and one radix pass moves it there.
A *piece* is a bucket or a whole row. One core spreads it over about as many bins as it has elements, evenly from its
least key to its greatest, and does the same again to each crowded bin. An insertion sort then has little left to move.
Every step is stable.
"""

from __future__ import annotations

from typing import Any

from lanewise import lang as lw
from lanewise.ir import SUBGROUP_SIZE
from lanewise.ops.ordering.keys import key_of
from lanewise.ops.ordering.radix import DIGIT_BITS, RADIX
from lanewise.runtime.kernels.kernel import library_kernel

LANES = SUBGROUP_SIZE
_SAMPLE_BITS, _CELL_BITS = 12, 11
SAMPLES, CELLS = 1 << _SAMPLE_BITS, 1 << _CELL_BITS
_BIN_BITS = 13
_LONGEST_FINE, _COARSE_BITS = 2 << _BIN_BITS, 6
"""Longer stretches would have several elements in every bin, which are slower to insert than to spread again."""
_CROWD = 24
"""A bin with more elements is spread again."""


@lw.func
def _fraction(key: Any, low: Any, high: Any) -> Any:
    """How far a key is above `low`, as a u32 in which `high` has the top bit set."""
    return lw.u32((lw.clamp(key, low, high) - low) << lw.clz(high - low | 1) >> key.dtype.bits - 32)


@library_kernel(workgroup_size=LANES)
def survey(x: Any, limits: Any, cells: Any, order: lw.comptime) -> None:
    """Finds the least and greatest keys of each row's sample, and cuts that range into equal cells.

    A cell's high half counts the samples before it, and its low half those in it.
    """
    row, lane, step = lw.group_id(), lw.lane_id(), x.shape[1] // SAMPLES
    keys, counts = lw.shared(order.key, SAMPLES, zeroed=False), lw.shared(lw.u32, CELLS)
    low, high = order.key(order.key.max), order.key(0)
    for k in range(lane, SAMPLES, LANES):
        jitter = lw.index(lw.u32(k) * 0x9E37_79B1) * step >> 32  # Data may have a period of its own.
        keys[k] = key = key_of(x[row, k * step + jitter], order)
        low, high = min(low, key), max(high, key)
    low, high = lw.group_min(low), lw.group_max(high)
    for k in range(lane, SAMPLES, LANES):
        lw.atomic_add(counts, _fraction(keys[k], low, high) >> 32 - _CELL_BITS, 1)
    lw.barrier()
    before = lw.u32(0)
    for first in range(0, CELLS, LANES):
        own = counts[first + lane]
        cells[row, first + lane] = (before + lw.group_scan(own) - own) << 16 | own
        before += lw.group_sum(own)
    if lane == 0:
        limits[row, 0], limits[row, 1] = low, high


@library_kernel
def choose_buckets(x: Any, limits: Any, cells: Any, buckets: Any, order: lw.comptime) -> None:
    """Pick each element's bucket by its rank in the sample, which is taken to rise evenly across a cell."""
    place, row = lw.global_id(), lw.global_id(1)
    fraction = _fraction(key_of(x[row, place], order), limits[row, 0], limits[row, 1])
    cell = cells[row, fraction >> 32 - _CELL_BITS]
    rank = (cell & 0xFFFF_0000) + (cell & 0xFFFF) * (fraction >> 16 - _CELL_BITS & 0xFFFF)
    buckets[row, place] = lw.u8(rank >> 16 + _SAMPLE_BITS - DIGIT_BITS)


@library_kernel(workgroup_size=RADIX)
def find_stops(counts: Any, stops: Any, length: Any) -> None:
    """Where each bucket ends among the elements of all the rows, from the radix pass's counts."""
    row, bucket = lw.group_id(), lw.local_id()
    stops[row * RADIX + bucket] = row * length + lw.group_scan(lw.index(counts[row, bucket, counts.shape[2] - 1]))


@lw.func
def _set_aside(values: Any, first: Any, spare: Any, room: Any, count: Any, order: Any) -> Any:
    """Copy elements to the spare memory, and give their least and greatest keys."""
    low, high = order.key(order.key.max), order.key(0)
    for k in range(lw.lane_id(), count, LANES):
        spare[room + k] = bits = values[first + k]
        low, high = min(low, key_of(bits, order)), max(high, key_of(bits, order))
    return lw.group_min(low), lw.group_max(high)


@lw.func
def _bin(bits: Any, low: Any, shift: Any, order: Any) -> Any:
    """The masks change nothing, but they save tests."""
    return lw.i32(key_of(bits, order) - low >> (shift & order.key.bits - 1)) & (1 << _BIN_BITS) - 1


@lw.func
def _count(spare: Any, room: Any, count: Any, ends: Any, bins: Any, low: Any, shift: Any, order: Any) -> Any:
    """Set each bin's end to where it starts, and give the most elements that one has."""
    lane = lw.lane_id()
    for first in range(0, bins, LANES):
        ends[first + lane] = 0
    lw.barrier()
    for k in range(lane, count, LANES):
        lw.atomic_add(ends, _bin(spare[room + k], low, shift, order), 1)
    lw.barrier()
    before, most = lw.i32(0), lw.i32(0)
    for first in range(0, bins, LANES):
        own = ends[first + lane]
        ends[first + lane] = before + lw.group_scan(own) - own
        before, most = before + lw.group_sum(own), max(most, own)
    return lw.group_max(most)


@lw.func
def _spread(
    values: Any, first: Any, spare: Any, room: Any, count: Any, ends: Any, low: Any, shift: Any, order: Any
) -> None:
    lane, bins = lw.lane_id(), lw.shared(lw.i32, LANES, zeroed=False)
    for base in range(0, count, LANES):
        bins[lane] = _bin(spare[room + base + lane] if base + lane < count else spare.dtype(0), low, shift, order)
        lw.barrier()
        if lane == 0:
            for k in range(min(count - base, LANES)):
                own = bins[k] & (1 << _BIN_BITS) - 1
                end = ends[own]
                ends[own] = end + 1
                values[first + end] = spare[room + base + k]
        lw.barrier()


@lw.func
def _push_crowded(spare: Any, top: Any, offset: Any, ends: Any, bins: Any) -> Any:
    """Put the place and size of each crowded bin on the stack, and give its new top."""
    for first in range(0, bins, LANES):
        start = lw.load(ends, first + lw.lane_id() - 1, fill=0)
        size = ends[first + lw.lane_id()] - start
        if lw.group_max(size) > _CROWD:
            pushed = lw.i32(2 if size > _CROWD else 0)
            at = top - lw.group_scan(pushed)
            if pushed:
                spare[at], spare[at + 1] = spare.dtype(offset + start), spare.dtype(size)
            top -= lw.group_sum(pushed)
    return top


@lw.func
def _insertion_sort(values: Any, start: Any, stop: Any, order: Any) -> None:
    greatest = order.key(0)
    for place in range(start, stop):
        bits = values[place]
        key = key_of(bits, order)
        if key < greatest:
            hole, earlier = place, values[place - 1]
            while True:
                values[hole] = earlier
                hole -= 1
                if hole == start:
                    break
                earlier = values[hole - 1]
                if key_of(earlier, order) <= key:
                    break
            values[hole] = bits
        greatest = max(greatest, key)


@library_kernel(workgroup_size=LANES)
def sort_pieces(values: Any, spare: Any, stops: Any, length: Any, pieces: Any, batch: Any, order: lw.comptime) -> None:
    """A workgroup sorts `batch` pieces in place. They end at `stops`, or without that are all of one length.

    All of its pieces use the same start of its part of `spare`, which so stays in the cache. The stack of crowded bins
    grows down from a piece's length. It takes less room than those bins would, so it never meets the one in hand.
    """
    ends, first_piece = lw.shared(lw.i32, 1 << _BIN_BITS, zeroed=False), lw.group_id() * batch
    start = room = first_piece * length if stops is None else lw.index(lw.load(stops, first_piece - 1, fill=0))
    for piece in range(first_piece, min(first_piece + batch, pieces)):
        stop = start + length if stops is None else lw.index(stops[piece])
        offset, count, is_mixed = 0, stop - start, False
        top = bottom = room + count
        while True:
            low, high = _set_aside(values, start + offset, spare, room, count, order)
            if low < high:
                # A whole row's keys may be anything but even: those of floats are bunched by their exponents.
                is_coarse = count > _LONGEST_FINE and (is_mixed or stops is not None)
                bin_bits = _COARSE_BITS if is_coarse else min(33 - lw.clz(lw.i32(count)), _BIN_BITS)
                shift = max(order.key.bits - lw.i32(lw.clz(high - low)) - bin_bits, 0)
                bins, is_mixed = lw.index(high - low >> order.key(shift)) + 1, True
                most = _count(spare, room, count, ends, bins, low, order.key(shift), order)
                _spread(values, start + offset, spare, room, count, ends, low, order.key(shift), order)
                if most > _CROWD and shift > 0:
                    top = _push_crowded(spare, top, offset, ends, bins)
            lw.barrier()
            if top == bottom:
                break
            offset, count = (lw.index(lw.group_broadcast(spare[top + k])) for k in range(2))
            top += 2
            lw.barrier()
        if is_mixed and lw.lane_id() == 0:
            _insertion_sort(values, start, stop, order)
        start = stop
