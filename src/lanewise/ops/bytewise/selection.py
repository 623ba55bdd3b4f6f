"""Keeping some of the bytes, in order: count each tile's, add the counts up, and then write.

A tile belongs to a subgroup, with a byte for each lane, so that a ballot ranks the bytes that are kept.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.ops.bytewise.source import UNROLL, Tiling
from lanewise.ops.prefix.counts import exclusive_scan
from lanewise.runtime.call.workspace import WorkArray, Workspace
from lanewise.runtime.kernels.kernel import library_kernel

_ROUND = UNROLL * lw.SUBGROUP_SIZE


@lw.func
def _own_tile() -> Any:
    size = lw.workgroup_size()
    return lw.group_id() * (size // 32) + lw.local_id() // 32 if size > 32 else lw.group_id()


@lw.func
def _round_of_bytes(data: Any, first: Any) -> Any:
    """Each byte with its offset. Those past the end are 0."""
    places = [first + 32 * step + lw.lane_id() for step in range(UNROLL)]
    return [(i, lw.load(data, i, fill=0)) for i in places]


@library_kernel
def _count(data: Any, keeps: Any, rounds: Any, counts: Any) -> None:
    tile, count = _own_tile(), lw.i32(0)
    for round in range(rounds):
        for _, byte in _round_of_bytes(data, (tile * rounds + round) * _ROUND):
            count += lw.i32(keeps(byte))
    count = lw.subgroup_sum(count)
    if lw.lane_id() == 0:
        counts[tile] = count


@library_kernel
def _write(data: Any, keeps: Any, emit: Any, rounds: Any, offsets: Any, out: Any) -> None:
    tile, lane = _own_tile(), lw.lane_id()
    place = lw.index(offsets[tile])
    for round in range(rounds):
        for i, byte in _round_of_bytes(data, (tile * rounds + round) * _ROUND):
            is_kept = keeps(byte)
            kept = lw.subgroup_ballot(is_kept)
            if kept == 0xFFFFFFFF:
                out[place + lane] = emit(i, byte)
            elif is_kept:
                out[place + lw.index(lw.popcount(kept & (lw.u32(1) << lane) - 1))] = emit(i, byte)
            place += lw.index(lw.popcount(kept))


class Selection(NamedTuple):
    data: WorkArray
    keeps: lw.Func
    tiling: Tiling
    offsets: WorkArray
    total: int

    @classmethod
    def of(cls, work: Workspace, data: WorkArray, keeps: lw.Func) -> Selection:
        """The bytes for which `keeps(byte)` holds. It must not for 0."""
        tiling = Tiling.of(work, data.size)
        counts = work.empty(tiling.groups * tiling.size // lw.SUBGROUP_SIZE, lw.i32)
        work.launch(_count, data, keeps, tiling.rounds, counts, **tiling.options)
        offsets = exclusive_scan(work, counts)
        return cls(data, keeps, tiling, offsets, int(offsets[-1]))

    def write(self, work: Workspace, emit: lw.Func, out: WorkArray) -> None:
        """Store `emit(offset, byte)` for each."""
        work.launch(_write, self.data, self.keeps, emit, self.tiling.rounds, self.offsets, out, **self.tiling.options)
