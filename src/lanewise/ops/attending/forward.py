"""The forward pass: a softmax that is kept up to date as the blocks of keys go by."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.ops.attending import blocks as cutting
from lanewise.ops.attending import masks, scores
from lanewise.ops.attending.blocks import Needs
from lanewise.ops.attending.scores import Form, Inputs
from lanewise.runtime.call.workspace import WorkArray, Workspace

LOWEST = {dtype: float(np.finfo(dtype.numpy).min) for dtype in (lw.f32, lw.f64)}
"""The peak of a row that has seen no key. It stands in for -inf, as two of those have no difference."""


def needs(form: Form) -> Needs:
    return Needs(form.value_dim, form.dim, 1.5)


def forward(work: Workspace, x: Inputs, form: Form, out: WorkArray, statistics: WorkArray) -> None:
    """`statistics` gets each row's peak, and the logarithm of its total."""
    batch, heads, queries, _ = x.q.shape
    blocks = cutting.choose(needs(form), form, x.q.dtype, work.traits, queries)
    x, count = masks.with_outlines(work, x, queries, blocks.rows), batch * heads * -(-queries // blocks.rows)
    cutting.launch(work, attention, x, form, blocks, out, statistics, count=count)


def attention(x: Any, form: lw.comptime, blocks: lw.comptime, out: Any, statistics: Any) -> None:
    batches, heads, queries, _ = x.q.shape
    count = (queries + blocks.rows - 1) // blocks.rows
    for turn in range(cutting.turns(blocks, batches * heads * count)):
        number, block = cutting.block_in_turn(blocks, turn, batches * heads, count)
        batch, head, kv_head = heads_of(x, number)
        top, keys = block * blocks.rows, scores.used_keys(x, batch)
        rows = rows_from(x, batch, head, block, blocks.rows)
        q = lw.tile_load(x.q, (batch, head, top, 0), (blocks.rows, form.dim))
        first, stop = key_range(x, form, keys, rows, blocks.step)
        sums, peak, total = attend(x, form, blocks.step, q, rows, kv_head, keys, first, stop)
        lw.tile_store(out, (batch, head, top, 0), normalized(sums, total))
        lw.tile_store(statistics, (0, batch, head, top, 0), peak)
        lw.tile_store(statistics, (1, batch, head, top, 0), log2_total(total))


@lw.func
def heads_of(x: Any, number: Any) -> Any:
    """The batch, the queries' head and the keys' head, for a head that is counted through all the batches."""
    heads = lw.u32(x.q.shape[1])
    batch, head = divmod(lw.u32(number), heads)
    return lw.index(batch), lw.index(head), lw.index(head // (heads // lw.u32(x.k.shape[1])))


@lw.func
def rows_from(x: Any, batch: Any, head: Any, block: Any, size: Any) -> Any:
    """The batch, each row's head and query, the least and the greatest query, and the outline of their mask."""
    top, outline = block * size, masks.outline_of(x, batch, head, block)
    return batch, head, scores.positions(top, (size, 1)), top, min(top + size, x.q.shape[2]) - 1, outline


@lw.func
def key_range(x: Any, form: Any, keys: Any, rows: Any, step: Any) -> Any:
    *_, first_query, last_query, outline = rows
    return masks.backward_range(outline, *scores.key_range(x, form, keys, first_query, last_query), step)


@lw.func
def normalized(sums: Any, total: Any) -> Any:
    return lw.select(total == 0, 0, sums * (1 / total))


@lw.func
def log2_total(total: Any) -> Any:
    return lw.select(total == 0, 0, lw.log2(total))


@lw.func
def attend(x: Any, form: Any, step: Any, q: Any, rows: Any, kv_head: Any, keys: Any, first: Any, stop: Any) -> Any:
    """The weighted sums of the values from `first` to `stop`, and the peak and the total that those weights are for.

    A block's weights are found while the tensor cores multiply those of the block before it.
    """
    batch, wide = rows[0], q.dtype.widened
    head, last_key, k_shape, v_shape = (batch, kv_head), stop - step, (step, form.dim), (step, form.value_dim)
    peak = lw.tile_full((q.shape[0], 1), LOWEST[wide], wide)
    found, _ = block_scores(x, form, q @ lw.tile_load(x.k, (*head, last_key, 0), k_shape).T, rows, keys, last_key)
    weights, peak, total, _ = _softmax_step(x, form, found, peak, None)
    narrow, sums = q.dtype(weights), lw.tile_zeros((q.shape[0], form.value_dim), wide)
    for key in range(last_key - step, first - step, -step):
        products = q @ lw.tile_load(x.k, (*head, key, 0), k_shape).T
        sums = lw.tile_dot(narrow, lw.tile_load(x.v, (*head, last_key, 0), v_shape), sums)
        found, _ = block_scores(x, form, products, rows, keys, key)
        weights, peak, total, fade = _softmax_step(x, form, found, peak, total)
        sums, narrow, last_key = sums * fade, q.dtype(weights), key
    return lw.tile_dot(narrow, lw.tile_load(x.v, (*head, last_key, 0), v_shape), sums), peak, total


@lw.func
def block_scores(x: Any, form: Any, products: Any, rows: Any, keys: Any, key: Any) -> Any:
    batch, head, query, first_query, last_query, outline = rows
    step = products.shape[1]
    place = batch, head, query, scores.positions(key, (step,))
    if outline is not None:
        mask = None
    elif x.mask is not None and form.has_mixed_heads:
        mask = lw.load(x.mask, (batch, head, query if form.mask_has_rows else 0, place[3]), fill=0)
    else:
        mask = scores.mask_tile(x, form, batch, head, first_query, key, products.shape)
    found, slopes = scores.modified(x, form, products, place, keys, mask)
    if outline is not None and not masks.is_plain(outline, key, step):
        if masks.is_solid(outline):
            found = masks.only_in_runs(x, found, batch, head, first_query, key)
        else:
            found = scores.masked(found, scores.mask_tile(x, form, batch, head, first_query, key, products.shape))
    common = scores.keys_seen(x, form, keys, last_query)[0], scores.keys_seen(x, form, keys, first_query)[1]
    if key < common[0] or key + step > common[1]:
        first, stop = scores.keys_seen(x, form, keys, query)
        found = scores.only_between(found, first - key, stop - key)
    return found, slopes


@lw.func
def _softmax_step(x: Any, form: Any, found: Any, old_peak: Any, total: Any) -> Any:
    """The weights, the new peak and total, and what the earlier sums must be multiplied by."""
    peak = lw.maximum(old_peak, found.max(axis=1, keepdims=True))
    weights, fade = scores.weights_of(x, form, found - peak), scores.weights_of(x, form, old_peak - peak)
    own = weights.sum(axis=1, keepdims=True)
    return weights, peak, own if total is None else lw.fma(total, fade, own), fade
