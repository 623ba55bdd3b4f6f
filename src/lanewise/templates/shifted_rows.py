"""Long rows whose starts are not aligned, as those of an odd length must be.

A row's *body* starts at its first aligned column, so it moves in whole vectors, and a few invocations take one column
each at the two *edges*. Which invocation has which column then depends on the row's address. The result must not:

- Reductions take a fixed set of columns from the edges, and leave those out of the body.
- Each place in an invocation's vector has its own accumulator, so an accumulator gets every `team * VECTOR`th column
  whatever the shift. The accumulators are moved back to where a shift of 0 has them before they are combined.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise.backends.interface import Grid
from lanewise.ir import SUBGROUP_SIZE, Buffer, DType, Instr
from lanewise.ir.types import u16, u32
from lanewise.templates import teams
from lanewise.templates.dependencies import Dependencies
from lanewise.templates.formula import COLUMN, Domain, Formula, Placement
from lanewise.templates.row_emitter import Operand
from lanewise.templates.rows import Element, RowKernel, Rows
from lanewise.templates.splicing import Built
from lanewise.templates.teams import Accumulator, Partial

VECTOR = 8
_HEAD, _TAIL = VECTOR, 2 * VECTOR
"""The columns of the edges. The body stops a vector short, so that a realigned read stays inside the row."""
EXCHANGE_BYTES = 3 << 10
"""The most shared memory that moving the accumulators takes."""
_MOST_REGISTERS = 64
"""The paths for misaligned vectors would take more, and leave room for one row at a time."""


class ShiftedRows(NamedTuple):
    rows: Rows
    anchor: tuple[int, ...]
    """The steps that choose the row in the array whose alignment the body follows."""
    realigned: tuple[int, ...]
    """The reads of arrays whose rows are aligned themselves, such as weights."""

    def grid(self, domain: Domain) -> Grid:
        return self.rows.grid(domain)

    def describe(self) -> str:
        return self.rows.describe()

    def build(self, formula: Formula, wide: bool) -> Built:
        return _ShiftedKernel(formula, self, wide).write()._replace(most_registers=_MOST_REGISTERS)


def shifted(rows: Rows, formula: Formula, placements: Sequence[Placement | None]) -> tuple[ShiftedRows, dict[str, int]]:
    """The schedule, and the sizes that it takes. Placements decide the speed alone."""
    depends = Dependencies(formula)

    def residues(slot: int, indices: Sequence[int]) -> tuple[int, ...] | None:
        placement = placements[slot]
        if placement is None or any(depends.varies[k] or depends.phase[k] for k in indices[:-1]):
            return None
        return tuple(number % VECTOR for number in (placement.start, *placement.strides))

    writes = [(residues(each.slot, each.indices), each.indices) for each in depends.element_writes]
    reads = {
        k: (residues(step.attr, step.args), step.args) for k, step in enumerate(formula.steps) if step.op == "read"
    }
    # A misaligned store costs more than a misaligned load.
    candidates = [each for each in writes if each[0]] or [each for each in reads.values() if each[0] and any(each[0])]
    anchor, indices = candidates[0] if candidates else (None, ())
    realigned = [k for k, (own, _) in reads.items() if own and not any(own)]
    # A realigned read goes beyond an invocation's own columns, so its array must not be written in place.
    # Only strides rule that out, since a later call may have other addresses.
    if not (anchor and any(anchor[1:] if writes else anchor)) or any(own != anchor for own, _ in writes):
        realigned = []
    sizes = {f"residue{axis}": VECTOR + each for axis, each in enumerate(anchor or (0,))}
    return ShiftedRows(rows, indices[:-1], tuple(realigned)), sizes


def _vectors(elements: list[Element]) -> list[list[Element]]:
    return [elements[first : first + VECTOR] for first in range(0, len(elements), VECTOR)]


class _ShiftedKernel(RowKernel):
    def __init__(self, formula: Formula, schedule: ShiftedRows, wide: bool) -> None:
        super().__init__(formula, schedule.rows, wide)
        self._schedule = schedule
        self._exchanges: dict[DType, Buffer] = {}

    def _find_row(self) -> None:
        super()._find_row()
        self.compute(self._schedule.anchor, self._row, self._point)
        offset, columns = self.size("residue0"), self._length
        for axis, k in enumerate(self._schedule.anchor, 1):
            offset = self.scaled(self.calc("bit_and", self._row[k], VECTOR - 1), self.size(f"residue{axis}"), offset)
        self._shift = self.calc("bit_and", self.op("neg", offset), VECTOR - 1)
        room = self.calc("sub", columns, self.calc("add", self._shift, _TAIL - VECTOR))
        self._length = self.calc("bit_and", self.calc("maximum", room, VECTOR), -VECTOR)
        self._tail = self.calc("sub", columns, _TAIL)
        beyond = self.calc("minimum", self.calc("sub", self._lane, _HEAD), _TAIL - 1)
        column = self.op("select", self.calc("lt", self._lane, _HEAD), self._lane, self.op("add", self._tail, beyond))
        self._edge = Element({**self._point, COLUMN: column}, self.calc("lt", self._lane, _HEAD + _TAIL), {})
        # The last round always has the last vector, the only one that reaches into the tail.
        self._rounds = self.calc("floor_div", self.calc("sub", self._length, VECTOR), self.plan.span)

    def _stream(self, phase: int) -> dict[int, Partial]:
        depends, steps, edge = self.dependencies, self.formula.steps, self._edge
        writes = depends.element_writes if phase == len(depends.roots) - 1 else []
        edge.values.update(self._row)
        self.compute([k for k in self._needed(phase, set()) if steps[k].op == "read"], edge.values, edge.point)
        if writes:
            self.emit("barrier")  # The body may replace what the edges have just read.
        accumulators = {
            k: [Accumulator(self, steps[k].attr) for _ in range(1 if steps[k].attr.exact else VECTOR)]
            for k in depends.reductions[phase]
        }
        for first, stop, uses_stash in self._stretches(self._rounds):
            with self._counting(first, stop) as round_:
                elements = self._elements(round_, ragged=False)
                self._evaluate_round(phase, round_, elements, uses_stash)
                self._accumulate(accumulators, elements, None)
        for run in _vectors(self._elements(self._rounds, ragged=True, clamps=False)):
            with self.when(run[0].exists):
                elements = [each._replace(exists=None) for each in run]
                self._evaluate_round(phase, self._rounds, elements, uses_stash=False)
                self._accumulate(accumulators, elements, self._tail)
        self._note_stashed(phase)

        self.compute(depends.roots[phase], edge.values, edge.point)
        within = self.calc("sub", edge.point[COLUMN], self._shift)
        is_outside = self.op("bit_or", self.calc("lt", within, 0), self.op("ge", within, self._length))
        if writes:
            with self.when(self._both(edge.exists, is_outside)):
                for write in writes:
                    self.store(write, edge.values)
        return {
            k: teams.combine(self, steps[k].attr, self._total(k, own), self._term(k, edge, edge.exists))
            for k, own in accumulators.items()
        }

    def _accumulate(self, into: dict[int, list[Accumulator]], elements: list[Element], tail: Instr | None) -> None:
        for number, element in enumerate(elements if into else ()):
            column = element.point[COLUMN]
            is_new = self.calc("ge", column, _HEAD) if number < VECTOR else None
            is_new = self._both(is_new, tail and self.op("lt", column, tail))
            for k, own in into.items():
                repeats_are_harmless = self.formula.steps[k].attr.operation in ("minimum", "maximum")
                own[number % len(own)].add(self._term(k, element, None if repeats_are_harmless else is_new))

    def _term(self, k: int, element: Element, counts: Instr | None) -> Partial:
        step = self.formula.steps[k]
        term = tuple(element.values[arg] for arg in step.args)
        return term if counts is None else teams.choose(self, counts, term, teams.identity(self, step.attr))

    def _total(self, k: int, accumulators: list[Accumulator]) -> Partial:
        totals = [each.total() for each in accumulators]
        if len(totals) > 1:
            totals = list(zip(*map(self._moved_back, zip(*totals, strict=True)), strict=True))
        while half := len(totals) // 2:  # Opposite places meet, so it does not matter which one comes first.
            pairs = zip(totals[:half], totals[half:], strict=True)
            totals = [teams.combine(self, self.formula.steps[k].attr, *pair) for pair in pairs]
        return totals[0]

    def _moved_back(self, values: Sequence[Instr]) -> list[Instr]:
        """The places that the shift has filled from the next invocation's columns go to that invocation."""
        dtype, subgroups, lane = values[0].type, self.plan.team // SUBGROUP_SIZE, self.position("lane_id")
        if dtype in self._exchanges:
            self.emit("barrier")
        else:
            self._exchanges[dtype] = self.shared("exchange", dtype, subgroups * VECTOR)
        exchange, subgroup = self._exchanges[dtype], self.calc("floor_div", self._lane, SUBGROUP_SIZE)
        with self.when(self.calc("eq", lane, SUBGROUP_SIZE - 1)):
            following = self.calc("bit_and", self.calc("add", subgroup, 1), subgroups - 1)
            for place, value in enumerate(values):
                self.emit("store", self.scaled(following, VECTOR, place), value, ref=exchange)
        self.emit("barrier")
        moved = []
        for place, value in enumerate(values):
            carried = self.load(exchange, self.scaled(subgroup, VECTOR, place))
            shuffled = teams.shuffle(self, value, self.calc("sub", lane, 1))
            previous = self.op("select", self.calc("eq", lane, 0), carried, shuffled)
            moved.append(self.op("select", self.calc("lt", self._shift, VECTOR - place), value, previous))
        return moved

    def _read(self, reads: list[int], elements: list[Element]) -> None:
        for k in (k for k in reads if k in self._schedule.realigned):
            step = self.formula.steps[k]
            for run in _vectors(elements):
                self.compute(step.args[:-1], run[0].values, run[0].point)
                row = [run[0].values[arg] for arg in step.args[:-1]]
                aligned = self.calc("bit_and", run[0].point[COLUMN], -VECTOR)
                both = [
                    self.load(self.params[step.attr], *row, self.calc("add", aligned, j)) for j in range(2 * VECTOR)
                ]
                for element, value in zip(run, self._from_shift(both), strict=False):
                    element.values[k] = value
        super()._read(reads, elements)

    def _from_shift(self, values: list[Instr]) -> list[Instr]:
        """`values[shift:]`, by selects. 16-bit values move in pairs for as long as they can."""
        dtype = values[0].type
        if dtype.bits != 16:
            return self._skip(self._skip(self._skip(values, 4, 4), 2, 2), 1, 1)
        halves, sixteen = (
            [self.cast(self.emit("bitcast", each, dtype=u16), u32) for each in values],
            self.const(16, u32),
        )
        pairs = zip(halves[::2], halves[1::2], strict=True)
        words = [self.op("bit_or", low, self.op("shl", high, sixteen)) for low, high in pairs]
        words = self._skip(self._skip(words, 4, 2), 2, 1)
        halves = [half for word in words for half in (word, self.op("shr", word, sixteen))]
        return [self.emit("bitcast", self.cast(half, u16), dtype=dtype) for half in self._skip(halves, 1, 1)]

    def _skip(self, values: list[Instr], bit: Operand, count: int) -> list[Instr]:
        is_set = self.calc("ne", self.calc("bit_and", self._shift, bit), 0)
        return list(teams.choose(self, is_set, values[count:], values[:-count]))
