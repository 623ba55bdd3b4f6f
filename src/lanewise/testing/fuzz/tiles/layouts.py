"""Arrays for tiles. Their strides and alignment choose how a GPU moves them."""

from __future__ import annotations

from random import Random

import numpy as np

from lanewise.analysis.facts import ALIGNMENT
from lanewise.backends.layout import dense_strides, reach
from lanewise.ir import DType, numerics
from lanewise.ir.numerics import Values
from lanewise.ir.tiles import Shape
from lanewise.ir.types import bool_, f64, i64
from lanewise.testing.fuzz import data
from lanewise.testing.fuzz.cases import Array
from lanewise.testing.fuzz.tiles.plans import Plan, Range

_MARGIN = 512
_TIDY = ("padded", "padded", "padded", "padded and transposed")
_UNTIDY = ("dense", "transposed", "misaligned", "reversed", "strided", "permuted", "empty")


def array(
    rng: Random, dtype: DType, shape: Shape, holds: Range, plan: Plan, written: bool, is_dense: bool = False
) -> tuple[Array, str]:
    """An array in some layout, and the layout's name."""
    untidy = _UNTIDY if written else (*_UNTIDY, "broadcast", "broadcast")
    layout, axis = rng.choice(_TIDY if rng.random() < plan.tidiness else untidy), rng.randrange(len(shape))
    layout = "dense" if is_dense else layout
    if layout == "empty":
        shape = (*shape[:axis], 0, *shape[axis + 1 :])
    order, room = list(range(len(shape))), list(shape)
    if layout.endswith("transposed"):
        order[-2:] = order[-2:][::-1]
    elif layout == "permuted":
        rng.shuffle(order)
    if layout not in ("dense", "transposed"):
        chunk = ALIGNMENT // dtype.itemsize
        room[order[-1]] += -room[order[-1]] % chunk + chunk * rng.choice((0, 0, 1))
    strides = [stride * (2 if layout == "strided" else 1) for stride in dense_strides(room, order)]
    strides[axis] *= {"reversed": -1, "broadcast": 0}.get(layout, 1)
    low, high = reach([extent or 1 for extent in shape], strides)
    start = _MARGIN - low + (layout == "misaligned")
    memory = _numbers(rng, dtype, start + high + 1 + _MARGIN, holds, plan)
    return Array(dtype, memory, start, shape, tuple(strides)), layout


def _numbers(rng: Random, dtype: DType, count: int, holds: Range, plan: Plan) -> Values:
    source = np.random.default_rng(rng.getrandbits(32))
    if holds < Range.ANY or dtype is bool_ or (dtype.is_float and plan.dialect.is_narrow):
        least = -4 if dtype.is_float or dtype.is_signed else 0
        return numerics.cast(source.integers(least, 2 if dtype is bool_ else 5, count), i64, dtype)
    if not dtype.is_float:
        return data.numbers(rng, dtype, count, plan.dialect)
    # One NaN hides a whole row of a product, so edge cases are few.
    modest = numerics.cast(source.normal(0, 4, count), f64, dtype)
    edges = rng.choice((0, 0, 0, count // 2000))
    modest[source.integers(0, count, edges)] = data.numbers(rng, dtype, edges, plan.dialect)
    return modest
