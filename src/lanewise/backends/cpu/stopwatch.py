"""Timing launches on the host."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable

import numpy as np

from lanewise.errors import BackendError


class HostAllocation:
    def __init__(self, size: int) -> None:
        try:
            self._memory = np.empty(size, np.uint8)
        except MemoryError:
            raise BackendError(
                f"There is no room for a {size:,}-byte copy of a kernel's output to tune it on.",
                "free some memory, or launch its `.kernel` with a config of your choice.",
            ) from None
        self.address: int = self._memory.ctypes.data


class CpuStopwatch:
    def allocate(self, size: int) -> HostAllocation:
        return HostAllocation(size)

    def copy(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)

    def seconds(self, launch: Callable[[], object]) -> float:
        start = time.perf_counter()
        launch()
        return time.perf_counter() - start
