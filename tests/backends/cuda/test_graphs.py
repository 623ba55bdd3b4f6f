"""Long loops that the GPU repeats on its own, against NumPy. Whole numbers keep every step exact."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.backends.cuda import graphs

pytestmark = pytest.mark.gpu


def rotate(a, b, c, w, shift, steps):
    a, b, c = a.copy(), b.copy(), c.copy()
    for _ in range(steps):
        a, b, c = np.roll(b, 1, 0), np.roll(c, 3, 1), ((a @ w).astype(np.float32) + shift) % 7
        a[0], b, c = b[1], b.astype(w.dtype), c.astype(w.dtype)
    return a, b, c


def given(dtype):
    rng = np.random.default_rng(0)
    return [rng.integers(0, 3, (64, 64)).astype(dtype) for _ in range(4)]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("steps", [5, 240, 251])
def test_a_steady_loop(dtype, steps, monkeypatch):
    added, add = [], graphs._add
    monkeypatch.setattr(graphs, "_add", lambda *args: added.append(1) or add(*args))
    fused = lw.fuse(rotate)
    for shift in 1.0, 2.0, 3.0:  # The later calls are replays.
        found = fused(*(lw.asarray(x, "cuda") for x in given(dtype)), shift, steps)
        for ours, theirs in zip(found, rotate(*given(dtype), shift, steps), strict=True):
            np.testing.assert_array_equal(ours.numpy(), theirs)
    assert bool(added) == (steps > 5)


def test_on_another_stream_and_inside_a_capture():
    import torch

    @lw.fuse
    def spread(x):
        for _ in range(300):
            x = (np.roll(x, 1) + 2 * x) % 11
        return x

    host = np.arange(1000, dtype=np.float32)
    x, expected = torch.tensor(host, device="cuda"), spread.__wrapped__(host)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        np.testing.assert_array_equal(spread(x).cpu(), expected)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = spread(x)
    graph.replay()
    np.testing.assert_array_equal(out.cpu(), expected)
