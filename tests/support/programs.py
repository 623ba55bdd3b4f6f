"""A plain function of NumPy arrays against its fused self."""

import copy

import numpy as np
from numpy.testing import assert_allclose

import lanewise as lw


def values(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape)


def assert_alike(found, expected):
    if isinstance(expected, tuple | list):
        assert type(found) is type(expected) and len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair)
    elif isinstance(expected, dict):
        assert_alike(list(found.items()), list(expected.items()))
    elif isinstance(expected, np.ndarray | np.generic | int | float | complex):
        assert np.shape(found) == np.shape(expected) and np.asarray(found).dtype == np.asarray(expected).dtype
        assert_allclose(found, expected, rtol=1e-10, atol=1e-13)
    else:
        assert found == expected or callable(expected)


def assert_as_plain(function, *args, backend=None):
    """Its results and what it leaves in its arguments, in a first call and in a repeated one. It gives the plan."""
    fused, plain_args = lw.fuse(function), copy.deepcopy(args)
    expected = function(*plain_args)
    for _ in range(2):
        own = copy.deepcopy(args)
        assert_alike(fused(*own, backend=backend), expected)
        assert_alike(own, plain_args)
    return fused.explain(*args, backend=backend)


def is_rolled(plan):
    return any("loop" in each for kernel in plan.kernels for each in kernel.within)
