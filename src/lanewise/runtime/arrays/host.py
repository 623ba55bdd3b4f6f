"""NumPy arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.backends.interface import HOST, Device, View
from lanewise.errors import ArgumentError, BackendError
from lanewise.ir.types import DType, u8
from lanewise.private_apis import array_address
from lanewise.runtime.arrays.library import DTypeTable, Library
from lanewise.runtime.arrays.meanings import refuse_attachments

_DTYPES = DTypeTable()


class Converted:
    """The owner of a copy that stands in for an array which kernels cannot address."""

    def __init__(self, original: NDArray[Any]) -> None:
        self.copy = original.astype(original.dtype.newbyteorder("="))
        self.reason = "unaligned" if original.dtype.isnative else "byte-swapped"
        self.original = View(0, u8, original.shape, original.strides, HOST, original.flags.writeable, original)
        """Enough of it to tell whether NumPy can write a result there."""

    def write(self, values: NDArray[Any]) -> None:
        """Change the caller's own array."""
        self.original.owner[...] = values


def view_of_numpy(array: NDArray[Any], name: str) -> View:
    dtype, flags, itemsize = _DTYPES.find(array.dtype, name), array.flags, array.itemsize
    owner: Any = array
    writable = flags.writeable
    if not (flags.aligned and array.dtype.isnative) or (dtype.is_complex and not _has_whole_elements(array)):
        owner, writable = Converted(array), False
        array = owner.copy
    strides = tuple([stride // itemsize for stride in array.strides])
    return View(array.ctypes.data, dtype, array.shape, strides, HOST, writable, owner)


def _has_whole_elements(array: NDArray[Any]) -> bool:
    """NumPy aligns a complex array only as its parts need, so a stride may be one and a half elements."""
    steps = (stride for extent, stride in zip(array.shape, array.strides, strict=True) if extent > 1)
    return not array.size or not any(each % array.itemsize for each in (array.ctypes.data, *steps))


def host_empty(shape: Sequence[int], dtype: np.dtype[Any], zeroed: bool = False) -> NDArray[Any]:
    try:
        return np.zeros(shape, dtype) if zeroed else np.empty(shape, dtype)
    except (MemoryError, ValueError) as error:
        raise (BackendError if isinstance(error, MemoryError) else ArgumentError)(
            f"An array of {math.prod(shape) * dtype.itemsize:,} bytes cannot be made: {error}",
            "check the shapes, and that they broadcast as you meant, or work on a part at a time.",
        ) from None


def owns_memory(array: Any) -> bool:
    """Whether NumPy allocated it, so that it is no mapping of a file or of shared memory."""
    return isinstance(array, np.ndarray) and (array.flags.owndata or owns_memory(array.base))


_ADDRESS, _ADDRESS_NAMES = array_address(np.empty(3)[1:])


class NumPy(Library):
    quick_key = "{0}.dtype, {0}.shape, {0}.strides, {0}.flags.writeable"
    quick_address = _ADDRESS
    quick_private = "owns_memory({0})"

    def quick_names(self) -> dict[str, Any]:
        return _ADDRESS_NAMES | {"owns_memory": owns_memory}

    def is_direct(self, view: View) -> bool:
        return type(view.owner) is np.ndarray

    def view(self, array: Any, name: str) -> View:
        if type(array) is not np.ndarray:
            refuse_attachments(array, name)
        return view_of_numpy(array, name)

    def empty(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType, device: Device) -> Any:
        order = sorted(range(len(shape)), key=strides.__getitem__, reverse=True)
        if order == sorted(order):
            return host_empty(shape, dtype.numpy)
        return host_empty([shape[axis] for axis in order], dtype.numpy).transpose(np.argsort(order))


address_of = NumPy()._function_of(_ADDRESS)
