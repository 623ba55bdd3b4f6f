"""A differential fuzzer for `lw.fuse`: random functions of arrays, fused against unfused against NumPy.

`generator` turns a recipe into a `Function`, and `execution` runs it in the three ways.
"""

from lanewise.testing.fuzz.arrays.execution import disagreement
from lanewise.testing.fuzz.arrays.functions import Function
from lanewise.testing.fuzz.arrays.generator import build
from lanewise.testing.fuzz.fuzzer import Fuzzer

__all__ = ["Function", "build", "disagreement", "search"]

search = Fuzzer(build, disagreement, lengths=(1, 2, 3, 4, 5, 6, 8, 10, 14)).search
