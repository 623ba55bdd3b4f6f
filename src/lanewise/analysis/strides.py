"""How each instruction carries an even spacing between lanes. `lanes.across_run` applies these rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lanewise.analysis.affine import wrap_signed
from lanewise.analysis.facts import ALIGNMENT, Facts
from lanewise.analysis.ranges import Range, fits, value_ranges
from lanewise.ir import SUBGROUP_SIZE, Instr, Program, cooperates
from lanewise.ir.instructions import ATOMICS, LOADS, SUBGROUP_OPS
from lanewise.locks import cached_property


class Shape(NamedTuple):
    """Lane k holds lane 0's value + k * `stride`, and the lowest `zeros` bits of lane 0's value are 0."""

    stride: int
    zeros: int


UNIFORM = Shape(0, 0)


def _trailing_zeros(value: int) -> int:
    return (value & -value).bit_length() - 1 if value else 64


class StrideRules:
    def __init__(self, program: Program, facts: Facts, width: int) -> None:
        self._program = program
        self._facts = facts
        self._layouts = facts.by_buffer(program)
        self._width = SUBGROUP_SIZE if cooperates(program) else width

    @cached_property
    def _ranges(self) -> dict[Instr, Range]:
        return value_ranges(self._program, self._facts)

    def shape_of(self, instr: Instr, shapes: Mapping[Instr, Shape | None]) -> Shape | None:
        """The shape of a value whose operands do not vary, or None if it does."""
        op, dtype = instr.op, instr.dtype
        if dtype is None:
            return UNIFORM
        if op in ATOMICS or op == "subgroup_scan" or (op in LOADS and instr.ref.space == "local"):
            return None
        if op == "subgroup_shuffle":
            return UNIFORM if (lane := shapes[instr.lane]) and not lane.stride else None
        if op in SUBGROUP_OPS:
            return UNIFORM
        if not instr.args:
            return self._given(instr)
        operands = [shapes[arg] or UNIFORM for arg in instr.args]
        if dtype.is_integer and (shape := self._integer(instr, operands)):
            return Shape(wrap_signed(shape.stride, dtype), min(shape.zeros, dtype.bits))
        if not any(operand.stride for operand in operands) or self._compares_alike(op, operands):
            return UNIFORM
        return None

    def _given(self, instr: Instr) -> Shape | None:
        consecutive = Shape(1, _trailing_zeros(self._width))
        match instr.op:
            case "const" if instr.type.is_integer:
                return Shape(0, _trailing_zeros(instr.attr))
            case "global_id" if instr.attr == 0:
                return consecutive
            case "lane_id":
                return Shape(1, 64)
            case "local_id":
                x, y, z = self._program.workgroup_size
                if instr.attr == 0:
                    return consecutive if x % SUBGROUP_SIZE == 0 or y * z == 1 else None
                return UNIFORM if (x if instr.attr == 1 else x * y) % SUBGROUP_SIZE == 0 else None
            case "stride" if self._layouts[instr.ref].aligned and instr.attr < instr.ref.ndim - 1:
                return Shape(0, _trailing_zeros(ALIGNMENT // instr.ref.dtype.itemsize))
        return UNIFORM

    def _lane_bits(self, shape: Shape) -> int | None:
        """How many low bits hold all that differs between lanes, if no carry ever leaves them."""
        bits = (shape.stride * (self._width - 1)).bit_length()
        return bits if shape.stride >= 0 and bits <= shape.zeros else None

    def _integer(self, instr: Instr, operands: Sequence[Shape]) -> Shape | None:
        a, b = operands[0], operands[-1]
        constant = instr.args[-1].constant if instr.args[-1].type.is_integer else None
        match instr.op:
            case "add":
                return Shape(a.stride + b.stride, min(a.zeros, b.zeros))
            case "sub":
                return Shape(a.stride - b.stride, min(a.zeros, b.zeros))
            case "neg":
                return Shape(-a.stride, a.zeros)
            case "bit_not":
                return Shape(-a.stride, 0)
            case "mul" if constant is not None:
                return Shape(a.stride * constant, a.zeros + b.zeros)
            case "mul" if instr.args[0].op == "const":
                return Shape(b.stride * instr.args[0].constant, a.zeros + b.zeros)
            case "mul" if not a.stride and not b.stride:
                return Shape(0, a.zeros + b.zeros)
            case "shl" if constant is not None and 0 <= constant < instr.type.bits:
                return Shape(a.stride << constant, a.zeros + constant)
            case "for" if not b.stride:
                return Shape(a.stride, min(a.zeros, b.zeros))
            case "select" if operands[1].stride == b.stride:
                return Shape(b.stride, min(operands[1].zeros, b.zeros))
            case "cast" | "bitcast" if instr.args[0].type.is_integer:
                narrows = instr.type.bits <= instr.args[0].type.bits
                return a if narrows or self._never_wraps(instr.args[0], a) else None
            case "shr" | "bit_and" | "quot" | "rem" if constant is not None:
                return self._split(instr, a, constant)
        return None

    def _split(self, instr: Instr, a: Shape, constant: int) -> Shape | None:
        """An operation that keeps the high or the low part of `a`."""
        op, bits = instr.op, self._lane_bits(a)
        if op == "shr":
            if not 0 <= constant < instr.type.bits:
                return None
            zeros = max(a.zeros - constant, 0)
            if bits is not None and bits <= constant:
                return Shape(0, zeros)
            exact = _trailing_zeros(a.stride) >= constant and self._never_wraps(instr.args[0], a)
            return Shape(a.stride >> constant, zeros) if exact else None
        constant_zeros = _trailing_zeros(constant)
        if op == "bit_and":
            zeros = max(a.zeros, constant_zeros)
            if constant >= 0 and _trailing_zeros(a.stride) >= constant.bit_length():
                return Shape(0, zeros)
            if bits is not None and bits <= constant_zeros:
                return Shape(0, zeros)
            return Shape(a.stride, zeros) if bits is not None and bits <= _trailing_zeros(~constant) else None
        if bits is None or bits > constant_zeros or instr.type.is_signed:
            return None
        return UNIFORM if op == "quot" else Shape(a.stride, min(a.zeros, constant_zeros))

    def _never_wraps(self, value: Instr, shape: Shape) -> bool:
        """Whether the lanes are evenly spaced as whole numbers too, with those that are switched off."""
        bits = self._lane_bits(shape)
        if bits is not None and bits < value.type.bits:
            return True
        span = abs(shape.stride) * (self._width - 1)
        low, high = self._ranges[value]
        return fits((low - span, high + span), value.type)

    def _compares_alike(self, op: str, operands: Sequence[Shape]) -> bool:
        """Whether all lanes lie on one side of a uniform limit, as in `local_id < 64`."""
        if op in ("lt", "ge", "in_range"):
            value, limit = operands
        elif op in ("gt", "le"):
            limit, value = operands
        else:
            return False
        bits = self._lane_bits(value)
        return not limit.stride and bits is not None and bits <= min(limit.zeros, 31)
