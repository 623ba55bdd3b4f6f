"""Checks of the axes, sizes and flags that a user gives to a function of arrays, and the rule of broadcasting."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.graph.model.index_maps import Shape


def as_integer(value: Any, what: str) -> int:
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    if getattr(getattr(value, "dtype", None), "is_integer", False) is True and not value.ndim:
        raise ArgumentError(
            f"{what} is {value!r}, which is not an integer that is known while tracing.",
            "pass a Python int. Under jax.jit, name it in `static_argnums`.",
        )
    raise ArgumentError(
        f"{what} is {value!r}, which is not an integer.",
        "pass a Python int, and several as a tuple: an argument that is a list is taken for an array."
        if getattr(value, "ndim", 0)
        else "pass a Python int.",
    )


def as_flag(value: Any, what: str) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer):
        raise ArgumentError(f"{what} is {value!r}, which is not a bool.", "pass True or False.")
    return bool(value)


def axis_of(axis: Any, ndim: int) -> int:
    """An axis counted from the front."""
    number = as_integer(axis, "An axis")
    if not -ndim <= number < ndim:
        raise ArgumentError(
            f"There is no axis {number} in an array of {ndim} {'axis' if ndim == 1 else 'axes'}.",
            f"pass an axis from {-ndim} to {ndim - 1}." if ndim else "pass an array with at least one axis.",
        )
    return number % ndim


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    """The axes that an `axis=` argument names. None names them all."""
    listed = range(ndim) if axis is None else axis if isinstance(axis, tuple | list) else (axis,)
    axes = tuple(axis_of(each, ndim) for each in listed)
    if len(set(axes)) < len(axes):
        raise ArgumentError(f"The axes {axis} name one axis twice.", "name each axis once.")
    return axes


def broadcast_shape(shapes: Sequence[Shape], names: Sequence[str]) -> Shape:
    result: Shape = ()
    for position, shape in enumerate(shapes):
        if not _compatible(shape, result):
            other = next(k for k in range(position) if not _compatible(shape, shapes[k]))
            raise ArgumentError(
                f"`{names[other]}` has shape {shapes[other]} and `{names[position]}` has shape {shape}, "
                "which do not broadcast.",
                "counting from the last axis, make each pair of sizes equal, or one of them 1.",
            )
        rank = max(len(shape), len(result))
        result = tuple(b if a == 1 else a for a, b in zip(padded(shape, rank), padded(result, rank), strict=True))
    return result


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(own in (1, wanted) for own, wanted in pairs)


def padded(shape: Shape, rank: int) -> Shape:
    """The shape with 1s in front, so that it has `rank` axes."""
    return (1,) * (rank - len(shape)) + shape


def _compatible(first: Shape, second: Shape) -> bool:
    return all(a == b or 1 in (a, b) for a, b in zip(reversed(first), reversed(second), strict=False))
