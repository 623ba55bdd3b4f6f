"""The 8-bit floats in kernels."""

import numpy as np
import pytest
from support.float8 import assert_same, boundaries, each_float8, every_value, rounded, wide

import lanewise as lw
from lanewise.backends.cuda import helpers
from lanewise.ir.text.literals import read_literal, write_literal


@lw.kernel
def convert(x, out):
    i = lw.global_id()
    out[i] = out.dtype(x[i])


def converted(x, dtype, backend, kernel=convert):
    out = np.zeros(x.shape, dtype.numpy)
    kernel(x, out, grid=x.size, backend=backend)
    return out


def hard_inputs(source, dtype):
    """Every value of a narrow type. Of a wide one, each tie and its two neighbours, and the ends."""
    if source.is_narrow:
        return np.arange(2**source.bits).astype(source.unsigned.numpy).view(source.numpy)
    if source.is_integer:
        return np.array([*range(-300, 500), 61439, 61440, 2**32, source.max, source.min], source.numpy)
    ties, limits = boundaries(dtype).astype(source.numpy), np.finfo(source.numpy)
    ends = np.array([0, limits.smallest_subnormal, 464, 465, 480, 1e5, limits.max, np.inf, np.nan], source.numpy)
    sizes = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), ends])
    return np.concatenate([sizes, -sizes])


@each_float8
def test_every_byte_widens(backend, dtype):
    x = every_value(dtype)
    assert_same(converted(x, lw.f32, backend), x.astype(np.float32))


@pytest.mark.parametrize("source", [lw.f16, lw.bf16, lw.f32, lw.f64, lw.i64, lw.f8e4m3, lw.f8e5m2], ids=str)
@each_float8
def test_a_cast_rounds_once(backend, dtype, source):
    x = hard_inputs(source, dtype)
    assert_same(converted(x, dtype, backend), rounded(x, dtype))


@pytest.mark.gpu
@each_float8
def test_the_casts_of_older_gpus(monkeypatch, dtype):
    older = tuple(text.replace("__CUDA_ARCH__ >= 890", "0") for text in helpers._DEFINITIONS)
    assert older != helpers._DEFINITIONS
    monkeypatch.setattr(helpers, "_DEFINITIONS", older)

    @lw.kernel
    def uncached(x, out):
        i = lw.global_id()
        out[i] = out.dtype(x[i])

    x = hard_inputs(lw.f32, dtype)
    assert_same(converted(x, dtype, "cuda", uncached), rounded(x, dtype))
    assert_same(converted(every_value(dtype), lw.f32, "cuda", uncached), every_value(dtype).astype(np.float32))


@each_float8
def test_a_scalar_rounds_as_a_cast_does(dtype):
    x = hard_inputs(lw.f64, dtype)
    assert_same(np.array([dtype(each) for each in x.tolist()]), rounded(x, dtype))


@each_float8
def test_shared_and_local_arrays_scalars_and_bitcasts(backend, dtype):
    @lw.kernel(workgroup_size=256)
    def reverse(x, last, out):
        i = lw.local_id()
        tile, pair = lw.shared(x.dtype, 256), lw.local(x.dtype, 2)
        tile[i] = x[i]
        lw.barrier()
        pair[0], pair[1] = tile[255 - i], last
        out[i] = lw.bitcast(pair[i // 255], lw.u8)

    out = np.zeros(256, np.uint8)
    reverse(every_value(dtype), every_value(dtype)[0x85], out, groups=1, backend=backend)
    assert out.tolist() == [*range(255, 0, -1), 0x85]


@each_float8
def test_updates_lose_nothing_and_round_each_time(backend, dtype):
    @lw.kernel
    def count(bins, out):
        out[bins[lw.global_id()]] += 1.0

    bins, out = np.repeat(np.int32([0, 1, 2, 4]), [3, 7, 40, 5]), np.zeros(8, dtype.numpy)
    count(bins, out, grid=bins.size, backend=backend)
    assert out.tolist() == [3, 7, 16 if dtype is lw.f8e4m3 else 8, 0, 5, 0, 0, 0]


@each_float8
def test_an_elementwise_function_computes_in_f32_and_rounds_once(backend, dtype):
    @lw.elementwise
    def formula(a, b):
        return (a * 1024.0 + b) * 2.0**-9

    a = rounded(np.linspace(-400, 400, 301), dtype)
    b = a[::-1]
    assert_same(formula(a, b, backend=backend), rounded((wide(a) * 1024 + wide(b)) / 512, dtype))


@pytest.mark.parametrize(
    ("other", "expected"), [(lw.f8e5m2, lw.f32), (lw.f16, lw.f16), (lw.bf16, lw.bf16), (lw.i32, lw.f8e4m3)], ids=str
)
def test_promotion_in_the_kernel_language(other, expected):
    @lw.elementwise
    def add(a, b):
        return a + b

    assert add(np.ones(2, lw.f8e4m3.numpy), np.ones(2, other.numpy), backend="reference").dtype == expected


def test_print_shows_the_number(capsys):
    @lw.kernel
    def show(x):
        print(x[0], x[1], x[2], x[3])

    show(np.uint8([0xFF, 0x7E, 0x01, 0x80]).view(lw.f8e4m3.numpy), grid=1, backend="debug")
    assert capsys.readouterr().out == "nan 448.0 0.001953125 -0.0\n"


@each_float8
def test_every_constant_survives_as_text(dtype):
    assert [read_literal(write_literal(bits, dtype), dtype) for bits in range(256)] == list(range(256))


@pytest.mark.parametrize(("text", "problem"), [("465", "does not fit"), ("-inf", "has no infinity")])
def test_text_that_would_saturate_is_refused(text, problem):
    with pytest.raises(lw.ArgumentError, match=problem):
        read_literal(text, lw.f8e4m3)
