"""The loop that the fuzzers share: draw recipes, and shrink the first that fails."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Generic, NamedTuple, Protocol, TypeVar

from lanewise.testing.fuzz.cases import NOTHING, Recipe
from lanewise.testing.fuzz.dialects import Dialect


class Subject(Protocol):
    """What a recipe stands for. Its `str` shows all of it."""

    @property
    def size(self) -> int: ...

    @property
    def features(self) -> frozenset[str]: ...


S = TypeVar("S", bound=Subject)
Listener = Callable[[Recipe], None]


def _ignore(recipe: Recipe) -> None:
    pass


class Finding(NamedTuple):
    recipe: Recipe
    case: Subject
    problem: str

    def __str__(self) -> str:
        return f"{self.problem}\n\n{self.case}\n\nrecipe {self.recipe}"


@dataclass
class Outcome:
    programs: dict[bytes, int] = field(default_factory=dict)
    """A digest of each distinct case, with its size. Shrinking adds none."""
    mix: Counter[str] = field(default_factory=Counter)
    """How many of the cases have each feature."""
    finding: Finding | None = None


@dataclass(frozen=True)
class Fuzzer(Generic[S]):
    build: Callable[[Recipe, Dialect], S]
    disagreement: Callable[[S, Sequence[str], set[str]], str | None]
    lengths: tuple[int, ...]
    """The numbers of steps that a recipe may have."""

    def search(
        self, count: int, seed: int | str, backends: Sequence[str], shrinks: int = 300, announce: Listener = _ignore
    ) -> Outcome:
        """Run `count` distinct cases, or stop at one that fails and try up to `shrinks` simpler ones.

        `announce` hears of each recipe before it runs, in case it never returns.
        """
        outcome, rng, dialect = Outcome(), Random(seed), Dialect.of(backends)
        while len(outcome.programs) < count and outcome.finding is None:
            recipe = Recipe.draw(rng, rng.choice(self.lengths))
            announce(recipe)
            case = self.build(recipe, dialect)
            features = set(case.features)
            if problem := self.disagreement(case, backends, features):
                outcome.finding = self._shrunk(Finding(recipe, case, problem), backends, shrinks, announce)
            outcome.programs[hashlib.sha256(str(case).encode()).digest()] = case.size
            outcome.mix.update(features)
        return outcome

    def _shrunk(self, finding: Finding, backends: Sequence[str], shrinks: int, announce: Listener) -> Finding:
        """Blank each step in turn, round after round, until none can go."""
        dialect, last_round = Dialect.of(backends), None
        while finding.recipe != last_round:
            last_round = finding.recipe
            for k in [k for k, step in enumerate(last_round.steps) if step != NOTHING][:shrinks]:
                shrinks -= 1
                recipe = finding.recipe.without(k)
                announce(recipe)
                case = self.build(recipe, dialect)
                if problem := self.disagreement(case, backends, set()):
                    finding = Finding(recipe, case, problem)
        return finding
