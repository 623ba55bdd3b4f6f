"""Test inputs for ops that work along rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.ir import DType
from lanewise.ops.catalog.entries import Case, Inputs
from lanewise.ops.catalog.inputs import random_values
from lanewise.ops.catalog.oracles import Array, round_once

Values = Callable[["np.random.Generator", DType, tuple[int, ...]], Array]

_SHAPES = ((9, 1), (300, 3), (7, 13), (37, 32), (5, 100), (3, 1001), (2, 4104), (2, 16392), (1, 50257), (2**18 + 9,))
"""Rows for one invocation, for part of a subgroup, held in registers, streamed past the stash, and cut in chunks."""

_LAYOUTS: dict[str, Callable[[Callable[..., Array]], Array]] = {
    "transposed": lambda make: make(66, 37).T,
    "reversed": lambda make: make(3, 131)[::-1, ::-1],
    "stepped": lambda make: make(3, 4, 134)[:, ::2, ::2],
    "offset": lambda make: make(5, 65)[:, 1:],
    "stride 0": lambda make: np.broadcast_to(make(4, 1), (4, 33)),
    "no rows": lambda make: make(0, 5),
}

_AXES = (((40, 70), 0), ((700, 33), 0), ((3, 50, 2), 1), ((5, 6, 37), (0, 2)), ((9, 40), None), ((), None))

_SPECIALS = (0.0, -0.0, math.inf, -math.inf, math.nan)


def moderate(rng: np.random.Generator, dtype: DType, shape: tuple[int, ...]) -> Array:
    """Floats whose sums and squares overflow nothing, in rows that differ in spread and centre. Any integers."""
    if not dtype.is_float:
        return random_values(rng, dtype, shape)
    per_row = (*shape[:-1], 1)[: len(shape)]
    spread, centre = rng.choice([0.01, 1, 1, 20], per_row), rng.choice([0, 0, 0.1, -30], per_row)
    return round_once(rng.normal(centre, spread, shape), dtype)


class Sample(NamedTuple):
    label: str
    x: Array
    axis: Any = -1


def samples(
    rng: np.random.Generator, dtypes: Sequence[DType], values: Values = moderate, any_axis: bool = False
) -> Iterator[Sample]:
    """Special values in every dtype. A new schedule or layout costs a compile, so there the dtypes take turns."""
    for dtype in dtypes:
        yield Sample("special values", _with_specials(rng, values(rng, dtype, (24, 70)), dtype))
    turns = itertools.islice(itertools.cycle(dtypes), int(rng.integers(len(dtypes))), None)

    def make(*shape: int) -> Array:
        return values(rng, next(turns), shape)

    yield from (Sample(f"rows of {shape[-1]}", make(*shape)) for shape in _SHAPES)
    yield from (Sample(label, layout(make)) for label, layout in _LAYOUTS.items())
    yield from (Sample("axes", make(*shape), axis) for shape, axis in (_AXES if any_axis else ()))
    yield Sample("empty rows", make(3, 0))


def _with_specials(rng: np.random.Generator, x: Array, dtype: DType) -> Array:
    """Rows of one value alone, and rows with each pair of values among their own."""
    wanted = round_once(_SPECIALS, dtype) if dtype.is_float else np.array([0, 1, dtype.min, dtype.max], dtype.numpy)
    x[: len(wanted)] = wanted[:, None]
    for row, pair in zip(x[len(wanted) :], itertools.combinations_with_replacement(wanted, 2), strict=False):
        row[rng.choice(len(row), 2, replace=False)] = pair
    return x


def with_margin(like: Array, *args: Any) -> Array:
    """An `out` with room on both sides, which shows a write past either end."""
    return np.ones(like.size + 128, like.dtype)[64:-64].reshape(like.shape)


def reduction_inputs(
    dtypes: Sequence[DType], values: Values = moderate, *, takes_empty: bool = True, **sometimes: Any
) -> Inputs:
    """For `op(x, axis, keepdims)`. Every other case has the keywords `sometimes`."""

    def inputs(rng: np.random.Generator) -> Iterator[Case]:
        for k, (label, x, axis) in enumerate(samples(rng, dtypes, values, any_axis=True)):
            if takes_empty or label != "empty rows":
                keywords = {"axis": axis, "keepdims": k % 3 == 0, **(sometimes if k % 2 else {})}
                yield Case((x,), kwargs=keywords, out=with_margin if k % 4 == 0 else None, label=label)

    return inputs


def row_inputs(
    dtypes: Sequence[DType], others: Callable[..., tuple[Any, ...]] = lambda rng, x: (), any_axis: bool = False
) -> Inputs:
    """For `op(x, *others(rng, x))`, along the last axis unless it takes `axis=`."""

    def inputs(rng: np.random.Generator) -> Iterator[Case]:
        for k, (label, x, axis) in enumerate(samples(rng, dtypes, any_axis=any_axis)):
            keywords = {"axis": axis} if any_axis else {}
            yield Case((x, *others(rng, x)), kwargs=keywords, out=with_margin if k % 4 == 0 else None, label=label)

    return inputs
