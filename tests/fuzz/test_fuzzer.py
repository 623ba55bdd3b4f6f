"""A short seeded run of the fuzzer on each target, and proof that it can find a fault."""

import subprocess
import sys
from collections import Counter
from random import Random

import pytest
from support.repository import ROOT

import lanewise as lw
from lanewise import passes
from lanewise.backends.cpu import jit
from lanewise.backends.cuda import nvrtc
from lanewise.backends.webgpu import spellings
from lanewise.ir import OPERATIONS, walk
from lanewise.ir.instructions import ATOMICS, CHECKS, COLLECTIVES, UPDATES
from lanewise.ir.types import BY_NAME, STORAGE_TYPES
from lanewise.passes import order
from lanewise.passes.checks import insert_checks
from lanewise.passes.ownership import Ownership
from lanewise.testing import fuzz

TOOL = ROOT / "tools" / "fuzz.py"


def recipes(count, steps=24):
    rng = Random(0)
    return [fuzz.Recipe.draw(rng, steps) for _ in range(count)]


def assert_clean(count, seed, backend):
    outcome = fuzz.search(count, seed, [backend])
    assert outcome.finding is None, str(outcome.finding)
    assert len(outcome.programs) == count
    return outcome


@pytest.mark.sample(0)
def test_the_cpu_agrees_with_the_reference():
    outcome = assert_clean(20, 0, "cpu")
    sizes = sorted(outcome.programs.values())
    assert outcome.mix["raises BoundsError"]
    assert sizes[len(sizes) // 2] > 100


@pytest.mark.gpu
def test_cuda_agrees_with_the_reference():
    assert assert_clean(40, 0, "cuda").mix["coarsened launch"]


@pytest.mark.webgpu
@pytest.mark.sample(0)
def test_webgpu_agrees_with_the_reference():
    assert assert_clean(20, 0, "webgpu").mix["cooperating"]


@pytest.mark.webgpu
def test_a_wrong_spelling_in_wgsl_is_caught(monkeypatch):
    spelling = spellings.spelling
    monkeypatch.setattr(spellings, "spelling", lambda *args: spelling(*args).replace("max(", "min("))
    assert fuzz.search(100, 0, ["webgpu"], shrinks=0).finding.problem.startswith("webgpu differs from the reference")


@pytest.mark.parametrize("processor", ["x86-64-v3", "x86-64-v2"])
@pytest.mark.sample(1)
def test_older_processors_agree_with_the_reference(processor, monkeypatch):
    monkeypatch.setenv("LANEWISE_CPU", processor)
    try:
        jit.current_target()
    except lw.BackendError:
        pytest.skip(f"needs a processor that runs {processor} code")
    assert_clean(5, processor, "cpu")


@pytest.mark.parametrize("processor", ["x86-64-v4"], indirect=True)
def test_llvms_miscompile_of_masks_is_caught(processor, monkeypatch):
    """If a change to the generator or the compiler mends this recipe, find another with the same patches."""
    if jit._llvm().llvm_version_info[:2] != (22, 1):
        pytest.skip("needs LLVM 22.1, which has the fault")
    recipe = (
        "783b1eff4b9b22e07a2940e319d41740af97329942d0ccdd27305f5b8fad4560a78d"
        "c036fcf46c0f0eba7a320136e7146651de4cf6a1a2f7498f43598ffa6492513ecfc6"
    )
    case = fuzz.build(fuzz.Recipe.parse(recipe))
    assert fuzz.disagreement(case, ["cpu"]) is None
    monkeypatch.setattr(jit, "_FIRST_TO_MISCOMPILE_MASKS", 99)
    monkeypatch.setattr(jit, "_compiler", jit._machine)  # The cached one has the fix.
    assert fuzz.disagreement(case, ["cpu"]).startswith("cpu differs from the reference")


@pytest.mark.sample(0)
def test_updates_are_plain_only_where_an_element_has_one_owner():
    mix = assert_clean(120, 0, "owners").mix
    assert 10 < mix["raises BoundsError"] < 30


def test_a_wrong_claim_of_ownership_is_caught(monkeypatch):
    monkeypatch.setattr(Ownership, "test", lambda self, array: True)
    assert "data-race" in fuzz.search(100, 0, ["owners"], shrinks=0).finding.problem


def test_a_lost_error_is_caught(monkeypatch):
    monkeypatch.setattr(order, "insert_checks", lambda program: program)
    assert "it raises nothing" in fuzz.search(100, 1, ["cpu"], shrinks=0).finding.problem


def test_an_error_from_behind_a_guard_is_caught(monkeypatch):
    def insert_unguarded_checks(program):
        program = insert_checks(program)
        for instr in walk(program.body):
            if instr.op == "if" and any(each.op == "require" for each in instr.blocks[0]):
                instr.blocks = instr.blocks[::-1]
        return program

    monkeypatch.setattr(order, "insert_checks", insert_unguarded_checks)
    assert "should raise nothing" in fuzz.search(100, 2, ["cpu"], shrinks=0).finding.problem


@pytest.mark.sample(0)
def test_programs_compile_for_aarch64():
    assert_clean(4, 1, "aarch64")


def test_programs_compile_with_nvrtc():
    try:
        nvrtc.version()
    except lw.BackendError:
        pytest.skip("needs the cuda extra")
    assert_clean(4, 2, "nvrtc")


@pytest.mark.sample(0)
def test_programs_are_valid_and_cover_the_language():
    instructions, features = [], Counter()
    for case in map(fuzz.build, recipes(400)):
        assert lw.validate(case.program) == []
        instructions += walk(case.program.body)
        features.update(case.features)
    collectives = {name for name in COLLECTIVES if not name.startswith(("tile_", "inline"))}  # Tiles have their own.
    exact = {name for name, row in OPERATIONS.items() if not row.lowered and not row.inexact}
    assert {instr.op for instr in instructions} >= exact | ATOMICS | collectives | {"break", "continue", "load_or"}
    assert {instr.op for instr in instructions} >= UPDATES - {"update_cas"} | CHECKS
    assert {instr.ref.dtype for instr in instructions if instr.op in UPDATES} == set(STORAGE_TYPES)
    casts = [instr for instr in instructions if instr.op == "cast"]
    assert {cast.dtype for cast in casts} == {cast.args[0].dtype for cast in casts} == set(BY_NAME.values())
    for layout in ("unaligned", "strided", "reversed", "transposed", "broadcast"):
        assert features[f"{layout} array"] > 20
    for feature in ("3-D grid", "partial workgroups", "shared memory", "local array", "portable math"):
        assert features[feature] > 20
    for guard in ("if", "else", "empty loop", "break", "continue"):
        assert features[f"guarded by {guard}"] > 20


def test_a_recipe_always_gives_the_same_case():
    (recipe,) = recipes(1)
    assert str(fuzz.build(fuzz.Recipe.parse(str(recipe)))) == str(fuzz.build(recipe))


@pytest.mark.sample(0)
def test_a_planted_miscompile_is_caught_and_shrunk(monkeypatch):
    lower = passes.lower

    def swap_maximum_for_minimum(*args, **options):
        program = lower(*args, **options)
        for instr in walk(program.body):
            if instr.op == "maximum" and instr.dtype.is_float:
                instr.op = "minimum"
        return program

    monkeypatch.setattr(passes, "lower", swap_maximum_for_minimum)
    outcome = fuzz.search(100, 0, ["cpu"], shrinks=40)
    finding = outcome.finding
    assert finding.problem.startswith("cpu differs from the reference")
    assert sum(any(step) for step in finding.recipe.steps) <= 3
    assert finding.case.size < list(outcome.programs.values())[-1] / 2
    assert lw.dumps(finding.case.program) in str(finding)
    assert all(f"{param.name} = " in str(finding) for param in finding.case.program.params)
    monkeypatch.undo()
    assert fuzz.disagreement(finding.case, ["cpu"]) is None


@pytest.mark.sample(0)
def test_the_tool_counts_what_it_ran():
    result = subprocess.run([sys.executable, TOOL, "--count", "2"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "2 distinct programs on cpu" in result.stdout
