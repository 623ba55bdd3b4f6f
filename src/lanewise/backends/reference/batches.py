"""Which invocations run together.

A `Batch` is some whole workgroups. `Active` is the part of a batch that reaches an instruction: a mask, kept
as the list of lanes that are on, so that a lane that is off costs nothing. A value is an array with an
element for each active lane, or with one element when they all agree.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from lanewise.backends.interface import Grid
from lanewise.ir import SUBGROUP_SIZE
from lanewise.ir.numerics import Values

_serials = itertools.count()


class Active:
    """A set of lanes of a batch, never empty. Where code narrows and rejoins, the same object comes back."""

    __slots__ = ("_is_whole", "_places", "_serial", "count", "lanes")

    def __init__(self, lanes: Values, is_whole: bool = False) -> None:
        self.lanes = lanes
        """Ascending, so that subgroups stay side by side."""
        self.count = len(lanes)
        self._is_whole = is_whole
        self._serial = next(_serials)
        self._places: dict[int, Values] = {}  # By serial, so that a loop's past sets are not kept alive.

    def take(self, values: Values, owner: Active) -> Values:
        """This set's part of `values`, which were computed for `owner`, a superset."""
        if owner is self or len(values) == 1:
            return values
        if owner._is_whole:
            return values.take(self.lanes)
        if (places := self._places.get(owner._serial)) is None:
            places = self._places[owner._serial] = owner.lanes.searchsorted(self.lanes)
        return values.take(places)

    def where(self, condition: Values) -> Active | None:
        """The lanes at which `condition` holds, if there are any."""
        if np.count_nonzero(condition) == len(condition):
            return self
        (places,) = condition.nonzero()
        if not len(places):
            return None
        subset = Active(self.lanes.take(places))
        subset._places[self._serial] = places
        return subset

    def rejoin(self, parts: Sequence[Active | None]) -> Active | None:
        """The union of some disjoint subsets."""
        present = [part for part in parts if part is not None]
        if len(present) < 2:
            return present[0] if present else None
        if sum(part.count for part in present) == self.count:
            return self
        return Active(np.sort(np.concatenate([part.lanes for part in present]), kind="stable"))

    def spread(self, values: Values) -> Values:
        """`values` with an element for each lane."""
        return values if len(values) == self.count else values.repeat(self.count)


class Batch:
    """`groups` workgroups from `first_group` on. A lane is an invocation's number within the batch."""

    def __init__(self, grid: Grid, workgroup_size: Grid, first_group: int, groups: int) -> None:
        self.first_group, self.groups = first_group, groups
        self._workgroup_size = workgroup_size
        self._group_counts = _group_counts(grid, workgroup_size)
        # A workgroup wider than the grid gets no lanes for the excess.
        self._box = [min(pair) for pair in zip(workgroup_size, grid, strict=True)]
        self.group_size = math.prod(self._box)
        self.size = groups * self.group_size
        self._group_numbers = np.arange(first_group, first_group + groups, dtype=np.int64)
        self._positions: dict[tuple[str, int], Values] = {}
        self.whole = Active(np.arange(self.size), is_whole=True)
        self.launched = self.whole
        """The lanes that are inside the grid."""
        for axis in range(3):
            if grid[axis] % self._box[axis]:
                inside = self.launched.where(self.position("global_id", axis, self.launched) < grid[axis])
                assert inside is not None, "a workgroup's first invocation is inside the grid"
                self.launched = inside

    def position(self, op: str, axis: int, active: Active) -> Values:
        """The value of `global_id`, `lane_id` and the like."""
        return active.take(self._position(op, axis), self.whole)

    def _position(self, op: str, axis: int) -> Values:
        if (op, axis) not in self._positions:
            self._positions[op, axis] = self._compute(op, axis)
        return self._positions[op, axis]

    def _compute(self, op: str, axis: int) -> Values:
        if op == "group_count":
            return np.array([self._group_counts[axis]], np.int64)
        if op == "group_id":
            ids = _coordinate(self._group_numbers, self._group_counts, axis)
            return ids if len(ids) == 1 else ids.repeat(self.group_size)
        if op == "local_id":
            ids = _coordinate(np.arange(self.group_size, dtype=np.int64), self._box, axis)
            return ids if len(ids) == 1 else np.tile(ids, self.groups)
        if op == "global_id":
            firsts = _coordinate(self._group_numbers, self._group_counts, axis) * self._workgroup_size[axis]
            ids = firsts[:, None] + _coordinate(np.arange(self.group_size, dtype=np.int64), self._box, axis)
            return np.ravel(ids if ids.size == 1 else np.broadcast_to(ids, (self.groups, self.group_size)))
        x, y, z = (self._position("local_id", axis) for axis in range(3))
        width, height, _ = self._workgroup_size
        return np.asarray((x + width * (y + height * z)) % SUBGROUP_SIZE)


def _group_counts(grid: Grid, workgroup_size: Grid) -> list[int]:
    return [-(-extent // size) for extent, size in zip(grid, workgroup_size, strict=True)]


def _coordinate(numbers: Values, extents: Sequence[int], axis: int) -> Values:
    if extents[axis] == 1:
        return np.zeros(1, np.int64)
    return np.asarray(numbers // math.prod(extents[:axis]) % extents[axis])


def batches(grid: Grid, workgroup_size: Grid, groups_per_batch: int) -> Iterator[Batch]:
    groups = math.prod(_group_counts(grid, workgroup_size))
    for first in range(0, groups, groups_per_batch):
        yield Batch(grid, workgroup_size, first, min(groups_per_batch, groups - first))
