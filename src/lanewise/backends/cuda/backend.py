"""What the runtime sees of CUDA."""

from __future__ import annotations

import functools
from collections.abc import Callable

from lanewise import options
from lanewise.analysis.facts import ALIGNMENT, Facts
from lanewise.backends.argument_block import ArgumentBlock
from lanewise.backends.cuda import nvrtc
from lanewise.backends.cuda.driver import Driver, Gpu, checked, handle
from lanewise.backends.cuda.fault_record import FaultRecord
from lanewise.backends.cuda.kernel_interface import LAUNCH_WORDS, REPORT_WORDS
from lanewise.backends.cuda.launch import MAX_WORDS, CudaExecutable, PrintingExecutable
from lanewise.backends.cuda.machine_code import machine_code
from lanewise.backends.cuda.pool import CudaAllocation, Pool
from lanewise.backends.cuda.stopwatch import CudaStopwatch
from lanewise.backends.cuda.target import Target
from lanewise.backends.interface import Device, Traits
from lanewise.errors import ArgumentError, BackendError
from lanewise.ir import Program
from lanewise.ir.prints import prints_of
from lanewise.validate import Validated


@functools.cache
def traits_for(units: int, target: Target) -> Traits:
    """Of a GPU that need not be here."""
    return Traits(
        serial_workgroups=False,
        vector_bytes=ALIGNMENT,
        units=units,
        shared_bytes=target.shared_bytes,
        has_accurate_approx_exp2=True,
        finds_alignment=True,
        has_tensor_cores=target.has_tensor_cores,
        has_warpgroups=target.is_hopper,
    )


def _target(gpu: Gpu) -> Target:
    if (named := options.gpu_target()) in (None, gpu.architecture):
        return Target(gpu.architecture, gpu.shared_bytes)
    target = Target.of(named or 0)
    if target.is_hopper or target.has_tensor_cores > Target.of(gpu.architecture).has_tensor_cores:
        raise BackendError(f"LANEWISE_GPU is sm_{named}, whose code {gpu.name} cannot run.", "unset it.")
    return target._replace(shared_bytes=min(target.shared_bytes, gpu.shared_bytes))


def require_few_parameters(program: Program) -> None:
    if (words := LAUNCH_WORDS + REPORT_WORDS + ArgumentBlock(program).words) > MAX_WORDS:
        raise BackendError(
            f"{program.name} has {words:,} scalars, addresses, extents and strides. CUDA takes {MAX_WORDS:,}.",
            "pass fewer arrays, or arrays with fewer axes.",
        )


class CudaBackend:
    name = "cuda"
    memory = "cuda"

    def __init__(self) -> None:
        self._driver = Driver()
        self._api = self._driver.api
        self._pools: dict[int, Pool] = {}
        self._records: dict[int, FaultRecord] = {}
        if (major := nvrtc.version()[0]) > self._driver.major:
            raise BackendError(
                f"The NVIDIA driver is for CUDA {self._driver.major}, and cannot load the code of NVRTC {major}.",
                f"update the driver, or {nvrtc.CUDA_12_FIX}",
            )
        # A backend that can compile for none of its GPUs is not usable.
        present = [self._driver.gpu(ordinal).architecture for ordinal in range(self._driver.count)]
        nvrtc.require_support(max(set(present).intersection(nvrtc.architectures()) or present, default=0))

    def describe(self) -> list[str]:
        gpus = map(self._driver.gpu, range(self._driver.count))
        return [
            f"cuda:{ordinal}: {gpu.name}, sm_{gpu.architecture}, {gpu.units} multiprocessors, "
            f"{gpu.memory_bytes / 2**30:.0f} GiB"
            for ordinal, gpu in enumerate(gpus)
        ]

    def traits(self, device: Device) -> Traits:
        gpu = self._driver.gpu(device.ordinal)
        return traits_for(gpu.units, _target(gpu))

    def compiles_for(self, device: Device) -> tuple[int, Target, int]:
        """The GPU's architecture, the target whose code it is given, and its number of multiprocessors."""
        gpu = self._driver.gpu(device.ordinal)
        return gpu.architecture, _target(gpu), gpu.units

    def compile(self, program: Validated, facts: Facts, device: Device) -> CudaExecutable:
        gpu = self._driver.gpu(device.ordinal)
        require_few_parameters(program.program)
        source, cubin = machine_code(program, facts, gpu.architecture, _target(gpu))
        faults = self._records.get(gpu.ordinal) or self._records.setdefault(gpu.ordinal, FaultRecord(gpu))
        if prints := prints_of(program.program):
            faults.open_log()
        kind = PrintingExecutable if prints else CudaExecutable
        return kind(gpu, gpu.load(cubin, source.entry, source.dynamic_bytes), source, program.program, faults)

    def _collect_error(self, device: Device, stream: int) -> None:
        if faults := self._records.get(device.ordinal):
            faults.collect(stream)

    def stopwatch(self, device: Device, stream: int) -> CudaStopwatch | None:
        gpu = self._driver.gpu(device.ordinal)
        if self.is_capturing(stream, device):
            return None
        return CudaStopwatch(gpu, stream, lambda size: self.allocate(size, device, stream))

    def current_device(self) -> Device:
        self._driver.refuse_fork()
        if not int(checked(self._api.cuCtxGetCurrent(), "find the current GPU")):
            return Device("cuda")
        return Device("cuda", int(checked(self._api.cuCtxGetDevice(), "find the current GPU")))

    def device_of(self, address: int) -> Device:
        """The GPU that holds an address. An empty array's address of 0 counts as the current GPU's."""
        current = self.current_device()
        if not address:
            return current
        attribute = self._api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        result = self._api.cuPointerGetAttribute(attribute, address)
        if result[0] == self._api.CUresult.CUDA_ERROR_INVALID_VALUE:
            raise ArgumentError(
                f"An array says that it is in GPU memory, but CUDA does not know its address {address:#x}.",
                "pass an array whose memory is on a GPU and has not been freed.",
            )
        return Device("cuda", int(checked(result, "find an array's GPU")))

    def wait_for(self, stream: int, other_stream: int, device: Device) -> None:
        """Make work queued on `stream` from now on wait for what is already queued on `other_stream`."""
        if stream == other_stream:
            return
        api, action = self._api, "order two streams"
        with self._driver.gpu(device.ordinal).current():
            event = checked(api.cuEventCreate(int(api.CUevent_flags.CU_EVENT_DISABLE_TIMING)), action)
            try:
                checked(api.cuEventRecord(event, handle(other_stream)), action)
                checked(api.cuStreamWaitEvent(handle(stream), event, 0), action)
            finally:
                checked(api.cuEventDestroy(event), action)

    def is_capturing(self, stream: int, device: Device) -> bool:
        gpu = self._driver.gpu(device.ordinal)
        with gpu.current():
            return gpu.is_capturing(stream)

    def finish(self, stream: int, device: Device) -> None:
        gpu = self._driver.gpu(device.ordinal)
        with gpu.beside_capture():
            if not gpu.is_capturing(stream):
                checked(self._api.cuStreamSynchronize(handle(stream)), "finish the queued work")
        self._collect_error(device, stream)

    def synchronize(self, device: Device) -> None:
        self._pool(device).synchronize()
        self._collect_error(device, 0)

    def _pool(self, device: Device) -> Pool:
        ordinal = device.ordinal
        return self._pools.get(ordinal) or self._pools.setdefault(ordinal, Pool(self._driver.gpu(ordinal)))

    def allocate(self, size: int, device: Device, stream: int) -> CudaAllocation:
        self._collect_error(device, stream)
        return self._pool(device).allocate(size, stream)

    def allocator(self, size: int, device: Device) -> Callable[[], CudaAllocation]:
        return self._pool(device).allocator(size)

    def trim(self, device: Device) -> None:
        self._pool(device).trim()

    def clear(self, target: int, size: int, device: Device, stream: int) -> None:
        with self._driver.gpu(device.ordinal).current():
            checked(self._api.cuMemsetD8Async(target, 0, size, handle(stream)), "clear memory")

    def upload(self, target: int, source: int, size: int, device: Device, stream: int) -> None:
        with self._driver.gpu(device.ordinal).current():
            checked(self._api.cuMemcpyHtoDAsync(target, source, size, handle(stream)), "copy to the GPU")
            # From pinned memory, the copy would otherwise still be reading.
            checked(self._api.cuStreamSynchronize(handle(stream)), "finish a copy to the GPU")

    def download(self, target: int, source: int, size: int, device: Device, stream: int) -> None:
        with self._driver.gpu(device.ordinal).current():
            checked(self._api.cuMemcpyDtoHAsync(target, source, size, handle(stream)), "copy from the GPU")
            checked(self._api.cuStreamSynchronize(handle(stream)), "finish the queued work")
        self._collect_error(device, stream)
