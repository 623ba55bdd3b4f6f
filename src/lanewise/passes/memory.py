"""Give every access an explicit offset and bounds test, which later passes can share and remove."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from lanewise.analysis.facts import Facts
from lanewise.ir import Buffer, Instr, Program
from lanewise.ir.instructions import ACCESSES, LOADS
from lanewise.ir.nodes import index_count, may_be_outside
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.types import bool_, index, u32, u64
from lanewise.passes.division import divide


def lower_accesses(program: Program, facts: Facts) -> Program:
    return _Accesses(program, facts).run()


class _Accesses(Rewriter):
    def __init__(self, program: Program, facts: Facts) -> None:
        super().__init__(program)
        self._layouts = facts.by_buffer(program)
        self._in_bounds = program.bounds == "proven"
        self._unsigned = u32 if facts.small else u64

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        if instr.op == "extent":
            return self.extent(instr.ref, instr.attr)
        if instr.op not in ACCESSES:
            return self.copy(instr, args)
        buffer: Buffer = instr.ref
        count = index_count(instr)
        indices, operands = args[:count], args[count:]
        place = self._at(buffer, indices) if count == buffer.ndim else self._at_flat(buffer, indices[0])
        if self._in_bounds and buffer.space == "global" and instr.op in ("load", "store") and not may_be_outside(instr):
            place = place[0], self.const(True, bool_)
        if instr.op == "store":
            return self.emit("write", *place, *operands, ref=buffer)
        if instr.op in LOADS:
            other = operands[0] if operands else self.const(0, buffer.dtype)
            return self.emit("read", *place, other, dtype=instr.dtype, ref=buffer)
        return self.emit(instr.op, *place, *operands, dtype=instr.dtype, attr="offset", ref=buffer)

    def extent(self, buffer: Buffer, axis: int) -> Instr:
        if buffer.space == "global" and axis == buffer.ndim - 1 and (row := self._layouts[buffer].short_row):
            return self.const(row)
        if buffer.space == "global" and axis == buffer.ndim - 2 and (column := self._layouts[buffer].short_column):
            return self.const(column)
        return super().extent(buffer, axis)

    def _at(self, buffer: Buffer, indices: Sequence[Instr]) -> tuple[Instr, Instr]:
        """An element's offset, and whether it exists."""
        tests = [self.op("in_range", i, self.extent(buffer, axis)) for axis, i in enumerate(indices)]
        return self._offset(buffer, indices), self._join("bit_and", tests) or self.const(True, bool_)

    def _at_flat(self, buffer: Buffer, position: Instr) -> tuple[Instr, Instr]:
        extents = [self.extent(buffer, axis) for axis in range(buffer.ndim)]
        allowed = self.op("in_range", position, self._join("mul", extents) or self.const(1))
        if buffer.space != "global" or self._layouts[buffer].contiguous or not extents:
            return position, allowed
        indices = []
        for extent in reversed(extents[1:]):
            indices.append(divide(self, "mod", position, extent, self._unsigned))
            position = divide(self, "floor_div", position, extent, self._unsigned)
        return self._offset(buffer, [position, *reversed(indices)]), allowed

    def _offset(self, buffer: Buffer, indices: Sequence[Instr]) -> Instr:
        parts = [self.op("mul", i, self._stride(buffer, axis)) for axis, i in enumerate(indices)]
        return self._join("add", parts) or self.const(0)

    def _stride(self, buffer: Buffer, axis: int) -> Instr:
        if buffer.space != "global":
            return self.const(math.prod(buffer.shape[axis + 1 :]))
        layout = self._layouts[buffer]
        inner = 1 if layout.contiguous else layout.inner_stride
        if axis == buffer.ndim - 1 and inner is not None:
            return self.const(inner)
        if axis == buffer.ndim - 2 and layout.short_row:
            return self.const(layout.short_row)
        if axis == buffer.ndim - 3 and layout.short_row and layout.short_column:
            return self.const(layout.short_row * layout.short_column)
        return self.emit("stride", dtype=index, attr=axis, ref=buffer)

    def _join(self, op: str, values: Sequence[Instr]) -> Instr | None:
        return reduce(lambda a, b: self.op(op, a, b), values) if values else None
