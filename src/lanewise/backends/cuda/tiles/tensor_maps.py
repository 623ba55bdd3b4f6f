"""The descriptions of arrays that Hopper's copy engine works from. A launch passes them after its arguments."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lanewise.errors import InternalError

BYTES, MOST_AXES = 128, 5
_ALIGNMENT = 64
_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}
"""CUDA's unsigned integer type of each size. The engine only moves bits."""
_SWIZZLES = {16: 0, 32: 1, 64: 2, 128: 3}
_FETCHES_128_BYTES, _FETCHES_256_BYTES, _SECTOR = 2, 3, 32


class Arguments(NamedTuple):
    """Those of cuTensorMapEncodeTiled that vary, but for the address."""

    data_type: int
    extents: list[Any]
    pitches: list[Any]
    box: list[int]
    swizzle: int
    promotion: Any


class TensorMap(NamedTuple):
    parameter: int
    """The array's position among the program's."""
    itemsize: int
    is_turned: bool
    """Whether neighbours lie along the last axis but one."""
    length: int
    lines: int
    """Of a box."""

    def arguments(self, shape: Sequence[Any], strides: Sequence[Any], choose: Callable[..., Any]) -> Arguments:
        """The sizes may be values of native code, between which `choose(condition, first, second)` picks."""
        axes = list(zip(shape, strides, strict=True))[::-1]
        if self.is_turned:
            axes[:2] = axes[1::-1]
        return Arguments(
            _TYPES[self.itemsize],
            [extent for extent, _ in axes],
            [choose(extent > 1, stride * self.itemsize, 16) for extent, stride in axes[1:]],
            [self.length, self.lines, *[1] * (len(axes) - 2)],
            _SWIZZLES[self.length * self.itemsize] if self.lines > 1 else 0,
            # A line that starts inside a sector often lies across two such blocks.
            choose(axes[1][1] * self.itemsize % _SECTOR, _FETCHES_128_BYTES, _FETCHES_256_BYTES),
        )

    def encode(self, call: Callable[..., int], address: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> bytes:
        """`call` is the driver's cuTensorMapEncodeTiled."""
        about = self.arguments(shape, strides, lambda condition, first, second: first if condition else second)
        rank, memory = len(shape), ctypes.create_string_buffer(BYTES + _ALIGNMENT)
        start = -ctypes.addressof(memory) % _ALIGNMENT
        longs, words = ctypes.c_uint64 * rank, ctypes.c_uint32 * rank
        status = call(
            ctypes.byref(memory, start),
            about.data_type,
            rank,
            ctypes.c_void_p(address),
            longs(*about.extents),
            longs(*about.pitches),
            words(*about.box),
            words(*[1] * rank),
            0,
            about.swizzle,
            about.promotion,
            0,
        )
        if status:
            raise InternalError(f"CUDA refused {self} for the shape {shape} and the strides {strides}: error {status}.")
        return memory.raw[start : start + BYTES]
