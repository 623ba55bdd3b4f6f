"""16-bit rows times quantised weights, on tensor cores.

The weights are the left operand, because a computed one stays in registers. A step loads a tile of 32-bit words, and
the codes at one place in every word are a *plane*. Each plane is multiplied by its own terms of the rows, which a
first kernel has put side by side. That is another order of the terms than `tiled.py` has, so it serves any number of
rows.

Weights of f32 are too wide for tensor cores. There the codes themselves are multiplied, and then the sums scaled.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.backends.interface import Traits
from lanewise.ir import SUBGROUP_SIZE
from lanewise.ir.tiles import LEAST_EXPONENTS, SIDE
from lanewise.runtime.call.recorder import Recorder
from lanewise.runtime.call.workspace import WorkArray
from lanewise.runtime.kernels.kernel import library_kernel
from lanewise.templates.batches import leading
from lanewise.templates.products.coded import Coded, parts_of, scaled
from lanewise.templates.products.jobs import Job, Order, Template, launch_on
from lanewise.templates.products.pieces import share_of
from lanewise.templates.products.tile_epilogue import finish_tiles, with_both_axes
from lanewise.templates.products.tiled import tile_at
from lanewise.templates.splicing import size

_WORDS = 64
"""Of each weight's row, in one step. It decides the order of the terms. More would leave no registers for many rows."""
_SUBGROUPS, _MOST_ROWS = 8, 128
_ENOUGH_COLUMNS, _SHORTEST_CHUNK = 16384, 1024
"""The inner axis is split until its chunks have this many columns in all, which a large GPU takes at once."""
_MANTISSA_BITS, _BIAS = 23, 127


class Shape(NamedTuple):
    rows: int
    columns: int
    words: int
    scales_sums: bool


def suits_planes(job: Job, traits: Traits) -> bool:
    a, b = job.products[0]
    if not (traits.has_tensor_cores and isinstance(b, Coded) and b.coding.has_words):
        return False
    is_plain = b.coding.roundings == (lw.f32,) * len(b.coding.roundings) and b.scales.dtype is not lw.f64
    has_weights = a.dtype is b.dtype or (is_plain and _words_of(b) >= SIDE)
    return has_weights and a.dtype in LEAST_EXPONENTS and job.order.dtype is lw.f32


def _words_of(b: Coded) -> int:
    """A step whose sums are scaled stays within a group."""
    return _WORDS if b.dtype.is_narrow else math.gcd(_WORDS, b.coding.group // b.coding.per_word)


def order_of_planes(job: Job) -> Order:
    """A few rows leave most of a GPU idle, unless there are many columns. So the columns decide the chunks."""
    b = job.products[0].b
    assert isinstance(b, Coded)
    (depth, columns), step = b.shape[-2:], _words_of(b) * b.coding.per_word
    count = max(min(_ENOUGH_COLUMNS // columns, depth // _SHORTEST_CHUNK), -(-depth // job.order.span))
    chunk = -(-depth // (count * step)) * step
    return job.order._replace(chunk=chunk if chunk < depth else 0)


def multiply_in_planes(work: Recorder, job: Job) -> None:
    weights = [b.in_words() for _, b in job.products if isinstance(b, Coded)]
    rows = min(max(1 << (job.epilogue.domain.columns - 1).bit_length(), SIDE), _MOST_ROWS)
    (a, _), (b,) = job.products[0], weights
    subgroups = _SUBGROUPS if rows > SIDE else _SUBGROUPS // 2  # Tall tiles are only for sharing many rows.
    shape = Shape(rows, subgroups * SIDE, _words_of(b), scales_sums=a.dtype is not b.dtype)
    factors = [[(_in_planes(work, a, b.coding.per_word, shape), True), (b, True)]]
    description = f"a product with quantised weights, in tiles of {shape.rows} x {shape.columns}"
    template = Template(_multiply, (subgroups * SUBGROUP_SIZE, 1, 1), description, shape, job.order.math)
    groups = math.prod(job.tiles(shape.rows, shape.columns)), 1, 1
    launch_on(
        work,
        factors,
        with_both_axes(job.epilogue),
        job.order,
        template,
        groups,
        depth=job.depth,
        mask=(1 << b.coding.bits) - 1,
    )


def _in_planes(work: Recorder, x: WorkArray, planes: int, shape: Shape) -> WorkArray:
    """It has zeros up to whole tiles, since the copy engine is slow to make those up."""
    (*batch, rows, depth), step = x.shape, planes * shape.words
    copy = work.empty((*batch, rows + -rows % shape.rows, depth + -depth % step), x.dtype)
    grid = copy.shape[-1] // planes, copy.shape[-2], math.prod(batch)
    work.launch(deal_into_planes, x, copy, planes, shape.words, grid=grid)
    return copy


@library_kernel
def deal_into_planes(x: Any, out: Any, planes: lw.comptime, words: lw.comptime) -> None:
    word, line = lw.global_id(), (*leading(out, lw.global_id(2), 2), lw.global_id(1))
    terms = lw.load(x, (*line, word * planes), planes, fill=0)
    for plane in lw.unroll(range(planes)):
        out[(*line, (word // words * planes + plane) * words + word % words)] = terms[plane]


@lw.func
def _multiply(products: Any, outs: Any, order: Any, shape: Any) -> None:
    ((a, b),), (out,) = products, outs
    (codes, scales, coding), (_, rows, columns) = parts_of(b.array), out.shape
    number, top, left = tile_at(lw.group_id(), rows, columns, shape)
    batch, first, stop = share_of(products, number, order)
    step, line = shape.words * coding.per_word, (*batch, left)
    sums = lw.tile_zeros((shape.columns, shape.rows), order.dtype)
    next_factors = _scales(scales, coding, line, first // step, shape)
    for turn in range(first // step, (stop + step - 1) // step):
        # The compiler fetches the words ahead. A row has too few scales for that, so they wait in a variable.
        factors, next_factors = next_factors, _scales(scales, coding, line, turn + 1, shape)
        words = lw.tile_load(codes, (*line, turn * shape.words), (shape.columns, shape.words))
        own = None if shape.scales_sums else sums
        for plane in lw.unroll(range(coding.per_word)):
            numbers = lw.tile_map(_code, words, plane, coding)
            weights = a.array.dtype(numbers) if shape.scales_sums else lw.tile_map(scaled, numbers, factors, coding)
            terms = lw.tile_load(a.array, (*batch, top, turn * step + plane * shape.words), (shape.rows, shape.words))
            own = lw.tile_dot(weights, terms.T, own)
        sums = lw.fma(own, factors, sums) if shape.scales_sums else own
    finish_tiles(outs, number, top, left, [out.dtype(sums.T)])


@lw.func
def _scales(scales: Any, coding: Any, line: Any, turn: Any, shape: Any) -> Any:
    """The scale of each of one step's words."""
    sides, each = (shape.columns, 1 if shape.scales_sums else shape.words), coding.group // coding.per_word
    rows, words = lw.tile_index(sides, 0), lw.tile_index(sides, 1)
    # In the first two forms the compiler sees which of an invocation's words share a scale, and loads it once.
    if shape.words % each == 0:
        groups = turn * (shape.words // each) + words // each
    elif each % shape.words == 0:
        groups = turn // (each // shape.words)
    else:
        groups = (turn * shape.words + words) // each
    return lw.tile_map(_scale, scales, line, rows, groups)


@lw.func
def _scale(scales: Any, line: Any, row: Any, group: Any) -> Any:
    """Past an edge it is the last one, since the compiler merges only loads that have no test."""
    rows, groups = scales.shape[-2:]
    return scales[(*line[:-1], min(line[-1] + row, rows - 1), lw.clamp(group, 0, groups - 1))]


@lw.func
def _code(word: Any, plane: Any, coding: Any) -> Any:
    """Converting an integer is slow. So the code, with its sign flipped, becomes the units of a float's mantissa."""
    shift, place = divmod(plane * coding.bits, 16)
    power, half = _MANTISSA_BITS - place, 1 << (coding.bits - 1)
    # The assembler keeps a run-time mask in a register, and then makes the `&` and the `^` in one instruction.
    field = (word >> (16 * shift)) & (lw.u32(size("mask")) << place)
    biased = lw.bitcast(field ^ ((_BIAS + power) << _MANTISSA_BITS | half << place), lw.f32)
    return biased - float((1 << power) + half)
