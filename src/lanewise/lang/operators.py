"""Python's operators: worked out now on compile-time values, and otherwise compiled."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from lanewise.lang import matrices, tiles
from lanewise.lang.arithmetic import apply
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.conversion import truth
from lanewise.lang.function import Func, Intrinsic
from lanewise.lang.sizes import SHORT
from lanewise.lang.sums import Total, add_to_total
from lanewise.lang.values import (
    Complex,
    Length,
    Range,
    Reference,
    Scalar,
    Tile,
    Value,
    Vector,
    as_number,
    describe,
    elements_of,
    is_compile_time,
    is_complex,
    is_number,
    is_struct,
    known_int,
    type_of,
)

_OPERATORS: dict[type[ast.AST], tuple[str, Callable[..., Any]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("sub", operator.sub),
    ast.Mult: ("mul", operator.mul),
    ast.Div: ("div", operator.truediv),
    ast.FloorDiv: ("floor_div", operator.floordiv),
    ast.Mod: ("mod", operator.mod),
    ast.Pow: ("pow", operator.pow),
    ast.LShift: ("shl", operator.lshift),
    ast.RShift: ("shr", operator.rshift),
    ast.BitAnd: ("bit_and", operator.and_),
    ast.BitOr: ("bit_or", operator.or_),
    ast.BitXor: ("bit_xor", operator.xor),
    ast.USub: ("neg", operator.neg),
    ast.Invert: ("bit_not", operator.invert),
    ast.Eq: ("eq", operator.eq),
    ast.NotEq: ("ne", operator.ne),
    ast.Lt: ("lt", operator.lt),
    ast.LtE: ("le", operator.le),
    ast.Gt: ("gt", operator.gt),
    ast.GtE: ("ge", operator.ge),
}
_OTHER_METHODS: dict[type[ast.AST], str] = {ast.UAdd: "pos", ast.MatMult: "matmul", ast.Is: "is_", ast.IsNot: "is_"}
_MOST_BITS = 2**20
"""Python would work for ever on a constant such as 3 ** (2**31 - 1)."""


def at_compile_time(function: Callable[..., Any], *args: Value, **kwargs: Value) -> Value:
    try:
        return function(*args, **kwargs)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise Fault(
            "compile-time-error",
            f"This raises {type(error).__name__} at compile time: {error}.",
            "correct the compile-time values in this expression.",
        ) from None


def special_name(op: ast.AST) -> str:
    """The name of the operator's special method, without the underscores."""
    return _OTHER_METHODS.get(type(op)) or _OPERATORS[type(op)][1].__name__.rstrip("_")


def _on_structs(ctx: Context, op: ast.AST, operands: tuple[Value, ...]) -> Value:
    if isinstance(op, ast.In | ast.NotIn):
        found = ctx.overloaded("contains", *operands[::-1]) if is_struct(operands[1]) else NotImplemented
    else:
        found = ctx.overloaded(special_name(op), *operands)
    return logical_not(ctx, found) if isinstance(op, ast.IsNot | ast.NotIn) and found is not NotImplemented else found


def operate(ctx: Context, op: ast.AST, *operands: Value) -> Value:
    if any(isinstance(value, Total) for value in operands):
        return add_to_total(ctx, partial(operate, ctx, op), operands)
    if any(map(is_struct, operands)) and (result := _on_structs(ctx, op, operands)) is not NotImplemented:
        return result
    if isinstance(op, ast.Is | ast.IsNot):
        return _is_same(*operands) == isinstance(op, ast.Is)
    operands = tuple(map(as_number, operands))
    if isinstance(op, ast.In | ast.NotIn):
        found = _contains(ctx, *operands)
        return found if isinstance(op, ast.In) else logical_not(ctx, found)
    if isinstance(op, ast.UAdd):
        if is_complex(operands[0]):
            return operands[0]
        return +operands[0] if isinstance(operands[0], int) else apply(ctx, "mul", operands[0], 1)
    if type(op) not in _OPERATORS:
        if any(isinstance(value, Tile) for value in operands):
            return tiles.product(ctx, *operands)
        return matrices.product(ctx, *operands)
    if any(isinstance(value, Vector | Reference) for value in operands):
        operands = tuple(matrices.as_small(ctx, value) for value in operands)
    name, function = _OPERATORS[type(op)]
    if name in ("eq", "ne") and any(type(value) is int and 0 < value <= SHORT for value in operands):
        # A helper that tests `len(v) == 2` compiles one arm for a view, as it does for a vector.
        operands = tuple((isinstance(value, Length) and value.settle(value.instr)) or value for value in operands)
    if all(isinstance(value, int | float) for value in operands):
        result = _on_constants(name, function, *operands)
        return apply(ctx, name, *operands) if result is None else result
    if name not in ("eq", "ne") and any(isinstance(value, Func | Intrinsic) for value in operands):
        return apply(ctx, name, *operands)  # It says to call the function, where Python would name our class.
    tuples = [value for value in operands if isinstance(value, tuple)]
    if tuples and any(is_number(value) and type_of(value).is_float for value in operands) and name not in ("eq", "ne"):
        fix = "make a vector of it with `lw.vector(*t)`, or pass a short array and write `t[:]`."
        raise Fault("wrong-kind", f"There is no arithmetic on a float and {describe(tuples[0])}.", fix)
    if tuples and name == "mul":
        count = known_int(operands[operands[0] is tuples[0]], "The number of copies of a tuple")
        ctx.require_room(len(tuples[0]) * count)
        return at_compile_time(function, tuples[0], count)
    if is_compile_time(operands) or (isinstance(operands[0], tuple) and name == "add"):
        return at_compile_time(ctx.captures.result, function, *operands)
    if tuples and name in ("eq", "ne"):
        same = _equal(ctx, *operands)
        return same if name == "eq" else logical_not(ctx, same)
    return apply(ctx, name, *operands)


def _equal(ctx: Context, left: Value, right: Value) -> Value:
    """`==` as Python applies it to tuples and to the items of a collection."""
    if is_struct(left) or is_struct(right):
        return ctx.overloaded("eq", left, right)
    if isinstance(left, tuple) and isinstance(right, tuple):
        if len(left) != len(right):
            return False
        matches = [_equal(ctx, a, b) for a, b in zip(left, right, strict=True)]
        return reduce(partial(apply, ctx, "bit_and"), matches, True)
    if is_compile_time((left, right)):
        return at_compile_time(operator.eq, left, right)
    if any(isinstance(side, str | None) for side in (left, right)):
        return False
    return apply(ctx, "eq", left, right)


def _on_constants(name: str, function: Callable[..., Any], *operands: Any) -> int | float | None:
    """Python's result, or None where Python has none or a kernel's differs from it."""
    first, last = operands[0], operands[-1]
    if name == "bit_not" and isinstance(first, bool):
        return None
    if isinstance(first, int) and isinstance(last, int) and _least_bits(name, abs(first), last) > _MOST_BITS:
        raise Fault(
            "compile-time-error",
            f"This integer has more than {_MOST_BITS:,} bits.",
            "use `pow(base, exponent, modulus)`, or cast an operand, as in `lw.u64(3)`, to wrap on purpose.",
        )
    try:
        result = function(*operands)
    except (ArithmeticError, TypeError, ValueError):
        return None
    return result if isinstance(result, int | float) else None


def _least_bits(name: str, size: int, other: int) -> int:
    """A lower bound on the bits of a result, for the operations that can make an integer much longer."""
    if size == 0 or name not in ("pow", "shl", "mul"):
        return 0
    bits = size.bit_length() - 1
    return bits * other if name == "pow" else bits + (other if name == "shl" else other.bit_length())


def logical_not(ctx: Context, value: Value) -> Value:
    return apply(ctx, "logical_not", value) if isinstance(value, Scalar | Complex) else not truth(ctx, value)


def _is_same(left: Value, right: Value) -> bool:
    if all(is_number(each) or is_complex(each) for each in (left, right)) and not is_compile_time((left, right)):
        raise Fault("not-compile-time", "`is` cannot compare run-time numbers.", "use `==` or `!=`.")
    return left is right


def _is_integer(value: Value) -> bool:
    return is_number(value) and type_of(value).is_integer


def _contains(ctx: Context, item: Value, collection: Value) -> Value:
    if is_compile_time((item, collection)):
        return at_compile_time(ctx.captures.result, operator.contains, collection, item)
    if isinstance(collection, range | Range) and collection.step == 1 and _is_integer(item):
        bounds = collection.start, collection.stop
        if all(map(_is_integer, bounds)):
            return apply(ctx, "bit_and", apply(ctx, "ge", item, bounds[0]), apply(ctx, "lt", item, bounds[1]))
    choices = sorted(collection, key=repr) if isinstance(collection, frozenset) else elements_of(collection)
    return reduce(lambda found, choice: apply(ctx, "bit_or", found, _equal(ctx, item, choice)), choices, False)
