"""matmul: NumPy's rules, and the oracle."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.graph.primitives.products import product, result_type
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType
from lanewise.ir.types import FLOATS, as_dtype, bool_, f32, i8, i32, u64
from lanewise.ops.catalog.bounds import within
from lanewise.ops.catalog.definition import fused_op
from lanewise.ops.catalog.entries import Case, known
from lanewise.ops.catalog.oracles import Array, common_float, dtype_of, round_once, widen
from lanewise.ops.catalog.row_inputs import moderate, with_margin
from lanewise.runtime.call.signature import Convention

_LONGEST_SUM = 8192
"""The error of a longer inner axis is no larger than that of this one."""


def _batch_shape(a: Any, b: Any) -> tuple[int, ...]:
    for name, x in (("a", a), ("b", b)):
        if not isinstance(x, Traced) or not x.ndim:
            found = "has no axes" if isinstance(x, Traced) else f"is {x!r:.60}, which is not an array"
            raise ArgumentError(f"The argument `{name}` of matmul {found}.", "pass a vector or a matrix, or use `*`.")
    problem = f"matmul cannot multiply shapes {a.shape} and {b.shape}"
    if a.shape[-1] != (depth := b.shape[-min(b.ndim, 2)]):
        raise ArgumentError(
            f"{problem}: `a` has {a.shape[-1]} columns, and `b` has {depth} rows.", "make those two sizes equal."
        )
    try:
        return np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ArgumentError(
            f"{problem}: their batch axes do not broadcast.", "give each batch axis the same size in both, or size 1."
        ) from None


def _asked_type(dtype: Any, a: DType, b: DType) -> DType:
    usual = result_type(a, b)
    asked = usual if dtype is None else as_dtype(dtype).concrete
    if (usual.is_inexact and asked.kind not in (usual.kind, "c")) or (asked is bool_ and usual is not bool_):
        raise ArgumentError(
            f"matmul cannot give {asked} for operands of {a} and {b}.", "leave out `dtype`, and convert the result."
        )
    return asked


def _true_matmul(a: Array, b: Array, dtype: Any = None) -> Array:
    if not any(dtype_of(x) in FLOATS for x in (a, b)):
        return np.asarray(np.matmul(a, b, dtype=dtype))
    return round_once(widen(a) @ widen(b), common_float((a, b)) if dtype is None else as_dtype(dtype))


def _size_of_terms(dtype: DType, a: Array, b: Array) -> Array:
    """Each addition of a chunk rounds a sum that is at most that of the terms' sizes."""
    return np.asarray(min(a.shape[-1], _LONGEST_SUM) * (abs(a) @ abs(b)))


def _inputs(rng: np.random.Generator) -> Iterator[Case]:
    for dtype in (*FLOATS, bool_, i8, i32, u64):
        yield Case((moderate(rng, dtype, (35, 19)), moderate(rng, dtype, (19, 67))), out=with_margin, label="dtypes")
    pairs = [((130, 9), (9, 257)), ((2, 1, 17, 5), (3, 5, 33)), ((7, 3, 4), (4, 2)), ((70,), (70,)), ((9,), (2, 9, 40))]
    for shapes in (*pairs, ((5, 300), (300,)), ((3, 0), (0, 4)), ((0, 3), (3, 4))):
        yield Case(tuple(moderate(rng, f32, shape) for shape in shapes), label="shapes")
    yield Case((moderate(rng, f32, (21, 40)).T, moderate(rng, f32, (66, 21))[::-2].T), label="strided")


@fused_op(
    "parallel",
    Convention.ROUTINE,  # A list of arrays is one array, and a number is refused by its value.
    takes_complex=True,
    oracle=_true_matmul,
    tolerance=within(1, _size_of_terms),
    inputs=_inputs,
    cases=[
        known([[1, 2], [3, 4]], [[5, 6], [7, 8]], [[19, 22], [43, 50]]),
        known(np.eye(32, dtype=np.float32), *[np.full((32, 32), 1 + 2**-12, np.float32)] * 2),
        known(np.array([2048, 1, 1], np.float16), np.array([1, 1, 1], np.float16), np.array(2050, np.float16)),
    ],
)
def matmul(a: Any, b: Any, dtype: Any = None) -> Any:
    """The matrix product a @ b, with NumPy's batch axes and dtypes. It fuses with the elementwise steps after it.

    Narrow floats are multiplied and added in f32, and narrow integers in i32. Those sums are rounded once, to `dtype`
    if it is given, so bf16 operands can give f32 and i8 ones i32. A 64-bit `dtype` of the operands' kind makes the sums
    64 bits wide too. Integer operands with a float `dtype` never wrap: they are added as floats if i32 might overflow.
    8-bit floats give f32 by default. A long inner axis is added in blocks, so the rounding error does not grow with it,
    and a row's bits do not depend on the other rows or on their number.

    >>> ops.matmul(np.array([[1, 2], [3, 4]]), np.array([10, 1]))
    array([12, 34])
    >>> ops.matmul(np.array([[100, 100]], np.int8), np.array([100, 1], np.int8), dtype=np.int32)
    array([10100], dtype=int32)
    """
    shape = (*_batch_shape(a, b), *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    return product(left, right, _asked_type(dtype, a.dtype, b.dtype)).reshape(shape)
