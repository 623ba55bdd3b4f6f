"""The ways of combining elements that the library's reductions use."""

from __future__ import annotations

import functools
import math

from lanewise.ir import DType, Emitter, Instr
from lanewise.ir.fragment import Fragment
from lanewise.ir.types import i64
from lanewise.templates.formula import Reducer


def _identity(operation: str, dtype: DType) -> float:
    if operation in ("minimum", "maximum"):
        least, most = (-math.inf, math.inf) if dtype.is_float else (dtype.min, dtype.max)
        return most if operation == "minimum" else least
    if operation == "add":
        return -0.0 if dtype.is_float else 0
    return {"mul": 1, "bit_and": 1, "bit_or": 0}[operation]


@functools.cache
def by_operation(operation: str, dtype: DType) -> Reducer:
    """add, mul, minimum or maximum of a 32- or 64-bit type, or bit_and or bit_or of bool."""
    combine = Fragment.build(operation, (dtype, dtype), lambda out, left, right: out.op(operation, left, right))
    name = {"add": "sum", "mul": "prod", "bit_and": "all", "bit_or": "any"}.get(operation, operation[:3])
    exact = not dtype.is_float or operation in ("minimum", "maximum")
    return Reducer(name, combine, (_identity(operation, dtype),), operation=operation, exact=exact)


@functools.cache
def complex_product(part: DType) -> Reducer:
    """The reducer that multiplies (real, imaginary) pairs."""

    def combine(out: Emitter, a: Instr, b: Instr, c: Instr, d: Instr) -> tuple[Instr, Instr]:
        # Without `fma`, both orders of the operands give the same bits.
        ac, bd, ad, bc = (out.op("mul", *pair) for pair in ((a, c), (b, d), (a, d), (b, c)))
        return out.op("sub", ac, bd), out.op("add", ad, bc)

    return Reducer("prod", Fragment.build("prod", (part,) * 4, combine), (1.0, 0.0))


@functools.cache
def first_extreme(operation: str, dtype: DType, position: DType = i64) -> Reducer:
    """Reduces (value, position) pairs to the minimum or maximum with the least position. NaN beats every number."""

    def combine(out: Emitter, x: Instr, at_x: Instr, y: Instr, at_y: Instr) -> tuple[Instr, Instr]:
        beats, ties = out.op("lt" if operation == "minimum" else "gt", x, y), out.op("eq", x, y)
        is_earlier = out.op("lt", at_x, at_y)
        wins = out.op("bit_or", beats, out.op("bit_and", ties, is_earlier))
        if dtype.is_float:
            wins = out.op("select", out.op("isnan", x), out.op("bit_or", is_earlier, out.op("eq", y, y)), wins)
        return out.op("select", wins, x, y), out.op("select", wins, at_x, at_y)

    name, identities = f"arg{operation[:3]}", (_identity(operation, dtype), position.max)
    return Reducer(name, Fragment.build(name, (dtype, position) * 2, combine), identities, exact=True)
