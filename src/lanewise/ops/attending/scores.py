"""What every pass of attention shares: which keys a query sees, and the scores that it gives them."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.ir.nodes import MathMode
from lanewise.lang.context import Context
from lanewise.lang.function import Func, intrinsic
from lanewise.lang.values import Value
from lanewise.ops.attending.user_scores import ScoreFunction
from lanewise.ops.common.curves import LOG2_E

LONGEST = 1 << 29
"""Of a sequence. The difference of two positions then fits 32 bits, where a GPU converts it to a float quickly."""


class Inputs(NamedTuple):
    q: Any
    k: Any
    v: Any
    mask: Any
    """It has all four axes in full, but may have a single row for all the queries."""
    lengths: Any
    scale: Any
    window: Any
    firsts: Any = None
    stops: Any = None
    solids: Any = None
    outlines: Any = None
    """`masks.py` finds these four."""


class Form(NamedTuple):
    """What is known of a call at compile time."""

    is_causal: bool
    score: ScoreFunction | None
    scales_late: bool
    """Whether the scores stay unscaled until the exponential, which multiplies by a constant anyway."""
    mask_has_rows: bool
    dim: int
    value_dim: int
    """Both are padded."""
    math: MathMode
    is_backward: bool = False
    has_mixed_heads: bool = False
    """Whether the rows of a tile may be of several heads."""


@intrinsic
def _require_length(ctx: Context, is_good: Value) -> None:
    problem = "One of attention's `kv_lengths` is negative, or more than the length of `k`."
    ctx.require(is_good.instr, problem, "give each batch the number of keys that it uses.")


@lw.func
def used_keys(x: Any, batch: Any) -> Any:
    if x.lengths is None:
        return x.k.shape[2]
    count = x.lengths[batch]
    _require_length(0 <= count <= x.k.shape[2])
    return lw.clamp(lw.index(count), 0, x.k.shape[2])


@lw.func
def keys_seen(x: Any, form: Any, keys: Any, query: Any) -> Any:
    """The first key that a query sees, and the one after its last."""
    if not form.is_causal:
        return 0, keys
    stop = query + keys - x.q.shape[2] + 1
    return 0 if x.window is None else lw.maximum(stop - x.window, 0), stop


@lw.func
def queries_seeing(x: Any, form: Any, keys: Any, key: Any) -> Any:
    """The first query that sees a key, and the one after the last."""
    queries = x.q.shape[2]
    if not form.is_causal:
        return 0, queries
    first = key + queries - keys
    return lw.maximum(first, 0), queries if x.window is None else lw.minimum(first + x.window, queries)


@lw.func
def key_range(x: Any, form: Any, keys: Any, first_query: Any, last_query: Any) -> Any:
    """The keys that some of these queries see. Blocks go back from its end, so none has a key past the used ones."""
    first, stop = keys_seen(x, form, keys, first_query)[0], keys_seen(x, form, keys, last_query)[1]
    if x.mask is not None and x.lengths is None:  # A mask is read more quickly from an aligned corner.
        stop = (stop + 15) // 16 * 16
    return first, stop


@lw.func
def positions(start: Any, shape: Any) -> Any:
    """A row or a column that counts up from `start`."""
    return lw.clamp(start, -LONGEST, LONGEST) + lw.tile_index(shape, 0)


@lw.func
def only_between(scores: Any, first: Any, stop: Any) -> Any:
    """-inf outside these columns, which may differ from row to row."""
    count = scores.shape[1]
    first = lw.clamp(first, 0, count)
    # A column before the first wraps around, so one comparison tests both ends.
    is_seen = lw.u32(lw.tile_index((count,), 0)) - lw.u32(first) < lw.u32(lw.clamp(stop, first, count) - first)
    return lw.select(is_seen, scores, -math.inf)


@lw.func
def modified(x: Any, form: Any, products: Any, place: Any, keys: Any, mask: Any) -> Any:
    """Scores from the products of queries and keys, and in the backward pass the slopes of the user's function.

    `place` has the batch, the head, the query and the key.
    """
    scores, slopes = products if form.scales_late else products * x.scale, None
    if form.score is not None:
        score, is_seen = form.score, _is_seen(x, form, keys, *place[2:], mask) if form.score.can_fail else None
        scores, slopes = (
            _asked(score.value, is_seen, -math.inf, scores, place),
            _asked(score.slope, is_seen, 0, scores, place) if form.is_backward else None,
        )
    return scores if mask is None else masked(scores, mask), slopes


@lw.func
def masked(scores: Any, mask: Any) -> Any:
    return lw.select(mask, scores, -math.inf) if mask.dtype is lw.bool else scores + scores.dtype(mask)


@lw.func
def _is_seen(x: Any, form: Any, keys: Any, query: Any, key: Any, mask: Any) -> Any:
    first, stop = keys_seen(x, form, keys, query)
    is_seen = (query < x.q.shape[2]) & (first <= key) & (key < stop)
    return is_seen & mask if mask is not None and mask.dtype is lw.bool else is_seen


@lw.func
def _asked(fn: Any, is_seen: Any, otherwise: Any, scores: Any, place: Any) -> Any:
    """A function that can fail is asked only where `is_seen`. Any other is spared the branch."""
    if is_seen is None:
        return lw.tile_map(fn, scores, *place)
    return lw.tile_map(_if_seen, fn, is_seen, otherwise, scores, *place)


@lw.func
def _if_seen(fn: Any, is_seen: Any, otherwise: Any, score: Any, batch: Any, head: Any, query: Any, key: Any) -> Any:
    return score.dtype(fn(score, batch, head, query, key) if is_seen else otherwise)


@lw.func
def mask_tile(x: Any, form: Any, batch: Any, head: Any, query: Any, key: Any, shape: Any) -> Any:
    if x.mask is None:
        return None
    if form.mask_has_rows:
        return lw.tile_load(x.mask, (batch, head, query, key), shape)
    return lw.tile_load(x.mask, (batch, head, 0, key), shape[1:])


@functools.partial(Func, math="fast")
def _rough_exp2(x: Any) -> Any:
    return lw.exp2(x)


@lw.func
def weights_of(x: Any, form: Any, distance: Any, log2_total: Any = None) -> Any:
    """The exponential of a score's distance from its row's peak, over the row's total.

    A difference of scores is scaled, and not each score: a large one would leave a rounding error that overflows.
    """
    rate = distance.dtype(x.scale * LOG2_E if form.scales_late else LOG2_E)
    power = distance * rate if log2_total is None else lw.fma(distance, rate, -log2_total)
    return _rough_exp2(power) if x.q.dtype.is_narrow and form.math != "portable" else lw.exp2(power)
