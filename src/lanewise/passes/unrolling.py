"""Write out the short loops whose counters are in indices, as over a stencil's or a particle's neighbours.

Each access then has an offset and a test of its own, which can be decided early, and a local array that only such
counters index can live in registers.
"""

from __future__ import annotations

from collections.abc import Mapping

from lanewise.analysis.control import ControlEffects
from lanewise.ir import Block, Instr, Program, walk
from lanewise.ir.instructions import COLLECTIVES, LOOPS
from lanewise.ir.rewrite import Rewriter
from lanewise.passes.addressing import in_offsets

_MAX_LENGTH = 700
"""Of all that a program's loops become, before it is simplified."""


def unroll_short_loops(program: Program) -> Program:
    """For a lowered program. It gives the same object if there is nothing to do."""
    addressing, jumps = in_offsets(program), ControlEffects(program.body).jumps
    chosen: set[Instr] = set()

    def length(block: Block) -> int | None:
        """Once it is written out, if it can be."""
        total = 0
        for instr in block:
            inner = [length(each) for each in instr.blocks]
            is_counted = instr.op == "for" and instr in addressing and not jumps[instr]
            counts = _counts(instr) if is_counted else None
            if None in inner or instr.op in COLLECTIVES or (instr.op in LOOPS and counts is None):
                return None
            total += 1 + (1 if counts is None else len(counts[: _MAX_LENGTH + 1])) * sum(each or 0 for each in inner)
        return total

    def choose(block: Block, room: int) -> int:
        for instr in block:
            if instr.op == "for" and (needed := length([instr])) is not None and needed <= room:
                chosen.update(inner for inner in walk([instr]) if inner.op == "for")
                room -= needed
            else:
                for inner in instr.blocks:
                    room = choose(inner, room)
        return room

    choose(program.body, _MAX_LENGTH)
    return unrolled(program, {loop: _counts(loop) for loop in chosen}) if chosen else program


def unrolled(program: Program, counts: Mapping[Instr, range | None]) -> Program:
    """The program with each of these loops written out, for these values of its counter."""
    return _Unroller(program, counts).run()


def _counts(loop: Instr) -> range | None:
    start, stop, step = bounds = [arg.constant for arg in loop.args]
    return None if None in bounds or not step else range(start, stop, step)


class _Unroller(Rewriter):
    def __init__(self, program: Program, counts: Mapping[Instr, range | None]) -> None:
        super().__init__(program)
        self._counts = counts

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr | None:
        if instr not in self._counts:
            return self.copy(instr, args)
        for count in self._counts[instr] or ():
            self.values[instr] = self.const(count, instr.type)
            self.visit(instr.blocks[0])
        return None
