"""One step of a tensor core of Hopper, bit for bit, in 32-bit integers."""

from __future__ import annotations

from lanewise import lang as lw
from lanewise.ir.tiles import HOPPER_STEP

_NEVER_LEADS = -1000
_LEAST_TOP = -133


@lw.func
def _split(x: lw.Value, least: lw.Value, digits: lw.Value) -> lw.Value:
    """An exponent of at least `least`, and the significand that goes with it, with `digits` bits after the point."""
    bits = lw.bitcast(x, lw.u32) & 0x7FFF_FFFF
    own = max(lw.i32(bits >> 23), 1) - 127
    exponent = max(own, least)
    significand = lw.select(bits >> 23 == 0, bits, bits & 0x7F_FFFF | 0x80_0000) >> exponent - own + 23 - digits
    return lw.select(bits == 0, _NEVER_LEADS, exponent), significand


@lw.func
def _is_negative(x: lw.Value) -> lw.Value:
    return lw.bitcast(x, lw.i32) < 0


@lw.func
def hopper_step(least: lw.Value, total: lw.Value, *factors: lw.Value) -> lw.Value:
    """`total` plus the products of the first half of `factors` with the second. They are f16 or bf16 values, as f32.

    All the terms are cut, toward zero, to 25 bits below the greatest exponent. Their sum is cut to f32.
    """
    exponent, significand = _split(total, -126, 23)
    terms, top = [(exponent, significand << 2, _is_negative(total))], max(exponent, _LEAST_TOP)
    special = lw.select(lw.isfinite(total), 0, total)
    for a, b in zip(factors[:HOPPER_STEP], factors[HOPPER_STEP:], strict=True):
        (a_exponent, a_digits), (b_exponent, b_digits) = _split(a, least, 10), _split(b, least, 10)
        terms += [(a_exponent + b_exponent, a_digits * b_digits << 5, _is_negative(a) != _is_negative(b))]
        top = max(top, a_exponent + b_exponent)
        special += lw.select(lw.isfinite(a) & lw.isfinite(b), 0, a * b)

    # Apart, because one signed sum would need 33 bits.
    gains = losses = lw.u32(0)
    for exponent, significand, is_negative in terms:
        units = significand >> top - exponent
        gains, losses = gains + lw.select(is_negative, 0, units), losses + lw.select(is_negative, units, 0)
    size = max(gains, losses) - min(gains, losses)
    exponent = max(6 - lw.i32(lw.clz(size)) + top, -126)
    excess = exponent - top + 2
    kept = size >> max(excess, 0) << max(-excess, 0)
    bits = lw.select(exponent > 127, 0x7F80_0000, (lw.u32(exponent + 126) << 23) + kept)
    finite = lw.select(kept == 0, 0, bits | lw.u32(losses > gains) << 31)
    return lw.select(lw.isfinite(special), lw.bitcast(finite, lw.f32), special)
