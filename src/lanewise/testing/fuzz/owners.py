"""Puts to the test each proof that an updated element has one owner.

A wrong proof loses an update only when two invocations meet, which few runs show. The race detector needs no luck.
"""

from __future__ import annotations

from lanewise.analysis.facts import Facts
from lanewise.backends.debug.barriers import mark_promised
from lanewise.backends.debug.memory import CheckedMemory
from lanewise.backends.interface import Executable, Grid
from lanewise.backends.reference import ReferenceExecutable
from lanewise.ir import Instr, Program, walk
from lanewise.ir.instructions import UPDATES
from lanewise.ir.nodes import ACCESS_MODES, index_count, is_flat
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.types import bool_
from lanewise.passes.ownership import Ownership
from lanewise.passes.simplification import simplify


def audited(program: Program, facts: Facts, grid: Grid) -> Executable:
    """The program on the debug backend, with a plain load and store beside each update that would become plain."""
    program = _Claims(simplify(program, facts), facts).run()
    for instr in walk(program.body):
        if instr.op == "grid":  # The interpreter does not know the lowered language.
            instr.op, instr.attr = "const", grid[instr.attr]
    return ReferenceExecutable(mark_promised(program), CheckedMemory)


class _Claims(Rewriter):
    def __init__(self, program: Program, facts: Facts) -> None:
        super().__init__(program)
        ownership = Ownership(program, facts, self)
        updated = dict.fromkeys(instr.ref for instr in walk(program.body) if instr.op in UPDATES)
        self._is_own = {array: ownership.test(array) for array in updated}

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr | None:
        if instr.op in UPDATES:
            is_own, indices = self._is_own[instr.ref], args[: index_count(instr)]
            condition = is_own if isinstance(is_own, Instr) else self.const(is_own, bool_)
            with self.inside(self.control("if", condition).blocks[0]):
                mode = ACCESS_MODES[is_flat(instr), True]
                old = self.emit("load", *indices, dtype=instr.ref.dtype, attr=mode, ref=instr.ref)
                self.emit("store", *indices, old, attr=mode, ref=instr.ref)
        return self.copy(instr, args)
