"""Before a graph's first run on a GPU, the kernels of all its segments are compiled side by side."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

from lanewise.interop.aten.examples import hint
from lanewise.runtime.plan.precompiling import precompile


def compile_segments(graph: fx.Graph) -> None:
    with contextlib.suppress(torch.OutOfMemoryError):  # Each is then compiled when it is launched.
        precompile(_calls(graph))


def _calls(graph: fx.Graph) -> Iterator[Any]:
    outlined = (
        (x.meta["segment"], tuple(map(_outline, x.meta["examples"]))) for x in graph.nodes if "segment" in x.meta
    )
    for segment, outlines in dict.fromkeys(outlined):
        if not segment.is_on_cpu and (call := segment.planned(*map(_made_up, outlines))):
            yield call


def _outline(example: Any) -> Any:
    if not isinstance(example, torch.Tensor):
        return hint(example)
    sizes, strides = (tuple(map(hint, each)) for each in (example.shape, example.stride()))
    return example.dtype, example.device, sizes, strides, hint(example.storage_offset())


def _made_up(outline: Any) -> Any:
    """Its memory is never touched."""
    if not isinstance(outline, tuple):
        return outline
    dtype, device, sizes, strides, offset = outline
    span = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(sizes, strides, strict=True))
    return torch.empty(offset + span, dtype=dtype, device=device).as_strided(sizes, strides, offset)
