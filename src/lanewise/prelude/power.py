"""Integer power: the one definition of `**` and `lw.powi` on every backend."""

from __future__ import annotations

from lanewise import lang as lw


@lw.func
def powi(base: lw.Value, exponent: lw.Value) -> lw.Value:
    """Square and multiply, from the exponent's lowest bit. A constant exponent leaves only the products."""
    # Unsigned, so that the most negative exponent has a magnitude too.
    magnitude = exponent.dtype.unsigned(exponent)
    if exponent.dtype.is_signed and exponent < 0:
        magnitude = -magnitude
        base = 1 / base if base.dtype.is_float else lw.select(abs(base) == 1, base, 0)
    result = base.dtype(1)
    while lw.unroll(magnitude != 0):
        result = lw.select(magnitude & 1, result * base, result)
        magnitude >>= 1
        base *= base  # The last square is never multiplied in, so it may overflow.
    return result
