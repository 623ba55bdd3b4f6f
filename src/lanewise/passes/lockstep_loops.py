"""Keep a workgroup in step through a loop in which its invocations take turns along an array.

    for i in range(first + local_id, stop, step):        for base in range(first, stop, step):
        ...                                                  if (i := base + local_id) < stop: ...
                                                             barrier

Where one core runs a workgroup's subgroups one after another, each would otherwise make its own sparse trip
through the whole array. In step, they make one dense trip.
"""

from __future__ import annotations

from lanewise.analysis.affine import linear_forms
from lanewise.analysis.facts import Facts
from lanewise.analysis.ranges import fits, value_ranges
from lanewise.ir import SUBGROUP_SIZE, Instr, Program, cooperates, walk
from lanewise.ir.instructions import ACCESSES, JUMPS, LOOPS, PURE
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.types import index

_MAX_SLOTS = 4
"""Each slot that the loop sets is then saved and restored in every iteration."""


def keep_loops_in_step(program: Program, facts: Facts) -> Program:
    """For a lowered program."""
    width, *others = program.workgroup_size
    if width <= SUBGROUP_SIZE or others != [1, 1] or not cooperates(program):
        return program
    loops = [instr for instr in program.body if instr.op == "for" and instr.dtype is index and _streams(instr)]
    return _Stepper(program, facts, loops).run() if loops else program


def _streams(loop: Instr) -> bool:
    """Whether a loop reads global memory, and has little state and no loop or jump of its own."""
    inside = list(walk(loop.blocks[0]))
    spaces = {(instr.op, instr.ref.space) for instr in inside if instr.op in ACCESSES}
    slots = {instr.slot for instr in inside if instr.op == "set"}.difference(inside)
    is_simple = not any(instr.op in JUMPS or instr.op in LOOPS for instr in inside)
    has_local = any(space == "local" for _, space in spaces)
    return is_simple and ("read", "global") in spaces and not has_local and len(slots) <= _MAX_SLOTS


class _Stepper(Rewriter):
    def __init__(self, program: Program, facts: Facts, loops: list[Instr]) -> None:
        super().__init__(program)
        self._forms, self._ranges = linear_forms(program), value_ranges(program, facts)
        self._common: set[Instr] = set()
        """The values that the whole workgroup has in common."""
        for instr in program.body:
            if instr.op in PURE and instr.op not in ("local_id", "lane_id") and self._common.issuperset(instr.args):
                self._common.add(instr)
        self._loops = {loop for loop in loops if self._takes_turns(*loop.args)}

    def _takes_turns(self, start: Instr, stop: Instr, step: Instr) -> bool:
        width, terms = self.workgroup_size[0], self._forms[start].terms
        own = [(term.op, term.attr, factor) for term, factor in terms.items() if term not in self._common]
        never_wraps = fits((self._ranges[start][0] - width, self._ranges[stop][1] + width), index)
        is_common = self._common.issuperset((stop, step))
        return own == [("local_id", 0, 1)] and is_common and never_wraps and self._ranges[step][0] >= 0

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        if instr not in self._loops:
            return self.copy(instr, args)
        (start, stop, step), me = args, self.position("local_id", 0)
        loop = self.control("for", self.op("sub", start, me), stop, step)
        with self.inside(loop.blocks[0]):
            counter = self.values[instr] = self.op("add", loop, me)
            guard = self.control("if", self.op("lt", counter, stop))
            with self.inside(guard.blocks[0]):
                self.visit(instr.blocks[0])
            self.emit("barrier")
        return loop
