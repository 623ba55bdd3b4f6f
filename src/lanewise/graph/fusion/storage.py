"""Where a node's elements are in memory."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.backends.layout import dense_strides
from lanewise.graph.model.index_maps import IndexMap, Shape, Term, Window, composed
from lanewise.graph.model.nodes import Element, Node
from lanewise.graph.primitives.views import Step, window_of
from lanewise.runtime.plan.steps import ArrayType, Region
from lanewise.templates.formula import INNER

_NUMBER_IN_A_PATH = re.compile(r"(?<=[\[.'])\d+")


@dataclass(eq=False)
class Storage:
    """Memory that holds a node: in an argument, a result or a temporary array, which `number` names in the plan."""

    number: int
    name: str
    node: Node
    strides: Shape
    offset: int = 0
    whole: Storage | None = None
    """What it is a view of, if it is one."""
    since: int = 0
    until: int = sys.maxsize
    """It holds the node before the groups with these positions run, from `since` up to but not including `until`."""
    window: Window | None = None
    """Which elements of `whole` it has, if a window can say."""
    shifts: tuple[Term, ...] = ()
    """How far scalars move it within `whole`. Only a kernel of a formula can write such a part, and none reads it."""
    is_new_result: bool = False
    """Such an array overlaps nothing, so it keeps its place and its strides."""

    def form(self, position: IndexMap) -> IndexMap | None:
        form = position.through(self.node.shape, Window(self.offset, self.strides))
        return IndexMap.of(form.offset, [*form.terms, *self.shifts]) if form and self.shifts else form

    @property
    def is_dense(self) -> bool:
        """Then every index map can read it."""
        counted = IndexMap.counting((INNER, self.node.size))
        return self.form(counted) == counted._replace(offset=self.offset)

    def view(self, node: Node, window: Window | None) -> Storage | None:
        """For a node that is this window of the one that it holds, unless strides cannot express that."""
        placed = window and composed(node.shape, window, self.node.shape, Window(self.offset, self.strides))
        return placed and Storage(self.number, self.name, node, placed.strides, placed.offset, self, window=window)

    def viewed(self, node: Node, steps: Sequence[Step]) -> Storage | None:
        """The same for a chain of views. A reshape of a transpose has no window, but may have strides here."""
        found = self.view(node, window_of(steps) if steps else Window(0, dense_strides(node.shape)))
        if found or not (self.node.op == "input" or self.is_new_result):  # Any other may yet be moved, with its views.
            return found
        shape, placed = self.node.shape, Window(self.offset, self.strides)
        for step in steps:
            if (moved := composed(step.shape, step.window, shape, placed)) is None:
                return None
            shape, placed = step.shape, moved
        return Storage(self.number, self.name, node, placed.strides, placed.offset, self)

    def part(self, update: Node) -> Storage | None:
        """Where an update's value goes, if this holds its array."""
        (window, counts), (_, value, *scalars) = update.attr, update.args
        if not counts:
            return self.view(value, window)
        placed = composed((*counts, *value.shape), window, self.node.shape, Window(self.offset, self.strides))
        if placed is None:
            return None
        moves = zip(scalars, counts, placed.strides, strict=False)
        shifts = tuple(Term(Element(by, IndexMap()), 1, count, stride) for by, count, stride in moves)
        return Storage(self.number, self.name, value, placed.strides[len(counts) :], placed.offset, self, shifts=shifts)

    @property
    def region(self) -> Region:
        dtype = self.node.type
        return Region(self.number, self.offset * dtype.itemsize, ArrayType(dtype, self.node.shape, self.strides))

    @property
    def label(self) -> str:
        """Its name in a kernel. Without a temporary's number or a layer's, the rounds of a loop share their code."""
        return "temporary" if self.name.startswith("temporary") else _NUMBER_IN_A_PATH.sub("", self.name)

    def __str__(self) -> str:
        return f"{self.name} {self.node.dtype}{list(self.node.shape)}"


def dense(number: int, name: str, node: Node) -> Storage:
    return Storage(number, name, node, dense_strides(node.shape))


class InMemory(NamedTuple):
    """What is in memory before one group runs."""

    stored: Mapping[Node, Sequence[Storage]]
    moment: int

    def of(self, node: Node) -> list[Storage]:
        return [each for each in self.stored.get(node, ()) if each.since <= self.moment < each.until]
