"""Finds a `x[k] = f(x[k])` that surely races, by working out where a few neighbouring invocations make it.

Only positions, sizes and scalar arguments are followed. What depends on memory may not race, and is left alone.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from lanewise.analysis.control import ControlEffects
from lanewise.backends.interface import Argument, Grid, View
from lanewise.ir import OPERATIONS, SUBGROUP_SIZE, Block, Instr, Program, numerics, walk
from lanewise.ir.evaluate import evaluate
from lanewise.ir.instructions import JUMPS, POSITIONS, PURE
from lanewise.ir.nodes import index_count, is_flat, may_be_outside
from lanewise.ir.numerics import Values
from lanewise.validate.origins import load_updated_by

_MOST_STORES, _MOST_STEPS = 16, 256
"""A long search would slow every first call."""


class _Suspect(NamedTuple):
    store: Instr
    conditions: tuple[tuple[Instr, bool], ...]
    """The outcomes that lead to it. For a `for`, that is a first iteration."""


class Races:
    def __init__(self, program: Program) -> None:
        self._program = program
        updated = {
            array for array in (*program.params, *program.arrays) if getattr(array, "access", "") == "read_write"
        }
        stores = (instr for instr in walk(program.body) if instr.op == "store" and instr.ref in updated)
        candidates = (store for store in stores if store.ref.space != "local")
        self._stores = set(filter(load_updated_by, itertools.islice(candidates, _MOST_STORES)))
        self._known: set[Instr] = set()
        self._suspects: list[_Suspect] = []
        if self._stores:
            self._leaves = ControlEffects(program.body).leaves
            for instr in walk(program.body):
                if _can_follow(instr) and self._known.issuperset(instr.args):
                    self._known.add(instr)
            self._suspects = list(self._reached(program.body, ()))

    def _reached(self, block: Block, conditions: tuple[tuple[Instr, bool], ...]) -> Iterator[_Suspect]:
        for instr in block:
            is_known = self._known.issuperset(instr.args)
            if instr in self._stores and self._known.issuperset(instr.args[: index_count(instr)]):
                yield _Suspect(instr, conditions)
            elif instr.op == "if" and is_known:
                for arm, outcome in zip(instr.blocks, (True, False), strict=True):
                    yield from self._reached(arm, (*conditions, (instr.args[0], outcome)))
            elif instr.blocks and is_known:
                yield from self._reached(instr.blocks[0], (*conditions, (instr, True)) if instr.args else conditions)
            if instr.op in JUMPS or instr in self._leaves:
                return

    def search(self, given: Mapping[object, Argument], grid: Grid) -> tuple[Instr | None, bool]:
        """A store that races, if one is found, and whether no other scalar arguments would make it race."""
        is_settled = True
        for store, conditions in self._suspects:
            indices = store.args[: index_count(store)]
            axes = {where.attr for where in indices if where.op == "global_id"}
            if all(axis in axes or grid[axis] == 1 for axis in range(3)):
                continue
            sample = _Sample(self._program, given, grid)
            with np.errstate(all="ignore"):
                keys = [sample.value(where) for where in indices] + sample.groups * (store.ref.space == "shared")
                index_has_scalars = sample.has_read_scalars
                reach = [sample.holds(test) == outcome for test, outcome in conditions]
                if may_be_outside(store):
                    shape = (given.get(store.ref) or store.ref).shape  # type: ignore[union-attr]
                    extents = (math.prod(shape),) if is_flat(store) else shape
                    reach += [(key >= 0) & (key < extent) for key, extent in zip(keys, extents, strict=False)]
            if sample.steps > _MOST_STEPS:
                continue
            if _collide(keys, np.logical_and.reduce([sample.everyone, *reach])):
                return store, True
            if sample.has_read_scalars and not index_has_scalars and _collide(keys, sample.everyone):
                is_settled = False
        return None, is_settled


def _can_follow(instr: Instr) -> bool:
    row = OPERATIONS.get(instr.op)
    return instr.op == "for" or (instr.op in PURE and (row is None or (row.evaluate is not None and not row.inexact)))


def _collide(keys: list[Values], reached: Values) -> bool:
    places = [tuple(key[k] for key in keys) for k in np.flatnonzero(reached)]
    return len(set(places)) < len(places)


class _Sample:
    """The values in the first invocations, and in their neighbours along each axis and in the next workgroup."""

    def __init__(self, program: Program, given: Mapping[object, Argument], grid: Grid) -> None:
        self._given, self._grid, self._sizes = given, grid, program.workgroup_size
        near = (
            sorted({k for k in (0, 1, 2, size) if k < count}) for size, count in zip(self._sizes, grid, strict=True)
        )
        self._ids = np.array(list(itertools.product(*near)), np.int64).T
        self.everyone = np.ones(self._ids.shape[1], bool)
        self.groups = [ids // size for ids, size in zip(self._ids, self._sizes, strict=True)]
        self.has_read_scalars, self.steps = False, 0
        self._values: dict[Instr, Values] = {}

    def holds(self, test: Instr) -> Values:
        if test.op != "for":
            return self.value(test)
        start, stop, step = map(self.value, test.args)
        return np.asarray(((step > 0) & (start < stop)) | ((step < 0) & (start > stop)))

    def value(self, instr: Instr) -> Values:
        if instr not in self._values:
            self.steps += 1
            computed = self._compute(instr) if self.steps <= _MOST_STEPS else np.zeros(1, instr.type.carrier)
            self._values[instr] = np.broadcast_to(computed, self.everyone.shape).copy()
        return self._values[instr]

    def _compute(self, instr: Instr) -> Values:
        if instr.op in POSITIONS:
            return np.asarray(self._position(instr.op, instr.attr))
        if instr.op == "const":
            return numerics.from_bits(instr.attr, instr.type)
        if instr.op == "for":
            return self.value(instr.args[0])
        if instr.args:
            return evaluate(instr, [self.value(arg) for arg in instr.args])
        argument = self._given.get(instr.ref)
        if isinstance(argument, int):
            self.has_read_scalars = True
            return numerics.from_bits(argument, instr.type)
        return np.array([(argument if isinstance(argument, View) else instr.ref).shape[instr.attr]], np.int64)

    def _position(self, op: str, axis: int) -> Values | np.int64:
        x, y, z = local = [ids % size for ids, size in zip(self._ids, self._sizes, strict=True)]
        if op == "lane_id":
            return np.asarray((x + self._sizes[0] * (y + self._sizes[1] * z)) % SUBGROUP_SIZE)
        if op == "group_count":
            return np.int64(-(-self._grid[axis] // self._sizes[axis]))
        return np.asarray((local if op == "local_id" else self.groups if op == "group_id" else self._ids)[axis])
