"""Products with quantised weights against ones with wide weights, and grouped products against PyTorch's."""

from functools import partial
from itertools import pairwise

import torch
from harness import OURS, Contender, Race, Target, cuda_events, main, wall_clock
from matmul import BF16, hardware, matrix, near, sampled

import lanewise as lw
from lanewise import ops


@lw.fuse
def linear(x, codes, scales):
    return x @ ops.dequantize(codes, scales, dtype=x.dtype).T


@lw.fuse
def for_x(gradient, codes, scales):
    return gradient @ ops.dequantize(codes, scales, dtype=gradient.dtype)


@lw.fuse
def with_wide_weights(x, codes, scales):
    return (x @ ops.dequantize(codes, scales).T).astype(x.dtype)


def race(ours, peer, theirs, check, device, floor, goal):
    contenders = {OURS: Contender(ours, check), peer: Contender(theirs, check)}
    timer, calls = (cuda_events, 8) if device == "cuda" else (wall_clock, 2)
    return Race(contenders, [Target([peer], floor, goal)], timer, calls, rounds=7)


def quantized_weight(columns, depth, bits, dtype, device):
    """Codes, scales for groups of 128, and the weight that PyTorch makes of them."""
    codes, scales = ops.quantize(matrix((columns, depth), dtype, device), bits)
    signed = codes.view(torch.int8)
    numbers = signed if bits == 8 else torch.stack([signed << 4 >> 4, signed >> 4], -1).flatten(1)
    return codes, scales, (numbers * scales.repeat_interleave(128, 1)).to(dtype)


def quantized(rows, depth, columns, bits=4, floor=None, goal=None, device="cuda", multiply=linear):
    dtype = BF16 if device == "cuda" else torch.float32
    codes, scales, w = quantized_weight(columns, depth, bits, dtype, device)
    w = w if multiply is for_x else w.T
    x = matrix((rows, len(w)), dtype, device)
    check = near(sampled(x).double() @ w.double(), dtype, roundings=2 if multiply is with_wide_weights else 1)
    return race(lambda: multiply(x, codes, scales), "torch, wide", lambda: x @ w, check, device, floor, goal)


def uneven_offsets(rows, groups, device, multiple=1):
    """The gaps between random cuts, so some groups are nearly empty and some several times the mean."""
    cuts = torch.randint(rows // multiple + 1, (groups - 1,), generator=torch.Generator().manual_seed(rows)) * multiple
    return torch.tensor([0, *sorted(cuts.tolist()), rows], dtype=torch.int32, device=device)


def in_a_loop(x, w, offsets):
    return torch.cat([x[start:end] @ each.to(x.dtype) for each, (start, end) in zip(w, pairwise(offsets), strict=True)])


def grouped(rows, depth, columns, turned=False, groups=64, device="cuda"):
    dtype = BF16 if device == "cuda" else torch.float32
    x, w = matrix((rows, depth), dtype, device), matrix((groups, depth, columns), dtype, device, turned)
    offsets = uneven_offsets(rows, groups, device)
    ends, on_host = offsets[1:].clone(), offsets.tolist()
    ours, check = partial(ops.grouped_matmul, x, w, offsets), near(sampled(in_a_loop(x.double(), w, on_host)), dtype)
    if device == "cpu":
        return race(ours, "torch, a loop", partial(in_a_loop, x, w, on_host), check, device, None, 1)
    return race(ours, "torch", lambda: torch._grouped_mm(x, w, ends), check, device, 0.85, 1)


def grouped_for_w(rows, depth, columns, groups=64):
    """PyTorch needs each group to be a multiple of 16 bytes long here."""
    x, gradient, w = (matrix(shape, BF16) for shape in [(rows, depth), (rows, columns), (groups, depth, columns)])
    offsets = uneven_offsets(rows, groups, "cuda", multiple=8)
    ends, parts = offsets[1:].clone(), [slice(*each) for each in pairwise(offsets.tolist())]
    exact = torch.stack([sampled(x[part].T).double() @ gradient[part].double() for part in parts])

    @lw.fuse
    def ours(x, w, offsets, gradient):
        return lw.vjp(lambda w: ops.grouped_matmul(x, w, offsets), w)[1](gradient)[0]

    theirs = partial(torch._grouped_mm, x.T, gradient, ends)
    return race(partial(ours, x, w, offsets, gradient), "torch", theirs, near(exact, BF16), "cuda", None, 1)


def cuda_races():
    races = {}
    for depth, columns in ((4096, 14336), (14336, 4096)):
        for rows in (1, 4, 16, 64, 4096):
            targets = {"floor": 1.8, "goal": 3} if rows <= 16 else {}
            races[f"cuda/int4/{rows}x{depth}x{columns}"] = partial(quantized, rows, depth, columns, **targets)
        for rows in (1, 16, 4096):
            name = f"cuda/int4/{rows}x{depth}x{columns}, as f32"
            races[name] = partial(quantized, rows, depth, columns, multiply=with_wide_weights)
        races[f"cuda/int8/16x{depth}x{columns}"] = partial(quantized, 16, depth, columns, bits=8)
    races["cuda/int4/gradient for 2048 rows"] = partial(quantized, 2048, 4096, 4096, multiply=for_x)
    for sides in ((32768, 2048, 2048), (16384, 4096, 1408), (4096, 1024, 4096), (256, 2048, 2048)):
        for layout in ("NN", "NT"):
            races[f"cuda/grouped/{'x'.join(map(str, sides))} {layout}"] = partial(grouped, *sides, layout == "NT")
    return races | {"cuda/grouped/gradient for w": partial(grouped_for_w, 32768, 2048, 2048)}


def cpu_races():
    races = {
        f"cpu/int{bits}/{rows}x4096x4096": partial(quantized, rows, 4096, 4096, bits, device="cpu")
        for bits, rows in ((4, 1), (4, 4), (4, 256), (8, 1))
    }
    return races | {"cpu/grouped/4096x1024x1024": partial(grouped, 4096, 1024, 1024, groups=16, device="cpu")}


if __name__ == "__main__":
    # Asking for the number of GPUs does not start CUDA, so the harness can still fork.
    main(cpu_races() | (cuda_races() if torch.cuda.device_count() else {}), hardware)
