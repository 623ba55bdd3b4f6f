"""Gradients through kernels. The oracles are known answers, and central differences of the plain launch in f64."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.graph.grad import control, kernel_tapes, kernels

N = 5


def draw(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(0.5, 1.5, shape)


def f32(*values):
    return np.array(values, np.float32)


def launcher(kernel, **options):
    """A function that gives every array after the launch, and changes none."""

    def function(*args):
        args = [x.copy() if hasattr(x, "shape") and x.shape else x for x in args]
        kernel(*args, **options)
        return tuple(x for x in args if hasattr(x, "shape") and x.shape)

    return function


def assert_matches_differences(function, args, backend, directions=2):
    rng, step = np.random.default_rng(1), 1e-6

    def noise(like):
        values = rng.normal(size=np.shape(like))
        return values + 1j * rng.normal(size=np.shape(like)) if np.iscomplexobj(like) else values

    results, pullback = lw.vjp(function, *args, backend=backend)
    seeds = tuple(noise(x) if x.dtype.kind in "fc" else None for x in results)
    gradients = pullback(seeds)

    def loss(k, change):
        moved = args[k] + change
        given = [*args[:k], moved if np.ndim(moved) else moved.item(), *args[k + 1 :]]
        return sum(np.vdot(seed, x).real for seed, x in zip(seeds, function(*given), strict=True) if seed is not None)

    for k, gradient in enumerate(gradients):
        assert (gradient is None) == (np.asarray(args[k]).dtype.kind not in "fc")
        for direction in (noise(args[k]) for _ in range(directions * (gradient is not None))):
            expected = (loss(k, step * direction) - loss(k, -step * direction)) / (2 * step)
            assert np.vdot(gradient, direction).real == pytest.approx(expected, rel=1e-5, abs=1e-6), f"argument {k}"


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
    *(local_arrays, fills, a_recurrence, random_numbers),
]


@pytest.mark.parametrize("function", KERNELS, ids=lambda f: f.__name__)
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


def collectives(x, y):
    i = lw.global_id()
    v = x[i] * lw.group_sum(x[i]) / 64 + lw.subgroup_shuffle(x[i] * y[i], i // 3) * lw.group_broadcast(y[i])
    v += lw.subgroup_scan(v) * lw.group_scan(x[i]) / 999 + lw.group_max(v) * lw.subgroup_min(y[i]) + lw.subgroup_sum(v)
    y[i] = v


@pytest.mark.parametrize("function", [a_tree, a_stencil, collectives], ids=lambda f: f.__name__)
def test_invocations_that_cooperate(function, backend):
    kernel = lw.kernel(function, workgroup_size=64)
    assert_matches_differences(launcher(kernel, groups=2), [draw(128), draw(128, seed=1)], backend)


def test_a_square_after_a_run_time_loop(backend):
    @lw.kernel
    def kernel(x, c, out):
        s = 1.0
        for k in range(len(x)):
            s += x[k]
        out[0] = s * s * c

    (_, out), pullback = lw.vjp(launcher(kernel, grid=1), f32(1, 2), 3.0, f32(0), backend=backend)
    dx, dc, dout = pullback((None, f32(1)))
    assert (out.tolist(), dx.tolist(), dc, dout.tolist()) == ([48], [24, 24], 16, [0])


def test_the_greatest_product_with_a_continue(backend):
    @lw.kernel
    def kernel(x, c, out):
        i, best = lw.global_id(), -np.inf
        for k in range(len(c)):
            if c[k] == 0:
                continue
            best = max(best, c[k] * x[i])
        out[i] = best

    (*_, out), pullback = lw.vjp(launcher(kernel, grid=2), f32(1, -1), f32(2, 0, -3), f32(0, 0), backend=backend)
    dx, dc, _ = pullback((None, None, f32(1, 1)))
    assert (out.tolist(), dx.tolist(), dc.tolist()) == ([2, 3], [2, -3], [1, 0, -1])


def test_every_invocation_adds_a_whole_array(backend):
    @lw.kernel
    def kernel(y, out):
        for k in range(len(y)):
            lw.atomic_add(out, k, y[k])

    pullback = lw.vjp(launcher(kernel, grid=4), f32(1, 2, 3), f32(0, 0, 0), backend=backend)[1]
    assert [x.tolist() for x in pullback((None, f32(1, 1, 1)))] == [[4, 4, 4], [1, 1, 1]]


def exchanges(x, y, n):
    for k in range(len(x)):
        y[k] = lw.bitcast(lw.atomic_exchange(n, 0, lw.bitcast(x[k], lw.i64)), lw.f64)


def bits(x, y, n):
    y[lw.global_id()] = lw.bitcast(lw.bitcast(x[lw.global_id()], lw.i64) + 1, lw.f64)


def extremes(x, y, n):
    lw.atomic_max(y, 0, x[lw.global_id()])


def returned_values(x, y, n):
    y[lw.global_id()] = lw.atomic_add(x, 0, 1)


def counters(x, y, n):
    y[lw.atomic_add(n, 0, 1)] = x[lw.global_id()]


def collisions(x, y, n):
    y[lw.global_id() // 2] = x[lw.global_id()]


def powers(x, y, n):
    y[0] **= x[lw.global_id()]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (exchanges, "`atomic_exchange`"),
        (bits, "`bitcast`"),
        (extremes, "`atomic_max`"),
        (returned_values, "the value that `atomic_add` returns"),
        (counters, "needs the value that `atomic_add` returns"),
        (collisions, "store different values to one element of `y`"),
        (powers, "an update of `y`"),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_what_is_refused(function, message):
    args = draw(4), draw(4, seed=1), np.zeros(1, np.int64)
    pullback = lw.vjp(launcher(lw.kernel(function), grid=4), *args, backend="reference")[1]
    with pytest.raises(lw.ArgumentError, match=f"`{function.__name__}` has no derivative: .*{message}"):
        pullback((None, np.ones(4), None))


def test_what_no_gradient_flows_through_is_not_refused():
    @lw.kernel
    def kernel(x, y, most, count):
        i = lw.global_id()
        lw.atomic_max(most, 0, x[i])
        count[1 + lw.atomic_add(count, 0, 1)] = i
        y[i] = x[i] * lw.stop_gradient(x[i])

    args = f32(1, 2), f32(0, 0), f32(0), np.zeros(3, np.int64)
    pullback = lw.vjp(launcher(kernel, grid=2), *args, backend="reference")[1]
    assert pullback((None, f32(1, 1), None, None))[0].tolist() == [1, 2]


def test_many_invocations_multiply_one_element(backend):
    @lw.kernel
    def kernel(x, y):
        i = lw.global_id()
        y[i // 2] *= x[i]
        y[0] /= 2

    pullback = lw.vjp(launcher(kernel, grid=6), f32(8, 16, 0, 3, 0, 0), f32(2, 5, 7), backend=backend)[1]
    assert [x.tolist() for x in pullback((None, f32(1, 1, 1)))] == [[0.5, 0.25, 15, 0, 0, 0], [2, 0, 0]]


def test_a_branch_not_taken_gives_zero(backend):
    @lw.kernel
    def kernel(x, y):
        i = lw.global_id()
        root, ratio = lw.sqrt(x[i]), 1 / x[i] * lw.log(x[i])
        if x[i] > 1:
            y[i] = root
        elif x[i] == 1:
            y[i] = ratio

    pullback = lw.vjp(launcher(kernel, grid=4), f32(-1, 0, 4, 1), f32(0, 0, 0, 0), backend=backend)[1]
    assert pullback((None, f32(1, 1, 1, 1)))[0].tolist() == pytest.approx([0, 0, 0.25, 1])


def test_narrow_floats_have_wide_gradients(backend):
    @lw.kernel
    def kernel(x, y):
        y[lw.global_id()] = x[lw.global_id() // 4096]

    x, ones = np.ones(1, np.float16), np.ones(4096, np.float16)
    dx, _ = lw.vjp(launcher(kernel, grid=4096), x, ones, backend=backend)[1]((None, ones))
    assert (dx.dtype, dx.tolist()) == (np.float16, [4096])


@pytest.mark.parametrize("length", [1, 3])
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
@pytest.mark.sample(1)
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


@pytest.mark.sample(1)
@pytest.mark.parametrize("steps", [2, 30])
def test_autograd(steps):
    torch = pytest.importorskip("torch")
    args = [torch.tensor(x, requires_grad=True) for x in (draw(3), draw(2), draw())]
    fused = lw.fuse(lambda x, rest, stiffness: simulate(x, rest, stiffness, steps))
    assert torch.autograd.gradcheck(fused, args)
    assert steps > 2 or torch.autograd.gradgradcheck(fused, args)


def adjoint_of(kernel, args, wrt=None, **options):
    results, pullback = lw.vjp(launcher(kernel, **options), *args, backend="reference")
    made = pullback.explain(tuple(map(np.ones_like, results)), wrt=wrt).kernels
    return next(each.program for each in made if each.program.name == f"{kernel.__name__}_backward")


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


def test_tiles_are_refused():
    @lw.kernel
    def doubled(x, y):
        lw.tile_store(y, (0, 0), lw.tile_load(x, (0, 0), (16, 16)) * 2)

    x = np.ones((16, 16), np.float32)
    with pytest.raises(lw.ArgumentError, match="`doubled` has no derivative: it has tiles"):
        lw.vjp(launcher(doubled, groups=1), x, x, backend="reference")[1]((None, x))


def test_an_op_keeps_its_own_derivative():
    @lw.kernel
    def kernel(x, y):
        y[lw.global_id()] = lw.ops.relu(x[lw.global_id()])

    pullback = lw.vjp(launcher(kernel, grid=3), f32(-1, 0, 1), f32(0, 0, 0), backend="reference")[1]
    assert pullback((None, f32(1, 1, 1)))[0].tolist() == [0, 0, 1]
