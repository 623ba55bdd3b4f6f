"""Bounds tests that are made early, and loops that are rearranged, give the same results at every edge."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise import passes
from lanewise.analysis.facts import Facts
from lanewise.ir import walk
from lanewise.passes.lockstep_loops import keep_loops_in_step
from lanewise.passes.loop_versions import version_loops
from lanewise.validate import check


def numbers(*shape, high=100):
    return np.random.default_rng(0).integers(1, high, shape, np.int32)


def at(x, *indices):
    return x[indices] if all(0 <= i < n for i, n in zip(indices, x.shape, strict=True)) else 0


def lowered(kernel, *args):
    program = kernel.program(*args)
    facts = Facts.typical(program)
    return passes.lower(check(program), facts, lambda instr: True), facts


@lw.func
def plain(x, index):
    return x[index]


@lw.func
def filled(x, index):
    return lw.load(x, index, fill=0)


@lw.kernel
def window_sums(read, x, weights, start: lw.i32, stop: lw.i32, step: lw.comptime, out):
    row, total = lw.global_id(), 0
    for k in range(start, stop, step):
        total += read(x, (row, lw.index(k) + 2)) * read(weights, k)
    out[row] = total


@pytest.mark.parametrize("step", [1, 3, -1])
def test_a_loop_may_leave_its_arrays_at_either_end(backend, step):
    x, weights, out = numbers(5, 12), numbers(9), np.zeros(7, np.int64)
    for start, stop in (0, 9), (0, 10), (-1, 9), (-3, 14), (4, 4), (8, -1), (11, -4):
        window_sums(filled, x, weights, start, stop, step, out, grid=7, backend=backend)
        span = range(start, stop, step)
        assert_array_equal(out, [sum(at(x, row, k + 2) * at(weights, k) for k in span) for row in range(7)])


@pytest.mark.parametrize("step", [1, 3, -1])
def test_a_loop_raises_only_if_one_of_its_turns_is_outside(backend, step):
    x, weights, out = numbers(5, 12), numbers(9), np.zeros(5, np.int64)
    for start, stop in (0, 9), (0, 10), (-1, 9), (2, 11), (-3, 14), (20, 20), (8, -1), (8, -2), (9, 0):
        span = range(start, stop, step)
        if all(0 <= k < 9 for k in span):
            window_sums(plain, x, weights, start, stop, step, out, grid=5, backend=backend)
            assert_array_equal(out, x[:, 2:][:, list(span)] @ weights[list(span)])
        else:
            with pytest.raises(lw.BoundsError):
                window_sums(plain, x, weights, start, stop, step, out, grid=5, backend=backend)


@pytest.mark.parametrize("read", [plain, filled], ids=["plain", "filled"])
def test_a_loop_gets_a_version_without_bounds_tests(read):
    program = version_loops(*lowered(window_sums, read, numbers(5, 12), numbers(9), 0, 9, 1, np.zeros(7, np.int64)))
    loops = [instr for instr in walk(program.body) if instr.op == "for"]
    untested = [[read.args[1].constant is True for read in loop.blocks[0] if read.op == "read"] for loop in loops]
    assert untested == [[True, True], [False, False]]


@lw.kernel(workgroup_size=80)
def tally(keys, first: lw.i32, stop: lw.i32, sums, counts):
    bins, me, total = lw.shared(lw.i32, 80), lw.local_id(), 0
    for i in range(first + me, stop, 80):
        key = lw.load(keys, i, fill=0)
        total += key
        if key < 80:
            lw.atomic_add(bins, key, 1)
    lw.barrier()
    sums[me], counts[me] = total, bins[me]


@pytest.mark.parametrize("high", [80, 100])
def test_invocations_take_turns_along_an_array(backend, high):
    keys, sums, counts = numbers(500, high=high), np.zeros(80, np.int64), np.zeros(80, np.int32)
    for first, stop in (0, 500), (-37, 611), (5, 6), (9, 3):
        tally(keys, first, stop, sums, counts, groups=1, backend=backend)
        seen = np.array([at(keys, i) for i in range(first, stop)], int)
        assert_array_equal(sums, [seen[me::80].sum() for me in range(80)])
        assert_array_equal(counts, np.bincount(seen, minlength=80)[:80])


def test_such_a_loop_is_kept_in_step():
    program = keep_loops_in_step(*lowered(tally, numbers(9), 0, 9, np.zeros(80, np.int64), np.zeros(80, np.int32)))
    assert any(instr.op == "for" and instr.blocks[0][-1].op == "barrier" for instr in program.body)


@lw.kernel(workgroup_size=64)
def count_before_overwriting(keys, same, counts):
    bins, me = lw.shared(lw.i32, 256), lw.local_id()
    key = keys[me]
    same[me] = 0
    lw.atomic_add(bins, key, 1)
    lw.barrier()
    counts[me] = bins[me]


def test_an_offset_is_not_read_again_from_memory_that_has_changed(backend):
    keys, counts = numbers(64, high=64).astype(np.uint8), np.zeros(64, np.int32)
    expected = np.bincount(keys, minlength=64)
    count_before_overwriting(keys, keys, counts, groups=1, backend=backend)
    assert_array_equal(counts, expected)


@lw.kernel
def differences(x, y, out):
    column, row = lw.global_id(0), lw.global_id(1)
    if column != 40 and row > 0:
        out[row, column] = filled(x, (row - 1, column + 3)) - filled(y, (row + 1, column - 2))


@pytest.mark.parametrize("shapes", [((6, 200), (6, 200)), ((3, 98), (6, 130)), ((6, 99), (4, 31))])
def test_each_array_has_its_own_edges(backend, shapes):
    (x, y), out = (numbers(*shape) for shape in shapes), np.full((6, 170), -1, np.int32)
    expected = out.copy()
    for row, column in np.ndindex(5, 161):
        if column != 40 and row > 0:
            expected[row, column] = at(x, row - 1, column + 3) - at(y, row + 1, column - 2)
    differences(x, y, out, grid=(161, 5), backend=backend)
    assert_array_equal(out, expected)
