"""Rewrites of a graph, before it is cut, that let more of it be Lanewise's."""

from __future__ import annotations

import functools
import operator

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from lanewise.interop.aten import attention_rewrites, convolutions
from lanewise.interop.aten.examples import example
from lanewise.interop.aten.table import overloads

aten = torch.ops.aten
_IN_PLACE = dict(
    zip(
        overloads("index_put index_copy index_add scatter_add"),
        overloads("index_put_ index_copy_ index_add_ scatter_add_"),
        strict=True,
    )
)


def simplify(graph: fx.Graph) -> None:
    """This comes before a graph is parted into its two passes, so that what it drops is not saved."""
    for node in graph.find_nodes(op="call_function", target=aten._assert_tensor_metadata.default):
        graph.erase_node(node)  # Tracing has tested it.
    for node in graph.find_nodes(op="call_function", target=aten.cat.default):
        _drop_empty_parts(node)
    attention_rewrites.simplify_masks(graph)
    attention_rewrites.share_heads(graph)
    graph.eliminate_dead_code()


def prepare(graph: fx.Graph) -> None:
    """For one pass."""
    simplify(graph)
    attention_rewrites.replace_extras(graph)
    convolutions.put_channels_last(graph)
    for node in graph.find_nodes(op="call_function", target=aten.copy_.default):
        _write_in_place(node)


def keep_copies_of_inputs(joint: fx.Graph) -> None:
    """PyTorch copies an input that it overwrites after the forward pass, so the backward pass cannot copy it again."""
    for node in joint.find_nodes(op="call_function", target=aten.clone.default):
        if node.args[0].op == "placeholder" and not node.kwargs and len(node.args[0].users) == 1:
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def save_before_writes(forward: fx.Graph, backward: fx.Graph, result_count: int) -> None:
    """PyTorch may save an input that the forward pass then overwrites, to compute again from its old value."""
    writes, later = (each.find_nodes(op="call_function", target=aten.copy_.default) for each in (forward, backward))
    # What the backward pass writes too must stay the input itself.
    written = {each.args[0].name for each in writes} - {each.args[0].name for each in later}

    @functools.cache
    def kept(node: fx.Node) -> fx.Node:
        if node.name in written:
            with forward.inserting_before(next(each for each in forward.nodes if each.op != "placeholder")):
                copy = forward.call_function(aten.clone.default, (node,))
            copy.meta["val"] = example(node).clone()
            return copy
        if not _is_view(node) or (base := kept(node.args[0])) is node.args[0]:
            return node
        with forward.inserting_after(node):
            return forward.node_copy(node, lambda each: base if each is node.args[0] else each)

    output = forward.output_node()
    results, saved = output.args[0][:result_count], output.args[0][result_count:]
    output.update_arg(0, (*results, *map(kept, saved)))


def _is_view(node: fx.Node) -> bool:
    return _is_view(node.args[0]) if node.target is operator.getitem else getattr(node.target, "is_view", False)


def _drop_empty_parts(node: fx.Node) -> None:
    """An empty cache is one of these, and it need not even have the others' axes."""
    kept = [each for each in node.args[0] if not any(type(n) is int and n == 0 for n in example(each).shape)]
    if any(example(each).dtype is example(node).dtype for each in kept):
        node.update_arg(0, kept)


def _write_in_place(copy: fx.Node) -> None:
    """A write to a few elements of an input, such as a cache, comes as a whole new tensor that is copied back."""
    target, value = copy.args[:2]
    if value.target not in _IN_PLACE or value.args[0] is not target or {*target.users} != {value, copy}:
        return
    others: list[fx.Node] = []
    fx.map_arg((value.args[1:], value.kwargs), others.append)
    if target not in others and not copy.users and not _may_be_returned(value):
        value.target = _IN_PLACE[value.target]
        copy.graph.erase_node(copy)


def _may_be_returned(node: fx.Node) -> bool:
    """It, or a view of it."""
    views = [user for user in node.users if user.target is operator.getitem or getattr(user.target, "is_view", False)]
    return any(user.op == "output" for user in node.users) or any(map(_may_be_returned, views))
