"""A differential fuzzer for `lw.fuse`: random functions of arrays, fused against the plain function under NumPy.

`generator` and `statements` turn a recipe into a `Function`, and `execution` runs it and compares.
"""

import functools
from collections.abc import Iterable
from random import Random

from lanewise.testing.fuzz.arrays import generator, statements
from lanewise.testing.fuzz.arrays.execution import check, disagreement
from lanewise.testing.fuzz.arrays.functions import Function, Operands, numbers
from lanewise.testing.fuzz.cases import Recipe
from lanewise.testing.fuzz.dialects import WHOLE, Dialect
from lanewise.testing.fuzz.fuzzer import Fuzzer

__all__ = ["KINDS", "Function", "Operands", "build", "check", "disagreement", "fuzzer", "numbers", "search"]

KINDS = {"writes": 80, "gradients": 12, "views": 6, "schedules": 2}
"""The share of each kind of function. Those for schedules are few because all their kernels are new."""


def build(recipe: Recipe, dialect: Dialect = WHOLE, kinds: Iterable[str] = KINDS) -> Function:
    names = sorted(set(kinds))
    (kind,) = Random(b"kind" + recipe.launch).choices(names, [KINDS[name] for name in names])
    return generator.build(recipe, dialect) if kind == "schedules" else statements.build(recipe, dialect, kind)


def fuzzer(kinds: Iterable[str] = KINDS) -> Fuzzer[Function]:
    names = set(kinds)
    lengths = (1, 2, 3, 4, 5, 6, 8, 10, 14) if names == {"schedules"} else (1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 8)
    return Fuzzer(functools.partial(build, kinds=names), disagreement, lengths)


search = fuzzer().search
