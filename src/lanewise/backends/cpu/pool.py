"""The threads that help a caller run a kernel, and each thread's scratch memory.

Workers are native threads that Python knows nothing of, so they hold up no exit and never need the GIL.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from contextvars import ContextVar
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_ulong, c_void_p
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from lanewise import options
from lanewise.backends import stored
from lanewise.backends.cpu import jit
from lanewise.backends.cpu.pool_code import PYTHON_FUNCTIONS, Own, Shared, pool_module
from lanewise.cache import Entry
from lanewise.errors import BackendError

_PAGE = 4096
_CLOCK = "PyTime_MonotonicRaw" if sys.version_info >= (3, 13) else "_PyTime_GetMonotonicClock"
"""It needs no GIL."""
_JOB = c_void_p, c_void_p, c_char_p, c_int64, c_int64, c_int64, c_void_p, c_int64
_Dispatch, _DispatchToTeam = ctypes.CFUNCTYPE(None, *_JOB), ctypes.CFUNCTYPE(None, c_void_p, *_JOB)
OPENMP: ContextVar[int | None] = ContextVar("openmp", default=None)
"""The address of `GOMP_parallel`, while launches alternate with a library's OpenMP work.

That library's threads spin for milliseconds after each job, so workers of our own would have to share their cores.
"""


class _Memory(NamedTuple):
    address: int
    size: int
    owner: object


class _Scratch(threading.local):
    """Memory for the launches that one Python thread makes. It only grows."""

    spare: _Memory | None = None

    def take(self, size: int) -> _Memory:
        """Put it back in `spare` afterwards. Meanwhile a signal's handler may launch a kernel of its own."""
        memory, self.spare = self.spare, None
        if memory is not None and size <= memory.size:
            return memory
        try:
            owner = np.zeros(size + _PAGE, np.uint8)
        except MemoryError:
            raise BackendError(
                f"There is no room for the {size} bytes of a kernel's shared and local arrays.",
                "make them smaller, or set LANEWISE_THREADS lower.",
            ) from None
        return _Memory(_whole_pages(owner.ctypes.data), size, owner)


scratch = _Scratch()


def _whole_pages(size: int) -> int:
    return -(-size // _PAGE) * _PAGE


def _python_api(name: str, result: Any, *parameters: Any) -> Any:
    """A prototype of our own, since those on `ctypes.pythonapi` are shared with every other library."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


class _Code(NamedTuple):
    dispatch: Any
    work: int
    poll: int
    main_thread: ctypes.c_uint64
    dispatch_to_team: Any


@cache
def _code() -> _Code:
    target = jit.current_target()

    def build() -> Entry:
        return Entry(None, jit.compile_object(pool_module(target), target))

    library = jit.Library(stored.load_or_build(build, "thread pool", jit.identity(target)).data)
    functions = [ctypes.pythonapi[_CLOCK if name == "clock" else name] for name in PYTHON_FUNCTIONS]
    (c_void_p * len(functions)).from_address(library.address("python"))[:] = [
        ctypes.cast(each, c_void_p) for each in functions
    ]
    main_thread = ctypes.c_uint64.from_address(library.address("main_thread"))
    main_thread.value = threading.main_thread().ident or 0
    dispatch, work, poll, to_team = map(library.address, ("dispatch", "work", "poll", "dispatch_to_team"))
    code = _Code(_Dispatch(dispatch), work, poll, main_thread, _DispatchToTeam(to_team))
    library.keep_forever()
    return code


def poll_address() -> int:
    return _code().poll


class _Pool:
    def __init__(self) -> None:
        self.dispatch, self._work = _code()[:2]
        self.workers = 0
        # Never freed: workers read it until the process ends.
        words = Shared.WORKERS + Own.SIZE * options.MAX_THREADS
        memory = _python_api("PyMem_RawCalloc", c_void_p, c_size_t, c_size_t)(words * 8 + _PAGE, 1)
        if not memory:
            raise MemoryError
        self.address = _whole_pages(memory)
        self._words = (ctypes.c_uint64 * words).from_address(self.address)
        self._acquire = _python_api("PyThread_acquire_lock", c_int, c_void_p, c_int)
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
_is_forked = False
"""OpenMP would then wait for its parent's threads."""


def share(kernel: int, arguments: bytes, units: int, chunk: int, threads: int, scratch_bytes: int) -> bool:
    """Run a kernel on `threads` threads, this one among them.

    It gives False, having run nothing, if another caller has the workers: the cores are busy as it is.
    """
    global _pool
    if _in_use.locked():
        return False
    with _in_use:
        pool = _pool = _pool or _Pool()
        if (parallel := OPENMP.get()) and not _is_forked:
            helpers, dispatch = threads - 1, partial(_code().dispatch_to_team, parallel)
        else:
            if pool.workers < threads - 1:
                pool.grow(threads - 1)
            helpers, dispatch = min(pool.workers, threads - 1), pool.dispatch
        if helpers:
            memory = scratch.take((step := _whole_pages(scratch_bytes)) * (helpers + 1))
            dispatch(pool.address, kernel, arguments, units, chunk, helpers, memory.address, step)
            scratch.spare = memory
        return helpers > 0


def _forget_workers() -> None:
    global _pool, _in_use, _is_forked
    _pool, _in_use, _is_forked = None, threading.Lock(), True
    if _code.cache_info().currsize:
        _code().main_thread.value = threading.get_ident()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
