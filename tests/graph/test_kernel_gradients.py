"""Gradients through kernels. The oracles are known answers, and central differences of the plain launch in f64."""

from typing import NamedTuple

import numpy as np
import pytest
from support.kernel_gradients import adjoint_of, assert_matches_differences, draw, f32, launcher

import lanewise as lw
from lanewise.graph.grad import control, kernel_tapes, kernels

N = 5


def branches(x, y, c):
    i = lw.global_id()
    if x[i] > 1.3:
        y[i] = c * x[i]
        return
    v = lw.sin(x[i]) if x[i] < 1 else x[i] * y[i]
    for k in range(3):
        if v * k > 1.5:
            return
        v *= c
    y[i] = v


def nested_loops(x, y, c):
    i = lw.global_id()
    v, turns = x[i], 0
    while True:
        turns += 1
        if turns % 3 == 0:
            continue
        for k in range(turns % 4, -1, -2):
            if k == 2:
                break
            v = lw.sin(v) + 0.02 * c * x[k]
        v += 0.01 * y[i]
        if turns > 40 * i:
            break
    y[i] = v


def overwrites(x, y, c):
    i = lw.global_id()
    y[i] = x[i] * y[i]
    x[i] = y[i] * y[i] * c
    y[i] -= x[i]
    x[i] *= y[i]
    y[i] /= 2 + x[i] * x[i]


def updates_in_a_loop(x, y, c):
    i = lw.global_id()
    for k in range(25 * i):
        y[i] = lw.sin(y[i]) + 0.01 * x[k % N] * c


def gathers_and_scatters(x, y, c):
    i = lw.global_id()
    y[i * i % 3] += x[(3 * i + 1) % N] * x[0] * c
    lw.atomic_add(y, 4, x[i] ** 2 * x[len(x) - 1])


def a_permutation(x, y, c):
    i = lw.global_id()
    y[(2 * i + 1) % N] = x[i] * c


def equal_stores(x, y, c):
    y[lw.global_id() // 3] = x[lw.global_id() // 3] ** 2 * c


def local_arrays(x, y, c):
    i = lw.global_id()
    a = lw.local(x.dtype, 4)
    for k in range(4):
        a[k] = x[(i + k) % N]
    for k in range(20 * i):
        a[k % 4] = lw.sin(a[(k + 1) % 4] * c) + 0.5 * a[k % 4]
    y[i] = a[i % 4] * a[0]
    a[0] = 0


def a_local_table(x, y, c):
    i, table = lw.global_id(), lw.local(x.dtype, 2)
    table[i % 2] = x[i]
    for k in range(i + 2):
        y[i] *= 1 + 0.1 * table[k % 2]


def fills(x, y, c):
    i = lw.global_id()
    v = lw.load(x, i - 2, fill=c * c) * lw.load(x, i + 1, fill=0) * lw.load(x, 7, fill=2)
    lw.store(y, i + 1, v, skip_outside=True)


def a_recurrence(x, y, c):
    if lw.global_id() == 0:
        for sweep in range(3):
            for k in range(1, len(y)):
                y[k] = lw.sin(y[k - 1] * y[k]) + x[k] * c * sweep


def random_numbers(x, y, c):
    i = lw.global_id()
    y[i] = x[i] * lw.sin(c * lw.f64(lw.random_uniform(7, i)))


KERNELS = [
    *(branches, nested_loops, overwrites, updates_in_a_loop, gathers_and_scatters, a_permutation, equal_stores),
    *(local_arrays, a_local_table, fills, a_recurrence, random_numbers),
]


@pytest.mark.parametrize("function", KERNELS, ids=lambda f: f.__name__)
@pytest.mark.sample(3, host=1)
def test_against_differences(function, backend):
    assert_matches_differences(launcher(lw.kernel(function), grid=N), [draw(N), draw(N, seed=1), 0.9], backend)


def a_tree(x, y):
    t, tile = lw.local_id(), lw.shared(x.dtype, 64)
    tile[t] = x[lw.global_id()]
    half = 32
    while half > 0:
        lw.barrier()
        if t < half:
            tile[t] += tile[t + half]
        half //= 2
    lw.barrier()
    y[lw.global_id()] *= tile[0]


def a_stencil(x, y):
    t, tile = lw.local_id(), lw.shared(x.dtype, 64)
    v = x[lw.global_id()]
    for k in range(3):
        tile[(5 * t + k) % 64] = v
        lw.barrier()
        v = lw.sin(tile[t] * tile[(t + 1) % 64]) + v
        lw.barrier()
    y[lw.global_id()] = v


def a_product(x, y):
    t, tile, total = lw.local_id(), lw.shared(x.dtype, 64), 0.0
    for start in range(0, len(x), 64):
        tile[t] = x[start + t]
        lw.barrier()
        for k in range(4):
            total += tile[k] * tile[(t + k) % 64]
        lw.barrier()
    y[lw.global_id()] = total


def collectives(x, y):
    i = lw.global_id()
    v = x[i] * lw.group_sum(x[i]) / 64 + lw.subgroup_shuffle(x[i] * y[i], i // 3) * lw.group_broadcast(y[i])
    v += lw.subgroup_scan(v) * lw.group_scan(x[i]) / 999 + lw.group_max(v) * lw.subgroup_min(y[i]) + lw.subgroup_sum(v)
    y[i] = v


@pytest.mark.parametrize("function", [a_tree, a_stencil, a_product, collectives], ids=lambda f: f.__name__)
@pytest.mark.sample(1)
def test_invocations_that_cooperate(function, backend):
    kernel = lw.kernel(function, workgroup_size=64)
    assert_matches_differences(launcher(kernel, groups=2), [draw(128), draw(128, seed=1)], backend)


@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.sample(1)
def test_complex_numbers(length):
    @lw.kernel
    def kernel(z, w, c):
        i = lw.global_id()
        for k in range(w.shape[1] - 1):
            w[i, k + 1] = w[i, k] * z[i] * c + lw.exp(z[0])
            w[i, k + 1] *= z[i]

    args = [draw(3) + 1j * draw(3, seed=1), draw(3, length + 1) * (1 + 2j), 0.5 - 0.25j]
    assert_matches_differences(launcher(kernel, grid=3), args, "reference")


def test_views_flat_indices_and_an_array_passed_twice():
    @lw.kernel
    def kernel(a, b, out, scale):
        row, column = lw.global_id(1), lw.global_id(0)
        out[row, column] *= a.flat[row * a.shape[1] + column] * b[row, column] * scale[()]
        out[row, column] += b[row, column]

    def function(a, b, s):
        b, total = b.copy(), np.zeros(())
        kernel(a.T, b[::-1], b[::-1], s[0, ...], grid=(3, 2))
        lw.kernel(add_all)(b, total, grid=b.size)
        return b, total + 0

    assert_matches_differences(function, [draw(3, 2), draw(2, 3), draw(1)], "reference")


def add_all(x, total):
    total[()] += x.flat[lw.global_id()] ** 2


@pytest.mark.sample(0)
def test_a_large_local_array_goes_on_a_tape():
    @lw.kernel
    def kernel(x):
        a = lw.local(x.dtype, 2000)
        a[0] = x[0]
        for k in range(1, len(x)):
            a[k] = lw.sin(a[k - 1]) * x[k]
        x[0] = a[len(x) - 1]

    assert_matches_differences(launcher(kernel, grid=1), [draw(4)], "cpu", directions=1)


def test_tapes_serve_one_batch_at_a_time(monkeypatch):
    monkeypatch.setattr(kernel_tapes, "_TAPE_BYTES", 64)

    @lw.kernel
    def products(x):
        for k in range(1, x.shape[1]):
            x[lw.global_id(), k] *= x[lw.global_id(), k - 1]

    assert_matches_differences(launcher(products, grid=5), [draw(5, 6)], "reference")
    args = [draw(128), draw(128, seed=1)]
    assert_matches_differences(launcher(lw.kernel(a_stencil, workgroup_size=64), groups=2), args, "reference", 1)


@pytest.mark.sample(0)
def test_a_long_loop_needs_no_more_memory():
    @lw.kernel
    def rotate(x, turns):
        a, b = x[0], x[1]
        for _ in range(turns):
            a, b = a - 1e-5 * lw.sin(b), b + 1e-5 * a
        x[0], x[1] = a, b

    assert_matches_differences(launcher(rotate, grid=1), [draw(2), 100_000], "cpu", directions=1)


@lw.kernel
def pull(x, rest, force, stiffness: lw.f64):
    i = lw.global_id()
    tension = stiffness * lw.sin(x[i + 1] - x[i] - rest[i])
    force[i] += tension
    force[i + 1] -= tension


@lw.kernel
def move(x, v, force, dt):
    i = lw.global_id()
    v[i] += dt * force[i]
    x[i] += dt * v[i]
    force[i] = 0


def simulate(x, rest, stiffness, steps=200):
    x, v, force = x * 1, x * 0, x * 0
    for _ in range(steps):
        pull(x, rest, force, stiffness, grid=len(rest))
        move(x, v, force, 0.01, grid=len(x))
    return x, v


@pytest.mark.parametrize("history", [1 << 30, 1 << 10])
@pytest.mark.sample(0)
def test_a_time_loop(history, monkeypatch):
    monkeypatch.setattr(control, "_HISTORY_BYTES", history)
    assert_matches_differences(lambda *args: simulate(*args), [draw(6), draw(5), 3.0], "cpu", directions=1)


def test_an_adjoint_takes_only_what_it_reads():
    adjoint = adjoint_of(move, [draw(4), draw(4), draw(4), 0.1], wrt=(0, 1, 2), grid=4)
    assert [param.name for param in adjoint.buffers if "gradient" not in param.name] == []
    assert "atomicAdd" not in lw.emit(adjoint, "cuda")


def test_a_kernel_prints_once(capsys):
    @lw.kernel
    def square(x):
        print("step")
        x[0] *= x[0]

    def function(x, steps):
        x = x + 0
        square(x, grid=1)
        for _ in range(steps):
            square(x, grid=1)
        return x

    result, pullback = lw.vjp(function, np.ones(1), 20, backend="reference")
    assert (result[0], pullback(np.ones(1))[0][0]) == (1, 2**21)
    assert capsys.readouterr().out == "step\n" * 21


def test_a_second_derivative():
    @lw.kernel
    def energy(x, out):
        i, v = lw.global_id(), 1.0
        for k in range(i + 1):
            v *= x[i] * lw.stop_gradient(x[k])
        out[0] += v

    def force(x):
        return lw.vjp(launcher(energy, grid=3), x, np.zeros(1))[1]((None, np.ones(1)))[0]

    result, pullback = lw.vjp(force, np.array([2.0, 3.0, 5.0]), backend="reference")
    assert (result.tolist(), pullback(np.ones(3))[0].tolist()) == ([2, 36, 2250], [0, 12, 900])


@pytest.mark.parametrize(("check", "steps"), [("gradcheck", 2), ("gradcheck", 200), ("gradgradcheck", 1)])
@pytest.mark.sample(0)
def test_autograd(check, steps):
    torch = pytest.importorskip("torch")
    args = [torch.tensor(x, requires_grad=True) for x in (draw(3), draw(2), draw())]
    fused = lw.fuse(lambda x, rest, stiffness: simulate(x, rest, stiffness, steps))
    assert getattr(torch.autograd, check)(fused, args)


def test_autograd_through_a_launch_that_writes_its_argument():
    torch = pytest.importorskip("torch")
    x = torch.tensor([2.0, 3.0], dtype=torch.float64, requires_grad=True)
    total = torch.zeros((), dtype=torch.float64)
    lw.fuse(lambda x, total: lw.kernel(add_all)(x, total, grid=2))(x, total, backend="reference")
    total.backward()
    assert (total.item(), x.grad.tolist()) == (13, [4, 6])


class Spring(NamedTuple):
    stiffness: float
    rest: float

    def force(self, length):
        return self.stiffness * (length - self.rest)


def test_structs_and_matrices():
    @lw.kernel
    def kernel(x, f, stiffness):
        i = lw.global_id()
        f[i] = (lw.eye(2, f.dtype) + lw.outer(x[i], x[i])) @ f[i]
        x[i] += Spring(stiffness, lw.det(f[i])).force(lw.norm(x[i])) * x[i]

    args = [draw(3, 2), draw(3, 2, 2), 0.5]
    assert_matches_differences(launcher(kernel, grid=3), args, "reference")
    assert adjoint_of(kernel, args, grid=3)  # With a tape, it would be a call from the plan.


def test_a_grid_stride_loop_needs_no_atomics():
    @lw.kernel
    def dot(x, y, out):
        total = 0.0
        for k in range(lw.global_id(), len(x), lw.group_count() * 256):
            total += x[k] * y[k] * x[k]
        out[0] += total

    args = [draw(600), draw(600, seed=1), draw(1)]
    assert_matches_differences(launcher(dot, groups=1), args, "reference")
    assert "atomicAdd" not in lw.emit(adjoint_of(dot, args, groups=1), "cuda")


def test_what_every_invocation_reads_is_summed_without_atomics(monkeypatch):
    def kernel(x, p, c):
        i = lw.global_id(0), lw.global_id(1)
        x[i] *= p[3, 1] * p.flat[5] * c + (p[99, 9] if x[i] < 0 else 0)

    args = [draw(4, 3), draw(70, 4), 0.5]
    assert "p_gradient" not in lw.dumps(adjoint_of(lw.kernel(kernel), args, grid=(4, 3)))
    monkeypatch.setattr(kernels, "_MOST_PARTIALS", 8)
    assert_matches_differences(launcher(lw.kernel(kernel), grid=(4, 3)), args, "reference")


@pytest.mark.parametrize("form", ["copy", "map", "product", "gather", "factor"])
@pytest.mark.sample(1)
def test_tiles_are_refused(form):
    @lw.kernel
    def tiled(x, y):
        tile = lw.tile_load(x, (0, 0), (16, 16))
        if form == "map":
            tile = tile * 2
        elif form == "product":
            tile = lw.exp(tile @ tile)
        elif form == "gather":
            tile = x[0, lw.tile_index((16, 16), 1)]
        elif form == "factor":
            tile = lw.tile_full((16, 16), x[0, 0], lw.f32)
        lw.tile_store(y, (0, 0), tile)

    def total(x):
        y = np.zeros_like(x)
        tiled(x, y, groups=1)
        return y.sum()

    with pytest.raises(lw.ArgumentError, match="`tiled` has no derivative: it has tiles"):
        lw.vjp(total, np.ones((16, 16), np.float32), backend="reference")[1](1.0)


def test_an_op_keeps_its_own_derivative():
    @lw.kernel
    def kernel(x, y):
        y[lw.global_id()] = lw.ops.relu(x[lw.global_id()])

    pullback = lw.vjp(launcher(kernel, grid=3), f32(-1, 0, 1), f32(0, 0, 0), backend="reference")[1]
    assert pullback((None, f32(1, 1, 1)))[0].tolist() == [0, 0, 1]
