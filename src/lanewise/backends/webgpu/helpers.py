"""The WGSL functions that spellings call. A shader gets only those that it uses.

Shader compilers may reassociate, contract, and assume that there is no NaN. They cannot see through the addition
of `args.zero` to a float's bits, as it is 0 only at run time, nor drop a test of those bits.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from lanewise.backends.webgpu.target import Target
from lanewise.ir import SUBGROUP_SIZE, DType
from lanewise.ir.types import f32, f64, i32, i64, u32, u64

EXCHANGE = "lw_exchange"
"""The workgroup memory that stands in for subgroups: a word for each invocation."""

_FIXED = """
fn lw_join(words: vec2<u32>) -> u64 { return u64(words.x) | (u64(words.y) << 32u); }
fn lw_split(x: u64) -> vec2<u32> { return vec2(u32(x), u32(x >> 32u)); }
fn lw_shuffle_wide(x: u64, lane: u32) -> u64 {
    let low = lw_shuffle(u32(x), lane);
    return lw_join(vec2(low, lw_shuffle(u32(x >> 32u), lane)));
}
fn lw_lowering(divisor: f32) -> f32 {
    // A GPU multiplies by the reciprocal, which must not underflow.
    return select(1f, 0x1p-8f, abs(divisor) > 0x1p100f);
}
fn lw_quotient(a: f32, b: f32) -> f32 { return lw_keep_f32(a * lw_lowering(b)) / lw_keep_f32(b * lw_lowering(b)); }
fn lw_divide(dividend: f32, divisor: f32) -> f32 {
    let a = lw_keep_f32(dividend * lw_lowering(divisor));
    let b = lw_keep_f32(divisor * lw_lowering(divisor));
    let q = lw_keep_f32(a / b);
    let step = lw_keep_f32(fma(-q, b, a));
    let better = fma(step, 1f / b, q);
    return select(q, better, lw_isfinite_f32(better) & (abs(step) > 0f));
}
fn lw_sqrt(x: f32) -> f32 {
    let root = lw_keep_f32(sqrt(x));
    let step = lw_keep_f32(fma(-root, root, x));
    let better = lw_keep_f32(fma(step, 0.5f / root, root));
    // Tuckerman's test settles a near tie, where its products cannot underflow.
    let bits = bitcast<u32>(better);
    let down = fma(better, bitcast<f32>(bits - 1u), -x) >= 0f;
    let up = fma(better, bitcast<f32>(bits + 1u), -x) < 0f;
    let rounded = select(better, bitcast<f32>(bits - u32(down) + u32(up)), x > 0x1p-60f);
    return select(root, rounded, lw_isfinite_f32(better) & (abs(step) > 0f));
}
fn lw_fma(a: f32, b: f32, c: f32) -> f32 { return f32(lw_keep_f64(f64(a) * f64(b) + f64(c))); }
"""
_SUBGROUPS = """
fn lw_shuffle(x: u32, lane: u32) -> u32 { return subgroupShuffle(x, lane & 31u); }
fn lw_ballot(vote: bool) -> u32 { return subgroupBallot(vote).x; }
"""
_WITHOUT_SUBGROUPS = f"""
fn lw_shuffle(x: u32, lane: u32) -> u32 {{
    {EXCHANGE}[rank] = x;
    workgroupBarrier();
    let theirs = {EXCHANGE}[(rank & ~31u) | (lane & 31u)];
    workgroupBarrier();
    return theirs;
}}
fn lw_ballot(vote: bool) -> u32 {{
    {EXCHANGE}[rank] = u32(vote) << (rank & 31u);
    workgroupBarrier();
    var votes = 0u;
    for (var lane = 0u; lane < {SUBGROUP_SIZE}u; lane++) {{ votes |= {EXCHANGE}[(rank & ~31u) | lane]; }}
    workgroupBarrier();
    return votes;
}}
"""


def _for_integer(t: DType) -> str:
    u, last = t.unsigned, t.bits - 1
    beyond = f"x >> {last}u" if t.is_signed else f"{t}(0)"
    return f"""
fn lw_bits_{t}(x: {t}) -> {u} {{ return {u}(x); }}
fn lw_shl_{t}(x: {t}, n: {t}) -> {t} {{ return select({t}(0), x << (u32(n) & {last}u), {u}(n) <= {last}); }}
fn lw_shr_{t}(x: {t}, n: {t}) -> {t} {{ return select({beyond}, x >> (u32(n) & {last}u), {u}(n) <= {last}); }}
fn lw_trips_{t}(start: {t}, stop: {t}, step: {t}) -> {u} {{
    if step > 0 && start < stop {{ return ({u}(stop) - {u}(start) - 1) / {u}(step) + 1; }}
    if step < 0 && start > stop {{ return ({u}(start) - {u}(stop) - 1) / ({u}(0) - {u}(step)) + 1; }}
    return {u}(0);
}}
"""


def _for_float(t: DType) -> str:
    u, suffix = t.unsigned, "u" if t is f32 else "lu"
    sign, infinity = 1 << t.bits - 1, 0xFF << 23 if t is f32 else 0x7FF << 52
    size = f"(bitcast<{u}>(x) & {sign - 1:#x}{suffix})"
    return f"""
fn lw_bits_{t}(x: {t}) -> {u} {{ return bitcast<{u}>(x); }}
fn lw_float_{t}(bits: {u}) -> {t} {{ return bitcast<{t}>(bits + {u}(args.zero)); }}
fn lw_keep_{t}(x: {t}) -> {t} {{ return lw_float_{t}(bitcast<{u}>(x)); }}
fn lw_neg_{t}(x: {t}) -> {t} {{ return bitcast<{t}>(bitcast<{u}>(x) ^ {sign:#x}{suffix}); }}
fn lw_isnan_{t}(x: {t}) -> bool {{ return {size} > {infinity:#x}{suffix}; }}
fn lw_isinf_{t}(x: {t}) -> bool {{ return {size} == {infinity:#x}{suffix}; }}
fn lw_isfinite_{t}(x: {t}) -> bool {{ return {size} < {infinity:#x}{suffix}; }}
"""


def _saturating(source: DType, t: DType) -> str:
    most = f"{t.max}{'l' * (t.bits == 64)}{'i' if t.is_signed else 'u'}"
    # Where only the low half is used, NVIDIA's driver would convert to 32 bits, and saturate there.
    converted = f"{t}(x) >> args.zero" if t.bits == 64 else f"{t}(x)"
    return f"""
fn lw_to_{t}_{source}(x: {source}) -> {t} {{
    let inside = select(select({converted}, {most}, x >= {t.max + 1}.0), ~{most}, x <= {t.min}.0);
    return select(inside, {t}(0), lw_isnan_{source}(x));
}}
"""


def _by_name(*texts: str) -> dict[str, str]:
    functions = re.split(r"\n(?=fn )", "".join(texts))
    return {function[3 : function.index("(")]: function.strip() for function in functions if function.strip()}


_INTEGERS = (i32, u32, i64, u64)
_COMMON = _by_name(
    _FIXED,
    *map(_for_integer, _INTEGERS),
    *map(_for_float, (f32, f64)),
    *(_saturating(source, each) for source in (f32, f64) for each in _INTEGERS),
)


def definitions(code: Iterable[str], target: Target) -> list[str]:
    """The functions that these lines call, and those that they call. WGSL takes them in any order."""
    known = _COMMON | _by_name(_SUBGROUPS if target.has_subgroups else _WITHOUT_SUBGROUPS)
    found: dict[str, str] = {}
    pending = [line for line in code if not line.lstrip().startswith("//")]
    while pending:
        for name in re.findall(r"\b(lw_\w+)\(", pending.pop()):
            if name not in found:
                found[name] = known[name]
                pending.append(known[name])
    return [found[name] for name in sorted(found)]
