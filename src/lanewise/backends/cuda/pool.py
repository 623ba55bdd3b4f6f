"""A GPU's memory, from a stream-ordered pool of the driver's.

Memory is freed on the stream that it was made for, so work on any other must be joined to that one before the last
reference goes. Memory that another library has seen may be in use on any stream, so it waits for the whole GPU.
"""

from __future__ import annotations

import threading
import weakref
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from lanewise.backends.cuda.driver import Gpu, checked, failure
from lanewise.errors import BackendError

_KEPT_SHARE = 8
"""The pool keeps at most one part in this many of the GPU's memory past a synchronisation, unless it is in use."""
_MOST_RETIRED_BYTES = 32 << 20
_MOST_RETIRED_BLOCKS = 256


@dataclass(slots=True)
class _PooledMemory:
    address: int
    size: int
    stream: int
    is_exported: bool = False


class CudaAllocation:
    def __init__(self, pool: Pool, block: _PooledMemory) -> None:
        self.address, self._block = block.address, block
        weakref.finalize(self, pool.release, block).atexit = False

    def mark_exported(self) -> None:
        self._block.is_exported = True


class Pool:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._api = gpu, gpu.api
        self._handle: Any = None
        """None until the first allocation, and for good on a GPU without pools."""
        self._retired: deque[_PooledMemory] = deque()
        """Blocks that nobody holds, but that queued work may still use."""
        self._creating = threading.Lock()

    def allocate(self, size: int, stream: int) -> CudaAllocation:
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
            return CudaAllocation(self, _PooledMemory(int(checked(result, action)), size, stream))

    def release(self, block: _PooledMemory) -> None:
        """This runs on any thread, and for an exported block even in a CUDA callback, where the driver is barred."""
        if block.is_exported:
            self._retired.append(block)
            return
        # It fails only after a fork or a fault, when all is lost.
        with suppress(BackendError), self._gpu.beside_capture():
            if self._gpu.is_capturing(block.stream):
                self._retired.append(block)
            else:
                self._free(block, block.stream)

    def synchronize(self) -> None:
        """Wait for the whole GPU, and free what was waiting for that."""
        blocks = []
        with self._gpu.current():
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
        if self._handle is None and not self._retired:
            return
        self.synchronize()
        if self._handle is not None:
            with self._gpu.current():
                # The pool lets go only of what the host has seen to be free.
                checked(self._api.cuStreamSynchronize(0), "finish freeing memory")
                checked(self._api.cuMemPoolTrimTo(self._handle, 0), "trim the memory pool")

    def _request(self, size: int, stream: int) -> Any:
        if not self._gpu.has_pools:
            return self._api.cuMemAlloc(size)
        if self._handle is None:
            with self._creating:
                if self._handle is None:
                    self._handle = self._create()
        return self._api.cuMemAllocFromPoolAsync(size, self._handle, stream)

    def _free(self, block: _PooledMemory, stream: int) -> None:
        api = self._api
        result = api.cuMemFreeAsync(block.address, stream) if self._gpu.has_pools else api.cuMemFree(block.address)
        checked(result, "free memory")

    def _create(self) -> Any:
        """A pool of our own, because the settings of the default one belong to the application."""
        api, action = self._api, "make a memory pool"
        properties = api.CUmemPoolProps()
        properties.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self._gpu.ordinal
        handle = checked(api.cuMemPoolCreate(properties), action)
        threshold = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        kept = api.cuuint64_t(self._gpu.memory_bytes // _KEPT_SHARE)
        checked(api.cuMemPoolSetAttribute(handle, threshold, kept), action)
        return handle
