"""Pieces that the reductions and the neural ops share. They take traced arrays, and keep the reduced axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise import lang as lw
from lanewise.graph import primitives
from lanewise.graph.primitives import combined
from lanewise.graph.trace.traced import Traced


def total(x: Traced, axes: Sequence[int]) -> Traced:
    return combined("add", x, axes)


def count(x: Traced, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def average(x: Traced, axes: Sequence[int]) -> Traced:
    return total(x, axes) / float(count(x, axes))


def nan_if_infinite(squares: Traced) -> Traced:
    """A sum of squares to divide by. Where it has overflowed, the quotients would be zeros that look like an answer."""
    result = lw.select(lw.isinf(squares), math.nan, squares)
    return primitives.with_derivative([result], [squares], lambda gradient: (gradient,))[0]


def root(squares: Traced) -> Traced:
    """The square root of a sum of squares. Its slope at 0 is taken as 0, as for PyTorch's norms."""
    result = lw.sqrt(squares)

    def backward(gradient: Traced) -> tuple[Traced]:
        return (lw.select(result == 0, 0.0, gradient / (result + result)),)

    return primitives.with_derivative([result], [squares], backward)[0]
