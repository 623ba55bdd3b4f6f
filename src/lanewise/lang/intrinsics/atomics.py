"""Relaxed atomics on arrays and shared memory."""

from __future__ import annotations

from lanewise.lang.context import Context
from lanewise.lang.function import intrinsic
from lanewise.lang.intrinsics.memory import require_array
from lanewise.lang.values import Value
from lanewise.lang.view_writes import atomic


@intrinsic
def atomic_add(ctx: Context, x: Value, index: Value, value: Value) -> Value:
    """Atomically add to an element, and return the old element.

    >>> @lw.kernel
    ... def histogram(x, counts):
    ...     lw.atomic_add(counts, x[lw.global_id()], 1)
    >>> counts = np.zeros(3, np.int64)
    >>> histogram(np.array([2, 0, 2, 2]), counts, grid=4)
    >>> counts
    array([1, 0, 3])
    """
    return atomic(ctx, "atomic_add", require_array(x), index, value)


@intrinsic
def atomic_min(ctx: Context, x: Value, index: Value, value: Value) -> Value:
    """Atomically keep the lesser of an element and a value, and return the old element.

    Of floats it keeps what `lw.minimum` gives: a NaN wins, and -0 is less than +0.

    >>> @lw.kernel
    ... def lower(x, least):
    ...     lw.atomic_min(least, 0, x[lw.global_id()])
    >>> least = np.array([99])
    >>> lower(np.array([7, 4]), least, grid=2)
    >>> least
    array([4])
    """
    return atomic(ctx, "atomic_min", require_array(x), index, value)


@intrinsic
def atomic_max(ctx: Context, x: Value, index: Value, value: Value) -> Value:
    """Atomically keep the greater of an element and a value, and return the old element.

    Of floats it keeps what `lw.maximum` gives: a NaN wins, and +0 is greater than -0.

    >>> @lw.kernel
    ... def lift(x, most):
    ...     lw.atomic_max(most, 0, x[lw.global_id()])
    >>> most = np.array([0])
    >>> lift(np.array([7, 4]), most, grid=2)
    >>> most
    array([7])
    """
    return atomic(ctx, "atomic_max", require_array(x), index, value)


@intrinsic
def atomic_and(ctx: Context, x: Value, index: Value, value: Value) -> Value:
    """Atomically `&` a value into an element, and return the old element.

    >>> @lw.kernel
    ... def keep(x, bits):
    ...     lw.atomic_and(bits, 0, x[lw.global_id()])
    >>> bits = np.array([0b1111])
    >>> keep(np.array([0b1110, 0b1011]), bits, grid=2)
    >>> bin(bits[0])
    '0b1010'
    """
    return atomic(ctx, "atomic_and", require_array(x), index, value)


@intrinsic
def atomic_or(ctx: Context, x: Value, index: Value, value: Value) -> Value:
    """Atomically `|` a value into an element, and return the old element.

    >>> @lw.kernel
    ... def mark(x, bits):
    ...     lw.atomic_or(bits, 0, x[lw.global_id()])
    >>> bits = np.array([0b1000])
    >>> mark(np.array([0b0001, 0b0011]), bits, grid=2)
    >>> bin(bits[0])
    '0b1011'
    """
    return atomic(ctx, "atomic_or", require_array(x), index, value)


@intrinsic
def atomic_xor(ctx: Context, x: Value, index: Value, value: Value) -> Value:
    """Atomically `^` a value into an element, and return the old element.

    >>> @lw.kernel
    ... def flip(x, bits):
    ...     lw.atomic_xor(bits, 0, x[lw.global_id()])
    >>> bits = np.array([0b1000])
    >>> flip(np.array([0b0001, 0b0011]), bits, grid=2)
    >>> bin(bits[0])
    '0b1010'
    """
    return atomic(ctx, "atomic_xor", require_array(x), index, value)


@intrinsic
def atomic_exchange(ctx: Context, x: Value, index: Value, value: Value) -> Value:
    """Atomically replace an element, and return the old element.

    >>> @lw.kernel
    ... def swap(cell, old):
    ...     old[0] = lw.atomic_exchange(cell, 0, 9)
    >>> cell, old = np.array([5]), np.array([0])
    >>> swap(cell, old, grid=1)
    >>> cell, old
    (array([9]), array([5]))
    """
    return atomic(ctx, "atomic_exchange", require_array(x), index, value)


@intrinsic
def atomic_cas(ctx: Context, x: Value, index: Value, expected: Value, value: Value) -> Value:
    """Atomically store `value` if the element equals `expected`, and return the old element.

    >>> @lw.kernel
    ... def claim_free(owners):
    ...     lw.atomic_cas(owners, lw.global_id(), 0, 7)
    >>> owners = np.array([0, 3, 0])
    >>> claim_free(owners, grid=3)
    >>> owners
    array([7, 3, 7])
    """
    return atomic(ctx, "atomic_cas", require_array(x), index, expected, value)
