"""`torch.vmap` and the reverse-mode transforms of `torch.func`.

They wrap each tensor once for each level. A call takes off the innermost level's wrappers, and calls the batched or
taped function at the level below, so they nest in any order.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from lanewise.errors import ArgumentError
from lanewise.graph.batching import Batched
from lanewise.graph.functions.function import ArrayFunction
from lanewise.graph.grad.tape import Taped
from lanewise.interop import autograd
from lanewise.private_apis import for_torch_compile, torch_internals
from lanewise.runtime.call.function import apply
from lanewise.runtime.call.trees import flatten, map_leaves, unflatten

_private = functools.cache(for_torch_compile)


def transformed(function: ArrayFunction, values: tuple[Any, ...], backend: str | None) -> Any:
    values, interpreter = _alive(values), _private("current_transform")()
    kind = interpreter.key().name
    if kind in ("Vmap", "Grad"):
        return (_batched if kind == "Vmap" else _taped)(interpreter, function, values, backend)
    if any(map(torch_internals(torch).is_transformed, flatten(values, torch.Tensor).values())):
        what = "carry a forward-mode tangent" if kind == "Jvp" else "run under `torch.func.functionalize`"
        raise ArgumentError(
            f"`{function.__name__}` cannot {what}.",
            "use reverse mode, as `torch.func.grad` and `jacrev` do." if kind == "Jvp" else "use `torch.export`.",
        )
    with interpreter.lower():
        return apply(function, values, backend)


def _alive(values: Any) -> Any:
    """The function that `torch.func.vjp` gives runs after its level has ended."""
    return map_leaves(lambda x: _private("unwrap_if_dead")(x) if isinstance(x, torch.Tensor) else x, values)


def _batched(interpreter: Any, function: ArrayFunction, values: tuple[Any, ...], backend: str | None) -> Any:
    level, tensors = interpreter.level(), flatten(values, torch.Tensor)
    inner = {path: _private("unwrap_batched")(x, level) for path, x in tensors.items()}
    axes = {path: axis for path, (_, axis) in inner.items() if axis is not None}
    with interpreter.lower():
        if not axes:
            return apply(function, values, backend)
        sample = inner[next(iter(axes))][0]
        before = _random_state(sample)
        # Taped, it leaves its writes and its Python values to `delivered`, which works on the wrappers.
        lower = unflatten(values, inner, [x for x, _ in inner.values()])
        arrays, made = apply(Batched.of(Taped.of(function, ()), axes), lower, backend)
        has_drawn = made.is_retraced and not all(map(torch.equal, before, _random_state(sample)))
    if has_drawn and interpreter.randomness() != "same":
        raise ArgumentError(
            f"`{function.__name__}` draws random numbers with PyTorch, which all the items of the batch would share.",
            'draw them outside it and pass them in, or give torch.vmap `randomness="same"`.',
        )
    return autograd.delivered(function, made, values, [_private("add_batch_dim")(x, 0, level) for x in arrays])


def _random_state(tensor: Any) -> list[Any]:
    if torch_internals(torch).is_traced() or torch_internals(torch).is_hollow(tensor):
        return []
    can_be_read = tensor.is_cuda and not torch.cuda.is_current_stream_capturing()
    on_gpu = [torch.cuda.default_generators[tensor.device.index]] if can_be_read else []
    with _private("disable_transforms")():
        return [each.get_state() for each in (torch.default_generator, *on_gpu)]


def _taped(interpreter: Any, function: ArrayFunction, values: tuple[Any, ...], backend: str | None) -> Any:
    level, tensors = interpreter.level(), flatten(values, torch.Tensor)
    inner = {path: _private("unwrap_for_grad")(x, level) for path, x in tensors.items()}
    # A tensor of an outer level has no wrapper of this one, whatever it says about its gradient.
    is_enabled = torch.is_grad_enabled()
    wanted = {path: x for path, x in tensors.items() if is_enabled and x.requires_grad and inner[path] is not x}
    taped, lower = Taped.of(function, tuple(wanted)), unflatten(values, inner, inner.values())
    with interpreter.lower():
        arrays, made = (autograd.with_gradients_on if wanted else apply)(taped, lower, backend)
    arrays = [_private("wrap_for_grad")(x, level) for x in arrays]
    if wanted:
        pull = autograd.pull_of(made, len(wanted), backend)

        def pull_alive(saved: Sequence[Any], gradients: tuple[Any, ...]) -> Any:
            return pull(*_alive((saved, gradients)))

        inputs = [each.among(values) for each in made.inputs]
        with _private("one_level")():
            arrays = autograd.joined(function, made, inputs, arrays, made.saved, wanted, pull_alive, _node())
    return autograd.delivered(function, made, values, arrays)


@functools.cache
def _node() -> Any:
    """Autograd's node, for the innermost level alone."""
    methods = {name: vars(autograd.Lanewise)[name] for name in ("forward", "backward", "jvp")}
    return type("Lanewise", (_private("OneLevelFunction"),), methods)
