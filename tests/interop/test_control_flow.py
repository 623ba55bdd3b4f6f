"""Loops and branches on tensors, which stay on their device."""

import pytest
import torch

import lanewise as lw

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def smoothed(u, rate, steps):
    u = u * 1
    for _ in range(steps):
        u[1:-1] = u[1:-1] + rate * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u


def shrunk(u, limit):
    total, peaks = 0.0, []
    while u.max() > limit:
        u = u * 0.75
        peaks.append(float(u.max()))
        if u[0] > u[1]:
            total = total + u[0] ** 2
    return u, total, peaks


def draw(device, seed=0):
    return torch.rand(300, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)).to(device)


@pytest.mark.parametrize("device", DEVICES)
def test_a_loop_has_pytorchs_gradient(device):
    u = draw(device).requires_grad_()
    ours, theirs = (torch.autograd.grad(f(u, 0.2, 40).square().sum(), u) for f in (lw.fuse(smoothed), smoothed))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("device", DEVICES)
def test_each_call_takes_its_own_turns(device):
    fused = lw.fuse(shrunk)
    for seed, limit in enumerate([0.01, 0.5, 0.001, 0.1]):
        (u, total, peaks), expected = fused(draw(device, seed), limit), shrunk(draw(device, seed), limit)
        torch.testing.assert_close(u, expected[0])
        assert float(total) == pytest.approx(float(expected[1])) and peaks == pytest.approx(expected[2])


@pytest.mark.gpu
def test_a_counted_loop_can_be_captured():
    fused, u = lw.fuse(smoothed), draw("cuda")
    fused(u, 0.2, 41)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = fused(u, 0.2, 41)
    u.copy_(draw("cuda", 1))
    graph.replay()
    torch.testing.assert_close(result, smoothed(u, 0.2, 41))
