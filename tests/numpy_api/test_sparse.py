"""`lw.csr`, against products with the dense matrix."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.fusion import assert_same, whole

import lanewise as lw


def matrix(height=7, width=5, dtype=np.float32, seed=0):
    """Its columns repeat and come in any order."""
    rng = np.random.default_rng(seed)
    counts = rng.integers(5, size=height) * bool(width)
    indices, dense = rng.integers(max(width, 1), size=counts.sum()), np.zeros((height, width), dtype)
    data = whole(len(indices), dtype=dtype, seed=seed)
    np.add.at(dense, (np.repeat(np.arange(height), counts), indices), data)
    return SimpleNamespace(indptr=np.r_[0, counts.cumsum()], indices=indices, data=data, shape=dense.shape), dense


def products(a, x, y):
    return a @ x, a.dot(x[:, 0]) + 1, a.T @ y, y @ a, x.T @ a.T, a.diagonal(), a.diagonal(-2)


@pytest.mark.sample(1, host=1)
@pytest.mark.parametrize(("shape", "dtype"), [((7, 5), np.float32), ((3, 9), np.int32)])
def test_products(shape, dtype, backend):
    (a, dense), x, y = matrix(*shape, dtype), whole(shape[1], 3, dtype=dtype), whole(shape[0], dtype=dtype)
    assert_same(lw.fuse(products)(lw.csr(a), x, y, backend=backend), products(dense, x, y))


@pytest.mark.parametrize("shape", [(0, 4), (4, 0)])
def test_empty(shape):
    (a, dense), x, y = matrix(*shape), whole(shape[1], 3), whole(shape[0])
    assert_same(products(lw.csr(a), x, y), products(dense, x, y))


def test_a_captured_matrix_is_read_at_each_call():
    model, x = SimpleNamespace(a=None), whole(5)
    fused = lw.fuse(lambda x: model.a @ x)
    for seed in 0, 1, 1:
        a, dense = matrix(seed=seed)
        model.a = lw.csr(a)
        a.data[:] = 0
        assert_same((fused(x), model.a @ x), (dense @ x, dense @ x))
    assert fused.explain(x).retraced is None


def test_gradient():
    (a, dense), x, g = matrix(), whole(5), whole(7, seed=1)
    _, pullback = lw.vjp(lambda x, a: a @ x, x, a=lw.csr(a))
    assert_same(pullback(g), [dense.T @ g])


def test_any_format_of_scipy():
    sparse, (_, dense), x = pytest.importorskip("scipy.sparse"), matrix(), whole(5)
    assert_same(lw.csr(sparse.coo_array(dense)) @ x, dense @ x)
    captured = sparse.csr_array(dense)
    for plain in lambda x: captured @ x, lambda x: x @ captured.T:
        assert_same(lw.fuse(plain)(x), dense @ x)
    assert lw.fuse(lambda a: sparse.issparse(a))(captured)
    assert_same(np.asarray(captured @ lw.asarray(x)), dense @ x)


@pytest.mark.gpu
def test_on_the_device():
    (a, dense), x = matrix(), whole(5)
    assert_same((lw.csr(a, backend="cuda") @ lw.asarray(x, backend="cuda")).numpy(), dense @ x)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"shape": (7, 2)}, "column"), ({"shape": (6, 5)}, "6 rows"), ({"indptr": np.arange(8)[::-1]}, "does not rise")],
)
def test_a_malformed_matrix_is_refused(change, message):
    with pytest.raises(lw.ArgumentError, match=message):
        lw.csr(SimpleNamespace(**vars(matrix()[0]) | change))


@pytest.mark.parametrize("use", [lambda a: a @ np.ones(7), lambda a: a @ a, lambda a: a * 2, lambda a: a[0]])
def test_refusals(use):
    with pytest.raises(lw.ArgumentError):
        use(lw.csr(matrix()[0]))


@pytest.mark.parametrize("form", ["csr_array", "coo_matrix"])
def test_scipys_matrix_is_passed_or_captured_and_may_change(form):
    a, x = getattr(pytest.importorskip("scipy.sparse"), form)(matrix()[1]), whole(5)
    passed, captured = lw.fuse(lambda a, x: a.T @ a.dot(x)), lw.fuse(lambda x: a.T @ a.dot(x))
    for scale in 1, 1, 2:
        a.data *= scale
        assert_same((passed(a, x), captured(x)), (a.T @ a.dot(x),) * 2)
    assert passed.explain(a, x).kernels and "again" not in str(captured.explain(x))
    for use in lambda a, x: a.sum() * x, lambda _, x: (2 * a) @ x:
        with pytest.raises(lw.ArgumentError, match="sparse matrix"):
            lw.fuse(use)(a, x)
