"""A bool is true if its byte is not 0, as in a mask that was made by viewing bytes."""

from types import SimpleNamespace

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops


def bools(size):
    """Some with any bytes, and the same with bytes of 0 and 1."""
    raw = np.random.default_rng(size).choice(np.uint8([0, 0, 1, 2, 128, 255]), size)
    return raw.view(bool), raw != 0


@lw.elementwise
def logic(a, b):
    return a == b, a ^ b, a & b, not a, a < b, lw.f32(lw.i32(a) + lw.i32(b)), lw.f32(a)


def test_bincount(backend):
    assert ops.bincount(np.uint8([255, 0, 2, 1]).view(bool), backend=backend).tolist() == [1, 3]
    x, plain = bools(70_001)
    assert ops.bincount(x, backend=backend).tolist() == np.bincount(plain).tolist()


@pytest.mark.parametrize("size", [20, 700, 20_000])
@pytest.mark.sample(host=1)
def test_true_values_are_equal_in_a_sort(backend, size):
    x, plain = bools(size)
    assert np.array_equal(ops.argsort(x, backend=backend), np.argsort(plain, kind="stable"))
    assert np.array_equal(ops.sort(x, backend=backend).view(np.uint8) != 0, np.sort(plain))
    for k in (3, size // 2):
        values, places = ops.top_k(x, k, backend=backend)
        assert np.array_equal(places, np.argsort(~plain, kind="stable")[:k])
        assert np.array_equal(values.view(np.uint8) != 0, plain[places])


@pytest.mark.sample(host=1)
def test_kernels_and_reductions(backend):
    x, plain = bools(1030)
    a, b, on = plain, plain[::-1], {"backend": backend}
    due = a == b, a ^ b, a & b, ~a, a < b, a.astype(int) + b, a
    for got, expected in zip(logic(x, x[::-1].copy(), **on), due, strict=True):
        assert got.tolist() == expected.tolist()
    for name in ("sum", "cumsum", "argmax", "argmin", "max", "any", "all"):
        assert getattr(ops, name)(x, **on).tolist() == getattr(np, name)(plain).tolist(), name
    assert ops.all(x[plain], **on)
    assert ops.nonzero(x, **on)[0].tolist() == np.flatnonzero(plain).tolist()
    assert ops.compact(np.arange(1030, dtype=np.int32), x, **on).tolist() == np.flatnonzero(plain).tolist()
    square, truth = x[:16].reshape(4, 4), plain[:16].reshape(4, 4)
    assert ops.matmul(square, square, **on).tolist() == (truth @ truth).tolist()
    row = SimpleNamespace(indptr=np.int32([0, 1030]), indices=np.zeros(1030, np.int32), data=x, shape=(1, 1))
    assert ops.spmv(row, np.float32([1]), **on).tolist() == [plain.sum()]
