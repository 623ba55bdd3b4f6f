"""Take the bounds tests out of inner loops, by making them once for the whole loop.

    if the tests pass in the first iteration and in the last:
        the loop without them
    else:
        the loop as it was

That covers a test that is the same in each iteration, and one of the counter plus something that is.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

from lanewise.analysis.facts import Facts
from lanewise.analysis.ranges import fits, value_ranges
from lanewise.ir import Instr, Program, walk
from lanewise.ir.instructions import COLLECTIVES, JUMPS, LOOPS, PREDICATED, PURE
from lanewise.ir.nodes import UNROLLED, with_allowed
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.types import bool_
from lanewise.passes.addressing import parts_of_tests
from lanewise.passes.dead_code import remove_dead_code
from lanewise.passes.simplification import simplify

_MAX_LENGTH = 300
_UNCOPIED = LOOPS | JUMPS | COLLECTIVES
"""A loop that jumps may never reach the end that is tested. Neighbours in different copies could not cooperate."""


def version_loops(program: Program, facts: Facts) -> Program:
    """For a lowered program."""
    if not any(map(_is_candidate, walk(program.body))):
        return program
    return remove_dead_code(simplify(_Versioner(program, facts).run(), facts))


def _is_candidate(loop: Instr) -> bool:
    if loop.op != "for" or loop.attr == UNROLLED:
        return False
    inside = list(walk(loop.blocks[0]))
    is_simple = len(inside) <= _MAX_LENGTH and not any(instr.op in _UNCOPIED for instr in inside)
    return is_simple and any(_tests_of(loop))


def _tests_of(loop: Instr) -> Iterator[Instr]:
    """The parts of the bounds tests that every iteration makes."""
    tests = (instr.allowed for instr in reversed(loop.blocks[0]) if instr.op in PREDICATED)
    return (test for test in parts_of_tests(tests) if test.op == "in_range")


class _Versioner(Rewriter):
    def __init__(self, program: Program, facts: Facts) -> None:
        super().__init__(program)
        self._ranges = value_ranges(program, facts)
        self._passed: set[Instr] = set()

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        if instr.op in PREDICATED and self._passed:
            return self.copy(instr, with_allowed(instr, args, self._residue(instr.allowed)))
        if not _is_candidate(instr) or not (tests := self._hoistable(instr)):
            return self.copy(instr, args)
        branch = self.control("if", self._pass_throughout(instr, tests))
        for arm, passed in zip(branch.blocks, (tests, []), strict=True):
            self._passed = set(passed)
            with self.inside(arm):
                self.copy(instr, args)
        return branch

    def _hoistable(self, loop: Instr) -> list[Instr]:
        # The counter's last value is taken to be one short of the stop, so its range must allow for that.
        _, (_, most_stop), (least_step, _) = (self._ranges[arg] for arg in loop.args)
        changing, rising = {loop}, {loop} if least_step > 0 and self._ranges[loop][1] >= most_stop - 1 else set()
        for instr in loop.blocks[0]:
            if instr.op in PURE and changing.isdisjoint(instr.args):
                continue
            changing.add(instr)
            if self._keeps_order(instr) and all(arg in rising or arg not in changing for arg in instr.args):
                rising.add(instr)
        return [
            test
            for test in _tests_of(loop)
            if test not in changing or (test.args[0] in rising and test.args[1] not in changing)
        ]

    def _keeps_order(self, instr: Instr) -> bool:
        """Whether this is a sum or a cast that never wraps."""
        if instr.op not in ("add", "cast") or not all(value.type.is_integer for value in (instr, *instr.args)):
            return False
        lows, highs = zip(*(self._ranges[arg] for arg in instr.args), strict=True)
        return fits((sum(lows), sum(highs)), instr.type)

    def _pass_throughout(self, loop: Instr, tests: list[Instr]) -> Instr:
        """Whether `tests` pass in every iteration. Either answer will do for a loop that runs nothing."""
        needed = set(tests)
        for instr in reversed(loop.blocks[0]):
            if instr in needed:
                needed.update(instr.args)
        start, stop = self.values[loop.start], self.values[loop.stop]
        results = []
        for counter in (start, self.op("sub", stop, self.const(1, loop.type))):
            self.values[loop] = counter
            self.visit([instr for instr in loop.blocks[0] if instr in needed])
            results += [self.values[test] for test in tests]
        self.site = loop.site
        return reduce(lambda a, b: self.op("bit_and", a, b), results)

    def _residue(self, test: Instr, depth: int = 8) -> Instr:
        if test in self._passed:
            return self.const(True, bool_)
        if test.op == "bit_and" and depth:
            return self.op("bit_and", *(self._residue(arg, depth - 1) for arg in test.args))
        return self.values[test]
