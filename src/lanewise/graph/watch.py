"""What a traced function can read from outside, so that a change makes it trace again."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from lanewise.ir import DType
from lanewise.lang.captures import MISSING, Captures
from lanewise.lang.function import Func, Intrinsic
from lanewise.runtime.arrays import library_of
from lanewise.runtime.kernel import Kernel

_MOST_WATCHED = 500
_FIXED_PACKAGES = {"lanewise", "numpy", "torch", "ml_dtypes", *sys.stdlib_module_names}
_PLAIN = (int, float, str, bytes, range, np.generic, np.dtype, DType, BuiltinFunctionType, type(None))
_SELF_WATCHING = (Func, Intrinsic, Kernel)


def watch(roots: list[Any]) -> Captures | None:
    """Watch all that these functions and values lead to. None if that is too much, or includes an array."""
    watcher = _Watcher()
    return watcher.captures if watcher.follow(roots) else None


class _Watcher:
    def __init__(self) -> None:
        self.captures = Captures()
        self._seen: dict[int, Any] = {}
        self._names: dict[str, None] = {}
        """Every global and attribute that the code found so far mentions."""
        self._owners: list[tuple[Any, set[str]]] = []
        """Modules, classes and objects, each with the attributes that have been looked for in it."""

    def follow(self, pending: list[Any]) -> bool:
        count = 0
        while pending:
            value, count = pending.pop(), count + 1
            if count > _MOST_WATCHED:
                return False
            if not isinstance(value, _PLAIN + _SELF_WATCHING) and id(value) not in self._seen:
                if library_of(value) is not None:
                    return False
                self._seen[id(value)] = value
                pending += self._parts(value)
            pending += () if pending else self._attributes()
        return True

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, FunctionType):
            return [] if _is_fixed(value.__module__) else list(self._read_by(value))
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, tuple | frozenset):
            return list(value)
        if isinstance(value, list | set | dict):
            read = (lambda: (*value, *value.values())) if isinstance(value, dict) else (lambda: tuple(value))
            return list(self.captures.watch(id(value), read))
        if isinstance(value, ModuleType | type):
            if not _is_fixed(value.__name__ if isinstance(value, ModuleType) else value.__module__):
                self._owners.append((value, set()))
            return [] if isinstance(value, ModuleType) else list(value.__bases__)
        if wrapped := getattr(value, "__dict__", {}).get("__wrapped__", getattr(value, "__func__", None)):
            return [wrapped]
        self._owners.append((value, set()))
        return [type(value)]

    def _read_by(self, function: FunctionType) -> Iterator[Any]:
        for name in dict.fromkeys(_names_in(function.__code__)):
            self._names[name] = None
            if name in function.__globals__:
                yield self.captures.name(function.__globals__, name)
        for cell in function.__closure__ or ():
            yield self.captures.watch(id(cell), functools.partial(_contents, cell))
        yield function.__defaults__
        yield from (function.__kwdefaults__ or {}).values()

    def _attributes(self) -> list[Any]:
        found = []
        for owner, looked_for in self._owners:
            for name in (name for name in ("__call__", "__getitem__", *self._names) if name not in looked_for):
                looked_for.add(name)
                if _attribute(owner, name) is not MISSING:
                    found.append(self.captures.watch((id(owner), name), functools.partial(_attribute, owner, name)))
        return found


def _is_fixed(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _FIXED_PACKAGES


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _attribute(owner: Any, name: str) -> Any:
    """What the owner itself holds. A class is watched on its own, and no property is run."""
    if name in getattr(owner, "__dict__", ()):
        return owner.__dict__[name]
    if isinstance(owner, ModuleType | type) or hasattr(type(owner), name) != (name in getattr(owner, "__slots__", ())):
        return MISSING
    return getattr(owner, name, MISSING)
