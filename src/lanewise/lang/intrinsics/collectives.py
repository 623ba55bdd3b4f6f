"""What the invocations of a subgroup or a workgroup do together."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.ir.types import bool_
from lanewise.lang.context import Context
from lanewise.lang.conversion import as_complex, each, operand, parts_of, wrap
from lanewise.lang.function import intrinsic
from lanewise.lang.slices import position
from lanewise.lang.values import Complex, Value, any_type_of, is_complex, type_of


@intrinsic
def barrier(ctx: Context) -> None:
    """Wait for the whole workgroup. Accesses before it are seen by accesses after it.

    >>> @lw.kernel(workgroup_size=4)
    ... def reverse(x):
    ...     mirrored = x[3 - lw.local_id()]
    ...     lw.barrier()  # All have read before any writes.
    ...     x[lw.local_id()] = mirrored
    >>> x = np.array([1, 2, 3, 4])
    >>> reverse(x, groups=1)
    >>> x
    array([4, 3, 2, 1])
    """
    ctx.emit("barrier")


def _by_parts(ctx: Context, value: Value, function: Callable[[Value], Value]) -> Complex:
    return Complex(*map(function, parts_of(as_complex(ctx, value, any_type_of(value)))))


def _combined(ctx: Context, name: str, value: Value) -> Value:
    if is_complex(value) and name.endswith(("sum", "scan")):
        return _by_parts(ctx, value, lambda part: _combined(ctx, name, part))
    return each(lambda v: wrap(ctx.collective(name, operand(ctx, v, type_of(v).widened))), value)


def _voted(ctx: Context, name: str, value: Value) -> Value:
    return each(lambda v: wrap(ctx.collective(name, operand(ctx, v, bool_))), value)


def _moved(ctx: Context, name: str, value: Value, *lane: Value) -> Value:
    if is_complex(value):
        return _by_parts(ctx, value, lambda part: _moved(ctx, name, part, *lane))
    dtype = type_of(value)
    moved = ctx.collective(name, operand(ctx, value, dtype.widened), *(position(ctx, each) for each in lane))
    return wrap(ctx.cast(moved, dtype) if dtype.is_narrow else moved, dtype)


@intrinsic
def subgroup_shuffle(ctx: Context, value: Value, lane: Value) -> Value:
    """The `value` of lane `lane % 32` of this subgroup.

    >>> @lw.kernel(workgroup_size=32)
    ... def swap_neighbours(x):
    ...     i = lw.global_id()
    ...     x[i] = lw.subgroup_shuffle(x[i], i ^ 1)
    >>> x = np.arange(32)
    >>> swap_neighbours(x, grid=32)
    >>> x[:4]
    array([1, 0, 3, 2])
    """
    return each(lambda v, source: _moved(ctx, "subgroup_shuffle", v, source), value, lane)


@intrinsic
def group_broadcast(ctx: Context, value: Value) -> Value:
    """The `value` of the workgroup's first invocation. It is uniform, so barriers may depend on it.

    >>> @lw.kernel(workgroup_size=2)
    ... def first(x):
    ...     i = lw.global_id()
    ...     x[i] = lw.group_broadcast(x[i])
    >>> x = np.array([3, 1, 4, 5])
    >>> first(x, grid=4)
    >>> x
    array([3, 3, 4, 4])
    """
    return each(lambda v: _moved(ctx, "group_broadcast", v), value)


@intrinsic
def subgroup_sum(ctx: Context, value: Value) -> Value:
    """The sum over the subgroup's 32 lanes.

    >>> @lw.kernel(workgroup_size=32)
    ... def total(x):
    ...     i = lw.global_id()
    ...     x[i] = lw.subgroup_sum(x[i])
    >>> x = np.full(32, 2)
    >>> total(x, grid=32)
    >>> x[:4]
    array([64, 64, 64, 64])
    """
    return _combined(ctx, "subgroup_sum", value)


@intrinsic
def subgroup_min(ctx: Context, value: Value) -> Value:
    """The least value in the subgroup.

    >>> @lw.kernel(workgroup_size=32)
    ... def least(x):
    ...     i = lw.global_id()
    ...     x[i] = lw.subgroup_min(x[i])
    >>> x = np.arange(5, 37)
    >>> least(x, grid=32)
    >>> x[:4]
    array([5, 5, 5, 5])
    """
    return _combined(ctx, "subgroup_min", value)


@intrinsic
def subgroup_max(ctx: Context, value: Value) -> Value:
    """The greatest value in the subgroup.

    >>> @lw.kernel(workgroup_size=32)
    ... def greatest(x):
    ...     i = lw.global_id()
    ...     x[i] = lw.subgroup_max(x[i])
    >>> x = np.arange(32)
    >>> greatest(x, grid=32)
    >>> x[:4]
    array([31, 31, 31, 31])
    """
    return _combined(ctx, "subgroup_max", value)


@intrinsic
def subgroup_scan(ctx: Context, value: Value) -> Value:
    """The sum over this lane and the ones before it.

    >>> @lw.kernel(workgroup_size=32)
    ... def running(x):
    ...     i = lw.global_id()
    ...     x[i] = lw.subgroup_scan(x[i])
    >>> x = np.arange(32)
    >>> running(x, grid=32)
    >>> x[:4]
    array([0, 1, 3, 6])
    """
    return _combined(ctx, "subgroup_scan", value)


@intrinsic
def subgroup_any(ctx: Context, value: Value) -> Value:
    """Whether the value is true in any lane of the subgroup.

    >>> @lw.kernel(workgroup_size=32)
    ... def vote(x):
    ...     i = lw.global_id()
    ...     x[i] = lw.subgroup_any(x[i] == 31)
    >>> x = np.arange(32)
    >>> vote(x, grid=32)
    >>> x[:4]
    array([1, 1, 1, 1])
    """
    return _voted(ctx, "subgroup_any", value)


@intrinsic
def subgroup_all(ctx: Context, value: Value) -> Value:
    """Whether the value is true in every lane of the subgroup.

    >>> @lw.kernel(workgroup_size=32)
    ... def vote(x):
    ...     i = lw.global_id()
    ...     x[i] = lw.subgroup_all(x[i] < 31)
    >>> x = np.arange(32)
    >>> vote(x, grid=32)
    >>> x[:4]
    array([0, 0, 0, 0])
    """
    return _voted(ctx, "subgroup_all", value)


@intrinsic
def subgroup_ballot(ctx: Context, value: Value) -> Value:
    """A u32 whose bit k is the truth of the value in lane k.

    >>> @lw.kernel(workgroup_size=32)
    ... def vote(x):
    ...     i = lw.global_id()
    ...     x[i] = lw.subgroup_ballot(x[i] in (0, 3))
    >>> x = np.arange(32)
    >>> vote(x, grid=32)
    >>> bin(x[0])
    '0b1001'
    """
    return _voted(ctx, "subgroup_ballot", value)


@intrinsic
def group_sum(ctx: Context, value: Value) -> Value:
    """The sum over the workgroup.

    >>> @lw.kernel(workgroup_size=2)
    ... def total(x):
    ...     i = lw.global_id()
    ...     x[i] = lw.group_sum(x[i])
    >>> x = np.array([3, 1, 4, 5])
    >>> total(x, grid=4)
    >>> x
    array([4, 4, 9, 9])
    """
    return _combined(ctx, "group_sum", value)


@intrinsic
def group_min(ctx: Context, value: Value) -> Value:
    """The least value in the workgroup.

    >>> @lw.kernel(workgroup_size=2)
    ... def least(x):
    ...     i = lw.global_id()
    ...     x[i] = lw.group_min(x[i])
    >>> x = np.array([3, 1, 4, 5])
    >>> least(x, grid=4)
    >>> x
    array([1, 1, 4, 4])
    """
    return _combined(ctx, "group_min", value)


@intrinsic
def group_max(ctx: Context, value: Value) -> Value:
    """The greatest value in the workgroup.

    >>> @lw.kernel(workgroup_size=2)
    ... def greatest(x):
    ...     i = lw.global_id()
    ...     x[i] = lw.group_max(x[i])
    >>> x = np.array([3, 1, 4, 5])
    >>> greatest(x, grid=4)
    >>> x
    array([3, 3, 5, 5])
    """
    return _combined(ctx, "group_max", value)


@intrinsic
def group_scan(ctx: Context, value: Value) -> Value:
    """The sum over this invocation and the ones before it in the workgroup.

    >>> @lw.kernel(workgroup_size=4)
    ... def running(x):
    ...     i = lw.global_id()
    ...     x[i] = lw.group_scan(x[i])
    >>> x = np.array([3, 1, 4, 5])
    >>> running(x, grid=4)
    >>> x
    array([ 3,  4,  8, 13])
    """
    return _combined(ctx, "group_scan", value)
