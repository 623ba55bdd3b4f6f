"""A list whose length only the call decides, such as a solver's residuals. The plan appends to a real one."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from lanewise.graph.trace.tracing import copy_of
from lanewise.numpy_api.array import TracedArray
from lanewise.numpy_api.cells import Listing
from lanewise.numpy_api.control.scopes import context
from lanewise.numpy_api.control.snapshots import DEAD, containers_in, items_of
from lanewise.numpy_api.control.text import defer
from lanewise.numpy_api.spellings import refusal
from lanewise.runtime.arrays import library_of
from lanewise.runtime.call.signature import Symbolic
from lanewise.runtime.call.trees import leaves, map_leaves


class _Items(threading.local):
    items: list[Any]

    def begin(self, items: Sequence[Any]) -> None:
        self.items = []
        self.extend(items)

    def extend(self, items: Sequence[Any]) -> None:
        self.items += map_leaves(lambda x: copy_of(x) if library_of(x) else x, items)  # The plan reuses its arrays.


class Growing(Symbolic):
    """It can be appended to, and returned, as it is or as `finish` makes it.

    The user's list is now its `state`, which loops and branches carry: the length, and then the last few items.
    """

    def __init__(self, state: list[Any], store: _Items | None = None, finish: Callable[..., Any] | None = None) -> None:
        self.state, self._store, self._finish = state, store or _Items(), finish

    def begin(self, items: Sequence[Any], depth: int) -> tuple[Any, ...]:
        """It gives the state for these items."""
        defer("list", self._store.begin, tuple(items))
        self.keep(items)
        return len(items), *[*[DEAD] * depth, *items][len(items) :]

    def append(self, item: Any) -> None:
        if self._finish is not None:
            self._refuse()
        defer("append", self._store.extend, (item,))
        self.keep([item])
        self.state[:] = self.length + 1, *[*self.state[1:], item][1:]

    def keep(self, items: Sequence[Any]) -> None:
        """The real list gets copies, so the items must not change."""
        control = context()
        control.listings.append(listing := Listing())
        for item in leaves(list(items)):
            if issubclass(type(item), TracedArray):
                listing.add(item._cell)
        control.copies += [(each, items_of(each)) for each in containers_in(items)]

    @property
    def length(self) -> Any:
        return self.state[0]

    def __getitem__(self, key: Any) -> Any:
        is_kept = type(key) is int and -len(self.state) < key < 0 and self.state[key] is not DEAD
        return self.state[key] if is_kept and self._finish is None else self._refuse()

    def converted(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Growing:
        return Growing(self.state, self._store, lambda items: function(list(map(_on_host, items)), *args, **kwargs))

    def deliver(self, _: Any) -> Any:
        items = self._store.items
        return items if self._finish is None else self._finish(items)

    def _refuse(self, *args: Any) -> NoReturn:
        raise refusal(
            "A computed number decides how long a list is, so it can only be appended to, read at its end, and "
            "returned, as it is or in `np.array`.",
            "keep what you need of it in variables, or fill an array of the greatest length and count its items.",
        )

    __getattr__ = __len__ = __iter__ = __bool__ = __lanewise_read__ = _refuse


def _on_host(item: Any) -> Any:
    return np.from_dlpack(item, device="cpu") if library_of(item) and not isinstance(item, np.ndarray) else item


class Cut(Growing):
    """A slice whose length is computed, such as `errors[:k]` after a `break`. It is taken once the call has run."""

    def __init__(self, array: TracedArray, key: Any) -> None:
        items = key if type(key) is tuple else (key,)
        bounds = [(x.start, x.stop, x.step) if type(x) is slice else x for x in items]
        super().__init__([0], None, lambda kept: kept[0][tuple(slice(*x) if type(x) is tuple else x for x in kept[1:])])
        defer("slice", self._store.begin, (array, *bounds))
        self.keep([array])

    def _refuse(self, *args: Any) -> NoReturn:
        raise refusal(
            "A computed number decides how long a slice is, so it can only be returned.",
            "keep the whole array, and mask it, as in `np.where(np.arange(len(x)) < k, x, 0)`.",
        )

    __getattr__ = __len__ = __iter__ = __bool__ = __lanewise_read__ = append = __getitem__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __pow__ = __neg__ = __matmul__ = (
        _refuse
    )
