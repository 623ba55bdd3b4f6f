"""Random numbers from Philox4x32-10, of Salmon, Moraes, Dror and Shaw. They depend on the seed and the counter alone.

Users rely on these values in every release: docs/language.md states the mapping, and it must never change.
"""

from __future__ import annotations

import math
from functools import partial

from lanewise import lang as lw
from lanewise.lang.function import as_written

_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


@lw.func
def philox(counter: lw.Value, key: lw.Value) -> lw.Value:
    """Four random u32 words, from a counter of four and a key of two."""
    c0, c1, c2, c3 = counter
    k0, k1 = key
    for _ in lw.unroll(range(_ROUNDS)):
        c0, c1, c2, c3 = (
            lw.mul_high(c2, _MULTIPLIERS[1]) ^ c1 ^ k0,
            c2 * _MULTIPLIERS[1],
            lw.mul_high(c0, _MULTIPLIERS[0]) ^ c3 ^ k1,
            c0 * _MULTIPLIERS[0],
        )
        k0, k1 = k0 + _KEY_STEPS[0], k1 + _KEY_STEPS[1]
    return c0, c1, c2, c3


@lw.func
def halves(value: lw.Value) -> lw.Value:
    # Shifting a 32-bit type by 32 leaves its sign, so equal numbers give equal words whatever their type.
    return lw.u32(value), lw.u32(value >> 32)


@lw.func
def _words(seed: lw.Value, counter: lw.Value) -> lw.Value:
    assert seed.dtype.is_integer, f"the seed must be an integer, but is of type {seed.dtype}."
    assert counter.dtype.is_integer, f"the counter must be an integer, but is of type {counter.dtype}."
    return philox((*halves(counter), lw.u32(0), lw.u32(0)), halves(seed))


@as_written()
def random_bits(seed: lw.Value, counter: lw.Value) -> lw.Value:
    """A random u32, the same on every backend. The seed and the counter are integers of up to 64 bits.

    >>> @lw.elementwise
    ... def bits(counter):
    ...     return lw.random_bits(0, counter)
    >>> hex(bits(np.arange(4))[0])  # Philox's published answer for a key and counter of 0.
    '0x6627e8d5'
    """
    return _words(seed, counter)[0]


@as_written()
def random_uniform(seed: lw.Value, counter: lw.Value) -> lw.Value:
    """A random f32 in [0, 1), a multiple of 2**-24. It is the same on every backend.

    >>> @lw.elementwise
    ... def draw(counter):
    ...     return lw.random_uniform(42, counter)
    >>> print(f"{draw(np.arange(10_000)).mean():.1f}")
    0.5
    """
    return lw.f32(_words(seed, counter)[1] >> 8) * 2.0**-24


@partial(lw.Func, math="portable")
def box_muller(first: lw.Value, second: lw.Value) -> lw.Value:
    """A normal f32 from two random words. The logarithm's operand is in (0, 1], so the result is finite."""
    radius = lw.sqrt(-2.0 * lw.log((lw.f32(first) + 0.5) * 2.0**-32))
    return radius * lw.cos(lw.f32(lw.i32(second)) * (math.pi * 2.0**-31))


@as_written()
def random_normal(seed: lw.Value, counter: lw.Value) -> lw.Value:
    """A random f32 with mean 0 and variance 1. It is finite, and the same in every math mode.

    >>> @lw.elementwise
    ... def draw(counter):
    ...     return lw.random_normal(42, counter)
    >>> print(f"{draw(np.arange(10_000)).std():.1f}")
    1.0
    """
    return box_muller(*_words(seed, counter)[2:])
