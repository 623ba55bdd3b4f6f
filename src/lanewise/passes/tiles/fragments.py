"""Tiles on a GPU: each invocation holds a fragment in its registers, in the layout that tensor cores have.

The subgroups take bands of 16 rows in turn. Of a band, lane `l` has rows `l // 4` and `l // 4 + 8`, and of each eight
columns the pair from `l % 4 * 2`. So four lanes have a row, and reducing it takes two shuffles. A row or a column that
broadcasts is repeated wherever it is needed. Subgroups that are left over repeat a band, and store nothing.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from lanewise.analysis.facts import Facts
from lanewise.errors import CompileError, Diagnostic
from lanewise.ir import SUBGROUP_SIZE, Buffer, DType, Instr, Program
from lanewise.ir.nodes import ROLLED, UNROLLED
from lanewise.ir.tiles import SIDE, TileType
from lanewise.passes.positions import flat_local_id
from lanewise.passes.tiles.expansion import Element, Expansion, Place, hopper_depth
from lanewise.passes.tiles.storage import REDUCTIONS, factor

_MOST_UNROLLED = 24_000
"""Instructions in one loop over a fragment. A compiler takes about a second for so many."""
_ENOUGH_SCRATCH = 40 << 10
_COLLECTIVES_ROOM = 8
"""The bytes for each invocation that are left to collectives which go through shared memory."""


class Own(NamedTuple):
    """Where an element is in its invocation's fragment."""

    band: Instr
    lower: Instr
    """0 or 1, for the two rows in a band."""
    eight: Instr
    second: int
    """0 or 1, for the two columns in an eight."""


class _Slab(NamedTuple):
    """Some rows or some columns of a tile, in shared memory."""

    array: Buffer
    start: int
    pitch: int


def expand_in_fragments(program: Program, facts: Facts, shared_bytes: int) -> Program:
    return Fragments(program, facts, shared_bytes).run()


def too_much_memory(instr: Instr, needed: int, room: int) -> CompileError:
    message = f"The tiles here need {needed:,} bytes of shared memory, and this device has {max(room, 0):,} left."
    fix = "use smaller tiles, as with a shorter inner axis for each `tile_dot`, or smaller shared arrays."
    return CompileError([Diagnostic("too-much-memory", message, fix, instr.site)])


class Fragments(Expansion):
    least_item = 4
    """What an element of a shared array takes on some targets, in bytes."""

    def __init__(self, program: Program, facts: Facts, shared_bytes: int, reuses: bool = True) -> None:
        super().__init__(program, facts, reuses)
        self.size = math.prod(program.workgroup_size)
        self.subgroups = self.size // SUBGROUP_SIZE
        taken = sum(a.size * max(a.dtype.itemsize, self.least_item) for a in program.arrays if a.space == "shared")
        self._room = shared_bytes - taken - _COLLECTIVES_ROOM * self.size
        self._scratch: dict[DType, Buffer] = {}
        self._unrolling = UNROLLED

    def bands(self, tile: TileType) -> int:
        """How many each subgroup has."""
        return -(-tile.rows // (SIDE * self.subgroups))

    def count(self, tile: TileType) -> int:
        """The number of elements in a fragment."""
        return (2 * self.bands(tile) if tile.rows > 1 else 1) * (tile.columns // 4 if tile.columns > 1 else 1)

    def subgroup(self) -> Instr:
        return self.by("shr", flat_local_id(self), 5)

    def top(self, tile: TileType, band: Instr | int) -> Instr:
        """The first row of one of this subgroup's bands."""
        number, count = self.add(self.by("mul", band, self.subgroups), self.subgroup()), max(tile.rows // SIDE, 1)
        return self.by("mul", self.by("mod", number, count) if count % self.subgroups else number, SIDE)

    def is_first_holder(self, tile: TileType, band: Instr | int) -> list[Instr]:
        """The conditions under which no other invocation that holds an element is to store it."""
        lane, count, conditions = self.position("lane_id"), max(tile.rows // SIDE, 1), []
        if count % self.subgroups:
            conditions.append(self.by("lt", self.add(self.by("mul", band, self.subgroups), self.subgroup()), count))
        if not tile.is_matrix:
            conditions.append(self.by("eq", self.by("bit_and", lane, 3 if tile.columns == 1 else 28), 0))
        return conditions

    def pair(self, tile: TileType, band: Instr, lower: Instr, eight: Instr) -> list[Place]:
        lane = self.position("lane_id")
        row = self.add(self.top(tile, band), self.by("shr", lane, 2), self.by("mul", lower, 8))
        column = self.add(self.by("mul", self.by("bit_and", lane, 3), 2), self.by("mul", eight, 8))
        return [Place(row, self.add(column, k), Own(band, lower, eight, k)) for k in range(min(tile.columns, 2))]

    @contextmanager
    def pairs(self, tile: TileType) -> Iterator[list[Place]]:
        """A loop over this invocation's pairs of neighbours. A column has single elements."""
        loop = functools.partial(self.counting, 0, attr=self._unrolling)
        with loop(self.bands(tile)) as band, loop(max(tile.columns // 8, 1)) as eight, loop(min(tile.rows, 2)) as lower:
            yield self.pair(tile, band, lower, eight)

    def cell(self, tile: TileType, own: Own) -> Instr:
        if tile.is_matrix:
            band = self.by("mul", own.band, tile.columns // 2)
            return self.add(band, self.by("mul", own.eight, 4), self.by("mul", own.lower, 2), own.second)
        major, minor = (own.band, own.lower) if tile.columns == 1 else (own.eight, self.const(own.second))
        return self.add(self.by("mul", major, 2), minor)

    def allocate(self, tile: TileType) -> Buffer:
        return self.new_array("tile", tile.element, (self.count(tile),), "local")

    def read(self, array: Buffer, tile: TileType, place: Place) -> Instr:
        return self.take(array, [self.cell(tile, place.own)])

    def fill(self, array: Buffer, tile: TileType, element: Element) -> None:
        self.for_each(tile, lambda place: self.put(array, [self.cell(tile, place.own)], element(place)))

    def for_each(
        self, tile: TileType, action: Callable[[Place], None], once: bool = False, limit: Instr | None = None
    ) -> None:
        with self.pairs(tile) as pair:
            conditions = self.is_first_holder(tile, pair[0].own.band) if once else []
            conditions += [self.op("lt", pair[0].row, limit)] if limit else []
            with self.only_if(*conditions):  # One branch for the pair, which may share a load.
                for place in pair:
                    action(place)

    def is_long(self, instr: Instr) -> bool:
        if instr.op not in ("tile_map", "tile_store", *REDUCTIONS):
            return False
        return self.storage.cost(instr) * self.count((instr.value if instr.args else instr).tile) > _MOST_UNROLLED

    def statement(self, instr: Instr) -> None:
        """A long function of elements stays a loop. It works on copies, so that the tiles stay in registers."""
        storage = self.storage
        if instr not in storage.live or not self.is_long(instr):
            return super().statement(instr)
        reads = sorted(storage.reads(instr), key=storage.order.__getitem__)
        homes = {storage.array(tile): self.home(tile) for tile in (*reads, *[instr] * (instr.dtype is not None))}
        for key, home in homes.items():
            self.homes[key] = self.allocate(key.tile)
            if key in map(storage.array, reads):
                self.fill(self.homes[key], key.tile, functools.partial(self.read, home, key.tile))
        with self._rolled():
            super().statement(instr)
        if instr.dtype is not None:
            self.fill(
                homes[storage.array(instr)], instr.tile, functools.partial(self.read, self.home(instr), instr.tile)
            )
        self.homes |= homes
        return None

    def sibling(self, tile: Instr) -> Instr | None:
        """The next map, if it is computed in this one's loop."""
        other = self.storage.siblings.get(tile)
        return other if other and all(x in self.storage.live and not self.is_long(x) for x in (tile, other)) else None

    def hold(self, tile: Instr) -> None:
        def action(place: Place) -> None:
            known: dict[Any, Instr] = {}
            values = [self._computed(each, place, known) for each in pair]
            for each, value in zip(pair, values, strict=True):
                self.put(self.home(each), [self.cell(tile.tile, place.own)], value)

        if other := self.sibling(tile):
            pair = tile, other
            self.for_each(tile.tile, action)
        elif tile not in map(self.sibling, self.storage.siblings):
            super().hold(tile)

    @contextmanager
    def _rolled(self, is_rolled: bool = True) -> Iterator[None]:
        self._unrolling = ROLLED if is_rolled else UNROLLED
        yield
        self._unrolling = UNROLLED

    def reduce(self, instr: Instr) -> None:
        def element(place: Place) -> Instr:
            pair = functools.partial(self.pair, instr.value.tile, place.own.band, place.own.lower)
            total = self.partial_result(instr, pair, self._unrolling)
            for distance in (1, 2):
                other = self.collective(
                    "subgroup_shuffle", total, self.by("bit_xor", self.position("lane_id"), distance)
                )
                total = self.op(REDUCTIONS[instr.op], total, other)
            return total

        self.fill(self.home(instr), instr.tile, element)

    def transpose(self, instr: Instr) -> None:
        source, dtype, home = instr.value, instr.tile.element, self.home(instr)
        height = self._thickness(instr, dtype, source.tile.rows, 1, lambda rows: rows * (source.tile.columns + 1))
        slab = _Slab(self._scratch[dtype], 0, source.tile.columns + 1)
        with self.counting(0, source.tile.rows, height) as first:

            def element(place: Place) -> Instr:
                row, column = (at if side > 1 else self.const(0) for at, side in zip(place[1::-1], sides, strict=True))
                row = self.by("sub", row, first)
                value = self.take(slab.array, [self._in_slab(slab, row, column)])
                return self.op("select", self.by("in_range", row, height), value, self.read(home, instr.tile, place))

            sides = source.tile.rows, source.tile.columns
            self.emit("barrier")
            self._stage(source, slab, False, first, height)
            self.emit("barrier")
            self.fill(home, instr.tile, element)

    def multiply(self, dot: Instr) -> None:
        tile, step, depth = dot.tile, hopper_depth(dot), dot.args[0].tile.columns
        factors, sides = [factor(dot, side) for side in (0, 1)], (tile.rows, tile.columns)

        def cells(side: int, thickness: int) -> int:
            return sides[side] * (thickness + 1) if factors[side][1] else thickness * (sides[side] + 1)

        thickness = self._thickness(dot, tile.element, depth, step, lambda n: cells(0, n) + cells(1, n))
        slabs = [
            _Slab(
                self._scratch[tile.element], cells(0, thickness) * side, (thickness if along_rows else sides[side]) + 1
            )
            for side, (_, along_rows) in enumerate(factors)
        ]
        self.start_sum(dot)
        with self.counting(0, depth, thickness, ROLLED) as first:
            self.emit("barrier")
            for (source, along_rows), slab in zip(factors, slabs, strict=True):
                self._stage(source, slab, along_rows, first, thickness)
            self.emit("barrier")
            with self.counting(0, thickness, step, ROLLED) as start, self._rolled(step > 1):

                def terms(side: int, at: Instr) -> list[Instr]:
                    places = [(at, self.add(start, k))[:: 1 if factors[side][1] else -1] for k in range(step)]
                    return [self.take(slabs[side].array, [self._in_slab(slabs[side], *place)]) for place in places]

                def element(place: Place) -> Instr:
                    total = self.read(self.home(dot), tile, place)
                    return self.add_products(dot, total, terms(0, place.row), terms(1, place.column))

                self.fill(self.home(dot), tile, element)

    def _thickness(self, instr: Instr, dtype: DType, length: int, step: int, cells: Callable[[int], int]) -> int:
        """How much of an axis goes through shared memory at a time. This makes room for it."""
        item = max(dtype.itemsize, self.least_item)
        others = sum(
            a.size * max(a.dtype.itemsize, self.least_item) for a in self._scratch.values() if a.dtype is not dtype
        )
        room = self._room - others
        if cells(step) * item > room:
            raise too_much_memory(instr, cells(step) * item, room)
        enough = min(room // 2, _ENOUGH_SCRATCH)  # Half is left for tiles of other types.
        fitting = (n for n in range(step, length + 1, step) if length % n == 0 and cells(n) * item <= enough)
        thickness = max(fitting, default=step)
        if dtype not in self._scratch:
            self._scratch[dtype] = self.new_array("slabs", dtype, (0,), "shared")
        self._scratch[dtype].shape = (max(self._scratch[dtype].size, cells(thickness)),)
        return thickness

    def _in_slab(self, slab: _Slab, row: Instr, column: Instr) -> Instr:
        return self.add(self.by("mul", row, slab.pitch), column, slab.start)

    def _stage(self, source: Instr, slab: _Slab, cuts_columns: bool, first: Instr, thickness: int) -> None:
        """Write `thickness` columns or rows of a tile, from `first` on."""
        tile = source.tile

        def write(row: Instr, column: Instr, place: Place) -> None:
            value = self.cast(self.element(source, place), slab.array.dtype)
            self.put(slab.array, [self._in_slab(slab, row, column)], value)

        def write_own(place: Place) -> None:
            at = [self.const(0), *self.offsets(tile, place)][-2:]
            at[cuts_columns] = self.by("sub", at[cuts_columns], first)
            with self.only_if(self.by("in_range", at[cuts_columns], thickness)):
                write(at[0], at[1], place)

        if source not in self.storage.free:
            self.for_each(tile, write_own, once=True)
            return
        rows, columns = (tile.rows, thickness) if cuts_columns else (thickness, tile.columns)
        with self.counting(0, rows * columns, self.size) as start:
            number = self.add(start, flat_local_id(self))
            with self.only_if(self.by("lt", number, rows * columns)):
                row, column = self.by("floor_div", number, columns), self.by("mod", number, columns)
                place = Place(row, self.add(first, column)) if cuts_columns else Place(self.add(first, row), column)
                write(row, column, place)
