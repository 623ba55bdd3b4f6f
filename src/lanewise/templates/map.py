"""The map template: one invocation for each element. The compiler makes the wide accesses."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.backends.interface import Grid
from lanewise.templates.evaluation import Evaluator, Values, operands_of
from lanewise.templates.formula import INNER, OUTER, Domain, Formula

_WORKGROUP_SIZE = (256, 1, 1)


class Map(NamedTuple):
    flat: bool
    """Whether axis 0 of the grid counts through several rows, each too short to fill the lanes."""

    def grid(self, domain: Domain) -> Grid:
        return (domain.outer * domain.inner, 1, 1) if self.flat else (domain.inner, domain.outer, 1)

    def describe(self) -> str:
        return "a map"

    def build(self, formula: Formula, wide: bool) -> Evaluator:
        out = Evaluator(formula, _WORKGROUP_SIZE, wide)
        inner = out.position("global_id", 0)
        outer, inner = out.divmod(inner, out.size("inner")) if self.flat else (out.position("global_id", 1), inner)
        values: Values = {}
        out.evaluate(operands_of(formula.writes), values, {OUTER: outer, INNER: inner})
        out.store(formula.writes, values)
        return out
