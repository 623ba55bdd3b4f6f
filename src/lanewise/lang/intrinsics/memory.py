"""Vector accesses, shared and local arrays, and atomics."""

from __future__ import annotations

import ast
import math
import re

from lanewise.ir import Buffer, limits
from lanewise.ir.nodes import Space
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.conversion import each, require_width, wrap
from lanewise.lang.function import Intrinsic
from lanewise.lang.indexing import access, position
from lanewise.lang.intrinsics.scalar import require_dtype
from lanewise.lang.operators import operate
from lanewise.lang.values import Array, Value, Vector, describe, known, known_int


def _array(value: Value) -> Array:
    if not isinstance(value, Array):
        raise Fault(
            "wrong-kind",
            f"An array is needed here, but this is {describe(value)}.",
            "pass the array and the index apart, as in `lw.atomic_add(x, i, 1)`.",
        )
    return value


def _run_of_indices(ctx: Context, index: Value, width: int) -> Vector:
    """`index` and the ones after it along the last axis."""
    *outer, last = index if isinstance(index, tuple) and index else (index,)
    first = wrap(position(ctx, last))
    return Vector(tuple((*outer, operate(ctx, ast.Add(), first, k) if k else first) for k in range(width)))


@Intrinsic
def load(ctx: Context, x: Value, index: Value, width: Value = None, fill: Value = None) -> Value:
    """An element, or a vector of `width` along the last axis. Outside the array each is `fill`, or 0."""
    if width is not None:
        index = _run_of_indices(ctx, index, require_width(known_int(width, "A vector's width")))
    if fill is None:
        return each(lambda where: access(ctx, "load", _array(x), where), index)
    return each(lambda where, other: access(ctx, "load_or", _array(x), where, other), index, fill)


@Intrinsic
def store(ctx: Context, x: Value, index: Value, value: Value) -> None:
    """Store a number, or a vector along the last axis. Elements outside the array are left out."""
    if isinstance(value, Vector):
        index = _run_of_indices(ctx, index, len(value.elements))
    each(lambda where, element: access(ctx, "store", _array(x), where, element), index, value)


@Intrinsic
def shared(ctx: Context, dtype: Value, shape: Value, zeroed: Value = True) -> Array:
    """An array for the whole workgroup: `tile = lw.shared(lw.f32, (16, 16))`. It starts as zeros."""
    return _allocate(ctx, "shared", dtype, shape, zeroed)


@Intrinsic
def local(ctx: Context, dtype: Value, shape: Value, zeroed: Value = True) -> Array:
    """An array for this invocation alone: `stack = lw.local(lw.i32, 32)`. It starts as zeros."""
    return _allocate(ctx, "local", dtype, shape, zeroed)


def _allocate(ctx: Context, space: Space, dtype: Value, shape: Value, zeroed: Value) -> Array:
    extents = tuple(
        known_int(extent, "An array's shape") for extent in (shape if isinstance(shape, tuple) else (shape,))
    )
    zeroed = bool(known(zeroed, "`zeroed`"))
    assignment = re.fullmatch(r"\s*(\w+)\s*=\s*", ctx.site.source[: ctx.site.column])
    name = assignment[1] if assignment else space
    buffer = Buffer(name, require_dtype(dtype), len(extents), "read_write", space, extents, zeroed, ctx.site)
    ctx.arrays.append(buffer)
    if zeroed and ctx.open_loops and 0 < buffer.size <= limits.SHARED_BYTES:
        buffer.zeroed = False
        _clear(ctx, buffer)
    return Array(buffer)


def _clear(ctx: Context, buffer: Buffer) -> None:
    """In a loop, each iteration must see a fresh array."""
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


def atomic(name: str, effect: str) -> Intrinsic:
    def build(ctx: Context, x: Value, index: Value, value: Value) -> Value:
        return access(ctx, name, _array(x), index, value)

    return Intrinsic(build, name, f"Atomically {effect}, and return the old element: `lw.{name}(x, i, v)`.")


@Intrinsic
def atomic_cas(ctx: Context, x: Value, index: Value, expected: Value, value: Value) -> Value:
    """Atomically store `value` if the element equals `expected`, and return the old element."""
    return access(ctx, "atomic_cas", _array(x), index, expected, value)
