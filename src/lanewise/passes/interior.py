"""Give a kernel with many bounds tests and guards a version without them, behind one test that stands for all.

A stencil's interior is then straight-line code, in which all the loads are in flight together. `coarsen.py` does the
same for a thread that runs several invocations.
"""

from __future__ import annotations

from functools import reduce

from lanewise.analysis.facts import ALIGNMENT, Facts
from lanewise.analysis.lanes import across_run
from lanewise.ir import Instr, Program
from lanewise.ir.nodes import NOWHERE
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.types import bool_
from lanewise.passes.dead_code import remove_dead_code
from lanewise.passes.expectations import Expectations
from lanewise.passes.simplification import simplify

_FEWEST_TESTS = 12
"""Fewer are not worth compiling the body twice."""


def version_interior(program: Program, facts: Facts) -> Program:
    """For a lowered program that does not cooperate."""
    expected = Expectations(program, across_run(program, facts, ALIGNMENT))
    if len(expected.tests) < _FEWEST_TESTS:
        return program
    return remove_dead_code(simplify(_Versions(program, expected).run(), facts))


class _Versions(Rewriter):
    def __init__(self, program: Program, expected: Expectations) -> None:
        super().__init__(program)
        self._expected, self._outcomes = expected, dict[Instr, bool]()

    def run(self) -> Program:
        tests = self._expected.tests
        self.visit(self._expected.code_for(tests))
        self.site = NOWHERE
        hold = (
            self.values[test] if is_true else self.op("logical_not", self.values[test])
            for test, is_true in tests.items()
        )
        branch = self.control("if", reduce(lambda a, b: self.op("bit_and", a, b), hold))
        for block, outcomes in zip(branch.blocks, (self._expected.outcomes, {}), strict=True):
            self.values, self._outcomes = {}, outcomes
            with self.inside(block):
                self.visit(self.program.body)
        return self.finish_like(self.program)

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        return self.const(self._outcomes[instr], bool_) if instr in self._outcomes else self.copy(instr, args)
