"""What surrounds a shader's body: its bindings, its parameter block, its arrays and an invocation's position."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.backends.text import Namer
from lanewise.backends.webgpu.bindings import accesses_by_array, atomic_type, bind
from lanewise.backends.webgpu.spellings import from_low_bits, held_as
from lanewise.ir import SUBGROUP_SIZE, Buffer, DType, Instr, Parameter, Program, cooperates
from lanewise.ir.sizes import round_up
from lanewise.ir.types import i32, u32
from lanewise.passes.coarsen import Coarsening
from lanewise.passes.weak_types import in_32_bits

ENTRY = "main"
BLOCK_THREADS = 256
"""The size of the workgroups in which invocations run if they do not cooperate."""
_AXES = "xyz"


class Field(NamedTuple):
    """One 32-bit word of the parameter block."""

    name: str
    dtype: DType
    kind: str
    """zero, kernel, fold or end; grid or first, of an axis; or a parameter's start, extent, stride, scalar or word."""
    param: int = 0
    axis: int = 0
    """For a `word`, which half of a 64-bit scalar it is."""


class ShaderInterface:
    """`groups` has, for each buffer, the array arguments that lie in it. With `coarsening`, every run is whole."""

    def __init__(self, program: Program, groups: Sequence[Sequence[Buffer]], coarsening: Coarsening | None) -> None:
        self.namer, self.program, self._coarsening = Namer(), program, coarsening
        self.names: dict[object, str] = {
            each: self.namer.fresh(each.name) for each in (*program.params, *program.arrays)
        }
        self.cooperates = cooperates(program)
        self.threads = math.prod(program.workgroup_size) if self.cooperates else BLOCK_THREADS
        accesses = accesses_by_array(program)
        used = [arrays for group in groups if (arrays := [array for array in group if array in accesses])]
        self.bindings = [bind(self.names[arrays[0]], arrays, accesses) for arrays in used]
        self.binding_of = {array: binding for binding in self.bindings for array in binding.arrays}
        self.atomic_arrays = {
            array: kind for array in program.arrays if (kind := atomic_type(accesses.get(array, ()))) is not None
        }
        self._numbers: dict[object, int] = {param: k for k, param in enumerate(program.params)}
        self._fields = {"zero": Field("zero", u32, "zero")}
        self._positions: dict[str, str] = {}

    @property
    def fields(self) -> list[Field]:
        """The launch's fields, and then each parameter's. Ask once the body and the prologue are written."""
        order = ("zero", "kernel", "fold", "end", "first", "grid", "start", "extent", "stride", "scalar", "word")

        def place(field: Field) -> tuple[int, ...]:
            rank = order.index(field.kind)
            return field.param if rank >= order.index("start") else -1, rank, field.axis

        return sorted(self._fields.values(), key=place)

    def _field(self, name: str, dtype: DType, kind: str, owner: object = None, axis: int = 0) -> str:
        self._fields.setdefault(name, Field(name, dtype, kind, self._numbers.get(owner, 0), axis))
        return f"args.{name}"

    def kernel_number(self) -> str:
        return self._field("kernel", u32, "kernel")

    def start_of(self, array: Buffer) -> str:
        return self._field(f"{self.names[array]}start", u32, "start", array)

    def scalar(self, param: Parameter) -> str:
        dtype = in_32_bits(param.dtype)
        if dtype.bits == 64:
            return self.whole_scalar(param)
        word = self._field(self.names[param], u32 if dtype.is_narrow else dtype, "scalar", param)
        return f"({from_low_bits(dtype, word)})" if dtype.is_narrow else word

    def whole_scalar(self, param: Parameter) -> str:
        """All 64 bits of a scalar."""
        low, high = (
            self._field(f"{self.names[param]}{half}", u32, "word", param, k) for k, half in enumerate(("low", "high"))
        )
        return f"bitcast<{param.dtype.concrete}>(lw_join(vec2({low}, {high})))"

    def leaf(self, instr: Instr) -> str:
        """The expression for a size or a position."""
        if instr.op in ("extent", "stride"):
            return self._field(f"{self.names[instr.ref]}{instr.op}{instr.attr}", i32, instr.op, instr.ref, instr.attr)
        if instr.op == "grid":
            return self._launch("grid", instr.attr)
        name = instr.op if instr.op == "lane_id" else f"{instr.op}_{_AXES[instr.attr]}"
        if self.cooperates:
            self._positions[name] = f"let {name} = {self._place_in_workgroup(instr)};"
        return name

    def _launch(self, kind: str, axis: int) -> str:
        return self._field(f"{kind}_{_AXES[axis]}", i32, kind, None, axis)

    def _place_in_workgroup(self, instr: Instr) -> str:
        if instr.op == "lane_id":
            return f"i32(local & {SUBGROUP_SIZE - 1}u)"
        sizes, axis = self.program.workgroup_size, instr.attr
        if instr.op == "group_id":
            return f"{self._launch('first', axis)} + i32(group.{_AXES[axis]})"
        inner, outer = math.prod(sizes[:axis]), math.prod(sizes[axis + 1 :])
        return "i32(local" + (f" / {inner}u" if inner > 1 else "") + (f" % {sizes[axis]}u)" if outer > 1 else ")")

    def prologue(self) -> list[str]:
        """The first statements. Ask for them after the body has named its leaves."""
        arrays = [f"var {self._array(array)};" for array in self.program.arrays if array.space == "local"]
        if self.cooperates:
            return [*self._positions.values(), *arrays]
        x, y, z = (self._launch("first", axis) for axis in range(3))
        place, end = "thread", self._launch("grid", 0)
        if self._coarsening:
            (width, repeat), end = self._coarsening, self._field("end_x", i32, "end")
            spread = f"((thread & -{SUBGROUP_SIZE}) * {repeat} + (thread & {SUBGROUP_SIZE - 1}))"
            place = f"{'thread' if repeat == 1 else spread} * {width}"
        return [
            f"let shift = {BLOCK_THREADS.bit_length() - 1}u - {self._field('fold', u32, 'fold')};",
            "let thread = i32((group.x << shift) | (local & ((1u << shift) - 1u)));",
            f"let global_id_x = {x} + {place};",
            f"let global_id_y = {y} + i32((group.y << args.fold) | (local >> shift));",
            f"let global_id_z = {z} + i32(group.z);",
            f"if global_id_x >= {end} || global_id_y >= {self._launch('grid', 1)} {{ return; }}",
            *arrays,
        ]

    def shared_arrays(self) -> list[str]:
        return [f"var<workgroup> {self._array(array)};" for array in self.program.arrays if array.space == "shared"]

    def shared_bytes(self) -> int:
        """The size of the shared arrays, as WebGPU counts it."""
        arrays = (array for array in self.program.arrays if array.space == "shared")
        return sum(round_up(max(array.size, 1) * max(held_as(array.dtype).itemsize, 4), 16) for array in arrays)

    def _array(self, array: Buffer) -> str:
        kind = self.atomic_arrays.get(array)
        # NVIDIA's driver loses the stores to a workgroup's array of bool.
        element = f"atomic<{kind}>" if kind else "u32" if array.dtype.kind == "b" else held_as(array.dtype)
        return f"{self.names[array]}: array<{element}, {max(array.size, 1)}>"
