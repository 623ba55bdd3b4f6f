"""The consumers' program: products, and the waits around them.

A `wgmma` only starts a product. The wait comes as late as it can: just before other code touches the result or an
operand in registers. Products finish in the order of their issue, so a wait says how many may still be running.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from lanewise.analysis.control import ControlEffects
from lanewise.backends.cuda.tiles.fetches import Ring
from lanewise.backends.cuda.tiles.pipeline import Pipeline
from lanewise.backends.cuda.tiles.products import Operand, Product
from lanewise.backends.cuda.tiles.transfers import Transfers
from lanewise.ir import Block, Buffer, Instr, Program, walk
from lanewise.ir.instructions import JUMPS, SLOT_OPS
from lanewise.ir.nodes import ROLLED
from lanewise.ir.types import u32
from lanewise.passes.tiles.expansion import Place
from lanewise.passes.tiles.storage import factor, target

_NO_STAGE = 0xFFFF_FFFF


class _Stage(NamedTuple):
    ring: Ring
    number: Instr
    may_be_none: bool = False


@dataclass
class _Running:
    """One or more products that may not have finished."""

    sums: list[Buffer]
    left: Buffer | None = None
    fetched: tuple[Instr, ...] = ()
    releases: list[_Stage] = field(default_factory=list)
    """The stages that are free once they have."""


class Consumer(Transfers):
    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline)
        self.definitions: dict[str, None] = {}
        self._running: list[_Running] = []
        self._leaves = ControlEffects(self.program.body).leaves
        self._first_uses: dict[Instr, list[Instr]] = defaultdict(list)
        self._last_uses: dict[Instr, list[Instr]] = defaultdict(list)
        for fetch in (fetch for ring in dict.fromkeys(pipeline.rings.values()) for fetch in ring.fetches):
            self._first_uses[fetch.first].append(fetch.tile)
            self._last_uses[fetch.last].append(fetch.tile)

    def run(self) -> Program:
        self.visit(self.program.body)
        if self.pipeline.stores:  # Shared memory must outlast the copies that read it.
            self.code("lw_await_reads<0>();")
        return self.finish_like(self.program)

    def visit(self, block: Block) -> None:
        super().visit(block)
        self._wait_for(len(self._running))

    def statement(self, instr: Instr) -> None:
        rings = self.pipeline.rings
        self._wait_for(self._needed_by(instr) if self._running else 0)
        if instr in rings:
            self.stages[instr] = self.next_stage(rings[instr])
        for tile in self._first_uses.get(instr, ()):
            stage, phase = self.stages[tile]
            self.code("lw_wait({0}, {1});", self.full(rings[tile], stage), phase)
        if instr.op == "barrier" and self.pipeline.stores:
            self.code("lw_await_writes();")
        if instr.op == "for" and self._only_accumulates(instr):
            self._overlapping_loop(instr)
        else:
            self._beside_products(instr)
        for tile in self._last_uses.get(instr, ()):
            held = _Stage(rings[tile], self.stages[tile][0])
            if users := [each for each in self._running if tile in each.fetched]:
                users[-1].releases.append(held)
            else:
                self._release(held)

    def _beside_products(self, instr: Instr) -> None:
        """What still runs here is none of this statement's business."""
        running, self._running = self._running, []
        super().statement(instr)
        self._running[:0] = running
        if instr.op == "tile_dot" and self.pipeline.staged(instr):  # The next such product writes the same memory.
            self._wait_for(len(self._running))
        if instr.op == "for" and any(each.op == "tile_dot" for each in walk([instr])):
            self.values[instr].attr = ROLLED

    # Waiting.

    def _touched(self, instr: Instr) -> set[Buffer]:
        """The fragments that it reads or writes, but for a sum that one `wgmma` hands straight to the next."""
        if instr not in self.storage.live:
            return set()
        reads, written = self.storage.reads(instr), {self.home(target(instr))} if target(instr).dtype else set()
        if instr.op == "tile_dot" and self._is_asynchronous(instr) and instr.args[2:]:
            if self.home(instr) is self.home(instr.args[2]):
                reads, written = reads - {instr.args[2]}, set()
        homes = set(map(self.home, reads))
        if other := self.sibling(instr):
            written.add(self.home(other))
        return set() if instr.op in SLOT_OPS and homes == written else homes | written

    def _needed_by(self, instr: Instr) -> int:
        """How many of the running products must finish first."""
        inside = list(walk([instr]))
        leaves = instr.op in JUMPS or instr in self._leaves
        if leaves or (instr.blocks and any(each.op == "tile_dot" for each in inside)):
            return len(self._running)
        touched = set().union(*map(self._touched, inside))
        needed = [k + 1 for k, each in enumerate(self._running) if not touched.isdisjoint([*each.sums, each.left])]
        if ring := self.pipeline.rings.get(instr):
            # The producer needs a stage for this tile. It should have another to fill meanwhile.
            holders = [k + 1 for k, each in enumerate(self._running) for held in each.releases if held.ring is ring]
            needed += holders if ring.stages == 1 else holders[:-1]
        return max(needed, default=0)

    def _wait_for(self, count: int) -> None:
        finished, self._running = self._running[:count], self._running[count:]
        if not finished:
            return
        self.code(f"lw_wgmma_wait<{len(self._running)}>();")
        unfinished = {sums for each in self._running for sums in each.sums}
        for each in finished:
            for sums in (sums for sums in each.sums if sums not in unfinished):
                self.code("lw_pin({0});", sums)
            for held in each.releases:
                self._release(held)

    def _release(self, held: _Stage) -> None:
        with self.only_if(*[self.op("ne", held.number, self.const(_NO_STAGE, u32))] * held.may_be_none):
            function = "lw_release_in_pair" if self.pipeline.is_multicast(held.ring) else "lw_release"
            self.code(f"{function}({{0}});", self.empty(held.ring, held.number))

    def _only_accumulates(self, loop: Instr) -> bool:
        """Whether one iteration's products may still run when the next one's are issued."""
        (body,), rings = loop.blocks, self.pipeline.rings
        inside = list(walk(body))
        dots = [each for each in inside if each.op == "tile_dot" and each in self.storage.live]
        if not dots or any(each.op in JUMPS for each in inside) or not set(dots) <= set(body):
            return False
        if not all(self._is_asynchronous(dot) and factor(dot, 0)[0] in rings for dot in dots):
            return False
        used = [rings[each] for each in inside if each in rings]
        has_stages = len(used) == len(set(used)) and all(ring.stages > 1 for ring in used)
        return has_stages and set(map(self.home, dots)).isdisjoint(set().union(*map(self._touched, inside)))

    def _overlapping_loop(self, loop: Instr) -> None:
        (body,), rings = loop.blocks, self.pipeline.rings
        previous = {rings[each]: self.var(self.const(_NO_STAGE, u32), "previous") for each in body if each in rings}

        def held() -> list[_Stage]:
            return [_Stage(ring, self.get(slot), may_be_none=True) for ring, slot in previous.items()]

        copy = self.values[loop] = self.control_like(loop, tuple(self.values[arg] for arg in loop.args))
        copy.attr = ROLLED
        with self.inside(copy.blocks[0]):
            super().visit(body)
            issued, self._running = self._running, []
            self.code(f"lw_wgmma_wait<{len(issued)}>();")
            for stage in held():
                self._release(stage)
            for stage in (stage for each in issued for stage in each.releases):
                self.set(previous[stage.ring], stage.number)
        sums, fetched = [a for each in issued for a in each.sums], [t for each in issued for t in each.fetched]
        self._running = [_Running(sums, None, tuple(fetched), held())]

    # Products.

    def _product(self, dot: Instr) -> Product:
        staged, operands = self.pipeline.staged(dot), []
        for side in (0, 1):
            tile, along_rows = factor(dot, side)
            panels = ring.panels if (ring := self.pipeline.rings.get(tile)) else staged.get(side)
            operands.append(Operand(panels, panels is None or along_rows != panels.is_turned))
        return Product(dot, operands[0], operands[1], self.bands(dot.tile))

    def _is_asynchronous(self, dot: Instr) -> bool:
        return not self.pipeline.staged(dot) and self._product(dot).suits_warpgroups(self.pipeline)

    def multiply(self, dot: Instr) -> None:
        product, staged, sums = self._product(dot), self.pipeline.staged(dot), self.home(dot)
        tiles = [factor(dot, side)[0] for side in (0, 1)]
        by_warpgroups = product.suits_warpgroups(self.pipeline)
        if staged:
            self.emit("barrier")
        factors = [self._factor(dot, side) for side in (0, 1)]
        if staged:
            if by_warpgroups:
                self.code("lw_fence_async();")
            self.emit("barrier")
        if dot.args[2:] or not by_warpgroups:
            self.start_sum(dot)
        text, definitions = product.by_warpgroups() if by_warpgroups else product.by_subgroups()
        self.definitions |= dict.fromkeys(definitions)
        rows = dot.tile.rows // self.pipeline.blocks
        tops = (self.cast(self.by("mod", self.top(dot.tile, band), rows), u32) for band in range(product.bands))
        self.code(text, sums, *factors, *tops)
        if by_warpgroups:
            self._running.append(_Running([sums], factors[0] if isinstance(factors[0], Buffer) else None, tuple(tiles)))

    def _factor(self, dot: Instr, side: int) -> Instr | Buffer:
        """Where it starts in shared memory, or its fragment."""
        tile, staged = factor(dot, side)[0], self.pipeline.staged(dot)
        if ring := self.pipeline.rings.get(tile):
            return self.stage_start(ring, self.stages[tile][0])
        is_free = tile in self.storage.free

        def element(place: Place) -> Instr:
            return self.element(tile, place._replace(own=None) if is_free else place)

        if side in staged:
            start = self.const(self.pipeline.staging_start + (staged[0].nbytes if side and 0 in staged else 0), u32)
            self.for_each(tile.tile, lambda at: self.write_panels(staged[side], start, at, element(at)), once=True)
            return start
        if not is_free:
            return self.home(tile)
        self.fill(fragment := self.allocate(tile.tile), tile.tile, element)
        return fragment
