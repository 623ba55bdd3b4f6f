"""Pieces that the reductions and the neural ops share. They take traced arrays, and keep the reduced axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise import lang as lw
from lanewise.graph import primitives, reducers
from lanewise.graph.elementwise import Elementwise
from lanewise.graph.traced import Traced
from lanewise.ir import DType
from lanewise.ir.fragment import Fragment
from lanewise.ir.types import bool_
from lanewise.ops.curves import HEADROOM, LOG2_E, LOWER


def widened(x: Traced) -> Traced:
    return x.astype(x.dtype.widened)


@functools.cache
def _select(dtype: DType) -> Fragment:
    return Fragment.build("where", (bool_, dtype, dtype), lambda out, *operands: out.op("select", *operands))


def selected(condition: Traced, x: Traced, y: Traced) -> Traced:
    """One of two arrays of one dtype, which it keeps."""
    return primitives.apply(_select(x.dtype), (condition, x, y), ("condition", "x", "y"))[0]


def combined(operation: str, x: Traced, axes: Sequence[int]) -> Traced:
    return primitives.reduce(reducers.by_operation(operation, x.dtype), [x], axes, keepdims=True)[0]


def total(x: Traced, axes: Sequence[int]) -> Traced:
    return combined("add", x, axes)


def count(x: Traced, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def average(x: Traced, axes: Sequence[int]) -> Traced:
    return total(x, axes) / float(count(x, axes))


def root(squares: Traced) -> Traced:
    """The square root of a sum of squares. Its slope at 0 is taken as 0, as for PyTorch's norms."""
    result = lw.sqrt(squares)

    def backward(gradient: Traced) -> tuple[Traced]:
        return (lw.select(result == 0, 0.0, gradient / (result + result)),)

    return primitives.with_derivative([result], [squares], backward)[0]


@Elementwise
def _raised_exp(x: lw.Value) -> lw.Value:
    return lw.approx_exp2(lw.fma(x, LOG2_E, HEADROOM))


class Exponentials(NamedTuple):
    """`terms * scale` is `exp(x - peak)`."""

    peak: Traced
    terms: Traced
    sum: Traced
    scale: float

    def log_sum(self) -> Traced:
        return lw.log(self.sum * self.scale)  # type: ignore[no-any-return]

    def shares(self) -> Traced:
        return self.terms * (1 / self.sum)


def exponentials(x: Traced, axes: Sequence[int], is_rough: bool, finite_peak: bool = False) -> Exponentials:
    """With `is_rough` the terms come from the hardware's approximation, which is good enough for 16-bit results.

    With `finite_peak`, 0 stands in for an infinite peak, which would make every term NaN.
    """
    wide = widened(x)
    peak = primitives.detached(combined("maximum", wide, axes))
    peak = lw.select(lw.isinf(peak), 0.0, peak) if finite_peak else peak
    terms = _raised_exp(wide - peak) if is_rough else lw.exp(wide - peak)
    return Exponentials(peak, terms, total(terms, axes), LOWER if is_rough else 1.0)
