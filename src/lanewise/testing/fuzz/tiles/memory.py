"""Loads and stores of tiles, and scalar accesses beside them. No workgroup touches an element that another writes."""

from __future__ import annotations

import math
from random import Random
from typing import NamedTuple

from lanewise.analysis.facts import SHORT_ROW
from lanewise.ir import Buffer, DType, Instr
from lanewise.ir.tiles import SIDE, Shape
from lanewise.ir.types import bool_, i32, index
from lanewise.testing.fuzz.cases import Array
from lanewise.testing.fuzz.tiles.draft import Draft, Tile
from lanewise.testing.fuzz.tiles.plans import Range

_MOST_SHARED_ELEMENTS = 4096
_SHORT_ROWS = 0.1
"""How many of the loads are from an array with rows of a few elements."""


class Scratch(NamedTuple):
    """An array that is both read and written. Each workgroup has a matrix of it."""

    buffers: tuple[Buffer, ...]
    """Two are the same memory."""
    leading: tuple[Instr, ...]
    shape: Shape
    holds: Range

    @property
    def dtype(self) -> DType:
        return self.buffers[0].dtype


class Memory:
    def __init__(self, draft: Draft) -> None:
        self._d, self._b, self._plan = draft, draft.b, draft.plan
        self._groups = math.prod(draft.plan.groups)
        self._inputs: list[tuple[Buffer, Shape, Shape, Range]] = []
        self._scratches: list[Scratch] = []

    def load(self, rng: Random, dtype: DType, shape: Shape, holds: Range) -> Tile:
        """Load a tile from an array that nothing writes."""
        d = self._d
        if rng.random() < _SHORT_ROWS:
            rows = (*self._leading(rng, 2), self._extent(rng, shape[0]))
            row = self._start(rng, rows[-1], shape[0]) if len(shape) == 2 else self._slice(rng, rows[-1])
            array, column = self._with_short_rows(rng, dtype, rows, holds, False)
            corner = [*(self._slice(rng, extent) for extent in rows[:-1]), row, column]
            return self._load(rng, d.bind(array, "read"), corner, shape, holds)
        alike = [each for each in self._inputs if each[0].dtype is dtype and each[2] == shape and each[3] <= holds]
        if not alike or rng.random() < 0.5:
            extents = (*self._leading(rng, len(shape)), *(self._extent(rng, side) for side in shape))
            alike = [(d.bind(d.new_array(rng, dtype, extents, holds, False), "read"), extents, shape, holds)]
            self._inputs += alike
        buffer, extents, _, holds = rng.choice(alike)
        slices = [self._slice(rng, extent) for extent in extents[: -len(shape)]]
        return self._load(rng, buffer, [*slices, *self._corner(rng, extents, shape)], shape, holds)

    def _with_short_rows(
        self, rng: Random, dtype: DType, rows: Shape, holds: Range, written: bool
    ) -> tuple[Array, Instr]:
        """With these and a constant column, the compiler knows which lanes are inside."""
        d = self._d
        d.features.add("short rows")
        array = d.new_array(rng, dtype, (*rows, rng.randint(2, SHORT_ROW)), holds, written, is_dense=True)
        return array, d.const(rng.choice((0, 0, 0, 1, -rng.randint(1, SIDE))))

    def _load(self, rng: Random, buffer: Buffer, corner: list[Instr], shape: Shape, holds: Range) -> Tile:
        d, fill = self._d, None
        if not d.is_tidy(rng):
            d.features.add("fill")
            number = d.below(rng, 4) if rng.random() < 0.3 else d.const(rng.randint(1, 4))
            fill = d.cast(number, buffer.dtype)
        return d.keep(self._b.tile_load(buffer, corner, shape, fill), holds)

    def _leading(self, rng: Random, taken: int) -> Shape:
        extents = [1] * min(rng.choice((0, 0, 0, 0, 1, 1, 2, 3, 4)), 6 - taken)
        for axis in rng.sample(range(len(extents)), min(len(extents), 2)):
            extents[axis] = 2
        return tuple(extents)

    def _extent(self, rng: Random, side: int) -> int:
        if rng.random() < 0.06:
            return rng.choice((1, rng.randint(1, side)))
        return side + SIDE * rng.choice((0, 1, 2, 4, 6)) + rng.choice((0, 0, rng.randint(-7, 7) if side > 1 else 2))

    def _slice(self, rng: Random, extent: int) -> Instr:
        d = self._d
        return d.below(rng, extent) if rng.random() < 0.93 else d.op("sub", d.below(rng, extent + 2), 1)

    def _corner(self, rng: Random, extents: Shape, shape: Shape) -> list[Instr]:
        return [self._start(rng, *each) for each in zip(extents[-len(shape) :], shape, strict=True)]

    def _start(self, rng: Random, extent: int, side: int) -> Instr:
        """Mostly such that the tile is inside the array, or nearly."""
        d = self._d
        step, shift = (SIDE, 0) if d.is_tidy(rng) else rng.choice(((1, 0), (2, 0), (4, 0), (8, 0), (SIDE, 1), (3, -5)))
        if step % SIDE or shift:
            d.features.add("unaligned corner")
        if side > 1 and rng.random() < 0.1:
            d.features.add("negative corner")
            shift -= SIDE
        places = max(extent - side, 0) // step + 1 + (side > SIDE and rng.random() < 0.3)
        if rng.random() < 0.15:
            return d.const(rng.randrange(places) * step + shift)
        start = d.op("add", d.op("mul", d.below(rng, places), step), shift)
        if rng.random() < 0.02:
            d.features.add("far corner")
            far = rng.choice((1 << 20, -1 << 20) if self._plan.dialect.is_narrow else (1 << 31, 1 << 32, -1 << 32))
            start = d.op("add", start, d.op("mul", d.below(rng, 2), far))
        return start

    def output(self, rng: Random, tile: Tile, owner: Instr | None = None, owners: int = 0) -> None:
        """Store it in a new array. `owner` is a number under `owners` that no other workgroup has."""
        d, shape = self._d, tile.shape
        owner, owners = (d.group, self._groups) if owner is None else (owner, owners)
        extents = [max(self._extent(rng, side), side - 7) for side in shape]
        corner = self._corner(rng, tuple(extents), shape)
        if rng.random() < 0.5:
            shift = rng.choice((0, 0, 0, -SIDE if shape[0] > SIDE else 0, SIDE) if d.is_tidy(rng) else (-3, 1, 8))
            extents[0] = owners * shape[0] + rng.choice((0, 0, -5, SIDE))
            corner[0] = d.op("add", d.op("mul", owner, shape[0]), shift)
        else:
            extents, corner = [owners, *extents], [owner, *corner]
        leading = self._leading(rng, len(extents))
        if len(shape) == 2 and rng.random() < _SHORT_ROWS / 3:  # Rarer, as it hides most of a result.
            array, corner[-1] = self._with_short_rows(rng, tile.dtype, (*leading, *extents[:-1]), Range.SMALL, True)
        else:
            array = d.new_array(rng, tile.dtype, (*leading, *extents), Range.SMALL, True)
        corner = [*(d.below(rng, extent) for extent in leading), *corner]
        buffer = d.bind(array, "write")
        self._b.tile_store(buffer, corner, d.use(tile), self._row_limit(rng, shape))
        if rng.random() < 0.15:
            alike = [each for each in d.tiles if each.instr.dtype is tile.instr.dtype]
            d.features.add("stores that overlap")
            moved = self._start(rng, extents[-1], shape[-1]) if len(shape) == 2 else corner[-1]
            self._b.tile_store(buffer, [*corner[:-1], moved], d.use(rng.choice(alike or [tile])))

    def _row_limit(self, rng: Random, shape: Shape) -> Instr | None:
        if len(shape) == 1 or rng.random() < 0.8:
            return None
        d, rows = self._d, shape[0]
        d.features.add("row limit")
        return d.const(rng.randint(0, rows)) if rng.random() < 0.2 else d.op("sub", d.below(rng, rows + 8), 2)

    def scratch(self, rng: Random) -> Scratch:
        if self._scratches and rng.random() < 0.8:
            return rng.choice(self._scratches)
        d, (rows, *others) = self._d, self._plan.sides
        dtype = rng.choice(self._plan.others)
        holds = rng.choice((Range.SMALL, Range.ANY))
        shape = rows + rng.choice((0, 3, SIDE)), rng.choice(others) + rng.choice((0, 3, SIDE))
        is_first_shared = all(each.leading for each in self._scratches)
        if is_first_shared and rng.random() < 0.45:
            d.features.add("shared array")
            shape = min(shape[0], _MOST_SHARED_ELEMENTS * 4 // max(dtype.itemsize, 4) // shape[1]), shape[1]
            made = Scratch((self._b.shared("shared", dtype, shape),), (), shape, holds)
        else:
            d.features.add("array that is read back")
            array = d.new_array(rng, dtype, (self._groups, *shape), holds, True)
            names = [d.bind(array, "read_write") for _ in range(1 + (rng.random() < 0.2))]
            d.features.update(["aliased arrays"][: len(names) - 1])
            made = Scratch(tuple(names), (d.group,), shape, holds)
        self._scratches.append(made)
        return made

    def read_back(self, rng: Random, scratch: Scratch, shape: Shape) -> Tile:
        corner = self._in_scratch(rng, scratch, shape)
        return self._load(rng, rng.choice(scratch.buffers), corner, shape, scratch.holds)

    def write(self, rng: Random, scratch: Scratch, tile: Tile) -> None:
        self._b.tile_store(rng.choice(scratch.buffers), self._in_scratch(rng, scratch, tile.shape), self._d.use(tile))

    def _in_scratch(self, rng: Random, scratch: Scratch, shape: Shape) -> list[Instr]:
        row = [self._d.below(rng, scratch.shape[0])] if len(shape) == 1 else []
        return [*scratch.leading, *row, *self._corner(rng, scratch.shape, shape)]

    def invocation(self) -> Instr:
        d, (x, y, _) = self._d, self._plan.workgroup
        row = d.op("add", self._b.local_id(1), d.op("mul", self._b.local_id(2), y))
        return d.op("add", self._b.local_id(0), d.op("mul", row, x))

    def hand_over(self, rng: Random, scratch: Scratch) -> None:
        """Invocations swap elements, with nothing to order that but an access to an unrelated tile."""
        self._d.features.add("tile as a barrier")
        self.touch(rng, scratch)
        self.load(rng, scratch.dtype, self._plan.sides[:2], Range.ANY)
        self.touch(rng, scratch, shift=rng.choice((1, 32, 45)))
        self._b.barrier()

    def touch(self, rng: Random, scratch: Scratch, shift: int = 0) -> None:
        """Each invocation reads or writes an element. For one `shift` it is always the same, so these never race."""
        d, b, dtype = self._d, self._b, scratch.dtype
        own = d.op("mod", d.op("add", self.invocation(), shift), self._plan.size)
        d.features.add("scalar access")
        spread = max(math.prod(scratch.shape) // self._plan.size, 1)
        flat = d.op("mul", d.op("sub", self._plan.size - 1, own), spread)
        place = [*scratch.leading, d.op("floor_div", flat, scratch.shape[1]), d.op("mod", flat, scratch.shape[1])]
        buffer = rng.choice(scratch.buffers)
        if rng.random() < 0.6:
            self.scalar_output(rng, b.load(buffer, place, b.const(0, dtype)))
        if rng.random() < 0.6:
            number = d.op("mod", d.op("add", own, d.below(rng, 5)), 2 if dtype is bool_ else 5)
            b.store(buffer, place, d.cast(d.cast(number, i32), dtype), skip_outside=True)

    def scalar_output(self, rng: Random, value: Instr) -> None:
        d, dtype = self._d, i32 if value.dtype is index else value.type
        array = d.new_array(rng, dtype, (self._groups, 3, self._plan.size), Range.SMALL, True)
        place = d.group, d.below(rng, 3), self.invocation()
        self._b.store(d.bind(array, "write"), place, d.cast(value, dtype), skip_outside=True)

    def gather(self, rng: Random, dtype: DType, shape: Shape) -> Tile:
        """A map that loads each element."""
        d, b = self._d, self._b
        d.features.add("map that loads")
        if self._scratches and rng.random() < 0.5:
            scratch = rng.choice(self._scratches)
            buffer, holds = rng.choice(scratch.buffers), scratch.holds
            outer = [*scratch.leading, d.below(rng, scratch.shape[0])]
        else:
            buffer, holds, outer = d.bind(d.new_array(rng, dtype, (50,), Range.SMALL, False), "read"), Range.SMALL, []
        shift = d.below(rng, 7)

        def element() -> Instr:
            mixed = d.op("add", d.op("mul", b.tile_index(0), 3), b.tile_index(len(shape) - 1))
            return b.load(buffer, [*outer, d.op("mod", d.op("add", mixed, shift), 53)], b.const(1, buffer.dtype))

        return d.keep(b.tile_map(shape, element), holds)
