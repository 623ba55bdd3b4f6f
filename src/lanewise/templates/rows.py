"""The reduction template: a team of invocations goes along a row once for each layer of reductions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from lanewise.backends.interface import Grid
from lanewise.ir import SUBGROUP_SIZE, Buffer, Instr
from lanewise.templates import teams
from lanewise.templates.dependencies import operands_of
from lanewise.templates.formula import CHUNK, COLUMN, INNER, OUTER, Domain, Formula
from lanewise.templates.row_emitter import EXISTS, Coordinates, Operand, RowEmitter
from lanewise.templates.splicing import Built, Values
from lanewise.templates.teams import Accumulator, Partial

BLOCK_ROUNDS = 16
_SOLO_WORKGROUP = 256
_VECTOR_BYTES = 16


class Rows(NamedTuple):
    """In a *round*, each of `team` invocations takes `steps` vectors of `vector` neighbouring columns."""

    team: int
    vector: int
    steps: int
    held: bool
    """Whether the row is one round, so that its values stay in registers from pass to pass."""
    ragged: bool
    """Whether the last round may be short."""
    teams: int = 1
    """In a workgroup, counting those that are abreast as one."""
    along_inner: bool = False
    """Whether there is an inner axis. Teams of one then have neighbours along it."""
    chunked: bool = False
    masked: bool = False
    """Whether a short round branches, which suits a CPU. Otherwise it reads a valid column and drops the result."""
    blocked: bool = False
    """Whether sums are made in blocks of rounds, with compensation, because there are many rounds."""
    stash: tuple[int, ...] = ()
    """The steps that wait in shared memory for a later pass."""
    capacity: int = 0
    """How many rounds the stash and the sums across rows have room for."""
    overflows: bool = False
    """Whether the row has more rounds than that."""
    abreast: int = 1
    """How many teams are interleaved, so that neighbouring invocations have neighbouring rows."""
    spare: int = 1
    """How many of a held row's last steps may be past its end."""
    meets_in_shared: bool = False
    """Whether a team's results are combined as interleaved teams must do it."""

    @property
    def span(self) -> int:
        return self.team * self.vector * self.steps

    def grid(self, domain: Domain) -> Grid:
        chunks = -(-domain.columns // domain.chunk) if self.chunked else 1
        if self.team == 1 and self.along_inner:
            return domain.inner, chunks, domain.outer
        tasks = domain.outer * domain.inner * chunks
        if domain.chunk and not self.chunked:
            tasks = -(-domain.outer // domain.chunk)
        each = self.teams * self.abreast
        return -(-tasks // each) * each * self.team, 1, 1

    def describe(self) -> str:
        whose = "a chunk of a row" if self.chunked else "a row"
        where = "held in registers" if self.held else "kept in shared memory" if self.stash else "streamed"
        return f"{self.team} invocation{'s' * (self.team > 1)} to {whose}, {where}"

    def build(self, formula: Formula, wide: bool) -> Built:
        return RowKernel(formula, self, wide).write()


class Element(NamedTuple):
    """One of an invocation's columns in a round."""

    point: Coordinates
    exists: Instr | None
    values: Values


class RowKernel(RowEmitter):
    def __init__(self, formula: Formula, plan: Rows, wide: bool) -> None:
        size = _SOLO_WORKGROUP if plan.team == 1 else plan.team * plan.teams * plan.abreast
        super().__init__(formula, (size, 1, 1), wide)
        self.plan, self._lane = plan, self.const(0)
        if plan.team > 1:
            self._lane = self.calc("mod", self.calc("floor_div", self.position("local_id", 0), plan.abreast), plan.team)
        self._stash = {k: self._private("stash", formula.steps[k].dtype) for k in plan.stash}
        self._sums = [self._private("column_sums", each.reducer.combine.dtypes[0]) for each in formula.across]
        self._start: Operand = 0
        self._shift: Operand = 0
        """Added to every column, even one that stands in for a column past the end."""
        self._length = self.size("columns") if plan.ragged or not plan.held else self.const(plan.span)
        self._point: dict[str, Instr] = {}
        self._row: Values = {}
        self._held: list[Element] = []
        self._stashed: set[int] = set()

    def write(self) -> Built:
        with self.reporting():
            if self.formula.across:
                self._chunk_of_rows()
            else:
                self._find_row()
                self._passes()
        return self.built()

    def _task(self, count: Callable[[], Instr]) -> Instr:
        plan = self.plan
        if (each := plan.teams * plan.abreast) == 1:
            return self.position("global_id" if plan.team == 1 else "group_id", 0)
        own = self.position("local_id", 0)
        team = self.scaled(
            self.calc("floor_div", own, plan.team * plan.abreast), plan.abreast, self.calc("mod", own, plan.abreast)
        )
        task, last = self.scaled(self.position("group_id", 0), each, team), self.calc("sub", count(), 1)
        self._is_live = self.op("le", task, last)
        return self.op("minimum", task, last)

    def _find_row(self) -> None:
        plan, point = self.plan, self._point
        if plan.team == 1 and plan.along_inner:
            point.update({axis: self.position("global_id", k) for k, axis in enumerate((INNER, CHUNK, OUTER))})
        else:
            task = self._task(lambda: self.size("tasks"))
            task, point[INNER] = self.divmod(task, self.size("inner") if plan.along_inner else 1)
            point[OUTER], point[CHUNK] = self.divmod(task, self.size("chunks") if plan.chunked else 1)
        if plan.chunked:
            self._start = self.op("mul", point[CHUNK], self.size("chunk"))
            rest = self.calc("maximum", self.op("sub", self._length, self._start), 0)
            self._length = self.op("minimum", rest, self.size("chunk"))

    def _chunk_of_rows(self) -> None:
        """Go through the rows of a chunk, and then store what they add up to in each column."""
        chunk = self._task(lambda: self.size("row_chunks"))
        has_chunk = self._is_live
        self._point = {CHUNK: chunk, INNER: self.const(0)}
        for number, _ in self._all_columns():
            for sums, each in zip(self._sums, self.formula.across, strict=True):
                self.emit("store", self._place(sums, *number), teams.identity(self, each.reducer)[0], ref=sums)
        with self._counting(0, self.size("chunk")) as count:
            row, last = self.scaled(chunk, self.size("chunk"), count), self.calc("sub", self.size("outer"), 1)
            self._point[OUTER] = self.op("minimum", row, last)
            if has_chunk is None:
                with self.when(self.op("gt", row, last)):
                    self.emit("break")
            else:
                self._is_live = self.op("bit_and", has_chunk, self.op("le", row, last))
            self._passes()
            if self.plan.team > SUBGROUP_SIZE:
                self.emit("barrier")  # The next row writes the team's partial results anew.
        self._row, self._held = {}, []
        for number, element in self._all_columns():
            with self.when(self._both(has_chunk, element.exists)):
                for sums, each in zip(self._sums, self.formula.across, strict=True):
                    self.compute(each.write.indices, element.values, element.point)
                    total = self.load(sums, self._place(sums, *number))
                    self.store(each.write, {**element.values, each.write.value: total})

    def _all_columns(self) -> Iterator[tuple[tuple[Operand, int], Element]]:
        """A loop over this invocation's columns, each with its round and its number in that."""
        plan = self.plan
        rounds = self.calc("floor_div", self.calc("add", self._length, plan.span - 1), plan.span)
        with self._counting(0, 1 if plan.held else self.calc("minimum", rounds, plan.capacity)) as round_:
            for number, element in enumerate(self._elements(round_, plan.ragged, clamps=False)):
                yield (round_, number), element

    def _passes(self) -> None:
        depends, steps = self.dependencies, self.formula.steps
        for phase, reductions in enumerate(depends.reductions):
            ready = [k for k in range(len(steps)) if not depends.varies[k] and depends.phase[k] == phase]
            self.compute(ready, self._row, self._point)
            if self.plan.held:
                if not phase:
                    self._held = self._elements(0, self.plan.ragged)
                    # A read that waited for its pass would wait for memory a second time.
                    self._read([k for k in depends.row_reads if not depends.phase[k]], self._held)
                partials = self._round(phase, 0, self._held, uses_stash=False)
            else:
                partials = self._stream(phase)
            ordered = {k: partials.pop(k) for k in reductions if not steps[k].attr.commutative}
            if self.plan.meets_in_shared:
                self._row |= teams.across_interleaved(self, partials, self._lane, self.plan.team, self.plan.abreast)
            else:
                self._row |= ordered | teams.across_team(self, partials, self.plan.team)
        if depends.row_writes:
            self.compute(operands_of(depends.row_writes), self._row, self._point)
            with self.when(self._both(self._is_live, None if self.plan.team == 1 else self.calc("eq", self._lane, 0))):
                for write in depends.row_writes:
                    self.store(write, self._row)

    def _stream(self, phase: int) -> dict[int, Partial]:
        plan, reductions = self.plan, self.dependencies.reductions[phase]

        def start(compensated: bool) -> dict[int, Accumulator]:
            return {k: Accumulator(self, self.formula.steps[k].attr, compensated) for k in reductions}

        def add(into: dict[int, Accumulator], round_: Instr, elements: list[Element], uses_stash: bool) -> None:
            for k, partial in self._round(phase, round_, elements, uses_stash).items():
                into[k].add(partial)

        totals, whole = start(plan.blocked), self.calc("floor_div", self._length, plan.span)
        for first, stop, uses_stash in self._stretches(whole):
            if not (plan.blocked and reductions):
                with self._counting(first, stop) as round_:
                    add(totals, round_, self._elements(round_, False), uses_stash)
                continue
            with self._counting(first, stop, BLOCK_ROUNDS) as block:
                sums = start(False)
                with self._counting(block, self.op("minimum", self.calc("add", block, BLOCK_ROUNDS), stop)) as round_:
                    add(sums, round_, self._elements(round_, False), uses_stash)
                for k, accumulator in sums.items():
                    totals[k].add(accumulator.total())
        if plan.ragged:
            rest = self.calc("mod", self._length, plan.span)
            with self.when(self.calc("gt", rest, self._lane if plan.masked else 0)):
                add(totals, whole, self._elements(whole, not plan.masked), False)
        self._note_stashed(phase)
        return {k: accumulator.total() for k, accumulator in totals.items()}

    def _stretches(self, rounds: Instr) -> list[tuple[Operand, Instr, bool]]:
        """Ranges of these rounds, each with whether the stash has room for it."""
        kept = self.calc("minimum", rounds, self.plan.capacity) if self.plan.stash else rounds
        stretches: list[tuple[Operand, Instr, bool]] = [(0, kept, True), (kept, rounds, False)]
        return stretches[: 1 + self.plan.overflows]

    def _note_stashed(self, phase: int) -> None:
        self._stashed.update(k for k in self._needed(phase, self._stashed) if k in self._stash)

    def _needed(self, phase: int, known: set[int]) -> list[int]:
        return self.dependencies.needed(self.dependencies.roots[phase], known | self._row.keys())

    def _elements(self, round_: Operand, ragged: bool, clamps: bool = True) -> list[Element]:
        plan, elements = self.plan, []
        own = self.calc("mul", self._lane, plan.vector)
        for step in range(plan.steps):
            offset = self.scaled(round_, plan.span, self.calc("add", own, step * plan.team * plan.vector))
            first = self.calc("add", self._start, offset)
            exists = (
                self.op("lt", offset, self._length)
                if ragged and (not plan.held or step >= plan.steps - plan.spare)
                else None
            )
            if exists is not None and clamps:
                first = self.op("select", exists, first, own)  # No other invocation stores there.
            first = self.calc("add", first, self._shift)
            point = self._point if exists is None else {**self._point, EXISTS: exists}
            for k in range(plan.vector):
                elements.append(Element({**point, COLUMN: self.calc("add", first, k)}, exists, {}))
        return elements

    def _round(self, phase: int, round_: Operand, elements: list[Element], uses_stash: bool) -> dict[int, Partial]:
        """Evaluate a pass at these columns, and give the partial result of each of its reductions."""
        self._evaluate_round(phase, round_, elements, uses_stash)
        return {k: self._partial(k, elements) for k in self.dependencies.reductions[phase]}

    def _evaluate_round(self, phase: int, round_: Operand, elements: list[Element], uses_stash: bool) -> None:
        depends, steps = self.dependencies, self.formula.steps
        restored = self._stashed if uses_stash else set()
        needed = self._needed(phase, restored)
        wanted = {*depends.roots[phase], *(arg for k in needed for arg in steps[k].args)}
        for number, element in enumerate(elements):
            element.values.update(self._row)
            for k in sorted(restored & wanted):
                element.values[k] = self.load(self._stash[k], self._place(self._stash[k], round_, number))
        self._read([k for k in needed if steps[k].op == "read"], elements)
        for element in elements:
            self.compute(needed, element.values, element.point)
        for k in (k for k in needed if uses_stash and k in self._stash):
            for number, element in enumerate(elements):
                self.emit("store", self._place(self._stash[k], round_, number), element.values[k], ref=self._stash[k])
        if phase == len(depends.roots) - 1:
            self._store(round_, elements)

    def _read(self, reads: list[int], elements: list[Element]) -> None:
        """All loads go first, so that they are in flight together."""
        for element in elements:
            self.compute(reads, element.values, element.point)

    def _partial(self, k: int, elements: list[Element]) -> Partial:
        step, vectors = self.formula.steps[k], []
        self.site = self.formula.site._replace(regions=step.regions)
        for first in range(0, len(elements), self.plan.vector):
            run = elements[first : first + self.plan.vector]
            partial = teams.pairwise(self, step.attr, [tuple(each.values[arg] for arg in step.args) for each in run])
            if run[0].exists is not None:
                partial = teams.choose(self, run[0].exists, partial, teams.identity(self, step.attr))
            # Where order matters, neighbouring invocations' columns must meet before an invocation's next ones.
            vectors.append(
                partial if step.attr.commutative else teams.across_lanes(self, step.attr, partial, self.plan.team)
            )
        partial = teams.pairwise(self, step.attr, vectors)
        self.site = self.formula.site
        return partial

    def _store(self, round_: Operand, elements: list[Element]) -> None:
        writes, vector = self.dependencies.element_writes, self.plan.vector
        if writes and self.plan.held and self._is_live is not None:
            self.emit("barrier")  # A team that is left over has read the row that another is about to replace.
        for first in range(0, len(elements), vector) if writes or self._sums else ():
            with self.when(self._both(self._is_live, elements[first].exists)):
                run = list(enumerate(elements[first : first + vector], first))
                for write in writes:
                    for _, element in run:
                        self.store(write, element.values)
                for sums, (reducer, write) in zip(self._sums, self.formula.across, strict=True):
                    places = [self._place(sums, round_, number) for number, _ in run]
                    before = [self.load(sums, place) for place in places]
                    for place, old, (_, element) in zip(places, before, run, strict=True):
                        (total,) = teams.combine(self, reducer, [old], [element.values[write.value]])
                        self.emit("store", place, total, ref=sums)

    def _private(self, name: str, dtype: object) -> Buffer:
        """A shared array with room for each invocation's own columns."""
        return self.shared(name, dtype, self.plan.capacity * self.plan.span * self.plan.teams)

    def _place(self, array: Buffer, round_: Operand, number: int) -> Instr:
        """Where a column lies in such an array. Invocations take turns every 16 bytes, to use all the banks."""
        plan, invocations = self.plan, self.workgroup_size[0]
        each = plan.vector * plan.steps
        run = min(_VECTOR_BYTES // array.dtype.itemsize, each & -each)
        within = self.scaled(self.position("local_id", 0), run, number // run * run * invocations + number % run)
        return self.scaled(round_, each * invocations, within)

    def _both(self, first: Instr | None, second: Instr | None) -> Instr | None:
        return self.op("bit_and", first, second) if first and second else first or second

    @contextmanager
    def _counting(self, start: Operand, stop: Operand, step: int = 1) -> Iterator[Instr]:
        bounds = (self.const(each) if isinstance(each, int) else each for each in (start, stop, step))
        loop = self.control("for", *bounds)
        with self.inside(loop.blocks[0]):
            yield loop
