"""Taking slices at the user's indices, which `gather` and `embedding` share, and its oracle."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.errors import ArgumentError, BoundsError, Diagnostic, Site
from lanewise.graph import primitives
from lanewise.graph.primitives.maps import selected
from lanewise.graph.primitives.views import lying_along
from lanewise.graph.trace import bounds
from lanewise.graph.trace.operands import lift
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType
from lanewise.ops.catalog.oracles import Array
from lanewise.ops.common import checks

_ADVICE = (
    "keep every index at 0 or above, and below the length. To count from the end, take it `%` the length. "
    "To get a value there, pass `fill=0`."
)


def look_up(op: str, name: str, x: Traced, indices: Traced, axis: int, fill: Any) -> Traced:
    """As `np.take`. `name` is that of the axis, for an error."""
    extent, along = x.shape[axis], lying_along(indices, axis, x.ndim)
    if fill is not None:
        taken = selected((along >= 0) & (along < extent), primitives.take(x, along, axis), _filler(op, fill, x))
    elif indices.size and not extent:
        message = f"Every index is outside {name}, whose length is 0."
        raise BoundsError(Diagnostic("out-of-bounds", message, "pass no indices, or `fill=0` to get zeros.", Site()))
    else:
        taken = bounds.after(primitives.take(x, along, axis), bounds.checked(along, extent, name, _ADVICE))
    return taken.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _filler(op: str, fill: Any, x: Traced) -> Traced:
    if x.dtype.is_complex:
        return lift(
            x.graph, fill if type(fill) is complex or isinstance(fill, np.number) else checks.number(op, "fill", fill)
        ).astype(x.dtype)
    fill = checks.number(op, "fill", fill.item() if isinstance(fill, np.generic) else fill)
    if isinstance(fill, int) and x.dtype.is_float:
        fill = float(fill)
    if not (x.dtype.is_float or _fits(fill, x.dtype)):
        found = f"of type {fill.dtype.concrete}" if isinstance(fill, Traced) else fill
        raise ArgumentError(
            f"The `fill` of {op} is {found}, which an array of {x.dtype} cannot hold.",
            f"pass an integer from {x.dtype.min} to {x.dtype.max}, or convert the array first.",
        )
    if isinstance(fill, int):
        return primitives.full(x.graph, (), fill, x.dtype)
    return lift(x.graph, fill).astype(x.dtype)


def _fits(fill: Any, dtype: DType) -> bool:
    if not isinstance(fill, Traced):
        return isinstance(fill, int) and dtype.min <= fill <= dtype.max
    return not fill.dtype.is_inexact and dtype.min <= fill.dtype.min and fill.dtype.max <= dtype.max


def take_in_numpy(x: Array, indices: Array, axis: int = 0, fill: Any = None) -> Array:
    if fill is not None:
        extent = x.shape[axis]
        x = np.insert(x, extent, np.array(fill).astype(x.dtype), axis)
        indices = np.where((indices >= 0) & (indices < extent), indices.astype(int), extent)
    return np.asarray(np.take(x, indices.astype(int), axis))
