"""Rounding a float to a whole number, from its bits."""

from __future__ import annotations

from lanewise import lang as lw


@lw.func
def _bits(x: lw.Value) -> lw.Value:
    return lw.bitcast(x, lw.u64 if x.dtype.bits == 64 else lw.u32)


@lw.func
def trunc(x: lw.Value) -> lw.Value:
    bits, places, bias = _bits(x), 52 if x.dtype.bits == 64 else 23, 1023 if x.dtype.bits == 64 else 127
    exponent = lw.i32(bits << 1 >> (places + 1)) - bias
    dropped = bits.dtype(lw.select(exponent < 0, x.dtype.bits - 1, lw.maximum(places - exponent, 0)))
    return lw.bitcast(bits >> dropped << dropped, x.dtype)


@lw.func
def _away_from_zero(whole: lw.Value, x: lw.Value, is_due: lw.Value) -> lw.Value:
    return lw.select(is_due & (_bits(whole) != _bits(x)), whole + lw.copysign(x.dtype(1), x), whole)


@lw.func
def floor(x: lw.Value) -> lw.Value:
    return _away_from_zero(lw.trunc(x), x, _bits(x) >> (x.dtype.bits - 1) == 1)


@lw.func
def ceil(x: lw.Value) -> lw.Value:
    return _away_from_zero(lw.trunc(x), x, _bits(x) >> (x.dtype.bits - 1) == 0)


@lw.func
def round(x: lw.Value) -> lw.Value:
    whole = lw.trunc(x)
    rest, is_odd = abs(x - whole), lw.trunc(0.5 * whole) != 0.5 * whole
    return _away_from_zero(whole, x, (rest > 0.5) | ((rest == 0.5) & is_odd))
