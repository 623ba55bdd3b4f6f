"""A plan that has run, written out as Python that repeats it on other addresses and scalars."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from lanewise.analysis.facts import ALIGNMENT
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.call.dispatch import Body
from lanewise.runtime.call.trees import CONTAINERS, pairs, rebuilt
from lanewise.runtime.kernels.specialization import Launched
from lanewise.runtime.plan.steps import HostCall, Launch, Plan, Region, Result, Step, arrays_of, pinned, walk
from lanewise.runtime.plan.streams import writing_in_order
from lanewise.runtime.plan.writing import StepWriter, can_replay

_TRIFLING_BYTES = 256 << 10
_TRIFLING_SHARE = 0.01
"""Of the bytes of a call's inputs."""
Lifetimes = Sequence[tuple[list[int], list[int]]]


def replay_of(plan: Plan, launched: Sequence[Launched | None], arguments: Arguments) -> Body | None:
    """None if the plan must be run in full each time."""
    launches = [each for each in launched if each is not None]
    if len(launches) < len(launched) or not can_replay(arguments):
        return None
    # A replay that cannot allocate hands over to the full call, so it must have changed nothing by then.
    lifetimes = plan.lifetimes
    first_effect = next((k for k, step in enumerate(plan.steps) if _has_effect(step, plan)), len(lifetimes))
    early, donors = _hoisted(plan, first_effect)
    trifle = max(_TRIFLING_BYTES, _TRIFLING_SHARE * sum(each.nbytes for each in plan.inputs if each))
    if _peak_bytes(plan, early) > 1.1 * _peak_bytes(plan, lifetimes) + trifle:
        return None
    return lambda script, words, arrays: _Writer(plan, arguments, script, launches).write(words, arrays, early, donors)


def _hoisted(plan: Plan, first: int) -> tuple[Lifetimes, dict[int, int]]:
    """Lifetimes in which nothing is allocated after step `first`, and the buffers that take over another's memory.

    Without that, a model that writes a cache in its first layer would hold every layer's temporaries at once.
    """
    seen = plan.returned | pinned(plan.steps)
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
    return isinstance(step, HostCall) or any(_has_effect(inner, plan) for inner in list(walk([step]))[1:])


def _peak_bytes(plan: Plan, lifetimes: Lifetimes) -> int:
    allocated = {number for fresh, _ in lifetimes for number in fresh}
    changes = (
        sign * sum(plan.buffers[number].nbytes for number in numbers if number in allocated)
        for events in lifetimes
        for sign, numbers in zip((1, -1), events, strict=True)
    )
    return max(itertools.accumulate(changes), default=0)


class _Writer(StepWriter):
    def write(self, words: Sequence[str], arrays: dict[int, str], lifetimes: Lifetimes, donors: dict[int, int]) -> None:
        plan, script = self.plan, self.script
        self.words |= dict(enumerate(words)) | {k: script.bind(view.address) for k, view in plan.constants.items()}
        self.arrays |= arrays
        script.bind(plan.constants)  # They live as long as the replay does.
        used = {number for step in plan.steps for number in arrays_of(step)}
        used.update(number for step in plan.steps if isinstance(step, HostCall) for number in step.results)
        self._allocate(sorted(plan.returned.intersection(plan.buffers) - used))
        with writing_in_order(script, self.arguments) as stream:
            for step, (fresh, spent), (begun, _) in zip(plan.steps, lifetimes, plan.lifetimes, strict=True):
                self._allocate(fresh)
                self.words |= {number: self.words[donors[number]] for number in begun if number in donors}
                self.step(step, stream)
                if spent and step is not plan.steps[-1]:
                    script.add(f"del {', '.join(self.arrays[number] for number in spent)}")
            script.add("pass")
        for number in plan.written:
            if (library := self.arguments.arrays[number][0]).quick_mark:
                script.names |= library.quick_names()
                script.add(library.quick_mark.format(self.arrays[number]))
        script.add(f"return {self._result(plan.results)}")

    def _allocate(self, numbers: Iterable[int]) -> None:
        script, library = self.script, self.arguments.library
        for number in numbers:
            dtype, shape, strides = self.plan.buffers[number]
            make = script.bind(library.allocator(shape, strides, dtype, self.arguments.device))
            with script.block("try"):
                array = script.let(f"{make}()")
            # The full call frees what it can, and has the error message.
            script.add("except (MemoryError, RuntimeError): return MISSED")
            self.hold(number, array)
            script.add(f"if {self.words[number]} % {ALIGNMENT}: return MISSED")

    def _result(self, tree: Any) -> str:
        if isinstance(tree, Result):
            array = self.arrays[tree.number]
            return array if tree.finish is None else self.call(tree.finish, [array])
        if not isinstance(tree, CONTAINERS):
            return self.script.bind(tree)
        items = "".join(f"{self._result(item)}, " for _, item in pairs(tree))
        return f"({items})" if type(tree) is tuple else self.call(rebuilt, [self.script.bind(tree), f"[{items}]"])
