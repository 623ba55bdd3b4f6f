"""A differential fuzzer for `lw.fuse`: random functions of arrays, fused against unfused against NumPy.

`generator` turns a recipe into a `Function`, `execution` runs it in the three ways, and `search` shrinks a failure.
"""

from lanewise.testing.fuzz.arrays.execution import disagreement
from lanewise.testing.fuzz.arrays.functions import Function
from lanewise.testing.fuzz.arrays.generator import build
from lanewise.testing.fuzz.arrays.search import Finding, Outcome, search

__all__ = ["Finding", "Function", "Outcome", "build", "disagreement", "search"]
