"""A CPU's product: a core makes a block of the result, from dense copies of the operands that stay in its caches.

The registers hold the sums of a *strip* of rows and a *panel* of columns. For one span of k, a way of a panel stays in
the first cache, a *slab* of strips in the second, and the block's panels and totals in the third.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.backends.interface import Traits
from lanewise.ir import SUBGROUP_SIZE, limits
from lanewise.runtime.call.recorder import Recorder
from lanewise.templates.products.cpu_copies import SLAB, copy_panels, copy_slab
from lanewise.templates.products.cpu_transposes import piece, transposed
from lanewise.templates.products.jobs import Job, Order, Template, launch
from lanewise.templates.products.pieces import add_product, count_of, finish, share_of
from lanewise.templates.splicing import size

_WIDTH_BYTES = 2048
"""Of a row of the widest block. The tallest is as tall as a kernel's local arrays then allow."""
_COPY_COST = 16
"""Copying an element takes about as long as this many multiplications."""


class Block(NamedTuple):
    stack: int
    """A subgroup's width of columns may take too many registers. Then a vector has this many rows of a narrow panel."""
    vectors: int
    """Of sums."""
    height: int
    width: int
    """The most rows and columns."""
    steps: int
    """The vectors of a way of a panel. One is spare, which keeps the panels out of each other's sets in the cache."""

    @property
    def panel(self) -> int:
        return SUBGROUP_SIZE // self.stack

    @property
    def strip(self) -> int:
        return self.stack * self.vectors


def multiply_in_blocks(work: Recorder, job: Job) -> None:
    block, height, width = choose(job, work.traits)
    template = Template(_multiply, (SUBGROUP_SIZE, 1, 1), "a matrix product in blocks", block)
    launch(work, job, template, job.tiles(height, width), height=height, width=width)


def choose(job: Job, traits: Traits) -> tuple[Block, int, int]:
    """The kernel's block, and the rows and the columns that a core takes at a time."""
    block = _block(job.order, len(job.products), traits)
    (batch, rows, columns, _), cores = job.epilogue.domain, traits.units

    def time(sides: tuple[int, int]) -> int:
        """Small blocks keep every core busy to the end, and large ones copy less."""
        height, width = sides
        rounds = -(-batch * -(-rows // height) * -(-columns // width) // cores)
        return rounds * (height * width + _COPY_COST * (height + width))

    heights, widths = _sides(rows, block.height, block.strip, cores), _sides(columns, block.width, SUBGROUP_SIZE, cores)
    return block, *min(((height, width) for height in heights for width in widths), key=time)


def _block(order: Order, products: int, traits: Traits) -> Block:
    """The sums take three quarters of the registers, and a row of a panel at most an eighth."""
    itemsize = order.dtype.itemsize
    stack = -(-8 * SUBGROUP_SIZE * itemsize // traits.register_bytes)
    vectors = max(traits.register_bytes * 3 // 4 // (SUBGROUP_SIZE * itemsize), 1)
    width = _WIDTH_BYTES // itemsize // products
    steps, panels = order.span // order.ways // stack + 1, width * stack // SUBGROUP_SIZE
    strips = (limits.LOCAL_BYTES // itemsize // panels - order.ways * steps) // (products * vectors)
    return Block(stack, vectors, strips * stack * vectors, width, steps)


def _sides(length: int, longest: int, multiple: int, count: int) -> list[int]:
    """Some ways to cut a length into nearly equal parts, the fewest first."""
    fewest = -(-length // longest)
    return list(dict.fromkeys(-(-length // (n * multiple)) * multiple for n in range(fewest, fewest + count)))


@lw.func
def _multiply(products: Any, outs: Any, order: Any, block: Any) -> None:
    number, top = lw.group_id(2), lw.group_id(1) * size("height")
    rows = min(size("height"), outs[0].shape[1] - top)
    make_block(products, outs, order, block, number, share_of(products, number, order), top, rows)


@lw.func
def make_block(products: Any, outs: Any, order: Any, block: Any, number: Any, share: Any, top: Any, rows: Any) -> None:
    """For these rows, and the workgroup's own columns."""
    (batch, first, stop), left, columns = share, lw.group_id() * size("width"), outs[0].shape[2]
    # The clamps to the block's size prove that the inner loop needs no bounds test.
    height = min(rows, block.height)
    width = min(size("width"), columns - left, block.width)
    a_copy = lw.shared(order.dtype, (order.ways, SLAB, order.span // order.ways), zeroed=False)
    tray = lw.shared(order.dtype, (SUBGROUP_SIZE, SLAB), zeroed=False)
    b_copy = lw.local(order.dtype, (block.width // block.panel, order.ways, block.steps), zeroed=False)
    shape = block.height // block.strip, block.width // block.panel, block.vectors
    totals = [lw.local(order.dtype, shape, zeroed=False) for _ in products]
    for p, (a, b) in enumerate(products):
        for start in range(first, stop, order.span):
            depth = min(stop - start, order.span)
            copy_panels(b, batch, left, width, start, depth, b_copy, block)
            for slab in range(count_of(height, SLAB)):
                own, upper = min(height - slab * SLAB, SLAB), top + slab * SLAB
                strips = count_of(own, block.strip)
                copy_slab(a, batch, upper, strips * block.strip, start, depth, a_copy, tray)
                # A lone span's totals are used up at once, so every slab can have the same, which stay in the cache.
                kept = slab * (SLAB // block.strip) if len(products) > 1 or stop - first > order.span else 0
                for panel in range(count_of(width, block.panel)):
                    for way in range(order.ways):
                        for strip in range(strips):
                            sums = _sums(a_copy, b_copy, strip, panel, way, depth, order, block)
                            _add(sums, totals[p], kept + strip, panel, start == first and way == 0)
                lw.barrier()
                if p == len(products) - 1 and start + depth == stop:
                    _finish_slab(outs, totals, kept, (number, upper, left), own, width, block)


@lw.func
def _sums(a_copy: Any, b_copy: Any, strip: Any, panel: Any, way: Any, depth: Any, order: Any, block: Any) -> Any:
    """One way of one span, for a strip and a panel."""
    lane, sums = lw.lane_id(), [order.dtype(0) for _ in range(block.vectors)]
    rows = [strip * block.strip + n * block.stack + lane // block.panel for n in range(block.vectors)]
    for step in range(count_of(depth, order.ways * block.stack)):
        terms = b_copy[panel, way, step]
        for n in lw.unroll(range(block.stack)):
            right = piece(terms, n, block.panel)
            lefts = [a_copy[way, row, step * block.stack + n] for row in rows]
            sums = [add_product(left, right, x, order.dtype) for left, x in zip(lefts, sums, strict=True)]
    return sums


@lw.func
def _add(sums: Any, totals: Any, strip: Any, panel: Any, is_first: Any) -> None:
    if is_first:
        for n, partial in enumerate(sums):
            totals[strip, panel, n] = totals.dtype(0) + partial  # A total is never -0.
    else:
        for n, partial in enumerate(sums):
            totals[strip, panel, n] = totals[strip, panel, n] + partial


@lw.func
def _finish_slab(outs: Any, totals: Any, first: Any, corner: Any, rows: Any, width: Any, block: Any) -> None:
    number, top, left = corner
    for row in range(rows):
        for part in range(count_of(width, SUBGROUP_SIZE)):
            values = [
                _unstacked(each, first + row // block.strip, row % block.strip, part, width, block) for each in totals
            ]
            column = part * SUBGROUP_SIZE + lw.lane_id()
            if column < width:
                finish(outs, number, top + row, left + column, values)


@lw.func
def _unstacked(totals: Any, strip: Any, row: Any, part: Any, width: Any, block: Any) -> Any:
    """A subgroup's width of one row. The last panel stands in for any that were not made."""
    panels = [min(part * block.stack + n, max(width - 1, 0) // block.panel) for n in range(block.stack)]
    rows = transposed([totals[strip, panel, row // block.stack] for panel in panels], block.panel)
    found = rows[0]
    for n in lw.unroll(range(1, block.stack)):
        found = lw.select(row % block.stack == n, rows[n], found)
    return found
