"""What a kernel is given: its arguments, its position, and its share of the thread's scratch memory."""

from __future__ import annotations

import math

from lanewise.analysis.facts import Facts
from lanewise.backends.argument_block import ArgumentBlock
from lanewise.backends.cpu.exits import BLOCK, Exits
from lanewise.backends.cpu.memory import CACHE_LINE, BoundBuffer
from lanewise.backends.cpu.status_code import word
from lanewise.backends.cpu.values import Simd, Value, affine, constant, varying
from lanewise.backends.cpu.writer import I64, PTR, YES, Operand, Type, element_of, plain_name
from lanewise.ir import SUBGROUP_SIZE, Buffer, Instr, Program, walk
from lanewise.ir.instructions import ACCESSES
from lanewise.ir.sizes import round_up
from lanewise.ir.types import DType, bool_, index

SCRATCH = Operand(PTR, "%scratch")

Variable = Instr | tuple[Buffer, int]
"""A slot, or an element of a local array that only constants index. Both can live in registers."""


class KernelInputs:
    def __init__(self, simd: Simd, program: Program, facts: Facts, copies: int) -> None:
        """`copies` is how many subgroups are under way at once, each with its own local arrays."""
        self._simd, self._out, self._program = simd, simd.out, program
        self._small, self._disjoint, self._copies = facts.small, facts.disjoint, copies
        self.streamed = _streamed(program, facts) if simd.target.architecture == "x86_64" else []
        self.scratch_bytes = 0
        self.unit = [I64.constant(0)] * 3
        """The place of the workgroup, or else of the row."""
        self.column = I64.constant(0)
        """Where the program does not cooperate, lane 0's place along the row."""
        self.subgroup = I64.constant(0)

        self.exits = Exits(simd, program, facts)
        block, arguments = ArgumentBlock(program), word(self._out, BLOCK, self.exits.header_words)
        self._first_word = block.first_word
        hints = ["grid"] * 3
        for param in program.params:
            hints += ["arg_" + plain_name(param.name)] * (1 + 2 * getattr(param, "ndim", 0))
        addresses = {block.first_word[buffer] for buffer in program.buffers}
        extents = {block.first_word[buffer] + 1 + axis for buffer in program.buffers for axis in range(buffer.ndim)}
        # Knowing that an extent is not negative, LLVM makes one comparison of `0 <= i < extent`.
        known = f", !range !{{i64 0, i64 {1 << 31 if facts.small else -1 << 63}}}"
        self._words = []
        for at, hint in enumerate(hints):
            type, place = PTR if at in addresses else I64, word(self._out, arguments, at)
            self._words.append(self._out.let(type, f"load {type}, {place}, align 1{known * (at in extents)}", hint))
        self.grid = self._words[:3]

        indexed = {instr.ref for instr in walk(program.body) if instr.op in ACCESSES and instr.offset.op != "const"}
        self._places = {
            array: self.reserve(array.size * array.dtype.itemsize * simd.width)
            if array.space == "local"
            else self.reserve(array.size * array.dtype.itemsize, is_shared=True)
            for array in program.arrays
            if array.space == "shared" or array in indexed
        }

    def reserve(self, size: int, is_shared: bool = False) -> tuple[int, int]:
        """Scratch memory for each subgroup or for the workgroup: its start, and the step between copies."""
        step = 0 if is_shared or self._copies == 1 else size
        start = self.scratch_bytes
        self.scratch_bytes += round_up(size + step * (self._copies - 1), CACHE_LINE)
        return start, step

    def address(self, place: tuple[int, int]) -> Operand:
        start, step = place
        first = self._out.offset(SCRATCH, "i8", start)
        return self._out.offset(first, "i8", self._out.binary("mul", self.subgroup, step)) if step else first

    def array(self, buffer: Buffer) -> BoundBuffer:
        if buffer.space == "global":
            is_fixed = self._disjoint and buffer.access == "read"
            return BoundBuffer(
                buffer, self._words[self._first_word[buffer]], self._small, buffer in self.streamed, is_fixed
            )
        return BoundBuffer(buffer, self.address(self._places[buffer]), small=True)

    def row_stride(self, buffer: Buffer) -> Operand:
        return self._words[self._first_word[buffer] + 2 * buffer.ndim - 1]

    def element(self, access: Instr) -> tuple[Buffer, int] | None:
        """The variable that an access names, if its array lives in registers."""
        if access.ref.space != "local" or access.ref in self._places:
            return None
        return access.ref, access.offset.constant

    def lanes_below(self, first: Operand, limit: Operand) -> Value:
        """The mask of the lanes k for which `first + k < limit`. Lane 0 is one of them."""
        simd, out = self._simd, self._out
        left = out.binary("sub", limit, first)
        whole = out.compare("sge", left, simd.width)

        def recipe() -> Operand:
            count = out.convert("trunc", out.intrinsic("smin", left, I64.constant(simd.width)), "i32")
            return out.compare("slt", simd.ramp(count.type.constant(0), 1), out.splat(count, simd.width))

        return Value(bool_, YES, 0, whole, whole, recipe=recipe, weight=1)

    def subgroup_mask(self) -> Value:
        size = math.prod(self._program.workgroup_size)
        if size % SUBGROUP_SIZE == 0:
            return constant(bool_, True)
        return self.lanes_below(self._first_invocation(), I64.constant(size))

    def given(self, instr: Instr, stride: int | None) -> Value:
        """The value of an instruction that has no operands."""
        axis = instr.attr
        match instr.op:
            case "const":
                is_bits = instr.type.is_float and instr.type.is_narrow
                return constant(instr.type, instr.attr if is_bits else instr.constant)
            case "param":
                return affine(instr.type, self._scalar(self._words[self._first_word[instr.ref]], instr.type))
            case "extent" | "stride":
                skip = 1 + axis + (instr.ref.ndim if instr.op == "stride" else 0)
                return affine(index, self._words[self._first_word[instr.ref] + skip])
            case "grid":
                return affine(index, self.grid[axis])
            case "global_id" if axis == 0:
                return affine(index, self.column, 0 if stride == 0 else 1)
            case "global_id" | "group_id":
                return affine(index, self.unit[axis])
            case "lane_id":
                return affine(index, I64.constant(0), 1)
        assert instr.op == "local_id", instr.op
        return self._local_id(axis, stride)

    def _first_invocation(self) -> Operand:
        return self._out.binary("mul", self.subgroup, SUBGROUP_SIZE)

    def _local_id(self, axis: int, stride: int | None) -> Value:
        out, sizes = self._out, self._program.workgroup_size
        number = out.convert("trunc", self._first_invocation(), "i32")
        if stride is None:
            number = self._simd.ramp(number, 1)
        number = out.binary("udiv", number, math.prod(sizes[:axis]))
        if math.prod(sizes[axis + 1 :]) > 1:
            number = out.binary("urem", number, sizes[axis])
        number = out.convert("zext", number, "i64")
        return varying(index, number) if stride is None else affine(index, number, stride)

    def _scalar(self, word: Operand, dtype: DType) -> Operand:
        if dtype is bool_:
            return self._out.compare("ne", word, 0)
        return self._out.bitcast(self._out.convert("trunc", word, f"i{dtype.bits}"), Type(element_of(dtype)))


def _streamed(program: Program, facts: Facts) -> list[Buffer]:
    """The outputs whose stores should bypass the cache, which saves reading each line before it is written."""
    layouts = facts.by_buffer(program).items()
    outputs = [buffer for buffer, layout in layouts if buffer.access == "write" and layout.huge and facts.disjoint]
    # Several streams push each other's half-filled lines out of the processor's few write buffers.
    return outputs if len(outputs) == 1 else []
