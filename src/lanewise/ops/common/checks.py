"""The checks that the library's fused ops make of their arguments. `op` is the name of the one that was called."""

from __future__ import annotations

from numbers import Integral
from typing import Any

from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.model.axes import axes_of
from lanewise.graph.trace.operands import lift
from lanewise.graph.trace.traced import Traced
from lanewise.ir.types import f64
from lanewise.ops.common.refusals import not_an_array, not_floats, not_integers


def lifted(beside: Traced, value: Any) -> Any:
    """An integer as an array without axes."""
    return lift(beside.graph, value) if isinstance(value, Integral) else value


def array(op: str, name: str, value: Any) -> Traced:
    if not isinstance(value, Traced):
        raise not_an_array(op, name, value)
    return value.astype(value.dtype)


def floats(op: str, name: str, value: Any) -> Traced:
    x = array(op, name, value)
    if not x.dtype.is_float:
        raise not_floats(op, name, x.dtype)
    return x


def float_rows(op: str, name: str, value: Any) -> Traced:
    x = floats(op, name, value)
    if not x.ndim:
        raise ArgumentError(f"{op} works along the last axis, and `{name}` has no axes.", "pass an array that has one.")
    return x


def integers(op: str, name: str, value: Any) -> Traced:
    x = array(op, name, value)
    if not x.size and x.dtype is f64:  # That is what NumPy makes of `[]`.
        return primitives.full(x.graph, x.shape, 0, x.graph.long)
    if not x.dtype.is_integer:
        raise not_integers(op, name, x.dtype)
    return x


def number(op: str, name: str, value: Any) -> Any:
    if not isinstance(value, Integral | float) and not (isinstance(value, Traced) and not value.ndim):
        raise ArgumentError(f"The argument `{name}` of {op} is {value!r:.60}, which is not a number.", "pass a float.")
    return value


def shaped(op: str, name: str, x: Traced, shape: tuple[int, ...], reason: str) -> Traced:
    if x.shape != shape:
        raise ArgumentError(
            f"The argument `{name}` of {op} has shape {x.shape}, but {reason}.", f"pass one of shape {shape}."
        )
    return x


def axes(x: Traced, axis: Any) -> tuple[int, ...]:
    """As in NumPy and PyTorch, an array without axes may be asked for its first or its last."""
    if not x.ndim and type(axis) is int and axis in (0, -1):
        return ()
    return axes_of(axis, x.ndim)
