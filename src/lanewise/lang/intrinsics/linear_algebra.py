"""Making small matrices, and the functions of vectors and matrices that have a closed form."""

from __future__ import annotations

import functools
from collections.abc import Callable
from functools import partial, reduce

from lanewise.ir.types import weak_float
from lanewise.lang import conversion, matrices, members
from lanewise.lang.arithmetic import apply
from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.function import intrinsic
from lanewise.lang.intrinsics.scalar import require_dtype
from lanewise.lang.matrices import require_small
from lanewise.lang.values import Matrix, Scalar, Value, Vector, describe, known_int, type_of

_ORDINARY = 2.0**20
"""Up to this, and down to its reciprocal, a product of four elements is far from the ends of f32."""


@intrinsic
def matrix(ctx: Context, *rows: Value) -> Vector:
    """A matrix of 1 to 16 rows, in their common type. A row is a vector, a tuple or a short view.

    >>> @lw.kernel
    ... def turn(x):
    ...     x[0] = lw.matrix((0, -1), (1, 0)) @ x[0]
    >>> x = np.array([[3, 4]])
    >>> turn(x, grid=1)
    >>> x.tolist()
    [[-4, 3]]
    """
    given = [matrices.as_small(ctx, row) for row in rows]
    return given[0] if len(given) == 1 and isinstance(given[0], Matrix) else matrices.from_rows(ctx, given)


@intrinsic
def eye(ctx: Context, n: Value, dtype: Value = None) -> Value:
    """The identity matrix. With no `dtype` it holds Python floats, which take the type of what they meet.

    >>> @lw.kernel
    ... def reset(f):
    ...     f[lw.global_id()] = lw.eye(2, f.dtype)
    >>> f = np.empty((1, 2, 2))
    >>> reset(f, grid=1)
    >>> f.tolist()
    [[[1.0, 0.0], [0.0, 1.0]]]
    """
    n = (isinstance(n, Scalar) and ctx.captures.sizes.short(n.instr)) or known_int(n, "The size of a matrix")
    ones = Matrix(tuple(float(k % (n + 1) == 0) for k in range(conversion.require_width(n) ** 2)), n)
    if dtype is not None and require_dtype(dtype).is_complex:
        raise Fault("wrong-kind", "A matrix cannot hold complex numbers.", "keep each part in a matrix of its own.")
    return ones if dtype is None else conversion.cast(ctx, ones, dtype)


@intrinsic
def diag(ctx: Context, v: Value) -> Vector:
    """The matrix with a vector on its diagonal, or the diagonal of a matrix.

    >>> @lw.elementwise
    ... def area(a, b):
    ...     return lw.det(lw.diag(lw.vector(a, b)))
    >>> area(np.array([2.0]), 3.0)
    array([6.])
    """
    v = require_small(ctx, v, "The argument of `lw.diag`")
    if isinstance(v, Matrix):
        return Vector(v.elements[:: v.columns + 1][: min(v.shape)])
    n, zero = len(v.elements), conversion.cast(ctx, 0, type_of(v.elements[0]))
    return Matrix(tuple(v.elements[i] if i == j else zero for i in range(n) for j in range(n)), n)


@intrinsic
def outer(ctx: Context, a: Value, b: Value) -> Value:
    """The matrix whose element `[i, j]` is `a[i] * b[j]`.

    >>> @lw.kernel
    ... def table(x, out):
    ...     out[:] = lw.outer(x[0], x[1])
    >>> out = np.empty((2, 2), np.int64)
    >>> table(np.array([[1, 2], [10, 100]]), out, grid=1)
    >>> out.tolist()
    [[10, 100], [20, 200]]
    """
    a, b = (require_small(ctx, each, "An argument of `lw.outer`", 1) for each in (a, b))
    return apply(ctx, "mul", Matrix(a.elements, 1), b)


@intrinsic
def trace(ctx: Context, m: Value) -> Value:
    """The sum of a matrix's diagonal.

    >>> @lw.elementwise
    ... def twice(x):
    ...     return lw.trace(x * lw.eye(2))
    >>> twice(np.array([4.0]))
    array([8.])
    """
    return matrices.total(ctx, ctx.call(diag, require_small(ctx, m, "The argument of `lw.trace`", 2)).elements)


def require_square(ctx: Context, value: Value, name: str, least: int, most: int) -> Matrix:
    m = require_small(ctx, value, f"The argument of `lw.{name}`", 2)
    if not isinstance(m, Matrix) or m.shape[0] != m.columns or not least <= m.columns <= most:
        raise Fault(
            "vector-width",
            f"`lw.{name}` takes a square matrix from {least} x {least} to {most} x {most}, but got {describe(m)}.",
            "pass one of those, such as the part `m[:3, :3]` of a larger one.",
        )
    return m


def _as_floats(ctx: Context, value: Value) -> Value:
    dtype = type_of(value.elements[0])
    return value if dtype.is_float else conversion.cast(ctx, value, weak_float)


def _minors(ctx: Context, m: Matrix) -> Callable[[tuple[int, ...], tuple[int, ...]], Value]:
    """The determinant of any rows and columns. Each smaller one is computed once."""

    @functools.cache
    def minor(rows: tuple[int, ...], columns: tuple[int, ...]) -> Value:
        if len(rows) < 2:
            return m.elements[rows[0] * m.columns + columns[0]] if rows else 1
        # Of three rows of a 4 x 4, the one without its partner goes first, so that the pairs' minors are shared.
        first = next((row for row in rows if row ^ 1 not in rows and m.columns == 4), rows[0])
        rest, result = tuple(row for row in rows if row != first), None
        for k, column in enumerate(columns):
            term = apply(ctx, "mul", minor((first,), (column,)), minor(rest, columns[:k] + columns[k + 1 :]))
            result = term if result is None else apply(ctx, "sub" if k % 2 else "add", result, term)
        return result

    return minor


@intrinsic
def det(ctx: Context, m: Value) -> Value:
    """The determinant of a square matrix of up to 4 x 4. That of signed integers is an integer.

    >>> @lw.elementwise
    ... def area(a, b):
    ...     return lw.det(lw.matrix((a, 1), (1, b)))
    >>> area(np.array([2.0]), 3.0)
    array([5.])
    """
    m = require_square(ctx, m, "det", 1, 4)
    m = m if type_of(m.elements[0]).widened.is_signed else _as_floats(ctx, m)
    return _minors(ctx, m)(tuple(range(m.columns)), tuple(range(m.columns)))


@intrinsic
def inverse(ctx: Context, m: Value) -> Value:
    """The inverse of a square matrix of up to 4 x 4. A singular one gives infinities and NaNs, as `1 / 0.0` does.

    >>> @lw.kernel
    ... def solve(a, b):
    ...     b[0] = lw.inverse(a[0]) @ b[0]
    >>> b = np.array([[3.0, 4.0]])
    >>> solve(np.array([[[1.0, 1.0], [0.0, 2.0]]]), b, grid=1)
    >>> b.tolist()
    [[1.0, 2.0]]
    """
    m, do = _as_floats(ctx, require_square(ctx, m, "inverse", 1, 4)), partial(apply, ctx)
    # The determinant of very large or small elements would overflow or vanish, though the inverse does not.
    largest = reduce(partial(do, "maximum"), do("abs", m).elements)
    is_ordinary = do("bit_and", do("lt", largest, _ORDINARY), do("gt", largest, 1 / _ORDINARY))
    scale = do("div", 1, do("select", is_ordinary, 1, largest))
    m, every = do("mul", m, scale), tuple(range(m.columns))
    minor = _minors(ctx, m)

    def cofactor(row: int, column: int) -> Value:
        value = minor(every[:row] + every[row + 1 :], every[:column] + every[column + 1 :])
        return do("neg", value) if (row + column) % 2 else value

    adjugate = m.like(conversion.in_one_type(ctx, [cofactor(j, i) for i in every for j in every]))
    return do("mul", do("mul", adjugate, do("div", 1, minor(every, every))), scale)


@intrinsic
def cross(ctx: Context, a: Value, b: Value) -> Value:
    """The cross product of two vectors of 3. Of two vectors of 2 it is a number, `a.x * b.y - a.y * b.x`.

    >>> @lw.kernel
    ... def normal(x):
    ...     x[2] = lw.cross(x[0], x[1])
    >>> x = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 0]])
    >>> normal(x, grid=1)
    >>> x[2].tolist()
    [0, 0, 1]
    """
    a, b = (require_small(ctx, each, "An argument of `lw.cross`", 1).elements for each in (a, b))
    if len(a) != len(b) or len(a) not in (2, 3):
        message = f"Vectors of {len(a)} and {len(b)} elements have no cross product."
        raise Fault("vector-width", message, "pass two vectors of 3 elements, or two of 2.")

    def term(i: int, j: int) -> Value:
        return apply(ctx, "sub", apply(ctx, "mul", a[i], b[j]), apply(ctx, "mul", a[j], b[i]))

    return term(0, 1) if len(a) == 2 else Vector((term(1, 2), term(2, 0), term(0, 1)))


def _length(ctx: Context, square: Value) -> tuple[Value, Value]:
    """Whether it is zero, and its root, or 1 if it is. So no infinite derivative of a root is ever made."""
    is_zero = apply(ctx, "eq", square, 0)
    return is_zero, apply(ctx, "sqrt", apply(ctx, "select", is_zero, 1, square))


def _square(ctx: Context, v: Vector) -> Value:
    return matrices.total(ctx, apply(ctx, "mul", v, v).elements)


@intrinsic
def norm(ctx: Context, v: Value) -> Value:
    """The length of a vector, or the Frobenius norm of a matrix. At zero its gradient is zero.

    >>> @lw.elementwise
    ... def length(x, y):
    ...     return lw.norm(lw.vector(x, y))
    >>> length(np.array([3.0]), 4.0)
    array([5.])
    """
    if members.is_long(v) and v.axes == 1 and v.dtype.is_float:
        square = members.dot(ctx, v, v)
    else:
        square = _square(ctx, _as_floats(ctx, require_small(ctx, v, "The argument of `lw.norm`")))
    is_zero, length = _length(ctx, square)
    return apply(ctx, "select", is_zero, 0, length)


@intrinsic
def normalize(ctx: Context, v: Value) -> Value:
    """`v / lw.norm(v)`, or zeros where that length is zero.

    >>> @lw.kernel
    ... def directions(x):
    ...     i = lw.global_id()
    ...     x[i] = lw.normalize(x[i])
    >>> x = np.array([[3.0, 4.0], [0.0, 0.0]])
    >>> directions(x, grid=2)
    >>> x.tolist()
    [[0.6, 0.8], [0.0, 0.0]]
    """
    v = _as_floats(ctx, require_small(ctx, v, "The argument of `lw.normalize`"))
    is_zero, length = _length(ctx, _square(ctx, v))
    return apply(ctx, "select", is_zero, 0, apply(ctx, "div", v, length))
