"""Timing launches by the host's clock, as timestamps are an optional feature."""

from __future__ import annotations

import time
from collections.abc import Callable

from lanewise.backends.webgpu.buffers import Memory, WebGpuAllocation
from lanewise.backends.webgpu.queue import Queue
from lanewise.ir.sizes import round_up


class WebGpuStopwatch:
    def __init__(self, queue: Queue, memory: Memory) -> None:
        self._queue, self._memory = queue, memory

    def allocate(self, size: int) -> WebGpuAllocation:
        return self._memory.allocate(size)

    def copy(self, target: int, source: int, size: int) -> None:
        """Copy whole words. That is safe, as scratch data is aligned like its source and has its own allocation."""
        (to, to_offset), (of, of_offset) = self._memory.find(target), self._memory.find(source)
        lead = of_offset % 4
        self._queue.copy(to.buffer, to_offset - lead, of.buffer, of_offset - lead, round_up(lead + size, 4))

    def seconds(self, launch: Callable[[], object]) -> float:
        self._queue.finish()
        start = time.perf_counter()
        launch()
        self._queue.finish()
        return time.perf_counter() - start
