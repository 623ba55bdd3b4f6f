"""The search that finds all that some values lead to, in a program or in a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def reached(starts: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> dict[T, None]:
    """The starts and all that they lead to, as the keys of a dict.

    They are in the order of a depth-first search that takes the last start and the last neighbour first. A set would
    have another order in each process, and so would any code that is generated from it.
    """
    found: dict[T, None] = {}
    pending = list(starts)
    while pending:
        if (item := pending.pop()) not in found:
            found[item] = None
            pending += neighbours(item)
    return found
