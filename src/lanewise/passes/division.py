"""Turn integer floor division into a shift or an unsigned division, where signs cannot matter."""

from __future__ import annotations

from lanewise.analysis.facts import Facts
from lanewise.analysis.ranges import fits, value_ranges
from lanewise.ir import DType, Emitter, Instr, Program, walk
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.sizes import is_power_of_two
from lanewise.ir.types import u32


def is_integer_division(instr: Instr) -> bool:
    return instr.op in ("floor_div", "mod") and instr.type.is_integer


def reduce_division(program: Program, facts: Facts) -> Program:
    if not any(map(is_integer_division, walk(program.body))):
        return program
    return _Divider(program, facts).run()


def divide(emitter: Emitter, op: str, x: Instr, divisor: Instr, unsigned: DType) -> Instr:
    """`floor_div` or `mod` of values that fit the type `unsigned`. A divisor of 0 counts as 1."""
    if (constant := divisor.constant) is None:
        # Even if the divisor is known to be positive: in a lane that is switched off it may not be.
        divisor = emitter.op("maximum", emitter.cast(divisor, unsigned), emitter.const(1, unsigned))
    elif constant.bit_count() <= 1:
        return _by_power_of_two(emitter, op, x, max(constant, 1))
    else:
        divisor = emitter.const(constant, unsigned)
    result = emitter.op("quot" if op == "floor_div" else "rem", emitter.cast(x, unsigned), divisor)
    return emitter.cast(result, x.type)


def _by_power_of_two(emitter: Emitter, op: str, x: Instr, divisor: int) -> Instr:
    if op == "mod":
        return emitter.op("bit_and", x, emitter.const(divisor - 1, x.type))
    return emitter.op("shr", x, emitter.const(divisor.bit_length() - 1, x.type))


class _Divider(Rewriter):
    def __init__(self, program: Program, facts: Facts) -> None:
        super().__init__(program)
        self._ranges = value_ranges(program, facts)

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        if not is_integer_division(instr):
            return self.copy(instr, args)
        (x, divisor), dtype = args, instr.type
        x_range, (low, high) = (self._ranges[arg] for arg in instr.args)
        if low == high and is_power_of_two(low):
            return _by_power_of_two(self, instr.op, x, low)
        if x_range[0] < 0 or low < 0:
            return self.copy(instr, args)
        unsigned = u32 if fits(x_range, u32) and high <= u32.max else dtype.unsigned
        result = divide(self, instr.op, x, self.const(low, dtype) if low == high else divisor, unsigned)
        if low > 0 or instr.op == "mod":
            return result
        zero = self.const(0, dtype)
        return self.op("select", self.op("eq", divisor, zero), zero, result)
