"""Calls on tensors that need gradients agree with the same formula in PyTorch, or are refused."""

import gc
import weakref
from collections import namedtuple

import pytest
import torch
import torch.nn.functional as F
from support.tensors import CALLS, assert_same_gradients, double, flip, leaves_like
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import lanewise as lw
from lanewise import ops
from lanewise.graph.functions.function import ArrayFunction


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.sample(1)
def test_results_and_gradients_are_pytorchs(name):
    for _ in range(2):  # The second time is replayed.
        assert_same_gradients(*CALLS[name])


def test_a_backend_serves_both_passes(backend, monkeypatch):
    monkeypatch.setenv("LANEWISE_BACKEND", "no such backend")
    assert_same_gradients(lambda x: ops.silu(x, backend=backend), F.silu, [(3, 5)])


def test_later_steps_plan_nothing(monkeypatch):
    assert_same_gradients(*CALLS["rms_norm"])
    monkeypatch.setattr(ArrayFunction, "_planned", None)
    assert_same_gradients(*CALLS["rms_norm"])


def test_structures_integer_results_and_unused_results():
    Pair = namedtuple("Pair", "a b")

    @lw.fuse
    def f(pair, named, numbers):
        return {
            "y": [pair.a * named["w"][0] * numbers, None],
            "top": ops.argmax(pair.a),
            "unused": lw.sqrt(-(pair.b**2)),
        }

    a, b, w = leaves_like([(3,)] * 3)
    result = f(Pair(a, b), {"w": [w]}, [1.0, 2.0, 3.0])
    assert result["top"] == a.argmax() and not result["top"].requires_grad and result["y"][1] is None
    result["y"][0].sum().backward()
    steps = torch.tensor([1.0, 2.0, 3.0])
    assert_close((a.grad, w.grad, b.grad), (w * steps, a * steps, torch.zeros_like(b)))


def test_only_the_needed_gradients_are_computed():
    @lw.func
    def add(a, b):
        return a + b

    @lw.fuse
    def f(x, y):
        return x * ops.reduce(add, y, 0.0)  # It has no derivative in y.

    x, y = leaves_like([(4,)] * 2)
    f(x, y.detach()).sum().backward()
    assert_close(x.grad, y.sum().expand(4))
    with pytest.raises(lw.Error, match="reduce"):
        f(x, y).sum().backward()


def test_a_gradient_is_laid_out_as_its_tensor():
    x = torch.randn(2, 5, 3, 4).transpose(1, 2).requires_grad_()
    (gradient,) = torch.autograd.grad(ops.silu(x), x, torch.ones(x.shape))
    assert gradient.stride() == x.stride()


def test_a_change_in_place_before_the_backward_pass_is_detected():
    x = torch.randn(4, requires_grad=True) * 2
    y = ops.silu(x)
    with torch.no_grad():
        ops.relu(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_result_may_be_changed_in_place():
    assert_same_gradients(lambda x: ops.silu(x).mul_(3), lambda x: F.silu(x) * 3, [(5,)])


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing(is_reentrant):
    (x,) = leaves_like([(3, 8)])
    checkpoint(lambda x: ops.softmax(ops.silu(x) * 2), x, use_reentrant=is_reentrant)[:, 0].sum().backward()
    assert_close(x.grad, torch.autograd.grad(F.softmax(F.silu(x) * 2, -1)[:, 0].sum(), x)[0])


def test_the_backward_pass_frees_the_arguments_without_a_collection():
    x = torch.randn(4, requires_grad=True) * 2
    ops.silu(x).sum().backward(retain_graph=True)
    gc.disable()
    try:
        y, alive = ops.silu(x), weakref.ref(x.untyped_storage())
        del x
        assert alive() is not None
        y.sum().backward()
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("name", ["swiglu", "rms_norm", "elementwise", "softmax"])
@pytest.mark.sample(1)
def test_second_derivatives_are_pytorchs(name):
    def squared_slopes(function):
        return lambda *xs: sum(
            g.square().sum() for g in torch.autograd.grad(function(*xs).square().sum(), xs, None, True, True)
        )

    ours, theirs, shapes = CALLS[name]
    assert_same_gradients(squared_slopes(ours), squared_slopes(theirs), shapes)


def test_a_second_derivative_of_hand_written_halves_is_refused():
    (x,) = leaves_like([(4,)])
    (slope,) = torch.autograd.grad(flip(x).square().sum(), x, create_graph=True)
    with pytest.raises(lw.Error, match=r"derivative|gradient"):
        slope.square().sum().backward()


def test_lw_vjp_takes_tensors_that_need_gradients():
    scale = 3.0
    assert_same_gradients(lambda x: lw.vjp(lambda y: y * y * scale, x)[0], lambda x: x * x * 3, [(4,)])


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(3))

    @lw.fuse
    def forward(self, x):
        return x * self.weight


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_a_captured_tensor_never_loses_its_gradient(needs_gradient):
    layer, x = Layer(), torch.ones(3, requires_grad=needs_gradient)
    weight = layer.weight
    for function in layer, lw.fuse(lambda x: x * weight):
        with torch.no_grad():
            assert function(x).tolist() == [1, 1, 1]
        with pytest.raises(lw.ArgumentError, match=r"captured.*needs a gradient"):
            function(x)


def test_a_hand_written_half_may_not_capture_one_either():
    weight = torch.ones(3, requires_grad=True)
    with pytest.raises(lw.ArgumentError, match="captures a tensor that needs a gradient"):
        lw.custom_vjp(lambda x: x * weight, lambda gradient, x: gradient * weight)(torch.ones(3, requires_grad=True))


def test_out_and_bare_kernels_are_refused_and_write_nothing():
    plain, leaf = torch.ones(3), torch.ones(3, requires_grad=True)
    with torch.no_grad():
        ops.relu(leaf, out=plain)
    for call in (
        lambda: ops.silu(leaf, out=plain),
        lambda: ops.silu(plain, out=leaf),
        lambda: double(leaf, plain, grid=3),
    ):
        with pytest.raises(lw.ArgumentError, match="needs a gradient"):
            call()
    assert plain.tolist() == leaf.tolist() == [1, 1, 1]


@pytest.mark.parametrize("function", [ops.silu, flip, lambda x: double(x, torch.empty(3), grid=3)])
def test_forward_mode_is_refused(function):
    x = torch.ones(3)
    with forward_ad.dual_level():
        function(x)
        for primal in x, x.clone().requires_grad_():
            with pytest.raises(lw.ArgumentError, match=r"tangent|needs a gradient"):
                function(forward_ad.make_dual(primal, x))
    with pytest.raises(lw.ArgumentError):
        torch.func.jvp(function, (x,), (x,))


def test_batched_gradients_are_refused():
    x = torch.ones(3, requires_grad=True)
    ops.silu(x).backward(torch.ones(3))
    with pytest.raises(lw.ArgumentError):
        torch.autograd.grad(ops.silu(x), x, torch.eye(3), is_grads_batched=True)


def test_autocast_and_inference_mode_leave_other_ops_alone():
    with torch.autocast("cpu", torch.bfloat16):
        assert_same_gradients(ops.silu, F.silu, [(5,)], dtype=torch.float32)
    weight = torch.ones(4, requires_grad=True)
    with torch.inference_mode():
        x = torch.randn(2, 4)
        assert_close(ops.rms_norm(x, weight, out=torch.empty_like(x)), F.rms_norm(x, (4,), weight, 1e-6))


def _squared_layer(x, w, bias):
    return ((x @ w + bias) ** 2).sum()


@pytest.mark.parametrize(
    ("ours", "theirs", "shapes"),
    [
        (ops.matmul, torch.matmul, [(0, 5), (5, 3)]),
        (ops.matmul, torch.matmul, [(3, 5), (5, 0)]),
        (ops.matmul, torch.matmul, [(3, 0), (0, 2)]),
        (ops.silu, F.silu, [(0, 4)]),
        (ops.softmax, lambda x: x.softmax(-1), [(4, 0)]),
        (lw.fuse(lambda x: x[:0] * 2), lambda x: x[:0] * 2, [(3,)]),
        (lw.fuse(_squared_layer), _squared_layer, [(0, 4), (4, 3), (3,)]),
    ],
)
def test_empty_tensors_stay_in_the_graph(ours, theirs, shapes):
    leaves = [torch.ones(shape, requires_grad=True) for shape in shapes]
    found, expected = ours(*leaves), theirs(*leaves)
    assert_close(found, expected)
    assert_close(torch.autograd.grad(found.sum(), leaves), torch.autograd.grad(expected.sum(), leaves))
