"""The backward pass, which finds the weights again from each row's peak and total.

One kernel keeps a block of queries and another a block of keys. So each sum has one owner and one order, and needs
no atomics. The price is that both compute the scores.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.ops.attending import blocks as cutting
from lanewise.ops.attending import forward, masks, scores
from lanewise.ops.attending.blocks import Needs
from lanewise.ops.attending.scores import Form, Inputs
from lanewise.runtime.call.workspace import WorkArray, Workspace

_MOST_SUMS = 256
"""If the gradients of a key and of its value are wider together, each gets a kernel."""
_MEANS_ROWS = 64


class Saved(NamedTuple):
    gradient: Any
    statistics: Any
    means: Any
    """For each query, the weighted mean of its weights' gradients."""


def find_means(work: Workspace, form: Form, gradient: WorkArray, out: WorkArray, means: WorkArray) -> None:
    batch, heads, queries, _ = out.shape
    kernel = cutting.kernel_of(attention_means, form.math, 32 if work.traits.serial_workgroups else 2 * _MEANS_ROWS)
    work.launch(
        kernel, form.value_dim, gradient, out, means[..., None], groups=batch * heads * -(-queries // _MEANS_ROWS)
    )


def attention_means(width: lw.comptime, gradient: Any, out: Any, means: Any) -> None:
    number, block = divmod(lw.group_id(), (out.shape[2] + _MEANS_ROWS - 1) // _MEANS_ROWS)
    corner = *divmod(number, out.shape[1]), block * _MEANS_ROWS, 0
    terms = lw.tile_load(gradient, corner, (_MEANS_ROWS, width)) * lw.tile_load(out, corner, (_MEANS_ROWS, width))
    lw.tile_store(means, corner, terms.sum(axis=1, keepdims=True))


def _needs(form: Form, sums: int, scores: float) -> Needs:
    return Needs(sums, form.dim + form.value_dim, scores + 0.25 * (form.score is not None))


def by_queries(work: Workspace, x: Inputs, form: Form, saved: Saved, dq: Any, dscores: Any = None) -> None:
    """Either result may be None. `dscores` is left as it is where whole blocks are hidden."""
    batch, heads, queries, _ = x.q.shape
    blocks = cutting.choose(_needs(form, form.dim, 2.25), form, x.q.dtype, work.traits, queries)
    x, count = masks.with_outlines(work, x, queries, blocks.rows), batch * heads * -(-queries // blocks.rows)
    cutting.launch(work, attention_dq, x, form, blocks, saved, dq, dscores, count=count)


def attention_dq(x: Any, form: lw.comptime, blocks: lw.comptime, saved: Any, dq: Any, dscores: Any) -> None:
    batches, heads, queries, _ = x.q.shape
    count, size, step = (queries + blocks.rows - 1) // blocks.rows, blocks.rows, blocks.step
    for turn in range(cutting.turns(blocks, batches * heads * count)):
        number, block = cutting.block_in_turn(blocks, turn, batches * heads, count)
        batch, head, kv_head = forward.heads_of(x, number)
        top, keys = block * size, scores.used_keys(x, batch)
        rows = forward.rows_from(x, batch, head, block, size)
        q = lw.tile_load(x.q, (batch, head, top, 0), (size, form.dim))
        gradient = lw.tile_load(saved.gradient, (batch, head, top, 0), (size, form.value_dim))
        peak, log2_total, mean = (each[:, None] for each in _of_queries(saved, batch, head, top, size))
        first, stop = forward.key_range(x, form, keys, rows, step)
        sums = lw.tile_zeros((size, form.dim), peak.dtype)
        for key in range(stop - step, first - step, -step):
            k = lw.tile_load(x.k, (batch, kv_head, key, 0), (step, form.dim))
            products = q @ k.T
            dweights = gradient @ lw.tile_load(x.v, (batch, kv_head, key, 0), (step, form.value_dim)).T
            found, slopes = forward.block_scores(x, form, products, rows, keys, key)
            found = scores.weights_of(x, form, found - peak, log2_total) * (dweights - mean)
            if dscores is not None:
                lw.tile_store(dscores, (batch, head, top, key), found)
            sums = lw.tile_dot(q.dtype(_before_score(form, found, slopes)), k, sums)
        if dq is not None:
            lw.tile_store(dq, (batch, head, top, 0), sums * x.scale)


@lw.func
def _of_queries(saved: Any, batch: Any, head: Any, top: Any, count: Any) -> Any:
    peak, log2_total = (lw.tile_load(saved.statistics, (n, batch, head, top), (count,)) for n in range(2))
    return peak, log2_total, lw.tile_load(saved.means, (batch, head, top), (count,))


@lw.func
def _before_score(form: Any, gradient: Any, slopes: Any) -> Any:
    """The gradient of what the user's function was given. Where a key is hidden, its slope may be NaN."""
    if slopes is None:
        return gradient
    return gradient * slopes if form.score.is_linear else lw.select(gradient == 0, 0, gradient * slopes)


def by_keys(work: Workspace, x: Inputs, form: Form, saved: Saved, dk: WorkArray, dv: WorkArray) -> None:
    """The results may have more heads than the keys. Each then has the share of some of the queries' heads."""
    batch, heads, keys, _ = dk.shape
    together = form.dim + form.value_dim
    parts = [(dk, dv, together)] if together <= _MOST_SUMS else [(dk, None, form.dim), (None, dv, form.value_dim)]
    for *results, width in parts:
        blocks = cutting.choose(_needs(form, width, 2 if x.mask is None else 2.25), form, x.q.dtype, work.traits, keys)
        outlined, count = masks.with_outlines(work, x, keys, blocks.rows), batch * heads * -(-keys // blocks.rows)
        cutting.launch(work, attention_dkv, outlined, form, blocks, saved, *results, count=count)


def attention_dkv(x: Any, form: lw.comptime, blocks: lw.comptime, saved: Any, dk: Any, dv: Any) -> None:
    """Its tiles of scores have a row for each key."""
    batches, shares, length, _ = (dv if dk is None else dk).shape
    count, size, step = (length + blocks.rows - 1) // blocks.rows, blocks.rows, blocks.step
    group, wide = lw.index(lw.u32(x.q.shape[1]) // lw.u32(shares)), saved.means.dtype
    for turn in range(cutting.turns(blocks, batches * shares * count)):
        number, block = cutting.block_in_turn(blocks, turn, batches * shares, count)
        batch, first_head, kv_head = forward.heads_of(x, number * group)
        top, keys = (count - 1 - block) * size, scores.used_keys(x, batch)
        key = scores.positions(top, (size, 1))
        k = lw.tile_load(x.k, (batch, kv_head, top, 0), (size, form.dim))
        v = lw.tile_load(x.v, (batch, kv_head, top, 0), (size, form.value_dim))
        earliest, latest = (scores.queries_seeing(x, form, keys, at) for at in (top, min(top + size, keys) - 1))
        key_sums, value_sums = lw.tile_zeros((size, form.dim), wide), lw.tile_zeros((size, form.value_dim), wide)
        for head in range(first_head, first_head + group if top < keys else first_head):
            outline = masks.outline_of(x, batch, head, count - 1 - block)
            span = masks.forward_range(outline, earliest[0] // 16 * 16, latest[1], step)
            for query in range(span[0], span[1], step):
                q = lw.tile_load(x.q, (batch, head, query, 0), (step, form.dim))
                gradient = lw.tile_load(saved.gradient, (batch, head, query, 0), (step, form.value_dim))
                products, dweights = k @ q.T, v @ gradient.T
                peak, log2_total, mean = _of_queries(saved, batch, head, query, step)
                place = batch, head, scores.positions(query, (step,)), key
                mask = _turned_mask(x, form, batch, head, query, top, blocks) if outline is None else None
                found, slopes = scores.modified(x, form, products, place, keys, mask)
                if outline is not None and not masks.is_plain(outline, query, step):
                    if masks.is_solid(outline):
                        found = masks.only_in_runs(x, found, batch, head, top, query)
                    else:
                        found = scores.masked(found, _turned_mask(x, form, batch, head, query, top, blocks))
                if query < latest[0] or query + step > earliest[1]:
                    first, stop = scores.queries_seeing(x, form, keys, key)
                    found = scores.only_between(found, first - query, stop - query)
                weights = scores.weights_of(x, form, found - peak, log2_total)
                value_sums = lw.tile_dot(q.dtype(weights), gradient, value_sums)
                key_sums = lw.tile_dot(q.dtype(_before_score(form, weights * (dweights - mean), slopes)), q, key_sums)
        # The keys past the used ones may hold anything, but each spoils only its own row.
        corner = batch, lw.index(lw.u32(first_head) // lw.u32(group)), top, 0
        if dk is not None:
            lw.tile_store(dk, corner, lw.select(key < keys, key_sums * x.scale, 0))
        if dv is not None:
            lw.tile_store(dv, corner, lw.select(key < keys, value_sums, 0))


@lw.func
def _turned_mask(x: Any, form: Any, batch: Any, head: Any, query: Any, key: Any, blocks: Any) -> Any:
    mask = scores.mask_tile(x, form, batch, head, query, key, (blocks.step, blocks.rows))
    return None if mask is None else mask.T if form.mask_has_rows else mask[:, None]
