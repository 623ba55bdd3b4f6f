"""Rewrites around a graph's attention. They undo what a model does only for the sake of PyTorch's kernels."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, Literal

import torch
from torch import fx

from lanewise.analysis.reachability import reached
from lanewise.interop.aten.examples import arguments_of, example, why_left
from lanewise.interop.aten.rules import attention
from lanewise.interop.aten.table import RULES, Work, overloads
from lanewise.ops.attending.definition import WIDEST
from lanewise.private_apis import for_torch_compile

aten = torch.ops.aten
_LENGTHS = {4: 0, 5: 1}
"""The results of an attention that are the length of an argument."""
_CONVERSIONS = overloads("where.self scalar_tensor expand constant_pad_nd slice.Tensor _to_copy clone")
"""How each layer makes the floats that a kernel takes from the model's one mask."""
_Meaning = Literal["causal", "nothing", None]
_REPEAT = [overloads(names) for names in ("view _unsafe_view", "clone", "expand", "unsqueeze")]


def _ours(graph: fx.Graph) -> list[fx.Node]:
    found = [node for node in graph.nodes if node.target in RULES and RULES[node.target].work is Work.ATTENTION]
    return [node for node in found if why_left(node) is None]


def prepare_masks(graph: fx.Graph) -> None:
    """For Dynamo's graph, in which PyTorch has not yet chosen a kernel for each attention."""
    for node in graph.find_nodes(op="call_function", target=torch.nn.functional.scaled_dot_product_attention):
        node.target = _attention


def _attention(query: Any, key: Any, value: Any, attn_mask: Any = None, *args: Any, **kwargs: Any) -> Any:
    attend, mask = torch.nn.functional.scaled_dot_product_attention, attn_mask
    has_dropout = args[0] if args else kwargs.get("dropout_p")
    if mask is None or not (query.is_cuda and mask.ndim) or has_dropout or query.shape[-1] > WIDEST:
        return attend(query, key, value, mask, *args, **kwargs)
    # With gaps or repeats along a mask's rows, PyTorch would store all the scores, and give a dense result.
    has_gaps = mask.stride(-1) != 1
    if mask.dtype is torch.bool:  # For cuDNN, some versions make False -65504, which hides nothing for certain.
        mask = torch.where(mask, 0.0, -math.inf).to(query.dtype)
    result = attend(query, key, value, mask.contiguous() if has_gaps else mask, *args, **kwargs)
    return result.contiguous() if has_gaps else result


def simplify_masks(graph: fx.Graph) -> None:
    """A model that is being traced spells out its mask, even one that is causal or hides nothing."""
    shared, meanings = dict[Hashable, fx.Node](), dict[fx.Node, _Meaning]()
    for node in _ours(graph):
        arguments = arguments_of(node)
        name = "attn_mask" if "attn_mask" in arguments else "attn_bias"
        if arguments.get(name) is None:
            continue
        mask = shared.setdefault(_recipe(arguments[name]), arguments[name])
        if mask not in meanings:
            meanings[mask] = _meaning_of(_evaluated(mask)) if _is_constant(mask) else None
        is_square = str(example(arguments["query"]).shape[2]) == str(example(mask).shape[-1])
        is_causal = meanings[mask] == "causal" and is_square
        _set(node, name, None if is_causal or meanings[mask] == "nothing" else mask)
        if is_causal:
            _set(node, "is_causal", True)


def _recipe(node: fx.Node) -> str:
    if node.target not in _CONVERSIONS:
        return str(node.name)
    return f"{node.target}{fx.map_arg((node.args, node.kwargs), _recipe)}"


def _ancestors(node: fx.Node) -> list[fx.Node]:
    return sorted(reached([node], lambda each: each.all_input_nodes))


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


def _meaning_of(mask: Any) -> _Meaning:
    if mask.ndim < 2 or not mask.is_floating_point():
        return None
    with for_torch_compile("disable_current_modes")():
        mask = mask[tuple(slice(None if stride else 1) for stride in mask.stride()[:-2])]
        if not mask.any():
            return "nothing"
        causal = torch.full(mask.shape[-2:], -math.inf, device=mask.device).triu(1)
        return "causal" if mask.shape[-1] == mask.shape[-2] and (mask == causal).all() else None


def _set(node: fx.Node, name: str, value: Any) -> None:
    if (position := [*arguments_of(node)].index(name)) < len(node.args):
        node.update_arg(position, value)
    else:
        node.update_kwarg(name, value)


def share_heads(graph: fx.Graph) -> None:
    """A model repeats its keys' heads for kernels that cannot group them, and then adds up their gradients."""
    for node in _ours(graph):
        arguments, is_forward = arguments_of(node), node.target in attention.FORWARD
        keys, values = (_before_repeating(arguments[name]) for name in ("key", "value"))
        if not (keys and values and str(example(keys).shape[1]) == str(example(values).shape[1])):
            continue
        totals = {} if is_forward else {x: _total_of(x, keys) for x in node.users if x.args[1] in (1, 2) and x.users}
        if None in totals.values():
            continue
        _set(node, "key", keys)
        _set(node, "value", values)
        results = list(example(node))
        for item, total in totals.items():
            assert total is not None
            item.meta["val"] = results[item.args[1]] = example(total).squeeze(2)
            total.target, total.args, total.kwargs = aten.unsqueeze.default, (item, 2), {}
        node.meta["val"] = tuple(results)


def _total_of(gradient: fx.Node, heads: fx.Node) -> fx.Node | None:
    """The sum over the repeats of these heads, if that is a gradient's only use."""
    node = gradient
    while len(node.users) == 1 and (node := next(iter(node.users))).target in _REPEAT[0]:
        pass
    if node.target is not aten.sum.dim_IntList or node.args[1:] != ([2], True) or node.kwargs:
        return None
    sizes = [example(node).shape[k] for k in (0, 1, 3)] if example(node).ndim == 5 else None
    return node if str(sizes) == str([*example(heads).shape[:3]]) else None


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


def replace_extras(graph: fx.Graph) -> None:
    """Beside its two real results, a forward pass gives two lengths, and seeds that only dropout would read."""
    forward = [node for node in _ours(graph) if node.target in attention.FORWARD]
    for item in [user for node in forward for user in node.users if user.args[1] >= 2]:
        node, made, value = item.args[0], None, example(item)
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
