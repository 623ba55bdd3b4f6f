"""The type that an elementwise function's result has."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lanewise.ir import Block, DType, Instr
from lanewise.ir.types import i64, index
from lanewise.lang import conversion
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.intervals import Interval, Intervals, values_of
from lanewise.lang.promotion import WEAK, storage_type
from lanewise.lang.values import Complex, Scalar, Value, Vector, any_type_of, is_complex, type_of, weak_int


def scalars_in(value: Value) -> Iterator[Scalar]:
    """The run-time numbers in a value."""
    if isinstance(value, Scalar):
        yield value
    elif isinstance(value, Complex):
        yield from (value.real, value.imag)
    elif isinstance(value, Vector | tuple):
        for item in value.elements if isinstance(value, Vector) else value:
            yield from scalars_in(item)


def widen(ctx: Context, value: Value) -> Value:
    if type(value) is tuple:
        return tuple(widen(ctx, item) for item in value)
    if isinstance(value, Vector):
        return value.like(widen(ctx, value.elements))
    if isinstance(value, Scalar) and value.dtype.is_narrow and value.dtype.kind != "b":
        stored_as = None if value.dtype.is_float else value.dtype
        return Scalar(ctx.cast(value.instr, value.dtype.widened), value.dtype.widened, stored_as=stored_as)
    return value


def narrow(ctx: Context, result: Value, inputs: Sequence[Scalar], body: Block) -> Value:
    """Round a result that `body` computed to the inputs' type, if that is the type that it was computed for."""
    if isinstance(result, tuple):
        return tuple(narrow(ctx, item, inputs, body) for item in result)
    if isinstance(result, Vector):
        return result.like(narrow(ctx, result.elements, inputs, body))
    if is_complex(result):
        target = _target(any_type_of(result).part, [each.dtype for each in inputs])
        return result if target is None else conversion.as_complex(ctx, result, target.paired)
    dtype = type_of(result)
    if dtype.kind == "b" or (isinstance(result, Scalar) and result.is_cast):
        return result
    number = result if isinstance(result, Scalar) else Scalar(conversion.operand(ctx, result, dtype), dtype)
    is_total = False
    if ctx.totals and dtype in (index, i64):
        is_total = not ctx.totals.isdisjoint(Intervals(body, ctx.workgroup_size).behind([number.instr]))
    # A total counts as what it would be if it had not been widened.
    target = _target({index: weak_int, i64: index}[dtype] if is_total else dtype, [each.dtype for each in inputs])
    if target is None or target is dtype:
        return result
    if dtype.is_integer and not _holds(target, number.instr, () if is_total else inputs, ctx, body):
        target = i64
    return Scalar(conversion.operand(ctx, number, target, "result"), target)


def _target(dtype: DType, inputs: Sequence[DType]) -> DType | None:
    typed = [each for each in inputs if each not in WEAK]
    # A Python integer argument is an `index`, which does not decide the result's type either.
    typed = [each for each in typed if each is not index] or typed
    alike = [each for each in typed if each.is_float == dtype.is_float]
    if dtype is weak_int or dtype is index:
        alike = [each for each in (typed if dtype is weak_int else alike) if each.kind != "b"]
    if not alike:
        return None
    try:
        target = storage_type(alike)
    except Fault:  # The inputs have no common type, so the function cast them itself.
        return None
    return target if dtype in (*WEAK, index) or dtype.widened is target.widened else None


def _holds(target: DType, result: Instr, inputs: Sequence[Scalar], ctx: Context, body: Block) -> bool:
    """Whether an integer result takes this type. Arithmetic on the inputs does, and wraps. The rest must fit."""
    intervals = Intervals(body, ctx.workgroup_size)
    whole = 2 << target.format.fraction_bits if target.is_float else 0
    allowed = Interval(-whole, whole) if target.is_float else values_of(target)
    typed = {each.instr for each in inputs if each.dtype.is_integer and each.instr.dtype is not index}
    if typed.isdisjoint(intervals.behind([result])):
        return intervals[result].within(allowed)
    # Beside the inputs, a Python int argument takes their type, and the launch checks that it fits.
    typed |= {each.instr for each in inputs if each.dtype is index}
    return all(not typed.isdisjoint(intervals.behind([each])) for each, _ in intervals.strays(result, allowed, typed))
