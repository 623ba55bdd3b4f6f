"""Casts to and from the narrow floats, in integer operations. Each rounds once and keeps subnormals."""

from __future__ import annotations

from functools import cache

from lanewise import lang as lw
from lanewise.ir import DType

_SINGLE = lw.f32.format


@lw.func
def _from_bf16(x: lw.Value) -> lw.Value:
    return lw.bitcast(lw.u32(lw.bitcast(x, lw.u16)) << 16, lw.f32)


@lw.func
def _to_bf16(x: lw.Value) -> lw.Value:
    bits = lw.bitcast(x, lw.u32)
    nearest = lw.select(lw.isnan(x), 0x7FC0_0000, bits + 0x7FFF + (bits >> 16 & 1))
    return lw.bitcast(lw.u16(nearest >> 16), lw.bf16)


def _alignment(dtype: DType) -> tuple[int, int]:
    """The fraction bits that f32 has more, and the difference between the exponent fields in f32's position."""
    layout = dtype.format
    return _SINGLE.fraction_bits - layout.fraction_bits, _SINGLE.bias - layout.bias << _SINGLE.fraction_bits


def _widening(source: DType) -> lw.Func:
    """A function that converts to f32, from a type whose subnormals are normal there."""
    layout, (shift, rebias) = source.format, _alignment(source)
    sign, least_normal, step = layout.sign, 1 << layout.fraction_bits, layout.least_subnormal
    not_finite = layout.top if layout.has_infinity else layout.nan

    @lw.func
    def widen(x: lw.Value) -> lw.Value:
        bits = lw.i32(lw.bitcast(x, source.unsigned))
        size = bits & sign - 1
        wide = lw.select(size >= not_finite, size << shift | 0x7F80_0000, (size << shift) + rebias)
        wide = lw.select(size < least_normal, lw.bitcast(lw.f32(size) * step, lw.i32), wide)
        return lw.bitcast(wide | (bits & sign) << 32 - source.bits, lw.f32)

    return widen


def _narrowing(target: DType) -> lw.Func:
    """A function that converts from f32, to a type whose subnormals are normal there."""
    layout, (shift, rebias) = target.format, _alignment(target)
    sign, top, nan, least_normal = layout.sign, layout.top, layout.nan, layout.least_normal
    # Next to this, f32 has the spacing of the target's subnormals, so a sum does the rounding.
    anchor = layout.least_subnormal * 2**_SINGLE.fraction_bits

    @lw.func
    def narrow(x: lw.Value) -> lw.Value:
        bits = lw.bitcast(x, lw.i32)
        size = bits & 0x7FFF_FFFF
        normal = lw.minimum((size - rebias + ((1 << shift - 1) - 1) + (size >> shift & 1)) >> shift, top)
        subnormal = lw.bitcast(abs(x) + anchor, lw.i32) - lw.bitcast(anchor, lw.i32)
        rounded = lw.select(lw.isnan(x), nan, lw.select(abs(x) < least_normal, subnormal, normal))
        return lw.bitcast(target.unsigned(rounded | bits >> 32 - target.bits & sign), target)

    return narrow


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


def _through_f32(target: DType) -> lw.Func:
    @lw.func
    def convert(x: lw.Value) -> lw.Value:
        return target(_to_odd_f32(x))

    return convert


@cache
def conversion(source: DType, target: DType) -> lw.Func | None:
    if not any(each.is_float and each.is_narrow for each in (source, target)):
        return None
    if target is lw.f32:
        return _from_bf16 if source is lw.bf16 else _widening(source)
    if source is lw.f32:
        return _to_bf16 if target is lw.bf16 else _narrowing(target)
    return _through_f32(target)
