"""How a grid of invocations becomes launches of CUDA blocks."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import NamedTuple

from lanewise.backends.grids import pieces, workgroup_counts
from lanewise.backends.interface import Grid
from lanewise.ir import SUBGROUP_SIZE
from lanewise.passes.coarsen import Coarsening

BLOCK_THREADS = 256
"""The most threads in a block of a program that does not cooperate."""
MAX_BLOCKS = (2**31 - 1, 65535, 65535)
MAX_BLOCK_DEPTH = 64
THREADS_TO_FILL_A_UNIT = 512


class Geometry(NamedTuple):
    blocks: Grid
    threads: Grid
    coarse: bool
    """Whether each thread runs several invocations."""

    def launches(self) -> Iterator[tuple[Grid, Grid]]:
        """The first block and the number of blocks of each launch. CUDA limits a launch on every axis."""
        return pieces(self.blocks, MAX_BLOCKS)


def of_workgroups(grid: Grid, workgroup: Grid, threads: int, blocks: int = 1) -> Geometry:
    """`blocks` for each workgroup. A block has one axis, because CUDA's third is limited to 64 threads."""
    x, y, z = workgroup_counts(grid, workgroup)
    return Geometry((x * blocks, y, z), (threads, 1, 1), coarse=False)


def of_invocations(grid: Grid, coarsening: Coarsening, units: int, axes: Container[int] = (0, 1, 2)) -> Geometry:
    """Blocks shaped to the grid, for invocations that do not cooperate. They overhang it on `axes` only."""
    columns, rows, layers = grid
    total = columns * rows * layers
    # A run that crosses the end of a row takes the slow path, so short rows must be whole runs.
    coarse = (
        coarsening.lanes > 1
        and total >= units * THREADS_TO_FILL_A_UNIT * coarsening.lanes
        and (columns % coarsening.span == 0 or columns >= 4 * coarsening.span)
    )
    if coarse:
        columns = _rounded_up(columns, coarsening.span) * coarsening.span // coarsening.lanes
    threads = BLOCK_THREADS
    while threads > 2 * SUBGROUP_SIZE and columns * rows * layers < units * threads:
        threads //= 2
    width = _side(columns, threads, rows * layers)
    height = _side(rows, threads // width, layers) if 1 in axes else 1
    depth = min(layers, threads // (width * height), MAX_BLOCK_DEPTH) if 2 in axes else 1
    blocks = (_rounded_up(columns, width), _rounded_up(rows, height), _rounded_up(layers, depth))
    return Geometry(blocks, (width, height, depth), coarse)


def _side(size: int, most: int, beyond: int) -> int:
    """A block's size on one axis. With more work `beyond` that axis, it leaves few threads idle."""
    if size <= min(most, SUBGROUP_SIZE):
        return size
    side = most
    while beyond > 1 and side > SUBGROUP_SIZE and -size % side > size // 8:
        side //= 2
    return side


def _rounded_up(size: int, step: int) -> int:
    return -(-size // step)
