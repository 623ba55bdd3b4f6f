"""Putting a plan together, step by step."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from numpy.typing import NDArray

from lanewise.backends.interface import HOST, Backend, View
from lanewise.lang.captures import Captures
from lanewise.runtime import backends
from lanewise.runtime.arrays.own import OWN, placed
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.call.trees import flatten
from lanewise.runtime.plan.steps import ArrayType, Control, Plan, Region, Result, Step

_FIRST_ADDRESS, _GAP = 1 << 60, 256


class Source(NamedTuple):
    """An array that a function reaches by itself, and not through its arguments."""

    name: str
    fetch: Callable[[], Any]


class Assumption(NamedTuple):
    """What a trace has taken from the values of some of the call's scalars. Other values need another trace."""

    positions: tuple[int, ...]
    holds: Callable[..., bool]
    """For the bits of those scalars."""


class Planned(NamedTuple):
    """A plan, and what must hold for it to serve another call."""

    plan: Plan
    captures: Sequence[Captures] = ()
    sources: Sequence[Source] = ()
    """The arrays that follow the call's own and its `out`."""
    is_reusable: bool = True
    watched: Sequence[int] = ()
    """The inputs whose overlaps matter, besides those that the plan writes."""
    tells_arrays_apart: bool = False
    """Whether it matters that two arguments are one object."""
    assumptions: Sequence[Assumption] = ()


class PlanBuilder:
    """`arguments` are on the backend's device. Only their types, alignments and overlaps may shape the plan."""

    def __init__(self, arguments: Arguments, backend: Backend) -> None:
        self.arguments, self.backend = arguments, backend
        self.traits = backends.traits_of(backend, arguments.device)
        self.steps: list[Step] = []
        self.buffers: dict[int, ArrayType] = {}
        self.captures: dict[int, Captures] = {}
        self.new_number = itertools.count(len(arguments.values)).__next__
        self._constants: dict[int, View] = {}
        self._addresses = {k: each.address for k, each in enumerate(arguments.values) if isinstance(each, View)}
        self._free_address = _FIRST_ADDRESS
        self._renamed: dict[int, int] = {}

    def declare(self, number: int, kind: ArrayType) -> None:
        """A new array, unless this number has one."""
        if number not in self._addresses:
            self.buffers[number], self._addresses[number] = kind, self._free_address
            self._free_address += (kind.nbytes // _GAP + 2) * _GAP

    def constant(self, host: NDArray[Any]) -> int:
        number, device = self.new_number(), self.arguments.device
        view = self._constants[number] = OWN.view(placed(host, device), "constant")
        self._addresses[number] = view.address
        if device != HOST:  # Calls on any stream will read it.
            view.owner.mark_exported()
            backends.owner_of(device).finish(0, device)
        return number

    def address_of(self, number: int) -> int:
        """Good for telling alignments and overlaps. A buffer's is made up."""
        return self._addresses[number]

    def rename(self, old: int, new: int) -> None:
        """Let the steps that fill one buffer fill another array of the same size, which no step uses meanwhile."""
        self._renamed[old] = new
        del self.buffers[old]

    def resolved(self, number: int) -> int:
        while number in self._renamed:
            number = self._renamed[number]
        return number

    @contextmanager
    def nested(self) -> Iterator[list[Step]]:
        """The steps that are added meanwhile go to a list of their own."""
        outer, self.steps = self.steps, []
        try:
            yield self.steps
        finally:
            self.steps = outer

    def _finished(self, step: Step) -> Step:
        operands = [x._replace(number=self.resolved(x.number)) if isinstance(x, Region) else x for x in step.operands]
        if isinstance(step, Control):
            step = step._replace(bodies=[list(map(self._finished, body)) for body in step.bodies])
        return step._replace(operands=operands)  # type: ignore[arg-type]

    def finish(self, results: Any, written: Iterable[int]) -> Plan:
        steps = list(map(self._finished, self.steps))
        returned = frozenset(each.number for each in flatten(results, Result).values())
        return Plan(
            types_of(self.arguments), self._constants, self.buffers, steps, results, sorted({*written}), returned
        )


def type_of(view: View) -> ArrayType:
    return ArrayType(view.dtype, view.shape, view.strides)


def types_of(arguments: Arguments) -> tuple[ArrayType | None, ...]:
    return tuple([type_of(each) if isinstance(each, View) else None for each in arguments.values])
