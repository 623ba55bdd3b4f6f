"""Test inputs for elementwise ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.ir import DType, types
from lanewise.ops.catalog.entries import Case
from lanewise.ops.catalog.oracles import FORMATS, Array, largest, round_once

SIZES = (0, 1, 2, 3, 7, 8, 9, 31, 32, 33, 63, 64, 65, 255, 256, 257, 1023, 1024, 1025, 4099)
"""Around the widths of vectors, subgroups and workgroups."""

LARGE = 2**17 + 5
"""Enough work to share among threads."""

MAX_COMBINATIONS = 20_000


def special_values(dtype: DType) -> Array:
    """The ends of a type's range, and the values near which functions change their behaviour."""
    if not dtype.is_float:
        wanted = [0, 1, 2, 3, 31, 32, 127, 149, 2**24 + 1, dtype.max - 1, dtype.max]
        wanted += [-value for value in wanted] + [dtype.min]
        return np.array(sorted({value for value in wanted if dtype.min <= value <= dtype.max}), dtype.numpy)
    precision, lowest = FORMATS[dtype]
    subnormal = 2.0 ** (lowest + 1 - precision)
    underflow = -math.log(subnormal)
    magnitudes = [
        0,
        subnormal,
        2.0**lowest,
        2.0**-12,
        0.5,
        1,
        2,
        15,
        underflow - 8,
        underflow,
        largest(dtype),
        math.inf,
    ]
    return round_once([*magnitudes, *(-float(value) for value in magnitudes), math.nan], dtype)


def random_values(rng: np.random.Generator, dtype: DType, shape: tuple[int, ...]) -> Array:
    """A mix of everyday values, values as far out as exp has results, and random bit patterns."""
    size = math.prod(shape)
    if dtype is types.bool_:
        return (rng.random(size) < 0.5).reshape(shape)
    if dtype.is_float:
        reach = 1.1 * math.log(2) * (FORMATS[dtype][0] - FORMATS[dtype][1])
        near = round_once(rng.normal(0, 1, size) * rng.choice([0.1, 1, 4, math.sqrt(reach)], size), dtype)
        far = round_once(rng.uniform(-reach, reach, size), dtype)
    else:
        near, far = (
            rng.integers(max(-limit, dtype.min), min(limit, dtype.max), size, endpoint=True).astype(dtype.numpy)
            for limit in (8, 160)
        )
    anything = np.frombuffer(rng.bytes(size * dtype.itemsize), dtype.numpy)
    kind = rng.integers(0, 5, size)
    near[kind == 0], near[kind == 1] = far[kind == 0], anything[kind == 1]
    return near.reshape(shape)


Maker = Callable[[tuple[int, ...]], Array]

_LAYOUTS: dict[str, Callable[[Maker, int], Array]] = {
    "transposed": lambda make, k: make((37, 66)) if k % 2 else make((66, 37)).T,
    "reversed": lambda make, k: make((131,)) if k % 2 else make((131,))[::-1],
    "stepped": lambda make, k: make((3, 10, 67 * (k + 2)))[:, ::2, :: k + 2],
    "offset": lambda make, k: make((5, 65 + k))[:, k + 1 :],
    "broadcast": lambda make, k: (make((5, 1, 1)), make((7, 1)), make((70,)))[2 - k % 3],
    "stride 0": lambda make, k: make((4, 33)) if k % 2 else np.broadcast_to(make((4, 1)), (4, 33)),
    "0-d": lambda make, k: make(()),
    "empty rows": lambda make, k: make((3, 0)),
}
"""Each gives operand k of a call."""


def _in_place(like: Array, first: Array, *others: Any) -> Array:
    return first if first.dtype == like.dtype else np.ones_like(like)


_OUTPUTS: dict[str, Callable[..., Array]] = {
    # A margin on both sides shows a write past either end.
    "out=": lambda like, *args: np.ones(like.size + 128, like.dtype)[64:-64],
    "stepped out=": lambda like, *args: np.ones(2 * like.size, like.dtype)[::-2],
    "in place": _in_place,
}


class ElementwiseInputs:
    """The `inputs` of an elementwise op: many sizes, layouts, dtypes and special values, and `out=`.

    Give the dtypes of each operand. They are taken in step, so equal lists give operands of one type; one
    case mixes them. Each of `keywords` is a further set of keyword arguments to test in every dtype.

    A new layout or dtype costs a compile, so each layout is tried in one dtype, and they take turns.

    >>> inputs = lw.ElementwiseInputs([lw.f32, lw.f64], [lw.i32])
    >>> {case.args[1].dtype.name for case in inputs(np.random.default_rng(0)) if hasattr(case.args[1], "dtype")}
    {'int32'}
    """

    def __init__(self, *operands: Sequence[DType], keywords: Sequence[Mapping[str, Any]] = ()) -> None:
        if not operands or not all(isinstance(dtypes, list | tuple) and dtypes for dtypes in operands):
            raise ArgumentError(
                f"ElementwiseInputs needs a list of dtypes for each operand, and got {operands!r}.",
                "write ElementwiseInputs([lw.f32, lw.f64]) for an op of one array.",
            )
        self._operands = [[types.as_dtype(dtype) for dtype in dtypes] for dtypes in operands]
        self._keywords = [{}, *keywords]

    def __call__(self, rng: np.random.Generator) -> Iterator[Case]:
        for kwargs in self._keywords:
            for turn in range(max(map(len, self._operands))):
                yield from (replace(case, kwargs=kwargs) for case in self._dense(rng, self._dtypes(turn)))
        turn = int(rng.integers(64))
        yield Case(_arrays(rng, self._dtypes(turn), (LARGE,)), label="large")
        for label, layout in _LAYOUTS.items():
            turn += 1
            makers = [_maker(rng, dtype) for dtype in self._dtypes(turn)]
            yield Case(tuple(layout(make, k) for k, make in enumerate(makers)), label=label)
        if len(self._operands) > 1:
            mixed = [dtypes[(turn + k) % len(dtypes)] for k, dtypes in enumerate(self._operands)]
            yield Case(_arrays(rng, mixed, (300,)), label="mixed dtypes")
            *others, last = self._dtypes(turn + 1)
            yield Case((*_arrays(rng, others, (300,)), 2.5 if last.is_float else 3), label="Python scalar")
        for label, make_out in _OUTPUTS.items():
            turn += 1
            yield Case(_arrays(rng, self._dtypes(turn), (301,)), out=make_out, label=label)

    def _dtypes(self, turn: int) -> list[DType]:
        return [dtypes[turn % len(dtypes)] for dtypes in self._operands]

    @staticmethod
    def _dense(rng: np.random.Generator, dtypes: list[DType]) -> Iterator[Case]:
        for size in SIZES:
            yield Case(_arrays(rng, dtypes, (size,)), label=f"size {size}")
        specials = [special_values(dtype) for dtype in dtypes]
        if math.prod(map(len, specials)) <= MAX_COMBINATIONS:
            operands = [grid.ravel() for grid in np.meshgrid(*specials)]
        else:
            operands = [rng.choice(values, MAX_COMBINATIONS) for values in specials]
        yield Case(tuple(operands), label="special values")


def _maker(rng: np.random.Generator, dtype: DType) -> Maker:
    return lambda shape: random_values(rng, dtype, shape)


def _arrays(rng: np.random.Generator, dtypes: Sequence[DType], shape: tuple[int, ...]) -> tuple[Array, ...]:
    return tuple(random_values(rng, dtype, shape) for dtype in dtypes)
