"""Keeping a kernel from writing over what has yet to be read. Such a write goes to a temporary array, and is copied."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

from lanewise.backends import layout
from lanewise.backends.interface import HOST, View
from lanewise.graph.fusion.demand import Demand, Read
from lanewise.graph.fusion.grouping import Group, Grouping, copying
from lanewise.graph.fusion.storage import Storage
from lanewise.graph.model.index_maps import IndexMap, Term, memory_order
from lanewise.graph.model.nodes import Element
from lanewise.graph.primitives import scalars
from lanewise.templates.formula import COLUMN, INNER

_REASON = "it replaces what has yet to be read"


def avoid_hazards(grouping: Grouping, outputs: Sequence[Storage], address_of: Callable[[int], int]) -> None:
    """`outputs` are those in the caller's memory that no update writes, in the order in which they must land."""
    memory, groups, last = Memory(grouping, outputs, address_of), list[Group](), dict[Storage, Group]()
    for k, group in enumerate(grouping.groups):
        groups.append(group)
        for target in list(group.roots):
            if target.whole is not None:
                # A call that writes a part sets its own operands apart.
                if group.call is None and not memory.is_safe_within(group, target):
                    groups.append(_detour(grouping, target))
            elif target in outputs and not memory.is_safe(grouping.groups[k:], target):
                last[target] = _detour(grouping, target)
    grouping.groups = groups + [last[each] for each in outputs if each in last]


def _detour(grouping: Grouping, target: Storage) -> Group:
    """Make `target` a temporary array, for all who use it, and give the copy from there to where it was."""
    final, temporary, shape = replace(target), grouping.temporary(target.node), target.node.shape
    target.number, target.name, target.offset, target.whole = temporary.number, temporary.name, 0, None
    target.shifts = ()
    target.strides = layout.dense_strides(shape, memory_order(shape, [final.strides]))
    grouping.reasons[target] = _REASON
    for view in (each for group in grouping.groups for each in group.reads if each.whole is target):
        moved = target.view(view.node, view.window)
        assert moved is not None
        view.number, view.name, view.strides, view.offset = moved.number, moved.name, moved.strides, moved.offset
    return replace(copying(target, final), is_detour=True)


class Memory:
    """Which of the groups' reads and writes may meet."""

    def __init__(self, grouping: Grouping, outputs: Sequence[Storage], address_of: Callable[[int], int]) -> None:
        self._grouping, self._address_of = grouping, address_of
        # Copies, because a detour moves a storage, and the write still lands here.
        self._parts = [replace(each) for group in grouping.groups for each in group.roots if each.whole is not None]
        self._outputs = {each: replace(each) for each in outputs}

    def is_safe(self, groups: Sequence[Group], target: Storage) -> bool:
        """Whether the first of these groups can write `target`, with the others still to come."""
        earlier = list(self._outputs.values())[: list(self._outputs).index(target)]
        others = [*self._parts, *earlier, *(x for group in groups[1:] for x in group.reads)]
        clashes = (self._overlap(target, each) for each in others if target not in (each, each.whole))
        return not any(clashes) and self.is_safe_within(groups[0], target)

    def is_safe_within(self, group: Group, target: Storage) -> bool:
        if not any(self._may_share(target, each) for each in group.reads):
            return True
        if any(self._overlap(target, each) for each in group.factors):
            return False
        demand = group.demand()
        reads = [use for use in demand.uses.values() if isinstance(use, Read)]
        form = target.form(group.roots[target])
        assert form is not None
        for storage, read in (each for each in reads if self._may_share(target, each.storage)):
            own, read = _without_common_shifts(form, read, demand)
            if layout.may_overlap(written := self._view(target, own), seen := self._view(storage, read)):
                is_same = (seen.address, seen.dtype.itemsize) == (written.address, written.dtype.itemsize)
                is_same = is_same and read.terms == own.terms
                if not is_same or not _reads_each_place_once(group, form, reads):
                    return False
        return True

    def reads(self, group: Group, part: Storage) -> bool:
        """Whether a group may read any of a part's elements."""
        if group.call is not None or group.factors:
            return any(self._overlap(part, each) for each in group.reads)
        reads = (use for use in group.demand().uses.values() if isinstance(use, Read))
        seen = (self._view(*use) for use in reads if self._may_share(part, use.storage))
        return any(layout.may_overlap(self._whole(part), each) for each in seen)

    def _overlap(self, a: Storage, b: Storage) -> bool:
        return self._may_share(a, b) and layout.may_overlap(self._whole(a), self._whole(b))

    def _may_share(self, a: Storage, b: Storage) -> bool:
        return a.number == b.number or not (self._grouping.is_new(a) or self._grouping.is_new(b))

    def _whole(self, storage: Storage) -> View:
        storage = storage.whole if storage.shifts and storage.whole else storage
        return storage.region.at(self._address(storage), HOST)

    def _view(self, storage: Storage, form: IndexMap) -> View:
        dtype, terms = storage.node.type, list(form.terms)
        shape, strides = tuple(term.extent for term in terms), tuple(term.step for term in terms)
        return View(self._address(storage) + form.offset * dtype.itemsize, dtype, shape, strides, HOST, True, None)

    def _address(self, storage: Storage) -> int:
        """A new array is only ever compared with itself, so any will do."""
        return 1 << 20 if self._grouping.is_new(storage) else self._address_of(storage.number)


def _without_common_shifts(first: IndexMap, second: IndexMap, demand: Demand) -> tuple[IndexMap, IndexMap]:
    """Where scalars move two forms alike, as in `x[t] = x[t - 1]`, only the distance between them counts."""
    distance, kept = scalars.Affine(0, {}), []
    for sign, form in ((-1, first), (1, second)):
        moves = {x for x in form.terms if isinstance(x.source, Element) and x.source.node.is_scalar}
        kept.append(form.terms - moves)
        if any(term.unit > 1 or (form is second and _wraps(term, first, demand)) for term in moves):
            return first, second
        for term in moves:
            distance = distance.plus(scalars.affine(cast(Element, term.source).node), sign * term.step)
    if distance.terms:
        return first, second
    return IndexMap(first.offset, kept[0]), IndexMap(second.offset + distance.constant, kept[1])


def _wraps(read: Term, written: IndexMap, demand: Demand) -> bool:
    """Whether a scalar may pass the term's extent, as an index into `np.tile(x, 2)` does."""
    own = [term.unit * term.extent for term in written.terms if term.source == read.source]
    return read.extent < min([*demand.limits_of(cast(Element, read.source)), *([max(own)] if own else [])], default=0)


def _reads_each_place_once(group: Group, written: IndexMap, reads: Sequence[Read]) -> bool:
    """Chunks and tiles read a neighbour's element again in place of one that is past an edge."""
    domain = group.space.domain
    if group.space.products:
        return True
    if domain.columns > 1:
        return not domain.chunk and any(term.source == COLUMN for term in written.terms)
    return not any(_is_turned(read.form) for read in reads)


def _is_turned(form: IndexMap) -> bool:
    """Whether a map's read goes against the grain of memory."""
    steps = {term.unit: abs(term.step) for term in form.terms if term.source == INNER}
    return steps.get(1, 0) > 1 and 1 in steps.values()
