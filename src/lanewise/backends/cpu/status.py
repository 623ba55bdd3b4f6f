"""The words in front of a launch's arguments, through which a kernel says that it failed or was interrupted.

Each launch packs a block of its own, which all of its threads share. The kernel writes to it in place.
"""

from __future__ import annotations

import ctypes
import os
import struct
from enum import IntEnum
from typing import NoReturn

from lanewise.backends.argument_block import ArgumentBlock
from lanewise.backends.faults import decode
from lanewise.ir import Program


class Word(IntEnum):
    STATE = 0
    POLL = 1
    """The address of the pool's `poll`."""
    TURNSTILE = 2
    """The address of the process's count of the threads that are applying atomics."""
    IS_SHARED = 3
    """Set by the pool, when it offers the launch to its workers."""
    EXCEPTION = 4
    """The three parts of what a signal's handler raised."""
    DETAILS = 7
    """The number of the `require` that failed, and its values. If the kernel prints, its log's address follows."""


class State(IntEnum):
    RUNNING = 0
    FAILED = 1
    INTERRUPTED = 2


EXCEPTION_WORDS = Word.DETAILS - Word.EXCEPTION
_restore_exception = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * EXCEPTION_WORDS)(("PyErr_Restore", ctypes.pythonapi))
_turnstile = ctypes.c_int64()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_turnstile, "value", 0))


def header(words: int, poll: int) -> bytes:
    return struct.pack(f"<3Q{8 * (words - 3)}x", State.RUNNING, poll, ctypes.addressof(_turnstile))


def raise_for(program: Program, words: int, block: bytes) -> NoReturn:
    """For a launch that did not finish, whose header has so many words."""
    fields = memoryview(block).cast("q")
    if fields[Word.EXCEPTION]:
        _restore_exception(*fields[Word.EXCEPTION : Word.DETAILS])  # It raises.
    number, *values = fields[Word.DETAILS : words]
    raise decode(program, [number, *ArgumentBlock(program).sizes(fields[words:]), *values])
