"""Bringing Python values into a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.backends.interface import View
from lanewise.errors import ArgumentError
from lanewise.graph.model.nodes import Graph, Node, Origin
from lanewise.ir import DType, numerics
from lanewise.ir.types import index, weak_float
from lanewise.runtime.arrays import library_of
from lanewise.runtime.call.arguments import Arguments, as_array, scalar_type

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced


class Tracer:
    """What the graph's own code needs of a traced array. `Traced` adds what users call."""

    __slots__ = ("graph", "item_number", "node", "origin")

    def __init__(self, graph: Graph, node: Node, origin: Origin | None = None, item_number: int = 0) -> None:
        self.graph, self.node, self.origin = graph, node, origin
        self.item_number = item_number
        """Which of its origin's results this is."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.node.shape

    @property
    def dtype(self) -> DType:
        return self.node.type

    @property
    def ndim(self) -> int:
        return len(self.node.shape)

    @property
    def size(self) -> int:
        return self.node.size

    @property
    def is_weak(self) -> bool:
        """Whether it stands for a Python number, which takes the type of what it meets."""
        return self.node.is_scalar and self.dtype in (index, weak_float)


def graph_of(values: Iterable[Any]) -> Graph | None:
    """The graph of the first traced array among these values, or inside them."""
    for value in values:
        if isinstance(value, Tracer):
            return value.graph
        items = value.values() if isinstance(value, dict) else value if isinstance(value, tuple | list) else ()
        if items and (graph := graph_of(items)):
            return graph
    return None


def graph_of_call(function: str, values: Sequence[Any], out: Any) -> Graph | None:
    """The graph that a call joins, if it is made inside a trace."""
    if graph := graph_of((values, out)):
        graph.require_open()
        if out is not None:
            raise ArgumentError(
                f"`{function}` was given `out=` inside a fused function, where arrays do not change.",
                "return the result, and pass `out=` to the fused function itself.",
            )
    return graph


def argument(graph: Graph, number: int, name: str, dtype: DType) -> Traced:
    """The value of the call's arguments that has this number."""
    value, graph.names[number] = graph.arguments.values[number], name
    if isinstance(value, View):
        return graph.wrap(graph, graph.node("input", (), value.shape, dtype, number, value.strides))
    return graph.wrap(graph, graph.node("argument", (), (), dtype, number))


def literal(graph: Graph, value: Any, dtype: DType, name: str = "A number") -> Traced:
    encoded = Arguments()
    encoded.add_scalar(name, value, dtype)
    return graph.wrap(graph, graph.node("literal", (), (), dtype, encoded.values[0]))


def lift(graph: Graph, value: Any, name: str = "operand") -> Traced:
    """A traced array, a real one or a number as a value of `graph`."""
    if isinstance(value, graph.wrap):
        if value.graph is not graph:
            raise ArgumentError(
                "Arrays that are traced by two different calls were combined.",
                "pass each array to the function as an argument, and keep none after it returns.",
            )
        return value
    if (dtype := scalar_type(value)) is not None:
        return literal(graph, value, dtype, name)
    array = as_array(name, value)
    if (library := library_of(array)) is None:
        raise ArgumentError(
            f"`{name}` is of type {type(value).__name__}, which is neither an array nor a number.", "pass one of those."
        )
    if id(array) not in graph.captured:
        label = f"captured array {len(graph.captured) + 1}"
        view = graph.arguments.add_array(label, array, library)
        graph.captured[id(array)] = argument(graph, len(graph.arguments.values) - 1, label, view.dtype)
    return graph.captured[id(array)]


def on_host(function: Callable[..., Any], operands: Sequence[Traced], dtype: DType, origin: Origin) -> Traced:
    """A scalar that `function` works out from other scalars, which it gets as Python numbers."""
    graph = operands[0].graph
    return graph.wrap(graph, graph.node("host", tuple(each.node for each in operands), (), dtype, function), origin)


def host_value(node: Node, operands: Sequence[int]) -> int:
    """The bits of a `host` node, from those of its operands."""
    with np.errstate(all="ignore"):
        value = node.attr(*(numerics.decode(bits, arg.type) for bits, arg in zip(operands, node.args, strict=True)))
    return numerics.encode(float(value) if node.type.is_float else int(value), node.type)
