"""Arithmetic, tests, the modulus and the square root. The operands of each function have one complex type."""

from __future__ import annotations

import math

from lanewise.lang.complex_numbers.parts import (
    by_size,
    by_width,
    for_squares,
    real_fma,
    scaled,
    scales,
    select,
    side_of,
)
from lanewise.lang.function import func
from lanewise.lang.intrinsics.scalar import operation
from lanewise.lang.values import Value

_round = operation("round")


@func
def add(z: Value, w: Value) -> Value:
    return complex(z.real + w.real, z.imag + w.imag)


@func
def sub(z: Value, w: Value) -> Value:
    return complex(z.real - w.real, z.imag - w.imag)


@func
def neg(z: Value) -> Value:
    return complex(-z.real, -z.imag)


@func
def conjugate(z: Value) -> Value:
    return complex(z.real, -z.imag)


@func
def mul(z: Value, w: Value) -> Value:
    """It rounds as NumPy's arrays do on a processor that has `fma`."""
    return complex(real_fma(z.real, w.real, -(z.imag * w.imag)), real_fma(z.real, w.imag, z.imag * w.real))


@func
def fma(z: Value, w: Value, addend: Value) -> Value:
    return z * w + addend


@func
def _scales_to_divide(z: Value) -> Value:
    """A power of two that leaves room for a sum and for its reciprocal, and the power that undoes it."""
    limit = by_width(z.real, 2.0**100, 2.0**960)
    return by_size(z, limit, 2.0**-4, 2.0**60), by_size(z, limit, 2.0**4, 2.0**-60)


@func
def div(z: Value, w: Value) -> Value:
    """Smith's method, as in NumPy. Extreme operands are scaled first, so that no step overflows needlessly."""
    (z_scale, z_back), (w_scale, _) = _scales_to_divide(z), _scales_to_divide(w)
    top, bottom = scaled(z, z_scale), scaled(w, w_scale)
    is_flat = abs(bottom.real) >= abs(bottom.imag)
    large, small = select(is_flat, bottom.real, bottom.imag), select(is_flat, bottom.imag, bottom.real)
    is_zero = w == 0
    ratio = small / large
    reciprocal = 1.0 / select(is_zero, 0.0, large + small * ratio)
    a, b = top.real, top.imag
    real = select(is_zero, a, select(is_flat, a + b * ratio, a * ratio + b))
    imag = select(is_zero, b, select(is_flat, b - a * ratio, b * ratio - a))
    return scaled(complex(real * reciprocal, imag * reciprocal), z_back * w_scale)


@func
def reciprocal(z: Value) -> Value:
    """NumPy's has other zeros than `1 / z`, and no infinity."""
    scale, _ = _scales_to_divide(z)
    x, y = z.real * scale, z.imag * scale
    is_flat = abs(y) <= abs(x)
    large, small = select(is_flat, x, y), select(is_flat, y, x)
    ratio = small / large
    divisor = large + small * ratio
    return scaled(complex(select(is_flat, 1.0, ratio) / divisor, -select(is_flat, ratio, 1.0) / divisor), scale)


@func
def eq(z: Value, w: Value) -> Value:
    return (z.real == w.real) & (z.imag == w.imag)


@func
def ne(z: Value, w: Value) -> Value:
    return (z.real != w.real) | (z.imag != w.imag)


@func
def isnan(z: Value) -> Value:
    return math.isnan(z.real) | math.isnan(z.imag)


@func
def isinf(z: Value) -> Value:
    return math.isinf(z.real) | math.isinf(z.imag)


@func
def isfinite(z: Value) -> Value:
    return math.isfinite(z.real) & math.isfinite(z.imag)


@func
def round_(z: Value) -> Value:
    return complex(_round(z.real), _round(z.imag))


@func
def abs_(z: Value) -> Value:
    scale, back = scales(z, *for_squares(z))
    x, y = z.real * scale, z.imag * scale
    squares = real_fma(x, x, y * y)
    # The last choice gives the origin a slope of 0, as in PyTorch.
    return select(isinf(z), math.inf, select(squares == 0, 0.0, math.sqrt(squares) * back))


@func
def phase(z: Value) -> Value:
    return math.atan2(z.imag, z.real)


@func
def sign(z: Value) -> Value:
    """z / |z|, and 0 for 0."""
    x, y = z.real, z.imag
    scale, _ = scales(z, *for_squares(z))
    size = abs(scaled(z, scale))
    along_x = select(math.isinf(y), complex(math.nan, math.nan), complex(side_of(x), 0.0))
    at_infinity = select(math.isinf(x), along_x, complex(0.0, side_of(y)))
    return select(isinf(z), at_infinity, select(size == 0, 0j, scaled(complex(x / size, y / size), scale)))


@func
def sqrt(z: Value) -> Value:
    x, y = z.real, z.imag
    limit, factor = for_squares(z)
    scale, _ = scales(z, limit, factor)
    back = by_size(z, limit, math.sqrt(factor), 1 / math.sqrt(factor))
    a, b = x * scale * side_of(x), y * scale
    large = math.sqrt((a + math.sqrt(real_fma(a, a, b * b))) * 0.5) * back
    small = y / (large + large)
    root = select(x >= 0, complex(large, small), complex(small * side_of(y), large * side_of(y)))
    root = select(z == 0, complex(0.0, y), root)
    root = select(math.isinf(x) & math.isnan(y), select(x > 0, complex(x, y), complex(y, -x)), root)
    return select(math.isinf(y), complex(math.inf, y), root)
