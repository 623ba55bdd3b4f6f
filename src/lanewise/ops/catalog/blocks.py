"""The registry's entries for the two building blocks. Each is tested through a small kernel built on it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.ir import types
from lanewise.ops.catalog.entries import Case
from lanewise.ops.catalog.inputs import SIZES, random_values
from lanewise.ops.catalog.oracles import Array
from lanewise.ops.catalog.registration import register
from lanewise.runtime.kernels.blocks import indexed_map, strided_accumulate
from lanewise.runtime.kernels.kernel import kernel

TILE = 4


@indexed_map
def _plus_one(i: lw.Value, x: lw.Value) -> lw.Value:
    return i, x[i] + 1


def plus_one(x: Any, out: Any, *, backend: str | None = None) -> None:
    """`lw.indexed_map`, here as out[i] = x[i] + 1."""
    _plus_one(x, out, grid=len(x), backend=backend)


def _plus_one_inputs(rng: np.random.Generator) -> Iterator[Case]:
    for dtype in (types.u32, types.i8, types.f32):
        for size in SIZES:
            out = np.zeros(size + 64, dtype.numpy)[:size]
            yield Case((random_values(rng, dtype, (size,)), out), label=f"size {size}")
    x = random_values(rng, types.u32, (200,))
    yield Case((x[::2], np.zeros(100, np.uint32)[::-1]), label="stepped and reversed")
    yield Case((x, x), label="in place")


register(
    "lanewise.core.indexed_map",
    plus_one,
    oracle=lambda x, out: x + 1,
    updates=[1],
    inputs=_plus_one_inputs,
    cases=[Case((np.array([1, 2, 3, 4], np.uint32), np.zeros(4, np.uint32)), np.array([2, 3, 4, 5], np.uint32))],
    tier="primitive",
)


@lw.func
def _add_value(index: lw.Value, total: lw.Value, values: lw.Value) -> lw.Value:
    return total + values[index]


@kernel(workgroup_size=TILE)
def _partial_sums(values: lw.Value, out: lw.Value) -> None:
    scratch = lw.shared(values.dtype, TILE)
    strided_accumulate(_add_value, values.dtype(0), len(values), scratch, values)
    lw.barrier()
    if lw.local_id() == 0:
        for k in range(min(len(out), TILE)):
            out[k] = scratch[k]


def partial_sums(values: Any, out: Any, *, backend: str | None = None) -> None:
    """`lw.strided_accumulate`, here as out[k] = values[k] + values[k + 4] + ..., in that order."""
    _partial_sums(values, out, groups=1, backend=backend)


def _partial_sums_oracle(values: Array, out: Array) -> Array:
    start = np.zeros(1, values.dtype)
    columns = (np.concatenate([start, values[k::TILE]]) for k in range(len(out)))
    return np.array([np.cumsum(column, dtype=values.dtype)[-1] for column in columns])


def _partial_sums_inputs(rng: np.random.Generator) -> Iterator[Case]:
    for size in (0, 1, TILE - 1, TILE, TILE + 1, 33, 257):
        for values in (random_values(rng, types.u32, (size,)), rng.standard_normal(size, np.float32)):
            yield Case((values, np.ones(TILE, values.dtype)), label=f"size {size}")
    yield Case((random_values(rng, types.u32, (99,))[::-3], np.ones(TILE, np.uint32)), label="stepped")


register(
    "lanewise.core.strided_accumulate",
    partial_sums,
    oracle=_partial_sums_oracle,
    updates=[1],
    inputs=_partial_sums_inputs,
    cases=[Case((np.array([7, 11, 13, 17], np.uint32), np.zeros(1, np.uint32)), np.array([7], np.uint32))],
    tier="primitive",
)
