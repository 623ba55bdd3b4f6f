"""What the docs list agrees with the code."""

import re
from pathlib import Path

import pytest
from support.repository import ROOT

import lanewise as lw
from lanewise.ir import limits
from lanewise.ir.text.codes import CODES as TEXT_CODES
from lanewise.lang.codes import CODES as LANGUAGE_CODES
from lanewise.lang.function import Func, Intrinsic
from lanewise.lang.intrinsics.math_module import FORMS
from lanewise.validate.codes import CODES as VALIDATOR_CODES

DOCS = ROOT / "docs"


def section(page, heading):
    return (DOCS / page).read_text("utf-8").split(f"\n## {heading}\n")[1].split("\n## ")[0]


def codes_of(what):
    return dict(re.findall(r"^\| `([\w-]+)` \| (.*) \|$", section("debugging.md", f"Codes of {what}"), re.MULTILINE))


@pytest.mark.parametrize(
    ("what", "codes"),
    [("the kernel language", LANGUAGE_CODES), ("the validator", VALIDATOR_CODES), ("IR text", TEXT_CODES)],
)
def test_every_code_is_listed_with_its_meaning(what, codes):
    assert codes_of(what) == codes


def test_codes_outside_the_tables_are_listed():
    sources = "".join(path.read_text("utf-8") for path in Path(lw.__file__).parent.rglob("*.py"))
    raised = set(re.findall(r'\b(?:Diagnostic|Fault)\(\s*"([\w-]+)"', sources))
    assert raised - {*LANGUAGE_CODES, *VALIDATOR_CODES, *TEXT_CODES} == set(codes_of("the debug backend"))


def test_limits():
    listed = re.findall(r"\| ([\d,]+) \|", section("limits.md", "Hard limits"))
    names = "INSTRUCTIONS NESTED_BLOCKS NESTED_CALLS WORKGROUP_INVOCATIONS SHARED_BYTES LOCAL_BYTES DIMENSIONS"
    names += " VECTOR_WIDTH TEXT_BYTES"
    assert listed == [f"{getattr(limits, name):,}" for name in names.split()]


def test_the_readme_gives_the_ratios_of_the_performance_page():
    ratio = re.compile(r"\b\d+\.\d+\b")
    headlines = ratio.findall(section("../README.md", "Speed"))
    assert headlines
    assert set(headlines) <= set(ratio.findall((DOCS / "performance.md").read_text("utf-8")))


@pytest.mark.parametrize("page", [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_the_names_that_a_page_mentions_are_public(page):
    mentioned = re.findall(r"(?<![\w/.(\[])(lw|ops)\.(\w+)", page.read_text("utf-8"))
    public = {"lw": {*lw.__all__, "__version__"}, "ops": {*lw.ops.__all__, "md"}}
    assert [f"{module}.{name}" for module, name in mentioned if name not in public[module]] == []


def test_every_function_of_the_language_is_in_the_reference():
    text = "".join((DOCS / page).read_text("utf-8") for page in ("language.md", "math.md", "tiles.md"))
    names = [name for name in lw.__all__ if isinstance(getattr(lw, name), Func | Intrinsic)]
    names += [function.__name__ for function in FORMS]
    assert [name for name in names if not re.search(rf"[`.]{name}[`(]", text)] == []
