"""Which values of a lowered program go into the offsets and the tests of its accesses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from lanewise.analysis.reachability import reached
from lanewise.ir import Instr, Program, walk
from lanewise.ir.instructions import ACCESSES, PURE


def in_offsets(program: Program) -> set[Instr]:
    """The integers, counters and slots from which offsets are computed."""
    assigned: defaultdict[Instr, list[Instr]] = defaultdict(list)
    offsets: list[Instr] = []
    for instr in walk(program.body):
        if instr.op == "set":
            assigned[instr.slot].append(instr.value)
        elif instr.op in ACCESSES:
            offsets.append(instr.offset)

    def sources(value: Instr) -> list[Instr]:
        is_followed = value.type.is_integer and (value.op in PURE or value.op in ("get", "var"))
        return [*value.args, *assigned[value]] if is_followed else []

    return {value for value in reached(offsets, sources) if value.type.is_integer}


def parts_of_tests(tests: Iterable[Instr]) -> dict[Instr, None]:
    """These tests, and all that they join with `bit_and`."""
    return reached(tests, lambda test: test.args if test.op == "bit_and" else ())
