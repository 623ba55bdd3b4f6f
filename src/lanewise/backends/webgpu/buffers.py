"""Device memory. WebGPU has no pointers, so each buffer is given a range of made-up addresses."""

from __future__ import annotations

import ctypes
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.backends.webgpu.queue import Queue
from lanewise.errors import BackendError

BINDING_ALIGNMENT = 256
_RANGE_BITS = 40
_ORIGIN = 1 << _RANGE_BITS - 1
"""Where a buffer starts in its range. The address of an empty view may lie on either side of it."""
_KEPT_BYTES = 1 << 30
_COPY_BYTES = 64 << 20


@dataclass(eq=False, slots=True)
class PooledBuffer:
    buffer: Any
    number: int
    capacity: int
    size: int = 0
    """How much its present owner asked for. The rest is padding."""


class WebGpuAllocation:
    def __init__(self, block: PooledBuffer, released: deque[PooledBuffer]) -> None:
        self.address = block.number << _RANGE_BITS | _ORIGIN
        self._block, self._released = block, released

    def mark_exported(self) -> None:
        """No other library can use the address."""

    def __del__(self) -> None:
        self._released.append(self._block)  # This may run anywhere, so it takes no lock.


class Memory:
    """A freed buffer is used again at once, which is safe because one queue orders all work."""

    def __init__(self, queue: Queue) -> None:
        self._queue, self._largest = queue, queue.limits["max-buffer-size"] // BINDING_ALIGNMENT * BINDING_ALIGNMENT
        self._blocks: dict[int, PooledBuffer] = {}
        self._unused_numbers: list[int] = []
        self._released: deque[PooledBuffer] = deque()
        self._kept: dict[int, list[PooledBuffer]] = {}
        self._kept_bytes = 0

    def find(self, address: int) -> tuple[PooledBuffer, int]:
        """The buffer that an address belongs to, and the offset in it."""
        return self._blocks[address >> _RANGE_BITS], (address & 2 * _ORIGIN - 1) - _ORIGIN

    def allocate(self, size: int) -> WebGpuAllocation:
        self._queue.require_usable()
        if size > self._largest:
            raise BackendError(
                f"An array needs {size:,} bytes, and this WebGPU adapter allows {self._largest:,} (maxBufferSize).",
                "work on smaller pieces.",
            )
        # Sizes within an eighth of each other share buffers.
        step = max(1 << size.bit_length() >> 4, BINDING_ALIGNMENT)
        capacity = min(-(-max(size, 1) // step) * step, self._largest)
        with self._queue.lock:
            self._collect()
            if self._kept.get(capacity):
                block = self._kept[capacity].pop()
                self._kept_bytes -= capacity
            else:
                block = self._create(capacity)
            block.size = size
            return WebGpuAllocation(block, self._released)

    def _collect(self) -> None:
        while self._released:
            block = self._released.popleft()
            self._kept.setdefault(block.capacity, []).append(block)
            self._kept_bytes += block.capacity

    def _create(self, capacity: int) -> PooledBuffer:
        if self._kept_bytes > _KEPT_BYTES:
            self.trim()
        try:
            buffer = self._queue.create_buffer(capacity, "STORAGE|COPY_SRC|COPY_DST")
        except BackendError:
            if not self._kept_bytes:
                raise
            self.trim()
            self._queue.finish()
            return self._create(capacity)
        number = self._unused_numbers.pop() if self._unused_numbers else len(self._blocks) + 1
        self._blocks[number] = PooledBuffer(buffer, number, capacity)
        return self._blocks[number]

    def trim(self) -> None:
        self._queue.require_usable()
        with self._queue.lock:
            self._collect()
            blocks = [self._blocks.pop(block.number) for kept in self._kept.values() for block in kept]
            self._unused_numbers += (block.number for block in blocks)
            self._kept, self._kept_bytes = {}, 0
            self._queue.destroy_buffers([block.buffer for block in blocks])

    def clear(self, target: int, size: int) -> None:
        block, offset = self.find(target)
        if offset % 4 or (size % 4 and offset + size < block.size):
            self._write(target, np.zeros(size, np.uint8))
        elif size:
            self._queue.clear(block.buffer, offset, size + -size % 4)

    def upload(self, target: int, source: int, size: int) -> None:
        if size:
            self._write(target, _host_bytes(source, size))

    def _write(self, target: int, data: NDArray[np.uint8]) -> None:
        """WebGPU copies whole words, so one that is partly written is read first, unless the rest is padding."""
        block, offset = self.find(target)
        head = min(-offset % 4, len(data))
        tail = head + (len(data) - head) // 4 * 4
        for start in range(head, tail, _COPY_BYTES):
            self._queue.write(block.buffer, offset + start, data[start : min(start + _COPY_BYTES, tail)])
        for start, part in ((offset, data[:head]), (offset + tail, data[tail:])):
            if len(part):
                word, skipped = np.zeros(4, np.uint8), start % 4
                if skipped or start + len(part) < block.size:
                    word[:] = self._queue.read(block.buffer, start - skipped, 4)
                word[skipped : skipped + len(part)] = part
                self._queue.write(block.buffer, start - skipped, word)

    def download(self, target: int, source: int, size: int) -> None:
        block, offset = self.find(source)
        for done in range(0, size, _COPY_BYTES):
            count, skipped = min(_COPY_BYTES, size - done), offset % 4
            data = self._queue.read(block.buffer, offset + done - skipped, -(-(skipped + count) // 4) * 4)
            _host_bytes(target + done, count)[:] = np.frombuffer(data, np.uint8, count, skipped)


def _host_bytes(address: int, size: int) -> NDArray[np.uint8]:
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_uint8)), (size,))
