"""tools/generated_code.py gives the same text for the same compiler, and other text for another."""

import os
import subprocess
import sys

import pytest
from support.repository import ROOT

TOOL = ROOT / "tools" / "generated_code.py"
ITEMS = r"example\.stencil|nn\.silu|parallel\.cumsum|fuzzed\.0"


def generate(folder, only=ITEMS, patch="", hash_seed="0"):
    script = f"import runpy\n{patch}\nrunpy.run_path({str(TOOL)!r}, run_name='__main__')"
    command = [sys.executable, "-c", script, folder, "--only", only, "--inputs", "1"]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, "PYTHONHASHSEED": hash_seed})


def texts(folder, **settings):
    done = generate(folder, **settings)
    assert done.returncode == 0, done.stderr
    return {path.name: path.read_text("utf-8") for path in folder.iterdir()}


@pytest.mark.sample(0)
def test_only_a_change_to_the_compiler_shows(tmp_path):
    before = texts(tmp_path / "before")
    marks = {"cu": "__global__", "ll": "define ", "wgsl": "@compute"}
    assert len(before) == 4 * len(marks)
    assert all(marks[name.rpartition(".")[2]] in text for name, text in before.items())
    assert texts(tmp_path / "again", hash_seed="1") == before

    patch = "from lanewise.backends.cuda import generate; generate.narrow_indices = lambda program, facts: program"
    after = texts(tmp_path / "after", patch=patch)
    assert {name.rpartition(".")[2] for name in before if after[name] != before[name]} == {"cu"}


def test_it_refuses_a_folder_in_use_and_an_empty_choice(tmp_path):
    (tmp_path / "mine").write_text("kept")
    assert "not an empty folder" in generate(tmp_path).stderr
    assert "no op, example or random kernel" in generate(tmp_path / "new", only="^nothing").stderr
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]
