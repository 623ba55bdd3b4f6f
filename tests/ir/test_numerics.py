"""The evaluation that the interpreter and the constant folder share, against independent oracles."""

import itertools
import math

import mpmath
import numpy as np
import pytest
from support import scalars

from lanewise.ir import OPERATIONS, Emitter, numerics
from lanewise.ir.evaluate import fold
from lanewise.ir.types import STORAGE_TYPES, bf16, bool_, f16, f32, f64, i32, u8, u64


@pytest.fixture(autouse=True)
def _silence_numpy():
    with np.errstate(all="ignore"):
        yield


def carried(values, dtype):
    return scalars.array(values, dtype).view(dtype.carrier)


def is_defined(name, dtype, operands):
    if name in ("quot", "rem"):
        return operands[1] != 0 and operands != (dtype.min, -1)
    return name != "in_range" or 0 <= operands[1] <= dtype.signed.max


@pytest.mark.parametrize("name", [row.name for row in scalars.EXACT_ROWS if row.evaluate])
def test_exact_row(name):
    row = OPERATIONS[name]
    for dtype in {dtype.concrete: None for dtype in row.domain.dtypes}:
        columns = list(scalars.triples(dtype)[: len(row.operands)])
        if name == "select":
            columns[0] = scalars.random_values(bool_, len(columns[0]))
        cases = [case for case in zip(*columns, strict=True) if is_defined(name, dtype, case)]
        columns = list(zip(*cases, strict=True))
        types = [bool_ if letter == "B" else dtype for letter in row.operands]
        operands = list(map(carried, columns, types))
        expected = [scalars.apply(name, dtype, *case) for case in cases]
        result_type = row.infer(types)

        result = row.evaluate(*operands)
        assert result.dtype == result_type.carrier
        scalars.assert_same(result.view(result_type.numpy), expected, f"{dtype} {name}", *columns)

        # NumPy has other loops for an operand of one element, which is how uniform values are kept.
        for place, at in itertools.product(range(len(operands)), range(0, len(cases), 29)):
            alone = [x[at : at + 1] if k == place else x[at : at + 1].repeat(19) for k, x in enumerate(operands)]
            result = row.evaluate(*alone).view(result_type.numpy)
            scalars.assert_same(result, expected[at : at + 1] * len(result), f"{dtype} {name}{cases[at]}")


def test_the_oracle_agrees_with_python_floats():
    for a, b, _ in zip(*scalars.triples(f64), strict=True):
        assert repr(scalars.add(f64, a, b)) == repr(a + b)
        assert repr(scalars.mul(f64, a, b)) == repr(a * b)
        if b:
            assert repr(scalars.div(f64, a, b)) == repr(a / b)
            assert repr(scalars.apply("floor_div", f64, a, b)) == repr(a // b)


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
def test_fma_rounds_once(dtype):
    specials = [0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan, *scalars.edges(dtype)[5:7]]
    for columns in (
        scalars.hard_fma_cases(dtype),
        list(zip(*itertools.product(specials, repeat=3), strict=True)),
    ):
        expected = [scalars.fma(dtype, *case) for case in zip(*columns, strict=True)]
        result = numerics.fma(*(carried(column, dtype) for column in columns))
        scalars.assert_same(result, expected, "fma", *columns)


def test_the_hard_fma_cases_catch_a_double_rounding():
    a, b, c = (np.array(column) for column in scalars.hard_fma_cases(f32))
    exact = [scalars.fma(f32, *case) for case in zip(a.tolist(), b.tolist(), c.tolist(), strict=True)]
    assert ((a * b + c).astype(np.float32) != exact).sum() > 20


@pytest.mark.parametrize("source", STORAGE_TYPES, ids=str)
def test_casts(source):
    values = scalars.cast_inputs(source)
    for target in STORAGE_TYPES:
        result = numerics.cast(carried(values, source), source, target)
        assert result.dtype == target.carrier
        expected = [scalars.cast(value, target) for value in values]
        scalars.assert_same(result.view(target.numpy), expected, f"{source} to {target}", values)


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (259, bf16, 260.0),
        (257, bf16, 256.0),
        (1.01171875, bf16, 1.015625),
        (1 + 2**-8 + 2**-40, bf16, 1 + 2**-7),
        (2049, f16, 2048.0),
        (2051, f16, 2052.0),
        (65520, f16, math.inf),
        (2**70 + 2**46 + 1, f32, 2.0**70 + 2.0**47),
        (-(10**400), f64, -math.inf),
        (-(10**400), f32, -math.inf),
        (-0.0, f32, -0.0),
        (-1, u64, 2**64 - 1),
        (2**31, i32, -(2**31)),
        (300, u8, 44),
        (2, bool_, True),
    ],
    ids=lambda value: str(value)[:12],
)
def test_constants_round_once(value, dtype, expected):
    assert repr(numerics.decode(numerics.encode(value, dtype), dtype)) == repr(expected)


MATH = {
    "rsqrt": lambda x: 1 / mpmath.sqrt(x),
    "rcp": lambda x: 1 / x,
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "pow": mpmath.power,
    "div": mpmath.fdiv,
}


@pytest.mark.parametrize("name", [row.name for row in OPERATIONS.values() if row.inexact])
def test_inexact_row_is_the_function_that_it_names(name):
    row, plain = OPERATIONS[name], name.removeprefix("approx_")
    function = MATH.get(plain) or getattr(mpmath, plain)
    for dtype in {dtype.concrete: None for dtype in row.domain.dtypes}:
        operands = np.random.default_rng(0).uniform(0.01, 0.99, (len(row.operands), 20)).astype(dtype.carrier)
        with mpmath.workprec(120):
            expected = np.array([float(function(*map(mpmath.mpf, case))) for case in operands.T.tolist()])
        result = row.evaluate(*operands)
        assert result.dtype == dtype.carrier
        assert (abs(result - expected) <= 4 * np.spacing(abs(result))).all()


def test_pow_with_a_uniform_exponent_of_one_half():
    result = OPERATIONS["pow"].evaluate(np.array([-0.0, -math.inf, 4.0]), np.array([0.5]))
    scalars.assert_same(result, [0.0, math.inf, 2.0], "pow")
    for base, expected in ((-0.0, 0.0), (-math.inf, math.inf)):
        scalars.assert_same(OPERATIONS["pow"].evaluate(np.array([base]), np.array([0.5])), [expected], "pow")


def test_only_exact_operations_on_constants_fold():
    e = Emitter((1, 1, 1))
    assert fold(e.op("floor_div", e.const(-7, i32), e.const(2, i32))) == 2**32 - 4
    assert fold(e.op("floor_div", e.const(1, f32), e.const(0.1, f32))) == 0x41100000  # 9.0
    assert fold(e.cast(e.const(math.inf, f32), u8)) == 255
    assert fold(e.op("exp", e.const(1, f32))) is None
    assert fold(e.op("add", e.const(1), e.position("global_id", 0))) is None
