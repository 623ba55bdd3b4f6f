"""From a recipe to a case with tiles: the steps, variables and control flow."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from random import Random
from typing import NamedTuple

from lanewise.ir import Instr, walk
from lanewise.ir.types import i32, index
from lanewise.testing.fuzz.cases import NOTHING, Case, Recipe
from lanewise.testing.fuzz.dialects import WHOLE, Dialect
from lanewise.testing.fuzz.tiles import plans
from lanewise.testing.fuzz.tiles.draft import Draft, Tile
from lanewise.testing.fuzz.tiles.memory import Memory
from lanewise.testing.fuzz.tiles.plans import Range
from lanewise.testing.fuzz.tiles.values import Values

_MAX_DEPTH = 3
_SHOWN = ("if", "for", "loop", "break", "continue", "tile_sum", "tile_min", "tile_max", "tile_transpose", "tile_dot")


class _Context(NamedTuple):
    depth: int = 0
    trips: int = 1
    """The most times that a step here runs."""
    in_loop: bool = False


def build(recipe: Recipe, dialect: Dialect = WHOLE) -> Case:
    """The same recipe and dialect always give the same case."""
    rng = Random(recipe.launch)
    plan = plans.draw(rng, dialect)
    large, draft = rng.random() < 0.15 and not dialect.is_narrow, Draft(plan, rng)
    writer = _Writer(draft, rng)
    with writer.scope(rng):
        writer.steps(recipe.steps, _Context())
    program = draft.b.finish()
    features = {*draft.features, f"{plan.math} math", f"workgroup of {plan.size}"}
    features |= {instr.op for instr in walk(program.body) if instr.op in _SHOWN}
    x, y, z = (count * size for count, size in zip(plan.groups, plan.workgroup, strict=True))
    return Case(program, tuple(draft.arguments), (x, y, z), large, False, plan.strays, frozenset(features))


class _Writer:
    def __init__(self, draft: Draft, rng: Random) -> None:
        self._d, self._b, self._plan, self._memory = draft, draft.b, draft.plan, Memory(draft)
        self._v = v = Values(draft, self._memory)
        self._plain: dict[str, Callable[[Random], object]] = {
            "product": self._product,
            "accumulate": self._accumulate,
            "burst": self._burst,
            "combine": lambda rng: v.combine(rng, v.any(rng), may_widen=True),
            "cast": lambda rng: v.convert(v.any(rng), rng.choice(self._plan.others), Range.ANY),
            "reduce": lambda rng: v.reduce(rng, v.any(rng)),
            "transpose": lambda rng: v.transpose(v.any(rng)),
            "operand": self._operand,
            "assign": self._assign,
            "swap": self._swap,
            "output": lambda rng: self._memory.output(rng, v.any(rng)),
            "scratch": self._scratch,
            "scalar": self._scalar,
        }
        weights = {
            "product": 8,
            "accumulate": 10,
            "combine": 8,
            "cast": 3,
            "reduce": 4,
            "transpose": 2,
            "operand": 3,
            "assign": 6,
            "swap": 3,
            "output": 3,
            "scratch": 5,
            "scalar": 12 * self._plan.has_scalars,
            "burst": 5,
            "long": 1.5,
            "loop": 20,
            "bare loop": 8,
            "persistent": 3,
            "if": 6,
            "jump": 5,
        }
        self._weights = {kind: weight * rng.choice((0.2, 1, 1, 2)) for kind, weight in weights.items()}

    @contextmanager
    def scope(self, rng: Random, *counters: Instr) -> Iterator[None]:
        """At its end, the variables and most tiles that nothing used are stored."""
        d, rng = self._d, Random(rng.getrandbits(32))
        tiles, variables, known = len(d.tiles), len(d.variables), len(d.counters)
        d.counters += counters
        yield
        for variable in d.variables[variables:]:
            self._v.read(variable)
        for tile in [each for each in d.tiles[tiles:] if each.instr not in d.used and rng.random() < 0.95]:
            is_narrowed = tile.dtype.is_float and rng.random() < 0.35
            self._memory.output(rng, self._v.convert(tile, self._plan.factors[0], Range.ANY) if is_narrowed else tile)
        del d.tiles[tiles:], d.variables[variables:], d.counters[known:]

    def steps(self, seeds: Sequence[bytes], context: _Context) -> None:
        """A step that opens a block takes the next few steps as its body."""
        pending = deque(seeds)
        while pending:
            if (seed := pending.popleft()) == NOTHING:
                continue
            rng = Random(seed)
            (kind,) = rng.choices(list(self._weights), list(self._weights.values()))
            if kind in self._plain:
                self._plain[kind](rng)
            elif kind == "long" and context.trips == 1:
                self._v.scramble(self._v.any(rng))
            elif kind == "jump" and context.in_loop:
                self._jump(rng)
            elif context.depth == _MAX_DEPTH:
                self._accumulate(rng)
            elif kind == "bare loop":
                self._bare_loop(rng, context)
            else:
                body = [pending.popleft() for _ in range(min(rng.choice((0, 1, 2, 3, 4, 6)), len(pending)))]
                nest = self._if if kind == "if" else self._persistent if kind == "persistent" else self._loop
                nest(rng, body, context._replace(depth=context.depth + 1))

    # Tiles and variables.

    def _product(self, rng: Random) -> None:
        dtype, shape, holds = self._v.sum_kind(rng)
        addend = self._v.obtain(rng, dtype, shape, holds) if rng.random() < 0.5 else None
        self._v.product(rng, dtype, shape, addend, plain=rng.random() < 0.3)

    def _burst(self, rng: Random) -> None:
        """Products that can all be running at once."""
        for _ in range(rng.randint(2, 3)):
            if self._sums() and rng.random() < 0.5:
                self._accumulate(rng, plain=True)
            else:
                self._v.product(rng, *self._v.sum_kind(rng)[:2], None, plain=True)

    def _operand(self, rng: Random) -> None:
        """A tile that later products may share."""
        dtype, (rows, columns, depth) = rng.choice(self._plan.factors), self._plan.sides
        self._v.obtain(rng, dtype, rng.choice(((rows, depth), (depth, columns))), self._plan.needs(dtype), plain=True)

    def _declare(self, tile: Tile, holds: Range) -> Tile:
        self._d.variables.append(variable := Tile(self._b.var(self._d.use(tile)), holds))
        return variable

    def _new_sum(self, rng: Random) -> Tile:
        dtype, shape, holds = self._v.sum_kind(rng)
        start = self._v.zeros(dtype, shape) if rng.random() < 0.7 else self._v.obtain(rng, dtype, shape, holds)
        return self._declare(start, holds)

    def _sums(self) -> list[Tile]:
        rows, *others = self._plan.sides
        fitting = (each for each in self._d.variables if each.shape in [(rows, side) for side in others])
        return [each for each in fitting if each.holds > Range.SMALL and self._v.factors_for(each.dtype)]

    def _set(self, variable: Tile, tile: Tile) -> None:
        self._b.set(variable.instr, self._d.use(self._v.convert(tile, variable.dtype, variable.holds)))

    def _accumulate(self, rng: Random, plain: bool = False) -> None:
        total = rng.choice(self._sums() or [self._new_sum(rng)])
        old = self._v.read(total)
        if not plain and rng.random() < 0.15:
            old = self._v.combine(rng, old)
        self._set(total, self._v.product(rng, total.dtype, total.shape, old, plain or rng.random() < 0.3))

    def _carry(self, rng: Random) -> None:
        """A variable for the block that follows."""
        tile = self._v.any(rng)
        self._declare(tile, rng.choice((tile.holds, Range.ANY)))

    def _assign(self, rng: Random) -> None:
        if not self._d.variables:
            self._carry(rng)
        variable = rng.choice(self._d.variables)
        if rng.random() < 0.5:
            self._set(variable, self._v.obtain(rng, variable.dtype, variable.shape, variable.holds))
        else:
            self._set(variable, self._v.combine(rng, self._v.read(variable)))

    def _swap(self, rng: Random) -> None:
        if not self._d.variables:
            self._carry(rng)
        first = rng.choice(self._d.variables)
        alike = [each for each in self._d.variables if each.shape == first.shape and each is not first]
        second = rng.choice(alike or [self._declare(self._v.pattern(rng, first.dtype, first.shape), first.holds)])
        self._d.features.add("swap")
        old = self._v.read(first)
        self._set(first, self._v.read(second))
        self._set(second, old)

    def _scratch(self, rng: Random) -> None:
        scratch, shape = self._memory.scratch(rng), self._v.matrix_shape(rng)
        for action in rng.choice(("w", "wr", "wr", "rw", "rwr", "wwr", "r")):
            if action == "w":
                self._memory.write(rng, scratch, self._v.convert(self._v.any(rng), scratch.dtype, scratch.holds))
            else:
                self._memory.read_back(rng, scratch, shape)
            if self._plan.has_scalars and rng.random() < 0.5:
                self._memory.touch(rng, scratch)

    def _scalar(self, rng: Random) -> None:
        d = self._d
        b = self._b
        way = rng.choice(("touch", "touch", "hand over", "group_sum", "subgroup_sum", "barrier"))
        if way == "touch":
            self._memory.touch(rng, scratch := self._memory.scratch(rng))
            self._memory.read_back(rng, scratch, self._plan.sides[:2])
        elif way == "hand over":
            self._memory.hand_over(rng, self._memory.scratch(rng))
        elif way == "barrier":
            b.barrier()
        else:
            own = d.op("bit_xor", self._memory.invocation(), d.below(rng, 2000))
            total = b.op(way, b.cast(d.op("mod", own, 7), i32))
            self._memory.scalar_output(rng, total)
            if way == "group_sum":
                d.features.add("index from a collective")
                d.counters.append(d.op("add", d.counters[-1], b.cast(total, index)))

    # Control flow.

    def _jump(self, rng: Random) -> None:
        with self._b.if_(self._d.op("eq", self._d.below(rng, rng.choice((2, 3, 11))), 1)):
            with self.scope(rng):
                if rng.random() < 0.3:
                    rng.choice((self._assign, self._accumulate))(rng)
            rng.choice((self._b.break_, self._b.continue_))()

    def _if(self, rng: Random, body: list[bytes], context: _Context) -> None:
        cut = rng.choice((len(body), rng.randint(0, len(body))))
        if not self._d.variables:
            self._new_sum(rng)
        with self._b.if_(self._d.condition(rng)), self.scope(rng):
            if rng.random() < 0.5:
                self._accumulate(Random(rng.getrandbits(32)))
            self.steps(body[:cut], context)
        with self._b.else_(), self.scope(rng):
            self.steps(body[cut:], context)

    def _loop(self, rng: Random, body: list[bytes], context: _Context) -> None:
        d = self._d
        most = max(min(self._plan.most_trips // context.trips, rng.choice((2, 3, 4, 10, 12, 19))), 1)
        for _ in range(rng.choice((0, 1, 1, 2)) if self._sums() else rng.choice((1, 1, 2))):
            self._new_sum(rng)
        if body and rng.random() < 0.5:
            self._carry(rng)
        if rng.random() < 0.25:
            self._operand(rng)
        own = [Random(rng.getrandbits(32)) for _ in range(rng.choice((0, 1, 1, 2) if body else (1, 1, 1, 2, 3)))]
        cut, plain = rng.randint(0, len(body)), rng.random() < 0.6
        d.features.update(["nested loops"] * context.in_loop)
        context = context._replace(trips=context.trips * most, in_loop=True)
        with self._repeating(rng, most) as trip, self.scope(rng, d.op("add", trip, d.counters[-1])):
            self.steps(body[:cut], context)
            for each in own:
                self._accumulate(each, plain)
            self.steps(body[cut:], context)

    def _bare_loop(self, rng: Random, context: _Context) -> None:
        """It only adds up products of loads, so one trip's may overlap the next's."""
        d, count = self._d, rng.choice((1, 1, 2))
        for _ in range(count):
            self._new_sum(rng)
        most = max(min(2 * self._plan.most_trips // context.trips, rng.choice((3, 10, 19))), 1)
        with self._b.for_(d.const(0), self._trips(rng, most)) as k, self.scope(rng, d.op("add", k, d.counters[-1])):
            for _ in range(count):
                self._accumulate(rng, plain=True)

    def _trips(self, rng: Random, most: int) -> Instr:
        d = self._d
        d.features.update(["more than 8 trips"] * (most > 8))
        fewer = d.op("sub", most, d.below(rng, min(most, 3)))
        return rng.choice((d.const(most), fewer, fewer, d.below(rng, most + 1), d.op("mul", d.below(rng, 2), most)))

    @contextmanager
    def _repeating(self, rng: Random, most: int) -> Iterator[Instr]:
        """A loop of up to `most` trips. It gives the number of the trip, or another that changes with it."""
        d, b, way = self._d, self._b, rng.choice(("up", "up", "up", "in steps", "down", "loop"))
        trips = self._trips(rng, most)
        if way == "loop":
            count = b.var(d.const(0))
            with b.loop():
                trip = b.get(count)
                with b.if_(d.op("ge", trip, trips)):
                    b.break_()
                b.set(count, d.op("add", trip, 1))
                yield trip
        elif way == "in steps":
            with b.for_(d.const(0), d.op("mul", trips, 64), d.const(64)) as k:
                yield d.op("floor_div", k, 64)
        else:
            with b.for_(trips, d.const(0), d.const(-1)) if way == "down" else b.for_(d.const(0), trips) as k:
                yield k

    def _persistent(self, rng: Random, body: list[bytes], context: _Context) -> None:
        """The workgroups share out some jobs, each of which is a sum of products."""
        d, groups = self._d, math.prod(self._plan.groups)
        most = max(min(self._plan.most_trips // context.trips // 3, rng.randint(2, 4)), 1)
        jobs = max(groups * most - rng.randint(0, groups), 1)
        d.features.add("persistent loop")
        context = context._replace(trips=context.trips * most, in_loop=True)
        with self._b.for_(d.group, d.const(jobs), d.group_count) as job, self.scope(rng, job):
            total = self._new_sum(rng)
            self._loop(rng, body, context)
            result = self._v.convert(self._v.read(total), rng.choice(self._plan.others), Range.ANY)
            self._memory.output(rng, result, job, jobs)
