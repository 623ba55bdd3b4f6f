"""Whether a value is better stored than computed again wherever it is needed. Costs are in instructions."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence

from lanewise.backends.interface import Traits
from lanewise.graph.model.index_maps import IndexMap, Space
from lanewise.graph.model.nodes import Element, Node
from lanewise.graph.primitives.reductions import is_short
from lanewise.templates.formula import COLUMN, INNER
from lanewise.templates.schedule import TINY_AXIS

_LOAD, _BYTE, _HIDDEN = 4, 6, 12
"""A load from a cache, a byte to or from memory, and what each point computes for nothing while it waits for memory."""
_CPU_LAUNCH, _GPU_LAUNCH = 500_000, 70_000_000
_SHARERS, _LONG_RUN = 16, 1024
"""The most neighbours that share one evaluation of a value. A GPU needs a long run of them for that."""
_MOST, _LENGTH_OF_A_COST = 1 << 20, 3
_PLAIN = ("apply", "result", "view")
_FREE = frozenset({"result", "view", "moved", "take", "join", "complex", "part"})


class Recomputing:
    def __init__(self, nodes: Sequence[Node], traits: Traits) -> None:
        self._is_cpu = traits.serial_workgroups
        self._costs: dict[Node, int] = {}
        """Of one element, from what is surely in memory. Common work counts once for each way to it."""
        self._views = Counter(node.args[0] for node in nodes if node.op == "view")
        self._positional: set[Node] = set()
        """What needs no memory. If such an index were stored, nothing could tell that it counts up."""
        for node in nodes:
            if node.op == "iota" or node.is_scalar or (node.op in _PLAIN and self._positional.issuperset(node.args)):
                self._positional.add(node)
            self._costs[node] = min(self._cost(node), _MOST)

    def _cost(self, node: Node) -> int:
        given = sum(self._costs[arg] for arg in set(node.args[:1] if node.op == "join" else node.args))
        if node.op == "view" and self._views[node.args[0]] > 1:  # What is used at several places is judged in its turn.
            return min(given, _LOAD)
        if node.op == "apply":
            return int(node.attr.cost) + given
        if node.op == "reduce" and is_short(node):
            return node.args[0].shape[1] * (given + int(node.attr.combine.cost))
        return given if node.op in _FREE else 0 if node.is_scalar else _LOAD

    def length_of(self, node: Node) -> int:
        """Of an element's unrolled code, on the scale of a kernel's budget, where a read counts for more."""
        return _LENGTH_OF_A_COST * self._costs[node]

    def is_dearer(self, node: Node, forms: Collection[IndexMap], space: Space) -> bool:
        """For a kernel over `space` that wants the node at each of these forms."""
        if node in self._positional:
            return False
        extra = sum(self._evaluations(form, space, node.size) for form in forms) - node.size
        storing = 2 * node.size * node.type.itemsize * _BYTE + (_CPU_LAUNCH if self._is_cpu else _GPU_LAUNCH)
        return extra * (self._costs[node] - _LOAD) > storing + _HIDDEN * math.prod(space.domain[:3])

    def _evaluations(self, form: IndexMap, space: Space, size: int) -> int:
        outer, columns, inner, _ = space.domain
        form = IndexMap.of(
            0, (x for x in form.terms if not (isinstance(x.source, Element) and x.source.node.is_scalar))
        )
        sources = {term.source for term in form.terms}
        if not all(isinstance(source, str) for source in sources):  # As in a concatenation, each is probably used once.
            return min(outer * columns * inner, size)
        if not space.is_map:
            # What does not change along a row is found once for it. A narrow inner axis is unrolled.
            is_shared = inner <= (_SHARERS - 1 if self._is_cpu else TINY_AXIS) and INNER not in sources
            return outer * (1 if is_shared else inner) * (columns if COLUMN in sources else 1)
        nearest = min((term.unit for term in form.terms), default=inner)
        if self._is_cpu:  # A scalar instruction costs as much as a vector's, so only an unrolled axis shares work.
            return inner // (nearest if nearest < _SHARERS else 1)
        return inner // (_SHARERS if nearest >= _LONG_RUN else min(nearest, TINY_AXIS))
