"""A float whose value Python computes with has left the trace, and its gradient must not pass for 0."""

import statistics

import numpy as np
import pytest

import lanewise as lw


@lw.kernel
def scale(x, factors: lw.comptime):
    x[lw.global_id()] *= factors[0]


def launched(x, s):
    x = x.copy()
    scale(x, (s, 1), grid=len(x))
    return x


FACTOR = 1.0


@lw.kernel
def scale_by_global(x):
    x[lw.global_id()] *= FACTOR


def captured(x, s):
    global FACTOR
    FACTOR, x = s, x.copy()
    scale_by_global(x, grid=len(x))
    return x


def test_a_kernel_outlives_the_traced_number_that_it_captured():
    fused = lw.fuse(captured)
    assert [f(np.ones(1), s)[0] for f, s in ((fused, 2.0), (fused, 4.0), (captured, 5.0))] == [2, 4, 5]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (launched, r"`factors\[0\]`, a compile-time argument"),
        (lambda x, s: x * np.arange(s, s + 2)[0], "np.arange"),
        (lambda x, s: x * statistics.fmean([s, s]), "not traced"),
        (eval("lambda x, s: x * float(s)"), "not traced"),
    ],
)
def test_only_its_own_gradient_is_refused(function, words):
    result, pullback = lw.vjp(function, np.ones(2), 3.0)
    with pytest.raises(lw.ArgumentError, match=words):
        pullback(np.ones(2))
    assert result.tolist() == pullback(np.ones(2), wrt=0)[0].tolist() == [3, 3]


def test_a_constant_a_test_and_a_count_are_no_obstacle():
    def f(x, s):
        return launched(x, lw.stop_gradient(s)) * (s if np.isscalar(s) and s > 0 else 0) * np.ones(int(s)).sum()

    assert lw.vjp(f, np.ones(2), 3.0)[1](np.ones(2))[1] == 2 * 3 * 3
