"""The map template for inputs that lie the other way in memory: they turn round in a shared tile."""

from __future__ import annotations

from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.backends.interface import Grid
from lanewise.ir import SUBGROUP_SIZE
from lanewise.templates.formula import Domain, Formula
from lanewise.templates.splicing import PLANE, Built, Splicer

SIDE = 64
_HEIGHT = 8


class Tiles(NamedTuple):
    turned: tuple[int, ...]
    """The `read` steps whose neighbours in memory lie along the outer axis."""
    rows: int = SIDE
    columns: int = SIDE

    @property
    def pitch(self) -> int:
        """The extra element puts a column of the tile in different banks."""
        return self.rows + 1

    @property
    def elements(self) -> int:
        return self.columns * self.pitch

    def grid(self, domain: Domain) -> Grid:
        return -(-domain.inner // self.columns) * SUBGROUP_SIZE, -(-domain.outer // self.rows) * _HEIGHT, 1

    def describe(self) -> str:
        return f"a map in tiles of {self.rows} x {self.columns}, which turn transposed inputs round"

    def build(self, formula: Formula, wide: bool) -> Built:
        splicer = Splicer(formula, (SUBGROUP_SIZE, _HEIGHT, 1), wide)
        turned = tuple(splicer.array(k, PLANE) for k in self.turned)
        return splicer.compile(_map_in_tiles, turned, *splicer.results(formula.writes, PLANE), self)


def for_width(turned: tuple[int, ...], width: int) -> Tiles:
    """Tall tiles where square ones would be half empty."""
    is_narrow = width < 2 * SIDE and 0 < width % SIDE <= SIDE // 2
    return Tiles(turned, 2 * SIDE, SIDE // 2) if is_narrow else Tiles(turned)


@lw.func
def _map_in_tiles(turned: Any, result: Any, out: Any, shape: Any) -> None:
    tiles = [lw.shared(a.dtype, shape.elements, zeroed=False) for a in turned]
    left, top = lw.group_id() * shape.columns, lw.group_id(1) * shape.rows
    x, y = lw.local_id(), lw.local_id(1)
    height, width = out.shape

    # Neighbours read down a column. Past an edge the last element is read again, so that no load waits on a branch.
    rows = [(x + k, min(top + (x + k), height - 1)) for k in range(0, shape.rows, SUBGROUP_SIZE)]
    columns = [((y + k) * shape.pitch, min(left + (y + k), width - 1)) for k in range(0, shape.columns, _HEIGHT)]
    loaded = [(start + i, [a[row, column] for a in turned]) for start, column in columns for i, row in rows]
    for place, values in loaded:
        for tile, value in zip(tiles, values, strict=True):
            tile[place] = value
    lw.barrier()

    for down in range(0, shape.rows, _HEIGHT):
        for along in lw.unroll(range(0, shape.columns, SUBGROUP_SIZE)):
            j, i = x + along, y + down
            column, row = left + j, top + i
            cell = j * shape.pitch + i
            if (column < width) & (row < height):
                for a, tile in zip(turned, tiles, strict=True):
                    a[row, column] = tile[cell]  # The result is computed from this, and not from memory.
                out[row, column] = result[row, column]
