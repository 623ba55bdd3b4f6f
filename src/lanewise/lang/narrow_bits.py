"""The functions of bits on 8- and 16-bit integers, which the IR has for 32 and 64 bits only."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.ir import DType, Instr
from lanewise.ir.types import i32, i64, u32
from lanewise.lang.context import Context
from lanewise.lang.conversion import operand
from lanewise.lang.promotion import storage_type
from lanewise.lang.values import Scalar, Value, is_python_int, type_of

BIT_FUNCTIONS = frozenset({"clz", "ctz", "popcount", "reverse_bits", "rotl", "rotr", "mul_high"})


def bits_type(value: Value) -> DType:
    """The type whose width the functions of bits work at."""
    return value.stored_as if isinstance(value, Scalar) and value.stored_as else type_of(value)


def narrow_type(values: Sequence[Value]) -> DType | None:
    """The 8- or 16-bit integer type that these all have, or that they fit if they are literals."""
    typed = [bits_type(value) for value in values if isinstance(value, Scalar)]
    if not typed or not all(dtype.is_integer and dtype.is_narrow for dtype in typed):
        return None
    dtype = storage_type(typed)
    literals = [value for value in values if not isinstance(value, Scalar)]
    # A mask such as `~1` counts too.
    fit = all(isinstance(value, int) and ~dtype.max <= value <= dtype.max for value in literals)
    return dtype if fit and dtype.is_narrow else None


def as_factors(ctx: Context, operands: Sequence[Value]) -> Sequence[Value]:
    """The operands of `mul_high`. Its result depends on the width, so a Python int takes the other's type."""
    typed = [bits_type(value) for value in operands if not is_python_int(value)]
    if len(typed) != 1 or not typed[0].is_integer or i64 in map(type_of, operands):
        return operands
    return [Scalar(operand(ctx, x, typed[0]), typed[0]) if is_python_int(x) else x for x in operands]


def at_width(ctx: Context, name: str, dtype: DType, value: Value, other: Value = None) -> Scalar:
    """One of `BIT_FUNCTIONS`, for a narrow `dtype`."""
    width, spare = ctx.const(dtype.bits, u32), ctx.const(32 - dtype.bits, u32)

    def extended(number: Value, narrow: DType) -> Instr:
        return ctx.cast(ctx.cast(number.instr, narrow), u32)

    if name == "mul_high":  # The whole product fits 32 bits.
        product = ctx.op("mul", extended(value, dtype), extended(other, dtype))
        return Scalar(ctx.cast(ctx.op("shr", product, width), dtype), dtype)
    x = extended(value, dtype.unsigned)
    if name in ("rotl", "rotr"):
        count = ctx.cast(other.instr, u32) if isinstance(other, Scalar) else operand(ctx, other % dtype.bits, u32)
        count = ctx.op("bit_and", ctx.op("neg", count) if name == "rotl" else count, ctx.const(dtype.bits - 1, u32))
        result = ctx.op("shr", ctx.op("bit_or", ctx.op("shl", x, width), x), count)
    elif name == "reverse_bits":
        result = ctx.op("shr", ctx.op(name, x), spare)
    else:
        count = ctx.op(name, ctx.op("bit_or", x, ctx.const(1 << dtype.bits, u32)) if name == "ctz" else x)
        count = ctx.op("sub", count, spare) if name == "clz" else count
        # The mask changes nothing, but shows that the count fits any type.
        return Scalar(ctx.cast(ctx.op("bit_and", count, ctx.const(31, u32)), i32), i32)
    return Scalar(ctx.cast(result, dtype), dtype)
