"""What the producer's expansion and the consumers' have in common."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.analysis.facts import ALIGNMENT, SMALL_LIMIT
from lanewise.backends.cuda.tiles.fetches import Ring
from lanewise.backends.cuda.tiles.panels import Panels
from lanewise.backends.cuda.tiles.pipeline import Pipeline
from lanewise.ir import Buffer, DType, Instr, limits
from lanewise.ir.types import bool_, i32, index, u32
from lanewise.passes.tiles.expansion import Place
from lanewise.passes.tiles.fragments import Fragments


class Role(Fragments):
    least_item = 1

    def __init__(self, pipeline: Pipeline) -> None:
        room = pipeline.target.shared_bytes - pipeline.region.size
        super().__init__(pipeline.program, pipeline.facts, room, reuses=False)
        self.pipeline = pipeline
        self.rank = self.const(0)
        """Which block of a pair this is."""
        if pipeline.blocks > 1:
            self.rank = self.by("bit_and", self.expression(index, "blockIdx.x"), 1)
        zero = self.const(0, u32)
        self._turns = {ring: (self.var(zero, "stage"), self.var(zero, "phase")) for ring in pipeline.rings.values()}

    def code(self, text: str, *operands: Instr | Buffer) -> None:
        """A statement, in which `{0}` is the first operand."""
        self.emit("inline", *map(self._as_operand, operands), attr=text)

    def expression(self, dtype: DType, text: str, *operands: Instr | Buffer) -> Instr:
        return self.emit("inline_value", *map(self._as_operand, operands), dtype=dtype, attr=text)

    def _as_operand(self, operand: Instr | Buffer) -> Instr:
        return self.emit("address", ref=operand) if isinstance(operand, Buffer) else operand

    def next_stage(self, ring: Ring) -> tuple[Instr, Instr]:
        """The stage whose turn it is, and the parity of the round."""
        slots = self._turns[ring]
        stage, phase = map(self.get, slots)
        following = self.op("add", stage, self.const(1, u32))
        wraps = self.op("eq", following, self.const(ring.stages, u32))
        self.set(slots[0], self.op("select", wraps, self.const(0, u32), following))
        self.set(slots[1], self.op("bit_xor", phase, self.cast(wraps, u32)))
        return stage, phase

    def _scaled(self, start: int, stage: Instr, size: int) -> Instr:
        return self.op("add", self.op("mul", stage, self.const(size, u32)), self.const(start, u32))

    def stage_start(self, ring: Ring, stage: Instr) -> Instr:
        return self._scaled(ring.start, stage, ring.panels.nbytes)

    def full(self, ring: Ring, stage: Instr) -> Instr:
        return self._scaled(ring.barriers, stage, 16)

    def empty(self, ring: Ring, stage: Instr) -> Instr:
        return self._scaled(ring.barriers + 8, stage, 16)

    def write_panels(self, panels: Panels, start: Instr, place: Place, value: Instr) -> None:
        line, position = (self.cast(at, u32) for at in place[:2][:: -1 if panels.is_turned else 1])
        self.code(f"*{panels.c_type}::at({{0}}, {{1}}, {{2}}) = {{3}};", start, line, position, value)

    def starts_aligned(self, access: Instr) -> Instr:
        """Whether a tile's lines start at multiples of 16 bytes, in an array whose own do."""
        if self.pipeline.is_aligned(access):
            return self.const(True, bool_)
        start = self.values[self.pipeline.line_start(access)]
        return self.by("eq", self.by("bit_and", start, ALIGNMENT // access.ref.dtype.itemsize - 1), 0)

    def coordinate(self, at: Instr) -> Instr:
        """A corner in 32 bits. One that they cannot hold stays outside an array with a `copy_axis`, and aligned."""
        return self.cast(self.op("clamp", at, self.const(-2 * limits.TILE_SIDE), self.const(SMALL_LIMIT)), i32)

    def coordinates(self, indices: Sequence[Instr], panels: Panels) -> list[Instr]:
        """For the copy engine, innermost first."""
        found = list(map(self.coordinate, reversed(indices)))
        return [*found[1::-1], *found[2:]] if panels.is_turned else found

    def offset(self, array: Buffer, indices: Sequence[Instr]) -> Instr:
        """In elements, for the first axes of an argument."""
        strides = (self.emit("stride", dtype=index, attr=axis, ref=array) for axis in range(len(indices)))
        return self.add(0, *(self.op("mul", at, stride) for at, stride in zip(indices, strides, strict=True)))

    def is_inside(self, array: Buffer, indices: Sequence[Instr]) -> Instr:
        """On its first axes."""
        tests = (self.op("in_range", at, self.extent(array, axis)) for axis, at in enumerate(indices))
        return self.all_of([self.const(True, bool_), *tests])


def placeholders(first: int, count: int) -> str:
    return ", ".join(f"{{{k}}}" for k in range(first, first + count))
