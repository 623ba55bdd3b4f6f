"""Copies of a launch's written arrays, on which it can be tried any number of times."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import replace

from lanewise.backends.interface import Stopwatch, View
from lanewise.runtime.staging import overlapping_groups

_KEPT_ALIGNMENT = 256


class Scratch:
    """`views` are the arrays, with each written array and all that overlap it moved to new memory.

    Strides, overlaps and alignment stay as they were, so the launch runs the same code. Call `reset` before each.
    """

    def __init__(self, views: Sequence[View], written: Set[int], stopwatch: Stopwatch) -> None:
        self.views = list(views)
        self._originals, self._stopwatch = views, stopwatch
        self._copies: list[tuple[int, int, int]] = []
        for low, high, members in overlapping_groups(views):
            if high == low or written.isdisjoint(members):
                continue
            memory = stopwatch.allocate(high - low + _KEPT_ALIGNMENT)
            start = memory.address + (low - memory.address) % _KEPT_ALIGNMENT
            self._copies.append((start, low, high - low))
            for k in members:
                self.views[k] = replace(views[k], address=start + views[k].address - low, owner=memory)

    def reset(self) -> None:
        """Give the copies the caller's data, since how long a kernel takes may depend on that."""
        for target, source, size in self._copies:
            self._stopwatch.copy(target, source, size)
