"""The operations of the table, applied to the language's numbers and vectors under its type rules."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial

from lanewise.ir import OPERATIONS, DType, Instr
from lanewise.ir.operations import BITS, F32, FLOAT, INTEGER
from lanewise.ir.types import bool_, f32, i32, index, u32, u64, weak_float
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.conversion import each, operand, require, truth, wrap
from lanewise.lang.narrow_bits import BIT_FUNCTIONS, as_factors, at_width, narrow_type
from lanewise.lang.promotion import compute_type, storage_type, variable_type
from lanewise.lang.values import (
    Compound,
    Scalar,
    Value,
    a_value_of,
    as_number,
    ir_type,
    is_complex,
    is_struct,
    type_name,
    type_of,
    weak_int,
)

COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge"})
NEGATIVE_POWER = (
    "An integer is raised to a negative power, and the result is no integer.",
    "make the base a float, as in `10.0 ** n` or `lw.f32(x) ** n`.",
)
_ROUNDINGS = frozenset({"floor", "ceil", "round", "trunc"})
_KEEP_THE_WIDTH = frozenset({"bit_and", "bit_or", "bit_xor", "bit_not", "shr", "select", "minimum", "maximum", "clamp"})
"""Of 8- or 16-bit values they give one, though they compute in i32."""


def apply(ctx: Context, name: str, *operands: Value) -> Value:
    """Operation `name` of the table."""
    if name == "select" and any(isinstance(each, tuple | Compound) or is_struct(each) for each in operands[1:]):
        return ctx.choose(*operands)
    if any(map(is_complex, operands := tuple(map(as_number, operands)))):
        from lanewise.lang.complex_numbers import operations  # It is written in the language, with this module.

        return operations.apply(ctx, name, *operands)
    return each(partial(_apply_keeping_width if name in _KEEP_THE_WIDTH else _apply_to_numbers, ctx, name), *operands)


def _apply_keeping_width(ctx: Context, name: str, *operands: Value) -> Value:
    result = _apply_to_numbers(ctx, name, *operands)
    if isinstance(result, Scalar) and result.dtype is i32:
        result.stored_as = narrow_type(operands[:1] if name == "shr" else operands[name == "select" :])
    return result


def _apply_to_numbers(ctx: Context, name: str, *operands: Value) -> Value:
    dtypes = [type_of(value) for value in operands]
    any_float = any(dtype.is_float for dtype in dtypes)
    if name == "select":
        return _select(ctx, *operands)
    if name == "logical_not":
        condition = truth(ctx, operands[0])
        return not condition if isinstance(condition, bool) else wrap(ctx.op(name, condition))
    if name == "powi" or (name == "pow" and not dtypes[1].is_float):
        return _integer_power(ctx, name, *operands)
    if name in COMPARISONS and not any_float:
        return _compare_integers(ctx, name, *operands)
    if name in _ROUNDINGS and not any_float:
        return operands[0]
    domain = OPERATIONS[name].domain
    if domain in (INTEGER, BITS) and any_float:
        raise Fault(
            "wrong-kind",
            f"`{name}` works on integers, but got {' and '.join(map(type_name, dtypes))}.",
            "cast with `lw.i32(...)`, or take a float's bits with `lw.bitcast(v, lw.u32)`.",
        )
    if name in BIT_FUNCTIONS:
        if name == "mul_high":
            operands = tuple(as_factors(ctx, operands))
            dtypes = [type_of(value) for value in operands]
        if narrow := narrow_type(operands if name == "mul_high" else operands[:1]):
            return at_width(ctx, name, narrow, *operands)
    if name in ("shl", "shr", "rotl", "rotr"):
        return _shift(ctx, name, *operands)
    if all(dtype is bool_ for dtype in dtypes) and name == "bit_not":
        return _apply_to_numbers(ctx, "logical_not", *operands)
    if domain is F32:
        dtype = f32
    elif domain is FLOAT and not any_float:
        dtype = weak_float
    elif domain is BITS and storage_type(dtypes) is bool_:
        dtype = bool_
    else:
        dtype = compute_type(dtypes)
    return _emit(ctx, name, operands, dtype)


def _emit(ctx: Context, name: str, operands: Sequence[Value], dtype: DType) -> Value:
    instr = ctx.op(name, *(operand(ctx, value, dtype) for value in operands))
    return wrap(instr, bool_ if instr.dtype is bool_ else dtype)


def _select(ctx: Context, condition: Value, if_true: Value, if_false: Value) -> Value:
    dtype = variable_type((type_of(if_true), type_of(if_false)))
    arms = operand(ctx, if_true, dtype), operand(ctx, if_false, dtype)
    test = truth(ctx, condition)
    return wrap(arms[not test] if isinstance(test, bool) else ctx.op("select", test, *arms), dtype)


def _integer_power(ctx: Context, name: str, base: Value, exponent: Value) -> Value:
    base_type, exponent_type = type_of(base), type_of(exponent)
    if exponent_type.is_float:
        raise Fault(
            "wrong-kind",
            f"The exponent of `powi` must be an integer, but is {a_value_of(exponent_type)}.",
            "use `lw.pow` or `**` for a float exponent.",
        )
    try:
        dtype = compute_type((base_type, exponent_type))
    except Fault:  # The exponent's signedness is no obstacle here.
        dtype = base_type.widened
    if isinstance(exponent, int) and exponent > index.max:
        exponent_type = u64
    x, n = operand(ctx, base, dtype), operand(ctx, exponent, exponent_type.widened)
    if not dtype.is_float:
        _require_whole_power(ctx, Scalar(x, dtype), Scalar(n, n.type))
    elif name == "pow":
        from lanewise.lang.intrinsics.whole_powers import form_for  # It is written in the language, with this module.

        if form := form_for(n.constant):
            power = form.invoke(ctx, {"x": Scalar(x, dtype), "n": wrap(n, weak_int if n.op == "const" else None)})
            return wrap(operand(ctx, power, dtype), dtype)
    return wrap(ctx.op("powi", x, n), dtype)


def _require_whole_power(ctx: Context, base: Scalar, exponent: Scalar) -> None:
    is_whole = apply(ctx, "ge", exponent, 0) if exponent.dtype.is_signed else True
    if is_whole is not True:
        is_whole = apply(ctx, "bit_or", is_whole, apply(ctx, "eq", apply(ctx, "abs", base), 1))
        require(ctx, is_whole, *NEGATIVE_POWER)


def _shift(ctx: Context, name: str, value: Value, count: Value) -> Value:
    dtype = (type_of(count) if type_of(value) is weak_int else type_of(value)).widened
    rotates = name in ("rotl", "rotr")
    if not isinstance(count, Scalar):
        count = count % dtype.bits if rotates else count if 0 <= count < dtype.bits else dtype.bits
    elif count.instr.dtype is index and dtype.bits < index.bits and not rotates:
        # Dropping the count's high bits could bring it back into range.
        count = wrap(ctx.op("clamp", count.instr, ctx.const(-1), ctx.const(dtype.bits)))
    elif count.dtype.bits > dtype.bits and not rotates:
        count = wrap(ctx.op("minimum", ctx.cast(count.instr, u64), ctx.const(dtype.bits, u64)))
    return _emit(ctx, name, (value, _as_bits(ctx, count, dtype)), dtype)


def _as_bits(ctx: Context, value: Value, dtype: DType) -> Value:
    """A run-time integer as `dtype`, where the caller has seen to what does not fit."""
    return Scalar(ctx.cast(value.instr, ir_type(dtype)), dtype) if isinstance(value, Scalar) else value


def _compare_integers(ctx: Context, name: str, left: Value, right: Value) -> Value:
    """Exact for any two types."""
    compare = getattr(operator, name)
    if not isinstance(left, Scalar) or not isinstance(right, Scalar):
        typed, literal = (left, right) if isinstance(left, Scalar) else (right, left)
        if not isinstance(typed, Scalar):
            return compare(left, right)
        dtype = typed.dtype.widened
        if not dtype.min <= literal <= dtype.max:
            return compare(0, right) if typed is left else compare(left, 0)
        return _emit(ctx, name, (left, right), dtype)
    a, b = (side.dtype.widened if side.dtype.is_signed or side.dtype.bits >= 32 else u32 for side in (left, right))
    if left.dtype.is_narrow and right.dtype.is_narrow:
        return _emit(ctx, name, (left, right), left.dtype.widened)
    if a.kind == b.kind:
        return _emit(ctx, name, (left, right), index if index in (a, b) else a if a.bits >= b.bits else b)
    signed, unsigned = (left, right) if a.is_signed else (right, left)
    if unsigned.dtype.bits < signed.dtype.bits:
        return _emit(ctx, name, (left, right), signed.dtype)
    is_negative = _emit(ctx, "lt", (signed, 0), signed.dtype.widened)
    if_negative = compare(-1, 0) if signed is left else compare(0, -1)
    sides = [_as_bits(ctx, side, unsigned.dtype) for side in (left, right)]
    return _select(ctx, is_negative, if_negative, _emit(ctx, name, sides, unsigned.dtype))


def pick(ctx: Context, choices: Sequence[Value], position: Instr, name: str = "a tuple or vector") -> Value:
    """`choices[position]` for a run-time position."""
    ctx.require_index(position, ctx.const(len(choices)), name)
    dtype = variable_type(map(type_of, choices))
    if dtype is weak_int and any(isinstance(choice, int) and choice > index.max for choice in choices):
        dtype = u64
    result = ctx.const(0, operand(ctx, choices[0], dtype).type)
    for k, choice in enumerate(choices):
        result = ctx.op("select", ctx.op("eq", position, ctx.const(k)), operand(ctx, choice, dtype), result)
    return wrap(result, dtype)
