"""Compute an index that a loop steps from the number of trips so far.

    while ...:                  for trips in range(ENDLESS):
        ... x[j] ...                ... x[j0 - trips] ...
        j -= 1                      j = j0 - trips - 1

Lanes that leave at different times leave different values in the slot, so it varies. But those that are still in the
loop have all made as many trips. If they began together, they are at one element, or at neighbouring ones.
"""

from __future__ import annotations

from collections import Counter

from lanewise.analysis.control import ControlEffects
from lanewise.analysis.facts import Facts
from lanewise.analysis.lanes import across_run
from lanewise.ir import Instr, Program, walk
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.types import index
from lanewise.passes.addressing import in_offsets

ENDLESS = 1 << 62
"""More trips than any loop lives to make."""


def count_trips(program: Program, facts: Facts, width: int) -> Program:
    """For a lowered and simplified program. It gives the same object if there is nothing to do."""
    if not (loops := [instr for instr in walk(program.body) if instr.op == "loop"]):
        return program
    effects, addressing = ControlEffects(program.body), in_offsets(program)
    lanes = across_run(program, facts, width)
    stepped: dict[Instr, list[Instr]] = {}
    for loop in loops:
        if loop in lanes.divergent and all(jump.op == "break" for jump in effects.jumps[loop]):
            steps = [step for step in _steps(loop) if step.slot in effects.assigned[loop] and step.slot in addressing]
            if steps := [step for step in steps if lanes.stride(step.value.args[1]) == 0]:
                stepped[loop] = steps
    return _Counter(program, stepped).run() if stepped else program


def _steps(loop: Instr) -> list[Instr]:
    """Each `set` that is its slot's only one, and that moves it by the same amount on every trip."""
    inside = set(walk(loop.blocks[0]))
    sets = Counter(instr.slot for instr in inside if instr.op == "set")
    return [
        instr
        for instr in loop.blocks[0]
        if instr.op == "set" and sets[instr.slot] == 1 and instr.value.op in ("add", "sub")
        if (old := instr.value.args[0]).op == "get" and old.slot is instr.slot and old in inside
        if instr.value.args[1] not in inside
    ]


class _Counter(Rewriter):
    def __init__(self, program: Program, stepped: dict[Instr, list[Instr]]) -> None:
        super().__init__(program)
        self._stepped = stepped

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        if instr not in self._stepped:
            return self.copy(instr, args)
        firsts = {step: self.get(self.values[step.slot]) for step in self._stepped[instr]}
        trips = self.control("for", self.const(0), self.const(ENDLESS, index), self.const(1))
        with self.inside(trips.blocks[0]):
            for step, first in firsts.items():
                moved = self.op("mul", self.cast(trips, first.type), self.values[step.value.args[1]])
                self.set(self.values[step.slot], self.op(step.value.op, first, moved))
            self.visit(instr.blocks[0])
        return trips
