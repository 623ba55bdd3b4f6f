"""The arguments of an array function: which are arrays, which are run-time scalars, and which decide its code."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.graph.model.nodes import Graph
from lanewise.graph.trace import operands
from lanewise.graph.trace.operands import Tracer
from lanewise.ir import DType
from lanewise.lang.function import Func, Intrinsic, comptime
from lanewise.runtime.arrays import library_of
from lanewise.runtime.arrays.library import Library
from lanewise.runtime.call.arguments import Arguments, as_array, constant, scalar_type

Role = Library | DType | None
"""The library of an array, the type of a run-time scalar, or None for a compile-time value."""
Leaf = Callable[[str, Any, Role], Any]


def rebuilt(container: Any, items: Sequence[Any]) -> Any:
    """A tuple, named tuple, list or dict like `container`, with other items."""
    if isinstance(container, dict):
        return dict(zip(container, items, strict=True))
    if isinstance(container, list):
        return list(items)
    return container._make(items) if hasattr(container, "_make") else tuple(items)


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if not isinstance(value, tuple | list | dict):
        return function(value)
    return rebuilt(
        value, [map_leaves(function, item) for item in (value.values() if isinstance(value, dict) else value)]
    )


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, value)
    return found


class Signature:
    """With `fixes_integers`, an integer is a compile-time value, as an axis or a size must be."""

    def __init__(self, names: Sequence[str], pins: Mapping[str, Any], fixes_integers: bool) -> None:
        self._parameters = [(name, pins.get(name)) for name in names]
        self.pins, self._fixes_integers = pins, fixes_integers

    def key(self, values: Sequence[Any], arguments: Arguments) -> Hashable:
        """Add the run-time values to `arguments`. Calls with equal keys have the same plan."""

        def leaf(name: str, value: Any, role: Role) -> Hashable:
            if role is None:
                return constant(name, value)
            if isinstance(role, DType):
                arguments.add_scalar(name, value, role)
                return role
            view = arguments.add_array(name, value, role)
            return view.dtype, view.shape, view.strides

        def join(container: Any, items: Sequence[Any]) -> Any:
            return type(container), *items, *(container if isinstance(container, dict) else ())

        return tuple(self._walk_all(values, leaf, join))

    def roles(self, values: Sequence[Any]) -> list[Any]:
        """The `Role` of each value, or a tuple of those for a container."""
        return self._walk_all(values, lambda name, value, role: role, lambda container, items: tuple(items))

    def as_arguments(self, values: Sequence[Any], graph: Graph, fixed: list[Any]) -> list[Any]:
        """Traced values for the arguments that `key` has added. The others are appended to `fixed` too."""
        numbers = itertools.count()

        def leaf(name: str, value: Any, role: Role) -> Any:
            if role is None:
                fixed.append(value)
                return value
            number = next(numbers)
            value = graph.arguments.values[number]
            return operands.argument(graph, number, name, role if isinstance(role, DType) else value.dtype)

        def join(container: Any, items: Sequence[Any]) -> Any:
            if hasattr(container, "_make"):  # A named tuple may have methods.
                fixed.append(type(container))
            return rebuilt(container, items)

        return self._walk_all(values, leaf, join)

    def as_operands(self, values: Sequence[Any], graph: Graph) -> list[Any]:
        """Traced values for a call that is made inside a trace."""

        def leaf(name: str, value: Any, role: Role) -> Any:
            if isinstance(role, DType):
                return operands.literal(graph, value, role, name)
            return value if role is None and not isinstance(value, Tracer) else operands.lift(graph, value, name)

        return self._walk_all(values, leaf, rebuilt)

    def _walk_all(self, values: Sequence[Any], leaf: Leaf, join: Callable[..., Any]) -> list[Any]:
        return [self._walk(name, v, pin, leaf, join) for (name, pin), v in zip(self._parameters, values, strict=True)]

    def _walk(self, name: str, value: Any, pin: Any, leaf: Leaf, join: Callable[..., Any]) -> Any:
        if type(value) is list and not self._is_structure(value):
            value = as_array(name, value)
        if isinstance(value, tuple | list) or (isinstance(value, dict) and self._fixes_integers):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            return join(value, [self._walk(f"{name}[{key!r}]", item, pin, leaf, join) for key, item in items])
        return leaf(name, value, self._role(name, value, pin))

    def _is_structure(self, items: list[Any]) -> bool:
        """Whether a list holds several arguments. If not, it is an array."""
        return self._fixes_integers and any(scalar_type(item) is None for item in leaves(items))

    def _role(self, name: str, value: Any, pin: Any) -> Role:
        if isinstance(value, Tracer):
            if pin is comptime:
                raise ArgumentError(
                    f"`{name}` is a compile-time argument, but it was given a traced value.",
                    "annotate the fused function's own parameter `lw.comptime` too.",
                )
            return None
        if pin is comptime and not hasattr(value, "__dlpack__"):
            return None
        if (library := library_of(value)) is not None:
            return library
        if isinstance(pin, DType):
            return pin
        if (dtype := scalar_type(value)) is not None:
            return dtype if dtype.is_float or not self._fixes_integers else None
        if self._fixes_integers or value is None or isinstance(value, Func | Intrinsic | DType | np.dtype | type):
            return None
        raise ArgumentError(
            f"`{name}` is of type {type(value).__name__}, which is neither an array nor a number.",
            "pass an array, a number, a tuple of those or a @lw.func, or annotate the parameter `lw.comptime`.",
        )
