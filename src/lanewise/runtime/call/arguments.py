"""The run-time values of a call: its arrays as views of memory, and its scalars as bits."""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lanewise.backends import layout
from lanewise.backends.interface import HOST, Argument, Backend, Device, View
from lanewise.errors import ArgumentError
from lanewise.ir import DType, numerics
from lanewise.ir.types import BY_NUMPY_NAME, bool_, index, weak_complex, weak_float
from lanewise.lang.launch_limits import Limit
from lanewise.runtime import backends, staging
from lanewise.runtime.arrays import NUMPY, library_of, refuse_items
from lanewise.runtime.arrays.fields import FIELD
from lanewise.runtime.arrays.host import Converted
from lanewise.runtime.arrays.library import Library
from lanewise.runtime.arrays.own import OWN

_pack_float = struct.Struct("<d").pack


class Overlap(NamedTuple):
    """Two arrays that may share elements, by their numbers, and how many bytes after the first the second starts."""

    first: int
    second: int
    distance: int


class Arguments:
    """A value's position here is its *number*, by which a plan knows it."""

    def __init__(self) -> None:
        self.values: list[Argument] = []
        self.names: list[str] = []
        self.arrays: dict[int, tuple[Library, Any]] = {}
        """The caller's object behind each view."""
        self.scalar_classes: dict[int, type] = {}
        self.lists: set[int] = set()
        """The arrays that were made from lists."""
        self.outs: range = range(0)
        self.library: Library = NUMPY
        """The kind of array that results take."""
        self.device: Device = HOST
        self.limits: list[Limit] = []
        """Those that its scalars were found to keep, and that a replay must test again."""
        self._originals: Arguments | None = None
        self._copies: dict[Any, View] = {}

    @property
    def caller(self) -> Arguments:
        """What the caller gave, where these are copies on a device. Otherwise these."""
        return self._originals or self

    def view(self, number: int) -> View:
        view = self.values[number]
        assert isinstance(view, View)
        return view

    def add_array(self, name: str, array: Any, library: Library) -> View:
        view = library.view(array, name)
        if isinstance(view.owner, Converted):
            # The copy is written, and then brought back. An array that is passed twice has one copy.
            own = view.owner.original.owner
            key = own.ctypes.data, own.dtype, own.shape, own.strides, own.flags.writeable
            view = self._copies.setdefault(key, replace(view, writable=own.flags.writeable))
        if not self.arrays:
            self.device = view.device
        elif view.device != self.device:
            has_fields = FIELD in (library, *(each for each, _ in self.arrays.values()))
            raise ArgumentError(
                f"`{self.names[min(self.arrays)]}` is on {self.device}, but `{name}` is on {view.device}.",
                "move the arrays to one device."
                + " A structured array stays on the host: move its fields, and pass them in a named tuple."
                * has_fields,
            )
        if library.precedence > self.library.precedence:
            self.library = library
        self.arrays[len(self.values)] = library, array
        self.values.append(view)
        self.names.append(name)
        return view

    def add_scalar(self, name: str, value: Any, dtype: DType) -> None:
        self.scalar_classes[len(self.values)] = type(value)
        self.values.append(encode_scalar(name, value, dtype))
        self.names.append(name)

    def add_outs(self, out: Any) -> None:
        """The `out=` of an array function."""
        first = len(self.values)
        for array in out if isinstance(out, tuple) else (out,):
            if (library := library_of(array)) is None:
                raise ArgumentError(f"`out` is of type {type(array).__name__}.", "pass an array, or leave it out.")
            view = self.add_array("out", array, library)
            _require_writable(view, "out")
            if any(share_memory(view, self.view(other)) for other in range(first, len(self.values) - 1)):
                raise ArgumentError("Two arrays of `out` share memory.", "pass separate arrays.")
        self.outs = range(first, len(self.values))

    def require(self, limits: Sequence[Limit]) -> None:
        for limit in limits:
            limit.require_of_arguments(self.values)
            if limit.is_of_scalars:
                self.limits.append(limit)

    def require_writable(self, number: int) -> None:
        if number in self.caller.lists:
            raise ArgumentError(f"`{self.names[number]}` is written, but it is a list.", "pass an array.")
        if number in self.outs:
            return
        caller, name = self.caller, self.names[number]
        view = caller.view(number)
        _require_writable(view, name)
        for k in caller.arrays if caller.has_copies else ():
            copied = number if isinstance(view.owner, Converted) else k
            other, owner = caller.view(k), caller.view(copied).owner
            if isinstance(owner, Converted) and other is not view and share_memory(view, other):
                raise ArgumentError(
                    f"`{name}` is written and shares memory with `{self.names[k]}`, but `{self.names[copied]}` is "
                    f"{owner.reason}, so the kernels get a copy of it.",
                    "pass the whole array once, or copy one of them. Make a structured dtype with `align=True`.",
                )

    @property
    def has_copies(self) -> bool:
        """Whether kernels get a copy of some array, because they cannot address it."""
        return bool(self._copies)

    def overlaps(self, numbers: Iterable[int]) -> tuple[Overlap, ...]:
        """How these arrays overlap any others."""
        views = {k: value for k, value in enumerate(self.values) if isinstance(value, View)}
        span = functools.cache(lambda k: layout.span(views[k]))
        return tuple(
            Overlap(k, other, view.address - views[k].address)
            for k in numbers
            for other, view in views.items()
            if other != k and span(other)[0] < span(k)[1] and span(k)[0] < span(other)[1]
            if layout.may_overlap(views[k], view)
        )

    def repeats(self) -> dict[int, int]:
        """For each array that is the same object as an earlier one, the number of that."""
        first: dict[int, int] = {}
        return {k: j for k, (_, array) in self.arrays.items() if (j := first.setdefault(id(array), k)) != k}

    def staged_for(self, backend: Backend) -> Arguments:
        """These, or their copies on the device if they are on the host and the backend is not."""
        if backend.memory == self.device.kind:
            return self
        owner, copies = backends.owner_of(Device(backend.memory)), Arguments()
        copies.device, copies.library, copies._originals = owner.current_device(), OWN, self
        copies.values, copies.names, copies.outs = list(self.values), self.names, self.outs
        uploaded = staging.upload_all([self.view(k) for k in self.arrays], owner, copies.device)
        for number, view in zip(self.arrays, uploaded, strict=True):
            copies.values[number] = view
        return copies

    @property
    def stream(self) -> int:
        return self.library.stream(self.device)


def _require_writable(view: View, name: str) -> None:
    view = view.owner.original if isinstance(view.owner, Converted) else view
    if not view.writable:
        raise ArgumentError(
            f"`{name}` is written, but it is read-only.",
            "pass a writable array, such as a copy or one from `lw.empty`. A JAX array never is."
            + " A scalar such as `x[i]` never is either: use the view `x[i, ...]`, or `np.copy`." * (not view.shape),
        )
    if layout.overlaps_itself(view):
        raise ArgumentError(
            f"`{name}` is written, but its elements share memory, as a broadcast view's do.",
            "pass an array whose elements are separate, such as a copy.",
        )


def share_memory(first: View, second: View) -> bool:
    """Whether the caller's arrays overlap, which their converted copies would hide."""
    a, b = (view.owner.original.owner if isinstance(view.owner, Converted) else None for view in (first, second))
    if a is None and b is None:
        return layout.may_overlap(first, second)
    return layout.arrays_may_overlap(first.to_numpy() if a is None else a, second.to_numpy() if b is None else b)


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
    if given is not None and dtype.is_complex:
        return numerics.encode(complex(value) if given.is_inexact else int(value), dtype)
    if given is None or given.is_complex or (given.is_float and not dtype.is_float):
        raise ArgumentError(
            f"`{name}` must be a scalar of type {dtype}, but is of type {type(value).__name__}.",
            f"pass {'an integer' if not dtype.is_inexact else 'a real number' if given else 'a number'}.",
        )
    number = float(value) if given.is_float else int(value)
    if not dtype.is_float and not dtype.min <= number <= dtype.max:
        raise ArgumentError(
            f"`{name}` is out of the range of {dtype}, {dtype.min} to {dtype.max}.",
            f"pass a number of at least {dtype.min}."
            if number < dtype.min
            else "pass a smaller number, or one of a type that holds it, such as `lw.u64(value)`.",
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
    return weak_float if isinstance(value, float) else weak_complex if isinstance(value, complex) else None
