"""A differential fuzzer: random kernels must give the interpreter's bits on every backend.

`search` has Hypothesis draw and shrink recipes. `generator` turns a recipe into a `Case`: a valid, race-free,
terminating program with its arguments. `execution` runs a case and compares. Only `search` needs Hypothesis.
"""

from lanewise.testing.fuzz.cases import Case, Recipe
from lanewise.testing.fuzz.dialects import COMPILE_ONLY, Dialect
from lanewise.testing.fuzz.execution import disagreement
from lanewise.testing.fuzz.generator import build
from lanewise.testing.fuzz.search import Finding, Outcome, search

__all__ = ["COMPILE_ONLY", "Case", "Dialect", "Finding", "Outcome", "Recipe", "build", "disagreement", "search"]
