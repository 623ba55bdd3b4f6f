"""Draws recipes, and shrinks the first that fails by dropping its steps."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from lanewise.testing.fuzz.arrays.execution import disagreement
from lanewise.testing.fuzz.arrays.functions import Function
from lanewise.testing.fuzz.arrays.generator import build
from lanewise.testing.fuzz.cases import SEED_BYTES, Recipe
from lanewise.testing.fuzz.dialects import Dialect

_LENGTHS = (1, 2, 3, 4, 5, 6, 8, 10, 14)


class Finding(NamedTuple):
    recipe: Recipe
    function: Function
    problem: str

    def __str__(self) -> str:
        return f"{self.problem}\n\n{self.function}\n\nrecipe {self.recipe}"


@dataclass
class Outcome:
    programs: dict[bytes, int] = field(default_factory=dict)
    """A digest of each distinct function with its arguments, and its number of lines."""
    mix: Counter[str] = field(default_factory=Counter)
    finding: Finding | None = None


def search(count: int, seed: int | str, backends: Sequence[str], shrinks: int = 300) -> Outcome:
    """Run `count` distinct functions, or stop at one that fails and try up to `shrinks` simpler ones."""
    outcome, rng, dialect = Outcome(), Random(seed), Dialect.of(backends)
    while len(outcome.programs) < count and outcome.finding is None:
        launch, *steps = (rng.randbytes(SEED_BYTES) for _ in range(1 + rng.choice(_LENGTHS)))
        function = build(recipe := Recipe(launch, tuple(steps)), dialect)
        features = set(function.features)
        if problem := disagreement(function, backends, features):
            outcome.finding = _shrunk(Finding(recipe, function, problem), backends, shrinks)
        outcome.programs[hashlib.sha256(str(function).encode()).digest()] = len(function.lines)
        outcome.mix.update(features)
    return outcome


def _shrunk(finding: Finding, backends: Sequence[str], shrinks: int) -> Finding:
    dropped = 0
    for _ in range(shrinks):
        launch, steps = finding.recipe
        if dropped == len(steps):
            break
        function = build(recipe := Recipe(launch, steps[:dropped] + steps[dropped + 1 :]), Dialect.of(backends))
        if problem := disagreement(function, backends):
            finding, dropped = Finding(recipe, function, problem), 0
        else:
            dropped += 1
    return finding
