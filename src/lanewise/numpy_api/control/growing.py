"""A list whose length only the call decides, such as a solver's residuals. The plan appends to a real one."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from lanewise.graph.trace.tracing import copy_of
from lanewise.numpy_api.control.text import defer
from lanewise.numpy_api.spellings import refusal
from lanewise.runtime.arrays import library_of
from lanewise.runtime.call.signature import Symbolic
from lanewise.runtime.call.trees import map_leaves


class _Items(threading.local):
    items: list[Any]

    def begin(self, items: Sequence[Any]) -> None:
        self.items = []
        self.extend(items)

    def extend(self, items: Sequence[Any]) -> None:
        self.items += map_leaves(lambda x: copy_of(x) if library_of(x) else x, items)  # The plan reuses its arrays.


class Growing(Symbolic):
    """It can be appended to, and returned, as it is or as `finish` makes it."""

    def __init__(self, store: _Items | None = None, finish: Callable[[list[Any]], Any] | None = None) -> None:
        self._store, self._finish = store or _Items(), finish

    def begin(self, items: Sequence[Any]) -> None:
        defer("list", self._store.begin, tuple(items))

    def append(self, item: Any) -> None:
        if self._finish is not None:
            self._refuse()
        defer("append", self._store.extend, (item,))

    def converted(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Growing:
        return Growing(self._store, lambda items: function([_on_host(x) for x in items], *args, **kwargs))

    def deliver(self, _: Any) -> Any:
        items = self._store.items
        return items if self._finish is None else self._finish(items)

    def _refuse(self, *args: Any) -> NoReturn:
        raise refusal(
            "A computed number decides how long a list is, so it can only be appended to and returned, as it is or in "
            "`np.array`.",
            "keep what you need of it in variables, or fill an array of the greatest length and count its items.",
        )

    __getattr__ = __len__ = __iter__ = __getitem__ = __bool__ = __lanewise_read__ = _refuse


def _on_host(item: Any) -> Any:
    return np.from_dlpack(item, device="cpu") if library_of(item) and not isinstance(item, np.ndarray) else item
