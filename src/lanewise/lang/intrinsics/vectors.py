"""Making and combining vectors."""

from __future__ import annotations

from lanewise.lang import conversion, matrices, members
from lanewise.lang.context import Context
from lanewise.lang.function import intrinsic
from lanewise.lang.values import Value, Vector, is_complex, is_number, known_int


@intrinsic
def vector(ctx: Context, *elements: Value) -> Vector:
    """A vector of 1 to 16 numbers, in their common type. Scalar operations apply to it element by element.

    >>> @lw.kernel
    ... def doubled(out):
    ...     lw.store(out, 0, lw.vector(1, 2, 3) * 2)
    >>> out = np.empty(3)
    >>> doubled(out, grid=1)
    >>> out
    array([2., 4., 6.])
    """
    if len(elements) == 1 and not is_number(elements[0]) and not is_complex(elements[0]):
        return matrices.require_small(ctx, elements[0], "The one argument of `lw.vector`", 1)
    return conversion.vector(ctx, elements)


@intrinsic
def splat(ctx: Context, value: Value, width: Value) -> Vector:
    """A vector of `width` copies of a number.

    >>> @lw.kernel
    ... def sevens(out):
    ...     lw.store(out, 1, lw.splat(7, 2))
    >>> out = np.zeros(4)
    >>> sevens(out, grid=1)
    >>> out
    array([0., 7., 7., 0.])
    """
    return conversion.vector(ctx, (value,) * conversion.require_width(known_int(width, "A vector's width")))


@intrinsic
def dot(ctx: Context, a: Value, b: Value) -> Value:
    """The sum of two vectors' products, from the first element to the last.

    >>> @lw.elementwise
    ... def length(x, y):
    ...     v = lw.vector(x, y)
    ...     return lw.sqrt(lw.dot(v, v))
    >>> length(np.array([3.0, 5.0]), np.array([4.0, 12.0]))
    array([ 5., 13.])
    """
    return members.dot(ctx, a, b)
