"""Random data for simulations.py, and the measurements that need a new process, which runs this file as a script."""

import importlib
import pickle
import re
import sys
import threading
import time
from pathlib import Path

import numpy as np


def cloth(rng, n):
    x = rng.normal(0, 0.002, (n, n, 3))
    x[..., :2] += (np.stack(np.indices((n, n)), axis=-1) - n / 2) * 0.0625
    return list(map(np.float32, (x, rng.normal(0, 0.1, x.shape), [3000, 2]))), {"steps": 200}


def material_points(rng, cells, steps):
    """A block on the floor, with eight particles to a cell, in the order of their cells."""
    side = cells // 2
    corners = np.indices((side,) * 3).reshape(3, -1).T + np.array([cells // 4, cells // 4, 2.5])
    x = corners.repeat(8, axis=0) + rng.random((8 * side**3, 3))
    v, C, strain = rng.normal(0, 5, x.shape), *rng.normal(0, 1, (2, len(x), 3, 3))
    return list(map(np.float32, (x, v, C, np.eye(3) + 0.1 * strain))), {"cells": cells, "steps": steps}


def ray_marcher(rng, height, width):
    spheres = np.empty(12, [("centre", np.float32, 3), ("radius", np.float32), ("colour", np.float32, 3)])
    spheres["centre"] = rng.uniform((-2.5, 0.2, -1), (2.5, 1.6, 2), (12, 3))
    spheres["radius"], spheres["colour"] = rng.uniform(0.3, 0.7, 12), rng.uniform(0.1, 1, (12, 3))
    return [spheres], {"height": height, "width": width}


SIZES = {
    cloth: {"tiny": (8,), "cpu": (128,), "cuda": (1024,)},
    material_points: {"tiny": (10, 12), "cpu": (32, 20), "cuda": (128, 20)},
    ray_marcher: {"tiny": (36, 64), "cpu": (360, 640), "cuda": (2160, 3840)},
}
CASES = {make.__name__: make for make in SIZES}


def arguments(name, size, has_gradient):
    """What a side's `prepare` takes. The seeds are the results' gradients."""
    rng, make = np.random.default_rng(0), CASES[name]
    inputs, sizes = make(rng, *SIZES[make][size])
    seeds = [rng.standard_normal(x.shape, np.float32) for x in inputs if x.ndim > 1] if has_gradient else None
    return name, inputs, sizes, seeds


def assert_agree(name, found, expected):
    """Within a share of each array's spread. Rounding grows over the steps, and tips a few rays past an edge."""
    assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in expected], "the shapes or dtypes differ"
    for k, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        if name == "ray_marcher":
            error, allowed = np.mean(~(abs(ours - theirs) < 0.01)), 1e-3
        elif ours.ndim == 1:  # A parameter's gradient is a sum over all particles and steps, most of which cancels.
            error, allowed = abs(ours / theirs - 1).max(), 5e-2
        else:
            error, allowed = np.sqrt(np.mean((ours - theirs) ** 2)) / theirs.std(), 1e-2
        assert error < allowed, f"result {k} is off by {error:.1e}"


def side(module, device):
    found = importlib.import_module(f"simulation_peers.{module}")
    found.start(device)
    return found


def first_call(runner, device, name, size, has_gradient):
    """Seconds from reading the kernels' source to their results, and those results."""
    given = arguments(name, "tiny", has_gradient)
    start = time.perf_counter()
    results = runner.prepare(*given, is_repeated=False)()
    return time.perf_counter() - start, list(map(runner.to_numpy, results))


def peak_bytes(runner, device, name, size, has_gradient):
    """The most that one call adds to the memory in use, pools included, after a tiny one has compiled."""
    runner.prepare(*arguments(name, "tiny", has_gradient), is_repeated=False)()
    given = arguments(name, size, has_gradient)
    return (_host_peak if device == "cpu" else _gpu_peak)(lambda: runner.prepare(*given, is_repeated=False)())


def _host_peak(run):
    """It needs Linux."""

    def peak():
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from what is resident now.
    before = peak()
    run()
    return max(peak() - before, 1)


def _gpu_peak(run):
    """Sampled, since each side has an allocator of its own."""
    free, is_done = importlib.import_module("cupy").cuda.runtime.memGetInfo, threading.Event()
    samples = [free()[0]]

    def watch():
        while not is_done.wait(0.0005):
            samples.append(free()[0])

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    _results = run()
    is_done.set()
    watcher.join()
    return max(samples[0] - min(*samples, free()[0]), 1)


if __name__ == "__main__":
    file = Path(sys.argv[1])
    measurement, module, device, *case = pickle.loads(file.read_bytes())
    file.write_bytes(pickle.dumps(globals()[measurement](side(module, device), device, *case)))
