"""How a grid of invocations becomes dispatches of workgroups."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.backends.grids import pieces, workgroup_counts
from lanewise.backends.interface import Grid
from lanewise.backends.webgpu.shader_interface import BLOCK_THREADS
from lanewise.ir import SUBGROUP_SIZE

MAX_WORKGROUPS = (65535, 65535, 65535)
"""On each axis of a dispatch."""


class Dispatch(NamedTuple):
    first: Grid
    """The first workgroup of a program that cooperates, and otherwise the first invocation."""
    workgroups: Grid
    fold: int = 0
    """Each workgroup takes 2**fold rows of the grid."""


def of_workgroups(grid: Grid, workgroup: Grid) -> list[Dispatch]:
    return [Dispatch(first, count) for first, count in pieces(workgroup_counts(grid, workgroup), MAX_WORKGROUPS)]


def of_invocations(start: int, grid: Grid, lanes: int = 1) -> list[Dispatch]:
    """For the columns from `start` on, of which each thread runs `lanes`."""
    columns, rows, layers = (grid[0] - start) // lanes, *grid[1:]
    if not columns:
        return []
    width = BLOCK_THREADS
    # Narrower workgroups leave fewer threads idle at the end of each row.
    while (
        BLOCK_THREADS // width < rows
        and -columns % width > columns // 8
        and (width > SUBGROUP_SIZE or width >= 2 * columns)
    ):
        width //= 2
    height = BLOCK_THREADS // width
    return [
        Dispatch((start + x * width * lanes, y * height, z), count, height.bit_length() - 1)
        for (x, y, z), count in pieces((-(-columns // width), -(-rows // height), layers), MAX_WORKGROUPS)
    ]
