"""Intrinsics that steer the compiler, and emit nothing."""

from __future__ import annotations

from lanewise.ir import DType
from lanewise.lang.context import Context
from lanewise.lang.function import Intrinsic
from lanewise.lang.promotion import storage_type
from lanewise.lang.values import Array, Unrolled, Value, Vector, elements_of, ir_type, type_of


@Intrinsic
def unroll(ctx: Context, items: Value) -> Unrolled:
    """Unroll a loop, so that its variable is a constant: `for k in lw.unroll(range(4))`."""
    return Unrolled(elements_of(items))


@Intrinsic
def result_type(ctx: Context, first: Value, *others: Value) -> DType:
    """The common type of values, arrays or types, before narrow types are widened."""
    return ir_type(storage_type(map(_element_type, (first, *others))))


def _element_type(value: Value) -> DType:
    if isinstance(value, DType):
        return value
    if isinstance(value, Array):
        return value.buffer.dtype
    return type_of(value.elements[0] if isinstance(value, Vector) else value)
