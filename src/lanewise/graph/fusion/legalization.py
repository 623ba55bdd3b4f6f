"""From a trace to the graph that fusion reads.

This comes after differentiation. It keeps only what the results need, drops what only derivatives care about, cuts
reductions into rows and chunks, and gives each update one window.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.graph.fusion.storage import Storage, dense
from lanewise.graph.model.nodes import Graph, Node, ancestors
from lanewise.graph.model.trace import Trace
from lanewise.graph.primitives import tuples, updates
from lanewise.graph.primitives.control import Control
from lanewise.runtime.plan.builder import PlanBuilder


@dataclass(eq=False)
class ControlCall:
    """A loop or a branch. Its bodies are planned when the places of its operands are known.

    The call's `args` are the head, the first values of a loop's scalar slots, and then those of `free`.
    """

    name: str
    control: Control
    slots: Sequence[int]
    """Those that are needed."""
    free: Sequence[Node]

    @property
    def is_effect(self) -> bool:
        return self.control.effect in self.slots

    def changes(self, k: int) -> bool:
        """Whether a result is made in the memory of its first value."""
        return self.control.inits[k] is not None


class Legalized:
    """One graph for fusion: that of a call, or of a body inside it."""

    def __init__(self, trace: Trace, builder: PlanBuilder) -> None:
        self.graph = Graph(trace.graph.wrap, builder.traits)
        self.inputs: dict[Any, Storage] = {}
        """The arrays that are in memory at the start. Those of the call are under their numbers."""
        self._trace, self._builder = trace, builder
        self._numbers = {node: number for number, node in trace.parameters.items()}
        self._numbers |= {span.node: number for number, span in trace.spans.items()}
        self._nodes: dict[Node, Any] = {}
        self._live: dict[Node, list[int]] = defaultdict(list)

    def bind(self, node: Node, place: Storage | int) -> None:
        """Say where a body finds a value: in some memory, or in the scalar of this number."""
        if isinstance(place, int):
            self._nodes[node] = self.graph.node("argument", (), (), node.dtype, place, is_scalar=True)
        else:
            self.memory(place, node)

    def memory(self, place: Storage, holds: Node | None) -> Storage:
        """An outer graph's storage as an input of this one, and as the place of a node."""
        node = self.graph.node("input", (), place.node.shape, place.node.dtype, key := object(), place.strides)
        self.inputs[key] = Storage(place.number, place.name, node, place.strides, place.offset)
        self._nodes |= {holds: node} if holds else {}
        return self.inputs[key]

    def add(self, roots: Iterable[Node]) -> None:
        """All at once, since a loop computes only the results that are known to be needed."""

        def parents(node: Node) -> Sequence[Node]:
            if node in self._nodes or node in self._trace.replacements:
                return () if node in self._nodes else [self._trace.replacements[node]]
            return () if node in self._numbers or _is_empty_result(node) else node.kind.operands(node)

        needed = [node for node in ancestors(roots, parents) if node not in self._nodes]
        for node in (each for each in needed if _is_of_control(each) and each.size):
            self._live[node.args[0]].append(node.attr)
        for node in needed:
            self[node]

    def __getitem__(self, node: Node) -> Any:
        if node not in self._nodes:
            self._nodes[node] = self._rewritten(node)
        return self._nodes[node]

    def _rewritten(self, node: Node) -> Any:
        if node in self._trace.replacements:
            return self[self._trace.replacements[node]]
        if node in self._numbers:
            return self._parameter(node, self._numbers[node])
        if node.op == "constant" or _is_empty_result(node):
            elements = node.attr if node.size else b""
            number = self._builder.constant(np.frombuffer(elements, node.type.numpy).reshape(node.shape))
            self.inputs[number] = dense(number, "constant", self._input(node, number))
            return self.inputs[number].node
        if node.op == "control":
            return self._control(node)
        if _is_of_control(node):
            return self[node.args[0]][node.attr]
        operands = [self[each] for each in node.kind.operands(node)]
        self.graph.regions = node.regions
        return node.kind.legalized(self.graph, node, operands)

    def _parameter(self, node: Node, number: int) -> Node:
        if node.is_scalar:
            return self.graph.node("argument", (), (), node.dtype, number, is_scalar=True)
        arguments, span = self._builder.arguments, self._trace.spans.get(number)
        strides, offset = ((1,), span.offset) if span else (arguments.view(number).strides, 0)
        self.inputs[number] = Storage(number, arguments.names[number], self._input(node, number), strides, offset)
        return self.inputs[number].node

    def _input(self, node: Node, number: int) -> Node:
        return self.graph.node("input", (), node.shape, node.dtype, number, node.layout)

    def _control(self, node: Node) -> Mapping[int, Node]:
        control, graph = node.attr, self.graph
        needs = [control.needs(k) for k in self._live[node]]
        slots = sorted({slot for each in needs for slot in each.slots})
        outer = {x: self[x] for x in node.args if any(x in each.outer for each in needs)}
        if control.kind == "inline":
            return self._inlined(control, outer, slots)
        bodies, inits = control.bodies, {k: control.inits[k] for k in slots}
        models = {k: [bodies[0].params[k]] if control.kind == "loop" else [x.results[k] for x in bodies] for k in slots}
        scalars = [k for k in slots if all(each.is_scalar for each in models[k])]
        changed = {k: init for k, init in inits.items() if init is not None and k not in scalars}
        read = {each for body in bodies for k in slots for each in body.reads(k)}
        free = [x for x in outer if x in read and (control.kind == "loop" or x not in changed.values())]
        firsts = [outer[inits[k]] for k in scalars if control.kind == "loop"]
        attr = ControlCall(f"a {control.kind}", control, slots, free)
        call = graph.node("call", (outer[control.head], *firsts, *map(outer.__getitem__, free)), (), None, attr)
        results = {
            k: graph.node("result", (call,), each[0].shape, each[0].dtype, k, is_scalar=k in scalars)
            for k, each in models.items()
        }
        return results | {k: updates.wholly(*tuples.wrapped(graph, [outer[x], results[k]])) for k, x in changed.items()}

    def _inlined(self, control: Control, outer: dict[Node, Node], slots: Sequence[int]) -> Mapping[int, Node]:
        (body,), saved = control.bodies, (self._nodes, self._live)
        given = {param: outer[x] for param, x in zip(body.params, control.inits, strict=True) if x in outer}
        self._nodes, self._live = {x: outer[x] for x in body.free if x in outer} | given, defaultdict(list)
        try:
            self.add(body.results[k] for k in slots)
            return {k: self[body.results[k]] for k in slots}
        finally:
            self._nodes, self._live = saved


def _is_empty_result(node: Node) -> bool:
    """A loop or a branch has nothing to compute for it, and no kernel could store it."""
    return _is_of_control(node) and not node.size


def _is_of_control(node: Node) -> bool:
    return node.op == "result" and node.args[0].op == "control"
