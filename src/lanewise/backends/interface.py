"""What the runtime asks of a backend."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from lanewise.analysis.facts import Facts
from lanewise.backends.script import Script
from lanewise.ir import DType
from lanewise.validate import Validated

Grid = tuple[int, int, int]


class Device(NamedTuple):
    """A place where arrays live."""

    kind: str
    """`cpu` for the host's memory, and otherwise the name of the backend that owns it."""
    ordinal: int = 0

    def __str__(self) -> str:
        return "cpu" if self.kind == "cpu" else f"{self.kind}:{self.ordinal}"


HOST = Device("cpu")


@dataclass(slots=True, eq=False)
class View:
    """An array argument: aligned elements in the machine's byte order."""

    address: int
    """Of the element whose indices are all 0."""
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements. They may be zero or negative."""
    device: Device
    writable: bool
    owner: Any
    """What keeps the memory alive."""

    @property
    def nbytes(self) -> int:
        """The size of its elements, without the gaps between them."""
        return math.prod(self.shape) * self.dtype.itemsize

    def to_numpy(self) -> NDArray[Any]:
        """A host view's memory, as an array of `dtype.carrier`."""
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype.carrier)
        return np.asarray(_Exported(self))


class _Exported:
    def __init__(self, view: View) -> None:
        self.owner = view.owner
        self.__array_interface__ = {
            "version": 3,
            "data": (view.address, not view.writable),
            "typestr": view.dtype.carrier.str,
            "shape": view.shape,
            "strides": tuple(stride * view.dtype.itemsize for stride in view.strides),
        }


Argument = View | int
"""What a parameter receives: an array, or the bit pattern of a scalar."""


@dataclass(frozen=True)
class Traits:
    """What a template may ask about a target, to choose its shape."""

    serial_workgroups: bool
    """Whether a workgroup runs on one core, one subgroup after another."""
    vector_bytes: int
    """How many bytes one invocation should load at once. 0 where the lanes are the vector."""
    units: int
    """How many cores or multiprocessors there are."""
    shared_bytes: int
    shared_item_bytes: int = 1
    """The least that an element of a shared array takes."""
    largest_workgroup: int = 1024
    has_int64: bool = True
    has_float64: bool = True
    has_fma: bool = True
    has_subgroups: bool = True
    """Otherwise each subgroup operation goes through shared memory, between barriers."""
    has_subnormals: bool = True
    has_accurate_approx_exp2: bool = False
    """Whether it is within 2 ULP."""
    finds_alignment: bool = False
    """Whether neighbouring accesses become one where they turn out to be aligned, and not only where that is proved."""
    has_tensor_cores: bool = False
    """Whether `tile_dot` uses them, on operands that arrive while earlier ones are multiplied."""
    has_warpgroups: bool = False
    """Whether four subgroups multiply as one, as on Hopper, straight from shared memory."""
    index_bits: int = 64
    register_bytes: int = 0
    """The size of all of a core's vector registers, where the lanes are the vector."""


class Executable(Protocol):
    def launch(self, arguments: Sequence[Argument], grid: Grid, stream: int) -> None:
        """Run exactly `grid` invocations.

        The arguments match the program's parameters and the facts that it was compiled for. No axis of the
        grid is 0, and it is whole workgroups if the program cooperates. On the host this returns when the work
        is done; on a device it only queues the work on `stream`, a raw handle where 0 is the default.
        There, a kernel's error is raised by a later launch, or by the first wait.
        """


class Repeatable(Protocol):
    """An executable whose launches are short enough for their preparation to matter."""

    def write_launch(
        self, script: Script, arguments: Sequence[Argument], grid: Grid, words: Sequence[str], stream: str
    ) -> None:
        """Write this launch again, for other words of which the same facts hold. It must keep no array alive.

        `words` has an expression for each parameter: an array's address, or a scalar's bits.
        """


class InRounds(Protocol):
    """A `Repeatable` whose launches its device can repeat on its own."""

    repeat: Callable[[Sequence[Any], int, int], bool] | None
    """From a round of launches, a count and a stream to whether they were queued. None if this one cannot be."""

    def write_in_round(
        self, script: Script, arguments: Sequence[Argument], grid: Grid, words: Sequence[str], launches: str
    ) -> None:
        """As `write_launch`, but the launch is only added to this list."""


class Backend(Protocol):
    """A backend's package has `emit(program, facts) -> str` if it has source text, and `open() -> Backend`.

    Importing the package loads no driver. `open` does, and raises `BackendError` when it cannot.
    """

    name: str
    memory: str
    """The `Device.kind` of the arrays that it runs on."""

    def describe(self) -> list[str]:
        """A line for each device."""

    def traits(self, device: Device) -> Traits: ...

    def compile(self, program: Validated, facts: Facts, device: Device) -> Executable: ...


class Allocation(Protocol):
    """Device memory, aligned to 256 bytes and freed with this object, after the work on the stream it was made for."""

    address: int

    def mark_exported(self) -> None:
        """Another library has the address, so freeing must wait for every stream."""


class DeviceBackend(Backend, Protocol):
    """A backend with memory of its own."""

    def current_device(self) -> Device: ...

    def synchronize(self, device: Device) -> None:
        """Wait for all the work queued on a device."""

    def device_of(self, address: int) -> Device: ...

    def wait_for(self, stream: int, other_stream: int, device: Device) -> None:
        """Make work queued on `stream` from now on wait for what is already queued on `other_stream`."""

    def finish(self, stream: int, device: Device) -> None:
        """Wait for the work queued on a stream."""

    def is_capturing(self, stream: int, device: Device) -> bool:
        """Whether work on a stream is being recorded for later, and not run."""

    def allocate(self, size: int, device: Device, stream: int) -> Allocation:
        """Memory for work queued on `stream` from now on. Running out is a `BackendError`."""

    def allocator(self, size: int, device: Device) -> Callable[[], Allocation]:
        """`allocate` on the default stream, for calling many times."""

    def trim(self, device: Device) -> None:
        """Give the system the memory that is kept for later allocations."""

    def clear(self, target: int, size: int, device: Device, stream: int) -> None:
        """Queue the zeroing of `size` bytes."""

    def upload(self, target: int, source: int, size: int, device: Device, stream: int) -> None:
        """Copy `size` bytes from a host address. The source may be reused once this returns."""

    def download(self, target: int, source: int, size: int, device: Device, stream: int) -> None:
        """Copy `size` bytes to a host address, after the work queued on `stream`, and wait for it."""


class Stopwatch(Protocol):
    """Times launches on one device and stream, and holds their scratch data.

    A backend that can be tuned for has `stopwatch(device, stream)`, which gives one, or None if it cannot just now.
    """

    def allocate(self, size: int) -> Allocation: ...

    def copy(self, target: int, source: int, size: int) -> None:
        """Copy within the device, in the stream's order."""

    def seconds(self, launch: Callable[[], object]) -> float:
        """How long the device takes over what `launch` queues. It waits for that."""
