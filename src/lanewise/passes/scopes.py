"""Knowledge that lasts until the end of a block."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Scoped(Generic[K, V]):
    """A dictionary whose changes are undone when the scope that made them ends."""

    def __init__(self, entries: dict[K, V] | None = None) -> None:
        self._entries = {} if entries is None else entries
        self._undo: list[tuple[K, V | None]] = []
        self.get = self._entries.get

    def put(self, key: K, value: V | None) -> None:
        """Set an entry, or with None remove it."""
        self._undo.append((key, self._entries.get(key)))
        self._write(key, value)

    def _write(self, key: K, value: V | None) -> None:
        if value is None:
            self._entries.pop(key, None)
        else:
            self._entries[key] = value

    @contextmanager
    def scope(self) -> Iterator[None]:
        mark = len(self._undo)
        yield
        while len(self._undo) > mark:
            self._write(*self._undo.pop())
