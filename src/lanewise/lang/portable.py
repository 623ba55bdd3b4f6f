"""Pickling kernels and functions, so that a worker process can compile them for itself.

What a worker can import travels by name. Anything else travels as its Python function and its options, and the
pickler decides about the function: cloudpickle sends its code and globals, and `pickle` its name in `__main__`.
"""

from __future__ import annotations

import functools
import sys
from types import FunctionType
from typing import Any, Self

_TWIN = "._twin"
Recipe = tuple[tuple[Any, ...], dict[str, Any]]


class Portable:
    """Copying one gives itself, as it does for a function. Compiled code never travels."""

    def _recipe(self) -> Recipe:
        """The arguments of `__init__` that make another."""
        raise NotImplementedError

    def __reduce__(self) -> str | tuple[Any, ...]:
        if _is_importable(self):
            return str(self.__qualname__)  # type: ignore[attr-defined]
        # It is made empty and then filled, because a recursive function's globals lead back to it.
        return _blank, (type(self),), self._recipe(), None, None, _fill

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def _is_importable(value: Any) -> bool:
    module = getattr(value, "__module__", None) or "__main__"
    cloudpickle = sys.modules.get("cloudpickle")
    by_value = cloudpickle.list_registry_pickle_by_value() if cloudpickle else ()
    if module == "__main__" or any(f"{module}.".startswith(f"{package}.") for package in by_value):
        return False
    found: Any = sys.modules.get(module)
    for name in getattr(value, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is value


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _fill(value: Any, recipe: Recipe) -> None:
    args, kwargs = recipe
    value.__init__(*map(_without_suffix, args), **kwargs)


def twin_of(function: FunctionType) -> FunctionType:
    """A copy to pickle. The function's own name now belongs to its decorator's result, which keeps this as `_twin`."""
    return _copy(function, function.__qualname__ + _TWIN)


def _without_suffix(value: Any) -> Any:
    is_twin = isinstance(value, FunctionType) and value.__qualname__.endswith(_TWIN)
    return _copy(value, value.__qualname__.removesuffix(_TWIN)) if is_twin else value


def _copy(function: FunctionType, qualified_name: str) -> FunctionType:
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    for name in (*functools.WRAPPER_ASSIGNMENTS, "__kwdefaults__"):
        setattr(copy, name, getattr(function, name))
    copy.__dict__.update(function.__dict__)
    copy.__qualname__ = qualified_name
    return copy
