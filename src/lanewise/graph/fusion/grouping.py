"""Deciding which values go to memory, and which of those share a kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lanewise.backends.interface import Traits
from lanewise.backends.layout import dense_strides
from lanewise.graph.fusion.demand import MAP_BUDGET, ROW_BUDGET, Demand, Element, Read, Space, Storage, cost, epochs
from lanewise.graph.model.index_maps import IndexMap, Window, memory_order
from lanewise.graph.model.nodes import Graph, Node
from lanewise.templates import schedule
from lanewise.templates.formula import INNER, Domain

Stored = Mapping[Node, Sequence[Storage]]
_MOST_DOMAINS_TRIED = 4


@dataclass
class Group:
    """One kernel, or with `call` one opaque function."""

    space: Space
    roots: dict[Storage, IndexMap]
    """What it writes, and which element of that belongs to each point."""
    stored: Stored
    """What is in memory before it runs."""
    call: Node | None = None
    reads: list[Storage] = field(default_factory=list)

    def demand(self) -> Demand:
        return Demand((Element(target.node, form) for target, form in self.roots.items()), self.space, self.stored)


class _Candidate(NamedTuple):
    """The best kernel for one target alone."""

    space: Space
    form: IndexMap
    demand: Demand


class Grouping:
    """`groups` is the order of work. `reasons` says why a later kernel reads an array instead of computing it."""

    def __init__(self, graph: Graph, outputs: Sequence[Storage], first_free: int, traits: Traits) -> None:
        self._traits = traits
        self.groups: list[Group] = []
        self.reasons: dict[Storage, str] = {}
        self.temporaries: list[Storage] = []
        self._first_free, self._outputs = first_free, [each for each in outputs if each.node.size]
        self._map_epochs, self._row_epochs = (epochs(graph.nodes, budget) for budget in (MAP_BUDGET, ROW_BUDGET))
        self._stored: dict[Node, list[Storage]] = {
            node: [Storage(node.attr, graph.names[node.attr], node, node.layout)]
            for node in graph.nodes
            if node.op == "input"
        }
        self._dense = {each.node: each for each in self._outputs if each.is_dense and not _is_call(each.node)}
        self._opaque: set[Storage] = set()
        self._waits: dict[Storage, list[Storage]] = {}
        """The targets that no group has yet, each with those that it needs first."""
        self._kinds: dict[Storage, int] = {}
        self._discover(self._outputs)
        while self._waits:
            self._add_group()
        self._prune()

    def _discover(self, targets: Sequence[Storage]) -> None:
        pending = list(targets)
        while pending:
            if (target := pending.pop()) in self._kinds:
                continue
            if target in self._opaque:
                maker = target.node.args[0]
                reason = f"`{maker.attr.name}` needs it as a whole array"
                cuts = {arg: reason for arg in maker.args if arg.op != "input" and not arg.is_scalar}
                self._kinds[target] = 0
            else:
                home = self._home(target)
                cuts = home.demand.cuts
                self._kinds[target] = 0 if not home.demand.reduces else 1 if home.space.is_chunked else 2
            self._waits[target] = [self._in_memory(node, reason) for node, reason in cuts.items()]
            pending += self._waits[target]

    def _in_memory(self, node: Node, reason: str) -> Storage:
        """A temporary array is in row-major order, so that every form can read it."""
        if node not in self._dense:
            count = len(self.temporaries)
            self._dense[node] = Storage(
                self._first_free + count, f"temporary{count + 1}", node, dense_strides(node.shape)
            )
            self.temporaries.append(self._dense[node])
            if _is_call(node):
                self._opaque.add(self._dense[node])
        self.reasons.setdefault(self._dense[node], reason)
        return self._dense[node]

    def _demand(self, target: Storage, space: Space, form: IndexMap) -> Demand:
        epoch = self._map_epochs if space.domain.columns == 1 else self._row_epochs
        return Demand([Element(target.node, form)], space, self._stored, epoch)

    def _home(self, target: Storage) -> _Candidate:
        node = target.node
        if not node.size:
            return _Candidate(Space(Domain(1, 1, 0)), IndexMap(), Demand((), Space(Domain(1, 1, 0)), {}))
        if (partial := _partial_of(node)) is not None:
            space = Space(Domain(*partial.args[0].shape, partial.attr.length))  # type: ignore[call-arg]
            return _Candidate(space, space.chunks, self._demand(target, space, space.chunks))
        space = Space(Domain(1, 1, node.size))
        form = next(_placements(target, space))
        plain = _Candidate(space, form, self._demand(target, space, form))
        makers = [cut.args[0] for cut in plain.demand.cuts if cut.op == "result" and cut.args[0].op == "reduce"]
        shapes = dict.fromkeys(maker.args[0].shape for maker in makers)
        fitting = [shape for shape in shapes if node.size in (math.prod(shape), shape[0] * shape[2])]
        for shape in fitting[:_MOST_DOMAINS_TRIED]:
            space = Space(Domain(*shape))
            for form in _placements(target, space):
                if (demand := self._demand(target, space, form)).reduces:
                    return _Candidate(space, form, demand)
        return plain

    def _add_group(self) -> None:
        ready = [target for target, waits in self._waits.items() if not any(each in self._waits for each in waits)]
        # Rows lead, because maps and sums down the columns can join them, and not the other way round.
        ready.sort(key=lambda target: (-self._kinds[target], -target.node.serial))
        leader, before = ready[0], {node: tuple(places) for node, places in self._stored.items()}
        if leader in self._opaque:
            maker = leader.node.args[0]
            results = {
                target: IndexMap() for target in ready if target in self._opaque and target.node.args[0] is maker
            }
            group = Group(Space(Domain(1, 1, 1)), results, before, maker)
        else:
            home = self._home(leader)
            if home.demand.cuts:  # What is in memory by now has made another domain the best.
                self._waits[leader] = [self._in_memory(*cut) for cut in home.demand.cuts.items()]
                self._discover(self._waits[leader])
                return
            group = Group(home.space, {leader: home.form}, before)
            self._fill(group, home.demand, [target for target in ready[1:] if target not in self._opaque])
        self.groups.append(group)
        for target in group.roots:
            del self._waits[target]
            self._stored.setdefault(target.node, []).append(target)

    def _fill(self, group: Group, demand: Demand, ready: Sequence[Storage]) -> None:
        """Add every target that the group can compute without waiting for anything more."""
        uses, budget = dict(demand.uses), MAP_BUDGET if group.space.domain.columns == 1 else ROW_BUDGET
        for target in [*ready, *(each for each in self._waits if _partial_of(each.node) and each not in ready)]:
            for space, form in () if target in group.roots else _places_in(group, target, uses, self._traits):
                more = self._demand(target, space, form)
                both = uses | more.uses
                if not more.cuts and sum(cost(want.node) for want in both) + len(group.roots) <= 2 * budget:
                    group.space, group.roots[target], uses = space, form, both
                    break

    def _prune(self) -> None:
        """Drop the temporaries that nothing reads after all, and settle each map's rows."""
        needed = set(self._outputs)
        for group in reversed(self.groups):
            group.roots = {target: form for target, form in group.roots.items() if target in needed}
            if not group.roots:
                continue
            if group.call is not None:
                arrays = [arg for arg in group.call.args if not arg.is_scalar]
                group.reads = [group.stored[arg][0] if arg.op == "input" else self._dense[arg] for arg in arrays]
            else:
                if group.space.across and not any(_partial_of(target.node) for target in group.roots):
                    group.space = Space(group.space.domain._replace(chunk=0))
                if group.space.domain.columns == 1:
                    _split_into_rows(group)
                reads = (use.storage for use in group.demand().uses.values() if isinstance(use, Read))
                group.reads = list(dict.fromkeys(reads))
            needed.update(group.reads)
        self.groups = [group for group in self.groups if group.roots]


def _is_call(node: Node) -> bool:
    return node.op == "result" and node.args[0].op == "call"


def _partial_of(node: Node) -> Node | None:
    return node.args[0] if node.op == "result" and node.args[0].op == "partial" else None


def _placements(target: Storage, space: Space) -> Iterator[IndexMap]:
    """Ways to give each point of the domain, or each row, its own element of the target."""
    node, (outer, columns, inner, _) = target.node, space.domain
    if node.size == outer * columns * inner:
        counted = space.elements
    elif node.size == outer * inner and not space.is_chunked:
        counted = space.rows
    else:
        return
    dense = dense_strides(node.shape)
    for order in dict.fromkeys(tuple(memory_order(node.shape, [each])) for each in (target.strides, node.layout)):
        form = counted.through(
            tuple(node.shape[axis] for axis in order), Window(0, tuple(dense[axis] for axis in order))
        )
        if form is not None and target.form(form) is not None:
            yield form


def _places_in(
    group: Group, target: Storage, uses: Mapping[Element, object], traits: Traits
) -> Iterator[tuple[Space, IndexMap]]:
    space, partial = group.space, _partial_of(target.node)
    if partial is None:
        yield from ((space, form) for form in _placements(target, space))
        return
    (outer, columns, inner, chunk), (reducer, length) = space.domain, partial.attr
    if space.is_chunked:
        if (*partial.args[0].shape, length) == space.domain:
            yield space, space.chunks
        return
    reducers = [reducer, *(want.node.attr for want in uses if want.node.op == "reduce")]
    sums = [each.node.type for each in (*group.roots, target) if _partial_of(each.node)]
    fits = partial.args[0].shape == (1, outer, columns) and inner == 1 and chunk in (0, length)
    if fits and schedule.can_sum_across(columns, reducers, sums, traits):
        across = Space(space.domain._replace(chunk=length), across=True)
        yield across, across.chunks


def _split_into_rows(group: Group) -> None:
    """Make a map's inner axis the longest run along which no index needs a division."""
    size = group.space.domain.inner
    forms = [use.form for use in group.demand().uses.values() if isinstance(use, Read)]
    forms += [target.form(form) or form for target, form in group.roots.items()]
    terms = [term for form in forms for term in form.terms if term.source == INNER]
    inner = math.gcd(size, *(edge for term in terms for edge in (term.unit, term.unit * term.extent) if edge > 1))
    if inner in (1, size):
        return
    space = Space(Domain(size // inner, 1, inner))
    roots = {target: next(_placements(target, space), None) for target in group.roots}
    split = Group(space, {target: form for target, form in roots.items() if form is not None}, group.stored)
    if len(split.roots) == len(roots) and not split.demand().cuts:
        group.space, group.roots = space, split.roots
