"""`//` and `%`, which round down as Python's do."""

from __future__ import annotations

import math

from lanewise import lang as lw

_STEP = 2.0**20
"""A quotient this small is within one of the truth in f32."""


@lw.func
def floor_div(a: lw.Value, b: lw.Value) -> lw.Value:
    return (_float_divmod(a, b) if a.dtype.is_float else _integer_divmod(a, b))[0]


@lw.func
def mod(a: lw.Value, b: lw.Value) -> lw.Value:
    return (_float_divmod(a, b) if a.dtype.is_float else _integer_divmod(a, b))[1]


@lw.func
def _integer_divmod(a: lw.Value, b: lw.Value) -> lw.Value:
    divisor = lw.select((b == 0) | (b == -1), 1, b)
    quotient = lw.quot(a, divisor)
    remainder = a - quotient * divisor
    if a.dtype.is_signed:
        rounded_up = (remainder != 0) & ((remainder ^ divisor) < 0)
        quotient = lw.select(b == -1, -a, quotient - a.dtype(rounded_up))
        remainder += lw.select(rounded_up, divisor, 0)
    return lw.select(b == 0, 0, quotient), remainder


@lw.func
def _exact_remainder(size: lw.Value, divisor: lw.Value) -> lw.Value:
    """Long division of positive, finite numbers, twenty bits at a time. No step rounds."""
    scaled = divisor
    while scaled * _STEP <= size:
        scaled *= _STEP
    while True:
        size = lw.fma(-lw.floor(size / scaled), scaled, size)
        # A GPU's quotient may also fall just short.
        size = lw.select(size < 0, size + scaled, lw.select(size >= scaled, size - scaled, size))
        if scaled == divisor:
            return size
        scaled *= 1 / _STEP


@lw.func
def _float_divmod(a: lw.Value, b: lw.Value) -> lw.Value:
    size, divisor = abs(a), abs(b)
    if not (size < math.inf and divisor > 0):
        size = math.nan
    elif size >= divisor:
        size = _exact_remainder(size, divisor)
    remainder = lw.copysign(size, a)
    near = (a - remainder) / b
    rounded_up = (remainder != 0) & ((remainder < 0) != (b < 0))
    near = lw.select(rounded_up, near - 1, near)
    quotient = lw.floor(near)
    quotient = lw.select(near - quotient > 0.5, quotient + 1, quotient)
    quotient = lw.select(near == 0, lw.copysign(0.0, a / b), quotient)
    remainder = lw.select(size == 0, lw.copysign(0.0, b), lw.select(rounded_up, remainder + b, remainder))
    return lw.select(b == 0, a / b, quotient), remainder
