"""Simpler forms of single instructions. Each gives the same bits for every operand, NaN's payload aside.

The rules are those that help the later passes and the lane analysis. The rest are LLVM's and NVRTC's to find.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from lanewise.analysis.ranges import fits
from lanewise.ir import DType, Emitter, Instr
from lanewise.ir.types import bool_

OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
_DE_MORGAN_DEPTH = 4


def simpler(emitter: Emitter, instr: Instr) -> Instr | None:
    """A value equal to `instr`, or None. A commutative operation has its constant on the right."""
    rule = _RULES.get(instr.op)
    return rule(emitter, instr) if rule else None


def _all_ones(dtype: DType) -> int:
    return 1 if dtype is bool_ else (1 << dtype.bits) - 1


def _integer_constant(value: Instr) -> int | None:
    """The bit pattern of a constant integer or bool."""
    return value.attr if value.op == "const" and not value.type.is_float else None


def _add(emitter: Emitter, instr: Instr) -> Instr | None:
    x, y = instr.args
    if (addend := _integer_constant(y)) is None:
        return None
    if instr.op == "sub":
        return emitter.op("add", x, emitter.const(-addend, x.type))
    if x.op == "add" and x.args[1].op == "const":
        return emitter.op("add", x.args[0], emitter.const(addend + x.args[1].attr, x.type))
    return None if addend else x


def _mul(emitter: Emitter, instr: Instr) -> Instr | None:
    x, y = instr.args
    return x if y.constant == 1 else y if _integer_constant(y) == 0 else None


def _div(emitter: Emitter, instr: Instr) -> Instr | None:
    x, y = instr.args
    mantissa, exponent = math.frexp(y.constant or 0)
    if abs(mantissa) != 0.5 or abs(exponent) > 100:
        return None
    # The reciprocal of such a power of two is exact, so the product rounds as the quotient does.
    return emitter.emit("mul", x, emitter.const(1 / y.constant, x.type), dtype=x.dtype, attr=instr.attr)


def _shift(emitter: Emitter, instr: Instr) -> Instr | None:
    return instr.args[0] if _integer_constant(instr.args[1]) == 0 else None


def _bitwise(emitter: Emitter, instr: Instr) -> Instr | None:
    x, y = instr.args
    mask, ones = _integer_constant(y), _all_ones(x.type)
    if instr.op == "bit_xor":
        return x if mask == 0 else None
    neutral, absorbing = (ones, 0) if instr.op == "bit_and" else (0, ones)
    return x if x is y or mask == neutral else y if mask == absorbing else None


def _compare(emitter: Emitter, instr: Instr) -> Instr | None:
    x, y = instr.args
    if x is y and not x.type.is_float:
        return emitter.const(instr.op in ("eq", "le", "ge"), bool_)
    if instr.op in ("eq", "ne") and y.op == "const" and y.dtype is bool_:
        return x if y.constant == (instr.op == "eq") else emitter.op("logical_not", x)
    return None


def _negates_freely(x: Instr, depth: int = _DE_MORGAN_DEPTH) -> bool:
    if x.op in ("bit_and", "bit_or"):
        return depth > 0 and all(_negates_freely(arg, depth - 1) for arg in x.args)
    # With NaN about, `not a < b` is not `a >= b`.
    return x.op in ("logical_not", "eq", "ne") or (x.op in OPPOSITES and x.args[0].type.is_integer)


def _not(emitter: Emitter, instr: Instr) -> Instr | None:
    (x,) = instr.args
    if not _negates_freely(x):
        return None
    if x.op == "logical_not":
        return x.args[0]
    if x.op in OPPOSITES:
        return emitter.op(OPPOSITES[x.op], *x.args)
    dual = "bit_or" if x.op == "bit_and" else "bit_and"
    return emitter.op(dual, *(emitter.op("logical_not", arg) for arg in x.args))


def _select(emitter: Emitter, instr: Instr) -> Instr | None:
    condition, yes, no = instr.args
    if condition.op == "const":
        return yes if condition.attr else no
    if condition.op == "logical_not":
        condition, yes, no = condition.args[0], no, yes
    if yes.op == "select" and yes.args[0] is condition:
        yes = yes.args[1]
    if no.op == "select" and no.args[0] is condition:
        no = no.args[2]
    if yes is no:
        return yes
    if instr.dtype is bool_:
        if no is condition or no.constant is False:
            return emitter.op("bit_and", condition, yes)
        if yes is condition or yes.constant is True:
            return emitter.op("bit_or", condition, no)
        if yes.op == "const":
            return emitter.op("bit_and", emitter.op("logical_not", condition), no)
        if no.op == "const":
            return emitter.op("bit_or", emitter.op("logical_not", condition), yes)
    if (condition, yes, no) == instr.args:
        return None
    return emitter.emit("select", condition, yes, no, dtype=instr.dtype, attr=instr.attr)


def _cast(emitter: Emitter, instr: Instr) -> Instr | None:
    (x,), target = instr.args, instr.type
    if x.dtype is target:
        return x
    if x.op == "cast" and _skips(x.args[0].type, x.type, target):
        return emitter.cast(x.args[0], target)
    return None


def _skips(source: DType, middle: DType, target: DType) -> bool:
    """Whether two casts are one. That one is never to or from a narrow float, which a backend may lack."""
    if source.is_float:
        exact = middle.is_float and middle.bits >= max(source.bits, 32)
        return exact and (target is source or not (source.is_narrow or target.is_narrow))
    if not middle.is_integer:
        return False
    exact = fits((source.min, source.max), middle)
    if target.is_float:
        return exact and not (source.is_narrow or target.is_narrow)
    return exact or (target.is_integer and target.bits <= middle.bits)


def _bitcast(emitter: Emitter, instr: Instr) -> Instr | None:
    (x,) = instr.args
    if x.dtype is instr.dtype:
        return x
    return emitter.emit("bitcast", x.args[0], dtype=instr.dtype) if x.op == "bitcast" else None


_RULES: dict[str, Callable[[Emitter, Instr], Instr | None]] = {
    "add": _add,
    "sub": _add,
    "mul": _mul,
    "div": _div,
    "shl": _shift,
    "shr": _shift,
    "bit_and": _bitwise,
    "bit_or": _bitwise,
    "bit_xor": _bitwise,
    **dict.fromkeys(OPPOSITES, _compare),
    "logical_not": _not,
    "select": _select,
    "cast": _cast,
    "bitcast": _bitcast,
}
