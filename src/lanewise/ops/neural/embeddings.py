"""Token and position embeddings: each op, with its oracle, tolerance and known answers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.primitives import widened
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType
from lanewise.ir.types import FLOATS, INTEGERS
from lanewise.ops.catalog.bounds import ROUNDING, within
from lanewise.ops.catalog.definition import fused_op
from lanewise.ops.catalog.entries import Case, known
from lanewise.ops.catalog.inputs import random_values, special_values
from lanewise.ops.catalog.oracles import Array, first_type_oracle, round_once
from lanewise.ops.catalog.row_inputs import moderate, with_margin
from lanewise.ops.common import checks
from lanewise.ops.common.lookup import look_up, take_in_numpy


def _embedding_inputs(rng: np.random.Generator) -> Iterator[Case]:
    for dtype, id_type in zip((*FLOATS, lw.bool, lw.i8, lw.u16, lw.u64), INTEGERS, strict=True):
        ids = np.concatenate([special_values(id_type), np.arange(42).astype(id_type.numpy)])
        yield Case((random_values(rng, dtype, (40, 33)), ids), kwargs={"fill": 0}, label="ids in and out of range")
    table, ids = random_values(rng, lw.f32, (50, 264)), rng.integers(25, size=(6, 70))
    yield Case((table, ids), out=with_margin, label="a batch")
    yield Case((table.T, ids.T), label="transposed")
    yield Case((table[::-2, 1::3], ids[::2, ::-1]), label="stepped")
    yield Case((table[:, :1], ids), label="one column")
    yield Case((table, np.array(7)), label="0-d")
    yield Case((table[:0], ids), kwargs={"fill": 0.5}, label="empty")
    yield from (Case(args, label="empty") for args in ((table[:, :0], ids), (table, ids[:0])))


@fused_op(
    "nn",
    oracle=take_in_numpy,
    inputs=_embedding_inputs,
    cases=[known([[1, 2], [3, 4]], np.array([1, 0, 2, -1]), [[3, 4], [1, 2], [0, 0], [0, 0]], fill=0)],
)
def embedding(table: Traced, ids: Traced, *, fill: Any = None) -> Traced:
    """The row of a 2-D table for each id, with shape `(*ids.shape, table.shape[1])`.

    An id outside `0 <= id < len(table)` raises `lw.BoundsError`, or gives a row of the number `fill` if there is one.

    >>> ops.embedding(np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1, 1, 0])).tolist()
    [[3.0, 4.0], [3.0, 4.0], [1.0, 2.0]]
    """
    table = checks.array("embedding", "table", table)
    ids = checks.integers("embedding", "ids", checks.lifted(table, ids))
    if table.ndim != 2:
        raise ArgumentError(
            f"The table of embedding has shape {table.shape}, but it must have two axes.",
            "pass the table first, with a row for each id.",
        )
    return look_up("embedding", "embedding's `table`", table, ids, 0, fill)


def _rope_terms(x: Array, cos: Array, sin: Array) -> tuple[Array, Array]:
    half = x.shape[-1] // 2
    cos, sin = (each if each.shape[-1] == 2 * half else np.concatenate([each, each], -1) for each in (cos, sin))
    return x * cos, np.concatenate([-x[..., half:], x[..., :half]], -1) * sin


def _rope_inputs(rng: np.random.Generator) -> Iterator[Case]:
    def tables(dtype: DType, *shape: int) -> tuple[Array, Array]:
        angles = rng.uniform(0, 7, shape)
        return round_once(np.cos(angles), dtype), round_once(np.sin(angles), dtype)

    for dtype in FLOATS:
        yield Case((moderate(rng, dtype, (2, 3, 5, 64)), *tables(dtype, 5, 64)), label="full width")
        yield Case((moderate(rng, dtype, (7, 3, 10)), *tables(lw.f32, 7, 1, 5)), out=with_margin, label="half width")
    x = moderate(rng, lw.f32, (2, 9, 4, 32))
    yield Case((x.swapaxes(1, 2), *tables(lw.f32, 2, 1, 9, 32)), label="transposed")
    yield Case((x[..., ::-2], *tables(lw.f64, 8)), label="stepped")
    yield Case((x[..., :2], *tables(lw.f32, 4, 1)), label="one pair")
    yield Case((x[:0], *tables(lw.f32, 32)), label="empty")
    yield Case((x.copy(), *tables(lw.f32, 16)), out=lambda like, x, *others: x, label="in place")


@fused_op(
    "nn",
    oracle=first_type_oracle(lambda x, cos, sin: np.add(*_rope_terms(x, cos, sin))),
    tolerance=within(3 * ROUNDING, lambda dtype, *args: np.add(*map(abs, _rope_terms(*args)))),
    inputs=_rope_inputs,
    cases=[
        known([1, 2, 3, 4], [0, 1], [1, 0], [-3, 2, 1, 4]),
        known([1, 2, 3, 4], [1, 2, 3, 4], [10, 20, 30, 40], [-29, -76, 39, 96]),
    ],
)
def rope(x: Traced, cos: Traced, sin: Traced) -> Traced:
    """Rotary position embedding: x * cos + concatenate([-second half, first half]) * sin, along the last axis.

    `cos` and `sin` broadcast to `x`. Their last axis may also be half as long, and then serves both halves.

    >>> ops.rope(np.array([1.0, 2.0]), cos=np.zeros(1), sin=np.ones(1))  # A quarter turn.
    array([-2.,  1.])
    """
    x = checks.float_rows("rope", "x", x)
    *batch, width = x.shape
    if width % 2:
        raise ArgumentError(f"rope rotates pairs, and the rows of `x` have {width} elements.", "make that even.")
    halves = widened(x).reshape(*batch, 2, width // 2)
    sign = (2 * primitives.iota(x.graph, (2, 1)) - 1).astype(halves.dtype)
    rotated = halves * _in_halves("cos", cos, x) + halves[..., ::-1, :] * (_in_halves("sin", sin, x) * sign)
    return rotated.reshape(x.shape).astype(x.dtype)


def _in_halves(name: str, table: Traced, x: Traced) -> Traced:
    table, half = checks.float_rows("rope", name, table), x.shape[-1] // 2
    *batch, width = table.shape
    fits = table.ndim <= x.ndim and all(a in (1, b) for a, b in zip(batch[::-1], x.shape[-2::-1], strict=False))
    if not fits or width not in (half, 2 * half):
        raise ArgumentError(
            f"The argument `{name}` of rope has shape {table.shape}, and `x` has shape {x.shape}.",
            f"give `{name}` a last axis of {2 * half} or {half}, and other axes that broadcast to those of `x`.",
        )
    return table.astype(x.dtype.widened).reshape(*batch, 1 if width == half else 2, half)
