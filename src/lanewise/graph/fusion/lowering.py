"""A nest as a `Formula`, and what each of its slots is bound to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator, Hashable, Sequence
from typing import Any, NamedTuple

from lanewise.analysis.facts import ALIGNMENT
from lanewise.backends.interface import Traits
from lanewise.backends.layout import reach
from lanewise.errors import InternalError, Site
from lanewise.graph.fusion.complex_storage import RealAccesses
from lanewise.graph.fusion.demand import Read
from lanewise.graph.fusion.families import NEAR, Family, families
from lanewise.graph.fusion.nests import Nest
from lanewise.graph.fusion.storage import Storage
from lanewise.graph.model.index_maps import IndexMap, Term
from lanewise.graph.model.nodes import Element, Node
from lanewise.graph.primitives.complexes import part_on_host
from lanewise.ir import DType
from lanewise.ir.types import i32, index, u32
from lanewise.templates.formula import (
    CHUNK,
    COLUMN,
    INNER,
    NARROW_SIZES,
    OUTER,
    Across,
    Formula,
    Slot,
    Step,
    Write,
)
from lanewise.templates.schedule import SHORTEST_RUN

_RANKS: dict[Hashable, int] = {OUTER: 0, CHUNK: 1, COLUMN: 3, INNER: 4}
_COMPUTED_RANK = 2
_COMPILED_IN = (2, 4)

Emission = Generator[Element, Any, Any]
"""It asks for the step of each value that it needs, and gets a pair of steps for a complex one.

This stands in for recursion, which a long chain would exhaust.
"""


class Footprint(NamedTuple):
    """The part of a storage that a slot sees. It has an axis for each term of the form, and those of its family."""

    storage: Storage
    form: IndexMap
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    written: bool
    family: Family

    def row_width(self, points: int) -> int:
        """If it is dense, with a row for each point of a flat map, the length of those. Otherwise 0."""
        terms, width = [term[:3] for term in self.form.terms], self.family.width
        return width if terms == [(INNER, 1, points)] and self.strides == (width, 1) else 0

    @property
    def columns_are_neighbours(self) -> bool:
        """Whether the last axis is the whole of the columns, with a stride of 1."""
        along = [term for term in self.form.terms if term.source == COLUMN]
        is_last = along == _in_order(self.form)[-1:] and self.family == Family(self.form.offset)
        return is_last and [(term.unit, term.step) for term in along] == [(1, 1)]


Binding = Footprint | Node | int
"""An array, a scalar node, or a number that the shapes decide."""


class Lowering:
    def __init__(self, nest: Nest, name: str, site: Site, scalar_names: Sequence[str], traits: Traits) -> None:
        self._demand = nest.demand()
        self._uses, self._scalar_names = self._demand.uses, scalar_names
        self._products, self._turns = nest.space.products, nest.turns
        self._is_cpu = traits.serial_workgroups
        self._as_reals = RealAccesses()
        self._families = _families(nest, [use for use in self._uses.values() if isinstance(use, Read)], self._as_reals)
        self._steps: dict[Step, int] = {}
        self._values: dict[Element, Any] = {}
        self._slots: dict[Hashable, tuple[Slot, Binding]] = {}
        self._turned: list[int] = []
        outer, columns, inner, chunk = nest.space.domain
        chunks = -(-(outer if nest.space.across else columns) // (chunk or 1))
        self._ranges: dict[Hashable, int] = {OUTER: outer, COLUMN: columns, INNER: inner, CHUNK: chunks}
        writes, across = [], []
        for target, form in sorted(nest.roots, key=lambda item: item[0].number):
            node, want = target.node, Element(target.node, form)
            maker = node.args[0] if node.op == "result" else node
            if nest.space.across and maker.op == "partial":
                [write] = self._run(self._write(target, form, Element(maker.args[0], nest.space.elements)))
                across.append(Across(maker.attr.reducer, write))
            else:
                writes += self._run(self._write(target, form, want))
        # In the order of the call's arguments, so that a printed program reads naturally.
        keys = sorted(self._slots, key=lambda key: _place(self._slots[key][1]))
        numbers = {key: k for k, key in enumerate(keys)}
        steps = [s._replace(attr=numbers[s.attr]) if s.op in ("uniform", "size", "read") else s for s in self._steps]
        self.formula = Formula(
            name,
            site,
            _with_distinct_names([self._slots[key][0] for key in keys]),
            tuple(steps),
            tuple(write._replace(slot=numbers[write.slot]) for write in writes),
            tuple(Across(reducer, write._replace(slot=numbers[write.slot])) for reducer, write in across),
        )
        self.bindings = [self._slots[key][1] for key in keys]
        computed = {element.node for element, use in self._uses.items() if not isinstance(use, Read)}
        self.nodes = sorted(computed, key=lambda node: node.serial)
        self.turned = tuple(self._turned)
        """The reads that go against the grain of memory."""

    def _run(self, emission: Emission) -> Any:
        stack: list[tuple[Element | None, Emission]] = [(None, emission)]
        answer: Any = None
        while stack:
            want, current = stack[-1]
            try:
                asked = current.send(answer)
            except StopIteration as finished:
                answer = finished.value
                stack.pop()
                if want is not None:
                    self._values[want] = answer
                continue
            if (answer := self._values.get(asked)) is None:
                stack.append((asked, self._value(asked)))
        return answer

    def _step(
        self, op: str, *args: int, dtype: DType | None = index, attr: Any = None, node: Node | None = None
    ) -> int:
        step = Step(op, args, dtype, attr, node.regions if node else ())
        return self._steps.setdefault(step, len(self._steps))

    def _value(self, want: Element) -> Emission:
        if (node := want.node).is_scalar and node.type.is_complex:
            return tuple(self._uniform(part_on_host(node, k)) for k in range(2))
        if node.is_scalar:
            return self._uniform(node)
        if isinstance(use := self._uses[want], Read):
            return (yield from self._read(use))
        if node.op == "product":
            return self._step("given", dtype=node.dtype, attr=self._products.index(node), node=node)
        if node.op == "iota":
            return (yield from self._position(want.form, node.type))
        if node.op in ("view", "moved", "take", "join"):
            return (yield use[0])
        args = []
        for operand in use:
            args.append((yield operand))
        if node.op in ("complex", "part"):
            return tuple(args) if node.op == "complex" else args[0][node.attr]
        if node.op == "reduce" and len(args) > len(node.args):
            count = len(node.args)
            return self._in_a_tree(node, [args[first : first + count] for first in range(0, len(args), count)])
        op, attr = ("reduce", node.attr.reducer) if node.op == "partial" else (node.op, node.attr)
        return self._step(op, *args, dtype=node.dtype, attr=attr, node=node)

    def _uniform(self, node: Node) -> int:
        is_named = node.op == "argument" and node.attr < len(self._scalar_names)
        self._slots[node] = Slot(self._scalar_names[node.attr] if is_named else "scalar", node.type), node
        return self._step("uniform", dtype=node.dtype, attr=node)

    def _in_a_tree(self, reduction: Node, columns: list[list[int]]) -> int:
        """The tuple that two or more columns combine to."""
        combine, half, operands = reduction.attr.combine, (len(columns) + 1) // 2, []
        for part in (columns[:half], columns[half:]):
            if len(part) > 1:
                both = self._in_a_tree(reduction, part)
                part = [
                    [self._step("result", both, dtype=t, attr=k, node=reduction) for k, t in enumerate(combine.dtypes)]
                ]
            operands += part[0]
        return self._step("apply", *operands, dtype=None, attr=combine, node=reduction)

    def _read(self, read: Read) -> Emission:
        steps = []
        for storage, form in self._as_reals(*read):
            key, indices = yield from self._access(storage, form, written=False)
            steps.append(step := self._step("read", *indices, dtype=storage.node.dtype, attr=key))
            if self._turns and _is_turned(read.form) and step not in self._turned:
                self._turned.append(step)
        return tuple(steps) if len(steps) > 1 else step

    def _write(self, target: Storage, position: IndexMap, want: Element) -> Emission:
        value, form = (yield want), target.form(position)
        assert form is not None
        writes = []
        for access, step in zip(self._as_reals(target, form), value if type(value) is tuple else [value], strict=True):
            key, indices = yield from self._access(*access, written=True)
            writes.append(Write(key, tuple(indices), step))
        return writes

    def _access(self, storage: Storage, form: IndexMap, written: bool) -> Emission:
        terms, indices = _in_order(form), []
        for term in terms:
            indices.append((yield from self._digit(term)))
        shape, strides = [term.extent for term in terms], [term.step for term in terms]
        family = self._families[storage, form, written]
        cluster, near = family.place_of(form.offset)
        # A row that is no single access may be staged, which takes it as an axis.
        is_row = terms == [Term(INNER, 1, self._ranges[INNER], family.width)] and not self._is_cpu
        is_row = is_row and ALIGNMENT % (family.width * storage.node.type.itemsize) > 0
        if terms and (strides[-1] == 1 or (0 < strides[-1] <= NEAR and not (is_row or self._products))):
            # A short stride is compiled in, as part of the index.
            if strides[-1] > 1:
                indices[-1] = self._step("operation", indices[-1], self._step("constant", attr=strides[-1]), attr="mul")
            if near:
                indices[-1] = self._step("operation", indices[-1], self._step("constant", attr=near), attr="add")
            shape[-1], strides[-1] = (shape[-1] - 1) * strides[-1] + family.width, 1
        elif family.width > 1:
            shape, strides, indices = (
                [*shape, family.width],
                [*strides, 1],
                [*indices, self._step("constant", attr=near)],
            )
        if family.clusters > 1:
            shape, strides = [family.clusters, *shape], [family.pitch, *strides]
            indices = [self._step("constant", attr=cluster), *indices]
        key = storage, form._replace(offset=family.first), written
        if key not in self._slots:
            region = Footprint(*key[:2], tuple(shape), tuple(strides), written, family)
            self._slots[key] = Slot(storage.label, storage.node.type, len(shape), written), _checked(region)
        return key, indices

    def _digit(self, term: Term) -> Emission:
        if isinstance(term.source, Element):
            step, bound = self._step("operation", (yield term.source), attr="cast"), self._extent_taken(term.source)
        else:
            step, bound = self._step("position", attr=term.source), self._ranges[term.source]
        # A CPU divides once for a whole run of lanes, if the quotient is the same for all.
        is_slow = not self._is_cpu or (
            term.source == INNER and 1 < (term.unit if term.unit > 1 else term.extent) < SHORTEST_RUN
        )
        by_products = is_slow and not self._products and bound <= NARROW_SIZES
        quotient = self._by_product if by_products else self._by_division
        digit = quotient(step, term.unit) if term.unit > 1 else step
        if term.unit * term.extent >= bound:
            return digit
        if not by_products:
            return self._step("operation", digit, self._size(term.extent), attr="mod")
        above = self._step("operation", quotient(step, term.unit * term.extent), self._size(term.extent), attr="mul")
        return self._step("operation", digit, above, attr="sub")

    def _by_division(self, position: int, divisor: int) -> int:
        return self._step("operation", position, self._size(divisor), attr="floor_div")

    def _by_product(self, position: int, divisor: int) -> int:
        """With the divisor's reciprocal, rounded up to 32 bits. That is exact for a position under 2**31."""
        if divisor in _COMPILED_IN:
            return self._by_division(position, divisor)
        shift, numbers = (divisor - 1).bit_length() - 1, []
        for name, number in (("reciprocal", -(-(1 << 32 + shift) // divisor)), ("shift", shift)):
            self._slots[name, divisor] = Slot(name, u32), number
            numbers.append(self._step("uniform", dtype=u32, attr=(name, divisor)))
        narrow = self._step("operation", position, dtype=u32, attr="cast")
        high = self._step("operation", narrow, numbers[0], dtype=u32, attr="mul_high")
        # The mask changes nothing. It spares the test for a shift past the width.
        count = self._step(
            "operation", numbers[1], self._step("constant", dtype=u32, attr=31), dtype=u32, attr="bit_and"
        )
        return self._step("operation", self._step("operation", high, count, dtype=u32, attr="shr"), attr="cast")

    def _extent_taken(self, indices: Element) -> int:
        """The size of the longest axis that these computed indices select from."""
        if indices.node.is_scalar:
            terms = (term for _, form, _ in self._families for term in form.terms if term.source == indices)
            return max([*self._demand.limits_of(indices), *(term.unit * term.extent for term in terms)])
        takes = (want.node for want, use in self._uses.items() if want.node.op == "take" and use[1] == indices)
        return int(max(node.args[0].shape[node.attr] for node in takes))

    def _size(self, size: int) -> int:
        """A divisor is passed at run time, so that other shapes share the code. Pairs and quads get their own."""
        if size in _COMPILED_IN:
            return self._step("constant", attr=size)
        key = "size", size
        self._slots[key] = Slot("size", i32 if size <= NARROW_SIZES else index), size
        return self._step("size", attr=key)

    def _position(self, form: IndexMap, dtype: DType) -> Emission:
        total = self._number(form.offset)
        for term in _in_order(form):
            part = self._step("operation", (yield from self._digit(term)), self._number(term.step), attr="mul")
            total = self._step("operation", total, part, attr="add")
        return self._step("operation", total, dtype=dtype, attr="cast")

    def _number(self, number: int) -> int:
        if abs(number) <= 1:
            return self._step("constant", attr=number)
        key = "number", number
        self._slots[key] = Slot("step", index), number % 2**64
        return self._step("uniform", attr=key)


def _families(
    nest: Nest, reads: Sequence[Read], as_reals: RealAccesses
) -> dict[tuple[Storage, IndexMap, bool], Family]:
    """A product's tiles are loaded and stored whole, so there each access is on its own."""
    writes = [(target, target.form(form) or form) for target, form in nest.roots]
    offsets: dict[Any, set[int]] = defaultdict(set)
    for accesses, written in ((reads, False), (writes, True)):
        for storage, form in (each for access in accesses for each in as_reals(*access)):
            offsets[storage, form.terms, written, form.offset if nest.space.products else None].add(form.offset)
    return {
        (storage, IndexMap(offset, terms), written): family
        for (storage, terms, written, _), alike in offsets.items()
        for offset, family in families(alike).items()
    }


def _is_turned(form: IndexMap) -> bool:
    nearest = {term.source: abs(term.step) for term in form.terms if term.unit == 1}
    return nearest.get(OUTER) == 1 and nearest.get(INNER, 0) > 1


def _checked(region: Footprint) -> Footprint:
    """Kernels test no bounds, and the debug backend sees the region alone."""
    storage = region.storage.whole if region.storage.shifts and region.storage.whole else region.storage
    low, high = reach(region.shape, region.strides)
    least, most = reach(storage.node.shape, storage.strides)
    start = region.form.offset - storage.offset
    if not (storage.node.size and least <= start + low and start + high <= most):
        raise InternalError(f"A fused kernel would reach outside `{storage.name}`, with {region.form}.")
    return region


def _in_order(form: IndexMap) -> list[Term]:
    """The term that neighbouring invocations differ in comes last, where a launch looks for a stride of 1."""

    def key(term: Term) -> tuple[int, ...]:
        serial = term.source.node.serial if isinstance(term.source, Element) else 0
        return _RANKS.get(term.source, _COMPUTED_RANK), serial, -term.unit, term.step, term.extent

    return sorted(form.terms, key=key)


def _place(binding: Binding) -> tuple[int, int]:
    if isinstance(binding, Footprint):
        return 0, binding.storage.number
    return (0, binding.attr) if isinstance(binding, Node) and binding.op == "argument" else (1, 0)


def _with_distinct_names(slots: list[Slot]) -> tuple[Slot, ...]:
    taken: dict[str, Slot] = {}
    counts: dict[str, int] = {}
    for slot in slots:
        name = slot.name
        while name in taken:
            counts[slot.name] = counts.get(slot.name, 1) + 1
            name = f"{slot.name}_{counts[slot.name]}"
        taken[name] = slot._replace(name=name)
    return tuple(taken.values())
