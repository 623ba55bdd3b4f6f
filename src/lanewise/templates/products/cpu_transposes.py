"""Turning small squares round in a CPU's registers."""

from __future__ import annotations

from typing import Any

from lanewise import lang as lw
from lanewise.ir import SUBGROUP_SIZE

QUAD = 4
"""A CPU shuffles most cheaply within this many lanes."""


@lw.func
def transposed_quads(values: Any) -> Any:
    """Within each quad of lanes, lane i of value j changes places with lane j of value i."""
    for _ in lw.unroll(range(2)):
        values = [_zipped(values[n // 2], values[n // 2 + 2], n % 2) for n in range(QUAD)]
    return values


@lw.func
def _zipped(a: Any, b: Any, half: Any) -> Any:
    """Within each quad, one half of `a` and that of `b`, in turns."""
    lane = lw.lane_id()
    source = (lane & -QUAD) + ((lane >> 1) & 1) + 2 * half
    return lw.select(lane & 1 == 0, lw.subgroup_shuffle(a, source), lw.subgroup_shuffle(b, source))


@lw.func
def dealt(values: Any) -> Any:
    """The lanes of one value, or of four, dealt out in turn to as many."""
    if len(values) == 1:
        return values
    lane, run = lw.lane_id(), SUBGROUP_SIZE // QUAD
    # Quad q of value n is to be quad 4 q + n of them all.
    sources = [(lane & QUAD) * QUAD + lane % QUAD + n * QUAD for n in range(QUAD)]
    return transposed_quads([stacked([lw.subgroup_shuffle(x, source) for x in values], run) for source in sources])


@lw.func
def piece(value: Any, number: Any, unit: Any) -> Any:
    """One run of `unit` lanes, in every such run."""
    return lw.subgroup_shuffle(value, lw.lane_id() % unit + number * unit)


@lw.func
def stacked(pieces: Any, unit: Any) -> Any:
    """The value whose run n of `unit` lanes is that of piece n."""
    found = pieces[0]
    for n in lw.unroll(range(1, len(pieces))):
        found = lw.select(lw.lane_id() >= n * unit, pieces[n], found)
    return found


@lw.func
def transposed(values: Any, unit: Any) -> Any:
    """Run i of value j changes places with run j of value i. Where a run is whole registers, that moves nothing."""
    return [stacked([piece(value, n, unit) for value in values], unit) for n in range(len(values))]
