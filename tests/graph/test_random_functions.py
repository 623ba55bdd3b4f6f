"""A short seeded run of the fuzzer for array functions, and proof that it can find a fault."""

import subprocess
import sys

import pytest
from support.repository import ROOT

from lanewise.graph.fusion.planning import Plan
from lanewise.testing.fuzz import Recipe, arrays

TOOL = ROOT / "tools" / "fuzz.py"


def assert_clean(count, seed, backend):
    outcome = arrays.search(count, seed, [backend])
    assert outcome.finding is None, str(outcome.finding)
    assert len(outcome.programs) == count
    return outcome


@pytest.mark.sample(1)
def test_fused_and_unfused_agree_with_numpy(backend):
    assert_clean(15, backend, backend)


def test_they_have_no_races_or_stray_accesses():
    features = " ".join(assert_clean(80, 0, "debug").mix)
    for feature in ("a map", "held in registers", "streamed", "a chunk", "out is an input", "transposed out"):
        assert feature in features


def test_a_fault_is_found_shrunk_and_replayed(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Plan, "can_write_in_place", lambda *args: True)
        finding = arrays.search(500, 0, ["debug"]).finding
        assert finding is not None
        assert sum(any(step) for step in finding.recipe.steps) <= 4
        again = arrays.build(Recipe.parse(str(finding.recipe)))
        assert str(again) == str(finding.case)
        assert arrays.disagreement(again, ["debug"])
    assert arrays.disagreement(again, ["debug"]) is None


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        ("--count 3 --backends debug", 0, "3 distinct programs"),
        ("--replay 0000000100000002 --backends reference", 0, "def function("),
        ("--backends nvrtc", 2, "only without --arrays"),
    ],
)
@pytest.mark.sample(1)
def test_the_tool(arguments, status, text):
    done = subprocess.run([sys.executable, TOOL, "--arrays", *arguments.split()], capture_output=True, text=True)
    assert done.returncode == status
    assert text in done.stdout + done.stderr
