"""The map template for invocations that each take a short row. The rows pass through shared memory.

On its own, an invocation would touch another cache line than its neighbour does, with every access.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from lanewise import lang as lw
from lanewise.analysis.facts import ALIGNMENT
from lanewise.backends.interface import Grid
from lanewise.lang.context import Context
from lanewise.lang.function import intrinsic
from lanewise.lang.values import ArrayValue, Scalar, Value
from lanewise.templates.formula import Domain, Formula
from lanewise.templates.splicing import PLANE, Built, Point, Splicer, size

_BANK_PERIOD = 64
"""Rows whose size is a multiple of this many bytes would start in few banks."""


class Stage(NamedTuple):
    """A dense array with a row of `width` elements for each point. All of a written one is written."""

    slot: int
    width: int
    itemsize: int

    @property
    def vector(self) -> int:
        return ALIGNMENT // self.itemsize

    @property
    def pitch(self) -> int:
        return self.width + self.vector * (self.width * self.itemsize % _BANK_PERIOD == 0)


class Staged(NamedTuple):
    stages: tuple[Stage, ...]
    rows: int
    """In a workgroup."""

    def grid(self, domain: Domain) -> Grid:
        return -(-domain.inner // self.rows) * self.rows, 1, 1

    def describe(self) -> str:
        return "a map over short rows, which pass through shared memory"

    def build(self, formula: Formula, wide: bool) -> Built:
        splicer = Splicer(formula, (self.rows, 1, 1), wide)
        arrays: list[Any] = splicer.params
        staged = [(ArrayValue(arrays[each.slot]), each, formula.slots[each.slot].written) for each in self.stages]
        return splicer.compile(_map_over_rows, tuple(staged), self.rows)


@lw.func
def _map_over_rows(staged: Any, rows: Any) -> None:
    top, own = lw.group_id() * rows, lw.local_id()
    copies = [lw.shared(array.dtype, rows * stage.pitch, zeroed=False) for array, stage, _ in staged]
    # All the loads come first, so that they are in flight together. One past the last row repeats another.
    loaded = [
        (copy, stage, at, lw.load(array.flat, top * stage.width + _inside(stage, at, rows), stage.vector, fill=0))
        for (array, stage, is_written), copy in zip(staged, copies, strict=True)
        for at in (() if is_written else _shares(stage, rows))
    ]
    for copy, stage, at, values in loaded:
        if at < rows * stage.width:
            lw.store(copy, _padded(stage, at), values)
    lw.barrier()
    if top + own < size("inner"):
        _compute(tuple([(stage, copy) for (_, stage, _), copy in zip(staged, copies, strict=True)]), top + own, own)
    else:  # The last vector may reach into this row.
        for (_, stage, is_written), copy in zip(staged, copies, strict=True):
            for k in range(stage.width if is_written else 0):
                copy[own * stage.pitch + k] = 0
    lw.barrier()
    for (array, stage, is_written), copy in zip(staged, copies, strict=True):
        for at in _shares(stage, rows) if is_written else ():
            if at < rows * stage.width:
                values = lw.load(copy, _padded(stage, at), stage.vector)
                lw.store(array.flat, top * stage.width + at, values, skip_outside=True)


@lw.func
def _shares(stage: Any, rows: Any) -> Any:
    """Where the vectors start that this invocation moves. The last may be past the workgroup's rows."""
    return [(first * rows + lw.local_id()) * stage.vector for first in range(-(-stage.width // stage.vector))]


@lw.func
def _inside(stage: Any, at: Any, rows: Any) -> Any:
    return min(at, rows * stage.width - stage.vector)


@lw.func
def _padded(stage: Any, at: Any) -> Any:
    return at + at // stage.width * (stage.pitch - stage.width)


@intrinsic
def _compute(ctx: Context, copies: Any, row: Scalar, own: Scalar) -> Value:
    """Make the formula's writes for one row, with each staged array's copy in its place."""
    assert isinstance(ctx, Splicer)
    formula, point = ctx.formula, Point(PLANE, (ctx.const(0), row.instr))
    by_slot = {stage.slot: (copy.buffer, stage.pitch) for stage, copy in copies}

    def place(slot: int, indices: tuple[int, ...]) -> Any:
        start = ctx.op("mul", own.instr, ctx.const(by_slot[slot][1]))
        return ctx.op("add", start, ctx.const(formula.steps[indices[-1]].attr))

    for k, step in enumerate(formula.steps):
        if step.op == "read" and step.attr in by_slot:
            value = ctx.emit("load", place(step.attr, step.args), dtype=step.dtype, ref=by_slot[step.attr][0])
            ctx.supply(point, k, value)
    values = ctx.at(point, [k for write in formula.writes for k in (*write.indices, write.value)])
    for write in formula.writes:
        if write.slot in by_slot:
            ctx.emit("store", place(write.slot, write.indices), values[write.value], ref=by_slot[write.slot][0])
        else:
            ctx.store(write, values)
    return None
