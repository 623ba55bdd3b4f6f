"""Complex inputs, and comparisons that see the sign of a zero."""

import numpy as np

COMPLEX = [np.complex64, np.complex128]


def random_complex(shape, dtype=np.complex64, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(dtype)


def grid(parts, dtype):
    """Every number that has two of these parts."""
    return np.array([complex(a, b) for a in parts for b in parts], dtype)


def assert_close(found, expected, ulps=16):
    """For one array or several. An error counts against the largest element."""
    if isinstance(expected, tuple | list):
        assert len(found) == len(expected)
        for k, pair in enumerate(zip(found, expected, strict=True)):
            try:
                assert_close(*pair, ulps)
            except AssertionError as error:
                raise AssertionError(f"result {k}: {error}") from None
        return
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(found, expected)
        return
    size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=ulps * np.finfo(expected.dtype).eps * size)


def mismatches(found, expected, ulps=8):
    """Where a part differs in kind, in sign, or by more than a rounding of the whole.

    C leaves the sign of a zero or an infinity open where the other part is NaN.
    """
    with np.errstate(all="ignore"):
        size = np.fmax(*(np.where(np.isfinite(x), abs(x), 0) for x in (expected.real, expected.imag)))
        slack = ulps * np.finfo(expected.dtype).eps * size
        is_open, wrong = np.isnan(expected), np.zeros(expected.shape, bool)
        for x, y in ((found.real, expected.real), (found.imag, expected.imag)):
            x, y = np.where(is_open, abs(x), x), np.where(is_open, abs(y), y)
            is_near = (x == y) | (abs(x - y) <= slack)
            wrong |= ~((np.isnan(x) & np.isnan(y)) | (is_near & (np.signbit(x) == np.signbit(y))))
    return wrong
