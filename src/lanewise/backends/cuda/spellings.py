"""How types, constants and scalar operations are written in CUDA C++. What has a spelling is native.

A spelling is a format string in which each operand stands once, so an operand may be any expression.
"""

from __future__ import annotations

import math

import numpy as np

from lanewise.ir import OPERATIONS, DType, Instr
from lanewise.ir.instructions import ATOMICS, GROUP_OPS, SUBGROUP_OPS
from lanewise.ir.types import ML_DTYPES, bool_, f16, f32, f64, i32

_SIGNED, _UNSIGNED, _FLOATS = "i32 i64", "u32 u64", "f32 f64"
_INTEGERS = f"{_SIGNED} {_UNSIGNED}"
_NUMBERS = f"{_INTEGERS} {_FLOATS}"

# CUDA documents these as at most 3 ULP from the correctly rounded result. Its f32 tan, erfc and pow and its
# f64 erfc may be 4 or more from it, and so more than 4 from the true value, and its f64 pow(2, n) is
# not always exact: the prelude has those.
_LIBRARY = "sqrt floor ceil trunc rsqrt exp exp2 expm1 log log2 log1p sin cos asin acos atan sinh cosh tanh erf"
_LIBRARY_CALLS = {name: f"{name}$F({{0}})" for name in _LIBRARY.split()} | {
    "abs": "fabs$F({0})",
    "round": "rint$F({0})",
    "fma": "fma$F({0}, {1}, {2})",
    "copysign": "copysign$F({0}, {1})",
    "atan2": "atan2$F({0}, {1})",
}
OPERATORS = {"add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "neg": "-{0}"}
"""Right for a signed type only where it cannot overflow."""

# The operands' types, and spellings for them. $T is the type and $U its unsigned twin; $F and $L are the
# suffixes of C's f32 functions and of CUDA's 64-bit intrinsics.
_ROWS: tuple[tuple[str, dict[str, str]], ...] = (
    (f"{_UNSIGNED} {_FLOATS}", OPERATORS),
    (f"bool {_NUMBERS}", {"eq": "{0} == {1}", "ne": "{0} != {1}"}),
    (f"bool {_NUMBERS}", {"subgroup_shuffle": "__shfl_sync(~0u, {0}, (i32){1} & 31)"}),
    (_NUMBERS, {"lt": "{0} < {1}", "le": "{0} <= {1}", "gt": "{0} > {1}", "ge": "{0} >= {1}"}),
    (f"bool {_INTEGERS}", {"bit_and": "{0} & {1}", "bit_or": "{0} | {1}", "bit_xor": "{0} ^ {1}"}),
    (
        "bool",
        {
            "logical_not": "!{0}",
            "select": "{0} ? {1} : {2}",
            "subgroup_any": "__any_sync(~0u, {0})",
            "subgroup_all": "__all_sync(~0u, {0})",
            "subgroup_ballot": "__ballot_sync(~0u, {0})",
        },
    ),
    (_SIGNED, {name: f"lw_{name}({{0}}, {{1}})" for name in ("add", "sub", "mul")}),
    (_SIGNED, {"neg": "lw_neg({0})", "abs": "lw_abs({0})"}),
    (_UNSIGNED, {"abs": "+{0}"}),
    (
        _INTEGERS,
        {
            "minimum": "min({0}, {1})",
            "maximum": "max({0}, {1})",
            "bit_not": "~{0}",
            "shl": "lw_shl({0}, {1})",
            "shr": "lw_shr({0}, {1})",
            "quot": "{0} / {1}",
            "rem": "{0} % {1}",
            "in_range": "($U){0} < ($U){1}",
            "popcount": "($T)__popc$L({0})",
            "clz": "($T)__clz$L({0})",
            "ctz": "($T)__clz$L(__brev$L({0}))",
            "reverse_bits": "($T)__brev$L({0})",
        },
    ),
    ("i32 u32", {"rotl": "($T)lw_rotl({0}, {1})", "rotr": "($T)lw_rotr({0}, {1})"}),
    ("i32", {"mul_high": "__mulhi({0}, {1})"}),
    ("u32", {"mul_high": "__umulhi({0}, {1})"}),
    ("i64", {"mul_high": "__mul64hi({0}, {1})"}),
    ("u64", {"mul_high": "__umul64hi({0}, {1})"}),
    (_FLOATS, _LIBRARY_CALLS),
    (_FLOATS, {"div": "{0} / {1}", "isnan": "lw_isnan({0})"}),
    (_FLOATS, {"minimum": "lw_min({0}, {1})", "maximum": "lw_max({0}, {1})"}),
    ("f64", {"tan": "tan({0})"}),
    (
        "f32",
        {
            "approx_div": "lw_quick_div({0}, {1})",
            "approx_exp2": "lw_ex2({0})",
            "approx_log2": "lw_lg2({0})",
            "approx_rcp": "lw_rcp({0})",
            "approx_rsqrt": "lw_rsqrt({0})",
            "approx_tanh": "lw_tanh({0})",
        },
    ),
)


def _specialise(spelling: str, name: str) -> str:
    suffixes = {"$F": "f" if name == "f32" else "", "$L": "ll" if name.endswith("64") else ""}
    for placeholder, text in {"$T": name, "$U": f"u{name[1:]}", **suffixes}.items():
        spelling = spelling.replace(placeholder, text)
    return spelling


_SPELLINGS = {
    (op, name): _specialise(spelling, name)
    for names, row in _ROWS
    for name in names.split()
    for op, spelling in row.items()
}
_EXPANDABLE = frozenset(OPERATIONS) | SUBGROUP_OPS | GROUP_OPS


def c_type(dtype: DType) -> str:
    return dtype.concrete.name


def stored_type(dtype: DType) -> str:
    """The type of an array's elements. A bool is a byte, and any but zero is true."""
    return "u8" if dtype is bool_ else c_type(dtype)


def is_native(instr: Instr) -> bool:
    if instr.op in ATOMICS:
        return instr.op == "atomic_add" or not instr.type.is_narrow
    return instr.op not in _EXPANDABLE or (instr.op, c_type(instr.args[0].type)) in _SPELLINGS


def spelling(instr: Instr) -> str:
    first = instr.args[0].type.concrete
    if instr.op == "cast":
        return cast(first, instr.type.concrete)
    if instr.op == "bitcast":
        return _bitcast(first, instr.type.concrete)
    return _SPELLINGS[instr.op, first.name]


def cast(source: DType, target: DType) -> str:
    if source is target:
        return f"({target}){{0}}"
    if source.is_float and source.is_narrow:
        widened = f"lw_from_{source}({{0}})"
        return widened if target is f32 else cast(f32, target).format(widened)
    if target is bool_:
        return "{0} != 0"
    if target is f16:
        # An integer that f32 must round is far past the greatest f16.
        return "lw_to_f16({0})" if source.is_float else "lw_to_f16((f32){0})"
    if target in ML_DTYPES:
        exact = "{0}" if source is f32 else "(f32){0}" if source.is_narrow else "lw_round_to_odd({0})"
        return f"lw_to_{target}({exact})"
    if source.is_float and target.is_integer:
        if target.is_narrow:
            return f"({target})min(max({cast(source, i32)}, {target.min}), {target.max})"
        return f"lw_to_{target}({{0}})"
    return f"({target}){{0}}"


def _bitcast(source: DType, target: DType) -> str:
    if target is f16:
        return "lw_as_f16({0})"
    if source.is_narrow or source.is_float == target.is_float:
        return f"({target}){{0}}"
    if target.is_float:
        return "__uint_as_float({0})" if target is f32 else "__longlong_as_double({0})"
    return f"({target})__float_as_uint({{0}})" if source is f32 else f"({target})__double_as_longlong({{0}})"


def literal(instr: Instr) -> str:
    """A constant, of exactly its type, in a form that needs no parentheses."""
    dtype, value = instr.type.concrete, instr.constant
    if dtype is bool_:
        return "true" if value else "false"
    if dtype.is_narrow:
        return f"{dtype}({instr.attr:#06x})" if dtype.is_float else f"{dtype}({value})"
    if dtype.is_integer:
        suffix = ("" if dtype.is_signed else "u") + ("ll" if dtype.bits == 64 else "")
        text = f"{value + 1}{suffix} - 1" if dtype.is_signed and value == dtype.min else f"{value}{suffix}"
    elif not math.isfinite(value) or 0 < abs(value) < float(np.finfo(dtype.carrier).tiny):
        return _bitcast(dtype.unsigned, dtype).format(f"{instr.attr:#x}{'u' if dtype is f32 else 'ull'}")
    elif dtype is f64:
        text = repr(value)
    else:
        # Nine digits name an f32 even for a compiler that reads them through f64.
        text = f"{float(f'{value:.9g}')!r}f"
    return f"({text})" if text.startswith("-") else text
