"""`lw.Array`: an array that stays on a backend's device between calls."""

from __future__ import annotations

import math
import operator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.backends.interface import HOST, Device, View
from lanewise.errors import ArgumentError
from lanewise.ir import DType
from lanewise.ir.types import as_dtype
from lanewise.runtime import backends, staging
from lanewise.runtime.arrays.host import Converted, host_empty, view_of_numpy
from lanewise.runtime.arrays.library import Library
from lanewise.runtime.layout import dense_strides


class Array:
    """An array in a backend's own memory. Make one with `lw.asarray`, `lw.empty` or `lw.zeros`.

    >>> lw.asarray([1.0, 2.0], backend="cpu").numpy()
    array([1., 2.])
    """

    def __init__(self, view: View) -> None:
        self._view = view

    @property
    def shape(self) -> tuple[int, ...]:
        return self._view.shape

    @property
    def dtype(self) -> DType:
        return self._view.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def device(self) -> str:
        return str(self._view.device)

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentError("An array with no axes has no length.", "use `.size`.")
        return self.shape[0]

    def numpy(self) -> NDArray[Any]:
        """The elements on the host: a view of a host array, and otherwise a copy, once queued work is done."""
        view = self._view
        if view.device == HOST:
            return view.to_numpy().view(view.dtype.numpy)
        result = np.empty(view.shape, view.dtype.numpy)
        staging.download(view, view_of_numpy(result, "result"), backends.owner_of(view.device))
        return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if self._view.device != HOST:
            raise ArgumentError(f"NumPy cannot read an array on {self.device}.", "copy it to the host with `.numpy()`.")
        return np.array(self.numpy(), dtype, copy=copy)

    def __repr__(self) -> str:
        return f"lw.Array(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"


class Own(Library):
    precedence = 1
    quick_key = "{0}._view.dtype, {0}._view.shape, {0}._view.strides, {0}._view.device, {0}._view.writable"
    quick_address = "{0}._view.address"

    def view(self, array: Any, name: str) -> View:
        return array._view  # type: ignore[no-any-return]

    def empty(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType, device: Device) -> Array:
        size = math.prod(shape)
        if device == HOST:
            owner: Any = host_empty((size,), dtype.carrier)
            address = owner.ctypes.data
        else:
            owner = backends.owner_of(device).allocate(max(size * dtype.itemsize, 1), device, 0)
            address = owner.address
        return Array(View(address, dtype, shape, strides, device, True, owner))


def _device_of(backend: str | None) -> Device:
    memory = backends.choose(HOST, backend).memory
    return HOST if memory == "cpu" else backends.owner_of(Device(memory)).current_device()


def _as_shape(shape: Any) -> tuple[int, ...]:
    try:
        extents = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else (shape,)))
    except TypeError:
        extents = (-1,)
    if min(extents, default=0) < 0:
        raise ArgumentError(f"{shape!r} is not a shape.", "pass sizes that are integers, and not negative.")
    return extents


def empty(shape: Any, dtype: Any, backend: str | None = None) -> Array:
    """A new array whose elements are not set.

    >>> lw.empty((2, 3), lw.f32, backend="cpu").shape
    (2, 3)
    """
    extents = _as_shape(shape)
    return Own().empty(extents, dense_strides(extents), as_dtype(dtype).concrete, _device_of(backend))


def zeros(shape: Any, dtype: Any, backend: str | None = None) -> Array:
    """A new array of zeros.

    >>> lw.zeros(3, lw.i32, backend="cpu").numpy()
    array([0, 0, 0], dtype=int32)
    """
    element = as_dtype(dtype).concrete
    host = host_empty(_as_shape(shape), element.carrier, zeroed=True)
    return _placed(replace(view_of_numpy(host, ""), dtype=element), backend)


def asarray(x: Any, backend: str | None = None) -> Array:
    """Host data as an array of a backend. It is copied only to reach a device, or if byte-swapped or unaligned.

    >>> lw.asarray(np.ones(4, np.float32), backend="cpu").dtype
    f32
    """
    if isinstance(x, Array):
        if backend is None or x._view.device.kind == backends.get(backend).memory:
            return x
        x = x.numpy()
    try:
        host = np.asarray(x)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ArgumentError(f"`x` is not host data: {error}", "pass a NumPy array or a list of numbers.") from None
    view = view_of_numpy(host, "x")
    if isinstance(view.owner, Converted):
        view = view_of_numpy(view.owner.copy, "x")
    return _placed(view, backend)


def _placed(host: View, backend: str | None) -> Array:
    device = _device_of(backend)
    if device == HOST:
        return Array(host)
    dense = replace(view_of_numpy(np.asarray(host.to_numpy(), order="C"), "x"), dtype=host.dtype, writable=True)
    return Array(staging.upload_all([dense], backends.owner_of(device), device)[0])
