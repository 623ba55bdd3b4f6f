"""A GPU's memory, from a stream-ordered pool of the driver's.

Memory is freed on the stream that it was made for, so work on any other must be joined to that one before the last
reference goes. Memory that another library has seen may be in use on any stream, so it waits for the whole GPU.

The driver takes longer to allocate and free than to launch. So a small block of the default stream is kept as a
*spare* when it is dropped. Its next user is on that stream too, and so comes after the last one.
"""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from lanewise.backends.cuda.driver import Gpu, checked, failure, handle
from lanewise.errors import BackendError

_KEPT_SHARE = 8
"""The pool keeps at most one part in this many of the GPU's memory past a synchronisation, unless it is in use."""
_MOST_RETIRED_BYTES = 32 << 20
_MOST_RETIRED_BLOCKS = 256
_SPARE_SHARE, _MOST_SPARE_BYTES = 64, 256 << 20
_LEAST_SPARE_BLOCKS = 16
"""A block is small if there is room for this many among the spares."""


@dataclass(slots=True)
class _PooledMemory:
    address: int
    size: int
    stream: int
    is_exported: bool = False
    spares: list[_PooledMemory] | None = None
    """Where it waits for its next user, if it may."""


class CudaAllocation:
    __slots__ = ("__weakref__", "_block", "_pool", "address")

    def __init__(self, pool: Pool, block: _PooledMemory) -> None:
        self.address, self._pool, self._block = block.address, pool, block

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        block, pool = self._block, self._pool
        if block.spares is not None and block.size <= pool.room:
            pool.room -= block.size
            block.spares.append(block)
        elif not is_finalizing():
            pool.release(block)

    def mark_exported(self) -> None:
        self._block.is_exported, self._block.spares = True, None


class Pool:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._api = gpu, gpu.api
        self._handle: Any = None
        """None until the first allocation, and for good on a GPU without pools."""
        self._retired: deque[_PooledMemory] = deque()
        """Blocks that nobody holds, but that queued work may still use."""
        self._creating = threading.Lock()
        self._spares: dict[int, list[_PooledMemory]] = {}
        """By size. Finalizers add to them at any moment, so there is no lock: `append` and `pop` are atomic."""
        self._most_spare = self.room = min(_MOST_SPARE_BYTES, gpu.memory_bytes // _SPARE_SHARE)
        """How many more bytes the spares may take. Threads may put it a little out, until they are next freed."""

    def allocate(self, size: int, stream: int) -> CudaAllocation:
        self._gpu.driver.refuse_fork()
        return self._from_driver(size, stream) if stream else self.allocator(size)()

    def allocator(self, size: int) -> Callable[[], CudaAllocation]:
        """For the default stream."""
        if size * _LEAST_SPARE_BLOCKS > self._most_spare:
            return lambda: self._from_driver(size, 0)
        unit = max(256, 1 << int(size).bit_length() >> 4)  # Sizes that are within an eighth share their spares.
        rounded = -(-max(size, 1) // unit) * unit
        spares = self._spares.setdefault(rounded, [])

        def allocate() -> CudaAllocation:
            try:
                block = spares.pop()
            except IndexError:
                return self._from_driver(rounded, 0, spares)
            self.room += rounded
            return CudaAllocation(self, block)

        return allocate

    def _from_driver(self, size: int, stream: int, spares: list[_PooledMemory] | None = None) -> CudaAllocation:
        size, action = max(size, 1), f"allocate {size:,} bytes"
        exhausted = self._api.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        with self._gpu.current():
            if size > self._gpu.memory_bytes:  # The pool would take all there is before it found that out.
                raise failure(exhausted, action)
            retired = self._retired.copy()
            if len(retired) > _MOST_RETIRED_BLOCKS or sum(block.size for block in retired) > _MOST_RETIRED_BYTES:
                self.synchronize()
            result = self._request(size, stream)
            if result[0] == exhausted:
                self.trim()
                result = self._request(size, stream)
            return CudaAllocation(self, _PooledMemory(int(checked(result, action)), size, stream, spares=spares))

    def release(self, block: _PooledMemory) -> None:
        """This runs on any thread, and for an exported block even in a CUDA callback, where the driver is barred."""
        if block.is_exported:
            self._retired.append(block)
            return
        # The spares are full, and may be of sizes that are no longer asked for.
        blocks = [block] if block.spares is None else [block, *self._take_spares()]
        # It fails only after a fork or a fault, when all is lost.
        with suppress(BackendError), self._gpu.beside_capture():
            if self._gpu.is_capturing(block.stream):
                self._retired.extend(blocks)
            else:
                for each in blocks:
                    self._free(each, block.stream)

    def _take_spares(self) -> list[_PooledMemory]:
        blocks = []
        for spares in self._spares.copy().values():
            with suppress(IndexError):
                while spares:
                    blocks.append(spares.pop())
        self.room = self._most_spare
        return blocks

    def synchronize(self) -> None:
        """Wait for the whole GPU, and free what was waiting for that."""
        with self._gpu.current():
            blocks = self._take_spares()
            with suppress(IndexError):
                while True:
                    blocks.append(self._retired.popleft())
            if status := self._api.cuCtxSynchronize()[0]:
                self._retired.extend(blocks)
                raise failure(status, "finish the queued work")
            for block in blocks:
                self._free(block, 0)

    def trim(self) -> None:
        """Give the system all the memory that is not in use."""
        if self._handle is None and not self._retired and not self._spares:
            return
        self.synchronize()
        if self._handle is not None:
            with self._gpu.current():
                # The pool lets go only of what the host has seen to be free.
                checked(self._api.cuStreamSynchronize(handle(0)), "finish freeing memory")
                checked(self._api.cuMemPoolTrimTo(self._handle, 0), "trim the memory pool")

    def _request(self, size: int, stream: int) -> Any:
        if not self._gpu.has_pools:
            return self._api.cuMemAlloc(size)
        if self._handle is None:
            with self._creating:
                if self._handle is None:
                    self._handle = self._create()
        return self._api.cuMemAllocFromPoolAsync(size, self._handle, handle(stream))

    def _free(self, block: _PooledMemory, stream: int) -> None:
        api, address = self._api, block.address
        result = api.cuMemFreeAsync(address, handle(stream)) if self._gpu.has_pools else api.cuMemFree(address)
        checked(result, "free memory")

    def _create(self) -> Any:
        """A pool of our own, because the settings of the default one belong to the application."""
        api, action = self._api, "make a memory pool"
        properties = api.CUmemPoolProps()
        properties.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self._gpu.ordinal
        pool = checked(api.cuMemPoolCreate(properties), action)
        threshold = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        kept = api.cuuint64_t(self._gpu.memory_bytes // _KEPT_SHARE)
        checked(api.cuMemPoolSetAttribute(pool, threshold, kept), action)
        return pool
