"""The integer forms of the 16-bit casts, which only some processors run, against NumPy and fractions."""

from fractions import Fraction

import numpy as np
import pytest

import lanewise as lw
from lanewise.prelude.conversions import conversion


def converted(x, source, target):
    @lw.kernel
    def convert(function, x, out):
        out[lw.global_id()] = function(x[lw.global_id()])

    out = np.zeros(len(x), target.numpy)
    convert(conversion(source, target), x, out, grid=len(x), backend="reference")
    return out


def assert_same(result, expected):
    with np.errstate(all="ignore"):
        result, expected = result.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(result, expected)
    np.testing.assert_array_equal(np.signbit(result)[result == 0], np.signbit(expected)[result == 0])


@pytest.mark.parametrize("narrow", [lw.f16, lw.bf16])
def test_to_and_from_f32(narrow):
    every = np.arange(2**16, dtype=np.uint16).view(narrow.numpy)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        assert_same(converted(every, narrow, lw.f32), wide)
        half_step = 1 << (12 if narrow is lw.f16 else 15)
        near_ties = (wide.view(np.uint32)[:, None] + np.uint32([0, half_step - 1, half_step, half_step + 1])).ravel()
        random = np.random.default_rng(0).integers(0, 2**32, 50_000, dtype=np.uint32)
        x = np.concatenate([near_ties, random, np.float32(np.arange(64) * 2.0**-26).view(np.uint32)]).view(np.float32)
        assert_same(converted(x, lw.f32, narrow), x.astype(narrow.numpy))


@pytest.mark.parametrize("source", [lw.f64, lw.i32, lw.u32, lw.i64, lw.u64])
def test_wide_sources_round_once(source):
    top = 50 if source.is_float else source.bits - 2
    values = [(257 + 2 * odd << top - 8) + nudge for odd in (0, 1) for nudge in (-1, 0, 1)]
    values += [-value for value in values if source.kind != "u"]
    step = 2 ** (top - 7)
    expected = np.array([float(round(Fraction(value, step)) * step) for value in values])
    assert_same(converted(np.array(values, source.numpy), source, lw.bf16), expected)
