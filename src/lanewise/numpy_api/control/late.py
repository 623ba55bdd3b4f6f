"""The results whose form only the call decides. A step of the plan hands real values to the host, which keeps them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from lanewise.graph.trace.tracing import copy_of
from lanewise.numpy_api.array import TracedArray
from lanewise.numpy_api.cells import Listing
from lanewise.numpy_api.control.scopes import context
from lanewise.numpy_api.control.snapshots import arrays_in, containers_in, items_of
from lanewise.numpy_api.control.text import defer
from lanewise.numpy_api.spellings import refusal
from lanewise.runtime.arrays import library_of
from lanewise.runtime.call.signature import Symbolic
from lanewise.runtime.call.trees import leaves, map_leaves


class Store:
    """The items of each thread's call. They are let go once each of the `readers` has had them."""

    def __init__(self) -> None:
        self.readers, self.is_followed, self._call = 0, False, threading.local()

    def begin(self, items: Sequence[Any]) -> None:
        self._call.items, self._call.unread = [], self.readers
        self.extend(items)

    def extend(self, items: Sequence[Any]) -> None:
        if self.readers or self.is_followed:  # The plan reuses its arrays.
            self._call.items += map_leaves(lambda x: copy_of(x) if library_of(x) else x, items)

    def follow(self, other: Store) -> None:
        self._call.items, self._call.unread = list(other._call.items), self.readers

    def read(self) -> list[Any]:
        items: list[Any] = self._call.items
        self._call.unread -= 1
        self._call.items = items if self._call.unread else []
        return items


class Late(Symbolic):
    """It can only be returned. The caller gets what `finish` makes of its items, which by default is the first."""

    _REFUSAL = "A computed number decides what this value is, so it can only be returned.", "return it as it is."

    def __init__(self, finish: Callable[[list[Any]], Any] | None = None) -> None:
        self.finish, self.store = finish or (lambda items: items[0]), Store()
        self._listing = Listing()
        context().listings.append(self._listing)

    def set(self, items: Sequence[Any]) -> None:
        if any(issubclass(type(x), Late) for x in leaves(list(items))):
            self._refuse()
        defer("a copy of a result", self.store.begin, tuple(items))
        self.keep(items)

    def keep(self, items: Sequence[Any]) -> None:
        """The host has copies of these, so they must not change."""
        for item in arrays_in(items):
            self._listing.add(item._cell)
        context().copies += [(each, items_of(each)) for each in containers_in(items)]

    def deliver(self, _: Any) -> Any:
        return self.finish(self.store.read())

    def _refuse(self, *args: Any) -> NoReturn:
        raise refusal(*self._REFUSAL)

    __getattr__ = __len__ = __iter__ = __bool__ = __getitem__ = __lanewise_read__ = __array__ = __neg__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __pow__ = __matmul__ = _refuse
    __eq__ = __ne__ = __lt__ = __gt__ = __le__ = __ge__ = __setitem__ = __abs__ = __rmatmul__ = _refuse
    __hash__ = object.__hash__


class Cut(Late):
    """A slice whose length is computed, such as `errors[:k]` after a `break`."""

    _REFUSAL = (
        "A computed number decides how long a slice is, so it can only be returned.",
        "keep the whole array, and mask it, as in `np.where(np.arange(len(x)) < k, x, 0)`.",
    )

    def __init__(self, array: TracedArray, key: Any) -> None:
        self._classes = frozenset([array._plain.derived.type])
        super().__init__(lambda kept: kept[0][tuple(slice(*x) if type(x) is tuple else x for x in kept[1:])])
        items = key if type(key) is tuple else (key,)
        self.set([array, *((x.start, x.stop, x.step) if type(x) is slice else x for x in items)])
