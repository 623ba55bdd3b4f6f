"""Calling a struct's class, and copying a struct."""

from __future__ import annotations

import dataclasses
import inspect
from typing import Any

from lanewise.lang.captures import MISSING
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.function import require_binding
from lanewise.lang.names import adopt
from lanewise.lang.structs.members import attribute, class_of, compiled, is_generated, member, set_attribute
from lanewise.lang.structs.objects import Field, Struct, attributes_of, is_frozen, new_origins
from lanewise.lang.values import Value, describe, is_named, is_struct, tuple_like


def construct(ctx: Context, kind: Any, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Value:
    maker = next(base for base in kind.__mro__ if "__new__" in vars(base))
    if maker is not object and "_fields" not in vars(maker):
        fix = "do that work in a `@staticmethod`, or in a dataclass's `__post_init__`."
        raise Fault("not-callable", f"A kernel cannot make a `{kind.__name__}`, which has its own `__new__`.", fix)
    if issubclass(kind, tuple):
        ctx.constructed.add(kind)
        given, defaults = _bind(kind, kind.__new__, args, kwargs)
        return kind._make(given[f] if f in given else adopt(ctx, defaults[f], f) for f in kind._fields)
    made = Struct(ctx, kind, {}, new_origins(kind))
    made.is_new = True
    if is_generated(initializer := member(ctx, kind, "__init__")):
        _initialize(ctx, made, initializer, args, kwargs)
    elif initializer is not object.__init__ or args or kwargs:
        ctx.call(compiled(ctx, initializer), made, *args, **kwargs)
    made.is_new = False
    # No path has seen it yet, so these can be its first values, which no branch need carry.
    made.fields |= {name: ctx.variables.pop(Field(made, name), first) for name, first in made.fields.items()}
    return made


def _bind(
    kind: type, function: Any, args: tuple[Value, ...], kwargs: dict[str, Value]
) -> tuple[dict[str, Value], dict[str, Any]]:
    """The values that were given, and the defaults."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    given = require_binding(kind.__name__, inspect.Signature(parameters), args, kwargs).arguments
    return given, {each.name: each.default for each in parameters}


def _initialize(ctx: Context, made: Struct, function: Any, args: tuple[Value, ...], kwargs: dict[str, Value]) -> None:
    """What the `__init__` that `@dataclass` writes does."""
    writer: Any = next(base for base in made.kind.__mro__ if "__init__" in vars(base))
    given, defaults = _bind(made.kind, function, args, kwargs)
    for field in dataclasses.fields(writer):
        if field.name in given:
            value = given[field.name]
        elif field.default_factory is not dataclasses.MISSING:
            value = ctx.call(compiled(ctx, field.default_factory))
        elif field.default is not dataclasses.MISSING:
            value = adopt(ctx, field.default, field.name)
        else:
            continue
        set_attribute(ctx, made, field.name, value, is_forced=is_frozen(made.kind))
    if member(ctx, writer, "__post_init__") is not MISSING:
        stored = {field.name for field in dataclasses.fields(writer)}
        passed = [name for name in writer.__dataclass_fields__ if name in defaults and name not in stored]
        values = [given[name] if name in given else adopt(ctx, defaults[name], name) for name in passed]
        ctx.call(attribute(ctx, made, "__post_init__"), *values)


def _require_dataclass(value: Value, function: str) -> Any:
    if not is_struct(value) or is_named(value):
        fix = "a named tuple has `._replace`, and is a tuple already." if is_named(value) else "pass a dataclass."
        raise Fault("wrong-kind", f"`{function}` takes a dataclass, but this is {describe(value)}.", fix)
    return class_of(value)


def replace(ctx: Context, old: Value, /, **changes: Value) -> Value:
    kind = _require_dataclass(old, "dataclasses.replace")
    kept = [field.name for field in dataclasses.fields(kind) if field.init and field.name not in changes]
    return construct(ctx, kind, (), {name: attribute(ctx, old, name) for name in kept} | changes)


def copy(ctx: Context, old: Value, /) -> Value:
    if is_named(old):
        return old
    kind = _require_dataclass(old, "copy.copy")
    if isinstance(old, Struct):
        return Struct(ctx, kind, old.parts(ctx.variables), new_origins(kind))
    return Struct(ctx, kind, {name: attribute(ctx, old, name) for name in attributes_of(old)}, new_origins(kind))


def field_values(ctx: Context, value: Value) -> tuple[Value, ...]:
    return tuple(attribute(ctx, value, field.name) for field in dataclasses.fields(class_of(value)))


def astuple(ctx: Context, whole: Value, /) -> Value:
    def plain(value: Value) -> Value:
        if isinstance(value, tuple):
            return tuple_like(value, map(plain, value))
        return plain(field_values(ctx, value)) if is_struct(value) else value

    _require_dataclass(whole, "dataclasses.astuple")
    return plain(whole)
