"""What is remembered of each cell of memory, to find a race whichever of its accesses runs first."""

from __future__ import annotations

import enum
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from lanewise.backends.debug.stamps import Stamps
from lanewise.ir import Instr
from lanewise.ir.nodes import LOADS, STORES
from lanewise.ir.numerics import Values


class Kind(enum.Enum):
    READ = "reads"
    WRITE = "writes"
    ATOMIC = "atomically updates"

    @classmethod
    def of(cls, instr: Instr) -> Kind:
        return cls.READ if instr.op in LOADS else cls.WRITE if instr.op in STORES else cls.ATOMIC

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
        # The system gives zeros a page at a time, so rivals cost nothing until there are some.
        self._records = {
            kind: [np.zeros(size, np.int64) for _ in range(1 if kind is Kind.WRITE else 2)]
            for kind in Kind
            if kind in kinds and any(map(kind.conflicts_with, kinds))
        }

    def record(self, kind: Kind, cells: Values, stamps: Values) -> Conflict | None:
        """Note one instruction's accesses, or return a race that one of them is in."""
        if kind not in self._records:
            return None
        for other, records in self._records.items():
            if kind.conflicts_with(other):
                for record in records:
                    if conflict := self._find(record.take(cells), stamps):
                        return conflict
        if kind is not Kind.WRITE:
            self._keep_two(kind, cells, stamps)
            return None
        (last,) = self._records[kind]
        last[cells] = stamps
        kept = last.take(cells)
        return None if np.array_equal(kept, stamps) else self._find(kept, stamps)

    def _find(self, earlier: Values, stamps: Values) -> Conflict | None:
        if not earlier.any() or not (races := self._stamps.unordered(earlier, stamps)).any():
            return None
        place = int(races.argmax())
        return Conflict(place, int(earlier[place]))

    def _keep_two(self, kind: Kind, cells: Values, stamps: Values) -> None:
        latest, rival = self._records[kind]
        candidates = [earlier for earlier in (latest.take(cells), rival.take(cells)) if earlier.any()]
        latest[cells] = stamps
        kept = latest.take(cells)
        if not np.array_equal(kept, stamps):
            candidates.append(stamps)
        for is_rival in (self._stamps.in_same_phase, self._stamps.in_other_group):  # The stronger goes last.
            for candidate in candidates:
                (places,) = is_rival(candidate, kept).nonzero()
                rival[cells.take(places)] = candidate.take(places)
