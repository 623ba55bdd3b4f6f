"""The documented ways in which a backend may differ. Conformance and the tests excuse nothing else."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np

from lanewise.backends.interface import HOST
from lanewise.graph.model.axes import broadcasts_to
from lanewise.ir.types import DType, f32, i32, u32
from lanewise.ops.catalog.oracles import FORMATS, Array, dtype_of, widen
from lanewise.runtime import backends


class Difference(Enum):
    """Each value is the reason."""

    WEAK_TYPES = "`index` and the weak float are 32 bits wide"
    FMA = "the adapter has no fused multiply-add, and the stand-in may miss a tie or overflow early"
    SUBNORMALS = "the adapter takes subnormal floats for zero"
    INT64 = "the adapter has no 64-bit integers"
    FLOAT64 = "the adapter has no f64"


def differences(backend: str) -> frozenset[Difference]:
    """The differences of the device that this backend runs on here."""
    traits = backends.traits_of(backends.get(backend), HOST)
    usual = {
        Difference.WEAK_TYPES: traits.index_bits == 64,
        Difference.FMA: traits.has_fma,
        Difference.SUBNORMALS: traits.has_subnormals,
        Difference.INT64: traits.has_int64,
        Difference.FLOAT64: traits.has_float64,
    }
    return frozenset(difference for difference, holds in usual.items() if not holds)


def stand_in(dtype: DType, allowed: frozenset[Difference]) -> DType:
    """What an op gives in place of `dtype`. Arguments of such a type are refused."""
    if dtype.bits < 64 or (Difference.FLOAT64 if dtype.is_float else Difference.INT64) not in allowed:
        return dtype
    return f32 if dtype.is_float else i32 if dtype.is_signed else u32


def least_normal(array: Array) -> float:
    """The least normal number of the type that an array's floats compute in. 0 for any other array."""
    dtype = dtype_of(array)
    return float(2.0 ** FORMATS[dtype.widened][1]) if dtype is not None and dtype.is_float else 0.0


def flush_subnormals(values: Sequence[Any]) -> bool:
    """Put zeros for the subnormals of these arrays, and say whether there were any."""
    found = False
    for array in (value for value in values if isinstance(value, np.ndarray) and least_normal(value)):
        size = abs(widen(array))
        if np.any(is_subnormal := (size > 0) & (size < least_normal(array))):
            array[is_subnormal], found = np.copysign(0.0, widen(array[is_subnormal])), True
    return found


def with_underflow_undone(got: Array, expected: Array, args: Sequence[Any]) -> Array:
    """`got`, but right wherever it is off by no more than a lost subnormal, times the operands at that place."""
    if got.shape != expected.shape or got.dtype != expected.dtype or not least_normal(expected):
        return got
    slack = np.full(expected.shape, 2 * least_normal(expected))
    with np.errstate(all="ignore"):
        for arg in (arg for arg in args if isinstance(arg, np.ndarray) and least_normal(arg)):
            if broadcasts_to(arg.shape, expected.shape):
                slack = slack * np.where(np.isfinite(size := abs(widen(arg))), np.maximum(size, 1), 1)
        error = abs(widen(got) - widen(expected))
        return np.where((error > 0) & (error <= slack) & np.isfinite(error), expected, got)
