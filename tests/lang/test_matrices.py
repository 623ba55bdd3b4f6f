"""Small matrices, against NumPy."""

from collections import namedtuple

import numpy as np
import pytest
from support.as_numpy import both, check
from support.sources import define

import lanewise as lw

HELPERS = """
@lw.func
def power(m, n):
    result = lw.eye(len(m))
    for k in range(n):
        if k == 5:
            return -result
        result = result @ m
    return result
"""
PROGRAMS = {
    "arithmetic": "f[0] = (m + 1) * m.T / 3 - v\nf[1] = -m * v[:, None] + (1, 2, 3)\nf[2] = lw.select(m > v, m, 0)",
    "math": "f[0] = lw.sqrt(abs(m)) + lw.exp(m) ** 2\nf[1] = lw.maximum(m, v)\nx[0] = sum(m) + m.max(axis=1)",
    "products": """
        f[0], x[0], x[1], x[2, 0] = m @ m.T, m @ v, v @ m, v @ v
        f[1, :2, :2], x[3] = m[:2] @ m[:, 1:], lw.dot(m, v)
    """,
    "functions": """
        f[0], f[1], x[0], x[1] = lw.outer(v, x[0]), lw.diag(v), lw.cross(v, x[0]), lw.normalize(v)
        x[2], x[3] = (lw.trace(m), lw.norm(v), lw.norm(m)), lw.diag(m)
    """,
    "determinants and inverses": """
        for n in lw.unroll(range(1, 5)):
            a = g[n - 1, :n, :n] + 3 * lw.eye(n)
            x[n, 0] = lw.det(a)
            g[n - 1, :n, :n] = lw.inverse(a)
        f[0] = lw.inverse(m * 1e-20) * 1e-20 + lw.inverse(m * 1e20) * 1e20
    """,
    "svd": "u, s, vh = lw.svd(m)\nf[0], x[0], x[1] = u @ vh, s, lw.svd(lw.diag((1, -3, 2)))[1]",
    "reading": """
        x[0], x[1], x[2] = m[i], m[:, j], (m[i, j], m[-1, i], m[j][0])
        x[3] = m.shape[0], len(m[:2]), m[:, ::2].size
    """,
    "writing": """
        m[0, 1] = 5
        m[i, j] += 2
        m[j] = v
        m[:, i] *= 3
        m[0][j] = 7
        m[1:, 0] = 0
        v[:2] = 4, 5
        f[0], x[0] = m, v
    """,
    "control": """
        for k in range(j):
            m[k][i] += k
            if k == i:
                m = m.T * 2
        f[0], f[1], f[2] = m, power(f[1], j), power(m * 0.3, 9) if i else m
    """,
    "tables": """
        x[0] = (v, -v, v * 2)[j]
        f[0] = (m, m.T)[i]
        x[1] = ((1, 2, 3), (4, 5, 6))[i]
        x[2, 0] = (((1, 2), (3, 4)), ((5, 6), (7, 8)))[i][j - 1][i]
    """,
}


def run(name, backend):
    rng = np.random.default_rng(1)
    shapes = {"x": (5, 3), "f": (4, 3, 3), "g": (4, 4, 4)}
    arrays = {name: rng.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}
    lines = PROGRAMS[name].replace("\n        ", "\n").strip()
    body = f"m, v = lw.matrix(*f[3]) + lw.eye(3, f.dtype), lw.vector(x[4])\n{lines}"
    check(body, backend, HELPERS, 2e-6, **arrays, i=1, j=2)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_does_what_numpy_does(name):
    run(name, "reference")


@pytest.mark.sample(2)
@pytest.mark.parametrize("name", PROGRAMS)
def test_on_each_backend(name, backend):
    run(name, backend)


def test_components_and_named_rows():
    source = """
    @lw.kernel
    def run(x, i):
        v = x[0] * 1
        for k in range(i + 1):
            v.x += v.w
        x[1].y, row = v.x, x[1]
        row.z -= TABLE[i].b
        x[0] = lw.cross(v[:2], row[:2]), v.y, v.z, lw.det(lw.matrix((2, 1), (1, 3)))
    """
    x, pair = np.array([[1, 2, 3, 4], [5, 6, 7, 8]]), namedtuple("Pair", "a b")
    define(source, TABLE=(pair(1, 2), pair(3, 4)))["run"](x, 1, grid=1, backend="reference")
    assert x.tolist() == [[71, 2, 3, 5], [5, 9, 3, 8]]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("m @ lw.vector(1, 2)", "no matrix product"),
        ("m + lw.eye(2)", "cannot be combined"),
        ("lw.matrix((1, 2), (3,))", "rows of this matrix"),
        ("lw.det(m[:2])", "square matrix"),
        ("lw.svd(lw.eye(4))", "2 x 2 to 3 x 3"),
        ("m[3, 0]", "IndexError"),
        ("m[0].w", "no `.w`"),
        ("lw.trace(m[0])", "must be a matrix"),
        ("lw.store(x, 0, m)", "no matrix"),
    ],
)
def test_mistakes(line, words):
    with pytest.raises(lw.CompileError, match=words):
        both(f"m = lw.eye(3, x.dtype)\n{line}", "x")[0](np.ones(9), grid=1)


@lw.kernel
def decompose(a, u, s, vh):
    i = lw.global_id()
    u[i], s[i], vh[i] = lw.svd(a[i])


def hard_matrices(n, dtype):
    rng, info = np.random.default_rng(n), np.finfo(dtype)
    left, right = np.linalg.qr(rng.normal(size=(2, 600, n, n)))[0]
    levels = [1, 1, 1 + info.eps, 1 + info.eps**0.5, 0.5, 1e-3, info.eps**0.5, info.eps, info.eps**2, 1e-30, 0]
    values = rng.choice(levels, (600, 1, n))
    graded = rng.normal(size=(200, n, n)) * rng.choice(levels, (200, 1, n))
    given = [left * values @ right, rng.normal(size=(200, n, n)), rng.integers(-1, 2, (200, n, n))]
    a = np.concatenate([*given, graded, graded.swapaxes(1, 2), [np.eye(n), -np.eye(n), np.zeros((n, n))]])
    return np.concatenate([a, a * float(info.max / 16), a * float(info.tiny * 4), a * float(info.tiny) / 256]).astype(
        dtype
    )


@pytest.mark.sample(2)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [3, 2])
def test_svd(n, dtype, backend):
    if backend == "webgpu":
        pytest.skip("WebGPU has no f64, and may flush subnormals. `test_on_each_backend` has ordinary matrices.")
    a, info = hard_matrices(n, dtype), np.finfo(dtype)
    u, s, vh = np.empty_like(a), np.empty_like(a[:, 0]), np.empty_like(a)
    decompose(a, u, s, vh, grid=len(a), backend=backend)
    assert (s >= 0).all()
    assert (np.diff(s) <= 0).all()
    size = np.maximum(abs(a).max((1, 2)), info.tiny).astype(np.float64)[:, None]
    a, s, u, vh = a / size[:, None], s / size, u.astype(np.float64), vh.astype(np.float64)
    expected = np.linalg.svd(a, compute_uv=False)
    allowed = 12 * info.eps * np.maximum(expected[:, :1], 1)
    assert (abs(s - expected) <= allowed).all()
    assert (abs(u * s[:, None] @ vh - a) <= allowed[:, None]).all()
    for factor in (u, vh):
        assert abs(factor @ factor.swapaxes(1, 2) - np.eye(n)).max() <= 12 * info.eps
    assert (np.linalg.det(vh) > 0).all()


def in_numpy(a):
    u, s, vh = np.linalg.svd(a)
    return {"u @ vh": u @ vh, "sum(s)": s.sum(), "u * s**2 @ vh": u * s**2 @ vh}


@pytest.mark.sample(1)
@pytest.mark.parametrize("formula", ["u @ vh", "sum(s)", "u * s**2 @ vh"])
@pytest.mark.parametrize(
    ("n", "dtype", "tolerance"), [(2, np.float32, 2e-3), (3, np.float64, 1e-6), (3, np.float32, 2e-3)]
)
def test_the_gradient_of_svd_is_right_where_singular_values_repeat(n, dtype, tolerance, formula):
    rng = np.random.default_rng(0)
    weights, noise, turn = rng.uniform(-1, 1, (n, n)), rng.normal(size=(n, n)), np.linalg.qr(rng.normal(size=(n, n)))[0]
    points = [np.eye(n), turn, np.eye(n) + 1e-7 * noise, np.eye(n) + 1e-4 * noise, turn * [1, 1, 2][:n], noise]
    points = np.array(points, dtype)
    source = f"""
    @lw.elementwise
    def f(t, a, d):
        u, s, vh = lw.svd(lw.matrix(*[a[k : k + {n}] for k in range(0, {n * n}, {n})]) + t * lw.matrix(*d))
        return (({formula}) * lw.matrix(*WEIGHTS)).sum()
    """
    f, direction = define(source, WEIGHTS=weights.tolist())["f"], rng.uniform(-1, 1, (n, n))
    columns, rows = tuple(points.reshape(len(points), -1).T), tuple(map(tuple, direction.tolist()))
    (found,) = lw.vjp(lambda t: f(t, columns, rows), np.zeros(len(points), dtype))[1](np.ones(len(points), dtype))
    ahead, behind = ([(in_numpy(a + h * direction)[formula] * weights).sum() for a in points] for h in (1e-5, -1e-5))
    np.testing.assert_allclose(found, np.subtract(ahead, behind) / 2e-5, rtol=tolerance, atol=tolerance)


def test_the_gradients_of_norm_and_normalize_are_finite_at_zero():
    @lw.elementwise
    def f(x):
        return lw.norm(lw.vector(3 * x, 4 * x)) + lw.normalize(lw.vector(x, x)).x

    np.testing.assert_allclose(lw.vjp(f, np.array([0.0, 2.0, -1.0]))[1](np.ones(3))[0], [0, 5, -5])
