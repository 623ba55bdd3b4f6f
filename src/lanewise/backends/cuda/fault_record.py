"""Where a GPU's kernels leave their first error: host memory that they can write, so looking costs no wait.

Its first word is the number of the kernel that claimed it, or 0. The rest are the operands of that kernel's `report`.
The last word leads to a `print_log`, in such memory too, once a kernel prints.
"""

from __future__ import annotations

import atexit
import ctypes
import itertools
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from numpy.typing import NDArray

from lanewise.backends import print_log
from lanewise.backends.cuda.driver import Gpu, checked, handle
from lanewise.backends.cuda.kernel_interface import LOG_WORD
from lanewise.backends.faults import UNCOLLECTED, decode
from lanewise.errors import BackendError, Error
from lanewise.ir import Program

_WORDS = LOG_WORD + 1
"""More than a kernel can have extents and indices."""


class FaultRecord:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.address, self.words = self._reserve(_WORDS, "reserve memory for kernels' errors")
        self.words[0] = 0
        self._log: NDArray[np.uint64] | None = None
        self._printing = threading.RLock()
        self._programs: dict[int, Program] = {}
        """They are never dropped, because a CUDA graph may hold their kernels."""
        self._numbers = itertools.count(1)
        atexit.register(self._print_uncollected)

    def _reserve(self, count: int, action: str) -> tuple[int, memoryview]:
        """Words of the host's, and their address for the GPU."""
        api = self._gpu.api
        with self._gpu.beside_capture():
            host = checked(api.cuMemHostAlloc(8 * count, api.CU_MEMHOSTALLOC_DEVICEMAP), action)
            address = int(checked(api.cuMemHostGetDevicePointer(host, 0), action))
        return address, memoryview((ctypes.c_int64 * count).from_address(int(host))).cast("B").cast("q")

    def open_log(self) -> None:
        with self._printing:
            if self._log is None:
                self.words[LOG_WORD], words = self._reserve(print_log.WORDS, "reserve memory for `print`")
                print_log.clear(log := np.frombuffer(words, np.uint64))
                self._log = log

    @contextmanager
    def printing(self, stream: int) -> Iterator[None]:
        """Around a launch that prints, which is waited for, so that it has the whole log to itself.

        In a CUDA graph it cannot be, and what it prints stays in the log until the next `collect`.
        """
        with self._printing:
            yield
            with self._gpu.beside_capture():
                if not self._gpu.is_capturing(stream):
                    checked(self._gpu.api.cuStreamSynchronize(handle(stream)), "finish a kernel that prints")
            self._show_log(stream)

    def _show_log(self, stream: int) -> None:
        if self._log is not None and self._log[print_log.CLAIMED]:
            with self._printing:
                if self._settle(stream):
                    print_log.show(self._log, self._programs)

    def _settle(self, stream: int) -> bool:
        """Wait for the kernels that may still be writing, unless that would spoil a graph that is being captured."""
        with self._gpu.current():
            if self._gpu.is_capturing(stream):
                return False
            checked(self._gpu.api.cuCtxSynchronize(), "finish the queued work")
        return True

    def register(self, program: Program) -> int:
        """The number by which a kernel names itself."""
        self._programs[number := next(self._numbers)] = program
        return number

    def collect(self, stream: int = 0) -> None:
        """Show what kernels have printed. Raise the error that one has left, if there is one, and forget it."""
        self._show_log(stream)
        if not self.words[0] or not self._settle(stream):
            return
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
