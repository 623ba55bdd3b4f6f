"""What is remembered of each cell of memory, to find a race whichever of its accesses runs first."""

from __future__ import annotations

import enum
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from lanewise.backends.debug.stamps import Stamps
from lanewise.ir import Instr
from lanewise.ir.instructions import READERS, WRITERS
from lanewise.ir.numerics import Values


class Kind(enum.Enum):
    READ = enum.auto()
    WRITE = enum.auto()
    ATOMIC = enum.auto()

    @classmethod
    def of(cls, instr: Instr) -> Kind:
        return cls.READ if instr.op not in WRITERS else cls.WRITE if instr.op not in READERS else cls.ATOMIC

    def conflicts_with(self, other: Kind) -> bool:
        return self is not other or self is Kind.WRITE


class Conflict(NamedTuple):
    place: int
    """Which of the new accesses it is."""
    earlier: int
    """The stamp of the access that it races with."""


class Shadow:
    """For each cell and kind of access, enough stamps to name a witness of any race.

    Writes that do not race are ordered, so the last stands for them all. Reads, and atomics, need two: the
    latest, and a rival from another workgroup if there ever was one, or else from another invocation in the
    same phase. Whatever races with any of them races with one of those two.
    """

    def __init__(self, size: int, kinds: Collection[Kind], stamps: Stamps) -> None:
        """`kinds` are those of the instructions that can reach these cells."""
        self._stamps = stamps
        self._records = {
            kind: [np.zeros(size, np.int64)] for kind in Kind if kind in kinds and any(map(kind.conflicts_with, kinds))
        }
        """The latest stamps, and then the rivals once there are any."""
        self._size = size
        self._untouched_from = dict.fromkeys(self._records, 0)
        """A kernel that streams through an array never needs to look at the cells ahead of it."""

    def record(self, kind: Kind, cells: Values, stamps: Values) -> Conflict | None:
        """Note one instruction's accesses, or return a race that one of them is in."""
        if kind not in self._records or not len(cells):
            return None
        where = _as_slice(cells)
        for other in filter(kind.conflicts_with, self._records):
            for earlier in self._earlier(other, where):
                if conflict := self._find(earlier, stamps):
                    return conflict
        displaced = [] if kind is Kind.WRITE else [earlier.copy() for earlier in self._earlier(kind, where)]
        latest = self._records[kind][0]
        latest[where] = stamps
        if isinstance(where, slice):
            kept = stamps
            self._untouched_from[kind] = max(self._untouched_from[kind], where.stop)
        else:
            kept = latest[where]
            self._untouched_from[kind] = self._size
            if not np.array_equal(kept, stamps):  # Some met in one cell.
                if kind is Kind.WRITE:
                    return self._find(kept, stamps)
                displaced.append(stamps)
        self._keep_rivals(self._records[kind], cells, kept, displaced)
        return None

    def _earlier(self, kind: Kind, where: Values | slice) -> list[Values]:
        if (where.start if isinstance(where, slice) else 0) >= self._untouched_from[kind]:
            return []
        return [record[where] for record in self._records[kind]]

    def _find(self, earlier: Values, stamps: Values) -> Conflict | None:
        if self._stamps.all_own(earlier, stamps) or not (races := self._stamps.unordered(earlier, stamps)).any():
            return None
        place = int(races.argmax())
        return Conflict(place, int(earlier[place]))

    def _keep_rivals(self, records: list[Values], cells: Values, kept: Values, displaced: list[Values]) -> None:
        for is_rival in (self._stamps.in_same_phase, self._stamps.in_other_group):  # The stronger goes last.
            for candidate in displaced:
                (places,) = is_rival(candidate, kept).nonzero()
                if len(places):
                    if len(records) == 1:
                        records.append(np.zeros(self._size, np.int64))
                    records[1][cells.take(places)] = candidate.take(places)


def _as_slice(cells: Values) -> Values | slice:
    """Neighbouring cells, which most accesses have, need no gather and cannot collide."""
    if cells[-1] - cells[0] == len(cells) - 1 and (cells[1:] > cells[:-1]).all():
        return slice(int(cells[0]), int(cells[-1]) + 1)
    return cells
