"""A list whose length only the call decides, such as a solver's residuals. The plan appends to a real one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.numpy_api.control.late import Late
from lanewise.numpy_api.control.snapshots import DEAD
from lanewise.numpy_api.control.text import defer
from lanewise.runtime.arrays import library_of


class Growing(Late):
    """The user's list is now its `state`, which loops and branches carry: the length, and then the last few items."""

    _REFUSAL = (
        "A computed number decides how long a list is, so it can only be appended to, read at its end, and returned, "
        "as it is or in `np.array`.",
        "keep what you need of it in variables, or fill an array of the greatest length and count its items.",
    )
    _classes = frozenset([list])

    def __init__(self, state: list[Any]) -> None:
        super().__init__(lambda items: items)
        self.state = state

    def begin(self, items: Sequence[Any], depth: int) -> tuple[Any, ...]:
        """Start with these items, and give the state for them."""
        self.set(items)
        return len(items), *[*[DEAD] * depth, *items][len(items) :]

    def append(self, item: Any) -> None:
        defer("append", self.store.extend, (item,))
        self.keep([item])
        self.state[:] = self.length + 1, *[*self.state[1:], item][1:]

    @property
    def length(self) -> Any:
        return self.state[0]

    def __getitem__(self, key: Any) -> Any:
        is_kept = type(key) is int and -len(self.state) < key < 0 and self.state[key] is not DEAD
        return self.state[key] if is_kept else self._refuse()

    def converted(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Late:
        """Apply a function, when the plan runs, to the items that the list has at this point."""
        made = Late(lambda items: function(list(map(_on_host, items)), *args, **kwargs))
        made._REFUSAL = self._REFUSAL
        defer("a copy of a list", made.store.follow, self.store)
        self.store.is_followed = True
        return made


def _on_host(item: Any) -> Any:
    return np.from_dlpack(item, device="cpu") if library_of(item) and not isinstance(item, np.ndarray) else item
