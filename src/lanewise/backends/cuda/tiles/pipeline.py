"""How a block's threads, registers and shared memory are shared out between the producer and the consumers."""

from __future__ import annotations

import math

from lanewise.analysis.facts import Facts
from lanewise.backends.cuda.target import Target
from lanewise.backends.cuda.tiles import tensor_maps
from lanewise.backends.cuda.tiles.fetches import WARPGROUP, Fetches, Ring, can_stay_in_registers
from lanewise.backends.cuda.tiles.panels import WIDEST, Panels
from lanewise.backends.cuda.tiles.tensor_maps import TensorMap
from lanewise.ir import SUBGROUP_SIZE, Buffer, Instr, Program
from lanewise.ir.tiles import LEAST_EXPONENTS, SIDE, TileType
from lanewise.ir.types import u8
from lanewise.passes.tiles.fragments import too_much_memory
from lanewise.passes.tiles.ordering import may_alias
from lanewise.passes.tiles.storage import factor

STORE_BYTES = 2 * SIDE * WIDEST
"""A subgroup's two panels on their way out."""
_MOST_STAGES, _ENOUGH_STAGES = 12, 3
_ENOUGH_BYTES = 128 << 10
"""Two stages will do if they are this large together."""
_STEPS_AHEAD = 3
"""In a loop that streams tiles to registers."""
_BARRIER_BYTES = 16
"""Of a stage: one barrier says that it is full, and one that it is empty."""
_SPARE_BYTES = 1024
_REGISTERS = 1 << 16


class Pipeline(Fetches):
    def __init__(self, program: Program, facts: Facts, target: Target, fetches_ahead: bool = True) -> None:
        super().__init__(program, facts, target, fetches_ahead)
        self.consumers = math.prod(program.workgroup_size) // self.blocks
        self.region = Buffer("tiles", u8, 1, "read_write", "shared", (0,))
        """All that is laid out here. It comes first in shared memory."""
        self.tensor_maps: dict[TensorMap, int] = {}
        rings = list(dict.fromkeys(self.rings.values()))
        self.is_copied_by_one = all(ring.is_copied_by_one for ring in rings)
        self._hands_over = target.is_hopper and bool(rings) and self.consumers in (256, 384, 512)
        self.producers = (
            0 if not rings else SUBGROUP_SIZE if self.is_copied_by_one and not self._hands_over else WARPGROUP
        )
        self.stores = {instr for instr in self.positions if instr.op == "tile_store" and self._can_send(instr)}
        """Those that leave through shared memory: by the copy engine, or a row at a time if it cannot take them."""
        self._lay_out(rings)

    def tensor_map(self, array: Buffer, panels: Panels, parts: int = 1) -> str:
        box = panels.box(parts)
        key = TensorMap(self.program.params.index(array), array.dtype.itemsize, panels.is_turned, *box)
        return f"tensor_maps.of[{self.tensor_maps.setdefault(key, len(self.tensor_maps))}]"

    def _can_send(self, store: Instr) -> bool:
        tile, array = store.value.tile, store.ref
        is_read = any(i.ref is array and i.op != "extent" and i.op != "tile_store" for i in self.positions)
        is_alone = not any(
            may_alias(array, b, self.program, self.facts) for b in self.program.buffers if b is not array
        )
        fits = tile.is_matrix and tile.element in LEAST_EXPONENTS and array.ndim <= tensor_maps.MOST_AXES
        has_rows = array.space == "global" and self.layouts[array].inner_stride == 1 and self.copy_axis(store) != -2
        return self.target.is_hopper and fits and has_rows and is_alone and not is_read

    # Shared memory.

    def staged(self, dot: Instr) -> dict[int, Panels]:
        """The operands that the consumers write to shared memory themselves, by their sides."""
        found = {}
        for side in (0, 1):
            tile = factor(dot, side)[0]
            if tile not in self.rings and (side or not can_stay_in_registers(dot)):
                found[side] = Panels.of(tile.tile)
        return found

    def _lay_out(self, rings: list[Ring]) -> None:
        own = sum(-(-a.size * a.dtype.itemsize // 16) * 16 for a in self.program.arrays if a.space == "shared")
        room = self.target.shared_bytes - own - _SPARE_BYTES - self._scratch_bytes()
        staging = max((sum(p.nbytes for p in self.staged(dot).values()) for dot in self.dots), default=0)
        streams = [ring for ring in rings if self.is_streamed(ring.fetches[0].tile)]
        for ring in streams:
            ring.stages = max(min(room // 2 // len(streams) // ring.panels.nbytes, _STEPS_AHEAD), 1)
        deep = [ring for ring in rings if ring not in streams and any(fetch.is_innermost for fetch in ring.fetches)]
        deep = deep or [ring for ring in rings if len(ring.fetches) > 1]
        fixed = staging + sum(ring.stages * (ring.panels.nbytes + _BARRIER_BYTES) for ring in rings if ring not in deep)
        each = sum(ring.panels.nbytes + _BARRIER_BYTES for ring in deep)
        if fixed + each > room and self.dots:
            raise too_much_memory(self.dots[-1], fixed + each, room)
        sending = STORE_BYTES * self.consumers // SUBGROUP_SIZE if self.stores else 0
        enough = min(_ENOUGH_STAGES * each, max(2 * each, _ENOUGH_BYTES))
        if fixed + sending + enough > room:
            self.stores, sending = set(), 0
        # One warpgroup leaves the tensor cores idle between its steps, so there should be room for another block.
        # But a kernel that steps by the number of workgroups is launched with no more than can run.
        is_persistent = any(instr.op == "grid" for instr in self.positions)
        is_alone = self.consumers > WARPGROUP or is_persistent
        half = room - self.target.shared_bytes // 2
        if not is_alone and fixed + sending + _ENOUGH_STAGES * each <= half:
            room = half
        # With one stage, what an outer loop keeps would hold up the producer until the inner loop has ended.
        for ring in (ring for ring in rings if ring not in (*deep, *streams) and is_persistent):
            if fixed + sending + enough + (more := ring.panels.nbytes + _BARRIER_BYTES) <= room:
                ring.stages, fixed = 2, fixed + more
        self.staging_start, self.stores_start, end = 0, staging, staging + sending
        for ring in sorted(rings, key=lambda ring: ring.panels.lines == 1):  # Rows are less aligned.
            if ring in deep:
                # The producer fetches in order, so a stream is only as many steps ahead as the operands beside it.
                most = _STEPS_AHEAD * len(ring.fetches) if streams else _MOST_STAGES
                ring.stages = min((room - fixed - sending) // each, most)
            ring.start, end = end, end + ring.stages * ring.panels.nbytes
        for ring in rings:
            ring.barriers, end = end, end + ring.stages * _BARRIER_BYTES
        self.region.shape = (end,)

    def _scratch_bytes(self) -> int:
        """What is left for transposes."""
        turned = [i.tile for i in self.storage.live if i.op == "tile_transpose" and i not in self.storage.free]
        slabs = sum(2 * SIDE * (tile.rows + 1) * tile.element.itemsize for tile in set(turned))
        return slabs + 8 * self.consumers * bool(turned)

    def is_multicast(self, ring: Ring) -> bool:
        return self.blocks > 1 and ring.halved_axis is None

    def subgroups_of(self, ring: Ring) -> int:
        """How many release each stage."""
        return self.consumers // SUBGROUP_SIZE * (1 + self.is_multicast(ring))

    def setup(self) -> str:
        """What the whole block runs before the roles part."""
        lines = [
            f"    lw_init_ring({ring.barriers}, {ring.stages}, "
            f"{1 if ring.is_copied_by_one else self.producers}, {self.subgroups_of(ring)});"
            for ring in dict.fromkeys(self.rings.values())
        ]
        publish = ["    lw_publish_barriers();"] * self.target.is_hopper
        return "\n".join(
            [
                "if (threadIdx.x == 0) {{",
                *lines,
                *publish,
                "}}",
                "lw_meet_pair();" if self.blocks > 1 else "__syncthreads();",
            ]
        )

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
