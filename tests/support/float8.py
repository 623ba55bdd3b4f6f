"""The 8-bit floats by table: ml_dtypes says what each byte is, and a search finds the nearest."""

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw

NUMPY = {lw.f8e4m3: np.dtype(ml_dtypes.float8_e4m3fn), lw.f8e5m2: np.dtype(ml_dtypes.float8_e5m2)}
each_float8 = pytest.mark.parametrize("dtype", NUMPY, ids=str)


def every_value(dtype):
    return np.arange(256, dtype=np.uint8).view(NUMPY[dtype])


def wide(x):
    with np.errstate(invalid="ignore"):
        return np.asarray(x).astype(np.float64)


def boundaries(dtype):
    """Halfway from each magnitude to the next. Infinity counts as 2**16."""
    sizes = np.minimum(wide(every_value(dtype)[:128]), 2.0**16)
    sizes = sizes[~np.isnan(sizes)]
    return (sizes[:-1] + sizes[1:]) / 2


def rounded(x, dtype):
    x, ties = wide(x), boundaries(dtype)
    below, above = (np.searchsorted(ties, abs(x), side) for side in ("left", "right"))
    codes = np.where(np.isnan(x), 0x7F, np.where(below % 2, above, below)) + 128 * np.signbit(x)
    return np.asarray(codes, np.uint8).view(NUMPY[dtype])


def assert_same(got, expected):
    """The same type and bits, except that any NaN is as good as another."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    got, expected = wide(got), wide(expected)
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got) | np.isnan(got), np.signbit(expected) | np.isnan(expected))
