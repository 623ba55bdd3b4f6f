"""The two kernels that gradients need and that a graph cannot express: a scatter-add, and its zeros."""

from __future__ import annotations

import math
from typing import Any

from lanewise import lang as lw
from lanewise.backends.interface import Device
from lanewise.graph import primitives
from lanewise.graph.forms import Shape
from lanewise.graph.traced import Traced
from lanewise.ir import DType
from lanewise.runtime.arrays import library_of
from lanewise.runtime.arrays.library import Library
from lanewise.runtime.kernel import kernel
from lanewise.runtime.layout import dense_strides


@kernel
def _clear(array: lw.Value) -> None:
    array.flat[lw.global_id()] = array.dtype(0)


@kernel
def _scatter_add(values: lw.Value, indices: lw.Value, total: lw.Value, axis: lw.comptime) -> None:
    i = lw.global_id()
    place: lw.Value = ()
    rest = i
    for k in lw.unroll(range(values.ndim - 1, 0, -1)):
        place = (rest % values.shape[k], *place)
        rest //= values.shape[k]
    place = (rest, *place)
    # An axis of size 1 is broadcast.
    index = indices[tuple([min(place[k], indices.shape[k] - 1) for k in range(values.ndim)])]
    target = tuple([index if k == axis else min(place[k], total.shape[k] - 1) for k in range(values.ndim)])
    lw.atomic_add(total, target, total.dtype(values[place]))


def zeros(library: Library, device: Device, shape: Shape, dtype: DType, backend: str | None = None) -> Any:
    array = library.empty(shape, dense_strides(shape), dtype, device)
    _clear(array, grid=math.prod(shape), backend=backend)
    return array


def scatter_add(values: Traced, indices: Traced, axis: int, shape: Shape) -> Traced:
    """The transpose of `take` from an array of this shape, summed in the wide type in no fixed order."""
    dtype = values.dtype.widened

    def run(array: Any, places: Any, backend: str) -> tuple[Any]:
        library = library_of(array)
        assert library is not None
        view = library.view(array, "gradient")
        total = zeros(library, view.device, shape, dtype, backend)
        _scatter_add(array, places, total, axis, grid=math.prod(view.shape), backend=backend)
        return (total,)

    def backward(gradient: Traced) -> tuple[Traced]:
        return (primitives.take(gradient, indices, axis),)

    results = primitives.call("scatter_add", run, [values, indices], [(shape, dtype)])
    return primitives.with_derivative(results, [values], backward)[0]
