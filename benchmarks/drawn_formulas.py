"""Sixty formulas, with their shapes, dtypes and layouts, against the faster of PyTorch and torch.compile.

They are drawn from the seed in FORMULAS_SEED. One in five is a gradient. They run on a GPU if there is one, unless
the pattern is `cpu/`.
"""

import os
import random
import sys
from functools import partial

import torch
from formula_families import FAMILIES, IN_LANEWISE, IN_TORCH
from harness import OURS, Contender, Race, Target, compiled, cuda_events, main, wall_clock
from matmul import hardware

import lanewise as lw

SEED = int(os.environ.get("FORMULAS_SEED", "2026"))
COUNT = 60
SIZES = {"cuda": 1 << 25, "cpu": 1 << 22}


def drawn(device, seed=SEED):
    """Each case's name, formula, dtype, and whether its gradient is wanted."""
    for number in range(COUNT):
        rng, family = random.Random(seed * COUNT + number), FAMILIES[number % len(FAMILIES)]
        case = family(rng, int(SIZES[device] * rng.uniform(0.5, 2)))
        narrow = [torch.bfloat16, torch.float16] * case.may_be_narrow
        dtype = rng.choice([*[torch.float32] * 5, torch.float64, *narrow[: 1 if device == "cpu" else 2]])
        is_gradient = (number + number // len(FAMILIES)) % 5 == 4
        shapes = " ".join("x".join(map(str, shape)) for shape in case.shapes[:2]) + " turned" * bool(case.layout)
        name = f"{number:02} {'gradient of ' * is_gradient}{case.name} {shapes} {str(dtype).removeprefix('torch.')}"
        yield name, case, dtype, is_gradient


def operands(case, dtype, device):
    first, *others = (torch.randn(shape, device=device).to(dtype) for shape in case.shapes)
    if case.layout:
        first = first.permute(case.layout).contiguous().permute(torch.tensor(case.layout).argsort().tolist())
    return [first, *others]


def written_out(gradient):
    """That of a sum is a broadcast view in PyTorch, and no work."""
    return gradient.contiguous() if 0 in gradient.stride() else gradient


def functions(case, arrays, is_gradient):
    """Ours, PyTorch's, and the arguments of both."""
    ours, theirs = partial(case.formula, IN_LANEWISE), partial(case.formula, IN_TORCH)
    if not is_gradient:
        return lw.fuse(lambda *args: (ours(*args),)), lambda *args: (theirs(*args),), arrays
    return (
        lw.fuse(lambda upstream, *args: lw.vjp(ours, *args)[1](upstream)),
        lambda upstream, *args: tuple(map(written_out, torch.func.vjp(theirs, *args)[1](upstream))),
        [torch.randn_like(theirs(*arrays)), *arrays],
    )


def checker(theirs, args):
    expected = theirs(*(x.double() for x in args))
    allowed = {2: 3e-2, 4: 1e-4, 8: 1e-12}[args[0].itemsize]

    def check(results):
        for found, exact in zip(results, expected, strict=True):
            assert found.shape == exact.shape and (found.double() - exact).norm() <= allowed * exact.norm()

    return check


def race(case, dtype, is_gradient, device):
    torch.manual_seed(0)
    ours, theirs, args = functions(case, operands(case, dtype, device), is_gradient)
    runs, check = {OURS: ours, "torch": theirs, "torch.compile": compiled(theirs)}, checker(theirs, args)
    contenders = {name: Contender(partial(run, *args), check) for name, run in runs.items()}
    timer, calls = (cuda_events, 4) if device == "cuda" else (wall_clock, 2)
    return Race(contenders, [Target(["torch", "torch.compile"], 0.8)], timer, calls, rounds=5)


if __name__ == "__main__":
    # Asking for the number of GPUs does not start CUDA, so the harness can still fork.
    DEVICE = "cuda" if torch.cuda.device_count() and not any("cpu/" in each for each in sys.argv[1:]) else "cpu"
    races = {f"{DEVICE}/{name}": partial(race, *others, DEVICE) for name, *others in drawn(DEVICE)}
    floor, goal = (1.15, 1.35) if DEVICE == "cuda" else (1.35, 2)
    main(races, hardware, mean_floor=floor, mean_of=f"{DEVICE}/", mean_goal=goal)
