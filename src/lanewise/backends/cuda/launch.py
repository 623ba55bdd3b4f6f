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
from lanewise.backends.interface import Argument, ArgumentBlock, Grid
from lanewise.ir import Program

MAX_WORDS = 4095
"""CUDA takes 32,764 bytes of parameters."""
_HEADER = struct.Struct(f"<{LAUNCH_WORDS}q")
_REMEMBERED_GRIDS = 64


class _Parameters(threading.local):
    """A thread's words, and a pointer to each. The driver copies from each as many bytes as its type has."""

    def __init__(self) -> None:
        words = (ctypes.c_uint64 * MAX_WORDS)()
        start = ctypes.addressof(words)
        self._pointers = (ctypes.c_uint64 * MAX_WORDS)(*range(start, start + 8 * MAX_WORDS, 8))
        self.both = memoryview(words).cast("B"), ctypes.addressof(self._pointers)


class CudaExecutable:
    def __init__(self, gpu: Gpu, function: Any, source: Source, program: Program) -> None:
        self._gpu, self._function, self._name = gpu, function, program.name
        self._dynamic_bytes = source.dynamic_bytes
        arguments = ArgumentBlock(program)
        self._pack, self._size = arguments.pack, 8 * (LAUNCH_WORDS + arguments.words)
        self._current_context, self._launch = gpu.api.cuCtxGetCurrent, gpu.api.cuLaunchKernel
        coarsening, workgroup = source.coarsening, program.workgroup_size

        @lru_cache(_REMEMBERED_GRIDS)
        def launches(grid: Grid) -> list[tuple[bytes, tuple[int, ...]]]:
            if coarsening is None:
                shape = geometry.of_workgroups(grid, workgroup)
            else:
                shape = geometry.of_invocations(grid, coarsening, gpu.units, source.axes)
            return [
                (_HEADER.pack(*first, shape.coarse), (*blocks, *shape.threads)) for first, blocks in shape.launches()
            ]

        self._launches = launches

    def launch(self, arguments: Sequence[Argument], grid: Grid, stream: int) -> None:
        gpu = self._gpu
        gpu.driver.refuse_fork()
        status, context = self._current_context()
        if status:
            raise failure(status, "find the current GPU")
        if int(context) == gpu.context:
            self._queue(arguments, grid, stream)
        else:
            with gpu.current():
                self._queue(arguments, grid, stream)

    def _queue(self, arguments: Sequence[Argument], grid: Grid, stream: int) -> None:
        words, pointers = _PARAMETERS.both
        packed = self._pack(arguments, grid)
        for header, sizes in self._launches(grid):
            words[: self._size] = header + packed
            (status,) = self._launch(self._function, *sizes, self._dynamic_bytes, stream, pointers, 0)
            if status:
                raise failure(status, f"launch {self._name}")


_PARAMETERS = _Parameters()
