"""Pickling kernels and functions, so that a worker process can compile them for itself.

What a worker can import travels by name. Anything else travels as its Python function and its options, and the
pickler decides about the function: cloudpickle sends its code and globals, and `pickle` its name in `__main__`.
The text of the plain functions that it runs goes along, because loops and branches are found there.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from types import FunctionType
from typing import Any, Self

from lanewise.errors import CompileError
from lanewise.lang.source import RECEIVED, Source, Texts
from lanewise.lang.versions import identity_of, nested_in

_TWIN = "._twin"
Recipe = tuple[tuple[Any, ...], dict[str, Any]]


class Portable:
    """Copying one gives itself, as it does for a function. Compiled code never travels."""

    _received: Texts | None = None
    """The texts that came with it, for a scheduler that passes it on."""

    def _recipe(self) -> Recipe:
        """The arguments of `__init__` that make another."""
        raise NotImplementedError

    def _plain_functions(self) -> Iterable[FunctionType]:
        """The user's plain functions whose text a call may need."""
        return ()

    def __reduce__(self) -> str | tuple[Any, ...]:
        if _is_importable(self):
            return str(self.__qualname__)  # type: ignore[attr-defined]
        # It is made empty and then filled, because a recursive function's globals lead back to it.
        texts = (self._received or {}) | _texts(self._plain_functions())
        return _blank, (type(self),), (self._recipe(), texts), None, None, _fill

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


def methods_for(functions: Sequence[FunctionType]) -> list[FunctionType]:
    """Those of the classes that the functions' arguments may have: any beside them with a name that they mention."""
    spaces = {id(each.__globals__): each.__globals__ for each in functions}.values()
    classes = {x: None for space in spaces for x in [*space.values()] if issubclass(type(x), type)}
    others = [each for each in classes if not _is_importable(each)]
    found = list(functions)
    for function in found:  # It grows, because a method may use another class.
        names = {name for code in (function.__code__, *nested_in(function.__code__)) for name in code.co_names}
        for kind in [each for each in others if not names.isdisjoint(_names_of(each))]:
            others.remove(kind)
            found += _methods_of(kind)
    return found[len(functions) :]


def _names_of(kind: type) -> Iterator[str]:
    yield kind.__name__
    for base in kind.__mro__:
        yield from () if _is_importable(base) else (*vars(base), *inspect.get_annotations(base))


def _methods_of(kind: type) -> Iterator[FunctionType]:
    for member in (each for base in kind.__mro__ if not _is_importable(base) for each in vars(base).values()):
        member = member.fget if isinstance(member, property) else member
        member = member.__func__ if isinstance(member, staticmethod | classmethod) else member
        if isinstance(member, FunctionType):
            yield member


def _texts(functions: Iterable[FunctionType]) -> Texts:
    found: Texts = {}
    for function in functions:
        with suppress(CompileError):  # It has no text here either.
            if not _is_importable(function):
                source, code = Source(function), function.__code__
                found |= {identity_of(code): source.to_carry({})} | source.texts_within(code)
    return found


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _fill(value: Any, state: tuple[Recipe, Texts]) -> None:
    (args, kwargs), texts = state
    RECEIVED.update(texts)
    value.__init__(*map(_without_suffix, args), **kwargs)
    value._received = texts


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
