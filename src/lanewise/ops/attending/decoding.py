"""The forward pass for a few queries, which would leave most of a device idle.

The keys are cut into chunks, and a second kernel merges what those give. The queries of all the heads that share a
head of keys are the rows of one tile, so each key is read once.
"""

from __future__ import annotations

from typing import Any

from lanewise import lang as lw
from lanewise.ir.sizes import floor_power
from lanewise.ir.tiles import SIDE
from lanewise.ops.attending import blocks as cutting
from lanewise.ops.attending import forward, scores
from lanewise.ops.attending.scores import Form, Inputs
from lanewise.runtime.call.workspace import WorkArray, Workspace

MOST_QUERIES = 16
_CHUNK_FOR_A_TILE, _SHORTEST_CHUNK, _LONGEST_CHUNK = 64, 128, 512
"""With more tiles of rows, fewer chunks fill the device. The batch has no say, as a chunk's length sets the bits."""
_MOST_STEP = 64
_MERGED_AT_ONCE, _MERGERS = 16, 64


def decode(work: Workspace, x: Inputs, form: Form, out: WorkArray, statistics: WorkArray) -> None:
    (batch, heads, queries, _), (_, kv_heads, keys, value_dim) = x.q.shape, x.v.shape
    form, rows = form._replace(has_mixed_heads=True), heads // kv_heads * queries
    is_wide = rows > SIDE or (work.traits.has_warpgroups and x.q.dtype.is_narrow)
    blocks = cutting.choose(forward.needs(form), form, x.q.dtype, work.traits, 64 if is_wide else SIDE)
    blocks = blocks._replace(step=min(blocks.step, _MOST_STEP))
    chunk = min(max(floor_power(kv_heads * -(-rows // 64)) * _CHUNK_FOR_A_TILE, _SHORTEST_CHUNK), _LONGEST_CHUNK)
    span = keys if x.window is None else min(keys, x.window + queries)
    chunks = -(-(span + SIDE * (x.mask is not None)) // chunk)
    sums = work.empty((batch, kv_heads, chunks, rows, value_dim), statistics.dtype)
    shares = work.empty((2, batch, kv_heads, chunks, rows, 1), statistics.dtype)
    groups = batch * kv_heads * chunks * -(-rows // blocks.rows)
    cutting.launch(work, attention_in_chunks, x, form, blocks, chunk, sums, shares, groups=groups)
    merge = cutting.kernel_of(merge_chunks, form.math, _MERGERS)
    at_once = _MERGED_AT_ONCE if work.traits.has_tensor_cores else 1
    work.launch(merge, x, form, at_once, chunk, sums, shares, out, statistics, grid=out.size)


def attention_in_chunks(x: Any, form: lw.comptime, blocks: lw.comptime, chunk: Any, sums: Any, shares: Any) -> None:
    _, kv_heads, chunks, count, _ = sums.shape
    number, block = divmod(lw.u32(lw.group_id()), lw.u32((count + blocks.rows - 1) // blocks.rows))
    number, part = divmod(number, lw.u32(chunks))
    batch, kv_head = (lw.index(each) for each in divmod(number, lw.u32(kv_heads)))
    keys, queries, top = scores.used_keys(x, batch), x.q.shape[2], lw.index(block) * blocks.rows
    first, stop = scores.key_range(x, form, keys, 0, queries - 1)
    stop -= lw.index(part) * chunk
    if stop > first:
        row = lw.u32(lw.minimum(top + lw.tile_index((blocks.rows, 1), 0), count - 1))
        head = kv_head * (x.q.shape[1] // kv_heads) + lw.index(row // lw.u32(queries))
        query = lw.index(row % lw.u32(queries))
        q = lw.load(x.q, (batch, head, query, lw.tile_index((form.dim,), 0)), fill=0)
        rows = batch, head, query, 0, queries - 1
        found, peak, total = forward.attend(
            x, form, blocks.step, q, rows, kv_head, keys, max(first, stop - chunk), stop
        )
        corner = batch, kv_head, lw.index(part), top, 0
        lw.tile_store(sums, corner, found)
        lw.tile_store(shares, (0, *corner), peak)
        lw.tile_store(shares, (1, *corner), total)


def merge_chunks(
    x: Any, form: lw.comptime, at_once: lw.comptime, chunk: Any, sums: Any, shares: Any, out: Any, statistics: Any
) -> None:
    _, heads, queries, width = out.shape
    number, column = divmod(lw.global_id(), width)
    number, query = divmod(number, queries)
    batch, head, kv_head = forward.heads_of(x, number)
    row = (head - kv_head * (heads // sums.shape[1])) * queries + query
    first, stop = scores.key_range(x, form, scores.used_keys(x, batch), 0, queries - 1)
    used = (stop - first + chunk - 1) // chunk
    peak, total, result = sums.dtype(forward.LOWEST[sums.dtype]), sums.dtype(0), sums.dtype(0)
    # The last chunk is loaded again past the end. With no branch, all the loads of a round are in flight together.
    for start in range(0, used, 2 * at_once):
        for k in lw.unroll(range(2 * at_once)):
            peak = lw.maximum(peak, shares[0, batch, kv_head, min(start + k, used - 1), row, 0])
    for start in range(0, used, at_once):
        places = [(batch, kv_head, min(start + k, used - 1), row) for k in range(at_once)]
        found = [(shares[0, *at, 0], shares[1, *at, 0], sums[*at, column]) for at in places]
        for k, (own_peak, own_total, own_sum) in enumerate(found):
            weight = scores.weights_of(x, form, own_peak - peak)
            total = lw.select(start + k < used, lw.fma(own_total, weight, total), total)
            result = lw.select(start + k < used, lw.fma(own_sum, weight, result), result)
    out[batch, head, query, column] = forward.normalized(result, total)
    if column == 0:
        statistics[0, batch, head, query, 0], statistics[1, batch, head, query, 0] = peak, forward.log2_total(total)
