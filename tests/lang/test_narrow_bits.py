"""The functions of bits work at the width of an 8- or 16-bit value. The oracle works on strings of digits."""

import numpy as np
import pytest
from support.sources import formula

import lanewise as lw

DTYPES = [lw.u8, lw.i8, lw.u16, lw.i16]


def digits(x, dtype):
    return format(x % 2**dtype.bits, f"0{dtype.bits}b")


def number(text, dtype):
    return int(text, 2) - (2**dtype.bits if dtype.is_signed and text[0] == "1" else 0)


def rotated_left(x, count, dtype):
    text, count = digits(x, dtype), count % dtype.bits
    return number(text[count:] + text[:count], dtype)


def expected(x, y, dtype):
    text = digits(x, dtype)
    return [
        len(text) - len(text.lstrip("0")),
        len(text) - len(text.rstrip("0")),
        text.count("1"),
        number(text[::-1], dtype),
        rotated_left(x, y, dtype),
        rotated_left(x, -y, dtype),
        x * y >> dtype.bits,
    ]


def every_function(x, y):
    return lw.clz(x), lw.ctz(x), lw.popcount(x), lw.reverse_bits(x), lw.rotl(x, y), lw.rotr(x, y), lw.mul_high(x, y)


def operands(dtype):
    drawn = np.random.default_rng(0).integers(dtype.min, dtype.max, (2, 60), endpoint=True)
    return np.concatenate([[[0, 1, dtype.min, dtype.max]] * 2, drawn], axis=1).astype(dtype.numpy)


inner = lw.elementwise(every_function)
helper = lw.func(every_function)


@lw.elementwise
def outer(x, y):
    return inner(x, y)


@lw.kernel
def in_a_kernel(x, y, out):
    i = lw.global_id()
    for k, result in enumerate(helper(x[i], y[i])):
        out[i, k] = result


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.sample(host=2)
def test_in_kernels_and_in_elementwise_and_fused_functions(backend, dtype):
    x, y = operands(dtype)
    rows = [expected(a, b, dtype) for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    out = np.zeros((len(x), 7), np.int32)
    in_a_kernel(x, y, out, grid=len(x), backend=backend)
    assert out.tolist() == rows
    for function in (inner, outer, lw.fuse(every_function)):
        results = function(x, y, backend=backend)
        assert {result.dtype for result in results} == {dtype.numpy}
        assert np.stack(results, 1).tolist() == rows


def test_on_arrays_and_scalars(backend):
    x = np.uint8([131, 129])
    assert lw.reverse_bits(x, backend=backend).tolist() == [193, 129]
    assert lw.rotl(x, 1, backend=backend).tolist() == [7, 3]
    assert lw.rotr(x, -9, backend=backend).tolist() == [7, 3]
    assert lw.mul_high(x, 200, backend=backend).tolist() == [131 * 200 >> 8, 129 * 200 >> 8]
    assert lw.mul_high(np.int32([2**30]), -8, backend=backend).tolist() == [-2]
    assert lw.clz(lw.u16(1)) == 15
    with pytest.raises(lw.ArgumentError, match="out of range"):
        lw.mul_high(x, 256, backend=backend)


@pytest.mark.parametrize(
    "expression",
    ["x ^ y", "~x", "x & ~1", "x >> 1", "x | 1", "max(x, y)", "x if y > 0 else 0", "lw.select(y > 0, x, 1)"],
)
@pytest.mark.parametrize("dtype", [lw.u8, lw.i8])
def test_bitwise_operations_and_choices_keep_the_width(backend, dtype, expression):
    x, y = operands(dtype)
    plain = compile(expression.replace("lw.select", "np.where"), "expression", "eval")
    values = [int(eval(plain, {"x": a, "y": b, "np": np})) for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    results = formula(f"lw.clz({expression}), lw.ctz({expression}), lw.popcount({expression})", "x", "y")
    assert np.stack(results(x, y, backend=backend), 1).tolist() == [expected(v, 0, dtype)[:3] for v in values]


def test_a_loop_keeps_the_width_and_a_cast_changes_it(backend):
    @lw.kernel
    def checksum(x, out):
        h = lw.u8(0)
        for k in range(len(x)):
            h = lw.rotl(h, 3) ^ x[k]
        out[0], out[1] = h, lw.clz(lw.u32(x[0]))

    x, out, h = np.uint8([131, 7, 250, 99]), np.zeros(2, np.int32), 0
    checksum(x, out, grid=1, backend=backend)
    for byte in x.tolist():
        h = rotated_left(h, 3, lw.u8) ^ byte
    assert out.tolist() == [h, 24]
