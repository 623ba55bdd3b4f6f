"""A quantised operand, whose elements a kernel works out from their codes as it reads them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.backends.layout import dense_strides
from lanewise.ir import DType, Instr
from lanewise.ir.types import index
from lanewise.lang.context import Context
from lanewise.lang.conversion import operand
from lanewise.lang.function import intrinsic
from lanewise.lang.values import ArrayValue, Scalar
from lanewise.lang.virtual import Indices, NeedsMemory, VirtualArray
from lanewise.runtime.call.workspace import WorkArray

WORD_BITS = 32


class Coding(NamedTuple):
    bits: int
    group: int
    """How many neighbours share a scale."""
    roundings: tuple[DType, ...]
    """The types that a code times its scale is converted to, in turn."""
    along_k: bool
    """Whether those neighbours lie along the inner axis."""

    @property
    def per_word(self) -> int:
        return WORD_BITS // self.bits

    @property
    def has_words(self) -> bool:
        """Whether each word of codes holds terms of one sum, which have one scale."""
        return self.along_k and self.group % self.per_word == 0


class Coded(WorkArray):
    """A right operand that has a shape, strides and a type, but no memory.

    In `codes` and `scales`, the axis of the groups is last.
    """

    def __init__(self, codes: WorkArray, scales: WorkArray, coding: Coding) -> None:
        shape = (*scales.shape[:-1], scales.shape[-1] * coding.group)
        axes = list(zip(shape, dense_strides(shape), strict=True))
        shape, strides = zip(*([*axes[:-2], axes[-1], axes[-2]] if coding.along_k else axes), strict=True)
        super().__init__(replace(codes._view, dtype=coding.roundings[-1], shape=shape, strides=strides, owner=None))
        self.codes, self.scales, self.coding = codes, scales, coding

    def in_words(self) -> Coded:
        """With codes of type u32. Those that do not lie as words are copied, so the order of a sum ignores strides."""
        size, codes = WORD_BITS // 8, self.codes
        pitches = [stride for extent, stride in zip(codes.shape[:-1], codes.strides, strict=False) if extent > 1]
        if codes.strides[-1] != 1 or any(each % size for each in (codes.misalignment, *pitches)):
            own = codes[tuple(slice(None if stride else 1) for stride in codes.strides[:-1])]
            codes = own.copy().broadcast_to(codes.shape)
        shape = (*codes.shape[:-1], codes.shape[-1] // size)
        strides = (*(stride // size for stride in codes.strides[:-1]), 1)
        return Coded(
            WorkArray(replace(codes._view, dtype=lw.u32, shape=shape, strides=strides)), self.scales, self.coding
        )


class Decoded(VirtualArray):
    """A `Coded` in a kernel. The axis of the groups is last."""

    def __init__(self, codes: ArrayValue, scales: ArrayValue, coding: Coding) -> None:
        super().__init__("weight", coding.roundings[-1], codes.buffer.ndim)
        self.codes, self.scales, self.coding = codes, scales, coding

    def extents(self, ctx: Context) -> Sequence[Instr]:
        *others, groups = (ctx.extent(self.scales.buffer, axis) for axis in range(self.buffer.ndim))
        return [*others, ctx.op("mul", groups, ctx.const(self.coding.group))]

    def read(self, ctx: Context, indices: Indices, width: int) -> Sequence[Instr]:
        *line, first = indices
        others = tuple(Scalar(at, index) for at in line)
        places = (Scalar(ctx.op("add", first, ctx.const(k)) if k else first, index) for k in range(width))
        values = [ctx.call(_element, self.codes, self.scales, self.coding, others, at) for at in places]
        return [operand(ctx, value, self.buffer.dtype) for value in values]

    def write(self, ctx: Context, indices: Indices, values: Sequence[Instr]) -> None:
        raise NeedsMemory(self)


@intrinsic
def parts_of(ctx: Context, weight: Decoded) -> Any:
    """Its codes, its scales and its `Coding`."""
    return weight.codes, weight.scales, weight.coding


@lw.func
def _element(codes: Any, scales: Any, coding: Any, line: Any, at: Any) -> Any:
    at = max(at, 0)  # A quotient is cheaper if its sign is known.
    item, place = divmod(at, codes.dtype.bits // coding.bits)
    code = code_in(codes[(*line, item)], lw.i32(place), coding)
    return scaled(code, scales[(*line, at // coding.group)], coding)


@lw.func
def code_in(item: Any, place: Any, coding: Any) -> Any:
    return lw.i32(item) << (WORD_BITS - coding.bits * (place + 1)) >> (WORD_BITS - coding.bits)


@lw.func
def scaled(code: Any, scale: Any, coding: Any) -> Any:
    """The weight, rounded just as `ops.dequantize` and the conversions after it would."""
    wide = lw.f64 if lw.f64 in (scale.dtype, coding.roundings[0]) else lw.f32
    return _rounded(wide(code) * wide(scale), coding.roundings)


@lw.func
def _rounded(value: Any, dtypes: Any) -> Any:
    for dtype in dtypes:
        value = dtype(value)
    return value
