"""Rounding, choosing, testing and the functions of bits.

Each is declared with what an editor shows of it. Its meaning is the operation of that name in `ir/operations.py`.
"""

from __future__ import annotations

from typing import Any

from lanewise.lang.intrinsics.scalar import table_function
from lanewise.lang.values import Value


@table_function
def floor(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """Round down, keeping the type.

    >>> lw.floor(np.array([-1.5, 1.5]))
    array([-2.,  1.])
    """


@table_function
def ceil(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """Round up, keeping the type.

    >>> lw.ceil(np.array([-1.5, 1.5]))
    array([-1.,  2.])
    """


@table_function
def round(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """Round to the nearest whole number, ties to even, keeping the type.

    >>> lw.round(np.array([0.5, 1.5, 2.5, 2.6]))
    array([0., 2., 2., 3.])
    """


@table_function
def trunc(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """Round toward zero, keeping the type.

    >>> lw.trunc(np.array([-1.7, 1.7]))
    array([-1.,  1.])
    """


@table_function
def sign(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """-1, 0 or 1. NaN gives NaN.

    >>> lw.sign(np.array([-7, 0, 7]))
    array([-1,  0,  1])
    """


@table_function
def copysign(x: Value, y: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """The magnitude of x with the sign of y.

    >>> lw.copysign(3.0, np.array([-0.0, 5.0]))
    array([-3.,  3.])
    """


@table_function
def fma(x: Value, y: Value, z: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """x * y + z, rounded once.

    >>> lw.fma(np.array([2.0, 3.0]), 10.0, 1.0)
    array([21., 31.])
    """


@table_function
def select(
    condition: Value, if_true: Value, if_false: Value, /, *, out: Any = None, backend: str | None = None
) -> Value:
    """One of two values. Both are computed.

    >>> lw.select(np.array([True, False]), 1.0, np.array([7.0, 8.0]))
    array([1., 8.])
    """


@table_function
def minimum(x: Value, y: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """The lesser. NaN propagates, and -0 is less than +0.

    >>> lw.minimum(np.array([1.0, 5.0, np.nan]), 3.0)
    array([ 1.,  3., nan])
    """


@table_function
def maximum(x: Value, y: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """The greater. NaN propagates, and +0 is greater than -0.

    >>> lw.maximum(np.array([1.0, 5.0, np.nan]), 3.0)
    array([ 3.,  5., nan])
    """


@table_function
def clamp(x: Value, low: Value, high: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """minimum(maximum(x, low), high).

    >>> lw.clamp(np.array([-5, 3, 12]), 0, 9)
    array([0, 3, 9])
    """


@table_function
def isnan(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """Whether x is NaN.

    >>> lw.isnan(np.array([1.0, np.inf, np.nan]))
    array([False, False,  True])
    """


@table_function
def isinf(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """Whether x is infinite.

    >>> lw.isinf(np.array([1.0, np.inf, np.nan]))
    array([False,  True, False])
    """


@table_function
def isfinite(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """Whether x is neither infinite nor NaN.

    >>> lw.isfinite(np.array([1.0, np.inf, np.nan]))
    array([ True, False, False])
    """


@table_function
def popcount(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """The number of bits that are set.

    >>> lw.popcount(np.array([0b1011, 0xFF], np.uint32)).tolist()
    [3, 8]
    """


@table_function
def clz(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """The number of leading zero bits. For 0 it is the width.

    >>> lw.clz(np.array([0, 1, 0xFFFF], np.uint32)).tolist()
    [32, 31, 16]
    """


@table_function
def ctz(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """The number of trailing zero bits. For 0 it is the width.

    >>> lw.ctz(np.array([0, 1, 0b1000], np.uint32)).tolist()
    [32, 0, 3]
    """


@table_function
def reverse_bits(x: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """The bits in the opposite order.

    >>> hex(lw.reverse_bits(lw.u32(0x0000_00F1)))
    '0x8f000000'
    """


@table_function
def rotl(x: Value, count: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """Rotate x left by `count` bits, modulo the width.

    >>> hex(lw.rotl(lw.u32(0x1234_5678), 8))
    '0x34567812'
    """


@table_function
def rotr(x: Value, count: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """Rotate x right by `count` bits, modulo the width.

    >>> hex(lw.rotr(lw.u32(0x1234_5678), 8))
    '0x78123456'
    """


@table_function
def mul_high(x: Value, y: Value, /, *, out: Any = None, backend: str | None = None) -> Value:
    """The upper half of the double-width product.

    >>> lw.mul_high(np.array([2**31], np.uint32), 6).tolist()  # The product is 3 * 2**32.
    [3]
    """
