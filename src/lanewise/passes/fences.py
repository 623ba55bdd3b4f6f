"""Order the plain accesses around atomics, in a kernel that may use an atomic as a flag or a lock.

    partial[group] = total
    if lw.atomic_add(finished, 0, 1) == lw.group_count() - 1:
        ... = partial[k]

That takes an atomic whose result is used, and an array that is both written and read. Other kernels pay nothing.
"""

from __future__ import annotations

from lanewise.ir import Instr, Program, walk
from lanewise.ir.instructions import ATOMICS, LOADS, STORES
from lanewise.ir.rewrite import Rewriter


def insert_fences(program: Program) -> Program:
    instrs = list(walk(program.body))
    if not (observed := {arg for instr in instrs for arg in instr.args if arg.op in ATOMICS}):
        return program
    read, written = ({instr.ref for instr in instrs if instr.op in ops} for ops in (LOADS, STORES))
    if all(array.space == "local" for array in read & written):
        return program
    return _Fencer(program, observed).run()


class _Fencer(Rewriter):
    def __init__(self, program: Program, observed: set[Instr]) -> None:
        super().__init__(program)
        self._observed, self._flags = observed, {atomic.ref for atomic in observed}

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        if instr.op not in ATOMICS or instr.ref not in self._flags:
            return self.copy(instr, args)
        self.emit("fence", attr=instr.ref.space)
        value = self.copy(instr, args)
        if instr in self._observed:
            self.emit("fence", attr=instr.ref.space)
        return value
