"""What the invocations of a subgroup or a workgroup do together."""

from __future__ import annotations

from lanewise.ir.types import bool_
from lanewise.lang.context import Context
from lanewise.lang.conversion import each, operand, wrap
from lanewise.lang.function import Intrinsic
from lanewise.lang.indexing import position
from lanewise.lang.values import Value, type_of


@Intrinsic
def barrier(ctx: Context) -> None:
    """Wait for the whole workgroup. Accesses before it are seen by accesses after it."""
    ctx.emit("barrier")


def combination(name: str, doc: str) -> Intrinsic:
    def combine(ctx: Context, value: Value) -> Value:
        return each(lambda v: wrap(ctx.collective(name, operand(ctx, v, type_of(v).widened))), value)

    return Intrinsic(combine, name, doc)


def vote(name: str, doc: str) -> Intrinsic:
    def count(ctx: Context, value: Value) -> Value:
        return each(lambda v: wrap(ctx.collective(name, operand(ctx, v, bool_))), value)

    return Intrinsic(count, name, doc)


def _moved(ctx: Context, name: str, value: Value, *lane: Value) -> Value:
    dtype = type_of(value)
    moved = ctx.collective(name, operand(ctx, value, dtype.widened), *(position(ctx, each) for each in lane))
    return wrap(ctx.cast(moved, dtype) if dtype.is_narrow else moved, dtype)


@Intrinsic
def subgroup_shuffle(ctx: Context, value: Value, lane: Value) -> Value:
    """The `value` of lane `lane % 32` of this subgroup."""
    return each(lambda v, source: _moved(ctx, "subgroup_shuffle", v, source), value, lane)


@Intrinsic
def group_broadcast(ctx: Context, value: Value) -> Value:
    """The `value` of the workgroup's first invocation. It is uniform, so barriers may depend on it."""
    return each(lambda v: _moved(ctx, "group_broadcast", v), value)
