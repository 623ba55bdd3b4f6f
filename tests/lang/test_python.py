"""Python that users expect to work, with Python's own result as the oracle."""

import math

import numpy as np
import pytest
from support.sources import define, formula

import lanewise as lw

BODIES = [
    "for k in lw.unroll(range(N)): out[0] += k",
    "out[0] = sum(reversed(range(N)))",
    "out[0] = sum((1,) * N) + sum(2 * (x[1],))",
    "out[0] = (x.shape == out.shape) + 2 * (x.shape != (3,)) + 4 * (x.shape == (3, 1))",
    "out[0] = ((x[0], x[1]) in ((2, 1), (1, 2))) + 2 * ((x[0], x[1]) == (1, 3))",
    "out[0] = (x[1] in range(len(x))) + 2 * (x[1] in range(x[1])) + 4 * (x[0] in range(1, 10**6))",
    "out[0] = (x[0] in MIXED) + 2 * (x[1] in MIXED) + 4 * (x[1] not in (None, 1))",
    "for j in range(x[1]): out[0] += sum([N for N in (1, 2)]) + N",
]


@pytest.mark.parametrize("body", BODIES)
def test_same_as_python(body, backend):
    def function(text):
        return define(f"def k(x, out):\n    {text}\n", N=np.int64(3), MIXED={1, "a"})["k"]

    x, out, expected = np.array([1, 2, 0], np.int32), np.zeros(3, np.int64), np.zeros(3, np.int64)
    function(body.replace("lw.unroll", ""))(x, expected)
    lw.kernel(function(body))(x, out, grid=1, backend=backend)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("expression", ["len(TABLE)", "'a' in TABLE", "1 if TABLE else 0", "len(sorted(TABLE))"])
def test_a_changed_dict_recompiles(expression):
    table, out = {}, np.zeros(1, np.int32)
    kernel = define(f"@lw.kernel\ndef k(out):\n    out[0] = {expression}\n", TABLE=table)["k"]
    kernel(out, grid=1, backend="reference")
    assert out[0] == 0
    table["a"] = 5
    kernel(out, grid=1, backend="reference")
    assert out[0] == 1


@pytest.mark.parametrize("expression", ["len('{a.b}'.format(a=1))", "sum(range(0, 3, lw.i32(0)))"])
def test_compile_time_failures_are_compile_errors(expression):
    kernel = define(f"@lw.kernel\ndef k(out):\n    out[0] = {expression}\n")["k"]
    with pytest.raises(lw.CompileError):
        kernel(np.zeros(1), grid=1, backend="reference")


@pytest.mark.parametrize(("dtype", "count"), [(np.float32, 11), (np.float64, 23)])
def test_log10_is_exact_at_powers_of_ten(dtype, count, backend):
    x = np.array([float(10**k) for k in range(count)], dtype)
    np.testing.assert_array_equal(formula("math.log10(x)", "x")(x, backend=backend), np.arange(count))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["asinh", "acosh", "atanh", "log10"])
def test_derived_math_functions(name, dtype, backend):
    random = np.random.default_rng(0)
    sizes = [*10 ** random.uniform(-37, 38, 300), *random.uniform(0, 3, 900), 0, 1, math.inf, math.nan]
    x = np.array([*sizes, *np.negative(sizes)], dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, name.replace("a", "arc", name[0] == "a"))(x.astype(np.longdouble)).astype(dtype)
    result, is_finite = formula(f"math.{name}(x)", "x")(x, backend=backend), np.isfinite(expected)
    np.testing.assert_array_equal(result[~is_finite], expected[~is_finite])
    np.testing.assert_array_max_ulp(result[is_finite], expected[is_finite], 4)


@pytest.mark.parametrize("part", [0, 1])
def test_modf(part, backend):
    x = np.array([2.5, -2.5, -3, -0.25, math.inf, -math.inf], np.float32)
    assert formula(f"math.modf(x)[{part}]", "x")(x, backend=backend).tobytes() == np.modf(x)[part].tobytes()


@lw.elementwise
def odd_inverses(x):
    return math.asinh(x) + 2 * math.atanh(x)


def test_the_odd_inverse_functions_have_a_slope_at_zero():
    torch = pytest.importorskip("torch")
    x = torch.tensor([0.0, -0.0], requires_grad=True)
    odd_inverses(x).sum().backward()
    assert x.grad.tolist() == [3, 3]
