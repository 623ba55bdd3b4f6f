"""Compiling the kernels of plans side by side, before their launches would compile them one by one."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from lanewise import options
from lanewise.backends.interface import Argument, Backend, View
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.plan.steps import Launch, Operand, Plan, Region, walk

_MOST_THREADS = 16
"""NVRTC takes over a hundred megabytes for a large kernel."""
_APART = 1 << 44


def stand_in(operand: Operand, arguments: Arguments) -> Argument:
    """For what a plan has yet to allocate or compute. No code depends on more than an address's alignment."""
    if not isinstance(operand, Region):
        return operand if isinstance(operand, int) else 0
    given = arguments.values[operand.number] if operand.number < len(arguments.values) else None
    return operand.at(given.address if isinstance(given, View) else _APART * (operand.number + 1), arguments.device)


def is_worth_it(plan: Plan, backend: Backend) -> bool:
    """Only NVRTC runs in several threads at once."""
    return backend.name == "cuda" and len({x.specialization for x in _launches(plan) if x.specialization.is_new}) > 1


def precompile(calls: Iterable[tuple[Plan, Arguments, Backend]]) -> None:
    """An error is dropped here, since the launch will meet it again."""
    started = set()
    with ThreadPoolExecutor(min(options.cores(), _MOST_THREADS), "lanewise-compiler") as threads:
        for plan, arguments, backend in calls:
            for step in _launches(plan):
                _, facts = step.specialization.describe([stand_in(x, arguments) for x in step.operands], step.grid)
                if (key := (step.specialization, arguments.device, facts)) not in started:
                    started.add(key)
                    job = functools.partial(step.specialization.compile, backend, arguments.device, facts)
                    threads.submit(contextvars.copy_context().run, job)


def _launches(plan: Plan) -> list[Launch]:
    return [step for step in walk(plan.steps) if isinstance(step, Launch)]
