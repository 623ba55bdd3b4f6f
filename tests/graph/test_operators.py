"""Operators, math and casts on traced arrays give NumPy's dtypes and values."""

import itertools
import math
import operator

import numpy as np
import pytest
from support.fusion import BF16, assert_as_numpy, assert_same, normal

import lanewise as lw
from lanewise.ir.ufuncs import UFUNCS

DTYPES = [np.dtype(each) for each in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()]
EXACT = "add sub mul truediv floordiv mod lshift rshift and_ or_ xor lt le gt ge eq ne".split()
BINARY = [*(getattr(operator, name) for name in EXACT), np.minimum, np.maximum]


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return np.array([info.min, info.max, 0, 1, 2, 7, 100, *([-1, -7] if info.min else [])], dtype)
    return np.array([0, -0.0, 1, -1, 0.1, 2.5, -7, 100, 3001, np.inf, -np.inf, np.nan], np.float32).astype(dtype)


def assert_all_as_numpy(functions, *args, backend="reference", oracle=None):
    """Those that NumPy refuses are refused, and the others share one kernel."""
    expected = {}
    for function in functions:
        try:
            with np.errstate(all="ignore"):
                expected[function] = (oracle or (lambda f, *x: f(*x)))(function, *args)
        except (TypeError, OverflowError):
            with pytest.raises(lw.ArgumentError):
                lw.fuse(lambda *x, f=function: f(*x))(*args, backend=backend)
    results = lw.fuse(lambda *x: [function(*x) for function in expected])(*args, backend=backend)
    for got, (function, due) in zip(results, expected.items(), strict=True):
        try:
            assert_same(got, due)
        except AssertionError as error:
            raise AssertionError(f"{function} of {args}") from error


@pytest.mark.parametrize("left", DTYPES, ids=str)
@pytest.mark.sample(1)
def test_every_pair_of_dtypes(left):
    for right in DTYPES:
        assert_all_as_numpy(BINARY, edges(left)[:, None], edges(right))


@pytest.mark.parametrize("pair", ["? ?", "i1 u1", "u8 i8", "i4 f4", "f2 i1", "u4 i4", "f8 u8"])
@pytest.mark.sample(host=2)
def test_awkward_pairs_on_each_backend(pair, backend):
    left, right = map(np.dtype, pair.split())
    assert_all_as_numpy(BINARY, edges(left)[:, None], edges(right), backend=backend)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.sample(1)
def test_python_and_numpy_scalars_on_either_side(dtype):
    for scalar in (True, 3, -2, 300, 0.5, np.int8(-3), np.uint64(5), np.float32(1.5), np.float64(0.1)):
        assert_all_as_numpy(BINARY, edges(dtype), scalar)
        assert_all_as_numpy(BINARY, scalar, edges(dtype))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.uint64, np.float32])
@pytest.mark.parametrize("number", [2**63, 2**64 - 1, -(2**63), 2**70, -(2**70)])
def test_huge_python_integers(dtype, number):
    assert_all_as_numpy([operator.lt, operator.eq, operator.add], edges(np.dtype(dtype)), number)


@pytest.mark.parametrize("other", [*DTYPES, BF16], ids=str)
def test_bf16_promotes_as_f16_does(other):
    def oracle(function, x, y):
        stand_in = np.dtype(np.float32 if other == np.float16 else np.float16)
        dtype = function(np.ones(1, stand_in), np.ones(1, stand_in if other == BF16 else other)).dtype
        working = np.result_type(np.float32, np.float32 if other == BF16 else other)
        return function(x.astype(working), y.astype(working)).astype(BF16 if dtype == np.float16 else dtype)

    assert_all_as_numpy(BINARY, edges(BF16)[:, None], edges(other), oracle=oracle)


@pytest.mark.parametrize("dtype", [np.dtype(np.float16), BF16], ids=str)
def test_a_python_float_beside_a_narrow_float_is_f32(dtype, backend):
    x = normal(500, dtype=dtype)
    expected = (x.astype(np.float32) * np.float32(0.997)).astype(dtype)
    assert (expected != x * dtype.type(0.997)).any()
    assert_same(lw.fuse(lambda x, k: (x * 0.997, k * x))(x, 0.997, backend=backend), (expected, expected))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_exact_functions_of_one_operand(dtype):
    functions = [operator.neg, operator.abs, operator.invert, np.sign, np.floor, np.ceil, np.trunc, np.rint, np.sqrt]
    assert_all_as_numpy([*functions, np.isnan, np.isinf, np.isfinite], edges(dtype))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_powers(dtype):
    x = np.array([0, 1, 2, 3, 4]).astype(dtype)
    powers = [
        lambda x: np.power(x, 2),
        lambda x: x**0,
        lambda x: x**3,
        lambda x: 2**x,
        lambda x: x**0.5,
        lambda x: x**-1.0,
    ]
    assert_all_as_numpy([*powers, lambda x: x ** x.astype(np.uint8), lambda x: x**2.0], x)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.float16, np.float32, np.float64])
def test_numpys_float_functions(dtype):
    x = np.array([0, 0.25, 0.75, 1, 3]).astype(dtype)
    chosen = [ufunc for ufunc in UFUNCS if ("d" * ufunc.nin + "->d") in ufunc.types]
    results = lw.fuse(lambda x: [ufunc(*[x] * ufunc.nin) for ufunc in chosen])(x, backend="reference")
    for got, ufunc in zip(results, chosen, strict=True):
        with np.errstate(all="ignore"):
            dtype = ufunc(*[x] * ufunc.nin).dtype
            exact = ufunc(*[x.astype(np.float64 if dtype.kind == "f" else dtype)] * ufunc.nin)
        assert got.dtype == dtype, ufunc
        np.testing.assert_allclose(got, exact, 4 * np.finfo(dtype).eps if dtype.kind == "f" else 0, err_msg=str(ufunc))


@pytest.mark.parametrize("source", [*DTYPES, BF16], ids=str)
def test_casts(source):
    x = np.array([0, 1, 2.75, 100]).astype(source)
    assert_all_as_numpy([lambda x, to=to: x.astype(to) for to in [*DTYPES, BF16, float, int, bool]], x)


def test_float_to_integer_saturates(backend):
    x = np.array([np.nan, np.inf, -np.inf, 3e9, -2.7], np.float32)
    expected = np.array([0, 2**31 - 1, -(2**31), 2**31 - 1, -2], np.int32)
    casts = lw.fuse(lambda x: (x.astype(lw.i32), lw.i32(x), lw.cast(x, lw.i32)))
    assert_same(casts(x, backend=backend), [expected] * 3)


def test_lw_math_on_traced_and_on_real_arrays(backend):
    x, y = normal(3, 50), normal(50, seed=1)

    def function(x, y, **where):
        return lw.exp(x, **where), lw.maximum(x, y, **where), lw.select(x > y, x, 0.5, **where), lw.erf(y, **where)

    real = function(x, y, backend=backend)
    assert_same(lw.fuse(lambda x, y: function(x, y))(x, y, backend=backend), real)
    np.testing.assert_allclose(real[0], np.exp(x.astype(float)), 5e-7)
    assert_same(real[1:3], (np.maximum(x, y), np.where(x > y, x, np.float32(0.5))))
    np.testing.assert_allclose(real[3], [math.erf(each) for each in y], 5e-7)


def test_lw_math_of_numbers_stays_a_number():
    x = normal(4, 9)
    assert lw.sqrt(16) == 4.0
    got = lw.fuse(lambda x, k: x / lw.sqrt(x.shape[-1]) * lw.sqrt(k))(x, 4.0)
    assert_same(got, x / 3 * 2)


@pytest.mark.parametrize(("a", "b"), list(itertools.product([0.1, -7.5, 3.0], [3.0, -0.3])))
def test_float_arguments_compute_as_python_floats_do(a, b):
    def function(x, a, b):
        return x * (a + b), x * (1 - a / b), x + a // b, x + a % b, x * a**2, x * (a < b), x * -abs(a), x * 2**b

    assert_as_numpy(function, normal(7), a, b, backend="reference", kernels=1)


@pytest.mark.sample(host=1)
def test_fusion_keeps_every_rounding(backend):
    steps = [lambda v, y: v * y, lambda v, y: v + y, lambda v, y: lw.tanh(v), lambda v, y: v / 3, lambda v, y: v - y]

    @lw.fuse
    def chain(v, y):
        for step in steps:
            v = step(v, y)
        return v

    for dtype in (np.float16, BF16, np.float32):
        x, y = normal(2, 1000, dtype=dtype)
        alone = x
        for step in steps:
            alone = lw.fuse(step)(alone, y, backend=backend)
        assert chain(x, y, backend=backend).tobytes() == alone.tobytes()
        assert len(chain.explain(x, y, backend=backend).kernels) == 1


def test_a_product_and_a_sum_are_not_contracted(backend):
    assert_as_numpy(lambda x, y, z: x * y + z, *normal(3, 1000), backend=backend, kernels=1)


def test_the_math_mode_reaches_operators_and_functions():
    x = normal(1000)
    portable = lw.fuse(math="portable")(lambda x: np.exp(x) + lw.sin(x) + abs(x) ** 1.7)
    assert portable(x, backend="cpu").tobytes() == portable(x, backend="reference").tobytes()
