"""A gradient belongs to its forward call, whatever has changed since."""

import types

import numpy as np
import pytest
import torch
from support.fusion import assert_same, normal
from torch.testing import assert_close

import lanewise as lw
from lanewise import ops

COMPILERS = [lambda f: f, lambda f: torch.compile(f, backend="aot_eager")]


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("wrap", COMPILERS)
def test_a_random_mask_is_that_of_the_forward_call(wrap):
    drop = lw.fuse(lambda x: x * (torch.rand(64) > 0.5))
    step, masks = wrap(lambda x: drop(x)), set()
    for _ in range(3):
        x = torch.ones(64, requires_grad=True)
        (y := step(x)).sum().backward()
        assert torch.equal(x.grad, y.detach())
        masks.add(tuple(y.tolist()))
    assert len(masks) == 3


@pytest.mark.parametrize("wrap", COMPILERS)
def test_state_that_changes_between_calls(wrap):
    state = types.SimpleNamespace()
    scale = lw.fuse(lambda x: x * state.s)
    step = wrap(lambda x: scale(x))
    x = h = torch.ones(2, requires_grad=True)
    for state.s in (2.0, 3.0, 5.0):
        h = step(h)
    h.sum().backward()
    assert x.grad.tolist() == [30, 30]


def test_a_closure_in_a_loop():
    x = h = torch.ones(2, requires_grad=True)
    for s in (2.0, 3.0, 5.0):
        h = lw.fuse(lambda x: x * s)(h)  # noqa: B023
    h.sum().backward()
    assert x.grad.tolist() == [30, 30]


def test_a_pullback_keeps_the_old_values(backend):
    weight, x = np.array([3.0], np.float32), np.array([2.0], np.float32)
    step = lw.fuse(lambda x: x * x * weight)
    for _ in range(2):
        x[0], weight[0] = 2, 3
        pullback = lw.vjp(step, x, backend=backend)[1]
        step(x, out=x)
        weight[0] = 100
        assert pullback(np.ones(1, np.float32))[0] == 12


def test_autograd_detects_a_change_to_what_it_needs():
    weight, x = torch.full((2,), 3.0), torch.ones(2, requires_grad=True)
    y = lw.fuse(lambda x: x * weight)(x)
    weight += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def updated(h, g, total):
    h[1:] *= h[:-1] * g
    total += lw.stop_gradient(h.sum())
    return h, h * h


@pytest.mark.parametrize("wrap", COMPILERS)
@pytest.mark.sample(1)
def test_writes_to_tensors_are_recorded(wrap):
    def run(function):
        x, g, total = (
            torch.arange(1.0, 5.0, requires_grad=True),
            torch.full((3,), 2.0, requires_grad=True),
            torch.ones(()),
        )
        h = x * 1
        same, squares = function(h, g, total)
        (h.sum() + squares.sum()).backward()
        assert not total.requires_grad
        return same, h, squares, total, x.grad, g.grad

    def in_torch(h, g, total):
        h[1:] = h[1:].clone() * h[:-1].clone() * g
        total += h.sum().detach()
        return h, h * h

    fused = lw.fuse(updated)
    assert_close(run(wrap(lambda *args: fused(*args))), run(in_torch))


def test_a_leaf_is_written_only_without_gradients():
    descend, w = lw.fuse(lambda w, g: w.__isub__(g)), torch.ones(2, requires_grad=True)
    for target in w, w[:]:
        with pytest.raises(lw.ArgumentError, match="leaf"):
            descend(target, torch.ones(2))
    version = w._version
    with torch.no_grad():
        assert descend(w, torch.ones(2)) is w
    assert w.tolist() == [0, 0] and w._version > version


def test_a_stored_tensor_has_its_gradient():
    state = types.SimpleNamespace()

    def function(x):
        state.kept = x * 3
        return x * 2

    x = torch.ones(2, requires_grad=True)
    (lw.fuse(function)(x) + state.kept).sum().backward()
    assert x.grad.tolist() == [5, 5]


def mlp(x, gate, up, down):
    return ops.swiglu(x @ gate.T, x @ up.T) @ down.T


@pytest.mark.sample(0)
def test_the_backward_pass_makes_no_product_again():
    args = normal(8, 16), normal(24, 16, seed=1), normal(24, 16, seed=2), normal(16, 24, seed=3)
    result, pullback = lw.vjp(mlp, *args)
    kernels = pullback.explain(result).kernels
    assert sum("matmul" in kernel.operations for kernel in kernels) == 6
    assert all(kernel.operations for kernel in kernels), "a kernel only copies"
    tensors = [torch.from_numpy(x).requires_grad_() for x in args]
    x, gate, up, down = tensors
    expected = (torch.nn.functional.silu(x @ gate.T) * (x @ up.T)) @ down.T
    assert_close(
        list(map(torch.from_numpy, pullback(result))),
        list(torch.autograd.grad(expected, tensors, expected)),
        rtol=1e-4,
        atol=1e-2,
    )


@pytest.mark.parametrize(
    "function", [lambda x, w: lw.tanh(lw.tanh(x @ w) @ w), lambda x, w: x * x * lw.stop_gradient(x @ w)]
)
@pytest.mark.sample(1)
def test_second_derivatives_go_through_what_was_saved(function):
    def slopes(function):
        x, w = (torch.from_numpy(normal(3, 3, dtype=np.float64, seed=k)).requires_grad_() for k in (0, 1))
        first = torch.autograd.grad(function(x, w).square().sum(), x, create_graph=True)[0]
        return torch.autograd.grad(first.square().sum(), (x, w), materialize_grads=True)

    in_torch = types.SimpleNamespace(tanh=torch.tanh, stop_gradient=torch.detach)
    assert_close(slopes(lw.fuse(function)), slopes(types.FunctionType(function.__code__, {"lw": in_torch})))


def test_clip_on_a_bound():
    x = np.array([-1.0, 0.0, 0.5, 1.0, 2.0])
    dx, low, high = lw.vjp(np.clip, x, 0.0, 1.0)[1](np.ones(5))
    assert (dx.tolist(), low, high) == ([0, 1, 1, 1, 0], 1, 1)


def test_neither_half_gets_invented_data():
    calls = []

    def backward(gradient, a, b):
        db = np.linalg.solve(a.T, gradient)
        return -np.outer(db, np.linalg.solve(a, b)), db

    solve = lw.custom_vjp(lambda a, b: calls.append(1) or np.linalg.solve(a, b), backward)
    result, pullback = lw.vjp(lambda a, b: solve(a * 2, solve(a, b)[:2]), np.diag([1.0, 2.0]), np.array([2.0, 8.0]))
    da, db = pullback(np.ones(2))
    assert_same((result, np.diag(da), db), (np.ones(2), np.array([-2.0, -1.0]), np.array([0.5, 0.125])))
    assert len(calls) == 2


@pytest.mark.parametrize("wrap", COMPILERS)
@pytest.mark.sample(1)
def test_what_the_forward_half_saves(wrap):
    def forward(x, gain):
        mask = torch.rand_like(x) > 0.5
        return x * mask * gain, {"mask": mask, "count": int(mask.sum()), "shape": x.shape, "nothing": None}

    def backward(gradient, saved, x, gain):
        assert saved["count"] == saved["mask"].sum() and type(saved["count"]) is int and saved["shape"] == (64,)
        return gradient * saved["mask"] * gain, None

    drop = lw.custom_vjp(forward, backward, saves=True)
    fused = lw.fuse(lambda x: drop(x + 0, 2.0))
    assert drop(torch.ones(64), 2.0).shape == (64,)
    for function in [wrap(lambda x: drop(x, 2.0)), wrap(lambda x: fused(x))] * 2:
        x = torch.ones(64, requires_grad=True)
        (y := function(x)).sum().backward()
        assert torch.equal(x.grad, y.detach())


def test_a_pullback_inside_another_function():
    pullback = lw.vjp(lambda x, k: x * x * k, np.array([1.0, 2.0]), 3)[1]
    assert lw.fuse(lambda g: pullback(g * 2)[0] + 1)(np.ones(2)).tolist() == [13, 25]


@torch.no_grad()
def largest(x):
    return abs(x).max()


def partly_unrecorded(x):
    h = x * 1
    with torch.no_grad():
        doubled, head = x * 2, x[:1]
        h *= 3
    return x * doubled / largest(x) + h + head * 1


def test_no_grad_inside_the_function():
    found = []
    for function in partly_unrecorded, lw.fuse(partly_unrecorded):
        x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
        (y := function(x)).sum().backward()
        found.append((y, x.grad))
    assert_close(*found)


def test_a_step_that_turns_gradients_off_writes_a_leaf():
    @lw.fuse
    @torch.no_grad()
    def step(w, g):
        w -= 0.5 * g

    w = torch.ones(2, requires_grad=True)
    step(w, torch.ones(2))
    assert w.tolist() == [0.5, 0.5] and w.is_leaf


def test_a_gradient_that_enable_grad_would_keep_is_not_lost():
    function = lw.fuse(torch.enable_grad()(lambda x: x * 2))
    with torch.no_grad(), pytest.raises(lw.ArgumentError, match="would lose"):
        function(torch.ones(2, requires_grad=True))


def test_a_result_that_no_variable_moves_needs_no_gradient():
    results = lw.fuse(lambda a, b: (a * 2, b * 3))(torch.ones(2, requires_grad=True), torch.ones(2))
    assert [each.requires_grad for each in results] == [True, False]


@pytest.mark.sample(0)
def test_a_captured_tensor_breaks_a_compiled_graph():
    weight = torch.full((2,), 3.0)
    scaled = lw.fuse(lambda x: weight * x)
    step = torch.compile(lambda x: scaled(x) + 1, backend="aot_eager")
    assert step(torch.ones(2)).tolist() == [4, 4]
    weight += 1
    assert step(torch.ones(2)).tolist() == [5, 5]


def test_a_forward_half_sees_the_state_of_its_moment():
    state = types.SimpleNamespace(k=1.0, calls=0)

    def forward(x):
        state.calls += 1
        return x * state.k

    scale = lw.custom_vjp(forward, lambda gradient, x: gradient)

    def assigning(x):
        for state.k in 2.0, 3.0:
            x = scale(x)
        return x

    def closing(x):
        for k in 2.0, 3.0:
            x = lw.custom_vjp(lambda v: v * k, lambda gradient, v: gradient)(x)  # noqa: B023
        return x

    for function in map(lw.fuse, (assigning, closing)):
        assert [function(np.ones(1))[0] for _ in range(3)] == [6] * 3
    counted = lw.fuse(lambda x: scale(x) * state.calls)
    assert [counted(np.ones(1))[0] for _ in range(2)] == [21, 24]


def test_a_forward_half_may_use_its_buffers_again():
    result, slope = np.empty(2), np.empty(2)

    def forward(x):
        result[:], slope[:] = x * x, 2 * x
        return result, slope

    square = lw.custom_vjp(forward, lambda gradient, saved, x: gradient * saved, saves=True)
    for _ in range(2):
        value, pullback = lw.vjp(lambda x: square(x) + square(square(x)), np.array([1.0, 2.0]))
        square(np.zeros(2))
        assert (value.tolist(), pullback(np.ones(2))[0].tolist()) == ([2, 20], [6, 36])
