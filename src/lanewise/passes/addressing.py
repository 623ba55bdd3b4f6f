"""Which values of a lowered program go into the offsets of its accesses."""

from __future__ import annotations

from collections import defaultdict

from lanewise.ir import Instr, Program, walk
from lanewise.ir.instructions import ACCESSES, PURE


def in_offsets(program: Program) -> set[Instr]:
    """The integers, counters and slots from which offsets are computed."""
    assigned: defaultdict[Instr, list[Instr]] = defaultdict(list)
    pending: list[Instr] = []
    for instr in walk(program.body):
        if instr.op == "set":
            assigned[instr.slot].append(instr.value)
        elif instr.op in ACCESSES:
            pending.append(instr.offset)
    found: set[Instr] = set()
    while pending:
        if (value := pending.pop()) not in found and value.type.is_integer:
            found.add(value)
            if value.op in PURE or value.op in ("get", "var"):
                pending += [*value.args, *assigned[value]]
    return found
