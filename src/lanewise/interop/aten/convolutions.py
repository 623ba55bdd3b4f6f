"""Gives 16-bit convolutions their images with the channels last, which spares tensor cores two transposes each."""

from __future__ import annotations

import torch
from torch import fx

from lanewise.interop.aten.examples import arguments_of, example, layout_of, why_left
from lanewise.interop.aten.table import RULES, Work

aten = torch.ops.aten


def put_channels_last(graph: fx.Graph) -> None:
    """The result then lies that way too, so this is only done where nothing can see its strides."""
    copies: dict[fx.Node, fx.Node] = {}
    for node in graph.find_nodes(op="call_function", target=aten.convolution.default):
        arguments = arguments_of(node)
        image = arguments["input"]
        is_plain = arguments["groups"] == 1 and not arguments["transposed"] and example(node).ndim == 4
        if not (is_plain and example(node).itemsize == 2 and node.users and all(map(_ignores_strides, node.users))):
            continue
        if image not in copies:
            copies[image] = _with_channels_last(image, node)
        node.update_arg(0, copies[image])
        if copies[image] is not image:
            node.meta["val"] = torch.empty_like(example(node), memory_format=torch.channels_last)


def _ignores_strides(node: fx.Node) -> bool:
    return node.op == "call_function" and not why_left(node) and RULES[node.target].work is not Work.NONE


def _with_channels_last(image: fx.Node, first_user: fx.Node) -> fx.Node:
    """Later rules read the copy too, so a segment that makes the image stores it just once."""
    with image.graph.inserting_before(first_user):
        copy = image.graph.call_function(aten.clone.default, (image,), {"memory_format": torch.channels_last})
    copy.meta["val"] = torch.empty_like(example(image), memory_format=torch.channels_last)
    if why_left(copy) or layout_of(example(copy)) == layout_of(example(image)):
        image.graph.erase_node(copy)
        return image
    image.replace_all_uses_with(copy, lambda user: user > first_user and _ignores_strides(user))
    return copy
