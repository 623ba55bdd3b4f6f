"""The arithmetic that NumPy lacks or leaves undefined, over arrays of `DType.carrier`.

Callers silence NumPy's floating-point warnings. Arrays have at least one dimension, because NumPy's scalars
warn about integer overflow.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.ir.types import ML_DTYPES, DType, bool_, f32, f64

Values = NDArray[Any]


def _unsigned(x: Values) -> Values:
    return x.view(f"u{x.itemsize}")


def cast(x: Values, source: DType, target: DType) -> Values:
    """Convert with a single rounding. Integers wrap; floats saturate, and NaN gives 0."""
    if source is target:
        return x
    if source in ML_DTYPES:
        x, source = source.format.widen(x), f32
    if target in ML_DTYPES:
        return target.format.round(_to_odd_f64(x, source))
    if target is bool_:
        return np.asarray(x != 0)
    if source.is_float and target.is_integer:
        wide = x.astype(np.float64)
        too_high, too_low = wide >= float(target.max + 1), wide <= float(target.min)
        result = np.where(too_high | too_low | np.isnan(wide), 0, wide).astype(target.carrier)
        result[too_high], result[too_low] = target.max, target.min
        return result
    return x.astype(target.carrier)


def _round_to_odd(rounded: Values, error: Values) -> Values:
    """Of the two floats around `rounded + error`, the odd one. Rounding it again then acts as one rounding."""
    is_even = (_unsigned(rounded) & 1) == 0
    neighbour = np.nextafter(rounded, np.copysign(np.inf, error).astype(rounded.dtype))
    return np.where(is_even & (error != 0) & np.isfinite(error), neighbour, rounded)


def _two_sum(a: Values, b: Values) -> tuple[Values, Values]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _to_odd_f64(x: Values, source: DType) -> Values:
    if source.is_integer and source.bits == 64:
        low = x & 0xFFFFFFFF
        return _round_to_odd(*_two_sum((x - low).astype(np.float64), low.astype(np.float64)))
    return x.astype(np.float64)


def fma(a: Values, b: Values, c: Values) -> Values:
    """a * b + c, rounded once."""
    if a.dtype == np.float32:
        product = a.astype(np.float64) * b  # Exact.
        return _round_to_odd(*_two_sum(product, c.astype(np.float64))).astype(np.float32)
    a, b, c = np.broadcast_arrays(a, b, c)
    product = a * b
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    product_error = (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low
    total, total_error = _two_sum(c, product)
    tail = _round_to_odd(*_two_sum(total_error, product_error))
    result = np.where(tail == 0, total, total + tail)
    # The error terms above are exact only while nothing overflows or underflows.
    extreme = np.zeros(a.shape, bool)
    for operand in (a, b, c):
        extreme |= (operand != 0) & ~((abs(operand) > 2.0**-300) & (abs(operand) < 2.0**300))
    result[extreme] = list(map(_exact_fma, a[extreme].tolist(), b[extreme].tolist(), c[extreme].tolist()))
    return result


def _split(x: Values) -> tuple[Values, Values]:
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _exact_fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)) or a == 0 or b == 0:
        return a * b + c
    if not math.isfinite(c):
        return c
    from fractions import Fraction  # Slow to import.

    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def minimum(a: Values, b: Values) -> Values:
    """NaN propagates, and -0 is less than +0."""
    return np.where(a == b, (_unsigned(a) | _unsigned(b)).view(a.dtype), np.minimum(a, b))


def maximum(a: Values, b: Values) -> Values:
    return np.where(a == b, (_unsigned(a) & _unsigned(b)).view(a.dtype), np.maximum(a, b))


def clamp(x: Values, low: Values, high: Values) -> Values:
    return minimum(maximum(x, low), high)


def in_range(x: Values, extent: Values) -> Values:
    return _unsigned(x) < _unsigned(extent)


def quot(a: Values, b: Values) -> Values:
    return np.asarray((a - np.fmod(a, b)) // b)


def rotl(x: Values, count: Values) -> Values:
    width = x.itemsize * 8
    left = _unsigned(count) & width - 1
    return np.asarray(_unsigned(x) << left | _unsigned(x) >> width - left).view(x.dtype)


def rotr(x: Values, count: Values) -> Values:
    return rotl(x, -count)


def popcount(x: Values) -> Values:
    return np.asarray(np.bitwise_count(_unsigned(x)), x.dtype)


def ctz(x: Values) -> Values:
    return popcount(~x & x - 1)


def clz(x: Values) -> Values:
    return ctz(reverse_bits(x))


def reverse_bits(x: Values) -> Values:
    bits = _unsigned(x).byteswap()
    every_byte = ((1 << x.itemsize * 8) - 1) // 255
    for distance, pattern in ((4, 0x0F), (2, 0x33), (1, 0x55)):
        mask = pattern * every_byte
        bits = (bits & mask) << distance | bits >> distance & mask
    return bits.view(x.dtype)


def mul_high(a: Values, b: Values) -> Values:
    exact = np.dtype(f"{a.dtype.kind}8") if a.itemsize == 4 else np.dtype(object)
    return np.asarray(a.astype(exact) * b.astype(exact) >> a.itemsize * 8).astype(a.dtype)


def in_f64(function: Callable[..., Any]) -> Callable[..., Values]:
    """Evaluate a math function in f64, and round to the operands' type."""

    def evaluate(*operands: Values) -> Values:
        wide = (np.asarray(operand, f64.carrier) for operand in operands)
        return np.asarray(function(*wide)).astype(operands[0].dtype)

    return evaluate


def sigmoid(x: Values) -> Values:
    small = np.exp(-abs(x))
    return np.asarray(np.where(x < 0, small, 1.0) / (1.0 + small))


def power(base: Values, exponent: Values) -> Values:
    # With a single exponent of 0.5, NumPy takes a square root, which differs at -0 and -inf.
    return np.asarray(np.power(*map(np.array, np.broadcast_arrays(base, exponent))))


def encode(value: Any, dtype: DType) -> int:
    """The bit pattern of a Python number as `dtype`. An integer wraps, and a float rounds.

    A complex number has its real part in the low half, as in memory.
    """
    if dtype.bits == 128:
        return int.from_bytes(struct.pack("<2d", value.real, value.imag), "little")
    if dtype.kind == "c":
        return encode(value.real, dtype.part) | encode(value.imag, dtype.part) << dtype.part.bits
    if dtype is bool_:
        return int(bool(value))
    if dtype.is_integer:
        return int(value) & (1 << dtype.bits) - 1
    if isinstance(value, int) and (excess := abs(value).bit_length() - 53) > 0 and dtype.bits < 64:
        magnitude = abs(value)
        odd = (magnitude >> excess | bool(magnitude & (1 << excess) - 1)) << excess
        value = odd if value > 0 else -odd
    try:
        wide = float(value)
    except OverflowError:
        wide = math.inf if value > 0 else -math.inf
    if dtype.bits == 64:  # Calls work out their scalars in this type, and NumPy would take ten times as long.
        return int.from_bytes(struct.pack(">d", wide), "big")
    if dtype is f32 and abs(wide) < 1e38:
        return int.from_bytes(struct.pack(">f", wide), "big")
    with np.errstate(all="ignore"):
        return to_bits(cast(np.array([wide]), f64, dtype))


def decode(bits: int, dtype: DType) -> Any:
    """The Python bool, int, float or complex that a bit pattern stands for."""
    if dtype.kind == "c":
        return complex(*struct.unpack("<2d" if dtype.bits == 128 else "<2f", bits.to_bytes(dtype.itemsize, "little")))
    if dtype is bool_:
        return bool(bits)
    if dtype.is_integer:
        return bits - (1 << dtype.bits) if bits > dtype.max else bits
    if dtype.bits == 64:
        return struct.unpack("<d", struct.pack("<Q", bits))[0]
    with np.errstate(all="ignore"):
        return float(cast(from_bits(bits, dtype), dtype, f64)[0])


def from_bits(bits: int, dtype: DType) -> Values:
    """An array of one element with this bit pattern."""
    return np.array([bits], dtype.unsigned.carrier).view(dtype.carrier)


def to_bits(x: Values) -> int:
    return int(_unsigned(x)[0])
