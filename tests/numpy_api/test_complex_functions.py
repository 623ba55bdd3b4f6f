"""NumPy's functions, masks, sparse products and `lw.Array`, on complex numbers."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from support.complex_numbers import assert_close, random_complex
from support.numpy_cases import CASES, arguments, function_of

import lanewise as lw
from lanewise.runtime.call.trees import leaves

NEEDS_AN_ORDER_OR_REALS = "is not defined for complex numbers", "where one of real numbers is needed"


@pytest.mark.sample(1)
@pytest.mark.parametrize("family", CASES)
def test_each_function_is_right_or_refuses(family):
    for line in CASES[family]:
        with warnings.catch_warnings(action="ignore"):
            try:
                expected = function_of([line])(*arguments("complex128"))
            except (TypeError, ValueError, IndexError):
                continue
            try:
                found = lw.fuse(function_of([line]))(*arguments("complex128"), backend="reference")
            except lw.ArgumentError as error:
                assert any(each in error.message for each in NEEDS_AN_ORDER_OR_REALS), line
            else:
                assert_close(leaves(found), leaves(expected), ulps=32)


@pytest.mark.sample(1, host=0)
def test_masks_and_running_products(backend):
    def function(c):
        z, counts = np.zeros_like(c), np.zeros_like(c, np.int32)
        for _ in range(3):
            inside = abs(z) < 2
            z[inside] = z[inside] ** 2 + c[inside]
            counts[inside] += 1
        return z, counts, c[c.real > 0].imag.sum(), np.angle(c[inside]).mean(), c.cumprod(1), c[inside].conj().sum()

    c = random_complex((4, 9))
    assert_close(lw.fuse(function)(c, backend=backend), function(c), ulps=64)


def test_a_masked_power_has_a_slope_along_a_whole_exponent():
    z, w = random_complex(3, np.complex128), np.array([2, 3, 1.5 + 0j])
    _, pullback = lw.vjp(lambda w, z: (z[w.real > 1.7] ** w[w.real > 1.7]).sum(), w, z, backend="reference")
    assert_close(pullback(np.complex128(1))[0], np.conj(z**w * np.log(z)) * [1, 1, 0])


@pytest.mark.sample(1)
@pytest.mark.parametrize("data", [[1j, 2, 3 - 1j], [1.0, 2.0, 3.0]])
def test_a_sparse_product(data):
    matrix = lw.csr(SimpleNamespace(indptr=[0, 2, 3], indices=[0, 1, 1], data=data, shape=(2, 2)))
    dense, z = np.array([data[:2], [0, data[2]]]), random_complex(2, np.complex128)
    for x in (z, z.real):
        result, pullback = lw.vjp(lambda x: matrix @ x + 0j, x, backend="reference")
        gradient = dense.conj().T @ z
        assert_close((result, *pullback(z)), (dense @ x + 0j, gradient if x is z else gradient.real))


def test_own_arrays_at_once():
    def steps(z):
        z.imag[0] = 2
        z *= 1j
        np.real(z)[1] = 5
        return z.real + 0, abs(z) < 1, np.exp(z * (1 - 1j)).conj(), z @ z, np.angle(z)

    z = random_complex(4)
    found = steps(lw.asarray(z.copy(), backend="cpu"))
    assert_close([each.numpy() for each in found], steps(z))
