"""Accesses to one array that differ only in their offsets share a kernel's parameter.

The compiler then sees which of them are neighbours, and can make one wide access of those.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

NEAR = 16
"""A gap of up to this many elements is compiled in. A wider one probably changes with the array's shape."""


class Family(NamedTuple):
    """So many `clusters` of `width` elements, which start `pitch` apart."""

    first: int
    width: int = 1
    clusters: int = 1
    pitch: int = 0

    def place_of(self, offset: int) -> tuple[int, int]:
        """Its cluster, and its position in that."""
        return divmod(offset - self.first, self.pitch) if self.clusters > 1 else (0, offset - self.first)


def families(offsets: Iterable[int]) -> dict[int, Family]:
    runs: list[list[int]] = []
    for offset in sorted(offsets):
        if runs and offset - runs[-1][-1] <= NEAR:
            runs[-1].append(offset)
        else:
            runs.append([offset])
    found: list[tuple[Family, list[int]]] = []
    for cluster in runs:
        own = Family(cluster[0], cluster[-1] - cluster[0] + 1)
        last, members = found[-1] if found else (None, [])
        if last and last.width == own.width and last.clusters * last.pitch in (0, own.first - last.first):
            members += cluster
            found[-1] = (
                last._replace(clusters=last.clusters + 1, pitch=(own.first - last.first) // last.clusters),
                members,
            )
        else:
            found.append((own, cluster))
    return {offset: family for family, members in found for offset in members}
