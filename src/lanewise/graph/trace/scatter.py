"""The scatter-add, which a graph cannot express. Gradients and `ops.scatter_add` share it."""

from __future__ import annotations

import math
from typing import Any

from lanewise import lang as lw
from lanewise.backends.interface import Device
from lanewise.backends.layout import dense_strides
from lanewise.graph.model.index_maps import Shape
from lanewise.graph.trace import primitives
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType
from lanewise.runtime.arrays.library import Library
from lanewise.runtime.call.routines import Routine
from lanewise.runtime.call.workspace import WorkArray, Workspace
from lanewise.runtime.kernels.kernel import library_kernel


@library_kernel
def _clear(array: lw.Value) -> None:
    array.flat[lw.global_id()] = array.dtype(0)


@library_kernel
def add_at(values: lw.Value, indices: lw.Value, total: lw.Value, axis: lw.comptime, first: lw.Value) -> None:
    """An invocation for each of `values` adds it at its index along `axis`, less `first`, if that is in range."""
    i = lw.global_id()
    place: lw.Value = ()
    rest = i
    for k in lw.unroll(range(values.ndim - 1, 0, -1)):
        place = (rest % values.shape[k], *place)
        rest //= values.shape[k]
    place = (rest, *place)
    # An axis of size 1 is broadcast.
    index = indices[tuple([min(place[k], indices.shape[k] - 1) for k in range(values.ndim)])]
    target = tuple(
        [lw.index(index) - first if k == axis else min(place[k], total.shape[k] - 1) for k in range(values.ndim)]
    )
    if first <= index < first + total.shape[axis]:
        lw.atomic_add(total, target, total.dtype(values[place]))


def zeros(library: Library, device: Device, shape: Shape, dtype: DType, backend: str | None = None) -> Any:
    array = library.empty(shape, dense_strides(shape), dtype, device)
    _clear(array, grid=math.prod(shape), backend=backend)
    return array


@Routine
def _scattered(work: Workspace, values: WorkArray, indices: WorkArray, axis: int, shape: Shape) -> WorkArray:
    total = work.zeros(shape, values.dtype.widened)
    work.launch(add_at, values, indices, total, axis, 0, grid=values.size)
    return total


def scatter_add(values: Traced, indices: Traced, axis: int, shape: Shape) -> Traced:
    """The transpose of `take` from an array of this shape, summed in the wide type in no fixed order."""
    dtype = values.dtype.widened

    def run(array: Any, places: Any, backend: str) -> tuple[Any]:
        return (_scattered(array, places, axis, shape, backend=backend),)

    def backward(gradient: Traced) -> tuple[Traced]:
        return (primitives.take(gradient, indices, axis),)

    results = primitives.call("scatter_add", run, [values, indices], [(shape, dtype)])
    return primitives.with_derivative(results, [values], backward)[0]
