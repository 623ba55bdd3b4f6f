"""Vector accesses, and shared and local arrays."""

from __future__ import annotations

import ast
import math
import re

from lanewise.ir import Buffer, DType, limits
from lanewise.ir.nodes import Space
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.conversion import assigned, each, require_width, wrap
from lanewise.lang.function import intrinsic
from lanewise.lang.indexing import access, locate, positions
from lanewise.lang.intrinsics.scalar import require_dtype
from lanewise.lang.operators import operate
from lanewise.lang.slices import position
from lanewise.lang.values import (
    ArrayValue,
    Matrix,
    Scalar,
    Tile,
    Value,
    Vector,
    describe,
    is_compile_time,
    known,
    known_int,
    loaded,
)
from lanewise.lang.virtual import VirtualArray


def require_array(value: Value) -> ArrayValue:
    if not isinstance(value, ArrayValue):
        raise Fault(
            "wrong-kind",
            f"An array is needed here, but this is {describe(value)}.",
            "pass the array and the index apart, as in `lw.atomic_add(x, i, 1)`.",
        )
    return value


def _run_of_indices(ctx: Context, x: Value, index: Value, width: int, from_end: bool) -> Vector:
    """`index` and the ones after it along the last axis."""
    *outer, first = map(wrap, positions(ctx, require_array(x), index, from_end) or (position(ctx, index),))
    return Vector(tuple((*outer, operate(ctx, ast.Add(), first, k) if k else first) for k in range(width)))


@intrinsic
def load(ctx: Context, x: Value, index: Value, width: Value = None, fill: Value = None) -> Value:
    """An element, or a vector of `width` along the last axis. Outside the array each is `fill`, or an error.

    >>> @lw.kernel
    ... def window_sums(x, out):
    ...     i = lw.global_id()
    ...     out[i] = sum(lw.load(x, i - 1, width=3, fill=0))
    >>> out = np.empty(3, np.int64)
    >>> window_sums(np.array([1, 10, 100]), out, grid=3)
    >>> out
    array([ 11, 111, 110])
    """
    if width is not None:
        width = require_width(known_int(width, "A vector's width"))
        if require_array(x).is_complex:
            raise Fault("wrong-kind", "A vector cannot hold complex numbers.", "load each element by itself.")
        if isinstance(x, VirtualArray) and fill is None:
            return Vector(tuple(Scalar(instr, x.buffer.dtype) for instr in x.read(ctx, locate(ctx, x, index), width)))
        index = _run_of_indices(ctx, x, index, width, fill is None)
    if fill is None:
        return each(lambda where: access(ctx, "load", require_array(x), where), index)
    return each(lambda where, other: access(ctx, "load_or", require_array(x), where, other), index, fill)


@intrinsic
def store(ctx: Context, x: Value, index: Value, value: Value, skip_outside: Value = False) -> None:
    """Store a number, or a vector along the last axis. Outside the array that is an error, unless `skip_outside`.

    >>> @lw.kernel
    ... def signed_pairs(x, out):
    ...     i = lw.global_id()
    ...     lw.store(out, (i, 0), lw.vector(x[i], -x[i]))
    >>> out = np.empty((2, 2), np.int64)
    >>> signed_pairs(np.array([1, 2]), out, grid=2)
    >>> out.tolist()
    [[1, -1], [2, -2]]
    """
    skips = bool(known(skip_outside, "`skip_outside`"))
    if isinstance(index, Tile) or isinstance(value, Tile):
        raise Fault("wrong-kind", "`lw.store` takes no tile.", "write `lw.tile_store(array, corner, tile)`.")
    if isinstance(value := loaded(value), Matrix):
        raise Fault("wrong-kind", "`lw.store` takes no matrix.", "assign it to a view, as in `x[i] = m`.")
    if isinstance(value, Vector):
        if isinstance(x, VirtualArray) and not skips:
            x.write(ctx, locate(ctx, x, index), [assigned(ctx, element, x.buffer.dtype) for element in value.elements])
            return
        index = _run_of_indices(ctx, x, index, len(value.elements), not skips)
    each(lambda where, element: access(ctx, "store", require_array(x), where, element, skips=skips), index, value)


@intrinsic
def shared(ctx: Context, dtype: Value, shape: Value, zeroed: Value = True) -> ArrayValue:
    """An array for the whole workgroup, with a compile-time shape. It starts as zeros, unless `zeroed=False`.

    >>> @lw.kernel(workgroup_size=4)
    ... def rotate(x):
    ...     tile, i = lw.shared(x.dtype, 4), lw.local_id()
    ...     tile[i] = x[i]
    ...     lw.barrier()
    ...     x[i] = tile[(i + 1) % 4]
    >>> x = np.array([1, 2, 3, 4])
    >>> rotate(x, groups=1)
    >>> x
    array([2, 3, 4, 1])
    """
    return _allocate(ctx, "shared", dtype, shape, zeroed)


@intrinsic
def local(ctx: Context, dtype: Value, shape: Value, zeroed: Value = True) -> ArrayValue:
    """An array for this invocation alone, with a compile-time shape. It starts as zeros, unless `zeroed=False`.

    >>> @lw.kernel
    ... def count_odd(x, out):
    ...     by_parity = lw.local(lw.i32, 2)
    ...     for k in range(len(x)):
    ...         by_parity[x[k] % 2] += 1
    ...     out[0] = by_parity[1]
    >>> out = np.array([0])
    >>> count_odd(np.array([3, 4, 5]), out, grid=1)
    >>> out
    array([2])
    """
    return _allocate(ctx, "local", dtype, shape, zeroed)


def _allocate(ctx: Context, space: Space, dtype: Value, shape: Value, zeroed: Value) -> ArrayValue:
    if isinstance(shape, DType) and not isinstance(dtype, DType):
        raise Fault(
            "bad-call",
            f"`lw.{space}` takes the type first, and then the shape.",
            f"swap them: `lw.{space}(lw.{shape}, {dtype if is_compile_time(dtype) else 'shape'})`.",
        )
    extents = tuple(
        known_int(extent, "An array's shape") for extent in (shape if isinstance(shape, tuple) else (shape,))
    )
    zeroed = bool(known(zeroed, "`zeroed`"))
    assignment = re.fullmatch(r"\s*(\w+)\s*=\s*", ctx.site.source[: ctx.site.column])
    name = assignment[1] if assignment else space
    extents += (2,) if require_dtype(dtype).is_complex else ()
    buffer = Buffer(name, dtype.part, len(extents), "read_write", space, extents, zeroed, ctx.site)
    ctx.arrays.append(buffer)
    if zeroed and ctx.open_loops and 0 < buffer.size <= limits.SHARED_BYTES:
        buffer.zeroed = False
        _clear(ctx, buffer)
    return ArrayValue(buffer, is_complex=dtype.is_complex)


def _clear(ctx: Context, buffer: Buffer) -> None:
    """Fill an array with zeros. In a loop, each iteration must see a fresh one."""
    start, step = ctx.const(0), 1
    if buffer.space == "shared":
        ctx.emit("barrier")
        for axis in (2, 1, 0):
            scaled = ctx.op("mul", start, ctx.const(ctx.workgroup_size[axis]))
            start = ctx.op("add", scaled, ctx.position("local_id", axis))
        step = math.prod(ctx.workgroup_size)
    element = ctx.control("for", start, ctx.const(buffer.size), ctx.const(step))
    with ctx.inside(element.blocks[0]):
        ctx.emit("store", element, ctx.const(0, buffer.dtype), attr="flat", ref=buffer)
    if buffer.space == "shared":
        ctx.emit("barrier")
