"""Radix select: the k least keys of each row, in the order of their places, with next to no scratch memory.

A histogram of each digit, from the highest down, settles that digit of the k-th key: the cut. Every key under the cut
is kept, and as many of the earliest keys equal to it as make up k. A row of one chunk takes one launch. Longer rows
take one for each digit, one to count what each chunk keeps, and one to write it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.ir import DType
from lanewise.ir.sizes import round_up
from lanewise.ops.ordering.keys import Order, key_of
from lanewise.runtime.call.workspace import WorkArray, Workspace
from lanewise.runtime.kernels.kernel import library_kernel
from lanewise.templates.batches import leading

_DIGIT_BITS = 8
_RADIX = 1 << _DIGIT_BITS
"""Also the size of a GPU's workgroup, in which invocation d keeps the books of digit d."""
_ITEMS = 4
"""How many elements a GPU's invocation has in flight."""
_CHUNKS_PER_UNIT = 8
_SHORTEST_CHUNK, _LONGEST_CHUNK = 1 << 14, 1 << 30


class _Plan(NamedTuple):
    order: Order
    position: DType
    is_serial: bool

    @property
    def digits(self) -> int:
        return self.order.storage.bits // _DIGIT_BITS

    @property
    def workers(self) -> int:
        return 1 if self.is_serial else _RADIX

    @property
    def items(self) -> int:
        return 1 if self.is_serial else _ITEMS


@lw.func
def _own_chunk(x: Any, chunk: Any) -> Any:
    start = lw.group_id() * chunk
    return leading(x, lw.group_id(1)), start, min(start + chunk, x.shape[-1])


@lw.func
def _keys_at(x: Any, row: Any, places: Any, plan: Any) -> Any:
    return [key_of(lw.load(x, (*row, place), fill=0), plan.order) for place in places]


@lw.func
def _total(value: Any, plan: Any) -> Any:
    return value if plan.is_serial else lw.group_sum(value)


@lw.func
def _shift(level: Any, plan: Any) -> Any:
    return lw.i32(plan.digits - 1 - level) * _DIGIT_BITS


@lw.func
def _count_digits(x: Any, counts: Any, chunk: Any, cut: Any, level: Any, plan: Any) -> None:
    """Fill shared `counts` from the keys of this chunk whose higher digits are the cut's."""
    (row, start, stop), shift = _own_chunk(x, chunk), _shift(level, plan)
    for digit in range(lw.local_id(), _RADIX, plan.workers):
        counts[digit] = 0
    lw.barrier()
    for first in range(start + lw.local_id(), stop, plan.workers * plan.items):
        places = [first + k * plan.workers for k in range(plan.items)]
        for place, key in zip(places, _keys_at(x, row, places, plan), strict=True):
            digit, matches = lw.i32(key >> shift) & _RADIX - 1, (key ^ cut) >> shift < _RADIX
            if plan.is_serial:
                counts[digit] += lw.u32(matches)
            elif matches and place < stop:
                lw.atomic_add(counts, digit, 1)
    lw.barrier()


@lw.func
def _narrowed(cut: Any, wanted: Any, counts: Any, where: Any, level: Any, plan: Any) -> Any:
    """The cut with one more digit, and how many keys are wanted of those that start as it does."""
    if plan.is_serial:
        digit = lw.i32(0)
        while digit < _RADIX - 1 and plan.position(counts[*where, digit]) < wanted:
            wanted -= plan.position(counts[*where, digit])
            digit += 1
    else:
        own = plan.position(counts[*where, lw.local_id()])
        is_under = lw.group_scan(own) < wanted
        digit = lw.group_sum(lw.i32(is_under))
        wanted -= lw.group_sum(lw.select(is_under, own, plan.position(0)))
    return cut | plan.order.key(digit) << _shift(level, plan), wanted


@lw.func
def _cut_from(totals: Any, levels: Any, k: Any, plan: Any) -> Any:
    """Each workgroup works this out for itself, which costs less than a launch."""
    cut, wanted = plan.order.key(0), plan.position(k)
    for level in range(levels):
        cut, wanted = _narrowed(cut, wanted, totals, (lw.group_id(1), level), level, plan)
    return cut, wanted


@library_kernel
def _add_up_digits(x: Any, totals: Any, chunk: Any, level: Any, k: Any, plan: lw.comptime) -> None:
    """`totals` is (rows, digits, radix), and starts as zeros."""
    counts = lw.shared(lw.u32, _RADIX, zeroed=False)
    _count_digits(x, counts, chunk, _cut_from(totals, level, k, plan)[0], level, plan)
    for digit in range(lw.local_id(), _RADIX, plan.workers):
        if counts[digit] != 0:
            lw.atomic_add(totals, (lw.group_id(1), level, digit), plan.position(counts[digit]))


@library_kernel
def _tally_chunks(x: Any, totals: Any, tallies: Any, chunk: Any, k: Any, plan: lw.comptime) -> None:
    """`tallies` is (rows, chunks, 2): how many keys are under the cut, and how many are equal to it."""
    (row, start, stop), (cut, _) = _own_chunk(x, chunk), _cut_from(totals, plan.digits, k, plan)
    under, tied = lw.u32(0), lw.u32(0)
    for first in range(start + lw.local_id(), stop, plan.workers * plan.items):
        places = [first + k * plan.workers for k in range(plan.items)]
        for place, key in zip(places, _keys_at(x, row, places, plan), strict=True):
            under += lw.u32((key < cut) & (place < stop))
            tied += lw.u32((key == cut) & (place < stop))
    under, tied = _total(under, plan), _total(tied, plan)
    if lw.local_id() == 0:
        tallies[lw.group_id(1), lw.group_id(), 0], tallies[lw.group_id(1), lw.group_id(), 1] = under, tied


@lw.func
def _write_chunk(x: Any, keys: Any, places: Any, chunk: Any, cut: Any, wanted: Any, earlier: Any, plan: Any) -> None:
    """`wanted` keys equal to the cut are kept in the whole row. `earlier` is the earlier chunks' tally."""
    (row, start, stop), (under, tied) = _own_chunk(x, chunk), earlier
    for first in range(start, stop, plan.workers * plan.items):
        own = [first + lw.local_id() * plan.items + k for k in range(plan.items)]
        own_keys = _keys_at(x, row, own, plan)
        # The two counts of a tile are the halves of one word, so that one scan serves both.
        marks = [
            lw.select(own[k] < stop, lw.u32(own_keys[k] < cut) | lw.u32(own_keys[k] == cut) << 16, lw.u32(0))
            for k in range(plan.items)
        ]
        before = lw.u32(0) if plan.is_serial else lw.group_scan(sum(marks)) - sum(marks)
        for place, key, mark in zip(own, own_keys, marks, strict=True):
            ties = tied + plan.position(before >> 16)
            if (mark == 1) | ((mark > 1) & (ties < wanted)):
                slot = lw.group_id(1), under + plan.position(before & 0xFFFF) + min(ties, wanted)
                keys[slot], places[slot] = keys.dtype(key), places.dtype(place)
            before += mark
        in_tile = _total(sum(marks), plan)
        under, tied = under + plan.position(in_tile & 0xFFFF), tied + plan.position(in_tile >> 16)


@library_kernel
def _keep_of_chunks(x: Any, totals: Any, tallies: Any, keys: Any, places: Any, chunk: Any, plan: lw.comptime) -> None:
    cut, wanted = _cut_from(totals, plan.digits, keys.shape[1], plan)
    under, tied = plan.position(0), plan.position(0)
    for earlier in range(lw.local_id(), lw.group_id(), plan.workers):
        under += plan.position(tallies[lw.group_id(1), earlier, 0])
        tied += plan.position(tallies[lw.group_id(1), earlier, 1])
    _write_chunk(x, keys, places, chunk, cut, wanted, (_total(under, plan), _total(tied, plan)), plan)


@library_kernel
def _keep_of_rows(x: Any, keys: Any, places: Any, plan: lw.comptime) -> None:
    counts, length = lw.shared(lw.u32, _RADIX, zeroed=False), x.shape[-1]
    cut, wanted = plan.order.key(0), plan.position(keys.shape[1])
    for level in range(plan.digits):
        _count_digits(x, counts, length, cut, level, plan)
        cut, wanted = _narrowed(cut, wanted, counts, (), level, plan)
    _write_chunk(x, keys, places, length, cut, wanted, (plan.position(0), plan.position(0)), plan)


def most_scratch(length: int, order: Order) -> int:
    """The bytes that `keep_least` may allocate for each row."""
    if length <= _SHORTEST_CHUNK:
        return 0
    return 8 * (_RADIX * order.storage.bits // _DIGIT_BITS + -(-length // _SHORTEST_CHUNK))


def keep_least(
    work: Workspace, x: WorkArray, order: Order, position: DType, keys: WorkArray, places: WorkArray
) -> None:
    """Fill `keys` and `places`, both (rows, k). `position` holds any place, and `keys` may take only the low words."""
    (rows, k), length = keys.shape, x.shape[-1]
    plan = _Plan(order, position, work.traits.serial_workgroups)
    share = -(-length // -(-work.traits.units * _CHUNKS_PER_UNIT // rows))
    chunk = min(round_up(share, _SHORTEST_CHUNK), _LONGEST_CHUNK)
    chunks = -(-length // chunk)
    grid = {"groups": (chunks, rows), "workgroup_size": plan.workers}
    if chunks == 1:
        work.launch(_keep_of_rows, x, keys, places, plan, **grid)
        return
    totals, tallies = work.zeros((rows, plan.digits, _RADIX), position), work.empty((rows, chunks, 2), lw.u32)
    for level in range(plan.digits):
        work.launch(_add_up_digits, x, totals, chunk, level, k, plan, **grid)
    work.launch(_tally_chunks, x, totals, tallies, chunk, k, plan, **grid)
    work.launch(_keep_of_chunks, x, totals, tallies, keys, places, chunk, plan, **grid)
