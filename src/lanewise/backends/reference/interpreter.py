"""Runs one batch of invocations through a program, in lockstep."""

from __future__ import annotations

import sys
from collections.abc import Mapping

import numpy as np

from lanewise.backends.faults import failed_check
from lanewise.backends.interface import Argument
from lanewise.backends.reference import subgroups
from lanewise.backends.reference.batches import Active, Batch
from lanewise.backends.reference.memory import Memory
from lanewise.backends.reference.plan import Plan
from lanewise.backends.reference.tiles import Tiles
from lanewise.errors import InternalError
from lanewise.ir import OPERATIONS, Block, Buffer, Instr, Parameter, numerics, walk
from lanewise.ir.evaluate import evaluate
from lanewise.ir.instructions import ATOMICS, CHECKS, POSITIONS, SUBGROUP_OPS, TILE_OPS, UPDATES
from lanewise.ir.nodes import index_count
from lanewise.ir.numerics import Values
from lanewise.ir.prints import printed

_SCALAR_OPS = frozenset(OPERATIONS) | {"cast", "bitcast"}
_GIVEN = frozenset({"const", "tile_get", "tile_index", "tile_yield"})
"""Their values are there before their block runs, or are taken after it."""


class Slot:
    """A variable. The latest value is kept as it came, and merged with the rest only when other lanes ask."""

    __slots__ = ("_merged", "_owner", "_size", "_values")

    def __init__(self, values: Values, active: Active, size: int) -> None:
        self._values, self._owner, self._size = values, active, size
        self._merged: Values | None = None

    def get(self, active: Active) -> Values:
        if active is not self._owner:
            self._values, self._owner = self._merge().take(active.lanes), active
        return self._values

    def set(self, values: Values, active: Active) -> None:
        if active is not self._owner:
            self._merge()
        self._values, self._owner = values, active

    def _merge(self) -> Values:
        if self._merged is None:
            self._merged = np.empty(self._size, self._values.dtype)
        self._merged[self._owner.lanes] = self._values
        return self._merged


class Interpreter:
    """Values are never changed in place, so they may share memory with each other."""

    def __init__(
        self, plan: Plan, arguments: Mapping[Buffer | Parameter, Argument], batch: Batch, memory: Memory
    ) -> None:
        self._plan = plan
        self._arguments = arguments
        self._batch = batch
        self._memory = memory
        self._values = {instr: (value, batch.whole) for instr, value in plan.constants.items()}
        """Each live value, with the lanes that computed it."""
        self._slots: dict[Instr, Slot] = {}
        self._tiles = Tiles(batch, memory)

    def run(self) -> None:
        self._block(self._plan.body, self._batch.launched, [])

    def _block(self, block: Block, active: Active, continued: list[Active]) -> Active | None:
        """Return the lanes that reach the block's end. Those that leave by `continue` join `continued`."""
        values, dead_after = self._values, self._plan.dead_after
        for instr in block:
            op = instr.op
            if op in _SCALAR_OPS:
                values[instr] = evaluate(instr, self._operands(instr, active)), active
            elif op in _GIVEN:
                continue
            elif op == "get":
                values[instr] = self._slots[instr.slot].get(active), active
            elif op == "set":
                self._slots[instr.slot].set(active.take(*values[instr.value]), active)
            elif op == "if":
                if (remaining := self._branch(instr, active, continued)) is None:
                    return None
                active = remaining
            elif op == "break":
                return None
            elif op == "continue":
                continued.append(active)
                return None
            elif (result := self._execute(instr, active)) is not None:
                values[instr] = result, active
            for dead in dead_after.get(instr, ()):
                (self._slots if dead.op == "var" else values).pop(dead, None)
        return active

    def _operands(self, instr: Instr, active: Active) -> list[Values]:
        return [active.take(*self._values[arg]) for arg in instr.args]

    def _execute(self, instr: Instr, active: Active) -> Values | None:
        op, operands, memory = instr.op, self._operands(instr, active), self._memory
        if op == "load":
            return memory.load(instr, active, operands, np.zeros(1, instr.type.carrier))
        if op == "load_or":
            return memory.load(instr, active, operands[:-1], operands[-1])
        if op == "tile_map":
            return self._map(instr, active)
        if op in TILE_OPS:
            return self._tiles.execute(instr, active, operands)
        if op in POSITIONS:
            return self._batch.position(op, instr.attr, active)
        if op == "extent":
            return np.array([memory.storage[instr.ref].shape[instr.attr]], np.int64)
        if op == "param":
            bits = self._arguments[instr.ref]
            assert isinstance(bits, int)
            return numerics.from_bits(bits, instr.type)
        if op in ATOMICS or op in UPDATES:
            split = index_count(instr)
            old = memory.atomic(instr, active, operands[:split], operands[split:])
            return old if instr.dtype else None
        if op in SUBGROUP_OPS:
            return subgroups.apply(op, [active.spread(operand) for operand in operands])
        if op == "store":
            memory.store(instr, active, operands[:-1], operands[-1])
        elif op == "var":
            self._slots[instr] = Slot(operands[0], active, self._batch.size)
        elif op == "loop":
            looping: Active | None = active
            while looping is not None:
                looping = self._iterate(instr, looping)
        elif op == "for":
            self._count(instr, active, *operands)
        elif op == "barrier":
            memory.barrier(instr, active)
        elif op in CHECKS:
            _check(instr, [active.spread(operand) for operand in operands])
        elif op == "print":
            sys.stdout.write("".join(printed(instr, [active.spread(operand) for operand in operands], active.count)))
        else:
            raise InternalError(f"The interpreter met `{op}`, which should have been refused or expanded.")
        return None

    def _map(self, instr: Instr, active: Active) -> Values:
        (block,) = instr.blocks

        def run(given: dict[Instr, Values]) -> Values:
            self._values.update((get, (values, active)) for get, values in given.items())
            self._block(block, active, [])
            return active.take(*self._values[block[-1].value])

        gets = (each for each in walk(block) if each.op in ("tile_get", "tile_index"))
        tiles = {get: self._operands(get, active)[0] if get.args else np.empty(0) for get in gets}
        return self._tiles.map(instr, active, tiles, run)

    def _branch(self, instr: Instr, active: Active, continued: list[Active]) -> Active | None:
        condition = active.take(*self._values[instr.condition])
        taken = active.where(condition)
        if taken is None or taken is active:
            return self._block(instr.blocks[taken is None], active, continued)
        after_then = self._block(instr.blocks[0], taken, continued)
        if after_then is taken and not instr.blocks[1]:
            return active
        other = active.where(~condition)
        assert other is not None
        return active.rejoin([after_then, self._block(instr.blocks[1], other, continued)])

    def _iterate(self, loop: Instr, active: Active) -> Active | None:
        """Run a loop's body once, and return the lanes that go round again."""
        continued: list[Active] = []
        finished = self._block(loop.blocks[0], active, continued)
        return active.rejoin([finished, *continued]) if continued else finished

    def _count(self, loop: Instr, entered: Active, start: Values, stop: Values, step: Values) -> None:
        trips, counter = _trip_counts(start, stop, step), start
        done = fewest = 0
        active = entered
        while True:
            if done >= fewest:  # Only now can a lane have run out.
                left = active.take(trips, entered)
                if (unfinished := active.where(left > done)) is None:
                    return
                counter, step = unfinished.take(counter, active), unfinished.take(step, active)
                active, fewest = unfinished, int(unfinished.take(left, active).min())
            self._values[loop] = counter, active
            if (looping := self._iterate(loop, active)) is None:
                return
            counter, step = looping.take(counter + step, active), looping.take(step, active)
            active, done = looping, done + 1


def _trip_counts(start: Values, stop: Values, step: Values) -> Values:
    """The lengths of Python's ranges. Distances are unsigned, which holds them all."""
    unsigned = f"u{start.itemsize}"
    rising = step > 0
    distance = np.where(rising, stop - start, start - stop).view(unsigned)
    runs = np.where(rising, start < stop, (step < 0) & (start > stop))
    return np.where(runs, (distance - 1) // np.abs(step).view(unsigned) + 1, 0)


def _check(instr: Instr, operands: list[Values]) -> None:
    holds = operands[0] if instr.op == "check" else (operands[0] >= 0) & (operands[0] < operands[1])
    if not holds.all():
        raise failed_check(instr, [int(operand[holds.argmin()]) for operand in operands])
