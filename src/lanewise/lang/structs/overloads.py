"""Operators on structs: their special methods, and the comparisons that Python gives them."""

from __future__ import annotations

import ast
import dataclasses
import operator
from collections.abc import Sequence
from typing import Any

from lanewise.errors import Error
from lanewise.lang.arithmetic import apply
from lanewise.lang.captures import MISSING
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.operators import logical_not, operate
from lanewise.lang.structs.making import field_values
from lanewise.lang.structs.members import (
    attribute,
    by_python,
    class_of,
    compiled,
    is_generated,
    is_pythons,
    is_written,
    member,
)
from lanewise.lang.structs.objects import Struct
from lanewise.lang.values import Scalar, Value, describe, elements_of, is_compile_time, is_named, is_struct

_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_ORDERS: dict[str, ast.cmpop] = {"lt": ast.Lt(), "le": ast.LtE(), "gt": ast.Gt(), "ge": ast.GtE()}


def overloaded(ctx: Context, name: str, *operands: Value) -> Value:
    """See `Context.overloaded`."""
    is_in_place = name[0] == "i" and name != "invert"
    if is_pythons(ctx, *operands) and (function := getattr(operator, f"__{name}__", None)) and not is_in_place:
        try:
            return by_python(ctx, function, *operands)
        except (Error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            pass  # The method is kernel code, or its mistake is better shown at its own line.
    if name == "is_":
        return _is_same(*operands)
    if name == "iter":
        return _items(ctx, *operands)
    if name in _MIRRORED:
        return _compare(ctx, name, *operands)
    result = special(ctx, name, *operands)
    if name == "bool" and result is NotImplemented:
        result = special(ctx, "len", *operands)
        return (not is_named(operands[0]) or len(operands[0]) > 0) if result is NotImplemented else result
    if is_in_place or name == "contains":
        return result
    if result is NotImplemented and len(operands) == 2:
        result = special(ctx, f"r{name}", *operands[::-1])
    if result is NotImplemented and not (name in ("add", "mul") and any(map(is_named, operands))):
        raise _lacking(name, operands)
    return result


def special(ctx: Context, name: str, owner: Value, /, *args: Value, **kwargs: Value) -> Value:
    """What the user's `__name__` gives, or `NotImplemented`."""
    if is_struct(owner) and is_written(found := member(ctx, class_of(owner), f"__{name}__")):
        return ctx.call(compiled(ctx, found), owner, *args, **kwargs)
    return NotImplemented


def _lacking(name: str, operands: Sequence[Value]) -> Fault:
    kind = class_of(next(filter(is_struct, operands)))
    return Fault(
        "wrong-kind",
        f"There is no `__{name}__` for {' and '.join(map(describe, operands))}.",
        f"work on the fields, or give `{kind.__name__}` that method.",
    )


def _items(ctx: Context, value: Value) -> Sequence[Value]:
    if (items := special(ctx, "iter", value)) is not NotImplemented:
        return elements_of(items)
    if member(ctx, class_of(value), "__getitem__") is not MISSING:
        raise _lacking("iter", [value])
    return field_values(ctx, value)


def _is_same(left: Value, right: Value) -> bool:
    is_certain = left is right or class_of(left) is not class_of(right) or is_compile_time((left, right))
    is_merged = any(isinstance(each, Struct) and each.is_merged for each in (left, right))
    if not is_certain and (is_merged or is_named(left)):
        fix = "compare a field, or keep a flag beside it."
        raise Fault("not-compile-time", "`is` cannot tell whether these two structs are one object.", fix)
    return left is right


def _compare(ctx: Context, name: str, left: Value, right: Value) -> Value:
    for each, a, b in ((name, left, right), (_MIRRORED[name], right, left)):
        if is_struct(a) and (result := _own_comparison(ctx, each, a, b)) is not NotImplemented:
            return result
    if name in _ORDERS:
        raise _lacking(name, (left, right))
    return _is_same(left, right) == (name == "eq")


def _own_comparison(ctx: Context, name: str, left: Value, right: Value) -> Value:
    kind = class_of(left)
    found = member(ctx, kind, f"__{name}__")
    if is_written(found):
        return special(ctx, name, left, right)
    if found is object.__ne__:
        same = _own_comparison(ctx, "eq", left, right)
        return same if same is NotImplemented else logical_not(ctx, same)
    if is_named(left) and isinstance(right, tuple):
        return _compare_items(ctx, name, left, right)
    if not is_generated(found) or class_of(right) is not kind:
        return NotImplemented
    writer: Any = next(base for base in kind.__mro__ if f"__{name}__" in vars(base))
    compared = [field.name for field in dataclasses.fields(writer) if field.compare]
    a, b = ([attribute(ctx, side, each) for each in compared] for side in (left, right))
    return _compare_items(ctx, name, a, b)


def _compare_items(ctx: Context, name: str, left: Sequence[Value], right: Sequence[Value]) -> Value:
    """As Python compares tuples: the first items that differ decide."""
    result = getattr(operator, name)(len(left), len(right))
    for a, b in reversed(list(zip(left, right, strict=False))):
        if name not in _ORDERS:
            decided = name == "ne"
        elif type(a) is type(b) is tuple:
            decided = _compare_items(ctx, name, a, b)
        else:
            decided = operate(ctx, _ORDERS[name], a, b)
        result = apply(ctx, "select", _all(ctx, _equal(ctx, a, b)), result, decided)
    return result


def _equal(ctx: Context, a: Value, b: Value) -> Value:
    if type(a) is type(b) is tuple:
        return _compare_items(ctx, "eq", a, b)
    return False if (a is None) != (b is None) else operate(ctx, ast.Eq(), a, b)


def _all(ctx: Context, holds: Value) -> Value:
    """Fields that are vectors or matrices are equal if all their elements are."""
    if isinstance(holds, Scalar | int):
        return holds
    return ctx.call(all, tuple(_all(ctx, each) for each in elements_of(holds)))
