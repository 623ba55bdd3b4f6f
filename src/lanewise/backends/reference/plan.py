"""What is worked out once for a program, ahead of its launches."""

from __future__ import annotations

import math

from lanewise.ir import Block, Instr, Program, numerics, walk
from lanewise.ir.tiles import TileType

_BATCH_LANES = 1 << 15  # Enough to hide Python's cost an instruction, while values stay in the cache.
_BATCH_BYTES = 64 << 20
_TILE_BYTES = 128  # For each element: its indices, or what a product works with.


class Plan:
    def __init__(self, program: Program, shadow_bytes: int = 0) -> None:
        self.body = program.body
        self.constants = {
            instr: numerics.from_bits(instr.attr, instr.type) for instr in walk(program.body) if instr.op == "const"
        }
        self.dead_after: dict[Instr, list[Instr]] = {}
        """The values that nothing needs once an instruction has run, so a long chain takes little memory."""
        self._last_user: dict[Instr, Instr] = {}
        self._depth: dict[Instr, int] = {}
        self._find_last_users(program.body, [])
        for value, user in self._last_user.items():
            self.dead_after.setdefault(user, []).append(value)

        size = math.prod(program.workgroup_size)
        group_bytes = size * 8 * (1 + self._most_alive(program.body))
        tiles = [instr.dtype.size for instr in walk(program.body) if isinstance(instr.dtype, TileType)]
        group_bytes += max(tiles, default=0) * _TILE_BYTES
        for array in program.arrays:
            is_local = array.space == "local"
            group_bytes += array.size * (
                array.dtype.itemsize * size if is_local else array.dtype.itemsize + shadow_bytes
            )
        self.groups_per_batch = max(1, min(_BATCH_LANES // size, _BATCH_BYTES // group_bytes))

    def _find_last_users(self, block: Block, enclosing: list[Instr]) -> None:
        """A use in a nested block counts as one by the instruction that holds it, since a loop repeats it."""
        for instr in block:
            path = [*enclosing, instr]
            for arg in instr.args:
                if arg in self._depth:
                    self._last_user[arg] = path[self._depth[arg]]
            if instr.dtype is not None and instr.op != "const":
                self._depth[instr] = len(enclosing)
                self._last_user[instr] = instr
            for inner in instr.blocks:
                self._find_last_users(inner, path)

    def _most_alive(self, block: Block) -> int:
        alive = most = 0
        for instr in block:
            alive += instr in self._depth
            most = max(most, alive + max(map(self._most_alive, instr.blocks), default=0))
            alive -= len(self.dead_after.get(instr, ()))
        return most
