"""Activations, a divergent kernel and a first call on all CPU cores, against NumPy, PyTorch and Numba."""

import importlib
import subprocess
import sys
from functools import partial

import numpy as np
import power_loop
import torch
import torch.nn.functional as F
from harness import OURS, Contender, Race, Target, close_to, compiled, empty_caches, main, self_timed

from lanewise import ops
from lanewise.runtime import backends

MILLION = 2**20


def residual_add():
    """Every side reads the same NumPy memory, and writes to an array of its own that exists already."""
    a, b = np.random.default_rng(0).standard_normal((2, 32 * MILLION), np.float32)
    check = close_to(torch.from_numpy(a).double() + torch.from_numpy(b), torch.float32)

    def contender(add, wrap):
        run = partial(add, wrap(a), wrap(b), out=wrap(np.full_like(a, np.nan)))
        return Contender(run, check, 3 * a.nbytes)

    contenders = {
        OURS: contender(ops.residual_add, np.asarray),
        "NumPy": contender(np.add, np.asarray),
        "torch eager": contender(torch.add, torch.from_numpy),
    }
    return Race(contenders, [Target(["NumPy", "torch eager"], floor=0.95)])


def swiglu():
    """Every side takes torch tensors and allocates its result."""

    def formula(gate, up):
        return F.silu(gate) * up

    gate, up = ((2 * torch.randn(4 * MILLION)).bfloat16() for _ in range(2))
    check = close_to(formula(gate.double(), up.double()), torch.bfloat16)
    functions = {OURS: ops.swiglu, "torch eager": formula, "torch.compile": compiled(formula)}
    contenders = {key: Contender(partial(f, gate, up), check, 3 * gate.nbytes) for key, f in functions.items()}
    targets = [Target(["torch eager"], floor=1.5), Target(["torch.compile"], floor=1.15)]
    return Race(contenders, targets, calls=30, rounds=15)


def while_loop():
    base, exponent = power_loop.operands(4 * MILLION)
    check = close_to(torch.from_numpy(base.astype(np.float64) ** exponent), torch.float32)

    def contender(name):
        power, out = power_loop.VERSIONS[name](), np.full_like(base, np.nan)

        def run():
            power(base, exponent, out)
            return out

        return Contender(run, check)

    return Race({name: contender(name) for name in (OURS, "parallel Numba")}, [Target(["parallel Numba"], 5)])


def first_call():
    """A new process each time. Parallel Numba does the same job; serial Numba is shown too."""
    importlib.import_module("numba")  # Without it the race is skipped, where a child would fail.

    def run(name):
        with empty_caches() as environment:
            return float(subprocess.check_output([sys.executable, power_loop.__file__, name], env=environment))

    def check(seconds):
        """The child compares its output with NumPy's, and prints a time only if they agree."""

    contenders = {name: Contender(partial(run, name), check) for name in power_loop.VERSIONS}
    targets = [Target(["parallel Numba"], floor=4), Target(["serial Numba"])]
    return Race(contenders, targets, self_timed, calls=1, rounds=3)


RACES = {
    "op/residual_add/f32": residual_add,
    "op/swiglu/bf16": swiglu,
    "kernel/while_loop/f32": while_loop,
    "kernel/first_call": first_call,
}

if __name__ == "__main__":
    main(RACES, lambda: backends.get("cpu").describe()[0])
