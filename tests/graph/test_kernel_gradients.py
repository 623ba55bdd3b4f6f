"""Gradients through kernels. The oracles are known answers, and central differences of the plain launch in f64."""

import numpy as np
import pytest

import lanewise as lw

N = 5


def draw(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(0.5, 1.5, shape)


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
    for k in range(100 * i):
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
    for k in range(30 * i):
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
