"""How types, constants and scalar operations are written in WGSL. What has a spelling is native.

A narrow value is held in 32 bits: an integer extended, and a float as its bit pattern. Operands are names or
literals, so a spelling may repeat them.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from lanewise.backends.webgpu.target import Target
from lanewise.ir import OPERATIONS, DType, Instr, numerics
from lanewise.ir.instructions import ATOMICS, GROUP_OPS, SUBGROUP_OPS
from lanewise.ir.types import bool_, f16, f32, f64, i32, i64, u32, u64
from lanewise.passes.float_extremes import is_float_extreme
from lanewise.passes.weak_types import in_32_bits

_WORDS, _FLOATS = "i32 u32", "f32 f64"
_INTEGERS = f"{_WORDS} i64 u64"
_NUMBERS = f"{_INTEGERS} {_FLOATS}"
_EXPANDABLE = frozenset(OPERATIONS) | SUBGROUP_OPS | GROUP_OPS

# The operands' types, and spellings for them. $T is the type and $U its unsigned twin.
_Rows = tuple[tuple[str, dict[str, str]], ...]
_ROWS: _Rows = (
    (_NUMBERS, {"add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "abs": "abs({0})"}),
    # A compiler may take it that this is never negative, which is wrong for the least integer.
    ("i32 i64", {"abs": "abs({0}) + $T(args.zero)"}),
    (_NUMBERS, {"lt": "{0} < {1}", "le": "{0} <= {1}", "gt": "{0} > {1}", "ge": "{0} >= {1}"}),
    (f"bool {_NUMBERS}", {"eq": "{0} == {1}", "ne": "{0} != {1}"}),
    (f"bool {_NUMBERS} i8 u8 i16 u16 f8e4m3 f8e5m2 f16 bf16", {"select": "select({2}, {1}, {0})"}),
    (f"bool {_INTEGERS}", {"bit_and": "{0} & {1}", "bit_or": "{0} | {1}"}),
    ("bool", {"logical_not": "!{0}", "bit_xor": "{0} != {1}", "subgroup_ballot": "lw_ballot({0})"}),
    ("bool", {"subgroup_shuffle": "lw_shuffle(u32({0}), u32({1})) != 0u"}),
    (f"{_WORDS} f32", {"subgroup_shuffle": "bitcast<$T>(lw_shuffle(lw_bits_$T({0}), u32({1})))"}),
    ("i64 u64 f64", {"subgroup_shuffle": "bitcast<$T>(lw_shuffle_wide(lw_bits_$T({0}), u32({1})))"}),
    (
        _INTEGERS,
        {
            "neg": "$T(0) - {0}",
            "minimum": "min({0}, {1})",
            "maximum": "max({0}, {1})",
            "bit_xor": "{0} ^ {1}",
            "bit_not": "~{0}",
            "shl": "lw_shl_$T({0}, {1})",
            "shr": "lw_shr_$T({0}, {1})",
            "quot": "{0} / {1}",
            # Drivers disagree on the signed `%`.
            "rem": "{0} - ({0} / {1}) * {1}",
            "in_range": "$U({0}) < $U({1})",
        },
    ),
    (
        _WORDS,
        {
            "popcount": "$T(countOneBits(u32({0})))",
            "clz": "$T(countLeadingZeros(u32({0})))",
            "ctz": "$T(countTrailingZeros(u32({0})))",
            "reverse_bits": "$T(reverseBits(u32({0})))",
        },
    ),
    (_FLOATS, {"sqrt": "sqrt({0})"}),
    # Without AVX-512, Mesa's software driver leaves a large f64 as it is, and loses the sign of a zero.
    ("f32", {name: f"{name}({{0}})" for name in ("floor", "ceil", "trunc", "round")}),
    (_FLOATS, {name: f"lw_{name}_$T({{0}})" for name in ("neg", "isnan", "isinf", "isfinite")}),
    # wgpu's `!=` is false for NaN.
    (_FLOATS, {"div": "{0} / {1}", "ne": "!({0} == {1})"}),
    (_FLOATS, {"fma": "fma({0}, {1}, {2})"}),
    ("f32", {"div": "lw_quotient({0}, {1})", "approx_div": "lw_quotient({0}, {1})", "approx_rcp": "1f / {0}"}),
)
_WITH_FMA: _Rows = (("f32", {"div": "lw_divide({0}, {1})", "sqrt": "lw_sqrt({0})"}),)
_THROUGH_F64: _Rows = (("f32", {"fma": "lw_fma({0}, {1}, {2})"}),)
_APPROXIMATE: _Rows = (
    ("f32", {"approx_exp2": "exp2({0})", "approx_log2": "log2({0})", "approx_rsqrt": "inverseSqrt({0})"}),
)


@functools.cache
def _spellings(target: Target) -> dict[tuple[str, str], str]:
    rows = _ROWS + (_WITH_FMA if target.has_fma else _THROUGH_F64 if target.has_float64 else ())
    return {
        (op, name): spelling.replace("$T", name).replace("$U", f"u{name[1:]}")
        for names, row in rows + (_APPROXIMATE if target.special_values else ())
        for name in names.split()
        for op, spelling in row.items()
    }


def held_as(dtype: DType) -> DType:
    """The WGSL type that holds a value."""
    if dtype is bool_ or not dtype.is_narrow:
        return in_32_bits(dtype)
    return i32 if dtype.is_signed else u32


def is_native(instr: Instr, target: Target) -> bool:
    if instr.op in ATOMICS or instr.op in ("back_off", "fence", "record"):
        return instr.op in ATOMICS and not instr.type.is_narrow and not is_float_extreme(instr)
    if instr.op == "cast":
        types = {instr.args[0].type, instr.type}
        is_narrow = any(each.is_float and each.is_narrow for each in types)
        return not is_narrow or (target.exact_halves and types == {f16, f32})
    if instr.op == "fma" and not (target.has_fma or (target.has_float64 and instr.dtype is f32)):
        # A step of a polynomial loses little by a second rounding, and the exact stand-in is long.
        return instr.args[2].op == "const" and instr.args[0].op in ("const", "fma")
    return instr.op not in _EXPANDABLE or (instr.op, in_32_bits(instr.args[0].type).name) in _spellings(target)


def spelling(instr: Instr, target: Target) -> str:
    first = in_32_bits(instr.args[0].type)
    if instr.op == "cast":
        return cast(first, in_32_bits(instr.type))
    if instr.op == "bitcast":
        return _bitcast(first, in_32_bits(instr.type))
    return _spellings(target)[instr.op, first.name]


def cast(source: DType, target: DType) -> str:
    if source is target:
        return "{0}"
    if source is f16:
        return "unpack2x16float({0}).x"
    if target is f16:
        return "pack2x16float(vec2({0}, 0f)) + args.zero"
    if target is bool_:
        return f"!({{0}} == {held_as(source)}(0))"
    if source is bool_:
        return f"select({held_as(target)}(0), {held_as(target)}(1), {{0}})"
    if source.is_float and target.is_integer:
        if target.is_narrow:
            return f"{held_as(target)}(clamp(lw_to_i32_{source}({{0}}), {target.min}i, {target.max}i))"
        return f"lw_to_{target}_{source}({{0}})"
    if target.is_narrow:
        return from_low_bits(target, "u32({0})")
    if held_as(source) is i32 and target in (i64, u64):
        # Mesa 22 gets `i64(x) < 3` wrong if it can see the extension.
        return f"{target}(i64({{0}}) + i64(args.zero))"
    if held_as(source) is u32 and target is i64:
        return "i64(u64({0}))"
    return f"{target}({{0}})"


def from_low_bits(dtype: DType, word: str) -> str:
    """The narrow value in the low bits of a u32."""
    if dtype is bool_:
        return f"({word} & 0xffu) != 0u"
    if dtype.is_signed:
        return f"i32({word} << {32 - dtype.bits}u) >> {32 - dtype.bits}u"
    return f"{word} & {dtype.unsigned.max:#x}u"


def _bitcast(source: DType, target: DType) -> str:
    if source.is_narrow:
        return from_low_bits(target, "u32({0})")
    return f"bitcast<{target}>({{0}})" if source.is_float != target.is_float else f"{target}({{0}})"


def literal(value: float, dtype: DType) -> str:
    """A constant, of exactly its type, in a form that needs no parentheses."""
    dtype = in_32_bits(dtype)
    bits = numerics.encode(value, dtype)
    value = numerics.decode(bits, dtype)
    if dtype is bool_:
        return "true" if value else "false"
    if dtype.is_float and dtype.is_narrow:
        return f"{bits:#06x}u"
    if dtype.is_integer:
        suffix = "l" * (dtype.bits == 64) + ("i" if dtype.is_signed else "u")
        text = f"{value + 1}{suffix} - 1{suffix}" if value < 0 and value == dtype.min else f"{value}{suffix}"
    elif bits and not float(np.finfo(dtype.carrier).tiny) <= abs(value) < math.inf:
        # WGSL has no such literals, and may drop a zero's sign.
        return f"lw_float_{dtype}({bits:#x}{'u' if dtype is f32 else 'lu'})"
    else:
        text = f"{value!r}lf" if dtype is f64 else f"{value!r}f"
    return f"({text})" if text.startswith("-") else text
