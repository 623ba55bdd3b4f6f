"""A call as plain data: the arrays that it needs, and the steps that fill them.

Every array and scalar has a number. The call's own come first, as in its `Arguments`. A plan holds no address, so
it serves every call whose arrays have the same shapes, strides and overlaps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lanewise.backends.interface import Device, Grid, View
from lanewise.ir import DType
from lanewise.ir.fragment import Fragment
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
        """The region as a view, given the address of the whole array."""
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


class Meaning(NamedTuple):
    """What a `Compute` does, on Python's numbers and not on their bits. Native code is written from this."""

    function: Callable[..., Any]
    operation: str | None
    """The name of the table's operation, if it is one."""
    fragment: Fragment | None
    operands: Sequence[DType]
    result: DType


@dataclass(frozen=True, eq=False)
class Applied:
    """A call of one of Python's own functions, or one item of what that gives."""

    function: Callable[..., Any]
    arrange: Callable[[Sequence[Any]], Any]
    """From the run-time numbers to the positional and the keyword arguments."""
    item: int | None = None

    def __call__(self, *numbers: Any) -> Any:
        args, kwargs = self.arrange(numbers)
        result = self.function(*args, **kwargs)
        return result if self.item is None else result[self.item]


class Compute(NamedTuple):
    """A scalar that the host works out, from bits to bits."""

    function: Callable[..., int]
    operands: Sequence[Operand]
    result: int
    meaning: Meaning


class HostCall(NamedTuple):
    """A Python function of the caller's kind of arrays. Its operands are whole arrays, or the bits of scalars."""

    function: Callable[..., Any]
    conform: Callable[..., list[Any]]
    """From what the function gave, a library and a device, to an aligned array of each result's type."""
    operands: Sequence[Operand]
    results: Sequence[int]
    note: Note


RAISE, IS_ASSIGNED = "raise", "a test that a variable is assigned"
"""The names of the host calls that only raise: always, and if their last operand is false."""


class Check(NamedTuple):
    """Waits for its first operand, which is dense. Unless that is all zeros, `fail` raises, given views of the rest."""

    operands: Sequence[Region]
    fail: Callable[..., Any]
    name: str


class Fetch(NamedTuple):
    """Waits for its operand, which has one element, and gives the host the bits of that."""

    operands: Sequence[Region]
    result: int


class Move(NamedTuple):
    """Gives some scalars new values, all at once."""

    operands: Sequence[Operand]
    results: Sequence[int]


class Swap(NamedTuple):
    """Two whole buffers of one type exchange their memory, which spares a copy."""

    operands: Sequence[Region]


class Repeat(NamedTuple):
    """Runs its body as many times as its first operand says. With a second operand, it stops once that is 0."""

    operands: Sequence[Operand]
    bodies: Sequence[Sequence[Step]]
    counter: int


class Branch(NamedTuple):
    """Runs its first body if its operand is not 0, and otherwise the second."""

    operands: Sequence[Operand]
    bodies: Sequence[Sequence[Step]]


Control = Repeat | Branch
Step = Launch | Compute | HostCall | Check | Fetch | Move | Swap | Control


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Each step, and then those inside it."""
    for step in steps:
        yield step
        for body in step.bodies if isinstance(step, Control) else ():
            yield from walk(body)


def arrays_of(step: Step) -> Iterator[int]:
    """The numbers of those that it uses, at any depth."""
    return (each.number for inner in walk([step]) for each in inner.operands if isinstance(each, Region))


def pinned(steps: Sequence[Step]) -> set[int]:
    """The buffers that cannot share memory with others: a Python function may keep them, or they change places."""
    found: set[int] = set()
    for step in walk(steps):
        found.update(arrays_of(step) if isinstance(step, HostCall | Swap) else ())
        found.update(step.results if isinstance(step, HostCall) else ())
    return found


@dataclass(frozen=True)
class Result:
    """Where an array goes, in what a call returns."""

    number: int
    finish: Callable[[Any], Any] | None = None
    """What makes the returned value of that array, if it is not the array itself."""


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
        return any(isinstance(step, Launch) and step.specialization.has_user_atomics for step in walk(self.steps))

    @cached_property
    def lifetimes(self) -> list[tuple[list[int], list[int]]]:
        """For each step, the buffers to allocate before it and those to free after it."""
        first: dict[int, int] = {}
        last: dict[int, int] = {}
        for k, step in enumerate(self.steps):
            made = step.results if isinstance(step, HostCall) else ()
            made_inside = {n for inner in walk([step]) if isinstance(inner, HostCall) for n in inner.results} - {*made}
            for number in (*arrays_of(step), *made):
                if number in self.buffers and number not in made_inside:
                    first.setdefault(number, -1 if number in made else k)
                    last[number] = k
        events: list[tuple[list[int], list[int]]] = [([], []) for _ in self.steps]
        for number, k in first.items():
            if k >= 0:
                events[k][0].append(number)
            if number not in self.returned:
                events[last[number]][1].append(number)
        return events
