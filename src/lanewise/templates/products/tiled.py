"""A GPU's product: a workgroup makes a square of the result, from slabs of the operands in shared memory."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.backends.interface import Traits
from lanewise.ir import DType
from lanewise.runtime.call.recorder import Recorder
from lanewise.templates.products.jobs import Job, Template, launch
from lanewise.templates.products.pieces import add_product, finish, padding, place, share_of

_INVOCATIONS = 256
_SIDE, _RUN = 16, 4
"""A tile's invocations form a square. Each has runs of neighbouring rows and columns, which it reads as vectors."""


class Tile(NamedTuple):
    side: int
    depth: int
    has_spans: bool = False

    @property
    def share(self) -> int:
        """How many elements of a slab each invocation fetches."""
        return self.side * self.depth // _INVOCATIONS

    @property
    def run(self) -> int:
        return min(self.share, _RUN)


_LARGE, _SMALL = Tile(128, 8), Tile(64, 16)


def multiply_in_tiles(work: Recorder, job: Job) -> None:
    tile, dtype, (_, rows, columns, _) = _LARGE, job.order.dtype, job.epilogue.domain
    is_large = min(rows, columns) > tile.side // 2
    is_large = is_large and math.prod(job.tiles(tile.side, tile.side)) >= work.traits.units * 3 // 4
    if not is_large or dtype.itemsize * len(job.products) > 4 or not _has_room(tile, dtype, work.traits):
        tile = _SMALL
    while not _has_room(tile, dtype, work.traits):
        tile = tile._replace(depth=tile.depth // 2)
    tile = tile._replace(has_spans=job.order.span < (job.order.chunk or job.depth))
    description = f"a matrix product in tiles of {tile.side} x {tile.side}"
    launch(work, job, Template(_multiply, (_INVOCATIONS, 1, 1), description, tile), job.tiles(tile.side, tile.side))


def _has_room(tile: Tile, dtype: DType, traits: Traits) -> bool:
    return 4 * tile.depth * (tile.side + _RUN) * dtype.itemsize <= traits.shared_bytes


@lw.func
def _multiply(products: Any, outs: Any, order: Any, tile: Any) -> None:
    number, top, left = lw.group_id(2), lw.group_id(1) * tile.side, lw.group_id() * tile.side
    # A subgroup is 4 x 8 invocations, which keeps its reads of both slabs free of bank conflicts.
    me, each = lw.local_id(), tile.side // _SIDE
    y, x = me // 64 * 4 + me // 8 % 4, me // 32 % 2 * 8 + me % 8
    rows, columns = [[i // _RUN * _SIDE * _RUN + at * _RUN + i % _RUN for i in range(each)] for at in (y, x)]
    slabs = [lw.shared(order.dtype, (2, tile.depth, tile.side + _RUN), zeroed=False) for _ in range(2)]
    share = share_of(products, number, order)
    totals = [_totals(a, b, share, (top, left), (rows, columns), slabs, order, tile) for a, b in products]
    for i in lw.unroll(range(each)):
        for j in lw.unroll(range(each)):
            row, column = top + rows[i], left + columns[j]
            if row < outs[0].shape[1] and column < outs[0].shape[2]:
                finish(outs, number, row, column, [total[i][j] for total in totals])


@lw.func
def _totals(a: Any, b: Any, share: Any, corner: Any, own: Any, slabs: Any, order: Any, tile: Any) -> Any:
    """While one pair of slabs is multiplied, the next is on its way through registers to the other pair."""
    (batch, first, stop), (top, left), (rows, columns), (a_slabs, b_slabs) = share, corner, own, slabs
    dtype, each = order.dtype, len(rows)
    sums, totals = lw.local(dtype, (each, each)), lw.local(dtype, (each, each))
    a_next, b_next = _fetch(a, batch, top, first, tile, True), _fetch(b, batch, left, first, tile, False)
    for slab in range((stop - first + tile.depth - 1) // tile.depth):
        turn, start = slab & 1, first + (slab + 1) * tile.depth
        _stage(a_slabs, turn, a_next, a.along_k, tile)
        _stage(b_slabs, turn, b_next, b.along_k, tile)
        lw.barrier()
        a_next, b_next = _fetch(a, batch, top, start, tile, True), _fetch(b, batch, left, start, tile, False)
        for k in lw.unroll(range(tile.depth)):
            a_values, b_values = [a_slabs[turn, k, i] for i in rows], [b_slabs[turn, k, j] for j in columns]
            for i in lw.unroll(range(each)):
                for j in lw.unroll(range(each)):
                    sums[i, j] = add_product(a_values[i], b_values[j], sums[i, j], dtype)
        if tile.has_spans and (slab + 1) % (order.span // tile.depth) == 0:
            for i in lw.unroll(range(each)):
                for j in lw.unroll(range(each)):
                    totals[i, j], sums[i, j] = totals[i, j] + sums[i, j], dtype(0)
    lw.barrier()  # A second product takes over the slabs.
    return [[totals[i, j] + sums[i, j] for j in range(each)] for i in range(each)]


@lw.func
def _runs(along_k: Any, tile: Any) -> Any:
    """Where this invocation's share of an operand's slab starts: a (k, row or column) for each run."""
    across = (tile.depth if along_k else tile.side) // tile.run
    numbers = [lw.local_id() + k * _INVOCATIONS for k in range(tile.share // tile.run)]
    return [(n % across * tile.run, n // across) if along_k else (n // across, n % across * tile.run) for n in numbers]


@lw.func
def _fetch(x: Any, batch: Any, first: Any, start: Any, tile: Any, is_left: Any) -> Any:
    places = [place(x, batch, first + at, start + k) for k, at in _runs(x.along_k, tile)]
    return [lw.load(x.array, each, tile.run, fill=padding(x, is_left)) for each in places]


@lw.func
def _stage(slabs: Any, turn: Any, fetched: Any, along_k: Any, tile: Any) -> None:
    for number, (k, at) in enumerate(_runs(along_k, tile)):
        for j in lw.unroll(range(tile.run)):
            slabs[(turn, k + j, at) if along_k else (turn, k, at + j)] = slabs.dtype(fetched[number][j])
