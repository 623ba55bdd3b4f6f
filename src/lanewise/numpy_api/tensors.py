"""What NumPy and PyTorch read differently. On tensors it is refused, since either meaning may be the user's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.graph.trace.tracing import current
from lanewise.ir import DType
from lanewise.ir.types import as_dtype, i64
from lanewise.numpy_api.spellings import refusal


def check_method(name: str, x: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Refuse a tensor's `x.name(*args, **kwargs)` if PyTorch and NumPy mean different things by it."""
    if name == "transpose" and len(args) == 2 and not (x.ndim == 2 and [k % 2 for k in args] == [1, 0]):
        raise ArgumentError(
            f"On a tensor, `transpose{tuple(args)}` swaps two axes, but in NumPy it lists all of them.",
            f"write `x.swapaxes{tuple(args)}` for PyTorch's meaning, or `np.transpose(x, axes)` for NumPy's.",
        )
    if name in ("std", "var") and not {"ddof", "dim", "keepdim", "correction", "unbiased"} & {*kwargs}:
        raise ArgumentError(
            f"On a tensor, `{name}` divides by n - 1, but in NumPy it divides by n.",
            "pass `ddof=1` for PyTorch's meaning, or `ddof=0` for NumPy's.",
        )
    if name in ("max", "min") and args and args[0] is not None:
        raise ArgumentError(
            f"On a tensor, `{name}` with a positional axis gives values and indices, but in NumPy it gives values.",
            f"write `x.{name}(axis=k), x.arg{name}(axis=k)` for PyTorch's meaning, or `x.{name}(axis=k)` for NumPy's.",
        )
    if name in ("repeat", "sort", "nonzero", "put"):
        raise ArgumentError(
            f"On a tensor, the method `{name}` does not do what it does in NumPy.",
            f"write `np.{name}(x, ...)` for NumPy's meaning.",
        )
    if (
        name in ("sum", "prod", "cumsum", "cumprod")
        and x.dtype.kind == "u"
        and len(args) < 2
        and kwargs.get("dtype") is None
    ):
        raise ArgumentError(
            f"On a tensor of {x.dtype}, `{name}` gives i64, but in NumPy it gives u64.",
            "pass `dtype=lw.i64` for PyTorch's meaning, or `dtype=lw.u64` for NumPy's.",
        )


class Operand(NamedTuple):
    dtype: DType
    rank: int
    """2 for a tensor with axes, 1 for one without, and 0 for a number."""

    @property
    def category(self) -> int:
        return 3 if self.dtype.is_complex else 2 if self.dtype.is_float else int(self.dtype.is_integer)


def check_promotion(torch: Any, ufunc: np.ufunc, operands: Sequence[Operand], found: DType) -> None:
    """For an arithmetic operator, of which NumPy's result has the type `found`."""
    default = as_dtype(torch.get_default_dtype())
    high, low = sorted(operands, key=lambda each: (each.rank, each.category), reverse=True)
    if low.dtype.is_complex and high.dtype.is_float:
        expected = high.dtype.paired
    elif low.dtype.is_complex and not (high.dtype.is_complex or low.rank):
        expected = default.paired
    elif high.dtype.is_complex and low.rank == high.rank and low.dtype.is_inexact:
        expected = found
    elif low.category > high.category:
        expected = low.dtype if low.rank else default if low.dtype.is_float else i64
    elif (low.rank, low.category) == (high.rank, high.category) and low.dtype is not high.dtype:
        expected = found if high.dtype.is_float or ufunc is not np.divide else default
    else:
        expected = high.dtype
    if ufunc is np.divide and not expected.is_inexact:
        expected = default
    if expected.concrete is not found.concrete:
        listed = " and ".join(f"{'a number of type ' * (not x.rank)}{x.dtype.concrete}" for x in operands)
        raise ArgumentError(
            f"On tensors, `{ufunc.__name__}` of {listed} gives {expected}, but in NumPy it gives {found}.",
            f"convert the operands first, with `.astype(lw.{expected})` for PyTorch's meaning or `.astype(lw.{found})` "
            "for NumPy's. A NumPy scalar can be made a Python number, with `float`, `math.sqrt` or `lw.sqrt`.",
        )


def is_unrecorded(library: Any, needs_gradient: bool) -> bool:
    """Whether the function has turned gradients off, as it must to use a captured tensor that `needs_gradient`."""
    tracing, is_enabled = current.tracing, library.torch.is_grad_enabled()
    if tracing is None:
        return False
    if is_enabled and (needs_gradient or not tracing.has_gradients):
        raise refusal(
            "The function uses a tensor whose gradient this call would lose.",
            "pass a captured tensor as an argument, and call the function with gradients enabled.",
        )
    return tracing.has_gradients and not is_enabled
