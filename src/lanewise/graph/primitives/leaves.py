"""The nodes that have no operands."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.backends.interface import View
from lanewise.graph.model.index_maps import Shape, Space, memory_order
from lanewise.graph.model.nodes import MISFIT, Element, Graph, Kind
from lanewise.graph.primitives import views
from lanewise.ir import DType
from lanewise.ir.types import i32
from lanewise.runtime.call.arguments import encode_scalar
from lanewise.templates.formula import NARROW_SIZES

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced

_FEWEST_COMPARED = 256


def parameter(graph: Graph, like: View | DType) -> Traced:
    """An array or a scalar that each call supplies."""
    if isinstance(like, View):
        return graph.wrap(graph, graph.node("input", (), like.shape, like.dtype, object(), like.strides))
    return graph.wrap(graph, graph.node("argument", (), (), like, object(), is_scalar=True))


class _Input(Kind, op="input"):
    """An array in memory. For fusion, `attr` is its number in the plan."""

    def demand(self, element: Element, space: Space, is_root: bool) -> tuple[Element, ...] | str:
        return MISFIT


class _Argument(Kind, op="argument"):
    """A scalar. For fusion, `attr` is its number in the plan."""


def literal(graph: Graph, value: Any, dtype: DType, name: str = "A number") -> Traced:
    return graph.wrap(graph, graph.node("literal", (), (), dtype, encode_scalar(name, value, dtype), is_scalar=True))


class _Literal(Kind, op="literal"):
    """A scalar whose bits are `attr`. It is passed at run time too, so that other numbers share the code."""


def without_repeats(view: View) -> View:
    """A host array, broadcast along the axes on which it does not change, as with `np.zeros` or `np.meshgrid`."""
    if math.prod(view.shape) < _FEWEST_COMPARED or view.dtype.itemsize > 8:
        return view
    bits, strides = view.to_numpy().view(f"u{view.dtype.itemsize}"), list(view.strides)
    for axis in range(bits.ndim):
        first, last = (bits[(*[slice(None)] * axis, part)] for part in (slice(1), slice(-1, None)))
        if np.array_equal(first, last) and (not strides[axis] or (bits == first).all()):
            bits, strides[axis] = first, 0
    return replace(view, strides=tuple(strides))


def constant(graph: Graph, view: View) -> Traced:
    """The elements that a host array has now. Those of a broadcast axis are kept once."""
    distinct = view.to_numpy()[(*(slice(None if stride else 1) for stride in view.strides), ...)]
    order = memory_order(distinct.shape, [view.strides])
    data = distinct.transpose(order)
    x = graph.wrap(graph, graph.node("constant", (), data.shape, view.dtype, data.tobytes()))
    return views.broadcast_to(views.transpose(x, np.argsort(order).tolist()), view.shape)


class _Constant(Kind, op="constant"):
    """An array whose bytes are `attr`, in row-major order. For fusion it is an input."""


def iota(graph: Graph, shape: Shape, dtype: DType | None = None) -> Traced:
    """Each element's position in row-major order, by default as `graph.long`."""
    return graph.wrap(graph, graph.node("iota", (), shape, dtype or graph.long, layout=(0,) * len(shape)))


class _Iota(Kind, op="iota"):
    pass


def positions(x: Traced, axis: int) -> Traced:
    """Each element's index along one axis, with size 1 on the others."""
    return positions_in(x.graph, x.shape, axis)


def positions_in(graph: Graph, shape: Shape, axis: int) -> Traced:
    """As `positions`, for a shape. They have 32 bits if the sum of two fits those."""
    counted = iota(graph, (shape[axis],), i32 if shape[axis] < NARROW_SIZES else None)
    return counted.reshape([-1 if k == axis else 1 for k in range(len(shape))])
