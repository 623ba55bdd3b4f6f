"""What the GPUs share in turning a grid into launches."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from lanewise.backends.interface import Grid


def workgroup_counts(grid: Grid, workgroup: Grid) -> Grid:
    """The number of workgroups along each axis, for a grid of whole workgroups."""
    return grid[0] // workgroup[0], grid[1] // workgroup[1], grid[2] // workgroup[2]


def pieces(totals: Grid, limits: Grid) -> Iterator[tuple[Grid, Grid]]:
    """The start and the size of each piece of a box, cut so that none passes the limit of an axis."""
    axes = [
        [(first, min(limit, total - first)) for first in range(0, total, limit)]
        for total, limit in zip(totals, limits, strict=True)
    ]
    for (x, width), (y, height), (z, depth) in itertools.product(*axes):
        yield (x, y, z), (width, height, depth)
