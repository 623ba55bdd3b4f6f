"""Formulas for the sizes of a call's results, found by tracing it with other values for its symbols.

A trace needs numbers. So each symbol is moved in turn, and a size is taken for a staircase of it, which `n + 1`,
`2 * n` and `n // 2` all are. Where that stops being right, the symbol gets a bound. A formula is still a guess between
the values that were tried, so each run checks its results against it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_STEPS = 1, 2, 4, 8
"""A function may take only even sizes, or the like."""
_FEWEST_MOVES, _MOST_FACTORS = 8, 4
_FAR, _FAR_IF_COSTLY = 1024, 256


class Probe(NamedTuple):
    form: Hashable
    """All about the results but their sizes."""
    sizes: Sequence[int]
    cost: Hashable
    """If it changes, a trace takes time or memory that grows with the sizes."""


class Symbol(NamedTuple):
    value: int
    is_size: bool
    """Otherwise it is an integer argument."""


class Stairs(NamedTuple):
    """A size changes after `first` moves, and then after every `width` more."""

    first: int
    width: int

    def climbed(self, moves: int) -> int:
        return (moves + self.width - self.first) // self.width


@dataclass(eq=False)
class Variable:
    """Some symbols that move together, by `step` at a time. A bound is a number of moves."""

    symbols: Sequence[int]
    step: int
    stairs: dict[int, Stairs] = field(default_factory=dict)
    """For each size that depends on it."""
    least: int | None = None
    most: int | None = None
    tried: int | None = None
    """How far it was tried, if a size is no plain multiple of it, and so may well stop following it further on."""
    broken: set[int] = field(default_factory=set)
    """The sizes that go wrong beyond its bounds."""


Terms = dict[tuple[Variable, ...], int]
"""The change of a size: for each set of variables, the factor of the product of the stairs that they have climbed."""


class Formulas:
    """`trace` takes a value for each symbol, and gives None if the function refuses them."""

    def __init__(self, symbols: Sequence[Symbol], found: Probe, trace: Callable[[Sequence[int]], Probe | None]):
        self._symbols, self._found, self._trace = symbols, found, trace
        self._known: dict[tuple[int, ...], Probe | None] = {tuple(each.value for each in symbols): found}
        self.variables: list[Variable] = []
        """A symbol that is in none of them is fixed."""
        for variable in self._movable():
            # Two bounds on one size, as on `min(n, m)`, say nothing about moving both.
            if self._fit(variable) and not any(variable.broken & other.broken for other in self.variables):
                self.variables.append(variable)
        while wrong := self._wrong_together():
            self.variables = [each for each in self.variables if each not in wrong]

    def size(self, k: int, values: Sequence[Any]) -> Any:
        """For these values of the symbols, which may be symbolic."""
        total: dict[tuple[Variable, ...], int] = {(): self._found.sizes[k]}
        levels, starts = {}, {}
        for variable in (each for each in self.variables if k in each.stairs):
            (first, width), symbol = variable.stairs[k], variable.symbols[0]
            run, value = width * variable.step, self._symbols[symbol].value
            shift = (-value - first * variable.step) % run
            levels[variable] = (
                values[symbol] if run == 1 else (values[symbol] + shift if shift else values[symbol]) // run
            )
            starts[variable] = (value + shift) // run
        for factors, factor in (self._terms(k) or {}).items():
            for kept in _subsets(factors):
                total[kept] = total.get(kept, 0) + factor * math.prod(-starts[x] for x in factors if x not in kept)
        size: Any = total.pop(())
        for factors, factor in total.items():
            size = size + math.prod((levels[each] for each in factors), start=factor) if factor else size
        return size

    def _at(self, moves: Mapping[Variable, int]) -> Probe | None:
        changes = {k: count * variable.step for variable, count in moves.items() for k in variable.symbols}
        values = tuple(each.value + changes.get(k, 0) for k, each in enumerate(self._symbols))
        if values not in self._known:
            self._known[values] = self._trace(values)
        return self._known[values]

    def _sizes(self, moves: Mapping[Variable, int]) -> Sequence[int] | None:
        probe = self._at(moves)
        return probe.sizes if probe is not None and probe.form == self._found.form else None

    def _movable(self) -> list[Variable]:
        """Each symbol alone if the function allows it, or else with its equals, or with those of one other value."""
        found: list[Variable] = []
        left = [k for k, each in enumerate(self._symbols) if each.value >= 0]
        for step in _STEPS:
            values = dict.fromkeys(self._symbols[k].value for k in left)
            for choice in [*left, *((value,) for value in values), *itertools.combinations(values, 2)]:
                group = [
                    k for k in left if (self._symbols[k].value in choice if isinstance(choice, tuple) else k == choice)
                ]
                if group and self._at({(variable := Variable(group, step)): 1}) is not None:
                    found.append(variable)
                    left = [k for k in left if k not in group]
        return found

    def _fit(self, variable: Variable) -> bool:
        symbols, step = [self._symbols[k] for k in variable.symbols], variable.step
        # An integer that can move only a little is an axis or a choice.
        if not all(each.is_size for each in symbols) and self._at({variable: _FEWEST_MOVES}) is None:
            return False
        value = symbols[0].value
        near = max((value + 3) // step, 3)
        probes = [self._at({variable: moves}) for moves in (1, 2, near)]
        is_costly = any(each is not None and each.cost != self._found.cost for each in probes)
        is_plain = all(
            self._is_multiple(variable, each, moves) for each, moves in zip(probes, (1, 2, near), strict=True)
        )
        if is_plain:
            far = near if is_costly else max(near, (_FAR - value) // step)
        else:
            far = max(near, (max(4 * value, _FAR_IF_COSTLY if is_costly else _FAR) - value) // step)
        marks = [1, 2, near, far]
        for k in range(len(self._found.sizes)):
            if (stairs := self._stairs(variable, k, marks)) is not None:
                variable.stairs[k] = stairs
        variable.most = self._bound(variable, marks, 1)
        lowest = min((each.value - 2 * each.is_size) // step for each in symbols)
        variable.least = self._bound(variable, [lowest], -1) if lowest > 0 else None
        if not is_plain and variable.most is None and self._at({variable: far}) is not None:
            variable.tried = far
        return variable.most is None or variable.most >= _FEWEST_MOVES

    def _is_multiple(self, variable: Variable, probe: Probe | None, moves: int) -> bool:
        old = self._symbols[variable.symbols[0]].value
        new, pairs = old + moves * variable.step, zip(self._found.sizes, probe.sizes if probe else (), strict=False)
        return all(a == b or a * new == b * old for a, b in pairs)

    def _stairs(self, variable: Variable, k: int, marks: Sequence[int]) -> Stairs | None:
        def size(moves: int) -> int | None:
            return None if (sizes := self._sizes({variable: moves})) is None else sizes[k]

        if (limit := next((moves for moves in marks if size(moves) not in (None, size(0))), None)) is None:
            return None
        first = _first(lambda moves: size(moves) != size(0), limit)
        if first is None or size(first) is None:
            return None
        width = _first(lambda moves: size(first + moves) != size(first), max(marks[-1] - first, 1))
        return None if width is None or first > width or size(first + width) is None else Stairs(first, width)

    def _wrong(self, moves: Mapping[Variable, int]) -> set[int]:
        """The sizes that the formulas miss. All of them, and -1, if the function does something else."""
        if (sizes := self._sizes(moves)) is None:
            return {-1, *range(len(self._found.sizes))}
        wrong = set()
        for k, size in enumerate(sizes):
            terms = self._terms(k, list(moves))
            change = (n * math.prod(x.stairs[k].climbed(moves[x]) for x in xs) for xs, n in (terms or {}).items())
            if terms is None or size != self._found.sizes[k] + sum(change):
                wrong.add(k)
        return wrong

    def _bound(self, variable: Variable, marks: Sequence[int], sign: int) -> int | None:
        """The last move at which the formulas hold. None is needed where the function raises from there on."""
        limit = next((moves for moves in marks if self._wrong({variable: sign * moves})), None)
        if limit is None or (first := _first(lambda n: bool(self._wrong({variable: sign * n})), limit)) is None:
            return None
        beyond = [sign * moves for moves in (first, *marks) if moves >= first]
        if not (wrong := [self._wrong({variable: x}) for x in beyond if self._at({variable: x}) is not None]):
            return None
        variable.broken.update(*wrong)
        return sign * (first - 1) if any(wrong) else None

    def _terms(self, k: int, variables: Sequence[Variable] | None = None) -> Terms | None:
        moving = tuple(each for each in (self.variables if variables is None else variables) if k in each.stairs)
        terms: Terms = {}
        for factors in _subsets(moving)[1:]:
            sizes = self._sizes({x: x.stairs[k].first for x in factors}) if len(moving) <= _MOST_FACTORS else None
            if sizes is None:
                return None
            terms[factors] = sizes[k] - self._found.sizes[k] - sum(terms[part] for part in _subsets(factors)[1:-1])
        return terms

    def _wrong_together(self) -> list[Variable]:
        """The variables to fix, if the formulas fail when all move at once."""
        wrong = {k for k in range(len(self._found.sizes)) if self._terms(k) is None}
        for start in (1, 2) if len(self.variables) > 1 else ():
            moves = {each: start + n * start % (_FEWEST_MOVES - start) for n, each in enumerate(self.variables)}
            wrong |= self._wrong(moves) if self._at(moves) is not None else set()
        return ([each for each in self.variables if wrong & {*each.stairs}] or self.variables)[-1:] if wrong else []


def _subsets(items: tuple[Variable, ...]) -> list[tuple[Variable, ...]]:
    """Every subset of the items, from the smallest to the largest."""
    return [each for count in range(len(items) + 1) for each in itertools.combinations(items, count)]


def _first(holds: Callable[[int], bool], limit: int) -> int | None:
    """The least number from 1 to `limit` for which it holds, if it goes on holding for as many again."""
    low, high = 0, 1
    while not holds(high):
        if high >= limit:
            return None
        low, high = high, min(2 * high, limit)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
