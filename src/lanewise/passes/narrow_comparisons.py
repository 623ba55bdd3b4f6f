"""Compare a widened integer at its own width, so that a gather's bounds test takes half the vector lanes."""

from __future__ import annotations

from lanewise.analysis.facts import Facts
from lanewise.analysis.ranges import fits, value_ranges
from lanewise.ir import DType, Instr, Program, walk
from lanewise.ir.rewrite import Rewriter

_ORDERINGS = frozenset({"in_range", "lt", "le", "gt", "ge"})


def narrow_comparisons(program: Program, facts: Facts) -> Program:
    if not any(map(_narrow_type, walk(program.body))):
        return program
    return _Narrower(program, facts).run()


def _narrow_type(instr: Instr) -> DType | None:
    """For a 64-bit comparison, the 32-bit type that one of its operands came from."""
    if instr.op in _ORDERINGS and instr.args[0].type.is_integer and instr.args[0].type.bits == 64:
        for arg in instr.args:
            if arg.op == "cast" and (source := arg.args[0].type).is_integer and source.bits < 64:
                return source.widened
    return None


class _Narrower(Rewriter):
    def __init__(self, program: Program, facts: Facts) -> None:
        super().__init__(program)
        self._ranges = value_ranges(program, facts)

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        dtype = _narrow_type(instr)
        if dtype is not None and all(fits(self._ranges[arg], dtype) for arg in instr.args):
            args = tuple(self.cast(arg, dtype) for arg in args)
        return self.copy(instr, args)
