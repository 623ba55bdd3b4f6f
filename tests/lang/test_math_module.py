"""Python's `math` module on run-time values, against Python and NumPy."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest
from support.differences import only_promised
from support.math_cases import any_floats, special_values
from support.sources import formula

import lanewise as lw

floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])
integers = pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])


def everywhere(dtype, seed=0):
    rng = np.random.default_rng(seed)
    subnormal = (rng.uniform(-1, 1, 50) * np.finfo(dtype).tiny).astype(dtype)
    return np.concatenate([special_values(dtype), subnormal, any_floats(rng, dtype, 500)])


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


@floats
def test_frexp(dtype, backend):
    (x,) = only_promised(backend, everywhere(dtype))
    fraction, exponent = formula("math.frexp(x)", "x")(x, backend=backend)
    assert_same(fraction, np.frexp(x)[0])
    assert exponent.tolist() == [math.frexp(value)[1] for value in x.tolist()]


@floats
def test_ldexp_rounds_once(dtype, backend):
    x, info = everywhere(dtype)[:, None], np.finfo(dtype)
    targets = [*range(info.minexp - info.nmant - 3, info.minexp + 2), 0, info.maxexp, info.maxexp + 1]
    n = np.hstack([targets - np.frexp(x)[1], np.tile([0, 2**40, -(2**40), 2**63 - 1, -(2**63)], (len(x), 1))])
    with np.errstate(all="ignore"):
        x, n, expected = only_promised(backend, x, n, np.ldexp(x, n.clip(-9999, 9999)))
        assert_same(formula("math.ldexp(x, n)", "x", "n")(x, n, backend=backend), expected)


@floats
def test_cbrt(dtype, backend):
    cbrt, x, roots = formula("math.cbrt(x)", "x"), everywhere(dtype), np.arange(-250, 250).astype(dtype)
    (x,) = only_promised(backend, x)
    with mp.workprec(120):
        expected = np.array([math.copysign(mp.cbrt(abs(value)), value) for value in x.tolist()], dtype)
    np.testing.assert_array_max_ulp(cbrt(x, backend=backend), expected, 1)
    assert_same(cbrt(roots * roots * roots, backend=backend), roots)


@floats
def test_remainder(dtype, backend):
    ties = np.arange(-12, 13) / 2
    pairs = [*itertools.product(special_values(dtype), repeat=2), *itertools.product(ties, repeat=2)]
    x, y = np.array([*pairs, *zip(everywhere(dtype), everywhere(dtype, 1), strict=True)], dtype).T
    expected = [math.nan if b == 0 or math.isinf(a) else math.remainder(a, b) for a, b in zip(x, y, strict=True)]
    x, y, expected = only_promised(backend, x, y, np.array(expected, dtype))
    assert_same(formula("math.remainder(x, y)", "x", "y")(x, y, backend=backend), expected)


@pytest.mark.parametrize("options", ["", ", rel_tol=0.4", ", abs_tol=1, rel_tol=0"])
def test_isclose(options, backend):
    x, y = np.array(list(itertools.product([*special_values(np.float64), 1 + 1e-10, 1 + 1e-8], repeat=2))).T
    x, y = only_promised(backend, x, y)
    expected = [eval(f"math.isclose(a, b{options})") for a, b in zip(x, y, strict=True)]
    assert formula(f"math.isclose(x, y{options})", "x", "y")(x, y, backend=backend).tolist() == expected


@integers
def test_isqrt(dtype, backend):
    info, rng = np.iinfo(dtype), np.random.default_rng(0)
    roots = [math.isqrt(info.max), *(int(2**power) for power in rng.uniform(0, math.log2(info.max) / 2, 2000))]
    values = [0, info.max, *(root * root + step for root in roots for step in (-1, 0, 1))]
    results = formula("math.isqrt(n)", "n")(np.array(values, dtype), backend=backend)
    assert (results.dtype, results.tolist()) == (dtype, [math.isqrt(value) for value in values])


@integers
def test_gcd_and_lcm(dtype, backend):
    info = np.iinfo(dtype)
    values = [value for value in (0, 1, 12, -18, 30030, -46368, 28657, info.min, info.max) if value >= info.min]
    pairs = list(itertools.product(values, repeat=2))
    function = formula("math.gcd(a, b), math.lcm(a, b), math.gcd(84, a, b)", "a", "b")
    expected = [[n % 2**64 for n in (math.gcd(a, b), math.lcm(a, b), math.gcd(84, a, b))] for a, b in pairs]
    results = function(*np.array(pairs, dtype).T, backend=backend)
    np.testing.assert_array_equal(results, np.array(expected, np.uint64).astype(dtype).T, strict=True)


def test_vectors_and_points(backend):
    @lw.kernel
    def measure(x, out):
        v = lw.load(x, 0, width=2)
        lw.store(out, 0, math.gcd(v, 8))
        lw.store(out, 2, math.frexp(lw.f32(v))[1])
        out[4] = math.dist(lw.f32(v), (9, 2))

    out = np.zeros(5, np.float32)
    measure(np.array([12, 6], np.int32), out, grid=1, backend=backend)
    assert out.tolist() == [4, 2, 4, 3, 5]


def test_narrow_inputs_keep_their_type():
    results = formula("math.cbrt(x), math.ldexp(x, 2), math.remainder(x, 3)", "x")(np.array([8], np.float16))
    np.testing.assert_array_equal(results, np.array([[2], [32], [-1]], np.float16), strict=True)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("math.gamma(x)", "`math.gamma` for compile-time values only"),
        ("math.nextafter(x, 1)", "`math.nextafter` for compile-time values only"),
        ("math.gcd(x, 2)", "takes integers, but got f32"),
        ("math.ldexp(x, x)", "must be an integer"),
        ("math.isclose(x, 1, tol=2)", "unexpected keyword argument 'tol'"),
        ("math.hypot(x, None)", "A number is needed here"),
    ],
)
def test_what_cannot_be_compiled_says_why(call, words):
    with pytest.raises(lw.CompileError, match=words) as caught:
        formula(call, "x")(np.ones(2, np.float32))
    assert call in str(caught.value)


def test_every_function_works_on_compile_time_values():
    function = formula("x + math.factorial(5) + math.gamma(4) + sorted((1, 3), reverse=True)[0]", "x")
    assert function(np.float32(1), backend="reference") == 130


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("math.ldexp(1.5, n)", 384),
        ("math.ldexp(n, -4)", 0.5),
        ("math.cbrt(n) + math.frexp(n)[0]", 2.5),
        ("math.remainder(13, n) + math.fmod(13, n)", 2),
        ("math.gcd(-n) + math.lcm(6, 4, n)", 32),
        ("math.dist((n, 0), (5, 4)) + math.pow(0.5, n)", 5 + 2**-8),
        ("n + math.isqrt(0) + math.isnan(math.remainder(1, 0)) + math.isinf(math.ldexp(1, 5000))", 10),
    ],
)
def test_literals_and_integers_as_operands(expression, expected):
    assert formula(f"lw.f64({expression})", "n")(np.array([8], np.int32), backend="reference") == expected
