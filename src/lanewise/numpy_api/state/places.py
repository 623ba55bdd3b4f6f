"""The places in which Python keeps a value: how each is read, written and spelled in a guard."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, NoReturn

from lanewise.lang.captures import MISSING


class Access(NamedTuple):
    expression: str
    """In the object `{0}` that leads to the place, and its key `{1}`."""
    read: Callable[[Any, Any], Any]
    write: Callable[[Any, Any, Any], None] | None = None
    """Writing `MISSING` empties the place."""
    can_be_shadowed: bool = True


def _read_item(space: Any, key: Any) -> Any:
    return space.get(key, MISSING)


def _write_item(space: Any, key: Any, value: Any) -> None:
    if value is MISSING:
        space.pop(key, None)
    else:
        space[key] = value


def _read_attribute(owner: Any, name: str) -> Any:
    try:
        return object.__getattribute__(owner, name)
    except (AttributeError, ValueError):  # The second is for an empty cell.
        return MISSING


def _write_attribute(owner: Any, name: str, value: Any) -> None:
    base: Any = type if isinstance(owner, type) else object  # A frozen class refuses its own way.
    if value is MISSING:
        base.__delattr__(owner, name)
    else:
        base.__setattr__(owner, name, value)


def contents(container: Any, key: Any = None) -> tuple[Any, ...]:
    """The items of a container. For a mapping they are its keys and then its values."""
    return (*container, *container.values()) if isinstance(container, Mapping) else tuple(container)


def refill(container: Any, key: Any, items: tuple[Any, ...]) -> None:
    if isinstance(container, list):
        container[:] = items
        return
    half = len(items) // 2
    if not (isinstance(container, dict) and tuple(container) == items[: min(len(container), half)]):
        container.clear()
    if isinstance(container, dict):
        for name, item in zip(items[:half], items[half:], strict=True):
            container[name] = item
    else:
        (container.update if isinstance(container, set) else container.extend)(items)


def in_dict(expression: str) -> Access:
    """For a name in the dict that this expression gives."""
    return Access(expression + ".get({1}, {MISSING})", _read_item, _write_item)


def fixed(expression: str, read: Callable[[Any, Any], Any]) -> Access:
    return Access(expression, read, can_be_shadowed=False)


GLOBAL, ATTRIBUTE = in_dict("{0}.__globals__"), in_dict("{0}.__dict__")
OF_CLASS = Access(ATTRIBUTE.expression, lambda kind, name: vars(kind).get(name, MISSING), _write_attribute)
SLOT = Access("{read_slot}({0}, {1})", _read_attribute, _write_attribute)
CONTENTS = Access("{contents}({0})", contents, refill)
ELEMENT = Access("{0}[{1}]", operator.getitem, operator.setitem)
CLOSURE = Access("{0}.__closure__[{1}]", lambda function, k: function.__closure__[k])
TYPE = Access("type({0})", lambda value, _: type(value))
BASE = Access("{0}.__bases__[{1}]", lambda kind, k: kind.__bases__[k])
NAMES = {"MISSING": MISSING, "contents": contents, "read_slot": _read_attribute, "modules": sys.modules}
"""What the expressions need."""


def member(name: str, is_writable: bool = False) -> Access:
    """One that Python's own objects always have."""
    return Access("{0}." + name, getattr, setattr if is_writable else None)


class Role(Enum):
    """What a shadow puts something else in the place of."""

    ARRAY = auto()
    IMPURE = auto()
    TYPE = auto()
    """Python's `type`, which would give a stand-in away."""


@dataclass(eq=False, slots=True)
class Place:
    holder: Any
    key: Any
    access: Access
    value: Any
    name: str
    owners: list[Any] = field(default_factory=list)
    """The objects that lead here. The guard goes by the first. A root has none."""
    role: Role | None = None
    is_guarded: bool = True


class Tripped(BaseException):
    """It gets past the user's `except Exception`."""


class Tripwire:
    def __init__(self, name: str) -> None:
        object.__setattr__(self, "name", name)

    def _trip(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Tripped(object.__getattribute__(self, "name"))

    __getattribute__ = __setattr__ = __call__ = __getitem__ = __bool__ = __eq__ = __str__ = __repr__ = _trip
    __hash__ = __instancecheck__ = __subclasscheck__ = _trip
