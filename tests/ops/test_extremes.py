"""Ops on values near the ends of their type's range, and on very long sums."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import lanewise as lw
from lanewise import ops

NORMS = {
    "l2_norm": (ops.l2_norm, lambda x, eps: x / x.norm(dim=-1, keepdim=True).clamp_min(eps)),
    "rms_norm": (ops.rms_norm, lambda x, eps: x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()),
    "layer_norm": (
        ops.layer_norm,
        lambda x, eps: (x - x.mean(-1, keepdim=True)) * (x.var(-1, correction=0, keepdim=True) + eps).rsqrt(),
    ),
}
ROW, DERIVATIVES = np.array([3.0, -4, 1, 2]), np.array([1.0, 2, -1, 0.5])


def with_gradient(op, x, gradient, backend):
    def both(x, gradient):
        result, pullback = lw.vjp(op, x)
        return result, pullback(gradient)[0]

    return lw.fuse(both)(x, gradient, backend=backend)


@pytest.mark.parametrize(("dtype", "size"), [(lw.f32, 1e19), (lw.bf16, 1e30), (lw.f64, 1e160)])
@pytest.mark.parametrize("name", NORMS)
def test_a_row_whose_squares_overflow_is_nan(name, dtype, size, backend):
    x = np.array([ROW * size, ROW]).astype(dtype.numpy)
    for found in with_gradient(NORMS[name][0], x, np.ones_like(x), backend):
        assert np.isnan(found.astype(np.float64)).tolist() == [[True] * 4, [False] * 4]


@pytest.mark.parametrize("size", [1e18, 1e-17])
@pytest.mark.parametrize("name", NORMS)
def test_gradients_hold_wherever_the_squares_do(name, size, backend):
    (op, peer), x = NORMS[name], (ROW * size).astype(np.float32)
    exact = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    peer(exact, 0.0).backward(torch.from_numpy(DERIVATIVES * 1e-6))
    _, found = with_gradient(lambda x: op(x, eps=0.0), x, (DERIVATIVES * 1e-6).astype(np.float32), backend)
    np.testing.assert_allclose(found, exact.grad, rtol=1e-5)


@pytest.mark.parametrize("name", NORMS)
def test_eps_has_a_gradient(name):
    (op, peer), x, gradient = NORMS[name], np.array([ROW, ROW / 100]), np.array([DERIVATIVES, -DERIVATIVES])
    exact = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in (x, 0.5)]
    peer(*exact).backward(torch.from_numpy(gradient))
    for found, each in zip(lw.vjp(lambda x, eps: op(x, eps=eps), x, 0.5)[1](gradient), exact, strict=True):
        np.testing.assert_allclose(found, each.grad, rtol=1e-12)


def test_a_deviation_whose_squares_overflow_is_nan(backend):
    for found in with_gradient(ops.std, np.float32([3e19, -3e19]), np.ones((), np.float32), backend):
        assert np.isnan(found).all()


def test_adamw_does_not_quietly_skip_a_huge_gradient(backend):
    param, m, v = np.ones(2, np.float32), np.zeros(2, np.float32), np.zeros(2, np.float32)
    ops.adamw_step(param, np.float32([1e25, 1e20]), m, v, step=1, lr=0.1, weight_decay=0.0, backend=backend)
    np.testing.assert_allclose(param, [np.nan, 0.9], rtol=1e-6)


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_greatest_float_survives_quantizing(dtype, bits, backend):
    x = np.array([np.finfo(dtype).max, np.finfo(dtype).min], dtype)
    back = ops.dequantize(*ops.quantize(x, bits, 2, backend=backend), backend=backend)
    np.testing.assert_allclose(back, x, rtol=2 * np.finfo(dtype).eps)


@pytest.mark.parametrize("width", [(), (2,), (16,)])
@pytest.mark.sample(host=1)
def test_long_sums_keep_their_digits(width, backend):
    count = 4_000_000 if backend in ("cpu", "cuda") else 50_000
    x = np.full((count, *width), 0.1, np.float32)
    row = SimpleNamespace(indptr=[0, count], indices=np.zeros(count, np.int32), data=x.ravel()[:count], shape=(1, 1))
    sums = [
        ops.sum(x, 0, backend=backend),
        ops.cumsum(x, 0, backend=backend)[-1],
        ops.segment_sum(x, np.array([0, count], np.int32), backend=backend)[0],
        ops.spmv(row, np.ones((1, *width), np.float32), backend=backend)[0],
    ]
    np.testing.assert_allclose(sums, count / 10, rtol=1e-5)
