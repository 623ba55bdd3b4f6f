"""Carrying out a plan."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from lanewise.backends.interface import HOST, Argument, Backend
from lanewise.runtime import backends, staging
from lanewise.runtime.arrays.host import Converted
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.call.trees import map_leaves
from lanewise.runtime.kernels.specialization import Launched
from lanewise.runtime.plan import precompiling, waits
from lanewise.runtime.plan.steps import (
    Branch,
    Check,
    Compute,
    Control,
    Fetch,
    HostCall,
    Launch,
    Move,
    Operand,
    Plan,
    Region,
    Repeat,
    Result,
    Scalar,
    Step,
    Swap,
    walk,
)
from lanewise.runtime.plan.streams import in_order
from lanewise.runtime.plan.writing import can_replay, run_written

Known = dict[Any, Any]
"""What the functions of some `HostCall`s have given already in this call, and would give again."""


def run(
    plan: Plan, arguments: Arguments, backend: Backend, known: Known | None = None
) -> tuple[Any, list[Launched | None]]:
    """The call's result, and a record of each launch. `arguments` are on the backend's device."""
    for number in plan.written:
        arguments.require_writable(number)
    if precompiling.is_worth_it(plan, backend):
        precompiling.precompile([(plan, arguments, backend)])
    call = _Run(plan, arguments, backend)
    with in_order(arguments):
        for step, (fresh, spent) in zip(plan.steps, plan.lifetimes, strict=True):
            call.allocate(fresh)
            call.carry_out(step, known)
            for number in spent:
                del call.memory.values[number], call.memory.arrays[number]
        call.allocate(plan.returned - call.memory.values.keys())  # They have no elements, so no step has used them.
    return call.memory.deliver(plan.results, plan.written), call.launched


class _Run:
    def __init__(self, plan: Plan, arguments: Arguments, backend: Backend) -> None:
        self._plan, self._arguments, self._backend = plan, arguments, backend
        self.memory, self.launched = Memory(arguments), list[Launched | None]()
        self.memory.values |= plan.constants
        self._device, self._stream = arguments.device, arguments.stream
        self._is_private = (self._device == HOST and plan.has_user_atomics) and all(
            library.is_private(array) for library, array in map(arguments.arrays.__getitem__, plan.written)
        )

    def allocate(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            dtype, shape, strides = self._plan.buffers[number]
            self.memory.hold(number, self._arguments.library.empty(shape, strides, dtype, self._device))

    def carry_out(self, step: Step, known: Known | None) -> None:
        if isinstance(step, Launch):
            self.launched.append(self._launch(step))
        elif not isinstance(step, Control):
            self._interpret(step, known)
        else:
            inner = list(walk([step]))
            launches = [self._prepared(each) for each in inner if isinstance(each, Launch)]
            self.launched += launches
            ready = [each for each in launches if each is not None]
            if len(ready) == len(launches) and (can_replay(self._arguments) or HostCall not in map(type, inner)):
                run_written(step, ready, self._plan, self._arguments, self.memory.values, self.memory.arrays)
            else:
                self._interpret(step, None)

    def _launch(self, step: Launch) -> Launched | None:
        values = self.memory.all(step.operands)
        return step.specialization.run(values, step.grid, self._backend, self._device, self._stream, self._is_private)

    def _prepared(self, step: Launch) -> Launched | None:
        def value(operand: Operand) -> Argument:
            if isinstance(operand, int) or operand.number in self.memory.values:
                return self.memory.all([operand])[0]
            return precompiling.stand_in(operand, self._arguments)  # An earlier step of the loop will give it.

        values = list(map(value, step.operands))
        return step.specialization.prepare(values, step.grid, self._backend, self._device, self._is_private)

    def _interpret(self, step: Step, known: Known | None) -> None:
        memory, values = self.memory, self.memory.values
        given: list[Any] = [] if isinstance(step, Launch) else memory.all(step.operands)
        match step:
            case Launch():
                self._launch(step)
            case Compute(function, _, result):
                values[result] = function(*given)
            case Check():
                waits.check(step, self._stream, *given)
            case Fetch(_, result):
                values[result] = waits.fetch(given[0], self._stream)
            case HostCall():
                _call(step, self._plan, memory, known)
            case Move(_, results):
                values.update(zip(results, given, strict=True))
            case Swap(operands):
                a, b = (each.number for each in operands)
                for table in (values, memory.arrays):
                    table[a], table[b] = table[b], table[a]
            case Branch(_, bodies):
                for inner in bodies[not given[0]]:
                    self._interpret(inner, None)
            case Repeat(operands, bodies, counter):
                for values[counter] in range(given[0]):
                    if not all(memory.all(operands[1:])):
                        break
                    for inner in bodies[0]:
                        self._interpret(inner, None)


class Memory:
    """The arrays and scalars of one call, by number, and their way back to the caller."""

    def __init__(self, arguments: Arguments) -> None:
        self.arguments = arguments
        self.values: dict[int, Any] = dict(enumerate(arguments.values))
        self.arrays: dict[int, Any] = {}
        """The buffers, as their library made them."""
        self._is_staged = arguments.caller is not arguments

    def hold(self, number: int, array: Any) -> None:
        self.arrays[number], self.values[number] = array, self.arguments.library.view(array, "result")

    def all(self, operands: Iterable[Operand]) -> list[Argument]:
        found: list[Argument] = []
        for each in operands:
            if isinstance(each, Region):
                whole = self.values[each.number]
                found.append(each.at(whole.address, whole.device, whole.owner))
            else:
                found.append(self.values[each.number] if isinstance(each, Scalar) else each)
        return found

    def exported(self, number: int) -> Any:
        """A whole array, as the caller's kind. An input is the caller's own object."""
        caller = self.arguments.caller
        if number in caller.arrays:
            return caller.arrays[number][1]
        if not self._is_staged:
            return caller.library.finish(self.arrays[number])
        view = self.values[number]
        array = caller.library.empty(view.shape, view.strides, view.dtype, HOST)
        staging.download(view, caller.library.view(array, "result"), backends.owner_of(view.device))
        return caller.library.finish(array)

    def bring_home(self, number: int) -> None:
        """Let the caller's array show what has been written to an input."""
        caller, own = self.arguments.caller, self.arguments.caller.view(number)
        if self._is_staged:
            staging.download(self.values[number], own, backends.owner_of(self.arguments.device))
        if isinstance(own.owner, Converted):
            own.owner.write(own.owner.copy)
        library, array = caller.arrays[number]
        library.mark_written(array)

    def deliver(self, results: Any, written: Iterable[int]) -> Any:
        if self._is_staged:  # A call on host arrays raises its own errors, before it changes any.
            backends.owner_of(self.arguments.device).finish(0, self.arguments.device)
        for number in written:
            self.bring_home(number)
        return map_leaves(lambda each: self._delivered(each) if isinstance(each, Result) else each, results)

    def _delivered(self, result: Result) -> Any:
        array = self.exported(result.number)
        return array if result.finish is None else result.finish(array)


def _call(step: HostCall, plan: Plan, memory: Memory, known: Known | None) -> None:
    arguments, caller = memory.arguments, memory.arguments.caller
    if known and step.function in known:
        given = known[step.function]
    else:
        for number in {each.number for each in step.operands if isinstance(each, Region)}.intersection(plan.written):
            memory.bring_home(number)
        operands = (memory.exported(x.number) if isinstance(x, Region) else memory.all([x])[0] for x in step.operands)
        given = step.function(*operands)
        if known is not None:
            known[step.function] = given
    for number, array in zip(step.results, step.conform(given, caller.library, caller.device), strict=True):
        if caller is arguments:
            memory.hold(number, array)
        else:
            view, owner = caller.library.view(array, "result"), backends.owner_of(arguments.device)
            memory.arrays[number], memory.values[number] = None, *staging.upload_all([view], owner, arguments.device)
