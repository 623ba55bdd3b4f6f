"""`dropout`: its mask, its gradient, and what a new seed costs. Conformance holds the mask to Philox itself."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops
from lanewise.graph.functions import function


@pytest.mark.sample(host=0)
def test_the_mask_depends_on_the_position_and_the_seed_alone(backend):
    x, seed = np.ones((37, 50), np.float32), 2**63 + 5
    expected = ops.dropout(x.reshape(-1), 0.25, seed, backend="reference").reshape(x.shape) != 0
    assert abs(expected.mean() - 0.75) < 0.04
    assert np.array_equal(ops.dropout(np.asfortranarray(x, np.float16), 0.25, seed, backend=backend) != 0, expected)
    sums = lw.fuse(lambda x: (ops.dropout(x, 0.25, seed) != 0).sum(axis=0))(x, backend=backend)
    assert np.array_equal(sums, expected.sum(axis=0))


def test_a_seed_in_an_array_is_the_same_seed(backend):
    x = np.ones(99, np.float32)
    found = ops.dropout(x, 0.5, np.array(12, np.int32), backend=backend)
    assert np.array_equal(found, ops.dropout(x, 0.5, np.int64(12)))
    assert not np.array_equal(found, ops.dropout(x, 0.5, 12 + 2**32))


@pytest.mark.parametrize("p", [0, 0.5, 1])
def test_what_is_dropped_is_zero_in_both_passes(backend, p, monkeypatch):
    monkeypatch.setenv("LANEWISE_BACKEND", backend)
    x = np.resize(np.float32([np.inf, 3, np.nan]), 60)
    scales = ops.dropout(np.ones(60, np.float32), p, 4)
    result, pullback = lw.vjp(lambda x: ops.dropout(x, p, 4), x)
    for found in result, pullback(x)[0]:
        np.testing.assert_array_equal(found, np.where(scales != 0, x, 0) * scales)


def test_it_fuses_and_a_new_seed_or_p_is_not_traced(monkeypatch):
    @lw.fuse
    def block(x, p, seed: lw.u64):
        return x + ops.dropout(x * 2, p, seed)

    x = np.ones(64, np.float32)
    assert len(block.explain(x, 0.5, 1).kernels) == 1
    ops.dropout(x, 0.5, 1)
    monkeypatch.setattr(function, "Tracing", None)
    monkeypatch.setattr(function, "plan", None)
    for p, seed in (0.25, 2), (1.0, 2**64 - 1), (0.0, 0):
        assert np.array_equal(block(x, p, seed), x + 2 * ops.dropout(x, p, seed))
    with pytest.raises(lw.ArgumentError, match="probability"):
        block(x, 1.5, 1)


@pytest.mark.parametrize(
    ("x", "p", "seed", "words"),
    [
        (np.ones(3), -0.1, 0, "probability"),
        (np.ones(3), np.nan, 0, "probability"),
        (np.ones(3), 2, 0, "probability"),
        (np.ones(3), None, 0, "not a number"),
        (np.ones(3), np.array(0.5), 0, "Python float"),
        (np.ones(3), 0.5, 1.5, "integer"),
        (np.ones(3), 0.5, None, "integer"),
        (np.ones(3), 0.5, -1, "at least 0"),
        (np.ones(3), 0.5, np.arange(3), "one integer"),
        (np.ones(3), 0.5, np.array(0.5), "integer"),
        (np.arange(3), 0.5, 0, "is i64"),
    ],
)
def test_refusals(x, p, seed, words):
    with pytest.raises(lw.ArgumentError, match=words):
        ops.dropout(x, p, seed)
