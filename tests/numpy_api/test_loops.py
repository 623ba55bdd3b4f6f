"""A long loop is traced once, and does what Python's does."""

import math
import time
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.programs import assert_as_plain, is_rolled, values

import lanewise as lw


def in_place(u, n):
    for _ in range(n):
        u[1:-1] = 0.5 * (u[2:] + u[:-2])


def rebound(u, n):
    for t in range(n):
        u = np.roll(u, 1) * 0.9 + t
    return u, t


def swapped(u, n):
    v = np.zeros_like(u)
    for _ in range(n):
        v[1:-1] = 0.5 * (u[2:] + u[:-2]) + 1
        u, v = v, u
    u[0] = 7
    return u, v


def lagging(u, n):
    older = old = u
    for _ in range(n):
        older, old, u = old, u, 0.5 * (np.roll(u, 1) + older)
    return u, older


def trajectory(u, n):
    rows = np.zeros((n + 1, len(u)))
    rows[0] = u
    for t in range(n):
        rows[t + 1] = np.sin(rows[t]) + rows[-1 - t, ::-1] * 0.1
        row = rows[t]
        row[2] += t
    return rows


def nested(u, n):
    out = np.zeros((n, 12))
    for i in range(n):
        for j in range(12):
            out[i, j] = u[j] * i + out[i - 1, j - 1]
    return out


def triangle(u, n):
    total = np.zeros(3)
    for i in range(n):
        for j in range(i):
            total += u[j % 5 : j % 5 + 3]
    return total


def batches(u, n):
    data, total = np.stack([u * k for k in range(4)]).ravel(), 0.0
    for start in range(0, len(data), 3):
        total = total * 0.5 + data[start : start + 3].mean()
    return total


def clocked(u, n):
    t, dt, count = 0.0, 0.1, 0
    for _ in range(n):
        u += np.roll(u, 1) * math.sin(t) * dt
        t += dt
        count += 2
    return t, np.zeros(count) + u[0]


def appended(u, n):
    frames, sums, times = [u], [], []
    for t in range(n):
        frames.append(np.roll(frames[-1], 1) * 0.9)
        sums.append((frames[-1].sum(), u[0]))
        times.append(t * 0.5)
    return np.stack(frames), sums[5], sums[-1], times[3], frames


def snapshots(u, n):
    frames = []
    for t in range(3 * n):
        u = np.roll(u, 1) * 0.9
        if t % 25 == 0:
            frames.append(u.copy())
    return np.stack(frames)


def sometimes(u, n):
    kept = np.zeros((n // 5 + 1, len(u)))
    for t in range(n):
        if t % 5 == 0:
            kept[t // 5] = u
            continue
        if t == 7:
            u = u * 2
        u = np.roll(u, 1) + (1 if t > 9 else 0.5)
    return kept


@dataclass
class State:
    position: np.ndarray
    speed: np.ndarray


class Grid:
    def __init__(self, size):
        self.__cells, self.steps = np.zeros(size), 0

    def step(self, source):
        self.__cells[1:] += source[:-1] - 0.1 * self.__cells[:-1]
        self.steps += 1
        return self.__cells


def in_objects(u, n):
    state, grid, table = State(u, u * 0), Grid(len(u)), {"sum": u * 0, "parts": [u, u]}
    for _ in range(n):
        state = State(state.position + 0.1 * state.speed, state.speed - 0.1 * np.roll(state.position, 1))
        table["sum"] = table["sum"] + grid.step(state.position)
        table["parts"][1] = table["parts"][1] * 0.9
    return state.speed, table, grid.steps


def over_rows(u, n):
    rows, h = u[:, None] * u, np.zeros(len(u))
    for k, (row, weight) in enumerate(zip(rows, reversed(u), strict=True), 1):
        h = np.tanh(np.roll(h, 1) + row * weight / k)
    return h


WEIGHTS = [0.1 * k for k in range(40)]


def from_tables(u, n):
    ramp = np.linspace(0, 1, n)
    for t in range(n):
        u = np.roll(u, 1) * WEIGHTS[t] + ramp[t]
    return u


def of_constants(u, n):
    field = np.zeros((50, 50))
    field[20, 20] = 1
    for _ in range(n):
        field[1:-1] += 0.1 * (field[2:] + field[:-2] - 2 * field[1:-1])
    return u * float(field[22, 20]), np.zeros(int(field.max() * 100)) + u[0]


def with_a_closure(u, n):
    for t in range(n):
        name, scale = ("even", "odd")[n % 2], lambda x, t=t: x * 0.9
        u = np.roll(scale(u), 1)
    return scale(u), len(name)


def factorial(u, n):
    product = 1
    for k in range(1, 2 * n):
        product *= k
        u = np.roll(u, 1) + 1 / product
    return u


def series(u, n):
    total, weight = np.zeros(len(u)), 1
    for k in range(2 * n):
        weight *= 10
        total = np.roll(total, 1) + u / 16**k + 10**k * 2 ** (-4 * k) * u + u**k / math.factorial(k) + u / (1 << 2 * k)
    return total, u / weight


def centred_rows(u, n):
    table = u * np.arange(n)[:, None]
    for row in table:
        row -= row.mean()
    return row, table


def relaxed(u, n):
    """Its stencil is long enough for a twin, which then needs both ends."""
    v = np.resize(u, 30_000)
    for k in range(n):
        v[0] = v[-1] + k
        v[1:-1] = 0.5 * (v[2:] + v[:-2])
        v[-1] += v[-2] * 0.1
    return v


def two_relaxations(u, n):
    v = np.resize(u, (150, 140))
    for _ in range(n):
        v[1:-1, 1:-1] = 0.5 * (v[2:, 1:-1] + v[1:-1, :-2])
        v[:, -1] = v[:, -2]
        v[1:, :-1] = 0.5 * (v[:-1, :-1] + v[1:, 1:])
        v[0] = 2
    return v


ROLLED = [
    *(in_place, rebound, swapped, lagging, trajectory, nested, triangle, batches, clocked, appended, snapshots),
    *(sometimes, in_objects, over_rows, from_tables, of_constants, with_a_closure),
    *(factorial, series, centred_rows, relaxed, two_relaxations),
]


@pytest.mark.parametrize("function", ROLLED, ids=lambda function: function.__name__)
@pytest.mark.parametrize("n", [20, 21])
@pytest.mark.sample(17, host=3)
def test_a_loop_is_traced_once(function, n, backend):
    assert is_rolled(assert_as_plain(function, values(14), n, backend=backend))


def growing(u, n):
    for k in range(1, len(u)):
        u[k] -= (u[:k] * 0.1).sum()


def looking_back(u, n):
    frames = [u]
    for _ in range(n):
        frames.append(frames[len(frames) // 2] + 1)
    return frames[-1]


def with_noise(u, n):
    rng = np.random.default_rng(1)
    for _ in range(n):
        u = np.roll(u, 1) + rng.normal(size=len(u))
    return u


def aliased(u, n):
    frames = []
    for _ in range(n):
        u += np.roll(u, 1) * 0.1
        frames.append(u)
    return np.stack(frames)


def swapped_frames(u, n):
    v, frames = u.copy(), []
    for _ in range(n):
        v[:] = np.roll(u, 1) * 0.9
        u, v = v, u
        frames.append(u)
    return np.stack(frames)


def last_row(u, n):
    frames = []
    for _ in range(n):
        u = np.roll(u, 1) * 0.9
        frames.append(u)
    u[0] = 7
    return np.stack(frames)


@pytest.mark.parametrize("function", [growing, looking_back, with_noise, aliased, swapped_frames, last_row])
@pytest.mark.sample(1)
def test_a_loop_whose_turns_differ_is_unrolled(function):
    assert not is_rolled(assert_as_plain(function, values(14), 12))


def test_the_plan_does_not_grow_with_the_steps():
    short, long = (lw.fuse(in_place).explain(values(9), n) for n in (100, 1_000_000))
    assert len(short.kernels) == len(long.kernels) <= 6


def test_a_short_elementwise_loop_is_one_kernel():
    def newton(x, n):
        root = x
        for _ in range(n):
            root = 0.5 * (root + x / root)
        return root

    assert len(assert_as_plain(newton, values(9), 30).kernels) == 1
    assert is_rolled(assert_as_plain(newton, values(9), 99))


def test_a_run_time_count_needs_no_new_trace(backend):
    def counted(u, n: lw.i32):
        for t in range(2, n, 3):
            u[1:] = u[:-1] + t
        return u

    fused = lw.fuse(counted)
    for n in (50, 0, 3, 6):
        assert_allclose(fused(values(9), n, backend=backend), counted(values(9), n))
    assert sum(map(len, fused._entries.values())) == 1


def test_an_index_outside_raises():
    def past_the_end(u):
        for t in range(30):
            u[t] += 1

    with pytest.raises(IndexError, match="20"):
        lw.fuse(past_the_end)(values(20))


def test_a_long_loop_of_changing_shapes_is_refused_at_once():
    start = time.process_time()
    with pytest.raises(lw.ArgumentError, match=r"(?s)counter.*@lw\.kernel"):
        lw.fuse(growing)(values(100_000), 0)
    assert time.process_time() - start < 5


def recurrent(u, w, n):
    inputs, h = u[:, None] * u, np.zeros(len(u))
    for t in range(n):
        h = np.tanh(h * w + inputs[t % len(u)])
        if t % 3 == 1:
            h = h * w
    return h


def stored(u, w, n):
    rows = np.zeros((n + 1, len(u)))
    rows[0] = u
    for t in range(n):
        rows[t + 1] = np.sin(np.roll(rows[t], 1) * w) + 0.1
    return rows


def converging(u, w, n):
    root = u
    while abs(root * root - u * w).max() > 1e-3:
        root = root + 0.2 * (u * w - root * root)
    return root


def diffusing(u, w, n):
    u, scale = u.copy(), 1.0
    for _ in range(n):
        for _ in range(11):
            u[1:-1] += 0.01 * w[1:-1] * scale * (u[2:] * u[:-2] - u[1:-1])
        scale *= 0.9
    return u


@pytest.mark.parametrize("function", [recurrent, stored, converging, diffusing], ids=lambda f: f.__name__)
@pytest.mark.parametrize("history_bytes", [1 << 30, 200])
@pytest.mark.sample(4, host=1)
def test_gradients_agree_with_central_differences(function, history_bytes, backend, monkeypatch):
    monkeypatch.setattr("lanewise.graph.grad.control._HISTORY_BYTES", history_bytes)
    u, w, du, dw = values(4, 6)
    result, pull = lw.vjp(lambda u, w: function(u, w, 13), u, w, backend=backend)
    upstream, step = values(*result.shape, seed=1), 1e-6
    ahead, behind = (function(u + k * du, w + k * dw, 13) for k in (step, -step))
    of_u, of_w = pull(upstream)
    assert_allclose(of_u @ du + of_w @ dw, ((ahead - behind) * upstream).sum() / (2 * step), rtol=1e-6)


@pytest.mark.sample(0)
def test_the_gradient_of_a_trajectory_takes_linear_memory():
    import tracemalloc

    u, w = values(2, 100)
    pull = lw.fuse(lambda u, w: lw.vjp(lambda u, w: stored(u, w, 2000), u, w)[1](np.ones((2001, 100))))
    pull(u, w)
    tracemalloc.start()
    pull(u, w)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 6 * 2000 * u.nbytes


def test_a_counter_must_fit_the_array_that_it_is_stored_in():
    def fill(x):
        for k in range(len(x)):
            x[k] = 3 * k

    with pytest.raises(OverflowError, match="258 does not fit u8"):
        lw.fuse(fill)(np.zeros(100, np.uint8))
