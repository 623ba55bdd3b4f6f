"""The library's products as each GPU would compile them, judged by what the assembler says. No GPU is needed."""

import re

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops
from lanewise.analysis.facts import Facts
from lanewise.backends.cuda import backend, nvrtc
from lanewise.backends.cuda.generate import generate
from lanewise.backends.cuda.target import Target
from lanewise.backends.reference import ReferenceBackend
from lanewise.ops.attending import blocks
from lanewise.templates.products import jobs
from lanewise.validate import check

pytest.importorskip("cuda.bindings.nvrtc")

FORMULAS = {
    "plain": lambda a, b, c: a @ b,
    "turned": lambda a, b, c: a.T @ c,
    "gelu": lambda a, b, c: ops.gelu(a @ b + c[0]),
    "residual": lambda a, b, c: a @ b + c,
    "swiglu": lambda a, b, c: ops.silu(a @ b) * (a @ b[::-1].copy()),
}


@pytest.fixture
def compiled_for(monkeypatch):
    """Plans a call as a GPU of 132 multiprocessors would, and gives its last kernel's source and assembler's report."""
    sources = []

    class Idle:
        def launch(self, arguments, grid, stream):
            pass

    def compile_call(architecture, function, *args, math="accurate"):
        target = Target.of(architecture)
        monkeypatch.setattr(ReferenceBackend, "traits", lambda *_: backend.traits_for(132, target))
        monkeypatch.setattr(ReferenceBackend, "compile", lambda _, *given: sources.append(given[:2]) or Idle())
        jobs._specialize.cache_clear()
        blocks.kernel_of.cache_clear()
        lw.fuse(function, math=math)(*args, backend="reference")
        source = generate(*sources[-1], target)
        assert source.shared_bytes <= target.shared_bytes
        return source.text.partition('extern "C"')[2], nvrtc.assembler_report(source.text, architecture)

    yield compile_call
    blocks.kernel_of.cache_clear()
    jobs._specialize.cache_clear()


def operands(rows, depth, columns, dtype):
    """The right one is a transposed weight. Memory that is never touched costs nothing."""
    a, b, c = (np.empty(shape, dtype.numpy) for shape in [(rows, depth), (columns, depth), (rows, columns)])
    return a, b.T, c


def faults(report):
    assert "bytes spill stores" in report, "the report has changed its form"
    return re.findall(r"[1-9]\d* bytes (?:spill stores|stack frame)|.*(?:serialized|ignored).*", report)


@pytest.mark.parametrize(
    ("formula", "sides", "dtype", "math"),
    [
        *((formula, (4096, 4096, 4096), lw.bf16, "accurate") for formula in FORMULAS),
        ("plain", (4001, 4008, 4008), lw.f16, "accurate"),
        ("plain", (1536, 8000, 3000), lw.bf16, "accurate"),
        ("plain", (4095, 4095, 4095), lw.bf16, "accurate"),
        ("plain", (64, 4096, 14336), lw.bf16, "accurate"),
        ("plain", (4096, 4096, 4096), lw.f8e4m3, "fast"),
        ("plain", (4096, 4096, 4096), lw.f32, "fast"),
        ("plain", (4096, 4096, 4096), lw.i8, "accurate"),
    ],
    ids=str,
)
@pytest.mark.sample(1)
def test_hopper_overlaps_its_wgmma_and_spills_nothing(compiled_for, formula, sides, dtype, math):
    text, report = compiled_for(90, FORMULAS[formula], *operands(*sides, dtype), math=math)
    assert "lw_wgmma_commit" in text and "lw_fetch_box" in text and not faults(report)
    assert "lw_wgmma_wait<0>" not in text.partition("lw_wgmma_commit")[2].partition("}")[0] or dtype is lw.f8e4m3


@pytest.mark.parametrize(
    ("architecture", "dtype", "rows", "expected"),
    [
        (80, lw.bf16, 4096, "lw_fetch_chunks lw_multiply_fragments"),
        (86, lw.f16, 4096, "lw_fetch_chunks lw_multiply_fragments"),
        (89, lw.i8, 4096, "lw_fetch_chunks lw_multiply_fragments"),
        (120, lw.bf16, 8, "lw_fetch_chunks lw_multiply_fragments"),
        (80, lw.f64, 4096, "lw_fetch_chunks lw_multiply_doubles"),
        (86, lw.f32, 4096, "lw_fetch_chunks lw_multiply_elements"),
        (90, lw.f64, 4096, "lw_fetch_box lw_multiply_doubles"),
        (90, lw.f32, 4096, "lw_fetch_box lw_multiply_elements"),
        (75, lw.f16, 4096, "fmaf"),
    ],
    ids=str,
)
@pytest.mark.sample(1)
def test_the_other_ways_fit_their_gpu_and_spill_nothing(compiled_for, architecture, dtype, rows, expected):
    text, report = compiled_for(architecture, FORMULAS["plain"], *operands(rows, 4096, 4096, dtype))
    assert all(name in text for name in expected.split()) and not faults(report)


@pytest.mark.parametrize(("architecture", "instruction"), [(90, "k32.s32.u8.s8 "), (86, "col.s32.u8.s8.s32 ")])
def test_signed_and_unsigned_bytes_meet_on_tensor_cores(architecture, instruction):
    @lw.kernel(workgroup_size=128)
    def mixed(a, b, out):
        lw.tile_store(out, (0, 0), lw.tile_load(a, (0, 0), (64, 32)) @ lw.tile_load(b, (0, 0), (16, 32)).T)

    program = mixed.program(*(np.empty((64, 64), dtype) for dtype in (np.uint8, np.int8, np.int32)))
    text = generate(check(program), Facts.typical(program), Target.of(architecture)).text
    assert instruction in text and not faults(nvrtc.assembler_report(text, architecture))


@pytest.mark.parametrize("dtype", [lw.f32, lw.u8, lw.f16], ids=str)
def test_a_store_of_some_rows_of_a_loaded_tile_compiles(dtype):
    @lw.kernel(workgroup_size=128)
    def head(x, out, count):
        lw.tile_store(out, (0, 0), lw.tile_load(x, (0, 0), (64, 16)), rows=count)

    program = head.program(*(np.empty((64, 64), dtype.numpy) for _ in range(2)), 5)
    assert not faults(nvrtc.assembler_report(lw.emit(program, "cuda"), 90))


@pytest.mark.parametrize(("architecture", "rows", "bits"), [(90, 1, 4), (90, 4096, 4), (90, 64, 8), (86, 16, 4)])
@pytest.mark.parametrize("dtype", [lw.bf16, lw.f32], ids=str)
@pytest.mark.sample(1)
def test_quantised_weights_are_decoded_in_registers(compiled_for, architecture, rows, bits, dtype):
    def linear(x, codes, scales):
        return x @ ops.dequantize(codes, scales, dtype=dtype).T

    codes = np.empty((14336, 512 * bits), np.uint8 if bits == 4 else np.int8)
    x, scales = np.empty((rows, 4096), lw.bf16.numpy), np.empty((14336, 32), np.float32)
    text, report = compiled_for(architecture, linear, x, codes, scales)
    assert ("lw_wgmma_commit" if architecture == 90 else "lw_in_registers") in text and not faults(report)
    assert "lw_run<u32, 2>" in text, "the codes should come through a ring"
    assert "*lw_panels<bf16" not in text, "no thread should write an operand to shared memory"


@pytest.mark.parametrize("is_gradient", [False, True])
@pytest.mark.sample(1)
def test_groups_stay_on_the_copy_engine(compiled_for, is_gradient):
    def multiply(x, w, offsets):
        y, pull = lw.vjp(lambda w: ops.grouped_matmul(x, w, offsets), w)
        return pull(x)[0] if is_gradient else y

    x, w = (np.empty(shape, lw.bf16.numpy) for shape in [(32768, 2048), (64, 2048, 2048)])
    text, report = compiled_for(90, multiply, x, w, np.zeros(65, np.int32))
    assert all(name in text for name in ("lw_wgmma_commit", "lw_fetch_box", "lw_send_band")) and not faults(report)


@pytest.mark.parametrize(
    ("architecture", "queries", "dim", "options"),
    [(90, 4096, 128, {"causal": True}), (90, 4001, 64, {}), (90, 1, 128, {}), (86, 4096, 128, {})],
    ids=str,
)
@pytest.mark.parametrize("result", range(3), ids=["out", "dq", "dk"])
@pytest.mark.sample(2)
def test_attention_overlaps_its_products_and_spills_nothing(compiled_for, architecture, queries, dim, options, result):
    def attend(q, k, v):
        out, pull = lw.vjp(lambda *arrays: ops.attention(*arrays, **options), q, k, v)
        return (out, *pull(q))[result]

    arrays = (np.empty((2, 8, length, dim), lw.bf16.numpy) for length in (queries, 4096, 4096))
    text, report = compiled_for(architecture, attend, *arrays)
    assert not faults(report) and ("lw_wgmma_wait<1>" in text or architecture < 90 or (queries, result) == (1, 0))


def test_a_serialised_wgmma_would_be_noticed(compiled_for, monkeypatch):
    from lanewise.backends.cuda.tiles.consumer import Consumer

    monkeypatch.setattr(Consumer, "_needed_by", lambda *_: 0)  # The epilogue then reads sums that are in flight.
    _, report = compiled_for(90, FORMULAS["plain"], *operands(4096, 4096, 4096, lw.bf16))
    assert any("serialized" in line for line in faults(report)), report
