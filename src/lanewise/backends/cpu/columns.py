"""The columns of a row of the grid in which some tests all have their expected outcomes."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.backends.cpu.values import Value
from lanewise.backends.cpu.writer import I64, Operand, Writer

_MODERATE = 1 << 61
_MOST_COLUMNS = 1 << 44
"""With strides under 2**16, a moderate 64-bit value cannot wrap in so many."""
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "ne": "ne"}


class Columns(NamedTuple):
    """The columns from `start` up to `stop`. There are none if `stop` is not the greater."""

    start: Operand
    stop: Operand

    @classmethod
    def below(cls, out: Writer, stop: Operand) -> Columns:
        return cls(I64.constant(0), out.intrinsic("smin", stop, I64.constant(_MOST_COLUMNS)))

    def within(self, out: Writer, other: Columns) -> Columns:
        return Columns(out.intrinsic("smax", self.start, other.start), out.intrinsic("smin", self.stop, other.stop))

    def only_if(self, out: Writer, flag: Operand) -> Columns:
        return Columns(self.start, out.select(flag, self.stop, I64.constant(0)))

    def where(self, out: Writer, op: str, a: Value, b: Value) -> Columns:
        """Some in which a comparison is true. One operand is uniform, and the other is given for column 0."""
        if not a.stride:
            op, a, b = _MIRRORED[op], b, a
        dtype, columns = a.dtype, self
        first = out.convert("sext", a.base, "i64")
        limit = out.convert("sext" if dtype.is_signed else "zext", b.base, "i64")

        def at_most(columns: Columns, bound: Operand) -> Columns:
            return columns._keeping(out, out.binary("sub", bound, first), a.stride)

        def at_least(columns: Columns, bound: Operand) -> Columns:
            return columns._keeping(out, out.binary("sub", first, bound), -a.stride)

        # Where the value has wrapped, it is no longer on its line.
        if dtype.bits < 64:
            columns = at_most(columns, I64.constant(dtype.max))
        else:
            moderate = [out.compare("ult", out.binary("add", x, _MODERATE), 2 * _MODERATE) for x in (first, limit)]
            is_plain = [] if dtype.is_signed else [out.compare("sge", limit, 0)]
            columns = columns.only_if(out, out.both(*moderate, *is_plain))
        if op == "in_range":
            columns = at_least(columns, I64.constant(0))
        elif dtype.bits < 64 or not dtype.is_signed:
            columns = at_least(columns, I64.constant(dtype.min))

        if op == "ne":
            distance = out.binary("sub", limit, first) if a.stride > 0 else out.binary("sub", first, limit)
            return columns._without(out, out.binary("sdiv", distance, abs(a.stride)))
        if op in ("gt", "ge"):
            return at_least(columns, out.binary("add", limit, int(op == "gt")))
        return at_most(columns, out.binary("sub", limit, int(op != "le")))

    def _keeping(self, out: Writer, room: Operand, stride: int) -> Columns:
        """The columns among these for which `column * stride <= room`."""
        steps = room
        if (length := abs(stride)) > 1:
            lowered = out.select(out.compare("slt", room, 0), out.binary("sub", room, length - 1), room)
            steps = out.binary("sdiv", lowered, length)
        if stride > 0:
            return Columns(self.start, out.intrinsic("smin", self.stop, out.binary("add", steps, 1)))
        return Columns(out.intrinsic("smax", self.start, out.binary("sub", I64.constant(0), steps)), self.stop)

    def _without(self, out: Writer, column: Operand) -> Columns:
        """The longer of the parts on each side of a column."""
        is_early = out.compare("slt", out.binary("sub", column, self.start), out.binary("sub", self.stop, column))
        after = Columns(out.binary("add", column, 1), self.stop)
        side = Columns(*(out.select(is_early, *pair) for pair in zip(after, (self.start, column), strict=True)))
        return self.within(out, side)
