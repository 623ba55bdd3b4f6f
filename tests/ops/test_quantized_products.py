"""Products that read quantised weights from their codes."""

import numpy as np
import pytest
from support.quantized import weights
from support.tiles import assert_is_product, random, wide

import lanewise as lw
from lanewise import ops

FORMS = {
    "transposed": lambda w: w.T,
    "plain": lambda w: w,
    "converted twice": lambda w: w.astype(np.float16).T.astype(np.float32),
    "whole groups": lambda w: w[3:40:2, 24:].T,
    "heads": lambda w: w.reshape(2, 24, -1).swapaxes(1, 2),
}


def stores_nothing_wide(function, *args):
    return "needs it as a whole array" not in str(function.explain(*args))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("bits", "group"), [(4, 24), (8, 3), (4, 6), (8, 12)])
@pytest.mark.sample(5, host=1)
def test_the_weights_are_exactly_those_of_dequantize(backend, form, bits, group):
    codes, scales, w = weights((48, 72), bits, group)
    expected = FORMS[form](w)
    multiply = lw.fuse(lambda x, codes, scales: x @ FORMS[form](ops.dequantize(codes, scales)))
    x = np.eye(expected.shape[-2], dtype=np.float32)
    np.testing.assert_array_equal(multiply(x, codes, scales, backend=backend), expected)
    assert stores_nothing_wide(multiply, x, codes, scales)


@pytest.mark.parametrize("form", [lambda w: w[:, 1:].T, lambda w: (w * 2).T, lambda w: w[:, ::-1].T])
@pytest.mark.sample(1)
def test_any_other_weight_is_stored_first(form):
    codes, scales, w = weights((9, 32), 4, 16)
    multiply, x = lw.fuse(lambda x, c, s: x @ form(ops.dequantize(c, s))), random(0, (3, len(form(w))), lw.f32)
    assert_is_product(multiply(x, codes, scales), x, form(w))
    assert not stores_nothing_wide(multiply, x, codes, scales)


@pytest.mark.parametrize(
    ("dtype", "bits", "group", "shape"),
    [
        (lw.bf16, 4, 128, (70, 640)),
        (lw.f32, 8, 20, (33, 300)),
        (lw.f16, 4, 2, (1, 70)),
        (lw.f32, 4, 8200, (3, 8200)),
        (lw.f16, 8, 64, (200, 2112)),
    ],
    ids=str,
)
@pytest.mark.sample(2, host=1)
def test_a_rows_bits_do_not_depend_on_the_number_of_rows(backend, dtype, bits, group, shape):
    (codes, scales, w), x = weights(shape, bits, group), random(1, (140, shape[1]), dtype)
    multiply = lw.fuse(lambda x, c, s: ops.matmul(x, ops.dequantize(c, s, dtype=dtype).T, dtype=lw.f32))
    whole = multiply(x, codes, scales, backend=backend)
    assert_is_product(whole, x, w.astype(dtype.numpy).T)
    for rows in (7, slice(5, 11)):
        np.testing.assert_array_equal(multiply(x[rows], codes, scales, backend=backend), whole[rows])


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_codes_may_lie_anywhere_from_one_call_to_the_next(backend):
    (codes, scales, w), x = weights((20, 64), 4, 32), random(1, (2, 64), lw.f32)
    multiply, memory = lw.fuse(lambda x, c, s: x @ ops.dequantize(c, s).T), np.zeros(codes.size + 4, np.uint8)
    first = multiply(x, codes, scales, backend=backend)
    assert_is_product(first, x, w.T)
    for start in (0, 0, 1, 4):
        moved = memory[start : start + codes.size].reshape(codes.shape)
        moved[...] = codes
        np.testing.assert_array_equal(multiply(x, moved, scales, backend=backend), first)
    np.testing.assert_array_equal(multiply(x, np.asfortranarray(codes), scales, backend=backend), first)


def test_gradients_with_batch_axes_and_an_epilogue():
    codes, scales, w = weights((40, 64), 4, 16)
    x, bias, seed = random(1, (2, 3, 64), lw.f32), random(2, 40, lw.f32), random(3, (2, 3, 40), lw.f32)

    @lw.fuse
    def both(x, codes, scales, seed):
        y, pull = lw.vjp(lambda x: ops.relu(x @ ops.dequantize(codes, scales).T + bias), x)
        return y, pull(seed)[0]

    y, for_x = both(x, codes, scales, seed)
    expected = np.maximum(wide(x) @ wide(w).T + bias, 0)
    np.testing.assert_allclose(y, expected, atol=1e-5)
    assert_is_product(for_x, seed * (expected > 0), w)
    assert stores_nothing_wide(lw.fuse(lambda *args: both(*args)[0]), x, codes, scales, seed)


@pytest.mark.parametrize("is_turned", [False, True])
def test_the_gradient_for_x_reads_the_codes(is_turned):
    codes, scales, w = weights((40, 64), 8, 16)
    x, seed = random(1, (5, 64), lw.f32), random(3, (5, 40), lw.f32)
    pull = lw.fuse(lambda x, c, s, seed: lw.vjp(lambda x: x @ ops.dequantize(c, s).T, x)[1](seed)[0])
    args = np.asfortranarray(x) if is_turned else x, codes, scales, seed
    assert_is_product(pull(*args), seed, w)
    assert stores_nothing_wide(pull, *args)


def test_autograd_reaches_x_and_the_scales():
    torch = pytest.importorskip("torch")
    codes, scales, _ = weights((6, 32), 8, 16, lw.f64)
    codes, x, scales = torch.tensor(codes), torch.tensor(random(1, (3, 32), lw.f64)), torch.tensor(scales)
    leaves = x.requires_grad_(), scales.requires_grad_()
    ours = lw.fuse(lambda x, c, s: x @ ops.dequantize(c, s).T)(x, codes, scales)
    theirs = x @ (codes * scales.repeat_interleave(16, 1)).T
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), leaves) for y in (ours, theirs)))


@pytest.mark.gpu
@pytest.mark.parametrize(("columns", "depth"), [(14336, 4096), (4096, 14336)])
def test_a_cuda_graph_of_a_large_layer(columns, depth):
    import torch

    codes, scales = ops.quantize(torch.randn(columns, depth, device="cuda"), bits=4)
    w = ops.dequantize(codes, scales, dtype=lw.bf16).double()
    linear = lw.fuse(lambda x, c, s: x @ ops.dequantize(c, s, dtype=lw.bf16).T)
    rows = torch.randn(300, depth, device="cuda").bfloat16()
    whole, x = linear(rows, codes, scales), rows[:3].clone()
    torch.testing.assert_close(whole.double(), rows.double() @ w.T, rtol=2**-8, atol=0.02)
    linear(x, codes, scales)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = linear(x, codes, scales)
    x.copy_(rows[200:203])
    graph.replay()
    assert torch.equal(found, whole[200:203])
