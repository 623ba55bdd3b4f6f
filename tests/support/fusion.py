"""What the tests of fused functions share."""

import ml_dtypes
import numpy as np

import lanewise as lw

BF16 = np.dtype(ml_dtypes.bfloat16)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def whole(*shape, dtype=np.float32, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(dtype)


def assert_same(got, expected):
    """Equal shapes, dtypes and values. Any NaN matches any other."""
    if isinstance(expected, tuple | list):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
        return
    expected = np.asarray(expected)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(
        *(each.astype(np.float32) if each.dtype == BF16 else each for each in (got, expected))
    )


def assert_as_numpy(function, *args, backend, kernels=None):
    """The function gives the same fused as it does when Python runs it on NumPy's arrays."""
    fused = lw.fuse(function)
    with np.errstate(all="ignore"):
        assert_same(fused(*args, backend=backend), function(*args))
    plan = fused.explain(*args, backend=backend)
    assert kernels in (None, len(plan.kernels)), plan
    return plan
