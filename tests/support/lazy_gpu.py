"""A CUDA driver on host memory whose streams run nothing until they must, so that a missing wait shows."""

import ctypes
import functools
import types
from collections import defaultdict
from dataclasses import replace

import numpy as np

from lanewise.backends.cuda.backend import CudaBackend
from lanewise.backends.interface import HOST, View
from lanewise.runtime import backends

POISON = 0xAB
CAPACITY = 1 << 27


def _bytes_at(address, size):
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


def _named(handle):
    assert handle, "stream 0 was passed to the bindings"
    return 0 if handle == 1 else handle


class LazyDriver:
    """Stands in for `cuda.bindings.driver`, whose types it uses.

    It refuses stream 0, which the environment can make each thread's own.
    """

    def __init__(self, bindings, version=13000, architectures=(90, 90)):
        self._bindings, self.ok = bindings, bindings.CUresult.CUDA_SUCCESS
        self.queues, self.done = defaultdict(list), defaultdict(int)
        self.blocks, self.live, self.capturing = {}, {}, set()
        self.trims, self._architectures = 0, architectures
        for name in ("Init", "CtxPushCurrent", "CtxPopCurrent", "EventDestroy", "MemPoolSetAttribute"):
            setattr(self, f"cu{name}", lambda *args: (self.ok,))
        answers = {"DriverGetVersion": version, "DeviceGetCount": len(architectures), "DeviceGetName": b"lazy"}
        answers |= {"DeviceTotalMem": CAPACITY, "DevicePrimaryCtxRetain": 1}
        answers |= {"CtxGetCurrent": 0, "MemPoolCreate": 1, "PointerGetAttribute": 0}
        for name, answer in (answers | {"ThreadExchangeStreamCaptureMode": 0}).items():
            setattr(self, f"cu{name}", lambda *args, answer=answer: (self.ok, answer))

    def __getattr__(self, name):
        return getattr(self._bindings, name)

    def cuDeviceGet(self, ordinal):
        return self.ok, ordinal

    def cuDeviceGetAttribute(self, attribute, ordinal):
        major, minor = divmod(self._architectures[ordinal], 10)
        return self.ok, {"MAJOR": major, "MINOR": minor}.get(attribute.name.rpartition("_")[2], 1)

    def queue(self, stream, work):
        self.queues[0 if stream == 1 else stream].append(work)
        return (self.ok,)

    def _mark(self, stream):
        return _named(stream), len(self.queues[_named(stream)])

    def _run_to(self, stream, count):
        while self.done[stream] < count:
            self.done[stream] += 1
            self.queues[stream][self.done[stream] - 1]()

    def cuStreamSynchronize(self, stream):
        self._run_to(*self._mark(stream))
        return (self.ok,)

    def cuCtxSynchronize(self):
        for stream in sorted(self.queues):
            self._run_to(stream, len(self.queues[stream]))
        return (self.ok,)

    def cuStreamIsCapturing(self, stream):
        return self.ok, self.CUstreamCaptureStatus(int(_named(stream) in self.capturing))

    def cuEventCreate(self, flags):
        return self.ok, []

    def cuEventRecord(self, event, stream):
        event[:] = self._mark(stream)
        return (self.ok,)

    def cuStreamWaitEvent(self, stream, event, flags):
        assert _named(stream) not in self.capturing and event[0] not in self.capturing
        return self.queue(_named(stream), functools.partial(self._run_to, *event))

    def cuMemAllocFromPoolAsync(self, size, pool, stream):
        _named(stream)
        if sum(self.live.values()) + size > CAPACITY:
            return self.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None
        block = np.full(size + 256, POISON, np.uint8)
        address = -(-block.ctypes.data // 256) * 256
        self.blocks[address], self.live[address] = block, size
        return self.ok, address

    def cuMemFreeAsync(self, address, stream):
        return self.cuMemsetD8Async(address, POISON, self.live.pop(address), stream)

    def cuMemPoolTrimTo(self, pool, size):
        self.trims += 1
        return (self.ok,)

    def cuMemsetD8Async(self, address, value, size, stream):
        return self.queue(_named(stream), lambda: _bytes_at(address, size).fill(value))

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        return self.queue(_named(stream), lambda: ctypes.memmove(target, source, size))

    cuMemcpyDtoHAsync = cuMemcpyHtoDAsync


class LazyBackend(CudaBackend):
    """The real backend, but that its kernels are the interpreter's."""

    full_launches = 0

    def traits(self, device):
        return backends.get("reference").traits(HOST)

    def compile(self, program, facts, device):
        executable = backends.get("reference").compile(program, facts, HOST)

        def queue(arguments, grid, stream):
            bare = [replace(each, owner=None, writable=True) if isinstance(each, View) else each for each in arguments]
            self._api.queue(stream, lambda: executable.launch(bare, grid, 0))

        def launch(arguments, grid, stream):
            self.full_launches += 1
            queue(arguments, grid, stream)

        def write_launch(script, arguments, grid, words, stream):
            def moved(old, word):
                return replace(old, address=word) if isinstance(old, View) else word

            again = script.bind(lambda words, stream: queue(list(map(moved, arguments, words)), grid, stream))
            script.add(f"{again}([{', '.join(words)}], {stream})")

        return types.SimpleNamespace(launch=launch, write_launch=write_launch)


class FakeCuPy:
    """As much of CuPy as Lanewise uses. `stream` is the current one, and `room` the bytes that are left."""

    __version__ = "14.0.0"

    def __init__(self):
        self.stream, self.room = 0, CAPACITY
        module = self

        class ndarray:
            def __init__(self, shape, dtype, host=None):
                self.host = np.full(shape, 77, dtype) if host is None else host
                if self.host.nbytes > module.room:
                    raise MemoryError
                self.shape, self.dtype, self.strides = self.host.shape, self.host.dtype, self.host.strides
                self.data = types.SimpleNamespace(ptr=self.host.ctypes.data, device_id=0)

            def transpose(self, axes):
                return ndarray(None, None, self.host.transpose(axes))

        self.ndarray = ndarray
        self.cuda = types.SimpleNamespace(
            runtime=types.SimpleNamespace(getDevice=lambda: 0),
            memory=types.SimpleNamespace(OutOfMemoryError=MemoryError),
            get_current_stream=lambda device: types.SimpleNamespace(ptr=self.stream),
        )

    def asarray(self, host):
        return self.ndarray(None, None, host)
