"""`ops.attention`, and the checks of its arguments."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.model.axes import as_flag, as_integer, broadcasts_to
from lanewise.graph.trace.traced import Traced
from lanewise.ir.types import FLOAT8S, bool_
from lanewise.ops.attending import oracle, user_scores
from lanewise.ops.attending.passes import attended
from lanewise.ops.attending.scores import LONGEST, Form, Inputs
from lanewise.ops.catalog.definition import fused_op
from lanewise.ops.common import checks

WIDEST, _PADDING = 256, 32


@fused_op("nn", oracle=oracle.true_attention, tolerance=oracle.TOLERANCE, inputs=oracle.inputs, cases=oracle.CASES)
def attention(
    q: Traced,
    k: Traced,
    v: Traced,
    *,
    causal: lw.comptime = False,
    scale: lw.comptime = None,
    mask: Any = None,
    window: lw.comptime = None,
    kv_lengths: Any = None,
    score: lw.comptime = None,
) -> Traced:
    """softmax(q @ k.mT * scale) @ v, for arrays of `(batch, heads, length, dim)`, without storing the scores.

    `k` and `v` may have fewer heads than `q`, as in grouped-query attention. `scale` defaults to `1 / sqrt(dim)`, and
    `dim` is at most 256. With `causal`, the last query sees every key, and each earlier query one fewer. `window=n`
    keeps only the latest `n` of a query's keys. `mask` broadcasts to `(batch, heads, queries, keys)`, and is either
    bool, where True is kept, or added to the scores. `kv_lengths` has the number of keys in use for each item of the
    batch. `score` is a `@lw.func` of `(score, batch, head, query, key)`, which is applied after scaling and before
    `mask`. A query that sees no key gives zeros.

    >>> q, v = np.zeros((1, 1, 2, 8)), np.array([2.0, 6.0]).reshape(1, 1, 2, 1)
    >>> ops.attention(q, q, v, causal=True).ravel()
    array([2., 4.])
    """
    x, form = prepared(q, k, v, causal, scale, mask, window, kv_lengths, score)
    if x.q.size and x.v.size:
        return attended(x, form)
    moving = [x.q, x.k, x.v, *[x.mask] * (x.mask is not None and x.mask.dtype.is_float)]
    zeros = primitives.full(x.q.graph, (*x.q.shape[:3], x.v.shape[3]), 0, x.q.dtype)
    return primitives.with_derivative([zeros], moving, lambda _: [None] * len(moving))[0]


def prepared(
    q: Any,
    k: Any,
    v: Any,
    causal: Any,
    scale: Any,
    mask: Any,
    window: Any = None,
    lengths: Any = None,
    score: Any = None,
) -> tuple[Inputs, Form]:
    q, k, v = _operands(q, k, v)
    (batch, heads, queries, dim), (*_, keys, value_dim), graph = q.shape, v.shape, q.graph
    causal, scale = as_flag(causal, "`causal`"), _scale(scale, dim)
    mask, window = _mask(mask, (batch, heads, queries, keys), q), _window(window, causal, keys)
    if lengths is not None:
        lengths = checks.integers("attention", "kv_lengths", lengths)
        checks.shaped("attention", "kv_lengths", lengths, (batch,), f"there is one length for each of {batch} batches")
    if score is not None:
        score, captures = user_scores.compiled(score, q.dtype, graph.math)
        graph.depend_on(captures)
    scales_late = score is None and (mask is None or mask.dtype is bool_) and 1e-30 < scale < 1e30
    dim, value_dim = (each + -each % _PADDING for each in (dim, value_dim))
    form = Form(causal, score, scales_late, mask is not None and mask.shape[2] > 1, dim, value_dim, graph.math)
    return Inputs(q, k, v, mask, lengths, q.dtype.widened(scale), window), form


def _operands(*given: Any) -> list[Traced]:
    q, k, v = arrays = [checks.floats("attention", name, x) for name, x in zip("qkv", given, strict=True)]
    shapes = f"The shapes of attention's `q`, `k` and `v` are {q.shape}, {k.shape} and {v.shape}"
    if any(x.ndim != 4 for x in arrays):
        raise ArgumentError(f"{shapes}, but each needs four axes.", "give each the shape (batch, heads, length, dim).")
    if k.shape[:3] != v.shape[:3] or (q.shape[0], q.shape[3]) != (k.shape[0], k.shape[3]):
        raise ArgumentError(
            f"{shapes}, which do not match.",
            "give all three one batch, `k` and `v` the same heads and length, and `q` and `k` the same dim. "
            "If your axes are (batch, length, heads, dim), pass `x.swapaxes(1, 2)`.",
        )
    if q.shape[1] % k.shape[1] if k.shape[1] else q.shape[1]:
        raise ArgumentError(
            f"{shapes}: {k.shape[1]} heads of keys cannot be shared evenly among {q.shape[1]} of queries.",
            "give `q` a multiple of the heads of `k`. If your axes are (batch, length, heads, dim), pass "
            "`x.swapaxes(1, 2)`.",
        )
    if not 0 < q.shape[3] <= WIDEST or v.shape[3] > WIDEST:
        raise ArgumentError(
            f"{shapes}, but a head's dim must be from 1 to {WIDEST}.",
            "use more heads of fewer elements, or write `ops.softmax(q @ k.mT * scale) @ v`.",
        )
    if max(q.shape[2], k.shape[2]) > LONGEST:
        raise ArgumentError(f"{shapes}, but a length is at most {LONGEST:,}.", "attend to a part at a time.")
    if len({x.dtype for x in arrays}) > 1 or q.dtype in FLOAT8S:
        raise ArgumentError(
            f"Attention's `q`, `k` and `v` are {q.dtype}, {k.dtype} and {v.dtype}.",
            "convert all three to one of f16, bf16, f32 and f64.",
        )
    return arrays


def _scale(scale: Any, dim: int) -> float:
    if scale is None:
        return float(dim**-0.5)
    if not isinstance(scale, Real) or not math.isfinite(scale):
        raise ArgumentError(
            f"The `scale` of attention is {scale!r:.60}, which is not a finite number.",
            "pass a Python float. For a scale that is computed or learned, multiply `q` by it and pass `scale=1`.",
        )
    return float(scale)


def _window(window: Any, causal: bool, keys: int) -> int | None:
    if window is None:
        return None
    if not causal:
        raise ArgumentError(
            "The `window` of attention keeps the latest keys that a query sees, so it needs `causal=True`.",
            "add that. For a window on both sides, pass a `mask`, or a `score` that gives -inf outside it.",
        )
    if (count := as_integer(window, "`window`")) < 1:
        raise ArgumentError(f"The `window` of attention is {count}.", "pass at least 1, or None for all the keys.")
    return min(count, keys)


def _mask(mask: Any, shape: tuple[int, ...], q: Traced) -> Traced | None:
    if mask is None:
        return None
    x = checks.array("attention", "mask", mask)
    if x.dtype.is_integer:
        raise ArgumentError(
            f"The `mask` of attention is {x.dtype}, which could mean keys to keep or numbers to add.",
            "pass `mask != 0` to keep keys, or floats to add them.",
        )
    if not broadcasts_to(x.shape, shape):
        raise ArgumentError(
            f"The `mask` of attention has shape {x.shape}, which does not broadcast to {shape}.",
            "give it the axes (batch, heads, queries, keys). For a row of keys in each batch, pass "
            "`mask[:, None, None, :]`.",
        )
    if x.dtype.bits > q.dtype.widened.bits:  # Its least value must stay finite.
        lowest = float(np.finfo(np.float32).min)
        x = lw.select(lw.isinf(x), x, lw.clamp(x, lowest, -lowest)).astype(q.dtype.widened)
    return x.reshape((*[1] * (4 - x.ndim), *x.shape))
