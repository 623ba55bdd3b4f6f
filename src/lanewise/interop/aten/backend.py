"""The function that `torch.compile` finds under the name "lanewise"."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from lanewise.backends.cpu.pool import OPENMP
from lanewise.errors import ArgumentError
from lanewise.interop.aten import attention_rewrites, decompositions, explanation
from lanewise.interop.aten.partition import partitioned
from lanewise.interop.aten.precompiling import compile_segments
from lanewise.interop.aten.rewrites import keep_copies_of_inputs, prepare, save_before_writes, simplify
from lanewise.private_apis import for_torch_compile


def lanewise(module: fx.GraphModule, inputs: Sequence[Any], mode: str | None = None, options: Any = None) -> Any:
    """AOTAutograd makes the graph pure, and gives it a backward graph if it needs one."""
    if options:
        raise ArgumentError(f"The lanewise backend takes no options, and was given {options}.", "leave them out.")
    for each in module.modules():  # A checkpointed part has a graph of its own.
        if isinstance(each, fx.GraphModule):
            attention_rewrites.prepare_masks(each.graph)
            each.recompile()
    return for_torch_compile("aot_autograd")(
        fw_compiler=compiled,
        decompositions=decompositions.table(),
        partition_fn=_in_two_passes,
        keep_inference_input_mutations=True,
    )(module, inputs)


def _in_two_passes(joint: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
    """A product's operand is computed again if that is cheap, which spares a transformer a sixth of its memory."""
    simplify(joint.graph)
    keep_copies_of_inputs(joint.graph)
    with for_torch_compile("patch_partitioner")(ban_recompute_materialized_backward=False):
        forward, backward = for_torch_compile("min_cut_partition")(joint, *args, **kwargs)
    save_before_writes(forward.graph, backward.graph, kwargs["num_fwd_outputs"])
    forward.recompile()
    return forward, backward


def _decline_donations() -> None:
    """PyTorch refuses `retain_graph` if a backward pass may overwrite what was saved for it. None here does."""
    if (metadata := getattr(for_torch_compile("tracing_context")(), "fw_metadata", None)) is not None:
        metadata.bw_donated_idxs = []


def compiled(module: fx.GraphModule, inputs: Sequence[Any] = ()) -> Callable[[list[Any]], Any]:
    _decline_donations()
    prepare(module.graph)
    made = fx.GraphModule(module, partitioned(module.graph))
    is_mixed = any("left" in node.meta for node in made.graph.nodes)
    forward = _on_pytorchs_threads(made.forward) if is_mixed else made.forward
    is_new = True

    def run(arguments: list[Any]) -> Any:
        nonlocal is_new
        if is_new:  # Not sooner, as PyTorch calls `compiled` in a mode that makes every tensor fake.
            compile_segments(made.graph, arguments)
            is_new = False
        watching = explanation.WATCHING.get()
        return forward(arguments) if watching is None else explanation.Watcher(made, watching).run(arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _on_pytorchs_threads(forward: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    found = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    address = found and ctypes.cast(found, ctypes.c_void_p).value

    def run(arguments: list[Any]) -> Any:
        token = OPENMP.set(address if torch.get_num_threads() > 1 else None)
        try:
            return forward(arguments)
        finally:
            OPENMP.reset(token)

    return run
