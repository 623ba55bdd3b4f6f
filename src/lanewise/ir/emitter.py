"""The compiler's own way to append instructions. It checks nothing: that is the validator's job."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from lanewise.ir import numerics
from lanewise.ir.instructions import INSTRUCTIONS
from lanewise.ir.nodes import NOWHERE, Block, Buffer, Instr, MathMode, Program
from lanewise.ir.operations import OPERATIONS
from lanewise.ir.tiles import TileType, product_type, reduced, tile_type, transposed
from lanewise.ir.types import BY_NAME, DType, index


class Emitter:
    """Appends to `block`, marking each instruction with `site` and each float operation with `math`."""

    def __init__(self, workgroup_size: tuple[int, int, int], math: MathMode = "accurate") -> None:
        self.workgroup_size = workgroup_size
        self.math = math
        self.site = NOWHERE
        self.block: Block = []
        self.arrays: list[Buffer] = []

    def append(self, instr: Instr) -> Instr:
        """Add `instr`, and return the value that stands for it. A subclass may return an equal one."""
        self.block.append(instr)
        return instr

    def emit(self, op: str, *args: Instr, dtype: DType | None = None, attr: Any = None, ref: Any = None) -> Instr:
        return self.append(Instr(op, args, dtype, attr, ref, (), self.site))

    def const(self, value: float, dtype: DType = index) -> Instr:
        return self.emit("const", dtype=dtype, attr=numerics.encode(value, dtype))

    def op(self, name: str, *args: Instr) -> Instr:
        """An operation of the table."""
        dtype = OPERATIONS[name].infer([arg.dtype for arg in args])
        has_mode = self.math != "accurate" and dtype is not None and dtype.is_float
        return self.emit(name, *args, dtype=dtype, attr=self.math if has_mode else None)

    def cast(self, value: Instr, dtype: DType) -> Instr:
        return value if value.dtype is dtype else self.emit("cast", value, dtype=dtype)

    def position(self, op: str, axis: int | None = None) -> Instr:
        return self.emit(op, dtype=index, attr=axis)

    def extent(self, buffer: Buffer, axis: int) -> Instr:
        return self.emit("extent", dtype=index, attr=axis, ref=buffer)

    def collective(self, op: str, *args: Instr) -> Instr:
        dtype = BY_NAME.get(INSTRUCTIONS[op].result or "", args[0].dtype if args else None)
        return self.emit(op, *args, dtype=dtype)

    def tile_dot(self, left: Instr, right: Instr, *addend: Instr) -> Instr:
        a, b = left.dtype, right.dtype
        dtype = product_type(a, b) if isinstance(a, TileType) and isinstance(b, TileType) else None
        return self.emit(
            "tile_dot", left, right, *addend, dtype=dtype, attr=None if self.math == "accurate" else self.math
        )

    def tile_map(self, shape: tuple[int, ...], element: Callable[[], Instr]) -> Instr:
        """The tile of what `element` emits."""
        instr = Instr("tile_map", blocks=([],), site=self.site)
        with self.inside(instr.blocks[0]):
            value = element()
            self.emit("tile_yield", value)
        instr.dtype = value.dtype and tile_type(value.dtype, shape)
        return self.append(instr)

    def tile_get(self, tile: Instr) -> Instr:
        return self.emit("tile_get", tile, dtype=tile.dtype.element if isinstance(tile.dtype, TileType) else None)

    def on_tile(self, op: str, tile: Instr) -> Instr:
        """A `tile_transpose`, or a reduction of each row."""
        dtype = tile.dtype
        if not isinstance(dtype, TileType):
            return self.emit(op, tile)
        return self.emit(op, tile, dtype=transposed(dtype) if op == "tile_transpose" else reduced(dtype))

    def require(self, condition: Instr, message: str, fix: str) -> None:
        """Make the launch raise `ArgumentError` if an invocation gets here with `condition` false."""
        if condition.constant is not True:
            self.emit("check", condition, attr=(message, fix))

    def require_index(self, position: Instr, extent: Instr, name: str, advice: str = "") -> None:
        """Make the launch raise `BoundsError` about `name` unless 0 <= position < extent. Both are of type `index`."""
        self.emit("check_index", position, extent, attr=(name, advice))

    def var(self, initial: Instr, name: str | None = None) -> Instr:
        return self.emit("var", initial, dtype=initial.dtype, attr=name)

    def get(self, slot: Instr) -> Instr:
        return self.emit("get", slot, dtype=slot.dtype)

    def set(self, slot: Instr, value: Instr) -> None:
        self.emit("set", slot, value)

    def control(self, op: str, *args: Instr) -> Instr:
        """An `if`, a `loop` or a `for`, with empty blocks. Fill them through `inside`."""
        blocks: tuple[Block, ...] = ([], []) if op == "if" else ([],)
        dtype = args[0].dtype if op == "for" else None
        return self.append(Instr(op, args, dtype, None, None, blocks, self.site))

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        try:
            yield
        finally:
            self.block = outer

    def finish_like(self, original: Program) -> Program:
        """The program that was emitted, with the name, parameters and settings of the one that it replaces."""
        return replace(original, arrays=tuple(self.arrays), workgroup_size=self.workgroup_size, body=self.block)
