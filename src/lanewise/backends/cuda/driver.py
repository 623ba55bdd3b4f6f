"""The CUDA driver: loading it, its errors, and each GPU's primary context."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from lanewise.backends.cuda.nvrtc import INSTALL_FIX
from lanewise.errors import BackendError

_UPDATE_FIX = "install NVIDIA's driver 580 or later, or use the `cuda12` extra with driver 535 or later."
_FORK_FIX = 'start worker processes with multiprocessing\'s "spawn" method, or fork before anything uses CUDA.'
_RESTART_FIX = "restart the process. To find a fault in earlier GPU work, run it under compute-sanitizer."
_CAPTURE_FIX = "make arrays and copies before capturing a CUDA graph, and capture only calls on device arrays."
_OTHER_FIX = "check the GPU with `nvidia-smi`, and look this error up in the manual of CUDA's driver API."
_FAULTS = (
    *("ILLEGAL_ADDRESS", "ILLEGAL_INSTRUCTION", "MISALIGNED_ADDRESS", "INVALID_ADDRESS_SPACE", "INVALID_PC"),
    *("HARDWARE_STACK_ERROR", "LAUNCH_FAILED", "ASSERT"),
)
"""Of a kernel. After one, every call in the process fails."""
_FIXES = {
    **dict.fromkeys(_FAULTS, _RESTART_FIX),
    "LAUNCH_TIMEOUT": "restart the process, and use shorter kernels: a GPU that drives a screen ends long ones.",
    "DEVICE_UNAVAILABLE": "use another GPU, or end the process that has this one to itself. `nvidia-smi` names it.",
    "OUT_OF_MEMORY": "free some GPU memory, or use smaller arrays.",
    "NO_DEVICE": 'check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use backend="cpu".',
    "NOT_INITIALIZED": _FORK_FIX,
    "STUB_LIBRARY": _UPDATE_FIX,
    "SYSTEM_DRIVER_MISMATCH": _UPDATE_FIX,
    "CALL_REQUIRES_NEWER_DRIVER": _UPDATE_FIX,
    "COMPAT_NOT_SUPPORTED_ON_DEVICE": _UPDATE_FIX,
    "INVALID_HANDLE": "pass a live stream of the GPU that holds the arrays.",
    "LAUNCH_OUT_OF_RESOURCES": "use a smaller workgroup_size, or smaller local arrays.",
    "STREAM_CAPTURE_UNSUPPORTED": _CAPTURE_FIX,
    "STREAM_CAPTURE_INVALIDATED": _CAPTURE_FIX,
    "STREAM_CAPTURE_IMPLICIT": _CAPTURE_FIX,
}
_OLDEST_DRIVER = 12010
"""The first to take more than 4 KiB of a kernel's parameters."""
_WITH_LEGACY_STREAM = 1
"""Asks for the functions to which stream 0 is the default stream of the whole process."""
_LEGACY_STREAM = 1


class RawCalls(NamedTuple):
    """They declare no parameters, so that ctypes converts nothing. Pass no Python int: it would be cut to 32 bits."""

    current_context: Callable[..., int]
    launch: Callable[..., int]

    @classmethod
    def at(cls, current_context: int, launch: int) -> RawCalls:
        return cls(ctypes.PYFUNCTYPE(ctypes.c_int)(current_context), ctypes.CFUNCTYPE(ctypes.c_int)(launch))


def handle(stream: int) -> int:
    """A stream as the bindings must be given it.

    Under CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=1 they take 0 as the thread's own stream, where no launch goes.
    """
    return stream or _LEGACY_STREAM


def failure(status: Any, action: str) -> BackendError:
    fix = _FIXES.get(status.name.removeprefix("CUDA_ERROR_"), _OTHER_FIX)
    return BackendError(f"CUDA could not {action}: {status.name}.", fix)


def checked(result: tuple[Any, ...], action: str) -> Any:
    """The value that a driver call gave, if it succeeded."""
    if result[0]:
        raise failure(result[0], action)
    return result[-1]


class Driver:
    """The loaded driver. `api` is cuda-bindings' module."""

    def __init__(self) -> None:
        try:
            self.api: Any = importlib.import_module("cuda.bindings.driver")
        except ImportError:
            raise BackendError("The cuda backend needs the cuda-bindings package.", INSTALL_FIX) from None
        try:
            started = self.api.cuInit(0)
        except (OSError, RuntimeError):
            raise BackendError("No NVIDIA driver was found.", f'use backend="cpu", or {_UPDATE_FIX}') from None
        checked(started, "start")
        version = checked(self.api.cuDriverGetVersion(), "tell its version")
        if version < max(_OLDEST_DRIVER, self.api.CUDA_VERSION // 1000 * 1000):
            raise BackendError(f"The NVIDIA driver is for CUDA {version // 1000}.{version % 1000 // 10}.", _UPDATE_FIX)
        self.major: int = version // 1000
        self.count: int = checked(self.api.cuDeviceGetCount(), "count the GPUs")
        self.forked = False
        self._gpus: dict[int, Gpu] = {}
        self._lock = threading.Lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(self, "forked", True))

    @functools.cached_property
    def raw(self) -> RawCalls:
        """The two calls of a launch, through ctypes, which is quicker than the bindings."""
        return RawCalls.at(self._find(b"cuCtxGetCurrent"), self._find(b"cuLaunchKernelEx"))

    @functools.cached_property
    def encode_tensor_map(self) -> Callable[..., int]:
        return ctypes.PYFUNCTYPE(ctypes.c_int)(self._find(b"cuTensorMapEncodeTiled"))

    def _find(self, name: bytes) -> int:
        status, address, *_ = self.api.cuGetProcAddress(name, _OLDEST_DRIVER, _WITH_LEGACY_STREAM)
        return int(checked((status, address), f"find {name.decode()}"))

    def refuse_fork(self) -> None:
        if self.forked:
            raise BackendError("CUDA cannot be used in a process that was forked after it started.", _FORK_FIX)

    def gpu(self, ordinal: int) -> Gpu:
        self.refuse_fork()
        if not 0 <= ordinal < self.count:
            raise BackendError(f"There is no GPU cuda:{ordinal}.", f"use a device number from 0 to {self.count - 1}.")
        if ordinal not in self._gpus:  # A finalizer may ask for a GPU while this thread holds the lock.
            with self._lock:
                if ordinal not in self._gpus:
                    self._gpus[ordinal] = Gpu(self, ordinal)
        return self._gpus[ordinal]


class Gpu:
    """One device. Its primary context, which PyTorch and CuPy use too, starts when it is first needed."""

    def __init__(self, driver: Driver, ordinal: int) -> None:
        self.driver, self.api, self.ordinal = driver, driver.api, ordinal
        self._handle = checked(self.api.cuDeviceGet(ordinal), f"open cuda:{ordinal}")
        name = checked(self.api.cuDeviceGetName(256, self._handle), "name a GPU")
        self.name: str = name.partition(b"\0")[0].decode(errors="replace")
        self.memory_bytes: int = checked(self.api.cuDeviceTotalMem(self._handle), "measure a GPU's memory")
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self.architecture = 10 * major + minor
        self.units = self._attribute("MULTIPROCESSOR_COUNT")
        self.shared_bytes = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.has_pools = bool(self._attribute("MEMORY_POOLS_SUPPORTED"))
        self.context = 0
        self._functions: dict[tuple[bytes, str], Any] = {}

    def _attribute(self, name: str) -> int:
        attribute = getattr(self.api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(self.api.cuDeviceGetAttribute(attribute, self._handle), "describe a GPU"))

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this the calling thread's device, and then restore the one that it had."""
        self.driver.refuse_fork()
        if not self.context:
            self.context = int(checked(self.api.cuDevicePrimaryCtxRetain(self._handle), f"open {self.name}"))
        checked(self.api.cuCtxPushCurrent(self.api.CUcontext(self.context)), f"switch to {self.name}")
        try:
            yield
        finally:
            checked(self.api.cuCtxPopCurrent(), "switch back to the caller's GPU")

    @contextmanager
    def beside_capture(self) -> Iterator[None]:
        """`current`, for work on no stream, which must not spoil a CUDA graph that is being captured."""
        exchange, action = self.api.cuThreadExchangeStreamCaptureMode, "set the capture mode"
        with self.current():
            mode = checked(exchange(self.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED), action)
            try:
                yield
            finally:
                checked(exchange(mode), action)

    def is_capturing(self, stream: int) -> bool:
        """Whether work on a stream would become part of a CUDA graph, or spoil one. This GPU must be current."""
        result = self.api.cuStreamIsCapturing(handle(stream))
        if result[0] == self.api.CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
            return True
        return bool(
            checked(result, "ask about a stream") != self.api.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE
        )

    def load(self, cubin: bytes, entry: str, dynamic_bytes: int) -> Any:
        """A kernel's function. It is never unloaded, because a CUDA graph may hold it."""
        if (cubin, entry) not in self._functions:
            with self.beside_capture():
                module = checked(self.api.cuModuleLoadData(cubin), "load a kernel")
                function = checked(self.api.cuModuleGetFunction(module, entry.encode()), "find a kernel")
                if dynamic_bytes:
                    limit = self.api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                    checked(self.api.cuFuncSetAttribute(function, limit, dynamic_bytes), "reserve shared memory")
            self._functions[cubin, entry] = function
        return self._functions[cubin, entry]
