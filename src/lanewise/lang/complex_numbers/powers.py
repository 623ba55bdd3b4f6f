"""Powers. As in NumPy, a small whole exponent means repeated products, so that `1j ** 2` is exactly -1."""

from __future__ import annotations

import math

from lanewise.ir.types import i32
from lanewise.lang.complex_numbers.algebraic import isfinite, isinf, reciprocal, sqrt
from lanewise.lang.complex_numbers.parts import scaled, select
from lanewise.lang.complex_numbers.transcendental import exp, log
from lanewise.lang.context import MARKING
from lanewise.lang.function import Func, Intrinsic, func
from lanewise.lang.intrinsics.compile_time import unroll
from lanewise.lang.values import Value

_MOST_PRODUCTS = 100
_is_differentiated = Intrinsic(lambda ctx: MARKING.get(), "is_differentiated")


def form_for(exponent: float) -> Func | None:
    """For an exponent that is known at compile time. The form takes the base, and the exponent as an integer."""
    if exponent == 0.5:
        return _root
    return _known_power if abs(exponent) < _MOST_PRODUCTS and exponent == int(exponent) else None


@func
def _root(z: Value, _: Value) -> Value:
    return sqrt(z)


@func
def _known_power(z: Value, n: Value) -> Value:
    if n == 0:
        return z.dtype(1)
    if n == -1:
        return reciprocal(z)
    if n == 2:
        return z * z
    product, square = None if 0 < n <= 3 else z.dtype(1), z
    for bit in unroll(range(abs(n).bit_length())):
        if abs(n) >> bit & 1:
            product = square if product is None else product * square
        square = square * square
    return _finished(z, product, n < 0)


@func
def _finished(z: Value, product: Value, is_inverse: Value) -> Value:
    if is_inverse:
        return select(z == 0, complex(math.nan, math.nan), 1 / product)
    return select(z == 0, product + 0j, product)  # Adding clears the signs of the zeros, and keeps the slope.


@func
def _whole_power(z: Value, n: Value) -> Value:
    product, square, left, is_first = z.dtype(1), z, abs(n), (n > 0) & (n <= 3)
    while left != 0:
        if left & 1:
            product, is_first = select(is_first, square, product * square), False
        square, left = square * square, left >> 1
    return _finished(z, product, n < 0)


@func
def _direction(z: Value) -> Value:
    """The direction of an infinite number, with parts of 1 and 0. In any other number, NaN counts as 0."""
    parts = [select(isinf(z), z.real.dtype(math.isinf(x)), select(math.isnan(x), 0.0, x)) for x in (z.real, z.imag)]
    return complex(math.copysign(parts[0], z.real), math.copysign(parts[1], z.imag))


@func
def _product_with_infinities(z: Value, w: Value) -> Value:
    """C's product, which NumPy's power uses: with an infinite factor, it is infinite even beside a NaN."""
    product = z * w
    is_lost = math.isnan(product.real) & math.isnan(product.imag) & (isinf(z) | isinf(w))
    return select(is_lost, scaled(_direction(z) * _direction(w), math.inf), product)


@func
def _by_logarithm(z: Value, w: Value) -> Value:
    power = exp(_product_with_infinities(w, log(z)))
    return select(z == 0, select(w.real > 0, 0j, complex(math.nan, math.nan)), power)


@func
def pow_(z: Value, w: Value) -> Value:
    n = i32(w.real)
    is_whole = (w == n) & (abs(w.real) < _MOST_PRODUCTS)
    if _is_differentiated():  # For a whole exponent the second factor is 1, and has the slope along the exponent.
        n = select(is_whole, n, 0)
        rest = _by_logarithm(select(is_whole & ((z == 0) | ~isfinite(z)), 1, z), w - n)
        return select(is_whole, _whole_power(z, n) * rest, rest)
    return _whole_power(z, n) if is_whole else _by_logarithm(z, w)


@func
def powi(z: Value, w: Value) -> Value:
    return pow_(z, w)
