"""Maps array arguments to shadow cells by address, so that arguments that overlap share their cells.

Only memory that the kernel can write has cells. A cell is as wide as the narrowest element that reaches it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np

from lanewise.backends.debug.shadow import Kind, Shadow
from lanewise.backends.debug.stamps import Stamps
from lanewise.backends.interface import View
from lanewise.backends.layout import element_offsets, may_overlap, span
from lanewise.ir import Buffer
from lanewise.ir.numerics import Values

_SPARSEST = 4  # Past this many bytes of span for each one written, a table of addresses is smaller than the gaps.


def addresses(view: View) -> Values:
    """The address of every element, in the view's shape."""
    return np.asarray(view.address + element_offsets(view.shape, view.strides) * view.dtype.itemsize, np.int64)


class Region:
    """The memory of some written arguments that overlap, with the read-only ones that reach into it."""

    def __init__(
        self, written: list[View], members: Mapping[Buffer, View], kinds: Mapping[Buffer, set[Kind]], stamps: Stamps
    ) -> None:
        low, high = min(span(view)[0] for view in written), max(span(view)[1] for view in written)
        self._low = low
        self._cell_bytes = math.gcd(
            *(n for view in members.values() for n in (view.dtype.itemsize, view.address - low))
        )
        self._size = (high - low) // self._cell_bytes
        self._places = {
            buffer: ((span(view)[0] - low) // self._cell_bytes, view.dtype.itemsize // self._cell_bytes)
            for buffer, view in members.items()
        }
        """Each member's lowest cell, and how many cells an element has."""
        self._readers = {buffer for buffer in members if kinds[buffer] == {Kind.READ}}
        self._table: Values | None = None
        if high - low > _SPARSEST * sum(view.nbytes for view in written):
            self._table = np.unique(np.concatenate([self._every_cell(view) for view in written]))
        cells = self._size if self._table is None else len(self._table)
        self.shadow = Shadow(cells, set().union(*(kinds[buffer] for buffer in members)), stamps)

    def _every_cell(self, view: View) -> Values:
        firsts = (addresses(view).reshape(-1) - self._low) // self._cell_bytes
        return np.ravel(firsts[:, None] + np.arange(view.dtype.itemsize // self._cell_bytes))

    def cells(self, buffer: Buffer, offsets: Values) -> Iterator[tuple[Values | slice, Values]]:
        """For each part of an element: which of the accesses at `offsets` fall in the region, and their cells."""
        first, width = self._places[buffer]
        for part in range(first, first + width):
            cells = offsets * width + part if part or width > 1 else offsets
            inside = None
            if self._table is not None:
                wanted, cells = cells, self._table.searchsorted(cells)
                inside = self._table.take(cells, mode="clip") == wanted
            elif buffer in self._readers:
                inside = (cells >= 0) & (cells < self._size)
            yield (slice(None), cells) if inside is None else (inside, cells[inside])

    def address(self, cell: int) -> int:
        return self._low + (cell if self._table is None else int(self._table[cell])) * self._cell_bytes


def find_regions(
    views: Mapping[Buffer, View], kinds: Mapping[Buffer, set[Kind]], stamps: Stamps
) -> dict[Buffer, list[Region]]:
    """The regions that each argument reaches. `kinds` has the accesses that the program makes to each."""
    used = {buffer: view for buffer, view in views.items() if buffer in kinds and 0 not in view.shape}
    clusters: list[list[View]] = []
    for buffer, view in used.items():
        if kinds[buffer] != {Kind.READ}:
            touched = [cluster for cluster in clusters if any(may_overlap(view, other) for other in cluster)]
            clusters = [cluster for cluster in clusters if cluster not in touched]
            clusters.append([view, *(other for cluster in touched for other in cluster)])
    regions: dict[Buffer, list[Region]] = {buffer: [] for buffer in views}
    for written in clusters:
        members = {buffer: view for buffer, view in used.items() if any(may_overlap(view, w) for w in written)}
        region = Region(written, members, kinds, stamps)
        for buffer in members:
            regions[buffer].append(region)
    return regions
