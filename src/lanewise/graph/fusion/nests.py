"""From a group's flat domain to the loop nests that its kernels run.

The index maps cut a domain into axes. One of those goes along the lanes, and small ones are unrolled: an invocation
computes all their points, and so shares what they have in common. A short reduction is such an axis too. None of this
changes a result's bits.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.analysis.facts import ALIGNMENT
from lanewise.backends.interface import Traits
from lanewise.graph.fusion.demand import ROW_BUDGET, Demand, Read
from lanewise.graph.fusion.grouping import Group
from lanewise.graph.fusion.storage import InMemory, Storage
from lanewise.graph.model.index_maps import IndexMap, Space, Term
from lanewise.graph.model.nodes import Element
from lanewise.graph.primitives import joins
from lanewise.graph.primitives.reductions import is_short
from lanewise.ir import SUBGROUP_SIZE
from lanewise.templates import tiles
from lanewise.templates.formula import COLUMN, INNER, OUTER, Domain
from lanewise.templates.schedule import LONGEST_SHORT, SHORTEST_RUN, TINY_AXIS

_MOST_POINTS, _MOST_COST = 128, 24_000
"""That one invocation computes. The cost is that of `Demand`."""
_MOST_BOXES, _FEWEST_SPLIT = 8, {True: 1 << 15, False: 1 << 21}
"""A concatenation gets a kernel for each part only if it is large enough, on a CPU and on a GPU, to pay for those."""
_NARROWEST_BOX, _FEWEST_GPU_BOXES, _FEWEST_ROWS = 32, 4, 1024
_LONG_RUN, _CACHE_LINE, _REGISTER_ROWS = 2048, 64, 4


class Nest(NamedTuple):
    """What one kernel computes. A target comes once for each unrolled point."""

    space: Space
    roots: list[tuple[Storage, IndexMap]]
    stored: InMemory
    turns: bool = False
    """Whether some reads have their neighbours along the outer axis."""

    def demand(self) -> Demand:
        return Demand((Element(target.node, form) for target, form in self.roots), self.space, self.stored)


class _Axis(NamedTuple):
    """`extent` points of the flat domain, `unit` apart."""

    unit: int
    extent: int

    def step(self, form: IndexMap) -> int:
        """How far a form moves from one of them to the next. One with a computed index is taken to follow that."""
        total = 0
        for term in form.terms:
            if isinstance(term.source, Element):
                total += term.step * bool(self.step(term.source.form))
            elif term.unit <= self.unit < term.unit * term.extent:
                total += term.step * (self.unit // term.unit)
        return total


class _Box(NamedTuple):
    """A part of the flat domain. Its axes go from the fastest to the slowest."""

    axes: tuple[_Axis, ...]
    origin: int = 0
    unrolled: tuple[_Axis, ...] = ()

    @property
    def points(self) -> int:
        """Of each invocation."""
        return math.prod(axis.extent for axis in self.unrolled)

    def part(self, axis: _Axis, start: int, stop: int) -> _Box:
        axes = (axis._replace(extent=stop - start) if each == axis else each for each in self.axes)
        return _Box(tuple(each for each in axes if each.extent > 1), self.origin + start * axis.unit, self.unrolled)

    def unrolling(self, axis: _Axis) -> _Box:
        return _Box(tuple(each for each in self.axes if each != axis), self.origin, (*self.unrolled, axis))

    def blocked(self, axis: _Axis, count: int) -> list[_Box]:
        """With `count` neighbours along an axis unrolled, and another box for those that are left over."""
        blocks, rest = divmod(axis.extent, count)
        axes = (_Axis(axis.unit * count, blocks) if each == axis else each for each in self.axes)
        whole = _Box(
            tuple(each for each in axes if each.extent > 1), self.origin, (*self.unrolled, _Axis(axis.unit, count))
        )
        left = self.part(axis, blocks * count, axis.extent)
        return [whole] * bool(blocks) + [left.unrolling(_Axis(axis.unit, rest))] * bool(rest)


def whole(group: Group) -> Nest:
    return Nest(group.space, list(group.roots.items()), group.stored)


def nests_of(group: Group, traits: Traits) -> list[Nest]:
    """For a group without products."""
    space, plain = group.space, whole(group)
    if space.is_map or (not space.domain.chunk and is_short(space.domain[:3])):
        found = _MapNests(group, traits).choose()
    elif (width := _narrow_inner(group) if traits.serial_workgroups else _sharing_inner(group)) > 1:
        found = [_with_inner_unrolled(plain, width)]
    elif _pairs_all_rows(group):
        found = _with_rows_together(plain)
    else:
        return [plain]
    # A view whose rows a box cuts may have no index map there.
    return found if found and all(_is_sound(each, group) for each in found) else [plain]


def _is_sound(nest: Nest, group: Group) -> bool:
    demand = nest.demand()
    reads = {use.storage for use in demand.uses.values() if isinstance(use, Read)}
    is_placed = all(target.form(form) is not None for target, form in nest.roots)
    return is_placed and not demand.cuts and reads.issubset(group.reads)


def _narrow_inner(group: Group) -> int:
    """The length of a small axis that a CPU's lanes would have to count through."""
    if (inner := group.space.domain.inner) < SHORTEST_RUN:
        return inner
    edges = {edge for use in group.demand().uses.values() if isinstance(use, Read) for edge in _edges(use.form)}
    least = min(edges - {1}, default=inner)
    divides = all(edge % least == 0 for edge in edges - {1} | {inner})
    return least if divides and least < SHORTEST_RUN <= 2 * inner // least else 1


def _sharing_inner(group: Group) -> int:
    """The length of a tiny axis along which a GPU's lanes would each compute the same, as a force's components do."""
    if not 1 < (inner := group.space.domain.inner) <= TINY_AXIS:
        return 1
    computed = (want.form for want in group.demand().uses if want.node.op == "apply")
    sources = ({term.source for term in form.terms} for form in computed)
    return inner if any(COLUMN in each and INNER not in each for each in sources) else 1


def _with_inner_unrolled(nest: Nest, width: int) -> Nest:
    domain, roots = nest.space.domain, []
    rest = _Axis(width, domain.inner // width)
    for (target, form), k in itertools.product(nest.roots, range(width)):
        own = IndexMap.of(form.offset, (term for term in form.terms if term.source == INNER))
        edges = sorted({rest.unit, domain.inner, *(edge for edge in _edges(own) if edge > width)})
        axes = [_Axis(low, high // low) for low, high in itertools.pairwise(edges)]
        if any(max(edge, width) % min(edge, width) for edge in _edges(own)):
            return nest
        roots.append((target, IndexMap.of(own.at(k), [*form.terms - own.terms, *_terms(INNER, axes, own)])))
    return Nest(Space(domain._replace(inner=rest.extent), width=width), roots, nest.stored)


def _pairs_all_rows(group: Group) -> bool:
    """Whether neighbouring rows read the same columns, as in all pairs of two sets of points."""
    outer, columns, inner, chunk = group.space.domain
    if inner > 1 or chunk or outer < _FEWEST_ROWS or outer * columns < _FEWEST_SPLIT[False]:
        return False
    demand = group.demand()
    forms = [use.form for use in demand.uses.values() if isinstance(use, Read)]
    along = [form for form in forms if any(term.source == COLUMN for term in form.terms)]
    is_own = any(term.source != COLUMN and term.unit == 1 for form in along for term in form.terms)
    return bool(along) and not is_own and demand.spent * _REGISTER_ROWS <= 2 * ROW_BUDGET


def _with_rows_together(nest: Nest) -> list[Nest]:
    domain, nests = nest.space.domain, []
    blocks, rest = divmod(domain.outer, _REGISTER_ROWS)
    for first, count, height in [(0, blocks, _REGISTER_ROWS), *[(domain.outer - rest, 1, rest)] * bool(rest)]:
        roots = []
        for (target, form), k in itertools.product(nest.roots, range(height)):
            row, *others = sorted(form.terms, key=lambda term: term.source != OUTER)
            if row[:3] != (OUTER, 1, domain.outer):
                return []
            terms = [Term(OUTER, 1, count, row.step * height), *others]
            roots.append((target, IndexMap.of(form.offset + (first + k) * row.step, terms)))
        nests.append(Nest(Space(domain._replace(outer=count), height=height), roots, nest.stored))
    return nests


class _MapNests:
    def __init__(self, group: Group, traits: Traits) -> None:
        self._group, self._is_cpu = group, traits.serial_workgroups
        outer, columns, inner, _ = group.space.domain
        self._size, self._units = outer * columns * inner, {OUTER: columns * inner, COLUMN: inner, INNER: 1}
        self._roots = {target: self._flat(form) for target, form in group.roots.items()}
        demand = group.demand()
        self._cost = demand.spent
        self._reads = [Read(use.storage, self._flat(use.form)) for use in demand.uses.values() if isinstance(use, Read)]
        self._writes = [self._flat(target.form(form) or form) for target, form in group.roots.items()]
        self._joins = [
            (self._flat(position), joins.starts_of(want.node))
            for want, use in demand.uses.items()
            if want.node.op == "join" and not isinstance(use, Read) and use[0].node is want.node.args[0]
            if (position := joins.position_in(want))
        ]
        self._counted = [self._flat(want.form) for want in demand.uses if want.node.op == "iota"]
        self._itemsize = max(each.node.type.itemsize for each in (*group.roots, *group.reads))

    def _flat(self, form: IndexMap) -> IndexMap:
        def moved(term: Term) -> Term:
            if isinstance(term.source, Element):
                return term._replace(source=term.source._replace(form=self._flat(term.source.form)))
            return term._replace(source=INNER, unit=term.unit * self._units[str(term.source)])

        return IndexMap.of(form.offset, map(moved, form.terms))

    def choose(self) -> list[Nest]:
        _, columns, inner, _ = self._group.space.domain
        edges = {1, self._size, *[inner, inner * columns] * (columns > 1)}.union(*map(_edges, self._roots.values()))
        if any(high % low for low, high in itertools.pairwise(sorted(edges))):
            return []
        for edge in itertools.chain(*map(_edges, (*self._writes, *(x.form for x in self._reads), *self._counted))):
            if all(max(edge, each) % min(edge, each) == 0 for each in edges):
                edges.add(edge)
        box = _Box(tuple(_Axis(low, high // low) for low, high in itertools.pairwise(sorted(edges))))
        for axis in box.axes:
            box = box.unrolling(axis) if inner <= axis.unit < inner * columns else box
        if box.points * self._cost > _MOST_COST and box.points > SHORTEST_RUN:
            return []
        boxes = [self._with_small_axes_unrolled(each) for each in self._apart(box)]
        return [nest for each in boxes for nest in self._nests(each)]

    def _has_room(self, box: _Box, count: int) -> bool:
        return box.points * count <= min(_MOST_POINTS, _MOST_COST // max(self._cost, 1))

    def _apart(self, box: _Box) -> list[_Box]:
        """So that no kernel has to choose between the parts of a concatenation, where that can be helped."""
        boxes = [box]
        for axis in box.axes:
            cuts = {0, axis.extent}
            for position, starts in self._joins:
                if [term[1:] for term in position.terms] == [(*axis, 1)]:
                    cuts.update(at for start in starts if 0 < (at := start - position.offset) < axis.extent)
            ends, span = list(itertools.pairwise(sorted(cuts))), axis.unit * axis.extent
            lower = [each for each in box.axes if each.unit <= axis.unit]
            is_wide = self._is_cpu or min(stop - start for start, stop in ends) * axis.unit >= _NARROWEST_BOX
            is_wide = is_wide and (self._is_cpu or len(ends) >= _FEWEST_GPU_BOXES)
            if len(ends) > 1 and span <= LONGEST_SHORT and boxes == [box] and self._has_room(box, span):
                for each in lower:
                    boxes = [boxes[0].unrolling(each)]
                box = boxes[0]
            elif is_wide and len(boxes) * len(ends) <= _MOST_BOXES and self._size >= _FEWEST_SPLIT[self._is_cpu]:
                boxes = [each.part(axis, *pair) for each in boxes for pair in ends]
        return boxes

    def _with_small_axes_unrolled(self, box: _Box) -> _Box:
        while len(box.axes) > 1 and self._is_small(box, box.axes[0]) and self._has_room(box, box.axes[0].extent):
            box = box.unrolling(box.axes[0])
        return box

    def _is_small(self, box: _Box, axis: _Axis) -> bool:
        if self._is_cpu:
            # Most CPUs cannot mask an access to narrow elements, so a short last vector is slow.
            is_ragged = self._itemsize < 4 and axis.extent <= LONGEST_SHORT and axis.extent % SHORTEST_RUN > 0
            is_first = not box.unrolled or box.points < SHORTEST_RUN // 2 or axis.unit == 1
            return is_first and (axis.extent < SHORTEST_RUN or is_ragged)
        # A GPU counts through small axes at little cost. It unrolls one to complete a short row, or a vector.
        if box.unrolled:
            is_light = len(self._reads) * box.points * axis.extent <= _MOST_POINTS
            return axis.extent < SHORTEST_RUN and axis.unit == 1 and is_light
        return axis.unit == 1 and axis.extent in (2, 4, 8) and axis.extent * self._itemsize <= ALIGNMENT

    def _nests(self, box: _Box) -> Iterator[Nest]:
        turned = self._turned_axis(box)
        if turned and turned.extent < SHORTEST_RUN and self._has_room(box, turned.extent):
            yield self._nest(box.unrolling(turned))
        elif turned and self._is_cpu and self._has_room(box, count := _CACHE_LINE // max(self._itemsize, 4)):
            yield from map(self._nest, box.blocked(turned, count))
        elif (
            turned and not (self._is_cpu or box.unrolled) and min(turned.extent, box.axes[0].extent) >= tiles.SIDE // 2
        ):
            others = [axis for axis in box.axes[1:] if axis != turned]
            yield self._nest(box._replace(axes=(box.axes[0], turned, *others)), turns=True)
        elif not self._is_cpu and self._size >= _FEWEST_SPLIT[False] and self._shares_rows(box):
            count = next((n for n in (_REGISTER_ROWS, 5, 3) if box.axes[1].extent % n == 0), _REGISTER_ROWS)
            yield from map(self._nest, box.blocked(box.axes[1], count))
        elif not self._is_cpu and (count := self._vector_in(box)) > 1:
            yield from map(self._nest, box.blocked(box.axes[0], count))
        else:
            yield self._nest(box)

    def _vector_in(self, box: _Box) -> int:
        """How many neighbours make one access, where lanes that count through several axes would hide that."""
        if len(box.axes) < 2 or box.unrolled or self._has_rows(box) or self._size < _FEWEST_SPLIT[False]:
            return 1
        count = math.gcd(box.axes[0].extent, ALIGNMENT // self._itemsize)
        is_dense = all(box.axes[0].step(form) == 1 for form in self._writes)
        return count if is_dense and self._has_room(box, count) else 1

    def _turned_axis(self, box: _Box) -> _Axis | None:
        """Along which a read of much memory has its neighbours, if the lanes go against its grain."""
        for storage, form in self._reads if box.axes else ():
            if abs(box.axes[0].step(form)) > 1 and storage.node.size * SHORTEST_RUN > self._size:
                if found := next((axis for axis in box.axes[1:] if abs(axis.step(form)) == 1), None):
                    return found
        return None

    def _shares_rows(self, box: _Box) -> bool:
        """Whether neighbours along the second axis need much the same reads, as in a stencil or in all pairs."""
        if len(box.axes) < 2 or box.axes[1].extent < _REGISTER_ROWS or not self._has_room(box, 2):
            return False
        lanes, second = box.axes[:2]
        # A row that is merely broadcast comes from the cache, and is not worth giving up vector accesses for.
        reads = [each for each in self._reads if lanes.step(each.form) and (box.points > 1 or second.step(each.form))]
        moved = {
            (x, form.terms, form.offset + k * second.step(form)) for x, form in reads for k in range(_REGISTER_ROWS)
        }
        return (_REGISTER_ROWS * len(reads) - len(moved)) * box.points >= max(len(reads) // 2, _REGISTER_ROWS)

    def _nest(self, box: _Box, turns: bool = False) -> Nest:
        count = 1 if turns or self._has_rows(box) else len(box.axes)
        inner, outer = box.axes[:count], box.axes[count:]
        distances = [0]
        for axis in box.unrolled:
            distances = [each + k * axis.unit for k in range(axis.extent) for each in distances]
        roots = []
        for target, form in self._roots.items():
            terms = [*_terms(INNER, inner, form), *_terms(OUTER, outer, form)]
            offsets = dict.fromkeys(form.at(box.origin + each) for each in sorted(distances))
            roots += [(target, IndexMap.of(offset, terms)) for offset in offsets]
        domain = Domain(math.prod(axis.extent for axis in outer), 1, math.prod(axis.extent for axis in inner))
        return Nest(Space(domain), roots, self._group.stored, turns)

    def _has_rows(self, box: _Box) -> bool:
        """Whether the lanes keep to the first axis. Otherwise they count through all of them."""
        extent = box.axes[0].extent if box.axes else 0
        if self._is_cpu:
            return extent >= (SHORTEST_RUN if box.unrolled else SHORTEST_RUN // 2)
        forms = [*self._writes, *(each.form for each in self._reads), *self._counted]
        is_direct = all(term.source == INNER for form in forms for term in form.terms)
        pairs = list(itertools.pairwise(box.axes))
        if pairs and is_direct and all(b.step(form) == a.step(form) * a.extent for a, b in pairs for form in forms):
            return False
        vector, along = ALIGNMENT // self._itemsize, [form for form in forms if box.axes and box.axes[0].step(form)]
        starts = (each for form in along for each in (form.at(box.origin), *(x.step(form) for x in box.axes[1:])))
        is_aligned = is_direct and extent % vector == 0 and not any(start % vector for start in starts)
        # Without vectors, a thread's invocations lie a subgroup apart, and a short row would not hold them all.
        is_whole = is_aligned or extent % (vector * SUBGROUP_SIZE) == 0
        return extent >= (SHORTEST_RUN if is_whole and box.points == 1 else _LONG_RUN)


def _edges(form: IndexMap) -> list[int]:
    terms = sorted(term[1:3] for term in form.terms if term.source == INNER)
    return [edge for unit, extent in terms for edge in (unit, unit * extent)]


def _terms(source: str, axes: Sequence[_Axis], form: IndexMap) -> Iterator[Term]:
    unit = 1
    for axis in axes:
        yield Term(source, unit, axis.extent, axis.step(form))
        unit *= axis.extent
