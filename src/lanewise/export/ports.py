"""The arrays that a caller hands over.

A plan is made for arrays that are aligned and apart. One that is not aligned, and a result that lies on an input, is
replaced by a copy for the length of the call.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum

from lanewise.analysis.facts import ALIGNMENT
from lanewise.export import arena
from lanewise.export.code import Code, Value, Variable, whole
from lanewise.export.machine import Machine
from lanewise.export.statuses import Status


class Role(IntEnum):
    READ = 0
    UPDATED = 1
    RESULT = 2


def overlap(first: Value, size: Value, second: Value, its_size: Value) -> Value:
    return (first < second + its_size) & (second < first + size) & (size != 0) & (its_size != 0)


class Ports:
    """`given` is a table of their addresses. Loops go through it, since a model may have hundreds."""

    def __init__(self, code: Code, machine: Machine, given: Value, ports: Sequence[tuple[int, Role]]) -> None:
        """Each port has its size in bytes."""
        self._code, self._machine, self._given, self._count = code, machine, given, len(ports)
        self._sizes, self._roles = (code.table([port[k] for port in ports]) for k in range(2))
        self._used = code.room(len(ports))

    def __getitem__(self, k: int) -> Value:
        return self._code.get(self._used, k)

    def _port(self, k: Value) -> tuple[Value, Value, Value]:
        return self._code.get(self._given, k), self._code.get(self._sizes, k), self._code.get(self._roles, k)

    def check(self, may_overlap: bool) -> Value:
        """Write the checks of the caller's arrays, and give the bytes that their copies need."""
        code, total, is_copied = self._code, Variable(self._code), Variable(self._code)
        with code.each(self._count) as k:
            address, size, role = self._port(k)
            code.fail_if((address == 0) & (size != 0), Status.INVALID_ARGUMENT)
            is_copied.value = (address & ALIGNMENT - 1 != 0) & (size != 0)
            with code.if_((role != Role.READ) & may_overlap), code.each(self._count) as j:
                other, its_size, its_role = self._port(j)
                with code.if_((j != k) & overlap(address, size, other, its_size)):
                    code.fail_if((role == Role.RESULT) == (its_role == Role.RESULT), Status.OVERLAP)
                    is_copied.value |= role == Role.RESULT
            code.put(self._used, k, code.choose(is_copied.value, -1, address))
            total.value += is_copied.value * whole(size, arena.ALIGNMENT) * arena.ALIGNMENT
        return total.value

    def copy_in(self, memory: Value) -> None:
        code, free = self._code, Variable(self._code)
        free.value = memory
        with code.each(self._count) as k, code.if_(code.get(self._used, k) == -1):
            address, size, role = self._port(k)
            code.put(self._used, k, free.value)
            with code.if_(role != Role.RESULT):
                self._machine.copy(free.value, address, size)
            free.value += whole(size, arena.ALIGNMENT) * arena.ALIGNMENT

    def copy_out(self) -> None:
        code = self._code
        with code.each(self._count) as k:
            (address, size, role), used = self._port(k), code.get(self._used, k)
            with code.if_((role != Role.READ) & (used != address)):
                self._machine.copy(address, used, size)
