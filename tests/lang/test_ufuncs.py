"""NumPy's functions on the numbers of a kernel, against NumPy."""

import numpy as np
import pytest
from support.sources import define, formula

import lanewise as lw

UFUNCS = sorted(
    {each for each in vars(np).values() if isinstance(each, np.ufunc) and not each.signature} - {np.isnat},
    key=lambda each: each.__name__,
)


def calls_for(dtype):
    """Each ufunc that takes this type, on `a` and `b`, or on the small integer `n`."""
    for ufunc in UFUNCS:
        counts = ufunc in (np.ldexp, np.left_shift, np.right_shift) or (ufunc is np.power and dtype.kind != "f")
        operands = ("a", "n" if counts else "b")[: ufunc.nin]
        try:
            ufunc.resolve_dtypes((dtype, np.dtype("i4") if counts else dtype)[: ufunc.nin] + (None,) * ufunc.nout)
        except TypeError:
            continue
        if ufunc is not np.reciprocal or dtype.kind == "f":
            call = f"np.{ufunc.__name__}({', '.join(operands)})"
            yield from [call] if ufunc.nout == 1 else (f"{call}[0]", f"{call}[1]")
    yield from ("np.clip(a, 1, 2)", "np.clip(a, None, b)", "np.clip(a, min=b)", "np.where(a > b, a, 2)", "np.round(a)")


@pytest.mark.sample(1)
@pytest.mark.filterwarnings("ignore::lanewise.PerformanceWarning")
@pytest.mark.parametrize("dtype", [np.dtype(name) for name in ("f4", "i4", "f8", "i8", "f2")], ids=str)
def test_every_ufunc(backend, dtype):
    if backend == "webgpu":
        pytest.skip("its special values and weak floats are its own")
    values = [0, 1, -1, 2, -7, 12, 100]
    values += [-0.0, 0.3, -0.75, 2.5, np.inf, -np.inf, np.nan] if dtype.kind == "f" else [18, -30]
    a, b = (each.ravel().astype(dtype) for each in np.meshgrid(values, values))
    n, calls = np.arange(len(a), dtype=np.int32) % 4, list(calls_for(dtype))
    stores = "".join(f"    out[{k}, i] = {call}\n" for k, call in enumerate(calls))
    source = f"@lw.kernel\ndef k(x, y, z, out):\n    i = lw.global_id()\n    a, b, n = x[i], y[i], z[i]\n{stores}"
    out = np.empty((len(calls), len(a)))
    define(source)["k"](a, b, n, out, grid=len(a), backend=backend)
    for call, found in zip(calls, out, strict=True):
        with np.errstate(all="ignore"):
            expected = eval(call, {"np": np, "a": a, "b": b, "n": n})
            found = found.astype(expected.dtype)
        tolerance = 4 * np.finfo(expected.dtype).eps if expected.dtype.kind == "f" else 0
        tolerance = 0 if "nextafter" in call or "spacing" in call else tolerance
        np.testing.assert_allclose(found, expected, rtol=tolerance, err_msg=call)


@pytest.mark.parametrize(
    ("expression", "dtype"),
    [
        ("x * np.sqrt(2) * np.pi + np.deg2rad(30)", lw.f32),
        ("x * np.hypot(s, 1) * np.exp(s) * np.nextafter(s, 9) * np.frexp(s)[0] * np.heaviside(s, 1)", lw.f32),
        ("np.maximum(x, 0.1) + np.hypot(x, s) + np.clip(x, 0, s) + np.where(x > 0, 1.0, 0.5)", lw.f32),
        ("np.logaddexp(x, 1) + np.fmod(x, 2) + np.fmax(3, x) + np.ldexp(x, 2) + np.spacing(s)", lw.f32),
        ("x * np.float64(2)", lw.f64),
        ("np.float_power(x, 2)", lw.f64),
        ("np.float32(s)", lw.f32),
        ("np.add(x > 0, x > 1)", lw.bool),
    ],
)
def test_a_python_number_widens_nothing(expression, dtype):
    source = f"@lw.kernel\ndef k(xs, s):\n    x = xs[0]\n    assert ({expression}).dtype == wanted"
    define(source, wanted=dtype)["k"].program(np.ones(1, np.float32), 0.5)


def test_vectors_complex_numbers_and_constants(backend):
    @lw.kernel
    def mixed(x, out):
        v = lw.load(x, 0, width=4)
        part, whole = np.modf(v)
        lw.store(out, 0, np.hypot(part, np.clip(whole, -1, 1)) * np.sign(v))
        out[4] = np.abs(np.sqrt(np.square(np.conj(complex(x[0], x[1])))))
        for k in lw.unroll(range(np.gcd(4, 6))):
            out[5 + k] = np.logical_and(x[k], k)

    x, out = np.float32([3, -4, 0.5, 7.25]), np.empty(7, np.float32)
    mixed(x, out, grid=1, backend=backend)
    part, whole = np.modf(x)
    np.testing.assert_allclose(out, [*np.hypot(part, np.clip(whole, -1, 1)) * np.sign(x), 5, 0, 1], rtol=1e-6)


def test_logaddexp2_keeps_its_digits_for_probabilities_that_sum_to_about_one(backend):
    @lw.kernel
    def total(x, out):
        out[lw.global_id()] = np.logaddexp2(x[lw.global_id()], -1)

    x, out = np.float32([-1, -1.0001, -1.01, -1.3, -0.999]), np.empty(5, np.float32)
    total(x, out, grid=5, backend=backend)
    np.testing.assert_allclose(out, np.log2(np.exp2(x.astype(np.float64)) + 0.5), rtol=1e-5)


def test_gradients():
    f = formula("np.cbrt(x) + np.frexp(x)[0] + np.modf(x)[0] + np.hypot(x, 2) + np.log10(x)", "x")
    x = np.array([0.3, 3.0, 10.0])
    _, backward = lw.vjp(f, x)
    expected = x ** (-2 / 3) / 3 + 2.0 ** -np.frexp(x)[1] + 1 + x / np.hypot(x, 2) + 1 / (x * np.log(10))
    np.testing.assert_allclose(backward(np.ones(3))[0], expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("np.sqrt(x)", "index it"),
        ("np.add(x[0])", "wrong number"),
        ("np.add(1, 2, x[0])", "wrong number"),
        ("np.sqrt(x[0], out=x)", "keyword"),
        ("np.where(x[0] > 0)", "missing"),
        ("np.reciprocal(len(x))", "1 / x"),
        ("np.round(x[0], 2)", "whole numbers"),
        ("np.gcd(x[0], 2)", "takes integers"),
        ("np.hypot(x[0], 1j)", "not defined for complex"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(lw.CompileError, match=words):
        define(f"@lw.kernel\ndef k(x):\n    x[0] = {call}")["k"].program(np.ones(1))
