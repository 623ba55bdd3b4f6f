"""Remove the bounds tests and branches whose outcome follows from ranges and from the conditions around them.

Only an `allowed` and an `if`'s condition change. A pure instruction may run where its branch is not taken,
so a select that guards a division must stay whatever is known here.
"""

from __future__ import annotations

from lanewise.analysis.control import ends_in_jump
from lanewise.analysis.facts import Facts
from lanewise.analysis.ranges import Range, RangeFinder, fits
from lanewise.ir import Block, Instr, Program
from lanewise.ir.instructions import PREDICATED
from lanewise.ir.nodes import with_allowed
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.types import bool_
from lanewise.passes.identities import OPPOSITES
from lanewise.passes.scopes import Scoped

_MAX_DEPTH = 6
"""How far to look into a condition or a sum, which bounds the work for each."""


def remove_proven_tests(program: Program, facts: Facts, stops: bool = False) -> Program:
    """With `stops`, what a `require` asks for holds in the code after it."""
    return _Prover(program, facts, stops).run()


def _as_gap(op: str, a: Instr, b: Instr) -> tuple[Instr, Instr, int]:
    """An ordering as (x, y, gap), which means x - y <= gap."""
    return (a, b, -(op == "lt")) if op in ("lt", "le") else (b, a, -(op == "gt"))


class _Prover(Rewriter):
    """All knowledge is about the old program's values."""

    def __init__(self, program: Program, facts: Facts, stops: bool) -> None:
        super().__init__(program)
        self._stops = stops
        self._finder = RangeFinder(program, facts)
        self._ranges = self._finder.ranges
        self._tightened: Scoped[Instr, Range] = Scoped(self._ranges)
        self._truths: Scoped[Instr, bool] = Scoped()
        self._gaps: Scoped[tuple[Instr, Instr], int] = Scoped()
        """For (x, y), the most that x - y can be."""

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        self._finder.visit(instr)
        if instr.op in PREDICATED:
            copy = self.copy(instr, with_allowed(instr, args, self._residue(instr.allowed)))
            if instr.op == "require" and self._stops:
                self._assume(instr.allowed, True)
            return copy
        if not instr.blocks:
            return self.copy(instr, args)
        if instr.op == "if":
            args = (self._residue(instr.condition),)
        control = self.values[instr] = self.control_like(instr, args)
        for arm, block in enumerate(control.blocks):
            self._enter(instr, arm, block)
        if instr.op == "if":
            for arm, block in enumerate(instr.blocks):
                if ends_in_jump(block):
                    self._assume(instr.condition, arm == 1)
        return control

    def _enter(self, control: Instr, arm: int, block: Block) -> None:
        with self.inside(block), self._tightened.scope(), self._truths.scope(), self._gaps.scope():
            if control.op == "if":
                self._assume(control.condition, arm == 0)
            elif control.op == "for":
                start, stop, step = control.args
                if self._ranges[step][0] >= 0:
                    self._assume_gap(start, control, 0)
                    self._assume_gap(control, stop, -1)
                elif self._ranges[step][1] <= 0:
                    self._assume_gap(control, start, 0)
                    self._assume_gap(stop, control, -1)
            self.visit(control.blocks[arm])

    def _assume(self, condition: Instr, truth: bool, depth: int = _MAX_DEPTH) -> None:
        self._truths.put(condition, truth)
        op, args = condition.op, condition.args
        if op == "logical_not" and depth:
            self._assume(args[0], not truth, depth - 1)
        elif op == ("bit_and" if truth else "bit_or") and depth:
            for arg in args:
                self._assume(arg, truth, depth - 1)
        elif op in OPPOSITES and args[0].type.is_integer:
            op = op if truth else OPPOSITES[op]
            for ordering in ("le", "ge") if op == "eq" else () if op == "ne" else (op,):
                self._assume_gap(*_as_gap(ordering, *args))

    def _assume_gap(self, x: Instr, y: Instr, gap: int, depth: int = 2) -> None:
        if y.op == "minimum" and depth:
            for limit in y.args:
                self._assume_gap(x, limit, gap, depth - 1)
        (x_base, x_offset), (y_base, y_offset) = self._split(x), self._split(y)
        base_gap = gap - x_offset + y_offset
        self._gaps.put((x_base, y_base), min(base_gap, self._gaps.get((x_base, y_base), base_gap)))
        self._tighten(x, y, gap)
        self._tighten(x_base, y_base, base_gap)

    def _tighten(self, x: Instr, y: Instr, gap: int) -> None:
        (x_low, x_high), (y_low, y_high) = self._ranges[x], self._ranges[y]
        if x_low - y_high <= gap:  # Otherwise this code never runs.
            self._tightened.put(x, (x_low, min(x_high, y_high + gap)))
            self._tightened.put(y, (max(y_low, x_low - gap), y_high))

    def _split(self, value: Instr) -> tuple[Instr, int]:
        """A base and a constant whose sum is `value`, as whole numbers."""
        offset = 0
        for _ in range(_MAX_DEPTH):
            if value.op == "add" and value.args[1].op == "const":
                addend = value.args[1].constant
            elif value.op == "cast" and value.args[0].type.is_integer:
                addend = 0
            else:
                break
            low, high = self._ranges[value.args[0]]
            if not fits((low + addend, high + addend), value.type):
                break
            value, offset = value.args[0], offset + addend
        return value, offset

    def _range(self, value: Instr) -> Range:
        """The range here. The base's may have been tightened since `value` was computed."""
        base, offset = self._split(value)
        (low, high), (base_low, base_high) = self._ranges[value], self._ranges[base]
        return max(low, base_low + offset), min(high, base_high + offset)

    def _proves_gap(self, x: Instr, y: Instr, gap: int, depth: int = 2) -> bool:
        if self._range(x)[1] - self._range(y)[0] <= gap:
            return True
        (x, x_offset), (y, y_offset) = self._split(x), self._split(y)
        gap += y_offset - x_offset
        known = 0 if x is y else self._gaps.get((x, y))
        if known is not None and known <= gap:
            return True
        return x.op == "minimum" and depth > 0 and any(self._proves_gap(a, y, gap, depth - 1) for a in x.args)

    def _outcome(self, test: Instr) -> bool | None:
        if (truth := self._truths.get(test)) is not None:
            return truth
        if test.op == "in_range":
            x, extent = test.args
            return True if self._range(x)[0] >= 0 and self._proves_gap(x, extent, -1) else None
        if test.op in ("lt", "le", "gt", "ge") and test.args[0].type.is_integer:
            for op, truth in ((test.op, True), (OPPOSITES[test.op], False)):
                if self._proves_gap(*_as_gap(op, *test.args)):
                    return truth
        return None

    def _residue(self, condition: Instr, depth: int = _MAX_DEPTH) -> Instr:
        """The condition in the new program, with constants for the parts of it that are decided."""
        if (outcome := self._outcome(condition)) is not None:
            return self.const(outcome, bool_)
        value = self.values[condition]
        if condition.op in ("bit_and", "bit_or") and depth:
            parts = tuple(self._residue(arg, depth - 1) for arg in condition.args)
            if parts != value.args:
                return self.op(condition.op, *parts)
        return value
