"""Assignment at an array of indices, or at an integer that is known only at run time."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanewise import lang as lw
from lanewise.errors import ArgumentError, BoundsError, Diagnostic, Site
from lanewise.graph import primitives
from lanewise.graph.primitives import puts, views
from lanewise.graph.trace import bounds
from lanewise.graph.trace.operands import lift
from lanewise.graph.trace.traced import Traced
from lanewise.numpy_api import functions
from lanewise.runtime.call.signature import Symbolic

_AXIS, _ADVICE = "the axis that is assigned to", "write only where the array has room."


class Indexed(NamedTuple):
    """The slices of `view` at `indices` along an axis."""

    view: Traced
    indices: Traced
    axis: int


def indexed(x: Traced, key: Any) -> Indexed | None:
    """None for a key that has no such index."""
    items = list(key) if isinstance(key, tuple) else [key]
    found = [k for k, item in enumerate(items) if isinstance(item, Symbolic) or _is_real_array(item)]
    if not found:
        return None
    at, *others = found
    indices, before, after = lift(x.graph, items[at], "The index"), items[:at], items[at + 1 :]
    if not indices.dtype.is_integer:
        raise ArgumentError(
            f"A traced array cannot be indexed by values of {indices.dtype}.",
            "use integers. For a mask, write `x[...] = lw.select(mask, value, x)`.",
        )
    if others:
        raise ArgumentError(
            "An assignment has several indices that are arrays or run-time integers, and only one can be traced.",
            "merge those axes with `.reshape`, and compute one index.",
        )
    view = views.subscript(x, (*before, slice(None), *after))
    has_dots = any(item is Ellipsis for item in before)
    axis = view.ndim - 1 - sum(map(_keeps_axes, after)) if has_dots else sum(map(_keeps_axes, before))
    picks = [k for k, item in enumerate(items) if not _keeps_axes(item)]
    if indices.ndim and axis and picks[-1] - picks[0] >= len(picks):
        raise ArgumentError(
            "An integer and an array of indices stand apart in a subscript. NumPy then moves that array's axes to the "
            "front, and PyTorch does not.",
            "index in two steps, as in `x[0][:, indices] = value`.",
        )
    return Indexed(view, indices, axis)


def _is_real_array(item: Any) -> bool:
    return isinstance(item, list) or (isinstance(item, np.ndarray) and item.ndim > 0)


def _keeps_axes(item: Any) -> bool:
    return item is None or item is Ellipsis or isinstance(item, slice)


def assigned(target: Indexed, value: Any) -> Traced:
    """A slice for each index, along the target's axis."""
    view, indices, axis = target
    before, after = view.shape[:axis], view.shape[axis + 1 :]
    like = primitives.full(view.graph, (*before, *indices.shape, *after), 0, view.dtype)
    return functions.assigned(like, value).reshape((*before, indices.size, *after))


def places(target: Indexed) -> Traced:
    """The indices as `put` takes them. As in NumPy, a negative one counts from the end, and the last of equals wins."""
    view, indices, axis = target
    extent, flat, long = view.shape[axis], indices.reshape(-1), view.graph.long
    if not extent:
        raise BoundsError(Diagnostic("out-of-bounds", f"Every index is outside {_AXIS}, of length 0.", _ADVICE, Site()))
    if flat.dtype.min < 0:
        flat = flat.astype(long) if flat.dtype.bits < long.bits else flat
        flat = lw.select((flat < 0) & (flat >= -extent), flat + extent, flat)
    return puts.without_repeats(bounds.checked(flat, extent, _AXIS, _ADVICE).astype(long), extent)
