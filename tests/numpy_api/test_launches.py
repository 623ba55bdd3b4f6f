"""Kernels that a fused function launches. The oracle is the same work in NumPy."""

import numpy as np
import pytest
from support.programs import assert_alike, is_rolled, values

import lanewise as lw


@lw.kernel
def axpy(a, x, y, out):
    i = lw.global_id()
    out[i] = a * x[i] + y[i]


@lw.kernel
def drift(position, velocity, dt):
    i = lw.global_id()
    velocity[i] -= dt * position[i]
    position[i] += dt * velocity[i]


@lw.kernel
def twice(x, y):
    i = lw.global_id()
    x[i] += 1
    y[i] *= x[i]


def stepped(x, v, dt, steps):
    for k in range(steps):
        drift(x, v, dt * k, grid=len(x))
        v *= 0.5
    return (x * x).sum()


def stepped_in_numpy(x, v, dt, steps):
    for k in range(steps):
        v -= dt * k * x
        x += dt * k * v
        v *= 0.5
    return (x * x).sum()


def trajectory(x, v, dt, steps):
    states = np.zeros((steps + 1, len(x)))
    states[0] = x
    for k in range(steps):
        axpy(dt * states[k].max(), states[k], v[::-1], states[k + 1], grid=len(x))
    return states


def trajectory_in_numpy(x, v, dt, steps):
    states = [x]
    for _ in range(steps):
        states.append(dt * states[-1].max() * states[-1] + v[::-1])
    return np.array(states)


def swapped(x, v, dt, steps):
    new = lw.zeros(len(x))
    for _ in range(steps):
        axpy(dt, x, v, new, grid=len(x))
        x, new = new, x
    return x + 0


def swapped_in_numpy(x, v, dt, steps):
    new = np.zeros(len(x))
    for _ in range(steps):
        new[:] = dt * x + v
        x, new = new, x
    return x + 0


@pytest.mark.parametrize("name", ["stepped", "trajectory", "swapped"])
@pytest.mark.sample(3)
def test_a_loop_of_launches(name, backend):
    fused = lw.fuse(globals()[name])
    for seed in range(2):
        ours, theirs = ([values(7, seed=seed), values(7, seed=2)] for _ in range(2))
        assert_alike(fused(*ours, 0.01, 31, backend=backend), globals()[f"{name}_in_numpy"](*theirs, 0.01, 31))
        assert_alike(ours, theirs)
    assert is_rolled(fused.explain(*ours, 0.01, 31))


def test_a_launch_on_arguments_copies_nothing():
    plan = lw.fuse(lambda x, v: drift(x, v, 0.5, grid=len(x))).explain(values(5), values(5))
    assert [kernel.program.name for kernel in plan.kernels] == ["drift"]


def test_old_values_last_and_an_array_may_be_passed_twice():
    def function(x, y):
        before = x * 1
        twice(x, y, grid=len(x))
        return before, x[::-1] + before

    x = np.array([1.0, 2.0])
    assert_alike(lw.fuse(function)(x, x), (np.array([1.0, 2.0]), np.array([10.0, 6.0])))
    assert x.tolist() == [4, 9]


def test_parts_of_one_array():
    x = np.array([[1.0, 2.0], [3.0, 4.0]])
    lw.fuse(lambda x: twice(x[:, 0], x[:, 1], grid=2))(x)
    assert x.tolist() == [[2, 4], [4, 16]]
    with pytest.raises(lw.ArgumentError, match="`x` and `y` may share memory"):
        lw.fuse(lambda x: twice(x[1:], x[:-1], grid=2))(np.ones(3))


def test_a_launch_is_checked():
    @lw.kernel
    def shifted(x, k):
        x[lw.global_id()] += k

    @lw.fuse
    def function(x, k: lw.i64, count):
        shifted(x, int(k), grid=count)

    with pytest.raises(lw.BoundsError):
        function(np.zeros(2, np.uint8), 1, 3)
    with pytest.raises(lw.ArgumentError, match="out of range"):
        function(np.zeros(2, np.uint8), 1000, 2)


def test_a_kernels_global_is_watched():
    gain = 2.0

    @lw.kernel
    def scale(x):
        x[lw.global_id()] *= gain

    fused, x = lw.fuse(lambda x: scale(x, grid=1)), np.ones(1)
    fused(x)
    gain = 5.0
    fused(x)
    assert x[0] == 10


def test_a_launch_in_a_branch_prints_in_its_turn(capsys):
    @lw.kernel
    def report(x):
        print("largest", x[0])

    @lw.fuse
    def function(x, v):
        for k in range(20):
            drift(x, v, 0.0, grid=len(x))
            x += 1
            if x.max() > 19:
                print("turn", k)
                report(x, grid=1)

    for start in (1.0, 0.0):
        function(np.full(1, start), np.zeros(1))
    lines = ["turn 18", "largest 20.0", "turn 19", "largest 21.0", "turn 19", "largest 20.0"]
    assert capsys.readouterr().out.splitlines() == lines


def test_a_turn_that_makes_a_new_array_is_one_kernel(backend):
    def function(x, v):
        for _ in range(21):
            new = np.empty_like(x)
            axpy(0.5, x[::-1], v, new, grid=len(x))
            x = new
        return x

    x, v, fused = values(5), values(5, seed=1), lw.fuse(function)
    expected = x
    for _ in range(21):
        expected = 0.5 * expected[::-1] + v
    assert_alike([fused(x, v, backend=backend) for _ in range(2)], [expected] * 2)
    assert len([kernel for kernel in fused.explain(x, v).kernels if kernel.within]) == 1
