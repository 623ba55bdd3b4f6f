"""Bringing Python values into a graph."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from lanewise.errors import ArgumentError
from lanewise.graph.model.nodes import Graph, Node
from lanewise.graph.primitives.leaves import literal
from lanewise.ir import DType
from lanewise.ir.types import index, weak_complex, weak_float
from lanewise.runtime.arrays import library_of
from lanewise.runtime.call.arguments import as_array, scalar_type
from lanewise.runtime.call.signature import Leaf, Signature, Symbolic
from lanewise.runtime.call.trees import flatten, rebuilt

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced


class Tracer(Symbolic):
    """A value of a graph, which never changes. `Traced` adds the operators."""

    __slots__ = ("graph", "node")

    def __init__(self, graph: Graph, node: Node) -> None:
        self.graph, self.node = graph, node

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
        return self.node.is_scalar and self.dtype in (index, weak_float, weak_complex)


class Handle(Symbolic):
    """What a user's code holds in place of an array. Unlike a `Tracer`, it can be written."""

    __slots__ = ()

    def __lanewise_read__(self) -> Traced:
        """Its value now."""
        raise NotImplementedError

    def __lanewise_alias__(self, value: Traced) -> Any:
        """Another with this value, which the plain function would have in the same memory."""
        raise NotImplementedError

    def __lanewise_results__(self, values: Any, operands: Sequence[Any], out: Any) -> Any:
        """What the user's code gets for a tree of values that an op has made of these operands."""
        raise NotImplementedError


def graph_of(values: Iterable[Any]) -> Graph | None:
    """The graph of the first traced array among these values, or inside them."""
    return next((read(each).graph for each in flatten(tuple(values), Symbolic).values()), None)


def read(value: Any) -> Any:
    """A handle's value now. Anything else is its own."""
    return value.__lanewise_read__() if isinstance(value, Handle) else value


def lift(graph: Graph, value: Any, name: str = "operand") -> Traced:
    """A traced array, a real one or a number as a value of `graph`."""
    if isinstance(value, Symbolic):
        value = read(value)
        if value.graph is not graph:
            raise ArgumentError(
                "Arrays that are traced by two different calls were combined.",
                "pass each array to the function as an argument, and keep none after it returns.",
            )
        return value  # type: ignore[no-any-return]
    if (dtype := scalar_type(value)) is not None:
        return literal(graph, value, dtype, name)
    array = as_array(name, value)
    if (library := library_of(array)) is None:
        raise ArgumentError(
            f"`{name}` is of type {type(value).__name__}, which is neither an array nor a number.",
            "use an array or a number there.",
        )
    return graph.tracing.constant(array, library)


def lifted(graph: Graph, signature: Signature, values: Sequence[Any]) -> list[Any]:
    """The values of a call that is made inside a trace, with a value of `graph` for each run-time one."""
    return signature.walk(values, functools.partial(lift_leaf, graph), rebuilt)


def lift_leaf(graph: Graph, leaf: Leaf) -> Any:
    name, _, value, role, _ = leaf
    if isinstance(role, DType):
        return literal(graph, value, role, name)
    return value if role is None and not isinstance(value, Symbolic) else lift(graph, value, name)
