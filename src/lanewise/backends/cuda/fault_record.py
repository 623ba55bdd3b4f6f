"""Where a GPU's kernels leave their first error: host memory that they can write, so looking costs no wait.

Its first word is the number of the kernel that claimed it, or 0. The rest are the operands of that kernel's `report`.
"""

from __future__ import annotations

import atexit
import ctypes
import itertools
import sys
from contextlib import suppress

from lanewise.backends.cuda.driver import Gpu, checked
from lanewise.backends.faults import UNCOLLECTED, decode
from lanewise.errors import BackendError, Error
from lanewise.ir import Program

_WORDS = 4096
"""More than a kernel can have extents and indices."""


class FaultRecord:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu, api, action = gpu, gpu.api, "reserve memory for kernels' errors"
        with gpu.beside_capture():
            host = checked(api.cuMemHostAlloc(8 * _WORDS, api.CU_MEMHOSTALLOC_DEVICEMAP), action)
            self.address = int(checked(api.cuMemHostGetDevicePointer(host, 0), action))
        self.words = memoryview((ctypes.c_int64 * _WORDS).from_address(int(host))).cast("B").cast("q")
        self.words[0] = 0
        self._programs: dict[int, Program] = {}
        """They are never dropped, because a CUDA graph may hold their kernels."""
        self._numbers = itertools.count(1)
        atexit.register(self._print_uncollected)

    def register(self, program: Program) -> int:
        """The number by which a kernel names itself."""
        self._programs[number := next(self._numbers)] = program
        return number

    def collect(self, stream: int = 0) -> None:
        """Raise the error that a kernel has left, if there is one, and forget it."""
        if not self.words[0]:
            return
        with self._gpu.current():
            if self._gpu.is_capturing(stream):  # A wait would spoil the graph, so the error keeps.
                return
            # The record may be half written, and the rest of that launch would fill it again.
            checked(self._gpu.api.cuCtxSynchronize(), "finish the queued work")
        kernel, *report = self.words.tolist()
        self.words[0] = 0
        if kernel:
            raise decode(self._programs[kernel], report)

    def _print_uncollected(self) -> None:
        if not self._programs:
            return
        try:
            with suppress(BackendError), self._gpu.current():
                self._gpu.api.cuCtxSynchronize()
                self.collect()
        except Error as error:
            print(UNCOLLECTED, error, sep="\n", file=sys.stderr)
