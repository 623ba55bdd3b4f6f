"""`linear_cross_entropy`, `dropout` and a selective scan against PyTorch. Each race times both passes."""

from functools import partial

import torch
from harness import OURS, Contender, Race, Target, compiled, cuda_events, main, wall_clock
from torch.nn import functional

from lanewise import ops

BF16, F32 = torch.bfloat16, torch.float32
TIMERS = {"cpu": wall_clock, "cuda": cuda_events}


def both_passes(function, leaves, seed):
    def run():
        result = function(*leaves)
        return result.detach(), *torch.autograd.grad(result, leaves, seed)

    return run


def near(expected, dtype):
    """Each row is held to its own length, so that a few wrong ones cannot hide among the rest."""
    allowed = 4 * torch.finfo(dtype).eps if dtype.itemsize == 2 else 1e-4

    def check(results):
        for k, (found, exact) in enumerate(zip(results, expected, strict=True)):
            assert found.shape == exact.shape, f"result {k} has shape {found.shape}"
            lengths = exact.norm(dim=-1)
            worst = ((found.to(exact.dtype) - exact).norm(dim=-1) / (lengths + 1e-3 * lengths.mean())).max()
            assert worst < allowed, f"a row of result {k} is off by {worst:.1e} of its length"

    return check


def peak_bytes(run, inputs):
    """With the inputs and the results, and without what the checks hold."""
    run()
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    run()
    return torch.cuda.max_memory_allocated() - before + sum(x.nbytes for x in inputs)


def torch_loss(hidden, weight, labels):
    return functional.cross_entropy((hidden @ weight.T).float(), labels, reduction="none")


def exact_loss(hidden, weight, labels, seed):
    """In f32, for a few rows at a time."""
    torch.backends.cuda.matmul.allow_tf32 = False
    weight, losses, slopes = weight.detach().float().requires_grad_(), [], []
    for rows, own, gradient in zip(*(x.detach().split(1024) for x in (hidden, labels, seed)), strict=True):
        rows = rows.float().requires_grad_()
        loss = torch_loss(rows, weight, own)
        loss.backward(gradient)
        losses.append(loss.detach())
        slopes.append(rows.grad)
    return torch.cat(losses), torch.cat(slopes), weight.grad


def linear_cross_entropy(device, dtype, rows, depth, classes, floor=None):
    hidden = torch.randn(rows, depth, device=device).to(dtype).requires_grad_()
    weight = (torch.randn(classes, depth, device=device) * depth**-0.5).to(dtype).requires_grad_()
    labels, seed = torch.randint(classes, (rows,), device=device), torch.rand(rows, device=device) + 0.5
    labels[::17] = -100
    check = near(exact_loss(hidden, weight, labels, seed), dtype)
    peer, theirs = ("torch.compile", compiled(torch_loss)) if device == "cuda" else ("torch", torch_loss)
    functions = {OURS: ops.linear_cross_entropy, peer: theirs}
    runs = {name: both_passes(partial(f, labels=labels), (hidden, weight), seed) for name, f in functions.items()}
    peaks = {name: peak_bytes(run, (hidden, weight)) for name, run in runs.items()} if floor else None
    contenders, target = {name: Contender(run, check) for name, run in runs.items()}, Target([peer], floor, floor and 1)
    return Race(contenders, [target], TIMERS[device], calls=2, rounds=5, peak_bytes=peaks, memory_floor=2.5)


def dropout(device, dtype, shape, p=0.1):
    x, seed = ((torch.rand(shape, device=device) + 1).to(dtype) for _ in range(2))

    def check(results):
        is_kept = results[0] != 0
        assert abs(is_kept.float().mean() - (1 - p)) < 3e-3, "the wrong share is kept"
        near([each.detach().float() * is_kept / (1 - p) for each in (x, seed)], dtype)(results)

    functions = {OURS: partial(ops.dropout, p=p, seed=7), "torch": partial(functional.dropout, p=p)}
    contenders = {name: Contender(both_passes(f, (x.requires_grad_(),), seed), check) for name, f in functions.items()}
    return Race(contenders, [Target(["torch"])], TIMERS[device])


def affine(left, right):
    return left[0] * right[0], right[0] * left[1] + right[1]


def by_doubling(a, b, axis):
    """The parallel scan that plain PyTorch can write, and differentiate."""
    a, b, step = a.movedim(axis, 0), b.movedim(axis, 0), 1
    while step < len(a):
        later = affine((a[:-step], b[:-step]), (a[step:], b[step:]))
        a, b, step = torch.cat([a[:step], later[0]]), torch.cat([b[:step], later[1]]), 2 * step
    return b.movedim(0, axis)


def in_turn(a, b, axis):
    states = [0]
    for factor, term in zip(a.unbind(axis), b.unbind(axis), strict=True):
        states.append(factor * states[-1] + term)
    return torch.stack(states[1:], axis)


def selective_scan(device, shape, axis):
    a, b, seed = 1 - torch.rand(shape, device=device) ** 8, *(torch.randn(shape, device=device) for _ in range(2))
    leaves = a.requires_grad_(), b.requires_grad_()
    check = near(both_passes(partial(in_turn, axis=axis), [x.double() for x in leaves], seed.double())(), F32)
    peer, theirs = ("torch.compile", compiled(by_doubling)) if device == "cuda" else ("torch", by_doubling)
    functions = {OURS: lambda a, b: ops.scan(affine, (a, b), (1, 0), axis)[1], peer: partial(theirs, axis=axis)}
    contenders = {name: Contender(both_passes(f, leaves, seed), check) for name, f in functions.items()}
    return Race(contenders, [Target([peer])], TIMERS[device], calls=3, rounds=5)


CPU_RACES = {
    "cpu/linear_cross_entropy": partial(linear_cross_entropy, "cpu", F32, 1024, 256, 32000),
    "cpu/dropout": partial(dropout, "cpu", F32, (2048, 2048)),
    "cpu/selective scan, middle axis": partial(selective_scan, "cpu", (2, 1024, 512), 1),
    "cpu/selective scan, last axis": partial(selective_scan, "cpu", (2, 512, 1024), 2),
}
CUDA_RACES = {
    "cuda/linear_cross_entropy": partial(linear_cross_entropy, "cuda", BF16, 8192, 2048, 128256, floor=0.75),
    "cuda/dropout, bf16": partial(dropout, "cuda", BF16, (16384, 4096)),
    "cuda/dropout, f32": partial(dropout, "cuda", F32, (16384, 4096)),
    "cuda/selective scan, middle axis": partial(selective_scan, "cuda", (4, 2048, 4096), 1),
    "cuda/selective scan, last axis": partial(selective_scan, "cuda", (4, 4096, 2048), 2),
}


def hardware():
    return torch.cuda.get_device_name() if torch.cuda.is_available() else f"{torch.get_num_threads()} threads"


if __name__ == "__main__":
    main(CPU_RACES | (CUDA_RACES if torch.cuda.device_count() else {}), hardware)
