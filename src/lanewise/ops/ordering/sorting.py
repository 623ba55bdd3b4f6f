"""sort, argsort and top_k: each op, with its oracle and known answers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import inf, nan
from typing import Any

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.graph.model.axes import as_integer, axis_of
from lanewise.graph.primitives.scatter import scatter_add
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType
from lanewise.ir.types import FLOATS, INTEGERS, bool_, f32, i32, u16
from lanewise.ops.catalog.definition import routine_op
from lanewise.ops.catalog.entries import Case, known
from lanewise.ops.catalog.inputs import random_values, special_values
from lanewise.ops.catalog.laws import Law
from lanewise.ops.catalog.oracles import Array, widen
from lanewise.ops.catalog.row_inputs import with_margin
from lanewise.ops.common import operands
from lanewise.ops.ordering.keys import Order
from lanewise.ops.ordering.rows import row_count, sort_places, sort_values
from lanewise.ops.ordering.selection import pick_values, select_places
from lanewise.runtime.call.workspace import WorkArray, Workspace


def _bits(x: WorkArray) -> WorkArray:
    """The elements' bits with two axes, or with more where merging them would take a copy."""
    bits = x.reinterpreted(Order(x.dtype).storage)
    return bits.reshape(row_count(x), x.shape[-1]) if x.ndim == 1 or x.is_dense else bits


def _along(
    work: Workspace, x: WorkArray, axis: Any, dtype: DType, sort_rows: Callable[[WorkArray, WorkArray], None]
) -> WorkArray:
    """`sort_rows(rows, result)` works along the last axis, and its result is dense."""
    if axis is None:
        x, axis = x.reshape(-1), 0
    order = list(range(x.ndim))
    axis = axis_of(axis, x.ndim)
    order[axis], order[-1] = order[-1], axis
    rows = x.transpose(order)
    result = work.result(x.shape, dtype) if axis == x.ndim - 1 else work.empty(rows.shape, dtype)
    if x.size:
        sort_rows(rows, result)
    return result.transpose(order)


def _true_argsort(x: Array, axis: Any = -1) -> Array:
    return np.argsort(widen(x), axis, kind="stable").astype(np.int64)


def _true_sort(x: Array, axis: Any = -1) -> Array:
    return np.take_along_axis(x, _true_argsort(x, axis), axis)


def _true_top_k(x: Array, k: int) -> tuple[Array, Array]:
    """The mirror image of a stable sort of the mirror image falls, and has its ties in rising order."""
    indices = x.shape[-1] - 1 - _true_argsort(x[..., ::-1])[..., ::-1][..., :k]
    return np.take_along_axis(x, indices, -1), indices


def _inputs(rng: np.random.Generator) -> Iterator[Case]:
    for dtype in (*FLOATS, *INTEGERS):
        yield Case((rng.choice(special_values(dtype), (3, 29)),), label="special values")
    for dtype, shape in ((bool_, (300, 3)), (f32, (2, 700)), (u16, (2, 2100)), (i32, (5000,))):
        yield Case((random_values(rng, dtype, shape),), out=with_margin, label=f"rows of {shape[-1]}")
    yield Case((random_values(rng, f32, (20, 4, 3)).T[:, ::2, ::-1],), label="strided")
    yield from (Case((np.zeros(shape, np.float32),), label="empty") for shape in ((0, 5), (3, 0)))


def _sort_inputs(rng: np.random.Generator) -> Iterator[Case]:
    yield from _inputs(rng)
    for axis, shape in ((0, (29, 29)), (-2, (3, 29, 2)), (None, (2, 350)), (0, (0, 3))):
        yield Case((random_values(rng, f32, shape),), kwargs={"axis": axis}, out=with_margin, label=f"axis {axis}")


def _top_inputs(rng: np.random.Generator) -> Iterator[Case]:
    for case in _inputs(rng):
        yield Case((*case.args, min(case.args[0].shape[-1], 5)), out=case.out, label=case.label)
    yield Case((random_values(rng, u16, (17_000,)), 3000), label="much of a long row")


def _sort_gradient(gradient: Traced, x: Traced, axis: Any) -> tuple[Traced]:
    along = 0 if axis is None else axis_of(axis, x.ndim)
    return (scatter_add(gradient, argsort(x, axis), along, gradient.shape).reshape(x.shape),)


def _top_gradient(gradient: Traced | None, _: None, x: Traced, k: int) -> tuple[Traced | None]:
    return (None if gradient is None else scatter_add(gradient, top_k(x, k)[1], x.ndim - 1, x.shape),)


@routine_op(
    "parallel",
    _sort_gradient,
    oracle=_true_sort,
    inputs=_sort_inputs,
    laws=[Law.idempotent()],
    cases=[known([2, nan, -inf, -nan, inf], [-inf, 2, inf, nan, nan]), known([0, -0.0, -1, 0], [-1, 0, -0.0, 0])],
)
def sort(work: Workspace, x: WorkArray, axis: Any = -1) -> WorkArray:
    """The elements in rising order along an axis, NaN last. `axis=None` sorts them all, into one axis.

    It is stable: the two zeros are equal, as are all NaNs, and each element keeps its bits.

    >>> ops.sort(np.array([[3, 1, 2], [9, 7, 8]]))
    array([[1, 2, 3],
           [7, 8, 9]])
    """
    order = Order(operands.array(work, "x", x).dtype)
    return _along(work, x, axis, x.dtype, lambda rows, result: sort_values(work, _bits(rows), order, _bits(result)))


@routine_op(
    "parallel",
    lambda gradient, x, axis: (None,),
    oracle=_true_argsort,
    inputs=_sort_inputs,
    cases=[known([nan, 0, 5, -0.0, -nan, 0, -7], np.array([6, 1, 3, 5, 2, 0, 4]))],
)
def argsort(work: Workspace, x: WorkArray, axis: Any = -1) -> WorkArray:
    """The indices that sort an axis, or all the elements with `axis=None`. The sort is stable, and NaN comes last.

    >>> ops.argsort(np.array([5, 2, 5, 2]))
    array([1, 3, 0, 2])
    """
    order = Order(operands.array(work, "x", x).dtype)

    def sort_rows(rows: WorkArray, result: WorkArray) -> None:
        sort_places(work, _bits(rows), order, result.reshape(-1, rows.shape[-1]))

    return _along(work, x, axis, work.long, sort_rows)


@routine_op(
    "parallel",
    _top_gradient,
    oracle=_true_top_k,
    inputs=_top_inputs,
    cases=[
        Case(
            (np.array([1, 7, nan, 7, inf], np.float32), 4),
            (np.array([nan, inf, 7, 7], np.float32), np.array([2, 4, 1, 3])),
        )
    ],
)
def top_k(work: Workspace, x: WorkArray, k: int) -> tuple[WorkArray, WorkArray]:
    """The k greatest elements along the last axis in falling order, and their indices.

    NaN is the greatest, and of equal elements the earliest comes first. For a small k, `x` is read once.

    >>> ops.top_k(np.array([4, 9, 1, 9]), 3)
    (array([9, 9, 4]), array([1, 3, 0]))
    """
    length, k = operands.array(work, "x", x, has_axes=True).shape[-1], as_integer(k, "The k of top_k")
    if not 0 <= k <= length:
        raise ArgumentError(f"top_k was asked for {k} of a row's {length} elements.", f"pass a k from 0 to {length}.")
    shape = (*x.shape[:-1], k)
    values, indices = work.results((shape, x.dtype), (shape, work.long))
    if values.size:
        room = (length + k) * x.dtype.itemsize + k * work.long.itemsize  # A row of the input and of each result.
        select_places(work, _bits(x), Order(x.dtype, descending=True), indices.reshape(-1, k), room, _bits(values))
        work.launch(pick_values, _bits(x), indices.reshape(-1, k), _bits(values), grid=values.size)
    return values, indices
