"""Rewrites of a graph, before it is cut, that let more of it be Lanewise's."""

from __future__ import annotations

import torch
from torch import fx

from lanewise.interop.aten.examples import example, why_left
from lanewise.interop.aten.rules import attention

aten = torch.ops.aten
_LENGTHS = {4: 0, 5: 1}
"""The results of an attention that are the length of an argument."""


def prepare(graph: fx.Graph) -> None:
    for node in list(graph.nodes):
        if node.target is aten.cat.default:
            _drop_empty_parts(node)
        elif node.target is aten._assert_tensor_metadata.default:  # Tracing has tested it.
            graph.erase_node(node)
        elif node.target in attention.FORWARD and why_left(node) is None:
            _replace_extras(graph, node)


def _drop_empty_parts(node: fx.Node) -> None:
    """An empty cache is one of these, and it need not even have the others' axes."""
    kept = [each for each in node.args[0] if not any(type(n) is int and n == 0 for n in example(each).shape)]
    if any(example(each).dtype is example(node).dtype for each in kept):
        node.update_arg(0, kept)


def _replace_extras(graph: fx.Graph, node: fx.Node) -> None:
    """Besides its two real results, it gives its backward pass two lengths, and seeds that only dropout would read."""
    for item in [user for user in node.users if user.args[1] >= 2]:
        with graph.inserting_before(node):
            if isinstance(value := example(item), torch.Tensor):
                options = {"dtype": value.dtype, "device": value.device}
                made = graph.call_function(torch.empty, (list(value.shape),), options)
            else:
                made = (
                    None
                    if value is None
                    else graph.call_function(aten.sym_size.int, (node.args[_LENGTHS[item.args[1]]], 2))
                )
        for user in list(item.users):
            user.args = fx.map_arg(user.args, lambda each, item=item, made=made: made if each is item else each)
        if made is not None:
            made.meta["val"] = value
        graph.erase_node(item)
