"""`lanewise export`."""

import sys
from pathlib import Path

import numpy as np
import pytest
from support.exports import call, needs_gcc

import lanewise as lw
from lanewise.cli import main
from lanewise.interop.c import Exported

pytestmark = needs_gcc


@pytest.fixture
def export(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("model.py").write_text("def shifted(x, by, axis=0):\n    return (x + by).sum(axis)\n")

    def export(words):
        with pytest.raises(SystemExit) as raised:
            main(["export", *words.split()])
        return raised.value.code, capsys.readouterr().err

    return export


def made(name):
    return Exported(name, Path(f"{name}.o").resolve(), Path(f"{name}.h").resolve())


def test_a_function_of_a_file(export):
    assert export("model.py:shifted f32[2,3] f32(1) axis=1") == (0, "")
    status, (_, found) = call(made("shifted"), np.ones((2, 3), np.float32), 2.0, np.zeros(2, np.float32))
    assert (status, found.tolist()) == (0, [9, 9])


def test_ir_text(export):
    b = lw.Builder("fill")
    b.store(b.buffer("out", lw.i32, "write"), b.global_id(), b.scalar("value", lw.i32))
    Path("k.lwir").write_text(lw.dumps(b.finish()))
    assert export("k.lwir -o filled") == (0, "")
    assert call(made("filled"), np.zeros(3, np.int32), 3, -7, 2, 1, 1)[1][0].tolist() == [-7, -7, 0]


@pytest.mark.parametrize(
    "words", ["model.py", "model.py:absent", "absent.py:f", "absent:f", "relu f33[2]", "relu x.npy", "relu", "absent"]
)
def test_bad_usage(export, words):
    code, error = export(words)
    assert code == 2 and "Fix" in error and not list(Path().glob("*.[oh]"))


def test_a_negative_number_and_an_array_that_memory_could_not_hold(export):
    assert export("model.py:shifted f32[1000000,1000000] -1.5 -o huge") == (0, "")
    assert "f32[1000000, 1000000]" in Path("huge.h").read_text()
    assert export("relu f32[2] --proc x86-64")[0] == 2
