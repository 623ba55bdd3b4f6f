"""A digest of what a function means, which is the same in every process that defines it alike.

It covers the code, and the globals, closures, helpers and attributes that the code mentions. It leaves out files,
lines and the names of the user's modules, and knows a library's function by its name.
"""

from __future__ import annotations

import hashlib
import sys
from collections import deque
from collections.abc import Mapping
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np
import torch

from lanewise.graph.functions.custom import CustomVjp
from lanewise.ir import Program
from lanewise.ir.text import dumps
from lanewise.lang.captures import held_in
from lanewise.lang.portable import Portable
from lanewise.numpy_api.state import purity
from lanewise.numpy_api.state.mentions import mentions_of
from lanewise.numpy_api.state.reach import LAYER_DICTS, PARTS

_OF_CODE = "code", "names", "varnames", "freevars", "argcount", "posonlyargcount", "kwonlyargcount", "exceptiontable"
_PLAIN_BASES: tuple[Any, ...] = int, float, complex, str, bytes


def digest_of(value: Any) -> str:
    attributes = {"forward"}
    while True:  # Code that is met late may mention an attribute of an object that was met early.
        count, walk = len(attributes), _Walk(attributes)
        described = walk.described(value)
        if len(attributes) == count:
            return hashlib.sha256(repr(described).encode()).hexdigest()[:32]


class _Walk:
    def __init__(self, attributes: set[str]) -> None:
        self._attributes, self._seen, self._is_in_half = attributes, dict[int, tuple[int, Any]](), False

    def described(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, frozenset | set):
            return sorted(repr(self.described(each)) for each in value)
        if isinstance(value, tuple):
            return kind.__name__, self._user_class(kind), *map(self.described, value)
        if purity.is_plain(value):
            return kind.__name__, repr(value)
        if isinstance(value, CodeType):
            return [getattr(value, f"co_{name}") for name in _OF_CODE], self.described(value.co_consts)
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        return self._object(value)

    def _object(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, torch.Tensor):  # Only a half of `lw.custom_vjp` can read it, and does so at each call.
            return "tensor"
        if isinstance(value, list | deque | Mapping | np.ndarray) and self._is_in_half:
            return kind.__name__
        if isinstance(value, np.ndarray):
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, list | deque | Mapping):
            return self._user_class(kind), self.described(tuple(value.items() if isinstance(value, Mapping) else value))
        if isinstance(value, Portable):
            outer, self._is_in_half = self._is_in_half, isinstance(value, CustomVjp)
            args, options = value._recipe()
            found = kind.__name__, self.described((args, tuple(options.items())))
            self._is_in_half = outer
            return found
        if isinstance(value, Program):
            return dumps(value)
        if kind is FunctionType:
            return self._function(value)
        if kind is CellType:
            return self.described(held_in(value, None))
        if parts := next((names for base, names in PARTS.items() if isinstance(value, base)), None):
            return [self.described(getattr(value, name)) for name in parts]
        if isinstance(value, ModuleType):
            return value.__name__ if purity.is_library(value.__name__) else self._mentioned(vars(value))
        if isinstance(value, type):
            if purity.is_library_class(value):
                return purity.full_name(value)
            special = {k for k, x in vars(value).items() if k[:2] == "__" and type(x) is FunctionType}
            special -= {"__init__", "__repr__", "__annotate_func__"} - self._attributes
            return value.__qualname__, self.described(value.__bases__), self._mentioned(vars(value), special)
        return self._instance(value)

    def _user_class(self, kind: type) -> Any:
        return None if purity.is_library_class(kind) else self.described(kind)

    def _instance(self, value: Any) -> Any:
        kind = type(value)
        if purity.is_library_class(kind) and not purity.is_known_base(kind):
            text = getattr(value, "__name__", None) or repr(value)
            wrapped = tuple(map(getattr(value, "__dict__", {}).get, ("__wrapped__", "pyfunc")))
            owner = value.__self__ if isinstance(value, BuiltinMethodType | MethodWrapperType) else None
            return purity.full_name(kind), text.partition(" at 0x")[0], self.described((*wrapped, owner))
        space = dict(getattr(value, "__dict__", {}))
        slots = (name for each in kind.__mro__ for name in vars(each).get("__slots__", ()))
        space |= {name: getattr(value, name, None) for name in slots}
        for name in LAYER_DICTS if isinstance(value, torch.nn.Module) else ():
            space |= space.pop(name)
        layers = {name for name, each in space.items() if name.isdigit() and isinstance(each, torch.nn.Module)}
        plain = [base.__repr__(value) for base in _PLAIN_BASES if isinstance(value, base)]
        return self.described(kind), plain, self._mentioned(space, {"_value_", *layers})

    def _mentioned(self, space: Mapping[str, Any], others: Any = ()) -> Any:
        names = {name for name in space if name in self._attributes or name in others}
        names |= {name for name in space if name[:1] != "_"} if "" in self._attributes else set()
        return [
            (name, self.described(space[name])) for name in sorted(names - {"__dict__", "__class__", "__weakref__"})
        ]

    def _function(self, function: FunctionType) -> Any:
        code, cells = function.__code__, function.__closure__ or ()
        if purity.is_library_code(function):
            return function.__globals__["__name__"], code.co_qualname, self.described(cells)
        mentions = mentions_of(code)
        self._attributes |= mentions.attributes | ({""} if mentions.computes_names else set())  # That means any name.
        # What a half assigns, such as a count of its calls, is no part of its meaning.
        changing = mentions.stored if self._is_in_half else set()
        cells = tuple(x for x in cells if "cell_contents" not in changing or callable(held_in(x, None)))
        names = sorted(mentions.globals.keys() - changing)
        modules = sorted(name for name, _ in mentions.imports if not purity.is_library(name))
        parts = (
            code,
            function.__defaults__,
            tuple((function.__kwdefaults__ or {}).items()),
            tuple(function.__annotations__.items()),
            cells,
            tuple(map(function.__globals__.get, names)),
            tuple(map(sys.modules.get, modules)),
        )
        return self.described(parts)
