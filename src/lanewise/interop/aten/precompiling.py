"""Before a graph's first run on a GPU, the kernels of all its segments are compiled side by side."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx

from lanewise.interop.aten.examples import hint
from lanewise.runtime.plan.precompiling import precompile


def compile_segments(graph: fx.Graph, arguments: Sequence[Any]) -> None:
    with contextlib.suppress(torch.OutOfMemoryError):  # Each is then compiled when it is launched.
        precompile(_calls(graph, arguments))


def _calls(graph: fx.Graph, arguments: Sequence[Any]) -> Iterator[Any]:
    # A trace serves only the classes that it was made for, and an example does not say that it stands for a parameter.
    (given,) = graph.find_nodes(op="placeholder")
    items = (node for node in given.users if node.target is operator.getitem)
    parameters = {node for node in items if isinstance(arguments[node.args[1]], torch.nn.Parameter)}

    def outlines_of(call: fx.Node) -> tuple[Any, ...]:
        return tuple(_outline(x, arg in parameters) for x, arg in zip(call.meta["examples"], call.args, strict=False))

    outlined = ((x.meta["segment"], outlines_of(x)) for x in graph.nodes if "segment" in x.meta)
    for segment, outlines in dict.fromkeys(outlined):
        if not segment.is_on_cpu and (call := segment.planned(*map(_made_up, outlines))):
            yield call


def _outline(example: Any, is_parameter: bool) -> Any:
    if not isinstance(example, torch.Tensor):
        return hint(example)
    sizes, strides = (tuple(map(hint, each)) for each in (example.shape, example.stride()))
    return example.dtype, example.device, sizes, strides, hint(example.storage_offset()), is_parameter


def _made_up(outline: Any) -> Any:
    """Its memory is never touched."""
    if not isinstance(outline, tuple):
        return outline
    dtype, device, sizes, strides, offset, is_parameter = outline
    span = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(sizes, strides, strict=True))
    made = torch.empty(offset + span, dtype=dtype, device=device).as_strided(sizes, strides, offset)
    return torch.nn.Parameter(made, requires_grad=False) if is_parameter else made
