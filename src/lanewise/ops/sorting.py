"""sort, argsort and top_k: each op, with its oracle and known answers."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf, nan
from typing import Any

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.graph import views
from lanewise.graph.scatter import scatter_add
from lanewise.graph.traced import Traced
from lanewise.ir.types import FLOATS, INTEGERS, bool_, f32, i32, u16
from lanewise.ops.definition import known, routine_op
from lanewise.ops.entries import Case
from lanewise.ops.inputs import random_values, special_values
from lanewise.ops.laws import Law
from lanewise.ops.oracles import Array, widen
from lanewise.ops.row_inputs import with_margin
from lanewise.ops.sort_keys import Order
from lanewise.ops.sort_rows import row_count, sort_places, sort_values
from lanewise.ops.sort_selection import pick_values, select_places
from lanewise.runtime.workspace import Part, Workspace


def _checked(op: str, x: Any) -> Part:
    if not isinstance(x, Part):
        raise ArgumentError(f"The argument `x` of {op} is {x!r:.60}, which is not an array.", "pass an array.")
    if not x.ndim:
        raise ArgumentError(f"{op} works along the last axis, and `x` has no axes.", "pass an array that has one.")
    return x


def _bits(x: Part) -> Part:
    """With two axes, or with more where merging them would take a copy."""
    bits = x.reinterpreted(Order(x.dtype).storage)
    return bits.reshape(row_count(x), x.shape[-1]) if x.ndim == 1 or x.is_dense else bits


def _true_argsort(x: Array) -> Array:
    return np.argsort(widen(x), kind="stable").astype(np.int64)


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


def _top_inputs(rng: np.random.Generator) -> Iterator[Case]:
    for case in _inputs(rng):
        yield Case((*case.args, min(case.args[0].shape[-1], 5)), out=case.out, label=case.label)
    yield Case((random_values(rng, u16, (17_000,)), 3000), label="much of a long row")


def _sort_gradient(gradient: Traced, x: Traced) -> tuple[Traced]:
    return (scatter_add(gradient, argsort(x), x.ndim - 1, x.shape),)


def _top_gradient(gradient: Traced | None, _: None, x: Traced, k: int) -> tuple[Traced | None]:
    return (None if gradient is None else scatter_add(gradient, top_k(x, k)[1], x.ndim - 1, x.shape),)


@routine_op(
    "parallel",
    _sort_gradient,
    oracle=lambda x: np.take_along_axis(x, _true_argsort(x), -1),
    inputs=_inputs,
    laws=[Law.idempotent()],
    cases=[known([2, nan, -inf, -nan, inf], [-inf, 2, inf, nan, nan]), known([0, -0.0, -1, 0], [-1, 0, -0.0, 0])],
)
def sort(work: Workspace, x: Part) -> Part:
    """The elements in rising order along the last axis, NaN last.

    It is stable: the two zeros are equal, as are all NaNs, and each element keeps its bits.

    >>> ops.sort(np.array([[3, 1, 2], [9, 7, 8]]))
    array([[1, 2, 3],
           [7, 8, 9]])
    """
    result = work.result(_checked("sort", x).shape, x.dtype)
    if x.size:
        sort_values(work, _bits(x), Order(x.dtype), _bits(result))
    return result


@routine_op(
    "parallel",
    lambda gradient, x: (None,),
    oracle=_true_argsort,
    inputs=_inputs,
    cases=[known([nan, 0, 5, -0.0, -nan, 0, -7], np.array([6, 1, 3, 5, 2, 0, 4]))],
)
def argsort(work: Workspace, x: Part) -> Part:
    """The indices that sort the last axis, NaN last and equal elements in their first order.

    >>> ops.argsort(np.array([5, 2, 5, 2]))
    array([1, 3, 0, 2])
    """
    result = work.result(_checked("argsort", x).shape, work.long)
    if x.size:
        sort_places(work, _bits(x), Order(x.dtype), result.reshape(-1, x.shape[-1]))
    return result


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
def top_k(work: Workspace, x: Part, k: int) -> tuple[Part, Part]:
    """The k greatest elements along the last axis in falling order, and their indices.

    NaN is the greatest, and of equal elements the earliest comes first. For a small k, `x` is read once.

    >>> ops.top_k(np.array([4, 9, 1, 9]), 3)
    (array([9, 9, 4]), array([1, 3, 0]))
    """
    length, k = _checked("top_k", x).shape[-1], views.integer(k, "The k of top_k")
    if not 0 <= k <= length:
        raise ArgumentError(f"top_k was asked for {k} of a row's {length} elements.", f"pass a k from 0 to {length}.")
    shape = (*x.shape[:-1], k)
    values, indices = work.results((shape, x.dtype), (shape, work.long))
    if values.size:
        room = (length + k) * x.dtype.itemsize + k * work.long.itemsize  # A row of the input and of each result.
        select_places(work, _bits(x), Order(x.dtype, descending=True), indices.reshape(-1, k), room, _bits(values))
        work.launch(pick_values, _bits(x), indices.reshape(-1, k), _bits(values), grid=values.size)
    return values, indices
