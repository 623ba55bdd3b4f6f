"""The version of a program for the bulk of a large grid, in which a thread runs several invocations.

It has no slow path, because one scalar store would keep a binding from holding vectors. So the launch decides
its guards and bounds tests, and leaves the rest of the grid to the plain version.
"""

from __future__ import annotations

from typing import NamedTuple

from lanewise.analysis.facts import Facts
from lanewise.ir import Instr, Program, cooperates
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.types import bool_
from lanewise.passes.coarsen import Coarsening, coarsen_whole_runs
from lanewise.passes.coarsening_choice import choose_coarsening
from lanewise.passes.dead_code import remove_dead_code
from lanewise.passes.simplification import simplify

_WHEN_BELOW = {"in_range": True, "lt": True, "ge": False}


class WholeRuns(NamedTuple):
    program: Program
    coarsening: Coarsening
    limits: list[tuple[int, Instr]]
    """An axis, and an `extent` or a `param` below which the program takes `global_id` on that axis to be."""


def whole_runs(program: Program, facts: Facts) -> WholeRuns | None:
    """A lowered program's version for whole runs. None if it has no such version, or would gain nothing."""
    if cooperates(program):
        return None
    assumer = _Assumer(program)
    unguarded = remove_dead_code(simplify(assumer.run(), facts))
    coarsening = choose_coarsening(unguarded, facts)
    lockstep = coarsen_whole_runs(unguarded, facts, coarsening) if coarsening.lanes > 1 else None
    return None if lockstep is None else WholeRuns(lockstep, coarsening, assumer.limits)


class _Assumer(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.limits: list[tuple[int, Instr]] = []

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        if instr.op in _WHEN_BELOW and args[0].op == "global_id" and args[1].op in ("extent", "param"):
            self.limits.append((args[0].attr, args[1]))
            return self.const(_WHEN_BELOW[instr.op], bool_)
        return self.copy(instr, args)
