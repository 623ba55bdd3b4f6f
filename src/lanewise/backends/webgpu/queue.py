"""The device's one queue. Work gathers in a batch, which is submitted when it is long or a result is wanted."""

from __future__ import annotations

import atexit
import importlib
import os
import sys
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from lanewise.backends.faults import UNCOLLECTED, decode
from lanewise.backends.interface import Grid
from lanewise.backends.webgpu import status, watchdog
from lanewise.backends.webgpu.shader_interface import ENTRY
from lanewise.backends.webgpu.target import STANDARD
from lanewise.errors import BackendError, Error, InternalError
from lanewise.ir import Program
from lanewise.ir.sizes import round_up

Window = tuple[Any, int, int]
"""A buffer, and the offset and size of the part that is bound."""

_LONGEST_BATCH = 64
_BATCH_WORKGROUPS = 1 << 17
"""So much work should not wait for more."""
_PARAMETER_BYTES = 2 * STANDARD.parameter_bytes
_PARAMETER_ALIGNMENT = 256
_LARGE_WRITE = 1 << 20
_REMEMBERED_GROUPS = 4096


class Culprit(NamedTuple):
    """A kernel that may fail, and the number by which it names itself."""

    number: int
    program: Program


class Pipeline(NamedTuple):
    handle: Any
    layout: Any
    parameter_bytes: int
    watched: str | None
    """The kernel's name, if it may set the watchdog's word."""
    culprit: Culprit | None


class Queue:
    def __init__(self, device: Any) -> None:
        self.lock = threading.RLock()
        self.limits: dict[str, int] = device.limits
        self._device, self._process = device, os.getpid()
        wgpu = importlib.import_module("wgpu")
        self._errors, self._invalid = (wgpu.GPUError, RuntimeError), wgpu.GPUValidationError
        self._failure: str | None = None
        self._encoder: Any = None
        self._pass: Any = None
        self._parameters = bytearray()
        self._dispatches = self._workgroups = 0
        self._groups: dict[tuple[Any, tuple[Window, ...]], Any] = {}
        self._uniforms = self.create_buffer(_PARAMETER_BYTES, "UNIFORM|COPY_DST")
        self._status = self.create_buffer(status.BYTES, "STORAGE|COPY_SRC|COPY_DST")
        self._suspects: set[str] = set()
        self._culprits: dict[int, Program] = {}
        atexit.register(_print_uncollected, weakref.ref(self))

    def require_usable(self) -> None:
        if os.getpid() != self._process:
            raise BackendError(
                "WebGPU was opened before this process was forked, and a device does not survive a fork.",
                'start processes with the "spawn" method, or fork before the first use of WebGPU.',
            )
        if self._failure:
            raise BackendError(self._failure, "restart the process. The device's arrays are lost.")

    @contextmanager
    def _working(self, action: str) -> Iterator[None]:
        """A failure here loses queued work, so every later use fails too, and no stale memory passes for a result."""
        self.require_usable()
        with self.lock:
            try:
                yield
            except self._errors as error:
                self._fail(action, error)

    def _fail(self, action: str, error: Exception) -> None:
        if not isinstance(error, BackendError):
            self._failure = f"WebGPU failed to {action}: {' '.join(str(error).split())}"
            self.require_usable()
        raise error

    def create_buffer(self, size: int, usage: str) -> Any:
        self.require_usable()
        try:
            return self._device.create_buffer(size=size, usage=usage)
        except self._errors as error:
            raise BackendError(
                f"WebGPU failed to allocate {size:,} bytes: {' '.join(str(error).split())}",
                "free some arrays, or work on smaller pieces.",
            ) from None

    def destroy_buffers(self, buffers: Sequence[Any]) -> None:
        with self._working("free memory"):
            self.flush()
            self._groups.clear()
            for buffer in buffers:
                buffer.destroy()

    def compile(
        self,
        name: str,
        text: str,
        parameter_bytes: int,
        writable: Sequence[bool],
        watched: bool = False,
        culprit: Culprit | None = None,
    ) -> Pipeline:
        self.require_usable()
        device = self._device
        kinds: list[dict[str, Any]] = [{"type": "uniform", "has_dynamic_offset": True}]
        kinds += (
            {"type": "storage" if each else "read-only-storage"}
            for each in [*writable, *[True] * bool(watched or culprit)]
        )
        try:
            try:
                module = device.create_shader_module(code=text)
            except self._invalid as error:
                raise InternalError(f"wgpu refused the WGSL for {name}: {error}") from None
            entries = [{"binding": k, "visibility": "COMPUTE", "buffer": kind} for k, kind in enumerate(kinds)]
            layout = device.create_bind_group_layout(entries=entries)
            handle = device.create_compute_pipeline(
                layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
                compute={"module": module, "entry_point": ENTRY},
            )
        except InternalError:
            raise
        except self._errors as error:
            raise BackendError(
                f"The WebGPU driver could not compile {name}: {' '.join(str(error).split())}",
                "update the driver, or use another backend.",
            ) from None
        return Pipeline(handle, layout, round_up(parameter_bytes, 16), name if watched else None, culprit)

    def dispatch(self, pipeline: Pipeline, windows: tuple[Window, ...], parameters: bytes, workgroups: Grid) -> None:
        self.require_usable()
        with self.lock:
            try:
                if len(self._parameters) + pipeline.parameter_bytes > _PARAMETER_BYTES:
                    self.flush()
                group = self._groups.get((pipeline.layout, windows)) or self._bind(pipeline, windows)
                if self._pass is None:
                    self._pass = self._encoding().begin_compute_pass()
                offset = len(self._parameters)
                self._parameters += parameters + bytes(-len(parameters) % _PARAMETER_ALIGNMENT)
                self._pass.set_pipeline(pipeline.handle)
                self._pass.set_bind_group(0, group, (offset,))
                self._pass.dispatch_workgroups(*workgroups)
            except self._errors as error:
                self._fail("launch a kernel", error)
            if pipeline.watched is not None:
                self._suspects.add(pipeline.watched)
            if pipeline.culprit is not None:
                self._culprits[pipeline.culprit.number] = pipeline.culprit.program
            self._dispatches += 1
            self._workgroups += workgroups[0] * workgroups[1] * workgroups[2]
            if self._dispatches >= _LONGEST_BATCH or self._workgroups >= _BATCH_WORKGROUPS:
                self.flush()

    def _bind(self, pipeline: Pipeline, windows: tuple[Window, ...]) -> Any:
        if len(self._groups) >= _REMEMBERED_GROUPS:
            self._groups.clear()
        last = [] if pipeline.watched is None and pipeline.culprit is None else [(self._status, 0, status.BYTES)]
        entries = [
            {"binding": k, "resource": {"buffer": buffer, "offset": offset, "size": size}}
            for k, (buffer, offset, size) in enumerate([(self._uniforms, 0, pipeline.parameter_bytes), *windows, *last])
        ]
        group = self._device.create_bind_group(layout=pipeline.layout, entries=entries)
        self._groups[pipeline.layout, windows] = group
        return group

    def _encoding(self) -> Any:
        """The batch's encoder, outside any pass."""
        if self._pass is not None:
            self._pass.end()
            self._pass = None
        self._encoder = self._encoder or self._device.create_command_encoder()
        return self._encoder

    def flush(self) -> None:
        with self._working("run the queued work"):
            if self._encoder is None:
                return
            commands, self._encoder = self._encoding().finish(), None
            if self._parameters:  # The queue orders this write after the last batch, so one buffer serves all.
                self._device.queue.write_buffer(self._uniforms, 0, bytes(self._parameters))
            self._parameters.clear()
            self._dispatches = self._workgroups = 0
            self._device.queue.submit([commands])

    def finish(self) -> None:
        """Wait for all the work."""
        with self._working("finish the queued work"):
            self.flush()
            self._device.queue.on_submitted_work_done_sync()
            self._check_status()

    def _check_status(self) -> None:
        suspects, culprits, self._suspects, self._culprits = self._suspects, self._culprits, set(), {}
        if not (suspects or culprits) or not any(self.read(self._status, 0, status.HEADER_BYTES)):
            return
        data = memoryview(self.read(self._status, 0, status.BYTES)).cast("B")
        self.clear(self._status, 0, status.HEADER_BYTES)
        if data.cast("I")[0]:  # A loop that was cut short may well have led to a bad index.
            raise watchdog.error(suspects)
        kernel, *report = data[status.HEADER_BYTES :].cast("q")
        raise decode(culprits[kernel], report)

    def clear(self, buffer: Any, offset: int, size: int) -> None:
        with self._working("clear memory"):
            self._encoding().clear_buffer(buffer, offset, size)

    def copy(self, target: Any, target_offset: int, source: Any, source_offset: int, size: int) -> None:
        with self._working("copy memory"):
            self._encoding().copy_buffer_to_buffer(source, source_offset, target, target_offset, size)

    def write(self, buffer: Any, offset: int, data: Any) -> None:
        with self._working("copy to the device"):
            self.flush()  # A write goes ahead of whatever has not been submitted.
            self._device.queue.write_buffer(buffer, offset, data)
            if data.nbytes >= _LARGE_WRITE:  # Its staging copy lives until the next submission.
                self._device.queue.submit([])

    def read(self, buffer: Any, offset: int, size: int) -> Any:
        """The bytes, after the queued work."""
        staging = self.create_buffer(size, "MAP_READ|COPY_DST")
        with self._working("copy from the device"):
            self.copy(staging, 0, buffer, offset, size)
            self.flush()
            staging.map_sync("READ_NOSYNC")
            data = staging.read_mapped()
            staging.destroy()
            self._check_status()
        return data


def _print_uncollected(reference: weakref.ref[Queue]) -> None:
    if (queue := reference()) is None or not queue._culprits:
        return
    try:
        with suppress(BackendError):
            queue.finish()
    except Error as error:
        print(UNCOLLECTED, error, sep="\n", file=sys.stderr)
