"""Intrinsics that steer the compiler, and emit nothing."""

from __future__ import annotations

from lanewise.ir import DType
from lanewise.lang.context import Context
from lanewise.lang.function import intrinsic
from lanewise.lang.promotion import storage_type
from lanewise.lang.values import ArrayValue, Tile, Unrolled, Value, Vector, any_type_of, elements_of, ir_type, loaded


@intrinsic
def unroll(ctx: Context, items: Value) -> Unrolled:
    """Unroll a loop, so that its variable is a constant.

    >>> @lw.elementwise
    ... def series(x):
    ...     total = 0.0
    ...     for k in lw.unroll(range(3)):
    ...         total += x**k
    ...     return total
    >>> series(np.array([2.0, 10.0]))
    array([  7., 111.])
    """
    return Unrolled(elements_of(items))


@intrinsic
def result_type(ctx: Context, first: Value, *others: Value) -> DType:
    """The common type of values, arrays or types, before narrow types are widened.

    >>> @lw.kernel
    ... def common_width(a, b, out):
    ...     out[0] = lw.result_type(a, b).bits
    >>> out = np.array([0])
    >>> common_width(np.zeros(1, np.uint8), np.zeros(1, np.int8), out, grid=1)  # i16 holds both.
    >>> out
    array([16])
    """
    return ir_type(storage_type(map(_element_type, (first, *others))))


def _element_type(value: Value) -> DType:
    if isinstance(value, DType):
        return value
    if isinstance(value, Tile):
        return value.dtype
    if isinstance(value, ArrayValue):
        return value.dtype
    value = loaded(value)
    return any_type_of(value.elements[0] if isinstance(value, Vector) else value)
