"""What oracles, laws and comparisons share: NumPy values to f64 and back."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.ir import DType, types

Array = NDArray[Any]

FORMATS = {
    types.f8e4m3: (4, -6),
    types.f8e5m2: (3, -14),
    types.f16: (11, -14),
    types.bf16: (8, -126),
    types.f32: (24, -126),
    types.f64: (53, -1022),
}
"""Each float type's bits of precision, and the exponent of its smallest normal number."""


def largest(dtype: DType) -> float:
    """The greatest finite value of a float type."""
    precision, lowest = FORMATS[dtype]
    return 448.0 if dtype is types.f8e4m3 else (2 - 2.0 ** (1 - precision)) * 2.0 ** (1 - lowest)


def dtype_of(value: Any) -> DType | None:
    """The type of a NumPy array or scalar. A Python number has none."""
    return types.BY_NUMPY_NAME.get(value.dtype.name) if isinstance(value, np.ndarray | np.generic) else None


def widen(value: Any) -> Any:
    """A float array as f64, which is exact. Anything else is left alone."""
    if dtype_of(value) not in FORMATS:
        return value
    with np.errstate(invalid="ignore"):  # A signalling NaN.
        return np.asarray(value, np.float64)


def round_once(values: Any, dtype: DType) -> Array:
    """Round f64 values to the nearest of `dtype`. ml_dtypes' casts may round twice, and do not saturate."""
    values = np.asarray(values, np.float64)
    with np.errstate(all="ignore"):
        if dtype is types.f8e4m3:
            values = np.clip(values, -largest(dtype), largest(dtype))
        if dtype in types.ML_DTYPES:
            step = spacing(values, dtype)
            values = np.rint(values / step) * step
        return np.asarray(values).astype(dtype.numpy)


def spacing(magnitude: Array, dtype: DType) -> Array:
    """The size of one ULP of `dtype` at each f64 magnitude."""
    precision, lowest = FORMATS[dtype]
    exponent = np.frexp(np.fmin(np.fmax(abs(magnitude), 2.0**lowest), np.finfo(np.float64).max))[1]
    return np.asarray(np.ldexp(1.0, exponent - precision))


def identical(a: Any, b: Any) -> Array:
    """Where two arrays hold the same value. A NaN matches any NaN, and -0 does not match +0."""
    a, b = np.asarray(widen(a)), np.asarray(widen(b))
    if a.dtype.kind != "f" or b.dtype.kind != "f":
        return np.asarray(a == b)
    return np.asarray(((a == b) & (np.signbit(a) == np.signbit(b))) | (np.isnan(a) & np.isnan(b)))


def common_float(values: Iterable[Any]) -> DType:
    """The narrowest float type that holds each float array among `values`; f64 if there is none."""
    dtypes = [dtype for dtype in map(dtype_of, values) if dtype is not None and dtype.is_float]
    bits = max((dtype.bits for dtype in dtypes), default=64)
    widest = {dtype for dtype in dtypes if dtype.bits == bits}
    return widest.pop() if len(widest) == 1 else types.f32 if widest else types.f64


def f64_oracle(formula: Callable[..., Any]) -> Callable[..., Any]:
    """Make an oracle from a NumPy formula: it computes in f64, and rounds once to its float arguments' type.

    Results that are not floats are kept as they are.

    >>> oracle = lw.f64_oracle(lambda x: (x + 1e10) - 1e10)  # In f32 this would lose x.
    >>> oracle(np.array([3.0], np.float32))
    array([3.], dtype=float32)
    """

    @functools.wraps(formula)
    def oracle(*args: Any, **kwargs: Any) -> Any:
        dtype = common_float([*args, *kwargs.values()])

        def narrow(result: Any) -> Array:
            return round_once(result, dtype) if np.asarray(result).dtype.kind == "f" else np.asarray(result)

        with np.errstate(all="ignore"):
            results = formula(*map(widen, args), **{name: widen(value) for name, value in kwargs.items()})
        return tuple(map(narrow, results)) if isinstance(results, tuple) else narrow(results)

    return oracle


def first_type_oracle(formula: Callable[..., Any]) -> Callable[..., Array]:
    """As `f64_oracle`, for an op whose result has its first argument's type whatever the others have."""

    def oracle(x: Array, *args: Any, **kwargs: Any) -> Array:
        with np.errstate(all="ignore"):
            result = formula(widen(x), *map(widen, args), **{name: widen(value) for name, value in kwargs.items()})
        return round_once(result, common_float([x]))

    return oracle


def as_rows(x: Any, axis: Any, keepdims: bool = False) -> Array:
    """The elements that each result of a reduction combines, as dense rows, which NumPy adds pairwise."""
    x = np.asarray(x)
    axes = range(x.ndim) if axis is None else sorted(k % x.ndim for k in np.atleast_1d(axis))
    shape = [1 if k in axes else extent for k, extent in enumerate(x.shape) if keepdims or k not in axes]
    moved = x.transpose([*(k for k in range(x.ndim) if k not in axes), *axes])
    return np.ascontiguousarray(moved).reshape(*shape, math.prod(x.shape[k] for k in axes))


def row_mean(rows: Array) -> Array:
    """The mean along the last axis, which it keeps. An empty row gives NaN, without NumPy's warning."""
    return np.asarray(rows.sum(-1, keepdims=True) / rows.shape[-1])
