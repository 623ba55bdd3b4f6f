"""CuPy arrays. This is used only once the caller has imported CuPy."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from lanewise.backends.interface import Device, View
from lanewise.errors import ArgumentError
from lanewise.ir import DType
from lanewise.ir.types import FLOAT8S, bf16
from lanewise.runtime.arrays.library import DTypeTable, Library, allocated, element_strides

_FIRST_WITH_BF16 = 14


class CuPy(Library):
    precedence = 4
    quick_key = "{0}.dtype, {0}.shape, {0}.strides, {0}.data.device_id"
    quick_address = "{0}.data.ptr"

    def __init__(self, cupy: Any) -> None:
        self.cupy = cupy
        self.dtypes = DTypeTable()

    def view(self, array: Any, name: str) -> View:
        dtype, address = self.dtypes.find(array.dtype, name), array.data.ptr
        if address % dtype.itemsize or not array.dtype.isnative:
            raise ArgumentError(f"`{name}` has unaligned or byte-swapped memory.", "pass a plain copy.")
        strides = element_strides(array.shape, array.strides, dtype, name)
        return View(address, dtype, array.shape, strides, Device("cuda", array.data.device_id), True, array)

    def empty(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType, device: Device) -> Any:
        make = self.allocator(shape, strides, dtype, device)
        return allocated(make, self.cupy.cuda.memory.OutOfMemoryError, shape, dtype, device)

    def allocator(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType, device: Device
    ) -> Callable[[], Any]:
        cuda = self.cupy.cuda
        if dtype is bf16 and int(self.cupy.__version__.partition(".")[0]) < _FIRST_WITH_BF16:
            raise ArgumentError(
                f"A result is bf16, which CuPy {self.cupy.__version__} does not have.",
                f"install CuPy {_FIRST_WITH_BF16} or later, or pass the arrays through `lw.asarray`.",
            )
        if dtype in FLOAT8S:
            self._require(dtype)
        order = sorted(range(len(shape)), key=strides.__getitem__, reverse=True)
        back = None if order == sorted(order) else tuple(map(order.index, range(len(order))))
        dense = functools.partial(self.cupy.ndarray, tuple(shape[axis] for axis in order), dtype.numpy)
        current_device, ordinal = cuda.runtime.getDevice, device.ordinal

        def make() -> Any:
            if current_device() == ordinal:
                array = dense()
            else:
                with cuda.Device(ordinal):
                    array = dense()
            return array if back is None else array.transpose(back)

        return make

    def _require(self, dtype: DType) -> None:
        """CuPy promises nothing of this type, so it is asked."""
        try:
            self.cupy.ndarray((0,), dtype.numpy)
        except (TypeError, ValueError):
            raise ArgumentError(
                f"A result is {dtype}, which CuPy {self.cupy.__version__} does not have.",
                "pass the arrays through `lw.asarray`, or return the bits with `lw.bitcast(x, lw.u8)`.",
            ) from None

    def stream(self, device: Device) -> int:
        return self.cupy.cuda.get_current_stream(device.ordinal).ptr  # type: ignore[no-any-return]
