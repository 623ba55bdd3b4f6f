"""Tiles on a CPU, where a workgroup's memory is all alike: each is a shared array, and lanes run along its rows.

One core runs the whole workgroup, so its first subgroup does all the work, in the order that suits the cache. Where a
vector has pieces of several rows, its indices are the lane's number shifted or masked, which the backend moves in runs.
"""

from __future__ import annotations

import math
from abc import ABC
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from lanewise.analysis.facts import Facts
from lanewise.ir import SUBGROUP_SIZE, Buffer, Instr, Program
from lanewise.ir.tiles import SIDE, TileType
from lanewise.passes.positions import flat_local_id
from lanewise.passes.tiles.expansion import Element, Expansion, Place
from lanewise.passes.tiles.storage import REDUCTIONS

_CACHE_LINE = 64
_QUAD = 4
"""A CPU shuffles most cheaply within this many lanes."""


class InShared(Expansion, ABC):
    def __init__(self, program: Program, facts: Facts) -> None:
        super().__init__(program, facts)
        self._spare: dict[TileType, list[Buffer]] = defaultdict(list)

    def allocate(self, tile: TileType) -> Buffer:
        if not tile.is_matrix:
            return self.new_array("tile", tile.element, (1, tile.size), "shared")
        # With an odd number of lines in a row, a column is spread over all the cache's sets.
        line = _CACHE_LINE // tile.element.itemsize
        return self.new_array("tile", tile.element, (tile.rows, (-(-tile.columns // line) | 1) * line), "shared")

    def borrow(self, tile: TileType) -> Buffer:
        """An array that is no tile's home."""
        return self._spare[tile].pop() if self._spare[tile] else self.allocate(tile)

    def give_back(self, array: Buffer, tile: TileType) -> None:
        self._spare[tile].append(array)

    def _cell(self, tile: TileType, place: Place) -> list[Instr]:
        return [*place[:2]] if tile.is_matrix else [self.const(0), place.row if tile.rows > 1 else place.column]

    def read(self, array: Buffer, tile: TileType, place: Place) -> Instr:
        return self.take(array, self._cell(tile, place))

    def fill(self, array: Buffer, tile: TileType, element: Element) -> None:
        self.for_each(tile, lambda place: self.put(array, self._cell(tile, place), element(place)))

    @contextmanager
    def in_first_subgroup(self) -> Iterator[None]:
        if math.prod(self.workgroup_size) == SUBGROUP_SIZE:
            yield
        else:
            first = self.collective("subgroup_shuffle", flat_local_id(self), self.const(0))
            with self.only_if(self.by("eq", first, 0)):
                yield
        self.emit("barrier")

    def in_runs(self, length: int) -> tuple[Instr, Instr]:
        """Which run of lanes this one is in, and its place there."""
        lane = self.position("lane_id")
        if length == SUBGROUP_SIZE:
            return self.const(0), lane
        return self.by("shr", lane, length.bit_length() - 1), self.by("bit_and", lane, length - 1)

    def for_each(
        self, tile: TileType, action: Callable[[Place], None], once: bool = False, limit: Instr | None = None
    ) -> None:
        rows, columns = (1, tile.rows) if tile.columns == 1 else (tile.rows, tile.columns)
        with self.in_first_subgroup(), self.counting(0, rows) as row, self.counting(0, columns, SUBGROUP_SIZE) as left:
            column = self.add(left, self.position("lane_id"))
            place = Place(column, row, True) if tile.columns == 1 else Place(row, column, True)
            with (
                self.only_if(*[self.by("lt", column, columns)] * bool(columns % SUBGROUP_SIZE)),
                self.only_if(*([self.op("lt", place.row, limit)] if limit else [])),
            ):
                action(place)

    def _unzipped(self, vectors: Sequence[Instr]) -> list[Instr]:
        """Within each quad, the even lanes of each pair of vectors side by side. After those come the odd ones."""
        lane = self.position("lane_id")
        even = self.add(self.by("bit_and", lane, -_QUAD), self.by("shl", self.by("bit_and", lane, 1), 1))
        is_first = self.by("eq", self.by("bit_and", lane, 2), 0)
        return [
            self.op("select", is_first, *(self.collective("subgroup_shuffle", each, source) for each in pair))
            for source in (even, self.add(even, 1))
            for pair in zip(vectors[::2], vectors[1::2], strict=True)
        ]

    def reduce(self, instr: Instr) -> None:
        source = instr.value
        if source in self.storage.held:
            self._reduce_rows(instr, self.home(source))
            return
        array = self.borrow(source.tile)
        self.fill(array, source.tile, lambda place: self.element(source, place))
        self._reduce_rows(instr, array)
        self.give_back(array, source.tile)

    def _reduce_rows(self, instr: Instr, array: Buffer) -> None:
        """Each lane keeps one of a row's four partial results, which takes two neighbours in each eight columns."""
        op = REDUCTIONS[instr.op]
        with self.in_first_subgroup(), self.counting(0, instr.tile.rows, 8) as top:
            run, within = self.in_runs(8)
            rows = [self.add(top, run, run, k) for k in range(2)]

            def neighbours(left: Instr | int) -> list[Instr]:
                return self._unzipped([self.take(array, (row, self.add(left, within))) for row in rows])

            total = self.var(self.op(op, *neighbours(0)))
            with self.counting(8, instr.value.tile.columns, 8) as left:
                for term in neighbours(left):
                    self.set(total, self.op(op, self.get(total), term))
            # Each quad of run n then starts with one half of row 2 n, and that of the next row.
            halves = self.op(op, *self._unzipped([self.get(total)] * 2))
            lane = self.position("lane_id")
            first = self.add(self.by("shl", self.by("bit_and", lane, 6), 2), self.by("bit_and", lane, 1))
            both = (self.collective("subgroup_shuffle", halves, at) for at in (first, self.add(first, _QUAD)))
            self.put(self.home(instr), (self.const(0), self.add(top, within)), self.op(op, *both))

    def transpose(self, instr: Instr) -> None:
        if instr.tile.is_matrix:
            self.turn(self.home(instr), instr.tile, self.home(instr.value))
        else:
            source = instr.value
            self.fill(self.home(instr), instr.tile, lambda at: self.element(source, Place(at.column, at.row, True)))

    def turn(self, array: Buffer, tile: TileType, source: Buffer) -> None:
        """Fill the array of a matrix from that of its transpose. Each quad of four vectors turns a square of 4 x 4."""
        with (
            self.in_first_subgroup(),
            self.counting(0, tile.columns, SIDE) as left,
            self.counting(0, tile.rows, 2 * _QUAD) as top,
        ):
            (quad, in_quad), (half, in_half) = self.in_runs(_QUAD), self.in_runs(SIDE)
            row = self.add(top, self.by("mul", half, _QUAD))
            column = self.add(left, self.by("mul", self.by("bit_and", quad, 3), _QUAD))
            vectors = [self.take(source, (self.add(column, k), self.add(row, in_quad))) for k in range(_QUAD)]
            for k, vector in enumerate(self._unzipped(self._unzipped(vectors))):
                self.put(array, (self.add(row, k), self.add(left, in_half)), vector)
