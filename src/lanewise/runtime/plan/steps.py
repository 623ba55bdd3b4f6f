"""A call as plain data: the arrays that it needs, and the steps that fill them.

Every array and scalar has a number. The call's own come first, as in its `Arguments`. A plan holds no address, so
it serves every call whose arrays have the same shapes, strides and overlaps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lanewise.backends.interface import Device, Grid, View
from lanewise.ir import DType
from lanewise.locks import cached_property
from lanewise.runtime.kernels.specialization import Specialization


class ArrayType(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Region(NamedTuple):
    """Some of an array's memory, which starts `offset` bytes after its first element."""

    number: int
    offset: int
    type: ArrayType

    def at(self, address: int, device: Device, owner: Any = None) -> View:
        """For the address of the whole array."""
        return View(address + self.offset, *self.type, device, True, owner)


class Scalar(NamedTuple):
    number: int


Operand = Region | Scalar | int
"""An `int` is the bits of a scalar that is known already."""


class Note(NamedTuple):
    """What `explain` says of a step."""

    schedule: str = ""
    operations: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    reasons: tuple[str, ...] = ()


class Launch(NamedTuple):
    specialization: Specialization
    operands: Sequence[Operand]
    grid: Grid
    note: Note = Note()


class Compute(NamedTuple):
    """A scalar that the host works out, from bits to bits."""

    function: Callable[..., int]
    operands: Sequence[Operand]
    result: int


class HostCall(NamedTuple):
    """A Python function of the caller's kind of arrays. Its operands are whole arrays, or the bits of scalars."""

    function: Callable[..., Any]
    conform: Callable[..., list[Any]]
    """From what the function gave, a library and a device, to an aligned array of each result's type."""
    operands: Sequence[Operand]
    results: Sequence[int]
    note: Note


class Check(NamedTuple):
    """Waits for its first operand, which is dense. Unless that is all zeros, `fail` raises, given views of the rest."""

    operands: Sequence[Region]
    fail: Callable[..., Any]
    name: str


Step = Launch | Compute | HostCall | Check


@dataclass(frozen=True)
class Result:
    """Where an array goes, in what a call returns."""

    number: int


@dataclass(frozen=True, eq=False)
class Plan:
    inputs: Sequence[ArrayType | None]
    """None for a scalar."""
    constants: Mapping[int, View]
    buffers: Mapping[int, ArrayType]
    """The new arrays, which are dense in some order of their axes."""
    steps: Sequence[Step]
    results: Any
    """A tree. Any leaf but a `Result` is returned as it is."""
    written: Sequence[int] = ()
    """The inputs that change."""
    returned: frozenset[int] = frozenset()
    """The numbers in `results`."""

    @cached_property
    def has_user_atomics(self) -> bool:
        return any(isinstance(step, Launch) and step.specialization.has_user_atomics for step in self.steps)

    @cached_property
    def lifetimes(self) -> list[tuple[list[int], list[int]]]:
        """For each step, the buffers to allocate before it and those to free after it."""
        first: dict[int, int] = {}
        last: dict[int, int] = {}
        for k, step in enumerate(self.steps):
            made = step.results if isinstance(step, HostCall) else ()
            for number in (*(each.number for each in step.operands if isinstance(each, Region)), *made):
                if number in self.buffers:
                    first.setdefault(number, -1 if number in made else k)
                    last[number] = k
        events: list[tuple[list[int], list[int]]] = [([], []) for _ in self.steps]
        for number, k in first.items():
            if k >= 0:
                events[k][0].append(number)
            if number not in self.returned:
                events[last[number]][1].append(number)
        return events
