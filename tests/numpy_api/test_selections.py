"""What needs the length or the order of `x[mask]`, against NumPy."""

import numpy as np
import pytest
from support.fusion import assert_same

import lanewise as lw


def leaving(x):
    mask = x != 2
    return x[mask], x[:, mask[0]], x[x > 99], *np.nonzero(mask)


def ordered(x):
    kept = x[x != 2]
    return kept[0], kept[-2], np.sort(kept), np.cumsum(kept), np.zeros_like(x) + kept.size


@pytest.mark.parametrize("plain", [leaving, ordered])
@pytest.mark.sample(host=1)
def test_each_call_finds_its_own_length(plain, backend):
    fused = lw.fuse(plain)
    for rows in [[2, -0.0, 5], [np.nan, 2, 1]], [[7, 2, 2], [2, 2, 3]], [[4, 3, 1], [0, 1, 6]]:
        x = np.array(rows, np.float32)
        for got, expected in zip(fused(x, backend=backend), plain(x), strict=True):
            assert got.shape == expected.shape
            np.testing.assert_array_equal(got, expected)


def test_a_returned_selection_has_a_gradient():
    torch = pytest.importorskip("torch")
    x = torch.tensor([4.0, -1.0, 16.0], requires_grad=True)
    lw.fuse(lambda x: np.sqrt(x[x > 0]))(x).backward(torch.tensor([1.0, 4.0]))
    assert x.grad.tolist() == [0.25, 0, 0.5]


def test_an_empty_bincount_has_numpys_type():
    def plain(places, weights):
        return np.bincount(places, weights, 3)

    args = np.zeros(0, int), np.zeros(0)
    assert_same(lw.fuse(plain)(*args), plain(*args))
