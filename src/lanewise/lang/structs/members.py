"""The attributes of structs and of their classes. A method is compiled as a helper is, with or without `@lw.func`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType, MemberDescriptorType
from typing import Any

import numpy as np

from lanewise.errors import Error
from lanewise.lang import names
from lanewise.lang.captures import MISSING
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.function import Func, Intrinsic
from lanewise.lang.names import adopt, usable
from lanewise.lang.structs.objects import Field, Struct, attributes_of, from_outside, is_frozen
from lanewise.lang.values import (
    Compound,
    Value,
    describe,
    elements_of,
    is_compile_time,
    is_named,
    is_struct,
    is_struct_class,
)

_NOT_PYTHONS = (Error, AttributeError, TypeError)
"""What Python raises where a method is kernel code: it calls `lw.sqrt`, or is a `@lw.func`."""


@dataclass(eq=False)
class Super:
    """What `super()` gives."""

    after: type
    instance: Value


def class_of(value: Value) -> Any:
    return value.kind if isinstance(value, Struct) else type(value)


def member(ctx: Context, kind: type, name: str, after: type | None = None) -> Any:
    """What a class or its bases hold under this name, or `MISSING`."""
    bases = kind.__mro__[kind.__mro__.index(after) + 1 if after else 0 :]
    count = next((k for k, base in enumerate(bases, 1) if name in vars(base)), 0)
    found = MISSING
    for base in bases[:count]:
        found = ctx.captures.name(ctx.made_once(vars, base), name)
    return found


def is_generated(function: Any) -> bool:
    """Whether `@dataclass` wrote it, so that it has no source."""
    return isinstance(function, FunctionType) and function.__code__.co_filename == "<string>"


def is_written(function: Any) -> bool:
    """Whether it is a method of the user's."""
    return isinstance(function, Func) or (isinstance(function, FunctionType) and not is_generated(function))


def compiled(ctx: Context, function: Any) -> Any:
    return ctx.made_once(Func, function) if isinstance(function, FunctionType) else function


def is_pythons(ctx: Context, *values: Value) -> bool:
    """Whether they are objects from outside, whose properties and operators may be any Python."""
    return is_compile_time(values) and not any(type(each) in ctx.constructed for each in values)


def by_python(ctx: Context, function: Callable[..., Any], *args: Any) -> Value:
    """Python's result, which each launch works out again. A new object with the same contents is no change."""
    result = function(*args)
    ctx.captures.watch(object(), lambda: _contents(function(*args)))
    return adopt(ctx, result, "This")


def _contents(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return type(value), *map(_contents, value)
    if type(value) is np.ndarray:
        return value.dtype.str, value.shape, value.tobytes()
    return (type(value), *map(_contents, attributes_of(value).items())) if is_struct(value) else value


def attribute(ctx: Context, owner: Value, name: str) -> Value:
    """Look up an attribute of a struct, of a struct's class or of `super()`."""
    if isinstance(owner, Super):
        kind = owner.instance if isinstance(owner.instance, type) else class_of(owner.instance)
        if owner.after not in kind.__mro__:
            fix = "name the base class, as in `Base.method(self)`. Python needs that too with `slots=True`."
            raise Fault("bad-call", f"`super()` does not work for {describe(owner.instance)} here.", fix)
        if (found := member(ctx, kind, name, owner.after)) is object.__init__:
            return Intrinsic(lambda ctx: None, name)
        if found is object.__setattr__:
            return Intrinsic(lambda ctx, *args: ctx.call(found, owner.instance, *args), name)
        return _bound(ctx, found, owner.instance, kind, name)
    if isinstance(owner, type):
        if name == "_make" and issubclass(owner, tuple):
            return Intrinsic(lambda ctx, values, /: ctx.call(owner, *elements_of(values)), name)
        found = member(ctx, owner, name)
        if isinstance(found, staticmethod | classmethod | FunctionType):
            return _bound(ctx, found, owner, owner, name)
        return names.attribute(ctx, owner, name)
    kind = class_of(owner)
    if isinstance(owner, Struct) and name in owner.fields:
        return usable(Field(owner, name).value_in(ctx.variables))
    if name == "__class__":
        return kind
    if is_named(owner) and name in owner._fields:
        return names.attribute(ctx, owner, name)
    if is_named(owner) and name == "_replace":
        return Intrinsic(lambda ctx, /, **changes: _replaced(owner, changes), name)
    found = member(ctx, kind, name)
    is_method = isinstance(found, staticmethod | classmethod | FunctionType | Func)
    if is_pythons(ctx, owner) and (not is_method or name in getattr(owner, "__dict__", ())):
        try:
            if isinstance(found, property):
                return by_python(ctx, getattr, owner, name)
            return names.attribute(ctx, owner, name)
        except _NOT_PYTHONS:
            if not isinstance(found, property):
                raise
    elif is_named(owner) and kind.__dictoffset__ and kind not in ctx.constructed and found is not MISSING:
        if not is_method and not isinstance(found, property) and name != "_fields":
            raise Fault(
                "unknown-attribute",
                f"`.{name}` is no field of `{kind.__name__}`, and the caller's tuple may have its own.",
                f"write `{kind.__name__}.{name}`, or give the class `__slots__ = ()`.",
            )
    return _bound(ctx, found, owner, kind, name)


def _bound(ctx: Context, found: Any, owner: Value, kind: Any, name: str) -> Value:
    if isinstance(found, staticmethod):
        return compiled(ctx, found.__func__)
    if isinstance(found, classmethod):
        return _method(found.__func__, kind, name)
    if isinstance(found, FunctionType | Func):
        return compiled(ctx, found) if isinstance(owner, type) else _method(found, owner, name)
    if isinstance(found, property):
        return ctx.call(compiled(ctx, found.fget), owner)
    if isinstance(found, functools.cached_property) and (is_named(owner) or is_frozen(kind)):
        return ctx.call(compiled(ctx, found.func), owner)
    if found is MISSING or isinstance(found, MemberDescriptorType):
        fields = owner.fields if isinstance(owner, Struct) else getattr(owner, "_fields", ())
        fix = f"its fields are {', '.join(fields)}." if fields else "check the spelling."
        raise Fault("unknown-attribute", f"There is no `.{name}` on {describe(owner)}.", fix)
    if hasattr(type(found), "__get__"):
        raise Fault(
            "unknown-attribute",
            f"A kernel cannot use `.{name}` of {describe(owner)}, which is a {type(found).__name__}.",
            "make it a field, a method or a `@property`.",
        )
    return adopt(ctx, found, name)


def _method(function: Any, first: Value, name: str) -> Intrinsic:
    def call(ctx: Context, /, *args: Value, **kwargs: Value) -> Value:
        if is_generated(function):
            fix = "use the operator, or set the fields one by one."
            raise Fault("not-callable", f"A kernel cannot call a dataclass's own `{name}` by name.", fix)
        return ctx.call(compiled(ctx, function), first, *args, **kwargs)

    return Intrinsic(call, name)


def _replaced(named: Any, changes: dict[str, Value]) -> Value:
    if unknown := [name for name in changes if name not in named._fields]:
        fix = f"its fields are {', '.join(named._fields)}."
        raise Fault("bad-call", f"`{type(named).__name__}` has no field `{unknown[0]}`.", fix)
    return named._replace(**changes)


def set_attribute(ctx: Context, owner: Value, name: str, value: Value, is_forced: bool = False) -> None:
    """`owner.name = value`, or with `is_forced`, `object.__setattr__(owner, name, value)`."""
    kind = class_of(owner)
    if not is_struct_class(kind):
        is_ours = isinstance(owner, Compound) or not is_compile_time(owner)
        raise Fault(
            "unsupported-syntax",
            f"Setting an attribute of {describe(owner)} is not part of the kernel language.",
            "make a new value."
            if is_ours
            else "a kernel cannot change Python's variables. Write to an array argument.",
        )
    if is_named(owner) or (is_frozen(kind) and not (is_forced and getattr(owner, "is_new", False))):
        new = f"p._replace({name}=v)" if is_named(owner) else f"dataclasses.replace(p, {name}=v)"
        raise Fault("wrong-kind", f"The fields of `{kind.__name__}` cannot be set.", f"make a new one: `p = {new}`.")
    if not isinstance(owner, Struct):
        raise from_outside(kind, name)
    found = member(ctx, kind, name)
    if not is_forced and is_written(setter := member(ctx, kind, "__setattr__")):
        ctx.call(compiled(ctx, setter), owner, name, value)
    elif isinstance(found, property) and found.fset is not None:
        ctx.call(compiled(ctx, found.fset), owner, value)
    elif isinstance(found, MemberDescriptorType) or (kind.__dictoffset__ and not hasattr(type(found), "__set__")):
        owner.write(name, value)
    else:
        fix = f"its fields are {', '.join(owner.fields)}."
        raise Fault("unknown-attribute", f"`.{name}` of `{kind.__name__}` cannot be set.", fix)
