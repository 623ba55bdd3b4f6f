"""The approximate operations, and fast mode."""

import numpy as np
import pytest
from support.differences import only_promised
from support.math_cases import ORACLES, apply, operands, special_values

import lanewise as lw
from lanewise import lang
from lanewise.prelude import EXPANSIONS, FAST

TINY = np.finfo(np.float32).tiny

# Name: (the function in f64, whose operands to use, the relative error, the size below which it is absolute).
APPROXIMATE = {
    "approx_exp2": (np.exp2, "exp2", 2**-16, 0),
    "approx_log2": (np.log2, "log2", 2**-16, 1),
    "approx_rcp": (np.reciprocal, "atan", 2**-22, 0),
    "approx_rsqrt": (ORACLES["rsqrt"][0], "rsqrt", 2**-16, 0),
    "approx_tanh": (np.tanh, "tanh", 2**-10, 0),
}


def normal_operands(name):
    x = np.concatenate([special_values(np.float32), *operands(name, np.float32, 10_000)])
    return x[(x == 0) | ~(abs(x) < TINY)]


def assert_close(results, oracle, x, tolerance, floor):
    with np.errstate(all="ignore"):
        true = oracle(x.astype(np.float64))
        rounded = true.astype(np.float32)
    exact = ~np.isfinite(rounded) | ~np.isfinite(x)
    np.testing.assert_array_equal(results[exact], rounded[exact])
    x, results, true = x[~exact], results[~exact], true[~exact]
    flushed = (results == 0) & (abs(true) < TINY * (1 + tolerance))
    close = abs(results - true) <= tolerance * np.maximum(abs(true), max(floor, TINY))
    assert (close | flushed).all(), x[~(close | flushed)]
    np.testing.assert_array_equal(np.signbit(results), np.signbit(true))


@pytest.mark.parametrize("name", APPROXIMATE)
def test_approximations_keep_their_stated_error(name, backend):
    oracle, like, tolerance, floor = APPROXIMATE[name]
    x = normal_operands(like)
    assert_close(apply(getattr(lang, name), [x], backend), oracle, x, tolerance, floor)


@pytest.mark.parametrize("function", [lang.approx_tanh, EXPANSIONS["approx_tanh"]], ids=["operation", "prelude"])
def test_approximate_tanh_ends_at_exactly_one(function, backend):
    x = np.array([10, 50, 1e10, 3e38, np.inf], np.float32)
    assert apply(function, [np.append(x, -x)], backend).tolist() == [1] * 5 + [-1] * 5


@pytest.mark.parametrize("name", [name for name in FAST if name != "div"])
def test_fast_functions_are_close_and_keep_nan_and_infinity(name, backend):
    x = normal_operands(name)
    if name == "exp":
        x = x[~(abs(x - 88.7228) < 1e-3)]  # Rounding x * log2(e) moves the overflow by a few ULP.
    tolerance, floor = 2**-10 if name == "tanh" else 2**-15, 1 if name in ("log", "log2") else 0
    assert_close(apply(getattr(lw, name), [x], backend, "fast"), ORACLES[name][0], x, tolerance, floor)


def test_fast_division_is_close_and_keeps_nan_and_infinity(backend):
    @lw.kernel(math="fast")
    def divide(x, y, out):
        i = lw.global_id()
        out[i] = x[i] / y[i]

    sizes = np.array([0, 1e-10, 0.3, 1, 7, 1e10, np.inf, np.nan], np.float32)
    x, y = (axis.ravel() for axis in np.meshgrid(np.append(sizes, -sizes), np.append(sizes, -sizes)))
    out = np.empty_like(x)
    divide(x, y, out, grid=len(out), backend=backend)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(out, x / y, rtol=2**-15)


def test_fast_division_takes_divisors_of_every_size(backend):
    sizes = np.array([0, 1e-45, 1e-39, 2e-38, 1e-20, 1, 1e20, 1e38, 3e38, np.inf, np.nan], np.float32)
    (y,) = only_promised(backend, np.append(sizes, -sizes))
    x = y[~((y != 0) & (abs(y) < TINY)), None]
    with np.errstate(all="ignore"):
        results = lw.elementwise(lambda a, b: a / b, math="fast")(x, y, backend=backend)
        np.testing.assert_allclose(results, x / y, rtol=2**-20, atol=TINY)
