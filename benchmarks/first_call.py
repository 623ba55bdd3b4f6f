"""A fused function's first call with empty caches, against the second function that torch.compile compiles."""

import platform
import subprocess
import sys
import time
from functools import partial

import formulas
import torch
from harness import OURS, Contender, Race, Target, empty_caches, main, self_timed

CHILD = "--child"


def print_time(side, device):
    """In a new process. torch.compile has compiled another function by then, and Lanewise has done nothing."""
    ours, theirs, kinds = formulas.LIBRARY["add_rms_norm"]
    arguments = formulas.operands(kinds, (256, 1024), torch.float32, device)
    if side != OURS:
        torch.compile(lambda x: x.sin().sum(-1))(arguments[0])
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    results = (ours if side == OURS else torch.compile(theirs))(*arguments)
    synchronize()
    seconds = time.perf_counter() - start
    formulas.agrees_with(lambda: theirs(*formulas.in_f64(arguments)), torch.float32)(results)
    print(seconds)


def first_call(device):
    def run(side):
        with empty_caches() as environment:
            return float(subprocess.check_output([sys.executable, __file__, CHILD, side, device], env=environment))

    def check(seconds):
        """The child checks its output, and prints a time only if that is right."""

    contenders = {side: Contender(partial(run, side), check) for side in (OURS, "torch.compile")}
    return Race(contenders, [Target(["torch.compile"], floor=4)], self_timed, calls=1, rounds=1)


if __name__ == "__main__":
    if sys.argv[1:2] == [CHILD]:
        print_time(*sys.argv[2:])
    else:
        DEVICE = "cuda" if any(each.startswith("cuda") for each in sys.argv[1:]) else "cpu"
        HARDWARE = torch.cuda.get_device_name if DEVICE == "cuda" else platform.machine
        main({f"{DEVICE}/fused": partial(first_call, DEVICE)}, HARDWARE)
