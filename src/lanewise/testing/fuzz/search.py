"""Hypothesis draws recipes, and shrinks the first that fails."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from lanewise.ir import walk
from lanewise.ir.text import dumps
from lanewise.testing.fuzz.cases import NOTHING, SEED_BYTES, Case, Recipe
from lanewise.testing.fuzz.dialects import Dialect
from lanewise.testing.fuzz.execution import disagreement
from lanewise.testing.fuzz.generator import build

_LENGTHS = (8, 10, 12, 16, 24)


class Finding(NamedTuple):
    recipe: Recipe
    case: Case
    problem: str

    def __str__(self) -> str:
        return f"{self.problem}\n\n{self.case}\n\nrecipe {self.recipe}"


@dataclass
class Outcome:
    programs: dict[bytes, int] = field(default_factory=dict)
    """A digest of each distinct program's text, with its number of instructions. Shrinking adds none."""
    mix: Counter[str] = field(default_factory=Counter)
    """How many of the programs have each feature."""
    finding: Finding | None = None


def size_of(case: Case) -> int:
    return sum(1 for _ in walk(case.program.body))


def search(count: int, seed: int | str, backends: Sequence[str], shrinks: int = 300) -> Outcome:
    """Run `count` distinct programs, or stop at one that fails and try up to `shrinks` simpler ones."""
    import hypothesis  # Not a dependency of the package.
    from hypothesis import strategies as st

    seeds = st.binary(min_size=SEED_BYTES, max_size=SEED_BYTES)
    steps = st.sampled_from(_LENGTHS).flatmap(lambda length: st.tuples(*[seeds] * length))
    recipes = st.builds(Recipe, seeds, steps)
    settings = hypothesis.settings(
        max_examples=20 * count + 20,
        database=None,
        deadline=None,
        derandomize=False,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
    )
    trials, rng = _Trials(count, backends, shrinks), Random(seed)
    with suppress(_Enough):
        while trials.outcome.finding is None:
            with suppress(hypothesis.errors.NoSuchExample):
                hypothesis.find(recipes, trials.fails, settings=settings, random=rng)
    return trials.outcome


class _Enough(BaseException):
    """Ends a search from inside. Hypothesis would take an `Exception` for a failure."""


class _Trials:
    def __init__(self, count: int, backends: Sequence[str], shrinks: int) -> None:
        self.outcome = Outcome()
        self._count, self._backends, self._shrinks = count, backends, shrinks
        self._dialect = Dialect.of(backends)
        self._launches = {NOTHING}
        self._verdicts: dict[Recipe, bool] = {}

    def fails(self, recipe: Recipe) -> bool:
        if recipe not in self._verdicts:
            finding = self.outcome.finding
            self._verdicts[recipe] = self._explore(recipe) if finding is None else self._shrink(recipe, finding)
        return self._verdicts[recipe]

    def _explore(self, recipe: Recipe) -> bool:
        outcome = self.outcome
        if len(outcome.programs) >= self._count:
            raise _Enough
        # Hypothesis favours examples full of zeros, and near copies of earlier ones. Neither is worth a compile.
        if NOTHING in recipe.steps or recipe.launch in self._launches:
            return False
        self._launches.add(recipe.launch)
        case = build(recipe, self._dialect)
        features = set(case.features)
        problem = disagreement(case, self._backends, features)
        outcome.programs[hashlib.sha256(dumps(case.program).encode()).digest()] = size_of(case)
        outcome.mix.update(features)
        if problem:
            outcome.finding = Finding(recipe, case, problem)
        return problem is not None

    def _shrink(self, recipe: Recipe, finding: Finding) -> bool:
        # A lower seed is another program, not a simpler one, so only dropping steps is worth a compile.
        if recipe.launch != finding.recipe.launch or not {*recipe.steps} <= {*finding.recipe.steps, NOTHING}:
            return False
        if not self._shrinks:
            raise _Enough
        self._shrinks -= 1
        case = build(recipe, self._dialect)
        problem = disagreement(case, self._backends)
        if problem and size_of(case) <= size_of(finding.case):
            self.outcome.finding = Finding(recipe, case, problem)
            return True
        return False
