"""Conformance must fail what is wrong. Most ops here are NumPy functions, to place each fault exactly."""

from math import inf, nan

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops
from lanewise.ops.catalog import registration
from lanewise.testing.comparison import errors_in_ulps

ONE, TWO = lw.ElementwiseInputs([lw.f32]), lw.ElementwiseInputs([lw.f32], [lw.f32])


def run(function, oracle, backend="reference", **fields):
    entry = lw.register("example.under_test", function, oracle=oracle, **fields)
    del registration._entries[entry.id]
    return lw.conform(entry, backend)


def as_op(function):
    def op(*args, out=None, backend=None):
        result = np.asarray(function(*args))
        if out is None:
            return result
        out[...] = result
        return out

    return op


@pytest.mark.sample(host=1)
def test_a_right_kernel_passes_and_a_wrong_one_fails(backend):
    @lw.elementwise
    def difference(a, b):
        return a - b

    assert run(difference, lw.f64_oracle(np.subtract), backend, inputs=TWO).passed
    wrong = run(difference, lw.f64_oracle(np.add), backend, inputs=TWO)
    assert {failure.kind for failure in wrong.failures} == {"oracle"}
    false_law = run(difference, lw.f64_oracle(np.subtract), backend, inputs=TWO, laws=[lw.Law.commutative()])
    assert {failure.kind for failure in false_law.failures} == {"law"}
    assert "commutative does not hold" in str(false_law)


def test_an_elementwise_function_gets_inputs_in_every_float_type():
    assert set(run(ops.relu, lw.registry["lanewise.nn.relu"].oracle).worst_ulps) == {
        "f16",
        "bf16",
        "f32",
        "f64",
    }


def drops_the_tail(x):
    result = np.array(-x)
    if result.shape == (1025,):
        result[-1] = x[-1]
    return result


@pytest.mark.parametrize(
    ("function", "label"),
    [
        (drops_the_tail, "size 1025"),
        (lambda x: 0 - x, "special values"),
        (lambda x: -x.ravel("K").reshape(x.shape), "transposed"),
        (lambda x: -x.astype(np.float64), "size 0"),
        (lambda x: np.atleast_1d(-x), "0-d"),
        (lambda x: -x if x.size else 1 // 0, "empty rows"),
        (lambda x: np.negative(x, out=x) if x.size == 33 else -x, "size 33"),
    ],
)
def test_each_kind_of_fault_is_found(function, label):
    assert run(as_op(np.negative), np.negative, inputs=ONE).passed
    failures = run(as_op(function), np.negative, inputs=ONE).failures
    assert any(failure.case.startswith(f"{label} (") for failure in failures)


def test_out_must_be_used_and_not_overrun():
    def overruns(x, out=None, backend=None):
        if out is not None and out.base is not None:
            out.base[0] = 5
        return as_op(np.negative)(x, out=out)

    assert "wrote outside" in str(run(overruns, np.negative, inputs=ONE))
    assert "did not return `out`" in str(run(lambda x, out=None, backend=None: -x, np.negative, inputs=ONE))


def test_the_tolerance_is_the_limit():
    two_off = as_op(lambda x: np.where((x > 1) & (x < 1.5), x + np.float32(2**-22), x))
    report = run(two_off, np.array, inputs=ONE, tolerance=lw.Tolerance(2))
    assert report.passed and report.worst_ulps == {"f32": 2}
    assert "2 ULP, where 1 is allowed" in str(run(two_off, np.array, inputs=ONE, tolerance=lw.Tolerance(1)))
    assert run(two_off, np.array, inputs=ONE, tolerance=lw.Tolerance(1, lambda dtype, x: 2 * x)).passed


def test_errors_at_the_ends_of_the_range():
    largest = float(np.finfo(np.float32).max)
    got = np.array([nan, nan, 1, -0.0, inf, 2**-149, inf], np.float32)
    expected = np.array([nan, 1, nan, 0, largest, 0, inf], np.float32)
    assert errors_in_ulps(got, expected).tolist() == [0, inf, inf, inf, 1, 1, 0]


def test_known_answers_test_the_op_and_the_oracle():
    cases = [lw.Case((np.array([1, 2]),), np.array([-1, -2]))]
    assert run(as_op(np.negative), np.negative, cases=cases).passed
    assert "at [0], for (1), got 1, expected -1" in str(run(as_op(abs), np.negative, cases=cases))
    assert "the oracle itself disagrees" in str(run(as_op(np.negative), abs, cases=cases))


def test_several_results_updated_in_place():
    def step(total, count, x, backend=None):
        total += x.sum(axis=0)
        count += len(x)

    def inputs(rng):
        for rows in (0, 5):
            yield lw.Case((np.ones(3, int), np.array(2), rng.integers(9, size=(rows, 3))))

    assert run(step, lambda total, count, x: (total + sum(x), count + len(x)), inputs=inputs, updates=[0, 1])
    wrong = run(step, lambda total, count, x: (total + sum(x), count), inputs=inputs, updates=[0, 1])
    assert [failure.problem[:8] for failure in wrong.failures] == ["result 1"]


@pytest.mark.parametrize(
    ("law", "inputs", "obeys", "breaks"),
    [
        (lw.Law.commutative(), TWO, np.add, np.subtract),
        (lw.Law.identity(-0.0), TWO, np.add, np.subtract),
        (lw.Law.idempotent(), ONE, np.abs, np.negative),
        (lw.Law.odd(), ONE, np.negative, np.abs),
        (lw.Law.odd(1), TWO, np.multiply, np.add),
        (lw.Law.monotonic(), ONE, np.floor, np.abs),
        (lw.Law.bounded(-1, 1), ONE, np.sign, np.floor),
    ],
)
def test_each_law_can_pass_and_fail(law, inputs, obeys, breaks):
    assert run(as_op(obeys), obeys, inputs=inputs, laws=[law]).passed
    assert {failure.kind for failure in run(as_op(breaks), breaks, inputs=inputs, laws=[law]).failures} == {"law"}


def test_a_mistaken_id_or_backend_is_an_error():
    with pytest.raises(lw.ArgumentError, match=r"did you mean 'lanewise\.nn\.swiglu'"):
        lw.conform("swigul")
    with pytest.raises(lw.Error, match="tpu"):
        lw.conform("lanewise.nn.relu", "tpu")
