"""Tiles without products: loads, stores, arithmetic, reductions and control flow."""

import math

import numpy as np
import pytest
from support.sources import define
from support.tiles import random, surrounded, wide

import lanewise as lw
from lanewise import ops


@pytest.mark.parametrize("dtype", [lw.bool, lw.u8, lw.bf16, lw.f32], ids=str)
@pytest.mark.parametrize("layout", ["rows", "columns", "odd"])
def test_a_copy_fills_and_skips_what_overhangs(run, dtype, layout):
    @lw.kernel(workgroup_size=96)
    def copy(x, out):
        corner = lw.group_id(2), lw.group_id(1) * 32 - 3, lw.group_id() * 48 - 16
        lw.tile_store(out, corner, lw.tile_load(x, corner, (32, 48), fill=1))

    x = surrounded(random(0, (2, 37, 51), dtype), layout)
    out = surrounded(np.zeros((2, 41, 55), dtype.numpy), layout)
    run(copy, x, out, groups=(2, 2, 2))
    np.testing.assert_array_equal(wide(out), np.pad(wide(x), ((0, 0), (0, 4), (0, 4)), constant_values=1))


@pytest.mark.parametrize("size", [32, 256])
def test_rows_columns_and_numbers_broadcast(run, size):
    @lw.kernel(workgroup_size=size)
    def combine(x, row, column, out, sums, scale):
        t, r = lw.tile_load(x, (0, 0), (48, 32)), lw.tile_load(row, (0,), (32,))
        c = lw.tile_load(column, (0,), (48,))[:, None]
        lw.tile_store(out, (0, 0), lw.select(t > 0, t * r, -c) * scale + c * r - lw.tile_index((48, 32), 0))
        lw.tile_store(sums, (0,), t.sum(axis=1) + c[:, 0])

    x, row, column = (random(k, shape, lw.i32) for k, shape in enumerate([(45, 30), 30, 45]))
    out, sums = np.empty_like(x), np.empty_like(column)
    run(combine, x, row, column, out, sums, 3, groups=1)
    c = column[:, None]
    np.testing.assert_array_equal(out, np.where(x > 0, x * row, -c) * 3 + c * row - np.arange(45)[:, None])
    np.testing.assert_array_equal(sums, x.sum(1) + column)


@pytest.mark.parametrize("dtype", [lw.bf16, lw.f32], ids=str)
def test_a_store_keeps_to_its_number_of_rows(run, dtype):
    @lw.kernel(workgroup_size=128)
    def heads(x, counts, out):
        k = lw.group_id()
        lw.tile_store(out, (k, 2, 0), lw.tile_load(x, (0, 0), (128, 32)), rows=counts[k])

    x, counts = random(0, (128, 32), dtype), np.array([-1, 0, 1, 16, 37, 100, 128, 500], np.int32)
    out = np.zeros((len(counts), 140, 32), dtype.numpy)
    run(heads, x, counts, out, groups=len(counts))
    for found, count in zip(out, counts.clip(0, 128), strict=True):
        np.testing.assert_array_equal(wide(found), np.pad(wide(x[:count]), ((2, 138 - count), (0, 0))))


def test_reductions_have_one_order_and_keep_nan(run):
    @lw.kernel(workgroup_size=64)
    def reduce(x, out):
        t = lw.tile_load(x, (0, 0), (48, 80))
        lw.tile_store(out, (0, 0), t.sum(axis=1, keepdims=True))
        lw.tile_store(out, (0, 1), t.max(axis=-1, keepdims=True))
        lw.tile_store(out, (0, 2), t.min(1, True))
        lw.tile_store(out, (0, 3), (t > 0).sum(axis=1, keepdims=True))

    x, out = random(0, (48, 80), lw.f32), np.empty((48, 4), np.float32)
    x[5, 7] = np.nan
    run(reduce, x, out, groups=1)
    p = [np.add.accumulate(x[:, np.arange(80) // 2 % 4 == k], axis=1)[:, -1] for k in range(4)]
    np.testing.assert_array_equal(out.T, [(p[0] + p[1]) + (p[2] + p[3]), x.max(1), x.min(1), (x > 0).sum(1)])


def test_columns_and_whole_tiles_reduce(run):
    @lw.kernel(workgroup_size=64)
    def scale(x, out, totals):
        for k in range(len(x)):
            t = lw.tile_load(x, (k, 0, 0), (48, 32))
            peak = abs(t).max()
            if peak > 0:
                lw.tile_store(out, (k, 0, 0), (t - t.sum(axis=0)) * peak)
            if lw.local_id() == 0:
                totals[k] = peak

    x = random(0, (3, 48, 32), lw.i8).astype(np.int32) // np.int32([1, 9, 1])[:, None, None]
    x[2] = 0
    out, totals = np.zeros_like(x), np.empty(3, np.int32)
    run(scale, x, out, totals, groups=1)
    np.testing.assert_array_equal(totals, abs(x).max((1, 2)))
    np.testing.assert_array_equal(out, (x - x.sum(1, keepdims=True)) * totals[:, None, None])


@pytest.mark.parametrize(
    "expression",
    [
        "t.sum() + t.min() * t.mean((0, 1))",
        "t.mean(0) - t.mean(axis=1, keepdims=True)",
        "(t > 125).any(0) * 1 + (t > -125).all(1)[:, None] * 2 + t.any() * 4 + t.all() * 8",
        "t.sum(1, keepdims=True).max(0) + t.max(0).sum() + t.min(1).min(-1)",
        "t.max(0, keepdims=True).T + t.sum(0, keepdims=True).sum(0)",
        "(t.max(0)[None, :] // 2).mT * t.min(1, keepdims=True).T.T.sum(1)",
        "t.astype(np.uint8).mT.max(0)",
    ],
)
def test_methods_are_numpys(expression):
    source = f"""
@lw.kernel(workgroup_size=32)
def k(x, out):
    t = lw.tile_load(x, (0, 0), (32, 32))
    lw.tile_store(out, (0, 0), lw.tile_zeros((32, 32), lw.f32) + ({expression}))
"""
    x, out = random(0, (32, 32), lw.i8).astype(np.int16), np.empty((32, 32))
    define(source)["k"](x, out, groups=1, backend="reference")
    np.testing.assert_array_equal(out, np.broadcast_to(eval(expression, {"t": x, "np": np}), out.shape))


@pytest.mark.parametrize("dtype", [lw.f16, lw.f32], ids=str)
def test_transposes_of_loaded_and_of_computed_tiles(run, dtype):
    @lw.kernel
    def turn(x, loaded, computed, columns):
        t = lw.tile_load(x, (0, 0), (96, 80))
        lw.tile_store(loaded, (0, 0), t.T)
        shifted = x.dtype(t - t.max(axis=1, keepdims=True))
        lw.tile_store(computed, (0, 0), shifted.T)
        lw.tile_store(columns, (0,), shifted.T.min(axis=1))

    x = np.random.default_rng(0).integers(-99, 99, (96, 80)).astype(dtype.numpy)
    loaded, computed, columns = np.empty_like(x, shape=(80, 96)), np.empty_like(x, shape=(80, 96)), np.empty_like(x[0])
    run(turn, x, loaded, computed, columns, groups=1)
    shifted = x - x.max(1, keepdims=True)
    for found, expected in ((loaded, x.T), (computed, shifted.T), (columns, shifted.min(0))):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.sample(host=1)
def test_functions_of_elements_may_branch_loop_gather_and_give_pairs(run):
    @lw.elementwise
    def collatz(n):
        steps, seen = lw.i32(0), lw.local(lw.i32, 2)
        while n > 1:
            seen[n % 2] += 1
            n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
        return steps, seen[1]

    @lw.kernel(workgroup_size=64)
    def apply(x, table, out):
        t = lw.tile_load(x, (0, 0), (32, 16))
        steps, odd = collatz(t)
        lw.tile_store(out, (0, 0, 0), steps * 1000 + odd)
        lw.tile_store(out, (1, 0, 0), table[t % 5] + math.floor(ops.relu(lw.f32(t) - 9.5)) + max(abs(-t), 7))

    def expected(n):
        return 0 if n <= 1 else 1000 + n % 2 + expected(3 * n + 1 if n % 2 else n // 2)

    x, table, out = (
        np.arange(512, dtype=np.int32).reshape(32, 16) % 50,
        np.int32([3, 1, 4, 1, 5]),
        np.int32([[[0] * 16] * 32] * 2),
    )
    run(apply, x, table, out, groups=1)
    np.testing.assert_array_equal(
        out, [np.vectorize(expected)(x), table[x % 5] + np.maximum(x - 10, 0) + np.maximum(x, 7)]
    )


def test_variables_swap_and_keep_old_values(run):
    @lw.kernel(workgroup_size=64)
    def fibonacci(x, out):
        first = a = lw.tile_load(x, (0, 0), (16, 16))
        b, last = a + 1, a
        for k in range(100):
            if k == lw.group_id() + 3:
                break
            last = a
            a, b = b, a + b
            if k % 2:
                continue
            a = a * 2
        lw.tile_store(out, (lw.group_id(), 0, 0), a + 10 * last + 100 * first)

    x, out = random(0, (16, 16), lw.i32), np.empty((3, 16, 16), np.int32)
    run(fibonacci, x, out, groups=3)
    for group in range(3):
        a, b = x, x + 1
        for k in range(group + 3):
            last, a, b = a, b * (2 - k % 2), a + b
        np.testing.assert_array_equal(out[group], a + 10 * last + 100 * x)


def test_loads_and_stores_keep_the_order_of_the_program(run):
    @lw.kernel(workgroup_size=128)
    def shift(x, out):
        before = lw.tile_load(x, (0, 0), (64, 64))
        for k in range(3):
            lw.tile_store(x, (0, 0), lw.tile_load(x, (17, 0), (64, 64)))
            lw.tile_store(out, (k * 17, 0), before + k)

    x, out = np.arange(64 * 64).reshape(64, 64) % 999, np.zeros((98, 64), np.float16)
    changed = x.astype(np.float16)
    run(shift, changed, out, groups=1)
    np.testing.assert_array_equal(changed, np.pad(x[51:], ((0, 51), (0, 0))))
    np.testing.assert_array_equal(out, np.concatenate([x[:17], x[:17] + 1, x + 2]))


@pytest.mark.sample(host=1)
def test_long_chains_and_long_functions(run):
    @lw.elementwise
    def scrambled(n):
        for k in lw.unroll(range(150)):
            n = n * 3 + k
        return n

    @lw.kernel(workgroup_size=32)
    def chain(x, out):
        t = lw.tile_load(x, (0, 0), (16, 256))
        for _ in lw.unroll(range(40)):
            t = t + t * 2
        lw.tile_store(out, (0, 0), scrambled(t))

    x, out = random(0, (16, 256), lw.i32), np.empty((16, 256), np.int32)
    run(chain, x, out, groups=1)
    expected = x * np.uint32(3**40 % 2**32).view(np.int32)
    for k in range(150):
        expected = expected * 3 + k
    np.testing.assert_array_equal(out, expected)


def test_a_slice_or_a_gather_outside_its_array_raises(run):
    @lw.kernel(workgroup_size=128)
    def pick(x, table, out, item):
        t = lw.tile_load(x, (item, 0, 0), (64, 16))
        lw.tile_store(out, (0, 0), t @ t.T + table[lw.tile_index((64,), 0)])

    x, out = np.ones((2, 64, 16), np.float16), np.empty((64, 64), np.float32)
    with pytest.raises(lw.BoundsError, match="axis 0 of `x`"):
        run(pick, x, np.ones(64, np.float32), out, 2, groups=1)
    with pytest.raises(lw.BoundsError, match="table"):
        run(pick, x, np.ones(63, np.float32), out, 1, groups=1)
    run(pick, x, np.ones(64, np.float32), out, -1 % 2, groups=1)
    assert (out == 17).all()


def test_a_sum_that_starts_as_a_number_finds_its_shape():
    @lw.func
    def decayed(x):
        total = 0.0
        for k in range(len(x)):
            t = lw.tile_load(x, (k, 0, 0), (16, 32))
            total *= t.max(axis=1, keepdims=True)
            if k != 1:
                total += t
        return total

    @lw.kernel(workgroup_size=32)
    def twice(x, out):
        spare = lw.tile_zeros((16, 1), lw.f32)
        for k in range(len(out)):
            spare = decayed(x)
            lw.tile_store(out, (k, 0, 0), spare)

    x, out = random(0, (3, 16, 32), lw.f32), np.empty((2, 16, 32), np.float32)
    twice(x, out, groups=1, backend="reference")
    np.testing.assert_array_equal(out[1], x[0] * x[1].max(1, keepdims=True) * x[2].max(1, keepdims=True) + x[2])


def test_a_huge_unsigned_corner_is_outside(run):
    @lw.kernel(workgroup_size=32)
    def copy(x, start, out):
        lw.tile_store(out, (0,), lw.tile_load(x, (start,), (16,), fill=7))

    out = np.empty(16, np.int32)
    run(copy, np.ones(16, np.int32), lw.u64(2**64 - 2), out, groups=1)
    assert (out == 7).all()


@lw.func
def wave(x, k):
    return lw.sin(x) * lw.exp(x / 4) + k


def test_two_costly_maps_of_one_tile_may_replace_it(run):
    @lw.kernel(workgroup_size=64)
    def twice(x, out):
        first = second = lw.tile_load(x, (0, 0), (32, 16))
        for _ in range(x.shape[1] // 8):
            old = first
            first, second = lw.tile_map(wave, old, 1), lw.tile_map(wave, old, 2)
        lw.tile_store(out, (0, 0), first + 10 * second)

    x, out = np.linspace(-1, 1, 512, dtype=np.float32).reshape(32, 16), np.empty((32, 16), np.float32)
    run(twice, x, out, groups=1)
    once = np.sin(x.astype(float)) * np.exp(x / 4) + 1
    np.testing.assert_allclose(out, 11 * np.sin(once) * np.exp(once / 4) + 21, rtol=1e-5)
