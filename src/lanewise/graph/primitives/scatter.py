"""Sums and extremes at run-time indices, which a graph cannot express. Gradients and `ops.scatter_add` share them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lanewise import lang as lw
from lanewise.graph.model.index_maps import Shape
from lanewise.graph.primitives import calls, gathers, maps, overrides
from lanewise.ir.types import not_for_complex
from lanewise.runtime.call.workspace import WorkArray, Workspace
from lanewise.runtime.kernels.kernel import library_kernel

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced


@library_kernel
def add_at(values: lw.Value, indices: lw.Value, total: lw.Value, axis: lw.comptime, first: lw.Value) -> None:
    _combine_at(lw.atomic_add, values, indices, total, axis, first)


@library_kernel
def _extreme_at(
    values: lw.Value, indices: lw.Value, best: lw.Value, axis: lw.comptime, is_greatest: lw.comptime
) -> None:
    _combine_at(lw.atomic_max if is_greatest else lw.atomic_min, values, indices, best, axis, 0)


@lw.func
def _combine_at(
    atomic: lw.Value, values: lw.Value, indices: lw.Value, total: lw.Value, axis: lw.Value, first: lw.Value
) -> None:
    """An invocation for each of `values` applies it at its index along `axis`, less `first`, if that is in range."""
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
        atomic(total, target, total.dtype(values[place]))


def scatter_add(values: Traced, indices: Traced, axis: int, shape: Shape, zero: float = 0) -> Traced:
    """The transpose of `take` from an array of this shape, summed in the wide type in no fixed order.

    An index that is out of range adds nothing.
    """
    dtype = values.dtype.widened

    def body(work: Workspace, terms: WorkArray, places: WorkArray) -> WorkArray:
        total = work.fill(work.result(shape, dtype), zero)
        work.launch(add_at, terms, places, total, axis, 0, grid=terms.size)
        return total

    results = calls.call_routine("scatter_add", body, [values, indices], [(shape, dtype)])

    def backward(gradient: Traced) -> tuple[Traced]:
        return (lw.select((indices >= 0) & (indices < shape[axis]), gathers.take(gradient, indices, axis), 0.0),)

    return overrides.with_derivative(results, [values], backward, is_gated=True)[0]


def extremes(base: Traced, values: Traced, indices: Traced, axis: int, is_greatest: bool) -> Traced:
    """`base`, with the greatest or least of each element and the values at its index, in the wide type. NaN wins."""
    if (dtype := base.dtype.widened).is_complex:
        raise not_for_complex("A maximum or a minimum")
    base, values = maps.widened(base), maps.widened(values)

    def body(work: Workspace, start: WorkArray, terms: WorkArray, places: WorkArray) -> WorkArray:
        work.copy(start, total := work.result(start.shape, start.dtype))
        work.launch(_extreme_at, terms, places, total, axis, is_greatest, grid=terms.size)
        return total

    (result,) = calls.call_routine("extremes at indices", body, [base, values, indices], [(base.shape, dtype)])
    if not dtype.is_float:
        return result

    def backward(gradient: Traced) -> tuple[Traced, Traced]:
        """Equal extremes share it."""
        is_chosen = (values == gathers.take(result, indices, axis)) & (indices >= 0)
        share = gradient / (scatter_add(is_chosen.astype(dtype), indices, axis, base.shape) + (base == result))
        return lw.select(base == result, share, 0.0), lw.select(is_chosen, gathers.take(share, indices, axis), 0.0)

    return overrides.with_derivative([result], [base, values], backward, is_gated=True)[0]
