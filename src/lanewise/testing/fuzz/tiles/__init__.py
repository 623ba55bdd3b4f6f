"""Random programs with tiles, which run and shrink as the other kernels do.

`plans` draws what a program's steps have in common, and `layouts` its arrays. `draft` is the program so far. `memory`
adds loads and stores to it, `values` maps and products, and `generator` variables and control flow.
"""

from lanewise.testing.fuzz.execution import disagreement
from lanewise.testing.fuzz.fuzzer import Fuzzer
from lanewise.testing.fuzz.tiles.generator import build

__all__ = ["build", "disagreement", "search"]

search = Fuzzer(build, disagreement, lengths=(1, 2, 3, 4, 5, 6, 8, 10, 12)).search
