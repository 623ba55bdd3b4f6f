"""The complex functions against NumPy, for special values, and against mpmath, for accuracy."""

import cmath
from math import inf, nan, pi

import mpmath
import numpy as np
import pytest
from support.complex_numbers import COMPLEX, assert_close, grid, mismatches, random_complex
from support.differences import FMA, SUBNORMALS, skip_if_it_differs

import lanewise as lw

GROUPS = {
    "algebraic": "negative conjugate absolute sign sqrt square reciprocal rint angle",
    "exponential": "exp exp2 log log2 log10 log1p",
    "circular": "sin cos tan sinh cosh tanh",
    "inverse": "arcsin arccos arctan arcsinh arccosh arctanh",
}
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1, -1, 2, -2, inf, -inf, nan]
EXACTLY = {
    "absolute": abs,
    "angle": mpmath.arg,
    "negative": lambda z: -z,
    "conjugate": mpmath.conj,
    "square": lambda z: z * z,
    "reciprocal": lambda z: 1 / z,
    "rint": mpmath.nint,
    "log2": lambda z: mpmath.log(z, 2),
    "exp2": lambda z: mpmath.power(2, z),
}


def all_of(names):
    functions = [getattr(np, name) for name in names]
    return lw.fuse(lambda z: [function(z) for function in functions])


@pytest.mark.sample(4, host=1)
@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("group", GROUPS)
def test_special_values_and_cuts_are_numpys(backend, group, dtype):
    names, z = GROUPS[group].split(), grid(SPECIAL, dtype)
    for name, found in zip(names, all_of(names)(z, backend=backend), strict=True):
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(z)
        assert found.dtype == expected.dtype
        wrong = mismatches(found, expected)
        assert not wrong.any(), (name, z[wrong], found[wrong], expected[wrong])


@pytest.mark.sample(2, host=1)
@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("group", GROUPS)
def test_errors_are_a_few_ulps_of_the_modulus(backend, group, dtype):
    skip_if_it_differs(backend, FMA, SUBNORMALS)
    rng, info = np.random.default_rng(1), np.finfo(dtype)
    reach = np.log10(info.max) - 1 if group != "circular" else 1.8
    sizes = 10 ** np.concatenate([rng.uniform(-reach, reach, 25), rng.uniform(-1, 1, 25), rng.normal(0, 1e-5, 10)])
    z = (sizes * np.exp(1j * rng.uniform(-pi, pi, sizes.size))).astype(dtype)
    names = GROUPS[group].split() + ["expm1"] * (group == "exponential")
    for name, found in zip(names, all_of(names)(z, backend=backend), strict=True):
        exactly = EXACTLY.get(name) or getattr(mpmath, name.replace("arc", "a"))
        for x, y in zip(z.tolist(), found.tolist(), strict=True):
            if name.startswith("exp") and abs(x) > (2 if name == "exp2" else 80):  # y * log(2) is rounded.
                continue
            with mpmath.workprec(2200 if group == "inverse" else 200):
                true = exactly(mpmath.mpc(x))
                if info.tiny < abs(true) < info.max:
                    assert abs(y - true) <= 4 * float(info.eps) * abs(true), (name, x)


@pytest.mark.sample(2)
@pytest.mark.parametrize("dtype", COMPLEX)
def test_special_operands_of_arithmetic(backend, dtype):
    numbers = grid([0.0, -0.0, 1, -2, inf, -inf, nan], dtype)
    z, w = (each.ravel() for each in np.meshgrid(numbers, numbers))

    def arithmetic(z, w):
        return z + w, z - w, z * w, z / w, z * w.real, z + w.real, z / w.real, z**2, z**3, z**4, z**-1, z**-2, z**0.5

    with np.errstate(all="ignore"):
        pairs = zip(lw.fuse(arithmetic)(z, w, backend=backend), arithmetic(z, w), strict=True)
        for k, (found, expected) in enumerate(pairs):
            wrong = mismatches(found, expected)
            assert not wrong.any(), (k, z[wrong], w[wrong], found[wrong], expected[wrong])


def test_special_powers():
    numbers = grid([0.0, 1, -2, 0.5, inf, -inf, nan], np.complex128)
    z, w = (each.ravel() for each in np.meshgrid(numbers, numbers))
    with np.errstate(all="ignore"):
        found, expected = lw.pow(z, w, backend="reference"), z**w
    wrong = mismatches(found + 0, expected + 0, 16)
    assert not wrong.any(), (z[wrong], w[wrong], found[wrong], expected[wrong])


@pytest.mark.sample(1, host=1)
def test_whole_powers_are_exact_and_others_close(backend):
    z, n = np.array([1j, 1 + 1j, 2 - 1j, 0], np.complex64), np.array([2, 8, 3, 0], np.int8)
    assert lw.pow(z, n, backend=backend).tolist() == [-1, 16, 2 - 11j, 1]
    z, w = random_complex(40), random_complex(40, seed=1)

    def powers(z, w):
        return z**w, 2.0**w, z**1.7, abs(z) ** (1 + 2j), z**-3, z**120 / abs(z) ** 120

    assert_close(lw.fuse(powers)(z / abs(z), w, backend=backend), powers(z / abs(z), w), ulps=400)


@pytest.mark.sample(2)
@pytest.mark.parametrize("dtype", COMPLEX)
def test_no_step_overflows_needlessly(backend, dtype):
    skip_if_it_differs(backend, SUBNORMALS)
    info = np.finfo(dtype)
    scales = np.array([info.max / 4.5, info.tiny, info.smallest_subnormal * 8, 1], info.dtype)
    z, w = ((scales * a + 1j * (scales * b)).astype(dtype) for a, b in ((3, 4), (4, 3)))
    quotient, half, root = lw.fuse(lambda z, w: (z / w, abs(z * 0.5), np.sqrt(z)))(z, w, backend=backend)
    np.testing.assert_allclose(quotient, 0.96 + 0.28j, rtol=4 * info.eps)
    np.testing.assert_allclose(half, 2.5 * scales, rtol=2 * info.eps)
    np.testing.assert_allclose(root, np.sqrt(scales) * (2 + 1j), rtol=4 * info.eps)


def test_the_listed_edge_cases(backend):
    z = np.array([(3 + 4j) * 1e30, complex(inf, nan), complex(-1, -0.0)], np.complex64)
    size, logarithm = lw.elementwise(lambda z: (abs(z), cmath.log(z)))(z, backend=backend)
    np.testing.assert_allclose(size, [5e30, inf, 1], rtol=2e-7)
    np.testing.assert_allclose(logarithm[2], -pi * 1j, rtol=2e-7)
