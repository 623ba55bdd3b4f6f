"""Picking elements by an array of indices."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lanewise import lang as lw
from lanewise.backends.layout import dense_strides
from lanewise.graph.model.axes import broadcast_shape
from lanewise.graph.model.index_maps import IndexMap, Space, Term, Window
from lanewise.graph.model.nodes import MISFIT, Element, Gradient, Gradients, Kind, Node
from lanewise.graph.primitives import leaves, maps, scatter, views
from lanewise.ir import DType
from lanewise.ir.fragment import Fragment
from lanewise.ir.types import i32, i64

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced


@functools.cache
def _clamp(dtype: DType) -> Fragment:
    return Fragment.build("clamp", (dtype, dtype), lambda out, x, last: out.op("clamp", x, out.const(0, dtype), last))


def take(x: Traced, indices: Traced, axis: int) -> Traced:
    """As `np.take_along_axis`, but an index out of range is clamped. An empty axis gives zeros."""
    graph, extent = x.graph, x.shape[axis]
    others = [(*each.shape[:axis], 1, *each.shape[axis + 1 :]) for each in (x, indices)]
    common = broadcast_shape(others, ("x", "indices"))
    source_shape, shape = ((*common[:axis], each.shape[axis], *common[axis + 1 :]) for each in (x, indices))
    if extent == 0:
        return maps.full(graph, shape, 0, x.dtype)
    # A target without 64-bit integers must refuse such indices, and not cut them short.
    dtype = i64 if indices.dtype.bits == 64 else i32 if indices.dtype is i32 and extent <= i32.max else graph.long
    (clamped,) = maps.apply(_clamp(dtype), (indices, leaves.literal(graph, extent - 1, dtype)))
    args = views.broadcast_to(x, source_shape).node, views.broadcast_to(clamped, shape).node
    return graph.wrap(graph, graph.node("take", args, shape, x.dtype, axis))


def _is_broadcast(node: Node, axis: int) -> bool:
    """Whether it is a view that broadcasts along other axes than this one."""
    if node.op != "view" or node.attr.kind != "broadcast":
        return False
    own = node.args[0].shape
    return len(own) == len(node.shape) and own[axis] == node.shape[axis]


class _Take(Kind, op="take"):
    """`args[0]` along the axis `attr`, at the indices `args[1]`, which are in range."""

    def inputs(self, node: Node) -> Sequence[Node]:
        """As they were before they were broadcast, so that a shared table's gradient is added up in one array."""
        return [arg.args[0] if _is_broadcast(arg, node.attr) else arg for arg in node.args]

    def gradient(self, node: Node, inputs: Sequence[Traced], given: Gradients, wanted: Sequence[int]) -> Gradients:
        (x, indices), axis, gradient = inputs, node.attr, given[0].value
        if gradient.shape == (*x.shape[:axis], 1, *x.shape[axis + 1 :]):
            return {0: Gradient(lw.select(leaves.positions(x, axis) == indices, gradient, 0.0), True)}
        return {0: Gradient(scatter.scatter_add(gradient, indices, axis, x.shape), True)}

    def demand(self, element: Element, space: Space, is_root: bool) -> tuple[Element, ...] | str:
        node, form = element
        source, indices = node.args[0], Element(node.args[1], form)
        strides = list(dense_strides(source.shape))
        taken = Term(indices, 1, source.shape[node.attr], strides[node.attr])
        strides[node.attr] = 0
        moved = form.through(node.shape, Window(0, tuple(strides)))
        return MISFIT if moved is None else (Element(source, IndexMap.of(moved.offset, [*moved.terms, taken])), indices)
