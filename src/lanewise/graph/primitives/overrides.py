"""Nodes that change a derivative, and no value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from lanewise.autodiff.forward import BY_HAND
from lanewise.errors import ArgumentError
from lanewise.graph.model.nodes import Gradient, Gradients, Kind, Node
from lanewise.graph.primitives import tuples

if TYPE_CHECKING:
    from lanewise.graph.trace.traced import Traced


def with_derivative(
    results: Sequence[Traced], inputs: Sequence[Traced], backward: Callable[..., Any], is_gated: bool = False
) -> tuple[Traced, ...]:
    """The same values, whose gradients `backward(*gradients)` turns into one, or None, for each of `inputs`.

    It gets None for a result that has no gradient. Every way to overrule a derivative comes down to this.
    With `is_gated`, a 0 that it gives is a branch not taken.
    """
    graph, nodes = results[0].graph, [x.node for x in results]
    maker = graph.node("custom", (*nodes, *(x.node for x in inputs)), (), None, _Rule(backward, len(nodes), is_gated))
    items = [graph.node("result", (maker,), x.shape, x.dtype, k, x.layout, x.is_scalar) for k, x in enumerate(nodes)]
    return tuples.wrapped(graph, items)


def detached(x: Traced) -> Traced:
    """The same values, through which no gradient flows."""
    return with_derivative([x], [], tuple)[0]


def variable(x: Traced) -> Traced:
    """The same values, told apart from every other use of `x`."""
    return with_derivative([x], [x], lambda gradient: (gradient,))[0]


def tied(x: Traced, inputs: Sequence[Traced]) -> Traced:
    """The same values, as a function of `inputs` whose derivative is 0. What is computed from no elements is one."""
    if not (x.dtype.is_inexact and any(each.dtype.is_inexact for each in inputs)):
        return x
    return with_derivative([x], inputs, lambda _: [None] * len(inputs))[0]


def refuse(what: str) -> NoReturn:
    raise ArgumentError(f"{what} has no derivative.", BY_HAND)


class _Rule(NamedTuple):
    backward: Callable[..., Any]
    results: int
    is_gated: bool


class _Custom(Kind, op="custom"):
    """A tuple: its first few `args`. The others are what their gradients flow to."""

    def inputs(self, node: Node) -> Sequence[Node]:
        return node.args[node.attr.results :]

    def gradient(self, node: Node, inputs: Sequence[Traced], given: Gradients, wanted: Sequence[int]) -> Gradients:
        values = node.attr.backward(*(given[k].value if k in given else None for k in range(node.attr.results)))
        is_gated = node.attr.is_gated or any(each.is_gated for each in given.values())
        return {k: Gradient(values[k], is_gated) for k in wanted if values[k] is not None}
