"""Gradients of random kernels, against central differences of the plain launch in f64.

`generator` turns a recipe into a kernel's source, and `execution` runs it and compares.
"""

from lanewise.testing.fuzz.fuzzer import Fuzzer
from lanewise.testing.fuzz.gradients.execution import disagreement
from lanewise.testing.fuzz.gradients.generator import build

__all__ = ["build", "disagreement", "search"]

search = Fuzzer(build, disagreement, lengths=(1, 2, 2, 3, 3, 4, 5, 7)).search
