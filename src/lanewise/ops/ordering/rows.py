"""Sorting each row of an array of bits: which kernels run, and where the elements wait between them."""

from __future__ import annotations

import math
from collections.abc import Iterator

from lanewise.ir import SUBGROUP_SIZE, DType
from lanewise.ir.types import i32, i64, u8, u32
from lanewise.ops.ordering import buckets, radix
from lanewise.ops.ordering.keys import Order
from lanewise.ops.ordering.network import network_for, sort_in_network
from lanewise.runtime.call.workspace import WorkArray, Workspace

_LONGEST_NARROW = u32.max
"""Places in a longer row take 64 bits."""
_LONGEST_NETWORK = 128
"""For values that buckets could take."""
_SHORTEST_DIVIDED = 1 << 16
_BATCHES_PER_UNIT = 8

Pair = tuple[WorkArray | None, WorkArray | None]
"""Elements, and the places that they came from."""
_Counts = tuple[WorkArray, WorkArray]


def row_count(x: WorkArray) -> int:
    return math.prod(x.shape[:-1])


def position_in(length: int) -> DType:
    return u32 if length <= _LONGEST_NARROW else i64


def word_of(x: WorkArray) -> DType:
    """The part of a key that travels with its place."""
    return u32 if x.dtype.itemsize == 8 else x.dtype


def sort_values(work: Workspace, x: WorkArray, order: Order, values: WorkArray) -> None:
    """`values` is dense and has two axes."""
    if work.traits.serial_workgroups and x.dtype.itemsize >= 4 and _LONGEST_NETWORK < x.shape[-1] <= i32.max:
        _sort_in_buckets(work, x, order, values)
    else:
        sort_by_digits(work, x, order, values)


def sort_by_digits(work: Workspace, x: WorkArray, order: Order, values: WorkArray) -> None:
    """`sort_values` for any target. It takes no scratch memory for rows that a network can hold."""
    if not _sort_short(work, x, order, (values, None)):
        shifts, counts = range(0, order.storage.bits, radix.DIGIT_BITS), None
        for shift, target in zip(shifts, _in_turn(work, values, len(shifts)), strict=True):
            counts = _radix_pass(work, x, None, (target, None), order, shift, counts)
            x = target


def sort_places(work: Workspace, x: WorkArray, order: Order, indices: WorkArray) -> None:
    """`indices` is dense and has two axes. Its rows may be shorter than those of `x`."""
    if _sort_short(work, x, order, (None, indices)):
        return
    shape = row_count(x), x.shape[-1]
    position, word = position_in(shape[1]), word_of(x)
    passes = order.storage.bits // radix.DIGIT_BITS
    stops = [(work.empty(shape, word), work.empty(shape, position))] if passes > 1 else []
    if passes > 2 and indices.shape == shape and indices.dtype.itemsize == 2 * position.itemsize:
        # Until the last pass, the result has room for a word and a place of each element.
        halves = indices.reshape(-1).reinterpreted(u32).reshape(2, *shape)
        stops.append((halves[0], halves[1]))
    elif passes > 2:
        stops.append((work.empty(shape, word), work.empty(shape, position)))
    sort_through(work, x, order, (x, None), stops, indices)


def sort_through(
    work: Workspace,
    x: WorkArray,
    order: Order,
    start: tuple[WorkArray, WorkArray | None],
    stops: list[tuple[WorkArray, WorkArray]],
    indices: WorkArray,
) -> None:
    """The radix passes from `start`, by way of each of two `stops` in turn, to `indices`.

    `start` is `x` without places, or the words and places of some of its elements. The second stop may be `start`
    and may lie in `indices`, since the last pass reads the first.
    """
    (source, origins), word, passes = start, word_of(x), order.storage.bits // radix.DIGIT_BITS
    source_order, counts = order if origins is None else Order(word), None
    for number in range(passes):
        shift = number * radix.DIGIT_BITS % word.bits
        if number and not shift:
            work.launch(radix.high_words, x, origins, source, order, grid=source.shape[::-1])
        if number == passes - 1:
            _radix_pass(work, source, origins, (None, indices), source_order, shift, counts)
        else:
            counts = _radix_pass(work, source, origins, stops[number % 2], source_order, shift, counts)
            (source, origins), source_order = stops[number % 2], Order(word)


def _sort_in_buckets(work: Workspace, x: WorkArray, order: Order, values: WorkArray) -> None:
    (rows, length), stops = values.shape, None
    # Rows that are enough to keep every core busy, or that fit a cache, are pieces as they are.
    if length >= _SHORTEST_DIVIDED and radix.chunk_length(rows, length, 0, work.traits) < length:
        x, stops = x.reshape(rows, length), work.empty(rows * radix.RADIX, i64)
        tables = work.empty((rows, 2), order.key), work.empty((rows, buckets.CELLS), u32)
        chosen = work.empty(values.shape, u8)
        work.launch(buckets.survey, x, *tables, order, groups=rows)
        work.launch(buckets.choose_buckets, x, *tables, chosen, order, grid=(length, rows))
        counts = _radix_pass(work, chosen, x, (None, values), Order(u8), 0, None)
        assert counts is not None
        work.launch(buckets.find_stops, counts[0], stops, length, groups=rows)
    else:
        work.copy(x, values)
    pieces = rows if stops is None else stops.size
    batch = -(-pieces // (work.traits.units * _BATCHES_PER_UNIT))
    arguments = values.reshape(-1), work.empty(values.size, values.dtype), stops, length, pieces, batch, order
    work.launch(buckets.sort_pieces, *arguments, groups=-(-pieces // batch))


def _in_turn(work: Workspace, last: WorkArray, count: int) -> Iterator[WorkArray]:
    spare = work.empty(last.shape, last.dtype) if count > 1 else last
    return (last if left % 2 else spare for left in range(count, 0, -1))


def _sort_short(work: Workspace, x: WorkArray, order: Order, target: Pair) -> bool:
    """Whether the rows were short enough."""
    network, rows = network_for(x.shape[-1], order, work.traits), row_count(x)
    if network is not None:
        groups, size = -(-rows // network.rows), (network.rows, network.workers)
        work.launch(sort_in_network, x, *target, rows, order, network, groups=groups, workgroup_size=size)
    return network is not None


def _radix_pass(
    work: Workspace,
    x: WorkArray,
    origins: WorkArray | None,
    target: Pair,
    order: Order,
    shift: int,
    used: _Counts | None,
) -> _Counts | None:
    """Returns its counts' memory, which the next pass can take as `used`."""
    rows, length, traits = row_count(x), x.shape[-1], work.traits
    position = position_in(length)
    staged = max(x.dtype.itemsize, traits.shared_item_bytes) + (0 if target[1] is None else position.itemsize)
    items = radix.items_for(staged, traits)
    chunk = radix.chunk_length(rows, length, items, traits)
    plan = radix.Pass(order, position, items, traits.has_subgroups, chunk == radix.RADIX * items)
    chunks, counted = -(-length // chunk), None
    if chunks > 1:
        batch = radix.batch_size(rows, chunks, chunk, traits)
        batches, size = -(-chunks // batch), plan.workgroup_size
        shapes = (rows, radix.RADIX, batches + 1), (rows, chunks, radix.RADIX)
        if used is None or (used[0].shape, used[1].shape) != shapes:
            used = work.empty(shapes[0], position), work.empty(shapes[1], u32)
        counted = *used, batch
        work.launch(radix.count_digits, x, *counted, chunk, shift, plan, groups=(batches, rows), workgroup_size=size)
        size = radix.RADIX if plan.items and batches > radix.RADIX else SUBGROUP_SIZE
        work.launch(radix.add_up_counts, used[0], groups=(radix.RADIX, rows), workgroup_size=size)
    move = radix.move_in_tiles if plan.items else radix.move_in_turn
    work.launch(move, x, origins, counted, *target, chunk, shift, plan, groups=(chunks, rows))
    return used
