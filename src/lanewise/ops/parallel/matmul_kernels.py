"""matmul's kernels for two matrices. They add an element's products in one order, and so give the same bits.

Each `span` of products is added up from zero, in order, and then joins the total, so that few roundings happen at the
total's size. The operands have the result's batch axes, of which there is at least one.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.ir import SUBGROUP_SIZE
from lanewise.ops.common.batches import leading
from lanewise.runtime.kernels.kernel import library_kernel
from lanewise.templates.compensation import add_compensated

CHUNK = 8192
"""The most products of an element that one invocation adds up. A longer inner axis is cut, and its chunks summed."""
TILE_INVOCATIONS = 256
_SIDE, _RUN = 16, 4
"""A tile's invocations form a square. Each has runs of neighbouring rows and columns, which it reads as vectors."""


class Tile(NamedTuple):
    side: int
    depth: int
    a_along_k: bool
    b_along_k: bool
    """Whether the operand comes as (rows or columns, k). Otherwise k is its last axis but one."""

    @property
    def share(self) -> int:
        """How many elements of a slab each invocation fetches."""
        return self.side * self.depth // TILE_INVOCATIONS

    @property
    def run(self) -> int:
        return min(self.share, _RUN)

    @property
    def cells(self) -> int:
        """Of shared memory."""
        return 4 * self.depth * (self.side + _RUN)


class Block(NamedTuple):
    strip: int
    """The rows whose sums a core's registers hold, for a subgroup's width of columns: a panel."""
    strips: int
    panels: int
    depth: int
    """It is the span too."""
    b_along_k: bool


@lw.func
def add_product(a: Any, b: Any, total: Any, dtype: Any) -> Any:
    return lw.fma(a, b, total) if dtype.is_float else a * b + total


@library_kernel
def multiply_directly(a: Any, b: Any, out: Any, span: lw.comptime) -> None:
    """An invocation for each element, for matrices that would leave most of a tile empty."""
    dtype, rest = out.dtype.widened, lw.global_id() // out.shape[-1]
    batch, row, column = leading(out, rest // out.shape[-2], 2), rest % out.shape[-2], lw.global_id() % out.shape[-1]
    total = dtype(0)
    for start in range(0, a.shape[-1], span):
        partial = dtype(0)
        for k in range(start, min(start + span, a.shape[-1])):
            partial = add_product(dtype(a[*batch, row, k]), dtype(b[*batch, k, column]), partial, dtype)
        total += partial
    out[*batch, row, column] = out.dtype(total)


@library_kernel
def add_chunks(partials: Any, out: Any) -> None:
    """An invocation for each element. `partials` has an axis of chunks before its rows."""
    *batch, row, column = leading(out, lw.global_id(), 0)
    total = lost = partials.dtype(0)
    for chunk in range(partials.shape[-3]):
        total, lost = add_compensated(total, lost, partials[*batch, chunk, row, column])
    out[*batch, row, column] = out.dtype(total)


@lw.func
def _runs(along_k: Any, tile: Any) -> Any:
    """Where this invocation's share of an operand's slab starts: a (k, row or column) for each run."""
    across = (tile.depth if along_k else tile.side) // tile.run
    numbers = [lw.local_id() + k * TILE_INVOCATIONS for k in range(tile.share // tile.run)]
    return [(n % across * tile.run, n // across) if along_k else (n // across, n % across * tile.run) for n in numbers]


@lw.func
def fetch(x: Any, batch: Any, first: Any, start: Any, along_k: Any, tile: Any, fill: Any) -> Any:
    places = [(first + at, start + k) if along_k else (start + k, first + at) for k, at in _runs(along_k, tile)]
    return [lw.load(x, (*batch, *place), tile.run, fill=fill) for place in places]


@lw.func
def stage(slabs: Any, turn: Any, fetched: Any, along_k: Any, tile: Any) -> None:
    for number, (k, at) in enumerate(_runs(along_k, tile)):
        for j in lw.unroll(range(tile.run)):
            slabs[(turn, k + j, at) if along_k else (turn, k, at + j)] = slabs.dtype(fetched[number][j])


@library_kernel(workgroup_size=TILE_INVOCATIONS)
def multiply_in_tiles(a: Any, b: Any, out: Any, tile: lw.comptime, span: lw.comptime) -> None:
    """While one pair of slabs is multiplied, the next is on its way through registers to the other pair."""
    dtype, each = out.dtype.widened, tile.side // _SIDE
    batch, top, left = leading(out, lw.group_id(2), 2), lw.group_id(1) * tile.side, lw.group_id() * tile.side
    # A subgroup is 4 x 8 invocations, which keeps its reads of both slabs free of bank conflicts.
    me = lw.local_id()
    y, x = me // 64 * 4 + me // 8 % 4, me // 32 % 2 * 8 + me % 8
    rows, columns = [[i // _RUN * _SIDE * _RUN + at * _RUN + i % _RUN for i in range(each)] for at in (y, x)]
    a_slabs = lw.shared(dtype, (2, tile.depth, tile.side + _RUN), zeroed=False)
    b_slabs = lw.shared(dtype, (2, tile.depth, tile.side + _RUN), zeroed=False)
    sums, totals = lw.local(dtype, (each, each)), lw.local(dtype, (each, each))
    slabs = (a.shape[-1 if tile.a_along_k else -2] + tile.depth - 1) // tile.depth
    # Past the end of k the products are -0, which changes no sum.
    a_fill, b_fill = a.dtype(-0.0 if dtype.is_float else 0), b.dtype(0)
    a_next = fetch(a, batch, top, 0, tile.a_along_k, tile, a_fill)
    b_next = fetch(b, batch, left, 0, tile.b_along_k, tile, b_fill)
    for slab in range(slabs):
        turn = slab & 1
        stage(a_slabs, turn, a_next, tile.a_along_k, tile)
        stage(b_slabs, turn, b_next, tile.b_along_k, tile)
        lw.barrier()
        a_next = fetch(a, batch, top, (slab + 1) * tile.depth, tile.a_along_k, tile, a_fill)
        b_next = fetch(b, batch, left, (slab + 1) * tile.depth, tile.b_along_k, tile, b_fill)
        for k in lw.unroll(range(tile.depth)):
            a_values, b_values = [a_slabs[turn, k, i] for i in rows], [b_slabs[turn, k, j] for j in columns]
            for i in lw.unroll(range(each)):
                for j in lw.unroll(range(each)):
                    sums[i, j] = add_product(a_values[i], b_values[j], sums[i, j], dtype)
        if span < CHUNK and (slab + 1) % (span // tile.depth) == 0:
            for i in lw.unroll(range(each)):
                for j in lw.unroll(range(each)):
                    totals[i, j], sums[i, j] = totals[i, j] + sums[i, j], dtype(0)
    for i in lw.unroll(range(each)):
        for j in lw.unroll(range(each)):
            if top + rows[i] < out.shape[-2] and left + columns[j] < out.shape[-1]:
                out[*batch, top + rows[i], left + columns[j]] = out.dtype(totals[i, j] + sums[i, j])


@lw.func
def turned_square(b: Any, batch: Any, left: Any, start: Any, dtype: Any) -> Any:
    """Of `b` as (columns, k), a subgroup's worth of k for each lane's column. It loads along k and then transposes."""
    lane = lw.lane_id()
    values = [dtype(lw.load(b, (*batch, left + at, start + lane), fill=b.dtype(0))) for at in range(SUBGROUP_SIZE)]
    for bit in lw.unroll((16, 8, 4, 2, 1)):
        others = [lw.subgroup_shuffle(values[at ^ bit], lane ^ bit) for at in range(SUBGROUP_SIZE)]
        values = [lw.select(lane & bit == at & bit, values[at], others[at]) for at in range(SUBGROUP_SIZE)]
    return values


@library_kernel(workgroup_size=SUBGROUP_SIZE)
def multiply_in_blocks(a: Any, b: Any, out: Any, height: Any, width: Any, block: lw.comptime) -> None:
    """A core makes `height` x `width` elements, from dense copies of the operands that stay in its caches."""
    dtype, lane = out.dtype.widened, lw.local_id()
    batch, top, left = leading(out, lw.group_id(2), 2), lw.group_id(1) * height, lw.group_id() * width
    # The clamps to the block's size prove that the inner loop needs no bounds test.
    rows = min(height, out.shape[-2] - top)
    strips = min((rows + block.strip - 1) // block.strip, block.strips)
    panels = min((min(width, out.shape[-1] - left) + SUBGROUP_SIZE - 1) // SUBGROUP_SIZE, block.panels)
    a_copy = lw.shared(dtype, (block.strips * block.strip, block.depth), zeroed=False)
    b_copy = lw.local(dtype, block.depth, zeroed=False)
    totals = lw.local(dtype, (block.panels, block.strips * block.strip), zeroed=False)
    for start in range(0, a.shape[-1], block.depth):
        depth = min(a.shape[-1] - start, block.depth)
        for i in range(strips * block.strip):
            for k in range(0, depth, SUBGROUP_SIZE):
                a_copy[i, k + lane] = dtype(lw.load(a, (*batch, top + i, start + k + lane), fill=0))
        lw.barrier()
        for panel in range(panels):
            column = left + panel * SUBGROUP_SIZE
            if block.b_along_k:
                for first in range(0, depth, SUBGROUP_SIZE):
                    for k, value in enumerate(turned_square(b, batch, column, start + first, dtype)):
                        b_copy[first + k] = value
            else:
                for k in range(depth):
                    b_copy[k] = dtype(lw.load(b, (*batch, start + k, column + lane), fill=0))
            for strip in range(strips):
                own = [strip * block.strip + i for i in range(block.strip)]
                sums = [dtype(0) for _ in own]
                for k in range(depth):
                    sums = [add_product(a_copy[i, k], b_copy[k], sums[n], dtype) for n, i in enumerate(own)]
                for n, i in enumerate(own):
                    totals[panel, i] = (totals[panel, i] if start else dtype(0)) + sums[n]
        lw.barrier()
    for i in range(rows):
        for panel in range(panels):
            column = left + panel * SUBGROUP_SIZE + lane
            if column < out.shape[-1]:
                out[*batch, top + i, column] = out.dtype(totals[panel, i])
