"""How the consumers' fragments are held, and how they come from and go to arrays."""

from __future__ import annotations

from lanewise.backends.cuda.tiles.panels import Panels
from lanewise.backends.cuda.tiles.pipeline import STORE_BYTES, Pipeline
from lanewise.backends.cuda.tiles.role import Role, placeholders
from lanewise.ir import Buffer, DType, Instr
from lanewise.ir.nodes import row_limit
from lanewise.ir.tiles import LEAST_EXPONENTS, SIDE, TileType
from lanewise.ir.types import bool_, f32, i32, index, u16, u32, u64
from lanewise.passes.tiles.expansion import Element, Place

_PAIRS = {1: u16, 2: u32, 4: u64}
"""What holds two elements of each size."""
_MOST_LOADED = 2
"""The fragments that one statement loads whole, before it computes anything."""


def _is_packed(tile: TileType) -> bool:
    """Two to a register, as a product's left operand is."""
    return tile.is_matrix and tile.element in LEAST_EXPONENTS


class Transfers(Role):
    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline)
        number = self.expression(index, "lw_subgroup()")
        each = self.subgroups // pipeline.blocks
        self._in_block = self.op("clamp", number, self.const(0), self.const(each - 1))
        self._subgroup = self.add(self.by("mul", self.rank, each), self._in_block)
        self._loaded: dict[Instr, Buffer] = {}
        self.stages: dict[Instr, tuple[Instr, Instr]] = {}
        """For each fetched tile, its stage and the parity of the round."""
        self._pairs: dict[tuple[Instr, Instr], Instr] = {}

    def subgroup(self) -> Instr:
        return self._subgroup

    def allocate(self, tile: TileType) -> Buffer:
        if _is_packed(tile):
            return self.new_array("tile", u32, (self.count(tile) // 2,), "local")
        return super().allocate(tile)

    def _word(self, tile: TileType, place: Place) -> list[Instr]:
        return [self.by("shr", self.cell(tile, place.own._replace(second=0)), 1)]

    def _half(self, pair: Instr, dtype: DType, second: int) -> Instr:
        bits = self.op("shr", pair, self.const(dtype.bits, pair.type)) if second else pair
        return self.emit("bitcast", self.cast(bits, dtype.unsigned), dtype=dtype)

    def read(self, array: Buffer, tile: TileType, place: Place) -> Instr:
        if _is_packed(tile):
            return self._half(self.take(array, self._word(tile, place)), tile.element, place.own.second)
        return super().read(array, tile, place)

    def fill(self, array: Buffer, tile: TileType, element: Element) -> None:
        if not _is_packed(tile):
            super().fill(array, tile, element)
            return
        with self.pairs(tile) as pair:
            halves = list(map(element, pair))
            if all(each.op == "cast" and each.args[0].dtype is f32 for each in halves):
                word = self.expression(u32, f"lw_to_{tile.element}x2({{0}}, {{1}})", *(each.args[0] for each in halves))
            else:
                word = self.expression(u32, "lw_pack({0}, {1})", *halves)
            self.put(array, self._word(tile, pair[0]), word)

    def statement(self, instr: Instr) -> None:
        if instr not in self.storage.live or self.is_long(instr):
            super().statement(instr)
            return
        loads = [tile for tile in (*self.storage.computed_in(instr), instr) if self._comes_in_chunks(tile)]
        self._loaded = {tile: self._load_chunks(tile) for tile in loads[:_MOST_LOADED]}
        super().statement(instr)
        self._loaded = {}

    def _comes_in_chunks(self, load: Instr) -> bool:
        if load.op != "tile_load" or not _is_packed(load.tile) or self.pipeline.copy_axis(load) != -1:
            return False
        is_whole = self.pipeline.layouts[load.ref].whole_chunks and self.pipeline.is_aligned(load)
        return is_whole and load.tile.columns % 32 == 0 and load.fill.op == "const" and not load.fill.attr

    def _load_chunks(self, load: Instr) -> Buffer:
        """A load that touches eight lines takes the cache as long for 16 bytes a lane as for 4."""
        array, tile, words = load.ref, load.tile, self.allocate(load.tile)
        *outer, top, left = (self.values[arg] for arg in load.args[:-1])
        for band in range(self.bands(tile)):
            rows = [self.add(top, self.top(tile, band), self.by("shr", self.position("lane_id"), 2), k) for k in (0, 8)]
            starts = [self.offset(array, [*outer, row]) for row in rows]
            self.code(
                f"lw_load_band<{tile.columns}>({{0}} + {band * tile.columns // 4}, {{1}} + {{2}}, {{1}} + {{3}}, "
                f"{placeholders(4, 3)});",
                *(words, array, *starts, *(self._width(array, [*outer, row]) for row in rows), self.coordinate(left)),
            )
        return words

    def _width(self, array: Buffer, outer: list[Instr]) -> Instr:
        """Of the row at these indices, which is 0 if there is none."""
        width = self.cast(self.extent(array, array.ndim - 1), i32)
        return self.op("select", self.is_inside(array, outer), width, self.const(0, i32))

    def load_element(self, load: Instr, place: Place) -> Instr:
        """A pair is one load with no branch, so that all of a fragment's can be in flight together.

        Past a row's odd end it reads the rest of an aligned word, which cannot be outside the array's memory.
        """
        array, dtype = load.ref, load.ref.dtype
        if place.own and load in self._loaded:
            return self.read(self._loaded[load], load.tile, place)
        if place.own and load.tile.rows == 1 and (ring := self.pipeline.rings.get(load)):
            start = self.stage_start(ring, self.stages[load][0])
            text = f"lw_row_pair<{dtype.concrete}>({{0}}, {{1}}).of[{place.own.second}]"
            return self.expression(dtype, text, start, self.cast(place.own.eight, u32))
        if place.own and (ring := self.pipeline.rings.get(load)) and self.pipeline.is_streamed(load):
            line, first = (self.cast(at, u32) for at in (place.row, self.by("sub", place.column, place.own.second)))
            text = f"((const lw_run<{dtype.concrete}, 2>*){ring.panels.c_type}::at({{0}}, {{1}}, {{2}}))"
            start = self.stage_start(ring, self.stages[load][0])
            return self.expression(dtype, f"{text}->of[{place.own.second}]", start, line, first)
        can_pair = place.own and load.tile.columns > 1 and dtype.itemsize in _PAIRS and dtype is not bool_
        if (
            not can_pair
            or self.pipeline.copy_axis(load) != -1
            or not self.pipeline.is_aligned(load, 2 * dtype.itemsize)
        ):
            return super().load_element(load, place)
        *outer, _ = self.indices(load, load.tile, place)
        # In 32 bits, and from one address for each row, so that the others are constant distances from it.
        left = self.coordinate(self.values[load.args[-2]])
        column = self.op("add", left, self.cast(place.column, i32))
        is_inside = self.op("in_range", column, self._width(array, outer))
        if not place.own.second:
            pair, row = _PAIRS[dtype.itemsize], self.add(self.offset(array, outer), self.cast(left, index))
            text = f"{{3}} ? *(const {pair}*)({{0}} + {{1}} + {{2}}) : 0"
            self._pairs[load, place.row] = self.expression(
                pair.widened.unsigned, text, array, row, place.column, is_inside
            )
        half, fill = self._half(self._pairs[load, place.row], dtype, place.own.second), self.values[load.fill]
        if not place.own.second and fill.op == "const" and not fill.attr:
            return half
        return self.expression(dtype, "{0} ? {1} : {2}", is_inside, half, fill)

    def store(self, instr: Instr) -> None:
        if instr not in self.pipeline.stores:
            super().store(instr)
            return
        corner, array = [self.values[arg] for arg in instr.args[: instr.ref.ndim]], instr.ref
        if self.pipeline.copy_axis(instr) is None:
            self._write_rows(instr, corner)
            return
        # The copy engine clips a box at the far edges only, and there by whole chunks.
        conditions = [self.starts_aligned(instr), *(self.by("ge", at, 0) for at in corner)]
        if not self.pipeline.layouts[array].whole_chunks:
            room = self.by("sub", self.extent(array, array.ndim - 1), instr.value.tile.columns)
            conditions.append(self.op("le", corner[-1], room))
        if limit := row_limit(instr):  # Each subgroup sends its own bands, so it can choose for itself.
            ends = (self.add(self.top(instr.value.tile, band), SIDE) for band in range(self.bands(instr.value.tile)))
            conditions += [self.op("le", end, self.values[limit]) for end in ends]
        branch = self.control("if", self.all_of(conditions))
        with self.inside(branch.blocks[0]):
            self._send(instr, corner)
        with self.inside(branch.blocks[1]):
            super().store(instr)

    def _leaving(self, store: Instr) -> tuple[Buffer, Panels, Instr]:
        """The fragment, and the kind and the place of the panels through which this subgroup's bands go."""
        tile = store.value.tile
        self.fill(words := self.allocate(tile), tile, lambda place: self.element(store.value, place))
        start = self.cast(self.add(self.by("mul", self._in_block, STORE_BYTES), self.pipeline.stores_start), u32)
        return words, Panels(tile.element, SIDE, tile.columns, False), start

    def _write_rows(self, store: Instr, corner: list[Instr]) -> None:
        array, tile, (words, panels, start), limit = store.ref, store.value.tile, self._leaving(store), row_limit(store)
        *outer, top, left = corner
        pitch = self.emit("stride", dtype=index, attr=array.ndim - 2, ref=array)
        for band in range(self.bands(tile)):
            first = self.add(top, self.top(tile, band))
            rows = self.op("sub", self.extent(array, array.ndim - 2), first)
            rows = self.op("minimum", rows, self.op("sub", self.values[limit], self.top(tile, band))) if limit else rows
            with self.only_if(self.is_inside(array, outer), *self.is_first_holder(tile, band)):
                self.code(
                    f"lw_write_band<{panels.c_type}>({{0}} + {band * tile.columns // 4}, {{1}}, (u16*){{2}} + {{3}}, "
                    f"{placeholders(4, 5)});",
                    *(words, start, array, self.offset(array, [*outer, first]), pitch, first, rows),
                    *(left, self.extent(array, array.ndim - 1)),
                )

    def _send(self, store: Instr, corner: list[Instr]) -> None:
        tile, (words, panels, start) = store.value.tile, self._leaving(store)
        for band in range(self.bands(tile)):
            at = self.coordinates([*corner[:-2], self.add(corner[-2], self.top(tile, band)), corner[-1]], panels)
            call = f"lw_send_band<{panels.c_type}>({self.pipeline.tensor_map(store.ref, panels)}"
            with self.only_if(*self.is_first_holder(tile, band)):
                self.code(
                    f"{call}, {{0}} + {band * tile.columns // 4}, {placeholders(1, 1 + len(at))});", words, start, *at
                )
