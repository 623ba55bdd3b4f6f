"""Which of a call's values are arrays, which are run-time scalars, and which decide its code."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.ir import Buffer, DType, Parameter
from lanewise.ir.types import as_dtype
from lanewise.lang.captures import fingerprint, is_record
from lanewise.lang.compiler import Instance
from lanewise.lang.function import Func, Intrinsic, comptime
from lanewise.lang.records import Columns
from lanewise.lang.structs.objects import compile_time_fields
from lanewise.lang.values import is_struct
from lanewise.runtime.arrays import NUMPY, library_of
from lanewise.runtime.arrays.fields import FIELD, is_structured
from lanewise.runtime.arrays.library import Library
from lanewise.runtime.call.arguments import Arguments, as_array, scalar_type
from lanewise.runtime.call.trees import Path, leaves, pairs


class Convention(Enum):
    """How a kind of function reads its arguments."""

    KERNEL = auto()
    """Arrays, numbers, and tuples and dataclasses of those are run-time values."""
    ELEMENTWISE = auto()
    """As a kernel, and a list is an array."""
    FUSED = auto()
    """An integer is a compile-time value, as an axis or a size must be. Dicts and lists may hold arrays too."""
    ROUTINE = auto()
    """Arrays and lists are run-time values, and nothing else is."""


class Symbolic:
    """The base of all that stands for an array or a number while a function is traced."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class ArrayKind:
    dtype: DType
    ndim: int


class Constant:
    """A compile-time argument."""

    __slots__ = ("fingerprint", "value")

    def __init__(self, value: Any) -> None:
        self.value, self.fingerprint = value, fingerprint(value)

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self.fingerprint == other.fingerprint


@dataclass(frozen=True, slots=True)
class ContainerKind:
    """A named tuple, a list, a dict, a dataclass, or the `Columns` of a structured array."""

    type: Any
    items: tuple[Kind, ...]
    keys: tuple[Any, ...] = ()
    ndim: int = 0


Kind: TypeAlias = "ArrayKind | DType | Constant | ContainerKind | tuple[Kind, ...]"
"""What the compiler is told about an argument. A `DType` stands for a scalar of that type."""


_IN_STRUCT, _IN_RECORDS = object(), object()
"""In place of a pin, for what is inside a dataclass or a structured array. It need be usable only if it is used."""


class Leaf(NamedTuple):
    name: str
    path: Path
    value: Any
    role: Library | DType | None
    """The library of an array, the type of a run-time scalar, or None for anything else."""
    was_list: bool


class IsTraced(ArgumentError):
    """A kernel was given a value of a fused function. A launch catches this, and joins that function's trace."""

    def __init__(self, name: str, value: Any) -> None:
        super().__init__(
            f"`{name}` is a traced value, which only a plain launch takes.", "do this outside the function."
        )
        self.value = value


class Signature:
    def __init__(self, names: Sequence[str], pins: Mapping[str, Any], convention: Convention) -> None:
        self.names, self.pins, self.convention = names, pins, convention

    def classify(self, values: Sequence[Any], arguments: Arguments) -> tuple[Kind, ...]:
        """Add the run-time values to `arguments`, and give the kind of each parameter's value."""

        def kind(leaf: Leaf) -> Kind:
            name, path, value, role, was_list = leaf
            if role is None:
                # A fused function watches a record's attributes.
                is_free = self.convention is Convention.ROUTINE or (
                    self.convention is Convention.FUSED and is_record(value)
                )
                is_free = is_free or (self.convention is Convention.KERNEL and any(type(key) is str for key in path))
                return Constant(value) if is_free else constant(name, value)
            if isinstance(role, DType):
                arguments.add_scalar(name, value, role)
                return role
            if was_list:
                arguments.lists.add(len(arguments.values))
            view = arguments.add_array(name, value, role)
            return ArrayKind(view.dtype, len(view.shape))

        return tuple(self.walk(values, kind, container_kind))

    def walk(self, values: Sequence[Any], visit: Callable[[Leaf], Any], join: Callable[..., Any]) -> list[Any]:
        """For each parameter, what `visit` gives for its leaves, put together by `join(container, items)`."""
        named = enumerate(zip(self.names, values, strict=True))
        return [self._walk(name, (k,), value, self.pins.get(name), visit, join) for k, (name, value) in named]

    def _walk(
        self, name: str, path: Path, value: Any, pin: Any, visit: Callable[[Leaf], Any], join: Callable[..., Any]
    ) -> Any:
        if self.convention is Convention.KERNEL and pin is not comptime:
            if is_structured(value) and (isinstance(value, np.void) or library_of(value) is NUMPY):
                value = Columns.of(value)
            if pins := _pins_of_fields(value):
                items = [self._walk(f"{name}.{k}", (*path, k), x, pins(k), visit, join) for k, x in pairs(value)]
                return join(value, items)
        if self._is_container(value, pin):
            return join(value, [self._walk(f"{name}[{k!r}]", (*path, k), x, pin, visit, join) for k, x in pairs(value)])
        if was_list := type(value) is list and self.convention is not Convention.KERNEL:
            value = as_array(name, value)
        return visit(Leaf(name, path, value, self._role(name, value, pin), was_list))

    def _is_container(self, value: Any, pin: Any) -> bool:
        if not isinstance(value, tuple | list | dict) or self.convention is Convention.ROUTINE:
            return False
        if self.convention is Convention.KERNEL:
            is_list = type(value) is list and (pin is _IN_STRUCT or (pin is None and any(map(is_struct, value))))
            return type(value) is tuple or is_list or (isinstance(value, tuple) and pin is not comptime)
        is_fused = self.convention is Convention.FUSED
        if type(value) is list:
            return is_fused and any(isinstance(item, Symbolic) or scalar_type(item) is None for item in leaves(value))
        return is_fused or not isinstance(value, dict)

    def _role(self, name: str, value: Any, pin: Any) -> Library | DType | None:
        convention = self.convention
        if isinstance(value, Symbolic) and convention is Convention.KERNEL:
            raise IsTraced(name, value)
        if isinstance(value, Symbolic):
            # A fused function gets an array there whether or not its caller is traced, and judges it itself.
            if pin is comptime and (convention is not Convention.FUSED or _is_python_number(value)):
                raise ArgumentError(
                    f"`{name}` is a compile-time argument, but it was given a traced value.",
                    "annotate the fused function's own parameter `lw.comptime` too.",
                )
            return None
        if pin is comptime and not hasattr(value, "__dlpack__"):
            return None
        if convention is Convention.KERNEL and isinstance(pin, DType):
            return pin
        if (library := library_of(value)) is not None or convention is Convention.ROUTINE:
            return FIELD if library is NUMPY and pin is _IN_RECORDS else library
        if isinstance(pin, DType):
            return pin
        if (dtype := scalar_type(value)) is not None:
            return dtype if dtype.is_inexact or convention is not Convention.FUSED else None
        if convention is Convention.FUSED or isinstance(value, Func | Intrinsic | DType | np.dtype | type | None):
            return None
        if pin in (_IN_STRUCT, _IN_RECORDS):
            return None
        raise ArgumentError(
            f"`{name}` is of type {type(value).__name__}, which is neither an array nor a number.",
            f"pass an array, a number, a (named) tuple{' or a dataclass' * (convention is Convention.KERNEL)} of those "
            "or a @lw.func, or annotate the parameter `lw.comptime`.",
        )


def _pins_of_fields(value: Any) -> Callable[[str], Any] | None:
    """None unless it is a dataclass or a structured array."""
    if type(value) is Columns:
        return lambda name: _IN_RECORDS
    if isinstance(value, tuple | Symbolic) or not is_struct(value) or library_of(value) is not None:
        return None
    fixed = compile_time_fields(type(value))
    return lambda name: comptime if name in fixed else _IN_STRUCT


def container_kind(container: Any, items: Sequence[Kind]) -> Kind:
    if isinstance(container, tuple) and not hasattr(type(container), "_make"):
        return tuple(items)
    keys = () if isinstance(container, tuple | list) else tuple(key for key, _ in pairs(container))
    return ContainerKind(type(container), tuple(items), keys, container.ndim if type(container) is Columns else 0)


def key_of(kind: Kind) -> Hashable:
    """Equal for equal kinds. Unlike a kind, it does not hold the compile-time values themselves."""
    if isinstance(kind, ContainerKind):
        return kind.type, kind.keys, kind.ndim, key_of(kind.items)
    if isinstance(kind, tuple):
        return tuple(map(key_of, kind))
    return (Constant, kind.fingerprint) if isinstance(kind, Constant) else kind


def constant(name: str, value: Any) -> Constant:
    try:
        hash(value)
    except TypeError:
        if hasattr(value, "toarray"):
            fix = "pass `lw.csr(matrix)` to multiply by it with `@`, or else its `.toarray()`."
            raise ArgumentError(f"`{name}` is a sparse matrix, where a dense array is needed.", fix) from None
        raise ArgumentError(
            f"`{name}` is a compile-time argument, but a {type(value).__name__} is not hashable.",
            "pass a number, a string, a tuple or another hashable value.",
        ) from None
    return Constant(value)


def declare(name: str, kind: Kind) -> Any:
    """What `compile_kernel` takes for an argument of this kind."""
    if isinstance(kind, ArrayKind):
        return Buffer(name, kind.dtype, kind.ndim)
    if isinstance(kind, DType):
        return Parameter(name, kind)
    if isinstance(kind, Constant):
        return as_dtype(kind.value) if type(kind.value).__module__ == "torch" else kind.value
    if isinstance(kind, ContainerKind) and issubclass(kind.type, tuple | list):
        items = declare(name, kind.items)
        return items if kind.type is list else kind.type._make(items)
    if isinstance(kind, ContainerKind):
        fields = {key: declare(f"{name}.{key}", item) for key, item in zip(kind.keys, kind.items, strict=True)}
        return Columns(kind.ndim, fields) if kind.type is Columns else Instance(kind.type, fields)
    return tuple(declare(f"{name}[{k}]", item) for k, item in enumerate(kind))


def _is_python_number(value: object) -> bool:
    """A stand-in gives the class of what it stands for."""
    return value.__class__ in (bool, int, float, complex)
