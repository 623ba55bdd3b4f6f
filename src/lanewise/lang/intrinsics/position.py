"""Where an invocation is."""

from __future__ import annotations

from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.conversion import wrap
from lanewise.lang.function import intrinsic
from lanewise.lang.values import Value, known_int


def _axis(value: Value) -> int:
    axis = known_int(value, "An axis")
    if axis not in (0, 1, 2):
        raise Fault("bad-call", f"There is no axis {axis}.", "use 0, 1 or 2. Axis 0 varies fastest.")
    return int(axis)


@intrinsic
def global_id(ctx: Context, axis: Value = 0) -> Value:
    """This invocation's position in the grid. Axis 0 varies fastest, so an image takes `grid=(width, height)`.

    >>> @lw.kernel
    ... def number(image):
    ...     column, row = lw.global_id(0), lw.global_id(1)
    ...     image[row, column] = 10 * row + column
    >>> image = np.empty((2, 3), np.int64)
    >>> number(image, grid=(3, 2))
    >>> image.tolist()
    [[0, 1, 2], [10, 11, 12]]
    """
    return wrap(ctx.position("global_id", _axis(axis)))


@intrinsic
def local_id(ctx: Context, axis: Value = 0) -> Value:
    """This invocation's position in its workgroup.

    >>> @lw.kernel(workgroup_size=3)
    ... def where(out):
    ...     out[lw.global_id()] = lw.local_id()
    >>> out = np.empty(5, np.int64)
    >>> where(out, grid=5)
    >>> out
    array([0, 1, 2, 0, 1])
    """
    return wrap(ctx.position("local_id", _axis(axis)))


@intrinsic
def group_id(ctx: Context, axis: Value = 0) -> Value:
    """This workgroup's position in the grid.

    >>> @lw.kernel(workgroup_size=3)
    ... def where(out):
    ...     out[lw.global_id()] = lw.group_id()
    >>> out = np.empty(5, np.int64)
    >>> where(out, grid=5)
    >>> out
    array([0, 0, 0, 1, 1])
    """
    return wrap(ctx.position("group_id", _axis(axis)))


@intrinsic
def group_count(ctx: Context, axis: Value = 0) -> Value:
    """How many workgroups were launched, a partial one included.

    >>> @lw.kernel(workgroup_size=3)
    ... def where(out):
    ...     out[lw.global_id()] = lw.group_count()
    >>> out = np.empty(5, np.int64)
    >>> where(out, grid=5)
    >>> out
    array([2, 2, 2, 2, 2])
    """
    return wrap(ctx.position("group_count", _axis(axis)))


@intrinsic
def workgroup_size(ctx: Context, axis: Value = 0) -> int:
    """How many invocations a workgroup has along an axis. It is a compile-time value.

    >>> @lw.kernel(workgroup_size=3)
    ... def where(out):
    ...     out[lw.global_id()] = lw.workgroup_size()
    >>> out = np.empty(5, np.int64)
    >>> where(out, grid=5)
    >>> out
    array([3, 3, 3, 3, 3])
    """
    return ctx.workgroup_size[_axis(axis)]


@intrinsic
def lane_id(ctx: Context) -> Value:
    """This invocation's position in its subgroup, from 0 to 31.

    >>> @lw.kernel(workgroup_size=64)
    ... def where(out):
    ...     out[lw.global_id()] = lw.lane_id()
    >>> out = np.empty(64, np.int64)
    >>> where(out, grid=64)
    >>> out[30:34]
    array([30, 31,  0,  1])
    """
    return wrap(ctx.position("lane_id"))
