"""Which operands the producer fetches, how, and into which part of shared memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from lanewise.analysis.control import ControlEffects
from lanewise.analysis.facts import ALIGNMENT, Facts
from lanewise.backends.cuda.target import Target
from lanewise.backends.cuda.tiles import tensor_maps
from lanewise.backends.cuda.tiles.panels import WIDEST, Panels
from lanewise.backends.cuda.tiles.tensor_maps import TensorMap
from lanewise.ir import SUBGROUP_SIZE, Block, Buffer, Instr, Program, limits, walk
from lanewise.ir.instructions import COLLECTIVES, JUMPS, LOADS, LOOPS, PURE, SLOT_OPS, TILE_OPS
from lanewise.ir.tiles import LEAST_EXPONENTS, SIDE, TileType
from lanewise.ir.types import u8
from lanewise.passes.dead_code import needed_by
from lanewise.passes.offsets import Offsets
from lanewise.passes.tiles.fragments import too_much_memory
from lanewise.passes.tiles.ordering import may_alias
from lanewise.passes.tiles.storage import Storage, factor, sources

WARPGROUP = 4 * SUBGROUP_SIZE
STORE_BYTES = 2 * SIDE * WIDEST
"""A subgroup's two panels on their way out."""
_MOST_STAGES, _ENOUGH_STAGES = 8, 3
_BARRIER_BYTES = 16
"""Of a stage: one barrier says that it is full, and one that it is empty."""
_SPARE_BYTES = 1024
_REGISTERS = 1 << 16
_REPEATABLE = PURE | SLOT_OPS | JUMPS | LOOPS | {"if"}

Method = Literal["tma", "cp.async", "threads"]


@dataclass(eq=False)
class Ring:
    """Stages that tiles of one kind take in turn."""

    panels: Panels
    method: Method
    is_aligned: bool
    """If the corners may not be, a test chooses between the method and single elements."""
    fetches: list[Fetch] = field(default_factory=list)
    stages: int = 1
    start: int = 0
    barriers: int = 0

    @property
    def is_copied_by_one(self) -> bool:
        return self.method == "tma" and self.is_aligned


class Fetch(NamedTuple):
    """A tile that the producer makes. `first` and `last` are the statements of its block that use it."""

    tile: Instr
    first: Instr
    last: Instr
    span: range
    """Of the positions in the program at which it needs its stage."""
    is_innermost: bool
    """Whether it is in a loop that holds no other loop with a product."""


class Pipeline:
    def __init__(self, program: Program, facts: Facts, target: Target) -> None:
        self.program, self.facts, self.target = program, facts, target
        self.consumers = math.prod(program.workgroup_size)
        self.region = Buffer("tiles", u8, 1, "read_write", "shared", (0,))
        """All that is laid out here. It comes first in shared memory."""
        self.rings: dict[Instr, Ring] = {}
        self.slice: set[Instr] = set()
        """What the producer runs."""
        self.tensor_maps: dict[TensorMap, int] = {}
        self._storage, self._layouts = Storage(program, facts, reuses=False), facts.by_buffer(program)
        self._offsets, self._control = Offsets(program, facts), ControlEffects(program.body)
        self._positions = {instr: number for number, instr in enumerate(walk(program.body))}
        self.dots = [instr for instr in self._positions if instr.op == "tile_dot" and instr in self._storage.live]
        if self.consumers + WARPGROUP <= limits.WORKGROUP_INVOCATIONS:
            self._assign_rings()
        rings = list(dict.fromkeys(self.rings.values()))
        self.is_copied_by_one = all(ring.is_copied_by_one for ring in rings)
        self._hands_over = target.is_hopper and bool(rings) and self.consumers in (256, 384, 512)
        self.producers = (
            0 if not rings else SUBGROUP_SIZE if self.is_copied_by_one and not self._hands_over else WARPGROUP
        )
        self.stores = {instr for instr in self._positions if instr.op == "tile_store" and self._can_send(instr)}
        """Those that leave through the copy engine."""
        self._lay_out(rings)

    # What the hardware can move.

    def copy_axis(self, access: Instr) -> int | None:
        return self._layouts[access.ref].copy_axis if access.ref.space == "global" else None

    def is_aligned(self, access: Instr, nbytes: int = ALIGNMENT) -> bool:
        """Whether the corner is sure to be a multiple of `nbytes` along the `copy_axis`."""
        start = access.args[(self.copy_axis(access) or -1) - 1]
        return bool(self._offsets.alignment(start) * access.ref.dtype.itemsize % nbytes == 0)

    def tensor_map(self, array: Buffer, panels: Panels) -> str:
        key = TensorMap(self.program.params.index(array), array.dtype.itemsize, panels.is_turned, *panels.box)
        return f"tensor_maps.of[{self.tensor_maps.setdefault(key, len(self.tensor_maps))}]"

    def _method(self, tile: Instr) -> tuple[Method, bool]:
        """And whether the tile's columns are its lines."""
        if tile.op != "tile_load":
            is_alike = [each for each in sources(tile) if each.tile.shape == tile.tile.shape and tile.op == "tile_map"]
            return "threads", bool(is_alike) and self._method(is_alike[0])[1]
        axis, has_zeros = self.copy_axis(tile), tile.fill.op == "const" and tile.fill.attr == 0
        if axis and has_zeros and (tile.ref.ndim <= tensor_maps.MOST_AXES or not self.target.is_hopper):
            return "tma" if self.target.is_hopper else "cp.async", axis == -2
        return "threads", self._layouts[tile.ref].inner_stride is None

    def _can_send(self, store: Instr) -> bool:
        tile, array = store.value.tile, store.ref
        is_read = any(i.ref is array and i.op != "extent" and i.op != "tile_store" for i in self._positions)
        is_alone = not any(
            may_alias(array, b, self.program, self.facts) for b in self.program.buffers if b is not array
        )
        fits = tile.is_matrix and tile.element in LEAST_EXPONENTS and array.ndim <= tensor_maps.MOST_AXES
        return self.target.is_hopper and fits and self.copy_axis(store) == -1 and is_alone and not is_read

    # What the producer can run.

    def _assign_rings(self) -> None:
        users: dict[Instr, set[Instr]] = {}
        for dot in self.dots:
            for side in (0, 1):
                if (tile := factor(dot, side)[0]) in self._storage.free:
                    users.setdefault(tile, set()).add(dot)
        rings: dict[object, list[Ring]] = {}
        for fetch in self._fetches(self.program.body, users, False):
            if not self._can_repeat(needed := needed_by(_instructions_of(fetch.tile), self.program)):
                continue
            method, is_turned = self._method(fetch.tile)
            panels = Panels.of(fetch.tile.tile, is_turned)
            kind = panels, method, method == "threads" or self.is_aligned(fetch.tile)
            alike = rings.setdefault((fetch.tile.ref, kind), [])
            # A stage that is held while the ring goes round would stop it.
            ring = next((each for each in alike if each.fetches[-1].span.stop <= fetch.span.start), None)
            if ring is None:
                alike.append(ring := Ring(*kind))
            ring.fetches.append(fetch)
            self.rings[fetch.tile] = ring
            self.slice |= needed

    def _fetches(self, block: Block, users: dict[Instr, set[Instr]], is_innermost: bool) -> Iterator[Fetch]:
        for place, instr in enumerate(block):
            if instr in users:
                using = [k for k in range(place, len(block)) if not users[instr].isdisjoint(walk([block[k]]))]
                if not any(each.op in JUMPS or each in self._control.leaves for each in block[place : using[-1] + 1]):
                    first, last = block[using[0]], block[using[-1]]
                    span = range(self._positions[instr], self._positions[list(walk([last]))[-1]] + 1)
                    yield Fetch(instr, first, last, span, is_innermost)
            for inner in instr.blocks:
                loops = (each for each in walk(inner) if each.op in LOOPS)
                is_leaf = not any(each.op == "tile_dot" for loop in loops for each in walk([loop]))
                yield from self._fetches(inner, users, is_leaf if instr.op in LOOPS else is_innermost)

    def _can_repeat(self, needed: set[Instr]) -> bool:
        """Whether other threads, at another time, would take the same course through these instructions."""
        loads = {each for each in needed if each.op in LOADS and each.ref not in self._storage.changing}
        if not all(each.op in _REPEATABLE or each.op in TILE_OPS or each in loads for each in needed):
            return False
        if not any(each.op == "require" for each in self._positions):
            return True
        # After an error, a consumer leaves the loops that might then never end. The producer would not know.
        for loop in (each for each in needed if each.op in LOOPS):
            if loop.op == "loop" or any(jump.op == "break" for jump in self._control.jumps[loop]):
                inside = {each.op for each in walk([loop])}
                if loads or ("require" in inside and inside.isdisjoint(COLLECTIVES)):
                    return False
        return True

    # Shared memory.

    def staged(self, dot: Instr) -> dict[int, Panels]:
        """The operands that the consumers write to shared memory themselves, by their sides."""
        found = {}
        for side in (0, 1):
            tile, along_rows = factor(dot, side)
            is_in_registers = side == 0 and along_rows and tile.tile.element in LEAST_EXPONENTS
            if tile not in self.rings and not is_in_registers:
                found[side] = Panels.of(tile.tile)
        return found

    def _lay_out(self, rings: list[Ring]) -> None:
        own = sum(-(-a.size * a.dtype.itemsize // 16) * 16 for a in self.program.arrays if a.space == "shared")
        room = self.target.shared_bytes - own - _SPARE_BYTES - self._scratch_bytes()
        staging = max((sum(p.nbytes for p in self.staged(dot).values()) for dot in self.dots), default=0)
        deep = [ring for ring in rings if any(fetch.is_innermost for fetch in ring.fetches)]
        deep = deep or [ring for ring in rings if len(ring.fetches) > 1]
        fixed = staging + sum(ring.panels.nbytes + _BARRIER_BYTES for ring in rings if ring not in deep)
        each = sum(ring.panels.nbytes + _BARRIER_BYTES for ring in deep)
        if fixed + each > room and self.dots:
            raise too_much_memory(self.dots[-1], fixed + each, room)
        sending = STORE_BYTES * self.consumers // SUBGROUP_SIZE if self.stores else 0
        if fixed + sending + _ENOUGH_STAGES * each > room:
            self.stores, sending = set(), 0
        # One warpgroup leaves the tensor cores idle between its steps, so there should be room for another block.
        half = room - self.target.shared_bytes // 2
        if self.consumers <= WARPGROUP and fixed + sending + _ENOUGH_STAGES * each <= half:
            room = half
        self.staging_start, self.stores_start, end = 0, staging, staging + sending
        for ring in rings:
            ring.stages = min((room - fixed - sending) // each, _MOST_STAGES) if ring in deep else 1
            ring.start, end = end, end + ring.stages * ring.panels.nbytes
        for ring in rings:
            ring.barriers, end = end, end + ring.stages * _BARRIER_BYTES
        self.region.shape = (end,)

    def _scratch_bytes(self) -> int:
        """What is left for transposes."""
        turned = [i.tile for i in self._storage.live if i.op == "tile_transpose" and i not in self._storage.free]
        return sum(
            2 * SIDE * (tile.rows + 1) * max(tile.element.itemsize, 4) for tile in set(turned)
        ) + 8 * self.consumers * bool(turned)

    def setup(self) -> str:
        """What the whole block runs before the roles part."""
        lines = [
            f"    lw_init_ring({ring.barriers}, {ring.stages}, "
            f"{1 if ring.is_copied_by_one else self.producers}, {self.consumers // SUBGROUP_SIZE});"
            for ring in dict.fromkeys(self.rings.values())
        ]
        publish = ["    lw_publish_barriers();"] * self.target.is_hopper
        return "\n".join(["if (threadIdx.x == 0) {{", *lines, *publish, "}}", "__syncthreads();"])

    # Registers.

    def _shares(self) -> tuple[int, int]:
        """The registers of a producer and of a consumer."""
        warpgroups = -(-(self.consumers + self.producers) // WARPGROUP)
        even = min(_REGISTERS // (warpgroups * WARPGROUP) // 8 * 8, 255)
        if not self._hands_over:
            return even, even
        least = (40 if warpgroups == 3 else 32) if self.is_copied_by_one else 56
        return least, (even * warpgroups - least) // (warpgroups - 1) // 8 * 8

    def has_registers_for(self, sums: TileType) -> bool:
        """One `wgmma` names all its sums at once, so they cannot be spilled."""
        even = _REGISTERS // (-(-(self.consumers + self.producers) // WARPGROUP) * WARPGROUP)
        return sums.columns // 2 + 32 <= even // 8 * 8

    def handovers(self) -> tuple[str, str]:
        """What each role begins with."""
        if not self._hands_over:
            return "", ""
        less, more = (
            f'asm volatile("setmaxnreg.{way}.sync.aligned.u32 {n};");'
            for way, n in zip(("dec", "inc"), self._shares(), strict=True)
        )
        return less, more


def _instructions_of(tile: Instr) -> set[Instr]:
    """All that computes a free tile."""
    found, pending = set[Instr](), [tile]
    while pending:
        if (each := pending.pop()) not in found:
            found.update(walk([each]))
            pending += sources(each)
    return found
