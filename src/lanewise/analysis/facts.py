"""What a launch can see about its arguments, and code may therefore be specialised on."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.ir import Buffer, Program, walk
from lanewise.ir.nodes import has_tiles

ALIGNMENT = 16
HUGE_BYTES = 64 << 20
SHORT_ROW = 4
SMALL_LIMIT = 2**31 - 2**16
"""Short of 2**31, so that rounding a small size up to whole blocks still fits 32 bits."""


class Layout(NamedTuple):
    """What is known of one array argument."""

    inner_stride: int | None = None
    """The last axis's stride when that is 0 or 1."""
    contiguous: bool = False
    """The elements are dense, in row-major order."""
    aligned: bool = False
    """The first element, and the start of every row along the last axis, is at a multiple of `ALIGNMENT`
    bytes. The stride of an outer axis of extent 1 is then given as a multiple too."""
    huge: bool = False
    """It is on the host and has at least `HUGE_BYTES`, so what is written to it will not stay in a cache."""
    short_row: int | None = None
    """The last extent of a contiguous array of several axes, if it is 2 to `SHORT_ROW`, as for points or pixels."""
    copy_axis: int | None = None
    """For a program with tiles: -1 or -2, if that axis has a stride of 1, and each run along it starts at a multiple
    of `ALIGNMENT` bytes. The array is then not empty, and no stride is negative, so a copy engine can move tiles."""
    whole_chunks: bool = False
    """For a program with tiles: the length of the last axis is a multiple of `ALIGNMENT` bytes."""
    short_column: int | None = None
    """The extent before a `short_row`, if it is as short and there is another axis, as for 3 x 3 matrices."""


class Facts(NamedTuple):
    """What is known of a launch."""

    layouts: tuple[Layout, ...]
    """One for each of `Program.buffers`."""
    disjoint: bool = False
    """No array that is written shares memory with another argument."""
    small: bool = False
    """Every grid size, extent, array size and stride, and every element's offset, is within
    `SMALL_LIMIT` of zero."""
    grid_axes: tuple[int, ...] = (0, 1, 2)
    """The axes on which the grid may have more than one invocation."""
    private: bool = False
    """No other process can have the arrays that are written. Only a user's kernel with atomics is told."""

    def by_buffer(self, program: Program) -> dict[Buffer, Layout]:
        return dict(zip(program.buffers, self.layouts, strict=True))

    @classmethod
    def unknown(cls, program: Program) -> Facts:
        """True of any launch."""
        return cls((Layout(),) * len(program.buffers))

    @classmethod
    def typical(cls, program: Program) -> Facts:
        """True of a launch on fresh, separate arrays, over the axes that the program asks about."""
        asked = {instr.attr for instr in walk(program.body) if instr.op in ("global_id", "local_id", "group_id")}
        axes = tuple(range(max(asked, default=0) + 1))
        layout = Layout(1, True, True, copy_axis=-1, whole_chunks=True) if has_tiles(program) else Layout(1, True, True)
        return cls((layout,) * len(program.buffers), disjoint=True, small=True, grid_axes=axes)
