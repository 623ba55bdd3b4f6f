"""Finds the scattered atomic additions that one loop over the lanes can make, as in a particle's deposit.

Lanes that meet at an element wait for each other, and meanwhile their other additions can go on. Two additions to
neighbouring elements become one of a short vector.
"""

from __future__ import annotations

from typing import NamedTuple

from lanewise.analysis.affine import linear_forms
from lanewise.analysis.facts import Facts
from lanewise.analysis.lanes import Lanes
from lanewise.ir import Block, Instr, Program, walk
from lanewise.ir.instructions import PURE

_LONGEST_BATCH = 8


class Addition(NamedTuple):
    """The part of a batch that an atomic completes."""

    atomics: tuple[Instr, ...]
    """To consecutive elements. There are none for the first of a pair."""
    ends_batch: bool = False


def batched_additions(program: Program, facts: Facts, lanes: Lanes) -> dict[Instr, Addition]:
    instrs = list(walk(program.body))
    chosen = {instr for instr in instrs if instr.op == "atomic_add" and lanes.stride(instr.offset) is None}
    chosen = {instr for instr in chosen if instr.allowed.constant is True and instr.type.bits >= 32}
    if len(chosen) < 2:
        return {}
    chosen.difference_update(arg for instr in instrs for arg in instr.args)
    forms, found = linear_forms(program), {}

    def is_next(first: Instr, second: Instr) -> bool:
        a, b = forms[first.offset], forms[second.offset]
        return first.ref is second.ref and a.terms == b.terms and b.constant - a.constant == 1

    blocks = program.body, *(block for instr in instrs for block in instr.blocks)
    for batch in (batch for block in blocks for batch in _batches(block, chosen, facts)):
        single = None
        for instr in batch:
            if single and is_next(single, instr):
                found[single], atomics, single = Addition(()), (single, instr), None
                found[instr] = Addition(atomics, instr is batch[-1])
            else:
                found[instr], single = Addition((instr,), instr is batch[-1]), instr
    return found


def _batches(block: Block, chosen: set[Instr], facts: Facts) -> list[Block]:
    """Group the chosen additions, so that nothing inside a group could tell that its earlier ones are put off."""
    batches: list[Block] = [[]]
    for instr in block:
        if instr in chosen:
            if len(last := batches[-1]) == _LONGEST_BATCH or (last and last[0].ref.space != instr.ref.space):
                batches.append([])
            batches[-1].append(instr)
        # What a launch has written is unspecified once a `require` fails.
        elif batches[-1] and instr.op not in PURE and instr.op != "require":
            if not (instr.op == "read" and instr.ref.access == "read" and facts.disjoint):
                batches.append([])
    return [batch for batch in batches if len(batch) > 1]
