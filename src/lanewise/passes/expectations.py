"""Find the bounds tests and guards that one early test can decide for a whole run of invocations."""

from __future__ import annotations

from collections.abc import Iterable

from lanewise.analysis.lanes import Lanes
from lanewise.ir import Block, Instr, Program, walk
from lanewise.ir.instructions import ACCESSES, PREDICATED, PURE
from lanewise.passes.identities import OPPOSITES

_MAX_DEPTH = 8
_FEW_INVOCATIONS = 1024
"""A test such as `i < 5` holds for so few that no run is expected to pass it."""


def count_accesses(block: Block) -> int:
    return sum(instr.op in ACCESSES for instr in walk(block))


class Expectations:
    """The outcomes that nearly every run has in all of its lanes."""

    def __init__(self, program: Program, lanes: Lanes) -> None:
        self.outcomes: dict[Instr, bool] = {}
        self.tests: dict[Instr, bool] = {}
        """Those that imply the rest. Each is uniform, or compares a strided value with a uniform one."""
        self.early: set[Instr] = set()
        """The values that can be computed before anything else, as they depend on no memory and no slot."""
        self._program, self._lanes = program, lanes
        self._positional: set[Instr] = set()
        for instr in walk(program.body):
            if instr.op in PURE and self.early.issuperset(instr.args):
                self.early.add(instr)
                if instr.op == "global_id" or not self._positional.isdisjoint(instr.args):
                    self._positional.add(instr)
        self._scan(program.body)

    def arm(self, instr: Instr) -> Block | None:
        """The arm that an `if` is expected to take."""
        outcome = self.outcomes.get(instr.condition) if instr.op == "if" else None
        return None if outcome is None else instr.blocks[not outcome]

    def code_for(self, values: Iterable[Instr]) -> Block:
        """The instructions that compute some early values."""
        needed, instrs = set(values), list(walk(self._program.body))
        for instr in reversed(instrs):
            if instr in needed:
                needed.update(instr.args)
        return [instr for instr in instrs if instr in needed]

    def _scan(self, block: Block) -> None:
        for instr in block:
            if instr.op in PREDICATED:
                self._expect(instr.allowed, True)
            elif instr.op == "if":
                first, second = map(count_accesses, instr.blocks)
                # A test of arguments alone is a choice between two kernels, and no guard.
                if first != second and instr.condition in self._positional:
                    self._expect(instr.condition, first > second)
                self._scan(self.arm(instr) or [])

    def _expect(self, test: Instr, outcome: bool, depth: int = _MAX_DEPTH) -> bool:
        """Expect as much of this outcome as can be tested early, and say whether that is all of it."""
        if test in self.outcomes:
            return self.outcomes[test] == outcome
        if depth and test.op in ("logical_not", "bit_and" if outcome else "bit_or"):
            wanted = outcome != (test.op == "logical_not")
            parts = [self._expect(arg, wanted, depth - 1) for arg in test.args]
            if not all(parts):
                return False
        elif test.op != "const" and self._is_decided_by_ends(test, outcome):
            self.tests[test] = outcome
        else:
            return False
        self.outcomes[test] = outcome
        return True

    def _is_decided_by_ends(self, test: Instr, outcome: bool) -> bool:
        if test not in self.early:
            return False
        if test.op not in (*OPPOSITES, "in_range") or not test.args[0].type.is_integer:
            return self._lanes.stride(test) == 0
        left, right = map(self._lanes.stride, test.args)
        if left is None or right is None or (left and right) or abs(left + right) >= 1 << 16:
            return False
        if test.op == "in_range":
            return outcome and not right
        op = test.op if outcome else OPPOSITES[test.op]
        if op == "eq":
            return False
        if op != "ne" and left != right:
            lesser, greater = test.args if op in ("lt", "le") else test.args[::-1]
            rises = (self._lanes.stride(lesser) or 0) > 0
            return not (rises and greater.op == "const" and greater.constant < _FEW_INVOCATIONS)
        return True
