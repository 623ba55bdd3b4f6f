"""Autograd and the compiler on a GPU: streams, CUDA graphs and Inductor."""

import pytest
import torch
import torch.nn.functional as F
from support.tensors import CALLS, assert_same_gradients, double, leaves_like
from torch.testing import assert_close

from lanewise import ops

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", ["swiglu", "embedding", "fused", "custom_vjp"])
def test_results_and_gradients_are_pytorchs(name):
    for _ in range(2):
        assert_same_gradients(*CALLS[name], device="cuda")


def test_the_backward_pass_runs_on_the_stream_of_the_forward_pass():
    (x,) = leaves_like([(1000,)], device="cuda")
    seed, side = torch.zeros_like(x), torch.cuda.Stream()
    slope = torch.autograd.grad(F.silu(x).sum(), x)[0]
    for value in 1, 2, 3:  # The first turn compiles, which would hide a race.
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            leaf = x.detach().requires_grad_()
            y = ops.silu(leaf)
            torch.cuda._sleep(50_000_000)
            seed.fill_(value)
            assert_close(torch.autograd.grad(y, leaf, seed)[0], slope * value)


@pytest.mark.parametrize("name", ["fused", "embedding", "custom_vjp"])
def test_a_training_step_replays_as_a_cuda_graph(name):
    ours, theirs, shapes = CALLS[name]
    tensors = leaves_like(shapes, device="cuda")

    def step(function):
        y = function(*tensors)
        return y.detach(), *torch.autograd.grad(y.square().sum(), tensors)

    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(ours)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        results = step(ours)
    for _ in range(2):
        for tensor in tensors:
            tensor.detach().normal_()
        graph.replay()
        assert_close(results, step(theirs))


def test_a_bare_kernel_replays_as_a_cuda_graph():
    x, out, graph = torch.ones(100, device="cuda"), torch.zeros(100, device="cuda"), torch.cuda.CUDAGraph()
    double(x, out, grid=100)
    with torch.cuda.graph(graph):
        double(x, out, grid=100)
    x.fill_(4)
    graph.replay()
    assert out.tolist() == [8] * 100


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inductor(mode):
    torch.compiler.reset()
    ours, theirs, shapes = CALLS["fused"]
    function = torch.compile(ours, fullgraph=True, mode=mode)
    for _ in range(4):  # With CUDA graphs: a warm-up, a recording, and replays.
        torch.compiler.cudagraph_mark_step_begin()
        assert_same_gradients(function, theirs, shapes, device="cuda")
