"""Combining the values of a reduction: within an invocation, and across the team that shares a row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lanewise.ir import SUBGROUP_SIZE, Instr
from lanewise.templates.formula import Reducer
from lanewise.templates.row_emitter import RowEmitter

Partial = tuple[Instr, ...]

_SUBGROUP_OPS = {"add": "subgroup_sum", "minimum": "subgroup_min", "maximum": "subgroup_max"}
_MOST_MET = 16


def identity(out: RowEmitter, reducer: Reducer) -> Partial:
    return tuple(map(out.const, reducer.identities, reducer.combine.dtypes))


def combine(out: RowEmitter, reducer: Reducer, left: Sequence[Instr], right: Sequence[Instr]) -> Partial:
    return reducer.combine.splice(out, (*left, *right), out.site.regions)


def choose(out: RowEmitter, condition: Instr, first: Sequence[Instr], second: Sequence[Instr]) -> Partial:
    return tuple(out.op("select", condition, a, b) for a, b in zip(first, second, strict=True))


def pairwise(out: RowEmitter, reducer: Reducer, partials: Sequence[Partial]) -> Partial:
    if len(partials) == 1:
        return partials[0]
    half = (len(partials) + 1) // 2
    return combine(out, reducer, pairwise(out, reducer, partials[:half]), pairwise(out, reducer, partials[half:]))


def across_lanes(out: RowEmitter, reducer: Reducer, partial: Partial, lanes: int) -> Partial:
    """Combine each run of `lanes` lanes, in their order. All of them get the result."""
    if lanes == SUBGROUP_SIZE and reducer.operation in _SUBGROUP_OPS:
        return (out.collective(_SUBGROUP_OPS[reducer.operation], partial[0]),)
    for level in range(lanes.bit_length() - 1):
        lane = out.position("lane_id")
        partner = out.calc("bit_xor", lane, 1 << level)
        other = tuple(shuffle(out, value, partner) for value in partial)
        if not reducer.commutative:
            is_left = out.op("lt", lane, partner)
            partial, other = choose(out, is_left, partial, other), choose(out, is_left, other, partial)
        partial = combine(out, reducer, partial, other)
    return partial


def shuffle(out: RowEmitter, value: Instr, lane: Instr) -> Instr:
    carried = value if value.type.kind == "b" else out.cast(value, value.type.widened)
    return out.cast(out.collective("subgroup_shuffle", carried, lane), value.type)


def across_team(out: RowEmitter, partials: Mapping[int, Partial], team: int) -> dict[int, Partial]:
    """The total of each `reduce` step. A team of several subgroups is the whole workgroup."""
    reducers: dict[int, Reducer] = {k: out.formula.steps[k].attr for k in partials}
    totals = {k: across_lanes(out, reducers[k], partials[k], min(team, SUBGROUP_SIZE)) for k in partials}
    subgroups = team // SUBGROUP_SIZE
    if subgroups <= 1 or not totals:
        return totals
    arrays = {k: [out.shared("partials", value.type, subgroups) for value in total] for k, total in totals.items()}
    lane = out.position("lane_id")
    with out.when(out.calc("eq", lane, 0)):
        subgroup = out.calc("floor_div", out.position("local_id", 0), SUBGROUP_SIZE)
        for k, total in totals.items():
            for array, value in zip(arrays[k], total, strict=True):
                out.emit("store", subgroup, value, ref=array)
    out.emit("barrier")
    source = out.calc("bit_and", lane, subgroups - 1)
    return {
        k: across_lanes(out, reducers[k], tuple(out.load(array, source) for array in arrays[k]), subgroups)
        for k in totals
    }


def across_interleaved(
    out: RowEmitter, partials: Mapping[int, Partial], lane: Instr, team: int, apart: int
) -> dict[int, Partial]:
    """The same for a team whose invocations are `apart` from each other. They meet in shared memory alone."""
    totals, own, done = dict(partials), out.position("local_id", 0), 1
    while totals and done < team:
        count = min(team // done, _MOST_MET)
        arrays = {
            k: [out.shared("partials", x.type, out.workgroup_size[0]) for x in total] for k, total in totals.items()
        }
        for k, total in totals.items():
            for array, value in zip(arrays[k], total, strict=True):
                out.emit("store", own, value, ref=array)
        out.emit("barrier")
        first = out.calc("sub", own, out.calc("mul", out.calc("mod", lane, done * count), apart))
        places = [out.calc("add", first, n * done * apart) for n in range(count)]
        for k in totals:
            found = [tuple(out.load(array, place) for array in arrays[k]) for place in places]
            totals[k] = pairwise(out, out.formula.steps[k].attr, found)
        done *= count
    return totals


class Accumulator:
    """An invocation's running result. With `compensated`, a float sum also keeps what each addition rounds away."""

    def __init__(self, out: RowEmitter, reducer: Reducer, compensated: bool = False) -> None:
        self._out, self._reducer = out, reducer
        self._slots = [out.var(value, "total") for value in identity(out, reducer)]
        dtype = self._slots[0].type
        keeps_error = compensated and reducer.operation == "add" and dtype.is_float
        self._error = out.var(out.const(0, dtype), "rounded_away") if keeps_error else None

    def add(self, partial: Partial) -> None:
        out = self._out
        before = [out.get(slot) for slot in self._slots]
        after = combine(out, self._reducer, before, partial)
        for slot, value in zip(self._slots, after, strict=True):
            out.set(slot, value)
        if self._error is not None:  # Knuth's two-sum.
            taken = out.op("sub", after[0], before[0])
            left, right = out.op("sub", before[0], out.op("sub", after[0], taken)), out.op("sub", partial[0], taken)
            out.set(self._error, out.op("add", out.get(self._error), out.op("add", left, right)))

    def total(self) -> Partial:
        out = self._out
        values = tuple(out.get(slot) for slot in self._slots)
        if self._error is None:
            return values
        error = out.get(self._error)
        return choose(out, out.op("isfinite", error), [out.op("add", values[0], error)], values)
