"""A plan that has run, written out as straight-line Python that repeats it on other addresses and scalars."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from lanewise.analysis.facts import ALIGNMENT
from lanewise.backends.script import Script
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.call.dispatch import Body
from lanewise.runtime.call.trees import CONTAINERS, pairs, rebuilt
from lanewise.runtime.kernels.specialization import Launched
from lanewise.runtime.plan.run import check
from lanewise.runtime.plan.steps import Check, Compute, HostCall, Launch, Operand, Plan, Region, Result, Scalar, Step
from lanewise.runtime.plan.streams import writing_in_order

_TRIFLING_BYTES = 256 << 10
_TRIFLING_SHARE = 0.01
"""Of the bytes of a call's inputs."""
Lifetimes = Sequence[tuple[list[int], list[int]]]


def replay_of(plan: Plan, launched: Sequence[Launched | None], arguments: Arguments) -> Body | None:
    """None if the plan must be run in full each time."""
    launches = [each for each in launched if each is not None]
    if len(launches) < len(launched) or arguments.caller is not arguments or not arguments.library.quick_key:
        return None
    # A replay that cannot allocate hands over to the full call, so it must have changed nothing by then.
    lifetimes = plan.lifetimes
    first_effect = next((k for k, step in enumerate(plan.steps) if _has_effect(step, plan)), len(lifetimes))
    early, donors = _hoisted(plan, first_effect)
    trifle = max(_TRIFLING_BYTES, _TRIFLING_SHARE * sum(each.nbytes for each in plan.inputs if each))
    if _peak_bytes(plan, early) > 1.1 * _peak_bytes(plan, lifetimes) + trifle:
        return None
    return lambda script, words, arrays: _Writer(plan, arguments, script, words, arrays).write(launches, early, donors)


def _hoisted(plan: Plan, first: int) -> tuple[Lifetimes, dict[int, int]]:
    """Lifetimes in which nothing is allocated after step `first`, and the buffers that take over another's memory.

    Without that, a model that writes a cache in its first layer would hold every layer's temporaries at once.
    """
    seen = set(plan.returned)  # By the caller or a Python function, which may keep them.
    for step in plan.steps:
        if isinstance(step, HostCall):
            seen.update(step.results, (each.number for each in step.operands if isinstance(each, Region)))
    lifetimes = [*plan.lifetimes[:first], *(([], []) for _ in plan.lifetimes[first:])]
    donors, last_uses, spare = dict[int, int](), dict[int, int](), defaultdict[int, list[int]](list)
    for k, (fresh, spent) in enumerate(plan.lifetimes[first:], first):
        for number in fresh:
            if number not in seen and (free := spare[plan.buffers[number].nbytes]):
                donors[number] = free.pop()
            else:
                lifetimes[first][0].append(number)
        for number in spent:
            last_uses[owner := donors.get(number, number)] = k
            if number not in seen:
                spare[plan.buffers[number].nbytes].append(owner)
    for number, k in last_uses.items():
        lifetimes[k][1].append(number)
    return lifetimes, donors


def _has_effect(step: Step, plan: Plan) -> bool:
    if isinstance(step, Launch):
        targets = (step.operands[k] for k in step.specialization.written)
        return any(isinstance(each, Region) and each.number in plan.written for each in targets)
    return isinstance(step, HostCall)


def _peak_bytes(plan: Plan, lifetimes: Lifetimes) -> int:
    allocated = {number for fresh, _ in lifetimes for number in fresh}
    changes = (
        sign * sum(plan.buffers[number].nbytes for number in numbers if number in allocated)
        for events in lifetimes
        for sign, numbers in zip((1, -1), events, strict=True)
    )
    return max(itertools.accumulate(changes), default=0)


class _Writer:
    def __init__(
        self, plan: Plan, arguments: Arguments, script: Script, words: Sequence[str], arrays: dict[int, str]
    ) -> None:
        self._plan, self._arguments, self._script = plan, arguments, script
        self._words = dict(enumerate(words)) | {k: script.bind(view.address) for k, view in plan.constants.items()}
        self._arrays = dict(arrays)
        script.names |= arguments.library.quick_names()
        script.bind(plan.constants)  # They live as long as the replay does.

    def write(self, launches: Sequence[Launched], lifetimes: Lifetimes, donors: dict[int, int]) -> None:
        plan, script, rest = self._plan, self._script, iter(launches)
        used = {each.number for step in plan.steps for each in step.operands if isinstance(each, Region)}
        used.update(number for step in plan.steps if isinstance(step, HostCall) for number in step.results)
        self._allocate(sorted(plan.returned.intersection(plan.buffers) - used))
        with writing_in_order(script, self._arguments) as stream:
            for step, (fresh, spent), (begun, _) in zip(plan.steps, lifetimes, plan.lifetimes, strict=True):
                self._allocate(fresh)
                self._words |= {number: self._words[donors[number]] for number in begun if number in donors}
                match step:
                    case Launch(operands=operands):
                        next(rest).write(script, list(map(self._word, operands)), stream)
                    case Compute(function, operands, result):
                        self._words[result] = script.let(self._call(function, map(self._word, operands)))
                    case Check(operands):
                        script.add(self._call(check, [script.bind(step), stream, *map(self._view, operands)]))
                    case HostCall():
                        self._call_host(step)
                if spent and step is not plan.steps[-1]:
                    script.add(f"del {', '.join(self._arrays[number] for number in spent)}")
            script.add("pass")
        for number in plan.written:
            if (library := self._arguments.arrays[number][0]).quick_mark:
                script.names |= library.quick_names()
                script.add(library.quick_mark.format(self._arrays[number]))
        script.add(f"return {self._result(plan.results)}")

    def _allocate(self, numbers: Iterable[int]) -> None:
        script, library = self._script, self._arguments.library
        for number in numbers:
            dtype, shape, strides = self._plan.buffers[number]
            make = script.bind(library.allocator(shape, strides, dtype, self._arguments.device))
            with script.block("try"):
                array = script.let(f"{make}()")
            # The full call frees what it can, and has the error message.
            script.add("except (MemoryError, RuntimeError): return MISSED")
            self._hold(number, array)
            script.add(f"if {self._words[number]} % {ALIGNMENT}: return MISSED")

    def _hold(self, number: int, array: str) -> None:
        self._arrays[number] = array
        self._words[number] = self._script.let(self._arguments.library.quick_address.format(array))

    def _call_host(self, step: HostCall) -> None:
        script, arguments = self._script, self._arguments
        operands = (self._arrays[x.number] if isinstance(x, Region) else self._word(x) for x in step.operands)
        given = self._call(step.function, operands)
        arrays = script.let(self._call(step.conform, [given, *map(script.bind, (arguments.library, arguments.device))]))
        for k, number in enumerate(step.results):
            self._hold(number, script.let(f"{arrays}[{k}]"))
        script.add(f"del {arrays}")

    def _call(self, function: Any, operands: Iterable[str]) -> str:
        return f"{self._script.bind(function)}({', '.join(operands)})"

    def _word(self, operand: Operand) -> str:
        if isinstance(operand, Region) and operand.offset:
            return f"{self._words[operand.number]} + {self._script.bind(operand.offset)}"
        return self._words[operand.number] if isinstance(operand, Region | Scalar) else self._script.bind(operand)

    def _view(self, region: Region) -> str:
        return self._call(functools.partial(region.at, device=self._arguments.device), [self._words[region.number]])

    def _result(self, tree: Any) -> str:
        if not isinstance(tree, CONTAINERS):
            return self._arrays[tree.number] if isinstance(tree, Result) else self._script.bind(tree)
        items = "".join(f"{self._result(item)}, " for _, item in pairs(tree))
        return f"({items})" if type(tree) is tuple else self._call(rebuilt, [self._script.bind(tree), f"[{items}]"])
