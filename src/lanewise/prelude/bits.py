"""What most machines have an instruction for, made from narrower integers and from a float's bits."""

from __future__ import annotations

from lanewise import lang as lw
from lanewise.prelude.math.floats import bits_of, constants


@lw.func
def _halves(x: lw.Value) -> lw.Value:
    """The high and low words of a 64-bit integer."""
    return lw.u32(x >> 32), lw.u32(x)


@lw.func
def popcount(x: lw.Value) -> lw.Value:
    high, low = _halves(x)
    return x.dtype(lw.popcount(high) + lw.popcount(low))


@lw.func
def clz(x: lw.Value) -> lw.Value:
    high, low = _halves(x)
    return x.dtype(lw.select(high == 0, 32 + lw.clz(low), lw.clz(high)))


@lw.func
def ctz(x: lw.Value) -> lw.Value:
    high, low = _halves(x)
    return x.dtype(lw.select(low == 0, 32 + lw.ctz(high), lw.ctz(low)))


@lw.func
def reverse_bits(x: lw.Value) -> lw.Value:
    high, low = _halves(x)
    return x.dtype(lw.u64(lw.reverse_bits(low)) << 32 | lw.u64(lw.reverse_bits(high)))


@lw.func
def mul_high(a: lw.Value, b: lw.Value) -> lw.Value:
    word, half = a.dtype.unsigned, a.dtype.bits // 2
    x, y, mask = word(a), word(b), (1 << half) - 1
    middle = (x >> half) * (y & mask) + ((x & mask) * (y & mask) >> half)
    carry = (x & mask) * (y >> half) + (middle & mask)
    high = a.dtype((x >> half) * (y >> half) + (middle >> half) + (carry >> half))
    if a.dtype.is_signed:
        high -= lw.select(a < 0, b, 0) + lw.select(b < 0, a, 0)
    return high


@lw.func
def copysign(size: lw.Value, sign: lw.Value) -> lw.Value:
    top = 1 << size.dtype.bits - 1
    return lw.bitcast(bits_of(size) & top - 1 | bits_of(sign) & top, size.dtype)


@lw.func
def minimum(a: lw.Value, b: lw.Value) -> lw.Value:
    """The lesser of two floats. Equal ones differ at most in the sign of a zero."""
    return lw.select(a == b, lw.bitcast(bits_of(a) | bits_of(b), a.dtype), lw.select((a < b) | lw.isnan(a), a, b))


@lw.func
def maximum(a: lw.Value, b: lw.Value) -> lw.Value:
    return lw.select(a == b, lw.bitcast(bits_of(a) & bits_of(b), a.dtype), lw.select((a > b) | lw.isnan(a), a, b))


@lw.func
def _split(x: lw.Value) -> lw.Value:
    """Two floats of half the digits that add up to x."""
    dropped = constants(x).FRACTION_BITS // 2 + 1
    high = lw.bitcast((bits_of(x) + (1 << dropped - 1)) >> dropped << dropped, x.dtype)
    return high, x - high


@lw.func
def fma(a: lw.Value, b: lw.Value, c: lw.Value) -> lw.Value:
    """Dekker's exact product and Knuth's exact sum. A result very near a tie may round the other way."""
    (a_high, a_low), (b_high, b_low), product = _split(a), _split(b), a * b
    product_tail = (((a_high * b_high - product) + a_high * b_low) + a_low * b_high) + a_low * b_low
    total = product + c
    taken = total - product
    tail = ((product - (total - taken)) + (c - taken)) + product_tail
    return lw.select(
        lw.isfinite(tail) & (tail != 0),
        total + tail,
        lw.select(lw.isinf(c) & lw.isfinite(a) & lw.isfinite(b), c, total),
    )
