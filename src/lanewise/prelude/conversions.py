"""Casts to and from f16 and bf16, in integer operations. Each rounds once and keeps subnormals."""

from __future__ import annotations

from functools import cache

from lanewise import lang as lw
from lanewise.ir import DType

_REBIAS = (127 - 15) << 23
"""The difference between f32's and f16's exponent fields, in f32's position."""


@lw.func
def _from_bf16(x: lw.Value) -> lw.Value:
    return lw.bitcast(lw.u32(lw.bitcast(x, lw.u16)) << 16, lw.f32)


@lw.func
def _to_bf16(x: lw.Value) -> lw.Value:
    bits = lw.bitcast(x, lw.u32)
    nearest = lw.select(lw.isnan(x), 0x7FC0_0000, bits + 0x7FFF + (bits >> 16 & 1))
    return lw.bitcast(lw.u16(nearest >> 16), lw.bf16)


@lw.func
def _from_f16(x: lw.Value) -> lw.Value:
    bits = lw.i32(lw.bitcast(x, lw.u16))
    size = bits & 0x7FFF
    wide = lw.select(size >= 0x7C00, size << 13 | 0x7F80_0000, (size << 13) + _REBIAS)
    wide = lw.select(size < 0x0400, lw.bitcast(lw.f32(size) * 2.0**-24, lw.i32), wide)
    return lw.bitcast(wide | (bits & 0x8000) << 16, lw.f32)


@lw.func
def _to_f16(x: lw.Value) -> lw.Value:
    bits = lw.bitcast(x, lw.i32)
    size = bits & 0x7FFF_FFFF
    normal = lw.minimum((size - _REBIAS + 0xFFF + (size >> 13 & 1)) >> 13, 0x7C00)
    # Next to 0.5, f32 has the spacing of f16's subnormals, so the sum does the rounding.
    subnormal = lw.bitcast(abs(x) + 0.5, lw.i32) - 0x3F00_0000
    narrow = lw.select(lw.isnan(x), 0x7E00, lw.select(abs(x) < 2.0**-14, subnormal, normal))
    return lw.bitcast(lw.u16(narrow | bits >> 16 & 0x8000), lw.f16)


@lw.func
def _to_odd_f32(x: lw.Value) -> lw.Value:
    """`x` truncated to f32, with the last bit set if anything was lost: a second rounding then acts as the only."""
    if x.dtype.is_narrow or x.dtype == lw.f32:
        return lw.f32(x)
    if x.dtype.is_float:
        nearest = lw.f32(x)
        back = x.dtype(nearest)
        odd = lw.bitcast(nearest, lw.u32) - lw.u32(abs(back) > abs(x)) | 1
        return lw.select(back == x, nearest, lw.bitcast(odd, lw.f32))
    size = x.dtype.unsigned(abs(x))
    excess = x.dtype.bits - 24 - lw.minimum(lw.clz(size), x.dtype.bits - 24)
    kept = size >> excess
    odd = lw.f32((kept | (kept << excess != size)) << excess)
    return lw.select(x < 0, -odd, odd)


@cache
def _through_f32(target: DType) -> lw.Func:
    @lw.func
    def convert(x: lw.Value) -> lw.Value:
        return target(_to_odd_f32(x))

    return convert


_DIRECT = {
    (lw.bf16, lw.f32): _from_bf16,
    (lw.f32, lw.bf16): _to_bf16,
    (lw.f16, lw.f32): _from_f16,
    (lw.f32, lw.f16): _to_f16,
}


def conversion(source: DType, target: DType) -> lw.Func | None:
    if {source, target}.isdisjoint((lw.f16, lw.bf16)):
        return None
    return _DIRECT.get((source, target)) or _through_f32(target)
