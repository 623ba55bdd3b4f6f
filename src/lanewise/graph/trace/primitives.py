"""The operations that compute, from which every function of arrays is made."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from lanewise.backends.layout import dense_strides
from lanewise.graph.model import reducers
from lanewise.graph.model.index_maps import Shape, memory_order
from lanewise.graph.model.nodes import Chunks, Graph, Node, Opaque, Origin
from lanewise.graph.trace import views
from lanewise.graph.trace.operands import literal
from lanewise.ir import DType
from lanewise.ir.fragment import Fragment
from lanewise.ir.types import i64
from lanewise.templates.formula import Reducer
from lanewise.templates.schedule import chunk_length

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced


@functools.cache
def _clamp(dtype: DType) -> Fragment:
    return Fragment.build("clamp", (dtype, dtype), lambda out, x, last: out.op("clamp", x, out.const(0, dtype), last))


def _items(graph: Graph, node: Node, dtypes: Sequence[DType]) -> tuple[Node, ...]:
    return tuple(graph.node("result", (node,), node.shape, dtype, k, node.layout) for k, dtype in enumerate(dtypes))


def _wrapped(graph: Graph, nodes: Sequence[Node], origin: Origin) -> tuple[Traced, ...]:
    return tuple(graph.wrap(graph, node, origin, k) for k, node in enumerate(nodes))


def apply(fragment: Fragment, operands: Sequence[Traced], names: Sequence[str] | None = None) -> tuple[Traced, ...]:
    """A function of scalars at each element. The operands broadcast, and are cast to its parameters' types."""
    graph = operands[0].graph
    shape = views.broadcast_shape(
        [x.shape for x in operands], names or [param.name for param in fragment.program.params]
    )
    inputs = tuple(views.broadcast_to(x, shape) for x in operands)
    layout = dense_strides(shape, memory_order(shape, [x.node.layout for x in inputs]))
    node = graph.node("apply", tuple(x.node for x in inputs), shape, None, fragment, layout)
    return _wrapped(graph, _items(graph, node, fragment.dtypes), graph.origin("apply", inputs, fragment))


def constants(graph: Graph, fragment: Fragment) -> tuple[Traced, ...]:
    """The results of a function that has no operands."""
    node = graph.node("apply", (), (), None, fragment)
    return _wrapped(graph, _items(graph, node, fragment.dtypes), graph.origin("apply", (), fragment))


def full(graph: Graph, shape: Shape, value: float, dtype: DType) -> Traced:
    return views.broadcast_to(literal(graph, value, dtype), shape)


def iota(graph: Graph, shape: Shape) -> Traced:
    """Each element's position in row-major order, as `graph.long`."""
    return graph.wrap(graph, graph.node("iota", (), shape, graph.long, layout=(0,) * len(shape)))


def take(x: Traced, indices: Traced, axis: int) -> Traced:
    """As `np.take_along_axis`, but an index out of range is clamped. An empty axis gives zeros."""
    graph, extent = x.graph, x.shape[axis]
    others = [(*each.shape[:axis], 1, *each.shape[axis + 1 :]) for each in (x, indices)]
    common = views.broadcast_shape(others, ("x", "indices"))
    source_shape, shape = ((*common[:axis], each.shape[axis], *common[axis + 1 :]) for each in (x, indices))
    if extent == 0:
        return full(graph, shape, 0, x.dtype)
    # A target without 64-bit integers must refuse such indices, and not cut them short.
    dtype = i64 if indices.dtype.bits == 64 else graph.long
    (clamped,) = apply(_clamp(dtype), (indices, literal(graph, extent - 1, dtype)))
    node = graph.node(
        "take",
        (views.broadcast_to(x, source_shape).node, views.broadcast_to(clamped, shape).node),
        shape,
        x.dtype,
        axis,
    )
    return graph.wrap(graph, node, graph.origin("take", (x, clamped), axis))


def reduce(
    reducer: Reducer, operands: Sequence[Traced], axes: Sequence[int], keepdims: bool = False
) -> tuple[Traced, ...]:
    """Combine along `axes`. The operands broadcast, and have the types of the reducer's results."""
    graph = operands[0].graph
    shape = views.broadcast_shape([x.shape for x in operands], ["operand"] * len(operands))
    inputs = values = tuple(views.broadcast_to(x, shape) for x in operands)
    kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))
    if 0 in shape:
        values = tuple(
            full(graph, kept, *each) for each in zip(reducer.identities, reducer.combine.dtypes, strict=True)
        )
    else:
        order = [axis for axis in memory_order(shape, [x.node.layout for x in inputs]) if shape[axis] > 1]
        if not reducer.commutative and sum(axis in axes for axis in order) > 1:
            order.sort(key=lambda axis: axis + 1 if axis in axes else 0)
        for is_reduced, run in itertools.groupby(reversed(order), axes.__contains__):
            if is_reduced:
                values = _reduce_run(reducer, values, order, list(run))
    results = _wrapped(graph, [x.node for x in values], graph.origin("reduce", inputs, (reducer, tuple(axes))))
    final = [n for axis, n in enumerate(kept) if views.flag(keepdims, "`keepdims`") or axis not in axes]
    return tuple(views.reshape(x, final) for x in results)


def _reduce_run(reducer: Reducer, values: Sequence[Traced], order: list[int], run: list[int]) -> tuple[Traced, ...]:
    """Reduce to size 1 some axes that are neighbours in `order`."""
    graph, shape, dtypes = values[0].graph, values[0].shape, reducer.combine.dtypes
    first = min(map(order.index, run))
    outer, columns, inner = (
        math.prod(shape[axis] for axis in part) for part in (order[:first], run, order[first + len(run) :])
    )
    order = [*order, *(axis for axis in range(len(shape)) if axis not in order)]
    nodes = tuple(views.reshape(views.transpose(x, order), (outer, columns, inner)).node for x in values)
    while length := chunk_length(outer, columns, inner):
        columns = -(-columns // length)
        nodes = _items(
            graph, graph.node("partial", nodes, (outer, columns, inner), None, Chunks(reducer, length)), dtypes
        )
    nodes = _items(graph, graph.node("reduce", nodes, (outer, inner), None, reducer), dtypes)
    nested = [1 if axis in run else shape[axis] for axis in order]
    back = [order.index(axis) for axis in range(len(shape))]
    return tuple(views.transpose(views.reshape(graph.wrap(graph, node), nested), back) for node in nodes)


def call(
    name: str, function: Callable[..., Any], operands: Sequence[Traced], results: Sequence[tuple[Shape, DType]]
) -> tuple[Traced, ...]:
    """Work that fuses with nothing: `function(*real arrays, backend=...)` gives a tuple of arrays like `results`."""
    graph = operands[0].graph
    node = graph.node("call", tuple(x.node for x in operands), (), None, Opaque(name, function))
    items = [graph.node("result", (node,), shape, dtype, k) for k, (shape, dtype) in enumerate(results)]
    return _wrapped(graph, items, graph.origin("call", tuple(operands), name))


def with_derivative(
    results: Sequence[Traced], inputs: Sequence[Traced], backward: Callable[..., Any]
) -> tuple[Traced, ...]:
    """The same values, whose gradients `backward(*gradients)` turns into one, or None, for each of `inputs`.

    It gets None for a result that has no gradient.
    """
    graph = results[0].graph
    origin = graph.origin("custom", tuple(inputs), (backward, len(results)))
    return _wrapped(graph, [x.node for x in results], origin)


def detached(x: Traced) -> Traced:
    """The same values, through which no gradient flows."""
    return x.graph.wrap(x.graph, x.node)


def combined(operation: str, x: Traced, axes: Sequence[int]) -> Traced:
    """`x` reduced by an operation of the table. The reduced axes stay, with size 1."""
    return reduce(reducers.by_operation(operation, x.dtype), [x], axes, keepdims=True)[0]


def widened(x: Traced) -> Traced:
    return x.astype(x.dtype.widened)
