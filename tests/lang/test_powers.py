"""`**` with an integer exponent. The oracle is decimal arithmetic with 60 digits."""

import decimal
import math

import numpy as np
import pytest
from support.differences import FMA, SUBNORMALS, skip_if_it_differs
from support.sources import define, formula

import lanewise as lw

SMALL = [-64, -33, -7, -4, -3, -2, -1, 2, 3, 4, 5, 6, 7, 12, 63, 64]
LARGE = [65, -100_000, 2**24 + 1, -(2**26) - 3, 2**31 - 1, 2**53 + 1, -(2**58) - 63]


def bases_for(n, dtype):
    """Those whose powers span the type's range, subnormal numbers included."""
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    reach = rng.uniform(info.minexp - info.nmant, info.maxexp, 100) / n
    near_one = 1 + np.arange(-8, 8) * float(info.epsneg)
    sizes = np.concatenate([2.0 ** np.clip(reach, info.minexp, info.maxexp - 1), near_one])
    return (sizes * rng.choice([-1, 1], len(sizes))).astype(dtype)


def assert_within_4_ulp(results, bases, n):
    info = np.finfo(bases.dtype)
    with decimal.localcontext(prec=60, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN, traps=[]):
        for result, base in zip(results.tolist(), bases.tolist(), strict=True):
            exact = decimal.Decimal(base) ** n
            assert math.copysign(1, result) == (-1 if base < 0 and n % 2 else 1)
            if abs(exact) > float(info.max):
                assert abs(result) >= info.max, base
            else:
                ulp = np.spacing(bases.dtype.type(abs(exact)))
                assert abs(decimal.Decimal(result) - exact) <= 4 * decimal.Decimal(float(ulp)), base


@pytest.fixture
def exact_backend(backend):
    skip_if_it_differs(backend, FMA, SUBNORMALS)
    return backend


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.sample(host=1)
def test_constant_exponents(exact_backend, dtype):
    exponents = SMALL + LARGE
    bases = [bases_for(n, dtype) for n in exponents]
    powers = formula(", ".join(f"x[{k}] ** {n}" for k, n in enumerate(exponents)), "x")
    for results, x, n in zip(powers(tuple(bases), backend=exact_backend), bases, exponents, strict=True):
        assert_within_4_ulp(results, x, n)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_run_time_exponents(exact_backend, dtype):
    for n in SMALL + LARGE:
        x = bases_for(n, dtype)
        assert_within_4_ulp(lw.pow(x, n, backend=exact_backend), x, n)
        if abs(n) < 2**31:
            assert_within_4_ulp(lw.pow(x, np.int32(n), backend=exact_backend), x, n)


def test_kernels_and_fused_functions(backend):
    @lw.kernel
    def power(x, n, out):
        out[0] = x[0] ** n

    x, out = np.float32([1.0001]), np.zeros(1, np.float32)
    power(x, -100_000, out, grid=1, backend=backend)
    for result in (out, lw.fuse(lambda x: x**-100_000)(x, backend=backend)):
        assert_within_4_ulp(result, x, -100_000)


@pytest.mark.parametrize("n", [0, 1, -3, -4, 6, 7, 101, -101, 2**40 + 1, -(2**63)])
def test_special_bases(exact_backend, n):
    x = np.float32([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e30, -1e30, 1e-30, -1e-30])
    with np.errstate(all="ignore"):
        expected = (np.abs(x).astype(np.float64) ** float(n) * np.copysign(1, x) ** (n % 2)).astype(np.float32)
    for result in (formula(f"x ** {n}", "x")(x, backend=exact_backend), lw.pow(x, n, backend=exact_backend)):
        np.testing.assert_array_equal(result, expected)
        np.testing.assert_array_equal(np.signbit(result[~np.isnan(x)]), np.signbit(expected[~np.isnan(x)]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_that_a_float_holds_are_exact(exact_backend, dtype):
    n = np.arange(-120, 121)
    assert lw.pow(dtype(2), n, backend=exact_backend).tolist() == [2.0**k for k in n.tolist()]
    assert lw.pow(dtype(10), np.arange(11), backend=exact_backend).tolist() == [10**k for k in range(11)]


@pytest.mark.parametrize("n", [0, 1, 2, -3, 7, 100])
@pytest.mark.sample(host=4)
def test_gradients(backend, n):
    x = np.float32([-1.25, 0.75, 1 if n < 0 else 0])
    expected = [n * base ** (n - 1) if n else 0 for base in x.tolist()]
    for function, args in ((lambda x: x**n, ()), (formula("x ** n", "x", "n"), (n,))):
        _, pullback = lw.vjp(function, x, *args, backend=backend)
        np.testing.assert_allclose(pullback(np.ones(3, np.float32))[0], expected, rtol=2e-6)


def test_small_powers_are_plain_products():
    text = lw.dumps(formula("x**2 + x**3 + x**5 + x**-1 + x**-2", "x").program(np.ones(1)))
    assert (text.count("powi"), text.count("fma"), text.count("pow ")) == (5, 0, 0)


@pytest.mark.parametrize(
    "expression",
    ["3**5000 % 7", "(1 << 5000) % 7", "pow(3, 10**30, 7)", "(-1) ** 10**12", "+(2**70) >> 68", "1.0001**-100000"],
)
def test_compile_time_arithmetic_is_pythons(expression):
    out = np.zeros(1)
    lw.kernel(define(f"def k(out):\n    out[0] = {expression}")["k"])(out, grid=1)
    assert out[0] == eval(expression)


@pytest.mark.parametrize("expression", ["3 ** (2**31 - 1) % 7", "(1 << 10**12) % 7"])
def test_a_constant_that_would_take_for_ever_is_refused(expression):
    with pytest.raises(lw.CompileError, match="modulus"):
        formula(f"x + {expression}", "x")(np.ones(1))


def test_an_integer_to_a_negative_power_is_an_error(backend):
    @lw.kernel
    def power(x, n, out):
        out[0] = x[0] ** n

    x, n, fix = np.int32([2, 3]), np.int32([1, -1]), r"(?s)negative power.*make the base a float"
    for call in (
        lambda: formula("x * 10**-digits", "x", "digits")(np.array([1234.0], np.float32), 2, backend=backend),
        lambda: lw.pow(x, n, backend=backend),
        lambda: lw.powi(x, -1, backend=backend),
        lambda: lw.pow(2, -1),
        lambda: lw.fuse(lambda x: x**-1)(x, backend=backend),
        lambda: lw.fuse(lambda x, n: (x**n).sum())(x, n, backend=backend),
        lambda: power(x, -2, x.copy(), grid=1, backend=backend),
    ):
        with pytest.raises(lw.ArgumentError, match=fix):
            call()
    with pytest.raises(lw.CompileError, match=fix):
        formula("x + lw.i32(2) ** -1", "x")(x, backend=backend)


def test_it_is_none_for_a_base_of_one_or_where_it_is_not_computed(backend):
    n = np.int32([-(2**31), -3, 0, 3])
    assert formula("(-1) ** n + 1**n", "n")(n, backend=backend).tolist() == [2, 0, 2, 0]
    assert formula("2**n if n >= 0 else 0", "n")(n, backend=backend).tolist() == [0, 0, 1, 8]


@pytest.mark.parametrize("shape", [(5,), (3, 37), (70, 1001)])
def test_the_lanes_past_an_edge_raise_nothing(backend, shape):
    def powers(n):
        y = 2 ** (n - 1)
        return y, y.sum(-1), y.max(0), y.T + 1

    n = np.random.default_rng(0).integers(1, 9, shape, np.int32)
    for result, expected in zip(lw.fuse(powers)(n, backend=backend), powers(n), strict=True):
        np.testing.assert_array_equal(result, expected)
