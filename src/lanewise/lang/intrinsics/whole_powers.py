"""float ** integer within 4 ULP, in the kernel language.

Repeated squaring multiplies each rounding error by what is left of the exponent, so it serves small exponents only.
"""

from __future__ import annotations

import math

from lanewise.ir.types import i32
from lanewise.lang.function import Func, func
from lanewise.lang.intrinsics.scalar import operation
from lanewise.lang.values import Value

_select, _fma, _pow, _powi, _clz = map(operation, ("select", "fma", "pow", "powi", "clz"))

_LEAST_SQUARED, _MOST_SQUARED = -2, 5
"""Repeated squaring is within 3.5 ULP for these exponents."""
_MOST_COMPENSATED = 64


def form_for(exponent: int | None) -> Func | None:
    """The function for an exponent, which is None if it is a run-time value. None stands for `powi`."""
    if exponent is None:
        return _any_power
    if abs(exponent) > _MOST_COMPENSATED:
        return _by_logarithm
    return None if _LEAST_SQUARED <= exponent <= _MOST_SQUARED else _compensated_power


@func
def _product(a: Value, a_tail: Value, b: Value, b_tail: Value) -> Value:
    """The product of two numbers that are each a head and a tail. A tail of None is 0."""
    if a_tail is None:
        head = a * b
        return head, _fma(a, b, -head)
    cross = a_tail * b if b_tail is None else _fma(a, b_tail, a_tail * b)
    head = _fma(a, b, cross)
    return head, _fma(a, b, -head) + cross


@func
def _compensated_power(x: Value, n: Value) -> Value:
    """Squaring with twice the digits, for a constant exponent."""
    base, base_tail = x, None
    if n < 0:
        base = 1 / x
        base_tail = _fma(-base, x, 1) * base
    head, tail = base, base_tail
    for bit in tuple(reversed(range(abs(n).bit_length() - 1))):
        head, tail = _product(head, tail, head, tail)
        if abs(n) >> bit & 1:
            head, tail = _product(head, tail, base, base_tail)
    # The tail of an infinity is NaN, and adding a tail loses the sign of a zero.
    return _select(abs(head) > 0, head, _powi(x, n))


@func
def _by_logarithm(x: Value, n: Value) -> Value:
    """`pow` takes the bits of `n` that a float holds. If any are left, x is very near 1 or the power out of range."""
    digits, size = 24 if x.dtype.bits == 32 else 53, n.dtype.unsigned(abs(n))
    spare = max(size.dtype.bits - digits - i32(_clz(size)), 0)
    rest, sign = size - (size >> spare << spare), _select(n < 0, x.dtype(-1), 1)
    base = _select(spare != 0, abs(x), x)
    power = _pow(base, sign * x.dtype(size - rest))
    is_inexact = (rest != 0) & (abs(base - 1) < 0.5) & math.isfinite(power)
    power = _select(is_inexact, _fma(power, sign * x.dtype(rest) * (base - 1), power), power)
    return _select(rest & 1, power * math.copysign(1, x), power)


@func
def _any_power(x: Value, n: Value) -> Value:
    if (n >= _LEAST_SQUARED) & (n <= _MOST_SQUARED):
        return _powi(x, n)
    return _by_logarithm(x, n)
