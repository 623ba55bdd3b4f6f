"""Python values as arguments: what a program is specialised on, and what its launch receives."""

from __future__ import annotations

import functools
import inspect
import operator
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from lanewise.backends.interface import HOST, Argument, Device, View
from lanewise.errors import ArgumentError
from lanewise.ir import Buffer, DType, Parameter, numerics
from lanewise.ir.types import BY_NUMPY_NAME, as_dtype, bool_, index, weak_float
from lanewise.lang.captures import fingerprint
from lanewise.lang.function import Func, Intrinsic, comptime
from lanewise.lang.launch_limits import Limit
from lanewise.lang.values import is_named
from lanewise.runtime.arrays import NUMPY, library_of, refuse_items
from lanewise.runtime.arrays.library import Library


@dataclass(frozen=True, slots=True)
class ArrayKind:
    dtype: DType
    ndim: int


class Constant:
    """A compile-time argument."""

    __slots__ = ("_fingerprint", "value")

    def __init__(self, value: Any) -> None:
        self.value, self._fingerprint = value, fingerprint(value)

    def __hash__(self) -> int:
        return hash(self._fingerprint)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._fingerprint == other._fingerprint


@dataclass(frozen=True, slots=True)
class NamedKind:
    """A named tuple. As a tuple itself, it would equal one whose fields have other names."""

    tuple_type: Any
    items: tuple[Kind, ...]


Kind: TypeAlias = "ArrayKind | DType | Constant | NamedKind | tuple[Kind, ...]"
"""What the compiler is told about an argument. A `DType` stands for a scalar of that type."""

_pack_float = struct.Struct("<d").pack


class Arguments:
    """The run-time values of one call, in the order of its program's parameters."""

    def __init__(self) -> None:
        self.values: list[Argument] = []
        self.arrays: list[tuple[Library, Any]] = []
        """The caller's object behind each view."""
        self.library: Library = NUMPY
        """The kind of array that results take."""
        self.device: Device = HOST
        self.names: list[str] = []
        """Of the arrays."""
        self.limits: list[Limit] = []
        """Those that its scalars were found to keep, and that a replay must test again."""

    def add(self, name: str, value: Any, pin: Any = None) -> Kind:
        if isinstance(pin, DType) and not isinstance(value, tuple):
            self.add_scalar(name, value, pin)
            return pin
        if type(value) is tuple:
            return self._add_items(name, value, pin)
        if pin is comptime and not hasattr(value, "__dlpack__"):
            return constant(name, value)
        if (library := library_of(value)) is not None:
            view = self.add_array(name, value, library)
            return ArrayKind(view.dtype, len(view.shape))
        if (dtype := scalar_type(value)) is not None:
            self.add_scalar(name, value, dtype)
            return dtype
        if isinstance(value, tuple):
            items = self._add_items(name, value, pin)
            return NamedKind(type(value), items) if is_named(value) else items
        if value is None or isinstance(value, Func | Intrinsic | DType | np.dtype | type):
            return Constant(value)
        raise ArgumentError(
            f"`{name}` is of type {type(value).__name__}, which is neither an array nor a number.",
            "pass an array, a number, a (named) tuple of those or a @lw.func, or annotate the parameter `lw.comptime`.",
        )

    def _add_items(self, name: str, items: tuple[Any, ...], pin: Any) -> tuple[Kind, ...]:
        return tuple([self.add(f"{name}[{k}]", item, pin) for k, item in enumerate(items)])

    def add_array(self, name: str, array: Any, library: Library) -> View:
        view = library.view(array, name)
        if not self.arrays:
            self.device = view.device
        elif view.device != self.device:
            raise ArgumentError(
                f"`{self.names[0]}` is on {self.device}, but `{name}` is on {view.device}.",
                "move the arrays to one device.",
            )
        if library.precedence > self.library.precedence:
            self.library = library
        self.values.append(view)
        self.arrays.append((library, array))
        self.names.append(name)
        return view

    def add_scalar(self, name: str, value: Any, dtype: DType) -> None:
        self.values.append(encode_scalar(name, value, dtype))

    def require(self, limits: Sequence[Limit]) -> None:
        for limit in limits:
            limit.require_of_arguments(self.values)
            if limit.is_of_scalars:
                self.limits.append(limit)

    @property
    def stream(self) -> int:
        return self.library.stream(self.device)


def as_array(name: str, value: Any) -> Any:
    """A list of numbers is an array."""
    if type(value) is not list:
        return value
    refuse_items(name, value)
    try:
        return np.asarray(value)
    except (RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"`{name}` is a list that makes no array: {error}",
            "pass numbers in rows of one length, or stack the items into one array.",
        ) from None


def encode_scalar(name: str, value: Any, dtype: DType) -> int:
    """The bits of a scalar argument."""
    if dtype is weak_float and type(value) is float:
        return int.from_bytes(_pack_float(value), "little")
    given = scalar_type(value)
    if given is None or (given.is_float and not dtype.is_float):
        raise ArgumentError(
            f"`{name}` must be a scalar of type {dtype}, but is of type {type(value).__name__}.",
            f"pass {'a number' if dtype.is_float else 'an integer'}.",
        )
    number = float(value) if given.is_float else int(value)
    if not dtype.is_float and not dtype.min <= number <= dtype.max:
        raise ArgumentError(
            f"`{name}` is out of the range of {dtype}, {dtype.min} to {dtype.max}.",
            "pass a smaller number, or one of a type that holds it, such as `lw.u64(value)`.",
        )
    return numerics.encode(number, dtype)


@functools.lru_cache(maxsize=64)  # NumPy spells a dtype's name afresh each time, which takes microseconds.
def _storage_type(dtype: np.dtype[Any]) -> DType | None:
    return BY_NUMPY_NAME.get(dtype.name)


def scalar_type(value: Any) -> DType | None:
    if isinstance(value, np.generic):
        return _storage_type(value.dtype)
    if isinstance(value, int):
        return bool_ if isinstance(value, bool) else index
    return weak_float if isinstance(value, float) else None


def constant(name: str, value: Any) -> Constant:
    try:
        hash(value)
    except TypeError:
        if hasattr(value, "toarray"):
            fix = "pass its `.toarray()`, or multiply by it with `ops.spmv`."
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
    if isinstance(kind, NamedKind):
        return kind.tuple_type._make(declare(name, kind.items))
    return tuple(declare(f"{name}[{k}]", item) for k, item in enumerate(kind))


class Binder:
    """Matches a call to a signature, quickly once it has seen a call of that form."""

    def __init__(self, name: str, signature: inspect.Signature, reserved: tuple[str, ...]) -> None:
        self.name, self.signature = name, signature
        self.names = tuple(signature.parameters)
        parameters = signature.parameters.values()
        for parameter in parameters:
            if parameter.name in reserved or parameter.kind is parameter.VAR_KEYWORD:
                raise ArgumentError(
                    f"`{name}` cannot have the parameter `{parameter}`.",
                    f"name each parameter, and leave these names to the call: {', '.join(reserved)}.",
                )
        is_plain = all(each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) for each in parameters)
        self.plain_count = len(self.names) if is_plain else -1
        self._orders: dict[tuple[Any, ...], Callable[[tuple[Any, ...]], tuple[Any, ...]]] = {}
        """For a number of positional arguments and some keywords, what puts their values in order."""

    def __call__(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """A value for each of `names`."""
        if len(args) == self.plain_count and not kwargs:
            return args
        if (in_order := self._orders.get((len(args), *kwargs))) is None:
            in_order = self._orders[(len(args), *kwargs)] = self._order(len(args), list(kwargs))
        return in_order((*args, *kwargs.values()))

    def _order(self, count: int, keywords: list[str]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
        try:
            bound = self.signature.bind(*range(count), **{name: count + k for k, name in enumerate(keywords)})
        except TypeError as error:
            listed = ", ".join(str(each.replace(annotation=each.empty)) for each in self.signature.parameters.values())
            raise ArgumentError(
                f"This call of `{self.name}` is wrong: {error}.", f"call it as `{self.name}({listed})`."
            ) from None
        parameters = self.signature.parameters.values()
        defaults = tuple(() if each.default is each.empty else each.default for each in parameters)
        given = [bound.arguments.get(name, k - len(defaults)) for k, name in enumerate(self.names)]
        # `*args` is a run of positions. Two more items make `itemgetter` give a tuple whatever the count.
        pick = operator.itemgetter(*(slice(at[0], at[-1] + 1) if isinstance(at, tuple) else at for at in given), 0, 0)
        return lambda values: pick((*values, None, *defaults))[:-2]
