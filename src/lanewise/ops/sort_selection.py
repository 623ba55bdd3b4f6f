"""The first k of a sorted row, without sorting it.

Cut the row into blocks, and rank each by its least key, the earlier block winning a tie. The row's first k elements
lie in the first k blocks. That leaves two much shorter problems of the same kind, and reads the row once.
"""

from __future__ import annotations

from typing import Any

from lanewise import lang as lw
from lanewise.ir import SUBGROUP_SIZE
from lanewise.ops.sort_keys import Order, key_of, leading
from lanewise.ops.sort_rows import row_count, sort_places, sort_values
from lanewise.runtime.kernel import kernel
from lanewise.runtime.workspace import Part, Workspace

_SORTED_LENGTH, _SORTED_SHARE = 64, 8
"""A row is sorted whole if it is this short, or no more than this many times k."""
_LARGEST_BLOCK_BITS = 10
_BLOCKS_AT_ONCE, _WORKGROUP = 4, 128


@lw.func
def _key_or_last(x: Any, row: Any, place: Any, order: Any) -> Any:
    key = key_of(lw.load(x, (*row, place), fill=0), order)
    return lw.select(place < x.shape[-1], key, order.key(order.storage.max))


@kernel
def _least_of_short_blocks(x: Any, least: Any, block: Any, order: lw.comptime) -> None:
    row, number = lw.global_id() // least.shape[1], lw.global_id() % least.shape[1]
    best = order.key(order.storage.max)
    for step in range(block):
        best = min(best, _key_or_last(x, leading(x, row), number * block + step, order))
    least[row, number] = least.dtype(best)


@kernel
def _least_of_long_blocks(x: Any, least: Any, block: Any, order: lw.comptime) -> None:
    """A subgroup takes several blocks, to have as many loads in flight."""
    row, first = leading(x, lw.group_id(1)), lw.group_id() * lw.workgroup_size(1) + lw.local_id(1)
    numbers = [first * _BLOCKS_AT_ONCE + k for k in range(_BLOCKS_AT_ONCE)]
    best: Any = [order.key(order.storage.max) for _ in numbers]
    for step in range(0, block, SUBGROUP_SIZE):
        keys = [_key_or_last(x, row, number * block + step + lw.local_id(), order) for number in numbers]
        best = [min(best[k], keys[k]) for k in range(_BLOCKS_AT_ONCE)]
    for k in lw.unroll(range(_BLOCKS_AT_ONCE)):
        key = lw.subgroup_min(best[k])
        if lw.local_id() == 0 and numbers[k] < least.shape[1]:
            least[lw.group_id(1), numbers[k]] = least.dtype(key)


@lw.func
def _place_in_row(blocks: Any, row: Any, candidate: Any, bits: Any) -> Any:
    return blocks[row, candidate >> bits] << bits | candidate & (1 << bits) - 1


@kernel
def _gather_blocks(x: Any, blocks: Any, candidates: Any, bits: Any, order: lw.comptime) -> None:
    candidate, row = lw.global_id(), lw.global_id(1)
    place = _place_in_row(blocks, row, candidate, bits)
    candidates[row, candidate] = candidates.dtype(_key_or_last(x, leading(x, row), place, order))


@kernel
def _trace_back(blocks: Any, indices: Any, bits: Any) -> None:
    row, rank = lw.global_id() // indices.shape[1], lw.global_id() % indices.shape[1]
    indices[row, rank] = indices.dtype(_place_in_row(blocks, row, indices[row, rank], bits))


@kernel
def pick_values(x: Any, indices: Any, values: Any) -> None:
    row, rank = lw.global_id() // indices.shape[1], lw.global_id() % indices.shape[1]
    values[row, rank] = x[*leading(x, row), indices[row, rank]]


def select_places(work: Workspace, x: Part, order: Order, indices: Part) -> None:
    """Fill `indices`, which is (rows, k), with the start of what `sort_places` would give."""
    rows, length, k = row_count(x), x.shape[-1], indices.shape[1]
    if length <= max(_SORTED_LENGTH, _SORTED_SHARE * k):
        sort_places(work, x, order, indices)
        return
    bits = min((length // k).bit_length() // 2, _LARGEST_BLOCK_BITS)
    blocks = _first_blocks(work, x, order, 1 << bits, k)
    candidates = work.empty((rows, k << bits), x.dtype)
    work.launch(_gather_blocks, x, blocks, candidates, bits, order, grid=candidates.shape[::-1])
    select_places(work, candidates, Order(x.dtype), indices)
    work.launch(_trace_back, blocks, indices, bits, grid=indices.size)


def _first_blocks(work: Workspace, x: Part, order: Order, block: int, k: int) -> Part:
    """Their numbers in rising order, which keeps the order of ties among their elements."""
    rows, count = row_count(x), -(-x.shape[-1] // block)
    least = work.empty((rows, count), x.dtype)
    if block < SUBGROUP_SIZE:
        work.launch(_least_of_short_blocks, x, least, block, order, grid=least.size)
    else:
        subgroups = 1 if work.traits.serial_workgroups else _WORKGROUP // SUBGROUP_SIZE
        groups, size = (-(-count // (subgroups * _BLOCKS_AT_ONCE)), rows), (SUBGROUP_SIZE, subgroups)
        work.launch(_least_of_long_blocks, x, least, block, order, groups=groups, workgroup_size=size)
    ranked, rising = work.empty((rows, k), work.long), work.empty((rows, k), work.long)
    select_places(work, least, Order(x.dtype), ranked)
    numbers = Order(work.long.unsigned)
    sort_values(work, ranked.reinterpreted(numbers.dtype), numbers, rising.reinterpreted(numbers.dtype))
    return rising
