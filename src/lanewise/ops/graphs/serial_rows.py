"""How a CPU multiplies a tile of a sparse matrix by a vector: an entry at a time.

Reading the vector is what takes the time. The fewer instructions lie between those reads, the more of them can wait
for memory at once, and lanes would add instructions without saving any read.
"""

from __future__ import annotations

from lanewise import lang as lw
from lanewise.ops.prefix.segment_sums import SerialTiles, tile_bounds
from lanewise.runtime.kernels.kernel import library_kernel

_BLOCK = 128
"""A long row is summed in blocks of this many entries, which bounds the growth of rounding errors."""


@lw.func
def _short_sum(operands: lw.Value, start: lw.Value, stop: lw.Value, dtype: lw.Value) -> lw.Value:
    (indices, data, x, count, bad_term), total = operands, dtype(0)
    # The mask and the limit change nothing, but they prove that the entries need no bounds tests.
    for k in range(start & lw.index.max, min(stop, count)):
        column = lw.index(indices[k])
        if (column < 0) | (column >= len(x)):
            lw.atomic_exchange(bad_term, 0, 1)
            break
        total += dtype(data[k]) * dtype(x[column])
    return total


@lw.func
def _long_sum(operands: lw.Value, start: lw.Value, stop: lw.Value, dtype: lw.Value) -> lw.Value:
    total = dtype(0)
    for first in range(start, stop, _BLOCK):
        total += _short_sum(operands, first, min(first + _BLOCK, stop), dtype)
    return total


@library_kernel(workgroup_size=1)
def _multiply_tile(
    term: lw.comptime,
    operands: lw.Value,
    bad_term: lw.Value,
    offsets: lw.Value,
    firsts: lw.Value,
    bad_offsets: lw.Value,
    ends: lw.Value,
    result: lw.Value,
    tile: lw.comptime,
) -> None:
    """Whatever the offsets hold, the tiles' rows follow one another. So if they span all the rows, each is checked."""
    lw.barrier()  # Without it, neighbouring workgroups would be the lanes of a vector.
    number, dtype, rows = lw.group_id(), ends.dtype, min(len(result), len(offsets) - 1)
    count = min(len(operands[0]), len(operands[1]))
    operands = (*operands, count, bad_term)
    first, last, start, stop = tile_bounds(offsets, firsts, number, tile)
    start, is_bad = max(start, lw.index(offsets[first])), offsets[rows] < 0 or offsets[rows] > count
    is_bad |= number == 0 and (first != 0 or offsets[0] != 0)
    is_bad |= number == len(firsts) - 2 and last != rows
    if first < last and not is_bad:
        end = lw.index(offsets[first + 1])
        is_bad = end < start or end > stop
        if not is_bad:
            ends[0, number], start = _long_sum(operands, start, end, dtype), end
    for row in range(max(first + 1, 0), min(0 if is_bad else last, rows)):
        end = lw.index(offsets[row + 1])
        if lw.u64(end - start) <= _BLOCK:
            lw.store(result, row, _short_sum(operands, start, end, dtype))
        elif start <= end <= stop:
            lw.store(result, row, _long_sum(operands, start, end, dtype))
        else:
            is_bad = True
            break
        start = end
    if is_bad:
        lw.atomic_exchange(bad_offsets, 0, 1)
    else:
        ends[1, number] = _long_sum(operands, start, stop, dtype)


PRODUCT_TILES = SerialTiles(_multiply_tile, _BLOCK * _BLOCK)
