"""`dropout`, with its oracle, tolerance and known answers.

Users rely on the mask in every release: the op's docstring states the mapping, and it must never change.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from math import inf, nan
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.functions.elementwise import Elementwise
from lanewise.graph.trace import operators
from lanewise.graph.trace.operands import lift
from lanewise.graph.trace.traced import Traced
from lanewise.ir.types import FLOATS, u32, weak_float
from lanewise.ops.catalog.bounds import ROUNDING, within
from lanewise.ops.catalog.definition import fused_op
from lanewise.ops.catalog.entries import Case, known
from lanewise.ops.catalog.oracles import Array, first_type_oracle
from lanewise.ops.catalog.row_inputs import samples, with_margin
from lanewise.ops.common import checks
from lanewise.prelude.random import halves, philox

_STREAM = 1
"""The counter's third word. `lw.random_bits` has 0 there, so one seed may serve both."""


@Elementwise
def _is_kept(position: lw.Value, low: lw.Value, high: lw.Value, threshold: lw.Value) -> lw.Value:
    own = position & 3
    # Subtracting first shows the compiler that four neighbours in one thread share their block.
    w0, w1, w2, w3 = philox((*halves((position - own) >> 2), lw.u32(_STREAM), lw.u32(0)), (low, high))
    word = lw.select(own < 2, lw.select(own == 0, w0, w1), lw.select(own == 2, w2, w3))
    return word >> 1 >= threshold  # With 31 bits, the threshold of p = 1 fits a word.


@Elementwise
def _key_in_array(seed: lw.Value) -> lw.Value:
    return halves(seed)


def _low(seed: int) -> int:
    return seed % 2**32


def _high(seed: int) -> int:
    return (seed >> 32) % 2**32


def _key(seed: Any) -> tuple[Traced, ...]:
    seed = checks.shaped("dropout", "seed", checks.integers("dropout", "seed", seed), (), "a seed is one integer")
    if seed.node.is_scalar:  # The host splits it, since a device may lack 64-bit integers.
        return tuple(primitives.on_host(half, [seed], u32, None) for half in (_low, _high))
    return tuple(_key_in_array(seed))


def _threshold(p: float) -> int:
    if not 0 <= p <= 1:
        raise ArgumentError(f"The argument `p` of dropout is {p}.", "pass a probability, from 0 to 1.")
    return math.ceil(p * 2**31)


def _probability(x: Traced, p: Any) -> Traced:
    p = checks.number("dropout", "p", p.item() if isinstance(p, np.generic) else p)
    number = lift(x.graph, p if isinstance(p, Traced) else float(p))
    if not number.node.is_scalar:
        raise ArgumentError("The argument `p` of dropout is an array.", "pass a Python float.")
    return operators.astype(number, weak_float)


def _true_words(count: int, seed: int) -> Array:
    """Philox4x32-10 as its paper has it, in 64-bit integers."""
    blocks, mask = np.arange(-(-count // 4), dtype=np.uint64), 2**32 - 1
    words: list[Array] = [blocks & mask, blocks >> 32, np.ones_like(blocks), np.zeros_like(blocks)]
    for turn in range(10):
        first, second = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        keys = (seed + turn * 0x9E3779B9) & mask, ((seed >> 32) + turn * 0xBB67AE85) & mask
        words = [second >> 32 ^ words[1] ^ keys[0], second & mask, first >> 32 ^ words[3] ^ keys[1], first & mask]
    return np.stack(words, -1).reshape(-1)[:count]


def _true_dropout(x: Array, p: float, seed: Any) -> Array:
    draws = (_true_words(x.size, int(seed)) // 2 / 2**31).reshape(x.shape)
    return np.where(draws >= p, x / np.float64(1 - p), 0.0)


def _inputs(rng: np.random.Generator) -> Iterator[Case]:
    for k, (label, x, _) in enumerate(samples(rng, FLOATS)):
        seed = np.array(-k, np.int32) if k % 5 == 4 else int(rng.integers(2**64, dtype=np.uint64))
        yield Case((x, float(rng.uniform(0, 0.9)), seed), out=with_margin if k % 4 == 0 else None, label=label)


@fused_op(
    "nn",
    oracle=first_type_oracle(_true_dropout),
    tolerance=within(2 * ROUNDING),
    inputs=_inputs,
    cases=[
        known([1, -0.0, inf, nan], [1, -0.0, inf, nan], p=0.0, seed=5),
        known([1, -2, inf, nan], [0, 0, 0, 0], p=1.0, seed=5),
        known([1, 2, 3, 4, 5, 6, 7, 8], [2, 4, 0, 8, 10, 12, 0, 0], p=0.5, seed=0),
    ],
)
def dropout(x: Traced, p: Any, seed: lw.u64) -> Traced:  # type: ignore[valid-type]
    """Each element is 0 with probability `p`, even if it is not finite, and is otherwise scaled by 1 / (1 - p).

    The mask depends on the seed and each element's row-major position alone. So it is the same on every backend and
    in the backward pass, which stores none. Give each layer and each step a seed of its own.

    `seed` is an integer from 0 to 2**64 - 1, or an integer array without axes, which a CUDA graph can vary. Changing
    `seed` or `p` causes no new trace. If your own fused function takes the seed, annotate it `seed: lw.u64`.

    Element `i` is kept if `(w >> 1) / 2**31 >= p`. Here `w` is word `i % 4` of Philox4x32-10, with the key
    `(seed % 2**32, seed >> 32)` and the counter `(i // 4 % 2**32, i // 4 >> 32, 1, 0)`.

    >>> ops.dropout(np.ones(8), 0.5, seed=0)
    array([2., 2., 0., 2., 2., 2., 0., 0.])
    """
    x = checks.floats("dropout", "x", x)
    p, positions = _probability(x, p), primitives.iota(x.graph, x.shape)
    is_kept = _is_kept(positions, *_key(seed), primitives.on_host(_threshold, [p], u32, None))
    return lw.select(is_kept, primitives.widened(x) * (1 / (1 - p)), 0.0).astype(x.dtype)  # type: ignore[no-any-return]
