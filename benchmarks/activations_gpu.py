"""Activations and plain kernels on an NVIDIA GPU, against a device copy and PyTorch. Arrays are 256 MiB."""

import os
import sys
from functools import partial

# Each graph is one small kernel, so a pool of compile workers would only add its start-up time.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

import torch
import torch.nn.functional as F
from harness import OURS, Contender, Race, Target, close_to, compiled, cuda_events, main

import lanewise as lw
from lanewise import ops

DEVICE = "cuda"
ARRAY_BYTES = 256 * 2**20
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


@lw.kernel(workgroup_size=64)
def plain_residual_add(residual, branch, out):
    i = lw.global_id()
    if i < len(out):
        out[i] = residual[i] + branch[i]


@lw.kernel(workgroup_size=64)
def plain_sigmoid_gate(gate, branch, out):
    i = lw.global_id()
    if i < len(out):
        out[i] = branch[i] * (1.0 / (1.0 + lw.exp(-gate[i])))


@lw.kernel(workgroup_size=64)
def plain_swiglu(gate, up, out):
    i = lw.global_id()
    if i < len(out):
        out[i] = gate[i] * (up[i] * (1.0 / (1.0 + lw.exp(-gate[i]))))


BINARY = {
    "residual_add": (ops.residual_add, plain_residual_add, lambda a, b: a + b),
    "sigmoid_gate": (ops.sigmoid_gate, plain_sigmoid_gate, lambda a, b: b * torch.sigmoid(a)),
    "swiglu": (ops.swiglu, plain_swiglu, lambda a, b: F.silu(a) * b),
}

UNARY = {
    "relu": (ops.relu, lambda x: torch.relu(x)),
    "leaky_relu": (ops.leaky_relu, lambda x: F.leaky_relu(x)),
    "leaky_relu_sq": (ops.leaky_relu_sq, lambda x: F.leaky_relu(x, 0.5).square()),
    "gelu": (ops.gelu, lambda x: F.gelu(x)),
    "gelu_tanh": (partial(ops.gelu, approximate="tanh"), lambda x: F.gelu(x, approximate="tanh")),
    "silu": (ops.silu, lambda x: F.silu(x)),
    "sigmoid": (ops.sigmoid, lambda x: torch.sigmoid(x)),
    "tanh": (ops.tanh, lambda x: torch.tanh(x)),
    "softplus": (ops.softplus, lambda x: F.softplus(x)),
    "softcap": (lambda x: ops.softcap(x, 30.0), lambda x: 30.0 * torch.tanh(x / 30.0)),
}


def normal(dtype):
    return (2 * torch.randn(ARRAY_BYTES // dtype.itemsize, device=DEVICE)).to(dtype)


def race(contenders, target):
    return Race(contenders, [target], cuda_events, calls=10, rounds=7)


def against_copy(name, dtype, plain):
    """Both sides write to an array that exists already."""
    op, kernel, formula = BINARY[name]
    a, b = normal(dtype), normal(dtype)
    out, copy = torch.full_like(a, torch.nan), torch.full_like(a, torch.nan)

    def launch():
        kernel(a, b, out, groups=-(-len(out) // 64))
        return out

    ours = launch if plain else partial(op, a, b, out=out)
    contenders = {
        OURS: Contender(ours, close_to(formula(a.double(), b.double()), dtype), 3 * ARRAY_BYTES),
        "device copy": Contender(partial(copy.copy_, a), close_to(a.double(), dtype), 2 * ARRAY_BYTES),
    }
    return race(contenders, Target(["device copy"], floor=0.95))


def unary(name, dtype):
    """Every side takes its result from torch's caching allocator."""
    op, formula = UNARY[name]
    x = normal(dtype)
    check = close_to(formula(x.double()), dtype)
    functions = {OURS: op, "torch eager": formula, "torch.compile": compiled(formula)}
    contenders = {key: Contender(partial(f, x), check, 2 * ARRAY_BYTES) for key, f in functions.items()}
    return race(contenders, Target(["torch eager", "torch.compile"], floor=0.97))


def powi():
    signs = normal(torch.float32)
    base = torch.copysign(0.5 + 1.5 * torch.rand_like(signs), signs)
    exponent = torch.randint(-8, 9, base.shape, dtype=torch.int32, device=DEVICE)
    check = close_to(torch.pow(base.double(), exponent.double()), torch.float32)
    functions = {OURS: ops.powi, "torch.pow": torch.pow}
    contenders = {key: Contender(partial(f, base, exponent), check, 3 * ARRAY_BYTES) for key, f in functions.items()}
    return race(contenders, Target(["torch.pow"], floor=1.2))


# The races that need torch.compile take seconds each, so they come last.
RACES = {
    **{
        f"{'kernel' if plain else 'op'}/{name}/{key}": partial(against_copy, name, dtype, plain)
        for plain in (False, True)
        for name in BINARY
        for key, dtype in DTYPES.items()
    },
    "op/powi/f32": powi,
    **{f"unary/{name}/{key}": partial(unary, name, dtype) for key, dtype in DTYPES.items() for name in UNARY},
}


def hardware():
    if not torch.cuda.is_available() or "cuda" not in lw.backends():
        sys.exit("This needs an NVIDIA GPU, a CUDA build of PyTorch and Lanewise's cuda extra.")
    return torch.cuda.get_device_name()


if __name__ == "__main__":
    main(RACES, hardware)
