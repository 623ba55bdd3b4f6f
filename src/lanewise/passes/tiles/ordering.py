"""The barriers that order a tile's load or store with the workgroup's other accesses, where that could matter."""

from __future__ import annotations

from lanewise.analysis.facts import Facts
from lanewise.ir import Buffer, Instr, Program, walk
from lanewise.ir.instructions import LOOPS, READERS, WRITERS
from lanewise.ir.rewrite import Rewriter


def may_alias(a: Buffer, b: Buffer, program: Program, facts: Facts) -> bool:
    """In a template, two arguments share an element only where one invocation reads it and then replaces it."""
    return a is b or (a.space == b.space == "global" and not facts.disjoint and program.bounds != "proven")


def changing_arrays(program: Program, facts: Facts) -> set[Buffer]:
    written = {instr.ref for instr in walk(program.body) if instr.op in WRITERS}
    unwritten = {a for a in program.buffers if not any(may_alias(a, b, program, facts) for b in written)}
    return {*program.buffers, *program.arrays} - unwritten


def order_accesses(program: Program, facts: Facts) -> Program:
    return _Orderer(program, facts).run()


class _Orderer(Rewriter):
    def __init__(self, program: Program, facts: Facts) -> None:
        super().__init__(program)
        self._facts = facts
        instrs = list(walk(program.body))
        self._accesses = [instr for instr in instrs if instr.op in READERS or instr.op in WRITERS]
        loops = (instr for instr in instrs if instr.op in LOOPS and program.bounds == "checked")
        self._repeated = {instr for loop in loops for instr in walk(loop.blocks[0])}
        """In a user's loop. The library's kernels store each element once."""

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        if instr.op not in ("tile_load", "tile_store", "tile_map"):
            return self.copy(instr, args)
        own = [each for each in walk([instr]) if each.ref is not None and each.op in READERS | WRITERS]
        meets_another = any(self._conflict(a, b) for a in own for b in self._accesses if a is not b)
        if meets_another or (instr.op == "tile_store" and instr in self._repeated):
            self._barrier()
        copy = self.copy(instr, args)
        if meets_another:
            self._barrier()
        return copy

    def _conflict(self, a: Instr, b: Instr) -> bool:
        writes = a.op in WRITERS or b.op in WRITERS
        return writes and a.ref.space != "local" and may_alias(a.ref, b.ref, self.program, self._facts)

    def _barrier(self) -> None:
        if not self.block or self.block[-1].op != "barrier":
            self.emit("barrier")
