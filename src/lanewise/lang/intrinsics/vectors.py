"""Making and combining vectors."""

from __future__ import annotations

from functools import partial, reduce

from lanewise.lang import conversion
from lanewise.lang.arithmetic import apply
from lanewise.lang.context import Context
from lanewise.lang.function import Intrinsic
from lanewise.lang.values import Value, Vector, elements_of, known_int


@Intrinsic
def vector(ctx: Context, *elements: Value) -> Vector:
    """A vector of 1 to 16 numbers, in their common type: `lw.vector(x, y, z)`."""
    return conversion.vector(ctx, elements)


@Intrinsic
def splat(ctx: Context, value: Value, width: Value) -> Vector:
    """A vector of `width` copies of a number."""
    return conversion.vector(ctx, (value,) * conversion.require_width(known_int(width, "A vector's width")))


@Intrinsic
def dot(ctx: Context, a: Value, b: Value) -> Value:
    """The sum of two vectors' products, from the first element to the last."""
    return reduce(partial(apply, ctx, "add"), elements_of(apply(ctx, "mul", a, b)))
