"""A plan's steps as lines of Python. A replay is made of them, and so is a loop in any call, for speed."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from lanewise.backends.interface import HOST, View
from lanewise.backends.script import Script
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.kernels.specialization import Launched
from lanewise.runtime.plan import steady_loops, waits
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
    Scalar,
    Step,
    Swap,
    walk,
)

_WORDS: dict[int, Any] = {1: ctypes.c_uint8, 2: ctypes.c_uint16, 4: ctypes.c_uint32, 8: ctypes.c_uint64}


def can_replay(arguments: Arguments) -> bool:
    return arguments.caller is arguments and not arguments.has_copies and bool(arguments.library.quick_key)


class StepWriter:
    """`words` and `arrays` have the script's expression for each number's address or bits, and for its array."""

    def __init__(self, plan: Plan, arguments: Arguments, script: Script, launches: Iterable[Launched]) -> None:
        self.plan, self.arguments, self.script, self._launches = plan, arguments, script, iter(launches)
        self.words: dict[int, str] = {}
        self.arrays: dict[int, str] = {}
        script.names |= arguments.library.quick_names()

    def step(self, step: Step, stream: str) -> None:
        script, words = self.script, list(map(self._word, step.operands))
        match step:
            case Launch():
                next(self._launches).write(script, words, stream)
            case Compute(function, _, result):
                script.add(f"{self._scalar(result)} = {self.call(function, words)}")
            case Check(operands):
                script.add(self.call(waits.check, [script.bind(step), stream, *map(self._view, operands)]))
            case Fetch(operands, result):
                script.add(f"{self._scalar(result)} = {self._fetched(operands[0], stream)}")
            case HostCall():
                self._call_host(step)
            case Move(_, results):
                script.add(f"[{', '.join(map(self._scalar, results))}] = {', '.join(words)},")
            case Swap(operands):
                for table in (self.words, self.arrays):
                    a, b = (table[each.number] for each in operands)
                    script.add(f"{a}, {b} = {b}, {a}")
            case Branch(_, bodies):
                for header, body in zip((f"if {words[0]}", "else"), bodies, strict=True):
                    self._block(header, "pass", body, stream)
            case Repeat(_, bodies, counter):
                test = f"if not {words[1]}: break" if words[1:] else "pass"
                count = self._in_rounds(step, words[0], stream)
                self._block(f"for {self._scalar(counter)} in range({count})", test, bodies[0], stream)

    def _in_rounds(self, loop: Repeat, count: str, stream: str) -> str:
        """Let the device repeat most of a long, steady loop. This gives the number of turns that are left."""
        if not (turns := steady_loops.turns_in_a_round(loop)):
            return count
        script, (body,) = self.script, loop.bodies
        launches = list(itertools.islice(self._launches, sum(isinstance(step, Launch) for step in body)))
        self._launches = itertools.chain(launches, self._launches)
        repeats = [getattr(each.executable, "repeat", None) for each in launches]
        if not all(repeats):
            return count
        left, pending = script.let(count), iter(launches)
        with script.block(f"if {left} >= {turns * steady_loops.FEWEST_ROUNDS}"):
            made = script.let("[]")
            with script.block(f"for _ in range({turns})"):
                for step in body:
                    if isinstance(step, Launch):
                        next(pending).write_in_round(script, list(map(self._word, step.operands)), made)
                    else:
                        self.step(step, stream)
            script.add(f"if {self.call(repeats[0], [made, f'{left} // {turns}', stream])}: {left} %= {turns}")
        return left

    def _block(self, header: str, first: str, steps: Sequence[Step], stream: str) -> None:
        with self.script.block(header):
            self.script.add(first)
            for step in steps:
                self.step(step, stream)

    def _scalar(self, number: int) -> str:
        return self.words.setdefault(number, f"s{number}")

    def _fetched(self, region: Region, stream: str) -> str:
        dtype = region.type.dtype
        if self.arguments.device != HOST:
            return self.call(waits.fetch, [self._view(region), stream])
        bits = self.call(_WORDS[dtype.itemsize].from_address, [self._word(region)]) + ".value"
        return f"1 if {bits} else 0" if dtype.kind == "b" else bits

    def hold(self, number: int, array: str) -> None:
        self.arrays[number] = array
        self.words[number] = self.script.let(self.arguments.library.quick_address.format(array))

    def _call_host(self, step: HostCall) -> None:
        script, arguments = self.script, self.arguments
        operands = (self.arrays[x.number] if isinstance(x, Region) else self._word(x) for x in step.operands)
        given = self.call(step.function, operands)
        arrays = script.let(self.call(step.conform, [given, *map(script.bind, (arguments.library, arguments.device))]))
        for k, number in enumerate(step.results):
            self.hold(number, script.let(f"{arrays}[{k}]"))
        script.add(f"del {arrays}")

    def call(self, function: Any, operands: Iterable[str]) -> str:
        return f"{self.script.bind(function)}({', '.join(operands)})"

    def _word(self, operand: Operand) -> str:
        if isinstance(operand, Region) and operand.offset:
            return f"{self.words[operand.number]} + {self.script.bind(operand.offset)}"
        return self.words[operand.number] if isinstance(operand, Region | Scalar) else self.script.bind(operand)

    def _view(self, region: Region) -> str:
        return self.call(functools.partial(region.at, device=self.arguments.device), [self.words[region.number]])


def run_written(
    step: Control,
    launches: Sequence[Launched],
    plan: Plan,
    arguments: Arguments,
    values: dict[int, Any],
    arrays: dict[int, Any],
) -> None:
    """Carry out a loop or a branch on a call's `values` and `arrays`, and leave in those what it has changed."""
    writer, inner = StepWriter(plan, arguments, script := Script(), launches), list(walk([step]))
    used = [each.number for one in inner for each in one.operands if not isinstance(each, int)]
    set_ = [number for one in inner if isinstance(one, Move) for number in one.results]
    own = {number: array for number, (_, array) in arguments.arrays.items()} | arrays
    for number in dict.fromkeys(each for each in (*used, *set_) if each in values):
        value = values[number]
        writer.words[number] = script.let(script.bind(value.address if isinstance(value, View) else value))
        if number in own:
            writer.arrays[number] = script.let(script.bind(own[number]))
    writer.step(step, script.bind(arguments.stream))
    swapped = list(dict.fromkeys(each.number for one in inner if isinstance(one, Swap) for each in one.operands))
    changed = [number for number in dict.fromkeys(set_) if number in values]
    script.add(f"return [{', '.join(writer.words[number] for number in (*swapped, *changed))}]")
    words = script.function("")()
    by_address = {values[number].address: (values[number], arrays[number]) for number in swapped}
    for number, address in zip(swapped, words, strict=False):
        values[number], arrays[number] = by_address[address]
    values.update(zip(changed, words[len(swapped) :], strict=True))
