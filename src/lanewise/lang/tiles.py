"""What kernel code can do with a tile besides arithmetic: its attributes, methods, subscripts and products."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.ir import DType, Instr, tiles
from lanewise.ir.types import i8, i16, u8
from lanewise.lang import conversion
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.function import Intrinsic
from lanewise.lang.intrinsics.scalar import require_dtype
from lanewise.lang.tile_reductions import REDUCTIONS, reduce, transposed
from lanewise.lang.values import Scalar, Tile, Value, describe, ir_type, known_int

_ALL = slice(None)
_KEEP_SHAPE = "a reduction along rows gives a column (R, 1) only with `keepdims=True`, and otherwise a row (R,)."


def require_tile(value: Value, what: str) -> Tile:
    if not isinstance(value, Tile):
        raise Fault(
            "wrong-kind",
            f"{what} must be a tile, but is {describe(value)}.",
            "get one from `lw.tile_load`, `lw.tile_zeros` or `lw.tile_full`.",
        )
    return value


def require_shape(shape: Value) -> tuple[int, ...]:
    extents = tuple(known_int(side, "A tile's shape") for side in (shape if isinstance(shape, tuple) else (shape,)))
    if problem := tiles.shape_problem(extents):
        raise Fault("tile-shapes", *problem)
    return extents


def refuse_write(*operands: Value, is_update: bool) -> None:
    """For the indices and values of a write to one element."""
    if not any(isinstance(each, Tile) for each in operands):
        return
    if is_update:
        raise Fault(
            "wrong-kind",
            "An atomic, or an update of an array's element, takes no tile.",
            "give each workgroup a slice of its own to store to, and combine the slices afterwards, as with "
            "`ops.sum(parts, axis=0)`. Loading, adding and storing a tile is a race if another workgroup does so too.",
        )
    raise Fault("wrong-kind", "A store of one element takes no tile.", "write `lw.tile_store(array, corner, tile)`.")


def attribute(ctx: Context, tile: Tile, name: str) -> Value:
    match name:
        case "dtype":
            return ir_type(tile.dtype)
        case "shape":
            return tile.shape
        case "ndim":
            return len(tile.shape)
        case "size":
            return tile.instr.tile.size
        case "T" if len(tile.shape) == 1:
            return tile
        case "T" | "mT" if len(tile.shape) == 2:
            return replace(transposed(ctx, tile), has_unit_axis=tile.shape[1] == 1)
        case "astype":
            return Intrinsic(lambda ctx, dtype: conversion.cast(ctx, tile, require_dtype(dtype)), name)
        case _ if name in REDUCTIONS:
            return Intrinsic(lambda ctx, axis=None, keepdims=False: reduce(ctx, name, tile, axis, keepdims), name)
    raise Fault(
        "unknown-attribute",
        f"There is no `.{name}` on {describe(tile)}.",
        "a tile has `.shape`, `.dtype`, `.T`, `.astype`, `.sum`, `.mean`, `.max`, `.min`, `.any` and `.all`. "
        "Math is written as functions, as in `lw.exp(t)`.",
    )


def get_item(ctx: Context, tile: Tile, key: Value) -> Tile:
    is_row = len(tile.instr.tile.shape) == 1
    if is_row and key in (None, (None, _ALL)):
        return replace(tile, has_unit_axis=True)
    if tile.has_unit_axis and key in (0, (0, _ALL)):
        return replace(tile, has_unit_axis=False)
    if key == ((_ALL, None) if is_row else (_ALL, 0)) and not tile.instr.tile.is_matrix:
        return transposed(ctx, tile)
    raise Fault(
        "bad-index",
        "A tile has no subscripts, but for `v[:, None]`, which makes a row a column, and `c[:, 0]`, which undoes that.",
        "load the part that you need as a tile of its own, or pick elements with `lw.select` and `lw.tile_index`.",
    )


def product(ctx: Context, a: Value, b: Value, acc: Value = None) -> Tile:
    given = [require_tile(x, "An operand of `tile_dot`") for x in (a, b, *([] if acc is None else [acc]))]
    if {given[0].dtype, given[1].dtype} == {i8, u8} and given[0].shape[-1] % tiles.BYTE_STEP:
        given[:2] = (conversion.cast(ctx, tile, i16) for tile in given[:2])
    types = [tile.instr.tile for tile in given]
    if problem := tiles.product_problem(types[0], types[1], types[2] if types[2:] else None):
        raise Fault("tile-shapes" if types[0].columns != types[1].rows else "wrong-kind", *problem)
    instr = ctx.tile_dot(*(tile.instr for tile in given))
    return Tile(ctx, instr, instr.tile.element)


def common_shape(given: Sequence[Tile]) -> tuple[int, ...]:
    """The shape of a variable that holds these tiles on different paths."""
    shape = tiles.broadcast([tile.shape for tile in given])
    other = next((tile for tile in given if tile.instr.tile.shape != given[0].instr.tile.shape), None)
    if shape is None or (other and not other.ctx.lets_grow(shape)):
        message = f"It is {describe(given[0])} on one, and {describe(other)} on another."
        raise Fault("conflicting-values", message, f"give it tiles of one shape: {_KEEP_SHAPE}")
    return shape


def require_same_shape(ctx: Context, old: Value, new: Value) -> None:
    """Refuse an augmented assignment that would change a tile's shape, as NumPy does for an array."""
    if isinstance(old, Tile) and old.instr.tile.shape != new.instr.tile.shape:
        if not (ctx.in_library or ctx.lets_grow(new.shape)):
            message = f"This update would change the shape of a tile from {old.shape} to {new.shape}."
            raise Fault(
                "tile-shapes",
                message,
                f"start it with the shape that it ends with, or check the operand: {_KEEP_SHAPE}",
            )


def converted(ctx: Context, value: Value, dtype: DType, shape: tuple[int, ...]) -> Instr:
    """A number or a tile as a tile of this type and shape, as a variable that holds both needs."""
    if isinstance(value, Tile) and value.instr.dtype is tiles.tile_type(ir_type(dtype), shape):
        return value.instr

    def element() -> Scalar:
        number = Scalar(ctx.tile_get(value.instr), value.dtype) if isinstance(value, Tile) else value
        return Scalar(conversion.operand(ctx, number, dtype), dtype)

    result: Tile = conversion.make_tile(ctx, shape, element)
    return result.instr
