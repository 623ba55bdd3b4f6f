"""Scalar operations in LLVM, on scalars and on vectors alike. None of them gives poison or traps."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.backends.cpu.target import Target
from lanewise.backends.cpu.writer import NO, Operand, Writer, element_of
from lanewise.errors import InternalError
from lanewise.ir import OPERATIONS, Instr
from lanewise.ir.instructions import GROUP_OPS
from lanewise.ir.operations import LOWERED_COMPARISONS
from lanewise.ir.types import DType, f16, f32

_BINARY = {"add": "add", "sub": "sub", "mul": "mul", "bit_and": "and", "bit_or": "or", "bit_xor": "xor"}
_FLOAT_BINARY = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_INTRINSICS = {"popcount": "ctpop", "reverse_bits": "bitreverse"}
_FLOAT_INTRINSICS = {"abs": "fabs", "round": "roundeven"} | {
    name: name for name in ("sqrt", "floor", "ceil", "trunc", "copysign", "fma", "minimum", "maximum")
}
_EXPANDED = frozenset({"powi", "floor_div", "mod", "sign", "clamp", "back_off"}) | GROUP_OPS


def is_native(instr: Instr, target: Target) -> bool:
    """Whether this backend does `instr` itself. The prelude supplies the rest."""
    if instr.op == "cast":
        pair = {instr.type, instr.args[0].type}
        # LLVM's other conversions of narrow floats need a run-time library, or flush subnormals.
        is_narrow = any(each.is_float and each.is_narrow for each in pair)
        return not is_narrow or (pair == {f16, f32} and target.converts_f16)
    if instr.op in ("floor", "ceil", "trunc", "round"):  # Else LLVM calls the C library, and Windows' has no roundeven.
        return target.architecture != "x86_64" or "sse4.2" in target.features
    if instr.op in OPERATIONS and OPERATIONS[instr.op].inexact:
        return instr.op in ("approx_rcp", "approx_rsqrt")
    return instr.op not in _EXPANDED


def predicate(op: str, dtype: DType) -> str:
    """LLVM's name for a comparison."""
    if dtype.is_float:
        return "une" if op == "ne" else f"o{op}"
    if op in ("eq", "ne"):
        return op
    return "ult" if op == "in_range" else ("s" if dtype.is_signed else "u") + op


def spell(out: Writer, op: str, source: DType, result: DType, args: Sequence[Operand]) -> Operand:
    """Write `op`, whose last operand has the type `source`."""
    if op in LOWERED_COMPARISONS:
        return out.compare(predicate(op, source), *args)
    if op == "select":
        return out.select(*args)
    if op == "cast":
        return _cast(out, args[0], source, result)
    if op == "fitting_cast":  # A lane that is off may not fit.
        converted = out.convert("fptosi", args[0], element_of(result))
        return out.let(converted.type, f"freeze {converted}")
    if op == "bitcast":
        return out.convert("bitcast", args[0], element_of(result))
    return _float(out, op, args) if source.is_float else _integer(out, op, source, args)


def _float(out: Writer, op: str, args: Sequence[Operand]) -> Operand:
    x = args[0]
    if op in _FLOAT_BINARY:
        return out.binary(_FLOAT_BINARY[op], *args)
    if op in _FLOAT_INTRINSICS:
        return out.intrinsic(_FLOAT_INTRINSICS[op], *args)
    match op:
        case "fast_fma":
            return out.intrinsic("fmuladd", *args)
        case "neg":
            return out.let(x.type, f"fneg {x}")
        case "isnan":
            return out.compare("uno", x, x)
        case "isinf" | "isfinite":
            return out.compare("oeq" if op == "isinf" else "olt", out.intrinsic("fabs", x), float("inf"))
        case "approx_rcp":
            return out.binary("fdiv", x.type.constant(1), x)
        case "approx_rsqrt":
            return out.binary("fdiv", x.type.constant(1), out.intrinsic("sqrt", x))
    raise InternalError(f"The CPU backend cannot write {op} of floats.")


def _integer(out: Writer, op: str, dtype: DType, args: Sequence[Operand]) -> Operand:
    x, signed = args[0], dtype.is_signed
    zero = x.type.constant(0)
    if op in _BINARY:
        return out.binary(_BINARY[op], *args)
    if op in _INTRINSICS:
        return out.intrinsic(_INTRINSICS[op], x)
    match op:
        case "neg":
            return out.binary("sub", zero, x)
        case "abs":
            return out.intrinsic("abs", x, NO) if signed else x
        case "bit_not" | "logical_not":
            return out.binary("xor", x, -1)
        case "minimum" | "maximum":
            return out.intrinsic(("s" if signed else "u") + op[:3], *args)
        case "clz" | "ctz":
            return out.intrinsic("ctlz" if op == "clz" else "cttz", x, NO)
        case "rotl" | "rotr":
            return out.intrinsic("fshl" if op == "rotl" else "fshr", x, x, args[1])
        case "shr" if signed:
            return out.binary("ashr", x, out.intrinsic("umin", args[1], x.type.constant(dtype.bits - 1)))
        case "shl" | "shr":
            shifted = out.binary("shl" if op == "shl" else "lshr", *args)
            return out.select(out.compare("ult", args[1], dtype.bits), shifted, zero)
        case "mul_high":
            return _mul_high(out, dtype, *args)
        case "quot" | "rem":
            return _divide(out, op, dtype, *args)
    raise InternalError(f"The CPU backend cannot write {op} of {dtype}.")


def _mul_high(out: Writer, dtype: DType, a: Operand, b: Operand) -> Operand:
    if dtype.bits == 32 or not a.type.lanes:
        extend = "sext" if dtype.is_signed else "zext"
        product = out.binary("mul", *(out.convert(extend, x, f"i{2 * dtype.bits}") for x in (a, b)))
        return out.convert("trunc", out.binary("lshr", product, dtype.bits), a.type.element)
    # No processor has vectors of 128-bit integers, so multiply the halves.
    (a0, a1), (b0, b1) = ((out.binary("and", x, 0xFFFFFFFF), out.binary("lshr", x, 32)) for x in (a, b))
    middle = out.binary("add", out.binary("mul", a1, b0), out.binary("lshr", out.binary("mul", a0, b0), 32))
    other = out.binary("add", out.binary("mul", a0, b1), out.binary("and", middle, 0xFFFFFFFF))
    carries = out.binary("add", out.binary("lshr", middle, 32), out.binary("lshr", other, 32))
    high = out.binary("add", out.binary("mul", a1, b1), carries)
    if dtype.is_signed:
        for x, y in ((a, b), (b, a)):
            high = out.binary("sub", high, out.binary("and", out.binary("ashr", x, 63), y))
    return high


def _divide(out: Writer, op: str, dtype: DType, a: Operand, b: Operand) -> Operand:
    # A lane that is off may hold anything, so no proof about the divisor is relied on.
    zero, one = a.type.constant(0), a.type.constant(1)
    sign = "s" if dtype.is_signed else "u"
    traps = out.compare("ule", out.binary("add", b, 1), 1) if dtype.is_signed else out.compare("eq", b, 0)
    divisor = out.select(traps, one, b)
    if a.type.lanes and dtype.bits == 32 and not b.is_constant:
        # There is no vector division of integers, but f64's truncates to the exact quotient.
        ratio = out.binary("fdiv", *(out.convert(f"{sign}itofp", x, "double") for x in (a, divisor)))
        result = out.convert(f"fpto{sign}i", ratio, "i32")
        if op == "rem":
            result = out.binary("sub", a, out.binary("mul", result, divisor))
    else:
        result = out.binary(sign + ("div" if op == "quot" else "rem"), a, divisor)
    if op == "quot" and dtype.is_signed:
        return out.select(out.compare("eq", b, -1), out.binary("sub", zero, a), result)
    return result


def _cast(out: Writer, x: Operand, source: DType, target: DType) -> Operand:
    element = element_of(target)
    if source is target:
        return x
    if source is f16:
        return out.convert("fpext", out.convert("bitcast", x, "half"), element)
    if target is f16:
        return out.convert("bitcast", out.convert("fptrunc", x, "half"), element)
    if target.kind == "b":
        return out.compare(predicate("ne", source), x, 0)
    if source.is_float and target.is_float:
        return out.convert("fpext" if target.bits > source.bits else "fptrunc", x, element)
    if source.is_float:
        return _saturate(out, x, target)
    if target.is_float:
        return out.convert("sitofp" if source.is_signed else "uitofp", x, element)
    if target.bits < source.bits:
        return out.convert("trunc", x, element)
    return out.convert("sext" if source.is_signed else "zext", x, element)


def _saturate(out: Writer, x: Operand, target: DType) -> Operand:
    """LLVM's own saturating conversion goes lane by lane on x86."""
    convert = "fptosi" if target.is_signed or target.is_narrow else "fptoui"
    type = x.type.of(f"i{max(target.bits, 32)}")
    result = out.convert(convert, x, type.element)  # Poison only in the lanes that are replaced below.
    result = out.select(out.compare("oge", x, target.max + 1), type.constant(target.max), result)
    if target.is_signed:
        result = out.select(out.compare("ole", x, target.min), type.constant(target.min), result)
    is_zero = out.compare("uno", x, x) if target.is_signed else out.compare("ule", x, 0)
    return out.convert("trunc", out.select(is_zero, type.constant(0), result), element_of(target))
