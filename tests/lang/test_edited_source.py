"""A function is compiled from the text that Python ran, whatever has happened to its file since."""

import importlib
import linecache
import os
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
from support.sources import define

import lanewise as lw

FACTORY = """
import lanewise as lw

def helper(x):
    return x + 10

def make():
    add = lw.func(helper)
    half = lw.func(lambda x: x / 2)

    @lw.elementwise
    def f(x):
        large: lw.f32 = 16777217.0
        return half(add(x)) * lw.f32(large == 16777216.0) + 100

    return f
"""
EARLY = "\n@lw.elementwise\ndef early(x):\n    return x * 2\n"
EDITS = [
    ("+ 10\n", "+ 20\n"),
    ("x / 2", "x * 2"),
    ("+ 100", "- 100"),
    (": lw.f32", ": lw.f64"),
    ("\nimport", "\n\n\nimport"),
]
X = np.float32([2])


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Gives a module of some text, and what edits its file."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    path = tmp_path / "edited_later.py"

    def edit(old, new):
        later = path.stat().st_mtime + 10
        path.write_text(path.read_text().replace(old, new))
        os.utime(path, (later, later))

    def load(text):
        path.write_text(text)
        importlib.invalidate_caches()
        return importlib.import_module(path.stem), edit

    yield load
    sys.modules.pop(path.stem, None)


@pytest.mark.parametrize("change", EDITS)
def test_text_that_was_never_seen_is_refused_until_the_module_is_reloaded(imported, change):
    module, edit = imported(FACTORY)
    edit(*change)
    with pytest.raises(lw.CompileError, match=r"(?s)has changed since.*importlib\.reload"):
        module.make()(X)
    assert importlib.reload(module).make()(X).tolist() == [[111], [124], [-94], [100], [106]][EDITS.index(change)]


@pytest.mark.parametrize("change", EDITS)
def test_the_imported_text_is_used_where_it_was_seen(imported, change):
    module, edit = imported(FACTORY + EARLY)
    edit(*change)
    edit("x * 2", "x * 5")
    assert module.early(X).tolist() == [4]
    assert module.make()(X).tolist() == module.make()(X).tolist() == [106]


def test_an_edit_elsewhere_in_the_file_does_no_harm(imported):
    module, edit = imported(FACTORY + "LIMIT = 1\n")
    edit("LIMIT = 1", "LIMIT = 22")
    assert lw.elementwise(module.helper)(X).tolist() == [12]


def test_a_pickle_carries_the_imported_text(imported):
    module, edit = imported(FACTORY + EARLY)
    edit("+ 100", "- 100")
    assert cloudpickle.loads(cloudpickle.dumps(module.make()))(X).tolist() == [106]


def test_a_script_that_is_edited_while_it_runs(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        f"""{FACTORY}
import pathlib, numpy
path = pathlib.Path(__file__)
path.write_text(path.read_text().replace("+ 10", "- 20"))
assert make()(numpy.float32([2])).tolist() == [106]
"""
    )
    subprocess.run([sys.executable, script], check=True)


def test_a_cell_whose_name_was_used_again_is_refused():
    first = define("def f(x):\n    return x + 1\n", "<reused cell>")
    second = define("def f(x):\n    return x + 2\n", "<reused cell>")
    assert lw.elementwise(second["f"])(X).tolist() == [4]
    with pytest.raises(lw.CompileError, match="has changed since"):
        lw.elementwise(first["f"])(X)


def test_a_cell_that_is_run_a_statement_at_a_time(monkeypatch):
    lines, names = ["import lanewise as lw\n", "def f(x): return lw.sqrt(x + 2)\n"], {}
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, lines, "<cell>"))
    for k, line in enumerate(lines):
        exec(compile("\n" * k + line, "<cell>", "exec"), names)
    assert lw.elementwise(names["f"])(X).tolist() == [2]


def test_a_generated_file_that_is_rewritten_with_the_same_size_and_time(tmp_path):
    path = tmp_path / "generated.py"
    for step in (1, 2):
        path.write_text(text := f"def f(x):\n    return x + {step}\n")
        os.utime(path, (0, 0))
        exec(compile(text, str(path), "exec"), names := {})
        assert lw.elementwise(names["f"])(X).tolist() == [2 + step]
