"""The inverse circular and hyperbolic functions, by Kahan's formulas. The sign of a zero picks the side of a cut."""

from __future__ import annotations

import math

from lanewise.lang.complex_numbers.algebraic import isinf, reciprocal, sqrt
from lanewise.lang.complex_numbers.parts import larger, over_i, real_fma, select, side_of, times_i
from lanewise.lang.complex_numbers.transcendental import log_abs
from lanewise.lang.function import func
from lanewise.lang.values import Value

_HUGE = 2.0**28
"""Past this, 1 is lost beside z * z."""


@func
def _is_huge(z: Value) -> Value:
    return (larger(z) > _HUGE) | isinf(z)


@func
def _real_asinh(x: Value) -> Value:
    """For a number whose square is in range."""
    size = x * side_of(x)
    return math.log1p(real_fma(size, size / (math.sqrt(real_fma(size, size, 1.0)) + 1), size)) * side_of(x)


@func
def _roots_and_height(z: Value) -> Value:
    """sqrt(1 - z), sqrt(1 + z), and the imaginary part of asin(z)."""
    x, y = z.real, z.imag
    below, above = sqrt(complex(1 - x, -y)), sqrt(complex(1 + x, y))
    near = _real_asinh(below.real * above.imag - below.imag * above.real)
    return below, above, select(_is_huge(z), (log_abs(z) + math.log(2)) * side_of(y), near)


@func
def asin(z: Value) -> Value:
    x, y = z.real, z.imag
    below, above, height = _roots_and_height(z)
    adjacent = select(_is_huge(z), y * side_of(y), below.real * above.real - below.imag * above.imag)
    return complex(select((x == 0) & math.isnan(y), x, math.atan2(x, adjacent)), height)


@func
def acos(z: Value) -> Value:
    x, y = z.real, z.imag
    below, above, height = _roots_and_height(z)
    is_huge = _is_huge(z)
    angle = math.atan2(select(is_huge, y * side_of(y), below.real), select(is_huge, x, above.real))
    return complex(select((x == 0) & math.isnan(y), math.pi / 2, select(is_huge, angle, angle + angle)), -height)


@func
def asinh(z: Value) -> Value:
    return times_i(asin(over_i(z)))


@func
def acosh(z: Value) -> Value:
    angle, side = acos(z), side_of(z.imag)
    return complex(-angle.imag * side, angle.real * side)


@func
def atanh(z: Value) -> Value:
    side = side_of(z.real)
    x, y = z.real * side, z.imag
    distance = real_fma(1 - x, 1 - x, y * y)
    beside_pole = (log_abs(complex(1 + x, y)) - log_abs(complex(1 - x, y))) * 0.5
    real = select(distance < 2.0**-40, beside_pole, math.log1p(4 * x / distance) * 0.25)
    imag = math.atan2(y + y, real_fma(-y, y, (1 - x) * (1 + x))) * 0.5
    inverse = select(isinf(z), 0j, reciprocal(complex(x, y)))
    far = complex(inverse.real, select(math.isnan(y), y, inverse.imag + side_of(y) * (math.pi / 2)))
    found = select(_is_huge(z), far, complex(select((x == 0) & math.isnan(y), x, real), imag))
    return complex(found.real * side, found.imag)


@func
def atan(z: Value) -> Value:
    found = over_i(atanh(times_i(z)))
    # A GPU does not keep the sign of a NaN, which would decide that of a zero.
    return complex(found.real, select(math.isnan(z.imag), abs(found.imag), found.imag))
