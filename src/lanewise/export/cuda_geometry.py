"""`backends/cuda/geometry.py`, for a grid that may be known only at run time. A test holds the two together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise.backends.cuda.generate import Source
from lanewise.backends.cuda.geometry import BLOCK_THREADS, MAX_BLOCK_DEPTH, THREADS_TO_FILL_A_UNIT
from lanewise.backends.interface import Grid
from lanewise.export.code import Code, Value, whole
from lanewise.ir import SUBGROUP_SIZE

_HALVINGS = (BLOCK_THREADS // SUBGROUP_SIZE).bit_length() - 1


class Geometry(NamedTuple):
    blocks: Sequence[Value]
    threads: Sequence[Value]
    coarse: Value


def geometry(code: Code, source: Source, workgroup: Grid, grid: Sequence[Value], units: int) -> Geometry:
    columns, rows, layers = grid
    if source.coarsening is None:
        blocks = columns // workgroup[0] * source.blocks, rows // workgroup[1], layers // workgroup[2]
        return Geometry(blocks, (source.threads, 1, 1), 0)
    lanes, span = source.coarsening.lanes, source.coarsening.span
    is_large = columns * rows * layers >= units * THREADS_TO_FILL_A_UNIT * lanes
    coarse = (lanes > 1) & is_large & ((columns % span == 0) | (columns >= 4 * span))
    columns = code.choose(coarse, whole(columns, span) * span // lanes, columns)
    threads: Value = BLOCK_THREADS
    for _ in range(_HALVINGS):
        is_idle = (threads > 2 * SUBGROUP_SIZE) & (columns * rows * layers < units * threads)
        threads = code.choose(is_idle, threads // 2, threads)
    width = _side(code, columns, threads, rows * layers)
    height = _side(code, rows, threads // width, layers) if 1 in source.axes else 1
    depth = code.least(layers, threads // (width * height), MAX_BLOCK_DEPTH) if 2 in source.axes else 1
    return Geometry((whole(columns, width), whole(rows, height), whole(layers, depth)), (width, height, depth), coarse)


def _side(code: Code, size: Value, most: Value, beyond: Value) -> Value:
    side = most
    for _ in range(_HALVINGS):
        is_wasteful = (beyond > 1) & (side > SUBGROUP_SIZE) & (whole(size, side) * side - size > size // 8)
        side = code.choose(is_wasteful, side // 2, side)
    return code.choose(size <= code.least(most, SUBGROUP_SIZE), size, side)
