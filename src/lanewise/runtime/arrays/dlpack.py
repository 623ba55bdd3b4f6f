"""DLPack capsules, read into views and made from them."""

from __future__ import annotations

import ctypes
from typing import Any

from lanewise.backends.interface import HOST, Device, View
from lanewise.backends.layout import dense_strides
from lanewise.errors import ArgumentError
from lanewise.ir.types import ARRAY_TYPES, DType, bf16, f8e4m3, f8e5m2

DEFAULT_STREAM = 1
"""CUDA's legacy default stream. DLPack and the CUDA array interface both forbid calling it 0."""
_VERSION = (1, 0)
_CPU, _CUDA, _CUDA_PINNED, _CUDA_MANAGED = 1, 2, 3, 13
_READ_ONLY, _COPIED = 1, 2
_PLAIN, _VERSIONED = b"dltensor", b"dltensor_versioned"


class _Tensor(ctypes.Structure):
    """`DLTensor`, with which a capsule of before version 1 begins."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


# Prototypes of our own, because those of `ctypes.pythonapi` are shared with every other library.
_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _code(dtype: DType) -> int:
    return {bf16: 4, f8e4m3: 10, f8e5m2: 12}.get(dtype) or {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}[dtype.kind]


_DTYPES = {(_code(dtype), dtype.bits, 1): dtype for dtype in ARRAY_TYPES}


def _contents(capsule: Any) -> tuple[_Tensor, int]:
    """The tensor and its flags, which last as long as the capsule."""
    if _is_named(capsule, _PLAIN):
        return _Tensor.from_address(_pointer(capsule, _PLAIN)), _READ_ONLY  # It cannot say that it may be written.
    if not _is_named(capsule, _VERSIONED):
        raise BufferError("its `__dlpack__` gave no unused DLPack capsule")
    managed = _Versioned.from_address(_pointer(capsule, _VERSIONED))
    if managed.major != _VERSION[0]:
        raise BufferError(f"it uses DLPack {managed.major}.{managed.minor}")
    return managed.tensor, managed.flags


def _device(kind: int, ordinal: int) -> Device:
    if kind in (_CPU, _CUDA_PINNED):
        return HOST
    if kind in (_CUDA, _CUDA_MANAGED):
        return Device("cuda", int(ordinal))
    raise BufferError(f"it is on a device of DLPack type {int(kind)}, which is neither the host nor CUDA")


def device_pair(device: Device) -> tuple[int, int]:
    if device.kind not in ("cpu", "cuda"):
        raise BufferError(f"DLPack cannot share memory on {device}.")
    return _CPU if device == HOST else _CUDA, device.ordinal


def read(array: Any, name: str) -> View:
    """An exporter's memory, ready on the default stream. Its alignment is not checked.

    The capsule is the owner and stays marked as unused, so its own destructor calls the deleter, once.
    """
    expected = _device(*array.__dlpack_device__()) if hasattr(array, "__dlpack_device__") else HOST
    options = {} if expected == HOST else {"stream": DEFAULT_STREAM}
    try:
        capsule = array.__dlpack__(max_version=_VERSION, **options)
    except TypeError:
        capsule = array.__dlpack__(**options)
    tensor, flags = _contents(capsule)
    device = _device(tensor.device_type, tensor.device_id)
    if device.kind != expected.kind:
        raise BufferError(f"it says that it is on {expected}, but its capsule is on {device}")
    if (dtype := _DTYPES.get((tensor.code, tensor.bits, tensor.lanes))) is None:
        raise ArgumentError(
            f"`{name}` has dtype {getattr(array, 'dtype', f'code {tensor.code} of {tensor.bits} bits')}, "
            "which kernels do not have.",
            f"use one of {', '.join(dtype.name for dtype in ARRAY_TYPES)}.",
        )
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense_strides(shape)
    writable = not flags & (_READ_ONLY | _COPIED)  # What is written to a copy would be lost.
    return View((tensor.data or 0) + tensor.byte_offset, dtype, shape, strides, device, writable, capsule)


def export(view: View, max_version: tuple[int, int] | None, is_copy: bool) -> Any:
    """A capsule that keeps the view's owner alive.

    It is NumPy's, with the device and the type corrected. NumPy never reads the elements, and its deleter is C
    that may run on any thread and after the interpreter has gone, which a ctypes callback may not.
    """
    kind, ordinal = device_pair(view.device)
    is_versioned = max_version is not None and max_version[0] >= 1
    options: dict[str, Any] = {"max_version": _VERSION} if is_versioned else {}
    capsule = view.to_numpy().__dlpack__(**options)
    tensor, _ = _contents(capsule)
    tensor.device_type, tensor.device_id, tensor.code = kind, ordinal, _code(view.dtype)
    if 0 in view.shape and view.device != HOST:
        tensor.data = None
    if is_copy and is_versioned:
        _Versioned.from_address(_pointer(capsule, _VERSIONED)).flags |= _COPIED
    return capsule
