"""Sine, cosine and tangent. Each writes |x| as quadrant * pi/2 + r, with |r| at most about pi/4."""

import math

from lanewise import lang as lw
from lanewise.prelude.math.floats import bits_of, constants, exact_sum, polynomial


@lw.func
def _quarter_turns(x: lw.Value) -> lw.Value:
    """x * 2/pi modulo 4, for a large x: two words of fixed point, with two bits before the point.

    This is the method of Payne and Hanek. Earlier digits of 2/pi add only multiples of 4, and later ones too
    little to matter, so a window of three words is enough.
    """
    k = constants(x)
    word, width = x.dtype.unsigned, x.dtype.bits
    significand = bits_of(x) & (1 << k.FRACTION_BITS) - 1 | 1 << k.FRACTION_BITS
    start = (bits_of(x) >> k.FRACTION_BITS) - (k.BIAS + k.FRACTION_BITS + 2 - width)
    first, offset = start >> (5 if width == 32 else 6), start & width - 1

    a, b, c, d = word(0), word(0), word(0), word(0)
    for place in lw.unroll(range(len(k.TWO_OVER_PI_WORDS) - 3)):
        here = first == place
        a = lw.select(here, k.TWO_OVER_PI_WORDS[place], a)
        b = lw.select(here, k.TWO_OVER_PI_WORDS[place + 1], b)
        c = lw.select(here, k.TWO_OVER_PI_WORDS[place + 2], c)
        d = lw.select(here, k.TWO_OVER_PI_WORDS[place + 3], d)
    rest = width - offset
    a, b, c = a << offset | b >> rest, b << offset | c >> rest, c << offset | d >> rest

    carried = lw.mul_high(significand, c)
    low = significand * b + carried
    return significand * a + lw.mul_high(significand, b) + word(low < carried), low


@lw.func
def _reduce_large(x: lw.Value) -> lw.Value:
    k = constants(x)
    width, signed = x.dtype.bits, x.dtype.signed
    high, low = _quarter_turns(x)
    quadrant = (high + (1 << width - 3)) >> width - 2
    high -= quadrant << width - 2

    # Cut what is left, a signed fraction, into three pieces that each convert exactly.
    spare = width - k.FRACTION_BITS - 1
    top = x.dtype(signed(high) >> spare) * 2.0 ** (spare + 2 - width)
    middle_bits = (high & (1 << spare) - 1) << width - 2 * spare | low >> 2 * spare
    middle = x.dtype(signed(middle_bits)) * 2.0 ** (2 * spare + 2 - 2 * width)
    bottom = x.dtype(signed(low & (1 << 2 * spare) - 1)) * 2.0 ** (2 - 2 * width)
    head, tail = exact_sum(top, middle)
    return quadrant, lw.fma(head, k.HALF_PI[0], lw.fma(head, k.HALF_PI[1], (tail + bottom) * k.HALF_PI[0]))


@lw.func
def _reduce(x: lw.Value) -> lw.Value:
    """Gives (quadrant, r). Only the quadrant's two low bits mean anything; r is NaN unless x is finite."""
    k = constants(x)
    size = abs(x)
    shifted = lw.fma(size, 2 / math.pi, k.ROUNDER)
    n = shifted - k.ROUNDER
    quadrant, r = bits_of(shifted), size
    for part in lw.unroll(k.HALF_PI):
        r = lw.fma(n, -part, r)
    if (size > k.TRIG_LIMIT) & (size < math.inf):
        quadrant, r = _reduce_large(size)
    return quadrant, r


@lw.func
def _negated_by(x: lw.Value, bits: lw.Value) -> lw.Value:
    """-x if the top one of `bits` is set, else x."""
    return lw.bitcast(bits_of(x) ^ bits & 1 << x.dtype.bits - 1, x.dtype)


@lw.func
def _sine(quadrant: lw.Value, r: lw.Value) -> lw.Value:
    k = constants(r)
    square = r * r
    sine = lw.fma(r * square, polynomial(square, k.SIN), r)
    cosine = lw.fma(square, polynomial(square, k.COS), 1.0)
    return _negated_by(lw.select(quadrant & 1 == 0, sine, cosine), quadrant << r.dtype.bits - 2)


@lw.func
def sin(x: lw.Value) -> lw.Value:
    quadrant, r = _reduce(x)
    return _negated_by(_sine(quadrant, r), bits_of(x))


@lw.func
def cos(x: lw.Value) -> lw.Value:
    quadrant, r = _reduce(x)
    return _sine(quadrant + 1, r)


@lw.func
def tan(x: lw.Value) -> lw.Value:
    quadrant, r = _reduce(x)
    square = r * r
    tangent = lw.fma(r * square, polynomial(square, constants(x).TAN), r)
    return _negated_by(lw.select(quadrant & 1 == 0, tangent, -1.0 / tangent), bits_of(x))
