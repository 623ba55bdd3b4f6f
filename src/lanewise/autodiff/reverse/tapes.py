"""Loads that an adjoint needs, and can answer neither from the old arrays nor from variables.

Those are of shared memory, and of elements that the launch has written at many places. A recorder runs the kernel again
on copies of its arrays, and writes each such value on a tape. Both programs run one batch of the grid at a time, so
that the tapes need room only for that.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from lanewise.autodiff.marks import MARK
from lanewise.autodiff.reverse.interface import Interface, Role
from lanewise.ir import Instr, Program, walk
from lanewise.ir.instructions import LOADS, WRITERS
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.types import u32
from lanewise.passes.dead_code import needed_by, sliced


def replaying(
    program: Program, loads: Collection[Instr], interface: Interface, by_groups: bool
) -> tuple[Program, dict[Instr, Instr]]:
    """The kernel with those loads' values from the tapes, and the old instruction for each new one.

    The loads' gradients still go to their arrays.
    """
    taping = _Taping(program, loads, interface, by_groups, is_recording=False)
    return taping.run(), {new: old for old, new in taping.values.items()} | taping.origins


def recorder(program: Program, loads: Collection[Instr], interface: Interface, by_groups: bool) -> Program:
    """What does not fit the tapes is left out, so a first run finds how long they must be."""
    program = _Taping(program, loads, interface, by_groups, is_recording=True).run()
    instrs = list(walk(program.body))
    writes = [instr for instr in instrs if instr.op in WRITERS and instr.ref.space == "global"]
    roots = {instr for instr in writes if instr.ref not in interface.operands}
    roots.update(instr for instr in instrs if instr.op == "barrier")
    while True:
        loaded = {instr.ref for instr in needed_by(roots, program) if instr.op in LOADS}
        if not (more := {instr for instr in writes if instr.ref in loaded} - roots):
            return sliced(program, roots)
        roots |= more


class _Taping(Rewriter):
    def __init__(
        self, program: Program, loads: Collection[Instr], interface: Interface, by_groups: bool, is_recording: bool
    ) -> None:
        super().__init__(program)
        self._loads, self._interface, self._is_recording = loads, interface, is_recording
        unit, within = interface.rank(self, by_groups)
        first, end = (interface.number(self, Role("batch", k)) for k in range(2))
        self._is_in_batch = self.op("bit_and", self.op("ge", unit, first), self.op("lt", unit, end))
        self._column = self.op("add", self.op("sub", unit, first), within)
        self.origins: dict[Instr, Instr] = {}
        dtypes = dict.fromkeys(instr.type for instr in walk(program.body) if instr in loads)
        self._counters = {dtype: self.var(self.const(0)) for dtype in dtypes}

    def run(self) -> Program:
        with self.inside(self.control("if", self._is_in_batch).blocks[0]):
            self.visit(self.program.body)
            for counter in self._counters.values() if self._is_recording else ():
                longest = self._interface.array(Role("longest"), "longest", u32, 1)
                self.emit("atomic_max", self.const(0), self.cast(self.get(counter), u32), dtype=u32, ref=longest)
        return self.finish_like(self.program)

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        if instr.op == MARK and self._is_recording:
            return args[0]
        if instr not in self._loads:
            return self.copy(instr, args)
        loaded, dtype = self.append(replace(instr, args=args)), instr.type
        self.origins[loaded] = instr
        tape, row = self._interface.array(Role("tape", dtype), "tape", dtype, 2), self.get(self._counters[dtype])
        self.set(self._counters[dtype], self.op("add", row, self.const(1)))
        if self._is_recording:
            self.emit("store", row, self._column, loaded, attr="skip", ref=tape)
            return loaded
        value = self.emit("load", row, self._column, dtype=dtype, ref=tape)
        if not dtype.is_float:
            return value
        return self.emit(MARK, value, loaded, self.const(1, dtype.widened), dtype=dtype, attr=False)
