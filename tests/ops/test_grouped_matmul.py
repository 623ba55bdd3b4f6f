"""What the registry's cases leave out: gradients, errors, PyTorch and CUDA graphs."""

from itertools import pairwise

import numpy as np
import pytest
from support.tiles import assert_is_product, random

import lanewise as lw
from lanewise import ops

OFFSETS = np.array([3, 3, 4, 150, 150, 217, 290], np.int32)


@lw.fuse
def with_gradients(x, w, offsets, seed):
    y, pull = lw.vjp(lambda x, w: ops.grouped_matmul(x, w, offsets), x, w)
    return y, *pull(seed)


@pytest.mark.parametrize("dtype", [lw.f16, lw.bf16, lw.f32], ids=str)
@pytest.mark.parametrize("is_turned", [False, True])
@pytest.mark.sample(1, host=0)
def test_no_row_reaches_another_group(backend, dtype, is_turned):
    x, w, seed = (random(k, shape, dtype) for k, shape in enumerate([(300, 13), (6, 13, 13), (300, 13)]))
    w = w.swapaxes(1, 2).copy().swapaxes(1, 2) if is_turned else w
    outside = [0, 1, 2, *range(290, 300)]
    x[[3, *outside]] = seed[[3, *outside]] = w[0] = w[3] = np.nan
    y, for_x, for_w = with_gradients(x, w, OFFSETS, seed, backend=backend)
    assert not (y[outside].any() or for_x[outside].any() or for_w[[0, 3]].any())
    for group in (2, 4, 5):
        own = slice(*OFFSETS[group : group + 2])
        assert_is_product(y[own], x[own], w[group])
        assert_is_product(for_x[own], seed[own], w[group].T)
        assert_is_product(for_w[group], x[own].T, seed[own])


def test_more_groups_than_a_workgroup_has_invocations(backend):
    sizes = np.random.default_rng(0).integers(3, size=300)
    x, w = random(0, (sizes.sum(), 1), lw.f32), random(1, (300, 1, 2), lw.f32)
    found = ops.grouped_matmul(x, w, np.cumsum([0, *sizes], dtype=np.int32), backend=backend)
    np.testing.assert_array_equal(found, x * np.repeat(w[:, 0], sizes, 0))


@pytest.mark.parametrize(
    ("offsets", "problem"), [([0, 5, 4, 8], "decrease"), ([0, 4, 4, 9], "leave"), ([-1, 0, 4, 8], "leave")]
)
def test_bad_offsets_are_refused(backend, offsets, problem):
    x, w = np.ones((8, 1), np.float32), np.ones((3, 1, 2), np.float32)
    with pytest.raises(lw.ArgumentError, match=problem):
        ops.grouped_matmul(x, w, np.array(offsets, np.int32), backend=backend)
        lw.synchronize()
    assert ops.grouped_matmul(x, w, np.array([0, 4, 4, 8], np.int32), backend=backend).all()


@pytest.mark.parametrize(
    ("x", "w", "offsets", "fix"),
    [
        ((8, 4), (2, 5, 4), [0, 4, 8], r"w\.mT"),
        ((8, 4), (4, 5), [0, 8], r"\(groups, K, N\)"),
        ((8, 4), (2, 4, 5), [4, 8], "pass 3 offsets"),
        ((8, 4), (2, 4, 5), [0.0, 4.0, 8.0], "integer"),
    ],
)
def test_bad_arguments_are_refused(x, w, offsets, fix):
    with pytest.raises(lw.ArgumentError, match=fix):
        ops.grouped_matmul(np.ones(x), np.ones(w), offsets)


def in_torch(torch, x, w, offsets):
    inside = [x[start:end] @ matrix for matrix, (start, end) in zip(w, pairwise(offsets.tolist()), strict=True)]
    return torch.nn.functional.pad(torch.cat(inside), (0, 0, int(offsets[0]), len(x) - int(offsets[-1])))


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.sample(0)
def test_autograd_and_torch_compile(is_compiled):
    torch = pytest.importorskip("torch")
    x, w = (torch.tensor(random(k, s, lw.f32), requires_grad=True) for k, s in enumerate([(300, 8), (6, 5, 8)]))
    offsets = torch.tensor(OFFSETS)

    def loss(x, w, offsets):
        return ops.grouped_matmul(x, w.mT, offsets).square().mean()

    ours = (torch.compile(loss, backend="aot_eager", fullgraph=True) if is_compiled else loss)(x, w, offsets)
    theirs = in_torch(torch, x, w.mT, offsets).square().mean()
    torch.testing.assert_close(*((y, *torch.autograd.grad(y, (x, w))) for y in (ours, theirs)))


@pytest.mark.gpu
def test_a_cuda_graph_follows_new_offsets():
    import torch

    shapes = (3000, 512), (9, 512, 640), (3000, 640)
    x, w, seed = (torch.randint(-2, 3, shape, device="cuda").bfloat16() for shape in shapes)
    offsets = torch.zeros(10, dtype=torch.int32, device="cuda")
    with_gradients(x, w, offsets, seed)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = with_gradients(x, w, offsets, seed)
    for _ in range(3):
        offsets.copy_(torch.randint(3001, (10,)).sort().values)
        graph.replay()
        leaves = [each.double().requires_grad_() for each in (x, w)]
        y = in_torch(torch, *leaves, offsets)
        for ours, exact in zip(found, (y, *torch.autograd.grad(y, leaves, seed.double())), strict=True):
            assert torch.equal(ours, exact.bfloat16())
