"""Express every position through the few that a backend supplies.

A program that cooperates keeps `local_id`, `lane_id` and `group_id`. Any other keeps `global_id` alone, which
frees the backend to group its invocations as it likes.
"""

from __future__ import annotations

from lanewise.analysis.facts import Facts
from lanewise.ir import SUBGROUP_SIZE, Emitter, Instr, Program, cooperates, walk
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.types import u32, u64
from lanewise.passes.division import divide


def lower_positions(program: Program, facts: Facts) -> Program:
    derived = {"global_id"} if cooperates(program) else {"local_id", "group_id", "lane_id"}
    derived.add("group_count")
    if not any(instr.op in derived for instr in walk(program.body)):
        return program
    return _Positions(program, facts, derived).run()


def flat_local_id(emitter: Emitter) -> Instr:
    """The invocation's number within its workgroup, axis 0 fastest."""
    number, scale = emitter.position("local_id", 0), emitter.workgroup_size[0]
    for axis, size in enumerate(emitter.workgroup_size[1:], start=1):
        if size > 1:
            part = emitter.op("mul", emitter.position("local_id", axis), emitter.const(scale))
            number, scale = emitter.op("add", number, part), scale * size
    return number


class _Positions(Rewriter):
    def __init__(self, program: Program, facts: Facts, derived: set[str]) -> None:
        super().__init__(program)
        self._derived = derived
        self._unsigned = u32 if facts.small else u64

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        return self.position(instr.op, instr.attr) if instr.op in self._derived else self.copy(instr, args)

    def position(self, op: str, axis: int | None = None) -> Instr:
        if op not in self._derived:
            return super().position(op, axis)
        if axis is None:
            whole_subgroups = self.workgroup_size[0] % SUBGROUP_SIZE == 0
            number = self.position("global_id", 0) if whole_subgroups else flat_local_id(self)
            return self.op("bit_and", number, self.const(SUBGROUP_SIZE - 1))
        size = self.const(self.workgroup_size[axis])
        if op == "global_id":
            first = self.op("mul", self.position("group_id", axis), size)
            return self.op("add", first, self.position("local_id", axis))
        if op == "group_count":
            last = self.op("sub", self.position("grid", axis), self.const(1))
            return self.op("add", divide(self, "floor_div", last, size, self._unsigned), self.const(1))
        part = "mod" if op == "local_id" else "floor_div"
        return divide(self, part, self.position("global_id", axis), size, self._unsigned)
