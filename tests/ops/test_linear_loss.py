"""`linear_cross_entropy` over several blocks: both passes against PyTorch's f64, and the memory that they take."""

import tracemalloc

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import lanewise as lw
from lanewise import ops
from lanewise.ops.neural import linear_loss


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(linear_loss, "FEWEST_LOGITS", 1)


def exact_operands(rows, depth, classes, dtype):
    """Small multiples of 1/4, whose logits no type rounds."""
    rng = np.random.default_rng(0)
    hidden, weight = (torch.tensor(rng.integers(-3, 4, (*shape, depth)) / 4).to(dtype) for shape in (rows, [classes]))
    labels = torch.tensor(rng.integers(classes, size=rows))
    labels.view(-1)[:4] = torch.tensor([-100, 0, 256, classes - 1])
    return hidden, weight, labels


def assert_both_passes(hidden, weight, labels, backend):
    leaves = hidden.requires_grad_(), weight.requires_grad_()
    exact = [x.detach().double().requires_grad_() for x in leaves]
    seed = torch.linspace(-1, 2, labels.numel(), device=labels.device).reshape(labels.shape)
    loss = ops.linear_cross_entropy(*leaves, labels, backend=backend)
    expected = F.cross_entropy((exact[0] @ exact[1].T).movedim(-1, 1), labels, reduction="none")
    assert_close(loss, expected.float(), rtol=1e-6, atol=5e-5 if hidden.itemsize == 2 else 2e-6)
    found = torch.autograd.grad(loss, leaves, seed, retain_graph=True)
    for x, y in zip(found, torch.autograd.grad(expected, exact, seed.double()), strict=True):
        assert_close(x.double(), y, rtol=0, atol=max(torch.finfo(x.dtype).eps, 2e-6) * y.abs().max().item())
    assert all(map(torch.equal, found, torch.autograd.grad(loss, leaves, seed)))


@pytest.mark.parametrize(
    ("dtype", "is_turned"), [(torch.float32, True), (torch.bfloat16, False), (torch.float16, False)], ids=str
)
@pytest.mark.sample(2, host=2)
def test_both_passes(backend, dtype, is_turned):
    hidden, weight, labels = exact_operands((2, 9), 12, 600, dtype)
    assert_both_passes(hidden, weight.T.contiguous().T if is_turned else weight, labels, backend)


@pytest.mark.gpu
@pytest.mark.parametrize(("rows", "classes"), [(2048, 50257), (1001, 32000)])
def test_both_passes_in_large_tiles(rows, classes):
    assert_both_passes(*(x.cuda() for x in exact_operands((rows,), 24, classes, torch.bfloat16)), "cuda")


def test_a_block_of_minus_infinity_and_an_ignored_row_of_nan():
    hidden, weight = np.float32([[1], [np.nan]]), np.full((600, 1), -1000, np.float32)
    weight[:300] = -np.inf
    assert np.allclose(ops.linear_cross_entropy(hidden, weight, np.array([599, -100])), [np.log(300), 0])


@pytest.mark.sample(0)
def test_one_block_is_alive_at_a_time():
    """In one plan for both passes, where the two sets of logits could be taken for each other."""
    hidden, weight, labels = (x.numpy() for x in exact_operands((512,), 8, 8192, torch.float32))

    @lw.fuse
    def step(hidden, weight, labels):
        loss, pullback = lw.vjp(lambda h, w: ops.linear_cross_entropy(h, w, labels).mean(), hidden, weight)
        return loss, pullback(1.0)

    step(hidden, weight, labels, backend="cpu")
    tracemalloc.start()
    try:
        step(hidden, weight, labels, backend="cpu")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    block = 512 * 8192 * 4 // 8
    assert block <= peak < 1.6 * block


@pytest.mark.parametrize("label", [600, -1, 2**32])
@pytest.mark.sample(2)
def test_a_label_that_is_no_class_raises(label):
    with pytest.raises(lw.BoundsError, match=r"Fix: [^%]*`ignore_index`"):
        ops.linear_cross_entropy(np.ones((2, 1), np.float32), np.ones((600, 1), np.float32), np.array([0, label]))


@pytest.mark.parametrize(
    ("hidden", "weight", "labels", "words"),
    [
        (np.ones((2, 3)), np.ones((3, 5)), [0, 0], r"\(classes, 3\)"),
        (np.ones((2, 3)), np.ones(3), [0, 0], r"\(classes, 3\)"),
        (np.ones((2, 3)), np.ones((5, 3)), [0], r"shape \(2,\)"),
        (np.ones((2, 3)), np.ones((5, 3)), [0.0, 1.0], "integer"),
        (np.ones((2, 3), int), np.ones((5, 3)), [0, 0], "is i64"),
    ],
)
def test_refusals(hidden, weight, labels, words):
    with pytest.raises(lw.ArgumentError, match=words):
        ops.linear_cross_entropy(hidden, weight, labels)
