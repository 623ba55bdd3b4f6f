"""Combining elements along axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise import lang as lw
from lanewise.backends.layout import dense_strides
from lanewise.graph.model import reducers
from lanewise.graph.model.axes import as_flag, broadcast_shape
from lanewise.graph.model.index_maps import IndexMap, Shape, Space, Window, memory_order
from lanewise.graph.model.nodes import Element, Gradient, Gradients, Graph, Kind, Node
from lanewise.graph.primitives import complexes, maps, overrides, tuples, views
from lanewise.templates.formula import Reducer
from lanewise.templates.schedule import LONGEST_SHORT, SHORTEST_RUN, chunk_length

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced

_ALWAYS_SHORT = 8


class Along(NamedTuple):
    reducer: Reducer
    axes: tuple[int, ...]


class Chunks(NamedTuple):
    reducer: Reducer
    length: int


def reduce(
    reducer: Reducer, operands: Sequence[Traced], axes: Sequence[int], keepdims: bool = False
) -> tuple[Traced, ...]:
    """Combine along `axes`. The operands broadcast, and have the types of the reducer's results."""
    graph, dtypes = operands[0].graph, reducer.combine.dtypes
    shape = broadcast_shape([x.shape for x in operands], ["operand"] * len(operands))
    args = tuple(views.broadcast_to(x, shape).node for x in operands)
    kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))
    final = [n for axis, n in enumerate(kept) if as_flag(keepdims, "`keepdims`") or axis not in axes]
    if 0 in shape:
        identities = (maps.full(graph, tuple(final), *each) for each in zip(reducer.identities, dtypes, strict=True))
        return tuple(overrides.tied(x, operands) for x in identities)
    along = Along(reducer, tuple(axes))
    order = _order(args, along)
    layout = dense_strides(kept, [*order, *(axis for axis in range(len(shape)) if axis not in order)])
    node = graph.node("reduce_axes", args, kept, None, along, layout)
    return tuple(views.reshape(x, final) for x in tuples.wrapped(graph, tuples.items(graph, node, dtypes)))


def combined(operation: str, x: Traced, axes: Sequence[int]) -> Traced:
    """`x` reduced by an operation of the table. The reduced axes stay, with size 1."""
    if x.dtype.is_complex and operation == "add":
        return complexes.by_parts(lambda part: combined(operation, part, axes), x)
    if x.dtype.is_complex and operation == "mul":
        result = complexes.joined(*reduce(reducers.complex_product(x.dtype.part), complexes.parts(x), axes, True))
        return overrides.with_derivative([result], [x], lambda g: (g * _product_of_others(x, axes).conj(),))[0]
    return reduce(reducers.by_operation(operation, x.dtype), [x], axes, keepdims=True)[0]


def _order(args: Sequence[Node], along: Along) -> list[int]:
    """The axes that have several elements, in the order in which the work nests them."""
    shape, (reducer, axes) = args[0].shape, along
    order = [axis for axis in memory_order(shape, [arg.layout for arg in args]) if shape[axis] > 1]
    if not reducer.commutative and sum(axis in axes for axis in order) > 1:
        order.sort(key=lambda axis: axis + 1 if axis in axes else 0)
    return order


class _ReduceAxes(Kind, op="reduce_axes"):
    """A tuple: `args` combined as `attr`, an `Along`, says. The reduced axes stay, with size 1."""

    def gradient(self, node: Node, inputs: Sequence[Traced], given: Gradients, wanted: Sequence[int]) -> Gradients:
        (reducer, axes), x = node.attr, inputs[0]
        if reducer.operation not in ("add", "mul", "minimum", "maximum"):
            overrides.refuse(f"The reduction `ops.{reducer.name}`")
        gradient, is_gated = given[0].value.astype(x.dtype), given[0].is_gated
        if reducer.operation == "add":
            return {0: Gradient(views.broadcast_to(gradient, x.shape), is_gated)}
        if reducer.operation == "mul":
            slope = gradient * _product_of_others(x, axes)
            return {
                0: Gradient(lw.select((gradient == 0) & lw.isnan(slope), 0.0, slope) if is_gated else slope, is_gated)
            }
        is_chosen = (x == reduce(reducer, [x], axes, keepdims=True)[0]) | lw.isnan(x)
        return {
            0: Gradient(lw.select(is_chosen, gradient / combined("add", is_chosen.astype(x.dtype), axes), 0.0), True)
        }

    def legalized(self, graph: Graph, node: Node, operands: Sequence[Any]) -> Any:
        values, order = tuples.wrapped(graph, operands), _order(node.args, node.attr)
        grouped = itertools.groupby(reversed(order), node.attr.axes.__contains__)
        runs = [list(run) for is_reduced, run in grouped if is_reduced]
        # A short run first would leave much to store, or make a long reduction of values that lie far apart.
        for run in sorted(runs, key=lambda run: math.prod(node.args[0].shape[k] for k in run) <= LONGEST_SHORT):
            values = _reduce_run(node.attr.reducer, values, order, run)
        return tuple(x.node for x in values)


def _product_of_others(x: Traced, axes: Sequence[int]) -> Any:
    is_zero = x == 0
    nonzero, zero, count = lw.select(is_zero, 1.0, x), lw.select(is_zero, x, 0.0), is_zero.astype(x.dtype)
    others = combined("add", count, axes) - count
    # A lone other zero stays a function of its element, which makes the second derivative right too.
    zeros = lw.select(others == 0, 1.0, lw.select(others == 1, combined("add", zero, axes) - zero, 0.0))
    return combined("mul", nonzero, axes) / nonzero * zeros


def _reduce_run(reducer: Reducer, values: Sequence[Traced], order: list[int], run: list[int]) -> tuple[Traced, ...]:
    """Reduce to size 1 some axes that are neighbours in `order`."""
    graph, shape, dtypes = values[0].graph, values[0].shape, reducer.combine.dtypes
    first = min(map(order.index, run))
    outer, columns, inner = (
        math.prod(shape[axis] for axis in part) for part in (order[:first], run, order[first + len(run) :])
    )
    order = [*order, *(axis for axis in range(len(shape)) if axis not in order)]
    nodes = tuple(views.reshape(views.transpose(x, order), (outer, columns, inner)).node for x in values)
    while length := chunk_length(columns, inner, graph.is_serial):
        columns = -(-columns // length)
        nodes = tuples.items(
            graph, graph.node("partial", nodes, (outer, columns, inner), None, Chunks(reducer, length)), dtypes
        )
    nodes = tuples.items(graph, graph.node("reduce", nodes, (outer, inner), None, reducer), dtypes)
    nested = [1 if axis in run else shape[axis] for axis in order]
    back = [order.index(axis) for axis in range(len(shape))]
    return tuple(views.transpose(views.reshape(graph.wrap(graph, node), nested), back) for node in nodes)


def is_short(reduction: Node | Shape) -> bool:
    """Whether one invocation combines a row, in a balanced tree, in any kernel that needs it."""
    _, columns, inner = reduction.args[0].shape if isinstance(reduction, Node) else reduction
    return columns <= (SHORTEST_RUN if inner >= SHORTEST_RUN else max(LONGEST_SHORT // inner, _ALWAYS_SHORT))


def first_column(reduction: Node, form: IndexMap) -> IndexMap | None:
    """Where the row of the result at `form` starts."""
    _, columns, inner = reduction.args[0].shape
    return form.through(reduction.shape, Window(0, (columns * inner, 1)))


class _Reduce(Kind, op="reduce"):
    """For fusion. A tuple: `args` of shape (outer, columns, inner), combined to (outer, inner) by a `Reducer`."""

    def demand(self, element: Element, space: Space, is_root: bool) -> tuple[Element, ...] | str:
        """A short one that is not along the kernel's own rows is unrolled. It wants each column in turn."""
        node, form = element
        if node.op == "partial" or space.reduces(node.args[0].shape, form):
            start = form.offset * (space.domain.columns if space.height else 1)
            return tuple(Element(arg, space.elements._replace(offset=start)) for arg in node.args)
        (_, columns, inner), first = node.args[0].shape, first_column(node, form)
        assert first is not None
        forms = [first._replace(offset=first.offset + k * inner) for k in range(columns)]
        return tuple(Element(arg, each) for each in forms for arg in node.args)


class _Partial(_Reduce, op="partial"):
    """The same for each of the `Chunks` of the columns, which gives the shape (outer, chunks, inner)."""
