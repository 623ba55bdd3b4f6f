"""The device functions that generated code calls. A kernel's source holds only those that it uses."""

from __future__ import annotations

import re

from lanewise.backends.print_log import CAPACITY, CLAIMED, DROPPED, FIRST
from lanewise.ir.types import DType, f8e4m3, f8e5m2

TYPEDEFS = """\
typedef signed char i8;   typedef short i16;          typedef int i32;      typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;
typedef float f32;        typedef double f64;         typedef u16 f16;      typedef u16 bf16;
typedef u8 f8e4m3;        typedef u8 f8e5m2;"""

FLOAT_BITS = {"f32": ("__float_as_uint", "__uint_as_float"), "f64": ("__double_as_longlong", "__longlong_as_double")}
_SIGNED, _INTEGERS = "i32 i64", "i32 u32 i64 u64"
_CONSTRAINTS = {"f16": "h", "i32": "r", "u32": "r", "i64": "l", "u64": "l", "f32": "f", "f64": "d"}
_AMPERE, _ADA = 800, 890
_NAME = re.compile(r"\blw_\w+")


def _each(types: str, text: str) -> list[str]:
    """A definition for each type, which is $T. $U is its unsigned twin and $N its width."""
    return [text.replace("$T", t).replace("$U", f"u{t[1:]}").replace("$N", t[1:]) for t in types.split()]


def _ptx(name: str, result: str, instruction: str, *operands: str) -> str:
    """A function that is one PTX instruction."""
    named = list(zip(operands, "ab", strict=False))
    params = ", ".join(f"{dtype} {arg}" for dtype, arg in named)
    placeholders = ", ".join(f"%{k}" for k in range(len(operands) + 1))
    inputs = ", ".join(f'"{_CONSTRAINTS[dtype]}"({arg})' for dtype, arg in named)
    statement = f'asm("{instruction} {placeholders};" : "={_CONSTRAINTS[result]}"(r) : {inputs});'
    return f"{result} {name}({params}) {{ {result} r; {statement} return r; }}"


def _since(architecture: int, signature: str, modern: str, older: str) -> str:
    return f"{signature} {{\n#if __CUDA_ARCH__ >= {architecture}\n    {modern}\n#else\n    {older}\n#endif\n}}"


def _extremum(name: str) -> list[str]:
    """PTX orders -0 before +0, which C's fmin and fmax do not promise."""
    by_hand = f"return a != a || b != b ? a + b : lw_{name}_of_numbers(a, b);"
    one_instruction = f'f32 r; asm("{name}.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r;'
    return [
        *(_ptx(f"lw_{name}_of_numbers", t, f"{name}.{t}", t, t) for t in ("f32", "f64")),
        _since(_AMPERE, f"f32 lw_{name}(f32 a, f32 b)", one_instruction, by_hand),
        f"f64 lw_{name}(f64 a, f64 b) {{ {by_hand} }}",
    ]


def _atomic_extremum(name: str) -> list[str]:
    """The hardware's own, on the bits, would lose a NaN. Most values change nothing, and then take only a load."""
    return [
        f"{t} lw_atomic_{name}({t}* at, {t} x) {{\n"
        f"    for (u{t[1:]} seen = *(volatile u{t[1:]}*)at;;) {{\n"
        f"        const u{t[1:]} old = seen, kept = {to_bits}(lw_{name}({from_bits}(old), x));\n"
        f"        if (kept == old || (seen = atomicCAS((u{t[1:]}*)at, old, kept)) == old) return {from_bits}(old);\n"
        "    }\n}"
        for t, (to_bits, from_bits) in FLOAT_BITS.items()
    ]


def _truncations() -> list[str]:
    """PTX saturates, but only some of its forms turn NaN into 0."""
    definitions = []
    for target in _INTEGERS.split():
        for source in ("f32", "f64"):
            instruction = f"cvt.rzi.{target.replace('i', 's')}.{source}"
            definition = _ptx(f"lw_to_{target}", target, instruction, source)
            if "64" in source + target:
                definition = definition.replace("return r", "return a != a ? 0 : r")
            definitions.append(definition)
    return definitions


def _round_pair(dtype: str, older: str) -> str:
    modern = f'u32 r; asm("cvt.rn.{dtype}x2.f32 %0, %1, %2;" : "=r"(r) : "f"(high), "f"(low)); return r;'
    return _since(
        _AMPERE, f"u32 lw_to_{dtype}x2(f32 low, f32 high)", modern, f"return lw_pack({older}(low), {older}(high));"
    )


def _round_float8(dtype: DType) -> str:
    layout = dtype.format
    shift, anchor = 23 - layout.fraction_bits, layout.least_subnormal * 2**23
    # The instruction can only saturate, and infinity's bits follow those of the greatest number.
    overflow = f" + (fabsf(a) >= {layout.limit}f)" if layout.has_infinity else ""
    instruction = f"cvt.rn.satfinite.{dtype.name.removeprefix('f8')}x2.f32"
    modern = f'u16 r; asm("{instruction} %0, %1, %2;" : "=h"(r) : "f"(0.0f), "f"(a)); return r{overflow};'
    older = (
        f"u32 bits = __float_as_uint(a), size = (bits & 0x7fffffff) - {127 - layout.bias << 23:#x};",
        f"u32 normal = min((size + {(1 << shift - 1) - 1:#x} + (size >> {shift} & 1)) >> {shift}, {layout.top:#x}u);",
        f"u32 subnormal = __float_as_uint(__fadd_rn(fabsf(a), {anchor}f)) & 0x7f;  // The sum does the rounding.",
        f"return a != a ? 0x7f : (fabsf(a) < {layout.least_normal}f ? subnormal : normal) | (bits >> 24 & 0x80);",
    )
    return _since(_ADA, f"{dtype} lw_to_{dtype}(f32 a)", modern, "\n    ".join(older))


# Each comes after those that it calls.
_DEFINITIONS = (
    *_each(_SIGNED, "$T lw_add($T a, $T b) { return ($U)a + ($U)b; }"),
    *_each(_SIGNED, "$T lw_sub($T a, $T b) { return ($U)a - ($U)b; }"),
    *_each(_SIGNED, "$T lw_mul($T a, $T b) { return ($U)a * ($U)b; }"),
    *_each(_SIGNED, "$T lw_neg($T a) { return -($U)a; }"),
    *_each(_SIGNED, "$T lw_abs($T a) { return a < 0 ? lw_neg(a) : a; }"),
    *_each(_INTEGERS, "$T lw_shl($T a, $T n) { return ($U)n < $N ? ($U)a << n : 0; }"),
    *_each(_SIGNED, "$T lw_shr($T a, $T n) { return a >> (($U)n < $N ? n : $N - 1); }"),
    *_each("u32 u64", "$T lw_shr($T a, $T n) { return n < $N ? a >> n : 0; }"),
    *(_ptx("lw_opaque", t, "mov.b32", t) for t in ("i32", "u32")),
    "u32 lw_rotl(u32 a, u32 n) { return __funnelshift_l(a, a, n); }",
    "u32 lw_rotr(u32 a, u32 n) { return __funnelshift_r(a, a, n); }",
    *_each(
        _INTEGERS,
        "$U lw_trips($T start, $T stop, $T step) {\n"
        "    if (step > 0) return start < stop ? (($U)stop - ($U)start - 1) / ($U)step + 1 : 0;\n"
        "    return step != 0 && start > stop ? (($U)start - ($U)stop - 1) / -($U)step + 1 : 0;\n}",
    ),
    *_each("f32 f64", "bool lw_isnan($T a) { return a != a; }"),
    *_extremum("min"),
    *_extremum("max"),
    *(_ptx(f"lw_{name}", "f32", f"{name}.approx.ftz.f32", "f32") for name in ("ex2", "lg2", "rcp", "rsqrt")),
    # Correctly rounded, as `1 / a` is. That branches for extreme values, which keeps neighbours from overlapping.
    "f32 lw_reciprocal(f32 a) {\n"
    '    f32 r; asm("rcp.approx.f32 %0, %1;" : "=f"(r) : "f"(a));\n'
    "    const f32 error = __fmaf_rn(-a, r, 1.0f), better = __fmaf_rn(r, __fmaf_rn(error, error, error), r);\n"
    "    return better != better ? r : better;\n}",
    _ptx("lw_quick_div", "f32", "div.full.f32", "f32", "f32"),
    _ptx("lw_tanh", "f32", "tanh.approx.f32", "f32"),
    *_truncations(),
    "u32 lw_pack(u16 a, u16 b) { return a | (u32)b << 16; }",
    "u32 lw_pack(u8 a, u8 b, u8 c, u8 d) { return a | (u32)b << 8 | (u32)c << 16 | (u32)d << 24; }",
    # Given a 16-bit choice between 1 and 0, ptxas may convert it to f32 as an integer, though it is the bits of an f16.
    'f16 lw_as_f16(u32 a) { f16 r; asm("{ .reg .b16 h; mov.b32 {%0, h}, %1; }" : "=h"(r) : "r"(a)); return r; }',
    _ptx("lw_from_f16", "f32", "cvt.f32.f16", "f16"),
    "f32 lw_from_bf16(bf16 a) { return __uint_as_float((u32)a << 16); }",
    *(_ptx("lw_to_f16", "f16", f"cvt.rn.f16.{t}", t) for t in ("f32", "f64")),
    "bf16 lw_round_bits(f32 a) {\n"
    "    u32 bits = __float_as_uint(a);\n"
    "    return a != a ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;\n}",
    _round_pair("f16", "lw_to_f16"),
    _round_pair("bf16", "lw_round_bits"),
    "bf16 lw_to_bf16(f32 a) { return lw_to_bf16x2(a, 0.0f); }",
    "f32 lw_round_bf16(f32 a) { return __uint_as_float(lw_to_bf16x2(0.0f, a)); }",
    "f32 lw_from_f8e5m2(f8e5m2 a) { return lw_from_f16(lw_as_f16((u32)a << 8)); }",
    _since(
        _ADA,
        "f32 lw_from_f8e4m3(f8e4m3 a)",
        'u32 r; asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(r) : "h"((u16)a)); return lw_from_f16(lw_as_f16(r));',
        "u32 size = a & 0x7f;  // In the fields of an f16, it is 256 times too small.\n"
        "    return lw_from_f16(lw_as_f16(size == 0x7f ? 0x7e00 : size << 7 | (a & 0x80) << 8)) * 256.0f;",
    ),
    _round_float8(f8e4m3),
    _round_float8(f8e5m2),
    *(
        f"f32 lw_round_to_odd({dtype} a) {{  // A second rounding of this acts as the only one.\n"
        f"    f32 cut = __{name}2float_rz(a);\n"
        f"    return __uint_as_float(__float_as_uint(cut) | (({dtype})cut != a));\n}}"
        for dtype, name in (("i32", "int"), ("u32", "uint"), ("i64", "ll"), ("u64", "ull"), ("f64", "double"))
    ),
    "bool lw_is_aligned(const void* array, u64 offset, u32 item, u32 bytes) {\n"
    "    return ((u64)array + offset * item) % bytes == 0;\n}",
    "f32 lw_atomic_add(f32* at, f32 x) {\n"
    "    // The hardware flushes subnormals, which cannot matter beside an addend of 2**-100 or more.\n"
    "    if (!(fabsf(x) < 7.8886091e-31f)) return atomicAdd(at, x);\n"
    "    for (u32 seen = *(volatile u32*)at;;) {\n"
    "        u32 old = seen, sum = __float_as_uint(__uint_as_float(old) + x);\n"
    "        if (sum == old || (seen = atomicCAS((u32*)at, old, sum)) == old) return __uint_as_float(old);\n"
    "    }\n}",
    *_atomic_extremum("min"),
    *_atomic_extremum("max"),
    'u32 lw_lane() { u32 r; asm("mov.u32 %0, %%laneid;" : "=r"(r)); return r; }',
    "void lw_back_off(u32 failures) {  // For a random time, whose limit doubles up to a millisecond.\n"
    "    __nanosleep(((u32)clock() + lw_lane()) * 0x9e3779b9u >> 27 - (failures < 15 ? failures : 15));\n}",
    "u32 lw_cas_part(void* at, u32 mask, u32 expected, u32 x, bool is_bool) {  // Of 8 or 16 bits.\n"
    "    u32 *word = (u32*)((u64)at & ~3ull), shift = ((u64)at & 3) * 8;\n"
    "    for (u32 seen = *(volatile u32*)word;;) {\n"
    "        u32 old = seen, part = old >> shift & mask;\n"
    "        if ((is_bool ? part != 0 : part) != (expected & mask)) return part;\n"
    "        if ((seen = atomicCAS(word, old, old & ~(mask << shift) | (x & mask) << shift)) == old) return part;\n"
    "    }\n}",
    "void lw_add_part(void* at, u32 mask, u32 x) {  // One of the lanes that meet at an element adds for all.\n"
    "    u32 peers = __match_any_sync(__activemask(), (u64)at), total = 0;\n"
    "    for (u32 rest = peers; rest; rest &= rest - 1) total += __shfl_sync(peers, x, __ffs(rest) - 1);\n"
    "    if (lw_lane() != __ffs(peers) - 1) return;\n"
    "    u32 *word = (u32*)((u64)at & ~3ull), shift = ((u64)at & 3) * 8;\n"
    "    for (u32 failures = 0;; lw_back_off(failures++)) {\n"
    "        u32 old = *(volatile u32*)word, sum = (old >> shift) + total & mask;\n"
    "        if (atomicCAS(word, old, old & ~(mask << shift) | sum << shift) == old) return;\n"
    "    }\n}",
    "bool lw_claim(u64* record, u64 kernel) {  // It is in the host's memory, where atomics are slow.\n"
    "    return lw_lane() == __ffs(__activemask()) - 1 && !*(volatile u64*)record && !atomicCAS(record, 0, kernel);\n}",
    "u64* lw_room_in_log(u64* log, u64 words) {  // Null if there is none.\n"
    f"    const u64 at = atomicAdd(log + {CLAIMED}, words);\n"
    f"    if (at + words <= {CAPACITY}) return log + {FIRST} + at;\n"
    f"    if (at <= {CAPACITY}) log[{FIRST} + at] = 0;\n"
    f"    atomicAdd(log + {DROPPED}, 1ull);\n"
    "    return nullptr;\n}",
)
_NAMES = [_NAME.findall(definition) for definition in _DEFINITIONS]


def names_in(code: str) -> list[str]:
    return _NAME.findall(code)


def definitions(used: set[str]) -> list[str]:
    """The definitions of these helpers and of those that they call."""
    needed, found = set(used), []
    for definition, (name, *calls) in zip(reversed(_DEFINITIONS), reversed(_NAMES), strict=True):
        if name in needed:
            needed.update(calls)
            found.append(f"__device__ __forceinline__ {definition}")
    return found[::-1]
