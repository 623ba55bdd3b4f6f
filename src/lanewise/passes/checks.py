"""Give each access that must report an index outside its array a `require`, which no later pass moves or drops.

The access itself keeps its own test, so it can still be merged, moved or found to be dead.
"""

from __future__ import annotations

from functools import reduce

from lanewise.ir import Instr, Program, walk
from lanewise.ir.instructions import ACCESSES, CHECKS
from lanewise.ir.nodes import index_count, is_flat, may_be_outside
from lanewise.ir.rewrite import Rewriter
from lanewise.passes.dead_code import remove_dead_code


def insert_checks(program: Program) -> Program:
    """For a validated program, whose instructions the errors name by their numbers."""
    numbers = {instr: number for number, instr in enumerate(walk(program.body), 1) if _reports(instr, program)}
    return _Checker(program, numbers).run() if numbers else program


def remove_checks(program: Program) -> Program:
    """For a lowered program that will run where nothing can raise an error."""
    return remove_dead_code(_Remover(program).run())


class _Remover(Rewriter):
    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr | None:
        return None if instr.op == "require" else self.copy(instr, args)


def _reports(instr: Instr, program: Program) -> bool:
    if instr.op not in ACCESSES:
        return instr.op in CHECKS
    # A local array in one of the library's kernels may come from a user's function.
    is_trusted = program.bounds != "checked" and instr.ref.space != "local"
    return index_count(instr) > 0 and not (is_trusted or may_be_outside(instr))


class _Checker(Rewriter):
    def __init__(self, program: Program, numbers: dict[Instr, int]) -> None:
        super().__init__(program)
        self._numbers = numbers

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr | None:
        if instr not in self._numbers:
            return self.copy(instr, args)
        number = self.const(self._numbers[instr])
        if instr.op == "check":
            return self.emit("require", number, *args)
        if instr.op == "check_index":
            position, extent = args
            allowed = self.op("in_range", position, self.op("maximum", extent, self.const(0)))
            return self.emit("require", number, allowed, *args)
        indices = args[: index_count(instr)]
        extents = [self.extent(instr.ref, axis) for axis in range(instr.ref.ndim)]
        if is_flat(instr):
            extents = [reduce(lambda a, b: self.op("mul", a, b), extents) if extents else self.const(1)]
        tests = [self.op("in_range", *pair) for pair in zip(indices, extents, strict=True)]
        self.emit("require", number, reduce(lambda a, b: self.op("bit_and", a, b), tests), *indices)
        return self.copy(instr, args)
