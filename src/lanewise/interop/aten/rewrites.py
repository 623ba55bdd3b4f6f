"""Rewrites of a graph, before it is cut, that let more of it be Lanewise's."""

from __future__ import annotations

import torch
from torch import fx

from lanewise.interop.aten import attention_rewrites
from lanewise.interop.aten.examples import example

aten = torch.ops.aten


def simplify(graph: fx.Graph) -> None:
    """This comes before a graph is parted into its two passes, so that what it drops is not saved."""
    for node in graph.find_nodes(op="call_function", target=aten._assert_tensor_metadata.default):
        graph.erase_node(node)  # Tracing has tested it.
    for node in graph.find_nodes(op="call_function", target=aten.cat.default):
        _drop_empty_parts(node)
    attention_rewrites.simplify_masks(graph)


def prepare(graph: fx.Graph) -> None:
    """For one pass."""
    simplify(graph)
    attention_rewrites.simplify_forward_passes(graph)


def _drop_empty_parts(node: fx.Node) -> None:
    """An empty cache is one of these, and it need not even have the others' axes."""
    kept = [each for each in node.args[0] if not any(type(n) is int and n == 0 for n in example(each).shape)]
    if any(example(each).dtype is example(node).dtype for each in kept):
        node.update_arg(0, kept)
