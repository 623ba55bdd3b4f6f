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
_CHUNK_FOR_A_TILE, _SHORTEST_CHUNK, _LONGEST_CHUNK = 128, 128, 1024
"""With more tiles of rows, fewer chunks fill the device. The batch has no say, as a chunk's length sets the bits."""
_MERGED_AT_ONCE, _MERGERS = 8, 64


def decode(work: Workspace, x: Inputs, form: Form, out: WorkArray, statistics: WorkArray) -> None:
    (batch, heads, queries, _), (_, kv_heads, keys, value_dim) = x.q.shape, x.v.shape
    form, rows = form._replace(has_mixed_heads=True), heads // kv_heads * queries
    blocks = cutting.choose(forward.needs(form), form, x.q.dtype, work.traits, min(rows, 64))
    chunk = min(max(floor_power(kv_heads * -(-rows // 64)) * _CHUNK_FOR_A_TILE, _SHORTEST_CHUNK), _LONGEST_CHUNK)
    span = keys if x.window is None else min(keys, x.window + queries)
    chunks = -(-(span + SIDE * (x.mask is not None)) // chunk)
    sums = work.empty((batch, kv_heads, chunks, rows, value_dim), statistics.dtype)
    shares = work.empty((2, batch, kv_heads, chunks, rows, 1), statistics.dtype)
    grouped, count = x.q.reshape(batch, kv_heads, rows, -1), batch * kv_heads * chunks * -(-rows // blocks.rows)
    cutting.launch(work, attention_in_chunks, x, form, blocks, grouped, chunk, sums, shares, count=count)
    merge = cutting.kernel_of(merge_chunks, form.math, _MERGERS)
    at_once = _MERGED_AT_ONCE if work.traits.has_tensor_cores else 1
    work.launch(
        merge, x, form, at_once, chunk, sums, shares, out, statistics, grid=(value_dim, batch * heads * queries)
    )


def attention_in_chunks(
    x: Any, form: lw.comptime, blocks: lw.comptime, grouped: Any, chunk: Any, sums: Any, shares: Any
) -> None:
    batches, kv_heads, chunks, count, _ = sums.shape
    queries, tiles = x.q.shape[2], (count + blocks.rows - 1) // blocks.rows
    for turn in range(cutting.turns(blocks, batches * kv_heads * chunks * tiles)):
        # The chunks come last, so the used ones are spread evenly over the workgroups.
        number, block = divmod(cutting.number_in_turn(blocks, turn), lw.u32(tiles))
        number, kv_head = divmod(number, lw.u32(kv_heads))
        part, batch = divmod(number, lw.u32(batches))
        corner = lw.index(batch), lw.index(kv_head), lw.index(part), lw.index(block) * blocks.rows, 0
        keys = scores.used_keys(x, corner[0])
        first, stop = scores.key_range(x, form, keys, 0, queries - 1)
        stop -= corner[2] * chunk
        if stop > first:
            row = lw.u32(lw.minimum(scores.positions(corner[3], (blocks.rows, 1)), count - 1))
            head = corner[1] * (x.q.shape[1] // kv_heads) + lw.index(row // lw.u32(queries))
            rows = corner[0], head, lw.index(row % lw.u32(queries)), 0, queries - 1, None
            q = lw.tile_load(grouped, (*corner[:2], *corner[3:]), (blocks.rows, form.dim))
            first = max(first, stop - chunk)
            found, peak, total = forward.attend(x, form, blocks.step, q, rows, corner[1], keys, first, stop)
            lw.tile_store(sums, corner, found)
            lw.tile_store(shares, (0, *corner), peak)
            lw.tile_store(shares, (1, *corner), total)


def merge_chunks(
    x: Any, form: lw.comptime, at_once: lw.comptime, chunk: Any, sums: Any, shares: Any, out: Any, statistics: Any
) -> None:
    _, heads, queries, _ = out.shape
    number, column = lw.global_id(1), lw.global_id()
    number, query = (lw.index(each) for each in divmod(lw.u32(number), lw.u32(queries)))
    batch, head, kv_head = forward.heads_of(x, number)
    row = lw.index(lw.u32(head) % (lw.u32(heads) // lw.u32(sums.shape[1]))) * queries + query
    first, stop = scores.key_range(x, form, scores.used_keys(x, batch), 0, queries - 1)
    used = lw.index(lw.u32(max(stop - first + chunk - 1, 0)) // lw.u32(chunk))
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
