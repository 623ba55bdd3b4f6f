"""The descriptions of arrays that Hopper's copy engine works from. A launch passes them after its arguments."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import NamedTuple

from lanewise.errors import InternalError

BYTES, MOST_AXES = 128, 5
_ALIGNMENT = 64
_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}
"""CUDA's unsigned integer type of each size. The engine only moves bits."""
_SWIZZLES = {16: 0, 32: 1, 64: 2, 128: 3}
_FETCHES_128_BYTES, _FETCHES_256_BYTES, _SECTOR = 2, 3, 32


class TensorMap(NamedTuple):
    parameter: int
    """The array's position among the program's."""
    itemsize: int
    is_turned: bool
    """Whether neighbours lie along the last axis but one."""
    length: int
    lines: int
    """Of a box."""

    def encode(self, call: Callable[..., int], address: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> bytes:
        """`call` is the driver's cuTensorMapEncodeTiled."""
        axes = list(zip(shape, strides, strict=True))[::-1]
        if self.is_turned:
            axes[:2] = axes[1::-1]
        rank, memory = len(axes), ctypes.create_string_buffer(BYTES + _ALIGNMENT)
        start = -ctypes.addressof(memory) % _ALIGNMENT
        longs, words = ctypes.c_uint64 * rank, ctypes.c_uint32 * rank
        status = call(
            ctypes.byref(memory, start),
            _TYPES[self.itemsize],
            rank,
            ctypes.c_void_p(address),
            longs(*(extent for extent, _ in axes)),
            longs(*(stride * self.itemsize if extent > 1 else 16 for extent, stride in axes[1:])),
            words(self.length, self.lines, *[1] * (rank - 2)),
            words(*[1] * rank),
            0,
            _SWIZZLES[self.length * self.itemsize] if self.lines > 1 else 0,
            # A line that starts inside a sector often lies across two such blocks.
            _FETCHES_128_BYTES if axes[1][1] * self.itemsize % _SECTOR else _FETCHES_256_BYTES,
            0,
        )
        if status:
            raise InternalError(f"CUDA refused {self} for the shape {shape} and the strides {strides}: error {status}.")
        return memory.raw[start : start + BYTES]
