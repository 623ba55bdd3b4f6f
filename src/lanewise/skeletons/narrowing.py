"""The type that an elementwise function's result has."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise.ir import DType
from lanewise.ir.types import index
from lanewise.lang import conversion
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.promotion import WEAK, storage_type
from lanewise.lang.values import Scalar, Value, Vector, type_of, weak_int


def types_in(value: Value) -> Iterator[DType]:
    """The types of the run-time numbers in a value."""
    if isinstance(value, Scalar):
        yield value.dtype
    elif isinstance(value, Vector | tuple):
        for item in value.elements if isinstance(value, Vector) else value:
            yield from types_in(item)


def widen(ctx: Context, value: Value) -> Value:
    if type(value) is tuple:
        return tuple(widen(ctx, item) for item in value)
    if isinstance(value, Vector):
        return Vector(widen(ctx, value.elements))
    if isinstance(value, Scalar) and value.dtype.is_narrow and value.dtype.kind != "b":
        return Scalar(ctx.cast(value.instr, value.dtype.widened), value.dtype.widened)
    return value


def narrow(ctx: Context, result: Value, inputs: list[DType]) -> Value:
    """Round a result to the inputs' type, if that is the type that it was computed for."""
    if isinstance(result, tuple):
        return tuple(narrow(ctx, item, inputs) for item in result)
    if isinstance(result, Vector):
        return Vector(narrow(ctx, result.elements, inputs))
    dtype = type_of(result)
    if dtype.kind == "b" or (isinstance(result, Scalar) and result.is_cast):
        return result
    typed = [each for each in inputs if each not in WEAK]
    # A Python integer argument is an `index`, which does not decide the result's type either.
    typed = [each for each in typed if each is not index] or typed
    alike = [each for each in typed if each.is_float == dtype.is_float]
    if dtype is weak_int or dtype is index:
        alike = [each for each in (typed if dtype is weak_int else alike) if each.kind != "b"]
    try:
        target = storage_type(alike) if alike else dtype
    except Fault:  # The inputs have no common type, so the function cast them itself.
        return result
    if target is dtype or not (dtype in (*WEAK, index) or dtype.widened is target.widened):
        return result
    number = result if isinstance(result, Scalar) else Scalar(conversion.operand(ctx, result, dtype), dtype)
    return Scalar(conversion.operand(ctx, number, target), target)
