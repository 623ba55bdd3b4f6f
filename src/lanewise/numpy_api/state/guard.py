"""The test that all a function can reach is as it was: one expression, which keeps none of the user's objects alive."""

from __future__ import annotations

import itertools
import operator
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from numpy.typing import NDArray

from lanewise.backends.script import Script
from lanewise.lang.captures import MISSING, Captures, fingerprint
from lanewise.numpy_api.state import places, purity
from lanewise.numpy_api.state.places import Place, Role
from lanewise.numpy_api.state.reach import PARTS, Reach
from lanewise.runtime.arrays import library_of

_OTHER = object()
"""In a container's items, for one that has a place of its own."""


class Elements:
    """What a NumPy array holds now."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._key = self._key_of(array)

    @staticmethod
    def _key_of(array: NDArray[Any]) -> tuple[Any, ...]:
        return array.dtype, array.shape, array.strides, array.tobytes()

    def are_in(self, array: NDArray[Any]) -> bool:
        return self._key_of(array) == self._key


class _Source:
    """Python source whose constants are bound later, to any script."""

    def __init__(self) -> None:
        self.constants: list[Any] = []

    def bind(self, value: Any) -> str:
        self.constants.append(value)
        return f"{{{len(self.constants) - 1}}}"

    def weakly(self, value: Any) -> str:
        if isinstance(value, MethodType):
            return f"{self.bind(MethodType)}({self.weakly(value.__func__)}, {self.weakly(value.__self__)})"
        return f"{self.bind(weakref.ref(value))}()" if is_held_weakly(value) else self.bind(value)

    def reading(self, place: Place, owner: str) -> str:
        expression = place.access.expression
        names = {name: self.bind(value) for name, value in places.NAMES.items() if f"{{{name}}}" in expression}
        return expression.format(owner, self.bind(place.key) if "{1}" in expression else "", **names)

    def function(self, expression: str) -> Callable[[], Any]:
        script = Script()
        script.add(f"return {expression.format(*map(script.bind, self.constants))}")
        return script.function("")


def is_held_weakly(value: Any) -> bool:
    """An object that can equal another is held by the call's key anyway, and may be another at the next call."""
    return isinstance(fingerprint(value), weakref.ref)


def fetcher(reach: Reach, place: Place) -> Callable[[], Any]:
    """A function that gives what is in a place, for as long as the guard holds."""
    first = {id(each.value): each for each in reversed(reach.places.values())}
    source, path = _Source(), [place]
    while path[-1].owners:
        path.append(first[id(path[-1].owners[0])])
    expression = source.weakly(path.pop().value)
    for each in reversed(path):
        expression = source.reading(each, expression)
    return source.function(expression)


class Guard(Captures):
    """`elements` has what the NumPy arrays held, by their `id`. It is None if each call reads the arrays anew."""

    def __init__(self, reach: Reach, elements: Mapping[int, Elements] | None) -> None:
        super().__init__()
        writer = _Writer(reach, elements)
        self._expression, self._constants = " and ".join(writer.tests) or "True", writer.source.constants
        self._holds = writer.source.function(self._expression)

    @property
    def is_empty(self) -> bool:
        return False

    def test(self, bind: Callable[[Any], str]) -> str:
        return self._expression.format(*map(bind, self._constants))

    def unchanged(self) -> bool:
        try:
            return bool(self._holds())
        except (AttributeError, LookupError, TypeError, ValueError):
            return False


class _Writer:
    def __init__(self, reach: Reach, elements: Mapping[int, Elements] | None) -> None:
        self.source, self.tests = _Source(), list[str]()
        self._elements, self._holds_arrays = elements or {}, elements is not None
        self._variables: dict[int, str] = {}
        self._waiting: dict[int, list[Place]] = {}
        for place in reach.places.values():
            if place.owners and (place.is_guarded or place.value is MISSING):
                self._waiting.setdefault(id(place.owners[0]), []).append(place)
        self._pending = [(place, self.source.weakly(place.value)) for place in reach.roots]
        for place, expression in self._pending:
            self._test(place, expression)
        for key, owner in reach.owners.items():
            is_closed = owner.is_whole and not isinstance(owner.value, ModuleType | type)
            if key in self._variables and owner.lacks and hasattr(owner.value, "__dict__") and not is_closed:
                lacks = self.source.bind(frozenset(owner.lacks))
                self.tests.append(f"{lacks}.isdisjoint({self._variables[key]}.__dict__)")
        if reach.uses_torch:
            for setting in sys.modules["torch"].get_default_dtype, sys.modules["torch"].is_grad_enabled:
                self.tests.append(f"{self.source.bind(setting)}() is {self.source.bind(setting())}")

    def _test(self, place: Place, expression: str) -> None:
        source, value = self.source, place.value
        if place.access is places.CONTENTS and not value:
            self.tests.append(f"not {source.bind(len)}({self._variables[id(place.holder)]})")
        elif place.access.read is places.contents:
            masked = tuple(item if purity.is_plain(item) else _OTHER for item in value)
            self.tests.append(f"{source.bind(_are_alike)}({expression}, {source.bind(masked)})")
        elif purity.is_plain(value) and value is not None:
            if place.owners:
                is_equal = f"{source.bind(fingerprint)}(now) == {source.bind(fingerprint(value))}"
                self.tests.append(f"((now := {expression}) is {source.bind(value)} or {is_equal})")
        elif id(value) in self._variables:
            self.tests.append(f"{expression} is {self._variables[id(value)]}")
        elif (
            value is None
            or value is MISSING
            or type(value) is CodeType
            or (id(value) not in self._waiting and _lasts(value))
        ):
            self.tests.append(f"{expression} is {source.bind(value)}")
        else:
            variable = self._variables[id(value)] = f"g{len(self._variables)}"
            self.tests.append(self._identity(place, f"({variable} := {expression})", variable))
            self._pending += [(each, source.reading(each, variable)) for each in self._waiting.get(id(value), ())]

    def _identity(self, place: Place, assignment: str, variable: str) -> str:
        source, value = self.source, place.value
        of_its_type = f"type({assignment}) is {source.weakly(type(value))}"
        if id(value) in self._elements:
            return f"{of_its_type} and {source.bind(self._elements[id(value)].are_in)}({variable})"
        if not place.owners:
            return f"{assignment} is not None"
        is_read_anew = place.role is Role.ARRAY and not self._holds_arrays
        if is_read_anew or isinstance(value, (tuple, list, dict, set, *PARTS)) or place.access is places.CLOSURE:
            return of_its_type
        if type(value).__weakrefoffset__:
            return f"{assignment} is {source.bind(weakref.ref(value))}() is not None"
        return f"{of_its_type} and id({variable}) == {source.bind(id(value))}"


def _lasts(value: Any) -> bool:
    """Whether it is a library's, which may be held."""
    if isinstance(value, ModuleType):
        return purity.is_library(value.__name__)
    is_wrapper = "__wrapped__" in getattr(value, "__dict__", ()) or isinstance(value, (tuple, list, dict, *PARTS))
    home = value.__module__ if isinstance(value, type | FunctionType) else type(value).__module__
    return (
        not is_wrapper
        and library_of(value) is None
        and purity.is_library(home)
        and not home.startswith("lanewise")
        and purity.is_pure(value)
    )


def _are_alike(items: Sequence[Any], masked: Sequence[Any]) -> bool:
    if len(items) != len(masked):
        return False
    others = itertools.compress(zip(items, masked, strict=True), map(operator.is_not, items, masked))
    return all(old is _OTHER or fingerprint(item) == fingerprint(old) for item, old in others)
