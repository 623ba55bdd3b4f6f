"""From a trace to the graph that fusion reads.

This comes after differentiation. It keeps only what the results need, drops what only derivatives care about, cuts
reductions into rows and chunks, and gives each update one window.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from lanewise.graph.fusion.storage import Storage, dense
from lanewise.graph.model.nodes import Graph, Node
from lanewise.graph.model.trace import Trace
from lanewise.runtime.plan.builder import PlanBuilder


class Legalized:
    def __init__(self, trace: Trace, roots: Iterable[Node], builder: PlanBuilder) -> None:
        self.graph = Graph(trace.graph.wrap, builder.traits)
        self.inputs: dict[int, Storage] = {}
        """The arrays that are in memory at the start, by their numbers."""
        self._trace, self._builder = trace, builder
        self._numbers = {node: number for number, node in trace.parameters.items()}
        self._numbers |= {span.node: number for number, span in trace.spans.items()}
        self._nodes: dict[Node, Any] = {}
        for node in trace.needed_for(roots):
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
        if node.op == "constant":
            number = self._builder.constant(np.frombuffer(node.attr, node.type.numpy).reshape(node.shape))
            self.inputs[number] = dense(number, "constant", self._input(node, number))
            return self.inputs[number].node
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
