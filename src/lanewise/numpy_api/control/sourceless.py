"""A function whose source Python has not kept, as after `exec`. It cannot be rewritten, so it gets other globals.

Its own arrays and its helpers then work as in any other. Its loops are unrolled, and it cannot test a computed number.
"""

from __future__ import annotations

from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from lanewise.graph.trace.tracing import current
from lanewise.numpy_api.state.mentions import mentions_of

Callee = Callable[[Any], Any]
_FUNCTIONS = FunctionType, BuiltinFunctionType, type(np.sum)
_BUILT_IN = "min", "max", "sum", "any", "all", "round", "print"


def converted(function: FunctionType, callee: Callee) -> FunctionType:
    found = mentions_of(function.__code__)
    # It would see that its globals are a copy, or that a function is not itself.
    if found.stored & found.globals.keys() or "globals" in found.globals or found.compares_identities:
        return function
    if type(function.__globals__) is _Globals:
        return function
    space = _Globals(function.__globals__, callee)
    made = FunctionType(function.__code__, space, None, function.__defaults__, function.__closure__)
    made.__kwdefaults__ = function.__kwdefaults__
    return made


class _Globals(dict[str, Any]):
    def __init__(self, real: dict[str, Any], callee: Callee) -> None:
        super().__init__(real)
        self._real, self._callee = real, callee

    def __getitem__(self, name: str) -> Any:
        if name in _BUILT_IN and name not in self._real:
            known = self._real["__builtins__"]
            return _seen(known[name] if isinstance(known, dict) else getattr(known, name), self._callee)
        return _seen(self._real[name], self._callee)


class _Module:
    def __init__(self, real: ModuleType, callee: Callee) -> None:
        vars(self).update(_real=real, _callee=callee)

    def __getattr__(self, name: str) -> Any:
        return _seen(getattr(self._real, name), self._callee)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._real, name, value)


class _Function:
    def __init__(self, real: Any, callee: Callee) -> None:
        vars(self).update(__wrapped__=real, _callee=callee)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """It may be given to an op, which compiles it."""
        return type(self.__wrapped__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._callee(self.__wrapped__)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __eq__(self, other: object) -> bool:
        return bool(other == self.__wrapped__)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


class _Joiner(NamedTuple):
    join: _Function

    def __getitem__(self, key: Any) -> Any:
        return self.join(key)


def _seen(value: Any, callee: Callee) -> Any:
    if current.tracing is None:
        return value
    if type(value) is ModuleType:
        return _Module(value, callee)
    if value is np.r_ or value is np.c_:
        return _Joiner(_Function(value.__getitem__, callee))
    return _Function(value, callee) if type(value) in _FUNCTIONS else value
