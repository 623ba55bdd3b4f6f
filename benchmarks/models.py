"""Inference of six models under `torch.compile(backend="lanewise")`, against eager mode and the default backend.

The models have their published shapes and random weights: bf16 on a GPU, and f32 on the CPU. A call is timed on the
host until the device is idle. The time to a first result is taken in a new process, with empty caches.
"""

import functools
import platform
import subprocess
import sys
import time
from pathlib import Path

import torch
from harness import OURS, Contender, Race, Target, empty_caches, main, self_timed, wall_clock
from model_shapes import NAMES, batch_for, model_of

BATCHES = {"cpu": (2, 128), "cuda": (16, 512)}
BACKENDS = {OURS: "lanewise", "torch.compile": "inductor"}


def _call(name, device):
    with torch.device(device):
        model = model_of(name, is_toy=False).to(torch.bfloat16 if device == "cuda" else torch.float32).eval()
    batch = batch_for(name, model, *BATCHES[device])

    @torch.no_grad()
    def call(function):
        result = function(**batch)[0]
        if device == "cuda":
            torch.cuda.synchronize()
        return result

    return model, call


def distance(found, expected):
    return ((found.float() - expected.float()).norm() / expected.float().norm()).item()


def share_of_ours(run, device):
    """Of a call's time on the device, what no operator of PyTorch accounts for."""
    with torch.profiler.profile() as profile:
        start = time.perf_counter()
        run()
        elapsed = time.perf_counter() - start
    operators = [each for each in profile.events() if each.name.startswith("aten::")]
    if device == "cpu":
        return 1 - sum(each.self_cpu_time_total for each in operators) / 1e6 / elapsed
    kernels = [each for each in profile.events() if each.device_type.name == "CUDA" and not each.is_user_annotation]
    return 1 - sum(each.self_device_time_total for each in operators) / sum(x.device_time_total for x in kernels)


def inference(name, device):
    torch.compiler.reset()
    model, call = _call(name, device)
    expected = call(model)

    def check(result):
        found = distance(result, expected)
        assert found < (0.05 if device == "cuda" else 1e-4), f"the result is {found:.2%} from eager mode's"

    functions = {label: torch.compile(model, backend=backend) for label, backend in BACKENDS.items()}
    runs = {label: functools.partial(call, each) for label, each in (functions | {"torch eager": model}).items()}
    runs[OURS]()
    print(f"{name}: {share_of_ours(runs[OURS], device):.0%} of the time is in Lanewise's kernels")
    contenders = {label: Contender(run, check) for label, run in runs.items()}
    target = Target(["torch eager", "torch.compile"], floor=0.8)
    return Race(contenders, [target], wall_clock, calls=2 if device == "cpu" else 5, rounds=5)


def print_first_time(name, device, backend):
    model, call = _call(name, device)
    expected, start = call(model), time.perf_counter()
    result = call(torch.compile(model, backend=backend))
    print(time.perf_counter() - start)
    assert distance(result, expected) < 0.05


def first_result(name, device):
    @functools.cache  # Once, as it takes up to a minute.
    def seconds(backend):
        with empty_caches() as environment:
            code = f"import models; models.print_first_time({name!r}, {device!r}, {backend!r})"
            options = {"cwd": Path(__file__).parent, "env": environment, "text": True}
            return float(subprocess.check_output([sys.executable, "-c", code], **options).split()[-1])

    contenders = {label: Contender(functools.partial(seconds, each), float) for label, each in BACKENDS.items()}
    return Race(contenders, [Target(["torch.compile"], floor=2, goal=5)], self_timed, calls=1, rounds=1)


if __name__ == "__main__":
    DEVICE = "cuda" if any(each.startswith("cuda") for each in sys.argv[1:]) else "cpu"
    RACES = {f"{DEVICE}/inference/{name}": functools.partial(inference, name, DEVICE) for name in NAMES}
    RACES |= {f"{DEVICE}/first result/{name}": functools.partial(first_result, name, DEVICE) for name in NAMES}
    FLOOR, GOAL = {"cpu": (1.05, 1.4), "cuda": (1.0, 1.25)}[DEVICE]
    HARDWARE = torch.cuda.get_device_name if DEVICE == "cuda" else platform.machine
    main(RACES, HARDWARE, FLOOR, f"{DEVICE}/inference/", GOAL)
