"""The accurate math functions, against NumPy in f64 and mpmath."""

import numpy as np
import pytest
from support.differences import only_promised
from support.math_cases import ORACLES, apply, hardest_angles, operands, special_operands, ulp_errors

import lanewise as lw
from lanewise.ir import OPERATIONS
from lanewise.prelude import EXPANSIONS

every_function = pytest.mark.parametrize("name", ORACLES)
both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def whole_range(name, dtype, backend):
    sampled = operands(name, dtype, 4000 if dtype is np.float32 else 100)
    arguments = tuple(map(np.concatenate, zip(special_operands(name, dtype), sampled, strict=True)))
    with np.errstate(all="ignore"):
        answers = ORACLES[name][0](*(argument.astype(np.float64) for argument in arguments)).astype(dtype)
    return only_promised(backend, *arguments, answers)[:-1]


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def assert_accurate(name, arguments, results):
    errors = ulp_errors(name, arguments, results)
    worst = errors.argmax()
    call = f"{name}({', '.join(repr(argument[worst]) for argument in arguments)})"
    assert errors[worst] <= 4, f"{call} gave {results[worst]!r}, off by {errors[worst]} ULP"

    # At zeros and infinities, a result of 0, 1 or 2 is exact by definition.
    with np.errstate(all="ignore"):
        true = ORACLES[name][0](*(argument.astype(np.float64) for argument in arguments))
    at_limit = np.logical_or.reduce([(argument == 0) | np.isinf(argument) for argument in arguments])
    fixed = at_limit & np.isin(abs(true), [0, 0.5, 1, 2])
    assert_same_bits(results[fixed], true[fixed])


def test_every_inexact_operation_has_a_function_and_an_oracle():
    inexact = {name for name, row in OPERATIONS.items() if row.inexact}
    assert set(EXPANSIONS) >= inexact
    assert set(ORACLES) == {name for name in inexact if not name.startswith("approx_")}


@every_function
@both_types
def test_within_4_ulp_over_the_whole_range(name, dtype, backend):
    arguments = whole_range(name, dtype, backend)
    assert_accurate(name, arguments, apply(getattr(lw, name), arguments, backend))


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
@both_types
def test_angles_closest_to_a_multiple_of_half_pi(name, dtype, backend):
    arguments = [hardest_angles(dtype)]
    assert_accurate(name, arguments, apply(getattr(lw, name), arguments, backend))


@every_function
@pytest.mark.sample(host=12)
def test_portable_mode_gives_the_bits_of_the_prelude(name, backend):
    arguments = whole_range(name, np.float32, backend)
    results = apply(getattr(lw, name), arguments, backend, "portable")
    assert_accurate(name, arguments, results)
    if backend != "webgpu":  # WGSL's division and square root need not be correctly rounded.
        assert_same_bits(results, apply(EXPANSIONS[name], arguments, "reference", "portable"))


@both_types
def test_exact_results_are_exact(dtype):
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(dtype(1), exponents)
    assert_same_bits(apply(EXPANSIONS["exp2"], [exponents.astype(dtype)], "cpu"), powers)
    assert_same_bits(apply(EXPANSIONS["log2"], [powers], "cpu"), exponents.astype(dtype))

    cases = [(x, n, x**n) for x in range(-100, 101) for n in range(25) if abs(x**n) <= 2 ** (info.nmant + 1)]
    cases += [(root * root, 0.5, root) for root in range(200)]
    x, y, expected = np.array(cases, dtype).T.copy()
    assert_same_bits(apply(EXPANSIONS["pow"], [x, y], "cpu"), expected)


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("sin", -1, 1), ("cos", -1, 1), ("tanh", -1, 1), ("erf", -1, 1), ("erfc", 0, 2), ("sigmoid", 0, 1)],
)
@both_types
def test_bounded_functions_keep_their_bounds(name, low, high, dtype):
    results = apply(EXPANSIONS[name], operands(name, dtype, 20_000), "cpu")
    assert (np.nanmin(results), np.nanmax(results)) == (low, high)


def test_the_measure_of_error_sees_wrong_results():
    x = np.array([0.0, 0.0, 0.0, -np.inf, np.nan, 1000.0, 0.0])
    for dtype in (np.float32, np.float64):
        info = np.finfo(dtype)
        results = np.array([1, 1 + 5 * info.eps, np.nan, -0.0, 1, info.max, np.inf], dtype)
        assert ulp_errors("exp", [x.astype(dtype)], results).tolist() == [0, 5, *[np.inf] * 5]
