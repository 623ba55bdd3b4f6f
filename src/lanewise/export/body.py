"""A plan's steps as native code."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from lanewise.backends.interface import HOST, Argument, View
from lanewise.errors import ArgumentError
from lanewise.export import arena, scalars
from lanewise.export.bits import Bits
from lanewise.export.code import Code, Value, Variable, Word
from lanewise.export.machine import MOST_READ_BYTES, Machine, Placed
from lanewise.export.ports import Ports, Role
from lanewise.export.statuses import NeedsPython, Status
from lanewise.runtime.plan.steps import (
    IS_ASSIGNED,
    RAISE,
    Branch,
    Check,
    Compute,
    Fetch,
    HostCall,
    Launch,
    Move,
    Operand,
    Plan,
    Region,
    Repeat,
    Scalar,
    Step,
    Swap,
    arrays_of,
    walk,
)

_APART = 1 << 48
_WORD = 1 << 64


class Interface(NamedTuple):
    """How a caller meets a plan. Its table has the address of each of `arrays`, and then of each result."""

    arrays: Mapping[int, int]
    """The size of each in bytes, by its number."""
    results: Sequence[Region]
    """Each is dense."""
    embedded: Mapping[int, bytes]
    """The arrays that the code holds."""
    is_private: bool = True
    """Whether no other process applies atomics to the arrays."""


class Body:
    """Making one compiles the kernels, and refuses a plan that calls Python."""

    def __init__(self, plan: Plan, interface: Interface, machine: Machine) -> None:
        self._plan, self._interface, self._machine = plan, interface, machine
        steps = list(walk(plan.steps))
        for name in (each.note.operations[0] for each in steps if isinstance(each, HostCall)):
            if name not in (RAISE, IS_ASSIGNED):
                raise NeedsPython(f"it calls `{name}`", "move that out of the function, or write it as a kernel.")
        self._launches = {id(each): self._compiled(each) for each in steps if isinstance(each, Launch)}
        self._constants = {number: machine.embed(data) for number, data in interface.embedded.items()}
        self._ports = {number: k for k, number in enumerate(interface.arrays)}
        self._swapped = sorted({number for each in steps if isinstance(each, Swap) for number in arrays_of(each)})
        for k, (number, _, kind) in enumerate(interface.results, len(interface.arrays)):
            is_whole = number in plan.buffers and plan.buffers[number].nbytes == kind.nbytes
            # Two results that changed places could not be copied back.
            if is_whole and not (number in self._swapped and self._ports.keys() & self._swapped):
                self._ports.setdefault(number, k)
        self._offsets, self.temporary_bytes = arena.lay_out(plan, self._ports, self._swapped)

    def _compiled(self, step: Launch) -> tuple[int, list[Argument]]:
        device, specialization = self._machine.device, step.specialization
        made_up = [x.at(_APART * (x.number + 1), device) if isinstance(x, Region) else 0 for x in step.operands]
        values, facts = specialization.describe(made_up, step.grid)
        is_private = device == HOST and specialization.has_user_atomics and self._interface.is_private
        return self._machine.add(specialization, facts._replace(private=is_private)), values

    def write(
        self, code: Code, table: Value, numbers: Mapping[int, Bits], stream: Value, workspace: Value | None = None
    ) -> None:
        """`numbers` has the call's scalars. A caller that keeps its arrays apart may lend `temporary_bytes`."""
        plan, interface, machine = self._plan, self._interface, self._machine
        self._code, self._scalars = code, defaultdict[int, tuple[Variable, Variable]](lambda: _pair(code))
        for number, bits in numbers.items():
            self._set(number, bits)
        ports = [(size, Role(k in plan.written)) for k, size in interface.arrays.items()]
        machine.enter(code, stream, self.temporary_bytes if workspace is None else 0)
        self._table = Ports(code, machine, table, [*ports, *((x.type.nbytes, Role.RESULT) for x in interface.results)])
        extra = self._table.check(may_overlap=not code.module.explains)
        own = self.temporary_bytes if workspace is None else 0
        memory = machine.allocate(own + extra)
        self._memory = memory if workspace is None else workspace
        self._table.copy_in(memory + own)
        self._moving: dict[int, Variable] = {}
        for number in self._swapped:
            variable = Variable(code)
            variable.value, self._moving[number] = self._address(number), variable
        self._run(plan.steps)
        # A result that has changed places is brought back last, since another may now lie in its place.
        results = list(enumerate(interface.results, len(interface.arrays)))
        for k, region in sorted(results, key=lambda each: self._ports.get(each[1].number) == each[0]):
            if region.type.nbytes and (self._ports.get(region.number) != k or region.number in self._moving):
                with code.if_((target := self._table[k]) != (source := self._start(region))):
                    machine.copy(target, source, region.type.nbytes)
        self._table.copy_out()
        code.begin("leave")
        machine.leave()

    def _address(self, number: int) -> Value:
        if number in self._moving:
            return self._moving[number].value
        if number in self._ports:
            return self._table[self._ports[number]]
        if number in self._constants:
            return self._machine.constant(self._constants[number])
        return self._memory + self._offsets[number]

    def _start(self, region: Region) -> Value:
        return self._address(region.number) + region.offset

    def _bits(self, operand: Operand) -> Bits:
        if isinstance(operand, int):
            return Bits.of(operand)
        low, high = self._scalars[operand.number]
        return Bits(low.value, high.value)

    def _number(self, operand: Operand) -> Value:
        """The bits of a scalar, or of an array's one element. Any true bool is 1."""
        if not isinstance(operand, Region):
            return self._bits(operand).low
        dtype = operand.type.dtype
        bits = self._code.get(self._machine.read(self._start(operand), dtype.itemsize), 0, dtype.itemsize)
        return bits != 0 if dtype.kind == "b" else bits

    def _set(self, number: int, bits: Bits) -> None:
        low, high = self._scalars[number]
        low.value, high.value = bits

    def _run(self, steps: Sequence[Step]) -> None:
        code = self._code
        for step in steps:
            match step:
                case Launch():
                    self._launch(step)
                case Compute(function, operands, result, meaning):
                    explain = functools.partial(_call, function)
                    self._set(result, scalars.compute(code, meaning, list(map(self._bits, operands)), explain))
                case Fetch((region,), result):
                    self._set(result, Bits(self._number(region)))
                case Check():
                    self._check(step)
                case HostCall():
                    self._raise(step)
                case Move(operands, results):
                    for number, moved in zip(results, list(map(self._bits, operands)), strict=True):
                        self._set(number, moved)
                case Swap(regions):
                    a, b = (self._moving[each.number] for each in regions)
                    a.value, b.value = b.value, a.value
                case Branch(operands, bodies):
                    is_taken = self._bits(operands[0]).low != 0
                    for body, condition in zip(bodies, (is_taken, is_taken == 0), strict=True):
                        with code.if_(condition):
                            self._run(body)
                case Repeat((count, *flags), bodies, counter):
                    end = code.fresh("stopped")
                    with code.each(self._bits(count).low) as turn:
                        self._set(counter, Bits(turn))
                        for flag in flags:
                            code.go_unless(self._bits(flag).low, end)
                        self._run(bodies[0])
                    code.begin(end)

    def _launch(self, step: Launch) -> None:
        number, values = self._launches[id(step)]
        arguments: list[Placed | Value] = []
        for operand, value in zip(step.operands, values, strict=False):
            if isinstance(operand, Region) and isinstance(value, View):
                arguments.append(Placed(self._start(operand), value.shape, value.strides))
            else:
                arguments.append(self._bits(operand).low)
        for k, bits in step.specialization.complex_scalars:
            arguments[k], imag = self._bits(step.operands[k]).parts(bits)
            arguments.append(imag)
        self._machine.launch(number, arguments, step.grid)

    def _check(self, step: Check) -> None:
        code, (flags, *others), size = self._code, step.operands, step.operands[0].type.nbytes

        def explain(addresses: Sequence[int]) -> None:
            if self._machine.device == HOST:
                step.fail(*(x.at(address, HOST) for x, address in zip(others, addresses, strict=True)))
            raise ArgumentError(
                f"`{step.name}` refused its arguments.", "call it on the same arrays by itself for more."
            )

        with code.each(size, MOST_READ_BYTES) as first:
            count = code.least(size - first, MOST_READ_BYTES)
            host = self._machine.read(self._start(flags) + first, count)
            with code.each(count) as k:
                addresses = [self._address(x.number) for x in others]
                code.fail_if(code.get(host, k, 1), Status.INVALID_ARGUMENT, explain, addresses)

    def _raise(self, step: HostCall) -> None:
        """The error can be made again if its arguments are numbers."""
        are_numbers = all(isinstance(x, Scalar | int) for x in step.operands)
        words: list[Word | int] = [word for x in step.operands if are_numbers for word in self._bits(x)]
        raises = 1 if step.note.operations[0] == RAISE else self._number(step.operands[-1]) == 0
        explain = functools.partial(_call, step.function) if are_numbers else None
        self._code.fail_if(raises, Status.RAISED, explain, words)


def _pair(code: Code) -> tuple[Variable, Variable]:
    return Variable(code), Variable(code)


def _call(function: Callable[..., object], words: Sequence[int]) -> None:
    function(*(low % _WORD + high % _WORD * _WORD for low, high in zip(words[::2], words[1::2], strict=True)))
