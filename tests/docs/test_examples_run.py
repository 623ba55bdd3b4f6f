"""The code in the README, the docs and the public docstrings runs."""

import doctest
import linecache
import re
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops

ROOT = Path(__file__).parents[2]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def docstring_examples():
    finder = doctest.DocTestFinder()
    for module in (lw, ops):
        for name in module.__all__:
            if callable(value := getattr(module, name)):
                tests = finder.find(value, f"{module.__name__}.{name}", module=False, globs={})
                yield from (test for test in tests if test.examples)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda p: p.name
)
def test_the_blocks_of_a_page_run_as_one_script(page, tmp_path, monkeypatch):
    # All else is blanked, so that a failure shows the page's own line number.
    pieces = PYTHON_BLOCK.split(page.read_text("utf-8"))
    script = "".join(piece if k % 2 else "\n" * (piece.count("\n") + 1) for k, piece in enumerate(pieces))
    file = f"<{page.name}>"
    monkeypatch.setitem(linecache.cache, file, (len(script), None, script.splitlines(keepends=True), file))
    monkeypatch.chdir(tmp_path)
    assert script.strip()
    exec(compile(script, file, "exec"), {"__name__": "page"})


@pytest.mark.parametrize("example", list(docstring_examples()), ids=lambda test: test.name)
def test_docstring_examples(example):
    example.globs = {"__name__": "example", "lw": lw, "np": np, "ops": ops}
    report = []
    results = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(example, out=report.append)
    assert not results.failed, "".join(report)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
