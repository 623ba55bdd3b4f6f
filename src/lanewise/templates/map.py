"""The map template: one invocation for each element. The compiler makes the wide accesses."""

from __future__ import annotations

from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.backends.interface import Grid
from lanewise.templates.formula import Domain, Formula
from lanewise.templates.splicing import PLANE, Built, Splicer

_WORKGROUP_SIZE = (256, 1, 1)


class Map(NamedTuple):
    def grid(self, domain: Domain) -> Grid:
        return domain.inner, domain.outer, 1

    def describe(self) -> str:
        return "a map"

    def build(self, formula: Formula, wide: bool) -> Built:
        splicer = Splicer(formula, _WORKGROUP_SIZE, wide)
        return splicer.compile(_map, *splicer.results(formula.writes, PLANE))


@lw.func
def _map(result: Any, out: Any) -> None:
    point = lw.global_id(1), lw.global_id()
    out[point] = result[point]
