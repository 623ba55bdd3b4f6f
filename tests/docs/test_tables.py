"""What the docs list agrees with the code."""

import re
from pathlib import Path

import numpy as np
import pytest
from support.sources import define

import lanewise as lw
from lanewise.ir import limits
from lanewise.ir.text.codes import CODES as TEXT_CODES
from lanewise.lang.codes import CODES as LANGUAGE_CODES
from lanewise.lang.function import Func, Intrinsic
from lanewise.lang.intrinsics.math_module import FORMS
from lanewise.validate.codes import CODES as VALIDATOR_CODES

DOCS = Path(__file__).parents[2] / "docs"


def section(page, heading):
    return (DOCS / page).read_text("utf-8").split(f"\n## {heading}\n")[1].split("\n## ")[0]


def codes_of(what):
    return dict(re.findall(r"^\| `([\w-]+)` \| (.*) \|$", section("errors.md", f"Codes of {what}"), re.MULTILINE))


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


def test_the_diagnostic_shown_is_the_one_given():
    source, shown = re.findall(r"```\w+\n(.*?)\n```", section("errors.md", "Reading a diagnostic"), re.DOTALL)
    with pytest.raises(lw.CompileError) as caught:
        define(source, "halve.py")["centre"](np.ones(3), np.ones(3), grid=3)
    assert str(caught.value) == shown


def test_limits():
    listed = [
        int(number.replace(",", "")) for number in re.findall(r"\| ([\d,]+) \|", section("language.md", "Limits"))
    ]
    names = (
        "INSTRUCTIONS NESTED_BLOCKS NESTED_CALLS WORKGROUP_INVOCATIONS SHARED_BYTES LOCAL_BYTES DIMENSIONS VECTOR_WIDTH"
    )
    assert listed == [getattr(limits, name) for name in names.split()]


def test_every_function_of_the_language_is_in_the_reference():
    text = "".join((DOCS / page).read_text("utf-8") for page in ("language.md", "math.md"))
    names = [name for name in lw.__all__ if isinstance(getattr(lw, name), Func | Intrinsic)]
    names += [function.__name__ for function in FORMS]
    assert [name for name in names if not re.search(rf"[`.]{name}[`(]", text)] == []
