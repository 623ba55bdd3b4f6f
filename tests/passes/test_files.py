"""File tests of the passes. Each file in files/ is IR text, with its test in comments.

# passes: simplify, dead code      names from `passes.order.pipeline`, run in this order
# facts: unknown                   optional: `Facts.unknown` in place of `Facts.typical`
# expand: rotl                     optional: operations that the backend lacks
# expect: LINE                     the resulting instructions, all of them and in order
# count: N OP                      the result has this many of an instruction
"""

import re
from collections import Counter
from pathlib import Path

import pytest

import lanewise as lw
from lanewise.analysis.facts import Facts
from lanewise.ir import walk
from lanewise.passes.order import pipeline
from lanewise.validate import check

FILES = sorted((Path(__file__).parent / "files").glob("*.lwir"))


def directives(path):
    found = {name: [] for name in ("passes", "facts", "expand", "expect", "count")}
    for name, text in re.findall(r"^# ([a-z]+): *(.*)$", path.read_text("utf-8"), re.MULTILINE):
        found[name].append(text)
    return found


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_file(path):
    test = directives(path)
    assert test["expect"] or test["count"], "the file checks nothing"
    program = check(lw.loads(path.read_bytes(), path)).program
    facts = getattr(Facts, "".join(test["facts"]) or "typical")(program)
    passes = dict(pipeline(facts, lambda instr: instr.op not in test["expand"]))
    for name in ", ".join(test["passes"]).split(", "):
        program = passes[name](program)
    text = lw.dumps(program)
    if test["expect"]:
        assert [line.strip() for line in text.partition("\n\n")[2].splitlines()[:-1]] == test["expect"], text
    counts = Counter(instr.op for instr in walk(program.body))
    for count, op in map(str.split, test["count"]):
        assert counts[op] == int(count), f"{op} in\n{text}"
