"""A call as a node of PyTorch's autograd graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch

from lanewise.errors import ArgumentError, argument_error_and
from lanewise.graph.functions.custom import CustomVjp
from lanewise.graph.functions.function import ArrayFunction
from lanewise.graph.grad.tape import Record, Taped
from lanewise.hooks import is_compiling
from lanewise.runtime.arrays import library_of
from lanewise.runtime.call.dispatch import MISSED
from lanewise.runtime.call.function import apply, apply_by_name, signature_of
from lanewise.runtime.call.signature import Convention
from lanewise.runtime.call.trees import Path, flatten, item_at, unflatten

Pull = Callable[[Sequence[Any], tuple[Any, ...]], Sequence[Any]]
"""From what a call has saved, and a gradient or None for each of its arrays, to the gradient of each wanted tensor."""
_PLAIN = torch.Tensor, torch.nn.Parameter
_AS_IT_IS = nullcontext()
_CannotChange = argument_error_and(RuntimeError)


def need_gradients(tensors: Sequence[Any]) -> bool:
    return any([each.requires_grad for each in tensors]) and torch.is_grad_enabled()  # noqa: C419 (It is quicker.)


def refuse_lists(function: ArrayFunction, values: Sequence[Any], paths: Sequence[Path]) -> None:
    """An elementwise function would copy a list into a NumPy array, out of PyTorch's sight."""
    signature = signature_of(function)
    for path in paths if signature.convention is Convention.ELEMENTWISE else ():
        if len(path) > 1 and any(type(item_at(values, path[:k])) is list for k in range(1, len(path))):
            raise ArgumentError(
                f"`{signature.names[path[0]]}` of `{function.__name__}` holds a list of tensors.",
                "make them one with `torch.stack`.",
            )


def refuse_out(function: ArrayFunction | CustomVjp, tensors: Sequence[Any], out: Any) -> None:
    if need_gradients([*tensors, *flatten(out, torch.Tensor).values()]):
        raise ArgumentError(
            f"`{function.__name__}` was given `out=` and a tensor that needs a gradient, which autograd cannot record.",
            "leave out `out=`, or call under `torch.no_grad()`.",
        )


def record(
    function: ArrayFunction | CustomVjp,
    values: tuple[Any, ...],
    tensors: dict[Path, Any],
    out: Any,
    backend: str | None,
) -> Any:
    """The call's result, joined to the graph, or `MISSED` if none of its `tensors` needs a gradient."""
    if out is not None:
        refuse_out(function, list(tensors.values()), out)
    if not need_gradients(list(tensors.values())):
        return MISSED
    function = function.fused if isinstance(function, CustomVjp) else function
    refuse_lists(function, values, list(tensors))
    wanted = {path: tensor for path, tensor in tensors.items() if tensor.requires_grad}
    for path, tensor in wanted.items():
        # Detaching a kind of parameter gives a plain tensor, so it is judged first.
        if type(tensor) not in _PLAIN and (library := library_of(tensor)):
            with torch.no_grad():
                library.view(tensor, signature_of(function).names[path[0]])
    # Gradients stay enabled, so that a tensor that the function captures is refused if it needs one.
    arrays, made = apply(Taped.of(function, tuple(wanted)), detached(values, wanted), backend)
    inputs, pull = [each.among(values) for each in made.inputs], pull_of(made, len(wanted), backend)
    return delivered(function, made, values, joined(function, made, inputs, arrays, made.saved, wanted, pull))


def pull_of(made: Record, count: int, backend: str | None) -> Pull:
    backward, wrt, functions = made.backward, tuple(range(count)), made.functions()

    def pull(saved: Sequence[Any], gradients: tuple[Any, ...], _: Any = functions) -> Any:
        return apply_by_name(backward, (*saved, gradients, wrt), backend)

    return pull


def with_gradients_on(taped: ArrayFunction, values: tuple[Any, ...], backend: str | None, out: Any = None) -> Any:
    """For a gradient that is recorded elsewhere. With them off, a trace would not notice the function's `no_grad`."""
    if torch.is_grad_enabled():
        return apply_by_name(taped, values, backend, out)
    values = detached(values, {path: x for path, x in flatten(values, torch.Tensor).items() if x.requires_grad})
    with torch.enable_grad():
        return apply_by_name(taped, values, backend, out)


def autocast_of(tensor: Any) -> Any:
    """The dtype that autocast gives to products of this tensor, or None."""
    kind = tensor.device.type
    return torch.get_autocast_dtype(kind) if kind != "meta" and torch.is_autocast_enabled(kind) else None


def autocast_as(tensor: Any, dtype: Any) -> AbstractContextManager[Any]:
    kind = "cuda" if tensor.is_cuda else "cpu"
    if (torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None) == dtype:
        return _AS_IT_IS
    return torch.autocast(kind, dtype, enabled=dtype is not None)  # type: ignore[no-any-return]


def detached(values: tuple[Any, ...], wanted: dict[Path, Any]) -> Any:
    """A tensor that comes twice stays one object."""
    aliases = {id(each): each.detach() for each in wanted.values()}
    return unflatten(values, wanted, [aliases[id(each)] for each in wanted.values()])


class _Call(NamedTuple):
    name: str
    inputs: Sequence[Any]
    arrays: Sequence[Any]
    saved: int
    unmoved: Sequence[int]
    pull: Pull


def joined(
    function: ArrayFunction,
    made: Record,
    inputs: Sequence[Any],
    arrays: Sequence[Any],
    saved: int,
    wanted: dict[Path, Any],
    pull: Pull,
    node: Any = None,
) -> Sequence[Any]:
    """`arrays`, which were computed from the detached `wanted`, as if they came from them.

    `pull` will get `inputs`, and then the last `saved` of the arrays.
    """
    call = _Call(function.__name__, inputs, arrays, saved, made.unmoved, pull)
    return (node or Lanewise).apply(call, *wanted.values()) if arrays else arrays


def delivered(function: ArrayFunction, made: Record, values: Sequence[Any], arrays: Sequence[Any]) -> Any:
    """The function's result. Its writes to tensors are made here, so that PyTorch's own rules hold for them."""
    targets = [(each.among(values), arrays[k], is_recorded) for each, k, is_recorded in made.writes]
    try:
        # A view of a leaf is refused by the copy, but a leaf can be told before anything has changed.
        for target, value, is_recorded in sorted(
            targets, key=lambda x: not (x[2] and x[0].is_leaf and x[0].requires_grad)
        ):
            with _AS_IT_IS if is_recorded else torch.no_grad():
                target.copy_(value)
    except RuntimeError as error:
        raise _CannotChange(
            f"`{function.__name__}` changes a tensor in place, which PyTorch refuses: {error}",
            "call it under `torch.no_grad()`, pass a `.clone()`, or write `x = x + v` for `x += v`.",
        ) from None
    return made.deliver(values, arrays)


class Lanewise(torch.autograd.Function):  # type: ignore[misc]
    """Users see its name, in `grad_fn`. What it saves is among its results, for a second derivative."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: Any) -> tuple[Any, ...]:
        name, inputs, arrays, saved, unmoved, pull = call
        needed = [*inputs, *arrays[len(arrays) - saved :]]
        others = [None if isinstance(each, torch.Tensor) else each for each in needed]
        ctx.call = name, others, pull
        ctx.save_for_backward(*[each if other is None else None for each, other in zip(needed, others, strict=True)])
        ctx.set_materialize_grads(False)
        if unmoved:
            ctx.mark_non_differentiable(*[arrays[k] for k in unmoved])
        return tuple(arrays)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        """With `create_graph`, this call is recorded in its turn."""
        if is_compiling():  # Compiled autograd reads this method.
            from lanewise.interop.capture import outside_graph

            return tuple(outside_graph(Lanewise.backward, (ctx, *gradients), {}))
        _, others, pull = ctx.call
        # An embedding with `sparse=True` sends a sparse gradient.
        gradients = tuple([g if g is None or g.layout is torch.strided else g.to_dense() for g in gradients])
        saved = [other if each is None else each for each, other in zip(ctx.saved_tensors, others, strict=True)]
        return None, *pull(saved, gradients)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise ArgumentError(
            f"`{ctx.call[0]}` was given a forward-mode tangent, which it cannot carry.",
            "use reverse mode, as `backward()` does.",
        )
