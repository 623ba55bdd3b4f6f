"""Make one thread do the work of several invocations, so that it moves more bytes with each instruction.

    if every invocation of the run is inside the grid, and passes its bounds tests and guards:
        the body in lockstep, without those tests
    else:
        for each invocation inside the grid: the body

Invocations that do not cooperate have no order between them, so any interleaving is right.
"""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

from lanewise.analysis.facts import Facts
from lanewise.analysis.lanes import across_run
from lanewise.analysis.ranges import fits, value_ranges
from lanewise.ir import SUBGROUP_SIZE, Block, Instr, Parameter, Program
from lanewise.ir.instructions import JUMPS, PURE
from lanewise.ir.nodes import NOWHERE, ROLLED
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.types import bool_
from lanewise.passes.dead_code import remove_dead_code
from lanewise.passes.expectations import Expectations
from lanewise.passes.simplification import simplify

COARSE = Parameter("coarse", bool_)
"""What the launch must supply beside the program's parameters. If it is false, a thread is one invocation."""


class Coarsening(NamedTuple):
    """A thread runs `width` neighbours along axis 0, `repeat` times. Both are powers of two.

    Between its repeats lie those of a subgroup's other threads, so that each access of a subgroup is dense.
    """

    width: int = 1
    repeat: int = 1

    @property
    def lanes(self) -> int:
        return self.width * self.repeat

    @property
    def span(self) -> int:
        """The size of the aligned stretch of invocations in which a thread's all lie."""
        return self.width if self.repeat == 1 else SUBGROUP_SIZE * self.lanes

    @property
    def offsets(self) -> list[int]:
        """How far each of a thread's invocations is from its first."""
        return [r * SUBGROUP_SIZE * self.width + k for r in range(self.repeat) for k in range(self.width)]


def coarsen(program: Program, facts: Facts, coarsening: Coarsening) -> Program:
    """Coarsen a lowered program that does not cooperate and has no local arrays.

    In the result, `global_id(0)` is a thread's first invocation, which must be inside the grid.
    """
    if coarsening.lanes == 1:
        return program
    result = remove_dead_code(simplify(_Coarsener(program, facts, coarsening).run(), facts))
    if result.body and result.body[-1].op == "if":
        for instr in result.body[-1].blocks[1]:
            if instr.op == "for":
                instr.attr = ROLLED
    return result


def coarsen_whole_runs(program: Program, facts: Facts, coarsening: Coarsening) -> Program | None:
    """The body in lockstep alone, for a launch of whole runs. None if it has tests that a run may fail."""
    lockstep = _Coarsener(program, facts, coarsening).run_whole()
    return lockstep and remove_dead_code(simplify(lockstep, facts))


class _Coarsener(Rewriter):
    """`values` is that of the invocation being written, and `_id` its position on axis 0."""

    def __init__(self, program: Program, facts: Facts, coarsening: Coarsening) -> None:
        super().__init__(program)
        self._coarsening, self._offsets = coarsening, coarsening.offsets
        self._lanes = across_run(program, facts, coarsening.span)
        self._ranges = value_ranges(program, facts)
        self._expected = Expectations(program, self._lanes)
        self._lane_values: list[dict[Instr, Instr]] = [{} for _ in self._offsets]
        self._id = self._first = self.position("global_id", 0)
        self._coarse = self.emit("param", dtype=bool_, ref=COARSE)

    def run(self) -> Program:
        branch = self.control("if", self._is_whole())
        with self.inside(branch.blocks[0]):
            self._all_lanes()
        with self.inside(branch.blocks[1]):
            self._one_by_one()
        return self.finish_like(self.program)

    def run_whole(self) -> Program | None:
        if self._expected.tests:
            return None
        self._all_lanes()
        return self.finish_like(self.program)

    def _all_lanes(self) -> None:
        # The mask changes nothing here. It shows later passes the alignment.
        self._id = self.op("bit_and", self._first, self.const(-self._coarsening.width))
        self._lockstep(self.program.body)

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        return self._id if instr.op == "global_id" and instr.attr == 0 else self.copy(instr, args)

    def _plus(self, value: Instr, constant: int) -> Instr:
        return self.op("add", value, self.const(constant, value.type))

    def _is_whole(self) -> Instr:
        self.visit(self._expected.code_for(self._expected.tests))
        self.site = NOWHERE
        inside = self.op("lt", self._plus(self._first, self._offsets[-1]), self.position("grid", 0))
        tests = [self._coarse, inside]
        for test, outcome in self._expected.tests.items():
            tests += self._holds_in_every_lane(test, outcome)
        return reduce(lambda a, b: self.op("bit_and", a, b), dict.fromkeys(tests))

    def _holds_in_every_lane(self, test: Instr, outcome: bool) -> list[Instr]:
        def as_expected(value: Instr) -> Instr:
            return value if outcome else self.op("logical_not", value)

        if self._lanes.stride(test) == 0:
            return [as_expected(self.values[test])]
        side = 0 if self._lanes.stride(test.args[0]) else 1
        moving, limit = test.args[side], self.values[test.args[1 - side]]
        reach = (self._lanes.stride(moving) or 0) * self._offsets[-1]
        ends = [self.values[moving], self._plus(self.values[moving], reach)]
        least, greatest = ends if reach > 0 else ends[::-1]
        if test.op in ("eq", "ne"):
            count = self.const(abs(reach) + 1, moving.type)
            return [self.op("logical_not", self.op("in_range", self.op("sub", limit, least), count))]
        low, high = self._ranges[moving]
        may_wrap = not fits((low + min(reach, 0), high + max(reach, 0)), moving.type)
        if test.op == "in_range" and low >= 0 and not may_wrap:
            ends = [greatest]
        tests = [as_expected(self.op(test.op, *((limit, end) if side else (end, limit)))) for end in ends]
        return [*tests, self.op("le", least, greatest)] if may_wrap else tests

    def _lockstep(self, block: Block) -> None:
        writes: list[Instr] = []
        for instr in block:
            # Each invocation's writes to one array stay together, so that they can be merged.
            if writes and instr.op not in PURE and (instr.op, instr.ref) != ("write", writes[0].ref):
                self._in_each_lane(*writes)
                writes = []
            self.site = instr.site
            stride = self._lanes.stride(instr)
            if (outcome := self._expected.outcomes.get(instr)) is not None:
                self._share(instr, self.const(outcome, bool_))
            elif (arm := self._expected.arm(instr)) is not None:
                self._lockstep(arm)
            elif instr.blocks and instr not in self._lanes.divergent:
                control = self.control(instr.op, *(self._lane_values[0][arg] for arg in instr.args))
                self._share(instr, control)
                for old, new in zip(instr.blocks, control.blocks, strict=True):
                    with self.inside(new):
                        self._lockstep(old)
            elif instr.op in JUMPS:
                self.emit(instr.op)
            elif stride and instr.dtype is not None and instr.dtype.is_narrow:
                self._in_each_lane(instr)  # The IR has no arithmetic in which to step a narrow value.
            elif stride is not None and (instr.op in PURE or instr.op == "read"):
                self.values = self._lane_values[0]
                self.visit([instr])
                self._share(instr, self.values[instr], stride)
            elif instr.op == "write":
                writes.append(instr)
            else:
                self._in_each_lane(instr)
        self._in_each_lane(*writes)

    def _share(self, instr: Instr, first: Instr, stride: int = 0) -> None:
        for values, offset in zip(self._lane_values, self._offsets, strict=True):
            values[instr] = self._plus(first, stride * offset) if stride * offset else first

    def _in_each_lane(self, *instrs: Instr) -> None:
        first = self._id
        for self.values, offset in zip(self._lane_values, self._offsets, strict=True):  # noqa: B020
            self._id = self._plus(first, offset) if any(instr.blocks for instr in instrs) else first
            self.visit(list(instrs))
        self._id = first

    def _one_by_one(self) -> None:
        self.site, self.values = NOWHERE, {}
        (width, repeat), one = self._coarsening, self.const(1)
        count = self.op("select", self._coarse, self.const(width * repeat), one)
        offset = lane = self.control("for", self.const(0), count, one)
        with self.inside(lane.blocks[0]):
            if repeat > 1:
                apart = self.op("mul", self.op("bit_and", lane, self.const(-width)), self.const(SUBGROUP_SIZE))
                offset = self.op("add", apart, self.op("bit_and", lane, self.const(width - 1)))
            self._id = self.op("add", self._first, offset)
            guard = self.control("if", self.op("lt", self._id, self.position("grid", 0)))
            with self.inside(guard.blocks[0]):
                self.visit(self.program.body)
