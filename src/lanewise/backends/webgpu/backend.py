"""What the runtime sees of WebGPU. There is one device, and its one queue stands for every stream."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.analysis.facts import SMALL_LIMIT, Facts
from lanewise.backends.interface import Device, Traits
from lanewise.backends.webgpu.adapter import open_adapter
from lanewise.backends.webgpu.buffers import Memory, WebGpuAllocation
from lanewise.backends.webgpu.generate import lower
from lanewise.backends.webgpu.launch import WebGpuExecutable
from lanewise.backends.webgpu.probe import probed
from lanewise.backends.webgpu.queue import Queue
from lanewise.backends.webgpu.stopwatch import WebGpuStopwatch
from lanewise.errors import BackendError
from lanewise.validate import Validated


class WebGpuBackend:
    name = "webgpu"
    memory = "webgpu"

    def __init__(self, baseline: bool = False) -> None:
        device, self._description, claimed = open_adapter(baseline)
        self.queue = Queue(device)
        self._memory = Memory(self.queue)
        self.target = probed(claimed, self.queue, self._memory)

    def describe(self) -> list[str]:
        target = self.target
        features = {
            "i64": target.has_int64,
            "f64": target.has_float64,
            "64-bit atomics": target.has_atomics64,
            "subgroups of 32": target.has_subgroups,
            "fma": target.has_fma,
            "subnormals": target.has_subnormals,
            "f16 rounding": target.exact_halves,
        }
        return [
            f"webgpu:0: {self._description}, workgroups of {target.largest_workgroup} with "
            f"{target.shared_bytes // 1024} KiB, {self.queue.limits['max-storage-buffer-binding-size'] >> 20:,} MiB "
            f"a binding, has {', '.join(name for name, present in features.items() if present) or 'no extras'}"
        ]

    def traits(self, device: Device) -> Traits:
        return self.target.traits

    def compile(self, program: Validated, facts: Facts, device: Device) -> WebGpuExecutable:
        if not facts.small:
            raise BackendError(
                f"{program.program.name} has a grid or an array that reaches {SMALL_LIMIT:,} elements, and `index` is "
                "32 bits on WebGPU.",
                "work on smaller slices.",
            )
        return WebGpuExecutable(
            program.program, lower(program, facts, self.target), facts, self.target, self.queue, self._memory
        )

    def stopwatch(self, device: Device, stream: int) -> WebGpuStopwatch:
        return WebGpuStopwatch(self.queue, self._memory)

    def current_device(self) -> Device:
        self.queue.require_usable()
        return Device("webgpu")

    def device_of(self, address: int) -> Device:
        return self.current_device()

    def synchronize(self, device: Device) -> None:
        self.queue.finish()

    def finish(self, stream: int, device: Device) -> None:
        self.queue.finish()

    def wait_for(self, stream: int, other_stream: int, device: Device) -> None:
        """The queue is in order already."""

    def is_capturing(self, stream: int, device: Device) -> bool:
        return False

    def allocate(self, size: int, device: Device, stream: int) -> WebGpuAllocation:
        return self._memory.allocate(size)

    def allocator(self, size: int, device: Device) -> Callable[[], WebGpuAllocation]:
        return lambda: self._memory.allocate(size)

    def trim(self, device: Device) -> None:
        self._memory.trim()

    def clear(self, target: int, size: int, device: Device, stream: int) -> None:
        self._memory.clear(target, size)

    def upload(self, target: int, source: int, size: int, device: Device, stream: int) -> None:
        self._memory.upload(target, source, size)

    def download(self, target: int, source: int, size: int, device: Device, stream: int) -> None:
        self._memory.download(target, source, size)
