"""A loop or a branch may carry an array that has no elements."""

import numpy as np
import pytest

import lanewise as lw


def halved(x, y):
    while y.sum() > 1:
        x, y = x / 2, y / 2
    return x, y


def coupled(x, y):
    for _ in range(100):
        x += y[0]
        y = y * 0.5 + x.sum() + np.concatenate([x.ravel(), y])
    return x, y


def chosen(x, y):
    if y[0] > 0:
        x, y = x * 2, np.sort(y)
    return x, y


@pytest.mark.parametrize("function", [halved, coupled, chosen])
@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 3)])
@pytest.mark.sample(3)
def test_against_numpy(function, shape):
    y = np.array([4.0, 3.0])
    for found, expected in zip(lw.fuse(function)(np.ones(shape), y), function(np.ones(shape), y), strict=True):
        np.testing.assert_allclose(found, expected, strict=True)
