"""Runs tile instructions as they are, with no layout and no expansion.

A tile is a matrix. As a value it is an array of objects, in which each lane refers to its workgroup's matrix.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from lanewise.backends.reference import products
from lanewise.backends.reference.batches import Active, Batch
from lanewise.backends.reference.memory import Memory
from lanewise.ir import Instr, walk
from lanewise.ir.instructions import READERS
from lanewise.ir.nodes import row_limit
from lanewise.ir.numerics import Values
from lanewise.ir.tiles import TileType


class Tiles:
    def __init__(self, batch: Batch, memory: Memory) -> None:
        self._size, self._memory = batch.group_size, memory

    def execute(self, instr: Instr, active: Active, operands: Sequence[Values]) -> Values | None:
        """Any but a `tile_map`."""
        if instr.ref is not None:
            return self._access(instr, active, operands)
        stacks = [self._stack(each, active) for each in operands]
        if instr.op == "tile_dot":
            return self._value(products.product(instr, *stacks))
        if instr.op == "tile_transpose":
            return self._value(stacks[0].swapaxes(1, 2))
        return self._value(products.reduce_rows(instr.op, stacks[0]))

    def map(
        self, instr: Instr, active: Active, gets: dict[Instr, Values], run: Callable[[dict[Instr, Values]], Values]
    ) -> Values:
        """The invocations take the elements in rounds. `run` gets what each `tile_get` and `tile_index` gives."""
        tile, groups = instr.tile, active.count // self._size
        shape = groups, tile.rows, tile.columns
        sources = {
            get: np.broadcast_to(self._stack(gets[get], active) if get.args else _places(tile, get.attr), shape)
            for get in gets
        }
        sources = {get: source.reshape(groups, -1) for get, source in sources.items()}
        result = np.empty((groups, tile.size), tile.element.carrier)
        loads = any(each.op in READERS and each.ref.space != "local" for each in walk([instr]))
        if loads:
            self._memory.tile_barrier(active)
        for first in range(0, tile.size, self._size):
            taken = np.minimum(np.arange(first, first + self._size), tile.size - 1)
            values = run({get: source[:, taken].reshape(-1) for get, source in sources.items()})
            result[:, taken] = active.spread(values).reshape(groups, -1)
        if loads:
            self._memory.tile_barrier(active)
        return self._value(result.reshape(shape))

    def _stack(self, value: Values, active: Active) -> Values:
        return np.stack(list(active.spread(value)[:: self._size]))

    def _value(self, stack: Values) -> Values:
        return np.fromiter(stack, object, len(stack)).repeat(self._size)

    def _access(self, instr: Instr, active: Active, operands: Sequence[Values]) -> Values | None:
        """A workgroup's first invocation makes all its accesses."""
        corner, last = operands[: instr.ref.ndim], operands[-1]
        is_load, step, memory = instr.op == "tile_load", self._size, self._memory
        tile = (instr if is_load else instr.value).tile
        each = Active(active.lanes[::step].repeat(tile.size))
        shape = active.count // step, tile.rows, tile.columns
        indices = [active.spread(index)[::step, None, None] for index in corner]
        for axis in range(-len(tile.shape), 0):
            indices[axis] = indices[axis] + _places(tile, axis % len(tile.shape))
        if row_limit(instr):  # The other rows go outside the array.
            is_kept = _places(tile, 0) < active.spread(operands[-2])[::step, None, None]
            indices[-2] = np.where(is_kept, indices[-2], -1)
        indices = [np.broadcast_to(index, shape).reshape(-1) for index in indices]
        memory.tile_barrier(active)
        if is_load:
            loaded = memory.load(instr, each, indices, active.spread(last)[::step].repeat(tile.size))
        else:
            memory.store(instr, each, indices, self._stack(last, active).reshape(-1))
        memory.tile_barrier(active)
        return self._value(loaded.reshape(shape)) if is_load else None


def _places(tile: TileType, axis: int) -> Values:
    is_column = axis == len(tile.shape) - 1
    return np.arange(tile.columns, dtype=np.int64) if is_column else np.arange(tile.rows, dtype=np.int64)[:, None]
