"""Random shapes, and random ways for an array to lie in memory."""

from __future__ import annotations

import math
from random import Random
from typing import Any

import numpy as np

from lanewise.backends.layout import dense_strides
from lanewise.ir import DType
from lanewise.testing.fuzz.cases import Array

Shape = tuple[int, ...]

_SHORT = (1, 2, 2, 3, 3, 4, 5, 6, 8, 12, 15, 16, 17, 31, 32, 33, 48, 64, 65, 70)
_MIDDLE = (96, 100, 128, 255, 256, 257, 300, 512, 520, 1000, 1024, 2047, 4096, 4100, 8192)
_LONG = (8200, 16384, 16385, 20000, 32768, 50257, 70000, 2**18 + 8, 2**18 + 4001)
_MOST_ELEMENTS = 80_000
_MARGIN = 16


def random_shape(rng: Random) -> Shape:
    """Its extents lie on both sides of the lengths at which the schedule changes."""
    if rng.random() < 0.04:
        return rng.choice([(), (0,), (3, 0), (0, 40), (1, 1)])
    if rng.random() < 0.15:
        return rng.randint(257, 420), rng.choice([32, 33, 40, 64, 70, 128, 200, 264, 600])
    extents = [rng.choice(rng.choices([_SHORT, _MIDDLE, _LONG], [6, 6, 1.5])[0])]
    for _ in range(rng.choice([0, 1, 1, 1, 1, 2, 2, 3])):
        room = max(_MOST_ELEMENTS // math.prod(extents), 2 if len(extents) == 1 else 1)
        extents.insert(0, rng.choice([each for each in _SHORT + _MIDDLE[:7] if each <= room]))
    if rng.random() < 0.3:
        rng.shuffle(extents)
    return tuple(extents)


def random_array(rng: Random, shape: Shape, dtype: DType, features: set[str], written: bool = False) -> Array:
    """It holds small whole numbers, so that sums are exact in any order."""
    order, steps, padding = list(range(len(shape))), [1] * len(shape), [0] * len(shape)
    for change in rng.sample(["transposed", "reversed", "stepped", "padded", "broadcast"], rng.choice([0, 0, 0, 1, 2])):
        if not shape or (written and change == "broadcast"):
            continue
        features.add(f"{change} {'out' if written else 'input'}")
        axis = rng.randrange(len(shape))
        if change == "transposed":
            rng.shuffle(order)
        elif change == "padded":
            padding[axis] = rng.choice([1, 3, 8])
        else:
            steps[axis] *= {"reversed": -1, "stepped": 2, "broadcast": 0}[change]
    whole = [max(n * abs(step), 1) + more for n, step, more in zip(shape, steps, padding, strict=True)]
    strides = tuple(stride * step for stride, step in zip(dense_strides(whole, order), steps, strict=True))
    start = _MARGIN + rng.choice([0, 0, 0, 1, 2])
    start -= sum(min(stride, 0) * max(n - 1, 0) for n, stride in zip(shape, strides, strict=True))
    numbers = np.random.default_rng(rng.getrandbits(32))
    values = numbers.integers(-9, 10, math.prod(whole) + 3 * _MARGIN)
    memory = (values > 0 if dtype.kind == "b" else values).astype(dtype.numpy)
    if dtype.is_float and rng.random() < 0.15:
        features.add("NaN and infinities")
        memory[numbers.integers(len(memory), size=3)] = np.nan, np.inf, -np.inf
    return Array(dtype, memory, start, shape, strides)


def view_in(memory: Any, array: Array) -> Any:
    """The array, in its own memory or in a copy of that."""
    strides = tuple(stride * memory.itemsize for stride in array.strides)
    return np.ndarray(array.shape, memory.dtype, memory.view(np.uint8), array.start * memory.itemsize, strides)
