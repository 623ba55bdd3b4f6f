"""Carrying out a plan."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from typing import Any

from lanewise.backends.interface import HOST, Argument, Backend, Device, View
from lanewise.errors import ArgumentError
from lanewise.runtime import backends, staging
from lanewise.runtime.arrays.host import Converted
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.call.trees import map_leaves
from lanewise.runtime.kernels.specialization import Launched
from lanewise.runtime.plan.steps import Check, Compute, HostCall, Launch, Operand, Plan, Region, Result, Scalar
from lanewise.runtime.plan.streams import in_order

Known = dict[Any, Any]
"""What the functions of some `HostCall`s have given already in this call, and would give again."""


def run(
    plan: Plan, arguments: Arguments, backend: Backend, known: Known | None = None
) -> tuple[Any, list[Launched | None]]:
    """The call's result, and a record of each launch. `arguments` are on the backend's device."""
    for number in plan.written:
        arguments.require_writable(number)
    memory, launched = Memory(arguments), []
    memory.values |= plan.constants
    library, device, stream = arguments.library, arguments.device, arguments.stream
    written = (arguments.arrays[number] for number in plan.written)
    is_private = device == HOST and plan.has_user_atomics and all(kind.is_private(array) for kind, array in written)
    with in_order(arguments):
        for step, (fresh, spent) in zip(plan.steps, plan.lifetimes, strict=True):
            for number in fresh:
                dtype, shape, strides = plan.buffers[number]
                memory.hold(number, library.empty(shape, strides, dtype, device))
            match step:
                case Launch(specialization, operands, grid):
                    private = is_private and specialization.has_user_atomics
                    launched.append(specialization.run(memory.all(operands), grid, backend, device, stream, private))
                case Compute(function, operands, result):
                    memory.values[result] = function(*memory.all(operands))
                case Check(operands):
                    check(step, stream, *memory.all(operands))
                case HostCall():
                    _call(step, plan, memory, known)
            for number in spent:
                del memory.values[number], memory.arrays[number]
        for number in plan.returned - memory.values.keys():  # It has no elements, so no step has used it.
            dtype, shape, strides = plan.buffers[number]
            memory.hold(number, library.empty(shape, strides, dtype, device))
    return memory.deliver(plan.results, plan.written), launched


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
        return map_leaves(lambda each: self.exported(each.number) if isinstance(each, Result) else each, results)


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


def check(step: Check, stream: int, *views: Any) -> None:
    flags, *others = views
    if not _is_clear(step.name, flags, step.operands[0].type.nbytes, stream):
        step.fail(*others)


def _is_clear(name: str, flags: View, size: int, stream: int) -> bool:
    if flags.device == HOST:
        return not any(ctypes.string_at(flags.address, size))
    require_no_capture(name, flags.device, stream)
    host = ctypes.create_string_buffer(size)
    backends.owner_of(flags.device).download(ctypes.addressof(host), flags.address, size, flags.device, stream)
    return not any(host.raw)


def require_no_capture(name: str, device: Device, stream: int) -> None:
    if backends.owner_of(device).is_capturing(stream, device):
        raise ArgumentError(
            f"`{name}` waits for a result from the device, which a graph capture cannot.",
            "call it outside the capture.",
        )
