"""The files in files/ record each format: every release loads them and gets the answers in their comments."""

import hashlib
import re
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise.ir import walk
from lanewise.ir.instructions import ACCESSES
from lanewise.ir.nodes import ACCESS_MODES
from lanewise.ir.types import BY_NAME
from lanewise.validate.form import NAMES

FILES = Path(__file__).parent / "files"
DIGESTS = {
    "format-1.lwir": "f74a23614be4d7c6",
    "format-1-spellings.lwir": "46e1e321fd0a2d48",
    "format-2.lwir": "0025dbe45155b631",
    "float8.lwir": "6dfa31532322d5df",
    "tile-rows.lwir": "2b78b571e67d9d08",
    "tiles.lwir": "706db2fc48efeae3",
}


def run(name, arguments, invocations, groups, backend):
    """What the program stores in its last argument, and the answers that its comments give."""
    text = (FILES / name).read_text("utf-8")
    answers = re.findall(r"^store @out .* # ([=~]) (\S+)$", text, re.MULTILINE)
    out = np.full((text.count("\nstore @out"), *invocations), np.nan)
    lw.kernel(lw.loads(text))(*arguments, out, groups=groups, backend=backend)
    return out, [float(value) if how == "=" else pytest.approx(float(value), rel=2**-10) for how, value in answers]


@pytest.mark.sample(host=1)
def test_every_instruction_keeps_its_meaning(backend):
    x, cells = np.arange(10, 16, dtype=np.int32).reshape(2, 3), np.full(64, 12, np.int32)
    out, expected = run("format-1.lwir", (x, 0.25, cells), (64,), 2, backend)
    assert out[:, 37].tolist() == expected


def test_every_spelling_keeps_its_meaning(backend):
    arguments = 0.1, 3, True, 200, np.array(1.5, np.float16), np.arange(8, dtype=np.int64).reshape(2, 2, 2)
    out, expected = run("format-1-spellings.lwir", arguments, (3, 2), 1, backend)
    assert out[:, 2, 1].tolist() == expected


def run_format_2(cells, backend):
    x, small = np.arange(10, 16, dtype=np.int32).reshape(2, 3), np.full((8, 8), 200, np.uint8)
    return run("format-2.lwir", (x, np.full(cells, 12, np.int32), small, np.zeros(64, np.float32)), (64,), 2, backend)


@pytest.mark.sample(host=2)
def test_what_format_2_added_keeps_its_meaning(backend):
    out, expected = run_format_2(64, backend)
    assert out[:, 37].tolist() == expected
    with pytest.raises(lw.ArgumentError, match=r"(?s)too few cells.*pass 64 of them"):
        run_format_2(63, backend)
    with pytest.raises(lw.BoundsError, match=r"(?s)index 64 is outside the table.*Or pass 64 cells"):
        run_format_2(65, backend)


def test_the_8_bit_floats_keep_their_meaning(backend):
    out, expected = run("float8.lwir", (np.float32([1e6]),), (1,), 1, backend)
    assert out[:, 0].tolist() == expected


def test_a_limit_on_a_tiles_rows_keeps_its_meaning(backend):
    out = np.zeros((6, 2), np.float32)
    lw.kernel(lw.loads((FILES / "tile-rows.lwir").read_bytes()))(out, groups=1, backend=backend)
    assert out.T.tolist() == [[0] * 6, [0, 7, 7, 7, 0, 0]]


def test_the_files_have_every_instruction_and_type():
    """An instruction that is added later gets a file of its own."""
    instrs = [instr for path in FILES.glob("*.lwir") for instr in walk(lw.loads(path.read_bytes()).body)]
    assert {instr.op for instr in instrs} == NAMES
    assert {getattr(instr.dtype, "element", instr.dtype) for instr in instrs} == {None, *BY_NAME.values()}
    assert {instr.attr for instr in instrs if instr.op in ACCESSES} == set(ACCESS_MODES.values())


def test_no_file_was_edited():
    texts = {path.name: path.read_text("utf-8") for path in FILES.glob("*.lwir")}
    assert {name: hashlib.sha256(text.encode()).hexdigest()[:16] for name, text in texts.items()} == DIGESTS
