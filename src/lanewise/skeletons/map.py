"""The map skeleton: one invocation for each element. The compiler makes the wide accesses."""

from __future__ import annotations

import math

from lanewise import lang as lw
from lanewise.backends.interface import Grid
from lanewise.lang.context import Context
from lanewise.lang.function import Intrinsic
from lanewise.lang.indexing import access
from lanewise.lang.values import Array
from lanewise.skeletons.blocks import invoke

WORKGROUP_SIZE = (256, 1, 1)
_SHORTEST_ROW = 16
"""Shorter rows would leave most lanes idle, so one axis of the grid counts through everything."""


def map_grid(shape: tuple[int, ...]) -> tuple[Grid, bool]:
    """The grid for arrays of this shape, and whether its axis 1 counts their rows."""
    if len(shape) > 1 and shape[-1] >= _SHORTEST_ROW:
        return (shape[-1], math.prod(shape[:-1]), 1), True
    return (math.prod(shape), 1, 1), False


@lw.func
def unravel(position: lw.Value, shape: lw.Value) -> lw.Value:
    """The indices of the element that is `position` from the first, in row-major order."""
    indices: lw.Value = ()
    for extent in reversed(shape[1:]):
        position, last = divmod(position, max(extent, 1))
        indices = (last, *indices)
    return (position, *indices)


@Intrinsic
def element(ctx: Context, value: lw.Value, where: lw.Value) -> lw.Value:
    """Arrays give their element, also inside tuples, and anything else itself."""
    if type(value) is tuple:
        return tuple(element.build(ctx, item, where) for item in value)
    return access(ctx, "load", value, where) if isinstance(value, Array) else value


@lw.func
def map_elements(function: lw.Value, by_rows: lw.Value, inputs: lw.Value, outputs: lw.Value) -> None:
    """Every array has the same shape."""
    shape = outputs[0].shape
    where = (*unravel(lw.global_id(1), shape[:-1]), lw.global_id(0)) if by_rows else unravel(lw.global_id(), shape)
    results = invoke(function, element(inputs, where))
    for out, result in zip(outputs, results if isinstance(results, tuple) else (results,), strict=True):
        out[where] = result
