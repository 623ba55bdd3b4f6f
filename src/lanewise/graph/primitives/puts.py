"""Writing slices of an array at indices that are known only at run time.

For fusion it is an update whose value a routine makes in the array's own memory, leaving the other slices as they are.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lanewise import lang as lw
from lanewise.graph.model.nodes import Gradient, Gradients, Graph, Kind, Node
from lanewise.graph.primitives import calls, gathers, leaves, maps, tuples, updates, views
from lanewise.runtime.call.workspace import WorkArray, Workspace
from lanewise.runtime.kernels.kernel import library_kernel

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced

ASSIGNMENT = "assignment at indices"
"""The name of that routine."""


def put(base: Traced, steps: Sequence[views.Step], values: Traced, places: Traced, axis: int) -> Traced:
    """`base` with slice k of `values` at `places[k]` along an axis of the view that `steps` lead to.

    A place outside the axis is skipped, and the others differ.
    """
    graph, whole = base.graph, views.whole(base.shape)
    args, attr = (base.node, values.node, places.node), (tuple(steps) or (whole,), axis)
    return graph.wrap(graph, graph.node("put", args, base.shape, base.dtype, attr, base.node.layout))


def without_repeats(places: Traced, extent: int) -> Traced:
    """A vector of places, with -1 for each that comes again later."""
    if places.size == 1:
        return places
    (latest,) = calls.call_routine("repeated indices", _latest_of(extent), [places], [((extent,), places.dtype)])
    kept: Traced = lw.select(gathers.take(latest, places, 0) == leaves.positions(places, 0), places, -1)
    return kept


@functools.lru_cache(maxsize=64)  # With one function, the writes that share their indices share this call too.
def _latest_of(extent: int) -> Any:
    def body(work: Workspace, places: WorkArray) -> WorkArray:
        latest = work.fill(work.result((extent,), places.dtype), -1)
        work.launch(_note_latest, places, latest, grid=places.size)
        return latest

    return body


@library_kernel
def _note_latest(places: lw.Value, latest: lw.Value) -> None:
    k = lw.global_id()
    if 0 <= places[k] < latest.shape[0]:
        lw.atomic_max(latest, lw.index(places[k]), latest.dtype(k))


@library_kernel
def _put_slices(values: lw.Value, places: lw.Value, target: lw.Value, extent: lw.Value, inner: lw.Value) -> None:
    i = lw.global_id()
    row, column = divmod(i, inner)
    outer, k = divmod(row, places.shape[0])
    if 0 <= places[k] < extent:
        target.flat[(outer * extent + lw.index(places[k])) * inner + column] = values.flat[i]


class _Put(Kind, op="put"):
    """`args` are the array, the values and their places. `attr` has the steps to a view, and an axis of that."""

    def gradient(self, node: Node, inputs: Sequence[Traced], given: Gradients, wanted: Sequence[int]) -> Gradients:
        gradient, (steps, axis), (_, values, places) = given[0].value, node.attr, inputs
        along = views.lying_along(places, axis, values.ndim)
        of_base = put(gradient, steps, maps.full(gradient.graph, values.shape, 0, gradient.dtype), places, axis)
        of_values = lw.select(along >= 0, gathers.take(views.viewed(gradient, steps), along, axis), 0.0)
        return {k: Gradient((of_base, of_values)[k], True) for k in wanted}

    def legalized(self, graph: Graph, node: Node, operands: Sequence[Any]) -> Any:
        (base, values, places), (steps, axis) = tuples.wrapped(graph, operands), node.attr
        shape = steps[-1].shape

        def body(work: Workspace, values: WorkArray, places: WorkArray) -> WorkArray:
            (target,) = work.outs
            sources = work.apart(values, target), work.apart(places, target)
            work.launch(_put_slices, *sources, target, shape[axis], math.prod(shape[axis + 1 :]), grid=values.size)
            return target

        (part,) = calls.call_routine(ASSIGNMENT, body, [values, places], [(shape, base.dtype)])
        return updates.in_windows(base, steps, part).node


def is_partial(value: Node) -> bool:
    """Whether an update's value has to be made in place, because it is only some of the slices."""
    callee = calls.callee_of(value)
    return isinstance(callee, calls.RoutineCall) and callee.name == ASSIGNMENT
