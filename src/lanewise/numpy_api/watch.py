"""What a traced function can read from outside, so that a change makes it trace again."""

from __future__ import annotations

import functools
import inspect
import sys
from collections import deque
from collections.abc import Iterator
from contextvars import ContextVar
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np

from lanewise.ir import DType
from lanewise.lang.captures import MISSING, Captures
from lanewise.lang.function import Func, Intrinsic
from lanewise.runtime.arrays import library_of
from lanewise.runtime.kernels.kernel import Kernel

_MOST_WATCHED = 500
_FIXED_PACKAGES = {"lanewise", "numpy", "torch", "ml_dtypes", *sys.stdlib_module_names}
_PLAIN = (int, float, str, bytes, range, np.generic, np.dtype, DType, type(None))
_MAPPINGS = (dict, MappingProxyType)
_CONTAINERS: tuple[type[Any], ...] = (
    tuple,
    frozenset,
    list,
    set,
    deque,
    *_MAPPINGS,
    type({}.keys()),
    type({}.values()),
)
_SELF_WATCHING = (Func, Intrinsic, Kernel)
_OPERATORS = "call getitem getattr iter len bool contains index float add radd sub rsub mul rmul truediv rtruediv"
_CALLED_UNNAMED = ("forward", *(f"__{name}__" for name in _OPERATORS.split()))
"""Methods that run without being mentioned. PyTorch's modules call `forward`."""


def watch(roots: list[Any]) -> Captures | None:
    """Watch all that these functions and values lead to. None if that is too much, or includes an array."""
    watcher = _Watcher()
    return watcher.captures if watcher.follow(roots) else None


class _Watcher:
    def __init__(self) -> None:
        self.captures = Captures()
        self._seen: dict[int, Any] = {}
        self._names: dict[str, None] = dict.fromkeys(_CALLED_UNNAMED)
        """What the code found so far mentions. A string counts, because it may be meant for `getattr`."""
        self._owners: list[tuple[Any, set[str], set[str]]] = []
        """Modules, classes and objects, each with the attributes that it has and those that it lacks."""

    def follow(self, pending: list[Any]) -> bool:
        count = 0
        while pending:
            value, count = pending.pop(), count + 1
            if count > _MOST_WATCHED:
                return False
            if isinstance(value, str):
                self._names[value] = None
            elif not isinstance(value, _PLAIN + _SELF_WATCHING) and id(value) not in self._seen:
                if library_of(value) is not None:
                    return False
                self._seen[id(value)] = value
                pending += self._parts(value)
            pending += () if pending else self._attributes()
        return True

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, FunctionType):
            if _is_library_code(value):
                # A library's wrapper, such as `torch.no_grad()` or `functools.singledispatch`, runs the user's code.
                return [vars(value)[name] for name in ("__wrapped__", "registry") if name in vars(value)]
            self._owners += [(value, set(), set())] if vars(value) else []
            return list(self._read_by(value))
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, BuiltinFunctionType | MethodWrapperType):
            return [value.__self__]
        if isinstance(value, ContextVar):
            return [self.captures.watch(id(value), functools.partial(value.get, None))]
        if isinstance(value, type({}.items())):
            return [value.mapping]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, ModuleType | type):
            if not _is_fixed(value.__name__ if isinstance(value, ModuleType) else value.__module__):
                self._owners.append((value, set(), set()))
            return [] if isinstance(value, ModuleType) else list(value.__bases__)
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if _is_fixed(type(value).__module__) and (wrapped := getattr(value, "__dict__", {}).get("__wrapped__")):
            return [wrapped]
        if type(value) not in _CONTAINERS:
            self._owners.append((value, set(), set()))
            return [type(value), *self._items(value)]
        return self._items(value)

    def _items(self, value: Any) -> list[Any]:
        if isinstance(value, tuple | frozenset):
            return list(value)
        if not isinstance(value, _CONTAINERS):
            return []
        read = (lambda: (*value, *value.values())) if isinstance(value, _MAPPINGS) else (lambda: tuple(value))
        return list(self.captures.watch(id(value), read))

    def _read_by(self, function: FunctionType) -> Iterator[Any]:
        self._names.update(dict.fromkeys(_strings_in(function.__code__)))
        for name in dict.fromkeys(name for code in _nested(function.__code__) for name in code.co_names):
            self._names[name] = None
            if name in function.__globals__:
                yield self.captures.name(function.__globals__, name)
            elif name in sys.modules:  # It may be imported inside the function.
                yield sys.modules[name]
        for cell in function.__closure__ or ():
            yield self.captures.watch(id(cell), functools.partial(_contents, cell))
        yield function.__defaults__
        yield from (function.__kwdefaults__ or {}).values()

    def _attributes(self) -> list[Any]:
        found = []
        for owner, has, lacks in self._owners:
            new = [name for name in self._names if name not in has and name not in lacks]
            while new:
                if (name := new.pop()) in has or name in lacks:
                    continue
                new += _read_by_library(type(owner), name)
                if _attribute(owner, name) is MISSING:
                    lacks.add(name)
                else:
                    has.add(name)
                    found.append(self.captures.watch((id(owner), name), functools.partial(_attribute, owner, name)))
            # A new attribute may hide that of a class, or be what `hasattr` asks for.
            self.captures.watch((id(owner), None), functools.partial(_still_lacks, owner, lacks))
        return found


def _is_fixed(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _FIXED_PACKAGES


def _is_library_code(function: FunctionType) -> bool:
    """Its `__module__` does not tell, because `functools.wraps` copies that."""
    return _is_fixed(function.__globals__.get("__name__"))


def _read_by_library(kind: type, name: str) -> list[str]:
    """What a library's method mentions. Its code is not followed, but the object's state may change."""
    method = inspect.getattr_static(kind, name, None) if hasattr(kind, name) else None
    method = method.fget if isinstance(method, property) else method
    if not isinstance(method, FunctionType) or not _is_library_code(method):
        return []
    if name == "forward" or method.__module__ == "torch.nn.modules.module":
        return []  # These lead to every parameter of a PyTorch module, used or not.
    code = getattr(inspect.unwrap(method), "__code__", method.__code__)
    return [each for inner in _nested(code) for each in inner.co_names]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _strings_in(code: CodeType) -> Iterator[str]:
    for constant in (constant for each in _nested(code) for constant in each.co_consts):
        yield from (each for each in (constant if isinstance(constant, tuple) else [constant]) if isinstance(each, str))


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _attribute(owner: Any, name: str) -> Any:
    """What the owner itself holds. A class is watched on its own, and no property is run."""
    if name in getattr(owner, "__dict__", ()):
        return owner.__dict__[name]
    if isinstance(owner, ModuleType | type):
        return MISSING
    of_class = getattr(type(owner), name, MISSING)
    is_forwarded = of_class is MISSING and hasattr(type(owner), "__getattr__")
    if not is_forwarded and not isinstance(of_class, MemberDescriptorType):
        return MISSING
    try:
        return getattr(owner, name)
    except (AttributeError, LookupError):
        return MISSING


def _still_lacks(owner: Any, names: set[str]) -> bool:
    return getattr(owner, "__dict__", {}).keys().isdisjoint(names)
