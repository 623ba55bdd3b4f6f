"""Deciding which values go to memory, and which of those share a kernel."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lanewise.analysis.reachability import reached
from lanewise.backends.interface import Traits
from lanewise.backends.layout import dense_strides
from lanewise.graph.fusion.demand import (
    MAP_BUDGET,
    ROW_BUDGET,
    Demand,
    Read,
    budget_of,
    copies_in,
    cost,
    epochs,
    expansion,
)
from lanewise.graph.fusion.recomputing import Recomputing
from lanewise.graph.fusion.residuals import residuals
from lanewise.graph.fusion.storage import InMemory, Storage, dense
from lanewise.graph.model.index_maps import IndexMap, Space, Window, memory_order
from lanewise.graph.model.nodes import Element, Graph, Node
from lanewise.graph.primitives import scalars, views
from lanewise.graph.primitives.calls import PythonCall, callee_of
from lanewise.graph.primitives.products import can_share_a_kernel
from lanewise.templates import schedule
from lanewise.templates.formula import COLUMN, INNER, Domain

PRODUCT = "matmul"
"""What `explain` calls one."""
_MOST_DOMAINS_TRIED = 4
_LONGEST_EPILOGUE = 100
"""In nodes. It keeps the search for a product short."""
_LARGE_PRODUCT = 1 << 21
"""The elements from which a product gets the largest tiles."""


@dataclass
class Group:
    """One kernel, or with `call` one routine or Python function."""

    space: Space
    roots: dict[Storage, IndexMap]
    """What it writes, and which element of that belongs to each point."""
    stored: InMemory
    call: Node | None = None
    reads: list[Storage] = field(default_factory=list)
    """For a call, there is one for each operand that is an array."""
    factors: list[Storage] = field(default_factory=list)
    """The operands of each of the space's products. They are among its `reads` too."""
    waits: list[Storage] = field(default_factory=list)
    """The results of calls from which the scalars of a call, or of a part's place, are worked out."""
    is_detour: bool = False
    """Whether it only copies a value that could not be written in its place at once."""

    def demand(self) -> Demand:
        return Demand((Element(target.node, form) for target, form in self.roots.items()), self.space, self.stored)


class _Candidate(NamedTuple):
    """The best kernel for one target alone."""

    space: Space
    form: IndexMap
    demand: Demand


class Grouping:
    """`groups` is the order of work. `reasons` says why a later kernel reads an array instead of computing it."""

    def __init__(
        self, graph: Graph, inputs: Iterable[Storage], arguments: int, new_number: Callable[[], int], traits: Traits
    ) -> None:
        """The numbers below `arguments` are those of the caller's own arrays."""
        self._traits, self._arguments, self._new_number = traits, arguments, new_number
        self.groups: list[Group] = []
        self.reasons: dict[Storage, str] = {}
        self.stored: dict[Node, list[Storage]] = {each.node: [each] for each in inputs}
        self.dense: dict[Node, Storage] = {}
        """Where a node goes, or has gone, if a kernel cannot compute it."""
        self.needed: set[Storage] = set()
        self._map_epochs, self._row_epochs = (epochs(graph.nodes, budget) for budget in (MAP_BUDGET, ROW_BUDGET))
        self._residuals = residuals(graph.nodes)
        self._recomputing = Recomputing(graph.nodes, traits)
        self._temporaries = 0
        self._waits: dict[Storage, list[Storage]] = {}
        """The targets that no group has yet, each with those that it needs first."""
        self._promised: dict[Node, Storage] = {}
        """The new arrays that are being filled anyway, in whatever layout."""
        self._kinds: dict[Storage, int] = {}
        self._operands: dict[Node, list[Storage]] = {}
        self._made_whole: set[Storage] = set()
        """The targets that a call or a product fills."""
        self._results: dict[Node, list[Node]] = {}
        for node in filter(callee_of, graph.nodes):
            self._results.setdefault(node.args[0], []).append(node)

    @property
    def now(self) -> InMemory:
        return InMemory(self.stored, len(self.groups))

    def store(self, targets: Sequence[Storage]) -> None:
        """Add the groups that fill these, unless earlier ones have."""
        self._promised = {each.node: each for each in targets if self.is_new(each) and each.whole is None}
        self._discover(targets)
        while self._waits:
            self._add_group()

    def is_new(self, storage: Storage) -> bool:
        """Whether it is in none of the caller's arrays."""
        return storage.number >= self._arguments

    def temporary(self, node: Node) -> Storage:
        self._temporaries += 1
        return dense(self._new_number(), f"temporary{self._temporaries}", node)

    def in_memory(self, node: Node, reason: str) -> Storage:
        """A target in row-major order, so that every index map can read it."""
        if node not in self.dense:
            self.dense[node] = self.temporary(node)
        self.reasons.setdefault(self.dense[node], reason)
        return self.dense[node]

    def sources_of(self, nodes: Iterable[Node]) -> list[Storage]:
        """The results of calls that the host needs for the scalars among these. Such a storage is only a number."""
        found = (each for node in nodes if node.is_late for each in scalars.sources_of(node) if each.is_late)
        return [self.in_memory(each, "the host needs it") for each in dict.fromkeys(found)]

    def _discover(self, targets: Sequence[Storage]) -> None:
        pending = list(targets)
        while pending:
            if (target := pending.pop()) in self._kinds:
                continue
            node = target.node
            if (maker := _maker_of(node)) and self.dense.get(node) is target and not self.now.of(node):
                self._made_whole.add(target)
                # Products come last, so that all else that their epilogues read is there by then.
                self._kinds[target] = -1 if maker is node else 0
                wholes = [each.whole or each for each in self._operands_of(maker) if each.node.size]
                wholes += self.sources_of(maker.args)
                self._waits[target] = [each for each in wholes if each not in self.now.of(each.node)]
            else:
                home = self._home(target)
                self._kinds[target] = 0 if not home.demand.reduces else 1 if home.space.is_chunked else 2
                self._waits[target] = [self.in_memory(*cut) for cut in home.demand.cuts.items()]
            pending += self._waits[target]

    def _operands_of(self, call: Node) -> list[Storage]:
        if call not in self._operands:
            self._operands[call] = [self._operand(call, arg) for arg in call.args if not arg.is_scalar]
        return self._operands[call]

    def _operand(self, call: Node, node: Node) -> Storage:
        """A routine or a product takes any view. A Python function takes a whole array."""
        reason = f"`{PRODUCT if call.op == 'product' else call.attr.name}` needs it as a whole array"
        if not node.size:
            return self.temporary(node)
        if isinstance(call.attr, PythonCall):
            given = [each for each in self.now.of(node) if node.op == "input" and not self.is_new(each)]
            return given[0] if given else self.in_memory(node, reason)
        source, steps = views.source_of(node, self._nearest_stored(node))
        window = views.window_of(steps) if steps else Window(0, dense_strides(node.shape))
        for storage in () if source.is_scalar else self.now.of(source):
            if view := storage.viewed(node, steps):
                return view
        promised = None if _maker_of(source) else self._promised.get(source)
        if promised and (view := promised.viewed(node, steps)):
            return view
        is_worth_storing = not source.is_scalar and (source.size <= node.size or self._is_made_whole(source))
        if window and is_worth_storing and (view := self.in_memory(source, reason).view(node, window)):
            return view
        # A copy is needed. One from before the last transposes serves `y` and `y.T` alike.
        whole, steps = node, []
        while whole.op == "view" and whole.args[0].size == node.size and views.window_of([whole.attr, *steps]):
            whole, steps = whole.args[0], [whole.attr, *steps]
        view = self.in_memory(whole, reason).view(node, views.window_of(steps)) if steps and not window else None
        return view or self.in_memory(node, reason)

    def _is_made_whole(self, node: Node) -> bool:
        """A call or a product gives all its elements anyway, and so does an epilogue, as a bias before a split."""

        def operands(each: Node) -> list[Node]:
            is_step = each.op in ("apply", "result", "view") and not self.now.of(each)
            return (
                [arg for arg in each.args if arg.size == node.size]
                if is_step and node.serial - each.serial < _LONGEST_EPILOGUE
                else []
            )

        return bool(_maker_of(node)) or any(x.op == "product" and not self.now.of(x) for x in reached([node], operands))

    def _nearest_stored(self, node: Node) -> Node:
        """On the way from a view to its source, which a write may have replaced since."""
        while node.op == "view" and not any(each.is_dense for each in self.now.of(node)):
            node = node.args[0]
        return node

    def _demand(self, target: Storage, space: Space, form: IndexMap, weighs: bool = True) -> Demand:
        """Without `weighs`, it stops at each reduction that is not along the space's rows, and at little else."""
        roots, epoch = [Element(target.node, form)], self._map_epochs if space.is_map else self._row_epochs
        if space.products:
            return Demand(roots, space, self.now, self._map_epochs)
        return Demand(roots, space, self.now, epoch, self._residuals, self._recomputing if weighs else None)

    def _home(self, target: Storage) -> _Candidate:
        node = target.node
        if not node.size:
            return _Candidate(Space(Domain(1, 1, 0)), IndexMap(), Demand((), Space(Domain(1, 1, 0)), self.now))
        if (partial := _partial_of(node)) is not None and not self.now.of(node):
            space = Space(Domain(*partial.args[0].shape, partial.attr.length))  # type: ignore[call-arg]
            return _Candidate(space, space.chunks, self._demand(target, space, space.chunks))
        flat = Space(Domain(1, 1, node.size))
        counted = next(_placements(target, flat))
        cuts = self._demand(target, flat, counted, weighs=False).cuts
        makers = [cut.args[0] for cut in cuts if cut.op == "result" and cut.args[0].op == "reduce"]
        shapes = dict.fromkeys(maker.args[0].shape for maker in makers)
        fitting = [shape for shape in shapes if node.size in (math.prod(shape), shape[0] * shape[2])]
        for shape in fitting[:_MOST_DOMAINS_TRIED]:
            space = Space(Domain(*shape))
            for form in _placements(target, space):
                if (demand := self._demand(target, space, form)).reduces:
                    return _Candidate(space, form, demand)
        return _Candidate(flat, counted, self._demand(target, flat, counted))

    def _add_group(self) -> None:
        ready = [target for target, waits in self._waits.items() if not any(each in self._waits for each in waits)]
        # Rows lead, because maps and sums down the columns can join them, and not the other way round.
        ready.sort(key=lambda target: (-self._kinds[target], -target.node.serial))
        leader, made_whole = ready[0], self._made_whole
        if leader in made_whole and leader.node.op == "product":
            group = self._product_group(leader, [each for each in ready[1:] if each in made_whole])
        elif leader in made_whole:
            maker = leader.node.args[0]
            # All at once, so that the call is made once. Those that nothing reads are pruned.
            reason = f"`{maker.attr.name}` runs kernels of its own"
            items = [self.in_memory(each, reason) for each in self._results[maker] if each.size]
            self._kinds |= dict.fromkeys(items, 0)
            group = Group(Space(Domain(1, 1, 1)), dict.fromkeys(items, IndexMap()), self.now, maker)
            group.reads, group.waits = self._operands[maker], self.sources_of(maker.args)
        else:
            home = self._home(leader)
            if home.demand.cuts:  # What is in memory by now has made another domain the best.
                self._waits[leader] = [self.in_memory(*cut) for cut in home.demand.cuts.items()]
                self._discover(self._waits[leader])
                return
            group = Group(home.space, {leader: home.form}, self.now)
            self._fill(group, home.demand, [target for target in ready[1:] if target not in made_whole])
        self.groups.append(group)
        for target in group.roots:
            self._waits.pop(target, None)
            if target.whole is None:
                target.since = len(self.groups)
                self.stored.setdefault(target.node, []).append(target)

    def _product_group(self, leader: Storage, ready: Sequence[Storage]) -> Group:
        """A second product shares the kernel only if that lets one more target join it."""
        users = [each for each, waits in self._waits.items() if leader in waits and each not in self._made_whole]
        met = {each for user in users for each in self._waits[user]}
        for other in ready:
            if other in met and can_share_a_kernel(leader.node, other.node):
                pair = self._with_epilogue([other, leader])
                if any(other in self._waits[user] for user in users if user in pair.roots):
                    return pair
        return self._with_epilogue([leader])

    def _with_epilogue(self, products: Sequence[Storage]) -> Group:
        """The group of these products, with every target that it can compute from them without waiting for more."""
        *batch, rows, columns = products[0].node.shape
        space = Space(Domain(math.prod(batch), rows, columns), products=tuple(each.node for each in products))
        roots, uses, made = dict[Storage, IndexMap](), dict[Element, object](), set(products)
        for target in sorted(self._waits, key=lambda each: each.node.serial):
            waits = [each for each in self._waits[target] if each in self._waits]
            if target in self._made_whole or not waits or not made.issuperset(waits):
                continue
            for form in _placements(target, space):
                demand = self._demand(target, space, form)
                both = uses | demand.uses
                is_epilogue = not demand.cuts and any(want.node in space.products for want in demand.uses)
                fits = sum(cost(want.node) for want in both) + len(roots) <= 2 * budget_of(space)
                if is_epilogue and fits and self._has_registers(both, space):
                    roots[target], uses = form, both
                    made.add(target)
                    break
        # Last, so that a later kernel prefers any other copy of a product, and this one can be pruned.
        return Group(space, roots | dict.fromkeys(products, space.elements), self.now)

    def _has_registers(self, uses: Mapping[Element, object], space: Space) -> bool:
        """A large tile's sums leave room for one more tile. Spilling a second takes longer than a kernel of its own."""
        sources = ({term.source for term in use.form.terms} for use in uses.values() if isinstance(use, Read))
        tiles = sum(each >= {COLUMN, INNER} for each in sources)
        return tiles <= 1 or not self._traits.has_tensor_cores or math.prod(space.domain[:3]) < _LARGE_PRODUCT

    def _fill(self, group: Group, demand: Demand, ready: Sequence[Storage]) -> None:
        """Add every target that the group can compute without waiting for anything more."""
        uses, budget = dict(demand.uses), budget_of(group.space)
        for target in [*ready, *(each for each in self._waits if _partial_of(each.node) and each not in ready)]:
            for space, form in () if target in group.roots else _places_in(group, target, uses, self._traits):
                more = self._demand(target, space, form)
                both = uses | more.uses
                if space.is_map and _have_other_rows(uses, more.uses):
                    continue
                size = sum(cost(want.node) for want in both) + len(group.roots)
                is_related = any(want.node.op == "apply" and want in uses for want in more.uses)
                # Where joining only spares a launch, it must not cost seconds of compiling.
                whole = sum(cost(x.node) + expansion(x.node) for x in both) * copies_in(space)
                if not more.cuts and size <= 2 * budget and (is_related or whole <= 2 * MAP_BUDGET):
                    group.space, group.roots[target], uses = space, form, both
                    break

    def prune(self) -> None:
        """Drop the temporaries that nothing reads after all."""
        needed = self.needed
        for group in reversed(self.groups):
            group.roots = {target: form for target, form in group.roots.items() if target in needed}
            if group.roots and group.call is None:
                if group.space.across and not any(_partial_of(target.node) for target in group.roots):
                    group.space = Space(group.space.domain._replace(chunk=0))
                _settle(group)
                group.factors = [each for node in group.space.products for each in self._operands[node]]
                group.reads += group.factors
            needed.update(each.whole or each for each in (*group.reads, *group.waits) if group.roots)
        self.groups = [group for group in self.groups if group.roots]


def copying(source: Storage, target: Storage) -> Group:
    """Between two places of one node, which nest its axes in the same order."""
    space = Space(Domain(1, 1, target.node.size))
    group = Group(space, {target: next(_placements(target, space))}, InMemory({source.node: [source]}, source.since))
    _settle(group)
    return group


def _settle(group: Group) -> None:
    uses = group.demand().uses
    group.reads = list(dict.fromkeys(use.storage for use in uses.values() if isinstance(use, Read)))
    used = (node for node in group.space.products if Element(node, group.space.elements) in uses)
    group.space = group.space._replace(products=tuple(used))


def _maker_of(node: Node) -> Node | None:
    """The call or the product that gives this array, which is made once and as a whole."""
    return node if node.op == "product" else node.args[0] if callee_of(node) else None


def _partial_of(node: Node) -> Node | None:
    return node.args[0] if node.op == "result" and node.args[0].op == "partial" else None


def _placements(target: Storage, space: Space) -> Iterator[IndexMap]:
    """Ways to give each point of the domain, or each row, its own element of the target."""
    node, (outer, columns, inner, _) = target.node, space.domain
    if space.products and target.shifts:
        return
    if node.size == outer * columns * inner:
        counted = space.elements
    elif node.size == outer * inner and not (space.is_chunked or space.products):
        counted = space.rows
    else:
        return
    dense = dense_strides(node.shape)
    orders = [tuple(memory_order(node.shape, [each])) for each in (target.strides, node.layout)]
    if space.products:  # The product's own order counts, whichever way the other operands lie.
        axes = tuple(range(len(node.shape)))
        orders += [axes, (*axes[:-2], *axes[:-3:-1])]
    for order in dict.fromkeys(orders):
        form = counted.through(
            tuple(node.shape[axis] for axis in order), Window(0, tuple(dense[axis] for axis in order))
        )
        written = None if form is None else target.form(form)
        if form is not None and written is not None and (not space.products or _is_plain(written, space.domain)):
            yield form


def _have_other_rows(first: Mapping[Element, object], second: Mapping[Element, object]) -> bool:
    """As the fields of a staggered grid have. Together, two such maps would divide to find each element."""

    def units(uses: Mapping[Element, object]) -> set[int]:
        return {x.unit for use in uses.values() if isinstance(use, Read) for x in use.form.terms if x.source == INNER}

    def do_nest(found: set[int]) -> bool:
        return all(outer % inner == 0 for inner, outer in itertools.pairwise(sorted(found)))

    own, other = units(first), units(second)
    return do_nest(own) and do_nest(other) and not do_nest(own | other)


def _is_plain(written: IndexMap, domain: Domain) -> bool:
    """Whether each matrix of a product goes to a matrix in memory, so that a tile of it can be stored at once."""
    extents: dict[Hashable, int] = {COLUMN: domain.columns, INNER: domain.inner}
    return all(term.extent == extents[term.source] for term in written.terms if term.source in (COLUMN, INNER))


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
