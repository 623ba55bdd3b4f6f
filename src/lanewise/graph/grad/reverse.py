"""Reverse-mode differentiation: gradients flow back through a graph, as more nodes of it."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.model.nodes import Gradient, Gradients, Graph, Node, ancestors
from lanewise.graph.primitives import views, widened
from lanewise.graph.trace.operands import lift
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType
from lanewise.runtime.call.trees import leaves, map_leaves, pairs


def is_float(value: Any) -> bool:
    """Whether it is a traced value of floats or of complex numbers."""
    return isinstance(value, Traced) and value.dtype.is_inexact


def gradient_type(node: Node) -> DType:
    """The type in which a value's gradients are added up."""
    return node.type.concrete.widened


def zero_gradient(graph: Graph, node: Node) -> Traced:
    return primitives.full(graph, node.shape, 0, gradient_type(node))


def moving(variables: Collection[Node], results: Sequence[Node], least_size: int = 1) -> list[Node]:
    """The nodes through which the results move with the variables, oldest first. Empty ones carry no gradient."""
    first = min((node.serial for node in variables), default=0)

    def parents(node: Node) -> Sequence[Node]:
        return () if node in variables or node.serial < first else node.kind.inputs(node)

    found: dict[Node, None] = {}
    for node in ancestors(results, parents):
        can_move = node.dtype is None or (node.dtype.is_inexact and node.size >= least_size)
        if can_move and (node in variables or any(each in found for each in parents(node))):
            found[node] = None
    return list(found)


def gradients_of(graph: Graph, variables: Sequence[Node], seeds: Sequence[tuple[Node, Gradient]]) -> list[Any]:
    """The gradient of each variable, from (result, its gradient) pairs. None is zero."""
    leaves_of_tape = set(variables)
    order = moving(leaves_of_tape, [result for result, _ in seeds])
    pending: dict[Node, Gradients] = {node: {} for node in order}

    def place_of(node: Node) -> tuple[Gradients, int]:
        is_item = node.op == "result" and node not in leaves_of_tape
        return (pending[node.args[0]], node.attr) if is_item else (pending[node], 0)

    def take(nodes: Sequence[Node], position: int) -> Gradient | None:
        known, k = place_of(nodes[position]) if nodes[position] in pending else ({}, 0)
        return known.pop(k, None)

    def add(node: Node, gradient: Gradient) -> None:
        if node in pending:
            known, k = place_of(node)
            if (other := known.get(k)) is not None:
                gradient = Gradient(_added(other.value, gradient.value), other.is_gated and gradient.is_gated)
            known[k] = gradient

    for result, seed in seeds:
        add(result, seed)
    outer = graph.regions
    try:
        for node in reversed(order):
            if pending[node] and node not in leaves_of_tape:
                graph.regions, inputs = node.regions, node.kind.inputs(node)
                wanted = [k for k, each in enumerate(inputs) if each in pending]
                values = [Traced(graph, each) for each in inputs]
                found = node.kind.gradient_onto(node, values, pending[node], wanted, functools.partial(take, inputs))
                for k, gradient in found.items():
                    add(inputs[k], gradient)
    finally:
        graph.regions = outer
    return [pending[node][0].value if pending.get(node) else None for node in variables]


def _added(first: Traced, second: Traced) -> Traced:
    """Where one is 0 but for a part, only that part is added. A loop that reads a row a turn then stays linear."""
    for whole, sparse in ((first, second), (second, first)):
        if sparse.node.op == "update" and _is_zero(sparse.node.args[0]):
            total, steps, part = widened(whole), sparse.node.attr, Traced(first.graph, sparse.node.args[1])
            if (value := views.viewed(total, steps) + widened(part)).dtype is total.dtype:
                return primitives.update(total, steps, value)
    return widened(first) + widened(second)


def _is_zero(node: Node) -> bool:
    source, _ = views.source_of(node)
    return source.op == "literal" and source.attr == 0


class Derivative:
    """Of one traced call's result, by its arguments. Gradients can be pulled back through it any number of times.

    Both are trees. Each traced float in `args` is a variable, and so is a node of its own.
    """

    def __init__(self, graph: Graph, name: str, args: Sequence[Any], result: Any) -> None:
        self.graph, self._name, self.args, self.result = graph, name, args, result
        self._taken = dict(graph.taken)

    def pull(self, gradient: Any, wrt: Sequence[int]) -> tuple[Any, ...]:
        args = tuple(arg if k in wrt else None for k, arg in enumerate(self.args))
        variables = [x.node for x in leaves(args) if is_float(x)]
        seeds = [(x.node, Gradient(seed)) for x, seed in self._seeds(self.result, gradient, "gradient")]
        found = dict(zip(variables, gradients_of(self.graph, variables, seeds), strict=True))
        self._refuse_taken(variables)

        def final(x: Any) -> Traced | None:
            if not is_float(x):
                return None
            value, dtype = found[x.node], x.dtype.concrete
            return primitives.full(self.graph, x.shape, 0, dtype) if value is None else value.astype(dtype)

        return tuple(map_leaves(final, arg) if any(map(is_float, leaves(arg))) else None for arg in args)

    def _refuse_taken(self, variables: Sequence[Node]) -> None:
        for node in moving(set(variables), list(self._taken)):
            if node in self._taken:
                raise ArgumentError(
                    f"`{self._name}` has no derivative by a float argument, whose value goes to {self._taken[node]}.",
                    "give it `lw.stop_gradient(x)`, or leave that argument out of the pullback's `wrt`.",
                )

    def _seeds(self, result: Any, given: Any, name: str) -> list[tuple[Traced, Traced]]:
        if given is None or not any(map(is_float, leaves(result))):
            return []
        if not isinstance(result, Traced):
            keys, given_keys = _keys(result), _keys(given)
            if given_keys is None or keys is None or {*keys} != {*given_keys}:
                raise ArgumentError(
                    f"`{name}` does not match the {type(result).__name__} of {len(result)} that `{self._name}` gives.",
                    f"pass a {type(result).__name__} with a gradient, or None, for each result.",
                )
            return [seed for key in keys for seed in self._seeds(result[key], given[key], f"{name}[{key!r}]")]
        seed, dtype = lift(self.graph, given, name), result.dtype.concrete
        seed = seed.astype(dtype) if seed.is_weak else seed
        if seed.shape != result.shape or seed.dtype is not dtype:
            raise ArgumentError(
                f"`{name}` is {seed.dtype}{list(seed.shape)}, "
                f"but that result of `{self._name}` is {dtype}{list(result.shape)}.",
                "pass a gradient with the result's shape and dtype.",
            )
        return [(result, seed)]


def _keys(value: Any) -> list[Any] | None:
    return [key for key, _ in pairs(value)] if isinstance(value, tuple | list | dict) else None
