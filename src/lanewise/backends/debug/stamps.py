"""A stamp is one access in 63 bits: `workgroup | phase | rank | instruction`, high to low.

The phase counts the barriers that the workgroup has passed, and the rank is the invocation's place in it.
Instructions count from 1, so 0 is no access.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from lanewise.backends.interface import Grid
from lanewise.backends.reference.batches import Active, Batch
from lanewise.errors import BackendError
from lanewise.ir import Instr
from lanewise.ir.numerics import Values


class Invocation(NamedTuple):
    global_id: Grid
    group_id: Grid
    local_id: Grid


class Access(NamedTuple):
    instr: Instr
    invocation: Invocation


class Stamps:
    """The format of one launch's stamps."""

    def __init__(self, accesses: list[Instr], grid: Grid, workgroup_size: Grid) -> None:
        self._accesses, self._grid, self._workgroup_size = accesses, grid, workgroup_size
        self.numbers = {instr: number for number, instr in enumerate(accesses, 1)}
        groups = math.prod(-(-extent // size) for extent, size in zip(grid, workgroup_size, strict=True))
        self._rank_unit = 1 << len(accesses).bit_length()
        self._phase_unit = self._rank_unit << (math.prod(workgroup_size) - 1).bit_length()
        self._group_unit = 1 << max(63 - groups.bit_length(), 0)
        if self._group_unit <= self._phase_unit:
            raise _too_large("invocations")

    def first(self, batch: Batch) -> Values:
        """Each lane's stamp before any barrier, less the instruction."""
        groups = np.arange(batch.first_group, batch.first_group + batch.groups, dtype=np.int64) * self._group_unit
        return np.add.outer(groups, np.arange(batch.group_size, dtype=np.int64) * self._rank_unit).reshape(-1)

    def pass_barrier(self, stamps: Values, active: Active) -> None:
        advanced = stamps[active.lanes] + self._phase_unit
        if not (advanced & self._group_unit - self._phase_unit).all():
            raise _too_large("barriers")
        stamps[active.lanes] = advanced

    def all_own(self, earlier: Values, later: Values) -> bool:
        """Whether every pair is from one invocation in one phase: the usual case, and a quick one to test."""
        return bool((earlier ^ later).max() < self._rank_unit)

    def in_other_group(self, earlier: Values, later: Values) -> Values:
        return np.asarray((earlier != 0) & (earlier ^ later >= self._group_unit))

    def in_same_phase(self, earlier: Values, later: Values) -> Values:
        """Where two invocations of one workgroup have no barrier between their accesses."""
        difference = earlier ^ later
        return np.asarray((earlier != 0) & (difference >= self._rank_unit) & (difference < self._phase_unit))

    def unordered(self, earlier: Values, later: Values) -> Values:
        return np.asarray(self.in_other_group(earlier, later) | self.in_same_phase(earlier, later))

    def decode(self, stamp: int) -> Access:
        batch = Batch(self._grid, self._workgroup_size, stamp // self._group_unit, 1)
        lane = Active(np.array([stamp % self._phase_unit // self._rank_unit]))
        x, y, z = ([int(batch.position(op, axis, lane)[0]) for op in Invocation._fields] for axis in range(3))
        return Access(self._accesses[stamp % self._rank_unit - 1], Invocation(*zip(x, y, z, strict=True)))


def _too_large(what: str) -> BackendError:
    return BackendError(f"This launch has more {what} than the debug backend can count.", "debug a smaller grid.")
