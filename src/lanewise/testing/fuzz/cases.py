"""A recipe, and the program and arguments that it stands for."""

from __future__ import annotations

from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np

from lanewise.backends.interface import Grid
from lanewise.ir import DType, Program, walk
from lanewise.ir.numerics import Values
from lanewise.ir.text import dumps

SEED_BYTES = 4
NOTHING = bytes(SEED_BYTES)


class Recipe(NamedTuple):
    """A seed for the launch, and one for each step of the body.

    A step of zeros does nothing, and leaves the others as they were. That is what lets a recipe shrink.
    """

    launch: bytes
    steps: tuple[bytes, ...]

    def __str__(self) -> str:
        return b"".join((self.launch, *self.steps)).hex()

    @classmethod
    def parse(cls, text: str) -> Recipe:
        data = bytes.fromhex(text)
        if not data or len(data) % SEED_BYTES:
            raise ValueError(f"a recipe is a multiple of {2 * SEED_BYTES} hexadecimal digits")
        launch, *steps = (data[k : k + SEED_BYTES] for k in range(0, len(data), SEED_BYTES))
        return cls(launch, tuple(steps))

    @classmethod
    def draw(cls, rng: Random, steps: int) -> Recipe:
        return cls(rng.randbytes(SEED_BYTES), tuple(rng.randbytes(SEED_BYTES) for _ in range(steps)))

    def without(self, step: int) -> Recipe:
        return self._replace(steps=(*self.steps[:step], NOTHING, *self.steps[step + 1 :]))


@dataclass(frozen=True, eq=False)
class Array:
    """A view into `memory`, which has a margin at each end to show stray writes. Strides count elements."""

    dtype: DType
    memory: Values
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def offsets(self) -> Values:
        """Where in `memory` each element is."""
        steps = np.ix_(*(np.arange(extent) * stride for extent, stride in zip(self.shape, self.strides, strict=True)))
        return np.asarray(self.start + sum(steps))

    def __str__(self) -> str:
        elements = self.memory.view(self.dtype.numpy)[self.offsets()]
        text = np.array2string(elements, max_line_width=116, threshold=64, edgeitems=4, separator=", ")
        return f"{self.dtype}{list(self.shape)}, strides {self.strides}, from element {self.start}:\n{text}"


@dataclass(frozen=True, eq=False)
class Case:
    program: Program
    arguments: tuple[Array | Values, ...]
    """A scalar is an array of one element. An `Array` that stands twice is the same memory."""
    grid: Grid
    as_if_large: bool
    """Compile for arrays past 2**31 elements and past the caches, which is also right for small ones."""
    as_if_crowded: bool
    """Launch as on a GPU that this grid fills, where a thread runs several invocations."""
    may_raise: bool
    """Otherwise an error is a fault even if the interpreter raises it too."""
    features: frozenset[str]

    @property
    def size(self) -> int:
        return sum(1 for _ in walk(self.program.body))

    def __str__(self) -> str:
        lines = [dumps(self.program), f"grid {self.grid}, large {self.as_if_large}, crowded {self.as_if_crowded}"]
        for param, argument in zip(self.program.params, self.arguments, strict=True):
            shown = argument if isinstance(argument, Array) else argument.view(param.dtype.numpy)[0]
            lines.append(f"{param.name} = {shown}")
        return "\n".join(lines)
