"""Tiles on a CPU, where a workgroup's memory is all alike: each is a shared array, and lanes run along its rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lanewise.analysis.facts import Facts
from lanewise.ir import SUBGROUP_SIZE, Buffer, Instr, Program
from lanewise.ir.sizes import floor_power
from lanewise.ir.tiles import SIDE, TileType, tile_type
from lanewise.passes.positions import flat_local_id
from lanewise.passes.tiles.expansion import Element, Expansion, Place, hopper_depth
from lanewise.passes.tiles.storage import REDUCTIONS, factor


def expand_in_shared(program: Program, facts: Facts, register_bytes: int) -> Program:
    return _InShared(program, facts, register_bytes).run()


class _InShared(Expansion):
    def __init__(self, program: Program, facts: Facts, register_bytes: int) -> None:
        super().__init__(program, facts)
        self._register_bytes = register_bytes
        self._subgroups = math.prod(program.workgroup_size) // SUBGROUP_SIZE
        self._operands: dict[tuple[int, TileType], Buffer] = {}

    def allocate(self, tile: TileType) -> Buffer:
        # Whole vectors fit each row, so that a product's inner loop has no mask.
        shape = (1, tile.rows) if tile.columns == 1 else (tile.rows, tile.columns)
        return self.new_array("tile", tile.element, (shape[0], shape[1] + -shape[1] % SUBGROUP_SIZE), "shared")

    def _cell(self, tile: TileType, place: Place) -> list[Instr]:
        return [*place[:2]] if tile.is_matrix else [self.const(0), place.row if tile.rows > 1 else place.column]

    def read(self, array: Buffer, tile: TileType, place: Place) -> Instr:
        return self.take(array, self._cell(tile, place))

    def fill(self, array: Buffer, tile: TileType, element: Element) -> None:
        self.for_each(tile, lambda place: self.put(array, self._cell(tile, place), element(place)))

    @contextmanager
    def _shared_out(self, rows: int, height: int, columns: int) -> Iterator[tuple[Instr, Instr]]:
        """Each subgroup takes strips of `height` rows, a vector of columns at a time."""
        subgroup = self.collective("subgroup_shuffle", self.by("shr", flat_local_id(self), 5), self.const(0))
        first = self.by("mul", self.op("clamp", subgroup, self.const(0), self.const(self._subgroups - 1)), height)
        with (
            self.counting(first, rows, height * self._subgroups) as row,
            self.counting(0, columns, SUBGROUP_SIZE) as left,
        ):
            yield row, self.add(left, self.position("lane_id"))
        self.emit("barrier")

    def for_each(self, tile: TileType, action: Callable[[Place], None], once: bool = False) -> None:
        rows, columns = (1, tile.rows) if tile.columns == 1 else (tile.rows, tile.columns)
        with self._shared_out(rows, 1, columns) as (row, column):
            with self.only_if(*[self.by("lt", column, columns)] * bool(columns % SUBGROUP_SIZE)):
                action(Place(column, row, True) if tile.columns == 1 else Place(row, column, True))

    def reduce(self, instr: Instr) -> None:
        def element(place: Place) -> Instr:
            def part(first: int) -> Instr:
                def pair(eight: Instr) -> list[Place]:
                    return [Place(place.row, self.add(self.by("mul", eight, 8), first + k), True) for k in (0, 1)]

                return self.partial_result(instr, pair, None)

            op = REDUCTIONS[instr.op]
            return self.op(op, self.op(op, part(0), part(2)), self.op(op, part(4), part(6)))

        self.fill(self.home(instr), instr.tile, element)

    def transpose(self, instr: Instr) -> None:
        self.fill(self.home(instr), instr.tile, lambda at: self.element(instr.value, Place(at.column, at.row, True)))

    def _operand(self, dot: Instr, side: int) -> Buffer:
        """In the sum's type, and the right way round."""
        (tile, along_rows), wanted = factor(dot, side), tile_type(dot.tile.element, dot.args[side].tile.shape)
        is_turned, own = along_rows != (side == 0), None if tile in self.storage.free else True
        if own and not is_turned and tile.dtype is wanted:
            return self.home(tile)

        def element(at: Place) -> Instr:
            place = Place(at.column, at.row, own) if is_turned else Place(at.row, at.column, own)
            return self.cast(self.element(tile, place), wanted.element)

        if (side, wanted) not in self._operands:
            self._operands[side, wanted] = self.allocate(wanted)
        self.fill(self._operands[side, wanted], wanted, element)
        return self._operands[side, wanted]

    def multiply(self, dot: Instr) -> None:
        a, b, tile, step = self._operand(dot, 0), self._operand(dot, 1), dot.tile, hopper_depth(dot)
        self.start_sum(dot)
        # The registers hold a strip of sums, a row of `b`, and the elements of `a`.
        fitting = self._register_bytes // (SUBGROUP_SIZE * tile.element.itemsize) - 2
        height, sums = 1 if step > 1 else min(floor_power(max(fitting, 1)), SIDE), self.home(dot)
        with self._shared_out(tile.rows, height, tile.columns) as (top, column):
            rows = [self.add(top, k) for k in range(height)]
            totals = [self.var(self.take(sums, (row, column))) for row in rows]
            with self.counting(0, dot.args[0].tile.columns, step) as start:
                inner = [self.add(start, k) for k in range(step)]
                right = [self.take(b, (k, column)) for k in inner]
                for row, total in zip(rows, totals, strict=True):
                    self.set(
                        total, self.add_products(dot, self.get(total), [self.take(a, (row, k)) for k in inner], right)
                    )
            for row, total in zip(rows, totals, strict=True):
                self.put(sums, (row, column), self.get(total))
