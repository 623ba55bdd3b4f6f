"""matmul's kernels for a thin operand, whose speed is that of reading the other one.

Those for few rows add an element's products in the order of `matmul_kernels.py`, so a row's bits do not depend on
how many there are. The operands have the result's batch axes, of which there is at least one.
"""

from __future__ import annotations

from typing import Any

from lanewise import lang as lw
from lanewise.ir import SUBGROUP_SIZE
from lanewise.ops.common.batches import leading
from lanewise.ops.parallel.matmul_kernels import TILE_INVOCATIONS, add_product, fetch, stage, turned_square
from lanewise.runtime.kernels.kernel import library_kernel

STRIP_ROWS = TILE_INVOCATIONS // SUBGROUP_SIZE
SWEEP_ROWS, SWEEP_PANELS, _SWEEP_DEPTH = 4, 32, 8


@library_kernel
def multiply_by_column(a: Any, b: Any, out: Any, chunk: Any, ways: lw.comptime) -> None:
    """A subgroup for each chunk of each row, whose sum goes to a column of `out`. Without `b`, it adds up `a`.

    `b` comes as a row. A CPU wants all lanes on, so it takes `ways` whole vectors at a time, each to a sum of its own.
    """
    dtype, number = out.dtype.widened, lw.group_id() * lw.workgroup_size(1) + lw.local_id(1)
    is_row, start = number < out.size // out.shape[-1], lw.group_id(1) * chunk
    *batch, row = leading(out, number)
    total, stop = dtype(0), min(start + chunk, a.shape[-1])
    if is_row:
        if ways:
            sums = [total for _ in range(ways)]
            while start + ways * SUBGROUP_SIZE <= stop:
                places = [start + way * SUBGROUP_SIZE + lw.local_id() for way in range(ways)]
                sums = [_add_term(a, b, batch, row, k, sums[way], dtype) for way, k in enumerate(places)]
                start += ways * SUBGROUP_SIZE
            total = sum(sums)
        for k in range(start + lw.local_id(), stop, SUBGROUP_SIZE):
            total = _add_term(a, b, batch, row, k, total, dtype)
    total = lw.subgroup_sum(total)
    if is_row and lw.local_id() == 0:
        out[*batch, row, lw.group_id(1)] = out.dtype(total)


@lw.func
def _add_term(a: Any, b: Any, batch: Any, row: Any, k: Any, total: Any, dtype: Any) -> Any:
    return add_product(dtype(a[*batch, row, k]), dtype(1 if b is None else b[*batch, 0, k]), total, dtype)


def strip_cells(depth: int) -> int:
    """Of shared memory."""
    return depth * (SUBGROUP_SIZE + 1 + STRIP_ROWS)


@library_kernel(workgroup_size=TILE_INVOCATIONS)
def multiply_in_strips(a: Any, b: Any, out: Any, tile: lw.comptime, span: lw.comptime) -> None:
    """A GPU's whole workgroup fetches deep slabs of a subgroup's width of columns, and each row has a subgroup."""
    dtype, batch, left = out.dtype.widened, leading(out, lw.group_id(2), 2), lw.group_id() * SUBGROUP_SIZE
    row, lane, share = lw.local_id() // SUBGROUP_SIZE, lw.local_id() % SUBGROUP_SIZE, tile.depth // SUBGROUP_SIZE
    a_slab = lw.shared(dtype, (STRIP_ROWS, tile.depth), zeroed=False)
    b_slab = lw.shared(dtype, (1, tile.depth, SUBGROUP_SIZE + 1), zeroed=False)
    # Past the end of k the products are -0, which changes no sum.
    a_fill, b_fill = a.dtype(-0.0 if dtype.is_float else 0), b.dtype(0)
    total = partial = dtype(0)
    a_next = lw.load(a, (*batch, row, lane * share), share, fill=a_fill)
    b_next = fetch(b, batch, left, 0, tile.b_along_k, tile, b_fill)
    for start in range(0, a.shape[-1], tile.depth):
        lw.store(a_slab, (row, lane * share), dtype(a_next))
        stage(b_slab, 0, b_next, tile.b_along_k, tile)
        lw.barrier()
        a_next = lw.load(a, (*batch, row, start + tile.depth + lane * share), share, fill=a_fill)
        b_next = fetch(b, batch, left, start + tile.depth, tile.b_along_k, tile, b_fill)
        if row < out.shape[-2]:
            # The products form one chain, so only its reads can overlap. A loop would wait for them at each turn.
            for k in lw.unroll(range(tile.depth)):
                partial = add_product(a_slab[row, k], b_slab[0, k, lane], partial, dtype)
            if span == tile.depth or (start + tile.depth) % span == 0:
                total, partial = total + partial, dtype(0)
        lw.barrier()
    if row < out.shape[-2] and left + lane < out.shape[-1]:
        out[*batch, row, left + lane] = out.dtype(total + partial)


@library_kernel(workgroup_size=SUBGROUP_SIZE)
def multiply_in_sweeps(
    a: Any, b: Any, out: Any, width: Any, rows: lw.comptime, b_along_k: lw.comptime, span: lw.comptime
) -> None:
    """A core sweeps `width` columns along a few rows of `b` at a time, which is the order that they lie in."""
    dtype, batch, left = out.dtype.widened, leading(out, lw.group_id(2), 2), lw.group_id() * width
    panels = min((min(width, out.shape[-1] - left) + SUBGROUP_SIZE - 1) // SUBGROUP_SIZE, SWEEP_PANELS)
    sums, totals = lw.local(dtype, (SWEEP_PANELS, rows)), lw.local(dtype, (SWEEP_PANELS, rows))
    a_fill = a.dtype(-0.0 if dtype.is_float else 0)
    depth = SUBGROUP_SIZE if b_along_k else _SWEEP_DEPTH
    for start in range(0, a.shape[-1], depth):
        factors = [[lw.load(a, (*batch, row, start + k), fill=a_fill) for k in range(depth)] for row in range(rows)]
        for panel in range(panels):
            first = left + panel * SUBGROUP_SIZE
            if b_along_k:
                values = turned_square(b, batch, first, start, dtype)
            else:
                places = [(*batch, start + k, first + lw.local_id()) for k in range(depth)]
                values = [dtype(lw.load(b, place, fill=b.dtype(0))) for place in places]
            for row in lw.unroll(range(rows)):
                partial = sums[panel, row]
                for k in lw.unroll(range(depth)):
                    partial = add_product(dtype(factors[row][k]), values[k], partial, dtype)
                sums[panel, row] = partial
        if (start + depth) % span == 0:
            for panel in range(panels):
                for row in lw.unroll(range(rows)):
                    totals[panel, row], sums[panel, row] = totals[panel, row] + sums[panel, row], dtype(0)
    for panel in range(panels):
        column = left + panel * SUBGROUP_SIZE + lw.local_id()
        for row in lw.unroll(range(rows)):
            if column < out.shape[-1]:
                out[*batch, row, column] = out.dtype(totals[panel, row] + sums[panel, row])
