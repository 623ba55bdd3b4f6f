"""Under autocast, each function has the dtype that PyTorch's has."""

import contextlib

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.tensors import leaves_like
from torch.testing import assert_close

import lanewise as lw
from lanewise import ops


@lw.fuse
def mlp(x, w, v):
    return np.maximum(x @ w, 0) @ v


def torchs_mlp(x, w, v):
    return torch.maximum(x @ w, x.new_zeros(())) @ v


def fused(function, theirs=None):
    return lw.fuse(function), theirs or function


def heads(attend):
    return lambda x: attend(*[x.view(1, 1, 8, 8)] * 3)


FUNCTIONS = {
    "matmul": (lambda x: ops.matmul(x, x), lambda x: x @ x),
    "@": fused(lambda x: x @ x + x),
    "vectors": fused(lambda x: x.reshape(-1) @ x.reshape(-1)),
    "dot": fused(lambda x: np.dot(x, x), lambda x: torch.mm(x, x)),
    "dot of vectors": fused(lambda x: np.dot(x[0], x[1]), lambda x: torch.dot(x.view(-1), x.view(-1))),
    "tensordot": fused(lambda x: np.tensordot(x, x, 1), lambda x: torch.tensordot(x, x, 1)),
    "einsum": fused(lambda x: np.einsum("ij,kj", x, x), lambda x: torch.einsum("ij,kj", x, x)),
    "einsum with no sum": fused(lambda x: np.einsum("ij,ij->ij", x, x), lambda x: torch.einsum("ij,ij->ij", x, x)),
    "attention": (heads(ops.attention), heads(F.scaled_dot_product_attention)),
    "softmax": (ops.softmax, lambda x: x.softmax(-1)),
    "fused softmax": fused(lambda x: ops.softmax(x @ x), lambda x: (x @ x).softmax(-1)),
    "layer_norm": (lambda x: ops.layer_norm(x, x.new_ones(8), x.new_zeros(8)), lambda x: F.layer_norm(x, (8,))),
    "silu": (ops.silu, F.silu),
    "softplus": (ops.softplus, F.softplus),
    "exp": (lw.exp, torch.exp),
    "np.log": fused(lambda x: np.log(x), torch.log),
    "power": fused(lambda x: x**2),
    "sum": fused(lambda x: x.sum(axis=0)),
    "mean": fused(lambda x: x.mean(axis=0)),
    "prod": (ops.prod, torch.prod),
    "cumsum": (lambda x: ops.cumsum(x, axis=0), lambda x: x.cumsum(0)),
}


@contextlib.contextmanager
def autocast(device):
    """`torch.autocast` turns itself off on a machine that has no GPU."""
    dtype = torch.get_autocast_dtype(device)
    torch.set_autocast_enabled(device, True)
    torch.set_autocast_dtype(device, torch.bfloat16)
    try:
        yield
    finally:
        torch.set_autocast_enabled(device, False)
        torch.set_autocast_dtype(device, dtype)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_dtypes(device, dtype):
    with torch._subclasses.FakeTensorMode(), autocast(device):
        x = torch.empty(8, 8, dtype=dtype, device=device)
        found, due = ({name: pair[k](x).dtype for name, pair in FUNCTIONS.items()} for k in (0, 1))
    assert found == due


def whole_numbers(device="cpu"):
    """Their sums are exact in f32, so every order of adding gives the same bits, and rounding an operand shows."""
    tensors = [(x.detach() * 2).round().to(device) for x in leaves_like([(4, 12), (12, 10), (10, 9)], torch.float32)]
    return [(x * (1 + 2**-13)).requires_grad_() for x in tensors]


WAYS = {
    "eager": lambda *_: mlp,
    "vmap": lambda *_: torch.vmap(mlp, (0, None, None)),
    "compile": lambda *_: torch.compile(lambda *args: mlp(*args), backend="aot_eager", fullgraph=True),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.sample(0)
def test_results_and_gradients(way, device):
    tensors, function = whole_numbers(device), WAYS[way]()
    with torch.autocast(device, torch.bfloat16):
        result, expected = function(*tensors), torchs_mlp(*tensors)
    assert_close(result, expected, rtol=0, atol=0)
    assert_close(*(torch.autograd.grad(y.sum(), tensors) for y in (result, expected)), rtol=2**-7, atol=0)
    assert_close(function(*tensors), torchs_mlp(*tensors))


def test_no_replay_outlasts_a_change_of_autocast():
    x, w, _ = (each.detach() for each in whole_numbers())
    for dtype in (None, torch.bfloat16, torch.float16) * 2:
        with torch.autocast("cpu", dtype, enabled=dtype is not None):
            assert_close([ops.matmul(x, w), ops.matmul(x, w)], [x @ w] * 2)


def test_what_autocast_leaves_alone():
    @lw.fuse
    def matmul(x, w):
        with torch.autocast("cpu", enabled=False):
            return x @ w

    x, w, _ = (each.detach() for each in whole_numbers())
    expected = x @ w
    with torch.autocast("cpu", torch.bfloat16):
        assert_close([matmul(x, w), ops.matmul(x, w, out=torch.empty(4, 10))], [expected] * 2)
        assert ops.matmul(x.numpy(), w.numpy()).dtype == np.float32
        assert ops.matmul(x.to("meta"), w.to("meta")).dtype == torch.float32


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["softmax", "exp", "sum", "cumsum", "layer_norm"])
def test_a_gpu_keeps_these_in_f32(name):
    (ours, theirs), x = FUNCTIONS[name], leaves_like([(8, 8)], torch.bfloat16, "cuda")[0].detach()
    assert ours(x).dtype == ours(x).dtype == torch.bfloat16
    with torch.autocast("cuda", torch.bfloat16):
        assert_close(ours(x), theirs(x))
