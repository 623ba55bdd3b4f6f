"""grouped_matmul: its rules, its gradients and its oracle."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.primitives import overrides
from lanewise.graph.primitives.products import is_turned, result_type
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType
from lanewise.ir.nodes import MathMode
from lanewise.ir.types import FLOATS, f32
from lanewise.ops.catalog.bounds import within
from lanewise.ops.catalog.definition import fused_op
from lanewise.ops.catalog.entries import Case, known
from lanewise.ops.catalog.oracles import Array, common_float, round_once, widen
from lanewise.ops.catalog.row_inputs import moderate, with_margin
from lanewise.ops.common import checks
from lanewise.runtime.call.recorder import Recorder
from lanewise.runtime.call.signature import Convention
from lanewise.runtime.call.workspace import WorkArray
from lanewise.templates.products.grouped import multiply_along_groups, multiply_groups

_NAME = "grouped_matmul"


@dataclass(frozen=True)
class _Body:
    """It equals another of the same call, so the graph makes that call once."""

    multiply: Callable[..., None]
    shape: tuple[int, ...]
    dtype: DType
    math: MathMode

    def __call__(self, work: Recorder, a: WorkArray, b: WorkArray, offsets: WorkArray) -> WorkArray:
        out = work.result(self.shape, self.dtype)
        self.multiply(work, a, b, offsets, out, self.math)
        return out


def _call(body: _Body, a: Traced, b: Traced, offsets: Traced, backward: Callable[[Traced], Any]) -> Traced:
    if not (a.size and b.size and offsets.size > 1):
        return overrides.tied(primitives.full(a.graph, body.shape, 0, body.dtype), [a, b])
    results = primitives.call_routine(_NAME, body, (a, b, offsets), [(body.shape, body.dtype)])
    # A wider gradient would keep its products off the tensor cores.
    return primitives.with_derivative(results, (a, b), lambda gradient: backward(gradient.astype(body.dtype)))[0]


def _by_groups(x: Traced, w: Traced, offsets: Traced, math: MathMode) -> Traced:
    def backward(gradient: Traced) -> tuple[Traced, Traced]:
        # So that the gradient of a transposed weight lies as that does.
        for_w = _along(gradient, x, offsets, math).mT if is_turned(w) else _along(x, gradient, offsets, math)
        return _by_groups(gradient, w.mT, offsets, math), for_w

    body = _Body(multiply_groups, (x.shape[0], w.shape[2]), result_type(x.dtype, w.dtype), math)
    return _call(body, x, w, offsets, backward)


def _along(x: Traced, y: Traced, offsets: Traced, math: MathMode) -> Traced:
    """For each group, the transpose of its rows of `x` times its rows of `y`."""

    def backward(gradient: Traced) -> tuple[Traced, Traced]:
        return _by_groups(y, gradient.mT, offsets, math), _by_groups(x, gradient, offsets, math)

    body = _Body(multiply_along_groups, (offsets.size - 1, x.shape[1], y.shape[1]), result_type(x.dtype, y.dtype), math)
    return _call(body, x, y, offsets, backward)


def _in_f64(x: Array, w: Array, offsets: Array) -> Array:
    result = np.zeros((len(x), w.shape[2]))
    for matrix, (start, end) in zip(w, itertools.pairwise(offsets), strict=True):
        result[start:end] = widen(x[start:end]) @ widen(matrix)
    return result


def _true_grouped_matmul(x: Array, w: Array, offsets: Array) -> Array:
    return round_once(_in_f64(x, w, offsets), common_float((x, w)))


def _size_of_terms(dtype: DType, x: Array, w: Array, offsets: Array) -> Array:
    return np.asarray(x.shape[1] * _in_f64(abs(x), abs(w), offsets.astype(int)))


def _inputs(rng: np.random.Generator) -> Iterator[Case]:
    offsets = np.array([2, 2, 3, 40, 40, 67], np.int32)
    for dtype in FLOATS:
        x, w = moderate(rng, dtype, (70, 19)), moderate(rng, dtype, (5, 19, 35))
        yield Case((x, w, offsets), out=with_margin, label="dtypes")
    x, w = moderate(rng, f32, (21, 70)).T, moderate(rng, f32, (5, 40, 21)).swapaxes(1, 2)[::-1]
    yield Case((x, w, offsets.astype(np.uint8)), label="strided")
    for ends in ([0, 70, 70, 70, 70, 70], [0, 1, 2, 3, 4, 5]):
        yield Case((x, w, np.array(ends, np.uint8)), label="uneven")
    for args in ((x[:0], w, 0 * offsets), (x, w[:0], offsets[:1]), (x[:, :0], w[:, :0], offsets), (x, w, 0 * offsets)):
        yield Case(args, label="empty")


@fused_op(
    "parallel",
    Convention.ROUTINE,  # A list of offsets is an array.
    oracle=_true_grouped_matmul,
    tolerance=within(1, _size_of_terms),
    inputs=_inputs,
    cases=[known([[1], [2], [3], [4]], [[[10]], [[20]], [[30]]], np.array([0, 2, 2, 3]), [[10], [20], [90], [0]])],
)
def grouped_matmul(x: Any, w: Any, offsets: Any) -> Any:
    """Rows `offsets[g]:offsets[g + 1]` of `x` times `w[g]`, for each group `g`, as in a mixture of experts.

    `x` has shape (rows, K), `w` has (groups, K, N), and `offsets` has `groups + 1` integers. Groups may be empty, and
    rows that no group has give zeros. It never waits for the device, so a CUDA graph can replay it with other offsets.
    Offsets that decrease or leave `x` raise `lw.ArgumentError`, which on a GPU comes from a later call or wait. The
    types and the sums are those of `matmul`.

    >>> ops.grouped_matmul(np.array([[1.0], [2.0], [3.0]]), np.array([[[10.0]], [[100.0]]]), np.array([0, 2, 3]))
    array([[ 10.],
           [ 20.],
           [300.]])
    """
    x, w = checks.floats(_NAME, "x", x), checks.floats(_NAME, "w", w)
    offsets = checks.integers(_NAME, "offsets", offsets)
    if (x.ndim, w.ndim) != (2, 3) or x.shape[1] != w.shape[1]:
        is_swapped = (x.ndim, w.ndim) == (2, 3) and x.shape[1] == w.shape[2]
        raise ArgumentError(
            f"{_NAME} cannot multiply shapes {x.shape} and {w.shape}.",
            "pass `w.mT`, which is not copied." if is_swapped else "pass shapes (rows, K) and (groups, K, N).",
        )
    if offsets.shape != (w.shape[0] + 1,):
        raise ArgumentError(
            f"The offsets of {_NAME} have shape {offsets.shape}, and `w` has {w.shape[0]} groups.",
            f"pass {w.shape[0] + 1} offsets: where the first group starts, which is usually 0, and where each ends.",
        )
    return _by_groups(x, w, offsets, x.graph.math)
