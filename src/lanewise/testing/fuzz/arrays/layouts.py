"""Random shapes, and random ways for an array to lie in memory."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from random import Random

from lanewise.ir import DType

Shape = tuple[int, ...]

_SHORT = (1, 2, 2, 3, 3, 4, 5, 6, 8, 12, 15, 16, 17, 31, 32, 33, 48, 64, 65, 70)
_MIDDLE = (96, 100, 128, 255, 256, 257, 300, 512, 520, 1000, 1024, 2047, 4096, 4100, 8192)
_LONG = (8200, 16384, 16385, 163_841, 32768, 170_000, 70000, 2**18 + 8, 2**18 + 4001)
_MOST_ELEMENTS = 80_000
MARGIN = 16
"""The elements at each end of a buffer, which show stray writes."""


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


@dataclass(frozen=True)
class Buffer:
    dtype: DType
    seed: int
    specials: tuple[int, ...] = ()
    """Where it holds NaN and the two infinities."""


@dataclass(frozen=True)
class Layout:
    """A view of a buffer. It takes every `steps[k]`th element along axis k of a dense block."""

    buffer: Buffer
    shape: Shape
    start: int
    order: tuple[int, ...]
    """The block's axes, from the slowest to the fastest."""
    steps: tuple[int, ...]
    padding: tuple[int, ...]

    @property
    def block(self) -> Shape:
        axes = zip(self.shape, self.steps, self.padding, strict=True)
        return tuple(max(n * abs(step), 1) + more for n, step, more in axes)

    @property
    def end(self) -> int:
        return self.start + math.prod(self.block)

    def source(self, buffer: str) -> str:
        """Unless it broadcasts, this works on a `lw.Array` too, and with two axes and forward steps on a tensor."""
        text, axes = f"{buffer}[{self.start}:{self.end}]", range(len(self.shape))
        if len(axes) != 1:
            text += f".reshape({tuple(self.block[k] for k in self.order)})"
        if len(axes) == 2 and self.order == (1, 0):
            text += ".T"
        elif self.order != tuple(axes):
            text += f".transpose{tuple(self.order.index(k) for k in axes)}"
        cuts = [
            ":" if (step, n) == (1, whole) else cut(n, 0, step) if step else ":1"
            for n, step, whole in zip(self.shape, self.steps, self.block, strict=True)
        ]
        if set(cuts) - {":"}:
            text += f"[{', '.join(cuts)}]"
        return f"np.broadcast_to({text}, {self.shape})" if 0 in self.steps else text


def cut(count: int, lowest: int, step: int) -> str:
    """The slice of `count` elements, of which none is before `lowest`."""
    if not count:
        return ":0"
    highest = lowest + (count - 1) * abs(step)
    if step < 0:
        return f"{highest}:{lowest - 1 if lowest else ''}:{step}"
    return f"{lowest or ''}:{highest + 1}" + f":{step}" * (step != 1)


def random_layout(rng: Random, shape: Shape, dtype: DType, changes: list[str]) -> Layout:
    """In a new buffer. A change is "transposed", "Fortran", "reversed", "stepped", "padded" or "broadcast"."""
    order, steps, padding = list(range(len(shape))), [1] * len(shape), [0] * len(shape)
    for change in changes if shape else ():
        axis = rng.randrange(len(shape))
        if change == "transposed":
            rng.shuffle(order)
        elif change == "Fortran":
            order.reverse()
        elif change == "padded":
            padding[axis] = rng.choice([1, 3, 8])
        else:
            steps[axis] *= {"reversed": -1, "stepped": 2, "broadcast": 0}[change]
    start = MARGIN + rng.choice([0, 0, 0, 1, 2])
    return Layout(Buffer(dtype, rng.getrandbits(24)), shape, start, tuple(order), tuple(steps), tuple(padding))


def overlapping(rng: Random, other: Layout, shape: Shape, may_reverse: bool) -> tuple[str, Layout]:
    """A view of the same buffer, with a word for how the two lie."""
    shift = rng.choice([1, 1, 2, 4, *other.block[-1:], -min(other.start, 1), -min(other.start, 4)])
    if shape != other.shape or not shape:
        part = random_layout(rng, shape, other.buffer.dtype, [])
        return "a part", replace(part, buffer=other.buffer, start=other.start + rng.choice([0, shift]))
    ways = {"the same": other, "shifted": replace(other, start=other.start + shift)}
    if may_reverse:
        axis = rng.randrange(len(shape))
        ways["reversed"] = replace(other, steps=tuple(-s if k == axis else s for k, s in enumerate(other.steps)))
    if len(shape) > 1:
        ways["transposed"] = replace(other, order=other.order[::-1])
    if abs(other.steps[other.order[-1]]) == 2 and rng.random() < 0.7:
        return "interleaved", replace(other, start=other.start + 1)
    return rng.choice(list(ways.items()))
