"""`linear_cross_entropy`, with its oracle, tolerance and known answers.

Both passes go through the classes in blocks, with `@`'s own kernels. The forward pass reduces each block of logits to
three numbers a row. The backward pass makes the block again, and turns it into its gradient in that product's epilogue.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from math import inf
from typing import Any

import numpy as np

from lanewise import lang as lw
from lanewise.errors import ArgumentError
from lanewise.graph import primitives
from lanewise.graph.functions.elementwise import Elementwise
from lanewise.graph.model.axes import as_integer
from lanewise.graph.primitives import combined, views, widened
from lanewise.graph.primitives.products import product, result_type
from lanewise.graph.primitives.updates import overwritten
from lanewise.graph.trace import bounds
from lanewise.graph.trace.traced import Traced
from lanewise.ir import DType
from lanewise.ir.types import FLOATS
from lanewise.ops.catalog.bounds import FUNCTION, ROUNDING, SUM, unit
from lanewise.ops.catalog.definition import fused_op
from lanewise.ops.catalog.entries import Case, Tolerance, known
from lanewise.ops.catalog.laws import Law
from lanewise.ops.catalog.oracles import Array, common_float, round_once, spacing, widen
from lanewise.ops.catalog.row_inputs import with_margin
from lanewise.ops.common import checks
from lanewise.ops.common.exponentials import exponentials, term
from lanewise.ops.common.rowwise import total
from lanewise.ops.neural import normalization
from lanewise.runtime.call.workspace import WorkArray, Workspace
from lanewise.templates.schedule import LONGEST_HELD

_OP = "linear_cross_entropy"
_FEWEST_BLOCKS, _MOST_BYTES = 8, 256 << 20
FEWEST_LOGITS = 1 << 18
"""A smaller block would save no memory worth a launch."""
_TILE = 256
"""Blocks are whole tiles of any product, so each is aligned as the first is."""


def _block_width(rows: int, classes: int, dtype: DType) -> int:
    widest = min(-(-classes // _FEWEST_BLOCKS), _MOST_BYTES // (rows * dtype.itemsize), LONGEST_HELD)
    count = -(-classes // max(widest, FEWEST_LOGITS // rows, 1))
    return -(-classes // (count * _TILE)) * _TILE


def _stack(work: Workspace, *arrays: WorkArray) -> WorkArray:
    result = work.result((len(arrays), *arrays[0].shape), arrays[0].dtype)
    for k, x in enumerate(arrays):
        work.copy(x, result[k])
    return result


def _stored(name: str, arrays: Sequence[Traced]) -> Traced:
    """The arrays, stacked. Fusion does not see through a routine, so no later kernel computes them again."""
    return primitives.call_routine(name, _stack, arrays, [((len(arrays), *arrays[0].shape), arrays[0].dtype)])[0]


def _summaries(hidden: Traced, weight: Traced, label: Traced, width: int) -> tuple[Traced, Traced, Traced, float]:
    """Each row's peak, the sum of its terms and its label's logit, and the scale of the terms."""
    found: list[Traced] = []
    for start in range(0, len(weight), width):
        logits = product(hidden, weight[start : start + width].T)
        parts = exponentials(logits, (1,))
        found += parts.peak, parts.sum, widened(primitives.take(logits, label - start, 1))
    # One kernel for the reductions of all the blocks would need all the logits at once.
    stack = _stored(_OP, found)
    peaks, sums, chosen = (stack[k::3] for k in range(3))
    peak = combined("maximum", peaks, (0,))
    sum_ = total(lw.select(peaks == -inf, 0.0, sums * lw.exp(peaks - peak)), (0,))
    return peak[0], sum_[0], primitives.take(chosen, label[None] // width, 0)[0], parts.scale


@Elementwise
def _slope(
    logit: lw.Value, column: lw.Value, start: lw.Value, label: lw.Value, peak: lw.Value, share: lw.Value, own: lw.Value
) -> lw.Value:
    """A negative label is ignored."""
    slope = term(peak.dtype(logit) - peak, logit.dtype.is_narrow) * share
    return logit.dtype(lw.select(label < 0, 0.0, slope - lw.select(lw.i32(column) == label - start, own, 0.0)))


def _gradients(
    hidden: Traced, weight: Traced, label: Traced, width: int, peak: Traced, sum_: Traced, gradient: Traced
) -> tuple[Traced, Traced]:
    """Updates run in the order in which they are made, so a block is done with before the next is begun."""
    graph, name = hidden.graph, f"{_OP}_backward"
    label, factors = _stored(name, [label])[0], _stored(name, [peak, gradient / sum_, gradient])
    # Equal nodes are one, so without this copy the forward pass's logits would be kept for these products.
    hidden = bounds.after(hidden, factors[2])
    of_hidden = part = primitives.full(graph, hidden.shape, 0, peak.dtype)
    is_turned = 0 < abs(weight.node.layout[0]) < abs(weight.node.layout[1])
    of_weight = primitives.full(graph, (weight.T if is_turned else weight).shape, 0, weight.dtype)
    for start in range(0, len(weight), width):
        block = weight[start : start + width]
        columns, first = primitives.iota(graph, (len(block),)), primitives.literal(graph, start, lw.i32)
        slopes = _slope(product(hidden, block.T), columns, first, label, factors[0], factors[1], factors[2])
        place = of_weight[:, start : start + width] if is_turned else of_weight[start : start + width]
        left, right = (hidden.T, slopes) if is_turned else (slopes.T, hidden)
        steps = views.source_of(place.node, of_weight.node)[1]
        of_weight = primitives.update(of_weight, steps, product(left, right, weight.dtype))
        # A map adds it. In a tile's epilogue, each load of the total would wait for the store before it.
        part = overwritten(part, product(slopes, block, peak.dtype))
        of_hidden = overwritten(of_hidden, of_hidden + part)
    return of_hidden, of_weight.T if is_turned else of_weight


def _true_loss(hidden: Array, weight: Array, labels: Array, ignore_index: int = -100) -> Array:
    dtype = common_float((hidden, weight))
    with np.errstate(all="ignore"):
        logits = round_once(widen(hidden) @ widen(weight).T, lw.f32 if dtype.bits == 8 else dtype)
    return normalization.true_cross_entropy(logits, labels, ignore_index)


_UNITS = normalization.LOSS_UNITS + SUM + FUNCTION + 2 * ROUNDING
"""The blocks' sums are scaled, and added."""


def _size(dtype: DType, hidden: Array, weight: Array, *others: Any, **options: Any) -> Array:
    """The loss moves by at most twice the error of a logit, which in a 16-bit type may round the other way."""
    logits, dtype = hidden @ weight.T, lw.f32 if dtype.bits == 8 else dtype
    error = (hidden.shape[-1] + 1) * unit(dtype) * (abs(hidden) @ abs(weight).T)
    if dtype.is_narrow:
        is_close = round_once(logits - error, dtype) != round_once(logits + error, dtype)
        error = np.where(is_close, error + spacing(logits, dtype), 0)
    moved = 2 * error.max(-1, initial=0) / (_UNITS * unit(lw.f32))
    return np.asarray(normalization.loss_size(dtype, logits) + moved)


def _inputs(rng: np.random.Generator) -> Iterator[Case]:
    def make(dtype: DType, rows: tuple[int, ...], depth: int, classes: int) -> tuple[Array, Array, Array]:
        hidden, weight = (round_once(rng.normal(0, 0.7, (*shape, depth)), dtype) for shape in (rows, (classes,)))
        return hidden, weight, np.where(rng.random(rows) < 0.15, -100, rng.integers(classes, size=rows)).astype("i4")

    yield from (Case(make(dtype, (2, 9), 19, 70), out=with_margin, label="dtypes") for dtype in FLOATS)
    yield Case(make(lw.f32, (70,), 8, 4001), label="two blocks")
    hidden, weight, labels = make(lw.f32, (12,), 10, 33)
    yield Case((hidden[::-2], np.asfortranarray(weight), labels[::2]), label="strided")
    yield Case((hidden, weight, np.full_like(labels, -100)), label="all ignored")
    yield Case((hidden * 30, weight, labels), label="large logits")
    yield Case((hidden[0], weight, np.array(3, np.uint8)), label="one row")
    yield from (
        Case(x, label="empty") for x in ((hidden[:0], weight, labels[:0]), (hidden[:, :0], weight[:, :0], labels))
    )


@fused_op(
    "nn",
    oracle=_true_loss,
    tolerance=Tolerance({lw.f32: _UNITS}, _size, by_operand=True),
    inputs=_inputs,
    laws=[Law.bounded(0)],
    cases=[
        known([[1, 2]] * 3, [[2, -1], [math.log(3), 0]], np.array([0, 1, -100]), [1.38629436, 0.287682072, 0]),
        known([[10], [1]], [[100], [0]], np.array([1, 0]), [1000, 0], ignore_index=0),
    ],
)
def linear_cross_entropy(hidden: Traced, weight: Traced, labels: Traced, ignore_index: int = -100) -> Traced:
    """`cross_entropy(hidden @ weight.T, labels)`, without ever holding all the logits, forward or backward.

    `weight` has a row for each class. The logits are rounded as `@` rounds them, and are made a block of classes at a
    time: about an eighth of them, or 256 MiB if that is less. The backward pass makes them again. Both passes give the
    same bits at every call. There is no second derivative.

    >>> ops.linear_cross_entropy(np.ones((2, 3)), np.ones((4, 3)), np.array([1, -100])).round(3)  # log(4)
    array([1.386, 0.   ], dtype=float32)
    """
    hidden, weight = checks.float_rows(_OP, "hidden", hidden), checks.floats(_OP, "weight", weight)
    *batch, depth = hidden.shape
    if weight.shape[1:] != (depth,):
        raise ArgumentError(
            f"The argument `weight` of {_OP} has shape {weight.shape}, and `hidden` has shape {hidden.shape}.",
            f"pass a `weight` of shape (classes, {depth}), as `torch.nn.Linear` keeps it.",
        )
    labels = checks.integers(_OP, "labels", checks.lifted(hidden, labels))
    checks.shaped(_OP, "labels", labels, tuple(batch), f"`hidden` has shape {hidden.shape}")
    ignore_index = as_integer(ignore_index, f"The ignore_index of {_OP}")
    rows, given = hidden.reshape(labels.size, depth), labels.reshape(labels.size, 1)
    if not (len(rows) and len(weight)):
        return normalization.cross_entropy(product(rows, weight.T), given[:, 0], ignore_index).reshape(batch)  # type: ignore[no-any-return]
    is_ignored = normalization.is_left_out(given, len(weight), f"the rows of {_OP}'s `weight`", ignore_index)
    width, label = _block_width(len(rows), len(weight), result_type(rows.dtype, weight.dtype)), given.astype(lw.i32)
    peak, sum_, chosen, scale = _summaries(rows, weight, label, width)
    loss = lw.select(is_ignored, 0.0, lw.log(sum_ * scale) + (peak - chosen))

    def backward(gradient: Traced) -> tuple[Traced, Traced]:
        own = gradient.reshape(given.shape).astype(peak.dtype)
        return _gradients(rows, weight, lw.select(is_ignored, -1, label), width, peak, sum_, own)

    return primitives.with_derivative([loss.reshape(batch).astype(lw.f32)], [rows, weight], backward)[0]
