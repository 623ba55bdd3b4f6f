"""Between a scalar's bits and its number, as `numerics.encode` and `decode` go."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from lanewise.backends.cpu.writer import I32, I64, Operand, Type
from lanewise.export.code import Code, Value
from lanewise.export.numbers import DOUBLE, WIDE, Arithmetic, Complex
from lanewise.ir import DType
from lanewise.ir.types import index


class Bits(NamedTuple):
    low: Value
    high: Value = 0
    """Only a complex number of 128 bits has any."""

    @classmethod
    def of(cls, bits: int) -> Bits:
        return cls(bits % 2**64, bits >> 64)

    def parts(self, bits: int) -> tuple[Value, Value]:
        """The bits of the two parts of a complex number, each of which has this width."""
        return self if bits == 64 else (self.low & (1 << bits) - 1, self.low >> bits)

    @classmethod
    def joined(cls, real: Value, imag: Value, bits: int) -> Bits:
        return cls(real, imag) if bits == 64 else cls(real | imag << bits)


def decode(arithmetic: Arithmetic, bits: Bits, dtype: DType) -> Any:
    code = arithmetic.code
    if dtype.is_complex:
        return Complex(*(decode(arithmetic, Bits(x), dtype.part) for x in bits.parts(dtype.part.bits)))
    own = code.convert("trunc", code.operand(bits.low), f"i{dtype.bits}")
    if not dtype.is_float:
        return arithmetic.number(code.convert("sext" if dtype.is_signed else "zext", own, WIDE.element))
    if dtype.is_narrow:
        return arithmetic.number(_widened(code, code.word(own), dtype))
    return arithmetic.number(code.convert("fpext", code.bitcast(own, float_type(dtype)), "double"))


def encode(arithmetic: Arithmetic, x: Any, dtype: DType) -> Bits:
    code = arithmetic.code
    if dtype.is_complex:
        real, imag = (encode(arithmetic, part, dtype.part).low for part in (x if isinstance(x, Complex) else (x, 0.0)))
        return Bits.joined(real, imag, dtype.part.bits)
    if dtype.kind == "b":
        return Bits(code.word(arithmetic.truth(x)))
    if dtype is index:
        return Bits(code.word(arithmetic.narrow(arithmetic.whole(x))))
    if dtype.is_integer:
        return Bits(code.word(code.convert("trunc", arithmetic.whole(x).operand, f"i{dtype.bits}")))
    if dtype.is_narrow:
        return Bits(_rounded(code, arithmetic.real(x), dtype))
    own = code.convert("fptrunc", arithmetic.real(x), float_type(dtype).element)
    return Bits(code.word(code.bitcast(own, I64 if dtype.bits == 64 else I32)))


def float_type(dtype: DType) -> Type:
    return DOUBLE if dtype.bits == 64 else Type("float")


def _rounded(code: Code, x: Operand, dtype: DType) -> Value:
    """As `FloatFormat.round`. LLVM's own conversions would need a run-time library."""
    form, magnitude = dtype.format, code.intrinsic("fabs", x)
    dropped, size = 52 - form.fraction_bits, code.word(code.bitcast(magnitude, I64)) - (1023 - form.bias << 52)
    normal = code.least(size + (1 << dropped - 1) - 1 + (size >> dropped & 1) >> dropped, form.top)
    # Adding 2**52 rounds to a whole number, and leaves that in the low bits.
    steps = code.binary("fadd", code.binary("fdiv", magnitude, form.least_subnormal), 2.0**52)
    subnormal = code.word(code.bitcast(steps, I64)) & 0xFFFF
    bits = code.choose(code.word(code.compare("olt", magnitude, form.least_normal)), subnormal, normal)
    sign = (code.word(code.bitcast(x, I64)) >> 63) * form.sign
    return code.choose(code.word(code.compare("uno", x, x)), form.nan, bits | sign)


def _widened(code: Code, bits: Value, dtype: DType) -> Operand:
    form = dtype.format
    size = bits & form.sign - 1
    normal = code.bitcast(code.operand((size << 52 - form.fraction_bits) + (1023 - form.bias << 52)), DOUBLE)
    subnormal = code.binary("fmul", code.convert("sitofp", code.operand(size), "double"), form.least_subnormal)
    value = code.select(code.flag(size >> form.fraction_bits), normal, subnormal)
    value = code.select(code.flag((size == form.top) & form.has_infinity), DOUBLE.constant(math.inf), value)
    value = code.select(code.flag(size > form.top), DOUBLE.constant(math.nan), value)
    return code.select(code.flag(bits & form.sign), code.let(DOUBLE, f"fneg {value}"), value)
