"""Times Lanewise against its peers in one run, and reports each ratio beside its floor and goal.

A benchmark file maps names to functions that build a `Race`, and hands them to `main`. Races are built one
at a time, so only one holds memory, unless `--jobs` builds them all first.
"""

import argparse
import gc
import importlib
import multiprocessing
import os
import platform
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import report
import torch
from report import OURS
from suite import PEER_PACKAGES

_PATIENCE = 600
"""Seconds to wait for another process."""
_CACHES = (
    "LANEWISE_CACHE_DIR",
    "NUMBA_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "WARP_CACHE_PATH",
    "CUPY_CACHE_DIR",
    "CUDA_CACHE_PATH",
)


@dataclass(frozen=True)
class Contender:
    run: Callable[[], Any]
    check: Callable[[Any], None]
    """Gets what `run` returned, and raises if that is wrong."""
    traffic: int | None = None
    """Bytes read plus bytes written. Contenders that both give it are compared by bandwidth."""


@dataclass(frozen=True)
class Target:
    """How many times as fast as the fastest of `peers` we must be, and would like to be.

    "At most 8 times the peer's time" is a floor of 1 / 8.
    """

    peers: Sequence[str]
    floor: float | None = None
    goal: float | None = None


def wall_clock(run, calls):
    """Seconds a call, on the host."""
    time.sleep(0.02)  # Lets the last contender's threads stop spinning.
    run()
    start = time.perf_counter()
    for _ in range(calls):
        run()
    return (time.perf_counter() - start) / calls


def cuda_events(run, calls):
    """Seconds a call, on the GPU's clock and torch's current stream."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    # The GPU spins while the calls are queued, so that no contender's host time is counted.
    torch.cuda._sleep(calls * 800_000)
    run()
    start.record()
    for _ in range(calls):
        run()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / calls


@contextmanager
def empty_caches() -> Iterator[dict[str, str]]:
    """The environment of a process that finds nothing compiled, even in the cache that NVRTC keeps for itself."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {name: f"{folder}/{name}" for name in _CACHES}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
        yield environment | {"TMPDIR": folder}


def self_timed(run, calls):
    """For a contender that returns its own time."""
    return statistics.median(run() for _ in range(calls))


@dataclass(frozen=True)
class Race:
    contenders: Mapping[str, Contender]
    """Ours is under the name `OURS`."""
    targets: Sequence[Target]
    timer: Callable[[Callable[[], Any], int], float] = wall_clock
    calls: int = 5
    rounds: int = 9
    peak_bytes: Mapping[str, int] | None = None
    """Each contender's peak memory, where any other's must be `memory_floor` times ours."""
    memory_floor: float = 1


def compiled(function):
    """`function` under torch.compile, specialised on its shapes.

    Dynamo falls back to eager once a piece of code has been compiled a few times. So that limit is lifted,
    and with `fullgraph` a fallback is an error.
    """
    importlib.import_module("torch._dynamo.config").recompile_limit = 100
    importlib.import_module("torch._functorch.config").donated_buffer = False  # Else a backward pass cannot repeat.
    return torch.compile(function, fullgraph=True, dynamic=False)


def close_to(reference, dtype):
    """A check against an f64 tensor, loose enough for a peer that rounds to `dtype` after each step."""
    rtol = max(3 * torch.finfo(dtype).eps, 1e-5)

    def check(result):
        result = torch.as_tensor(result)
        if result.dtype != dtype or result.shape != reference.shape:
            raise AssertionError(f"got {result.dtype} {result.shape}, expected {dtype} {reference.shape}")
        wrong = int((~torch.isclose(result.double(), reference, rtol=rtol, atol=2e-6)).sum())
        if wrong:
            raise AssertionError(f"{wrong} of {reference.numel()} elements are wrong")

    return check


def measure(race):
    """Check every contender, then give its median time over interleaved rounds."""
    for name, contender in race.contenders.items():
        try:
            contender.check(contender.run())
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from None
    names = list(race.contenders)
    times = {name: [] for name in names}
    gc.collect()
    gc.disable()
    try:
        for turn in range(race.rounds):
            first = turn % len(names)  # Nobody always goes first.
            for name in names[first:] + names[:first]:
                times[name].append(race.timer(race.contenders[name].run, race.calls))
    finally:
        gc.enable()
    return {name: statistics.median(samples) for name, samples in times.items()}


def judge(name, race, seconds):
    """A result for each of the race's targets."""
    ours = race.contenders[OURS].traffic

    def ratio(peer):
        theirs = race.contenders[peer].traffic
        return seconds[peer] / seconds[OURS] * (ours / theirs if ours and theirs else 1)

    for target in race.targets:
        peer = min(target.peers, key=ratio)
        rate = ours and ours / seconds[OURS] / 1e9
        yield report.result(name, peer, ratio(peer), target.floor, target.goal, seconds=seconds, gb_per_s=rate)
    if peaks := race.peak_bytes:
        peer = min(peaks.keys() - {OURS}, key=peaks.get)
        yield report.result(f"{name}, memory", peer, peaks[peer] / peaks[OURS], race.memory_floor, peak_bytes=peaks)


def main(
    races: Mapping[str, Callable[[], Race]],
    hardware: Callable[[], str],
    mean_floor: float | None = None,
    mean_of: str = "",
    mean_goal: float | None = None,
    mean_leaves_out: tuple[str, ...] = (),
):
    """The command line of a benchmark file. It exits with 1 if a race failed or missed its floor.

    `mean_floor` and `mean_goal` are for the geometric mean of the ratios that have floors, in the races whose names
    start with `mean_of`, and with none of `mean_leaves_out`. They apply when all of those have run.
    """
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("patterns", nargs="*", help="run the races whose names contain one of these globs")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here too")
    parser.add_argument("--list", action="store_true", help="print the races' names and stop")
    parser.add_argument("--jobs", type=int, default=1, help="compile in this many processes; timing is never shared")
    options = parser.parse_args()
    names = [name for name in races if any(fnmatchcase(name, f"*{p}*") for p in options.patterns or [""])]
    if not names:
        parser.error("no race matches; --list shows the names")
    if options.list:
        print("\n".join(names))
        return

    print(report.HEADING, flush=True)
    versions = {"python": platform.python_version(), "numpy": np.__version__, "torch": torch.__version__}
    record = report.new(versions=versions, races=names)
    outcomes = _in_processes(races, names, options.jobs) if options.jobs > 1 else _in_turn(races, names)
    for name, outcome in outcomes:
        if isinstance(outcome, _NoResult):
            record[outcome.kind][name] = outcome.reason
            print(f"{name:<34} {'FAILED' if outcome.kind == 'errors' else outcome.reason}", flush=True)
        else:
            record["results"] += outcome
            print("\n".join(map(report.render, outcome)), flush=True)
        if options.json:  # A run that is cut short keeps what it has.
            report.save(record, options.json)
    counted = {name for name in races if name.startswith(mean_of) and not name.startswith(mean_leaves_out)}
    if mean_floor and counted and counted <= {result["name"] for result in record["results"]}:
        results = [result for result in record["results"] if result["floor"] and result["name"] in counted]
        record["results"].append(report.mean(f"{mean_of}geometric mean", results, mean_floor, mean_goal))
        print(report.render(record["results"][-1]))
    record.update(hardware=hardware(), is_complete=True)  # Only now, since a process that has used CUDA cannot fork.
    print(record["hardware"], *(f"{name} {version}" for name, version in versions.items()), sep="; ")
    if options.json:
        report.save(record, options.json)
    sys.exit(not report.has_passed(record))


@dataclass(frozen=True)
class _NoResult:
    kind: str
    """The part of the report that lists it: "errors" or "skipped"."""
    reason: str


def _attempt(step, *arguments):
    """What `step` gives, or why it gave nothing. One race's failure must not cost the others."""
    try:
        return step(*arguments)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name in PEER_PACKAGES:
            return _NoResult("skipped", f"{error.name} is not installed")
        traceback.print_exc(limit=-3)
        return _NoResult("errors", f"{type(error).__name__}: {error}")


def _built(build):
    torch.manual_seed(0)
    race = build()
    for contender in race.contenders.values() if race.timer is not self_timed else ():
        contender.run()
    return race


def _timed(name, race):
    return race if isinstance(race, _NoResult) else _attempt(lambda: list(judge(name, race, measure(race))))


def _in_turn(races, names):
    for name in names:
        yield name, _timed(name, _attempt(_built, races[name]))


def _in_processes(races, names, jobs):
    """The processes compile at once. When all have finished, they time their races one process at a time.

    All the races then hold memory together, so one that runs out of it is run again afterwards, alone.
    """
    context = multiprocessing.get_context("fork")
    all_built, turn, outcomes = context.Barrier(jobs), context.Lock(), context.Queue()

    def work(own):
        built = {name: _attempt(_built, races[name]) for name in own}
        _release_memory()
        all_built.wait(_PATIENCE)
        with turn:
            for name in own:
                outcomes.put((name, _timed(name, built.pop(name))))
                _release_memory()

    processes, crowded_out = [context.Process(target=work, args=(names[job::jobs],)) for job in range(jobs)], []
    for process in processes:
        process.start()
    for name, outcome in (outcomes.get(timeout=_PATIENCE) for _ in names):
        if isinstance(outcome, _NoResult) and "out of memory" in outcome.reason.lower():
            crowded_out.append(name)
        else:
            yield name, outcome
    for process in processes:
        process.join(_PATIENCE)
    yield from _in_turn(races, crowded_out)


def _release_memory():
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
