"""A program with tiles while it is written: its arguments, the values in scope, and the indices that steer it."""

from __future__ import annotations

from random import Random
from typing import NamedTuple

import numpy as np

from lanewise.ir import Buffer, DType, Instr
from lanewise.ir.builder import Builder
from lanewise.ir.nodes import Access
from lanewise.ir.tiles import Shape
from lanewise.ir.types import i32, index
from lanewise.testing.fuzz.cases import Array
from lanewise.testing.fuzz.tiles import layouts
from lanewise.testing.fuzz.tiles.plans import Plan, Range

_TABLE = 61


class Tile(NamedTuple):
    """A value or a variable."""

    instr: Instr
    holds: Range

    @property
    def shape(self) -> Shape:
        return self.instr.tile.shape

    @property
    def dtype(self) -> DType:
        return self.instr.tile.element


class Draft:
    def __init__(self, plan: Plan, rng: Random) -> None:
        self.plan, self.b = plan, Builder("fuzzed", plan.workgroup, plan.math)
        self.arguments: list[Array] = []
        self.features: set[str] = set()
        self.tiles: list[Tile] = []
        self.variables: list[Tile] = []
        self.used: set[Instr] = set()
        self.group, self.group_count = self.const(0), self.const(1)
        for axis in (axis for axis in range(3) if plan.groups[axis] > 1 or axis == 0):
            self.group = self.op("add", self.group, self.op("mul", self.b.group_id(axis), self.group_count))
            self.group_count = self.op("mul", self.group_count, self.b.group_count(axis))
        self.counters = [self.group]
        """The indices in scope, innermost last. Each is the same for a whole workgroup, and not negative."""
        entries = np.array([rng.randrange(1000) for _ in range(_TABLE)], np.int32)
        self._table = self.bind(Array(i32, entries, 0, (_TABLE,), (1,)), "read")

    def const(self, value: int) -> Instr:
        return self.b.const(value, index)

    def op(self, name: str, *operands: Instr | int) -> Instr:
        """A Python number takes the type of the first operand."""
        dtype = operands[0].type if isinstance(operands[0], Instr) else index
        return self.b.op(name, *(self.b.const(each, dtype) if isinstance(each, int) else each for each in operands))

    def cast(self, value: Instr, dtype: DType) -> Instr:
        return value if value.dtype is dtype else self.b.cast(value, dtype)

    def bind(self, array: Array, access: Access) -> Buffer:
        self.arguments.append(array)
        return self.b.buffer(f"x{len(self.arguments)}", array.dtype, access, len(array.shape))

    def new_array(
        self, rng: Random, dtype: DType, shape: Shape, holds: Range, written: bool, is_dense: bool = False
    ) -> Array:
        array, layout = layouts.array(rng, dtype, shape, holds, self.plan, written, is_dense)
        self.features |= {f"{layout} array", f"{len(shape)}-D array"}
        return array

    def is_tidy(self, rng: Random) -> bool:
        return rng.random() < self.plan.tidiness

    def below(self, rng: Random, limit: int) -> Instr:
        """An index under `limit` that changes from trip to trip, so that a stale tile shows."""
        value = self.op("add", self.counters[-1], rng.randrange(limit))
        if rng.random() < 0.6:
            value = self.op("add", value, self.op("mul", rng.choice(self.counters), rng.choice((2, 4, 6))))
        if rng.random() < 0.2:
            self.features.add("index from an array")
            place = self.op("mod", value, _TABLE)
            if self.plan.strays and rng.random() < 0.3:
                place = self.op("mul", place, rng.choice((9, 1 << 20)))
            value = self.b.cast(self.b.load(self._table, place), index)
        return self.op("mod", value, limit)

    def condition(self, rng: Random) -> Instr:
        return self.op(rng.choice(("eq", "ne", "gt")), self.below(rng, rng.choice((2, 3, 5))), 0)

    def keep(self, instr: Instr, holds: Range) -> Tile:
        self.tiles.append(tile := Tile(instr, holds))
        return tile

    def use(self, tile: Tile) -> Instr:
        self.used.add(tile.instr)
        return tile.instr

    def recent(self, rng: Random, tiles: list[Tile]) -> Tile:
        return tiles[max(rng.randrange(len(tiles)) for _ in range(2))]
