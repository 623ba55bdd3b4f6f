"""The product in tiles, which is on tensor cores where there are any."""

from __future__ import annotations

import math
from typing import Any

from lanewise import lang as lw
from lanewise.backends.interface import Grid, Traits
from lanewise.ir import SUBGROUP_SIZE
from lanewise.lang.function import Func
from lanewise.runtime.call.recorder import Recorder
from lanewise.templates.products import tile_shapes
from lanewise.templates.products.jobs import Job, Template, launch
from lanewise.templates.products.pieces import place, share_of
from lanewise.templates.products.repacking import factor_type, repacked
from lanewise.templates.products.tile_epilogue import finish_tiles, with_both_axes
from lanewise.templates.products.tile_shapes import Shape

_BAND = 2048
"""Tiles go down bands of this many rows, so that those in flight share their operands in the cache."""


def multiply_in_tiles(work: Recorder, job: Job) -> None:
    job = repacked(work, job)._replace(epilogue=with_both_axes(job.epilogue))
    shape = tile_shapes.choose(job, factor_type(job, work.traits), work.traits)
    tiles = math.prod(job.tiles(shape.rows, shape.columns))
    launch(work, job, *in_tiles(_multiply, "a matrix product", job, shape, tiles, work.traits))


def in_tiles(kernel: Func, name: str, job: Job, shape: Shape, tiles: int, traits: Traits) -> tuple[Template, Grid]:
    """The template and the workgroups for this many tiles."""
    description = f"{name} in tiles of {shape.rows} x {shape.columns}"
    template = Template(kernel, (shape.subgroups * SUBGROUP_SIZE, 1, 1), description, shape, job.order.math)
    return template, (min(tiles, traits.units // shape.units) if shape.is_persistent else tiles, 1, 1)


@lw.func
def _multiply(products: Any, outs: Any, order: Any, shape: Any) -> None:
    count, rows, columns = outs[0].shape
    down, across = (rows + shape.rows - 1) // shape.rows, (columns + shape.columns - 1) // shape.columns
    own = lw.group_id()
    for tile in range(own, count * down * across, lw.group_count()) if shape.is_persistent else (own,):
        number, top, left = tile_at(tile, rows, columns, shape)
        totals = tile_totals(products, share_of(products, number, order), top, left, order, shape)
        finish_tiles(outs, number, top, left, [out.dtype(total) for out, total in zip(outs, totals, strict=True)])


@lw.func
def tile_at(tile: Any, rows: Any, columns: Any, shape: Any) -> Any:
    """The item of the flat batch, the first row and the first column of the tile that has this number."""
    down, across = (rows + shape.rows - 1) // shape.rows, (columns + shape.columns - 1) // shape.columns
    in_band = _BAND // shape.rows
    number, within = divmod(tile, down * across)
    band, within = divmod(within, in_band * across)
    height = lw.clamp(down - band * in_band, 1, in_band)
    return number, (band * in_band + within % height) * shape.rows, within // height * shape.columns


@lw.func
def tile_totals(products: Any, share: Any, top: Any, left: Any, order: Any, shape: Any) -> Any:
    batch, first, stop = share
    zeros = [lw.tile_zeros((shape.rows, shape.columns), order.dtype) for _ in products]
    if not shape.has_spans:
        sums = _sums(products, batch, first, stop, top, left, zeros, shape)
        # The zeros past the end of k may or may not turn a sum of -0 into 0, and that must not depend on the tile.
        return [each + 0 for each in sums] if shape.dtype is order.dtype and order.dtype.is_float else sums
    totals = zeros
    for start in range(first, stop, order.span):
        sums = _sums(products, batch, start, min(start + order.span, stop), top, left, zeros, shape)
        totals = [total + each for total, each in zip(totals, sums, strict=True)]
    return totals


@lw.func
def _sums(products: Any, batch: Any, start: Any, stop: Any, top: Any, left: Any, sums: Any, shape: Any) -> Any:
    for k in range(start, stop, shape.depth):
        lefts = _factors([a for a, _ in products], batch, top, shape.rows, k, shape)
        rights = _factors([b for _, b in products], batch, left, shape.columns, k, shape)
        sums = [lw.tile_dot(a, b.T, each) for a, b, each in zip(lefts, rights, sums, strict=True)]
    return sums


@lw.func
def _factors(factors: Any, batch: Any, at: Any, side: Any, k: Any, shape: Any) -> Any:
    """Tiles of `side` rows or columns by `shape.depth`. An operand that two products share is loaded once."""
    first = _factor(factors[0], batch, at, side, k, shape)
    is_shared = [x.array is factors[0].array and x.along_k == factors[0].along_k for x in factors]
    return [first if is_shared[n] else _factor(x, batch, at, side, k, shape) for n, x in enumerate(factors)]


@lw.func
def _factor(x: Any, batch: Any, at: Any, side: Any, k: Any, shape: Any) -> Any:
    tile = lw.tile_load(x.array, place(x, batch, at, k), place(x, (), side, shape.depth))
    if tile.dtype is not shape.dtype and not (shape.dtype.is_float and shape.dtype.bits == 8):
        tile = shape.dtype(tile)
    return tile if x.along_k else tile.T
