"""The host's time for one small call, and for a new process's first result. CUDA races run if there is a GPU."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

import numpy as np
import torch
from harness import OURS, Contender, Race, Target, close_to, compiled, main, self_timed

import lanewise as lw
from lanewise import ops
from lanewise.runtime import backends

FIRST_RESULT = """
import numpy as np
import lanewise as lw

@lw.kernel
def add(a, b, out):
    i = lw.global_id()
    out[i] = a[i] + b[i]

a, out = np.arange(32, dtype=np.float32), np.empty(32, np.float32)
add(a, a, out, grid=32)
assert (out == 2 * a).all()
"""


@lw.kernel
def add(a, b, out):
    i = lw.global_id()
    out[i] = a[i] + b[i]


@lw.fuse
def gated(a, b):
    return a * lw.sigmoid(b) + b


def host_time(run, calls):
    """Few enough calls that the GPU's queue never fills."""
    start = time.perf_counter()
    for _ in range(calls):
        run()
    seconds = time.perf_counter() - start
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return seconds / calls


def writing(call, out, expected):
    """A contender whose result is in `out`."""
    return Contender(call, lambda _: close_to(expected, torch.float32)(out))


def cuda_kernel():
    import triton
    import triton.language as tl

    globals()["tl"] = tl  # Triton looks names up in the module.

    @triton.jit
    def triton_add(a, b, out, count, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + i, tl.load(a + i, mask=i < count) + tl.load(b + i, mask=i < count), mask=i < count)

    a, b, x, y, z = (torch.randn(1024, device="cuda") for _ in range(5))
    expected = a.double() + b
    contenders = {
        OURS: writing(lambda: add(a, b, x, grid=1024), x, expected),
        "Triton": writing(lambda: triton_add[(4,)](a, b, y, 1024, BLOCK=256), y, expected),
        "torch.add": writing(lambda: torch.add(a, b, out=z), z, expected),
    }
    return Race(contenders, [Target(["Triton"], 1 / 0.6), Target(["torch.add"], goal=1)], host_time, 300, 31)


def cuda_function(ours, formula):
    a, b = (torch.randn(1024, device="cuda") for _ in range(2))
    check, optimised = close_to(formula(a.double(), b.double()), torch.float32), compiled(formula)
    contenders = {
        OURS: Contender(lambda: ours(a, b), check),
        "a + b": Contender(lambda: a + b, close_to(a.double() + b, torch.float32)),
        "torch.compile": Contender(lambda: optimised(a, b), check),
    }
    return Race(contenders, [Target(["a + b"], 1 / 1.6), Target(["torch.compile"], 2)], host_time, 300, 31)


def cuda_array(formula):
    import cupy

    hosts = np.random.default_rng(0).standard_normal((2, 1024), np.float32)
    check = close_to(formula(*torch.from_numpy(hosts).double()), torch.float32)

    def contender(place):
        return Contender(partial(formula, *map(place, hosts)), lambda result: check(torch.from_dlpack(result).cpu()))

    contenders = {OURS: contender(partial(lw.asarray, backend="cuda")), "CuPy": contender(cupy.asarray)}
    return Race(contenders, [Target(["CuPy"], floor=1 / 1.5)], host_time, 300, 31)


def cpu_kernel():
    a, b, x, y = (np.random.default_rng(seed).standard_normal(32, np.float32) for seed in range(4))
    expected = torch.from_numpy(a).double() + torch.from_numpy(b)
    contenders = {
        OURS: writing(lambda: add(a, b, x, grid=32), x, expected),
        "np.add": writing(lambda: np.add(a, b, out=y), y, expected),
    }
    return Race(contenders, [Target(["np.add"], floor=1 / 8, goal=1 / 2)], host_time, 2000, 31)


def new_process():
    """From before the first import to after the result. The race's check of the first run warms the cache."""
    folder = tempfile.TemporaryDirectory()

    def run(name, source):
        path = os.path.join(folder.name, f"{name}.py")
        with open(path, "w") as file:
            file.write(f"import time\nstart = time.perf_counter()\n{source}\nprint(time.perf_counter() - start)")
        environment = {**os.environ, "LANEWISE_CACHE_DIR": os.path.join(folder.name, "cache")}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
        return float(subprocess.check_output([sys.executable, path], env=environment))

    def check(seconds):
        """The child checks its output, and prints a time only if that is right."""

    contenders = {
        OURS: Contender(partial(run, "ours", FIRST_RESULT), check),
        "import numpy": Contender(partial(run, "theirs", "import numpy"), check),
    }
    return Race(contenders, [Target(["import numpy"], floor=1 / 3)], self_timed, calls=1, rounds=9)


RACES = {"cpu/kernel": cpu_kernel, "cpu/new_process": new_process}
if torch.cuda.is_available():
    RACES["cuda/kernel"] = cuda_kernel
    RACES["cuda/residual_add"] = partial(cuda_function, ops.residual_add, lambda a, b: a + b)
    RACES["cuda/fused"] = partial(cuda_function, gated, lambda a, b: a * torch.sigmoid(b) + b)
    RACES["cuda/array_add"] = partial(cuda_array, lambda a, b: a + b)
    RACES["cuda/array_scale"] = partial(cuda_array, lambda a, b: a * 0.5)
    RACES["cuda/array_expression"] = partial(cuda_array, lambda a, b: 2 * (a[1:] - b[:-1]) + abs(a[1:]))

if __name__ == "__main__":
    main(
        RACES, lambda: "; ".join(backends.get(name).describe()[0] for name in ("cpu", "cuda") if name in lw.backends())
    )
