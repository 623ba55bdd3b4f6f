"""The scatter-add, which a graph cannot express. Gradients and `ops.scatter_add` share it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lanewise import lang as lw
from lanewise.graph.model.index_maps import Shape
from lanewise.graph.primitives import calls, gathers, overrides
from lanewise.runtime.call.workspace import WorkArray, Workspace
from lanewise.runtime.kernels.kernel import library_kernel

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced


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


def scatter_add(values: Traced, indices: Traced, axis: int, shape: Shape) -> Traced:
    """The transpose of `take` from an array of this shape, summed in the wide type in no fixed order."""
    dtype = values.dtype.widened

    def body(work: Workspace, terms: WorkArray, places: WorkArray) -> WorkArray:
        total = work.fill(work.result(shape, dtype), 0)
        work.launch(add_at, terms, places, total, axis, 0, grid=terms.size)
        return total

    results = calls.call_routine("scatter_add", body, [values, indices], [(shape, dtype)])
    return overrides.with_derivative(results, [values], lambda gradient: (gathers.take(gradient, indices, axis),))[0]
