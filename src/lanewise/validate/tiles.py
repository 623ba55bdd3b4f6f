"""The rules of tiles: their types, what the block of a `tile_map` may hold, and the room that a product takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lanewise.errors import Diagnostic
from lanewise.ir import Buffer, DType, Instr, Program, limits, tiles, walk
from lanewise.ir.instructions import COLLECTIVES, POSITIONS, WRITERS
from lanewise.ir.operations import NUMBER
from lanewise.ir.tiles import TileType
from lanewise.ir.types import index
from lanewise.validate.codes import counted, fault

_IN_A_MAP = ("tile_index", "tile_get", "tile_yield")
_NOT_IN_A_MAP = COLLECTIVES | POSITIONS - {"group_id", "group_count"} | {"print"}


class Refused(Exception):
    """An instruction on tiles is not valid. Its arguments are a code, a message and a fix."""


def infer(instr: Instr, operands: Sequence[DType], enclosing: Instr | None) -> DType | None:
    """The type of a tile instruction, inside the `tile_map` that encloses it, if one does."""
    op = instr.op
    if op in _IN_A_MAP:
        if enclosing is None or not isinstance(enclosing.dtype, TileType):
            raise Refused("tile-map", f"`{op}` is not inside a `tile_map`.", "move it into the block of one.")
        return _in_map(instr, operands, enclosing.dtype)
    if op in ("tile_map", "tile_load") and (problem := tiles.shape_problem(instr.tile.shape)):
        raise Refused("tile-shape", *problem)
    if op == "tile_map":
        return instr.dtype
    if op in ("tile_load", "tile_store"):
        _access(instr, operands)
        return instr.dtype if op == "tile_load" else None
    given = [_tile(op, each) for each in operands]
    if op == "tile_dot":
        if len(given) not in (2, 3):
            raise Refused("operand-count", f"`{op}` was given {counted(len(given), 'operand')}.", "pass 2 or 3.")
        if problem := tiles.product_problem(given[0], given[1], given[2] if given[2:] else None):
            raise Refused("tile-operand", *problem)
        return tiles.product_type(given[0], given[1])
    (tile,) = given
    if op == "tile_transpose":
        return tiles.transposed(tile)
    if not tile.is_matrix or tile.element not in NUMBER.dtypes:
        message = f"`{op}` takes a matrix of {NUMBER.description}, and was given {tile}."
        raise Refused("tile-operand", message, "cast or broadcast it first, in a `tile_map`.")
    return tiles.reduced(tile)


def _tile(op: str, dtype: DType) -> TileType:
    if not isinstance(dtype, TileType):
        raise Refused("tile-operand", f"`{op}` needs a tile, and was given {dtype}.", "make one with a `tile_map`.")
    return dtype


def _in_map(instr: Instr, operands: Sequence[DType], result: TileType) -> DType | None:
    if instr.op == "tile_index":
        if type(instr.attr) is not int or not 0 <= instr.attr < len(result.shape):
            raise Refused("axis", f"A tile of shape {result.shape} has no axis {instr.attr!r}.", "use one that it has.")
        return index
    if instr.op == "tile_yield":
        if operands[0] is not result.element:
            message = f"The tile holds {result.element}, and `tile_yield` was given {operands[0]}."
            raise Refused("value-type", message, f"cast the value to {result.element}.")
        return None
    tile = _tile(instr.op, operands[0])
    if tiles.broadcast([tile.shape, result.shape]) != result.shape:
        message = f"A tile of shape {tile.shape} does not broadcast to {result.shape}."
        raise Refused("tile-shape", message, "give it that shape, or make it a row or a column of that shape.")
    return tile.element


def _access(instr: Instr, operands: Sequence[DType]) -> None:
    op, array = instr.op, instr.ref
    if array.space == "local":
        message = f"`{op}` names `{array.name}`, which each invocation has to itself."
        raise Refused("tile-operand", message, "use an argument or a shared array.")
    has_rows = op == "tile_store" and len(operands) == array.ndim + 2 and len(_tile(op, operands[-1]).shape) == 2
    if len(operands) != array.ndim + 1 + has_rows:
        wanted = f"{counted(array.ndim, 'index', 'indices')} and a value"
        message = f"`{op}` on `{array.name}` takes {wanted}, and was given {counted(len(operands), 'operand')}."
        raise Refused("index-count", message, "give the corner one index for each axis.")
    *corner, value = operands
    if wrong := [each for each in corner if each is not index]:
        raise Refused("index-type", f"An index of `{array.name}` is {wrong[0]}, and must be index.", "cast it.")
    tile = instr.tile if op == "tile_load" else _tile(op, value)
    if len(tile.shape) > array.ndim:
        message = f"`{array.name}` has {counted(array.ndim, 'axis', 'axes')}, too few for a tile of shape {tile.shape}."
        raise Refused("tile-shape", message, "use a tile with no more axes than its array.")
    for found in (tile.element, *([value] if op == "tile_load" else [])):
        if found is not array.dtype:
            message = f"`{array.name}` holds {array.dtype}, and `{op}` has {found}."
            raise Refused("value-type", message, f"cast it to {array.dtype}.")


def structure_faults(program: Program) -> Iterator[Diagnostic]:
    """For a program whose types are right."""
    owners: dict[Buffer, Instr] = {}
    mapped: set[Instr] = set()
    room = limits.SHARED_BYTES - sum(a.size * a.dtype.itemsize for a in program.arrays if a.space == "shared")
    for instr in walk(program.body):
        if instr.op == "tile_map":
            inside = list(walk(instr.blocks[0]))
            mapped.update(inside)
            owners |= {each.ref: instr for each in inside if _is_on_local(each) and each.ref not in owners}
            yield from _map_faults(instr, inside, owners)
        elif instr.op == "tile_dot" and (needed := sum(arg.tile.nbytes for arg in instr.args[:2])) > room:
            message = f"The operands of this product take {needed:,} bytes of shared memory, and {room:,} are left."
            yield fault("too-much-memory", instr.site, message, "use a shorter inner axis, and add up in a loop.")
    for instr in walk(program.body):
        if instr not in mapped and _is_on_local(instr) and instr.ref in owners:
            yield _shared_local(instr)


def _is_on_local(instr: Instr) -> bool:
    return isinstance(instr.ref, Buffer) and instr.ref.space == "local" and instr.op != "extent"


def _shared_local(instr: Instr) -> Diagnostic:
    message = f"The local array `{instr.ref.name}` is used both for a tile's elements and elsewhere."
    return fault("tile-map", instr.site, message, "make it inside the function of the elements, or use `lw.shared`.")


def _map_faults(instr: Instr, inside: list[Instr], owners: dict[Buffer, Instr]) -> Iterator[Diagnostic]:
    block, own = instr.blocks[0], set(inside)
    if not block or [each for each in inside if each.op == "tile_yield"] != block[-1:]:
        message = "The block of this `tile_map` does not have exactly one `tile_yield`, at its end."
        yield fault("tile-map", instr.site, message, "end it with one, and choose its value with a variable.")
    for each in inside:
        is_on_outer_slot = each.op in ("get", "set") and each.slot not in own
        if _is_on_local(each):
            if owners[each.ref] is not instr:
                yield _shared_local(each)
        elif each.op in _NOT_IN_A_MAP or each.op in WRITERS or is_on_outer_slot:
            message = f"A function of a tile's elements cannot use `{each.op}`: which invocation has which is hidden."
            fix = "do that before or after it. `lw.tile_index` gives an element's place, and `lw.tile_store` writes."
            yield fault("tile-map", each.site, message, fix)
