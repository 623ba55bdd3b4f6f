"""Expressions of NumPy's functions, by family, and the arrays that they are tried on.

`a` and `b` have shape (4, 6), `u` and `v` (6,), `t` (2, 4, 6) and `q` (4, 4). `i` holds 5 indices from -4 to 3, and `j`
5 from -6 to 5. `m` is a mask for `a`, and `k` an integer with no axes. `made(f, ...)` calls one of the functions that
NumPy does not hand over to its arguments. A line that starts with `~` has no derivative to compare.
"""

import ast

import numpy as np

from lanewise.numpy_api import operations
from lanewise.runtime.call.signature import Symbolic
from lanewise.runtime.call.trees import flatten

_UFUNCS = sorted({each.__name__ for each in vars(np).values() if isinstance(each, np.ufunc) and not each.signature})
_UFUNCS = [getattr(np, name) for name in _UFUNCS if name not in ("isnat", "reciprocal")]
_STEPS = "spacing nextafter fmod remainder divmod floor_divide".split()

_SECOND = {np.ldexp: "j[0]", np.power: "abs(v)", np.float_power: "abs(v)"}


def _calls(count):
    calls = ((f, "a" if count == 1 else f"a, {_SECOND.get(f, 'v')}") for f in _UFUNCS if f.nin == count)
    return "\n".join(f"{'~' * (f.__name__ in _STEPS)}np.{f.__name__}({operands})" for f, operands in calls)


TABLES = {
    "unary": _calls(1),
    "binary": _calls(2),
    "ufuncs": """
        np.reciprocal(a * 1.0)
        np.hypot(a, 2), np.fmax(1, a), np.heaviside(a, 0.5), np.float_power(a, 2), np.fmod(a, 3)
        np.add(a, b, dtype=np.float64), np.less(a, b, dtype=bool), np.sqrt(abs(a), dtype=np.float64)
        np.multiply(a, b, out=a.copy(), where=m), np.divide(a, b, out=np.zeros_like(a, float), where=b != 0)
        np.modf(a * 1.0, out=(a * 1.0, None))
        np.multiply.outer(u, a), np.maximum.outer(u, v), np.less.outer(u, 1)
        np.add.reduce(a), np.multiply.reduce(a, 1), np.maximum.reduce(t, (0, 2)), np.minimum.reduce(a, None)
        np.fmax.reduce(a), np.fmin.reduce(a, 1, keepdims=True), np.logaddexp.reduce(a * 1.0)
        np.logical_or.reduce(a), np.logical_and.reduce(a, 1), np.logical_xor.reduce(a)
        np.bitwise_and.reduce(a), np.bitwise_or.reduce(a, 1), np.bitwise_xor.reduce(a, None)
        np.add.accumulate(a), np.multiply.accumulate(a, 1), np.maximum.accumulate(a), np.minimum.accumulate(a, -1)
        np.logical_or.accumulate(a), np.logical_and.accumulate(a, 1), np.logical_xor.accumulate(a)
    """,
    "pointwise": """
        np.where(m, a, 2), np.clip(a, v, 2), np.select([m, a > 1], [a, v], 1)
        ~np.round(a), np.around(a, 1), a.round(-1)
        ~np.fix(a * 1.5)
        np.nan_to_num(a), np.nan_to_num(a, nan=2, posinf=3, neginf=1)
        np.piecewise(a, [a < 0, a > 1], [lambda x: x * x, 2, abs]), np.piecewise(a, m, [abs])
        np.sinc(a * 0.3)
        np.isposinf(a), np.isneginf(a)
        np.isclose(a, b), np.isclose(a, a, equal_nan=True), np.isclose(a, 2, atol=1), np.allclose(a, b, 0.5, 9)
        np.array_equal(a, b), np.array_equal(a, a, equal_nan=True), np.array_equal(a, u)
        np.real(a), np.imag(a), a.real, a.imag, a.conj(), np.iscomplexobj(a), np.isrealobj(a)
        np.angle(a), np.angle(a, deg=True), np.iscomplex(a), np.isreal(a)
    """,
    "making": """
        made(np.array, a), made(np.array, [u, v], np.float32), made(np.array, u, ndmin=3), made(np.asanyarray, a)
        made(np.asarray, [[k, 1], [2.5, a.sum()]]), made(np.ascontiguousarray, a.T), made(np.asfortranarray, a)
        made(np.full, (2, 6), u), made(np.full, 3, a.sum(), np.float64), u + [k, 1, 2, 3, 4, 5]
        np.copy(a), np.astype(a, np.float64), np.zeros_like(a), np.ones_like(a), np.full_like(a, k)
        np.empty_like(a).shape
        np.linspace(a.sum(), 9, 5), np.linspace(u, v, 3, endpoint=False, axis=1), np.linspace(0, k, 4, retstep=True)
        np.linspace(k, 7, 1), np.linspace(k, -9, 4, dtype=int), np.logspace(0, k, 3)
        made(np.arange, k, k + 3), made(np.arange, k + 4, k - 1, -2)
        np.meshgrid(u, j), np.meshgrid(u, j, [1, 2], indexing="ij"), np.meshgrid(u, v, sparse=True)
        np.vander(u, 3), np.vander(u, increasing=True)
    """,
    "shapes": """
        np.shape(a), np.ndim(a), np.size(a), a.nbytes, a.itemsize, np.result_type(a, 1.0) == np.float64
        np.ravel(a), np.reshape(a, (-1, 2)), np.squeeze(a[None]), np.expand_dims(a, 1), np.broadcast_to(u, a.shape)
        np.transpose(t), np.swapaxes(t, 0, 1), np.moveaxis(t, 0, -1), np.rollaxis(t, 0, 2), np.rollaxis(t, 2)
        np.matrix_transpose(t), np.linalg.matrix_transpose(t), np.flip(a), np.flipud(a), np.fliplr(a)
        np.rot90(a), np.rot90(t, 2, (1, 2)), np.rot90(t, -1, (2, 0))
        np.split(a, 2), np.array_split(a, 4, 1), np.hsplit(a, [1, 3]), np.vsplit(a, 2), np.dsplit(t, 3), np.unstack(t)
        np.atleast_1d(k), np.atleast_2d(u, a), np.atleast_3d(k, u, a), np.broadcast_arrays(a, u, 1)
        np.lib.stride_tricks.sliding_window_view(a, (2, 3)), np.lib.stride_tricks.sliding_window_view(t, 2, 1)
    """,
    "joining": """
        np.concatenate([a, b], 1), np.concatenate(t), np.concatenate([a, u], None), np.stack([a, b], -1, dtype=float)
        np.hstack([u, 1]), np.vstack([a, u]), np.dstack([a, b]), np.column_stack([u, a.T])
        np.append(a, 1), np.append(a, b, 0), np.block([[a, b], [u, v]]), np.block([u, 1])
        np.r_[0, u, 1:3], np.c_[u, v]
        np.roll(a, 2), np.roll(a, (1, -2), (0, 1)), np.roll(a, -k, 1)
        np.fft.fftshift(a[1:]), np.fft.ifftshift(a[1:], 0)
        np.tile(u, 2), np.tile(a, (2, 1, 3)), np.tile(a, 0), np.resize(a, (5, 7))
        np.repeat(a, 2), a.repeat(3, 0), np.repeat(u, [1, 0, 2, 3, 0, 1])
        np.delete(a, 1, 0), np.delete(u, [0, -1]), np.delete(a, slice(0, 6, 2), 1)
        np.insert(u, 0, 1), np.insert(a, 1, u, 0), np.insert(u, [1, 1, 6], v[:3]), np.insert(a, [2], 1, 1)
        np.pad(a, 1), np.pad(a, ((0, 2), (1, 0)), constant_values=((1, 2), (3, k))), np.pad(u, (0, 3))
        np.pad(a, (1, 2), "edge"), np.pad(a, 2, "wrap"), np.pad(a, 2, "reflect"), np.pad(a, (3, 0), "symmetric")
        np.pad(u, 14, "wrap"), np.pad(u, 14, "reflect"), np.pad(u, 14, "symmetric")
    """,
    "picking": """
        np.take(a, j), a.take(i, 0), np.take(a, [[0, 5]], 1), np.take(a, k, 1), np.take(u, 2)
        np.take(u, j * 3, mode="wrap"), np.take(u, j * 3, mode="clip")
        np.take_along_axis(a, j[None], 1), np.take_along_axis(a, j, None)
        np.choose(m, [a, v]), np.choose(j[:4, None], [a, 1, b], mode="wrap")
        a[np.nonzero(m)].sum(), a.ravel()[np.flatnonzero(m)].sum(), np.extract(m, a).sum(), a[np.ix_(i, j)]
        np.unravel_index(j + 6, (3, 4)), np.unravel_index(k, (2, 2, 3), "F")
        np.ravel_multi_index((i + 4, j + 6), (8, 12)), np.ravel_multi_index((i, j), (2, 3), "wrap", "F")
        np.diagonal(a), a.diagonal(2), np.diagonal(t, -1, 2, 1), np.diagonal(a, 9), np.linalg.diagonal(t, offset=1)
        np.trace(a), t.trace(1, 1, 2), np.linalg.trace(t), np.diag(a, -1), np.diag(u), np.diag(u, 2), np.diagflat(q, -1)
        np.tril(a), np.triu(t, 1), np.tril(a, -2), np.triu(u)
        q[np.diag_indices_from(q)], a[np.tril_indices_from(a)], a[np.triu_indices_from(a, 1)]
        a.flat[3], a.flat[j], a.T.flat[2:9:3]
    """,
    "reading": """
        a[i], a[:, j], a[i, j], a[i[:, None], j], a[..., j[:, None] // 2 + i // 2]
        a[[0, 2]], a[[3, 3, -1]], a[:, [5, 3, 1]], a[[[0], [1]], [2, 4]], a[np.array([1, 0], np.uint8), j[:2]], a[[]]
        t[0, :, j], t[:, i, j], t[i % 2, :, j], t[:, 1, j], t[None, ..., i, None, j], t[1, i, ::-2], t[:, i, ..., j]
        a[k], a[k, -k], a[:, k], t[k - 1, :, k], a[k, j], a[[k, 0]], a[k][k], a[k, ...], u[np.array(2)], a[range(2)]
        a[True], a[:, False], a[True, j[:1] % 4], a[k > 0].sum(0)
        a[np.array([True, False, True, True])], a[:, np.arange(6) % 3 > 0], t[:, np.eye(4, 6, dtype=bool)]
        a[i[:2], np.arange(6) < 2], (a * 2)[::-1].T[j, i], u[j.astype(np.int8)], u[(j + 6).astype(np.uint64) // 2]
    """,
    "masks": """
        a[m].sum(), a[m].prod(), a[m].any(), a[m].all(), np.count_nonzero(a[m]), np.nansum(a[m])
        a[m].mean(), a[m].var(), np.std(a[m], ddof=1), np.nanmean(a[m]), np.average(a[m], weights=abs(b[m]) + 1.0)
        a[m].max(), np.min(a[m]), a[m].argmax(), a[m].argmin(), np.nanmax(a[m]), a[m & ~m].max(initial=1)
        np.ptp(a[m] * 1.0), np.linalg.norm(a[m]), np.median(a[m]), np.percentile(a[m] * 1.0, [30, 60])
        np.log(abs(a)[abs(a) > 1] - 1.0).sum(), (a[m] * b[m] + k).sum(), a[m] @ b[m], np.dot(a[m], b[m])
        t[:, m].sum(1), t[:, m].sum(), t[:, m].max(0).sum(), t[:, m].mean(-1, keepdims=True), t[0, m].sum()
        a[m[:, 0]].sum(0), a[:, m[0]].mean(1), a[m[:, 0], 2].sum(), t[1, :, m[0]].sum(0), (a[m[:, 0]] * u).sum(0)
        np.linalg.norm(a[m[:, 0]], axis=1).sum(), (a[m[:, 0]] @ b.T).sum(0), a[m[:, 0]][:, 1:].sum(0)
        a[m][b[m] > 0].sum(), np.where(a[m] > 0, b[m], 1).sum(), a[m].astype(float).clip(0, 2).sum()
        u[(j * 9)[j == 0]].sum(), a[(j % 4)[j > 0], j[j > 0]].sum(), a[np.where(m)[0]].sum(0), a[m[:, 0], k].sum()
        (2 ** j[j >= 0]).sum(), np.interp(a[m], [0, 2], [1, 5]).sum(), np.bincount(j[j >= 0], minlength=6)
        ~np.histogram(a[m], 3, (-2, 2)), np.histogram(j[j != 0], 4)
    """,
    "reductions": """
        np.sum(a, 0, where=m), np.prod(a, 1, initial=2, where=m), a.sum(dtype=np.float64, keepdims=True)
        np.max(a, 1, initial=1, where=m), np.min(a, initial=1), np.amax(a), np.amin(a, 0)
        np.mean(a, 1, where=m), np.var(a, 1, where=m), np.std(a, ddof=1, where=m)
        np.any(a, 0, where=m), np.all(a, 1, where=m), np.count_nonzero(a, 0), np.argmax(a), np.argmin(a, 1)
        np.ptp(a, 1)
        np.nansum(a, 0), np.nanprod(a, 1), np.nanmean(a, 0), np.nanvar(a, 1), np.nanstd(a, 0, ddof=1)
        np.nanmax(a, 0), np.nanmin(a), np.nanmax(a, 1, initial=0, where=m)
        np.nanargmax(a, 1), np.nanargmin(a)
        np.cumsum(a), a.cumsum(0), np.cumsum(a, 1, np.float64), a.cumprod(1), np.nancumsum(a, 1), np.nancumprod(a, 0)
    """,
    "statistics": """
        np.average(a), np.average(a, 1, np.arange(1, 7), True), np.average(a, weights=m, keepdims=True)
        np.median(a), np.median(t, (0, 2), keepdims=True), np.median(a[:3], 0), np.nanmedian(a, 1)
        np.quantile(a, 0.3), np.percentile(a, [0, 25, 100], 1), np.nanquantile(a, 0.6, 1), np.nanpercentile(a, 40)
        [np.quantile(a, [0.3, 0.5], 1, method=name) for name in ("lower", "higher", "nearest", "midpoint")]
        np.cov(a), np.cov(u), np.cov(u, v, bias=True), np.cov(a, rowvar=False, ddof=2)
        np.corrcoef(a), np.corrcoef(u, v)
        np.bincount(j + 6, minlength=12), np.bincount([1, 8, 1, 0, 3, 3], u, 9)
        ~np.histogram(a, 4), np.histogram_bin_edges(a, 3)
        ~np.histogram(a, 5, (-2, 3), weights=b * 1.0), np.histogram(a, [-1, 0, 0.5, 2], density=True)
        ~np.histogram2d(u, v, (2, 3), [(-3, 3), (-2, 4)]), np.histogram2d(i, j, 3, density=True)
    """,
    "ordering": """
        np.sort(a), np.sort(a, 0), np.sort(a, None), np.argsort(a, kind="stable"), a.argsort(0, kind="stable")
        np.lexsort((u, v > 0))
        np.searchsorted(np.sort(u), a), np.sort(u).searchsorted(a, "right"), np.searchsorted([0, 1, 2], a)
        np.searchsorted(u, 1, sorter=np.argsort(u))
        np.digitize(a, [-1, 0, 2]), np.digitize(a, [2, 1, -1], right=True), np.digitize(a, np.sort(j))
        np.isin(a, u), np.isin(a, b, invert=True)
    """,
    "products": """
        np.dot(a, u), a.dot(b.T), np.dot(u, v), np.dot(a, 2), np.dot(q, t), np.vdot(a, b), np.inner(a, b)
        np.matmul(t, u), np.linalg.matmul(q, a), np.matvec(t, u), np.vecmat(q, a), np.vecdot(a, u)
        np.linalg.vecdot(a, b, axis=0), np.outer(u, a), np.kron(q[:2], u), np.linalg.multi_dot([q, a, u])
        np.linalg.outer(u, v), np.tensordot(t, a), np.tensordot(t, q, (1, 0)), np.linalg.tensordot(u, v, axes=0)
        np.einsum("ij,kj->ik", a, b), np.einsum("bij,bkj->kbi", t, t), np.einsum("ij,ij", a, b), np.einsum("i,j", u, v)
        np.einsum("ii", q), np.einsum("ii->i", q), np.einsum("ji", a), np.einsum("ij->j", a)
        np.einsum("ii,ij->j", q, a)
        np.einsum("...j,j", t, u), np.einsum("ij,ik,kl->jl", a, q, b), np.einsum(a, [0, 1], u, [1], [0])
        np.einsum("...i,...i->...", t, a[:1]), np.einsum("ij,ij->i", a, b[:, :1])
        np.cross(a[:, :3], u[:3]), np.cross(a[:3], b[1:], axis=0), np.linalg.cross(u[:3], v[3:])
        [np.linalg.matrix_power(q, n) for n in (0, 1, 2, 5)]
        np.linalg.norm(a), np.linalg.norm(a, axis=1, keepdims=True)
        [np.linalg.norm(u, p) for p in (0, 1, 3, -1, np.inf)]
        [np.linalg.norm(a, p) for p in ("fro", 1, -1, np.inf)], np.linalg.vector_norm(t), np.linalg.matrix_norm(t)
    """,
    "calculus": """
        np.diff(a, 2), np.diff(a, axis=0, prepend=0, append=b[:1])
        np.ediff1d(a), np.unwrap(a * 2.0), np.unwrap(a * 1.0, axis=0, period=2.5)
        np.gradient(a), np.gradient(a, 0.5, axis=1), np.gradient(u, 2, edge_order=2)
        np.gradient(a, 2.0, np.array([0, 1, 3, 3.5, 4, 7])), np.gradient(u, np.arange(6) ** 2, edge_order=2)
        np.trapezoid(a), np.trapezoid(a, u), np.trapezoid(a, dx=0.5, axis=0), np.trapezoid(a, b, axis=0)
        np.interp(a, np.arange(6) - 2, u), np.interp(a, [0, 1], [3, 4], -1, 9), np.interp(u, [1], [2])
        np.interp(a, [1, 0, 5], u[:3], period=3)
        [np.convolve(u, v[:n], mode) for n, mode in ((3, "full"), (4, "same"), (2, "valid"))]
        np.convolve(u[:2], v, "same")
        [np.correlate(u[:n], v, mode) for n, mode in ((3, "full"), (4, "same"), (6, "valid"))]
        np.convolve(t.ravel(), a.ravel(), "same")
        np.polyval(u[:3], a), np.polyval([2, 0, 1], a)
    """,
    "writing": """
        x = a.copy(); np.copyto(x, v, where=m); x
        x = a.copy(); np.putmask(x, m, b); y = b.copy(); np.putmask(y, m, u[:5]); x, y
        x = a.T.copy("K"); np.put(x, j, u[:2]); x.put(k * 20, 1, mode="clip"); x
        x = a.copy(); np.put_along_axis(x, j[:4, None], b[:, :1], 1); x
        x = a.copy(); np.fill_diagonal(x, u[:4]); y = a.T.copy("K"); np.fill_diagonal(y, 1, wrap=True); x, y
        x = a.copy(); np.add.at(x, i, u); np.add.at(x, (i, j), v[:5]); np.add.at(x[0], [1, 1], k > 0); x
        x = a.copy(); np.subtract.at(x, (slice(None), j), b[:, :5]); np.add.at(x, m, b[m]); x
        x = a.copy(); np.maximum.at(x, i, u); y = u.copy(); np.minimum.at(y, j, v[:5]); x, y
        x = u.copy(); np.add.at(x, (j * 9)[j == 0], v[:5][j == 0]); x
        x, y = a.copy(), u.copy(); np.clip(a, 0, 1, x); np.maximum(u, v, y); x, y, np.sum(a, 0, None, None, True)
        x = a.copy(); x.sort(); x.flat[::5] = 1; x.T.flat[j] = u[0]; x
    """,
    "assigning": """
        x = a.copy(); x[i, j] = u[:5]; x[[0, 0, 2], [1, 1, 3]] = v[:3]; x
        x = a.copy(); x[i] += u; x[:, [0, -1]] = 1; x[k, k] = 0; x
        x = t.copy(); x[0, :, j] = a.T[:5]; x[:, i, j] = u[:5]; x[i % 2, 1:, j] *= b[0, 0]; x
        x = a.copy(); x[np.ix_(i, j)] = 1; x[1:, ::2][i % 3, j % 3] = u[:5]; x.T[j, i] = v[:5]; x
        x = a.copy(); x[[k, 0]] = x[[0, k]]; x[k] += u; x[k][1:] = v[1:]; x[-k, ::2] *= v[0]; x
        x = a.copy(); row, column, d = x[k], x[:, k], np.diag(x); x[...] = b; row[0] = 1; x, row, column, d
        x = q.copy(); np.einsum("ii->i", x)[...] = u[:4]; made(np.asarray, x)[0] = 1; made(np.array, x)[1] = 1; x
        x = a.copy(); x[np.eye(4, 6, dtype=bool)] = u[:4]; x[np.arange(4) > 2] = 0; x
        x = a.copy(); x[m] = 1; x[~m] += b[~m]; x[x > 2] = v[0]; x
        x = a * 1.0; x[x > 0] = np.sqrt(x[x > 0]) / b[x > 0].astype(float).clip(1, 2); x
        x = a.copy(); x[m[:, 0], 0] = 1; x[:, m[1]] *= b[:, :1]; x[m[:, 1]] = u; x[1:-1][m[2:]] = 0; x
        x = t.copy(); x[:, m] = x[::-1, m]; x[0, :, m[0]] = u[:4]; x
        x = a.copy(); x[np.where(m)] = b[m]; r, c = np.nonzero(m); x[r // 2, c] = a[m]; x
        x = a.copy(); x[m] = t.ravel()[:14]; s = b[m]; s[s < 1] = 0; s *= x[m]; x[m] = s; x
        x = t.T.copy(); s = x[m.T, :]; s = s[:, [1, 0]]; s[:, [0]] += 1; x[m.T, :] = s; x
        x = t.copy(); x[:, m] = x[:, m][[1, 0]]; x[0][np.roll(m, 1)] = b[np.roll(m, 1)]; x
        x = m.copy(); x[x] = a[x] > 0; x
    """,
}


def _cases(line):
    """One for each item of a tuple, so that what NumPy refuses of one does not hide the others."""
    mark, (*statements, last) = "~" * (line[0] == "~"), ast.parse(line.lstrip("~")).body
    is_split = not statements and isinstance(last.value, ast.Tuple)
    return [mark + ast.unparse(each) for each in last.value.elts] if is_split else [line]


CASES = {
    family: [case for line in text.strip().splitlines() for case in _cases(line.strip())]
    for family, text in TABLES.items()
}
NAMES = "a b u v t q i j m k".split()
FLOATS = 6
"""How many of those have the dtype that is being tried."""


def made(function, *args, **kwargs):
    return operations.call(function, args, kwargs) if flatten(args, Symbolic) else function(*args, **kwargs)


def function_of(lines):
    """It gives a list with each line's last expression."""
    source = [f"def plain({', '.join(NAMES)}):", "    results, k = [], k[0]"]
    for line in lines:
        *statements, last = line.lstrip("~").split("; ")
        source += [f"    {each}" for each in (*statements, f"results.append(({last}))")]
    names = {"np": np, "made": made}
    exec("\n".join([*source, "    return results"]), names)
    return names["plain"]


def arguments(dtype, kind="plain"):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)

    def array(*shape):
        x = rng.uniform(-3, 3, shape) if dtype.kind == "f" else rng.integers(-3 * (dtype.kind == "i"), 4, shape)
        if dtype.kind == "c":
            x = rng.uniform(-3, 3, shape) + 1j * rng.uniform(-3, 3, shape)
        if kind == "special":
            rare = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 2] if dtype.kind == "f" else [0, 1]
            x = np.where(rng.random(shape) < 0.4, rng.choice(rare, shape), x)
        x = (x % 2 if dtype.kind == "b" else x).astype(dtype)
        if kind == "strided":
            spaced = np.zeros([2 * n for n in shape], dtype, order="F")[(slice(None, None, -2),) * len(shape)]
            spaced[...] = x
            return spaced
        return x

    a, b, u, v, t, q = array(4, 6), array(4, 6), array(6), array(6), array(2, 4, 6), array(4, 4)
    i, j = np.array([3, -4, 1, 3, -2], np.int32), np.array([5, 0, -6, 5, 2])
    m = np.array([[1, 0, 1, 1, 0, 1], [0, 1, 1, 0, 0, 1], [1, 1, 0, 0, 1, 1], [1, 0, 0, 1, 1, 0]], bool)
    if kind == "no rows":
        a, b, t, q, i, m = a[:0], b[:0], t[:, :0], q[:0, :0], i[:0], m[:0]
    if kind == "no columns":
        a, b, u, v, t, j, m = a[:, :0], b[:, :0], u[:0], v[:0], t[..., :0], j[:0], m[:, :0]
    return [a, b, u, v, t, q, i, j, m, np.array([2])]
