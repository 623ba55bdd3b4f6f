"""The singular value decomposition of a 2 x 2 or 3 x 3 matrix, by one-sided Jacobi rotations.

Columns of `a @ v` are rotated in pairs until they are orthogonal. `a.T @ a` is never formed, so a small singular value
is as accurate as rounding in the largest allows. `u` is built to be orthogonal whatever the rank is.
"""

from __future__ import annotations

from lanewise import lang as lw
from lanewise.ir.types import weak_float
from lanewise.lang.context import MARKING, Context
from lanewise.lang.function import Intrinsic, as_written
from lanewise.lang.intrinsics.linear_algebra import require_square
from lanewise.lang.marks import marked
from lanewise.lang.values import Matrix, Value, type_of

_MOST_SWEEPS = 12
"""Three or four are usual."""


@lw.func
def _by_width(x: Value, single: Value, double: Value) -> Value:
    return single if x.dtype.bits == 32 else double


@lw.func
def _negligible(x: Value) -> Value:
    """Beside 1, even its root is lost to rounding. Its square is still a normal number."""
    return _by_width(x, 2.0**-60, 2.0**-400)


@lw.func
def _dot(a: Value, b: Value) -> Value:
    total = a[0] * b[0]
    for k in lw.unroll(range(1, len(a))):
        total = lw.fma(a[k], b[k], total)
    return total


@lw.func
def _size(a: Value) -> Value:
    """A power of two near the largest element, whose reciprocal is a normal number too."""
    largest = lw.clamp(abs(a).max(), _by_width(a, 2.0**-126, 2.0**-1022), _by_width(a, 2.0**126, 2.0**1022))
    exponent = lw.bitcast(largest, _by_width(a, lw.u32, lw.u64)) & _by_width(a, 0xFF << 23, 0x7FF << 52)
    return lw.bitcast(exponent, a.dtype)


@lw.func
def _rotated(p: Value, q: Value, v: Value, w: Value) -> Value:
    """`p` and `q` made orthogonal by the smaller rotation that does so, and `v` and `w` turned with them."""
    gap, overlap = _dot(q, q) - _dot(p, p), 2 * _dot(p, q)
    cos, sin = abs(gap) + lw.sqrt(lw.fma(gap, gap, overlap * overlap)), lw.select(gap < 0, -overlap, overlap)
    turns = abs(overlap) > _negligible(p)
    cos, sin = lw.select(turns, cos, 1), lw.select(turns, sin, 0)
    scale = 1 / lw.sqrt(lw.fma(cos, cos, sin * sin))
    cos, sin = cos * scale, sin * scale
    return lw.fma(cos, p, -sin * q), lw.fma(cos, q, sin * p), lw.fma(cos, v, -sin * w), lw.fma(cos, w, sin * v)


@lw.func
def _overlaps(p: Value, q: Value, pp: Value, qq: Value) -> Value:
    return abs(_dot(p, q)) > lw.fma(lw.select(pp > qq, pp, qq), _by_width(p, 2.0**-22, 2.0**-51), _negligible(p))


@lw.func
def _in_order(p: Value, q: Value, v: Value, w: Value, pp: Value, qq: Value) -> Value:
    """The longer first. A swap is a quarter turn, so that `v` stays a rotation."""
    swaps = pp < qq
    p, q, v, w = lw.select(swaps, q, p), lw.select(swaps, -p, q), lw.select(swaps, w, v), lw.select(swaps, -v, w)
    return p, q, v, w, lw.select(swaps, qq, pp), lw.select(swaps, pp, qq)


@lw.func
def _direction(p: Value, square: Value) -> Value:
    """A unit vector, which is the first axis if `p` is next to nothing, and the length of `p`."""
    length, is_nothing = lw.sqrt(square), square < _negligible(p) * _negligible(p)
    return lw.select(is_nothing, lw.eye(len(p), p.dtype)[0], p * (1 / length)), length


@lw.func
def _of_two(a: Value) -> Value:
    """The columns of `u`, the singular values and the rows of `vh`."""
    v, w = lw.eye(2, a.dtype)
    p, q, v, w = _rotated(a[:, 0], a[:, 1], v, w)
    p, q, v, w, pp, _ = _in_order(p, q, v, w, _dot(p, p), _dot(q, q))
    first, largest = _direction(p, pp)
    second = lw.vector(-first.y, first.x)
    least = _dot(second, q)
    s = lw.vector(largest, lw.minimum(abs(least), largest))
    return lw.matrix(first, lw.select(least < 0, -second, second)), s, lw.matrix(v, w)


@lw.func
def _of_three(a: Value) -> Value:
    p, q, r = a.T
    v, w, x = lw.eye(3, a.dtype)
    pp, qq, rr = _dot(p, p), _dot(q, q), _dot(r, r)
    for _ in range(lw.i32(_MOST_SWEEPS)):
        if not (_overlaps(p, q, pp, qq) | _overlaps(p, r, pp, rr) | _overlaps(q, r, qq, rr)):
            break
        p, q, v, w = _rotated(p, q, v, w)
        p, r, v, x = _rotated(p, r, v, x)
        q, r, w, x = _rotated(q, r, w, x)
        pp, qq, rr = _dot(p, p), _dot(q, q), _dot(r, r)
    p, q, v, w, pp, qq = _in_order(p, q, v, w, pp, qq)
    p, r, v, x, pp, rr = _in_order(p, r, v, x, pp, rr)
    q, r, w, x, qq, rr = _in_order(q, r, w, x, qq, rr)
    first, largest = _direction(p, pp)
    # The other two columns are found in the plane across the first, of which a reflection gives a basis.
    side = lw.copysign(1, first.x)
    bend = -1 / (side + first.x)
    mixed = first.y * first.z * bend
    along = lw.vector(-side * first.y, 1 + side * first.y * first.y * bend, side * mixed)
    across = lw.vector(-first.z, mixed, side + first.z * first.z * bend)
    in_plane = lw.vector(_dot(along, q), _dot(across, q))
    (cos, sin), middle = _direction(in_plane, _dot(in_plane, in_plane))
    second, third = cos * along + sin * across, cos * across - sin * along
    least, middle = _dot(third, r), lw.minimum(middle, largest)
    s = lw.vector(largest, middle, lw.minimum(abs(least), middle))
    return lw.matrix(first, second, lw.select(least < 0, -third, third)), s, lw.matrix(v, w, x)


_mark = Intrinsic(lambda ctx, value, xs, slopes: marked(ctx, value, [*zip(xs.elements, slopes.elements, strict=True)]))
_is_differentiated = Intrinsic(lambda ctx: MARKING.get(), "is_differentiated")


@lw.func
def _spread(s: Value) -> Value:
    """Singular values that are apart by the root of the rounding error. Those that already are stay as they are."""
    step = _by_width(s, 2.0**-12, 2.0**-26)
    middle = s[1] if len(s) == 3 else s[0] / 2 + s[1] / 2
    middle = lw.maximum(middle, lw.select(s[0] == 0, 1, s[0]) * (step * step))
    high, low = lw.maximum(s[0], middle * (1 + step)), lw.minimum(s[-1], middle * (1 - step))
    return lw.vector(high, middle, low) if len(s) == 3 else lw.vector(high, low)


@lw.func
def _turn(p: Value, s: Value, apart: Value, i: Value, j: Value) -> Value:
    """How fast column j turns towards column i, for `u` and for `v`."""
    width = lw.select(s[i] + s[j] > apart[i], s[i] + s[j], apart[i] + apart[j])
    both, opposed = 0.5 / (apart[j] - apart[i]), 0.5 / width
    pair = lw.vector(p[i, j], p[j, i])
    parts = lw.vector(_mark(s[0], pair, lw.vector(both, both)), _mark(s[0], pair, lw.vector(opposed, -opposed)))
    one = s.dtype(1)
    return _mark(s[0], parts, lw.vector(one, one)), _mark(s[0], parts, lw.vector(one, -one))


@lw.func
def _turning(rows: Value, turns: Value) -> Value:
    """`turns` has the rate for each pair of rows, in the order (0, 1), (0, 2), (1, 2)."""
    n = len(rows)
    others = [[i for i in range(n) if i != j] for j in range(n)]
    rates = [lw.vector(*[turns[i + j - 1] for i in others[j]]) for j in range(n)]
    slopes = [lw.matrix(*[rows[i] if i < j else -rows[i] for i in others[j]]) for j in range(n)]
    return lw.matrix(*[[_mark(rows[j, k], rates[j], slopes[j][:, k]) for k in range(n)] for j in range(n)])


@lw.func
def _with_derivative(a: Value, ut: Value, s: Value, vh: Value) -> Value:
    """The same factors, with the derivatives of the exact decomposition in place of those of the iteration.

    Where singular values repeat, `u` and `v` have none, though `u @ vh` and `u @ diag(f(s)) @ vh` do. The latter's
    comes from `(f(s[i]) - f(s[j])) / (s[i] - s[j])`, so it is taken at a matrix close by, whose values are apart.
    A mark of `s[0]` stands for a change alone, and nothing reads its value.
    """
    n, apart = len(s), _spread(s)
    moved = lw.matrix(*[[_mark(s[0], row, column) for column in vh] for row in a])
    p = lw.matrix(*[[_mark(s[0], column, row) for column in moved.T] for row in ut])  # The change of u.T @ a @ v.
    turns = [_turn(p, s, apart, i, j) for j in range(n) for i in range(j)]
    values = lw.vector(*[_mark(apart[k], lw.vector(p[k, k]), lw.vector(s.dtype(1))) for k in range(n)])
    return _turning(ut, [each[0] for each in turns]), values, _turning(vh, [each[1] for each in turns])


def _build_operand(ctx: Context, value: Value) -> tuple[Matrix, Value]:
    m = require_square(ctx, value, "svd", 2, 3)
    dtype = type_of(m.elements[0])
    dtype = dtype.widened if dtype.is_float else weak_float
    return ctx.call(dtype.concrete, m), dtype


_operand = Intrinsic(_build_operand)


@as_written(region="svd")
def svd(m: Value) -> Value:
    """`(u, s, vh)` of a 2 x 2 or 3 x 3 matrix, as from `np.linalg.svd`: `m` is `u @ lw.diag(s) @ vh`.

    `s` is descending and not negative. `vh` is a rotation, and so is `u` if the determinant of `m` is positive.

    >>> @lw.elementwise
    ... def stretches(a, b):
    ...     u, s, vh = lw.svd(lw.matrix((0, a), (b, 0)))
    ...     return s.x, s.y
    >>> stretches(np.array([2.0]), np.array([-4.0]))
    (array([4.]), array([2.]))
    """
    a, dtype = _operand(m)
    size = _size(a)
    ut, s, vh = (_of_two if len(a) == 2 else _of_three)(a * (1 / size))
    s = s * size
    if _is_differentiated():
        ut, s, vh = _with_derivative(a, ut, s, vh)
    return (ut.T, s, vh) if dtype is a.dtype else (dtype(ut.T), dtype(s), dtype(vh))
