"""`lw.loads`: exact round trips, what editors do to a file, and damaged text."""

from pathlib import Path

import numpy as np
import pytest
from support import index_programs, vector_programs

import lanewise as lw
from lanewise import passes
from lanewise.analysis.facts import Facts
from lanewise.ir import limits, walk
from lanewise.ir.text import CODES
from lanewise.ir.types import BY_NAME
from lanewise.validate import check

FORMAT_1 = Path(__file__).parent / "files" / "format-1.lwir"
HEAD = "lanewise-ir 2\nkernel k workgroup_size (64, 1, 1)\nbuffer @x: f32 ndim 1 read_write\n\n"
PLAIN = f"""{HEAD}%0: index = global_id[0]
region "é#"
%1: f32 = load @x %0
%2: bool = isnan %1
if %2 {{
  store @x %0, %1
}}
end
"""


def body(text):
    return f"{HEAD}{text}\nend\n"


def refusal(text):
    with pytest.raises(lw.CompileError) as caught:
        lw.loads(text, "k.lwir")
    (diagnostic,) = caught.value.diagnostics
    return diagnostic


def structure(program):
    """Everything but source positions, without the writer's help."""
    places = {node: k for k, node in enumerate((*program.params, *program.arrays, *walk(program.body)))}
    declared = [{**vars(node), "site": None} for node in (*program.params, *program.arrays)]
    instrs = [
        (i.op, i.dtype, i.attr, places.get(i.ref), [places[a] for a in i.args], [*map(len, i.blocks)], i.site.regions)
        for i in walk(program.body)
    ]
    return program.name, program.workgroup_size, declared, instrs


def assert_round_trip(program):
    text = lw.dumps(program)
    loaded = lw.loads(text.encode())
    assert structure(loaded) == structure(program)
    assert lw.dumps(loaded) == text


@pytest.mark.parametrize("path", sorted(FORMAT_1.parent.glob("*.lwir")), ids=lambda path: path.name)
def test_stored_files_round_trip(path):
    assert_round_trip(lw.loads(path.read_bytes()))


def test_a_value_without_a_type_is_told_its_type():
    (fault,) = lw.validate(lw.loads(body("%i = global_id[0]")))
    assert fault.message == "This `global_id` gives index, but has no type."
    assert "`%name: index =`" in fault.fix


def test_random_programs_round_trip():
    for seed in range(20):
        assert_round_trip(index_programs.random_case(seed).program)
        assert_round_trip(vector_programs.random_case(seed).program().program)


def test_a_python_kernel_gives_the_same_results_from_text(backend):
    @lw.kernel(math="portable")
    def curve(a, x, out):
        i = lw.global_id()
        for k in range(3):
            out[i] += lw.tanh(a * x[i]) ** k

    x, direct, loaded = np.linspace(-3, 3, 50, dtype=np.float32), *np.zeros((2, 50), np.float32)
    curve(0.3, x, direct, grid=50, backend=backend)
    lw.kernel(lw.loads(lw.dumps(curve.program(0.3, x, direct))))(0.3, x, loaded, grid=50, backend=backend)
    assert loaded.tobytes() == direct.tobytes()
    np.testing.assert_allclose(loaded, sum(np.tanh(0.3 * x) ** k for k in range(3)), rtol=1e-6)


@pytest.mark.parametrize("dtype", BY_NAME.values())
def test_any_bit_pattern_round_trips(dtype):
    b, rng = lw.Builder("k"), np.random.default_rng(0)
    top = 2 if dtype is lw.bool else 1 << dtype.bits
    for bits in (0, 1, top // 2 - 1, top // 2, top - 1, *rng.integers(top, size=100, dtype=np.uint64).tolist()):
        b.const(0, dtype).attr = bits
    assert_round_trip(b.finish())


@pytest.mark.parametrize("name", ['a"b\\', "a\r\nb", "\u2028\x85\0", "加😀", "\ud800", "", "# x", "end", "x.2", "0"])
def test_any_name_round_trips(name):
    b = lw.Builder(name)
    arrays = b.buffer(name, lw.f32, ndim=0), b.shared(name, lw.f32, ()), b.local(name, lw.f32, (), zeroed=False)
    with b.region(name), b.region(name):
        for array in arrays:
            b.print(name, b.get(b.var(b.load(array, ()), name)), end=name)
    assert_round_trip(b.finish())


@pytest.mark.parametrize(
    "edited",
    [
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        "\ufeff" + PLAIN,
        PLAIN.replace(" ", "\t"),
        PLAIN.replace(" ", "\xa0 "),
        PLAIN.replace("\n", " \t\n \n"),
        PLAIN.replace(", ", ",").replace(": ", ":").replace(" = ", "="),
        PLAIN.rstrip(),
        '\n# A "note.\n' + PLAIN.replace("\n", "# } end\n"),
        PLAIN.replace("%0", "%i").replace("%1", "%größe.1").replace("@x", '@"x"', 1).replace("64, 1, 1", "64"),
        PLAIN.encode("utf-8-sig"),
        bytearray(PLAIN.encode()),
        "# größe\n".encode("cp1252") + PLAIN.encode(),
        *(PLAIN.replace("\n", "\r\n").encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        ("\ufeff" + PLAIN).encode("utf-16-be"),
        *(("#一\n" + PLAIN).encode(name) for name in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")),
    ],
    ids=lambda _: "",
)
def test_editing_changes_nothing(edited):
    assert lw.dumps(lw.loads(edited)) == PLAIN


DAMAGED = [
    ("", "text-header", 1, "empty"),
    ("# note\nimport os\n", "text-header", 2, "not Lanewise IR"),
    (b"\x93NUMPY\x01\0", "text-header", 1, "not Lanewise IR"),
    ("lanewise-ir one", "text-header", 1, "version"),
    ("lanewise-ir 3 ???\n???", "text-version", 1, "format `3`"),
    (PLAIN.encode("cp1252"), "text-encoding", 6, "not UTF-8"),
    (PLAIN.encode("utf-16")[:-1], "text-encoding", 12, "UTF-16"),
    (PLAIN + PLAIN, "text-syntax", 13, "nothing after `end`"),
    (HEAD, "text-truncated", 3, "no `end`"),
    (PLAIN.replace("1, 1", "1, 1, 1"), "text-syntax", 2, "one to three"),
    (PLAIN.replace("read_write", "rw"), "text-syntax", 3, "`rw`"),
    (body("scalar @x: f32"), "text-name", 5, "on line 3"),
    (body("barrier\nscalar @a: f32"), "text-syntax", 6, "an instruction"),
    (body("%a: f31 = const 1"), "text-syntax", 5, "a type"),
    (body("%a = const 1"), "text-syntax", 5, "no type"),
    (body("%a: u8 = const 256"), "text-literal", 5, "does not fit u8"),
    (body("%a: i32 = const 1.5"), "text-literal", 5, "not an integer"),
    (body("%a: f32 = const 1,5"), "text-syntax", 5, "`,`"),
    (body("%a: f16 = const 1e9"), "text-literal", 5, "does not fit f16"),
    (body("%a: f32 = const nan(0x1)"), "text-literal", 5, "not the bit pattern"),
    (body("%a: f32 = const __import__('os')"), "text-syntax", 5, "a number"),
    (body("%a: f32 = neg %a"), "text-name", 5, "`%a` is not defined"),
    (body("%a: f32 = neg 1"), "text-syntax", 5, "a value"),
    (body("%a: f32 = load @y"), "text-name", 5, "`@y` is not declared"),
    (body("%a: index = lane_id\n%a: index = lane_id"), "text-name", 6, "on line 5"),
    (body('region "a'), "text-literal", 5, "no closing quote"),
    (body(r'region "\q"'), "text-literal", 5, "bad escape"),
    (body("barrier\0"), "text-syntax", 5, "U+0000"),
    (body("loop"), "text-syntax", 5, "`{`"),
    (body("loop {"), "text-syntax", 5, "never closed"),
    (body("}"), "text-syntax", 5, "closes nothing"),
    (body("loop {\n} else {\n}"), "text-syntax", 6, "`else`"),
    (body("loop {\n" * 5000), "nesting-too-deep", 105, "100 deep"),
    (body("barrier\n" * (limits.INSTRUCTIONS + 1)), "too-many-instructions", 200_005, "200,000"),
    (body("%a: i64 = const " + "9" * 3_000_000), "text-literal", 5, "3,000,000 characters"),
    (body("region " + '"\\' * 1_000_000), "text-literal", 5, "no closing quote"),
]


@pytest.mark.parametrize(("text", "code", "line", "words"), DAMAGED, ids=[case[3] for case in DAMAGED])
def test_damaged_text(text, code, line, words):
    diagnostic = refusal(text)
    assert (diagnostic.code, diagnostic.file, diagnostic.line) == (code, "k.lwir", line)
    assert words in diagnostic.message
    assert len(str(diagnostic)) < 700


def test_every_code_is_tested():
    assert set(CODES) - {case[1] for case in DAMAGED} == {"text-too-large"}


def test_the_size_limit_counts_bytes():
    padding = limits.TEXT_BYTES - len(PLAIN.encode())
    assert lw.dumps(lw.loads(PLAIN + "#" * padding)) == PLAIN
    for text in (PLAIN + "#" * padding + " ", PLAIN.encode() + b"#" * (padding + 1)):
        assert refusal(text).code == "text-too-large"


def test_a_refusal_points_at_its_token():
    assert str(refusal(body("%a: f32 = const 1\n\t%b: f32 = add %a, %totl # sum"))).splitlines() == [
        "error[text-name]: `%totl` is not defined.",
        "  --> k.lwir:6",
        "  6 | %b: f32 = add %a, %totl # sum",
        "    |                   ^^^^^",
        "  Fix: check its spelling, or define it on an earlier line.",
    ]


def test_text_cut_short_anywhere_is_refused():
    for length in range(len(PLAIN) - 1):
        refusal(PLAIN[:length])


def test_the_validator_points_at_the_text():
    text = "%i: index = lane_id\n%v: f32 = load @x %i\nloop {\n%w: f32 = add %v, %i\nbreak\n}\nstore @x %i, %w\nfrob"
    faults = lw.validate(lw.loads(body(text).replace("\n", "\r\n"), Path("k.lwir")))
    assert [(fault.code, fault.file, fault.line) for fault in faults] == [
        ("operand-mismatch", "k.lwir", 8),
        ("out-of-scope", "k.lwir", 11),
        ("unknown-operation", "k.lwir", 12),
    ]
    assert "8 | %w: f32 = add %v, %i" in str(faults[0])


def test_lowered_text_loads_but_never_validates():
    program = lw.loads(FORMAT_1.read_bytes())
    lowered = passes.lower(check(program), Facts.unknown(program), lambda instr: True)
    assert_round_trip(lowered)
    loaded = lw.loads(lw.dumps(lowered))
    unchecked = [i for i in walk(loaded.body) if i.op in ("read", "write", "stride", "grid") or i.attr == "offset"]
    refused = {fault.line for fault in lw.validate(loaded) if fault.code == "internal-operation"}
    assert unchecked and {instr.site.line for instr in unchecked} <= refused


def test_the_deepest_valid_program_round_trips():
    program = lw.loads(body("loop {\n" * limits.NESTED_BLOCKS + "break\n}\n" * limits.NESTED_BLOCKS))
    assert lw.validate(program) == []
    assert_round_trip(program)


def test_a_path_is_not_text():
    with pytest.raises(lw.ArgumentError, match="read_bytes"):
        lw.loads(FORMAT_1)
