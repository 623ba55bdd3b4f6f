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


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (launched, r"`factors\[0\]`, a compile-time argument"),
        (lambda x, s: x * np.arange(s, s + 2)[0], "np.arange"),
        (lambda x, s: x * statistics.fmean([s, s]), "float"),
        (eval("lambda x, s: x * float(s)"), "float"),
    ],
)
def test_only_its_own_gradient_is_refused(function, words):
    result, pullback = lw.vjp(function, np.ones(2), 3.0)
    with pytest.raises(lw.ArgumentError, match=words):
        pullback(np.ones(2))
    assert result.tolist() == pullback(np.ones(2), wrt=0)[0].tolist() == [3, 3]


def test_a_constant_a_test_and_a_count_are_no_obstacle():
    def f(x, s):
        return launched(x, lw.stop_gradient(s)) * (s if s > 0 else 0) * np.ones(int(s)).sum()

    assert lw.vjp(f, np.ones(2), 3.0)[1](np.ones(2))[1] == 2 * 3 * 3
