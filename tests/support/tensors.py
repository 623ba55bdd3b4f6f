"""Calls on PyTorch tensors, each beside the same formula in PyTorch."""

import torch
import torch.nn.functional as F
from torch.testing import assert_close

import lanewise as lw
from lanewise import ops


@lw.kernel
def double(x, out):
    i = lw.global_id()
    out[i] = 2 * x[i]


@lw.kernel
def _reverse(x, out):
    i = lw.global_id()
    out[i] = x[len(x) - 1 - i]


def _reversed(x):
    out = torch.empty_like(x)
    _reverse(x, out, grid=len(x))
    return out


flip = lw.custom_vjp(_reversed, lambda gradient, x: _reversed(gradient))


@lw.elementwise
def power_gate(x, y, n):
    return x**n * lw.tanh(y)


@lw.fuse
def block(x, residual, weight, gain=1.0):
    h = ops.residual_add(residual, x * gain)
    return h, ops.rms_norm(h, weight)


@lw.fuse
def flipped_square(x):
    return flip(x * x)


def _labels(x):
    return torch.arange(len(x), device=x.device) % 3


CALLS = {
    "swiglu": (ops.swiglu, lambda gate, up: F.silu(gate) * up, [(3, 8), (3, 8)]),
    "one tensor twice": (lambda x: ops.swiglu(x, x), lambda x: F.silu(x) * x, [(3, 8)]),
    "rms_norm": (ops.rms_norm, lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), [(2, 3, 8), (8,)]),
    "softmax": (lambda x: ops.softmax(x, axis=0), lambda x: F.softmax(x, 0), [(3, 8)]),
    "gelu": (lambda x: ops.gelu(x.T, "tanh"), lambda x: F.gelu(x.T, approximate="tanh"), [(3, 8)]),
    "embedding": (lambda x: ops.embedding(x, _labels(x)), lambda x: x[_labels(x)], [(5, 4)]),
    "math": (lambda x: lw.exp(lw.cast(x, lw.f64)) + 1, lambda x: x.exp() + 1, [(7,)]),
    "elementwise": (lambda x, y: power_gate(x, y, 3), lambda x, y: x**3 * y.tanh(), [(3, 1), (4,)]),
    "fused": (
        lambda x, r, w: torch.mul(*block(x, r, gain=0.5, weight=w)),
        lambda x, r, w: (r + x / 2) * F.rms_norm(r + x / 2, w.shape, w, 1e-6),
        [(3, 8), (3, 8), (8,)],
    ),
    "custom_vjp": (flip, lambda x: x.flip(0), [(5,)]),
    "custom_vjp, fused": (flipped_square, lambda x: (x * x).flip(0), [(5,)]),
}
"""Ours, PyTorch's, and the shapes of their arguments."""


def leaves_like(shapes, dtype=torch.float64, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator, dtype=dtype).to(device).requires_grad_() for shape in shapes]


def assert_same_gradients(ours, theirs, shapes, dtype=torch.float64, device="cpu"):
    tensors = leaves_like(shapes, dtype, device)
    result, expected = ours(*tensors), theirs(*tensors)
    assert_close(result, expected)
    seed = torch.linspace(-1, 2, expected.numel(), dtype=dtype, device=device).reshape(expected.shape)
    assert_close(torch.autograd.grad(result, tensors, seed), torch.autograd.grad(expected, tensors, seed))
