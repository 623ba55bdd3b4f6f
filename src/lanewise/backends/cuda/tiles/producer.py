"""The producer's program: the slice that leads to each fetch, and the fetch."""

from __future__ import annotations

import math

from lanewise.backends.cuda.tiles.fetches import Ring
from lanewise.backends.cuda.tiles.panels import Panels
from lanewise.backends.cuda.tiles.role import Role, placeholders
from lanewise.ir import Instr, Program
from lanewise.ir.nodes import ROLLED, UNROLLED
from lanewise.ir.types import bool_, index, u32
from lanewise.passes.tiles.expansion import Place
from lanewise.passes.tiles.storage import is_on_tiles

_LOADS_IN_FLIGHT = 16


class Producer(Role):
    def run(self) -> Program:
        pipeline = self.pipeline
        self._thread = self.by(
            "bit_and", self.expression(index, f"threadIdx.x - {pipeline.consumers}"), pipeline.producers - 1
        )
        with self.only_if(*[self._is_first()] * pipeline.is_copied_by_one):
            self.visit(self.program.body)
        if any(ring.method == "cp.async" for ring in pipeline.rings.values()):
            self.code('asm volatile("cp.async.wait_all;" ::: "memory");')
        self.arrays = [array for array in self.arrays if array not in self.program.arrays]
        return self.finish_like(self.program)

    def _is_first(self) -> Instr:
        return self.expression(bool_, f"threadIdx.x == {self.pipeline.consumers}")

    def statement(self, instr: Instr) -> None:
        if instr in self.pipeline.prefetched:
            self._prefetch(instr)
        if ring := self.pipeline.rings.get(instr):
            self._fetch(instr, ring)
        elif instr in self.pipeline.slice and not is_on_tiles(instr):
            super().statement(instr)
            if instr.op == "for" and any(each in self.pipeline.rings for each in instr.blocks[0]):
                self.values[instr].attr = ROLLED

    def _fetch(self, tile: Instr, ring: Ring) -> None:
        stage, phase = self.next_stage(ring)
        start, full = self.stage_start(ring, stage), self.full(ring, stage)
        with self.only_if(*[self._is_first()] * (ring.is_copied_by_one and not self.pipeline.is_copied_by_one)):
            # A new barrier counts as having finished the round before the first.
            self.code("lw_wait({0}, {1});", self.empty(ring, stage), self.op("bit_xor", phase, self.const(1, u32)))
            if ring.is_aligned:
                self._by_method(tile, ring, start, full)
                return
            ways = self.control("if", self.starts_aligned(tile)).blocks
            for block, way in zip(ways, (self._by_method, self._by_elements), strict=True):
                with self.inside(block):
                    way(tile, ring, start, full)

    def _by_method(self, tile: Instr, ring: Ring, start: Instr, full: Instr) -> None:
        if ring.method != "tma":
            (self._by_elements if ring.method == "threads" else self._by_chunks)(tile, ring, start, full)
        elif ring.is_copied_by_one:
            self._by_engine(tile, ring, start, full)
        else:
            first, others = self.control("if", self._is_first()).blocks
            with self.inside(first):
                self._by_engine(tile, ring, start, full)
            with self.inside(others):
                self.code("lw_arrive({0});", full)

    def _by_engine(self, load: Instr, ring: Ring, start: Instr, full: Instr) -> None:
        panels, is_shared = ring.panels, self.pipeline.is_multicast(ring)
        # Whole boxes count, even where they leave the array, and so do those that the other block sends.
        self.code(f"lw_expect({{0}}, {panels.lines * panels.length * panels.dtype.itemsize});", full)
        if is_shared:
            start = self.op("add", start, self.cast(self.by("mul", self.rank, panels.lines // 2 * panels.width), u32))
        halved = int(panels.is_turned) if is_shared else ring.halved_axis
        function = "lw_share_box" if is_shared else "lw_fetch_box"
        self._boxes(load, panels, halved, 1 + is_shared, f"{function}($MAP, {{0}} + $OFFSET, {{1}}, $AT);", start, full)

    def _prefetch(self, load: Instr) -> None:
        blocks, tile = self.pipeline.blocks, load.tile
        panels = Panels(tile.element, tile.rows // blocks, tile.columns, False)
        with self.only_if(self._is_first(), *(self.by("ge", self.values[at], 0) for at in load.args[:-1])):
            self._boxes(load, panels, 0 if blocks > 1 else None, 1, "lw_prefetch_box($MAP, $AT);")

    def _boxes(self, load: Instr, panels: Panels, halved: int | None, parts: int, call: str, *operands: Instr) -> None:
        """A call for each box of a tile, or of this block's half along the axis `halved`."""
        corner, (length, lines) = [self.values[arg] for arg in load.args[:-1]], panels.box(parts)
        if halved is not None:
            corner[halved - 2] = self.add(corner[halved - 2], self.by("mul", self.rank, load.tile.shape[halved] // 2))
        at, first = self.coordinates(corner, panels), len(operands)
        call = call.replace("$MAP", self.pipeline.tensor_map(load.ref, panels, parts))
        calls = []
        for position in range(0, panels.length, length):
            for line in range(0, panels.lines // parts, lines):
                distances = (position, line, *[0] * (len(at) - 2))
                places = ", ".join(f"{{{k}}} + {distance}" for k, distance in enumerate(distances, first))
                calls.append(call.replace("$OFFSET", str(panels.offset(line, position))).replace("$AT", places))
        self.code("\n".join(calls), *operands, *at)

    def _by_chunks(self, load: Instr, ring: Ring, start: Instr, full: Instr) -> None:
        array, corner = load.ref, [self.values[arg] for arg in load.args[:-1]]
        across, along = [array.ndim - 2, array.ndim - 1][:: -1 if ring.panels.is_turned else 1]
        lines = self.op("select", self.is_inside(array, corner[:-2]), self.extent(array, across), self.const(0))
        pitch = self.emit("stride", dtype=index, attr=across, ref=array)
        self.code(
            f"lw_fetch_chunks<{ring.panels.c_type}, {self.pipeline.producers}>({{0}} + {{1}}, {placeholders(2, 8)});",
            *(array, self.offset(array, corner[:-2]), start, full, self.cast(self._thread, u32)),
            *(corner[across], corner[along], lines, self.extent(array, along), pitch),
        )

    def _by_elements(self, tile: Instr, ring: Ring, start: Instr, full: Instr) -> None:
        panels, threads = ring.panels, self.pipeline.producers
        rounds = tile.tile.size // threads
        count = math.gcd(rounds, _LOADS_IN_FLIGHT)
        values = self.new_array("fetched", panels.dtype, (count,), "local")
        with self.counting(0, rounds, count, ROLLED) as first:

            def place(k: Instr) -> Place:
                number = self.add(self.by("mul", self.add(first, k), threads), self._thread)
                line, position = (self.by(op, number, panels.length) for op in ("floor_div", "mod"))
                return Place(position, line) if panels.is_turned else Place(line, position)

            with self.counting(0, count, attr=UNROLLED) as k:
                self.put(values, [k], self.element(tile, place(k)))
            with self.counting(0, count, attr=UNROLLED) as k:
                self.write_panels(panels, start, place(k), self.take(values, [k]))
        self.code("lw_fence_async();\n" * self.pipeline.target.is_hopper + "lw_arrive({0});", full)
