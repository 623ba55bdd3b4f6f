"""The generated source, and what NVRTC makes of it. No GPU is needed."""

import re
import subprocess
import sys

import pytest
from support.streaming_kernels import CASES

from lanewise.analysis.facts import Facts
from lanewise.backends import cuda
from lanewise.backends.cuda import nvrtc, spellings
from lanewise.backends.text import Namer, comment
from lanewise.errors import BackendError, InternalError
from lanewise.ir import OPERATIONS, Builder, Instr
from lanewise.ir.types import STORAGE_TYPES, bool_, f32, f64, i32, i64, index, u32, u64
from lanewise.validate import check


def source_of(b, facts=Facts.typical):
    program = b.finish()
    return cuda.emit(check(program), facts(program))


def ptx_of(name, known=True):
    return nvrtc.compile_ptx(cuda.emit(CASES[name].program(), CASES[name].facts(known)), 90)


def vector_accesses(ptx):
    """How many 16-byte loads and stores there are."""
    return tuple(len(re.findall(rf"{op}\.global\S*\.(?:v4\.\w32|v2\.\w64)", ptx)) for op in ("ld", "st"))


@pytest.mark.parametrize("architecture", [75, 90])
@pytest.mark.sample(0)
def test_every_spelling_compiles(architecture):
    b = Builder("everything")
    arrays = {dtype: b.buffer(dtype.name, dtype) for dtype in STORAGE_TYPES}
    i = b.global_id()
    values = {dtype: b.load(array, i) for dtype, array in arrays.items()}
    results = [b.cast(value, dtype) for value in values.values() for dtype in arrays]
    for row in OPERATIONS.values():
        for dtype in () if row.lowered else (t for t in arrays if t in row.domain.dtypes):
            args = [values[{"T": dtype, "B": bool_, "I": i32}[letter]] for letter in row.operands]
            if spellings.is_native(Instr(row.name, tuple(args))):
                results.append(b.op(row.name, *args))
    for dtype in (i32, u32, i64, u64):
        for name in ("add", "min", "max", "and", "or", "xor", "exchange", "cas"):
            results.append(b.atomic(name, arrays[dtype], i, *[values[dtype]] * (1 + (name == "cas"))))
    results += [b.atomic("add", arrays[dtype], i, values[dtype]) for dtype in (f32, f64)]
    results += [b.op("subgroup_shuffle", values[t], i) for t in (bool_, i32, u32, i64, u64, f32, f64)]
    results += [b.op(f"subgroup_{name}", values[bool_]) for name in ("any", "all", "ballot")]
    for k, result in enumerate(results):
        b.store(arrays[result.dtype], b.op("mul", i, b.const(k, index)), result)
    assert cuda.compile_cubin(source_of(b, Facts.unknown), architecture).startswith(b"\x7fELF")


NAMES = [
    "double",
    "kernel",
    "main",
    "Δt",
    "加",
    "",
    "1st",
    "x",
    "x_",
    "x2",
    "threadIdx",
    "v1",
    "lw_add",
    "i32",
]
TEXTS = ["*/ !", '"', "a\n!", "a\r!", "a\\", "a\\ ", "a??/", "a???/", "\0!", "\ud800", "a\u2028!", "{0}"]


def test_names_and_text_stay_names_and_text():
    b = Builder("double\n#error")
    out, total = b.buffer("out", i32), b.const(0, i32)
    for name in NAMES:
        total = b.op("add", total, b.load(b.buffer(name, i32), b.global_id()))
    for text in TEXTS:
        with b.region(text):
            b.atomic("xor", out, b.global_id(), total)
    b.barrier()  # So that the body is not coarsened, and appears once.
    assert len(re.findall(r"(?:atom|red)\.\S*xor", nvrtc.compile_ptx(source_of(b), 90))) == len(TEXTS)


def test_identifiers_are_distinct_and_never_reserved():
    namer = Namer()
    names = [namer.fresh(name) for name in (*NAMES, *NAMES, "__x__", "_X")]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*_", name) for name in names)


@pytest.mark.parametrize("text", TEXTS, ids=ascii)
def test_a_comment_is_one_line(text):
    line = comment(text)
    assert line.isprintable() and not line.endswith("\\") and "??" not in line and "*/" not in line


def test_regions_and_lines_are_comments():
    b = Builder("named")
    out = b.buffer("out", f32)
    with b.region("outer"), b.region("example.double"):
        doubled = b.op("add", b.load(out, b.global_id()), b.const(2, f32))
    b.store(out, b.global_id(), doubled)
    source = source_of(b)
    assert "// region outer > example.double" in source
    assert re.search(r"// test_source.py:\d+: b.store\(out", source)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("add f32", (2, 1)),
        ("add bf16", (2, 1)),
        ("add i64", (2, 1)),
        ("early return", (1, 1)),
        ("short rows", (3, 1)),
        ("stencil", (3, 1)),
        ("edges first", (1, 1)),
        ("divergent loop", (1, 1)),
        ("row in registers", (2, 2)),
        ("odd row in registers", (2, 2)),
        ("add unaligned", (0, 0)),
    ],
)
@pytest.mark.sample(5)
def test_accesses_are_16_bytes_wide(name, expected):
    assert vector_accesses(ptx_of(name)) == expected


def test_a_row_is_requested_before_any_of_it_is_used():
    ptx = ptx_of("row in registers")
    assert ptx.rindex("ld.global.nc.v4") < ptx.index("max.NaN.f32")


def test_only_disjoint_arrays_are_read_through_the_constant_path():
    assert ".nc." in ptx_of("add f32")
    assert ".nc." not in ptx_of("add f32", known=False)


def test_small_launches_compare_in_32_bits_and_nothing_is_contracted():
    # Only a thread that has failed looks at the fault record's 64-bit claim.
    claim = r"(?:ld\.volatile\.global\.u64|atom\.global\.cas\.b64)\s+(%rd\d+),.*\s+setp\.ne\.s64\s+%p\d+, \1, 0;"
    small, unknown = (re.sub(claim, "", ptx_of("stencil", known)) for known in (True, False))
    assert not re.search(r"setp\.\w+\.[su]64|fma", small)
    assert re.search(r"setp\.\w+\.[su]64", unknown)


@pytest.mark.parametrize(("dtype", "step", "counted"), [(i32, 1, False), (i32, 3, True), (index, 3, False)])
def test_a_loop_is_plain_unless_its_counter_could_wrap(dtype, step, counted):
    b = Builder("loop")
    out = b.buffer("out", i32)
    stop = b.scalar("stop", dtype) if dtype is i32 else b.length(out)
    with b.for_(b.const(0, dtype), stop, b.const(step, dtype)) as counter:
        b.atomic("add", out, b.global_id(), b.cast(counter, i32))
    assert ("lw_trips" in source_of(b)) == counted


def test_shared_memory_past_48_kib_is_dynamic():
    b = Builder("tile")
    tile, out = b.shared("tile", f32, 20_000), b.buffer("out", f32)
    b.store(out, b.global_id(), b.load(tile, b.local_id()))
    source = source_of(b)
    assert "extern __shared__" in source and cuda.compile_cubin(source, 90)


def test_compiler_failures_have_the_right_owner():
    with pytest.raises(BackendError, match="sm_35"):
        cuda.compile_cubin("", 35)
    with pytest.raises(InternalError, match="nonsense"):
        cuda.compile_cubin("nonsense", 90)


def test_the_package_imports_no_driver_and_names_a_missing_extra():
    script = "import sys; sys.modules['cuda'] = None; from lanewise.backends import cuda; cuda.open()"
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "BackendError" in errors and 'pip install ".[cuda]"' in errors
