"""Work that fuses with nothing: a routine's launches, or a Python function of real arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise.graph.model.index_maps import Shape
from lanewise.graph.model.nodes import Gradients, Graph, Kind, Node
from lanewise.graph.primitives import complexes, overrides, tuples
from lanewise.ir import DType
from lanewise.ir.types import index

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced


ResultType = tuple[Shape, DType]


class RoutineCall(NamedTuple):
    name: str
    results: tuple[ResultType, ...]
    body: Callable[..., Any]
    """It takes a `Workspace` and an array for each operand."""


class PythonCall(NamedTuple):
    name: str
    results: tuple[ResultType, ...]
    function: Callable[..., Sequence[Any]]
    """It takes a real array or a number for each operand, and gives an array, or None for zeros, for each result."""
    is_effect: bool = False
    """Then it prints or raises. Its one result is a scalar of no meaning, which the next such call takes first."""


class Fetching(NamedTuple):
    name: str
    results: tuple[ResultType, ...]


def call_routine(
    name: str, body: Callable[..., Any], operands: Sequence[Traced], results: Sequence[ResultType]
) -> tuple[Traced, ...]:
    return _call(RoutineCall(name, tuple(results), body), operands)


def call_host(
    name: str, function: Callable[..., Sequence[Any]], operands: Sequence[Traced], results: Sequence[ResultType]
) -> tuple[Traced, ...]:
    return _call(PythonCall(name, tuple(results), function), operands)


def call_for_effect(name: str, function: Callable[..., Any], previous: Traced, operands: Sequence[Traced]) -> Traced:
    def call(_: int, *values: Any) -> list[Any]:
        function(*values)
        return []

    return _call(PythonCall(name, (((), index),), call, is_effect=True), [previous, *operands])[0]


def fetched(x: Traced) -> Traced:
    """An array of one element as a scalar, for which the host waits."""
    if x.dtype.is_complex:
        return complexes.by_parts(fetched, x)
    return x if x.node.is_scalar else _call(Fetching("a computed number", (((), x.dtype),)), [x.reshape(())])[0]


def _call(callee: RoutineCall | PythonCall | Fetching, operands: Sequence[Traced]) -> tuple[Traced, ...]:
    graph = operands[0].graph
    return tuples.wrapped(graph, _results(graph, callee, [x.node for x in operands]))


def _results(graph: Graph, callee: RoutineCall | PythonCall | Fetching, args: Sequence[Node]) -> tuple[Node, ...]:
    node = graph.node("call", tuple(args), (), None, callee)
    is_scalar = isinstance(callee, Fetching) or (isinstance(callee, PythonCall) and callee.is_effect)
    return tuple(graph.node("result", (node,), *kind, k, is_scalar=is_scalar) for k, kind in enumerate(callee.results))


def callee_of(node: Node) -> Any:
    """What gave this array, if a call did."""
    return node.args[0].attr if node.op == "result" and node.args[0].op == "call" else None


class _Call(Kind, op="call"):
    def gradient(self, node: Node, inputs: Sequence[Traced], given: Gradients, wanted: Sequence[int]) -> Gradients:
        return given if isinstance(node.attr, Fetching) else overrides.refuse(f"`{node.attr.name}`")

    def legalized(self, graph: Graph, node: Node, operands: Sequence[Any]) -> Any:
        return _results(graph, node.attr, operands)
