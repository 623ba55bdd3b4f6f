"""What one tracing knows of the loops and branches that it is inside, and the values that Python asks of it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import TYPE_CHECKING, Any

from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.functions.constants import evaluated
from lanewise.graph.model.nodes import Node, ancestors, escaped_error
from lanewise.graph.primitives import scalars
from lanewise.graph.trace.traced import Traced
from lanewise.graph.trace.tracing import Tracing, current
from lanewise.ir.types import index
from lanewise.runtime.plan.builder import Assumption

if TYPE_CHECKING:
    from lanewise.numpy_api.cells import Cell

Site = tuple[str, int, int]
clock = itertools.count().__next__
"""It tells which of a cell and a scope is the older."""


class Jump(BaseException):
    """A `break`, `continue` or `return` that only some calls make. It ends the tracing of its branch."""


class Unknown(ArgumentError):
    """Python needs a value that only the kernels can give."""


@dataclass(eq=False)
class Scope:
    """An arm of a branch or the body of a loop, which is traced once for whatever runs it has."""

    start: int
    """The serial of its first node."""
    born: int = field(default_factory=clock)
    journal: dict[Cell, Any] = field(default_factory=dict)
    """What each older cell that it has changed held before."""
    counter: Node | None = None
    count: int | None = None
    """The most turns, if that is known."""
    holds: list[Callable[[int], bool]] = field(default_factory=list)
    """For a value of the counter, whether what was taken from its first value is still so."""

    def undo(self) -> dict[Cell, Any]:
        """Put back the states that the cells had before this scope, and give the ones that it had left."""
        found = {cell: cell.state for cell in self.journal}
        for cell, state in self.journal.items():
            cell.state = state
        self.journal.clear()
        return found


@contextlib.contextmanager
def supposing(states: Mapping[Cell, Any]) -> Iterator[None]:
    """Meanwhile these cells have these states."""
    now = {cell: cell.state for cell in states}
    for cell, state in states.items():
        cell.state = state
    try:
        yield
    finally:
        for cell, state in now.items():
            cell.state = state


class Context:
    def __init__(self, tracing: Tracing) -> None:
        self.tracing, self.graph = tracing, tracing.graph
        self.is_users = False
        """Whether the function is a user's, and not one operation on a `lw.Array`."""
        self.scopes: list[Scope] = []
        self.written: dict[Cell, int] = {}
        """When each cell was last changed."""
        self.effect: Traced | None = None
        self.real_work = 0
        """How many elements NumPy itself has computed."""
        self.lost: dict[int, tuple[Any, str, str]] = {}
        """The variables that a loop or a branch has left without a value: each one's cell, its name and the reason."""
        self.copies: list[tuple[Any, Any]] = []
        """The lists and dicts that stand for one of several, and so must keep these contents."""
        self.chosen: list[Any] = []
        """Those of them that are no object of the plain function's."""
        self.outermost: CodeType | None = None
        """The code of the fused function itself, until it starts."""
        self.labels: dict[str, int] = {}
        """The strings that loops and branches choose among, each with its number."""
        self.listings: list[Cell] = []
        """Their rivals hold them only weakly."""
        self.unrolls_all = self.has_rolled = False
        """Of the loops that need not share a trace."""
        self.unrolled: set[Site] = set()
        self.idle: set[Site] = set()
        """The loops that have had nothing to trace."""
        self.decided: set[Site] = set()
        """The branches on a counter that are decided for stretches of turns."""

    @property
    def token(self) -> Traced:
        """What the next effect comes after."""
        return primitives.literal(self.graph, 0, index) if self.effect is None else self.effect

    def is_older(self, cell: Cell) -> bool:
        return bool(self.scopes) and cell.born < self.scopes[-1].born

    def note_change(self, cell: Cell) -> None:
        self.written[cell] = clock()
        if self.is_older(cell):
            self.scopes[-1].journal.setdefault(cell, cell.state)

    def kinds_of_sources(self, node: Node) -> set[str]:
        """Whether a scalar comes from the call's "argument"s, from "counter"s or from "other" values."""
        counters, given = {scope.counter for scope in self.scopes}, self._given()
        return {"counter" if x in counters else "argument" if x in given else "other" for x in scalars.sources_of(node)}

    def _given(self) -> dict[Node, int]:
        parameters = self.tracing.trace.parameters.items() if self.tracing.is_real else ()
        return {node: number for number, node in parameters if node.is_scalar}

    def value_of(self, x: Traced) -> Any:
        """Its Python number, or its NumPy array. The trace then serves only the calls and turns that have the same."""
        if x.node.is_scalar and "other" not in self.kinds_of_sources(x.node):
            return scalars.decode(self._assumed(x.node), x.dtype)
        needed = ancestors([x.node], lambda node: node.kind.operands(node))
        leaves, given = [node for node in needed if node.op in ("input", "argument")], self._given()
        if not given.keys() >= {*leaves} or any(getattr(node.attr, "is_effect", False) for node in needed):
            raise Unknown(
                f"Python needs the value of {x!r} here, which is not known until the kernels run.",
                "keep it in the arrays' arithmetic, or return it. A size must come from shapes and integer arguments.",
            )
        known = {x: self.graph.node("literal", (), (), x.dtype, self._assumed(x), is_scalar=True) for x in leaves}
        value = evaluated(x, known)
        return value.item() if x.node.is_scalar else value

    def taken(self, x: Traced, by: str) -> Any:
        """`value_of`, for what may compute with it. A test, a count or a text would have no gradient anyway."""
        value = self.value_of(x)
        if x.dtype.is_inexact:
            self.graph.taken.setdefault(x.node, by)
        return value

    def _assumed(self, node: Node) -> int:
        sources, given, evaluate = scalars.sources_of(node), self._given(), scalars.evaluator(node)
        bits: dict[Node, Any] = {x: self.tracing.arguments.values[given[x]] if x in given else 0 for x in sources}
        found, loops = evaluate(bits), [scope for scope in self.scopes if scope.counter in bits]
        if sources and not loops:

            def holds(*words: int) -> bool:
                return _gives(evaluate, dict(zip(sources, words, strict=True)), found)

            self.tracing.trace.assumptions.append(Assumption(tuple(given[x] for x in sources), holds))
        elif loops:
            counter = next(each for each in sources if each is loops[0].counter)
            if loops[1:] or loops[0].count is None or not _gives(evaluate, bits | {counter: 1}, found):
                raise Unknown("Python needs the counter itself, as for a shape or a slice that changes with it.", "")
            for each in given.keys() & sources:
                self._assumed(each)
            loops[0].holds.append(lambda turn: _gives(evaluate, bits | {counter: turn}, found))
        return found

    def may_be_negative(self, node: Node) -> bool:
        """Whether an integer may be negative. Where the counters do not tell, its form does, as in `-n` or `1 - n`."""
        if (span := self.span_of(node)) is not None:
            return span[0] < 0
        return all(factor < 0 for factor in scalars.affine(node).terms.values())

    def span_of(self, node: Node) -> tuple[int, int] | None:
        """The least and the greatest value of an integer, if the counters tell."""
        counts, (low, terms) = {scope.counter: scope.count for scope in self.scopes}, scalars.affine(node)
        if not all(counts.get(each) for each in terms):
            return None
        reaches = [factor * ((counts[each] or 1) - 1) for each, factor in terms.items()]
        return low + sum(min(each, 0) for each in reaches), low + sum(max(each, 0) for each in reaches)


def _gives(evaluate: Callable[[Any], int], bits: dict[Node, int], expected: int) -> bool:
    try:
        return evaluate(bits) == expected
    except (ArithmeticError, LookupError, ValueError):
        return False


def context() -> Context:
    if (tracing := current.tracing) is None:
        raise escaped_error()
    if tracing.control is None:
        tracing.control = Context(tracing)
    return tracing.control  # type: ignore[no-any-return]
