"""A call as a node of PyTorch's autograd graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from lanewise.errors import ArgumentError
from lanewise.graph.functions.backward import Backward, Path, item_at, replaced
from lanewise.graph.functions.custom import CustomVjp
from lanewise.graph.functions.function import ArrayFunction
from lanewise.hooks import is_compiling
from lanewise.runtime.arrays import library_of
from lanewise.runtime.arrays.pytorch import is_traced, refuse_tangent, traced_error
from lanewise.runtime.call.dispatch import MISSED
from lanewise.runtime.call.signature import leaves, map_leaves

Run = Callable[[ArrayFunction, tuple[Any, ...], str | None], Any]
"""Makes a call, from a value for each of the function's parameters and a backend."""
_PLAIN = torch.Tensor, torch.nn.Parameter


def tensors_in(values: Any) -> tuple[list[Path], list[Any]]:
    paths: list[Path] = []
    tensors: list[Any] = []
    for key, value in values.items() if isinstance(values, dict) else enumerate(values):
        if isinstance(value, torch.Tensor):
            paths.append((key,))
            tensors.append(value)
        elif isinstance(value, (tuple, list, dict)):
            inner_paths, inner_tensors = tensors_in(value)
            paths += [(key, *path) for path in inner_paths]
            tensors += inner_tensors
    return paths, tensors


def need_gradients(tensors: Sequence[Any]) -> bool:
    return any([each.requires_grad for each in tensors]) and torch.is_grad_enabled()  # noqa: C419 (It is quicker.)


def refuse_lists(function: ArrayFunction, values: Sequence[Any], paths: list[Path]) -> None:
    """An elementwise function would copy a list into a NumPy array, out of PyTorch's sight."""
    for path in paths if function._is_elementwise else ():
        if len(path) > 1 and any(type(item_at(values, path[:k])) is list for k in range(1, len(path))):
            raise ArgumentError(
                f"`{function._bind.names[path[0]]}` of `{function.__name__}` holds a list of tensors.",
                "make them one with `torch.stack`.",
            )


def run_now(function: ArrayFunction, values: tuple[Any, ...], backend: str | None) -> Any:
    return function._apply(values, None, backend)


def record(function: ArrayFunction | CustomVjp, values: tuple[Any, ...], out: Any, backend: str | None) -> Any:
    """The call's result, joined to the graph, or `MISSED` if no tensor needs a gradient."""
    paths, tensors = tensors_in(values)
    if isinstance(function, CustomVjp):
        _refuse_transforms(function, values, tensors)
    if not need_gradients(tensors if out is None else tensors + tensors_in((out,))[1]):
        return MISSED
    if out is not None:
        raise ArgumentError(
            f"`{function.__name__}` was given `out=` and a tensor that needs a gradient, which autograd cannot record.",
            "leave out `out=`, or call under `torch.no_grad()`.",
        )
    if isinstance(function, CustomVjp):
        args, kwargs = replaced(values, paths, detached(tensors))
        return joined(function(*args, **kwargs), function.fused, values, paths, tensors, backend, run_now)
    refuse_lists(function, values, paths)
    for path, tensor in zip(paths, tensors, strict=True):
        # Detaching a kind of parameter gives a plain tensor, so it is judged first.
        if type(tensor) not in _PLAIN and (library := library_of(tensor)):
            with torch.no_grad():
                library.view(tensor, function._bind.names[path[0]])
    # Gradients stay enabled, so that a tensor that the function captures is refused if it needs one.
    result = function._apply(tuple(replaced(values, paths, detached(tensors))), None, backend)
    return joined(result, function, values, paths, tensors, backend, run_now)


def _refuse_transforms(function: CustomVjp, values: Any, tensors: Sequence[Any]) -> None:
    """Its forward half may be written in torch, and a tracer or a transform would then use torch's derivative."""
    name = f"an argument of {function.__name__}"
    if is_traced(torch) if tensors else any(isinstance(each, torch.fx.Proxy) for each in leaves(values)):
        raise traced_error(f"`{function.__name__}`")
    for tensor in tensors:
        refuse_tangent(torch, tensor, name)
        if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            raise ArgumentError(
                f"`{function.__name__}` is called under torch.vmap or torch.func, which would ignore its gradient.",
                "give it a batch axis, and use `backward()`.",
            )


def detached(tensors: Sequence[Any]) -> list[Any]:
    return [each.detach() if each.requires_grad else each for each in tensors]


class _Call(NamedTuple):
    """All that a backward pass needs but for the tensors, which autograd keeps."""

    function: ArrayFunction
    values: list[Any]
    paths: list[Path]
    backend: str | None
    run: Run
    code: list[Any]
    """Kept alive here, because a function of `lw.vjp` does not own its code."""


def joined(
    result: Any,
    function: ArrayFunction,
    values: tuple[Any, ...],
    paths: list[Path],
    tensors: list[Any],
    backend: str | None,
    run: Run,
) -> Any:
    """`result`, which was computed from the detached `tensors`, as if it came from them."""
    call = _Call(function, replaced(values, paths, [None] * len(paths)), paths, backend, run, function._code())
    is_single = type(result) is torch.Tensor
    arrays = [result] if is_single else [each for each in leaves(result) if each is not None]
    for array in arrays:
        if not isinstance(array, torch.Tensor):
            raise ArgumentError(
                f"`{function.__name__}` gave a {type(array).__name__}, through which no gradient can flow.",
                "return tensors.",
            )
        if array.requires_grad:
            raise ArgumentError(
                f"`{function.__name__}` captures a tensor that needs a gradient, which this call would lose.",
                "pass that tensor as an argument, or detach it.",
            )
    recorded = Lanewise.apply(call, arrays, *tensors)
    if is_single:
        return recorded[0]
    rest = iter(recorded)
    return map_leaves(lambda each: None if each is None else next(rest), result)


class Lanewise(torch.autograd.Function):  # type: ignore[misc]
    """Users see its name, in `grad_fn`."""

    @staticmethod
    def forward(ctx: Any, call: _Call, results: list[Any], *tensors: Any) -> tuple[Any, ...]:
        ctx.call = call
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        """With `create_graph`, this call is recorded in its turn."""
        if is_compiling():  # Compiled autograd reads this method.
            from lanewise.interop.capture import outside_graph

            return tuple(outside_graph(Lanewise.backward, (ctx, *gradients), {}))
        function, values, paths, backend, run, _ = ctx.call
        needs = ctx.needs_input_grad
        # An embedding with `sparse=True` sends a sparse gradient.
        gradients = tuple([g if g is None or g.layout is torch.strided else g.to_dense() for g in gradients])
        backward = Backward.of(function, tuple([path for k, path in enumerate(paths, 2) if needs[k]]))
        found = iter(run(backward, (*replaced(values, paths, ctx.saved_tensors), gradients), backend))
        return tuple([next(found) if is_needed else None for is_needed in needs])

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise ArgumentError(
            f"`{ctx.call.function.__name__}` was given a forward-mode tangent, which it cannot carry.",
            "use reverse mode, as `backward()` does.",
        )
