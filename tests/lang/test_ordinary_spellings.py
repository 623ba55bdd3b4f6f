"""Spellings that mean the same in Python mean the same in a kernel."""

import numpy as np
import pytest

import lanewise as lw

LARGE = np.full(4, 2**30, np.int32)


def by_expression(w, out):
    total = 0
    for k in range(len(w)):
        total = total + w[k] if w[k] > 0 else total
    out[0] = total


def by_another_name(w, out):
    total = 0
    for k in range(len(w)):
        new = total + w[k]
        total = new
    out[0] = total


def in_a_tuple(w, out):
    pair = (0, 0)
    for k in range(len(w)):
        pair = (pair[0] + w[k], pair[1] + 1)
    out[0] = pair[0] + pair[1] - 4


def by_sum(w, out):
    out[0] = sum(w[k] for k in range(4))


def kept_positive(w, out):
    total = 0
    for k in range(len(w)):
        total = max(0, total + w[k])
    out[0] = total


@pytest.mark.parametrize("function", [by_expression, by_another_name, in_a_tuple, by_sum, kept_positive])
def test_a_total_has_64_bits(backend, function):
    if backend == "webgpu":
        pytest.skip("an adapter may lack 64-bit integers")
    out = np.zeros(1, np.int64)
    lw.kernel(function)(LARGE, out, grid=1, backend=backend)
    assert out[0] == 2**32


def test_any_and_all_stop_where_python_does(backend):
    def scan(i, x, out):
        out[i, 0] = any(x[i + k] > 0 for k in range(3))
        out[i, 1] = all(x[k] < 0 for k in (i, i + 1))
        out[i, 2] = any(x[k] > j for k in range(4) for j in (i + 1, 9) if k != 3)

    helper = lw.func(scan)
    x, (out, expected) = np.int32([1, -2, 3, 4]), np.zeros((2, 4, 3), np.int32)
    for i in range(4):
        scan(i, x, expected)

    @lw.kernel
    def kernel(x, out):
        helper(lw.global_id(), x, out)

    kernel(x, out, grid=4, backend=backend)
    np.testing.assert_array_equal(out, expected)


def add_in_place(n, out):
    out[0] += n


def add_and_store(n, out):
    out[0] = out[0] + n


@pytest.mark.parametrize("function", [add_in_place, add_and_store])
@pytest.mark.parametrize(("dtype", "too_large"), [(np.uint8, 300), (np.int16, 70_000)])
def test_a_term_that_can_never_fit_is_refused(function, dtype, too_large):
    out, kernel = np.full(1, 5, dtype), lw.kernel(function)
    kernel(-2, out, grid=1)
    with pytest.raises(lw.ArgumentError, match=str(too_large)):
        kernel(too_large, out, grid=1)
    assert out[0] == 3


def test_a_literal_term_that_can_never_fit_is_refused():
    @lw.elementwise
    def brighter(pixel):
        return pixel + 1000

    with pytest.raises(lw.CompileError, match="1000"):
        brighter(np.zeros(3, np.uint8))


def test_a_guard_keeps_an_argument_from_its_narrow_type(backend):
    @lw.kernel
    def limit(w, n, out, byte):
        i = lw.global_id()
        if n >= 0:
            out[i] = min(w[i], n)
        else:
            out[i] = w[i]
        if 0 <= n < 256:
            byte[0] = n
        byte[1] = n if 0 <= n < 256 else 255
        if n > 1000:
            byte[0] = n

    w = np.uint32([1, 500])
    for n, limited, stored in ((-1, [1, 500], [0, 255]), (300, [1, 300], [0, 255]), (7, [1, 7], [7, 7])):
        out, byte = np.zeros_like(w), np.zeros(2, np.uint8)
        limit(w, n, out, byte, grid=2, backend=backend)
        assert (out.tolist(), byte.tolist()) == (limited, stored)
    with pytest.raises(lw.ArgumentError, match="out of range where it meets u8"):
        limit(w, 2000, out, byte, grid=2, backend=backend)


def test_a_length_less_one_meets_a_u32(backend):
    @lw.kernel
    def probe(x, w, out):
        i = lw.global_id()
        out[i] = x[(w[i] + i) & (len(x) - 1)] + x[min(w[i], len(x) - 1)] + x[w[i] % (len(x) - 1)]

    x, w, out = np.arange(8, dtype=np.int32) ** 2, np.uint32([3, 2**32 - 1, 77]), np.zeros(3, np.int32)
    probe(x, w, out, grid=3, backend=backend)
    assert out.tolist() == [x[(k + i) & 7] + x[min(k, 7)] + x[k % 7] for i, k in enumerate(w.tolist())]
    probe(x[:0], w, out, grid=0, backend=backend)
    with pytest.raises(lw.ArgumentError, match="length of `x` is 0"):
        probe(x[:0], w, out, grid=3, backend=backend)


def test_an_indexed_map_skips_when_asked(backend):
    def keep_large(i, x):
        return (i if x[i] > 5 else -1), x[i]

    x, out = np.int32([9, 1, 7]), np.zeros(3, np.int32)
    with pytest.raises(lw.BoundsError, match=r"indexed_map\(skip_outside=True\)"):
        lw.indexed_map(keep_large)(x, out, grid=3, backend=backend)
    lw.indexed_map(skip_outside=True)(keep_large)(x, out, grid=3, backend=backend)
    assert out.tolist() == [9, 0, 7]


def test_a_race_is_refused_where_accesses_may_be_skipped():
    @lw.kernel
    def count(out):
        lw.store(out, 0, out[0] + 1, skip_outside=True)

    with pytest.raises(lw.CompileError, match="updates would be lost"):
        count(np.zeros(1, np.int32), grid=100)


def test_an_int_that_a_loop_multiplies_does_not_wrap_unseen():
    @lw.kernel
    def doubled(x, times, out):
        n = 1
        for _ in range(times):
            n *= 2
        out[0] = n * x[0] // 7

    x, out = np.int32([3]), np.zeros(1, np.int64)
    doubled(x, 10, out, grid=1)
    assert out[0] == 2**10 * 3 // 7
    with pytest.raises(lw.ArgumentError, match="out of range where it meets i32"):
        doubled(x, 40, out, grid=1)
