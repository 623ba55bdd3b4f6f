"""The functions of Python's `math` module that are not rows of the operation table, in the kernel language.

`x * 1.0` gives an operand the float type that it computes in. Where Python raises, the float ones give NaN or infinity.
None ends in a bare cast, which would fix the type of an elementwise function's result.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from lanewise.ir.types import f32, i32
from lanewise.lang.conversion import require
from lanewise.lang.function import Func, Intrinsic, func
from lanewise.lang.intrinsics.compile_time import result_type
from lanewise.lang.intrinsics.scalar import bitcast, operation
from lanewise.lang.values import Value

FORMS: dict[Any, Func] = {}
"""By the function of `math` that each stands for."""

_select, _fma, _log, _pow, _trunc = map(operation, ("select", "fma", "log", "pow", "trunc"))
_require = Intrinsic(require)

_HUGE = 2.0**28
"""Past this, the inverse hyperbolic sine and cosine round to log(2 * x)."""


def _form(function: Callable[..., Value]) -> Func:
    form = FORMS[getattr(math, function.__name__)] = func(function)
    return form


@_form
def fabs(x: Value, /) -> Value:
    return abs(x * 1.0)


@_form
def degrees(x: Value, /) -> Value:
    return x * (180 / math.pi)


@_form
def radians(x: Value, /) -> Value:
    return x * (math.pi / 180)


@_form
def pow(x: Value, y: Value, /) -> Value:
    return _pow(x, y * 1.0)


@_form
def log(x: Value, base: Value = None, /) -> Value:
    return _log(x) if base is None else _log(x) / math.log(base)


@_form
def log10(x: Value, /) -> Value:
    return math.log2(x) * math.log10(2)


@_form
def asinh(x: Value, /) -> Value:
    side = math.copysign(1.0, x * 1.0)  # Not `abs`, whose slope at 0 is 0.
    size = x * side
    small = math.log1p(_fma(size, size / (math.sqrt(_fma(size, size, 1.0)) + 1.0), size))
    return _select(size > _HUGE, _log(size) + math.log(2), small) * side


@_form
def acosh(x: Value, /) -> Value:
    excess = x - 1.0
    small = math.log1p(excess + math.sqrt(_fma(excess, excess, excess + excess)))
    return _select(x < 1, math.nan, _select(x > _HUGE, _log(x) + math.log(2), small))


@_form
def atanh(x: Value, /) -> Value:
    side = math.copysign(1.0, x * 1.0)
    size = x * side
    return math.log1p((size + size) / (1.0 - size)) * 0.5 * side


@_form
def hypot(*coordinates: Value) -> Value:
    sizes = [fabs(coordinate) for coordinate in coordinates]
    largest, squares = max(sizes), 0.0
    for size in sizes:
        squares = _fma(size / largest, size / largest, squares)
    length = _select(largest == 0, largest, largest * math.sqrt(squares))
    return _select(any(math.isinf(size) for size in sizes), math.inf, length)


@_form
def dist(p: Value, q: Value, /) -> Value:
    assert len(p) == len(q), f"the points have {len(p)} and {len(q)} coordinates."
    return hypot(*[a * 1.0 - b * 1.0 for a, b in zip(p, q, strict=True)])


@_form
def isclose(a: Value, b: Value, *, rel_tol: Value = 1e-9, abs_tol: Value = 0.0) -> Value:
    a, b = a * 1.0, b * 1.0
    is_near = abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)
    return (a == b) | (is_near & math.isfinite(a) & math.isfinite(b))


@_form
def modf(x: Value, /) -> Value:
    whole = _trunc(x * 1.0)
    return math.copysign(_select(math.isinf(whole), 0.0, x - whole), whole), whole


@_form
def fmod(x: Value, y: Value, /) -> Value:
    return math.copysign(fabs(x) % fabs(y), x)


@_form
def remainder(x: Value, y: Value, /) -> Value:
    dtype = result_type(x * 1.0, y * 1.0)
    size, divisor = abs(dtype(x)), abs(dtype(y))
    # Taking twice the divisor keeps the quotient's last bit, which breaks a tie. No step rounds.
    left = size % (divisor + divisor)
    is_odd = left >= divisor
    left = _select(is_odd, left - divisor, left)
    rounds_up = (left > divisor - left) | ((left == divisor - left) & is_odd)
    return _select(rounds_up, left - divisor, left) * math.copysign(1.0, dtype(x))


@func
def _layout(dtype: Value) -> Value:
    """A float type's fraction bits and exponent bias."""
    return (23, 127) if dtype.bits == 32 else (52, 1023)


@func
def _power_of_two(exponent: Value, dtype: Value) -> Value:
    """`2.0 ** exponent`, for an exponent in the normal range."""
    fraction_bits, bias = _layout(dtype)
    return bitcast(dtype.signed(exponent + bias) << fraction_bits, dtype)


@_form
def frexp(x: Value, /) -> Value:
    x = x * 1.0
    fraction_bits, bias = _layout(x.dtype)
    is_subnormal = abs(x) < 2.0 ** (1 - bias)
    bits = bitcast(_select(is_subnormal, x * 2.0**fraction_bits, x), x.dtype.signed)
    field = bits >> fraction_bits & 2 * bias + 1
    fraction = bitcast(bits - (field - (bias - 1) << fraction_bits), x.dtype)
    exponent = i32(field) - (bias - 1) - _select(is_subnormal, i32(fraction_bits), 0)
    is_ordinary = math.isfinite(x) & (x != 0)
    return _select(is_ordinary, fraction, x), _select(is_ordinary, exponent, 0)


@_form
def ldexp(x: Value, i: Value, /) -> Value:
    assert not i.dtype.is_float, f"the exponent of `math.ldexp` must be an integer, but is of type {i.dtype}."
    fraction, exponent = frexp(x)
    fraction_bits, bias = _layout(fraction.dtype)
    exponent += _select(i > 4 * bias, 4 * bias, _select(i < -4 * bias, -4 * bias, i32(i)))
    exponent = min(max(exponent, -bias - fraction_bits - 2), bias + 2)
    half = exponent >> 1  # The first product is exact, so a subnormal result is rounded once.
    return fraction * _power_of_two(half, fraction.dtype) * _power_of_two(exponent - half, fraction.dtype)


@_form
def cbrt(x: Value, /) -> Value:
    x = x * 1.0
    fraction, exponent = frexp(abs(x))
    cube = fraction * _power_of_two(exponent % 3, x.dtype)
    root = math.exp2(math.log2(cube) * (1 / 3))
    square = root * root
    excess = _fma(_fma(root, root, -square), root, _fma(square, root, -cube))
    root = (root - excess / (3.0 * square)) * _power_of_two(exponent // 3, x.dtype)
    return _select(math.isfinite(x) & (x != 0), math.copysign(root, x), x)


@func
def _integer_type(values: Value, name: Value) -> Value:
    dtype = result_type(*values).widened
    assert not dtype.is_float, f"`math.{name}` takes integers, but got {dtype}."
    return dtype


@func
def _magnitudes(integers: Value, dtype: Value) -> Value:
    """Unsigned, so that the least integer has one. The addition makes a literal that does not fit an error."""
    return [dtype.unsigned(abs(dtype(0) + each)) for each in integers]


@_form
def gcd(*integers: Value) -> Value:
    dtype = _integer_type(integers, "gcd")
    sizes = _magnitudes(integers, dtype)
    a = sizes[0]
    for b in sizes[1:]:
        while b != 0:
            a, b = b, a % b
    return +dtype(a)


@_form
def lcm(*integers: Value) -> Value:
    dtype = _integer_type(integers, "lcm")
    sizes = _magnitudes(integers, dtype)
    a = sizes[0]
    for b in sizes[1:]:
        a = a // gcd(a, b) * b
    return +dtype(a)


@_form
def isqrt(n: Value, /) -> Value:
    dtype = _integer_type((n,), "isqrt")
    _require(n >= 0, "`math.isqrt` was given a negative number.", "pass `max(n, 0)`, or test the sign first.")
    size = dtype.unsigned(dtype(n))
    root = dtype.unsigned(math.sqrt(f32(size)))
    if dtype.bits == 64:  # One step of Newton's brings f32's 24 bits to within 1.
        root = root + size // root >> 1
    root = min(root, (1 << dtype.bits // 2) - 1)
    root -= root * root > size
    return +dtype(root + (size - root * root > 2 * root))
