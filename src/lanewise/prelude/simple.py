"""Operations that are a few others put together."""

from __future__ import annotations

import math

from lanewise import lang as lw


@lw.func
def sign(x: lw.Value) -> lw.Value:
    result = lw.select(x > 0, 1, lw.select(x == 0, 0, x))
    return lw.select(x < 0, -1, result) if x.dtype.kind != "u" else result


@lw.func
def clamp(x: lw.Value, low: lw.Value, high: lw.Value) -> lw.Value:
    return lw.minimum(lw.maximum(x, low), high)


@lw.func
def isinf(x: lw.Value) -> lw.Value:
    return abs(x) == math.inf


@lw.func
def isfinite(x: lw.Value) -> lw.Value:
    return abs(x) < math.inf


@lw.func
def rotl(x: lw.Value, count: lw.Value) -> lw.Value:
    bits, last = x.dtype.unsigned(x), x.dtype.bits - 1
    return x.dtype(bits << (count & last) | bits >> (-count & last))


@lw.func
def rotr(x: lw.Value, count: lw.Value) -> lw.Value:
    return rotl(x, -count)
