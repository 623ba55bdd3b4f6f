"""The first k of a sorted row, without sorting it.

Cut the row into blocks, and rank each by its least key, the earlier block winning a tie. The row's first k elements
lie in the first k blocks. That leaves two much shorter problems of the same kind, and reads the row once.
Where k is too large a share of the row for that to pay, or to fit in memory, a radix select finds them instead.
"""

from __future__ import annotations

from typing import Any

from lanewise import lang as lw
from lanewise.ir import SUBGROUP_SIZE
from lanewise.ir.types import i32, i64
from lanewise.ops.ordering.keys import Order, key_of
from lanewise.ops.ordering.network import network_for
from lanewise.ops.ordering.rows import position_in, row_count, sort_by_digits, sort_places, sort_through, word_of
from lanewise.ops.ordering.threshold import keep_least, most_scratch
from lanewise.runtime.call.workspace import WorkArray, Workspace
from lanewise.runtime.kernels.kernel import library_kernel
from lanewise.templates.batches import leading

_DIRECT_LENGTH, _DIRECT_SHARE = 64, 8
"""A row is not cut into blocks if it is this short, or no more than this many times k."""
_COUNT_BYTES = 4
"""The radix passes' counts take no more than this for each element."""
_LARGEST_BLOCK_BITS = 10
_BLOCKS_AT_ONCE, _WORKGROUP = 4, 128


@lw.func
def _key_or_last(x: Any, row: Any, place: Any, order: Any) -> Any:
    key = key_of(lw.load(x, (*row, place), fill=0), order)
    return lw.select(place < x.shape[-1], key, order.key(order.storage.max))


@library_kernel
def _least_of_short_blocks(x: Any, least: Any, block: Any, order: lw.comptime) -> None:
    row, number = lw.global_id() // least.shape[1], lw.global_id() % least.shape[1]
    best = order.key(order.storage.max)
    for step in range(block):
        best = min(best, _key_or_last(x, leading(x, row), number * block + step, order))
    least[row, number] = least.dtype(best)


@library_kernel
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
    return lw.index(blocks[row, candidate >> bits]) << bits | candidate & (1 << bits) - 1


@library_kernel
def _gather_blocks(x: Any, blocks: Any, candidates: Any, bits: Any, order: lw.comptime) -> None:
    candidate, row = lw.global_id(), lw.global_id(1)
    place = _place_in_row(blocks, row, candidate, bits)
    candidates[row, candidate] = candidates.dtype(_key_or_last(x, leading(x, row), place, order))


@library_kernel
def _trace_back(blocks: Any, indices: Any, bits: Any) -> None:
    row, rank = lw.global_id() // indices.shape[1], lw.global_id() % indices.shape[1]
    indices[row, rank] = indices.dtype(_place_in_row(blocks, row, lw.index(indices[row, rank]), bits))


@library_kernel
def pick_values(x: Any, indices: Any, values: Any) -> None:
    row, rank = lw.global_id() // indices.shape[1], lw.global_id() % indices.shape[1]
    values[row, rank] = x[*leading(x, row), indices[row, rank]]


def select_places(
    work: Workspace, x: WorkArray, order: Order, indices: WorkArray, room: int, spare: WorkArray | None = None
) -> None:
    """Fill `indices`, which is (rows, k), with the start of what `sort_places` would give.

    It allocates at most `room` bytes a row, which must be enough for `_select_directly`. Memory that is freed early
    still counts, since a replayed call holds all of it at once. `spare` is (rows, k) of `x.dtype`, and may be written.
    """
    rows, length, k = row_count(x), x.shape[-1], indices.shape[1]
    bits = min((length // k).bit_length() // 2, _LARGEST_BLOCK_BITS)
    count, number = -(-length // (1 << bits)), i32 if length <= i32.max else i64
    needs = [_direct_scratch(work, each, order, k) for each in (count, k << bits)]
    numbers = 2 * number.itemsize if _is_short(work, k, Order(number)) else 3 * number.itemsize + _COUNT_BYTES
    left = room - (count + (k << bits)) * x.dtype.itemsize - k * numbers - sum(needs)
    if length <= max(_DIRECT_LENGTH, _DIRECT_SHARE * k) or left < 0:
        _select_directly(work, x, order, indices, spare)
        return
    least, ranked = _least_of_blocks(work, x, order, 1 << bits), work.empty((rows, k), number)
    select_places(work, least, Order(x.dtype), ranked, needs[0] + left // 2)
    # In rising order, the blocks keep the order of ties among their elements.
    blocks, unsigned = work.empty((rows, k), number), number.unsigned
    sort_by_digits(work, ranked.reinterpreted(unsigned), Order(unsigned), blocks.reinterpreted(unsigned))
    candidates = work.empty((rows, k << bits), x.dtype)
    work.launch(_gather_blocks, x, blocks, candidates, bits, order, grid=candidates.shape[::-1])
    select_places(work, candidates, Order(x.dtype), indices, needs[1] + left // 2)
    work.launch(_trace_back, blocks, indices, bits, grid=indices.size)


def _least_of_blocks(work: Workspace, x: WorkArray, order: Order, block: int) -> WorkArray:
    rows, count = row_count(x), -(-x.shape[-1] // block)
    least = work.empty((rows, count), x.dtype)
    if block < SUBGROUP_SIZE:
        work.launch(_least_of_short_blocks, x, least, block, order, grid=least.size)
    else:
        subgroups = 1 if work.traits.serial_workgroups else _WORKGROUP // SUBGROUP_SIZE
        groups, size = (-(-count // (subgroups * _BLOCKS_AT_ONCE)), rows), (SUBGROUP_SIZE, subgroups)
        work.launch(_least_of_long_blocks, x, least, block, order, groups=groups, workgroup_size=size)
    return least


def _is_short(work: Workspace, length: int, order: Order) -> bool:
    """Whether a row is sorted in shared memory, with no scratch."""
    return network_for(length, order, work.traits) is not None


def _direct_scratch(work: Workspace, length: int, order: Order, k: int) -> int:
    """The bytes that `_select_directly` may allocate for each row."""
    if _is_short(work, length, order):
        return 0
    key, place = order.storage.itemsize, position_in(length).itemsize
    sorting = 0 if _is_short(work, k, order) else key + _COUNT_BYTES
    return k * (key + place + sorting) + most_scratch(length, order)


def _select_directly(work: Workspace, x: WorkArray, order: Order, indices: WorkArray, spare: WorkArray | None) -> None:
    """Sort a short row whole. Of a long one, find the first k and sort only those."""
    shape, position = indices.shape, position_in(x.shape[-1])
    is_argsort = shape[1] == x.shape[-1] and indices.dtype.itemsize == 2 * position.itemsize  # It fits, and is faster.
    if is_argsort or _is_short(work, x.shape[-1], order):
        sort_places(work, x, order, indices)
    elif _is_short(work, shape[1], order):
        keys, places = work.empty(shape, x.dtype) if spare is None else spare, work.empty(shape, position)
        keep_least(work, x, order, position, keys, places)
        sort_places(work, keys, Order(x.dtype), indices)
        work.launch(_trace_back, places, indices, 0, grid=indices.size)
    else:
        word = word_of(x)
        words = spare if spare is not None and spare.dtype is word else work.empty(shape, word)
        if word.itemsize == 1:
            start, stops = (words, work.empty(shape, position)), []
        else:  # The passes are even in number, so they can start from where they end.
            start = words, indices
            stops = [(work.empty(shape, word), work.empty(shape, position)), start]
        keep_least(work, x, order, position, *start)
        sort_through(work, x, order, start, stops, indices)
