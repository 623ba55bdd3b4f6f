"""The results of a call on tensors that have no memory, and whose sizes may be symbols."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from lanewise.backends.interface import HOST, Device, View
from lanewise.backends.layout import dense_strides
from lanewise.errors import ArgumentError
from lanewise.graph.functions.function import ArrayFunction, trace_in_advance
from lanewise.graph.grad.tape import Record
from lanewise.graph.trace.tracing import NotInAdvance, Tracing
from lanewise.interop.sizes import Formulas, Probe, Symbol, Variable
from lanewise.ir.types import as_dtype
from lanewise.private_apis import for_torch_compile
from lanewise.runtime.arrays import declare_library
from lanewise.runtime.arrays.pytorch import PyTorch
from lanewise.runtime.call.trees import Path, flatten, unflatten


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
            f"The value of {number} depends on a tensor's contents, so PyTorch cannot trace this call.",
            "under torch.compile, make the call in a function under `torch.compiler.disable`.",
        )
    return number.node.hint


def like(tensor: Any) -> Result:
    return Result(list(tensor.shape), tensor.dtype, _order([example(stride) for stride in tensor.stride()]))


class Retraced(ArgumentError):
    """The function is traced at every call, so no graph can stand for it."""


def results_of(
    function: ArrayFunction, values: Sequence[Any], integers: Mapping[Path, Any]
) -> tuple[list[Result], Record]:
    """Each array that a `Taped` function gives, and its record. `integers` are symbols that may decide its shapes."""
    tensors = flatten(values, torch.Tensor)
    sizes = {size.node.expr: size for tensor in tensors.values() for size in tensor.shape if _is_symbol(size)}
    symbols = sizes | {x.node.expr: x for x in integers.values() if x.node.expr not in sizes}

    def trace(numbers: Sequence[int] | None) -> Tracing:
        moved = None if numbers is None else dict(zip(symbols, numbers, strict=True))
        given = {path: _stand_in(tensor, moved) for path, tensor in tensors.items()}
        given |= {path: moved[expr] for path, expr in expressions.items()} if moved else {}
        with for_torch_compile("disable_current_modes")(), for_torch_compile("disable_transforms")():
            return trace_in_advance(function, unflatten(values, given, given.values()))  # It may make real tensors.

    def probe(numbers: Sequence[int]) -> Probe | None:
        try:
            return _probe_of(trace(numbers), numbers)
        except Exception:  # The user's own code may refuse these sizes, in any way.
            return None

    expressions, examples = {path: x.node.expr for path, x in integers.items()}, list(map(example, symbols.values()))
    try:
        tracing = trace(None)
    except NotInAdvance as error:
        raise _refusal(function.__name__, error) from None
    known = [Symbol(value, expr in sizes) for expr, value in zip(symbols, examples, strict=True)]
    formulas, symbolic = Formulas(known, _probe_of(tracing, examples), probe), list(symbols.values())
    _guard(formulas.variables, symbolic, examples)
    (outputs, made), count, dtypes = tracing.trace.results, itertools.count(), _LIBRARY.torch_dtypes
    shapes = [[formulas.size(next(count), symbolic) for _ in x.node.shape] for x in outputs]
    return [
        Result(shape, dtypes[x.node.type], _order(x.strides)) for shape, x in zip(shapes, outputs, strict=True)
    ], made


def _refusal(name: str, error: NotInAdvance) -> ArgumentError:
    if error.args:
        return ArgumentError(
            f"`{name}` captures a tensor, `{error}`, which PyTorch's graph would not see.",
            "pass the tensor as an argument.",
        )
    return Retraced(
        f"`{name}` is traced at every call, as when it draws random numbers or changes Python's state, so it needs "
        "real tensors and cannot be in PyTorch's graph.",
        "do those things outside it. Its `explain` says what the reason is.",
    )


def _probe_of(tracing: Tracing, numbers: Sequence[int]) -> Probe:
    (outputs, made), graph = tracing.trace.results, tracing.graph
    form = made.outline(), tuple((x.node.type, len(x.node.shape)) for x in outputs)
    # The forward half of a `lw.custom_vjp` is tried on real zeros.
    cost = len(graph.nodes), tracing.constant_bytes, tuple(numbers) if graph.borrowed else None
    return Probe(form, [size for x in outputs for size in x.node.shape], cost)


def _guard(variables: Sequence[Variable], symbols: Sequence[Any], values: Sequence[int]) -> None:
    """Where a guard fails, torch.compile compiles again."""
    check, moving = for_torch_compile("check"), {k for each in variables for k in each.symbols}
    for k in set(range(len(symbols))) - moving:
        check(symbols[k] == values[k])
    for each in variables:
        (first, *others), step, most = each.symbols, each.step, each.most
        symbol, value = symbols[first], values[first]
        for k in others:
            check(symbols[k] == symbol + (values[k] - value))
        if step > 1:
            check(symbol % step == value % step)
        # An export cannot compile again, and a range that the user has declared must stay whole.
        if most is None and not is_exporting() and not statically_known_true(symbol < 2**62):
            most = each.tried
        if most is not None:
            check(symbol <= value + most * step)
        if each.least is not None:
            check(symbol >= value + each.least * step)


def is_exporting() -> bool:
    return bool(getattr(torch.compiler, "is_exporting", bool)())


def _is_symbol(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


def _order(strides: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))


def _stand_in(tensor: Any, moved: Mapping[Any, int] | None) -> Any:
    """One that only looks as large, or that has these values for its symbols."""
    shape = tuple(moved[size.node.expr] if moved and _is_symbol(size) else example(size) for size in tensor.shape)
    strides = [example(stride) for stride in tensor.stride()]
    steps = strides if moved is None else dense_strides(shape, _order(strides))
    device = Device("cuda", tensor.device.index or 0) if tensor.device.type == "cuda" else HOST
    return _Hollow(View(0, as_dtype(tensor.dtype), shape, tuple(steps), device, True, None))
