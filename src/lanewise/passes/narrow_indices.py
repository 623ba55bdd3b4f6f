"""Compute 64-bit integers in 32 bits wherever that gives the same result, as a GPU has only 32-bit units.

Each 64-bit value gets a twin that holds its low half, if that is cheap. A value whose range fits is then its
twin, extended. The printer drops whichever of the two goes unused.
"""

from __future__ import annotations

from collections.abc import Hashable

from lanewise.analysis.affine import linear_forms
from lanewise.analysis.facts import SMALL_LIMIT, Facts
from lanewise.analysis.ranges import fits, value_ranges
from lanewise.ir import Block, Instr, Program
from lanewise.ir.instructions import ACCESSES, RUNS, names_where
from lanewise.ir.operations import LOWERED_COMPARISONS
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.types import i32, index
from lanewise.passes.scopes import Scoped

_LOW_FROM_LOW = frozenset({"add", "sub", "mul", "neg", "bit_and", "bit_or", "bit_xor", "bit_not"})
_SAME_IF_ALL_FIT = frozenset({"minimum", "maximum", "abs", "quot", "rem"})
_SIZES = names_where(lambda row: row.result == "index")
_NEAR = (2**31 - SMALL_LIMIT) // 2
"""An offset this close to that of an element fits 32 bits too."""


def narrow_indices(program: Program, facts: Facts) -> Program:
    return _Narrower(program, facts).run()


def _is_wide(value: Instr) -> bool:
    return value.dtype is not None and value.dtype.is_integer and value.dtype.bits == 64


class _Narrower(Rewriter):
    def __init__(self, program: Program, facts: Facts) -> None:
        super().__init__(program)
        self._small = facts.small
        self._ranges, self._forms = value_ranges(program, facts), linear_forms(program)
        self._twins: dict[Instr, Instr] = {}
        self._bases: Scoped[Hashable, tuple[Instr, int]] = Scoped()

    def visit(self, block: Block) -> None:
        with self._bases.scope():
            super().visit(block)

    def _fit(self, *values: Instr) -> bool:
        return all(_is_wide(value) and fits(self._ranges[value], i32) for value in values)

    def _low(self, value: Instr) -> Instr:
        return self._twins.get(value) or self.cast(self.values[value], i32)

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        op, old = instr.op, instr.args
        if op == "for":
            return self._loop(instr, args)
        if op in ACCESSES or op in RUNS:
            if self._small or instr.ref.space != "global":
                args = (self._offset(instr.offset), *args[1:])
        elif op in LOWERED_COMPARISONS and self._fit(*old):
            args = tuple(map(self._low, old))
        elif op in ("cast", "subgroup_shuffle") and old[-1] in self._twins and not _is_wide(instr):
            if self._fit(old[-1]) or op != "cast" or instr.type.is_integer:
                args = (*args[:-1], self._twins[old[-1]])
        if _is_wide(instr) and (twin := self._twin(instr, args)):
            self._twins[instr] = twin
            if op != "const" and self._fit(instr):
                return self.cast(twin, instr.type)
        return self.copy(instr, args)

    def _twin(self, instr: Instr, args: tuple[Instr, ...]) -> Instr | None:
        op, old = instr.op, instr.args
        if op == "const":
            return self.const(instr.constant, i32)
        if op in _SIZES and self._fit(instr):
            return self.emit(op, dtype=i32, attr=instr.attr, ref=instr.ref)
        if op in ("cast", "bitcast") and not old[0].type.is_float:
            return self._low(old[0])
        if op == "select":
            return self.op(op, args[0], *map(self._low, old[1:]))
        if op in ("shl", "shr"):
            least, most = self._ranges[old[1]]
            possible = least >= 0 and most < 32 and (op == "shl" or self._fit(old[0]))
        else:
            possible = op in _LOW_FROM_LOW or (op in _SAME_IF_ALL_FIT and self._fit(instr, *old))
        return self.op(op, *map(self._low, old)) if possible else None

    def _offset(self, offset: Instr) -> Instr:
        """An offset that is right if the access is allowed. Neighbours share all of it but a constant."""
        terms, constant = self._forms[offset]
        key = frozenset(terms.items())
        if not terms:
            return self.const(constant, index)
        base = self._bases.get(key)
        if base is None or abs(constant - base[1]) >= _NEAR:
            base = self.cast(self._low(offset), index), constant
            self._bases.put(key, base)
        return base[0] if constant == base[1] else self.op("add", base[0], self.const(constant - base[1]))

    def _loop(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        narrows = self._fit(*instr.args)
        loop = self.values[instr] = self.control_like(instr, tuple(map(self._low, instr.args)) if narrows else args)
        with self.inside(loop.blocks[0]):
            if narrows:
                self._twins[instr], self.values[instr] = loop, self.cast(loop, instr.type)
            self.visit(instr.blocks[0])
        return loop
