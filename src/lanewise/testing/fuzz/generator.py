"""From a recipe to a case: the steps, control flow, slots and collectives."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple

from lanewise.ir import SUBGROUP_SIZE, Instr, walk
from lanewise.ir.instructions import ATOMICS, GROUP_OPS, JUMPS, SUBGROUP_OPS
from lanewise.ir.nodes import may_be_outside
from lanewise.ir.types import bool_, i32, i64, index, u32, u64
from lanewise.testing.fuzz import data
from lanewise.testing.fuzz.cases import NOTHING, Case, Recipe
from lanewise.testing.fuzz.dialects import WHOLE, Dialect
from lanewise.testing.fuzz.memory import Memory
from lanewise.testing.fuzz.pressure import Accumulators
from lanewise.testing.fuzz.tallies import Tallies

_MAX_DEPTH = 4
_MAX_LOOP_DEPTH = 2
_STYLES = ("streaming", "branching", "cooperating")
# How often each style takes each kind of step.
_WEIGHTS = {
    "operate": (30, 28, 20),
    "convert": (7, 7, 4),
    "index": (4, 4, 3),
    "read": (8, 5, 3),
    "read_run": (4, 1, 1),
    "output": (10, 7, 5),
    "summary": (0, 1, 2),
    "tally": (3, 5, 3),
    "shared_tally": (0, 0, 2),
    "check": (0.5, 1.5, 1),
    "local": (0, 3, 2),
    "assign": (3, 9, 6),
    "if": (4, 10, 6),
    "for": (1, 6, 5),
    "loop": (0.5, 4, 2),
    "jump": (2, 12, 6),
    "shared": (0, 0, 7),
    "phase": (0, 0, 6),
    "collective": (0, 0, 10),
    "pressure": (0.5, 1, 2),
}
_FEATURES = {
    **{op: op for op in ("if", "for", "loop", "barrier", "bitcast", "check", "check_index", *JUMPS)},
    **dict.fromkeys(ATOMICS, "atomic"),
    **dict.fromkeys(SUBGROUP_OPS, "subgroup collective"),
    **dict.fromkeys(GROUP_OPS, "workgroup collective"),
    "load_or": "fill",
}


class _Context(NamedTuple):
    depth: int = 0
    loops: int = 0
    uniform: bool = True
    """The whole workgroup gets here together."""
    jumps: str | None = None
    """The conditions that may guard a break or continue: "any", "uniform" or none."""
    slots: tuple[tuple[Instr, bool], ...] = ()
    """Each with whether it must stay uniform."""
    pressed: bool = False
    """Accumulators are alive. A second set would only cost time."""


def build(recipe: Recipe, dialect: Dialect = WHOLE) -> Case:
    """The same recipe and dialect always give the same case."""
    rng = Random(recipe.launch)
    launch = data.launch(rng, dialect)
    writer = _Writer(launch, rng)
    with writer.v.scope():
        if launch.style == "reducing":
            writer.under_pressure(Random(rng.getrandbits(32)), recipe.steps[: rng.choice((0, 0, 1, 2))], _Context())
        else:
            writer.steps(recipe.steps, _Context())
    if launch.strays == "check":
        writer.memory.accesses.fail_check(rng)
    writer.memory.store_checksum()
    program = writer.b.finish()
    features = {_FEATURES[instr.op] for instr in walk(program.body) if instr.op in _FEATURES}
    features |= {"skip" for instr in walk(program.body) if instr.op != "load_or" and may_be_outside(instr)}
    features |= {*writer.v.features, launch.style, f"{launch.axes}-D grid"}
    if any(size % step for size, step in zip(launch.grid, launch.workgroup, strict=True)):
        features.add("partial workgroups")
    large, crowded = rng.random() < 0.2 and not dialect.is_narrow, rng.random() < 0.8
    return Case(
        program, tuple(writer.v.arguments), launch.grid, large, crowded, launch.strays is not None, frozenset(features)
    )


class _Writer:
    def __init__(self, launch: data.Launch, rng: Random) -> None:
        self.memory = memory = Memory(launch, rng.getrandbits(32))
        self.v, self.b, self._launch = memory.values, memory.values.b, launch
        self._has_subgroups = math.prod(launch.workgroup) % SUBGROUP_SIZE == 0
        style = _STYLES.index("cooperating" if launch.cooperates else launch.style)
        self._weights = [weights[style] * rng.choice((0.2, 1, 1, 2)) for weights in _WEIGHTS.values()]
        tallies = Tallies(memory)
        self._plain: dict[str, Callable[[Random], None]] = {
            "operate": self.v.operate,
            "convert": self.v.convert,
            "index": self.v.index_arithmetic,
            "read": memory.read,
            "read_run": memory.read_run,
            "output": memory.touch_output,
            "summary": memory.store_summary,
            "tally": tallies.touch,
            "shared_tally": tallies.touch_shared,
            "check": memory.accesses.check,
            "local": memory.touch_local,
            "shared": memory.touch_shared,
        }

    def steps(self, seeds: Sequence[bytes], context: _Context) -> None:
        """A step that opens a block takes the next few steps as its body."""
        pending = deque(seeds)
        while pending:
            if (seed := pending.popleft()) != NOTHING:
                self._step(Random(seed), pending, context)

    def _step(self, rng: Random, pending: deque[bytes], context: _Context) -> None:
        (kind,) = rng.choices(list(_WEIGHTS), self._weights)
        if not self._allows(kind, context):
            self.v.operate(rng)
        elif kind in self._plain:
            self._plain[kind](rng)
        elif kind == "assign":
            self._assign(rng, context)
        elif kind == "jump":
            self._jump(rng, context)
        elif kind == "collective":
            self._collective(rng)
        else:
            body = [pending.popleft() for _ in range(min(rng.randint(2, 9), len(pending)))]
            self._nest(rng, kind, body, context._replace(depth=context.depth + 1))

    def _allows(self, kind: str, context: _Context) -> bool:
        return not (
            (kind in ("if", "for", "loop", "phase", "pressure") and context.depth == _MAX_DEPTH)
            or (kind in ("for", "loop", "pressure") and context.loops == _MAX_LOOP_DEPTH)
            or (kind == "pressure" and context.pressed)
            or (kind in ("phase", "collective", "shared_tally") and not context.uniform)
            or (kind == "assign" and not context.slots)
            or (kind == "jump" and context.jumps is None)
        )

    def _nest(self, rng: Random, kind: str, body: list[bytes], context: _Context) -> None:
        if kind == "phase":
            with self.memory.phase(rng):
                self.steps(body, context._replace(jumps=None))  # A jump would skip the closing barrier.
            return
        if kind == "pressure":
            self.under_pressure(rng, body, context)
            return
        uniform = rng.random() < (0.6 if self._launch.cooperates else 0.25)
        inner = context._replace(uniform=context.uniform and uniform)
        steady = inner.uniform and rng.random() < 0.3
        dtype = rng.choice((*self._launch.computed * 2, *self._launch.storage, bool_))
        slot = self.b.var(self.v.pick(rng, dtype, steady))
        inner = inner._replace(slots=(*context.slots, (slot, steady)))
        if kind == "if":
            self._if(rng, body, inner, uniform)
        else:
            inner = inner._replace(loops=context.loops + 1, jumps="uniform" if inner.uniform else "any")
            (self._for if kind == "for" else self._loop)(rng, body, inner, uniform)
        self.v.offer(rng, self.b.get(slot), steady)

    def under_pressure(self, rng: Random, body: Sequence[bytes], context: _Context) -> None:
        """The shape of a reduction: a loop over accumulators, a collective, and a guarded store. Steps go between."""
        v, b, accumulators = self.v, self.b, Accumulators(self.memory, rng)
        context, cut = context._replace(pressed=True), rng.choice((0, 0, 1, len(body) // 2))
        with b.for_(b.const(0, index), v.op("add", v.below(rng, 4, uniform=True), 1)) as trip, v.scope():
            accumulators.accumulate(rng, trip)
            self.steps(body[:cut], context._replace(loops=context.loops + 1, jumps=None))
        result = accumulators.total()
        if self._launch.cooperates and context.uniform and rng.random() < 0.9:
            scope = "subgroup" if self._has_subgroups and rng.random() < 0.8 else "group"
            result = v.tamed(b.op(f"{scope}_{rng.choice(('sum', 'sum', 'sum', 'min', 'max', 'scan'))}", result))
        if rng.random() < (0.75 if self._launch.cooperates else 0.2):
            self.memory.store_summary(rng, result)
        else:
            with b.if_(accumulators.guard(rng)):
                self.memory.store_output(rng, result)
                v.observe(result)
        self.steps(body[cut:], context)
        accumulators.release()

    def _body(self, rng: Random, seeds: list[bytes], context: _Context, counter: Instr | None = None) -> None:
        """Steps that start from the innermost slot's value and end by changing it."""
        slot, steady = context.slots[-1]
        with self.v.scope():
            self.v.offer(rng, self.b.get(slot), steady)
            if counter is not None:
                self.v.offer(rng, counter, context.uniform)
            jump_at = rng.randint(0, len(seeds)) if context.jumps is not None and rng.random() < 0.4 else len(seeds)
            self.steps(seeds[:jump_at], context)
            if jump_at < len(seeds):
                self._jump(rng, context)
            self.steps(seeds[jump_at:], context)
            self._set(rng, slot, steady)

    def _if(self, rng: Random, body: list[bytes], context: _Context, uniform: bool) -> None:
        if context.jumps == "uniform" and not uniform:
            context = context._replace(jumps=None)
        cut = rng.choice((len(body), len(body) // 2))
        with self.b.if_(self.v.pick(rng, bool_, uniform)):
            self._body(rng, body[:cut], context)
        if cut < len(body):
            with self.b.else_():
                self._body(rng, body[cut:], context)

    def _for(self, rng: Random, body: list[bytes], context: _Context, uniform: bool) -> None:
        v, b, lot = self.v, self.b, rng.random()
        dtype = v.dialect.fit(rng.choice((index, index, index, i32, u32, i64, u64)))
        sign = rng.choice((1, 1, -1)) if dtype.is_signed else 1
        if lot < 0.35:
            stop = b.const(rng.randint(0, 5), dtype) if lot < 0.12 else v.below(rng, 6, dtype, uniform)
            start, step = b.const(0, dtype), b.const(1, dtype)
        elif lot < 0.5 and not uniform:
            stride = self._launch.grid[0]
            start, stop, step = b.global_id(), b.const(rng.randint(1, 4 * stride), index), b.const(stride, index)
        elif lot < 0.62:
            # Steps so long that any range ends soon, where a careless counter wraps.
            held = v.dialect.held_as(dtype)
            start, stop = v.pick(rng, dtype, uniform), b.const(held.max if sign > 0 else held.min, dtype)
            step = b.const(sign * (2 ** (held.bits - 2) + rng.randint(0, 3)), dtype)
        else:
            # If `stop` wraps, it lands behind `start`, and nothing runs.
            start, step = v.pick(rng, dtype, uniform), b.const(sign * rng.randint(1, 3), dtype)
            if rng.random() < 0.4:
                step = v.op("sub", v.below(rng, 5, dtype, uniform), 2 * dtype.is_signed)
            stop = v.tamed(v.op("add", start, v.op("mul", v.op("sign", step), v.below(rng, 8, dtype, uniform))))
        with b.for_(start, stop, step) as counter:
            self._body(rng, body, context, counter)

    def _loop(self, rng: Random, body: list[bytes], context: _Context, uniform: bool) -> None:
        v, b = self.v, self.b
        fuel = b.var(v.below(rng, rng.choice((4, 6)), i32, uniform), "fuel")
        with b.loop():
            left = b.get(fuel)
            with b.if_(v.op("le", left, 0)):
                b.break_()
            b.set(fuel, v.op("sub", left, 1))
            self._body(rng, body, context, left)

    def _jump(self, rng: Random, context: _Context) -> None:
        uniform = context.jumps == "uniform" or rng.random() < 0.15
        with self.b.if_(self.v.compare(rng, uniform)):
            if rng.random() < 0.4:
                self._assign(rng, context._replace(uniform=context.uniform and uniform))
            rng.choice((self.b.break_, self.b.continue_))()

    def _assign(self, rng: Random, context: _Context) -> None:
        slot, steady = context.slots[-1 - rng.randrange(_MAX_DEPTH) % len(context.slots)]
        if context.uniform or not steady:
            self._set(rng, slot, steady)
        self.v.observe(self.b.get(slot))

    def _set(self, rng: Random, slot: Instr, steady: bool) -> None:
        value = self.v.pick(rng, slot.type, steady)
        if not slot.type.is_narrow and rng.random() < 0.6:
            value = self.v.op(rng.choice(("add", "add", "sub", "mul", "maximum")), self.b.get(slot), value)
        self.b.set(slot, self.v.tamed(value))

    def _collective(self, rng: Random) -> None:
        name = rng.choice(sorted(SUBGROUP_OPS if self._has_subgroups and rng.random() < 0.75 else GROUP_OPS))
        dtype = rng.choice(self._launch.computed)
        if name in ("subgroup_any", "subgroup_all", "subgroup_ballot"):
            dtype = bool_
        elif name == "subgroup_shuffle" and rng.random() < 0.15:
            dtype = bool_
        elif name == "group_broadcast":
            dtype = rng.choice((dtype, *self._launch.storage))
        operands = [self.v.pick(rng, dtype)]
        if name == "subgroup_shuffle":
            if rng.random() < 0.5:
                operands.append(self.v.op(rng.choice(("add", "sub", "bit_xor")), self.b.lane_id(), rng.randint(1, 33)))
            else:
                operands.append(self.v.pick(rng, index, rng.random() < 0.3))
        self.v.offer(rng, self.b.op(name, *operands), name in GROUP_OPS and name != "group_scan")
