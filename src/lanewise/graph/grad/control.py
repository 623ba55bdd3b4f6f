"""The gradients of loops and branches.

A loop is run again, and this time keeps what each turn's gradient needs. Where all of that would take much memory, or
the number of turns is not known in advance, it keeps the whole state now and then, and goes on from there.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from lanewise.graph import primitives
from lanewise.graph.grad.reverse import gradient_type, gradients_of, zero_gradient
from lanewise.graph.model.nodes import Gradient, Gradients, Graph, Node
from lanewise.graph.primitives import calls, control, launches, views
from lanewise.graph.primitives.control import Body, Control
from lanewise.graph.trace import operators
from lanewise.graph.trace.traced import Traced
from lanewise.ir.types import index

_HISTORY_BYTES = 1 << 30
_LEVELS, _FEWEST_KEPT, _MOST_KEPT = 3, 4, 32
"""Of checkpoints, for a loop whose end is computed. Beyond their product, a turn's state takes several to find."""
_SMALL_SHARE = 4


def gradients(graph: Graph, node: Node, given: Gradients, wanted: Sequence[Node]) -> dict[Node, Gradient]:
    rule: Control = node.attr
    for launch in (x for body in rule.bodies for x in body.nodes_for(body.results) if x.op == "launch"):
        launches.require_repeatable(launch.attr.specialization)
    if rule.kind == "loop":
        found = _Reversal(graph, node, given, wanted).gradients()
    elif rule.kind == "branch":
        found = _of_branch(graph, rule, given, wanted)
    else:
        found = _of_inline(graph, rule, given, wanted)
    totals: dict[Node, Traced] = {}
    for variable, value in found:
        totals[variable] = totals[variable] + value if variable in totals else value
    return {variable: Gradient(value, True) for variable, value in totals.items() if variable in wanted}


def _pulled(graph: Graph, variables: Sequence[Node], seeds: Sequence[tuple[Node, Traced]]) -> list[Node]:
    found = gradients_of(graph, variables, [(node, Gradient(seed, True)) for node, seed in seeds])
    pairs = zip(variables, found, strict=True)
    return [
        (zero_gradient(graph, node) if value is None else value.astype(gradient_type(node))).node
        for node, value in pairs
    ]


def _backward_body(graph: Graph, body: Body, given: Gradients, variables: Sequence[Node]) -> Body:
    results = _pulled(graph, variables, [(body.results[k], each.value) for k, each in given.items()])
    return Body(body.start, body.params, results, {*body.outer, *(each.value.node for each in given.values())})


def _of_branch(graph: Graph, rule: Control, given: Gradients, wanted: Sequence[Node]) -> list[tuple[Node, Traced]]:
    assert rule.head is not None
    start, arms = len(graph.nodes), []
    for body in rule.bodies:
        arms.append(_backward_body(graph, body, given, wanted))
        graph.forget_since(start)
    return list(zip(wanted, control.branch(Traced(graph, rule.head), arms), strict=True))


def _of_inline(graph: Graph, rule: Control, given: Gradients, wanted: Sequence[Node]) -> list[tuple[Node, Traced]]:
    (body,), start = rule.bodies, len(graph.nodes)
    outer = dict(zip(body.params, rule.inits, strict=True)) | {node: node for node in body.free}
    variables = [node for node, value in outer.items() if value in wanted]
    backward = _backward_body(graph, body, given, variables)
    graph.forget_since(start)
    values = control.inline(graph, backward, [Traced(graph, each) for each in rule.inits if each])
    return [(outer[node] or node, value) for node, value in zip(variables, values, strict=True)]


class _Reversal:
    def __init__(self, graph: Graph, node: Node, given: Gradients, wanted: Sequence[Node]) -> None:
        self._graph, self._node, self._given, self._rule = graph, node, given, node.attr
        body = self._body = node.attr.bodies[0]
        *self._params, counter = body.params
        self._scalars = [k for k, param in enumerate(self._params) if param.is_scalar]
        self._slots = [k for k, param in enumerate(self._params) if param.type.is_inexact]
        self._free = [each for each in body.free if each in wanted]
        start, variables = len(graph.nodes), [*(self._params[k] for k in self._slots), *self._free]
        totals = [control.parameter(graph, zero_gradient(graph, each).node, False) for each in variables]
        results = [*(body.results[k] for k in self._slots), *self._free]
        pulled = _pulled(graph, variables, list(zip(results, totals, strict=True)))
        graph.forget_since(start)
        own = [each.node for each in totals]
        self._saved = _to_save(Body(body.start, [*body.params, *own], pulled, body.outer), self._params)
        self._backward = Body(body.start, [*self._saved, counter, *own], pulled, body.outer)
        self._forward = Body(body.start, body.params, [*body.results, *self._saved], body.outer)

    def gradients(self) -> list[tuple[Node, Traced]]:
        graph, rule, given = self._graph, self._rule, self._given
        totals = [
            given[k].value.astype(gradient_type(self._params[k]))
            if k in given
            else zero_gradient(graph, self._params[k])
            for k in self._slots
        ]
        totals += [zero_gradient(graph, each) for each in self._free]
        count = Traced(graph, rule.head)
        if rule.trips is not None:
            count = Traced(graph, graph.node("result", (self._node,), (), index, rule.trips, is_scalar=True))
        state = [Traced(graph, each) for each in rule.inits]
        totals = self._reversed(state, primitives.literal(graph, 0, index), count, totals, self._capacities())
        return list(zip([*(rule.inits[k] for k in self._slots), *self._free], totals, strict=True))

    def _capacities(self) -> list[int]:
        """How many turns each level keeps. A last one of 0 keeps none."""
        head, (saved, state) = self._rule.head, (_nbytes(each) for each in (self._saved, self._params))
        most = int(head.attr) if head.op == "literal" else math.inf
        if most * max(saved, 1) <= _HISTORY_BYTES // (1 if self._rule.flag is None else 16):
            return [max(int(most), 1)]
        if self._rule.flag is None and most < math.inf:
            segments = max(round(math.sqrt(most * saved / max(state, 1))), 1)
            return [segments, -(-int(most) // segments)]
        return [*[min(max(_HISTORY_BYTES // (_LEVELS * max(state, 1)), _FEWEST_KEPT), _MOST_KEPT)] * _LEVELS, 0]

    def _turn(self, counter: Traced, state: Sequence[Traced]) -> tuple[list[Traced], list[Traced]]:
        """The next state, and what is saved."""
        values = control.inline(self._graph, self._forward, [*state, counter])
        return values[: len(state)], values[len(state) :]

    def _advanced(self, state: Sequence[Traced], first: Traced, count: Traced) -> list[Traced]:
        return control.loop(count, state, lambda k, now: self._turn(first + k, now)[0], self._scalars)

    def _reversed(
        self, state: Sequence[Traced], first: Traced, count: Traced, totals: Sequence[Traced], capacities: Sequence[int]
    ) -> list[Traced]:
        """The gradients before `count` turns from `first` on, from the state there and the gradients after them."""
        (capacity, *deeper), graph, size = capacities, self._graph, len(state)
        span = (count + (capacity - 1)) // capacity if deeper else primitives.literal(graph, 1, index)
        span = operators.of_numbers("maximum", [span, primitives.literal(graph, 1, index)])
        parts, kept = (count + span - 1) // span, (self._params if deeper else self._saved) * bool(capacity)

        def length(k: Traced) -> Traced:
            return operators.of_numbers("minimum", [span, count - k * span])

        def forward(k: Traced, values: list[Traced]) -> list[Traced]:
            now = values[:size]
            after, items = (
                (self._advanced(now, first + k * span, length(k)), now) if deeper else self._turn(first + k, now)
            )
            return [*after, *(control.with_row(history, k, x) for history, x in zip(values[size:], items, strict=True))]

        blank = [primitives.full(graph, (capacity, *each.shape), 0, each.type.concrete) for each in kept]
        histories = control.loop(parts, [*state, *blank], forward, self._scalars)[size:] if kept else []

        def backward(j: Traced, later: list[Traced]) -> list[Traced]:
            k = parts - 1 - j
            items = [_row(history, k, like) for history, like in zip(histories, kept, strict=True)]
            if deeper:
                return self._reversed(items, first + k * span, length(k), later, deeper)
            if not capacity:
                items = self._turn(first + k, self._advanced(state, first, k))[1]
            return control.inline(graph, self._backward, [*items, first + k, *later])

        return control.loop(parts, totals, backward)


def _nbytes(nodes: Sequence[Node]) -> int:
    return sum(each.size * each.type.itemsize for each in nodes)


def _row(history: Traced, k: Traced, like: Node) -> Traced:
    row = history[views.Moving(k)]
    return operators.astype(calls.fetched(row), like.type) if like.is_scalar else row


def _to_save(backward: Body, params: Sequence[Node]) -> list[Node]:
    """The params that it reads. Of one that it reads only in small parts, such as a trajectory, those parts."""
    needed = backward.nodes_for(backward.results)
    users = defaultdict[Node, list[Node]](list)
    for node in needed:
        for operand in () if node in backward.params or node in backward.free else set(node.kind.operands(node)):
            users[operand].append(node)

    def parts_of(param: Node) -> list[Node]:
        parts, pending = list[Node](), [param]
        while pending:
            if (node := pending.pop()).size * _SMALL_SHARE <= param.size:
                parts.append(node)
                continue
            if node in backward.results or any(
                x.op not in ("view", "shift", "update") or x.args[0] is not node for x in users[node]
            ):
                return [param]
            pending += users[node]
        return parts

    return list(dict.fromkeys(part for param in params if param in needed for part in parts_of(param)))
