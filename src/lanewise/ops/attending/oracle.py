"""Attention as its formula in NumPy, the size of its errors, and the inputs that it is tested on."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.ir import DType
from lanewise.ops.catalog.bounds import EXPONENTIALS, finite
from lanewise.ops.catalog.entries import Case, Tolerance, known
from lanewise.ops.catalog.oracles import Array, common_float, round_once, widen
from lanewise.ops.catalog.row_inputs import with_margin


def _weights(
    q: Array,
    k: Array,
    *,
    causal: bool = False,
    scale: float | None = None,
    mask: Any = None,
    window: int | None = None,
    kv_lengths: Any = None,
    score: Any = None,
) -> Array:
    (batch, heads, queries, dim), keys = q.shape, k.shape[2]
    used = np.full(batch, keys) if kv_lengths is None else np.asarray(kv_lengths, np.int64)
    b, h, i, j = np.ogrid[:batch, :heads, :queries, :keys]
    scores = widen(q) @ _for_each_head(k, heads).swapaxes(2, 3) * (max(dim, 1) ** -0.5 if scale is None else scale)
    if score is not None:
        scores = np.vectorize(getattr(score, "function", score), [np.float64])(scores, b, h, i, j)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == np.bool_ else scores + widen(mask)
    age = i + used[b] - queries - j
    is_seen = (j < used[b]) & ((age >= 0) | (not causal)) & (True if window is None else age < window)
    scores = np.where(is_seen, scores, -np.inf)
    peak = scores.max(axis=3, keepdims=True, initial=-np.inf)
    terms = np.exp(scores - np.where(peak == -np.inf, 0, peak))
    return np.asarray(terms / np.maximum(terms.sum(axis=3, keepdims=True), 1))


def _for_each_head(x: Array, heads: int) -> Array:
    return np.repeat(widen(x), heads // max(x.shape[1], 1), axis=1)


def _applied(q: Array, k: Array, v: Array, **options: Any) -> Array:
    v, lengths = _for_each_head(v, q.shape[1]), options.get("kv_lengths")
    if lengths is not None:
        v = np.where(np.arange(v.shape[2])[:, None] < np.reshape(lengths, (-1, 1, 1, 1)), v, 0)
    with np.errstate(all="ignore"):
        return np.asarray(_weights(q, k, **options) @ v)


def true_attention(q: Array, k: Array, v: Array, **options: Any) -> Array:
    return round_once(_applied(q, k, v, **options), common_float((q, k, v)))


def _size_of_terms(dtype: DType, q: Array, k: Array, v: Array, **options: Any) -> Array:
    """A 16-bit weight is rounded. A wider one has the error of its score, whose terms are added one by one."""
    terms = _applied(q, k, abs(v), **options)
    if dtype.is_narrow:
        return finite(terms)
    sizes = abs(q) @ finite(abs(_for_each_head(k, q.shape[1]))).swapaxes(2, 3)
    scale = abs(options.get("scale") or max(q.shape[3], 1) ** -0.5)
    return finite(terms * (1 + sizes.max(axis=3, keepdims=True, initial=0) * scale * q.shape[3] / EXPONENTIALS))


TOLERANCE = Tolerance({lw.f16: 2, lw.bf16: 2, lw.f32: EXPONENTIALS, lw.f64: 2 * EXPONENTIALS}, _size_of_terms)


@lw.func
def sloping(score: Any, batch: Any, head: Any, query: Any, key: Any) -> Any:
    return (4 * score - abs(query - key) * (head + 1)) / 8 + batch


def inputs(rng: np.random.Generator) -> Iterator[Case]:
    def arrays(dtype: DType, queries: int, keys: int, dim: int = 8) -> tuple[Array, ...]:
        shapes = (2, 2, queries, dim), (2, 1, keys, dim), (2, 1, keys, dim)
        return tuple(round_once(rng.standard_normal(shape), dtype) for shape in shapes)

    yield Case(arrays(lw.f32, 20, 35), out=with_margin, label="grouped heads")
    yield Case(arrays(lw.bf16, 19, 40), kwargs={"causal": True, "window": 9, "score": sloping}, label="window")
    options = {"kv_lengths": np.array([0, 21], np.int32), "mask": rng.random((2, 1, 2, 30)) < 0.7}
    yield Case(arrays(lw.f16, 2, 30), kwargs=options, label="a cache")
    yield from (Case(arrays(lw.f32, *lengths), label="lengths") for lengths in ((21, 33), (25, 47), (31, 39), (18, 64)))
    yield from (Case(arrays(lw.f32, *lengths), label="empty") for lengths in ((0, 3), (3, 0), (0, 0)))
    yield Case(tuple(x[::-1] for x in arrays(lw.f32, 20, 35)), label="strided")


def _even(queries: int, values: list[float], expected: list[float], **options: Any) -> Case:
    q, v = np.zeros((1, 1, queries, 1), np.float32), np.array(values, np.float32).reshape(1, 1, -1, 1)
    return known(q, v * 0, v, np.array(expected, np.float32).reshape(q.shape), **options)


CASES = [_even(2, [1, 2, 3, 4], [2, 2.5], causal=True), _even(4, [2, 6], [0, 0, 2, 4], causal=True)]
