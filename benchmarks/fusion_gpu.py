"""Reductions, the neural ops, their gradients and users' own formulas on an NVIDIA GPU, against PyTorch."""

import os
from functools import partial

# Each graph is a few small kernels, so a pool of compile workers would only add its start-up time.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

import formulas
import torch
from formulas import LIBRARY, OWN, PEERS, agrees_with
from harness import OURS, Contender, Race, Target, cuda_events, main

import lanewise as lw
from lanewise import ops

GRID = [(1048576, 128), (32768, 4096), (8192, 16384), (4096, 32768), (2048, 50257), (1024, 131072)]
NEIGHBOURS = [(174762, 768), (26214, 5120), (11000, 12289), (883, 152064)]
"""Sizes that nothing was tuned on."""
TYPICAL = (32768, 4096)
MATRIX = (16384, 8192)


def against_torch(contenders, formula, shape, floor):
    sides = contenders(formula, shape, torch.bfloat16, "cuda")
    return Race(sides, [Target(PEERS, floor)], cuda_events, calls=5, rounds=5)


@lw.fuse
def transposed(x):
    return x.T.reshape(-1)


def against_a_copy(ours, theirs, floor):
    x = torch.randn(MATRIX, device="cuda")
    target = torch.empty_like(x)
    contenders = {
        OURS: Contender(partial(ours, x), agrees_with(lambda: theirs(x.double()), x.dtype), x.nbytes + ours(x).nbytes),
        "device copy": Contender(partial(target.copy_, x), agrees_with(x.double, x.dtype), 2 * x.nbytes),
    }
    return Race(contenders, [Target(["device copy"], floor)], cuda_events, calls=5, rounds=5)


def races():
    for group, shapes, floor in (("grid", GRID, 0.95), ("other", NEIGHBOURS, None)):
        for name, formula in LIBRARY.items():
            for shape in shapes if floor or name in ("softmax", "layer_norm") else ():
                yield f"{group}/{name}/{shape[1]}", partial(against_torch, formulas.forward, formula, shape, floor)
    for name, formula in {**LIBRARY, "swiglu": formulas.SWIGLU}.items():
        if name not in ("softmax", "add_rms_norm"):
            yield f"backward/{name}", partial(against_torch, formulas.backward, formula, TYPICAL, 1.0)
    for name, formula in OWN.items():
        yield f"formula/{name}", partial(against_torch, formulas.forward, formula, TYPICAL, 1.0)
    yield "copy/sum", partial(against_a_copy, ops.sum, torch.sum, 0.9)
    yield "copy/column_sums", partial(against_a_copy, partial(ops.sum, axis=0), partial(torch.sum, dim=0), 0.85)
    yield "copy/transpose", partial(against_a_copy, transposed, lambda x: x.T.reshape(-1), 0.8)


if __name__ == "__main__":
    main(dict(races()), torch.cuda.get_device_name, mean_floor=1.2, mean_of="grid/", mean_goal=1.35)
