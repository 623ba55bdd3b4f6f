"""A tile's reductions along any axes, made of the IR's one: along the rows of a matrix."""

from __future__ import annotations

from dataclasses import replace

from lanewise.ir import Buffer, DType
from lanewise.ir.tiles import SIDE
from lanewise.ir.types import bool_, f32, f64
from lanewise.lang.arithmetic import apply
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.conversion import cast, make_tile
from lanewise.lang.values import Scalar, Tile, Value, known, known_int

REDUCTIONS = {
    "sum": "tile_sum",
    "mean": "tile_sum",
    "max": "tile_max",
    "min": "tile_min",
    "any": "tile_max",
    "all": "tile_min",
}


def transposed(ctx: Context, tile: Tile) -> Tile:
    """A row and a column are each other's."""
    return Tile(ctx, ctx.on_tile("tile_transpose", tile.instr), tile.dtype, tile.stored_as)


def reduce(ctx: Context, name: str, tile: Tile, axis: Value, keepdims: Value) -> Value:
    """As in NumPy, except that a single element is always a number."""
    axes, keepdims, op = _axes(tile, axis), known(keepdims, "`keepdims`"), REDUCTIONS[name]
    held, dtype = tile.instr.tile, bool_ if name in ("any", "all") else tile.dtype
    down, across = -2 in axes and held.rows > 1, -1 in axes and held.columns > 1
    if op == "tile_sum":
        dtype = dtype.widened if name == "sum" or dtype.is_float else f64 if dtype.bits == 64 else f32
    result: Value = _as(ctx, _as(ctx, tile, dtype), dtype.widened)
    if (down or held.rows == 1) and (across or held.columns == 1):
        result = _whole(ctx, op, result)
    elif down:
        result = replace(transposed(ctx, _rows(ctx, op, transposed(ctx, result))), has_unit_axis=bool(keepdims))
    elif across:
        result = _rows(ctx, op, result)
    if name == "mean":
        result = apply(ctx, "div", result, (held.rows if down else 1) * (held.columns if across else 1))
    result = _as(ctx, result, dtype)
    if isinstance(result, Scalar) or keepdims or not axes:
        return result
    return transposed(ctx, result) if result.shape[-1] == 1 else replace(result, has_unit_axis=False)


def _axes(tile: Tile, axis: Value) -> set[int]:
    """Counted from the end."""
    rank = len(tile.shape)
    listed = range(rank) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    numbers = [known_int(each, "`axis`") for each in listed]
    axes = {each % rank - rank for each in numbers if -rank <= each < rank}
    if len(axes) < len(numbers):
        message = f"A tile of shape {tile.shape} cannot be reduced along axis={known(axis, '`axis`')}."
        raise Fault("bad-call", message, "use 0 for the first axis or -1 for the last, or leave out `axis` for all.")
    return axes


def _as(ctx: Context, value: Value, dtype: DType) -> Value:
    return value if value.dtype is dtype else cast(ctx, value, dtype)


def _rows(ctx: Context, op: str, matrix: Tile) -> Tile:
    return Tile(ctx, ctx.on_tile(op, matrix.instr), matrix.dtype)


def _whole(ctx: Context, op: str, tile: Tile) -> Scalar:
    """The rows' results are reduced as one more row. A number can leave a tile only through memory."""
    line = _rows(ctx, op, tile) if tile.instr.tile.is_matrix else tile
    row = transposed(ctx, line) if line.shape[-1] == 1 else line
    repeated = make_tile(ctx, (SIDE, row.shape[-1]), lambda: Scalar(ctx.tile_get(row.instr), row.dtype))
    element, zero = row.instr.tile.element, ctx.const(0)
    ctx.arrays.append(cell := Buffer("total", element.concrete, 2, "read_write", "shared", (1, 1), False, ctx.site))
    ctx.emit("tile_store", zero, zero, _as(ctx, _rows(ctx, op, repeated), cell.dtype).instr, ref=cell)
    total = ctx.collective("group_broadcast", ctx.emit("load", zero, zero, dtype=cell.dtype, ref=cell))
    return Scalar(ctx.cast(total, element), tile.dtype)
