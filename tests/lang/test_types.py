"""The type rules."""

import itertools
import operator
import warnings

import ml_dtypes
import numpy as np
import pytest
from support.sources import define, formula

import lanewise as lw


def type_of(statements, **dtypes):
    """The type of `result` after `statements`, whose variables are elements of arrays of the given types."""
    seen = []
    loads = "".join(f"    {name} = {name}_[0]\n" for name in dtypes)
    body = "".join(f"    {line}\n" for line in statements.split("\n"))
    source = f"def k(n, w, {''.join(f'{name}_, ' for name in dtypes)}):\n{loads}{body}    lw.local(result.dtype, 1)\n"
    arrays = [np.zeros(1, dtype.numpy) for dtype in dtypes.values()]
    with warnings.catch_warnings(action="ignore"):
        seen += lw.kernel(define(source)["k"]).program(3, 0.5, *arrays).arrays
    return seen[0].dtype.name


@pytest.mark.parametrize(
    ("expression", "a", "b", "expected"),
    [
        ("a + b", lw.f16, lw.f16, "f32"),
        ("a + b", lw.bf16, lw.f16, "f32"),
        ("a + b", lw.f32, lw.f64, "f64"),
        ("a + b", lw.u8, lw.u8, "i32"),
        ("a + b", lw.bool, lw.bool, "i32"),
        ("a ^ b", lw.bool, lw.bool, "bool"),
        ("a + b", lw.u8, lw.u32, "u32"),
        ("a + b", lw.i8, lw.u32, "i64"),
        ("a + b", lw.i64, lw.u32, "i64"),
        ("a + b", lw.i64, lw.f16, "f32"),
        ("a / b", lw.i32, lw.i32, "float"),
        ("a * 0.5 * b", lw.i32, lw.f32, "f32"),
        ("a * w", lw.bf16, lw.f32, "f32"),
        ("a + n", lw.u32, lw.f32, "u32"),
        ("a + n", lw.i32, lw.f32, "index"),
        ("a + 1", lw.u64, lw.f32, "u64"),
        ("a << b", lw.u32, lw.i64, "u32"),
        ("a >> b", lw.u8, lw.u64, "i32"),
        ("a ** b", lw.f16, lw.u64, "f32"),
        ("a < b", lw.u64, lw.i8, "bool"),
        ("lw.select(n, a, b)", lw.bf16, lw.bf16, "bf16"),
        ("a if n else 0", lw.bf16, lw.bf16, "f32"),
        ("lw.sqrt(a)", lw.i32, lw.f32, "float"),
        ("math.floor(a)", lw.f32, lw.f32, "index"),
        ("lw.vector(a, b, 1)", lw.i8, lw.f32, "f32"),
    ],
)
def test_promotion(expression, a, b, expected):
    assert type_of(f"result = {expression}", a=a, b=b) == expected


@pytest.mark.parametrize(
    ("statements", "dtype", "expected"),
    [
        ("result = 0.0\nfor k in range(n):\n    result += a", lw.f32, "f32"),
        ("result = 0\nfor k in range(n):\n    result += a", lw.u8, "i64"),
        ("result = t = 0\nwhile n:\n    result = t\n    t += a", lw.f64, "f64"),
        ("result: lw.i32 = 0\nfor k in range(n):\n    result += k", lw.f32, "i32"),
        ("result = a\nif n:\n    result = lw.f64(1)", lw.f16, "f64"),
        ("result = 0\nfor k in range(a):\n    result = k", lw.u32, "u32"),
        ("result = 0\nfor k in range(a, -1, -1):\n    result = k", lw.u32, "index"),
    ],
)
def test_a_variable_takes_the_promotion_of_all_that_it_is_given(statements, dtype, expected):
    assert type_of(statements, a=dtype) == expected


def edges(dtype):
    return sorted(
        {v for v in (dtype.min, -1, 0, 1, 127, 2**31 - 1, 2**31, 2**63 - 1, dtype.max) if dtype.min <= v <= dtype.max}
    )


@pytest.mark.parametrize(
    ("left", "right"), list(itertools.product([lw.i8, lw.u8, lw.i32, lw.u32, lw.i64, lw.u64], repeat=2))
)
def test_integer_comparisons_are_exact(left, right):
    a, b = np.array(edges(left), left.numpy)[:, None], np.array(edges(right), right.numpy)
    results = formula("a < b, a >= b, a == b, a > -1, 2**40 > b", "a", "b")(a, b, backend="reference")
    a, b = np.broadcast_arrays(a.astype(object), b.astype(object))
    for result, expected in zip(results, (a < b, a >= b, a == b, a > -1, 2**40 > b), strict=True):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("shift", ["<<", ">>"])
def test_a_wide_shift_count_does_not_wrap_into_range(backend, shift):
    counts = np.array([1, 31, 32, 2**32, 2**32 + 1, -1, -(2**32) + 1])
    apply = operator.lshift if shift == "<<" else operator.rshift
    expected = [np.int64(apply(-8, min(count, 32) if count >= 0 else 32)).astype(np.int32) for count in counts.tolist()]
    np.testing.assert_array_equal(formula(f"x {shift} n", "x", "n")(np.int32(-8), counts, backend=backend), expected)


def test_a_literal_takes_the_type_that_its_partner_computes_in(backend):
    x = np.array([3, 1000], ml_dtypes.bfloat16)
    result = formula("lw.f32(0.999 * x)", "x")(x, backend=backend)
    np.testing.assert_array_equal(result, np.float32(0.999) * x.astype(np.float32))


def test_implicit_f64_warns_and_shows_the_cast():
    @lw.kernel
    def ramp(step, out):
        i = lw.global_id()
        out[i] = i * step

    with pytest.warns(lw.PerformanceWarning, match=r"(?s)out\[i\] = i \* step.*lw\.f32\(i\)"):
        ramp.program(0.5, np.zeros(3, np.float32))
    with warnings.catch_warnings(action="error"):
        ramp.program(0.5, np.zeros(3, np.float64))
        ramp.program(lw.f32(0.5), np.zeros(3, np.float32))


@pytest.mark.parametrize(
    "expression",
    [
        "math.hypot(a, b)",
        "math.fmod(a, b)",
        "math.log10(abs(a))",
        "math.log(abs(a), 3)",
        "math.atan2(a, b)",
        "math.copysign(math.degrees(a), b)",
        "math.ceil(a) + round(b) + int(a * b)",
        "max(a, b, 0.5) - min((a, b))",
        "divmod(a, b)[1] + math.pow(abs(a), 2)",
        "sum([a * k for k in range(4) if k != 2])",
        "float(int(a) in (1, -2)) + (not any([a > 0, b > 0]))",
    ],
)
def test_python_functions(expression):
    a, b = np.random.default_rng(1).normal(0, 3, (2, 40))
    plain = define(f"def f(a, b):\n    return {expression}\n")["f"]
    expected = [plain(x, y) for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    np.testing.assert_allclose(lw.elementwise(plain)(a, b, backend="reference"), expected, rtol=1e-15)
