"""The cloth, the material points and the ray marcher of examples/, against the same algorithms in Warp.

A run covers one device: the GPU if a pattern starts with `cuda`, and else the CPU. Times include the host's. On a GPU
without Warp the peer is CUDA C, through CuPy and with hand-written adjoints. SIMULATIONS=tiny only checks the results.
"""

import importlib.util
import os
import pickle
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import simulation_cases as cases
from harness import OURS, Contender, Race, Target, empty_caches, main, self_timed

from lanewise.runtime import backends

FLOORS = {"cpu": 1.5, "cuda": 0.9}
MEAN_FLOORS = {"cpu": 3, "cuda": None}
DIFFERENTIATED = ("cloth", "material_points")
BY_HAND = "CUDA C, by hand"
MODULES = {OURS: "in_lanewise", "Warp": "in_warp", BY_HAND: "in_cuda_c"}


def peer_on(device):
    return BY_HAND if device == "cuda" and not importlib.util.find_spec("warp") else "Warp"


def size_on(device):
    return "tiny" if os.environ.get("SIMULATIONS") == "tiny" else device


def in_new_process(measurement, side, device, name, has_gradient, are_caches_empty=False):
    with tempfile.TemporaryDirectory() as folder, empty_caches() as empty:
        environment = empty if are_caches_empty else None
        file = Path(folder, "message")
        file.write_bytes(pickle.dumps((measurement, MODULES[side], device, name, size_on(device), has_gradient)))
        subprocess.run([sys.executable, cases.__file__, file], env=environment, check=True)
        return pickle.loads(file.read_bytes())


def steady(device, name, has_gradient):
    """Each side's results, and gradients, are checked against the peer's first."""
    peer, given = peer_on(device), cases.arguments(name, size_on(device), has_gradient)
    runners = {side: cases.side(MODULES[side], device) for side in (peer, OURS)}
    peaks = {side: in_new_process("peak_bytes", side, device, name, True) for side in runners if has_gradient}
    runs = {side: runner.prepare(*given) for side, runner in runners.items()}
    expected = [runners[peer].to_numpy(each).copy() for each in runs[peer]()]

    def check(side, results):
        cases.assert_agree(name, list(map(runners[side].to_numpy, results)), expected)

    contenders = {side: Contender(run, partial(check, side)) for side, run in runs.items()}
    return Race(contenders, [Target([peer], FLOORS[device])], calls=1, rounds=3, peak_bytes=peaks)


def first_call(device, name, has_gradient):
    """In a new process with empty caches, after the imports. NVRTC alone, which we call too, sets no floor."""
    peer, results = peer_on(device), {}
    cases.side(MODULES[peer], device)  # Skips the race if the peer is missing.

    @cache  # The run that is checked is also the one that is timed.
    def run(side):
        seconds, results[side] = in_new_process("first_call", side, device, name, has_gradient, are_caches_empty=True)
        return seconds

    def check(side, _):
        cases.assert_agree(name, results[side], results[peer])

    contenders = {side: Contender(partial(run, side), partial(check, side)) for side in (peer, OURS)}
    return Race(contenders, [Target([peer], 3 if peer == "Warp" else None)], self_timed, calls=1, rounds=1)


def races_on(device):
    kinds = [
        ("forward", steady, cases.CASES, False),
        ("gradient", steady, DIFFERENTIATED, True),
        ("first_call", first_call, cases.CASES, False),
        ("first_gradient", first_call, DIFFERENTIATED, True),
    ]
    return {
        f"{device}/{kind}/{name}": partial(build, device, name, has_gradient)
        for kind, build, names, has_gradient in kinds
        for name in names
    }


if __name__ == "__main__":
    device = "cuda" if any(word.startswith("cuda") for word in sys.argv[1:]) else "cpu"
    main(races_on(device), lambda: backends.get(device).describe()[0], MEAN_FLOORS[device], f"{device}/forward/")
