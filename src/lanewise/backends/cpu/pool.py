"""The threads that help a caller run a kernel, and each thread's scratch memory.

Workers are native threads that Python knows nothing of, so they hold up no exit and never need the GIL.
"""

from __future__ import annotations

import ctypes
import os
import threading
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_ulong, c_void_p
from functools import cache
from typing import Any

import numpy as np

from lanewise import options
from lanewise.backends import stored
from lanewise.backends.cpu import jit
from lanewise.backends.cpu.pool_code import Own, Shared, pool_module
from lanewise.cache import Entry
from lanewise.errors import BackendError

_PAGE = 4096
_Dispatch = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_char_p, c_int64, c_int64, c_int64, c_void_p, c_int64)


class _Scratch(threading.local):
    """Memory for the launches that one Python thread makes. It only grows."""

    size = 0
    address = 0

    def reserve(self, size: int) -> int:
        if size > self.size:
            try:
                self._memory = np.zeros(size + _PAGE, np.uint8)
            except MemoryError:
                raise BackendError(
                    f"There is no room for the {size} bytes of a kernel's shared and local arrays.",
                    "make them smaller, or set LANEWISE_THREADS lower.",
                ) from None
            self.size, self.address = size, _whole_pages(self._memory.ctypes.data)
        return self.address


scratch = _Scratch()


def _whole_pages(size: int) -> int:
    return -(-size // _PAGE) * _PAGE


def _python_api(name: str, result: Any, *parameters: Any) -> Any:
    """A prototype of our own, since those on `ctypes.pythonapi` are shared with every other library."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


@cache
def _code() -> tuple[Any, int]:
    target = jit.current_target()

    def build() -> Entry:
        return Entry(None, jit.compile_object(pool_module(target), target))

    library = jit.Library(stored.load_or_build(build, "thread pool", jit.identity(target)).data)
    code = _Dispatch(library.address("dispatch")), library.address("work")
    library.keep_forever()
    return code


class _Pool:
    def __init__(self) -> None:
        self.dispatch, self._work = _code()
        self.workers = 0
        # Never freed: workers read it until the process ends.
        words = Shared.WORKERS + Own.SIZE * options.MAX_THREADS
        memory = _python_api("PyMem_RawCalloc", c_void_p, c_size_t, c_size_t)(words * 8 + _PAGE, 1)
        if not memory:
            raise MemoryError
        self.address = _whole_pages(memory)
        self._words = (ctypes.c_uint64 * words).from_address(self.address)
        self._acquire = _python_api("PyThread_acquire_lock", c_int, c_void_p, c_int)
        release = _python_api("PyThread_release_lock", None, c_void_p)
        self._words[Shared.ACQUIRE] = ctypes.cast(self._acquire, c_void_p).value or 0
        self._words[Shared.RELEASE] = ctypes.cast(release, c_void_p).value or 0
        self._words[Shared.DONE_LOCK] = self._held_lock()

    def _held_lock(self) -> int:
        lock: int | None = _python_api("PyThread_allocate_lock", c_void_p)()
        if not lock:
            raise MemoryError
        self._acquire(lock, 1)
        return lock

    def grow(self, workers: int) -> None:
        """Start workers, up to this many or as many as the system allows."""
        start = _python_api("PyThread_start_new_thread", c_ulong, c_void_p, c_void_p)
        while self.workers < workers:
            first = Shared.WORKERS + Own.SIZE * self.workers
            self._words[first + Own.POOL] = self.address
            self._words[first + Own.NUMBER] = self.workers + 1
            self._words[first + Own.LOCK] = self._words[first + Own.LOCK] or self._held_lock()
            # Counted first, so that an interrupt can never put two threads on one lock.
            self.workers += 1
            if start(self._work, self.address + 8 * first) == c_ulong(-1).value:
                self.workers -= 1
                return


_pool: _Pool | None = None
_in_use = threading.Lock()


def share(kernel: int, arguments: bytes, units: int, chunk: int, threads: int, scratch_bytes: int) -> bool:
    """Run a kernel on `threads` threads, this one among them.

    It gives False, having run nothing, if another caller has the workers: the cores are busy as it is.
    """
    global _pool
    if _in_use.locked():
        return False
    with _in_use:
        pool = _pool = _pool or _Pool()
        if pool.workers < threads - 1:
            pool.grow(threads - 1)
        helpers, step = min(pool.workers, threads - 1), _whole_pages(scratch_bytes)
        if helpers:
            memory = scratch.reserve(step * (helpers + 1))
            pool.dispatch(pool.address, kernel, arguments, units, chunk, helpers, memory, step)
        return helpers > 0


def _forget_workers() -> None:
    global _pool, _in_use
    _pool, _in_use = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
