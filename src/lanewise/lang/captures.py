"""What a compilation read from outside the kernel, so that a launch can tell when it has changed."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

MISSING = object()


def fingerprint(value: Any) -> Any:
    """Equal for values that compile alike. Unlike `==`, it tells 1, 1.0 and True apart, and 0.0 from -0.0."""
    if isinstance(value, tuple | list):
        return (type(value), *map(fingerprint, value))
    if isinstance(value, float | np.floating):
        return type(value), float(value).hex()
    return type(value), value if isinstance(value, Hashable) else id(value)


class Captures:
    def __init__(self) -> None:
        self._names: dict[tuple[int, str], tuple[dict[str, Any], str, Any]] = {}
        self._others: dict[Hashable, tuple[Callable[[], Any], Any, Any]] = {}

    def name(self, namespace: dict[str, Any], name: str) -> Any:
        """Read a global, which may be `MISSING`."""
        value = namespace.get(name, MISSING)
        self._names[id(namespace), name] = namespace, name, value
        return value

    def watch(self, key: Hashable, read: Callable[[], Any]) -> Any:
        """Read anything else that can change: a closure's cell, an attribute, a list's items."""
        value = read()
        self._others[key] = read, value, fingerprint(value)
        return value

    def result(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a pure function, and watch its result if an argument can change in place, as a dict can."""
        if all(isinstance(arg, Hashable) for arg in args):
            return function(*args)
        return self.watch(object(), partial(function, *args))

    def unchanged(self) -> bool:
        for namespace, name, value in self._names.values():
            now = namespace.get(name, MISSING)
            if now is not value and fingerprint(now) != fingerprint(value):
                return False
        for read, value, expected in self._others.values():
            try:
                now = read()
            except (AttributeError, LookupError, ValueError):
                return False
            if now is not value and fingerprint(now) != expected:
                return False
        return True
