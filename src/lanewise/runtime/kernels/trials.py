"""Timing several versions of one launch against each other."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from lanewise.backends import print_log
from lanewise.backends.interface import Argument, Backend, Device, Grid, Stopwatch, View
from lanewise.backends.script import Script
from lanewise.errors import BackendError, Error
from lanewise.runtime import backends, staging
from lanewise.runtime.call.arguments import Arguments
from lanewise.runtime.kernels.scratch import Scratch
from lanewise.runtime.kernels.specialization import Specialization

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 25
_SECONDS_FOR_EACH = 0.05


class Trial(NamedTuple):
    """One version of a kernel, ready to be timed. All the versions have the same arrays."""

    specialization: Specialization
    arguments: Arguments
    grid: Grid


def device_for(backend: Backend, device: Device) -> Device:
    """Where a backend runs a launch whose arrays are on `device`."""
    return device if backend.memory == device.kind else backends.owner_of(Device(backend.memory)).current_device()


@print_log.silenced()
def best_times(
    trials: Mapping[int, Trial], backend: Backend, stream: int, stopwatch: Stopwatch, failures: dict[int, Error]
) -> dict[int, float]:
    """Each trial's least time in seconds. Those that the device refuses go to `failures`. No argument is written."""
    first = next(iter(trials.values())).arguments
    device = device_for(backend, first.device)
    views = [value for value in first.values if isinstance(value, View)]
    if device != first.device:
        views = staging.upload_all(views, backends.owner_of(device), device)
    buffers = [trial.specialization.program.buffers for trial in trials.values()]
    scratch = Scratch(
        views, {k for each in buffers for k, array in enumerate(each) if array.access != "read"}, stopwatch
    )

    launches: dict[int, Callable[[], object]] = {}
    for number, trial in trials.items():
        copies = iter(scratch.views)
        values = [next(copies) if isinstance(value, View) else value for value in trial.arguments.values]
        scratch.reset()
        try:
            launches[number] = _warmed_up(trial, values, backend, device, stream)
        except BackendError as error:
            failures[number] = error

    # In turns, so that a busy spell of the machine's is no one trial's bad luck.
    times = dict.fromkeys(launches, math.inf)
    deadline = time.monotonic() + _SECONDS_FOR_EACH * len(launches)
    for rounds in range(1, _MOST_ROUNDS + 1):
        for number, launch in launches.items():
            scratch.reset()
            times[number] = min(times[number], stopwatch.seconds(launch))
        if rounds >= _FEWEST_ROUNDS and time.monotonic() > deadline:
            break
    return times


def _warmed_up(
    trial: Trial, values: list[Argument], backend: Backend, device: Device, stream: int
) -> Callable[[], object]:
    """Compile and run a trial, and give the quickest way to run it again."""
    run = functools.partial(trial.specialization.run, values, trial.grid, backend, device, stream)
    if (launched := run()) is None:
        return run
    words = [value.address if isinstance(value, View) else value for value in values]
    script = Script()
    launched.write(script, [script.bind(word) for word in words], script.bind(stream))
    return script.function("")
