"""Prepare a program for a target on which `index` and the weak float are 32 bits wide.

Both types stay, as the other passes write and analyse them, and the backend holds them in 32 bits. This pass
gives fixed types to whatever would otherwise be expanded at 64 bits, and keeps exact what involves a value that
an `index` cannot hold there: a u32, or a 64-bit integer.
"""

from __future__ import annotations

import operator

from lanewise.ir import OPERATIONS, DType, Instr, Program
from lanewise.ir.instructions import ACCESSES, COLLECTIVES
from lanewise.ir.nodes import index_count
from lanewise.ir.operations import COMPARISONS
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.sizes import is_power_of_two
from lanewise.ir.types import bool_, f32, i32, i64, index, u32, weak_float

_NEEDS_A_WIDTH = frozenset(
    {"floor_div", "mod", "powi", "sign", "rotl", "rotr", "popcount", "clz", "ctz", "reverse_bits", "mul_high"}
)


def in_32_bits(dtype: DType) -> DType:
    return i32 if dtype is index else f32 if dtype is weak_float else dtype


def narrow_weak_types(program: Program) -> Program:
    return _Narrower(program).run()


def _source(value: Instr) -> Instr:
    return value.args[0] if value.op == "cast" and value.args[0].type.is_integer else value


class _Narrower(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._wide: dict[Instr, Instr] = {}
        """For an `index` that is computed from a 64-bit integer, the i64 that holds all of it."""

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        op = instr.op
        if op in ("cast", "bitcast"):
            return self._conversion(instr, args[0])
        if op in ACCESSES:
            return self._access(instr, args)
        if op == "require":
            return self.copy(instr, tuple(self._wide.get(arg, arg) for arg in args))
        if op in OPERATIONS and any(arg in self._wide for arg in args):
            return self._as_index(self._retyped(instr, [self._whole(arg) for arg in args], i64), instr.type)
        if op in COMPARISONS and (exact := self._mixed_comparison(op, args)):
            return exact
        if op == "clamp" and instr.dtype is index:
            return self.op("minimum", self.op("maximum", *args[:2]), args[2])
        is_shift = op in ("floor_div", "mod") and args[1].dtype is index and is_power_of_two(args[1].constant)
        computes = (op in OPERATIONS and op != "select") or op in COLLECTIVES
        if (op in _NEEDS_A_WIDTH and not is_shift) or (computes and any(arg.dtype is weak_float for arg in args)):
            narrow = [self.cast(arg, in_32_bits(arg.type)) for arg in args]
            return self.cast(self._retyped(instr, narrow, i32), instr.type)
        return self.copy(instr, args)

    def _retyped(self, instr: Instr, args: list[Instr], for_index: DType) -> Instr:
        dtype = for_index if instr.dtype is index else in_32_bits(instr.type)
        return self.emit(instr.op, *args, dtype=dtype, attr=instr.attr)

    def _whole(self, value: Instr) -> Instr:
        return self._wide.get(value) or self.cast(value, i64 if value.dtype is index else in_32_bits(value.type))

    def _as_index(self, value: Instr, dtype: DType) -> Instr:
        result = self.cast(value, dtype)
        if dtype is index:
            self._wide[result] = self.cast(value, i64)
        return result

    def _conversion(self, instr: Instr, x: Instr) -> Instr:
        x, target = self._wide.get(x, x), instr.type
        if instr.op == "bitcast":
            return self._as_index(self.emit("bitcast", self.cast(x, x.type.concrete), dtype=target.concrete), target)
        if target is index and x.type.is_integer and x.type.bits == 64 and x.dtype is not index:
            return self._as_index(x, target)
        if x.op != "const" and any(each.is_float and each.is_narrow for each in (x.type, target)):
            x = self.cast(self.cast(x, in_32_bits(x.type)), in_32_bits(target))
        return self.cast(x, target)

    def _access(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        count = index_count(instr)
        return self.copy(instr, (*map(self._saturated, args[:count]), *args[count:]))

    def _saturated(self, position: Instr) -> Instr:
        """An index that is out of range must not wrap into it."""
        if (wide := self._wide.get(position)) is None:
            return position
        return self.op("select", self.op("eq", self.cast(self.cast(wide, i32), i64), wide), position, self.const(-1))

    def _mixed_comparison(self, op: str, args: tuple[Instr, ...]) -> Instr | None:
        """An `index` against a huge constant, or a u32 against a signed integer: 64-bit comparisons elsewhere."""
        sources = [_source(arg) for arg in args]
        if args[0].dtype is index and all(in_32_bits(each.type) is not u32 for each in sources):
            numbers = [arg.constant or 0 for arg in args]
            if not all(i32.min <= number <= i32.max for number in numbers):
                return self.const(getattr(operator, op)(*numbers), bool_)
        signed = [each for each in sources if each.dtype is not u32]
        if args[0].dtype not in (index, i64) or len(signed) != 1 or in_32_bits(signed[0].type).bits > 32:
            return None
        if signed[0].op == "const" and signed[0].constant > i32.max:
            return None
        is_negative = self.op("lt", self.cast(signed[0], i32), self.const(0, i32))
        unsigned = self.op(op, *(self.cast(each, u32) for each in sources))
        if op == "ne" or op in (("lt", "le") if signed[0] is sources[0] else ("gt", "ge")):
            return self.op("bit_or", is_negative, unsigned)
        return self.op("bit_and", self.op("logical_not", is_negative), unsigned)
