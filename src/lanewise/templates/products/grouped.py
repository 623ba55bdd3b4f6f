"""Products in which each group of rows has a matrix of its own. Only the device knows where the groups are.

The kernels find their work in a table of pieces, which comes after the operands as if it were one more product's.
"""

from __future__ import annotations

import math
from typing import Any

from lanewise import lang as lw
from lanewise.backends.interface import Grid
from lanewise.ir import SUBGROUP_SIZE, DType
from lanewise.ir.nodes import MathMode
from lanewise.runtime.call.recorder import Recorder
from lanewise.runtime.call.workspace import WorkArray
from lanewise.templates.products import cpu_blocks, ragged, tile_shapes
from lanewise.templates.products.choice import order_of
from lanewise.templates.products.cpu_choice import span_on_cpu
from lanewise.templates.products.jobs import Job, Order, Product, Template, factors_of, launch_on, stored_in
from lanewise.templates.products.pieces import count_of
from lanewise.templates.products.ragged import Pieces, piece_at, piece_count
from lanewise.templates.products.repacking import factor_type, repacked
from lanewise.templates.products.tile_epilogue import finish_tiles
from lanewise.templates.products.tiled import in_tiles, tile_at, tile_totals
from lanewise.templates.splicing import size

_DEEPEST_STEP, _STEP_ON_CPU = 64, 16
"""What a group's rows are filled up to a multiple of, where they are the inner axis."""
_NO_SPANS = 1 << 30


def multiply_groups(
    work: Recorder, x: WorkArray, w: WorkArray, offsets: WorkArray, out: WorkArray, math: MathMode
) -> None:
    """Each group's rows of `x` (rows, K) times its matrix in `w` (groups, K, N). No size is 0."""
    (rows, depth), groups = x.shape, len(w)
    product = Product(x.broadcast_to((groups, rows, depth)), w)
    job = Job([product], stored_in(work, [out[None]]), _order(work, product, depth, out.dtype.widened, math))
    if _is_in_blocks(work, job.order):
        block, height, width = cpu_blocks.choose(job, work.traits)
        pieces = ragged.cut(work, offsets, rows, height, out)
        template = Template(_rows_in_blocks, (SUBGROUP_SIZE, 1, 1), "a grouped matrix product in blocks", block)
        _launch(work, job, pieces, template, (-(-out.shape[1] // width), len(pieces.places), 1), width=width)
    else:
        job = repacked(work, job)
        shape = tile_shapes.choose(job, factor_type(job, work.traits), work.traits, min(groups, rows))
        pieces = ragged.cut(work, offsets, rows, shape.rows, out)
        tiles = len(pieces.places) * -(-out.shape[1] // shape.columns)
        _launch(
            work, job, pieces, *in_tiles(_rows_in_tiles, "a grouped matrix product", job, shape, tiles, work.traits)
        )


def multiply_along_groups(
    work: Recorder, x: WorkArray, y: WorkArray, offsets: WorkArray, out: WorkArray, mode: MathMode
) -> None:
    """For each group, the transpose of its rows of `x` times its rows of `y`. No size is 0.

    A step's tile cannot end where a group does, and a factor of 0 would not keep out the next group's NaN. So both
    operands are copied first, with zeros after each group.
    """
    groups, usual = len(out), -(-len(x) // len(out))
    order = _order(work, Product(x, y), usual, out.dtype.widened, mode)
    job = Job([Product(x.T, y)], stored_in(work, [out]), order)
    dtype, is_in_blocks = factor_type(job, work.traits), _is_in_blocks(work, order)
    pieces = ragged.cut(work, offsets, len(x), _STEP_ON_CPU if is_in_blocks else _DEEPEST_STEP)
    copies = (ragged.in_whole_pieces(work, each, pieces, dtype) for each in (x, y))
    a, b = (each.broadcast_to((groups, *each.shape)) for each in copies)
    job = job._replace(products=[Product(a.transpose(0, 2, 1), b)])
    if is_in_blocks:
        block, height, width = cpu_blocks.choose(job, work.traits)
        template = Template(_inner_in_blocks, (SUBGROUP_SIZE, 1, 1), "a product along each group, in blocks", block)
        _launch(work, job, pieces, template, job.tiles(height, width), height=height, width=width, step=pieces.height)
    else:
        typical = job._replace(products=[Product(a[:, :usual].transpose(0, 2, 1), b[:, :usual])])
        shape = tile_shapes.choose(typical, dtype, work.traits)
        shape = shape._replace(depth=min(shape.depth, pieces.height))
        tiles = math.prod(job.tiles(shape.rows, shape.columns))
        template, grid = in_tiles(_inner_in_tiles, "a product along each group,", job, shape, tiles, work.traits)
        _launch(work, job, pieces, template, grid, step=pieces.height)


def _order(work: Recorder, product: Product, depth: int, sums: DType, math: MathMode) -> Order:
    """That of `@`, with spans in place of its chunks."""
    order = order_of(product, depth, sums, math)
    if _is_in_blocks(work, order):
        return Order(sums, span_on_cpu(sums), 0, math)
    return order._replace(span=order.span if order.span < depth else _NO_SPANS, chunk=0)


def _is_in_blocks(work: Recorder, order: Order) -> bool:
    return work.traits.serial_workgroups and order.math != "portable"


def _launch(work: Recorder, job: Job, pieces: Pieces, template: Template, groups: Grid, **sizes: int) -> None:
    factors = [*factors_of(job), [(pieces.places, False), (pieces.firsts, False)]]
    launch_on(work, factors, job.epilogue, job.order, template, groups, depth=job.depth, **sizes)


@lw.func
def _turns(tiles: Any, shape: Any) -> Any:
    """The range of this workgroup's tiles. A kernel that steps by their number gets a multiprocessor to itself."""
    own = lw.group_id()
    return (own, tiles, lw.group_count()) if shape.is_persistent else (own, min(own + 1, tiles))


@lw.func
def _rows_in_tiles(operands: Any, outs: Any, order: Any, shape: Any) -> None:
    (product, (places, firsts)), (out,) = operands, outs
    count, columns = piece_count(firsts.array), out.shape[2]
    for tile in range(*_turns(count * count_of(columns, shape.columns), shape)):
        _, place, left = tile_at(tile, max(count, 1) * shape.rows, columns, shape)
        group, top, rows = piece_at(places.array, place // shape.rows)
        (total,) = tile_totals((product,), ((group,), 0, size("depth")), top, left, order, shape)
        finish_tiles(outs, 0, top, left, [out.dtype(total)], rows)


@lw.func
def _rows_in_blocks(operands: Any, outs: Any, order: Any, block: Any) -> None:
    product, (places, firsts) = operands
    if lw.group_id(1) < piece_count(firsts.array):
        group, top, rows = piece_at(places.array, lw.group_id(1))
        cpu_blocks.make_block((product,), outs, order, block, lw.index(0), ((group,), 0, size("depth")), top, rows)


@lw.func
def _share(firsts: Any, group: Any) -> Any:
    return (group,), lw.index(firsts[group]) * size("step"), lw.index(firsts[group + 1]) * size("step")


@lw.func
def _inner_in_tiles(operands: Any, outs: Any, order: Any, shape: Any) -> None:
    (product, (_, firsts)), (out,) = operands, outs
    groups, rows, columns = out.shape
    for tile in range(*_turns(groups * count_of(rows, shape.rows) * count_of(columns, shape.columns), shape)):
        group, top, left = tile_at(tile, rows, columns, shape)
        (total,) = tile_totals((product,), _share(firsts.array, group), top, left, order, shape)
        finish_tiles(outs, group, top, left, [out.dtype(total)])


@lw.func
def _inner_in_blocks(operands: Any, outs: Any, order: Any, block: Any) -> None:
    (product, (_, firsts)), group, top = operands, lw.group_id(2), lw.group_id(1) * size("height")
    rows = min(size("height"), outs[0].shape[1] - top)
    cpu_blocks.make_block((product,), outs, order, block, group, _share(firsts.array, group), top, rows)
