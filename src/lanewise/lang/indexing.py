"""Subscripts: elements of arrays, vectors and tuples."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial, reduce

from lanewise.ir import DType, Instr
from lanewise.ir.instructions import LOADS
from lanewise.ir.nodes import ACCESS_MODES
from lanewise.ir.types import index
from lanewise.lang import tiles
from lanewise.lang.arithmetic import apply, pick
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.conversion import as_complex, assigned, on_elements, operand, parts_of, vector
from lanewise.lang.names import adopt, captured_array, is_traced
from lanewise.lang.operators import at_compile_time
from lanewise.lang.promotion import variable_type
from lanewise.lang.values import (
    ArrayValue,
    Complex,
    RunTime,
    Scalar,
    Tile,
    Value,
    Vector,
    any_type_of,
    call_it,
    describe,
    element_of,
    is_complex,
    is_number,
    known,
    type_of,
)
from lanewise.lang.virtual import VirtualArray, in_memory, splice


def position(ctx: Context, value: Value) -> Instr:
    if not is_number(value) or not type_of(value).is_integer:
        shown = "a slice" if isinstance(value, slice) else describe(value)
        raise Fault("bad-index", f"An index must be an integer, but this is {shown}.", _as_index(value))
    return operand(ctx, value, index)


def _as_index(value: Value) -> str:
    if isinstance(value, ArrayValue):
        return f"index with one of its elements, as in `{element_of(value)}`."
    if isinstance(value, Tile):
        return "a corner is made of numbers. Tiles of indices can only read, as in `x[rows[:, None], columns]`."
    if isinstance(value, slice):
        return "give one integer an axis, or take a block with `lw.tile_load(x, corner, shape)`."
    if not is_number(value):
        return call_it(value) or "give one integer an axis."
    if type_of(value).is_float:
        return "use `//` in place of `/`, or cast with `int(...)`."
    return "test it with `if`, or cast it with `int(...)` to get 0 or 1."


def locate(ctx: Context, array: ArrayValue, key: Value, from_end: bool = True) -> tuple[Instr, ...]:
    """The indices that a subscript stands for. With `from_end`, a negative constant counts from the end."""
    buffer = array.buffer
    keys = key if isinstance(key, tuple) else (key,)
    axes = 1 if array.flat else array.axes
    if len(keys) != axes:
        raise Fault(
            "bad-index",
            f"`{buffer.name}` takes {axes} {'index' if axes == 1 else 'indices'}, but got {len(keys)}.",
            f"give one index an axis, as in `x[i, j]`, or count through all axes with `{buffer.name}.flat[i]`."
            if axes
            else f"an array with no axes has the index `()`, as in `{buffer.name}[()]`.",
        )
    indices = [position(ctx, each) for each in keys]
    for axis, (each, where) in enumerate(zip(keys, indices, strict=True)):
        if from_end and where.op == "const" and where.constant < 0 and type_of(each).is_signed:
            indices[axis] = ctx.op("add", where, _length(ctx, array, axis))
    return tuple(indices)


def _length(ctx: Context, array: ArrayValue, axis: int) -> Instr:
    if isinstance(array, VirtualArray):
        return array.extents(ctx)[axis]
    buffer = array.buffer
    axes = range(array.axes) if array.flat else (axis,)
    extents = [ctx.extent(buffer, k) if buffer.space == "global" else ctx.const(buffer.shape[k]) for k in axes]
    return reduce(partial(ctx.op, "mul"), extents) if extents else ctx.const(1)


def emit_access(
    ctx: Context, op: str, array: ArrayValue, *args: Instr, dtype: DType | None = None, skips: bool = False
) -> Instr:
    return ctx.emit(op, *args, dtype=dtype, attr=ACCESS_MODES[array.flat, skips], ref=in_memory(array).buffer)


def access(ctx: Context, op: str, array: ArrayValue, key: Value, *values: Value, skips: bool = False) -> Value:
    """Emit a load, a store or an atomic. Where going outside is intended, a negative index is outside."""
    keys = key if isinstance(key, tuple) else (key,)
    if op in LOADS and any(isinstance(each, Tile) for each in keys):
        return on_elements(lambda *place: access(ctx, op, array, place, *values), keys)
    if op not in LOADS:
        tiles.refuse_write(*keys, *values, is_update=op != "store")
    indices = locate(ctx, array, key, from_end=op != "load_or" and not skips)
    if array.is_complex:
        return _access_parts(ctx, op, array, indices, values, skips)
    return _access(ctx, op, array, indices, values, skips)


def part_indices(ctx: Context, array: ArrayValue, indices: tuple[Instr, ...]) -> list[tuple[Instr, ...]]:
    """Where the two parts of an element are in a complex array's buffer."""
    if not array.flat:
        return [(*indices, ctx.const(k)) for k in range(2)]
    first = ctx.op("mul", indices[0], ctx.const(2))
    return [(first,), (ctx.op("add", first, ctx.const(1)),)]


def _access_parts(
    ctx: Context, op: str, array: ArrayValue, indices: tuple[Instr, ...], values: Sequence[Value], skips: bool
) -> Value:
    if op not in ("load", "load_or", "store", "atomic_add"):
        fix = "of the atomics, only `lw.atomic_add` takes them."
        raise Fault("wrong-kind", f"`lw.{op}` is not defined for complex numbers.", fix)
    real, imag = (
        _access(ctx, op, array, place, [parts_of(value)[k] for value in values], skips)
        for k, place in enumerate(part_indices(ctx, array, indices))
    )
    return real and Complex(real, imag)


def _access(
    ctx: Context, op: str, array: ArrayValue, indices: tuple[Instr, ...], values: Sequence[Value], skips: bool
) -> Value:
    operands = [assigned(ctx, value, array.buffer.dtype) for value in values]
    dtype = None if op == "store" else array.buffer.dtype
    if isinstance(array, VirtualArray):
        instr = splice(ctx, op, array, indices, *operands, skips=skips)
    else:
        instr = emit_access(ctx, op, array, *indices, *operands, dtype=dtype, skips=skips)
    return instr and dtype and Scalar(instr, dtype)


def _constant_key(key: Value) -> Value:
    return key.instr.constant if isinstance(key, Scalar) and key.instr.op == "const" else key


def _is_table(items: Sequence[Value]) -> bool:
    """Whether it has numbers, or plain tuples of one length whose columns are tables."""
    if all(type(item) is tuple and item for item in items):
        return len({len(item) for item in items}) == 1 and all(map(_is_table, zip(*items, strict=True)))
    return all(is_number(item) or is_complex(item) for item in items)


def _pick_row(ctx: Context, table: Sequence[Value], where: Instr) -> Value:
    if any(map(is_complex, table)):
        dtype = variable_type(map(any_type_of, table))
        return Complex(*_pick_row(ctx, [parts_of(as_complex(ctx, item, dtype)) for item in table], where))
    if is_number(table[0]):
        return pick(ctx, table, where)
    return tuple(_pick_row(ctx, column, where) for column in zip(*table, strict=True))


def get_item(ctx: Context, owner: Value, key: Value) -> Value:
    if isinstance(owner, ArrayValue):
        return access(ctx, "load", owner, key)
    if isinstance(owner, Tile):
        return tiles.get_item(ctx, owner, key)
    items, key = owner.elements if isinstance(owner, Vector) else owner, _constant_key(key)
    if isinstance(items, RunTime) or is_number(items):
        raise Fault("wrong-kind", f"Cannot index {describe(owner)}.", "index an array, a vector or a tuple.")
    if is_traced(items):
        raise captured_array("This")
    if isinstance(key, Scalar) and isinstance(items, tuple | bytes) and _is_table(items):
        return _pick_row(ctx, items, position(ctx, key))
    if isinstance(key, slice):
        key = slice(*known((key.start, key.stop, key.step), "A slice's bounds"))
    read = partial(at_compile_time, operator.getitem, items, known(key, f"An index into {describe(owner)}"))
    if isinstance(items, tuple | str | bytes | range):
        return vector(ctx, read()) if isinstance(owner, Vector) and isinstance(key, slice) else read()
    read()
    return adopt(ctx, ctx.captures.watch((id(items), repr(key)), partial(operator.getitem, items, key)), "This")


def with_element(ctx: Context, owner: Vector, key: Value, value: Value) -> Vector:
    """A copy of a vector with one element replaced. The vector's type is promoted to hold it."""
    elements, key = list(owner.elements), _constant_key(key)
    where = Scalar(position(ctx, key), index)
    if isinstance(key, int):
        at_compile_time(operator.setitem, elements, key, value)
    else:
        ctx.require_index(where.instr, ctx.const(len(elements)), "a vector")
        elements = [apply(ctx, "select", apply(ctx, "eq", where, k), value, old) for k, old in enumerate(elements)]
    return vector(ctx, tuple(elements))
