"""A row's peak, and the exponentials of its distances from that: the heart of softmax and its relatives."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lanewise import lang as lw
from lanewise.graph import primitives
from lanewise.graph.functions.elementwise import Elementwise
from lanewise.graph.model.index_maps import memory_order
from lanewise.graph.primitives import combined, views, widened
from lanewise.graph.trace.traced import Traced
from lanewise.ir import Emitter, Instr
from lanewise.ir.fragment import Fragment
from lanewise.ir.types import f32
from lanewise.ops.common.curves import HEADROOM, LOG2_E, LOWER
from lanewise.ops.common.rowwise import count, total
from lanewise.templates.formula import Reducer
from lanewise.templates.schedule import LONGEST_HELD

_LOWEST = float(np.finfo(np.float32).min)
"""Below every finite 16-bit float. It stands in for -inf, as two of those have no difference."""


@Elementwise
def term(x: lw.Value, is_rough: lw.comptime) -> lw.Value:
    """exp(x), or a rough one that is raised by `1 / LOWER`."""
    return lw.approx_exp2(lw.fma(x, LOG2_E, HEADROOM)) if is_rough else lw.exp(x)


class Exponentials(NamedTuple):
    """`terms * scale` is `exp(x - peak)`."""

    peak: Traced
    terms: Traced
    sum: Traced
    scale: float

    def log_sum(self) -> Traced:
        return lw.log(self.sum * self.scale)  # type: ignore[no-any-return]

    def shares(self) -> Traced:
        return self.terms * (1 / self.sum)


def exponentials(x: Traced, axes: Sequence[int], finite_peak: bool = False) -> Exponentials:
    """For a 16-bit `x` the terms come from the hardware's approximation, which is good enough for such results.

    With `finite_peak`, 0 stands in for an infinite peak, which would make every term NaN.
    """
    wide, is_rough = widened(x), x.dtype.is_narrow
    true_peak, running = _in_one_pass(wide, axes) if _suits_one_pass(x, axes) else (None, None)
    true_peak = primitives.detached(combined("maximum", wide, axes)) if true_peak is None else true_peak
    peak = lw.select(lw.isinf(true_peak), 0.0, true_peak) if finite_peak else true_peak
    terms = term(wide - peak, is_rough)
    if running is None:
        return Exponentials(peak, terms, total(terms, axes), LOWER if is_rough else 1.0)
    # A peak that is not finite has the term that decides the sum.
    sum_ = lw.select(lw.isfinite(true_peak), running * (1 / LOWER), term(true_peak - peak, is_rough))
    (sum_,) = primitives.with_derivative([sum_], [terms], lambda gradient: (views.broadcast_to(gradient, x.shape),))
    return Exponentials(peak, terms, sum_, LOWER)


def _suits_one_pass(x: Traced, axes: Sequence[int]) -> bool:
    """A term is scaled at every level of combination, so there must be few levels, and an accurate `approx_exp2`."""
    innermost = [axis for axis in memory_order(x.shape, [x.node.layout]) if x.shape[axis] > 1][-1:]
    is_long = count(x, axes) > LONGEST_HELD and innermost == list(axes)
    return is_long and x.dtype.is_narrow and x.graph.has_accurate_approx_exp2


def _in_one_pass(wide: Traced, axes: Sequence[int]) -> tuple[Traced, Traced]:
    """The peak, and where that is finite the sum of exp(x - peak)."""
    own = lw.maximum(primitives.detached(wide), _LOWEST), primitives.full(wide.graph, wide.shape, 1.0, f32)
    peak, running = map(primitives.detached, primitives.reduce(_running_sum(), own, axes, keepdims=True))
    return lw.select(peak == _LOWEST, -math.inf, peak), running


@functools.cache
def _running_sum() -> Reducer:
    """The reducer of (peak, sum) pairs. The sum under the lower peak is scaled to the higher one."""

    def combine(out: Emitter, peak: Instr, sum_: Instr, other_peak: Instr, other_sum: Instr) -> tuple[Instr, Instr]:
        gap, is_higher = out.op("abs", out.op("sub", peak, other_peak)), out.op("gt", peak, other_peak)
        scale = out.op("approx_exp2", out.op("mul", gap, out.const(-LOG2_E, f32)))
        scaled, kept = out.op("select", is_higher, other_sum, sum_), out.op("select", is_higher, sum_, other_sum)
        return out.op("maximum", peak, other_peak), out.op("fma", scaled, scale, kept)

    return Reducer("running_sum", Fragment.build("running_sum", (f32,) * 4, combine), (_LOWEST, 0.0))
