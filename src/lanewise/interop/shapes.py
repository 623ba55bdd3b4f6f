"""The results of a call on tensors that have no memory, and whose sizes may be symbols."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from lanewise.backends.interface import HOST, Device, View
from lanewise.backends.layout import dense_strides
from lanewise.errors import ArgumentError
from lanewise.graph.functions.function import ArrayFunction, trace_in_advance
from lanewise.graph.grad.tape import Record
from lanewise.graph.model.trace import Output
from lanewise.graph.trace.tracing import NotInAdvance
from lanewise.interop.autograd import refuse_lists
from lanewise.ir.types import as_dtype
from lanewise.private_apis import for_torch_compile
from lanewise.runtime.arrays import declare_library
from lanewise.runtime.arrays.pytorch import PyTorch
from lanewise.runtime.call.trees import flatten, unflatten

Outline = tuple[Sequence[Output], Record]


class _Hollow:
    """A tensor that has a shape, and no memory."""

    def __init__(self, view: View) -> None:
        self.view = view


class _HollowTensors(PyTorch):
    def view(self, array: Any, name: str) -> View:
        return array.view if isinstance(array, _Hollow) else super().view(array, name)

    def class_of(self, array: Any) -> type:
        return torch.Tensor  # type: ignore[no-any-return]


_LIBRARY = _HollowTensors(torch)
declare_library(_Hollow, _LIBRARY)


class Result(NamedTuple):
    shape: list[Any]
    dtype: Any
    order: tuple[int, ...]
    """The axes, from the outermost in memory."""


def example(number: Any) -> Any:
    """The value that a symbol has in the call being compiled. Asking for it does not fix it."""
    if not isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
        return number
    if number.node.hint is None:
        raise ArgumentError(
            f"The value of {number} depends on a tensor's contents, so torch.compile cannot trace this call.",
            "make the call in a function under `torch.compiler.disable`.",
        )
    return number.node.hint


def like(tensor: Any) -> Result:
    return Result(list(tensor.shape), tensor.dtype, _order([example(stride) for stride in tensor.stride()]))


def results_of(function: ArrayFunction, values: Sequence[Any]) -> tuple[list[Result], Record]:
    """Each array that a `Taped` function gives, and its record."""
    tensors = flatten(values, torch.Tensor)
    refuse_lists(function, values, list(tensors))

    def trace(old: int | None = None, new: int = 0) -> Outline:
        stand_ins = [_stand_in(tensor, old, new) for tensor in tensors.values()]
        try:
            with for_torch_compile("disable_current_modes")():  # A `custom_vjp` is tried on real tensors.
                tracing = trace_in_advance(function, unflatten(values, tensors, stand_ins))
        except NotInAdvance as error:
            if not error.args:
                raise
            raise ArgumentError(
                f"`{function.__name__}` captures a tensor, `{error}`, which torch.compile would not see.",
                "pass the tensor as an argument.",
            ) from None
        return tracing.trace.results  # type: ignore[no-any-return]

    outputs, made = found = trace()
    shapes = _symbolic_shapes(trace, found, list(tensors.values()))
    dtypes = _LIBRARY.torch_dtypes
    return [
        Result(shape, dtypes[x.node.type], _order(x.strides)) for shape, x in zip(shapes, outputs, strict=True)
    ], made


def _symbolic_shapes(trace: Callable[[int, int], Outline], found: Outline, tensors: Sequence[Any]) -> list[list[Any]]:
    """A trace needs numbers for sizes, so each symbol is given other values in turn.

    It stays a symbol if every size of the results ignores it or is a whole multiple of it. Otherwise it is fixed, so
    that a new value compiles again.
    """
    symbols: dict[int, list[Any]] = {}
    for size in (size for tensor in tensors for size in tensor.shape):
        if _is_symbol(size):
            symbols.setdefault(example(size), []).append(size)
    sizes, factors = _sizes(found), [1] * len(_sizes(found))
    for value, (symbol, *alike) in symbols.items():
        scaled = _scaled_sizes(trace, found, value)
        is_free = scaled is not None and all(sizes[k] % value == 0 for k in scaled)
        for other in alike if is_free else (symbol, *alike):
            for_torch_compile("check")(other == (symbol if is_free else value))
        for k in scaled if scaled and is_free else ():
            sizes[k], factors[k] = sizes[k] // value, factors[k] * symbol
    rest = iter([size * factor for size, factor in zip(sizes, factors, strict=True)])
    return [[next(rest) for _ in each.node.shape] for each in found[0]]


def _is_symbol(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


def _order(strides: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))


def _stand_in(tensor: Any, old: int | None, new: int) -> Any:
    """One that only looks as large, with `new` in place of each symbol whose value is `old`."""
    shape = tuple(new if _is_symbol(size) and example(size) == old else example(size) for size in tensor.shape)
    strides = [example(stride) for stride in tensor.stride()]
    steps = strides if old is None else dense_strides(shape, _order(strides))
    device = Device("cuda", tensor.device.index) if tensor.device.type == "cuda" else HOST
    return _Hollow(View(0, as_dtype(tensor.dtype), shape, tuple(steps), device, True, None))


def _sizes(found: Outline) -> list[int]:
    return [size for each in found[0] for size in each.node.shape]


def _form(found: Outline) -> Any:
    return found[1].results, found[1].saved, [(each.node.type, len(each.node.shape)) for each in found[0]]


def _scaled_sizes(trace: Callable[[int, int], Outline], found: Outline, value: int) -> set[int] | None:
    """Which of the results' sizes are in proportion to a symbol, or None if it changes the results in another way."""
    answers = []
    for other in value + 1, 2 * value + 3:
        try:
            probe = trace(value, other)
        except Exception:  # The user's own code may refuse this size, in any way.
            return None
        if _form(probe) != _form(found):
            return None
        pairs = list(zip(_sizes(found), _sizes(probe), strict=True))
        answers.append({k for k, (old, new) in enumerate(pairs) if old != new})
        if any(pairs[k][0] * other != pairs[k][1] * value for k in answers[-1]):
            return None
    return answers[0] if answers[0] == answers[1] else None
