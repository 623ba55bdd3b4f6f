"""What a compilation read from outside the kernel, so that a launch can tell when it has changed."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Hashable
from functools import partial
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from lanewise.ir.types import DType
from lanewise.lang.launch_limits import Limit
from lanewise.lang.sizes import Sizes

MISSING = object()


class _Identity(weakref.ref[Any]):
    """Unlike a plain weak reference, it does not ask its object for a hash."""

    def __init__(self, value: Any) -> None:
        self._hash = id(value)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, _Identity) and self() is other() and self() is not None)

    def __ne__(self, other: object) -> bool:
        return not self == other


def cells_of(function: FunctionType) -> dict[str, CellType]:
    """The cells of a function's closure, by the names of their variables."""
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def held_in(cell: CellType, default: Any = MISSING) -> Any:
    """The value of a closure's variable, or `default` if it has none."""
    try:
        return cell.cell_contents
    except ValueError:
        return default


def is_record(value: Any) -> bool:
    """Whether all that it holds is in its attributes."""
    return type(value) is SimpleNamespace or (dataclasses.is_dataclass(value) and not isinstance(value, type))


def fingerprint(value: Any, _inside: tuple[int, ...] = ()) -> Any:
    """Equal for values that compile alike. Unlike `==`, it tells 1, 1.0 and True apart, and 0.0 from -0.0.

    It does not keep alive an object that is equal only to itself.
    """
    kind: Any = type(value)
    if kind in (int, bool, str, bytes, DType):
        return kind, value
    if kind.__eq__ is object.__eq__ and kind.__hash__ is not None:
        return weakref.ref(value) if kind.__weakrefoffset__ else (kind, value)
    if kind is MethodType:
        return kind, fingerprint(value.__func__), fingerprint(value.__self__, _inside)
    if isinstance(value, float | np.floating):
        return kind, float(value).hex()
    if isinstance(value, complex | np.complexfloating):
        return kind, float(value.real).hex(), float(value.imag).hex()
    if id(value) in _inside:
        return _inside.index(id(value))
    inner = partial(fingerprint, _inside=(*_inside, id(value)))
    if isinstance(value, tuple | list):
        own = getattr(value, "__dict__", {})  # A subclass's instance may hold more than its items.
        return (kind, *map(inner, value), *((name, inner(item)) for name, item in own.items()))
    if isinstance(value, frozenset):
        return kind, frozenset(map(inner, value))
    if isinstance(value, range):
        return kind, value.start, value.stop, value.step
    if not isinstance(value, Hashable):
        return _Identity(value) if is_record(value) and kind.__weakrefoffset__ else (kind, id(value))
    # The class's own `==`, such as a dataclass's, may overlook what a kernel reads from its attributes.
    return (kind, value, *((name, inner(item)) for name, item in _attributes(value).items()))


def _attributes(value: Any) -> dict[str, Any]:
    state: Any = object.__getstate__(value)
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state or {}


class Captures:
    def __init__(self) -> None:
        self._names: dict[tuple[int, str], tuple[dict[str, Any], str, Any]] = {}
        self._others: dict[Hashable, tuple[Callable[[], Any], Any, Any]] = {}
        self.limits: list[Limit] = []
        """What it took for granted about the launch itself."""
        self.arrays: dict[int, Any] = {}
        """The NumPy arrays whose elements are constants of its code."""
        self.sizes = Sizes()

    def name(self, namespace: dict[str, Any], name: str) -> Any:
        """Read a global, which may be `MISSING`."""
        value = namespace.get(name, MISSING)
        if hasattr(type(value), "__lanewise_read__"):  # A traced number can give its fingerprint only during its trace.
            return self.watch((id(namespace), name), partial(namespace.get, name, MISSING))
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

    @property
    def is_empty(self) -> bool:
        return not self._names and not self._others

    def test(self, bind: Callable[[Any], str]) -> str:
        """An expression for `unchanged()`. `bind` gives one for any object."""
        test = f"{bind(self.unchanged)}()"
        if self._others:
            return test
        same = (f"{bind(space.get)}({bind(name)}) is {bind(value)}" for space, name, value in self._names.values())
        return f"({' and '.join(same)} or {test})"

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
