"""One pass of a radix sort, which moves each row's elements into the order of one digit and keeps that of ties.

A row is cut into chunks, one for each workgroup. Three launches count the digits in batches of chunks, add up the
counts, and move the elements, so no workgroup waits for another. A row of one chunk needs the last launch alone.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.backends.interface import Traits
from lanewise.ir import SUBGROUP_SIZE, DType
from lanewise.ops.ordering.keys import Order, key_of
from lanewise.runtime.kernels.kernel import library_kernel
from lanewise.templates.batches import leading

DIGIT_BITS = 8
RADIX = 1 << DIGIT_BITS
"""Also the size of a GPU's workgroup, in which invocation d keeps the books of digit d."""

_SUBGROUPS = RADIX // SUBGROUP_SIZE
_MOST_ITEMS, _STAGED_BYTES = 16, 32 << 10
_BATCHES_PER_UNIT, _LONGEST_BATCH = 32, 1 << 30
_SERIAL_BATCHES_PER_UNIT, _SHORTEST_SERIAL_CHUNK = 4, 1 << 14
_SHORTEST_CHUNK = 4096
"""So that the counts take less room than the elements."""


class Pass(NamedTuple):
    order: Order
    position: DType
    """Holds any place in a row."""
    items: int
    """How many elements a GPU's invocation ranks at once. 0 where one invocation moves a whole chunk."""
    has_subgroups: bool
    is_one_tile: bool
    """Whether a chunk is."""

    @property
    def workgroup_size(self) -> int:
        return RADIX if self.items else 1


def items_for(element_bytes: int, traits: Traits) -> int:
    if traits.serial_workgroups:
        return 0
    room = min(traits.shared_bytes - RADIX * (4 * _SUBGROUPS + 12), _STAGED_BYTES)
    return min(room // (RADIX * element_bytes), _MOST_ITEMS if traits.has_subgroups else 1)


def chunk_length(rows: int, length: int, items: int, traits: Traits) -> int:
    """A whole number of tiles. A GPU's are short, so that the workgroups which run together write side by side."""
    if items:
        return -(-_SHORTEST_CHUNK // (RADIX * items)) * RADIX * items
    chunks = -(-traits.units * _SERIAL_BATCHES_PER_UNIT // rows)
    return -(-min(-(-length // chunks), _LONGEST_BATCH) // _SHORTEST_SERIAL_CHUNK) * _SHORTEST_SERIAL_CHUNK


def batch_size(rows: int, chunks: int, chunk: int, traits: Traits) -> int:
    """How many chunks one workgroup counts."""
    return min(-(-chunks // -(-traits.units * _BATCHES_PER_UNIT // rows)), _LONGEST_BATCH // chunk)


@lw.func
def _digit(bits: Any, shift: Any, plan: Any) -> Any:
    return lw.i32(key_of(bits, plan.order) >> (lw.i32(shift) & plan.order.key.bits - 1)) & RADIX - 1


@lw.func
def _chunk(x: Any, number: Any, chunk: Any) -> Any:
    """The clamps show the passes that places fit 32 bits."""
    start = lw.clamp(number * chunk, 0, x.shape[-1])
    return leading(x, lw.group_id(1)), start, lw.clamp(start + chunk, 0, x.shape[-1])


@lw.func
def _count(x: Any, counts: Any, number: Any, chunk: Any, shift: Any, plan: Any) -> Any:
    """Add the digits of a chunk to a shared array, and give that."""
    row, start, stop = _chunk(x, number, chunk)
    if not plan.items:
        for place in range(start, stop):
            counts[_digit(x[*row, place], shift, plan)] += 1
        return counts
    width = min(16 // x.dtype.itemsize, 4)
    step = 4 * RADIX * width
    for first in range(start + lw.local_id() * width, stop, step):
        places = [first + k * RADIX * width for k in range(4)]
        runs = [lw.load(x, (*row, place), width, fill=0) for place in places]
        for k in lw.unroll(range(4)):
            for j in lw.unroll(range(width)):
                if places[k] + j < stop:
                    lw.atomic_add(counts, _digit(runs[k][j], shift, plan), 1)
    lw.barrier()
    return counts


@library_kernel
def count_digits(x: Any, counts: Any, within: Any, batch: Any, chunk: Any, shift: Any, plan: lw.comptime) -> None:
    """`counts` is (rows, RADIX, batches + 1). `within` is (rows, chunks, RADIX): what precedes a chunk in its batch."""
    row, own = lw.group_id(1), lw.shared(lw.u32, RADIX)
    digits = (lw.local_id(), lw.local_id() + 1) if plan.items else (0, RADIX)
    for number in range(lw.group_id() * batch, min((lw.group_id() + 1) * batch, within.shape[1])):
        for digit in range(*digits):
            within[row, number, digit] = own[digit]
        lw.barrier()
        _count(x, own, number, chunk, shift, plan)
    for digit in range(*digits):
        counts[row, digit, lw.group_id()] = counts.dtype(own[digit])


@library_kernel
def add_up_counts(counts: Any) -> None:
    """Each count becomes the sum of those in earlier batches, and the spare last one the digit's total."""
    digit, row, batches = lw.group_id(), lw.group_id(1), counts.shape[2] - 1
    carried = counts.dtype(0)
    for first in range(0, batches + 1, lw.workgroup_size()):
        batch = first + lw.local_id()
        own = counts[row, digit, batch] if batch < batches else counts.dtype(0)
        before = carried + lw.group_scan(own) - own
        if batch <= batches:
            counts[row, digit, batch] = before
        carried += lw.group_sum(own)


@lw.func
def _known_counts(x: Any, counted: Any, chunk: Any, shift: Any, plan: Any) -> Any:
    return _count(x, lw.shared(lw.u32, RADIX), 0, chunk, shift, plan) if counted is None else counted


@lw.func
def _tally(known: Any, digit: Any, plan: Any) -> Any:
    """How often a digit occurs in the row's earlier chunks, and in the whole row."""
    if not isinstance(known, tuple):
        return plan.position(0), plan.position(known[digit])
    (counts, within, batch), number, row = known, lw.group_id(), lw.group_id(1)
    earlier = counts[row, digit, lw.u32(number) // lw.u32(batch)] + plan.position(within[row, number, digit])
    return earlier, counts[row, digit, counts.shape[2] - 1]


@lw.func
def _put(bits: Any, origin: Any, place: Any, moved: Any, moved_origins: Any, plan: Any) -> None:
    """Beside their origins, elements move as the low words of their keys. Alone, they keep their bits."""
    row = lw.group_id(1)
    if moved_origins is None:
        moved[row, place] = bits
    else:
        if moved is not None:
            moved[row, place] = moved.dtype(key_of(bits, plan.order))
        if moved is not None or place < moved_origins.shape[1]:
            moved_origins[row, place] = moved_origins.dtype(origin)


@library_kernel(workgroup_size=1)
def move_in_turn(
    x: Any, origins: Any, counted: Any, moved: Any, moved_origins: Any, chunk: Any, shift: Any, plan: lw.comptime
) -> None:
    """Without `origins`, each element's is its place. `counted` is `count_digits`' tables and batch, or None."""
    row, start, stop = _chunk(x, lw.group_id(), chunk)
    known = _known_counts(x, counted, chunk, shift, plan)
    ends = lw.shared(plan.position, RADIX, zeroed=False)
    lower = plan.position(0)
    for digit in range(RADIX):
        earlier, total = _tally(known, digit, plan)
        ends[digit] = lower + earlier
        lower += total
    for place in range(start, stop):
        bits = x[*row, place]
        digit = _digit(bits, shift, plan)
        end = ends[digit]
        ends[digit] = end + 1
        _put(bits, place if origins is None else origins[lw.group_id(1), place], end, moved, moved_origins, plan)


@lw.func
def _rank_by_masks(digit: Any, seen: Any) -> Any:
    """`_rank` for one element an invocation, where every ballot would cost two barriers."""
    lane, cell = lw.i32(lw.lane_id()), (lw.local_id() // SUBGROUP_SIZE, digit)
    lw.atomic_or(seen, cell, lw.i32(1) << lane)
    lw.barrier()
    peers = seen[cell]
    lw.barrier()
    lower = lw.i32(lw.popcount(peers & (lw.i32(1) << lane) - 1))
    if lower == 0:
        seen[cell] = lw.popcount(peers)
    return lower


@lw.func
def _rank(digit: Any, seen: Any) -> Any:
    """How many elements with this digit the subgroup has had before this one."""
    lane, peers = lw.i32(lw.lane_id()), lw.u32(0xFFFF_FFFF)
    for bit in lw.unroll(range(DIGIT_BITS)):
        is_set = digit & 1 << bit != 0
        peers &= lw.subgroup_ballot(is_set) ^ lw.select(is_set, lw.u32(0), lw.u32(0xFFFF_FFFF))
    lower = lw.i32(lw.popcount(peers & (lw.u32(1) << lane) - 1))
    last, before = 31 - lw.i32(lw.clz(peers)), lw.i32(0)
    if lane == last:
        before = lw.atomic_add(seen, (lw.local_id() // SUBGROUP_SIZE, digit), lower + 1)
    return lw.subgroup_shuffle(before, last) + lower


@library_kernel(workgroup_size=RADIX)
def move_in_tiles(
    x: Any, origins: Any, counted: Any, moved: Any, moved_origins: Any, chunk: Any, shift: Any, plan: lw.comptime
) -> None:
    """As `move_in_turn`. Each tile is put in order in shared memory, so that it is written out in runs."""
    row, start, stop = _chunk(x, lw.group_id(), chunk)
    me, subgroup, tile = lw.i32(lw.local_id()), lw.local_id() // SUBGROUP_SIZE, RADIX * plan.items
    earlier, total = _tally(_known_counts(x, counted, chunk, shift, plan), me, plan)
    end = lw.group_scan(total) - total + earlier
    seen = lw.shared(lw.i32, (_SUBGROUPS, RADIX))
    distances = lw.shared(plan.position, RADIX, zeroed=False)
    staged = lw.shared(x.dtype, tile, zeroed=False)
    if moved_origins is not None:
        staged_origins = lw.shared(plan.position, tile, zeroed=False)
    for first in range(start, stop, tile):
        present = lw.i32(min(stop - first, tile))
        own = [lw.i32(subgroup * plan.items + k) * SUBGROUP_SIZE + lw.i32(lw.lane_id()) for k in range(plan.items)]
        elements = [lw.load(x, (*row, first + slot), fill=0) for slot in own]
        if origins is None:
            sources = [first + slot for slot in own]
        else:
            sources = [lw.load(origins, (lw.group_id(1), first + slot), fill=0) for slot in own]
        # What lies past the row's end takes the last digit, and so the last slots.
        digits = [lw.select(own[k] < present, _digit(elements[k], shift, plan), RADIX - 1) for k in range(plan.items)]
        ranks = [(_rank if plan.has_subgroups else _rank_by_masks)(digit, seen) for digit in digits]
        lw.barrier()

        shares = [seen[each, me] for each in range(_SUBGROUPS)]
        slot = lw.group_scan(sum(shares)) - sum(shares)
        distances[me] = end - plan.position(slot)
        end += plan.position(sum(shares))
        for each in lw.unroll(range(_SUBGROUPS)):
            seen[each, me] = slot
            slot += shares[each]
        lw.barrier()

        for k in lw.unroll(range(plan.items)):
            slot = seen[subgroup, digits[k]] + ranks[k]
            staged[slot] = elements[k]
            if moved_origins is not None:
                staged_origins[slot] = plan.position(sources[k])
        lw.barrier()

        for each in lw.unroll(range(_SUBGROUPS)):
            seen[each, me] = 0
        for k in lw.unroll(range(plan.items)):
            slot = k * RADIX + me
            bits, origin = staged[slot], None if moved_origins is None else staged_origins[slot]
            place = distances[_digit(bits, shift, plan)] + plan.position(slot)
            if slot < present:
                _put(bits, origin, place, moved, moved_origins, plan)
        if plan.is_one_tile:  # Without a loop, the assembler keeps no addresses in registers for the next tile.
            break
        lw.barrier()


@library_kernel
def high_words(x: Any, origins: Any, words: Any, order: lw.comptime) -> None:
    """The other half of 64-bit keys, in the order that their low words have reached."""
    place, row = lw.global_id(), lw.global_id(1)
    words[row, place] = lw.u32(key_of(x[*leading(x, row), origins[row, place]], order) >> 32)
