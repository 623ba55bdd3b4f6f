"""Native host code: a function under `jax.jit` against plain JAX, and an export against the same call in Python."""

import ctypes
import importlib
import os
import subprocess
import tempfile
from functools import partial

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import numpy as np
import torch
from harness import OURS, Contender, Race, Target, close_to, main, wall_clock

import lanewise as lw
from lanewise import ops
from lanewise.runtime import backends


@lw.fuse
def gated(a, b):
    return a * lw.sigmoid(b) + b


@lw.fuse
def network(x, first, second):
    return ops.softmax(ops.gelu(x @ first) @ second)


@lw.fuse
def diffuse(u):
    for _ in range(100):
        u = u + 0.1 * (np.roll(u, 1) - 2 * u + np.roll(u, -1))
    return u


EXPORTS = {
    "small": (gated, [(1024,)] * 2, 300),
    "softmax": (ops.softmax, [(2048, 1024)], 20),
    "network": (network, [(64, 256), (256, 1024), (1024, 256)], 20),
    "loop": (diffuse, [(4096,)], 20),
}


def under_jit(device, with_gradient):
    jax = importlib.import_module("jax")
    a, b = (torch.randn(1024, generator=torch.Generator().manual_seed(k)) for k in range(2))
    gate = torch.sigmoid(b.double())
    check = close_to(gate if with_gradient else a * gate + b, torch.float32)
    arrays = [jax.device_put(x.numpy(), jax.devices(device)[0]) for x in (a, b)]

    def contender(function):
        compiled = jax.jit(jax.grad(lambda a, b: function(a, b).sum()) if with_gradient else function)
        return Contender(lambda: compiled(*arrays).block_until_ready(), lambda found: check(np.array(found)))

    contenders = {OURS: contender(gated), "jax.jit": contender(lambda a, b: a * jax.nn.sigmoid(b) + b)}
    return Race(contenders, [Target(["jax.jit"], floor=1 / 2.5)], calls=300, rounds=15)


def until_done(run, calls):
    """Seconds a call, for the host and the GPU together."""
    return wall_clock(lambda: ([run() for _ in range(calls)], torch.cuda.synchronize()), 1) / calls


def exported(device, function, shapes, calls):
    """The export is called through ctypes, whose own time counts against it."""
    torch.manual_seed(0)
    tensors = [torch.randn(shape, device=device) / 4 for shape in shapes]
    given = tensors if device == "cuda" else [x.numpy() for x in tensors]
    expected = torch.as_tensor(function(*given))
    with tempfile.TemporaryDirectory() as folder:
        made = lw.export(function, *given, path=folder, backend=device)
        subprocess.run(["gcc", "-shared", made.object, "-lm", "-o", library := f"{folder}/export.so"], check=True)
        native = getattr(ctypes.CDLL(library), made.name)
    result = torch.empty_like(expected)
    pointers = [ctypes.c_void_p(x.data_ptr()) for x in (*tensors, result)] + [None] * (device == "cuda")

    def check(found):
        assert torch.equal(torch.as_tensor(found), expected), "the bits differ"

    def check_export(status):
        assert status == 0, f"the status is {status}"
        check(result)

    contenders = {
        OURS: Contender(partial(native, *pointers), check_export),
        "Python": Contender(partial(function, *given), check),
    }
    return Race(contenders, [Target(["Python"], floor=1)], until_done if device == "cuda" else wall_clock, calls, 15)


RACES = {}
for device in ["cpu", *["cuda"] * torch.cuda.is_available()]:
    RACES[f"{device}/jax/small"] = partial(under_jit, device, False)
    RACES[f"{device}/jax/small_gradient"] = partial(under_jit, device, True)
    RACES |= {f"{device}/export/{name}": partial(exported, device, *case) for name, case in EXPORTS.items()}

if __name__ == "__main__":
    main(
        RACES, lambda: "; ".join(backends.get(name).describe()[0] for name in ("cpu", "cuda") if name in lw.backends())
    )
