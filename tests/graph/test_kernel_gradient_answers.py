"""Gradients of kernels that are known exactly, and what is refused."""

import numpy as np
import pytest
from support.kernel_gradients import draw, f32, launcher

import lanewise as lw


@pytest.mark.sample(1)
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


@pytest.mark.sample(1)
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


@pytest.mark.sample(1)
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


@pytest.mark.sample(1)
def test_many_invocations_multiply_one_element(backend):
    @lw.kernel
    def kernel(x, y):
        i = lw.global_id()
        y[i // 2] *= x[i]
        y[0] /= 2

    pullback = lw.vjp(launcher(kernel, grid=6), f32(8, 16, 0, 3, 0, 0), f32(2, 5, 7), backend=backend)[1]
    assert [x.tolist() for x in pullback((None, f32(1, 1, 1)))] == [[0.5, 0.25, 15, 0, 0, 0], [2, 0, 0]]


@pytest.mark.sample(1)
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


@pytest.mark.sample(1)
def test_narrow_floats_have_wide_gradients(backend):
    @lw.kernel
    def kernel(x, y):
        y[lw.global_id()] = x[lw.global_id() // 4096]

    x, ones = np.ones(1, np.float16), np.ones(4096, np.float16)
    dx, _ = lw.vjp(launcher(kernel, grid=4096), x, ones, backend=backend)[1]((None, ones))
    assert (dx.dtype, dx.tolist()) == (np.float16, [4096])


@pytest.mark.parametrize("scale", [None, 2.0])
def test_a_total_with_no_axes(scale):
    @lw.kernel
    def add_squares(x, total):
        total[()] += x[lw.global_id()] ** 2

    def function(x):
        add_squares(x, total := np.zeros(()), grid=len(x))
        return total if scale is None else scale * total

    pullback = lw.vjp(function, np.array([1.0, 2.0]), backend="reference")[1]
    assert pullback(3.0)[0].tolist() == [6 * (scale or 1), 12 * (scale or 1)]


def test_a_loop_that_hands_out_places_is_not_run_again():
    @lw.kernel
    def number(count, places):
        places[lw.global_id()] = lw.atomic_add(count, 0, 1)

    def shuffled(x):
        for _ in range(12):
            places = np.zeros(len(x), np.int64)
            number(np.zeros(1, np.int64), places, grid=len(x))
            x = x[places] * 2
        return x

    def until_large(x):
        while x.max() < 10:
            x = shuffled(x)
        return x

    x = np.arange(1.0, 5)
    result, pullback = lw.vjp(shuffled, x, backend="reference")
    assert pullback(result)[0].tolist() == (x * 4**12).tolist()  # Half a sum of squares, in whatever order.
    with pytest.raises(lw.ArgumentError, match="`number` uses what an atomic returns"):
        lw.vjp(until_large, x, backend="reference")
