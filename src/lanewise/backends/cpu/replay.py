"""Native replays: built-in functions that match a call against a table, and run a short kernel.

All of them share one routine, which is compiled once and kept in the disk cache. It is an optimisation only: what it
does not match, it passes to the replay in Python that it stands in front of.
"""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Callable, Sequence
from ctypes import c_int32, c_int64, c_uint64, c_void_p, py_object
from functools import cache
from typing import Any

import numpy as np

from lanewise.backends import stored
from lanewise.backends.cpu import jit
from lanewise.backends.cpu.replay_code import OWNS_DATA, PYTHON_FUNCTIONS, Field, Step, replay_module
from lanewise.backends.patterns import CallPattern, Converted, Distance, Equal, Items, Number, NumPyArray, Pattern, Same
from lanewise.cache import Entry
from lanewise.errors import ArgumentError, BackendError

_WORD = 2**64


def native_replay(
    block: bytes,
    places: Sequence[int],
    kernel: int,
    units: int,
    call: CallPattern,
    fallback: Callable[..., Any],
    fail: Callable[[bytes], None],
) -> Callable[..., Any] | None:
    """A replay, if this interpreter allows one. It keeps no array alive, and `fallback` must keep the kernel so.

    `block` is the argument block of a call that matches, and `places` says where each parameter begins in it.
    """
    if (make_function := _function_maker()) is None:
        return None
    table = _Table(places)
    table.words += len(block) // 8, *memoryview(block).cast("Q")
    table.add(call.values)
    table.add(call.settings)
    table.words.append(len(call.distances))
    for distance in call.distances:
        table.words += places[distance.word], places[distance.other], *_allowed(distance)
    table.words.append(len(call.surroundings))
    for read, pattern in call.surroundings:
        table.words.append(table.keep(read))
        table.add(pattern)
    table.words += kernel, units
    packed = struct.pack(f"{len(table.words)}Q", *(word % _WORD for word in table.words))
    return make_function((packed, fallback, None, Exception, fail, *table.kept))  # As `Owned` says.


def _allowed(distance: Distance) -> tuple[int, int]:
    """The first distance that is allowed, and how many more follow it. They wrap round from `high` to `low`."""
    return (distance.low, 0) if distance.overlap else (distance.high, _WORD - max(distance.high - distance.low, 1))


class _Table:
    def __init__(self, places: Sequence[int]) -> None:
        self._places = places
        self.words: list[int] = []
        self.kept: list[object] = []

    def keep(self, value: object) -> int:
        self.kept.append(value)
        return id(value)

    def add(self, pattern: Pattern) -> None:
        keep = self.keep
        match pattern:
            case Same(value):
                self.words += Step.SAME, keep(type(value)), keep(value)
            case Equal(value):
                self.words += Step.EQUAL, keep(type(value)), keep(value)
            case Items(items):
                self.words += Step.ITEMS, keep(tuple), len(items)
                for item in items:
                    self.add(item)
            case Number(kind, word):
                self.words += Step.FLOAT if kind is float else Step.INTEGER, keep(kind), self._places[word]
            case NumPyArray(dtype, shape, strides, flags, misalignment, word):
                self.words += Step.ARRAY, keep(np.ndarray), self._places[word], keep(dtype)
                self.words += flags & ~OWNS_DATA, misalignment, len(shape)
                for axis in zip(shape, strides, strict=True):
                    self.words += axis
            case Converted(kind, function, result):
                self.words += Step.CONVERTED, keep(kind), keep(function)
                self.add(result)


@cache
def _function_maker() -> Callable[[tuple[Any, ...]], Callable[..., Any]] | None:
    """What makes the routine a built-in function with a given `__self__`."""
    if not has_known_layout():
        return None
    try:
        addresses: list[Any] = [ctypes.cast(ctypes.pythonapi[name], c_void_p).value for name in PYTHON_FUNCTIONS]
        new = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)(("PyCFunction_NewEx", ctypes.pythonapi))
        target = jit.current_target()
        entry = stored.load_or_build(
            lambda: Entry(None, jit.compile_object(replay_module(), target)), "replay", jit.identity(target)
        )
    except (AttributeError, ArgumentError, BackendError):  # A function is missing, or an option has since gone bad.
        return None
    library = jit.Library(entry.data)
    (c_void_p * len(addresses)).from_address(library.address("python"))[:] = addresses
    method = library.address("method")
    library.keep_forever()
    return lambda owned: new(method, owned, None)


def has_known_layout() -> bool:
    """Whether objects are laid out as `Field` says. They are not in free-threaded builds, whose header is larger."""
    if sys.implementation.name != "cpython" or sys.maxsize < 2**62 or sys.byteorder != "little":
        return False
    if object.__basicsize__ != Field.DATA or np.ndarray.__basicsize__ < Field.FLAGS + 4:
        return False
    samples = np.empty((3, 5), np.int16), np.empty((7, 4, 6))[1:, ::-2], np.broadcast_to(np.float32(0), 9)
    return all(_reads_right(sample) for sample in samples)


def _reads_right(array: Any) -> bool:
    def word(field: Field) -> int:
        return c_uint64.from_address(id(array) + field).value

    def axes(field: Field) -> tuple[int, ...]:
        return tuple((c_int64 * array.ndim).from_address(word(field)))

    rank, flags = (c_int32.from_address(id(array) + field).value for field in (Field.RANK, Field.FLAGS))
    found = word(Field.TYPE), word(Field.DATA), rank, word(Field.DTYPE), flags, bool(flags & OWNS_DATA)
    expected = id(np.ndarray), array.ctypes.data, array.ndim, id(array.dtype), array.flags.num, array.flags.owndata
    # Pointers are followed only once the fields on both sides of them are known to be in place.
    return found == expected and (axes(Field.SHAPE), axes(Field.STRIDES)) == (array.shape, array.strides)
