"""How a tile lies in shared memory: the one layout that the copy engine, `wgmma` and `ldmatrix` all read.

Its lines are cut into panels of up to 128 bytes. Within a panel the 16-byte chunks of a line are permuted by the
line's number, so that those of eight lines fall in different banks. A row is a single line, and a single panel.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from lanewise.ir import DType
from lanewise.ir.tiles import TileType

ALIGNMENT = 1024
WIDEST = 128
LONGEST_BOX = 256


class Panels(NamedTuple):
    dtype: DType
    lines: int
    length: int
    """Of a line, whose elements are neighbours."""
    is_turned: bool
    """Whether the lines are the tile's columns."""

    @classmethod
    def of(cls, tile: TileType, is_turned: bool = False) -> Panels:
        lines, length = (tile.rows, tile.columns)[:: -1 if is_turned else 1]
        return cls(tile.element, lines, length, is_turned)

    @property
    def width(self) -> int:
        """Of a panel, in bytes."""
        whole = self.length * self.dtype.itemsize
        return whole if self.lines == 1 else math.gcd(whole, WIDEST)

    @property
    def nbytes(self) -> int:
        alignment = WIDEST if self.lines == 1 else ALIGNMENT
        return -(-self.lines * self.length * self.dtype.itemsize // alignment) * alignment

    def box(self, parts: int = 1) -> tuple[int, int]:
        """The length and the lines of what the copy engine moves at once, if `parts` blocks share the lines out."""
        lines = max((n for n in range(8, LONGEST_BOX + 1, 8) if self.lines // parts % n == 0), default=1)
        return self.width // self.dtype.itemsize, lines

    def offset(self, line: int, position: int) -> int:
        """In bytes, before the chunks are permuted."""
        panel, within = divmod(position * self.dtype.itemsize, self.width)
        return (panel * self.lines + line) * self.width + within

    @property
    def c_type(self) -> str:
        return f"lw_panels<{self.dtype.concrete}, {self.lines}, {self.length}, {self.width}>"
