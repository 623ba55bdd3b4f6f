"""A struct as a flat tuple, for library code that knows only tuples."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise.lang.context import Context
from lanewise.lang.function import Intrinsic, intrinsic
from lanewise.lang.structs.members import attribute, class_of
from lanewise.lang.structs.objects import Struct, attributes_of, new_origins
from lanewise.lang.values import Value, is_struct, tuple_like


def _fields(ctx: Context, value: Value) -> dict[str, Value]:
    return {
        name: attribute(ctx, value, name)
        for name in (value.fields if isinstance(value, Struct) else attributes_of(value))
    }


def _leaves(ctx: Context, value: Value) -> list[Value]:
    if not isinstance(value, tuple) and not is_struct(value):
        return [value]
    return [
        x for item in (value if isinstance(value, tuple) else _fields(ctx, value).values()) for x in _leaves(ctx, item)
    ]


def _filled(ctx: Context, like: Value, leaves: Iterator[Value]) -> Value:
    if isinstance(like, tuple):
        return tuple_like(like, [_filled(ctx, item, leaves) for item in like])
    if not is_struct(like):
        return next(leaves)
    kind, fields = class_of(like), {name: _filled(ctx, item, leaves) for name, item in _fields(ctx, like).items()}
    return Struct(ctx, kind, fields, new_origins(kind))


@intrinsic
def has_fields(ctx: Context, value: Value) -> Value:
    return is_struct(value) or (isinstance(value, tuple) and any(map(is_struct, value)))


@intrinsic
def flat(ctx: Context, value: Value) -> Value:
    """A tuple, or the one value that it would hold."""
    leaves = _leaves(ctx, value)
    return leaves[0] if len(leaves) == 1 else tuple(leaves)


@intrinsic
def unflat(ctx: Context, leaves: Value, like: Value) -> Value:
    return _filled(ctx, like, iter(_leaves(ctx, leaves)))


@intrinsic
def on_flat(ctx: Context, function: Value, like: Value) -> Value:
    """A function of structs like this one, as a function of flat ones."""

    def call(ctx: Context, *args: Value) -> Value:
        return ctx.call(flat, ctx.call(function, *(ctx.call(unflat, each, like) for each in args)))

    return Intrinsic(call)
