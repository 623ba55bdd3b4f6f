"""Virtual arrays: kernel code indexes one like any array, and each access becomes other code, spliced in its place.

That is how one kernel serves many fused functions. `a[i, k]` computes an element from the steps that come before the
kernel's own work, and `out[i, j] = v` hands `v` to the steps that come after.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial, reduce

from lanewise.ir import Buffer, DType, Instr
from lanewise.ir.types import bool_
from lanewise.lang.context import Context
from lanewise.lang.values import ArrayValue

Indices = tuple[Instr, ...]


class NeedsMemory(Exception):
    """A virtual array declines an access, such as an atomic, that only real memory has.

    Whoever compiles the kernel can store the array first, and pass that.
    """

    def __init__(self, array: VirtualArray) -> None:
        super().__init__(f"`{array.buffer.name}` must be in memory.")
        self.array = array


class VirtualArray(ArrayValue, ABC):
    """Its `buffer` gives a name, a type and a number of axes. No instruction refers to it.

    An access is to a *run* of neighbours along the last axis, which starts at `indices` and lies inside the array.
    """

    def __init__(self, name: str, dtype: DType, ndim: int) -> None:
        super().__init__(Buffer(name, dtype, ndim))

    @abstractmethod
    def extents(self, ctx: Context) -> Sequence[Instr]:
        """Its shape, as values of type `index`."""

    @abstractmethod
    def read(self, ctx: Context, indices: Indices, width: int) -> Sequence[Instr]:
        """Emit what computes a run of `width` elements."""

    @abstractmethod
    def write(self, ctx: Context, indices: Indices, values: Sequence[Instr]) -> None:
        """Emit what becomes of a run of elements."""


def in_memory(array: ArrayValue) -> ArrayValue:
    if isinstance(array, VirtualArray):
        raise NeedsMemory(array)
    return array


def splice(ctx: Context, op: str, array: VirtualArray, indices: Indices, *operands: Instr, skips: bool) -> Instr | None:
    """What stands for the instruction `op` on one element. Nothing is spliced for an element that is outside."""
    if op == "load":
        return array.read(ctx, indices, 1)[0]
    if op == "load_or":
        element = ctx.var(operands[0])
        with ctx.nested(ctx.control("if", _is_inside(ctx, array, indices)).blocks[0]):
            ctx.set(element, array.read(ctx, indices, 1)[0])
        return ctx.get(element)
    if op != "store":
        raise NeedsMemory(array)
    if skips:
        with ctx.nested(ctx.control("if", _is_inside(ctx, array, indices)).blocks[0]):
            array.write(ctx, indices, operands)
    else:
        array.write(ctx, indices, operands)
    return None


def _is_inside(ctx: Context, array: VirtualArray, indices: Indices) -> Instr:
    zero, ends = ctx.const(0), zip(indices, array.extents(ctx), strict=True)
    tests = [test for at, extent in ends for test in (ctx.op("ge", at, zero), ctx.op("lt", at, extent))]
    return reduce(partial(ctx.op, "bit_and"), tests, ctx.const(True, bool_))
