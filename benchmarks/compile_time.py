"""How compile time grows: from Python source to a backend's source text, at 5,000 and 50,000 instructions."""

import gc
import platform
import time
from functools import partial

import numpy as np
from harness import OURS, Contender, Race, Target, main, self_timed

import lanewise as lw
from lanewise.ir import walk

SMALL, LARGE = 5_000, 50_000
INSTRUCTIONS_A_STEP = 11


def chain(steps: lw.comptime, x, out):
    i = lw.global_id()
    value = x[i]
    for k in lw.unroll(range(1, steps)):
        term = x[i + k] * value
        if term > 1.0:
            term = 1.0
        value = abs(value - term)
    out[i] = value


def contender(instructions, target):
    x = np.zeros(8, np.float32)
    made = {}

    def run():
        gc.enable()  # The harness turns the collector off, but users pay for it.
        start = time.perf_counter()
        made["program"] = lw.kernel(chain).program(instructions // INSTRUCTIONS_A_STEP, x, x)
        made["text"] = lw.emit(made["program"], target)
        return time.perf_counter() - start

    def check(_):
        size = sum(instr.op != "const" for instr in walk(made["program"].body))
        if abs(size / instructions - 1) > 0.01 or made["text"].count("\n") < instructions // 4:
            raise AssertionError(f"the program has {size} instructions, or its text is too short")

    return Contender(run, check)


def growth(target):
    """The floor is 1/12: ten times the instructions may take twelve times as long."""
    contenders = {OURS: contender(LARGE, target), "a tenth the size": contender(SMALL, target)}
    return Race(contenders, [Target(["a tenth the size"], floor=1 / 12)], self_timed, calls=1, rounds=3)


RACES = {f"growth/{target}": partial(growth, target) for target in ("llvm", "cuda")}

if __name__ == "__main__":
    main(RACES, platform.machine)
