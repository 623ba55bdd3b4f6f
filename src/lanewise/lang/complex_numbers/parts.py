"""What the complex functions share."""

from __future__ import annotations

import math

from lanewise.lang.function import func
from lanewise.lang.intrinsics.scalar import operation
from lanewise.lang.values import Value

select, real_fma = map(operation, ("select", "fma"))


@func
def by_width(x: Value, single: Value, double: Value) -> Value:
    """A constant for the type of `x`."""
    return single if x.dtype.bits == 32 else double


@func
def side_of(x: Value) -> Value:
    return math.copysign(1.0, x)


@func
def times(a: Value, b: Value) -> Value:
    """A product in which 0 beats infinity and NaN."""
    product = a * b
    is_void = math.isnan(product) & ((a == 0) | (b == 0))
    return select(is_void, side_of(a) * side_of(b) * 0.0, product)


@func
def larger(z: Value) -> Value:
    """The size of the larger part, for tests only. It may be that of either if one is NaN."""
    x, y = abs(z.real), abs(z.imag)
    return select(x > y, x, y)


@func
def by_size(z: Value, limit: Value, if_huge: Value, if_tiny: Value, otherwise: Value = 1.0) -> Value:
    """One of three constants, by whether the larger part is over `limit`, under its reciprocal, or between."""
    size, dtype = larger(z), z.real.dtype
    return select(size > limit, dtype(if_huge), select(size < 1 / limit, dtype(if_tiny), dtype(otherwise)))


@func
def scales(z: Value, limit: Value, factor: Value) -> Value:
    """A power of two that brings an extreme number nearer to 1, and its reciprocal."""
    return by_size(z, limit, 1 / factor, factor), by_size(z, limit, factor, 1 / factor)


@func
def for_squares(z: Value) -> Value:
    """The limit and the factor with which the squares of scaled parts neither overflow nor vanish."""
    return by_width(z.real, (2.0**40, 2.0**90), (2.0**400, 2.0**600))


@func
def scaled(z: Value, factor: Value) -> Value:
    return complex(z.real * factor, z.imag * factor)


@func
def times_i(z: Value) -> Value:
    return complex(-z.imag, z.real)


@func
def over_i(z: Value) -> Value:
    return complex(z.imag, -z.real)
