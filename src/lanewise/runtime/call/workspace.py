"""Where one call of an op that takes several kernels keeps its arrays, and launches them. See `routines.py`."""

from __future__ import annotations

import ctypes
import functools
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise import lang as lw
from lanewise.backends import layout
from lanewise.backends.interface import HOST, Backend, Device, Traits, View
from lanewise.errors import ArgumentError
from lanewise.ir import DType
from lanewise.ir.types import i32, i64
from lanewise.lang.captures import Captures
from lanewise.runtime import backends, staging
from lanewise.runtime.arrays import NUMPY, declare_library, geometry
from lanewise.runtime.arrays.host import Converted, host_empty, view_of_numpy
from lanewise.runtime.arrays.library import Library
from lanewise.runtime.arrays.own import OWN, Array, Own
from lanewise.runtime.kernels.copying import copy_elements
from lanewise.runtime.kernels.kernel import Kernel, library_kernel
from lanewise.runtime.kernels.specialization import Launched, require_writable


class _Current(threading.local):
    work: Workspace


current = _Current()
"""`current.work` is the workspace of the call that this thread is in."""


@dataclass(eq=False, slots=True)
class Block:
    """An argument or an allocation. It is the owner of every view of it in a workspace."""

    whole: View
    array: Any = None
    """The allocation, as its library made it."""
    number: int = -1
    """Its place among the call's arguments and then its allocations. Other memory has none."""


class WorkArray(Array):
    """An array of a workspace. Indexing, `.T`, `.reshape`, `.contiguous()` and `.numpy()` work as on `lw.Array`."""

    @property
    def strides(self) -> tuple[int, ...]:
        return self._view.strides

    @property
    def is_dense(self) -> bool:
        return geometry.is_dense(self._view)

    @property
    def misalignment(self) -> int:
        """How many bytes past a multiple of 16 it starts."""
        return self._view.address % 16

    def reinterpreted(self, dtype: DType) -> WorkArray:
        """The same bytes as another type. If its size differs, the array must be dense, 1-D and aligned for it."""
        view = self._view
        if dtype.itemsize == view.dtype.itemsize:
            return WorkArray(replace(view, dtype=dtype))
        assert self.ndim == 1 and self.is_dense and not view.address % dtype.itemsize
        return WorkArray(
            replace(view, dtype=dtype, shape=(self.size * view.dtype.itemsize // dtype.itemsize,), strides=(1,))
        )

    def broadcast_to(self, shape: Sequence[int]) -> WorkArray:
        """A view in a shape that it is known to broadcast to."""
        own = [0 if extent == 1 else stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        return WorkArray(replace(self._view, shape=tuple(shape), strides=(*[0] * (len(shape) - self.ndim), *own)))

    def copy(self) -> WorkArray:
        result = current.work.empty(self.shape, self.dtype)
        current.work.copy(self, result)
        return result

    def numpy(self) -> NDArray[Any]:
        return current.work.read(self)


class _Parts(Own):
    precedence = 9

    def stream(self, device: Device) -> int:
        return current.work.stream


declare_library(WorkArray, _Parts())
_copy = library_kernel(copy_elements)


@library_kernel
def _fill(array: lw.Value, value: lw.Value) -> None:
    array.flat[lw.global_id()] = value


def work_array(view: View, array: Any = None, number: int = -1) -> WorkArray:
    return WorkArray(
        View(view.address, view.dtype, view.shape, view.strides, view.device, True, Block(view, array, number))
    )


def _as_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    return (shape,) if isinstance(shape, int) else tuple(shape)


def _is_clear(device: Device, size: int, address: int, stream: int) -> bool:
    if device == HOST:
        return not any(ctypes.string_at(address, size))
    owner, host = backends.owner_of(device), ctypes.create_string_buffer(size)
    if owner.is_capturing(stream, device):
        return False
    owner.download(ctypes.addressof(host), address, size, device, stream)
    return not any(host.raw)


class Recording:
    """What a call did, for as long as another call like it would do the same. It keeps no array alive."""

    def __init__(self) -> None:
        self.allocations: list[tuple[tuple[int, ...], DType]] = []
        self.steps: list[tuple[Launched | Callable[[int, int], bool], list[tuple[int, int] | int]]] = []
        """Launches, and tests of an address and a stream. A value is a block's number and an offset, or some bits."""
        self.captures: dict[int, Captures] = {}


class Workspace:
    """The device, stream and memory of one call. Its kernels run in the order of their launches."""

    infers_shapes = False
    """Whether the call is being traced, so that nothing runs and only the shapes of its results matter."""

    def __init__(self, name: str, backend: Backend, library: Library, device: Device, traits: Traits) -> None:
        self.name, self.backend, self.traits = name, backend, traits
        self.is_staged = backend.memory != device.kind
        self.library = OWN if self.is_staged else library
        self.device = backends.owner_of(Device(backend.memory)).current_device() if self.is_staged else device
        self.stream = self.library.stream(self.device)
        self.recording: Recording | None = None
        self.is_repeatable = True
        """Whether what the call did followed from its arguments' shapes, and not from their contents."""
        self.arguments: list[View] = []
        self.outs: list[WorkArray] = []
        """The arrays of `out`, if all can be written in place, until `results` hands them out."""
        self.updated: list[WorkArray] = []
        self.lists: set[str] = set()
        """The parameters whose arrays were made from lists."""

    @property
    def long(self) -> DType:
        """The type of positions and counts: i64, or i32 on a target without it."""
        return i64 if self.traits.has_int64 else i32

    def empty(self, shape: int | Sequence[int], dtype: DType) -> WorkArray:
        """Dense scratch memory. It is freed with its last view."""
        shape, number = _as_shape(shape), -1
        array = self.library.empty(shape, layout.dense_strides(shape), dtype, self.device)
        if self.recording is not None:
            number = len(self.arguments) + len(self.recording.allocations)
            self.recording.allocations.append((shape, dtype))
        return work_array(self.library.view(array, "scratch"), array, number)

    def zeros(self, shape: int | Sequence[int], dtype: DType) -> WorkArray:
        return self.fill(self.empty(shape, dtype), 0)

    def result(self, shape: int | Sequence[int], dtype: DType) -> WorkArray:
        return self.results((shape, dtype))[0]

    def results(self, *kinds: tuple[int | Sequence[int], DType]) -> list[WorkArray]:
        """Dense memory for each of the call's results: the caller's `out` where that is safe, and otherwise `empty`.

        Since a refused call writes nothing, check the data before writing these. Where that cannot be, return an
        `empty` array, which is copied only if there is an `out`.
        """
        outs, self.outs = self.outs, []
        if [(out.shape, out.dtype) for out in outs] == [(_as_shape(shape), dtype) for shape, dtype in kinds]:
            return outs
        return [self.empty(*kind) for kind in kinds]

    def update(self, name: str, argument: WorkArray) -> None:
        """Check that an argument can be written in place, and see that the caller gets what is written."""
        if name in self.lists:
            raise ArgumentError(f"`{name}` is written, but it is a list.", "pass an array.")
        if not self.infers_shapes:
            require_writable(self.arguments[argument._view.owner.number], name)
        self.updated.append(argument)

    def apart(self, source: WorkArray, target: WorkArray) -> WorkArray:
        """`source`, or a copy of it if writing `target` might change it."""
        return source.copy() if layout.may_overlap(source._view, target._view) else source

    def launch(self, kernel: Kernel, /, *args: Any, **options: Any) -> None:
        """`kernel(*args, **options)`, on arrays of this workspace."""
        if self.recording is None:
            kernel(*args, **options, backend=self.backend.name)
            return
        specialization, arguments, grid = kernel._prepare(*args, **options)
        blocks = [value.owner for value in arguments.values if isinstance(value, View)]
        if not all(isinstance(block, Block) and block.number >= 0 for block in blocks):
            self._depart()
            specialization.launch(arguments, grid, self.backend.name)
        elif launched := specialization.run(arguments.values, grid, self.backend, self.device, self.stream):
            words = [
                (v.owner.number, v.address - v.owner.whole.address) if isinstance(v, View) else v
                for v in arguments.values
            ]
            self.recording.steps.append((launched, words))
            self.recording.captures[id(specialization)] = specialization.captures
        elif 0 not in grid:
            self.recording = None

    def fill(self, array: WorkArray, value: float) -> WorkArray:
        self.launch(_fill, array, array.dtype(value), grid=array.size)
        return array

    def copy(self, source: WorkArray, target: WorkArray) -> None:
        """Copy as many elements as `target` has, in row-major order, converting as a store does."""
        self.launch(_copy, source, target, grid=target.size)

    def read(self, array: WorkArray) -> NDArray[Any]:
        """An array on the host, once the kernels so far have run. Do not write to it."""
        self._depart()
        view = array._view
        if view.device == HOST:
            return view.to_numpy().view(view.dtype.numpy)
        owner = backends.owner_of(self.device)
        if owner.is_capturing(self.stream, self.device):
            raise ArgumentError(
                f"`{self.name}` waits for a result from the device, which a graph capture cannot.",
                "call it outside the capture.",
            )
        host = host_empty(view.shape, view.dtype.numpy)
        staging.download(view, view_of_numpy(host, "result"), owner, self.stream)
        return host

    def is_clear(self, flags: WorkArray) -> bool:
        """Whether dense scratch memory is all zeros, as after a check that found no fault.

        Unlike `read`, it lets a call be replayed and traced. A replay that finds a flag set starts the call afresh.
        """
        recording, was_repeatable, view = self.recording, self.is_repeatable, flags._view
        if self.read(flags).any():
            return False
        self.recording, self.is_repeatable = recording, was_repeatable
        if recording is not None:
            test = functools.partial(_is_clear, self.device, flags.size * view.dtype.itemsize)
            recording.steps.append((test, [(view.owner.number, view.address - view.owner.whole.address)]))
        return True

    def upload(self, host: NDArray[Any]) -> WorkArray:
        """Host data that kernels only read. A `lw.Array` that is kept on `device` needs none: launch with it."""
        self._depart()
        view = NUMPY.view(np.asarray(host, order="C"), "table")
        if self.device == HOST:
            return work_array(view)
        placed = self.empty(view.shape, view.dtype)
        if size := math.prod(view.shape) * view.dtype.itemsize:
            backends.owner_of(self.device).upload(placed._view.address, view.address, size, self.device, self.stream)
        return placed

    def can_write_directly(self, out: View, inputs: Sequence[View]) -> bool:
        is_addressable = not self.is_staged and not isinstance(out.owner, Converted) and geometry.is_dense(out)
        return is_addressable and not any(layout.may_overlap(out, each) for each in inputs)

    def _depart(self) -> None:
        self.recording, self.is_repeatable = None, False


class ShapeInference(Workspace):
    """A workspace in which nothing runs and arrays have no memory. It finds the shapes of a call's results."""

    infers_shapes = True

    def empty(self, shape: int | Sequence[int], dtype: DType) -> WorkArray:
        shape = _as_shape(shape)
        return work_array(View(0, dtype, shape, layout.dense_strides(shape), HOST, True, None))

    def apart(self, source: WorkArray, target: WorkArray) -> WorkArray:
        return source

    def launch(self, kernel: Kernel, /, *args: Any, **options: Any) -> None:
        pass

    def read(self, array: WorkArray) -> NDArray[Any]:
        raise ArgumentError(
            f"What `{self.name}` gives depends on its arguments' contents, so it cannot take a traced array.",
            "call it outside the fused function, and pass its result in.",
        )

    def is_clear(self, flags: WorkArray) -> bool:
        return True
