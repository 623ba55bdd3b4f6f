"""The table of instructions, the specification, the manual and what the compiler makes all agree."""

import re
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

import lanewise as lw
from lanewise import cache, ir, passes
from lanewise.analysis.facts import Facts
from lanewise.backends import cuda, stored
from lanewise.backends.cuda.spellings import is_native
from lanewise.ir import INSTRUCTIONS, OPERATIONS, Instr, walk
from lanewise.ir.instructions import Stage, in_stage
from lanewise.ir.types import bool_
from lanewise.passes.fault_records import record_faults
from lanewise.passes.merge import merge_accesses
from lanewise.testing import fuzz
from lanewise.validate import check

SIGNATURE = re.compile(r"    (\w+(?:, \w+)*)(?:\((.*?)\))?( \[.*?\])?(?: \{(\w+)\})?(?:  .*)?")
MANUAL = Path(__file__).parents[2] / "docs" / "ir.md"


def spelled_out(names):
    """`atomic_add, _min` is `atomic_add` and `atomic_min`."""
    for name in names:
        if not name.startswith("_"):
            family = name.partition("_")[0]
        yield family + name if name.startswith("_") else name


def specified():
    """For each part of the specification, what it says of each instruction."""
    for part in re.split(r"\n(?=\S)", ir.__doc__):
        lines = [SIGNATURE.fullmatch(line) for line in part.splitlines() if re.match(r"    \S", line)]
        if lines:
            yield {
                name: (tuple(line[2].split(", ")) if line[2] else (), bool(line[3]), line[4] and line[4].lower())
                for line in lines
                for name in spelled_out(line[1].split(", "))
            }


def test_the_specification_has_every_row_under_its_stage():
    valid, lowered, gpu = map(in_stage, (Stage.VALID, Stage.LOWERED, Stage.GPU))

    def rows(names):
        return {n: (row.operands, bool(row.attribute), row.ref) for n, row in INSTRUCTIONS.items() if n in names}

    atomics = {n: (row.lowered_operands, True, row.ref) for n, row in INSTRUCTIONS.items() if row.lowered_operands}
    others = set(INSTRUCTIONS) - valid - lowered - gpu
    assert list(specified()) == [rows(valid), rows(lowered - valid) | atomics, rows(gpu - lowered), rows(others)]


def test_the_manual_has_every_instruction_that_text_can_show():
    tables = re.findall(r"\| Instruction \| Meaning \|\n.*\n((?:\|.*\n)+)", MANUAL.read_text("utf-8"))
    shown = []
    for table in tables:
        cells = " ".join(row.split("|")[1] for row in table.splitlines())
        spans = [re.sub(r"^%\w+: \w+ = ", "", span) for span in re.findall(r"`(.*?)`", cells)]
        shown.append(set(spelled_out(re.match(r"\w+", span)[0] for span in spans)) - {*OPERATIONS, "lw"})
    valid = in_stage(Stage.VALID)
    assert shown == [valid, in_stage(Stage.LOWERED).union(in_stage(Stage.GPU)) - valid]


def assert_follows_the_table(program, stage):
    for instr in walk(program.body):
        if instr.op in OPERATIONS:
            continue
        row = INSTRUCTIONS[instr.op]
        operands = row.lowered_operands if instr.attr == "offset" else row.operands
        fixed = sum(not name.startswith("*") for name in operands)
        assert stage in row.stages, instr
        assert len(instr.args) == fixed or (fixed < len(operands) and len(instr.args) > fixed), instr
        assert (instr.dtype is None) == (row.result in (None, "run")), instr
        assert (len(instr.blocks), instr.ref is None) == (row.blocks, row.ref is None), instr
        if "allowed" in operands:
            assert instr.allowed.dtype is bool_


def test_programs_follow_the_table_at_every_stage():
    seen = set()
    for seed in range(10):
        program = fuzz.build(fuzz.Recipe.draw(Random(seed), 16), fuzz.Dialect(frozenset())).program
        facts = Facts.typical(program)
        lowered = passes.lower(check(program), facts, is_native)
        printed = merge_accesses(record_faults(lowered, facts), facts)
        for each, stage in ((program, Stage.VALID), (lowered, Stage.LOWERED), (printed, Stage.GPU)):
            assert_follows_the_table(each, stage)
            seen |= {instr.op for instr in walk(each.body)}
    assert seen >= {"load", "store", "read", "write", "require", "report", "for", "set"}


def codes_with(instr):
    program = lw.Builder("k", workgroup_size=32).finish()
    return [fault.code for fault in lw.validate(replace(program, body=[*instr.args, instr]))]


@pytest.mark.parametrize("name", sorted(set(INSTRUCTIONS) - in_stage(Stage.VALID) - {"unknown"}))
def test_the_validator_refuses_the_other_stages(name):
    assert codes_with(Instr(name)) == ["internal-operation"]


@pytest.mark.parametrize(
    ("name", "count"), [("barrier", 1), ("lane_id", 1), ("set", 1), ("get", 0), ("subgroup_shuffle", 1), ("var", 2)]
)
def test_the_validator_counts_operands(name, count):
    args = tuple(Instr("const", dtype=lw.i32, attr=0) for _ in range(count))
    assert codes_with(Instr(name, args)) == ["operand-count"]


def test_operands_are_found_by_name():
    a, b, c, d = (Instr("const") for _ in range(4))
    assert Instr("store", (a, b, c)).value is Instr("store", (c,)).value is c
    assert Instr("subgroup_shuffle", (a, b)).value is a
    swap = Instr("atomic_cas", (a, b, c, d), attr="offset")
    assert (swap.offset, swap.allowed, swap.value) == (a, b, d)
    assert not hasattr(Instr("load", (a, b)), "allowed")


def test_a_programs_settings_reach_its_code_and_its_key():
    b = lw.Builder("k", workgroup_size=256)
    b.barrier()
    b.store(b.buffer("x", lw.i32), b.global_id(), b.const(1, lw.i32))
    plain = b.finish()
    programs = plain, replace(plain, most_registers=64), replace(plain, bounds="guarded")
    checked, hinted, guarded = (cuda.emit(check(each), Facts.typical(each)) for each in programs)
    assert "__launch_bounds__(256)" in checked and "__launch_bounds__(256, 4)" in hinted  # Of 65,536 registers.
    assert "fault_record" in checked and "fault_record" not in guarded
    assert len({cache.key_of(stored.content(each)) for each in programs}) == 3
