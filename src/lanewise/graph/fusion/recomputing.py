"""Whether a value is better stored than computed again wherever it is needed. Costs are in instructions."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from lanewise.backends.interface import Traits
from lanewise.graph.model.index_maps import IndexMap, Space
from lanewise.graph.model.nodes import Node
from lanewise.graph.primitives.reductions import is_short
from lanewise.templates.formula import COLUMN, INNER

_LOAD, _BYTE, _HIDDEN = 4, 6, 16
"""A load from a cache, a byte to or from memory, and what each point computes for nothing while it waits for memory."""
_CPU_LAUNCH, _GPU_LAUNCH = 500_000, 70_000_000
_SHARERS = 16
"""The most neighbours that get a value which they have in common from one evaluation."""
_MOST, _LENGTH_OF_A_COST = 1 << 20, 6


class Recomputing:
    def __init__(self, nodes: Sequence[Node], traits: Traits) -> None:
        self._launch = _CPU_LAUNCH if traits.serial_workgroups else _GPU_LAUNCH
        self._costs: dict[Node, int] = {}
        """Of one element, from what is surely in memory. Common work counts once for each way to it."""
        for node in nodes:
            self._costs[node] = min(self._cost(node), _MOST)

    def _cost(self, node: Node) -> int:
        given = sum(self._costs[arg] for arg in set(node.args[:1] if node.op == "join" else node.args))
        if node.op == "apply":
            return int(node.attr.cost) + given
        if node.op == "reduce" and is_short(node):
            return node.args[0].shape[1] * (given + int(node.attr.combine.cost))
        return given if node.op in ("result", "view", "take", "join") else 0 if node.is_scalar else _LOAD

    def length_of(self, reduction: Node) -> int:
        """Of its code once it is unrolled, on the scale of a kernel's budget, where a read counts for more."""
        return _LENGTH_OF_A_COST * self._costs[reduction]

    def is_dearer(self, node: Node, forms: Collection[IndexMap], space: Space) -> bool:
        """For a kernel over `space` that wants the node at each of these forms."""
        extra = sum(_evaluations(form, space) for form in forms) - node.size
        storing = 2 * node.size * node.type.itemsize * _BYTE + self._launch
        return extra * (self._costs[node] - _LOAD) > storing + _HIDDEN * math.prod(space.domain[:3])


def _evaluations(form: IndexMap, space: Space) -> int:
    outer, columns, inner, _ = space.domain
    if space.is_map:
        nearest = min((term.unit if term.source == INNER else 1 for term in form.terms), default=_SHARERS)
        return inner // min(nearest, _SHARERS)
    # What does not change along a row is computed once for it.
    is_steady = all(isinstance(term.source, str) and term.source != COLUMN for term in form.terms)
    return outer * inner * (1 if is_steady else columns)
