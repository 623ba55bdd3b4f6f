"""Cutting a graph into segments, and the operators between them that PyTorch runs.

A segment's results are never views. PyTorch makes those from what is stored, so they alias as in eager mode.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import torch
from torch import fx

from lanewise.interop.aten.examples import bytes_of, example, results_of, why_left
from lanewise.interop.aten.segments import segment_of
from lanewise.interop.aten.table import RULES, Work
from lanewise.private_apis import for_torch_compile

_LONG, _LONGEST = 100, 2000
"""The operators after which a segment ends at a product, and anywhere."""


def partitioned(graph: fx.Graph) -> fx.Graph:
    """It takes its arguments as one list, which it empties, so that each is freed after its last use.

    A node's `meta` has the `segment` that it runs and `examples` of the inputs, or why it is `left` to PyTorch.
    """
    return _Partition(graph).made


class _Partition:
    def __init__(self, graph: fx.Graph) -> None:
        self.made, self._copies = fx.Graph(), dict[fx.Node, fx.Node]()
        self._order = {node: k for k, node in enumerate(graph.nodes)}
        self._left = {node: why_left(node) for node in graph.nodes if node.op == "call_function"}
        self._open: dict[fx.Node, bool] = {}
        """The nodes of the segment so far, each with whether it follows from a reduction there."""
        self._done: set[fx.Node] = set()
        self._device = None
        self._anchors: dict[Any, fx.Node] = {}
        arguments = self.made.placeholder("arguments")
        for k, node in enumerate(graph.find_nodes(op="placeholder")):
            self._copies[node] = self.made.call_function(operator.getitem, (arguments, k))
        self.made.call_method("clear", (arguments,))
        for node in graph.nodes:
            if node in self._copies or node in self._open or node in self._done or self._is_free(node):
                continue
            if self._is_ours(node):
                self._add(node)
            else:
                self._leave(node)

    def _is_ours(self, node: fx.Node) -> bool:
        return node in self._left and self._left[node] is None

    def _is_free(self, node: fx.Node) -> bool:
        is_item = node.target is operator.getitem
        return self._is_ours(node) and (
            self._is_free(node.args[0]) if is_item else RULES[node.target].work is Work.NONE
        )

    def _sources(self, node: fx.Node) -> tuple[list[fx.Node], list[fx.Node]]:
        """The stored values that it reads, and the free nodes through which it does."""
        stored, free, pending = dict[fx.Node, None](), dict[fx.Node, None](), node.all_input_nodes
        while pending:
            if not self._is_free(each := pending.pop()):
                stored[each] = None
            elif each not in free:
                free[each] = None
                pending += each.all_input_nodes
        return list(stored), list(free)

    def _add(self, node: fx.Node) -> None:
        """A cut before a product is free, as that reads memory. After a reduction, it falls alike in each layer."""
        work, device = RULES[node.target].work, results_of(node)[0].device
        follows_reduction = any(self._open.get(each) for each in self._sources(node)[0])
        is_boundary = work in (Work.PRODUCT, Work.ATTENTION) and (follows_reduction or len(self._open) > _LONG)
        if is_boundary or device != self._device or len(self._open) > _LONGEST:
            self._close()
            follows_reduction = False
            if node in self._done:
                return
        items = node.users if isinstance(example(node), tuple | list) else ()
        self._open |= dict.fromkeys([node, *items], follows_reduction or work in (Work.REDUCTION, Work.ATTENTION))
        self._device = device

    def _leave(self, node: fx.Node) -> None:
        """One that neither reads the segment so far nor changes anything goes before it."""
        may_write = node.op == "output" or (isinstance(node.target, _OPERATORS) and not _only_reads(node.target))
        if may_write or any(each in self._open for each in self._sources(node)[0]):
            self._close()
        for each in sorted(self._sources(node)[1], key=self._order.__getitem__):
            self._copy(each)
        self._copy(node)
        if isinstance(node.target, _OPERATORS) and _is_work(node):
            self._copies[node].meta["left"] = self._left[node]

    def _copy(self, node: fx.Node) -> None:
        if node not in self._copies:
            self._copies[node] = self.made.node_copy(node, self._copies.__getitem__)
            self._copies[node].meta = {}

    def _readers(self, node: fx.Node) -> set[fx.Node]:
        """Those that are not in the segment."""
        found, pending = set(), list(node.users)
        while pending:
            if self._is_free(user := pending.pop()):
                pending += user.users
            elif user not in self._open:
                found.add(user)
        return found

    def _take_later_maps(self) -> None:
        """A later map that is a value's only reader joins the segment, which spares storing that value."""
        pending = list(self._open)
        while pending:
            if len(readers := self._readers(node := pending.pop())) != 1 or not self._is_ours(user := readers.pop()):
                continue
            is_ready = all(each in self._open or each in self._copies for each in self._sources(user)[0])
            if is_ready and RULES[user.target].work is Work.MAP and bytes_of(user) <= bytes_of(node) < math.inf:
                self._open[user] = False
                pending.append(user)

    def _close(self) -> None:
        self._take_later_maps()
        self._done.update(self._open)
        if outputs := [node for node in self._open if self._readers(node)]:
            nodes = {*self._open, *(each for node in self._open for each in self._sources(node)[1])}
            segment, inputs = segment_of(sorted(nodes, key=self._order.__getitem__), outputs)
            given = tuple(self._anchor() if each is None else self._copies[each] for each in inputs)
            call = self.made.call_function(_calling(segment.run), given)
            call.meta["segment"] = segment
            call.meta["examples"] = [
                example(outputs[0]).new_empty(1) if each is None else example(each)
                for each in inputs[: segment.needed_count]
            ]
            for k, node in enumerate(outputs):
                self._copies[node] = self.made.call_function(operator.getitem, (call, k))
        self._open = {}

    def _anchor(self) -> fx.Node:
        """A call has no other way to learn its device."""
        if self._device not in self._anchors:
            self._anchors[self._device] = self.made.call_function(torch.empty, (1,), {"device": self._device})
        return self._anchors[self._device]


_OPERATORS = for_torch_compile("OperatorBase")


def _calling(run: Any) -> Any:
    """A graph's code can name a function, and not a method."""

    def segment(*values: Any) -> Any:
        return run(*values)

    return segment


def _only_reads(target: Any) -> bool:
    return hasattr(target, "_schema") and not target._schema.is_mutable


def _is_work(node: fx.Node) -> bool:
    """Unlike a view, a size or an assertion."""
    has_tensor = any(isinstance(each, torch.Tensor) for each in results_of(node))
    return has_tensor and not getattr(node.target, "is_view", False)
