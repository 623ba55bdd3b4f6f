"""`segment_sum`, with its oracle, tolerance and known answers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from lanewise import lang as lw
from lanewise.errors import ArgumentError
from lanewise.graph.functions.routines import TraceableRoutine
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType
from lanewise.ir.types import FLOATS, INTEGERS, bool_
from lanewise.ops.catalog.bounds import ROUNDING, within
from lanewise.ops.catalog.definition import routine_op
from lanewise.ops.catalog.entries import Case, known
from lanewise.ops.catalog.oracles import Array, dtype_of, round_once, widen
from lanewise.ops.catalog.row_inputs import moderate, with_margin
from lanewise.ops.common import operands
from lanewise.ops.parallel.indexing import gather
from lanewise.ops.prefix.segment_sums import sum_segments
from lanewise.runtime.call.workspace import WorkArray, Workspace
from lanewise.runtime.kernels.kernel import library_kernel


def describe_fault(name: str, offsets: Array, count: int, counted: str) -> str:
    """The message for offsets that do not rise from 0 or later to at most `count`."""
    k = int(np.argmax((offsets > count) | (offsets < np.concatenate([offsets[:1] * 0, offsets[:-1]]))))
    if offsets[k] > count:
        return f"`{name}[{k}]` is {offsets[k]}, but there are only {count} {counted}."
    return f"`{name}[{k}]` is {offsets[k]}, which is less than {offsets[k - 1] if k else 0}."


def sums_in_numpy(x: Array, offsets: Array) -> Array:
    sums = [x[start:stop].sum(0) + 0 for start, stop in itertools.pairwise(offsets.tolist())]
    return np.array(sums, x[:0].sum(0).dtype).reshape(len(sums), *x.shape[1:])


def size_of_sums(terms: Array, offsets: Array) -> Array:
    """In whatever order, each term may add a rounding of the sum of their sizes."""
    return np.asarray((sums_in_numpy(abs(terms), offsets).T * np.diff(offsets).astype(float)).T)


def skewed_offsets(rng: np.random.Generator, count: int) -> Array:
    """Many short segments, a run of empty ones, and a few that span tiles."""
    cuts = [rng.integers(count // 8 + 1, size=count // 40), np.full(count // 8, count // 7), [count // 2]]
    return np.sort(np.concatenate([[0, count], *cuts])).astype(np.int32)


def _oracle(x: Array, offsets: Array) -> Array:
    dtype, sums = dtype_of(x), sums_in_numpy(widen(x), offsets)
    return round_once(sums, dtype) if dtype and dtype.is_float else sums


def _inputs(rng: np.random.Generator) -> Iterator[Case]:
    for dtype, offset_type in zip((*FLOATS, bool_, lw.i8, lw.u32, lw.i64), INTEGERS, strict=True):
        offsets = np.sort(rng.integers(120, size=30)).astype(offset_type.numpy)
        yield Case((moderate(rng, dtype, (120,)), offsets))
    yield Case((moderate(rng, lw.f32, (20000,)), skewed_offsets(rng, 20000)), out=with_margin, label="skewed")
    x, offsets = moderate(rng, lw.f32, (700, 2, 19)), skewed_offsets(rng, 700)
    yield from (Case((each, offsets), label="rows") for each in (x, x[::-1, 0, ::2], x[:, 0, 0], x[:, :0]))
    yield from (Case(args, label="empty") for args in ((x, offsets[:1]), (x[:0], offsets[:3] * 0)))


@lw.func
def _element(x: lw.Value, k: lw.Value, column: lw.Value, dtype: lw.Value) -> lw.Value:
    return dtype(lw.load(x, (k, *column))), False


@lw.func
def segment_of(offsets: lw.Value, k: lw.Value) -> lw.Value:
    """The last position in rising `offsets` that holds at most k, or -1."""
    low, high = 0, len(offsets)
    while low < high:
        middle = (low + high) // 2
        if offsets[middle] <= k:
            low = middle + 1
        else:
            high = middle
    return low - 1


@library_kernel
def _find_segments(offsets: lw.Value, numbers: lw.Value) -> None:
    numbers[lw.global_id()] = segment_of(offsets, lw.global_id())


@TraceableRoutine
def _segment_numbers(work: Workspace, offsets: WorkArray, count: int) -> WorkArray:
    numbers = work.result(count, work.long)
    work.launch(_find_segments, offsets, numbers, grid=count)
    return numbers


def _gradient(gradient: Traced, x: Traced, offsets: Traced) -> tuple[Traced, None]:
    return gather(gradient, _segment_numbers(offsets, len(x)), fill=0), None


def _size(dtype: DType, x: Array, offsets: Array) -> Array:
    return size_of_sums(x, offsets)


@routine_op(
    "parallel",
    _gradient,
    waits=True,
    on_complex="by parts",
    oracle=_oracle,
    tolerance=within(ROUNDING, _size),
    inputs=_inputs,
    cases=[
        known([1, 2, 4, 8, 16], np.array([1, 3, 3, 4]), [6, 0, 8]),
        known(np.full((3, 2), 200, np.uint8), np.array([0, 3]), np.array([[600, 600]], np.uint64)),
    ],
)
def segment_sum(work: Workspace, x: WorkArray, offsets: WorkArray) -> WorkArray:
    """The sum of `x[offsets[k]:offsets[k + 1]]` along the first axis for each k, with the dtypes of `sum`.

    Offsets that decrease, or that are outside 0 to `len(x)`, are refused, and the call waits for that check.

    >>> ops.segment_sum(np.array([1, 2, 3, 4]), np.array([0, 3, 3, 4]))
    array([6, 0, 4])
    """
    x, offsets = operands.array(work, "x", x, has_axes=True), operands.integers(work, "offsets", offsets, ndim=1)
    if not offsets.size:
        raise ArgumentError("The offsets of segment_sum are empty.", "pass one more offset than there are segments.")
    result = work.empty((offsets.size - 1, *x.shape[1:]), operands.total_type(work, x.dtype))
    columns = () if (width := math.prod(x.shape[1:])) == 1 else (width,)
    terms, sums = x.reshape(len(x), *columns), result.reshape(len(result), *columns)
    if not work.is_clear(sum_segments(work, _element, terms, len(x), offsets, sums, from_zero=False)):
        raise ArgumentError(
            f"In segment_sum, {describe_fault('offsets', offsets.numpy(), len(x), 'rows in `x`')}",
            "pass offsets from 0 to `len(x)` that never fall.",
        )
    return result
