"""A loaded kernel, and its launch."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from lanewise.backends.cuda import geometry
from lanewise.backends.cuda.driver import Gpu, failure
from lanewise.backends.cuda.frame import LAUNCH_WORDS
from lanewise.backends.cuda.generate import Source
from lanewise.backends.interface import Argument, ArgumentBlock, Grid, Relaunch
from lanewise.ir import Program

MAX_WORDS = 4095
"""CUDA takes 32,764 bytes of parameters."""
_HEADER = struct.Struct(f"<{LAUNCH_WORDS}q")
_SIZES = struct.Struct("=7I")
_CONFIGURATION = struct.Struct(f"={_SIZES.size}s4xQ16x")
"""A `CUlaunchConfig`: the blocks, threads and shared bytes, then the stream, and no attributes."""
_REMEMBERED_GRIDS = 64


class _Parameters(threading.local):
    """A thread's words, and a pointer to each. The driver copies from each as many bytes as its type has."""

    def __init__(self) -> None:
        words, context = (ctypes.c_uint64 * MAX_WORDS)(), ctypes.c_uint64()
        start = ctypes.addressof(words)
        self._pointers = (ctypes.c_uint64 * MAX_WORDS)(*range(start, start + 8 * MAX_WORDS, 8))
        self.all = memoryview(words).cast("B"), ctypes.addressof(self._pointers), context, ctypes.addressof(context)


class CudaExecutable:
    def __init__(self, gpu: Gpu, function: Any, source: Source, program: Program) -> None:
        self._gpu, self._function, self._name = gpu, int(function), program.name
        self._block = ArgumentBlock(program)
        self._size = 8 * (LAUNCH_WORDS + self._block.words)
        self._current_context, self._launch = gpu.driver.raw
        coarsening, workgroup = source.coarsening, program.workgroup_size

        @lru_cache(_REMEMBERED_GRIDS)
        def launches(grid: Grid) -> list[tuple[bytes, bytes]]:
            if coarsening is None:
                shape = geometry.of_workgroups(grid, workgroup)
            else:
                shape = geometry.of_invocations(grid, coarsening, gpu.units, source.axes)
            return [
                (_HEADER.pack(*first, shape.coarse), _SIZES.pack(*blocks, *shape.threads, source.dynamic_bytes))
                for first, blocks in shape.launches()
            ]

        self._launches = launches

    def launch(self, arguments: Sequence[Argument], grid: Grid, stream: int) -> None:
        packed = self._block.pack(arguments, grid)
        for header, sizes in self._launches(grid):
            self._queue(header + packed, sizes, stream)

    def prepare(self, arguments: Sequence[Argument], grid: Grid) -> Relaunch:
        parts = [(self._block.repacker(arguments, grid, header), sizes) for header, sizes in self._launches(grid)]

        def relaunch(words: Sequence[int], stream: int) -> None:
            for repack, sizes in parts:
                self._queue(repack(words), sizes, stream)

        return relaunch

    def _queue(self, block: bytes, sizes: bytes, stream: int) -> None:
        gpu = self._gpu
        if gpu.driver.forked:
            gpu.driver.refuse_fork()
        words, pointers, context, context_address = _PARAMETERS.all
        if self._current_context(context_address) or context.value != gpu.context:
            with gpu.current():
                self._queue(block, sizes, stream)
            return
        words[: self._size] = block
        if status := self._launch(_CONFIGURATION.pack(sizes, stream), self._function, pointers, None):
            raise failure(gpu.api.CUresult(status), f"launch {self._name}")


_PARAMETERS = _Parameters()
