"""A copy of the part of Python's state that leads to some places, with other values in those.

A function that is traced on the copy finds a traced array where it captures a real one, so its trace holds for any
elements. Where it might draw a random number or print, it finds a tripwire, which tells whether it does. The real
objects are left alone, so no other thread sees any of this.
"""

from __future__ import annotations

import abc
import copy
import functools
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from types import CellType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

from lanewise.lang.captures import MISSING
from lanewise.numpy_api.stand_ins import one_answer
from lanewise.numpy_api.state import places, purity
from lanewise.numpy_api.state.places import Access, Place
from lanewise.numpy_api.state.reach import LAYER_DICTS, PARTS, Reach
from lanewise.runtime.call.signature import Symbolic


class _TypeOfStandIns(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        is_asked = len(args) == 1 and isinstance(args[0], Symbolic)
        return one_answer(args[0], lambda each: each) if is_asked else type(*args, **kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, type)

    def __getitem__(cls, item: Any) -> Any:
        return type[item]


class Type(metaclass=_TypeOfStandIns):
    """Python's `type`, which says of a stand-in what it would say in the plain function."""


def leading_to(reach: Reach, targets: Iterable[Place]) -> tuple[dict[int, Any], str | None]:
    """The objects that must be copied, by their `id`. If one of them cannot be, the name of a place that needs it."""
    holding = defaultdict(list)
    for place in reach.places.values():
        holding[id(place.value)].append(place)
    # What assigns a variable and what reads it must all use the same one.
    shared = [each for each in reach.places.values() if len(each.owners) > 1 and each.key in reach.stored]
    found: dict[int, Any] = {}
    pending = [(place, place.name) for place in targets]
    while pending:
        place, name = pending.pop()
        if not place.access.can_be_shadowed or not all(map(_can_be_copied, place.owners)):
            return {}, name
        for owner in place.owners:
            if id(owner) not in found:
                found[id(owner)] = owner
                others = (each for each in shared if any(owner is other for other in each.owners))
                pending += [(each, name) for each in (*holding[id(owner)], *others)]
    return found, None


def _can_be_copied(value: Any) -> bool:
    if isinstance(value, type):
        own = (each for each in value.__mro__ if not purity.is_library(each.__module__))
        return type(value) in (type, abc.ABCMeta) and not any("__init_subclass__" in vars(each) for each in own)
    kind = type(value)
    is_special = type(kind) not in (type, abc.ABCMeta) or any(each.__module__ == "_thread" for each in kind.__mro__)
    return not (is_special or hasattr(kind, "__del__") or isinstance(value, int | float | str | set | frozenset))


class Shadow:
    """`substitutes` has what goes into each of the places that `copied` lead to."""

    def __init__(self, reach: Reach, substitutes: dict[Place, Any], copied: dict[int, Any]) -> None:
        self._reach, self._substitutes, self._copied = reach, substitutes, copied
        self.copies: dict[int, Any] = {}
        """By the `id` of the original. Namespaces count too."""
        self.originals: dict[int, Any] = {id(new): place.value for place, new in substitutes.items()}
        self._modules: dict[int, ModuleType] = {}
        for value in copied.values():
            self._copy(value)
        for place in reach.places.values():
            holder, write = self.copies.get(id(place.holder)), place.access.write
            if holder is not None and write and not isinstance(holder, tuple) and self.value(place) is not place.value:
                write(holder, place.key, self.value(place))

    def value(self, place: Place) -> Any:
        return self._substitutes[place] if place in self._substitutes else self._copy(place.value)

    def _part(self, holder: Any, key: Any, access: Access) -> Any:
        place = self._reach.find(holder, key, access)
        return access.read(holder, key) if place is None else self.value(place)

    def _copy(self, value: Any) -> Any:
        """What can change is filled in later, so that a cycle ends there."""
        if id(value) in self._copied and id(value) not in self.copies:
            self._note(value, self._make(value))
        return self.copies[id(value)] if id(value) in self._copied else value

    def _note(self, original: Any, made: Any) -> Any:
        self.copies[id(original)], self.originals[id(made)] = made, original
        return made

    def _make(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            cells = tuple(self._part(value, k, places.CLOSURE) for k in range(len(value.__closure__ or ())))
            made = FunctionType(value.__code__, vars(self._module(value.__globals__)), None, value.__defaults__, cells)
            made.__kwdefaults__ = value.__kwdefaults__
            functools.update_wrapper(made, value, updated=())
            del made.__dict__["__wrapped__"]
            return self._with_attributes(value, made)
        if isinstance(value, CellType):
            return CellType(value.cell_contents)
        if isinstance(value, ModuleType):
            return self._module(vars(value))
        if isinstance(value, type):
            return self._class(value)
        if hasattr(type(value), "_inlined"):
            made = value._inlined()
            self._note(vars(value), vars(made))
            return made
        for base, names in PARTS.items():
            if isinstance(value, base):
                return _assembled(value, [self._part(value, name, places.member(name)) for name in names])
        return self._instance(value)

    def _module(self, namespace: dict[str, Any]) -> ModuleType:
        if id(namespace) not in self._modules:
            module = self._modules[id(namespace)] = ModuleType("shadow")
            self._note(namespace, vars(module)).update(namespace)
        return self._modules[id(namespace)]

    def _class(self, kind: type) -> type:
        bases = tuple(self._part(kind, k, places.BASE) for k in range(len(kind.__bases__)))
        made_anew = (MemberDescriptorType, GetSetDescriptorType)
        members = {
            name: each for name, each in vars(kind).items() if not isinstance(each, made_anew) and name != "_abc_impl"
        }
        # The others are set afterwards, or their `__set_name__` would tie them to the copy.
        made = type(kind)(kind.__name__, bases, {name: members.pop(name) for name in [*members] if name[:2] == "__"})
        for name, each in members.items():
            setattr(made, name, each)
        made.__qualname__ = kind.__qualname__
        return made

    def _instance(self, value: Any) -> Any:
        kind = self._part(value, None, places.TYPE)
        if isinstance(value, tuple):
            made: Any = tuple.__new__(
                kind, [self._element(value, k, item) for k, item in enumerate(tuple.__iter__(value))]
            )
            return self._with_attributes(value, made)
        # None of the user's code runs.
        base: Any = next(
            each for each in kind.__mro__ if purity.is_library(each.__module__) and "__new__" in vars(each)
        )
        made = base.__new__(kind)
        library: Any = next(each for each in kind.__mro__ if purity.is_library(each.__module__))
        if isinstance(value, dict):
            for key, item in library.items(value):
                library.__setitem__(made, key, item)
        elif isinstance(value, list | deque):
            library.__init__(made, value, *[value.maxlen] if isinstance(value, deque) else ())
        for owner in type(value).__mro__:
            for name, slot in vars(owner).items():
                is_slot = isinstance(slot, MemberDescriptorType) and name[:2] != "__"
                if is_slot and (item := places.SLOT.read(value, name)) is not MISSING:
                    object.__setattr__(made, name, item)
        return self._with_attributes(value, made)

    def _element(self, container: Any, k: int, item: Any) -> Any:
        place = self._reach.find(container, k, places.ELEMENT)
        return item if place is None else self.value(place)

    def _with_attributes(self, value: Any, made: Any) -> Any:
        if isinstance(own := getattr(value, "__dict__", None), dict):
            if own is value:  # A dict whose items are its attributes.
                object.__setattr__(made, "__dict__", made)
                return made
            self._note(own, vars(made)).update(own)
            for name in LAYER_DICTS if any(map(purity.is_torch_layer, type(value).__mro__)) else ():
                vars(made)[name] = self._note(own[name], copy.copy(own[name]))
        return made


def _assembled(value: Any, parts: list[Any]) -> Any:
    make: Callable[..., Any] = type(value)
    if isinstance(value, functools.partial):
        made = make(parts[0])
        # Its keywords stay the very dict, which is filled in later.
        made.__setstate__((*parts, dict(vars(value))))
        return made
    if isinstance(value, functools.cached_property):
        made = make(*parts)
        made.attrname = value.attrname
        return made
    return make(*parts)
