"""Error bounds for ops that add up rows.

A bound is a sum of relative errors, in units of half an ULP of 1.0 in the type that the op computes in.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.ir import DType
from lanewise.ir.types import bf16, f16, f32, f64
from lanewise.ops.catalog.entries import Tolerance
from lanewise.ops.catalog.oracles import FORMATS, Array

ROUNDING, FUNCTION = 1, 8

SUM = 64
"""The additions that a term passes through, relative to the sum of the terms' sizes.

A stage of a reduction is about 32 deep, half in a loop and half in a tree, and a long one has two stages.
"""

EXPONENTIALS = SUM + FUNCTION + 21 * ROUNDING
"""For sum(exp(x - peak)). The rounding of a difference grows with its size, which averages log(2**30) at most."""

ROUGH_EXP = 256 + 96
"""What the hardware's exp2 adds: 2**-16 of its own, and the rounding of an argument of up to 160."""


def unit(dtype: DType) -> float:
    """Half an ULP of 1.0 in the type that `dtype` computes in."""
    return 2.0 ** -FORMATS[dtype.widened][0]


def within(units: float, magnitude: Callable[..., Any] | None = None, rough: float = 0) -> Tolerance:
    """An error of `units`, relative to `magnitude(dtype, *args)` or else to the result. 16-bit types add `rough`.

    The oracle rounds once for f32, and for f64 is no more exact than the op. A 16-bit result gets one ULP, of a
    magnitude that is just enough to cover the error made in f32.
    """

    def scale(dtype: DType | None, *args: Any, **kwargs: Any) -> Any:
        if dtype is None or magnitude is None:
            return 0
        share = 2 * (units + rough) * unit(dtype) * 2.0 ** FORMATS[dtype][0] if dtype.is_narrow else 1
        sizes = magnitude(dtype, *args, **kwargs)
        return tuple(finite(each) * share for each in (sizes if isinstance(sizes, tuple) else (sizes,)))

    return Tolerance({f16: 1, bf16: 1, f32: units + ROUNDING, f64: 2 * units}, scale if magnitude else None)


def finite(magnitude: Any) -> Array:
    """An infinite scale would excuse any result."""
    return np.where(np.isfinite(magnitude), magnitude, 0)


def log_sum_size(count: int) -> float:
    """The magnitude for `EXPONENTIALS` in log(sum(exp(x - peak))), which has the logarithm's own error too."""
    return 1 + float(np.log(max(count, 1))) * FUNCTION / EXPONENTIALS
