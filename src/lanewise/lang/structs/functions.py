"""Python's functions, where they are given structs."""

from __future__ import annotations

import copy
import dataclasses
import numbers
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, UnionType, WrapperDescriptorType
from typing import Any

from lanewise.ir.types import index
from lanewise.lang import names
from lanewise.lang.arithmetic import apply
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.function import Intrinsic
from lanewise.lang.records import Records
from lanewise.lang.slices import position
from lanewise.lang.structs import making
from lanewise.lang.structs.members import attribute, class_of, is_pythons, is_written, member, set_attribute
from lanewise.lang.structs.overloads import special
from lanewise.lang.values import (
    RunTime,
    Scalar,
    Text,
    Value,
    describe,
    elements_of,
    is_compile_time,
    is_named,
    is_struct,
    is_struct_class,
    known,
)

_SPECIAL = {function: function.__name__ for function in (abs, complex, divmod, float, int, len, pow, round)}


def _getattr(ctx: Context, owner: Value, name: Value, /) -> Value:
    return (attribute if is_struct(owner) else names.attribute)(ctx, owner, known(name, "An attribute's name"))


def _forced_setattr(ctx: Context, owner: Value, name: Value, value: Value, /) -> None:
    set_attribute(ctx, owner, known(name, "An attribute's name"), value, is_forced=True)


def _type(ctx: Context, value: Value, /) -> Value:
    if not is_struct(value):
        raise Fault("wrong-kind", f"`type` takes a struct, but this is {describe(value)}.", "use its `.dtype`.")
    return class_of(value)


_BUILDERS: dict[Any, Callable[..., Value]] = {
    dataclasses.replace: making.replace,
    dataclasses.astuple: making.astuple,
    copy.copy: making.copy,
    object.__setattr__: _forced_setattr,
    getattr: _getattr,
    type: _type,
}


def struct_function(ctx: Context, callee: Any, args: tuple[Value, ...]) -> Intrinsic | None:
    """What stands for `callee` in this call, if structs have to do with it."""
    if is_struct_class(callee):
        return Intrinsic(lambda ctx, /, *args, **kwargs: making.construct(ctx, callee, args, kwargs), callee.__name__)
    if is_struct(callee):
        return _special(ctx, "call", callee, callee)
    if not isinstance(callee, type | FunctionType | BuiltinFunctionType | WrapperDescriptorType):
        return None
    if callee in _BUILDERS:
        return Intrinsic(_BUILDERS[callee], callee.__name__)
    if callee is isinstance and len(args) == 2 and (verdict := _is_instance(*args)) is not None:
        return Intrinsic(lambda ctx, value, kinds, /: verdict, "isinstance")
    if callee is iter and ctx.site.function == "__iter__":
        return Intrinsic(lambda ctx, values, /: tuple(elements_of(values)), "iter")
    if callee is print and any(map(_holds_struct, args)):
        return Intrinsic(lambda ctx, /, *args, **kwargs: ctx.call(print, *_shown(ctx, args), **kwargs), "print")
    if callee is bool and len(args) == 1 and is_struct(args[0]):
        return Intrinsic(lambda ctx, value, /: ctx.choose(value, True, False), "bool")
    if callee is len and len(args) == 1 and isinstance(args[0], Records):
        return Intrinsic(lambda ctx, records, /: records.length(), "len")
    if callee in _SPECIAL and args and is_struct(args[0]) and not (callee is len and is_pythons(ctx, args[0])):
        return _special(ctx, _SPECIAL[callee], args[0])
    return None


def _special(ctx: Context, name: str, owner: Value, *first: Value) -> Intrinsic | None:
    if not is_written(member(ctx, class_of(owner), f"__{name}__")):
        return None
    return Intrinsic(lambda ctx, /, *args, **kwargs: special(ctx, name, *first, *args, **kwargs), name)


def _is_instance(value: Value, kinds: Value) -> bool | None:
    """It answers what an operator's method asks: whether this is such a struct, or else a number."""
    each = kinds.__args__ if isinstance(kinds, UnionType) else kinds if type(kinds) is tuple else (kinds,)
    if not all(isinstance(kind, type) for kind in each):
        return None
    if is_struct(value):
        return issubclass(class_of(value), each)
    if is_compile_time(value):
        return None
    if isinstance(value, Scalar) and ({int, float} <= {*each} or {numbers.Number, numbers.Real} & {*each}):
        return True
    return False if all(map(is_struct_class, each)) else None


def _holds_struct(value: Value) -> bool:
    items = value.pieces if isinstance(value, Text) else value if type(value) is tuple else ()
    is_one = is_struct(value) and (is_named(value) or isinstance(value, RunTime))
    return is_one or (isinstance(value, Records) and not value.axes) or any(map(_holds_struct, items))


def _shown(ctx: Context, value: Value) -> Value:
    """The value with each struct replaced by text, as its `repr` has it."""
    if not _holds_struct(value):
        return value
    if isinstance(value, Text):
        return Text(_shown(ctx, value.pieces))
    if isinstance(value, Records):
        columns = value.columns.fields.items()
        return tuple("..." if isinstance(column, str) else _shown(ctx, value.item(name)) for name, column in columns)
    if not is_struct(value):
        return tuple(_shown(ctx, item) for item in value)
    kind = class_of(value)
    fields = value._fields if is_named(value) else [each.name for each in dataclasses.fields(kind) if each.repr]
    pairs = ((f"{', ' * bool(k)}{name}=", _shown(ctx, attribute(ctx, value, name))) for k, name in enumerate(fields))
    return Text((f"{kind.__name__}(", *(piece for pair in pairs for piece in pair), ")"))


def _has_struct(items: tuple[Value, ...]) -> bool:
    return any(is_struct(each) or (isinstance(each, tuple) and _has_struct(each)) for each in items)


def item(ctx: Context, owner: Value, key: Value) -> Value:
    """`owner[key]` for a struct with `__getitem__`, or for a tuple of structs. Otherwise `NotImplemented`."""
    if is_struct(owner) and not is_pythons(ctx, owner, key):
        if (result := special(ctx, "getitem", owner, key)) is not NotImplemented:
            return result
    if not isinstance(key, Scalar) or key.instr.op == "const":
        return NotImplemented
    if not (isinstance(owner, tuple) and _has_struct(owner)):
        return NotImplemented
    where = Scalar(position(ctx, key), index)
    ctx.require_index(where.instr, ctx.const(len(owner)), "a tuple")
    chosen = owner[0]
    for k, each in enumerate(ctx.unrolled(owner)[1:], 1):
        chosen = ctx.choose(apply(ctx, "eq", where, k), each, chosen)
    return chosen
