"""Where an invocation is."""

from __future__ import annotations

from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.conversion import wrap
from lanewise.lang.function import Intrinsic
from lanewise.lang.values import Value, known_int


def _axis(value: Value) -> int:
    axis = known_int(value, "An axis")
    if axis not in (0, 1, 2):
        raise Fault("bad-call", f"There is no axis {axis}.", "use 0, 1 or 2. Axis 0 varies fastest.")
    return int(axis)


@Intrinsic
def global_id(ctx: Context, axis: Value = 0) -> Value:
    """This invocation's position in the grid."""
    return wrap(ctx.position("global_id", _axis(axis)))


@Intrinsic
def local_id(ctx: Context, axis: Value = 0) -> Value:
    """This invocation's position in its workgroup."""
    return wrap(ctx.position("local_id", _axis(axis)))


@Intrinsic
def group_id(ctx: Context, axis: Value = 0) -> Value:
    """This workgroup's position in the grid."""
    return wrap(ctx.position("group_id", _axis(axis)))


@Intrinsic
def group_count(ctx: Context, axis: Value = 0) -> Value:
    """How many workgroups were launched, a partial one included."""
    return wrap(ctx.position("group_count", _axis(axis)))


@Intrinsic
def workgroup_size(ctx: Context, axis: Value = 0) -> int:
    """How many invocations a workgroup has along an axis. It is a compile-time value."""
    return ctx.workgroup_size[_axis(axis)]


@Intrinsic
def lane_id(ctx: Context) -> Value:
    """This invocation's position in its subgroup, from 0 to 31."""
    return wrap(ctx.position("lane_id"))
