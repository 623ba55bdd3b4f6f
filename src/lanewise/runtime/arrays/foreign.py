"""Arrays of any other library: DLPack, the CUDA array interface and the buffer protocol."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from lanewise.backends.interface import HOST, Device, View
from lanewise.backends.layout import dense_strides
from lanewise.errors import ArgumentError, Error
from lanewise.ir import DType
from lanewise.runtime import backends
from lanewise.runtime.arrays import dlpack
from lanewise.runtime.arrays.host import NumPy, view_of_numpy
from lanewise.runtime.arrays.library import DTypeTable, Library, element_strides
from lanewise.runtime.arrays.meanings import refuse_attachments
from lanewise.runtime.arrays.own import OWN, OwnArray

_DTYPES = DTypeTable()


class Exporter(Library):
    """Results are NumPy arrays on the host, and `lw.Array` on a device."""

    precedence = 1
    hides_streams = True

    def view(self, array: Any, name: str) -> View:
        if isinstance(array, OwnArray):
            return OWN.view(array, name)
        try:
            return self._view(array, name)
        except Error:
            raise
        except (AttributeError, BufferError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise ArgumentError(
                f"The memory of `{name}`, of type {type(array).__name__}, cannot be read: {error}",
                "pass a live array of numbers from NumPy, PyTorch, CuPy or JAX.",
            ) from None

    def _view(self, array: Any, name: str) -> View:
        refuse_attachments(array, name)
        if isinstance(array, np.ndarray):
            return view_of_numpy(array, name)
        if hasattr(array, "__dlpack__"):
            view = dlpack.read(array, name)
        elif (interface := getattr(array, "__cuda_array_interface__", None)) is not None:
            view = _described(interface, array, name)
        else:
            return view_of_numpy(np.asarray(memoryview(array)), name)
        if min(view.shape, default=0) < 0 or not (view.address or 0 in view.shape):
            raise ValueError(f"it has shape {view.shape} at address {view.address:#x}")
        if view.address % view.dtype.itemsize == 0:
            return view
        if view.device != HOST:
            raise ArgumentError(f"`{name}` has unaligned memory.", "pass a copy.")
        return view_of_numpy(view.to_numpy().view(view.dtype.numpy), name)

    def empty(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType, device: Device) -> Any:
        return (NumPy() if device == HOST else OWN).empty(shape, strides, dtype, device)


def _described(interface: dict[str, Any], array: Any, name: str) -> View:
    """The memory behind a `__cuda_array_interface__`, ready on the default stream."""
    if interface.get("mask") is not None:
        raise ArgumentError(f"`{name}` is a masked array, whose mask would be lost.", "pass `.filled(value)`.")
    element = np.dtype(interface["typestr"])
    if not element.isnative:
        raise ValueError("it is byte-swapped")
    dtype, shape = _DTYPES.find(element, name), tuple(map(operator.index, interface["shape"]))
    address, is_read_only = interface["data"]
    address, given = operator.index(address or 0), interface.get("strides")
    strides = dense_strides(shape) if given is None else element_strides(shape, given, dtype, name)
    owner = backends.owner_of(Device("cuda"))
    device = owner.device_of(0 if 0 in shape else address)
    if (stream := interface.get("stream")) is not None:
        if operator.index(stream) <= 0:
            raise ValueError(f"its stream is {stream}, which the CUDA array interface forbids")
        owner.wait_for(0, operator.index(stream), device)
    return View(address, dtype, shape, strides, device, not is_read_only, array)
