"""A differential fuzzer: random kernels must give the interpreter's bits on every backend.

`fuzzer` draws and shrinks recipes. `generator` turns a recipe into a `Case`: a valid, race-free, terminating program
with its arguments. `execution` runs a case and compares.
"""

from lanewise.testing.fuzz.cases import Case, Recipe
from lanewise.testing.fuzz.dialects import STAND_INS, Dialect
from lanewise.testing.fuzz.execution import disagreement
from lanewise.testing.fuzz.fuzzer import Fuzzer
from lanewise.testing.fuzz.generator import build

__all__ = ["STAND_INS", "Case", "Dialect", "Recipe", "build", "disagreement", "search"]

search = Fuzzer(build, disagreement, lengths=(8, 10, 12, 16, 24)).search
