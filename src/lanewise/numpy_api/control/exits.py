"""How far a function's run has got, where computed numbers decide that."""

from __future__ import annotations

import functools
import operator
from enum import IntEnum
from typing import NamedTuple

from lanewise.graph import primitives
from lanewise.graph.model.nodes import Graph
from lanewise.graph.trace.traced import Traced
from lanewise.ir.types import bool_, index


class Way(IntEnum):
    GOES_ON = 0
    CONTINUES = 1
    BREAKS = 2
    FINISHES = 3
    """A loop's own test has ended it."""
    RETURNS = 4


class Exit(NamedTuple):
    """The ways that the run may have taken. With none, it has raised."""

    ways: frozenset[Way]
    code: Traced | None = None
    """Which it has taken, if there are several."""

    @classmethod
    def of(cls, way: Way) -> Exit:
        return cls(frozenset([way]))

    @property
    def may_go_on(self) -> bool:
        return Way.GOES_ON in self.ways

    def traced(self, graph: Graph) -> Traced:
        return primitives.literal(graph, int(min(self.ways)), index) if self.code is None else self.code

    def is_not(self, way: Way) -> Traced | bool:
        if self.code is None or way not in self.ways:
            return way not in self.ways
        return primitives.on_host(functools.partial(operator.ne, way), [self.code], bool_, None)

    def goes_on(self, graph: Graph) -> Traced:
        return primitives.on_host(operator.not_, [self.traced(graph)], bool_, None)

    def rejoined(self, *ended: Way) -> Exit:
        """Where the runs that have taken these ways go on again."""
        ways = frozenset(Way.GOES_ON if way in ended else way for way in self.ways)
        if ways == self.ways or len(ways) < 2 or self.code is None:
            return self if ways == self.ways else Exit(ways)
        return Exit(ways, primitives.on_host(lambda code: 0 if code in ended else code, [self.code], index, None))


GOES_ON = Exit.of(Way.GOES_ON)
