"""What a kernel would have to compute, read and be given in order to produce some values.

This walks from the results towards the inputs, and carries each wanted element's `IndexMap` through the views.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from lanewise.graph.fusion.recomputing import Recomputing
from lanewise.graph.fusion.storage import InMemory, Storage
from lanewise.graph.model.index_maps import IndexMap, Space
from lanewise.graph.model.nodes import Element, Node
from lanewise.graph.primitives.reductions import is_short
from lanewise.graph.primitives.tuples import OTHER_ROWS
from lanewise.templates.formula import COLUMN

MOST_FORMS = 16
"""An array that is wanted at more places than this, as in a stencil of stencils, is computed once and stored."""
MAP_BUDGET, ROW_BUDGET = 20_000, 1_500
"""Roughly the most instructions of one kernel. One with reductions or products has a copy for each of many columns."""
_READ_COST, _SCALAR_COST, _REDUCTION_COST, _EXPANSION_WEIGHT = 40, 4, 8, 8
_LONGEST_IN_A_ROW, _LONGEST_PICKED = 24, 150
_MOST_READS = 512
"""Past so many, a kernel writes out no more short reductions. NVIDIA's compiler would take tens of seconds."""
_READ = ("input", "update")


class Read(NamedTuple):
    storage: Storage
    form: IndexMap


def budget_of(space: Space) -> int:
    return MAP_BUDGET if space.is_map else ROW_BUDGET


def copies_in(space: Space) -> int:
    """Of a formula's code. A short row is written out."""
    return space.domain.columns if not space.products and is_short(space.domain[:3]) else 1


def cost(node: Node) -> int:
    if node.op == "apply":
        return int(node.attr.size)
    return _READ_COST if node.op in _READ else _SCALAR_COST if node.is_scalar else 0


def expansion(node: Node) -> int:
    """What `cost` leaves out: a math function is one instruction until it is expanded."""
    return _EXPANSION_WEIGHT * max(int(node.attr.cost - node.attr.size), 0) if node.op == "apply" else 0


def epochs(nodes: Sequence[Node], budget: int) -> list[int]:
    """For each node, a number that goes up whenever a kernel's worth of instructions has gone by."""
    numbers: list[int] = []
    depths: list[int] = []
    epoch = spent = arithmetic = deepest = 0
    for node in nodes:
        is_reduction = node.op in ("reduce", "partial")
        depths.append(max((depths[arg.serial] for arg in node.args), default=0) + is_reduction)
        own = 0 if node.op in _READ or node.op == "argument" else cost(node)
        own += _READ_COST * sum(arg.op in _READ for arg in node.args) + _REDUCTION_COST * is_reduction
        own += expansion(node) if budget == MAP_BUDGET else 0
        # Each layer of reductions adds a pass over the row, which may compute all that came before it again.
        again = arithmetic if is_reduction and depths[-1] > deepest else 0
        if own and spent and spent + own + again > budget:
            epoch, spent, arithmetic, deepest, again = epoch + 1, 0, 0, 0, 0
        spent += own + again
        arithmetic += cost(node) if node.op == "apply" else 0
        deepest = max(deepest, depths[-1] * is_reduction)
        numbers.append(epoch)
    return numbers


class Demand:
    """With `epoch` the kernel is kept to a size, and without it only what cannot be computed is cut off.

    A kernel that is kept to a size unrolls another kernel's reductions only if `recomputing` is there to judge that.
    """

    def __init__(
        self,
        roots: Iterable[Element],
        space: Space,
        stored: InMemory,
        epoch: Sequence[int] | None = None,
        residuals: Container[Node] = (),
        recomputing: Recomputing | None = None,
    ) -> None:
        self.uses: dict[Element, Read | tuple[Element, ...]] = {}
        """How each value is had: from memory, or from these others."""
        self.cuts: dict[Node, str] = {}
        """What an earlier kernel must store, and why."""
        self._space, self._stored, self._epoch, self._residuals = space, stored, epoch, residuals
        self._recomputing = recomputing
        self._forms: dict[Node, dict[IndexMap, None]] = {}
        self._queue: list[tuple[int, Node]] = []
        self._roots = dict.fromkeys(roots)
        self._latest = max((epoch[want.node.serial] for want in self._roots), default=0) if epoch else 0
        self.spent = self._reads = 0
        for want in self._roots:
            self._want(want)
        # From the last node down, so that all of a node's uses are known before it is looked at.
        while self._queue:
            _, node = heapq.heappop(self._queue)
            reason = self._too_much(node)
            for form in self._forms[node]:
                self._meet(Element(node, form), reason)

    @property
    def reduces(self) -> bool:
        """Whether it does so along its own rows."""
        return any(want.node.op == "partial" or self._is_own_reduction(want) for want in self.uses)

    def limits_of(self, scalar: Element) -> list[int]:
        """It is below each of these, as it moves a view. Its terms do not tell: a broadcast drops some of them."""
        moved = (want.node for want in self.uses if want.node.op == "moved")
        return [node.attr.detail.limit for node in moved if node.args[1] is scalar.node]

    def _is_own_reduction(self, want: Element) -> bool:
        return want.node.op == "reduce" and self._space.reduces(want.node.args[0].shape, want.form)

    def _want(self, want: Element) -> None:
        if want.node not in self._forms:
            heapq.heappush(self._queue, (-want.node.serial, want.node))
        forms = self._forms.setdefault(want.node, {})
        if want.form not in forms and self._stored.of(want.node):
            self._reads += copies_in(self._space) if any(x.source == COLUMN for x in want.form.terms) else 1
        forms[want.form] = None

    def _meet(self, want: Element, reason: str | None) -> None:
        for storage in self._stored.of(want.node):
            if (form := storage.form(want.form)) is not None:
                self.uses[want] = Read(storage, form)
                return
        is_root = want in self._roots
        found = (
            self._refusal(want) or (None if is_root else reason) or want.node.kind.demand(want, self._space, is_root)
        )
        if isinstance(found, str):
            self.cuts.setdefault(want.node, found)
            return
        self.uses[want] = found
        self.spent += cost(want.node)
        for operand in found:
            self._want(operand)

    def _refusal(self, want: Element) -> str | None:
        """To unroll a reduction."""
        maker = want.node.args[0] if want.node.op == "result" else want.node
        if self._epoch is None or maker.op != "reduce" or self._is_own_reduction(Element(maker, want.form)):
            return None
        # A row's kernel has a copy of it for each of many columns.
        if self._recomputing is None or (not self._space.is_map and maker.args[0].shape[1] > _LONGEST_IN_A_ROW):
            return OTHER_ROWS
        size = self._recomputing.length_of(maker) * len(self._forms[want.node])
        return OTHER_ROWS if want not in self._roots and self.spent + size > budget_of(self._space) else None

    def _too_much(self, node: Node) -> str | None:
        if node.op == "take" and self._recomputing and len(self._forms[node]) * copies_in(self._space) > MOST_FORMS:
            is_long = self._recomputing.length_of(node.args[0]) > _LONGEST_PICKED and not self._stored.of(node.args[0])
            return "the code that computes each element that it picks would be written out again" if is_long else None
        if self._epoch is None or node.op != "result":
            return None
        if node in self._residuals:
            return "it takes a matrix product's place in memory, and is used again after a later one"
        forms, space = self._forms[node], self._space
        is_repeated = len(forms) > 1 and len(forms) * math.prod(space.domain[:3]) > node.size
        if is_repeated and (len(forms) > MOST_FORMS or self.spent > budget_of(space)):
            return f"each of its elements is used in {len(forms)} places, and would be computed again for each"
        if self._recomputing and self._recomputing.is_dearer(node, forms, space):
            return "its elements are used in several places, and computing them again would cost more"
        is_full = node.args[0].op == "reduce" and self._reads > _MOST_READS
        if self._epoch[node.serial] < self._latest or is_full:
            return "one kernel would be too long to compile quickly"
        return None
