"""Operators that take indices from a tensor. One that is outside its axis raises `lw.BoundsError`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from lanewise.graph import primitives
from lanewise.graph.primitives import leaves, views
from lanewise.graph.primitives.maps import selected
from lanewise.graph.primitives.views import lying_along
from lanewise.graph.trace import bounds
from lanewise.graph.trace.traced import Traced
from lanewise.interop.aten.numbers import converted
from lanewise.interop.aten.table import Wanted, rule
from lanewise.ir.types import i64


def _checked(indices: Traced, extent: int, what: str) -> Traced:
    return bounds.checked(indices, extent, what, "keep every index inside the axis.")


def _taken(x: Traced, places: Traced, axis: int) -> Traced:
    return bounds.after(primitives.take(x, places, axis), places)


def _slices_at(x: Traced, places: Traced, axis: int) -> Traced:
    taken = _taken(x, lying_along(places.reshape(-1), axis, x.ndim), axis)
    return taken.reshape((*x.shape[:axis], *places.shape, *x.shape[axis + 1 :]))


def _has_no_axes(result: Any, x: Any, dim: int, indices: Any, *_: Any) -> str | None:
    return None if x.ndim and indices.ndim else "a tensor has no axes"


@rule("embedding")
def _embedding(wanted: Wanted, table: Traced, ids: Traced, *_: Any) -> Traced:
    return _slices_at(table, _checked(ids, len(table), "an embedding's table"), 0)


@rule("index_select", refusal=_has_no_axes)
def _index_select(wanted: Wanted, x: Traced, dim: int, indices: Traced) -> Traced:
    return _slices_at(x, _checked(indices, x.shape[dim], f"dimension {dim} of index_select's input"), dim % x.ndim)


@rule("gather", refusal=_has_no_axes)
def _gather(wanted: Wanted, x: Traced, dim: int, indices: Traced, *_: Any) -> Traced:
    axis = dim % x.ndim
    x = x[tuple(slice(None if k == axis else n) for k, n in enumerate(indices.shape))]
    return _taken(x, _checked(indices, x.shape[axis], f"dimension {dim} of gather's input"), axis)


def _has_mask(result: Any, x: Any, indices: Sequence[Any]) -> str | None:
    is_mask = any(each is not None and each.dtype in (torch.bool, torch.uint8) for each in indices)
    return "an index is a mask" if is_mask else None


@rule("index.Tensor _unsafe_index.Tensor", refusal=_has_mask)
def _index(wanted: Wanted, x: Traced, indices: Sequence[Traced | None]) -> Traced:
    given = {axis: each.astype(i64) for axis, each in enumerate(indices) if each is not None}
    places = None
    for axis, each in given.items():
        extent = x.shape[axis]
        own = _checked(selected((each < 0) & (each >= -extent), each + extent, each), extent, f"dimension {axis}")
        places = own if places is None else places * extent + own
    assert places is not None
    # The indices' axes stand where those that they index do, or first if those are not neighbours.
    first = min(given) if max(given) - min(given) < len(given) else 0
    others = [axis for axis in range(x.ndim) if axis not in given]
    sizes = [x.shape[axis] for axis in others]
    sizes.insert(first, math.prod(x.shape[axis] for axis in given))
    return _slices_at(views.transpose(x, [*others[:first], *given, *others[first:]]).reshape(sizes), places, first)


def _is_not_one_a_row(result: Any, x: Any, dim: int, indices: Any, *_: Any) -> str | None:
    """Symbols are compared by their names, which fixes none of them."""
    row = [1 if k == dim % x.ndim else n for k, n in enumerate(x.shape)]
    return None if x.ndim and str(row) == str([*indices.shape]) else "it writes other than one element of each row"


@rule("scatter.value scatter.src", refusal=_is_not_one_a_row)
def _scatter(wanted: Wanted, x: Traced, dim: int, indices: Traced, source: Any) -> Traced:
    """As in a one-hot encoding, and the gradient of a cross entropy."""
    values = converted(wanted.graph, source, x.dtype)
    values = values[tuple(map(slice, indices.shape))] if values.ndim else values
    places = _checked(indices, x.shape[dim], f"dimension {dim} of scatter's input")
    return selected(leaves.positions(x, dim % x.ndim) == places, values, x)
