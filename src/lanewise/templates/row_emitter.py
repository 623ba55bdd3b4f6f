"""The base of the row templates, which emit their instructions from Python.

They unroll dozens of columns in each of several passes. As kernel code, that takes several times as long to compile.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from lanewise.ir import Buffer, Instr
from lanewise.templates.splicing import Point, Splicer, Values

Coordinates = Mapping[str, Instr]
Operand = Instr | int
EXISTS = "exists"
"""Coordinates may have this too: false where they only pad a round."""


class RowEmitter(Splicer):
    _is_live: Instr | None = None
    """False in a team that is left over, and repeats another's work without storing it."""

    def compute(self, roots: Iterable[int], values: Values, at: Coordinates) -> None:
        """Padding may read what a result has replaced, so it reports no errors."""
        guards = [guard for guard in (self._is_live, at.get(EXISTS)) if guard is not None]
        self.evaluate(roots, Point(tuple(at), tuple(at.values())), values, guards)

    def calc(self, name: str, *operands: Operand) -> Instr:
        """An operation on indices."""
        return self.op(name, *(self.const(each) if isinstance(each, int) else each for each in operands))

    def scaled(self, major: Operand, factor: Operand, minor: Operand) -> Instr:
        return self.calc("add", self.calc("mul", major, factor), minor)

    def divmod(self, number: Instr, divisor: Operand) -> tuple[Instr, Instr]:
        return self.calc("floor_div", number, divisor), self.calc("mod", number, divisor)

    def shared(self, name: str, dtype: Any, length: int) -> Buffer:
        self.arrays.append(Buffer(name, dtype, 1, space="shared", shape=(length,), site=self.site))
        return self.arrays[-1]

    def load(self, buffer: Any, *indices: Instr) -> Instr:
        return self.emit("load", *indices, dtype=buffer.dtype, ref=buffer)

    def when(self, condition: Instr | None) -> Any:
        """A context in which to emit what runs only if `condition` holds. None always does."""
        return self.inside(self.block if condition is None else self.control("if", condition).blocks[0])
