"""Which of PyTorch's transforms, tracers or autograd takes a call that the dispatch cache has missed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from lanewise.errors import ArgumentError
from lanewise.graph.functions.custom import CustomVjp
from lanewise.graph.functions.function import ArrayFunction
from lanewise.interop import autograd
from lanewise.private_apis import torch_internals
from lanewise.runtime.arrays.pytorch import refuse_tangent, traced_error
from lanewise.runtime.call.dispatch import MISSED
from lanewise.runtime.call.trees import flatten, leaves, unflatten

_INTERNALS = torch_internals(torch)


def record(function: ArrayFunction | CustomVjp, values: tuple[Any, ...], out: Any, backend: str | None) -> Any:
    """The call's result, or `MISSED` if it is a plain call."""
    tensors = flatten(values, torch.Tensor)
    if isinstance(function, CustomVjp):
        _refuse_other_derivatives(function, values, list(tensors.values()))
    if (call := _taker(list(tensors.values())) if tensors else None) is None:
        return autograd.record(function, values, tensors, out, backend)
    function = function.fused if isinstance(function, CustomVjp) else function
    autograd.refuse_lists(function, values, list(tensors))
    if out is None:
        return call(function, values, backend)
    autograd.refuse_out(function, list(tensors.values()), out)
    with autograd.autocast_as(next(iter(tensors.values())), None):
        result = call(function, values, backend)
    return result if result is MISSED else _copied(function, result, out)


def _taker(tensors: Sequence[Any]) -> Callable[[ArrayFunction, tuple[Any, ...], str | None], Any] | None:
    is_traced = _INTERNALS.is_traced()
    # torch.export records a transform as steps of its graph, which the operator then runs under.
    if _INTERNALS.has_transforms() and not (is_traced and _INTERNALS.is_before_dispatch()):
        from lanewise.interop.transforms import transformed

        return transformed
    if not (is_traced or any(map(_INTERNALS.is_hollow, tensors))) or torch.jit.is_tracing():
        return None
    from lanewise.interop.custom_op import emit

    return emit


def _refuse_other_derivatives(function: CustomVjp, values: Any, tensors: Sequence[Any]) -> None:
    """Refuse tracers and tangents. The forward half may be written in torch, and they would use its derivative."""
    if torch.jit.is_tracing() if tensors else any(isinstance(each, torch.fx.Proxy) for each in leaves(values)):
        raise traced_error(f"`{function.__name__}`")
    for tensor in tensors:
        refuse_tangent(torch, tensor, f"an argument of {function.__name__}")


def _copied(function: ArrayFunction, result: Any, out: Any) -> Any:
    arrays, targets = flatten(result, torch.Tensor), list(out) if isinstance(out, tuple) else [out]
    if not are_alike(targets, list(arrays.values())):
        due = ", ".join(f"{each.dtype}{list(each.shape)}" for each in arrays.values())
        raise ArgumentError(
            f"`out` does not match what `{function.__name__}` gives, which is {due}.",
            "pass a tensor with the shape and dtype of each result, in a tuple if there are several.",
        )
    return unflatten(result, arrays, [x.copy_(array) for x, array in zip(targets, arrays.values(), strict=True)])


def are_alike(targets: list[Any], arrays: list[Any]) -> bool:
    if len(targets) != len(arrays) or not all(isinstance(each, torch.Tensor) for each in targets):
        return False
    pairs = zip(targets, arrays, strict=True)
    return all(a.shape == b.shape and a.dtype == b.dtype and a.device == b.device for a, b in pairs)
