"""What the steps of a program with tiles have in common. With few types and sides, its tiles often fit each other."""

from __future__ import annotations

import math
from enum import IntEnum
from random import Random
from typing import NamedTuple

from lanewise.backends.interface import Grid
from lanewise.ir import SUBGROUP_SIZE, DType
from lanewise.ir.nodes import MathMode
from lanewise.ir.tiles import LEAST_EXPONENTS, SIDE
from lanewise.ir.types import FLOAT8S, INTEGERS, STORAGE_TYPES, bf16, f16, f32, f64, i8, u8
from lanewise.testing.fuzz.dialects import Dialect

_FACTORS = (*(f16, bf16) * 9, *(f32, i8, *FLOAT8S) * 3, f64, f64, u8, *INTEGERS)
_WARPGROUPS = (*((128,), (256,)) * 4, (16, 8), (16, 16), (32, 2, 2), (8, 8, 4), (384,), (512,))
_OTHERS = ((32,), (32,), (64,), (96,), (128,), (160,), (256,), (640,), (1024,), (8, 4), (3, 32), (32, 32), (4, 4, 4))
_MATH: tuple[MathMode, ...] = ("accurate", "accurate", "portable", "fast")


class Range(IntEnum):
    """What a tile may hold. Only `ANY` has -0, whose sign a tensor core drops."""

    SMALL = 0
    """Whole numbers from -4 to 4, which every float type holds."""
    SUM = 1
    """Sums of their products. No program adds enough of those to leave the whole numbers of f32."""
    ANY = 2


class Plan(NamedTuple):
    workgroup: Grid
    groups: Grid
    math: MathMode
    sides: tuple[int, int, int]
    """The rows, columns and depth of most products."""
    factors: tuple[DType, ...]
    others: tuple[DType, ...]
    tidiness: float
    """How likely an array, a corner or a fill is to suit a copy engine."""
    has_scalars: bool
    """A program that tells its invocations apart keeps its workgroup's size on CUDA."""
    strays: bool
    """Whether an index may be read from outside its table."""
    dialect: Dialect

    @property
    def size(self) -> int:
        return math.prod(self.workgroup)

    @property
    def most_trips(self) -> int:
        """Of nested loops together. The interpreter's time goes with each invocation's share of a tile."""
        return min(max(1000 * self.size // (self.sides[0] * max(self.sides[1:])), 12), 48)

    def needs(self, factor: DType) -> Range:
        """What the factors may hold, for a product to have the same bits everywhere."""
        if not factor.is_float:
            return Range.ANY
        is_defined = self.math == "portable" if factor in LEAST_EXPONENTS else factor.bits >= 32 and self.math != "fast"
        return Range.ANY if is_defined and not self.dialect.is_narrow else Range.SMALL


def draw(rng: Random, dialect: Dialect) -> Plan:
    suits_warpgroups = rng.random() < 0.6
    shapes = _WARPGROUPS if suits_warpgroups else _OTHERS
    x, y, z = (*rng.choice([each for each in shapes if math.prod(each) <= 256 or not dialect.is_narrow]), 1, 1)[:3]
    types = (f16, bf16) if suits_warpgroups and rng.random() < 0.3 else _FACTORS
    factors = tuple(dialect.fit(rng.choice(types)) for _ in range(rng.choice((1, 1, 2))))
    sides = _sides(rng, suits_warpgroups, x * y * z // SUBGROUP_SIZE, max(each.itemsize for each in factors))
    groups = rng.choice(((1, 1, 1), (1, 1, 1), (2, 1, 1), (3, 1, 1), (2, 2, 1), (1, 2, 1), (1, 1, 2), (2, 1, 2)))
    others = (*factors, *(each.widened for each in factors), dialect.fit(rng.choice(STORAGE_TYPES)))
    tidiness = rng.choice((1.0, 1.0, 0.95, 0.85, 0.5))
    has_scalars, strays = rng.random() < 0.4, rng.random() < 0.07
    plan = Plan((x, y, z), groups, rng.choice(_MATH), sides, factors, others, tidiness, has_scalars, strays, dialect)
    if rng.random() < 0.15 and not dialect.is_narrow:  # Hopper may spread such a workgroup over a pair of blocks.
        sides = 256, min(sides[1], 128), min(sides[2], 32 if sides[0] < 128 else 64)
        return plan._replace(workgroup=(512, 1, 1), sides=sides, tidiness=1.0, has_scalars=False)
    return plan


def _sides(rng: Random, suits_warpgroups: bool, subgroups: int, itemsize: int) -> tuple[int, int, int]:
    """Large fragments compile slowly, and large operands are refused."""
    most_held, most_bytes = rng.choice(((32, 8 << 10), (64, 12 << 10), (64, 16 << 10), (128, 32 << 10)))
    while True:
        rows = rng.choice((64, 64, 64, 128, 128, 192, 256) if suits_warpgroups else (16, 32, 48, 64, 80, 96, 144))
        columns = rng.choice((16, 32, 32, 48, 64, 64, 64, 80, 96, 128, 128, 256, 272))
        depth = rng.choice((16, 32, 32, 48, 64, 64, 128, columns if columns <= 128 else 32))
        held = -(-rows // (SIDE * subgroups)) * max(columns, depth) // 2
        if held <= most_held and max(rows, columns) * depth * itemsize <= most_bytes:
            return rows, columns, depth
