"""Cutting groups of rows into pieces of one height, on the device, so that the host need not know their sizes."""

from __future__ import annotations

from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.ir import DType
from lanewise.lang.context import Context
from lanewise.lang.function import intrinsic
from lanewise.lang.values import Scalar
from lanewise.runtime.call.workspace import WorkArray, Workspace
from lanewise.runtime.kernels.kernel import library_kernel

_INVOCATIONS, _RUN = 256, 8
_PITCH_BYTES = 128


class Pieces(NamedTuple):
    places: WorkArray
    """Each piece's group, first row and number of rows. There is room for as many pieces as there can be."""
    firsts: WorkArray
    """Each group's first piece, and then the number of pieces."""
    height: int


def cut(work: Workspace, offsets: WorkArray, rows: int, height: int, out: WorkArray | None = None) -> Pieces:
    """It checks the offsets too. With `out`, the rows of that which no group has become zeros.

    Without, an empty group gets one empty piece.
    """
    groups = len(offsets) - 1
    most = rows // height + (groups if out is None else min(groups, rows))
    pieces = Pieces(work.empty((most, 3), work.long), work.empty(groups + 1, work.long), height)
    count = 1 if out is None else min(rows, work.traits.units)
    work.launch(cut_groups, offsets, rows, *pieces, out, groups=count)
    return pieces


@intrinsic
def _require(ctx: Context, holds: Scalar, problem: str, fix: str) -> None:
    ctx.require(holds.instr, f"The offsets of grouped_matmul {problem}.", fix)


@library_kernel(workgroup_size=_INVOCATIONS)
def cut_groups(offsets: Any, rows: Any, places: Any, firsts: Any, height: lw.comptime, out: Any) -> None:
    # Every workgroup checks, so that on the host a refused call has written nothing.
    for k in range(lw.local_id(), len(offsets), _INVOCATIONS):
        _require(_is_inside(offsets[k], rows), "leave `x`", "keep every offset from 0 to the number of rows of `x`.")
        _require(
            offsets[max(k - 1, 0)] <= offsets[k],
            "decrease",
            "pass where each group starts, and then where the last ends: 0 and the cumulative sum of their sizes.",
        )
    lw.barrier()
    if lw.group_id() == 0:
        _list_pieces(offsets, rows, places, firsts, height, int(out is None))
    if out is not None:
        before, end = _row(offsets, 0, rows), _row(offsets, len(offsets) - 1, rows)
        for k in range(lw.group_id(), before + rows - end, lw.group_count()):
            for column in range(lw.local_id(), out.shape[1], _INVOCATIONS):
                out[k if k < before else k - before + end, column] = out.dtype(0)


@lw.func
def _is_inside(offset: Any, rows: Any) -> Any:
    row = lw.index(offset)
    return 0 <= row <= rows and offset.dtype(row) == offset


@lw.func
def _row(offsets: Any, k: Any, rows: Any) -> Any:
    """A GPU goes on after an error, and must then stay inside the arrays."""
    return lw.clamp(lw.index(offsets[k]), 0, rows)


@lw.func
def _list_pieces(offsets: Any, rows: Any, places: Any, firsts: Any, height: Any, fewest: Any) -> None:
    groups, before = len(offsets) - 1, lw.index(0)
    for first in range(0, len(offsets), _INVOCATIONS):
        group = first + lw.local_id()
        top, end = _row(offsets, min(group, groups), rows), _row(offsets, min(group + 1, groups), rows)
        count = max((max(end - top, 0) + height - 1) // height, fewest) if group < groups else 0
        start = min(before + lw.group_scan(count) - count, len(places))
        before += lw.group_sum(count)
        if group <= groups:
            firsts[group] = firsts.dtype(start)
        for k in range(min(count, len(places) - start)):
            for field, value in enumerate((group, top + k * height, lw.clamp(end - top - k * height, 0, height))):
                places[start + k, field] = places.dtype(value)


@lw.func
def piece_at(places: Any, number: Any) -> Any:
    return lw.index(places[number, 0]), lw.index(places[number, 1]), lw.index(places[number, 2])


@lw.func
def piece_count(firsts: Any) -> Any:
    return lw.index(firsts[len(firsts) - 1])


def in_whole_pieces(work: Workspace, x: WorkArray, pieces: Pieces, dtype: DType) -> WorkArray:
    """A copy of the groups' rows, in which zeros fill each piece up."""
    columns = x.shape[1]
    each = max(min(_PITCH_BYTES // dtype.itemsize, 1 << (columns - 1).bit_length()), _RUN)
    copy = work.empty((len(pieces.places) * pieces.height, columns + -columns % each), dtype)
    work.launch(fill_pieces, x, *pieces, copy, grid=(copy.shape[1] // _RUN, len(copy)))
    return copy[:, :columns]


@library_kernel
def fill_pieces(x: Any, places: Any, firsts: Any, height: lw.comptime, out: Any) -> None:
    column, (number, within), source = lw.global_id() * _RUN, divmod(lw.global_id(1), height), lw.index(-1)
    if number < piece_count(firsts):
        _, top, rows = piece_at(places, number)
        source = top + within if within < rows else -1
    lw.store(out, (lw.global_id(1), column), out.dtype(lw.load(x, (source, column), _RUN, fill=0)))
