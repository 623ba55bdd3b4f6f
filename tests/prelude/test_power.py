import numpy as np
import pytest
from support.sources import formula

import lanewise as lw

EXPONENT_TYPES = [lw.i8, lw.u8, lw.i16, lw.u16, lw.i32, lw.u32, lw.i64, lw.u64]


def square_and_multiply(base, exponent):
    one = result = base.dtype.type(1)
    with np.errstate(all="ignore"):
        base = one / base if exponent < 0 else base
        for bit in reversed(bin(abs(exponent))[2:]):
            result, base = result * base if bit == "1" else result, base * base
    return result


@pytest.mark.parametrize(
    ("base_type", "exponent_type"),
    list(zip([lw.f16, lw.bf16, lw.f32, lw.f64] * 2, EXPONENT_TYPES, strict=True)),
)
def test_float_bases(backend, base_type, exponent_type):
    bases = np.array([0, -0.0, 1, -1, 1.01, -2.5, 0.3, np.inf, np.nan]).astype(base_type.numpy)
    exponents = [e for e in (exponent_type.min, -9, -1, 0, 1, 2, 37, exponent_type.max) if e >= exponent_type.min]
    result = lw.powi(bases[:, None], np.array(exponents, exponent_type.numpy), backend=backend)
    wide = [[square_and_multiply(x, e) for e in exponents] for x in bases.astype(base_type.widened.numpy)]
    with np.errstate(all="ignore"):
        expected = np.array(wide).astype(base_type.numpy).astype(np.float64)
    assert result.dtype == base_type.numpy
    np.testing.assert_array_equal(result.astype(np.float64), expected)
    assert (np.signbit(result.astype(np.float64)) == np.signbit(expected))[:-1].all()


@pytest.mark.parametrize("dtype", [lw.i32, lw.u32, lw.i64])
def test_integer_bases_wrap(backend, dtype):
    bases = [b for b in (-3, -1, 0, 1, 2, 3) if b >= dtype.min]
    exponents = [0, 1, 39, 2**31 - 1]
    result = formula("x ** n", "x", "n")(np.array(bases, dtype.numpy)[:, None], np.int32(exponents), backend=backend)
    expected = [[pow(b, e, 2**dtype.bits) for e in exponents] for b in bases]
    assert result.astype(dtype.unsigned.numpy).tolist() == expected


def test_constant_exponents_and_vectors_give_the_same_bits(backend):
    exponents = (-7, -1, 0, 2, 13)

    @lw.kernel
    def powers(x, n, constant, vector):
        i = lw.global_id()
        for k, exponent in enumerate(exponents):
            constant[i, k] = lw.powi(x[i], exponent)
        lw.store(vector, (i, 0), lw.powi(lw.splat(x[i], 5), lw.load(n, 0, width=5)))

    x = np.random.default_rng(0).normal(size=50).astype(np.float32)
    constant, vector = np.zeros((2, 50, 5), np.float32)
    powers(x, np.int8(exponents), constant, vector, grid=50, backend=backend)
    expected = [[square_and_multiply(base, exponent) for exponent in exponents] for base in x]
    np.testing.assert_array_equal(constant, expected)
    np.testing.assert_array_equal(vector, expected)
