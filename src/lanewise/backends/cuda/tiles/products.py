"""The choice of an instruction for a product, and the statements that issue it."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.backends.cuda.tiles.fetches import WARPGROUP
from lanewise.backends.cuda.tiles.panels import Panels
from lanewise.backends.cuda.tiles.pipeline import Pipeline
from lanewise.backends.cuda.tiles.role import placeholders
from lanewise.ir import DType, Instr
from lanewise.ir.types import bf16, f8e4m3, f8e5m2, f16, f32, f64, i8, u8

_PTX_TYPES = {f16: "f16", bf16: "bf16", f32: "tf32", i8: "s8", u8: "u8", f8e4m3: "e4m3", f8e5m2: "e5m2"}
_STEP_BYTES = 32
"""Of the inner axis, in one instruction."""
_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}
_WIDEST_WGMMA = 256


class Operand(NamedTuple):
    panels: Panels | None
    """None for a left operand in registers."""
    along_lines: bool
    """Whether the inner axis runs along its lines."""

    def c_value(self, place: int, depth: int) -> str:
        if self.panels is None:
            return f"lw_in_registers<{depth}>{{{{{{{place}}}}}}}"
        return f"lw_operand<{self.panels.c_type}, {str(self.along_lines).lower()}>{{{{{{{place}}}}}}}"


class Product(NamedTuple):
    """The operands of its statements are the sums, the two factors, and the first row of each band."""

    dot: Instr
    left: Operand
    right: Operand
    bands: int

    @property
    def _depth(self) -> int:
        return self.dot.args[0].tile.columns

    @property
    def _dtypes(self) -> tuple[DType, DType]:
        return self.dot.args[0].tile.element, self.dot.args[1].tile.element

    @property
    def _has_instruction(self) -> bool:
        dtype = self._dtypes[0]
        is_allowed = dtype is not f32 or self.dot.attr == "fast"
        return dtype in _PTX_TYPES and is_allowed and self._depth * dtype.itemsize % _STEP_BYTES == 0

    def suits_warpgroups(self, pipeline: Pipeline) -> bool:
        sums = self.dot.tile
        can_read = self._dtypes[0].itemsize == 2 or (self.left.along_lines and self.right.along_lines)
        has_shape = pipeline.consumers % WARPGROUP == sums.rows % 64 == 0 and sums.columns <= _WIDEST_WGMMA
        is_possible = self._has_instruction and can_read and has_shape
        return pipeline.target.is_hopper and is_possible and pipeline.has_registers_for(sums)

    def by_subgroups(self) -> tuple[str, list[str]]:
        """A statement that has finished when it ends, and the definitions that it needs."""
        dtype, definitions = self._dtypes[0], []
        sizes = f"{self.bands}, {self.dot.tile.columns}, {self._depth}"
        if dtype is f64:
            function = f"lw_multiply_doubles<{sizes}>"
        elif self._has_instruction:
            name, definition = _mma(self._dtypes)
            function, definitions = f"lw_multiply_fragments<{sizes}, {name}>", [definition]
        else:
            function = f"lw_multiply_elements<{sizes}>"
        factors = f"{self.left.c_value(1, self._depth)}, {self.right.c_value(2, self._depth)}"
        return f"{function}({{0}}, {factors}, {{{{{placeholders(3, self.bands)}}}}});", definitions

    def by_warpgroups(self) -> tuple[str, list[str]]:
        """Statements that only start the work, as one group."""
        columns, step = self.dot.tile.columns, _STEP_BYTES // self._dtypes[0].itemsize
        name, definition = _wgmma(self._dtypes, columns, self.left, self.right)
        lines = ["lw_pin({0});", *["lw_pin({1});"] * (self.left.panels is None), "lw_wgmma_fence();"]
        for k in range(0, self._depth, step):
            for band in range(self.bands):
                right = _descriptor(self.right, "{2}", k)
                if panels := self.left.panels:
                    pitch = panels.offset(64, 0) if self.left.along_lines else panels.offset(0, 64)
                    left = _descriptor(self.left, f"{{1}} + {{{3 + band}}} / 64 * {pitch}", k)
                else:
                    left = f"{{1}} + {(band * self._depth + k) // 4}"
                lines.append(
                    f"{name}({{0}} + {band * columns // 2}, {left}, {right}, {int(bool(k or self.dot.args[2:]))});"
                )
        return "\n".join([*lines, "lw_wgmma_commit();"]), [definition]


def _descriptor(operand: Operand, start: str, k: int) -> str:
    """It has the distances between panels and between eights of lines, in 16 bytes, and the width of a panel."""
    panels = operand.panels
    assert panels is not None
    between_panels = 1 if operand.along_lines else panels.lines * panels.width >> 4
    layout = between_panels << 16 | 8 * panels.width >> 4 << 32 | _SWIZZLE_MODES[panels.width] << 62
    offset = panels.offset(0, k) if operand.along_lines else panels.offset(k, 0)
    return f"lw_descriptor({start}, {layout:#x}ull) + {offset >> 4}"


def _sum_types(dtype: DType) -> tuple[str, str, str]:
    """In C, in PTX, and as a constraint."""
    return ("f32", "f32", "f") if dtype.is_float else ("i32", "s32", "r")


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{k}" for k in range(first, first + count)) + "}"


def _mma(dtypes: tuple[DType, DType]) -> tuple[str, str]:
    """The name and the definition of a class whose function is one `mma.sync`."""
    (c_type, total, letter), factors = _sum_types(dtypes[0]), ".".join(map(_PTX_TYPES.__getitem__, dtypes))
    name, shape = f"lw_mma_{dtypes[0]}_{dtypes[1]}", f"m16n8k{_STEP_BYTES // dtypes[0].itemsize}"
    sums, left = ", ".join(f'"+{letter}"(d[{k}])' for k in range(4)), ", ".join(f'"r"(a[{k}])' for k in range(4))
    return name, (
        f"struct {name} {{ static LW_INLINE void run({c_type}* d, const u32* a, u32 low, u32 high) {{\n"
        f'    asm("mma.sync.aligned.{shape}.row.col.{total}.{factors}.{total} '
        f'{_registers(0, 4)}, {_registers(4, 4)}, {_registers(8, 2)}, {_registers(0, 4)};"\n'
        f'        : {sums} : {left}, "r"(low), "r"(high));\n}} }};'
    )


def _wgmma(dtypes: tuple[DType, DType], columns: int, left: Operand, right: Operand) -> tuple[str, str]:
    """The name and the definition of a function that issues one."""
    (c_type, total, letter), count = _sum_types(dtypes[0]), columns // 2
    turned = [str(int(not each.along_lines)) for each in (left, right) if each.panels and dtypes[0].itemsize == 2]
    types = ".".join([total, *map(_PTX_TYPES.__getitem__, dtypes)])
    name = "_".join(["lw_wgmma", str(columns), *map(str, dtypes), *turned])
    inputs = ['"l"(a)'] if left.panels else [f'"r"(a[{k}])' for k in range(4)]
    a, b = f"%{count}" if left.panels else _registers(count, 4), count + len(inputs)
    operands = ", ".join([_registers(0, count), a, f"%{b}", "p", *["1", "1"] * dtypes[0].is_float, *turned])
    sums = ", ".join(f'"+{letter}"(d[{k}])' for k in range(count))
    shape = f"m64n{columns}k{_STEP_BYTES // dtypes[0].itemsize}"
    return name, (
        f"LW_INLINE void {name}({c_type}* d, {'u64' if left.panels else 'const u32*'} a, u64 b, i32 adds) {{\n"
        f'    asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{b + 1}, 0; "\n'
        f'        "wgmma.mma_async.sync.aligned.{shape}.{types} {operands}; }}"\n'
        f'        : {sums}\n        : {", ".join(inputs)}, "l"(b), "r"(adds));\n}}'
    )
