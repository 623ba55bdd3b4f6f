"""A formula's steps, applied to whole tiles of a product."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from lanewise.ir import Buffer, Instr
from lanewise.ir.tiles import tile_type
from lanewise.lang.context import Context
from lanewise.lang.function import intrinsic
from lanewise.lang.slices import position
from lanewise.lang.values import Tile, Value
from lanewise.runtime.plan.steps import Region
from lanewise.templates.formula import COLUMN, INNER, Formula
from lanewise.templates.products.jobs import AXES, Epilogue
from lanewise.templates.splicing import Point, Splicer


def _axes_of(formula: Formula, indices: Sequence[int]) -> list[str | None]:
    """For each index that is just a row or a column of the product, which."""
    steps = (formula.steps[k] for k in indices)
    return [step.attr if step.op == "position" and step.attr in (COLUMN, INNER) else None for step in steps]


def with_both_axes(epilogue: Epilogue) -> Epilogue:
    """A formula leaves out an axis of extent 1, but a tile is stored along two."""
    formula, slots, operands = epilogue.formula, list(epilogue.formula.slots), list(epilogue.operands)
    for write in formula.writes:
        region, axes = operands[write.slot], _axes_of(formula, write.indices)
        assert isinstance(region, Region)
        own, leading = dict(zip(axes, zip(*region.type[1:], strict=True), strict=True)), axes.count(None)
        extents, strides = zip(*(own.get(axis, (1, 1)) for axis in (COLUMN, INNER)), strict=True)
        shape, steps = (*region.type.shape[:leading], *extents), (*region.type.strides[:leading], *strides)
        operands[write.slot] = region._replace(type=region.type._replace(shape=shape, strides=steps))
        slots[write.slot] = slots[write.slot]._replace(ndim=len(shape))
    return epilogue._replace(formula=formula._replace(slots=tuple(slots)), operands=operands)


@intrinsic
def finish_tiles(
    ctx: Context, outs: Value, number: Value, top: Value, left: Value, tiles: Sequence[Tile], rows: Value = None
) -> None:
    """Make the formula's writes, for these tiles of the products, or for that many of their first `rows`."""
    assert isinstance(ctx, Splicer)
    formula, shape = ctx.formula, tiles[0].shape
    corner = tuple(position(ctx, at) for at in (number, top, left))
    given = {k: tiles[step.attr].instr for k, step in enumerate(formula.steps) if step.op == "given"}
    sources = [*given, *(k for k in range(len(formula.steps)) if _axes_of(formula, [k]) != [None])]
    varying = set().union(*map(ctx.dependencies.following, sources))

    def corner_of(leading: Sequence[int], rank: int) -> list[Instr]:
        values = ctx.at(Point(AXES, corner), leading)
        return [*(values[k] for k in leading), *corner[-rank:]]

    # What is read at the product's own places comes as a tile. Any other read is made element by element.
    for k, step in enumerate(formula.steps):
        axes = _axes_of(formula, step.args) if step.op == "read" else []
        rank = 2 if axes[-2:] == [COLUMN, INNER] else int(axes[-1:] == [INNER])
        if rank and varying.isdisjoint(step.args[:-rank]):
            array = ctx.params[step.attr]
            indices, kind = corner_of(step.args[:-rank], rank), tile_type(array.dtype, shape[-rank:])
            given[k] = ctx.emit("tile_load", *indices, ctx.const(0, array.dtype), dtype=kind, ref=array)

    def element(step: int) -> Instr:
        places = [ctx.op("add", corner[1 + axis], ctx.position("tile_index", axis)) for axis in (0, 1)]
        lasts = [ctx.op("sub", extent, ctx.const(1)) for extent in outs[0].extents(ctx)[1:]]
        # Past an edge the last element is read again, and reports no error.
        point = Point(AXES, (corner[0], *map(partial(ctx.op, "minimum"), places, lasts)))
        values = {k: ctx.tile_get(given[k]) for k in _needed(ctx, step, given)}
        value: Instr = ctx.evaluate([step], point, values, list(map(partial(ctx.op, "le"), places, lasts)))[step]
        return value

    # Every tile is made before any is stored, so a result may replace an input.
    results = [ctx.tile_map(shape, partial(element, write.value)) for write in formula.writes]
    limit = () if rows is None else (position(ctx, rows),)
    for write, result in zip(formula.writes, results, strict=True):
        leading = write.indices[: _axes_of(formula, write.indices).count(None)]
        array = ctx.params[write.slot]
        assert isinstance(array, Buffer)
        ctx.emit("tile_store", *corner_of(leading, 2), *limit, result, ref=array)


def _needed(splicer: Splicer, step: int, given: dict[int, Instr]) -> list[int]:
    operands = (arg for k in splicer.dependencies.needed([step], given) for arg in splicer.formula.steps[k].args)
    return [k for k in dict.fromkeys([step, *operands]) if k in given]
