"""Make each `require` note its failure in variables, which the invocation reports at its end.

A GPU cannot stop at a failure: a branch at each access would keep loads from overlapping, and the rest of the
workgroup may be waiting at a barrier. So the invocation carries on with zeros, and only leaves the loops that might
then never end. The last thing in the result is a `report`, for `faults.decode`.
"""

from __future__ import annotations

from functools import reduce

from lanewise.analysis.control import ControlEffects, ends_in_jump
from lanewise.analysis.facts import Facts
from lanewise.analysis.lanes import steered_by_memory
from lanewise.analysis.ranges import fits, value_ranges
from lanewise.ir import Block, Buffer, Instr, Program, walk
from lanewise.ir.instructions import COLLECTIVES, JUMPS, LOOPS
from lanewise.ir.nodes import NOWHERE
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.types import bool_, i32, i64, index, u32

_MOST_PENDING = 8
"""So many tests share one branch. More would keep their indices in registers for too long."""


def has_requires(block: Block) -> bool:
    return any(instr.op == "require" for instr in walk(block))


def record_faults(program: Program, facts: Facts, index_bits: int = 64) -> Program:
    """For a lowered program."""
    return _Recorder(program, facts, index_bits).run() if has_requires(program.body) else program


class _Recorder(Rewriter):
    def __init__(self, program: Program, facts: Facts, index_bits: int) -> None:
        super().__init__(program)
        self._jumps, self._steered = ControlEffects(program.body).jumps, steered_by_memory(program)
        ranges = value_ranges(program, facts)
        rows = [instr.args[2:] for instr in walk(program.body) if instr.op == "require"]
        is_narrow = all(fits(ranges[x], i32) or (x.dtype is index and index_bits == 32) for row in rows for x in row)
        self._number = self.var(self.const(0, i32), "fault")
        zero = self.const(0, i32 if is_narrow else i64)
        self._values = [self.var(zero, "fault_index") for _ in range(max(map(len, rows)))]
        self._pending: list[Instr] = []
        self._may_have_failed = False
        self._vote: Buffer | None = None

    def run(self) -> Program:
        self.visit(self.program.body)
        self.site = NOWHERE
        with self.inside(self.control("if", self._has_failed()).blocks[0]):
            grid = [self.position("grid", axis) for axis in range(3)]
            extents = [self.extent(buffer, axis) for buffer in self.program.buffers for axis in range(buffer.ndim)]
            self.emit("report", self.get(self._number), *grid, *extents, *map(self.get, self._values))
        if self._vote is not None:
            rest, self.block = self.block, []
            self._write_vote(0)
            self.emit("barrier")
            self.block += rest
        return self.finish_like(self.program)

    def visit(self, block: Block) -> None:
        super().visit(block)
        self._flush()

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr | None:
        if instr.op == "require":
            self._pending.append(instr)
            if len(self._pending) == _MOST_PENDING:
                self._flush()
            return None
        if instr.blocks or instr.op in JUMPS or instr.op == "record":
            self._flush()
        if instr.op == "record":  # After a failure, its values are not real.
            with self.inside(self.control("if", self.op("logical_not", self._has_failed())).blocks[0]):
                return self.copy(instr, args)
        return self._loop(instr, args) if instr.op in LOOPS else self.copy(instr, args)

    def _has_failed(self) -> Instr:
        return self.op("ne", self.get(self._number), self.const(0, i32))

    def _flush(self) -> None:
        """Note the first of the pending tests that failed, unless an earlier one did."""
        pending, self._pending = self._pending, []
        if not pending:
            return
        self._may_have_failed = True
        passed = reduce(lambda a, b: self.op("bit_and", a, b), (self.values[each.allowed] for each in pending))
        is_first = self.op("logical_not", self.op("bit_or", passed, self._has_failed()))
        with self.inside(self.control("if", is_first).blocks[0]):
            noted: dict[Instr, Instr] = {}
            for each in reversed(pending):
                number, allowed, *values = (self.values[arg] for arg in each.args)
                for slot, value in zip((self._number, *self._values), (number, *values), strict=False):
                    value = self.cast(value, slot.type)
                    noted[slot] = self.op("select", allowed, noted[slot], value) if slot in noted else value
            for slot, value in noted.items():
                self.set(slot, value)

    def _loop(self, loop: Instr, args: tuple[Instr, ...]) -> Instr:
        (body,), jumps = loop.blocks, {jump.op for jump in self._jumps[loop]}
        may_fail = has_requires(body)
        self._may_have_failed |= may_fail
        runs_once = ends_in_jump(body) and "continue" not in jumps
        is_open_ended = self._may_have_failed and not runs_once and (loop.op == "loop" or "break" in jumps)
        is_joint = any(instr.op in COLLECTIVES for instr in walk(body))
        block = self.block
        if is_open_ended and not is_joint and not may_fail and loop in self._steered:
            block = self.control("if", self.op("logical_not", self._has_failed())).blocks[0]
        with self.inside(block):
            copy = self.values[loop] = self.control_like(loop, args)
        with self.inside(copy.blocks[0]):
            if is_open_ended and (loop in self._steered if is_joint else may_fail):
                with self.inside(self.control("if", self._any_failed() if is_joint else self._has_failed()).blocks[0]):
                    self.emit("break")
            self.visit(body)
        return copy

    def _any_failed(self) -> Instr:
        """Whether any invocation of the workgroup has failed, since all of them must leave a loop together."""
        if self._vote is None:
            self._vote = Buffer("fault_vote", u32, 1, "read_write", "shared", (1,))
            self.arrays.append(self._vote)
        with self.inside(self.control("if", self._has_failed()).blocks[0]):
            self._write_vote(1)
        self.emit("barrier")
        vote = self.emit("read", self.const(0), self.const(True, bool_), self.const(0, u32), dtype=u32, ref=self._vote)
        self.emit("barrier")
        return self.op("ne", vote, self.const(0, u32))

    def _write_vote(self, vote: int) -> None:
        self.emit("write", self.const(0), self.const(True, bool_), self.const(vote, u32), ref=self._vote)
