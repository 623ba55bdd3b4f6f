"""Dataclass instances while a kernel is compiled, and how they get through the meeting of paths.

An instance has an identity, as in Python. Its fields' first values are its own. Later ones are variables of the frame,
under a `Field`, so that branches, loops and calls carry them as they carry any variable.

Where paths bring different instances together, a new one holds the merged fields. Which of them it *is* shows only at
run time, so after a write through it or through one of them, that field of the others cannot be read.
"""

from __future__ import annotations

import dataclasses
import itertools
import operator
import sys
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from lanewise.lang.codes import Fault
from lanewise.lang.context import Context
from lanewise.lang.function import comptime, resolved
from lanewise.lang.values import Compound, Unusable, Value, is_compile_time, is_struct, with_elements
from lanewise.locks import cached_property

now = itertools.count().__next__
"""A number greater than the `born` of all that exists, and less than that of all to come."""


class Origin:
    """One construction of a mutable instance. Two values with an origin in common may be one object."""

    def __init__(self, is_outside: bool = False) -> None:
        self.born, self.is_outside = now(), is_outside
        self.holders: list[Struct] = []


Origins = frozenset[Origin]


class Joinable(Compound):
    """A value whose parts can go through slots, where it has one `kind` on every path."""

    kind: Any
    origins: Origins = frozenset()

    def __init__(self, ctx: Context) -> None:
        self.ctx, self.born = ctx, now()

    @abstractmethod
    def parts(self, variables: Mapping[Any, Value]) -> dict[str, Value]: ...


class Field(NamedTuple):
    owner: Struct
    name: str

    def __str__(self) -> str:
        return f"{self.owner.kind.__name__}.{self.name}"

    def value_in(self, variables: Mapping[Any, Value]) -> Value:
        return variables[self] if self in variables else self.owner.fields[self.name]


class Struct(Joinable):
    def __init__(self, ctx: Context, kind: Any, fields: dict[str, Value], origins: Origins, is_merged: bool = False):
        super().__init__(ctx)
        self.kind, self.fields, self.origins, self.is_merged = kind, fields, origins, is_merged
        self.is_new = False
        """While its `__init__` runs."""
        for origin in origins:
            origin.holders.append(self)

    def described(self) -> str:
        return f"the dataclass `{self.kind.__name__}`"

    def items(self) -> Sequence[Value]:
        items: Sequence[Value] = self.ctx.overloaded("iter", self)
        return items

    def parts(self, variables: Mapping[Any, Value]) -> dict[str, Value]:
        return {name: Field(self, name).value_in(variables) for name in self.fields}

    def is_constant(self) -> bool:
        fields = self.fields.values()
        return not self.origins and all(
            x.is_constant() if isinstance(x, Struct) else is_compile_time(x) for x in fields
        )

    def write(self, name: str, value: Value) -> None:
        if any(origin.is_outside for origin in self.origins):
            raise from_outside(self.kind, name)
        for other in dict.fromkeys([self, *(holder for origin in self.origins for holder in origin.holders)]):
            other.fields.setdefault(name, unset_field(self.kind, name))
            self.ctx.variables[Field(other, name)] = value if other is self else _in_doubt(self.kind, name)


def is_frozen(kind: Any) -> bool:
    return bool(kind.__dataclass_params__.frozen)


def new_origins(kind: Any, is_outside: bool = False) -> Origins:
    return frozenset(() if is_frozen(kind) else (Origin(is_outside),))


def attributes_of(instance: Any) -> dict[str, Any]:
    """A real instance's fields, and whatever else has been set on it."""
    declared = (field.name for field in dataclasses.fields(instance))
    return {name: getattr(instance, name) for name in declared if hasattr(instance, name)} | getattr(
        instance, "__dict__", {}
    )


def compile_time_fields(kind: Any) -> set[str]:
    """The fields that are annotated `lw.comptime`. As in Python, other annotations of fields mean nothing."""
    namespace = getattr(sys.modules.get(kind.__module__), "__dict__", {})
    return {field.name for field in dataclasses.fields(kind) if resolved(field.type, namespace) is comptime}


def from_outside(kind: type, name: str) -> Fault:
    return Fault(
        "shared-struct",
        f"This `{kind.__name__}` may be the one from outside the kernel, whose `.{name}` a kernel cannot set.",
        "change a copy of your own, as in `p = dataclasses.replace(p)`, or write to an array.",
    )


def unset_field(kind: type, name: str) -> Unusable:
    message = f"`.{name}` of this `{kind.__name__}` may not be set here."
    return Unusable(Fault("unset-name", message, "give the field a default, or set it on every path."))


def _in_doubt(kind: type, name: str) -> Unusable:
    return Unusable(
        Fault(
            "shared-struct",
            f"`.{name}` was set on a `{kind.__name__}` that may or may not be this one, depending on a branch or loop.",
            "copy it where it gets its second name, as in `best = dataclasses.replace(hit)`.",
        )
    )


def fields_in(variables: Mapping[Any, Value]) -> dict[Any, Value]:
    """The variables that all frames share."""
    return {key: value for key, value in variables.items() if type(key) is Field}


class Snapshot(Compound):
    """A struct as it is at the end of one path. Its parts are worked out only if it must be merged with another."""

    def __init__(self, kind: Any, source: Value, origins: Origins, read: Callable[[], dict[str, Value]], text: str):
        self.kind, self.origins, self._read, self._text = kind, origins, read, text
        self.source = source
        """The value itself, if that exists on every path. Otherwise None."""

    @cached_property
    def parts(self) -> dict[str, Value]:
        return self._read()

    def described(self) -> str:
        return self._text

    def items(self) -> Sequence[Value]:
        return list(self.parts.values())

    def with_items(self, items: Sequence[Value]) -> Snapshot:
        return Snapshot(self.kind, None, self.origins, lambda: dict(zip(self.parts, items, strict=True)), self._text)


def loosened(top: Value, ends: Sequence[Value]) -> Value:
    """What a loop's try began with, where each struct that the try took for fixed, but then replaced, is not."""
    if isinstance(top, Snapshot) and all(isinstance(end, Snapshot) and end.kind == top.kind for end in ends):
        if top.source is not None and all(end.source is top.source for end in ends):
            return top
        parts = [loosened(part, [end.parts.get(name) for end in ends]) for name, part in top.parts.items()]
        return top if top.source is None and all(map(operator.is_, parts, top.items())) else top.with_items(parts)
    if isinstance(top, tuple) and all(isinstance(end, tuple) and len(end) == len(top) for end in ends):
        return with_elements(top, [loosened(part, [end[k] for end in ends]) for k, part in enumerate(top)])
    return top


class Snapshots:
    """Takes them for one branch or loop, which began at `since`."""

    def __init__(self, ctx: Context, since: int | None = None) -> None:
        self.ctx, self.since = ctx, now() if since is None else since

    def is_older(self, key: Hashable) -> bool:
        """Whether a variable means anything after the construct. A younger instance gets out only as a snapshot."""
        return type(key) is not Field or key.owner.born < self.since

    def take(self, value: Value, variables: Mapping[Any, Value], place: tuple[Hashable, ...]) -> Value:
        """`value`, with a snapshot for each struct in it. `variables` must not change afterwards."""
        if isinstance(value, tuple):
            return with_elements(value, [self.take(item, variables, (*place, k)) for k, item in enumerate(value)])

        def inner(parts: dict[str, Value]) -> dict[str, Value]:
            return {name: self.take(part, variables, (*place, name)) for name, part in parts.items()}

        if isinstance(value, Joinable):
            source, origins = value if value.born < self.since else None, self._origins(value.origins, place)
            return Snapshot(value.kind, source, origins, lambda: inner(value.parts(variables)), value.described())
        if isinstance(value, Snapshot) or not is_struct(value):
            return value
        kind, origins = type(value), self.ctx.outside.setdefault(id(value), new_origins(type(value), True))
        return Snapshot(kind, value, origins, lambda: inner(self._captured(value)), f"the dataclass `{kind.__name__}`")

    def _origins(self, origins: Origins, place: Hashable) -> Origins:
        return origins

    def _captured(self, instance: Any) -> dict[str, Value]:
        parts = {}
        for name in attributes_of(instance):
            try:
                parts[name] = self.ctx.call(getattr, instance, name)
            except Fault as fault:
                parts[name] = Unusable(fault)
        return parts


class LoopSnapshots(Snapshots):
    """What one iteration makes is not what the next makes on the same line, and the tries of a loop must settle.

    So an origin inside the loop gives way to one that stands for the place, such as a variable, that carries it on.
    """

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        self._by_place: dict[Hashable, Origin] = {}
        self.renamed: dict[Origin, Origin] = {}
        """In this try."""

    def _origins(self, origins: Origins, place: Hashable) -> Origins:
        for origin in origins:
            if origin.born > self.since and not origin.is_outside and origin not in self.renamed:
                self.renamed[origin] = self._by_place.setdefault(place, Origin())
        return frozenset(self.renamed.get(origin, origin) for origin in origins)
