"""The neural ops on all CPU cores, and a fused function's first call, against PyTorch."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import formulas
import torch
from formulas import LIBRARY, OWN, PEERS
from harness import OURS, Contender, Race, Target, main, self_timed

from lanewise.runtime import backends

SHAPES = [(4096, 4096), (65536, 128)]
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
FIRST_CALL = "--first-call"


def against_torch(formula, shape, dtype, floor):
    return Race(formulas.forward(formula, shape, dtype, "cpu"), [Target(PEERS, floor)], calls=4, rounds=7)


def time_first_call(side):
    """In a new process. torch.compile has compiled another function by then, and Lanewise has done nothing."""
    ours, theirs, kinds = LIBRARY["add_rms_norm"]
    arguments = formulas.operands(kinds, (256, 1024), torch.float32, "cpu")
    if side != OURS:
        torch.compile(lambda x: x.sin().sum(-1))(arguments[0])
    start = time.perf_counter()
    results = (ours if side == OURS else torch.compile(theirs))(*arguments)
    seconds = time.perf_counter() - start
    formulas.agrees_with(lambda: theirs(*formulas.in_f64(arguments)), torch.float32)(results)
    print(seconds)


def first_call():
    def run(side):
        with tempfile.TemporaryDirectory() as cache:
            environment = {**os.environ, "LANEWISE_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
            environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
            return float(subprocess.check_output([sys.executable, __file__, FIRST_CALL, side], env=environment))

    def check(seconds):
        """The child checks its output, and prints a time only if that is right."""

    contenders = {side: Contender(partial(run, side), check) for side in (OURS, "torch.compile")}
    return Race(contenders, [Target(["torch.compile"], floor=4)], self_timed, calls=1, rounds=1)


def races():
    for name, formula in LIBRARY.items():
        for label, dtype in DTYPES.items():
            for shape in SHAPES:
                yield f"grid/{name}/{label}/{shape[1]}", partial(against_torch, formula, shape, dtype, 0.85)
    for name, formula in OWN.items():
        yield f"formula/{name}", partial(against_torch, formula, SHAPES[0], torch.float32, None)
    yield "first_call", first_call


if __name__ == "__main__":
    if sys.argv[1:2] == [FIRST_CALL]:
        time_first_call(sys.argv[2])
    else:
        main(dict(races()), lambda: backends.get("cpu").describe()[0], mean_floor=1.2, mean_of="grid/")
