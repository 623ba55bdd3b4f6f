"""What the generated code looks like, and that it stays inside its arrays."""

import ctypes
import mmap
import re
import sys

import numpy as np
import pytest

import lanewise as lw
from lanewise.analysis.facts import Facts
from lanewise.backends import cpu
from lanewise.backends.cpu import jit
from lanewise.backends.cpu.codegen import generate
from lanewise.backends.cpu.target import NAMED
from lanewise.backends.interface import HOST, View
from lanewise.ir import Builder
from lanewise.ir.types import f32, i64, index, u8
from lanewise.validate import check


def text_of(b, processor="x86-64-v4"):
    program = b.finish()
    return generate(check(program), Facts.typical(program), NAMED[processor])[0]


def copier(dtype, place):
    """out[i] = x[place(b, i)]"""
    b = Builder("copier")
    x, out, i = b.buffer("x", dtype, "read"), b.buffer("out", dtype, "write"), b.global_id()
    b.store(out, i, b.load(x, place(b, i)))
    return b


def test_neighbouring_elements_move_as_plain_vectors():
    text = text_of(copier(f32, lambda b, i: i))
    assert "load <32 x float>" in text
    assert "store <32 x float>" in text
    assert "gather" not in text
    assert "scatter" not in text


def test_an_index_clamped_to_the_edge_still_has_a_plain_path():
    def clamped(b, i):
        return b.op("maximum", b.op("sub", i, b.const(1, index)), b.const(0, index))

    assert "load <32 x float>" in text_of(copier(f32, clamped))


def test_a_uniform_read_is_a_scalar_load():
    text = text_of(copier(f32, lambda b, i: b.scalar("at", index)))
    assert "load float" in text
    assert "load <32 x float>" not in text


def test_a_gather_from_a_small_array_has_32_bit_offsets():
    text = text_of(copier(f32, lambda b, i: b.op("mul", i, i)))
    assert re.search(r"getelementptr float, ptr \S+, <32 x i32>", text)


@pytest.mark.parametrize(("space", "is_locked"), [("shared", False), ("global", True)])
def test_only_global_atomics_are_locked(space, is_locked):
    b = Builder("count", 64)
    x, out = b.buffer("x", u8, "read"), b.buffer("out", i64)
    bins = b.shared("bins", i64, 256) if space == "shared" else out
    b.atomic("add", bins, b.cast(b.load(x, b.global_id()), index), b.const(1, i64))
    b.barrier()
    b.store(out, b.global_id(), b.load(bins, b.local_id()))
    assert ("atomicrmw" in text_of(b)) == is_locked


@pytest.mark.parametrize("processor", ["x86-64-v2", "x86-64-v3", "generic"])
def test_bytes_are_never_masked_where_llvm_would_write_out_each_lane(processor):
    assert "llvm.masked" not in text_of(copier(u8, lambda b, i: i), processor)


def test_code_grows_linearly_with_nesting():
    def size(depth):
        b = Builder("nested")
        out = b.buffer("out", i64)

        def nest(levels):
            with b.for_(b.global_id(), b.length(out), b.const(32, index)) as j:
                b.store(out, j, b.const(levels, i64))
                if levels:
                    nest(levels - 1)

        nest(depth)
        return text_of(b).count("\n")

    assert size(16) < 2.2 * size(8)


def test_names_stay_text():
    hostile = 'x"\n} define void @oops() {\r加'
    b = Builder(hostile)
    out = b.buffer(hostile, i64)
    with b.region(hostile):
        b.store(out, b.global_id(), b.get(b.var(b.cast(b.scalar("0 %", index), i64), hostile)))
    text = text_of(b)
    assert text.isascii()
    assert "; region x" in text
    assert all(line.lstrip().startswith(";") for line in text.splitlines() if "@oops" in line)
    assert jit.compile_object(text, NAMED["x86-64-v4"])


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("dtype", [u8, f32])
@pytest.mark.parametrize("stride", [1, -1, 3, 9])
@pytest.mark.parametrize("skips", [True, False], ids=["skipped", "raised"])
def test_the_pages_around_an_array_are_never_touched(dtype, stride, skips):
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 3 * page), np.uint8)
    x = memory[page : 2 * page].view(dtype.numpy)
    for guard in (0, 2 * page):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + guard), page, 0) == 0

    b = Builder("swap")
    inner, out, i = b.buffer("x", dtype), b.buffer("out", dtype), b.global_id()
    at = b.op("add", b.op("mul", i, b.const(stride, index)), b.scalar("start", index))
    b.store(out, i, b.load(inner, at, fill=b.const(0, dtype) if skips else None))
    b.store(inner, at, b.const(0, dtype), skip_outside=skips)
    program = b.finish()
    executable = cpu.open().compile(check(program), Facts.typical(program), HOST)

    for start in (-1, 0, 31, len(x) - 1 - 31 * stride, len(x) - 31 * stride, len(x) - 1, len(x)):
        x[:] = np.arange(len(x)) % 200 + 1
        places = start + stride * np.arange(70)
        inside = (places >= 0) & (places < len(x))
        expected, remaining, result = np.where(inside, x[places % len(x)], 0), x.copy(), np.ones(70, x.dtype)
        remaining[places[inside]] = 0
        views = [View(a.ctypes.data, dtype, a.shape, (1,), HOST, True, a) for a in (x, result)]
        if not skips and not inside.all():
            with pytest.raises(lw.BoundsError):
                executable.launch([*views, start % 2**64], (70, 1, 1), 0)
            continue
        executable.launch([*views, start % 2**64], (70, 1, 1), 0)
        np.testing.assert_array_equal(result, expected)
        np.testing.assert_array_equal(x, remaining)


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.sample(1)
def test_an_output_larger_than_the_caches(shift):
    @lw.kernel
    def count(shift, out):
        lw.store(out, lw.global_id() + shift, lw.global_id(), skip_outside=True)

    out = np.zeros(2**24 + 5, np.int32)
    count(shift, out, grid=len(out))
    np.testing.assert_array_equal(out[shift:], np.arange(len(out) - shift, dtype=np.int32))


@pytest.mark.parametrize("most_blocks", [0, 10**9])
@pytest.mark.sample(2)
def test_a_huge_kernel_is_right_without_llvms_optimisers(monkeypatch, processor, most_blocks):
    monkeypatch.setattr(jit, "_MOST_OPTIMISED_BLOCKS", most_blocks)

    @lw.kernel
    def window_sums(x, out):
        i = lw.global_id()
        for k in lw.unroll(range(9)):
            if x[i + k] > 0:
                out[i] += x[i + k]

    x, out = np.random.default_rng(0).integers(-9, 9, 108), np.zeros(100, np.int64)
    window_sums(x, out, grid=100, backend="cpu")
    np.testing.assert_array_equal(out, np.convolve(np.maximum(x, 0), np.ones(9, int), "valid"))
