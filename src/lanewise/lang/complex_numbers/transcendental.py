"""Exponentials, logarithms, and the circular and hyperbolic functions."""

from __future__ import annotations

import math

from lanewise.lang.complex_numbers.algebraic import isinf
from lanewise.lang.complex_numbers.parts import (
    by_size,
    by_width,
    for_squares,
    larger,
    over_i,
    real_fma,
    scaled,
    select,
    side_of,
    times,
    times_i,
)
from lanewise.lang.function import func
from lanewise.lang.values import Value


@func
def _is_near_overflow(x: Value) -> Value:
    """Whether exp(x) is to be taken as two factors, since its product with a sine may still be in range."""
    return x > by_width(x, 80.0, 700.0)


@func
def _turned(first: Value, second: Value, x: Value, y: Value) -> Value:
    """first * second * (cos y + i sin y), where the factors make up exp(x)."""
    real, imag = first * math.cos(y) * second, times(times(first, math.sin(y)), second)
    at_infinity = select(x > 0, complex(x, math.nan), complex(0.0, math.copysign(0.0, y)))
    imag = select(math.isnan(x) & (y == 0), y, imag)
    return select(math.isfinite(y), complex(real, imag), select(math.isinf(x), at_infinity, complex(real, real)))


@func
def exp(z: Value) -> Value:
    is_large = _is_near_overflow(z.real)
    factor = math.exp(select(is_large, z.real * 0.5, z.real))
    return _turned(factor, select(is_large, factor, 1.0), z.real, z.imag)


@func
def exp2(z: Value) -> Value:
    is_large = _is_near_overflow(z.real)
    factor = math.exp2(select(is_large, z.real * 0.5, z.real))
    return _turned(factor, select(is_large, factor, 1.0), z.real, z.imag * math.log(2))


@func
def expm1(z: Value) -> Value:
    x, y = z.real, z.imag
    whole, half_sine = exp(z), math.sin(y * 0.5)
    near = math.expm1(x) * math.cos(y) - 2 * half_sine * half_sine
    return complex(select(abs(x) < 1, near, whole.real - 1), whole.imag)


@func
def log_abs(z: Value) -> Value:
    """Near the unit circle the rounding errors of x * x + y * y are all that is left of it, so they are added back."""
    limit, factor = for_squares(z)
    w = scaled(z, by_size(z, limit, 1 / factor, factor))
    x, y = w.real, w.imag
    p, q = x * x, y * y
    squares = p + q
    lost = select(p > q, (p - squares) + q, (q - squares) + p) + (real_fma(x, x, -p) + real_fma(y, y, -q))
    half = (math.log(squares) + select(squares > 0, lost / squares, 0.0)) * 0.5
    return select(isinf(z), math.inf, half + by_size(z, limit, math.log(factor), -math.log(factor), 0.0))


@func
def log(z: Value) -> Value:
    return complex(log_abs(z), math.atan2(z.imag, z.real))


@func
def log2(z: Value) -> Value:
    return scaled(log(z), 1 / math.log(2))


@func
def log10(z: Value) -> Value:
    return scaled(log(z), 1 / math.log(10))


@func
def log1p(z: Value) -> Value:
    x, y = z.real, z.imag
    far = log(complex(x + 1, y))
    return complex(select(larger(z) < 0.5, math.log1p(real_fma(x, x + 2, y * y)) * 0.5, far.real), far.imag)


@func
def _hyperbolic(x: Value) -> Value:
    """sinh(x) and cosh(x), each over the third number."""
    size = x * side_of(x)
    is_large, root = _is_near_overflow(size), math.exp(size * 0.5)
    return (
        select(is_large, root * 0.5 * side_of(x), math.sinh(x)),
        select(is_large, root * 0.5, math.cosh(x)),
        select(is_large, root, 1.0),
    )


@func
def sinh(z: Value) -> Value:
    x, y = z.real, z.imag
    odd, even, rest = _hyperbolic(x)
    real = select(math.isinf(x) & ~math.isfinite(y), math.inf, times(odd, math.cos(y)) * rest)
    return complex(real, select(math.isnan(x) & (y == 0), y, times(times(even, math.sin(y)), rest)))


@func
def cosh(z: Value) -> Value:
    x, y = z.real, z.imag
    odd, even, rest = _hyperbolic(x)
    real = select(math.isinf(x) & ~math.isfinite(y), math.inf, even * math.cos(y) * rest)
    return complex(real, times(times(odd, math.sin(y)), rest))


@func
def tanh(z: Value) -> Value:
    x, y = z.real, z.imag
    sine, cosine, odd = math.sin(y), math.cos(y), math.sinh(x)
    divisor = real_fma(odd, odd, cosine * cosine)
    near = complex(odd * math.cosh(x) / divisor, sine * cosine / divisor)
    near = complex(select((x == 0) & ~math.isfinite(y), x, near.real), select(math.isnan(x) & (y == 0), y, near.imag))
    decay = math.exp(-2 * x * side_of(x))
    far = complex(side_of(x) * (1 - 2 * (cosine * cosine - sine * sine) * decay), 4 * sine * cosine * decay)
    far = select(math.isinf(x) & ~math.isfinite(y), complex(side_of(x), math.copysign(0.0, y)), far)
    return select(abs(x) > 20, far, near)


@func
def sin(z: Value) -> Value:
    return times_i(sinh(over_i(z)))


@func
def cos(z: Value) -> Value:
    return cosh(times_i(z))


@func
def tan(z: Value) -> Value:
    return over_i(tanh(times_i(z)))
