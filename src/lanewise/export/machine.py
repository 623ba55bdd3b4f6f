"""What the steps of a plan ask of the processor that runs its kernels."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from lanewise import cache
from lanewise.analysis.facts import Facts
from lanewise.backends import stored
from lanewise.backends.interface import Device
from lanewise.export.code import Code, Module, Value
from lanewise.export.statuses import NeedsPython, Status
from lanewise.ir import Program, walk
from lanewise.ir.prints import prints_of
from lanewise.runtime.kernels.specialization import Specialization
from lanewise.validate import Validated

MOST_READ_BYTES = 1024


class Placed(NamedTuple):
    """An array argument of a launch."""

    address: Value
    shape: Sequence[Value]
    strides: Sequence[Value]


def block_words(arguments: Sequence[Placed | Value], grid: Sequence[Value]) -> list[Value]:
    """An `ArgumentBlock`."""
    parts = ((x.address, *x.shape, *x.strides) if isinstance(x, Placed) else (x,) for x in arguments)
    return [*grid, *itertools.chain(*parts)]


def status_of(code: Code, program: Program, number: Value) -> Value:
    """For the instruction of this number, which failed."""
    status: Value = Status.OUT_OF_BOUNDS
    for k, instr in enumerate(walk(program.body), 1):
        if instr.op == "check":
            status = code.choose(number == k, Status.INVALID_ARGUMENT, status)
    return status


class Machine(ABC):
    """It serves one function: all its kernels are added, and then come `enter`, the steps, and `leave`."""

    device: Device

    def __init__(self, module: Module) -> None:
        self.module = module
        self.programs: list[Program] = []
        self._numbers: dict[str, int] = {}

    def add(self, specialization: Specialization, facts: Facts) -> int:
        """Compile a kernel, and give its number."""
        program = specialization.validated.program
        if prints_of(program):
            raise NeedsPython(f"the kernel `{program.name}` prints", "take out the `print`.")
        key = cache.key_of(facts, stored.content(program), [tuple(x.site[:2]) for x in walk(program.body)])
        if key not in self._numbers:
            self._compile(specialization.validated, facts)
            self._numbers[key] = len(self.programs)
            self.programs.append(program)
        return self._numbers[key]

    @property
    def identity(self) -> list[str]:
        """What identifies each of the kernels."""
        return list(self._numbers)

    @abstractmethod
    def _compile(self, program: Validated, facts: Facts) -> None: ...

    @abstractmethod
    def embed(self, contents: bytes) -> int:
        """Add a constant array, and give its number."""

    @abstractmethod
    def enter(self, code: Code, stream: Value, usual_bytes: int) -> None:
        """`usual_bytes` is how much memory most calls will ask for."""

    @abstractmethod
    def allocate(self, size: Value) -> Value:
        """The call's memory. It is asked for once, and before any launch, even if the size is 0."""

    @abstractmethod
    def constant(self, number: int) -> Value: ...

    @abstractmethod
    def launch(self, number: int, arguments: Sequence[Placed | Value], grid: Sequence[Value]) -> None:
        """As `Executable.launch`."""

    @abstractmethod
    def copy(self, target: Value, source: Value, size: Value) -> None: ...

    @abstractmethod
    def read(self, address: Value, size: Value) -> Value:
        """Where the host finds at most `MOST_READ_BYTES`, as the launches so far leave them."""

    @abstractmethod
    def leave(self) -> None:
        """Give back what the call has taken, however far it got."""
