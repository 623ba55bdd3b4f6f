"""Softmax and its relatives on 16-bit rows as long as a vocabulary, where a GPU finds peak and sum in one pass."""

from math import inf, nan

import numpy as np
import pytest
import torch
from support.fusion import BF16

import lanewise as lw
from lanewise import ops

LENGTHS = [40_000, 50_257, 2**18 + 9]


def awkward_rows(length, dtype):
    rng, ramp = np.random.default_rng(length), np.linspace(-20, 3, length)
    rows = np.stack([ramp, ramp[::-1], np.zeros(length), *rng.normal(0, 3, (8, length))])
    rows[3, :-5] = rows[4, 1::2] = rows[5] = -inf
    rows[6, -1], rows[7, 9], rows[8, :2] = inf, nan, inf
    rows[9] = -60_000 if dtype == np.float16 else -3.38e38
    return rows.astype(dtype)


def assert_close(result, expected, rtol, atol):
    np.testing.assert_allclose(np.asarray(result, np.float64), expected.detach().numpy(), rtol=rtol, atol=atol)


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("dtype", [np.float16, BF16], ids=["f16", "bf16"])
@pytest.mark.sample(host=1)
def test_results_are_pytorchs_in_f64(length, dtype, backend):
    x = awkward_rows(length, dtype)
    exact, labels = torch.from_numpy(x.astype(np.float64)), np.full(len(x), length - 3, np.int32)
    step = 2**-7 if dtype == BF16 else 2**-10
    assert_close(ops.logsumexp(x, 1, backend=backend), exact.logsumexp(1), step, 0)
    assert_close(ops.softmax(x, backend=backend), exact.softmax(1), step, 2**-24 if dtype == np.float16 else 0)
    expected = -exact.log_softmax(1)[:, length - 3]
    assert_close(ops.cross_entropy(x, labels, backend=backend), expected, 0, 3e-5)


def test_the_gradient_is_pytorchs(backend):
    x = np.random.default_rng(0).normal(0, 3, (2, 50_257)).astype(BF16)
    exact = torch.from_numpy(x.astype(np.float64)).requires_grad_()
    torch.nn.functional.cross_entropy(exact, torch.tensor([5, 50_000]), reduction="sum").backward()
    slope = lw.fuse(lambda x, labels, g: lw.vjp(ops.cross_entropy, x, labels)[1](g)[0])
    result = slope(x, np.array([5, 50_000], np.int32), np.ones(2, np.float32), backend=backend)
    assert_close(result, exact.grad, 2**-7, 0)


def test_one_pass_needs_no_stash():
    logits, labels = np.zeros((2, 40_000), BF16), np.zeros(2, np.int32)
    loss = lw.fuse(lambda logits, labels: ops.cross_entropy(logits, labels))
    assert "streamed" in str(loss.explain(logits, labels, backend="reference"))
    assert "shared memory" in str(loss.explain(logits.astype(np.float32), labels, backend="reference"))
