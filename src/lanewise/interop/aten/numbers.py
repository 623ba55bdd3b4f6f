"""PyTorch's conversions and promotion."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch

from lanewise.graph.model.nodes import Graph
from lanewise.graph.primitives import literal
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType
from lanewise.ir.types import as_dtype, bool_, f32, f64, i64

DTYPES: dict[Any, DType] = {
    dtype: as_dtype(dtype)
    for name in "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()
    for dtype in [getattr(torch, name)]
}
_TORCH_DTYPES = {own: theirs for theirs, own in DTYPES.items()}


def converted(graph: Graph, value: Any, dtype: DType) -> Traced:
    """A tensor or a number. As in PyTorch, a 16-bit float is reached through f32, and a short integer wraps."""
    if not isinstance(value, Traced):
        if dtype.is_float or dtype is bool_:
            with np.errstate(over="ignore"):
                number = bool(value) if dtype is bool_ else float(value if dtype is f64 else np.float32(value))
        else:
            number = (int(value) - dtype.min) % (1 << dtype.bits) + dtype.min
        return literal(graph, number, dtype)
    if value.dtype is dtype or value.dtype is bool_:
        return value.astype(dtype)
    if dtype.is_float and dtype.is_narrow:
        return value.astype(f32).astype(dtype)
    wraps = value.dtype.is_float and dtype.is_integer and dtype.bits < 32
    return (value.astype(i64) if wraps else value).astype(dtype)


def computing_type(dtype: DType) -> DType:
    """What PyTorch calls the opmath type."""
    return dtype.widened if dtype.is_float else dtype


def for_computing(graph: Graph, value: Any, dtype: DType) -> Traced:
    """An operand of arithmetic whose result has this type. A lone number is not rounded to 16 bits on its way."""
    is_array = isinstance(value, Traced) and value.ndim > 0
    return converted(graph, converted(graph, value, dtype) if is_array else value, computing_type(dtype))


def common_type(first: Any, second: Any, default_float: DType) -> DType:
    categories = _category(first), _category(second)
    floats = [kind for kind, _ in categories if kind is float or getattr(kind, "is_float", False)]
    return default_float if {*floats} == {float} else _result_type(*categories)


def _category(value: Any) -> tuple[Any, int]:
    """A type, and how much say it has: a number least, and a tensor with axes most."""
    if not isinstance(value, Traced):
        return type(value), -1
    if value.node.op == "argument":
        return {"b": bool, "i": int, "f": float}[value.dtype.kind], -1
    return value.dtype, min(value.ndim, 1)


@functools.cache
def _result_type(*categories: tuple[Any, int]) -> DType:
    examples = [
        kind(1) if ndim < 0 else torch.empty([1] * ndim, dtype=_TORCH_DTYPES[kind], device="meta")
        for kind, ndim in categories
    ]
    return DTYPES[torch.result_type(*examples)]
