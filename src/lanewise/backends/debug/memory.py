"""The interpreter's memory, with each access checked before it happens."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from lanewise.backends.debug.barriers import PROMISED, is_scratch
from lanewise.backends.debug.regions import addresses, find_regions
from lanewise.backends.debug.reports import Event, Reporter
from lanewise.backends.debug.shadow import Kind, Shadow
from lanewise.backends.debug.stamps import Stamps
from lanewise.backends.interface import Argument, Grid, View
from lanewise.backends.reference.batches import Active, Batch
from lanewise.backends.reference.memory import Memory
from lanewise.errors import BoundsError, SanitizerError
from lanewise.ir import Buffer, Instr, Parameter, Program, walk
from lanewise.ir.instructions import READERS, WRITERS
from lanewise.ir.nodes import is_flat
from lanewise.ir.numerics import Values

_LARGEST_SEARCHED = 1 << 24


class CheckedMemory(Memory):
    shadow_bytes = 24

    def __init__(self, program: Program, arguments: Mapping[Buffer | Parameter, Argument], grid: Grid) -> None:
        super().__init__(program, arguments, grid)
        instrs = list(walk(program.body))
        accesses = [instr for instr in instrs if instr.op in READERS | WRITERS]
        self._kinds: dict[Buffer, set[Kind]] = {}
        for instr in accesses:
            self._kinds.setdefault(instr.ref, set()).add(Kind.of(instr))
        self._blind_exchanges = {instr for instr in accesses if instr.op == "atomic_exchange"}
        """Those whose result is dropped, so that they may set an unset element."""
        if self._blind_exchanges:
            self._blind_exchanges -= {arg for instr in instrs for arg in instr.args}
        self._views = {buffer: view for buffer in program.buffers if isinstance(view := arguments[buffer], View)}
        self._stamps = Stamps(accesses, grid, program.workgroup_size)
        self._regions = find_regions(self._views, self._kinds, self._stamps)
        self._reporter = Reporter(grid, program.workgroup_size)

    def begin(self, batch: Batch) -> None:
        super().begin(batch)
        self._lane_stamps = self._stamps.first(batch)
        self._scratch_stamps = self._lane_stamps.copy()
        """For the collectives' own arrays, where every barrier counts."""
        sizes = {array: len(self.storage[array].elements) for array in self.program.arrays if array in self._kinds}
        self._shadows = {
            array: Shadow(size, self._kinds[array], self._stamps)
            for array, size in sizes.items()
            if array.space == "shared"
        }
        self._is_set = {array: np.zeros(size, bool) for array, size in sizes.items() if not array.zeroed}

    def barrier(self, instr: Instr, active: Active) -> None:
        self._stamps.pass_barrier(self._scratch_stamps, active)
        if instr.attr == PROMISED:
            self._stamps.pass_barrier(self._lane_stamps, active)

    def tile_barrier(self, active: Active) -> None:
        self._stamps.pass_barrier(self._lane_stamps, active)

    def locate(self, instr: Instr, active: Active, indices: Sequence[Values]) -> tuple[Active | None, Values]:
        reached, offsets = super().locate(instr, active, indices)
        if reached is not None:
            if instr.ref in self._shadows or self._regions.get(instr.ref):
                self._check_races(instr, reached, reached.spread(offsets), [reached.take(i, active) for i in indices])
            if instr.ref in self._is_set and (place := self._find_unset(instr, offsets)) is not None:
                raise self._reporter.unset(
                    self._event(instr, reached, [reached.take(i, active) for i in indices], place)
                )
        return reached, offsets

    def outside(self, instr: Instr, lane: int, indices: Sequence[int]) -> BoundsError:
        access = self._stamps.decode(int(self._lane_stamps[lane]) + self._stamps.numbers[instr])
        return self._reporter.out_of_bounds(Event(*access, tuple(indices)), self.storage[instr.ref].shape)

    def _find_unset(self, instr: Instr, offsets: Values) -> int | None:
        """The place of the first lane that reads an element which has no value."""
        is_set = self._is_set[instr.ref]
        if Kind.of(instr) is Kind.WRITE or instr in self._blind_exchanges:
            is_set[offsets] = True
            return None
        found = is_set.take(offsets)
        return None if found.all() else int(found.argmin())

    def _check_races(self, instr: Instr, active: Active, offsets: Values, indices: Sequence[Values]) -> None:
        array, kind = instr.ref, Kind.of(instr)
        stamps = self._scratch_stamps if is_scratch(array) else self._lane_stamps
        stamps = active.take(stamps, self.batch.whole) + self._stamps.numbers[instr]
        if array.space == "shared":
            if conflict := self._shadows[array].record(kind, offsets, stamps):
                raise self._race(self._event(instr, active, indices, conflict.place), conflict.earlier)
            return
        for region in self._regions[array]:
            for inside, cells in region.cells(array, offsets):
                if conflict := region.shadow.record(kind, cells, stamps[inside]):
                    event = self._event(instr, active, indices, int(np.arange(active.count)[inside][conflict.place]))
                    raise self._race(event, conflict.earlier, region.address(int(cells[conflict.place])))

    def _event(self, instr: Instr, active: Active, indices: Sequence[Values], place: int) -> Event:
        access = self._stamps.decode(int(self._lane_stamps[active.lanes[place]]) + self._stamps.numbers[instr])
        return Event(*access, tuple(int(active.spread(index)[place]) for index in indices))

    def _race(self, event: Event, stamp: int, address: int = 0) -> SanitizerError:
        """The earlier access left no index, so that is worked out from the element that the two have in common."""
        instr, invocation = self._stamps.decode(stamp)
        shape = self.storage[instr.ref].shape
        if instr.ref is not event.instr.ref:
            flat = _flat_index(self._views[instr.ref], address)
        else:
            index = event.indices or ()
            flat = index[0] if is_flat(event.instr) else int(np.ravel_multi_index(index, shape))
        if flat is None:
            return self._reporter.race(event, Event(instr, invocation, None))
        index = (flat,) if is_flat(instr) else tuple(map(int, np.unravel_index(flat, shape)))
        return self._reporter.race(event, Event(instr, invocation, index))


def _flat_index(view: View, address: int) -> int | None:
    """The flat index of the element at `address`, if there is only one and the view is small enough to search."""
    if math.prod(view.shape) > _LARGEST_SEARCHED:
        return None
    distances = address - addresses(view).reshape(-1)
    found = np.flatnonzero((distances >= 0) & (distances < view.dtype.itemsize))
    return int(found[0]) if len(found) == 1 else None
