"""Locks that a forked child finds open, even if another thread of its parent held them."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from typing import TYPE_CHECKING, Any, TypeVar

from lanewise.private_apis import reopen

T = TypeVar("T")

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def new_lock() -> threading.Lock:
    """For work that leaves nothing half done if its thread vanishes, such as filling a cache."""
    lock = threading.Lock()
    _locks.add(lock)
    return lock


class cached_property(functools.cached_property[T]):
    """Python 3.11's takes a lock that all instances share, which a forked child may find held for ever.

    Two threads may both compute this one, and both get the first value.
    """

    if not TYPE_CHECKING:

        def __get__(self, instance, owner=None):
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))


def _open_all() -> None:
    for lock in _locks:
        reopen(lock)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open_all)
