"""Times Lanewise against its peers in one run, and reports each ratio beside its floor and goal.

A benchmark file maps names to functions that build a `Race`, and hands them to `main`. Races are built one
at a time, so only one holds memory, unless `--jobs` builds them all first.
"""

import argparse
import gc
import importlib
import json
import math
import multiprocessing
import platform
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import torch

OURS = "lanewise"
_PATIENCE = 600
"""Seconds to wait for another process."""


@dataclass(frozen=True)
class Contender:
    run: Callable[[], Any]
    check: Callable[[Any], None]
    """Gets what `run` returned, and raises if that is wrong."""
    traffic: int | None = None
    """Bytes read plus bytes written. Contenders that both give it are compared by bandwidth."""


@dataclass(frozen=True)
class Target:
    """How many times as fast as the fastest of `peers` we must be, and would like to be."""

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
        yield {
            "name": name,
            "seconds": seconds,
            "gb_per_s": ours and ours / seconds[OURS] / 1e9,
            "peer": peer,
            "ratio": ratio(peer),
            "floor": target.floor,
            "goal": target.goal,
            "passed": ratio(peer) >= (target.floor or 0),
        }


ROW = "{:<30} {:>9} {:>6}  {:<15} {:>9} {:>6} {:>5} {:>5}  {}"


def render(result):
    seconds, ratio = result["seconds"], result["ratio"]
    verdict = "BELOW FLOOR" if not result["passed"] else "goal" if ratio >= (result["goal"] or math.inf) else "ok"
    return ROW.format(
        result["name"],
        f"{seconds[OURS] * 1e3:.4g}",
        f"{result['gb_per_s']:.0f}" if result["gb_per_s"] else "",
        result["peer"],
        f"{seconds[result['peer']] * 1e3:.4g}",
        f"{ratio:.2f}",
        result["floor"] or "",
        result["goal"] or "",
        verdict if result["floor"] else "",
    )


def main(
    races: Mapping[str, Callable[[], Race]],
    hardware: Callable[[], str],
    mean_floor: float | None = None,
    mean_of: str = "",
):
    """The command line of a benchmark file. It exits with 1 if a race failed or missed its floor.

    `mean_floor` is for the geometric mean of the ratios that have floors, in the races whose names start with
    `mean_of`. It applies when all of those have run.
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

    print(ROW.format("race", "ours, ms", "GB/s", "peer", "its ms", "ratio", "floor", "goal", ""), flush=True)
    versions = {"python": platform.python_version(), "numpy": np.__version__, "torch": torch.__version__}
    report = {"versions": versions, "results": [], "errors": {}}
    outcomes = _in_processes(races, names, options.jobs) if options.jobs > 1 else _in_turn(races, names)
    for name, outcome in outcomes:
        if isinstance(outcome, str):
            report["errors"][name] = outcome
            print(f"{name:<30} FAILED", flush=True)
        else:
            report["results"] += outcome
            print("\n".join(map(render, outcome)), flush=True)
        if options.json:  # A run that is cut short keeps what it has.
            options.json.write_text(json.dumps(report, indent=2) + "\n")
    passed = not report["errors"] and all(result["passed"] for result in report["results"])
    counted = {name for name in races if name.startswith(mean_of)}
    if mean_floor and counted <= {result["name"] for result in report["results"]}:
        ratios = [result["ratio"] for result in report["results"] if result["floor"] and result["name"] in counted]
        mean = statistics.geometric_mean(ratios)
        verdict = "ok" if mean >= mean_floor else "BELOW FLOOR"
        print(ROW.format(f"geometric mean {mean_of}", "", "", "", "", f"{mean:.2f}", mean_floor, "", verdict))
        passed = passed and mean >= mean_floor
    report["hardware"] = hardware()
    print(report["hardware"], *(f"{name} {version}" for name, version in versions.items()), sep="; ")
    if options.json:
        options.json.write_text(json.dumps(report, indent=2) + "\n")
    sys.exit(not passed)


def _attempt(step, *arguments):
    """What `step` gives, or the text of its error. One race's failure must not cost the others."""
    try:
        return step(*arguments)
    except Exception as error:
        traceback.print_exc(limit=-3)
        return f"{type(error).__name__}: {error}"


def _built(build):
    torch.manual_seed(0)
    race = build()
    for contender in race.contenders.values() if race.timer is not self_timed else ():
        contender.run()
    return race


def _timed(name, race):
    return race if isinstance(race, str) else _attempt(lambda: list(judge(name, race, measure(race))))


def _in_turn(races, names):
    for name in names:
        yield name, _timed(name, _attempt(_built, races[name]))


def _in_processes(races, names, jobs):
    """The processes compile at once. When all have finished, they time their races one process at a time."""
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

    for job in range(jobs):
        context.Process(target=work, args=(names[job::jobs],)).start()
    return (outcomes.get(timeout=_PATIENCE) for _ in names)


def _release_memory():
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
