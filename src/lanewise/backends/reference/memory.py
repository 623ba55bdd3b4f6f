"""Every memory access and barrier of a launch. A subclass can watch them all."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lanewise.backends.faults import out_of_bounds
from lanewise.backends.interface import Argument, Grid, View
from lanewise.backends.layout import dense_strides, reach
from lanewise.backends.reference import atomics
from lanewise.backends.reference.batches import Active, Batch
from lanewise.errors import BoundsError
from lanewise.ir import Buffer, Instr, Parameter, Program
from lanewise.ir.nodes import is_flat, may_be_outside
from lanewise.ir.numerics import Values, in_range
from lanewise.ir.types import bool_

_UNSET_BYTE = 0xA5  # Not zero, so that a kernel that reads what it never wrote fails here as it may on a GPU.


class Storage(NamedTuple):
    """An array, as a layout over a flat run of elements."""

    elements: Values
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    origins: Values
    """Where the element whose indices are all 0 is, for each lane of the batch."""


class Memory:
    shadow_bytes = 0
    """What a subclass keeps for each element of a shared array. Batches are sized to leave room for it."""

    def __init__(self, program: Program, arguments: Mapping[Buffer | Parameter, Argument], grid: Grid) -> None:
        self.program, self.grid = program, grid
        self.storage = {param: _argument(view) for param, view in arguments.items() if isinstance(view, View)}

    def begin(self, batch: Batch) -> None:
        """Give a new batch its shared and local arrays."""
        self.batch = batch
        for array in self.program.arrays:
            self.storage[array] = _allocate(array, batch)

    def locate(self, instr: Instr, active: Active, indices: Sequence[Values]) -> tuple[Active | None, Values]:
        """The lanes whose indices are in range, and their offsets into the storage's elements."""
        _, shape, strides, origins = self.storage[instr.ref]
        extents = (math.prod(shape),) if is_flat(instr) else shape
        tests = [in_range(index, np.array([extent], np.int64)) for index, extent in zip(indices, extents, strict=True)]
        inside = functools.reduce(np.logical_and, tests) if tests else np.ones(1, bool)
        offsets = active.take(origins, self.batch.whole)
        if (reached := active.where(inside)) is not active and not may_be_outside(instr):
            place = int(inside.argmin())
            raise self.outside(instr, int(active.lanes[place]), [int(active.spread(i)[place]) for i in indices])
        if reached is None:
            return None, offsets[:0]
        for index, stride in zip(_unravel(indices[0], shape) if is_flat(instr) else indices, strides, strict=True):
            offsets = offsets + (index if stride == 1 else index * stride)
        return reached, reached.take(offsets, active)

    def outside(self, instr: Instr, lane: int, indices: Sequence[int]) -> BoundsError:
        return BoundsError(out_of_bounds(instr, indices, self.storage[instr.ref].shape, self.grid))

    def load(self, instr: Instr, active: Active, indices: Sequence[Values], fill: Values) -> Values:
        reached, offsets = self.locate(instr, active, indices)
        loaded = self.storage[instr.ref].elements.take(offsets)
        if instr.ref.dtype is bool_:
            loaded = loaded.view(np.uint8) != 0  # Memory may hold any byte.
        return _with_fill(loaded, reached, fill, active)

    def store(self, instr: Instr, active: Active, indices: Sequence[Values], values: Values) -> None:
        reached, offsets = self.locate(instr, active, indices)
        if reached is not None:
            values = reached.take(values, active)
            self.storage[instr.ref].elements[offsets] = values[-1:] if len(offsets) == 1 else values

    def atomic(self, instr: Instr, active: Active, indices: Sequence[Values], operands: Sequence[Values]) -> Values:
        reached, offsets = self.locate(instr, active, indices)
        zero = np.zeros(1, instr.ref.dtype.carrier)
        if reached is None:
            return zero
        operands = [reached.spread(reached.take(operand, active)) for operand in operands]
        old = atomics.apply(instr, self.storage[instr.ref].elements, reached.spread(offsets), operands)
        return _with_fill(old, reached, zero, active)

    def barrier(self, instr: Instr, active: Active) -> None:
        """There is nothing to wait for: in lockstep, every earlier access has already happened."""

    def tile_barrier(self, active: Active) -> None:
        """The same, before and after a tile's load or store."""


def _with_fill(values: Values, reached: Active | None, fill: Values, active: Active) -> Values:
    if reached is None or reached is active:
        return fill if reached is None else values
    result = active.spread(fill).copy()
    result[reached.take(np.arange(active.count), active)] = values
    return result


def _unravel(flat: Values, shape: tuple[int, ...]) -> list[Values]:
    indices = []
    for extent in shape[:0:-1]:
        flat, index = np.divmod(flat, extent)
        indices.append(index)
    return [flat, *reversed(indices)] if shape else []


def _argument(view: View) -> Storage:
    """The elements run from the view's lowest address to its highest, in the caller's own memory."""
    low, high = reach(view.shape, view.strides)
    span = 0 if 0 in view.shape else high - low + 1
    lowest = view.address + low * view.dtype.itemsize
    elements = dataclasses.replace(view, address=lowest, shape=(span,), strides=(1,)).to_numpy()
    return Storage(elements, view.shape, view.strides, np.array([-low], np.int64))


def _allocate(array: Buffer, batch: Batch) -> Storage:
    copies = batch.size if array.space == "local" else batch.groups
    elements = np.zeros(copies * array.size, array.dtype.carrier)
    if not array.zeroed:
        elements.view(np.uint8).fill(_UNSET_BYTE)
    origins = np.arange(copies, dtype=np.int64) * array.size
    strides = dense_strides(array.shape)
    return Storage(elements, array.shape, strides, origins if copies == 1 else origins.repeat(batch.size // copies))
