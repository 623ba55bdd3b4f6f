"""Rewrites around a graph's attention. They undo what a model does only for the sake of PyTorch's kernels."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import torch
from torch import fx

from lanewise.interop.aten.examples import arguments_of, example, why_left
from lanewise.interop.aten.rules import attention
from lanewise.interop.aten.table import RULES, Work, overloads
from lanewise.private_apis import for_torch_compile

aten = torch.ops.aten
_LENGTHS = {4: 0, 5: 1}
"""The results of an attention that are the length of an argument."""
_CONVERSIONS = overloads("where.self scalar_tensor expand constant_pad_nd slice.Tensor _to_copy")
"""How each layer makes the floats that a kernel takes from the model's one mask."""
_REPEAT = [overloads(names) for names in ("view _unsafe_view", "clone", "expand", "unsqueeze")]


def simplify_masks(graph: fx.Graph) -> None:
    """A model that is being traced spells out its causal mask, and a kernel would then visit every hidden block."""
    shared, is_causal = dict[Hashable, fx.Node](), dict[fx.Node, bool]()
    for node in [each for each in graph.nodes if each.target in RULES and RULES[each.target].work is Work.ATTENTION]:
        arguments = arguments_of(node)
        name = "attn_mask" if "attn_mask" in arguments else "attn_bias"
        if arguments.get(name) is None or why_left(node):
            continue
        mask = shared.setdefault(_recipe(arguments[name]), arguments[name])
        if mask not in is_causal:
            is_causal[mask] = _is_constant(mask) and _is_causal(_evaluated(mask))
        if is_causal[mask] and str(example(arguments["query"]).shape[2]) == str(example(mask).shape[-1]):
            _set(node, name, None)
            _set(node, "is_causal", True)
        else:
            _set(node, name, mask)
    if shared:
        graph.eliminate_dead_code()


def _recipe(node: fx.Node) -> str:
    if node.target not in _CONVERSIONS:
        return str(node.name)
    return f"{node.target}{fx.map_arg((node.args, node.kwargs), _recipe)}"


def _ancestors(node: fx.Node) -> list[fx.Node]:
    found, pending = {node}, [node]
    while pending:
        pending += (new := set(pending.pop().all_input_nodes) - found)
        found |= new
    return sorted(found)


def _is_constant(node: fx.Node) -> bool:
    """No operator with a rule draws random numbers."""
    return all(each.op == "call_function" and each.target in RULES for each in _ancestors(node))


def _evaluated(node: fx.Node) -> Any:
    values: dict[fx.Node, Any] = {}
    with for_torch_compile("disable_current_modes")():
        for each in _ancestors(node):
            args, kwargs = fx.map_arg((each.args, each.kwargs), values.__getitem__)
            values[each] = each.target(*args, **kwargs)
    return values[node]


def _is_causal(mask: Any) -> bool:
    if mask.ndim < 2 or mask.shape[-1] != mask.shape[-2] or not mask.is_floating_point():
        return False
    with for_torch_compile("disable_current_modes")():
        mask = mask[tuple(slice(None if stride else 1) for stride in mask.stride()[:-2])]
        return bool((mask == torch.full(mask.shape[-2:], -math.inf, device=mask.device).triu(1)).all())


def _set(node: fx.Node, name: str, value: Any) -> None:
    if (position := [*arguments_of(node)].index(name)) < len(node.args):
        node.update_arg(position, value)
    else:
        node.update_kwarg(name, value)


def simplify_forward_passes(graph: fx.Graph) -> None:
    for node in [each for each in graph.nodes if each.target in attention.FORWARD and why_left(each) is None]:
        _replace_extras(graph, node)
        keys, values = map(_before_repeating, node.args[1:3])
        if keys and values and str(example(keys).shape[1]) == str(example(values).shape[1]):
            node.args = node.args[0], keys, values, *node.args[3:]


def _before_repeating(node: fx.Node) -> fx.Node | None:
    """The heads of which this has each several times in a row, if it is so made."""
    chain = [node]
    for targets in _REPEAT:
        if chain[-1].target not in targets:
            return None
        chain.append(chain[-1].args[0])
    merged, _, spread, single, source = ([*map(str, example(each).shape)] for each in chain)
    others = [source[0], *source[2:]]
    is_repeat = len(source) == 4 and single == [*source[:2], "1", *source[2:]] and spread[:2] + spread[3:] == source
    return chain[-1] if is_repeat and [merged[0], *merged[2:]] == others else None


def _replace_extras(graph: fx.Graph, node: fx.Node) -> None:
    """Besides its two real results, it gives its backward pass two lengths, and seeds that only dropout would read."""
    for item in [user for user in node.users if user.args[1] >= 2]:
        made, value = None, example(item)
        with graph.inserting_before(node):
            if isinstance(value, torch.Tensor):
                made = graph.call_function(
                    torch.empty, ([*value.shape],), {"dtype": value.dtype, "device": value.device}
                )
            elif value is not None:
                made = graph.call_function(aten.sym_size.int, (node.args[_LENGTHS[item.args[1]]], 2))
        for user in list(item.users):
            user.args = fx.map_arg(user.args, lambda each, item=item, made=made: made if each is item else each)
        if made is not None:
            made.meta["val"] = value
        graph.erase_node(item)
