"""The debug backend: the reference interpreter, with every memory access checked."""

from __future__ import annotations

from lanewise.analysis.facts import Facts
from lanewise.backends.debug.barriers import mark_promised
from lanewise.backends.debug.memory import CheckedMemory
from lanewise.backends.interface import Backend, Device
from lanewise.backends.reference import ReferenceBackend, ReferenceExecutable
from lanewise.validate import Validated


class DebugBackend(ReferenceBackend):
    name = "debug"

    def describe(self) -> list[str]:
        return ["the interpreter, checking bounds, races and unset memory"]

    def compile(self, program: Validated, facts: Facts, device: Device) -> ReferenceExecutable:
        return ReferenceExecutable(mark_promised(program.program), CheckedMemory)


def open() -> Backend:
    return DebugBackend()
