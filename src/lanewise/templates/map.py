"""The map template: one invocation for each element. The compiler makes the wide accesses."""

from __future__ import annotations

from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.backends.interface import Grid
from lanewise.templates.formula import Domain, Formula
from lanewise.templates.splicing import PLANE, Built, Splicer, size

_WORKGROUP_SIZE = (256, 1, 1)


class Map(NamedTuple):
    flat: bool
    """Whether axis 0 of the grid counts through several rows, each too short to fill the lanes."""

    def grid(self, domain: Domain) -> Grid:
        return (domain.outer * domain.inner, 1, 1) if self.flat else (domain.inner, domain.outer, 1)

    def describe(self) -> str:
        return "a map"

    def build(self, formula: Formula, wide: bool) -> Built:
        splicer = Splicer(formula, _WORKGROUP_SIZE, wide)
        return splicer.compile(_map, *splicer.results(formula.writes, PLANE), self.flat)


@lw.func
def _map(result: Any, out: Any, flat: Any) -> None:
    point = divmod(lw.global_id(), size("inner")) if flat else (lw.global_id(1), lw.global_id())
    out[point] = result[point]
