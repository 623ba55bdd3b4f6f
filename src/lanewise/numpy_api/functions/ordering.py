"""Sorting, and searching what is sorted."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise import ops
from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.model.axes import as_flag
from lanewise.graph.trace.traced import Traced
from lanewise.numpy_api.functions import picking, values
from lanewise.numpy_api.functions.registry import Family, Form
from lanewise.numpy_api.functions.values import array_of, is_exact, is_nan, slices_at, where, with_axes

stands_for = Family("Sorting and searching")
_FEW = 16
"""Comparing with each of so many values is faster than sorting them."""


def _check_kind(kind: Any) -> None:
    """Every kind is the stable one. PyTorch has `descending` in this place."""
    if kind not in (None, "quicksort", "mergesort", "heapsort", "stable"):
        raise ArgumentError(
            f"The kind of a sort is {kind!r}.", "leave it out. For a falling order, reverse the result."
        )


@stands_for(np.sort)
def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    _check_kind(kind)
    x = array_of(a)
    return ops.sort(x.reshape(-1) if axis is None else with_axes(x, "sort", 1), axis)


@stands_for(np.argsort)
def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    _check_kind(kind)
    return ops.argsort(*values.flat_unless(array_of(a), axis))


@stands_for(np.lexsort)
def _lexsort(keys: Any, axis: Any = -1) -> Any:
    rows = [array_of(keys[k]) for k in range(len(keys))]
    order = _argsort(rows[0], axis)
    for row in rows[1:]:
        order = picking.take_along_axis(order, _argsort(picking.take_along_axis(row, order, axis), axis), axis)
    return order


def _precedes(a: Traced, b: Traced) -> Traced:
    """Whether `a` comes before `b` in the order of `np.sort`, which puts NaN last."""
    return a < b if is_exact(a) else (a < b) | (is_nan(b) & ~is_nan(a))


@stands_for(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Traced:
    """A binary search without branches, which fuses like any other formula."""
    if side not in ("left", "right"):
        raise ArgumentError(f"The side is {side!r}.", "pass 'left' or 'right'.")
    table, keys = values.promoted([with_axes(array_of(a), "searchsorted", 1, 1), array_of(v)])
    table = table if sorter is None else picking.take_along_axis(table, sorter)
    low, count = primitives.full(keys.graph, keys.shape, 0, values.counted(table, table.size).dtype), table.size
    while count:
        half = count // 2
        middle = slices_at(table, low + half, 0)
        is_past = _precedes(middle, keys) if side == "left" else ~_precedes(keys, middle)
        low, count = where(is_past, low + (count - half), low), half
    return low.astype(keys.graph.long)


@stands_for(np.digitize)
def _digitize(x: Any, bins: Any, right: Any = False) -> Traced:
    edges, side = with_axes(array_of(bins), "digitize", 1, 1), "left" if right else "right"
    if edges.size < 2:
        return searchsorted(edges, x, side)
    rises, falls = (ops.all(~_precedes(*pair)) for pair in ((edges[1:], edges[:-1]), (edges[:-1], edges[1:])))
    found = searchsorted(where(rises, edges, edges[::-1]), x, side)
    found = where(rises, found, edges.size - found)
    return values.required(found, rises | falls, "The bins of `np.digitize` neither rise nor fall.", "sort them.")


@stands_for(np.isin, form=Form.ARRAY)
def _isin(element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Any:
    x, table = array_of(element), array_of(test_elements).reshape(-1)
    if table.size <= _FEW:
        is_found = ops.any(x[..., None] == table, -1)
    else:
        table = ops.sort(table)
        is_found = slices_at(table, searchsorted(table, x), 0) == x
    return ~is_found if as_flag(invert, "`invert`") else is_found
