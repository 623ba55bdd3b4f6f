"""The fused work that the GPU and CPU benchmarks share: each formula in Lanewise and in PyTorch."""

from functools import partial

import torch
import torch.nn.functional as F
from harness import OURS, Contender, compiled

import lanewise as lw
from lanewise import ops

PEERS = ["torch eager", "torch.compile"]


@lw.fuse
def add_and_norm(x, residual, weight):
    hidden = ops.residual_add(residual, x)
    return hidden, ops.rms_norm(hidden, weight)


def torch_add_and_norm(x, residual, weight):
    hidden = residual + x
    return hidden, F.rms_norm(hidden, weight.shape, weight, 1e-6)


@lw.fuse
def entropy(x):
    """Two dependent reductions, and a third beside the second."""
    shifted = x.astype(lw.f32) - x.max(axis=-1, keepdims=True)
    terms = lw.exp(shifted)
    total = terms.sum(axis=-1)
    return lw.log(total) - (terms * shifted).sum(axis=-1) / total


def torch_entropy(x):
    shifted = widened(x) - x.amax(-1, keepdim=True)
    terms = shifted.exp()
    total = terms.sum(-1)
    return total.log() - (terms * shifted).sum(-1) / total


@lw.fuse
def cosine(a, b):
    a, b = a.astype(lw.f32), b.astype(lw.f32)
    return (a * b).sum(axis=-1) * lw.rsqrt((a * a).sum(axis=-1) * (b * b).sum(axis=-1))


def torch_cosine(a, b):
    a, b = widened(a), widened(b)
    return (a * b).sum(-1) * ((a * a).sum(-1) * (b * b).sum(-1)).rsqrt()


@lw.fuse
def clipped_gate(x, gate, weight):
    """A map into a reduction and out of it: each gated row is scaled to a largest magnitude of 1."""
    gated = x.astype(lw.f32) * weight * lw.sigmoid(gate.astype(lw.f32))
    return (gated * (1 / abs(gated).max(axis=-1, keepdims=True))).astype(x.dtype)


def torch_clipped_gate(x, gate, weight):
    gated = widened(x) * weight * widened(gate).sigmoid()
    return (gated * (1 / gated.abs().amax(-1, keepdim=True))).to(x.dtype)


def widened(x):
    return x if x.dtype == torch.float64 else x.float()


# Ours, PyTorch's, and the arguments: m is a matrix, v a vector as long as its rows, and l a label for each row.
LIBRARY = {
    "softmax": (ops.softmax, lambda x: F.softmax(x, -1), "m"),
    "rms_norm": (ops.rms_norm, lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), "mv"),
    "layer_norm": (ops.layer_norm, lambda x, w, b: F.layer_norm(x, w.shape, w, b), "mvv"),
    "add_rms_norm": (add_and_norm, torch_add_and_norm, "mmv"),
    "cross_entropy": (ops.cross_entropy, lambda x, labels: F.cross_entropy(x, labels, reduction="none"), "ml"),
}
OWN = {
    "entropy": (entropy, torch_entropy, "m"),
    "cosine": (cosine, torch_cosine, "mm"),
    "clipped_gate": (clipped_gate, torch_clipped_gate, "mmv"),
}
SWIGLU = (ops.swiglu, lambda gate, up: F.silu(gate) * up, "mm")


def operands(kinds, shape, dtype, device):
    def make(kind):
        if kind == "l":
            return torch.randint(shape[1], shape[:1], device=device)
        return torch.randn(shape if kind == "m" else shape[1:], device=device).to(dtype)

    return [make(kind) for kind in kinds]


def in_f64(arguments):
    return [x.detach().double() if x.is_floating_point() else x for x in arguments]


def agrees_with(reference, dtype, roundings=4):
    """A check against `reference()`, which is in f64 and too large to keep. Terms of a typical size may cancel."""
    tolerance = max(roundings * torch.finfo(dtype).eps, 2e-5)

    def check(results):
        for result, expected in zip(
            *(x if isinstance(x, tuple) else (x,) for x in (results, reference())), strict=True
        ):
            slack = tolerance * float(expected.abs().mean())
            if result.shape != expected.shape or not torch.allclose(result.double(), expected, tolerance, slack):
                raise AssertionError(f"a result of shape {tuple(result.shape)} is wrong")

    return check


def bytes_of(*values):
    return sum(bytes_of(*x) if isinstance(x, tuple | list) else 0 if x is None else x.nbytes for x in values)


def forward(formula, shape, dtype, device):
    ours, theirs, kinds = formula
    arguments = operands(kinds, shape, dtype, device)
    check, traffic = agrees_with(lambda: theirs(*in_f64(arguments)), dtype), bytes_of(arguments, ours(*arguments))
    functions = {OURS: ours, "torch eager": theirs, "torch.compile": compiled(theirs)}
    return {name: Contender(partial(f, *arguments), check, traffic) for name, f in functions.items()}


def backward(formula, shape, dtype, device):
    """The gradients of every float argument. The peers use what their forward pass saved, and we recompute it."""
    ours, theirs, kinds = formula
    arguments = operands(kinds, shape, dtype, device)
    result, pullback = lw.vjp(ours, *arguments)
    gradient = torch.randn_like(result)

    def autograd(function, values):
        values = [x.detach().requires_grad_(x.is_floating_point()) for x in values]
        output = function(*values)
        wanted = [x for x in values if x.requires_grad]
        return partial(torch.autograd.grad, output, wanted, gradient.to(output.dtype), retain_graph=True)

    def run():
        return tuple(each for each in pullback(gradient) if each is not None)

    def check(name):
        """PyTorch may add up a weight's gradient in 16 bits."""
        return agrees_with(lambda: autograd(theirs, in_f64(arguments))(), dtype, 4 if name == OURS else 32)

    traffic = bytes_of(arguments, gradient, run())
    runs = {
        OURS: run,
        "torch eager": autograd(theirs, arguments),
        "torch.compile": autograd(compiled(theirs), arguments),
    }
    return {name: Contender(each, check(name), traffic) for name, each in runs.items()}
