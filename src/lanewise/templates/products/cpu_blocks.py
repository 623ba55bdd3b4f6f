"""A CPU's product: a core makes a block of the result, from dense copies of the operands that stay in its caches."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.ir import SUBGROUP_SIZE
from lanewise.runtime.call.recorder import Recorder
from lanewise.templates.products.jobs import Job, Template, launch
from lanewise.templates.products.pieces import add_product, finish, padded, share_of, turned_square
from lanewise.templates.splicing import size

_ROWS, _PANELS, _LONGEST_STRIP = 384, 8, 12
_BLOCKS_PER_CORE = 4


class Block(NamedTuple):
    strip: int
    """The rows whose sums a core's registers hold, for a subgroup's width of columns: a panel."""
    strips: int
    panels: int


def multiply_in_blocks(work: Recorder, job: Job) -> None:
    traits, rows = work.traits, job.epilogue.domain.columns
    # One row's worth of registers holds a row of `b`, and another the elements of `a`.
    strip = min(max(traits.register_bytes // (SUBGROUP_SIZE * job.order.dtype.itemsize) - 2, 1), _LONGEST_STRIP)
    block = Block(strip, _ROWS // strip, _PANELS // len(job.products))
    height, width = -(-rows // -(-rows // (block.strips * strip))), block.panels * SUBGROUP_SIZE
    while traits.units > 1 and math.prod(job.tiles(height, width)) < _BLOCKS_PER_CORE * traits.units:
        if max(height, width) <= 2 * SUBGROUP_SIZE:
            break
        height, width = (-(-height // 2), width) if height > width else (height, width // 2)
    height = -(-height // strip) * strip
    template = Template(_multiply, (SUBGROUP_SIZE, 1, 1), "a matrix product in blocks", block)
    launch(work, job, template, job.tiles(height, width), height=height, width=width)


@lw.func
def _multiply(products: Any, outs: Any, order: Any, block: Any) -> None:
    dtype, lane, (_, all_rows, columns) = order.dtype, lw.local_id(), outs[0].shape
    number, top, left = lw.group_id(2), lw.group_id(1) * size("height"), lw.group_id() * size("width")
    batch, first, stop = share_of(products, number, order)
    rows = min(size("height"), all_rows - top)
    strips = (rows + block.strip - 1) // block.strip
    panels = (min(size("width"), columns - left) + SUBGROUP_SIZE - 1) // SUBGROUP_SIZE
    a_copy = lw.shared(dtype, (block.strips * block.strip, order.span), zeroed=False)
    b_copy = lw.local(dtype, order.span, zeroed=False)
    totals = lw.local(dtype, (len(products), block.panels, block.strips * block.strip), zeroed=False)
    for p, (a, b) in enumerate(products):
        for start in range(first, stop, order.span):
            depth = min(stop - start, order.span)
            for i in range(strips * block.strip):
                for k in range(0, depth, SUBGROUP_SIZE):
                    a_copy[i, k + lane] = padded(a, batch, top + i, start + k + lane, dtype)
            lw.barrier()
            for panel in range(panels):
                column = left + panel * SUBGROUP_SIZE
                if b.along_k:
                    for at in range(0, depth, SUBGROUP_SIZE):
                        for k, value in enumerate(turned_square(b, batch, column, start + at, dtype)):
                            b_copy[at + k] = value
                else:
                    for k in range(depth):
                        b_copy[k] = padded(b, batch, column + lane, start + k, dtype)
                for strip in range(strips):
                    own = [strip * block.strip + i for i in range(block.strip)]
                    sums = [dtype(0) for _ in own]
                    for k in range(depth):
                        sums = [add_product(a_copy[i, k], b_copy[k], sums[n], dtype) for n, i in enumerate(own)]
                    for n, i in enumerate(own):
                        totals[p, panel, i] = (totals[p, panel, i] if start > first else dtype(0)) + sums[n]
            lw.barrier()
    for i in range(rows):
        for panel in range(panels):
            column = left + panel * SUBGROUP_SIZE + lane
            if column < columns:
                finish(outs, number, top + i, column, [totals[p, panel, i] for p in range(len(products))])
