"""Functions of scalars, applied to each element by a kernel."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lanewise.autodiff import forward
from lanewise.backends.layout import dense_strides
from lanewise.graph.model.axes import broadcast_shape
from lanewise.graph.model.index_maps import Shape, Space, memory_order
from lanewise.graph.model.nodes import Element, Gradient, Gradients, Graph, Kind, Node
from lanewise.graph.primitives import complexes, leaves, tuples, views
from lanewise.ir import DType
from lanewise.ir.fragment import Fragment
from lanewise.ir.types import bool_

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced


_CHEAP = 4
"""The cost of a function whose derivatives share nothing worth sharing."""


def apply(fragment: Fragment, operands: Sequence[Traced], names: Sequence[str] | None = None) -> tuple[Traced, ...]:
    """A function of scalars at each element. The operands broadcast, and are cast to its parameters' types."""
    graph = operands[0].graph
    shape = broadcast_shape([x.shape for x in operands], names or [param.name for param in fragment.program.params])
    inputs = tuple(views.broadcast_to(x, shape) for x in complexes.as_reals(fragment, operands))
    layout = dense_strides(shape, memory_order(shape, [x.node.layout for x in inputs]))
    node = graph.node("apply", tuple(x.node for x in inputs), shape, None, fragment, layout)
    return complexes.packed(fragment, tuples.wrapped(graph, tuples.items(graph, node, fragment.dtypes)))


def constants(graph: Graph, fragment: Fragment) -> tuple[Traced, ...]:
    """The results of a function that has no operands."""
    node = graph.node("apply", (), (), None, fragment)
    return complexes.packed(fragment, tuples.wrapped(graph, tuples.items(graph, node, fragment.dtypes)))


def full(graph: Graph, shape: Shape, value: float, dtype: DType) -> Traced:
    return views.broadcast_to(leaves.literal(graph, value, dtype), shape)


@functools.cache
def _select(dtype: DType) -> Fragment:
    return Fragment.build("where", (bool_, dtype, dtype), lambda out, *operands: out.op("select", *operands))


def selected(condition: Traced, x: Traced, y: Traced) -> Traced:
    """One of two arrays of one dtype, which it keeps."""
    if x.dtype.is_complex:
        return complexes.by_parts(functools.partial(selected, condition), x, y)
    return apply(_select(x.dtype), (condition, x, y), ("condition", "x", "y"))[0]


def widened(x: Traced) -> Traced:
    return x.astype(x.dtype.widened)


def gradients(fragment: Fragment, inputs: Sequence[Traced], given: Gradients, wanted: Sequence[int]) -> Gradients:
    """The gradients of a scalar function at each element of `inputs`. An operand that it does not use has none."""
    if len(wanted) > 1 and fragment.cost <= _CHEAP:
        # Apart, a gradient does not wait for what only another needs, such as a product's for its own factor.
        return {k: each for operand in wanted for k, each in gradients(fragment, inputs, given, [operand]).items()}
    ordered = [given.get(k) for k in range(len(fragment.results))]
    incoming = tuple(each and forward.Incoming(each.value.dtype, each.is_gated) for each in ordered)
    derivative, used, operands, are_gated = forward.derivative(fragment, tuple(wanted), incoming)
    if not operands:
        return {}
    known = [*inputs, *(each.value for each in ordered if each)]
    values = apply(derivative, [known[k] for k in used])
    return dict(zip(operands, map(Gradient, values, are_gated), strict=True))


class _Apply(Kind, op="apply"):
    """A tuple: the results of the `Fragment` in `attr`, for each element of `args`."""

    def gradient(self, node: Node, inputs: Sequence[Traced], given: Gradients, wanted: Sequence[int]) -> Gradients:
        return gradients(node.attr, inputs, given, wanted)

    def legalized(self, graph: Graph, node: Node, operands: Sequence[Any]) -> Any:
        return tuples.items(graph, super().legalized(graph, node, operands), node.attr.dtypes)

    def demand(self, element: Element, space: Space, is_root: bool) -> tuple[Element, ...] | str:
        return tuple(Element(arg, element.form) for arg in element.node.args)
