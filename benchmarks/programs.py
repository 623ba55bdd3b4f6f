"""Unchanged NumPy programs under `lw.fuse`, against NumPy, CuPy and `jax.jit` of a rewrite.

A run covers one device: the GPU if a pattern starts with `cuda`, and else the CPU. Times include the host's.
"""

import importlib
import os
import subprocess
import sys
import time
from functools import partial
from types import FunctionType

import numpy as np
from harness import OURS, Contender, Race, Target, empty_caches, main, self_timed
from program_cases import CASES, assert_agree, for_lanewise, fresh, outcome
from scipy import sparse
from suite import FOLDER

import lanewise as lw
from lanewise.runtime import backends

SIZES = {"cpu": ("small", "large"), "cuda": ("small", "huge")}
PEERS = {"cpu": "NumPy", "cuda": "CuPy"}
FLOORS = {"cpu": 0.7, "cuda": 0.8}
MEANS = {"cpu": {"mean_floor": 2.5, "mean_goal": 6}, "cuda": {"mean_floor": 3, "mean_goal": 10}}
STENCILS = ("jacobi", "heat", "wave")

FIRST_CALL = """
import sys, time
sys.path.insert(0, sys.argv[1])
import numpy as np
import lanewise as lw
from numpy_programs import jacobi

steps = int(sys.argv[2])
u, f = np.random.default_rng(0).random((2, 64, 64))
expected = jacobi(u.copy(), f, 0.01, steps)
start = time.perf_counter()
result = lw.fuse(jacobi)(u, f, 0.01, steps)
seconds = time.perf_counter() - start
np.testing.assert_allclose(result, expected, rtol=1e-9)
print(seconds)
"""


class Trial:
    """Calls a program on fresh copies of its arguments, and keeps the time of the call alone."""

    def __init__(self, function, arguments, wait):
        self._function, self._arguments, self._wait = function, arguments, wait

    def __call__(self):
        arguments = fresh(self._arguments)
        self._wait()
        start = time.perf_counter()
        result = self._function(*arguments)
        self._wait()
        self.seconds = time.perf_counter() - start
        return outcome(result, arguments)


def without_copies(trial, calls):
    """A timer for a `Trial`. It takes the best call, since the first follows a pause."""
    time.sleep(0.02)  # Lets the last contender's threads stop spinning.
    times = []
    for _ in range(calls):
        trial()
        times.append(trial.seconds)
    return min(times)


def with_library(function, xp):
    """A copy of `function`, and of the helpers in its module, to which `np` means `xp`."""
    names = function.__globals__ | {"np": xp}

    def copy(each):
        return FunctionType(each.__code__, names, each.__name__, each.__defaults__, each.__closure__)

    for name, value in function.__globals__.items():
        if isinstance(value, FunctionType) and value.__globals__ is function.__globals__:
            names[name] = copy(value)
    return copy(function)


def placed(device, arguments):
    """The device's array library, the arguments as its arrays, and a function that waits for the device."""
    if device == "cpu":
        return np, arguments, lambda: None
    cupy = importlib.import_module("cupy")
    csr = importlib.import_module("cupyx.scipy.sparse").csr_matrix
    moved = [csr(x) if sparse.issparse(x) else cupy.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments]
    return cupy, moved, cupy.cuda.runtime.deviceSynchronize


def setting(device, name, size):
    """Our contender, the plain function's, and a check of a lone result. The plain function is the reference."""
    function = CASES[name].function
    xp, arguments, wait = placed(device, CASES[name].arguments(size))
    plain = Trial(with_library(function, xp), arguments, wait)
    expected = plain()
    check = partial(assert_agree, expected=expected, xp=xp)

    def check_result(values):
        assert_agree([np.asarray(values[0])], expected[:1], xp)

    ours = Trial(lw.fuse(function), for_lanewise(arguments), wait)
    return Contender(ours, check), Contender(plain, check), check_result


def race(ours, peer, theirs, size, floor, goal=None):
    calls = 2 if size == "small" else 1
    return Race({OURS: ours, peer: theirs}, [Target([peer], floor, goal)], without_copies, calls, rounds=3)


def against_plain(device, name, size):
    ours, plain, _ = setting(device, name, size)
    return race(ours, PEERS[device], plain, size, FLOORS[device])


def jax_trial(device, name, size):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Else one process takes most of the GPU's memory.
    jax = importlib.import_module("jax")
    jax.config.update("jax_enable_x64", True)
    function, target = getattr(importlib.import_module("jax_stencils"), name), jax.devices(device)[0]
    arguments = [jax.device_put(x, target) if isinstance(x, np.ndarray) else x for x in CASES[name].arguments(size)]
    # JAX changes no argument, so the trial has none to copy.
    return Trial(lambda: function(*arguments).block_until_ready(), (), lambda: None)


def against_jax(device, name, size):
    theirs = jax_trial(device, name, size)
    ours, _, check_result = setting(device, name, size)
    return race(ours, "jax.jit", Contender(theirs, check_result), size, floor=1, goal=1.5)


def first_call():
    """1,000 Jacobi steps against 3, each in a new process with an empty cache."""

    def run(steps):
        with empty_caches() as environment:
            command = [sys.executable, "-c", FIRST_CALL, FOLDER, str(steps)]
            return float(subprocess.check_output(command, env=environment))

    def check(seconds):
        """The child compares its output with NumPy's, and prints a time only if they agree."""

    contenders = {OURS: Contender(partial(run, 1000), check), "3 steps": Contender(partial(run, 3), check)}
    return Race(contenders, [Target(["3 steps"], floor=1 / 2)], self_timed, calls=1, rounds=3)


def races_on(device):
    races = {
        f"{device}/{kind}/{name}/{size}": partial(build, device, name, size)
        for kind, build, names in [("plain", against_plain, CASES), ("jax", against_jax, STENCILS)]
        for name in names
        for size in SIZES[device]
    }
    return races | ({"cpu/first_call": first_call} if device == "cpu" else {})


if __name__ == "__main__":
    device = "cuda" if any(word.startswith("cuda") for word in sys.argv[1:]) else "cpu"
    main(races_on(device), lambda: backends.get(device).describe()[0], mean_of=f"{device}/plain/", **MEANS[device])
