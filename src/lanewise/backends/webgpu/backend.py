"""What the runtime sees of WebGPU. There is one device, and its one queue stands for every stream."""

from __future__ import annotations

from lanewise.analysis.facts import ALIGNMENT, SMALL_LIMIT, Facts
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

_UNITS = 32
"""WebGPU does not say."""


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
            "i64": target.int64,
            "f64": target.float64,
            "64-bit atomics": target.atomics64,
            "subgroups of 32": target.subgroups,
            "fma": target.fused_fma,
            "subnormals": target.subnormals,
            "f16 rounding": target.exact_halves,
        }
        return [
            f"webgpu:0: {self._description}, workgroups of {target.workgroup_size} with "
            f"{target.shared_bytes // 1024} KiB, {self.queue.limits['max-storage-buffer-binding-size'] >> 20:,} MiB "
            f"a binding, has {', '.join(name for name, present in features.items() if present) or 'no extras'}"
        ]

    def traits(self, device: Device) -> Traits:
        target = self.target
        return Traits(
            serial_workgroups=False,
            vector_bytes=ALIGNMENT,
            units=_UNITS,
            # Without subgroups, a word for each invocation stands in for them.
            shared_bytes=target.shared_bytes - (0 if target.subgroups else 4 * target.workgroup_size),
            shared_item_bytes=4,
            largest_workgroup=target.workgroup_size,
            has_subgroups=target.subgroups,
            has_int64=target.int64,
            has_float64=target.float64,
            has_fma=target.fused_fma,
            has_subnormals=target.subnormals,
            index_bits=32,
        )

    def compile(self, program: Validated, facts: Facts, device: Device) -> WebGpuExecutable:
        if not facts.small:
            raise BackendError(
                f"{program.program.name} has a grid or an array that reaches {SMALL_LIMIT:,} elements, and `index` is "
                "32 bits on WebGPU.",
                "work on smaller slices.",
            )
        return WebGpuExecutable(lower(program, facts, self.target), facts, self.target, self.queue, self._memory)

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

    def trim(self, device: Device) -> None:
        self._memory.trim()

    def clear(self, target: int, size: int, device: Device, stream: int) -> None:
        self._memory.clear(target, size)

    def upload(self, target: int, source: int, size: int, device: Device, stream: int) -> None:
        self._memory.upload(target, source, size)

    def download(self, target: int, source: int, size: int, device: Device, stream: int) -> None:
        self._memory.download(target, source, size)
