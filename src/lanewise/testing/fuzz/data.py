"""Random numbers, arrays and launches, leaning towards the edges."""

from __future__ import annotations

import math
from functools import cache
from random import Random
from typing import NamedTuple

import numpy as np

from lanewise.backends.interface import Grid
from lanewise.backends.layout import dense_strides
from lanewise.ir import SUBGROUP_SIZE, DType, numerics
from lanewise.ir.numerics import Values
from lanewise.ir.types import STORAGE_TYPES, bool_, f32, f64, i32, i64, index, u32, u64, weak_float
from lanewise.testing.fuzz.cases import Array
from lanewise.testing.fuzz.dialects import TINY, Dialect

_MARGIN = 32
_COOPERATING = ("cooperating", "reducing")
_POWERS = (0, 1, 2, 3, 4, 5, 6, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64)
_EDGES = [sign * (2**power + nudge) for power in _POWERS for nudge in (-1, 0, 1) for sign in (1, -1)]
_FLOAT_EDGES = (
    *(0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 0.1, 0.49999997, math.pi, math.inf, math.nan, 88.7, 104.0),
    *(65504.0, 65520.0, 1 + 2.0**-8, 1 + 2.0**-11, 1 + 2.0**-11 + 2.0**-40, 1 + 2.0**-24, 3.4028234e38, 1.7e308),
    *(2.0**power for power in (-14, -24, -25, -126, -127, -133, -149, -150, -1022, -1074)),
)
_WORKGROUPS = (
    ((1,), (3,), (7,), (24,), (32,), (32,), (33,), (64,), (64,), (96,), (100,), (128,), (256,), (1024,)),
    ((2, 3), (5, 7), (8, 4), (16, 2), (4, 16), (32, 2), (33, 2), (1, 32), (12, 8), (16, 16)),
    ((3, 3, 3), (2, 4, 4), (8, 2, 2), (4, 4, 6), (32, 1, 2), (1, 1, 96), (5, 2, 3)),
)


class Launch(NamedTuple):
    """What a program's steps have in common. Few types and kinds of step in each make values meet more often."""

    style: str
    """A "streaming" program is simple enough for vector accesses; a "branching" or "cooperating" one is not.
    A "reducing" one is short, with much data and few masks: some of LLVM's rewrites give up on any other."""
    axes: int
    grid: Grid
    workgroup: Grid
    storage: tuple[DType, ...]
    computed: tuple[DType, ...]
    tidiness: float
    """How likely an array is to be dense and aligned."""
    dialect: Dialect
    strays: str | None
    """What may fail: an "access", a "check" or nothing. Never both, since either error could come first."""
    forgives: bool
    """Every access fills or skips, so the compiled code has no path for errors."""

    @property
    def invocations(self) -> int:
        return math.prod(self.grid)

    @property
    def cooperates(self) -> bool:
        return self.style in _COOPERATING


def launch(rng: Random, dialect: Dialect) -> Launch:
    style = rng.choice(("streaming", "branching", "cooperating") * 2 + ("reducing",))
    axes = 1 if style == "reducing" else rng.choice((1, 1, 1, 2, 2, 3))
    x, y, z = (*rng.choice(_WORKGROUPS[axes - 1]), 1, 1)[:3]
    x = SUBGROUP_SIZE if style == "reducing" and rng.random() < 0.8 else x
    x = min(x, 256) if dialect.is_narrow else x
    outer = [rng.randint(1, 5) for _ in range(axes - 1)]
    if style in _COOPERATING:
        grid = [size * rng.randint(1, 3) for size in (x, y, z)[:axes]]
    elif style == "branching":
        grid = [rng.choice((rng.randint(1, 40), rng.randint(30, 200), 64)), *outer]
    elif axes == 1 and rng.random() < 0.02:
        grid = [rng.randint(140_000, 300_000)]
    else:
        grid = [rng.choice((256, 512, 1024, rng.randint(500, 2200))), *(min(size, 3) for size in outer)]
    columns, rows, layers = (*grid, 1, 1)[:3]
    storage = tuple(map(dialect.fit, (*rng.sample(STORAGE_TYPES, 2), rng.choice((f32, f32, i32, u32, i64, u64, f64)))))
    computed = (*(dtype.widened for dtype in storage), dialect.fit(rng.choice((index, index, index, i32, weak_float))))
    tidiness = rng.choice((1.0, 1.0, 0.7) if style in ("streaming", "reducing") else (1.0, 0.6, 0.2))
    (strays,) = rng.choices((None, "access", "check"), (0.74, 0.235, 0.025))
    forgives = not strays and rng.random() < (0.9 if style == "reducing" else 0.05)
    sizes = (columns, rows, layers), (x, y, z)
    return Launch(style, axes, *sizes, storage, computed, tidiness, dialect, strays, forgives)


@cache
def _edges(dtype: DType) -> Values:
    if dtype.is_float:
        wide = np.array([*_FLOAT_EDGES * 4, *(-edge for edge in _FLOAT_EDGES * 4), *map(float, _EDGES)])
        return numerics.cast(wide, f64, dtype)
    edges = [*_EDGES, *[0, 1, -1, dtype.min, dtype.max] * 8]
    return np.array([edge % 2**64 for edge in edges], np.uint64).astype(dtype.carrier)


def numbers(rng: Random, dtype: DType, count: int, dialect: Dialect) -> Values:
    drawn = _numbers(rng, dialect.held_as(dtype), count).astype(dtype.carrier)
    if dialect.is_narrow and dtype.is_float:
        with np.errstate(all="ignore"):
            drawn[abs(numerics.cast(drawn, dtype, f64)) < TINY] = 0
    return drawn


def _numbers(rng: Random, dtype: DType, count: int) -> Values:
    """Mostly modest numbers, which survive arithmetic, among edge cases and arbitrary bits."""
    source = np.random.default_rng(rng.getrandbits(32))
    if dtype is bool_:
        return source.random(count) < rng.choice((0.1, 0.5, 0.5, 0.9))
    with np.errstate(all="ignore"):
        modest = source.normal(0, rng.choice((1, 4, 40)) * (1 if dtype.is_float else 3), count)
        if rng.random() < 0.25:
            modest = np.round(modest)
        modest = numerics.cast(modest if dtype.is_signed or dtype.is_float else abs(modest), f64, dtype)
        edges = source.choice(_edges(dtype), count)
    arbitrary = source.integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype.carrier)
    lot = source.random(count) / rng.choice((0.1, 0.4, 0.9))
    return np.where(lot < 0.6, edges, np.where(lot < 1, arbitrary, modest))


def constant(rng: Random, dtype: DType, dialect: Dialect) -> float:
    """A number for `Builder.const`, often one that invites an algebraic rewrite."""
    if dtype is bool_:
        return rng.random() < 0.5
    if dtype.is_float:
        choices = rng.choice(((0.0, 1.0, 2.0, 0.5), _FLOAT_EDGES, (rng.uniform(0, 8),)))
        number = rng.choice(choices) * rng.choice((1, 1, -1))
        return 0.0 if dialect.is_narrow and abs(number) < TINY else number
    dtype = dialect.held_as(dtype)
    wanted = rng.choice((rng.randint(-2, 9), rng.randint(0, 70), rng.choice(_EDGES), rng.getrandbits(64)))
    return int((wanted - dtype.min) % 2**dtype.bits + dtype.min)


def array(rng: Random, dtype: DType, shape: tuple[int, ...], launch: Launch, written: bool) -> tuple[Array, str]:
    """An array in some layout, and the layout's name."""
    layouts = ["unaligned", "strided", "reversed", "transposed", "padded", *([] if written else ["broadcast"])]
    layout = "dense" if rng.random() < launch.tidiness or not shape else rng.choice(layouts)
    strides, axis = list(dense_strides(shape)), rng.randrange(len(shape) or 1)
    if layout == "strided":
        step = rng.choice((2, 3, -2))
        strides = [stride * step for stride in strides]
    elif layout in ("reversed", "broadcast"):
        strides[axis] *= -1 if layout == "reversed" else 0
    elif layout == "transposed":
        strides = list(dense_strides(shape, range(len(shape) - 1, -1, -1)))
    elif layout == "padded":
        strides = list(dense_strides((*shape[:-1], shape[-1] + rng.choice((1, 16 - shape[-1] % 16)))))
    reaches = [max(extent - 1, 0) * stride for extent, stride in zip(shape, strides, strict=True)]
    margin = _MARGIN + (rng.randint(1, 3) if layout == "unaligned" else 0)
    memory = numbers(rng, dtype, sum(map(abs, reaches)) + 1 + 2 * margin, launch.dialect)
    start = margin - sum(reach for reach in reaches if reach < 0)
    return Array(dtype, memory, start, shape, tuple(strides)), layout
