"""Index arithmetic: which element of an array each point of a kernel's domain needs."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

from lanewise.templates.formula import CHUNK, COLUMN, INNER, OUTER, Domain

if TYPE_CHECKING:
    from lanewise.graph.model.nodes import Node

Shape = tuple[int, ...]


class Window(NamedTuple):
    """Where the elements of one array lie in another, or in memory."""

    offset: int
    strides: Shape


class Term(NamedTuple):
    """`step * (source // unit % extent)`. The source is an axis of the domain, or a computed index."""

    source: Hashable
    unit: int
    extent: int
    step: int


class IndexMap(NamedTuple):
    """An element's position in row-major order, or in memory, as an offset plus terms."""

    offset: int = 0
    terms: frozenset[Term] = frozenset()

    @classmethod
    def of(cls, offset: int, terms: Iterable[Term]) -> IndexMap:
        """A map whose neighbouring terms are joined, so that equal forms compare equal."""
        by_source: dict[Hashable, list[Term]] = {}
        for term in sorted((each for each in terms if each.extent > 1 and each.step), key=lambda each: each[1:]):
            joined = by_source.setdefault(term.source, [])
            last = joined[-1] if joined else None
            if last and (last.unit * last.extent, last.step * last.extent) == (term.unit, term.step):
                joined[-1] = last._replace(extent=last.extent * term.extent)
            else:
                joined.append(term)
        listed = [term for joined in by_source.values() for term in joined]
        if len(distinct := frozenset(listed)) < len(listed):  # One index moves two views alike, as in `x[k:][k]`.
            return cls.of(offset, (term._replace(step=term.step * listed.count(term)) for term in distinct))
        return cls(offset, distinct)

    @classmethod
    def counting(cls, *axes: tuple[Hashable, int]) -> IndexMap:
        """The form that counts through these sources and their extents, the last fastest."""
        extents = [extent for _, extent in axes]
        return cls.of(0, (Term(source, 1, n, math.prod(extents[k + 1 :])) for k, (source, n) in enumerate(axes)))

    @property
    def span(self) -> tuple[int, int]:
        """The least and the greatest position."""
        reaches = [term.step * (term.extent - 1) for term in self.terms]
        return self.offset + sum(min(each, 0) for each in reaches), self.offset + sum(max(each, 0) for each in reaches)

    def at(self, point: int) -> int:
        """The offset at a point, for a form with a single source."""
        return self.offset + sum(point // term.unit % term.extent * term.step for term in self.terms)

    def through(self, shape: Shape, window: Window) -> IndexMap | None:
        """For a position in an array of `shape`, the position in what `window` looks at.

        None if that is no form, as when a transposed array is cut into rows of another length.
        """
        digits = _digits(shape, window.strides)
        low = [self.offset // digit.place % digit.extent for digit in digits]
        offset = window.offset + sum(start * digit.stride for start, digit in zip(low, digits, strict=True))
        high, pending, terms = list(low), list(self.terms), []
        while pending:
            term = pending.pop()
            k = max(k for k, digit in enumerate(digits) if digit.place <= abs(term.step))
            digit = digits[k]
            if term.step % digit.place:
                return None
            step = term.step // digit.place
            if abs(step) * (term.extent - 1) >= digit.extent:
                count = digit.extent // abs(step)
                if digit.extent % step or term.extent % count:
                    return None
                pending.append(Term(term.source, term.unit * count, term.extent // count, term.step * count))
                term = term._replace(extent=count)
            (low if step < 0 else high)[k] += step * (term.extent - 1)
            terms.append(term._replace(step=step * digit.stride))
        carries = min(low, default=0) < 0 or any(last >= digit.extent for last, digit in zip(high, digits, strict=True))
        return None if carries else IndexMap.of(offset, terms)


class _Digit(NamedTuple):
    place: int
    extent: int
    stride: int


def _digits(shape: Shape, strides: Shape) -> list[_Digit]:
    """The axes from the last, with neighbours joined where the strides allow."""
    digits: list[_Digit] = []
    place = 1
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent > 1 and digits and stride == digits[-1].stride * digits[-1].extent:
            digits[-1] = digits[-1]._replace(extent=digits[-1].extent * extent)
        elif extent > 1:
            digits.append(_Digit(place, extent, stride))
        place *= extent
    return digits


def memory_order(shape: Shape, layouts: Sequence[Shape]) -> list[int]:
    """The axes, outermost first, as they nest in the first of these strides that spans all of `shape`."""
    axes = list(range(len(shape)))
    long = [axis for axis in axes if shape[axis] > 1]
    for strides in layouts if len(long) > 1 else ():
        if all(strides[axis] for axis in long):
            for place, axis in zip(long, sorted(long, key=lambda axis: -abs(strides[axis])), strict=True):
                axes[place] = axis
            break
    return axes


def by_axes(shape: Shape, window: Window) -> IndexMap:
    """A window as a map whose sources are the numbers of its axes."""
    terms = (Term(axis, 1, *pair) for axis, pair in enumerate(zip(shape, window.strides, strict=True)))
    return IndexMap.of(window.offset, terms)


def composed(shape: Shape, inner: Window, between: Shape, outer: Window) -> Window | None:
    """One window for two: `inner` puts an array of `shape` in one of the shape `between`, which `outer` places."""
    form = by_axes(shape, inner).through(between, outer)
    if form is None or any(term.unit > 1 for term in form.terms):
        return None
    steps = {term.source: term.step for term in form.terms if term.extent == shape[cast(int, term.source)]}
    strides = tuple(steps.get(axis, 0) for axis in range(len(shape)))
    return Window(form.offset, strides) if len(steps) == len(form.terms) else None


class Space(NamedTuple):
    """A domain, and what its chunks are for."""

    domain: Domain
    across: bool = False
    products: tuple[Node, ...] = ()
    """The one or two that its kernel computes. Then the domain is their flat batch, their rows and their columns."""
    width: int = 1
    """How many neighbouring rows an invocation reduces together. The domain counts those as one."""
    height: int = 0
    """The same along the outer axis, where there is no inner one. The domain may then be a part of the rows."""

    @property
    def is_map(self) -> bool:
        return self.domain.columns == 1 and not self.products

    @property
    def is_chunked(self) -> bool:
        return bool(self.domain.chunk) and not self.across

    @property
    def elements(self) -> IndexMap:
        outer, columns, inner, _ = self.domain
        return self._counting((OUTER, outer), (COLUMN, columns), (INNER, inner))

    @property
    def rows(self) -> IndexMap:
        return self._counting((OUTER, self.domain.outer), (INNER, self.domain.inner))

    @property
    def chunks(self) -> IndexMap:
        outer, columns, inner, chunk = self.domain
        if self.across:
            return IndexMap.counting((CHUNK, -(-outer // chunk)), (COLUMN, columns))
        return self._counting((OUTER, outer), (CHUNK, -(-columns // chunk)), (INNER, inner))

    def _counting(self, *axes: tuple[Hashable, int]) -> IndexMap:
        def spread(term: Term) -> Term:
            return term._replace(step=term.step * self.width * (self.height or 1 if term.source == OUTER else 1))

        return IndexMap.of(0, map(spread, IndexMap.counting(*axes).terms))

    def reduces(self, shape: Shape, form: IndexMap) -> bool:
        """Whether its kernel's own rows are those of an array of this shape, whose results are wanted at `form`."""
        outer, columns, inner, _ = self.domain
        if self.height:
            return form.terms == self.rows.terms and shape[1:] == (columns, 1)
        is_own = form.terms == self.rows.terms and form.offset < self.width
        return is_own and shape == (outer, columns, inner * self.width) and not self.is_chunked
