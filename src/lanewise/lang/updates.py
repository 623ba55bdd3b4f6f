"""`x[k] += v` and its kind, on an array that other invocations can reach: one step, whoever else updates it."""

from __future__ import annotations

import ast

from lanewise.ir import Block, Instr, walk
from lanewise.ir.instructions import UPDATE_OPERATIONS
from lanewise.ir.retry import retry_until_swapped
from lanewise.lang.context import Context
from lanewise.lang.conversion import assigned, parts_of
from lanewise.lang.indexing import emit_access, part_indices
from lanewise.lang.operators import operate
from lanewise.lang.values import ArrayValue, Complex, Scalar, Value


def update(ctx: Context, array: ArrayValue, indices: tuple[Instr, ...], op: ast.operator, value: Value) -> None:
    if not array.is_complex:
        return _update_number(ctx, array, indices, op, value)
    places, dtype = part_indices(ctx, array, indices), array.buffer.dtype
    if isinstance(op, ast.Add | ast.Sub):
        for place, part in zip(places, parts_of(value), strict=True):
            _update_number(ctx, array, place, op, part)
        return None
    # These mix the parts, which not every device can swap in one step. So they are a load and a store.
    old = Complex(*(Scalar(emit_access(ctx, "load", array, *place, dtype=dtype), dtype) for place in places))
    for place, part in zip(places, parts_of(operate(ctx, op, old, value)), strict=True):
        emit_access(ctx, "store", array, *place, assigned(ctx, part, dtype))
    return None


def _update_number(ctx: Context, array: ArrayValue, indices: tuple[Instr, ...], op: ast.operator, value: Value) -> None:
    dtype = array.buffer.dtype

    def computed(old: Instr) -> Instr:
        return assigned(ctx, operate(ctx, op, Scalar(old, dtype), value), dtype)

    def swap(expected: Instr, new: Instr) -> Instr:
        return emit_access(ctx, "update_cas", array, *indices, expected, new, dtype=dtype)

    # The operator's own rules say what is computed, and in which type. They are run on a stand-in to find out.
    old, trial = Instr("load", dtype=dtype, ref=array.buffer), list[Instr]()
    with ctx.inside(trial):
        new = computed(old)
    if (operation := _sole_operation(trial, old, new)) is not None:
        ctx.block += (instr for instr in trial if instr not in (new, operation, operation.args[0]))
        emit_access(ctx, f"update_{operation.op}", array, *indices, operation.args[1])
    else:
        zero = ctx.const(0, dtype)
        retry_until_swapped(ctx, swap(zero, zero), lambda old: swap(old, computed(old)))


def _sole_operation(block: Block, old: Instr, new: Instr) -> Instr | None:
    """The operation, if all that `block` does with `old` is to cast it, apply that, and cast the result to `new`."""
    operation = new.args[0] if new.op == "cast" else new
    if operation.op not in UPDATE_OPERATIONS:
        return None
    left, right = operation.args
    chain = {old, left, operation, new}
    is_alone = all(instr in chain or chain.isdisjoint(instr.args) for instr in walk(block))
    return (
        operation if is_alone and right not in chain and (left.args[0] if left.op == "cast" else left) is old else None
    )
