"""Work that fuses with nothing: a routine's launches, or a Python function of real arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise.graph.model.index_maps import Shape
from lanewise.graph.model.nodes import Gradients, Graph, Kind, Node
from lanewise.graph.primitives import overrides, tuples
from lanewise.ir import DType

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


def call_routine(
    name: str, body: Callable[..., Any], operands: Sequence[Traced], results: Sequence[ResultType]
) -> tuple[Traced, ...]:
    return _call(RoutineCall(name, tuple(results), body), operands)


def call_host(
    name: str, function: Callable[..., Sequence[Any]], operands: Sequence[Traced], results: Sequence[ResultType]
) -> tuple[Traced, ...]:
    return _call(PythonCall(name, tuple(results), function), operands)


def _call(callee: RoutineCall | PythonCall, operands: Sequence[Traced]) -> tuple[Traced, ...]:
    graph = operands[0].graph
    return tuples.wrapped(graph, _results(graph, callee, [x.node for x in operands]))


def _results(graph: Graph, callee: RoutineCall | PythonCall, args: Sequence[Node]) -> tuple[Node, ...]:
    node = graph.node("call", tuple(args), (), None, callee)
    return tuple(graph.node("result", (node,), shape, dtype, k) for k, (shape, dtype) in enumerate(callee.results))


def callee_of(node: Node) -> RoutineCall | PythonCall | None:
    """What gave this array, if a call did."""
    return node.args[0].attr if node.op == "result" and node.args[0].op == "call" else None


class _Call(Kind, op="call"):
    def gradient(self, node: Node, inputs: Sequence[Traced], given: Gradients, wanted: Sequence[int]) -> Gradients:
        overrides.refuse(f"`{node.attr.name}`")

    def legalized(self, graph: Graph, node: Node, operands: Sequence[Any]) -> Any:
        return _results(graph, node.attr, operands)
