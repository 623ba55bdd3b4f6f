"""Keeps each access from being an error, or in a straying program lets a few become one.

An access that is inside its array by construction is mostly plain. Any other has a fill, skips, or stands behind a
guard. So a program that does not stray must never raise, whatever a compiler moves, merges or runs in idle lanes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from random import Random
from typing import NamedTuple

from lanewise.ir import Buffer, Instr
from lanewise.ir.types import i32, index, u32, u64
from lanewise.testing.fuzz.values import Values

_GUARDS = ("if", "if", "nested ifs", "else", "empty loop", "break", "continue")


class Place(NamedTuple):
    buffer: Buffer
    indices: Sequence[Instr]
    flat: bool = False


class Accesses:
    def __init__(self, values: Values) -> None:
        self._v, self._b, self._launch = values, values.b, values.launch
        self.shapes: dict[Buffer, tuple[int, ...]] = {}
        """Of the arguments."""

    def load(self, rng: Random, place: Place, uniform: bool = False) -> Instr:
        v, dtype = self._v, place.buffer.dtype
        fill = v.pick(rng, dtype, uniform) if rng.random() < 0.15 else v.constant(rng, dtype)

        def emit(indices: Sequence[Instr], is_lenient: bool) -> Instr:
            return self._b.load(place.buffer, indices, fill if is_lenient else None, place.flat)

        return self._with_value(rng, place, emit, fill, uniform)

    def atomic(self, rng: Random, name: str, place: Place, *operands: Instr) -> Instr:
        def emit(indices: Sequence[Instr], is_lenient: bool) -> Instr:
            return self._b.atomic(name, place.buffer, indices, *operands, skip_outside=is_lenient)

        return self._with_value(rng, place, emit, self._b.const(0, place.buffer.dtype), False)

    def store(self, rng: Random, place: Place, value: Instr) -> None:
        with self._reach(rng, place, self._manner(rng, place)) as (indices, is_lenient):
            self._b.store(place.buffer, indices, value, place.flat, skip_outside=is_lenient)

    def update(self, rng: Random, name: str, place: Place, value: Instr) -> None:
        with self._reach(rng, place, self._manner(rng, place)) as (indices, is_lenient):
            self._b.update(name, place.buffer, indices, value, place.flat, skip_outside=is_lenient)

    def check(self, rng: Random) -> None:
        """A check that only a guard keeps from failing."""
        v, b = self._v, self._b
        if rng.random() < 0.5:
            with self._guard(rng, [condition := v.compare(rng, rng.random() < 0.2)]):
                b.check(condition, "A guard let an invocation through.", "report it.")
            return
        position, extent = v.pick(rng, index), v.op("sub", v.below(rng, 40), 2)
        with self._guard(rng, [v.op("ge", position, 0), v.op("lt", position, extent)]):
            b.check_index(position, extent, "the table")

    def fail_check(self, rng: Random) -> None:
        self._b.check(self._v.op("logical_not", self._culprit(rng, False)), "One invocation strays.", "expect it.")

    def _with_value(
        self, rng: Random, place: Place, emit: Callable[[Sequence[Instr], bool], Instr], other: Instr, uniform: bool
    ) -> Instr:
        manner = self._manner(rng, place)
        slot = self._b.var(other) if manner.startswith("guard") else None
        with self._reach(rng, place, manner, uniform) as way:
            value = emit(*way)
            if slot is not None:
                self._b.set(slot, value)
        return value if slot is None else self._b.get(slot)

    def _manner(self, rng: Random, place: Place) -> str:
        extents, lot = self._extents(place), rng.random()
        spans = map(self._span, place.indices)
        is_inside = all(span and span[0] >= 0 and span[1] < extent for span, extent in zip(spans, extents, strict=True))
        # The validator refuses a negative constant in a plain access.
        if self._launch.forgives or any((each.constant or 0) < 0 for each in place.indices):
            return "lenient"
        if self._launch.strays == "access" and extents and rng.random() < 0.2:
            return "displaced" if is_inside else rng.choice(("plain", "guard with a hole", "guard with a hole"))
        if is_inside:
            return "plain" if lot < 0.85 else "lenient"
        return "guard" if lot < (0.25 if self._launch.style in ("streaming", "reducing") else 0.5) else "lenient"

    @contextmanager
    def _reach(
        self, rng: Random, place: Place, manner: str, uniform: bool = False
    ) -> Iterator[tuple[Sequence[Instr], bool]]:
        """The block to make an access in, with its indices and whether it should fill or skip."""
        v, indices = self._v, list(place.indices)
        if manner == "displaced":
            axis = rng.randrange(len(indices))
            outside = self._outside(rng, indices[axis], self._extents(place)[axis])
            indices[axis] = self._b.select(self._culprit(rng, uniform), outside, indices[axis])
        if not manner.startswith("guard"):
            yield indices, manner == "lenient"
            return
        tests = self._tests(rng, place)
        if manner == "guard with a hole":
            k = rng.randrange(len(tests))
            tests[k] = v.op("bit_or", tests[k], self._culprit(rng, uniform))
        with self._guard(rng, tests):
            yield indices, False

    def _extents(self, place: Place) -> tuple[int, ...]:
        shape = self.shapes.get(place.buffer, place.buffer.shape)
        return (math.prod(shape),) if place.flat else shape

    def _tests(self, rng: Random, place: Place) -> list[Instr]:
        """Conditions that together say that the indices are inside, as people write them."""
        v, b, tests = self._v, self._b, []
        for axis, (where, extent) in enumerate(zip(place.indices, self._extents(place), strict=True)):
            is_named = not place.flat and rng.random() < 0.8
            limit, span = b.length(place.buffer, axis) if is_named else b.const(extent, index), self._span(where)
            if rng.random() < 0.2:
                unsigned = u32 if v.dialect.is_narrow else u64
                tests.append(v.op("lt", v.cast(where, unsigned), v.cast(limit, unsigned)))
                continue
            if span is None or span[0] < 0:
                tests.append(v.op("ge", where, 0))
            tests.append(v.op("lt", where, limit) if rng.random() < 0.7 else v.op("le", where, v.op("sub", limit, 1)))
        return tests

    @contextmanager
    def _guard(self, rng: Random, tests: Sequence[Instr]) -> Iterator[None]:
        """A block that runs only where all the tests hold."""
        v, b, form = self._v, self._b, rng.choice(_GUARDS)
        v.features.add(f"guarded by {form}")
        holds = reduce(partial(v.op, "bit_and"), tests)
        with ExitStack() as blocks:
            if form in ("if", "nested ifs"):
                for test in [holds] if form == "if" else tests:
                    blocks.enter_context(b.if_(test))
            elif form == "empty loop":
                blocks.enter_context(b.for_(b.const(0, i32), v.cast(holds, i32)))
            else:
                if form != "else":
                    blocks.enter_context(b.for_(b.const(0, index), b.const(2, index)))
                with b.if_(v.op("logical_not", holds)):
                    if form != "else":
                        (b.break_ if form == "break" else b.continue_)()
                if form == "else":
                    blocks.enter_context(b.else_())
            yield

    def _culprit(self, rng: Random, uniform: bool) -> Instr:
        """True for a single invocation, often the first or the last. With `uniform`, for the first workgroups."""
        v, count = self._v, self._launch.invocations
        if uniform:
            return v.op("eq", self._b.group_id(), 0)
        number = rng.choice((0, count - 1, rng.randrange(count)))
        return v.op("eq", v.linear(v.global_ids(), self._launch.grid), number)

    def _outside(self, rng: Random, inside: Instr, extent: int) -> Instr:
        """Just outside, or so far that only the low bits look right."""
        v = self._v
        if rng.random() < 0.6:
            return self._b.const(rng.choice((-1, extent)), index)
        far = (2**30, -(2**31)) if v.dialect.is_narrow else (2**31, 2**32, -(2**32), 2**61, -(2**63))
        return v.op("add", inside, rng.choice(far))

    def _span(self, value: Instr) -> tuple[int, int] | None:
        """The least and the most of an integer in this launch, if plain. It owes nothing to the compiler's analysis."""
        if not value.type.is_integer:
            return None
        span = self._unwrapped_span(value)
        held = self._v.dialect.held_as(value.type)
        return span if span and held.min <= span[0] <= span[1] <= held.max else None

    def _unwrapped_span(self, value: Instr) -> tuple[int, int] | None:
        op, grid, workgroup = value.op, self._launch.grid, self._launch.workgroup
        if op == "const":
            return value.constant, value.constant
        if op == "extent":
            extent = self.shapes.get(value.ref, value.ref.shape)[value.attr]
            return extent, extent
        if op in ("global_id", "local_id", "group_id"):
            last, size = grid[value.attr] - 1, workgroup[value.attr]
            return 0, last if op == "global_id" else last // size if op == "group_id" else min(last, size - 1)
        if op == "cast":
            return self._span(value.args[0])
        if op not in ("add", "sub", "mul", "mod", "bit_and", "clamp", "for") or not (y := self._span(value.args[1])):
            return None
        if op in ("mod", "bit_and"):
            return (0, y[1] - (op == "mod")) if y[0] > 0 else None
        if op == "clamp":
            return (y[0], high[1]) if (high := self._span(value.args[2])) and y[1] <= high[0] else None
        if not (x := self._span(value.args[0])):
            return None
        if op == "for":
            return (x[0], y[1] - 1) if (value.step.constant or 0) > 0 else None
        corners = [a + b if op == "add" else a - b if op == "sub" else a * b for a in x for b in y]
        return min(corners), max(corners)
