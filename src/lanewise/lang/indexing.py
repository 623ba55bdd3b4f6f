"""Subscripts: elements and views of arrays, and items of vectors, matrices and tuples."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from lanewise.ir import DType, Instr
from lanewise.ir.instructions import LOADS
from lanewise.ir.nodes import ACCESS_MODES
from lanewise.lang import matrices, tiles
from lanewise.lang.arithmetic import pick
from lanewise.lang.chosen import Chosen
from lanewise.lang.codes import Fault
from lanewise.lang.constant_arrays import captured_array
from lanewise.lang.context import Context
from lanewise.lang.conversion import as_complex, assigned, each, on_elements, parts_of
from lanewise.lang.names import adopt, is_traced
from lanewise.lang.operators import at_compile_time
from lanewise.lang.promotion import variable_type
from lanewise.lang.slices import counts_from_end, position
from lanewise.lang.values import (
    ArrayValue,
    Complex,
    RunTime,
    Scalar,
    Tile,
    Value,
    Vector,
    any_type_of,
    describe,
    is_complex,
    is_named,
    is_number,
    known,
    tuple_like,
)
from lanewise.lang.views import View, extents_of, rank, view_at
from lanewise.lang.virtual import VirtualArray, in_memory, splice


def positions(ctx: Context, array: ArrayValue, key: Value, from_end: bool = True) -> tuple[Instr, ...]:
    """The indices that a subscript stands for. With `from_end`, a negative constant counts from the end."""
    keys, axes, name = key if isinstance(key, tuple) else (key,), rank(array), array.buffer.name
    if len(keys) != axes:
        raise Fault(
            "bad-index",
            f"{'This view of ' * isinstance(array, View)}`{name}` takes {axes} {'index' if axes == 1 else 'indices'}, "
            f"but got {len(keys)}.",
            f"give one index an axis, as in `x[i, j]`, or count through all axes with `{name}.flat[i]`."
            if axes
            else f"an array with no axes has the index `()`, as in `{name}[()]`.",
        )
    indices = [position(ctx, part) for part in keys]
    for axis, (part, where) in enumerate(zip(keys, indices, strict=True)):
        if from_end and counts_from_end(part, where):
            indices[axis] = ctx.op("add", where, extents_of(ctx, array)[axis])
    return tuple(indices)


def locate(ctx: Context, array: ArrayValue, key: Value, from_end: bool = True) -> tuple[Instr, ...]:
    """An element's indices in its buffer. Without `from_end`, it is no mistake for it to be outside."""
    indices = positions(ctx, array, key, from_end)
    return array.checked_place(indices, not from_end) if isinstance(array, View) else indices


def emit_access(
    ctx: Context, op: str, array: ArrayValue, *args: Instr, dtype: DType | None = None, skips: bool = False
) -> Instr:
    return ctx.emit(op, *args, dtype=dtype, attr=ACCESS_MODES[array.flat, skips], ref=in_memory(array).buffer)


def access(ctx: Context, op: str, array: ArrayValue, key: Value, *values: Value, skips: bool = False) -> Value:
    """Emit a load, a store or an atomic. Where going outside is intended, a negative index is outside."""
    keys = key if isinstance(key, tuple) else (key,)
    if op in LOADS and any(isinstance(part, Tile) for part in keys):
        return on_elements(lambda *place: access(ctx, op, array, place, *values), keys)
    if op not in LOADS:
        tiles.refuse_write(*keys, *values, is_update=op != "store")
    indices = locate(ctx, array, key, from_end=op != "load_or" and not skips)
    return access_at(ctx, op, array, indices, values, skips)


def access_at(
    ctx: Context, op: str, array: ArrayValue, indices: tuple[Instr, ...], values: Sequence[Value], skips: bool = False
) -> Value:
    """The same, at the buffer's own indices."""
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
    """Whether it has numbers, vectors or matrices of one shape, or tuples of one kind whose columns are tables."""
    if all((type(item) is tuple or is_named(item)) and item for item in items):
        return len({(type(item), len(item)) for item in items}) == 1 and all(map(_is_table, zip(*items, strict=True)))
    if all(isinstance(item, Vector) for item in items):
        return len({item.shape for item in items}) == 1
    return all(is_number(item) or is_complex(item) for item in items)


def _pick_row(ctx: Context, table: Sequence[Value], where: Instr) -> Value:
    if any(map(is_complex, table)):
        dtype = variable_type(map(any_type_of, table))
        return Complex(*_pick_row(ctx, [parts_of(as_complex(ctx, item, dtype)) for item in table], where))
    if not isinstance(table[0], tuple):
        return each(lambda *choices: pick(ctx, choices, where), *table)
    return tuple_like(table[0], [_pick_row(ctx, column, where) for column in zip(*table, strict=True)])


def get_item(ctx: Context, owner: Value, key: Value) -> Value:
    if isinstance(owner, ArrayValue):
        if (view := view_at(ctx, owner, key)) is None:
            return access(ctx, "load", owner, key)
        return view if view.kept else access_at(ctx, "load", view, view.origin, [])
    if isinstance(owner, Vector):
        return matrices.get_item(ctx, owner, key)
    if isinstance(owner, Chosen):
        fresh = replace(owner, value=owner.read(), writes=ctx.writes, loops=ctx.open_loops)
        part = matrices.get_item(ctx, fresh.value, key)
        return fresh.part(key if isinstance(key, tuple) else (key,), part) if isinstance(part, Vector) else part
    if isinstance(owner, Tile):
        return tiles.get_item(ctx, owner, key)
    items, key = owner, _constant_key(key)
    if isinstance(items, RunTime) or is_number(items):
        raise Fault("wrong-kind", f"Cannot index {describe(owner)}.", "index an array, a vector or a tuple.")
    if is_traced(items):
        raise captured_array("This")
    if isinstance(key, Scalar) and isinstance(items, tuple | bytes) and _is_table(items):
        return _pick_row(ctx, items, position(ctx, key))
    if isinstance(key, Scalar) and isinstance(items, tuple):
        raise Fault(
            "not-compile-time",
            "Only a tuple of numbers, vectors, structs or tuples, all alike, takes an index that is known at run time.",
            "pad its items to one length, stack arrays into one, or loop over `lw.unroll(range(n))`.",
        )
    if isinstance(key, slice):
        key = slice(*known((key.start, key.stop, key.step), "A slice's bounds"))
    read = partial(at_compile_time, operator.getitem, items, known(key, f"An index into {describe(owner)}"))
    if isinstance(items, tuple | str | bytes | range):
        return read()
    read()
    return adopt(ctx, ctx.captures.watch((id(items), repr(key)), partial(operator.getitem, items, key)), "This")


def with_item(ctx: Context, owner: Vector | Chosen, key: Value, value: Value) -> Vector | Chosen:
    """A copy with some of its own numbers replaced. No memory is written."""
    if isinstance(owner, Chosen):
        return replace(owner, value=matrices.with_item(ctx, owner.value, key, value))
    return matrices.with_item(ctx, owner, key, value)
