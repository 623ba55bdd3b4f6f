"""Rewrites a program with tiles into the one, with the same meaning, that suits the tensor cores."""

from __future__ import annotations

import math

from lanewise.backends.cuda.target import Target
from lanewise.ir import SUBGROUP_SIZE, Instr, Program, walk
from lanewise.ir.instructions import ATOMICS, GROUP_OPS, SUBGROUP_OPS, UPDATES
from lanewise.ir.rewrite import Rewriter
from lanewise.ir.tiles import SIDE
from lanewise.ir.types import FLOAT8S, f16, u64
from lanewise.passes.division import divide

_TELL_INVOCATIONS_APART = {"local_id", "lane_id", "global_id"} | ATOMICS | UPDATES | SUBGROUP_OPS | GROUP_OPS
_SUM_BYTES, _MOST_SUBGROUPS = 512, 12
"""What an invocation's registers have room for, while there are no more subgroups than this."""
PAIRED_SIZE = 512
"""The size of a workgroup that Hopper may spread over two blocks."""


def prepare(program: Program, target: Target) -> Program:
    return _Preparer(program, target).run()


def tells_invocations_apart(program: Program) -> bool:
    return any(instr.op in _TELL_INVOCATIONS_APART for instr in walk(program.body))


def _suitable_size(program: Program, target: Target) -> tuple[int, int, int]:
    """A program that cannot tell how many invocations it has gets as many as its products can keep busy."""
    sums = [instr.tile for instr in walk(program.body) if instr.op == "tile_dot"]
    if not sums or tells_invocations_apart(program):
        return program.workgroup_size
    largest = max(sums, key=lambda tile: tile.nbytes)
    given, bands = math.prod(program.workgroup_size) // SUBGROUP_SIZE, largest.rows // SIDE
    counts = [n for n in range(1, _MOST_SUBGROUPS + 1) if bands % n == 0 and (n % 4 == 0 or bands % 4)]
    counts += [bands] * (target.is_hopper and bands * SUBGROUP_SIZE == PAIRED_SIZE)
    roomy = [n for n in counts if largest.nbytes <= n * SUBGROUP_SIZE * _SUM_BYTES] or counts[-1:]
    return min(roomy, key=lambda n: abs(n - given)) * SUBGROUP_SIZE, 1, 1


class _Preparer(Rewriter):
    def __init__(self, program: Program, target: Target) -> None:
        super().__init__(program)
        self._target, self.workgroup_size = target, _suitable_size(program, target)
        self.emit("inline", attr="// Each block is a workgroup.")  # So it stays, if its last collective is dropped.

    def rewrite(self, instr: Instr, args: tuple[Instr, ...]) -> Instr:
        if instr.op == "group_count":  # The grid counts the invocations that were asked for.
            size = self.const(self.program.workgroup_size[instr.attr])
            return self.op(
                "maximum", divide(self, "floor_div", self.position("grid", instr.attr), size, u64), self.const(1)
            )
        if instr.op != "tile_dot" or args[0].tile.element not in FLOAT8S:
            return self.copy(instr, args)
        if not self._may_multiply_bytes(instr):
            # The instruction for fp8 keeps about 14 bits of its sum. That for f16 keeps all.
            return self.copy(instr, (self._as_f16(args[0]), self._as_f16(args[1]), *args[2:]))
        product = self.copy(instr, args[:2])
        if not args[2:]:
            return product
        return self.tile_map(instr.tile.shape, lambda: self.op("add", self.tile_get(args[2]), self.tile_get(product)))

    def _may_multiply_bytes(self, dot: Instr) -> bool:
        return dot.attr == "fast" and self._target.architecture >= 89 and dot.args[0].tile.columns % 32 == 0

    def _as_f16(self, tile: Instr) -> Instr:
        if tile.op == "tile_transpose":
            return self.on_tile(tile.op, self._as_f16(tile.value))
        return self.tile_map(tile.tile.shape, lambda: self.cast(self.tile_get(tile), f16))
