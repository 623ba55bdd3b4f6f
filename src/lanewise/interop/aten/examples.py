"""What the example values of a graph's nodes tell: whether a rule applies, and how a result lies in memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from lanewise.interop.aten.numbers import DTYPES
from lanewise.interop.aten.rules import attention
from lanewise.interop.aten.table import RULES, Work
from lanewise.private_apis import for_torch_compile
from lanewise.runtime.call.trees import leaves

Layout = tuple[tuple[int, ...] | int, ...]
"""Each axis's stride, as the axes whose sizes multiply to it. That of an axis of size 1 may be any other number."""
NUMBERS = int, float, torch.SymInt, torch.SymFloat, torch.SymBool


def example(node: fx.Node) -> Any:
    return node.meta.get("val")


def results_of(node: fx.Node) -> Sequence[Any]:
    """Those that a rule gives. `attention_rewrites.py` has dealt with the rest of an attention's."""
    found = example(node)
    return [found] if not isinstance(found, tuple | list) else found[:2] if node.target in attention.FORWARD else found


def arguments_of(node: fx.Node) -> dict[str, Any]:
    """All of them, in the order of the operator's schema."""
    if node.target is operator.getitem:
        return dict(zip(("items", "index"), node.args, strict=True))
    return {
        each.name: node.args[k] if k < len(node.args) else node.kwargs.get(each.name, each.default_value)
        for k, each in enumerate(node.target._schema.arguments)
    }


def operands_of(node: fx.Node) -> list[fx.Node]:
    """The nodes whose values its rule needs."""
    found: list[fx.Node] = []
    fx.map_arg([x for name, x in arguments_of(node).items() if name not in RULES[node.target].ignored], found.append)
    return found


def hint(size: Any) -> Any:
    """The value in the example, or None if it depends on a tensor's elements."""
    return size if isinstance(size, int | float) else size.node.hint


def bytes_of(node: fx.Node) -> float:
    """Infinite unless it is one tensor."""
    value = example(node)
    return math.prod(map(hint, value.shape)) * value.itemsize if isinstance(value, torch.Tensor) else math.inf


def layout_of(tensor: Any) -> Layout | None:
    """None unless it is dense."""
    sizes, strides = [*map(hint, tensor.shape)], [*map(hint, tensor.stride())]
    layout: list[tuple[int, ...] | int] = []
    for size, stride in zip(sizes, strides, strict=True):
        inner = tuple(k for k, n in enumerate(sizes) if n != 1 and strides[k] < stride)
        is_dense = math.prod(sizes[k] for k in inner) == stride
        if size != 1 and not is_dense:
            return None
        layout.append(inner if is_dense else stride)
    spread = [stride for size, stride in zip(sizes, strides, strict=True) if size != 1]
    return tuple(layout) if len({*spread}) == len(spread) and not hint(tensor.storage_offset()) else None


def why_left(node: fx.Node) -> str | None:
    """Why PyTorch must run this call, if it must."""
    if (rule := RULES.get(node.target)) is None:
        is_write = hasattr(node.target, "_schema") and node.target._schema.is_mutable
        return "it writes to an input or a buffer" if is_write else "Lanewise has no rule for it"
    if node.target is operator.getitem:
        return why_left(node.args[0]) if node.args[0].op == "call_function" else "it is part of an argument"
    results = [each for each in results_of(node) if each is not None]
    given = [example(each) for each in operands_of(node)]
    if not results or not all(isinstance(each, (torch.Tensor, *NUMBERS)) for each in (*results, *given)):
        return "it has a value that is neither a tensor nor a real number"
    if any(isinstance(each, complex) for each in leaves(tuple(arguments_of(node).values()))):
        return "it has a complex number"
    tensors = [each for each in (*results, *given) if isinstance(each, torch.Tensor)]
    if reason := next(filter(None, map(_why_unusable, tensors)), None):
        return reason
    if len({each.device for each in tensors}) > 1 or arguments_of(node).get("pin_memory"):
        return "its tensors are on different devices, or pinned"
    if any(0 in map(hint, each.shape) for each in (results[0], *given) if isinstance(each, torch.Tensor)):
        return "a tensor is empty"
    if rule.work is not Work.NONE and any(layout_of(each) is None for each in _sized(results)):
        if not (node.target is torch.ops.aten.copy.default and _is_hidden(node)):
            return "its result has gaps in memory"
    return rule.refusal and rule.refusal(example(node), *fx.map_arg([*arguments_of(node).values()], example))


def _is_hidden(node: fx.Node) -> bool:
    """Whether only rules read it, so that its strides do not matter. So it is with the value of `x[:, :2] = v`."""
    return all(
        not why_left(user) and (RULES[user.target].work is not Work.NONE or _is_hidden(user)) for user in node.users
    )


def _sized(results: Sequence[Any]) -> list[Any]:
    return [each for each in results if 0 not in map(hint, each.shape)]


def _why_unusable(tensor: Any) -> str | None:
    if tensor.layout is not torch.strided or type(tensor) is not for_torch_compile("FakeTensor"):
        return "a tensor is sparse, or of a subclass"
    if tensor.dtype not in DTYPES:
        return f"a tensor is of {tensor.dtype}"
    if tensor.device.type not in ("cpu", "cuda"):
        return f"a tensor is on {tensor.device}"
    sizes = (*tensor.shape, *tensor.stride(), tensor.storage_offset())
    return "a size depends on a tensor's elements" if None in map(hint, sizes) else None
