"""The webgpu backend against our own cuda backend, on one NVIDIA GPU. Arrays are 256 MiB, and stay on the device."""

import time
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from harness import OURS, Contender, Race, Target, close_to, main, self_timed

import lanewise as lw
from lanewise import ops
from lanewise.runtime import backends

ARRAY_BYTES = 256 * 2**20
ROWS = (16384, 4096)
CALLS = 200
"""In one timing, so that the one wait at its end hardly counts."""
DTYPES = {"f32": torch.float32, "f16": torch.float16}


def contender(backend, op, inputs, expected, check):
    arrays = [lw.asarray(each.cpu().numpy(), backend=backend) for each in inputs]
    out = lw.empty(tuple(expected.shape), inputs[0].dtype, backend=backend)

    def run():
        lw.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            op(*arrays, out=out)
        lw.synchronize()
        return (time.perf_counter() - start) / CALLS

    traffic = sum(each.nbytes for each in inputs) + expected.numel() * inputs[0].itemsize
    return Contender(run, lambda _: check(torch.from_numpy(out.numpy()).cuda()), traffic)


def race(op, inputs, expected, floor, check=None):
    adapter = backends.get("webgpu").describe()[0]
    if "NVIDIA" not in adapter:
        raise RuntimeError(f"WebGPU is not on CUDA's GPU: {adapter}")
    check = check or close_to(expected, inputs[0].dtype)
    names = {OURS: "webgpu", "our cuda backend": "cuda"}
    contenders = {name: contender(backend, op, inputs, expected, check) for name, backend in names.items()}
    return Race(contenders, [Target(["our cuda backend"], floor)], self_timed, calls=1, rounds=5)


def elementwise(op, formula, dtype):
    a, b = ((2 * torch.randn(ARRAY_BYTES // dtype.itemsize, device="cuda")).to(dtype) for _ in range(2))
    return race(op, [a, b], formula(a.double(), b.double()), 0.85)


def total(axis):
    x = torch.randn(ROWS, device="cuda")
    expected, slack = x.double().sum(axis), 1e-7 * float(x.abs().sum(axis).max())

    def check(result):
        np.testing.assert_allclose(result.cpu().numpy(), expected.cpu().numpy(), rtol=0, atol=slack)

    return race(partial(ops.sum, axis=axis), [x], expected, 0.7, check)


def softmax():
    x = torch.randn(ROWS, device="cuda")
    return race(ops.softmax, [x], x.double().softmax(-1), 0.7)


def rms_norm():
    x, weight = torch.randn(ROWS, device="cuda"), torch.randn(ROWS[1], device="cuda")
    return race(ops.rms_norm, [x, weight], F.rms_norm(x.double(), ROWS[1:], weight.double(), 1e-6), 0.7)


FORMULAS = {"residual_add": lambda a, b: a + b, "swiglu": lambda a, b: F.silu(a) * b}
RACES = {
    **{
        f"{name} {label}": partial(elementwise, getattr(ops, name), formula, dtype)
        for name, formula in FORMULAS.items()
        for label, dtype in DTYPES.items()
    },
    "sum f32": partial(total, None),
    "sum of rows f32": partial(total, -1),
    "softmax f32": softmax,
    "rms_norm f32": rms_norm,
}

if __name__ == "__main__":
    main(RACES, lambda: backends.get("webgpu").describe()[0])
