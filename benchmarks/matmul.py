"""Matrix products against NumPy on the CPU, and against PyTorch on CUDA.

The drawn shapes come from the seed in MATMUL_SEED.
"""

import math
import os
import random
import subprocess
import sys
from functools import partial

import torch
from harness import OURS, Contender, Race, Target, compiled, cuda_events, empty_caches, main, self_timed
from torch.nn import functional

import lanewise as lw
from lanewise import ops

SEED = int(os.environ.get("MATMUL_SEED", "2026"))
GOAL = 1.05
BF16 = torch.bfloat16


def matrix(shape, dtype, device="cuda", turned=False, scale=1):
    x = (torch.randn((*shape[:-2], shape[-1], shape[-2]) if turned else shape, device=device) * scale).to(dtype)
    return x.mT if turned else x


def near(exact, dtype, roundings=1):
    """For a sample of the rows. A 16-bit result may be off by some roundings, and f32 by far less than TF32."""
    allowed = torch.finfo(dtype).eps * (roundings if dtype.itemsize == 2 else 600)

    def check(result):
        error = (sampled(torch.as_tensor(result)).double() - exact).abs()
        worst = (error / (exact.abs() + exact.square().mean().sqrt())).max()
        assert worst < allowed, f"the result is off by {worst:.1e} of a typical element"

    return check


def sampled(x):
    return torch.cat([x[..., ::37, :], x[..., -1:, :]], -2) if x.ndim > 1 else x


def exactly(a, b):
    found = sampled(a.float() if a.itemsize == 1 else a).double() @ b.double()
    return found if b.ndim > 1 or a.ndim == 1 else a.double() @ b.double()


def on_gpu(ours, peers, check, floor):
    torch.backends.cuda.matmul.allow_tf32 = False
    contenders = {name: Contender(run, check) for name, run in {OURS: ours, **peers}.items()}
    return Race(contenders, [Target(list(peers), floor, GOAL)], cuda_events, calls=4, rounds=7)


def on_cpu(a_shape, b_shape, dtype=torch.float32, turned=False, floor=None):
    a, b = matrix(a_shape, dtype, "cpu"), matrix(b_shape, dtype, "cpu", turned)
    check, a, b = near(exactly(a, b), dtype), a.numpy(), b.numpy()
    contenders = {OURS: Contender(lambda: ops.matmul(a, b), check), "NumPy": Contender(lambda: a @ b, check)}
    return Race(contenders, [Target(["NumPy"], floor)], calls=1 if min(a.ndim, b.ndim) > 1 else 5, rounds=9)


def product(rows, depth, columns, floor, layout="NT", dtype=BF16, gpu=""):
    """`layout` says for each operand whether it is transposed. With `gpu`, the code is that of another GPU."""
    a, b = (
        matrix(s, dtype, turned=way == "T") for s, way in zip([(rows, depth), (depth, columns)], layout, strict=True)
    )

    # A kernel is compiled once in a process, so one for another GPU needs a function of its own.
    def for_another_gpu(a, b):
        return a @ b

    multiply = lw.fuse(for_another_gpu) if gpu else ops.matmul
    os.environ["LANEWISE_GPU"] = gpu
    multiply(a, b)
    del os.environ["LANEWISE_GPU"]
    return on_gpu(lambda: multiply(a, b), {"torch": lambda: a @ b}, near(exactly(a, b), dtype), floor)


@lw.kernel(workgroup_size=256)
def linear(x, w, out):
    row, column = lw.group_id(0) * 128, lw.group_id(1) * 256
    acc = lw.tile_zeros((128, 256), lw.f32)
    for k in range(0, x.shape[1], 64):
        a = lw.tile_load(x, (row, k), (128, 64))
        b = lw.tile_load(w, (column, k), (256, 64))
        acc = lw.tile_dot(a, b.T, acc)
    lw.tile_store(out, (row, column), acc)


def users_kernel(n):
    x, w, out = (matrix((n, n), BF16) for _ in range(3))

    def ours():
        linear(x, w, out, groups=(n // 128, n // 256))
        return out

    return on_gpu(ours, {"torch": lambda: x @ w.T}, near(exactly(x, w.T), BF16), 0.9)


FUSED = {
    "SwiGLU": lambda f, x, w, v: f.silu(x @ w.T) * (x @ v.T),
    "bias and GELU": lambda f, x, w, bias: f.gelu(x @ w.T + bias),
    "residual": lambda f, x, w, residual: residual + x @ w.T,
}


def fused(name, rows, depth, columns):
    formula, scale = FUSED[name], depth**-0.5
    x, w = matrix((rows, depth), BF16), matrix((columns, depth), BF16, scale=scale)
    third = {"SwiGLU": (columns, depth), "bias and GELU": (columns,), "residual": (rows, columns)}[name]
    third = matrix(third, BF16, scale=scale if name == "SwiGLU" else 1)
    exact = formula(
        functional, sampled(x).double(), w.double(), (sampled(third) if name == "residual" else third).double()
    )
    ours, theirs = lw.fuse(partial(formula, ops)), compiled(lambda *args: formula(functional, *args))
    peers = {"torch": lambda: formula(functional, x, w, third), "torch.compile": lambda: theirs(x, w, third)}
    return on_gpu(lambda: ours(x, w, third), peers, near(exact, BF16, roundings=4), 1.03)


def eight_bit_floats(n, mode):
    a, b = (matrix((n, n), torch.float8_e4m3fn, turned=turned) for turned in (False, True))
    ours, one = lw.fuse(lambda a, b: ops.matmul(a, b, dtype=lw.bf16), math=mode), torch.ones((), device="cuda")
    peers = {"torch": lambda: torch._scaled_mm(a, b, one, one, out_dtype=BF16)}
    return on_gpu(lambda: ours(a, b), peers, near(exactly(a, b), BF16), 0.8)


def bytes_(n):
    a, b = (matrix((n, n), torch.int8, turned=turned, scale=30) for turned in (False, True))
    exact = exactly(a, b)

    def check(result):
        assert torch.equal(sampled(result).double(), exact)

    return on_gpu(lambda: ops.matmul(a, b, dtype=lw.i32), {"torch": lambda: torch._int_mm(a, b)}, check, None)


FIRST_CALL = """
import time, torch, lanewise as lw
a = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
torch.cuda.synchronize()
start = time.perf_counter()
lw.ops.matmul(a, a.T)
torch.cuda.synchronize()
print(time.perf_counter() - start)
"""


def first_call():
    """In a new process with an empty cache. The peer is the limit of two seconds."""

    def seconds():
        with empty_caches() as environment:
            return float(subprocess.check_output([sys.executable, "-c", FIRST_CALL], env=environment))

    def check(seconds):
        assert 0 < seconds < math.inf

    contenders = {OURS: Contender(seconds, check), "2 s": Contender(lambda: 2.0, check)}
    return Race(contenders, [Target(["2 s"], 1)], self_timed, calls=1, rounds=1)


def drawn():
    rng = random.Random(SEED)
    for number in range(40):
        sides, layout = [rng.randrange(512, 16385, 8) for _ in range(3)], ("NN", "NT", "TN", "TT")[number % 4]
        yield f"cuda/drawn/{'x'.join(map(str, sides))} {layout}", partial(product, *sides, 0.65, layout)


def cuda_races():
    races = dict(drawn())
    for n in (4096, 8192):
        races[f"cuda/bf16/{n}"] = partial(product, n, n, n, 0.97)
        races[f"cuda/bf16/{n}, a user's kernel"] = partial(users_kernel, n)
    for rows in (1, 8, 16, 24, 40, 64):
        for depth, columns, layout in ((4096, 14336, "NN"), (4096, 14336, "NT"), (14336, 4096, "NT")):
            races[f"cuda/rows/{rows}x{depth}x{columns} {layout}"] = partial(product, rows, depth, columns, 0.85, layout)
    for name in FUSED:
        races[f"cuda/fused/{name}, 4096"] = partial(fused, name, 4096, 4096, 4096)
        races[f"cuda/fused/{name}, wide"] = partial(fused, name, 8192, 4096, 14336)
    for layout in ("NN", "NT"):
        races[f"cuda/f32/4096 {layout}"] = partial(product, 4096, 4096, 4096, 0.8, layout, torch.float32)
        races[f"cuda/f64/4096 {layout}"] = partial(product, 4096, 4096, 4096, 0.7, layout, torch.float64)
    return races | {
        "cuda/bf16/4095": partial(product, 4095, 4095, 4095, 1.5, "NN"),
        "cuda/bf16/4096 by mma.sync": partial(product, 4096, 4096, 4096, 0.35, gpu="sm_80"),
        "cuda/fp8/8192": partial(eight_bit_floats, 8192, "accurate"),
        "cuda/fp8/8192, fast": partial(eight_bit_floats, 8192, "fast"),
        "cuda/i8/4096": partial(bytes_, 4096),
        "cuda/f32/8192": partial(product, 8192, 8192, 8192, None, "NN", torch.float32),
        "cuda/f32/4 rows x matrix": partial(product, 4, 8192, 8192, None, "NN", torch.float32),
        "cuda/f32/1 row x transposed": partial(product, 1, 8192, 8192, None, "NT", torch.float32),
        "cuda/f32/1001": partial(product, 1001, 1001, 1001, None, "NN", torch.float32),
        "cuda/first call": first_call,
    }


def cpu_races(n=2048):
    square, wide = partial(on_cpu, (n, n), (n, n)), (2 * n, 2 * n)
    return {
        f"cpu/f32/{n}": partial(square, floor=0.95),
        f"cpu/f32/{n} transposed": partial(square, turned=True, floor=0.95),
        f"cpu/f64/{n}": partial(square, torch.float64),
        "cpu/f32/1001": partial(on_cpu, (1001, 1001), (1001, 1001)),
        "cpu/f32/batch of 64x64": partial(on_cpu, (n, 64, 64), (n, 64, 64)),
        "cpu/f32/matrix x vector": partial(on_cpu, wide, (2 * n,), floor=0.9),
        "cpu/f32/vector x matrix": partial(on_cpu, (2 * n,), wide, floor=0.9),
        "cpu/f32/vector x transposed": partial(on_cpu, (2 * n,), wide, turned=True, floor=0.9),
        "cpu/f32/4 rows x matrix": partial(on_cpu, (4, 2 * n), wide),
    }


def hardware():
    return torch.cuda.get_device_name() if torch.cuda.is_available() else f"{torch.get_num_threads()} threads"


if __name__ == "__main__":
    # Asking for the number of GPUs does not start CUDA, so the harness can still fork.
    races = cpu_races() | (cuda_races() if torch.cuda.device_count() else {})
    main(races, hardware, mean_floor=0.92, mean_of="cuda/drawn/", mean_goal=GOAL)
