"""Timing launches on a stream, with events."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack

from lanewise.backends.cuda.driver import Gpu, checked, handle
from lanewise.backends.interface import Allocation

_BALLAST_BYTES = 64 << 20
_BALLAST_FILLS = 4
_ACTION = "time a kernel"


class CudaStopwatch:
    def __init__(self, gpu: Gpu, stream: int, allocate: Callable[[int], Allocation]) -> None:
        self._gpu, self._stream, self._allocate = gpu, handle(stream), allocate
        self._ballast = allocate(_BALLAST_BYTES)

    def allocate(self, size: int) -> Allocation:
        return self._allocate(size)

    def copy(self, target: int, source: int, size: int) -> None:
        with self._gpu.current():
            checked(self._gpu.api.cuMemcpyDtoDAsync(target, source, size, self._stream), "copy an array")

    def seconds(self, launch: Callable[[], object]) -> float:
        api, stream = self._gpu.api, self._stream
        with self._gpu.beside_capture(), ExitStack() as events:
            start = checked(api.cuEventCreate(0), _ACTION)
            events.callback(api.cuEventDestroy, start)
            stop = checked(api.cuEventCreate(0), _ACTION)
            events.callback(api.cuEventDestroy, stop)
            # These empty the L2 cache. They also keep the GPU busy until the launch is queued, which hides its cost.
            for _ in range(_BALLAST_FILLS):
                checked(api.cuMemsetD8Async(self._ballast.address, 0, _BALLAST_BYTES, stream), _ACTION)
            checked(api.cuEventRecord(start, stream), _ACTION)
            launch()
            checked(api.cuEventRecord(stop, stream), _ACTION)
            checked(api.cuEventSynchronize(stop), _ACTION)
            return float(checked(api.cuEventElapsedTime(start, stop), _ACTION)) / 1000
