"""sort, argsort and top_k against PyTorch's stable sort and topk, on the CPU and on CUDA."""

from functools import partial

import torch
from harness import OURS, Contender, Race, Target, cuda_events, main

import lanewise as lw
from lanewise import ops

LONG = {"cpu": 1 << 24, "cuda": 1 << 26}


def keys(device, dtype, length):
    shape = (LONG[device] // length, length) if length else (LONG[device],)
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=dtype, device=device)
    return torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max, shape, dtype=dtype, device=device)


def race(device, ours, theirs, expected, floor=None, goal=None):
    def check(result):
        assert torch.equal(result, expected), "the result differs from torch's"

    contenders = {OURS: Contender(ours, check), "torch": Contender(theirs, check)}
    timing = {"timer": cuda_events, "calls": 3, "rounds": 5} if device == "cuda" else {"calls": 1, "rounds": 3}
    return Race(contenders, [Target(["torch"], floor, goal)], **timing)


def argsort(device, dtype, length=None, floor=None, goal=None):
    x = keys(device, dtype, length)
    theirs = partial(torch.argsort, x, stable=True)
    return race(device, lambda: ops.argsort(x), theirs, theirs(), floor, goal)


def sort(device, dtype, length=None):
    x = keys(device, dtype, length)
    return race(device, lambda: ops.sort(x), lambda: torch.sort(x).values, torch.sort(x, stable=True).values)


def top_k(device, k, length=None):
    x = keys(device, torch.float32, length)
    expected = torch.topk(x, k).values
    return race(device, lambda: ops.top_k(x, k)[0], lambda: torch.topk(x, k).values, expected)


def races_on(device, floor, goal=None):
    return {
        f"{device}/argsort/i32": partial(argsort, device, torch.int32, None, floor, goal),
        f"{device}/argsort/i64": partial(argsort, device, torch.int64),
        **{
            f"{device}/argsort/f32/rows of {n}": partial(argsort, device, torch.float32, n)
            for n in (16, 256, 2000, 50257)
        },
        f"{device}/sort/f32": partial(sort, device, torch.float32),
        f"{device}/top_k/100": partial(top_k, device, 100),
        f"{device}/top_k/a tenth": partial(top_k, device, LONG[device] // 10),
        f"{device}/top_k/5000 of 50257": partial(top_k, device, 5000, 50257),
        f"{device}/top_k/50 of 50257": partial(top_k, device, 50, 50257),
        f"{device}/top_k/8 of 256": partial(top_k, device, 8, 256),
    }


def hardware():
    return torch.cuda.get_device_name() if torch.cuda.is_available() else f"{torch.get_num_threads()} threads"


if __name__ == "__main__":
    main(races_on("cpu", 1.5) | (races_on("cuda", 0.7, 1.1) if "cuda" in lw.backends() else {}), hardware)
