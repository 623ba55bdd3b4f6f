"""What a fused function costs beside its kernels: the host's time, copies and products that are made again.

Each peer is Lanewise doing the least that the job needs, or the plain function. CUDA races run if there is a GPU.
"""

from functools import partial

import numpy as np
import torch
from harness import OURS, Contender, Race, Target, cuda_events, main, wall_clock
from launches import host_time

import lanewise as lw
from lanewise import ops
from lanewise.runtime import backends


def normal(device, *shapes):
    """NumPy's arrays on the CPU, and tensors on a GPU."""
    tensors = [torch.randn(shape, device=device) for shape in shapes]
    return [each.numpy() for each in tensors] if device == "cpu" else tensors


def wide(*arrays):
    return [torch.as_tensor(each).double() for each in arrays]


def gives(run, expected):
    """Within f32's rounding of a long sum."""

    def check(result):
        torch.testing.assert_close(*wide(result), expected, rtol=0, atol=2e-5 * float(expected.detach().abs().max()))

    return Contender(run, check)


def tiny_layer(device):
    a, b, c = normal(device, (8, 8), (8, 8), (8,))
    layer, (p, q, r) = lw.fuse(lambda a, b, c: ops.relu((a * 2) @ b + c)), wide(a, b, c)
    contenders = {
        OURS: gives(lambda: layer(a, b, c), ((p * 2) @ q + r).relu()),
        "ops.matmul": gives(lambda: ops.matmul(a, b), p @ q),
    }
    return Race(contenders, [Target(["ops.matmul"], floor=1 / 3)], host_time, 200, 31)


@lw.fuse
def with_arguments(x, weight):
    return x * weight + 1


@lw.fuse
def with_a_range(x):
    return x * np.arange(x.shape[-1], dtype=np.float32) + 1


class Scale:
    def __init__(self, weight):
        self.weight = weight

    @lw.fuse
    def apply(self, x):
        return x * self.weight + 1


def captured(device, is_constant):
    x, weight = normal(device, (4, 64), (64,))
    if is_constant:
        weight[:] = torch.arange(64)
    layer, expected = Scale(weight), torch.mul(*wide(x, weight)) + 1
    contenders = {
        OURS: gives((lambda: with_a_range(x)) if is_constant else (lambda: layer.apply(x)), expected),
        "with arguments": gives(lambda: with_arguments(x, weight), expected),
    }
    return Race(contenders, [Target(["with arguments"], floor=1 / 1.5)], host_time, 300, 31)


def transposed(device, first, second):
    a, b = normal(device, first, second)
    product, (p, q) = lw.fuse(lambda a, b: a @ b.mT), wide(a, b)
    assert len(product.explain(a, b).kernels) == 1, "an operand or the result is copied"
    contenders = {OURS: gives(lambda: product(a, b), p @ q.mT), "unfused": gives(lambda: ops.matmul(a, b.mT), p @ q.mT)}
    return Race(contenders, [Target(["unfused"], floor=0.95, goal=1)], TIMERS[device], 5, 21)


@lw.fuse
def add_to_interior(u, v):
    u[1:-1, 1:-1] += 0.25 * v * v


@lw.fuse
def add_to_row(u, v):
    u[7] += 0.25 * v * v


@lw.fuse
def add_to_all(u, v):
    return u + 0.25 * v * v


def write(device, function, key, timer, calls):
    """The peer is given an array that is only as large as what is written."""
    (u,) = normal(device, (4096, 4096))
    v, part = normal(device, *[u[key].shape] * 2)
    (expected,) = wide(u)

    def check(_):
        """It comes after the call that compiles, and one more."""
        expected[key] += 0.5 * wide(v)[0] ** 2
        torch.testing.assert_close(*wide(u), expected, rtol=1e-5, atol=1e-5)

    twice = wide(part)[0] + 0.5 * wide(v)[0] ** 2
    contenders = {
        OURS: Contender(lambda: function(u, v), check),
        "the part alone": gives(lambda: add_to_all(part, v, out=part), twice),
    }
    return Race(contenders, [Target(["the part alone"], floor=0.5, goal=1)], timer or TIMERS[device], calls, 15)


def swiglu_backward(device):
    """The peer is the six products by themselves."""
    rows, width, hidden = (256, 256, 688) if device == "cpu" else (2048, 1024, 2752)
    x, gradient, gate, up, down = normal(device, *[(rows, width)] * 2, *[(hidden, width)] * 2, (width, hidden))
    gate, up = gate / width**0.5, up / width**0.5
    pullback = lw.vjp(lambda x, gate, up, down: ops.swiglu(x @ gate.T, x @ up.T) @ down.T, x, gate, up, down)[1]
    assert sum("matmul" in kernel.operations for kernel in pullback.explain(gradient).kernels) == 6
    p, q, r, s, g = wide(x, gate, up, down, gradient)
    (torch.nn.functional.silu(p.requires_grad_() @ q.T) * (p @ r.T) @ s.T).backward(g)
    (h,) = normal(device, (rows, hidden))
    pairs = (gradient.T, h), (h.T, x), (h.T, x), (h, gate), (h, up), (gradient, down)
    contenders = {
        OURS: gives(lambda: pullback(gradient)[0], p.grad),
        "six products": gives(lambda: [ops.matmul(*pair) for pair in pairs][-1], g @ s),
    }
    return Race(contenders, [Target(["six products"], floor=6 / 7, goal=1)], TIMERS[device], 3, 15)


TIMERS = {"cpu": wall_clock, "cuda": cuda_events}
RACES = {}
for device in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:
    side = 1024 if device == "cpu" else 4096
    races = {
        "tiny_layer": tiny_layer,
        "constant_array": partial(captured, is_constant=True),
        "captured_array": partial(captured, is_constant=False),
        "x @ w.T": partial(transposed, first=(16, side), second=(side, side)),
        "q @ k.mT": partial(transposed, first=(8, side // 4, 64), second=(8, side // 4, 64)),
        "write_interior": partial(write, function=add_to_interior, key=np.s_[1:-1, 1:-1], timer=None, calls=3),
        "write_row": partial(write, function=add_to_row, key=7, timer=host_time, calls=200),
        "swiglu_backward": swiglu_backward,
    }
    RACES |= {f"{device}/{name}": partial(build, device) for name, build in races.items()}

if __name__ == "__main__":
    main(
        RACES, lambda: "; ".join(backends.get(name).describe()[0] for name in ("cpu", "cuda") if name in lw.backends())
    )
