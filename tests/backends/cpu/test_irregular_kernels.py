"""Deposits, stencils' edges and sorts in local arrays, each of which the CPU writes in several versions."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import lanewise as lw


@lw.kernel
def deposit(at, mass, cells):
    p = lw.global_id()
    i, j = int(at[p, 0]), int(at[p, 1])
    for a in range(2):
        cells[i + a, j] += mass[p]
        lw.atomic_add(cells, (i + a, j + 1), 2 * mass[p])


def particles(count):
    """Most runs of lanes meet at a cell, and the sums are exact in any order."""
    rng = np.random.default_rng(0)
    at, mass = rng.uniform(-0.9, 4, (count, 2)), rng.integers(1, 9, count).astype(np.float64)
    expected, (i, j) = np.zeros((5, 5)), at.astype(int).T
    for a, b in np.ndindex(2, 2):
        np.add.at(expected, (i + a, j + b), (b + 1) * mass)
    return at, mass, expected


@pytest.mark.parametrize(("threads", "callers"), [(1, 1), (16, 1), (1, 3), (16, 3)])
def test_a_deposit_loses_nothing_to_workers_or_to_other_callers(monkeypatch, threads, callers):
    monkeypatch.setenv("LANEWISE_THREADS", str(threads))
    (at, mass, expected), cells = particles(100_003), np.zeros((5, 5))
    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(lambda _: deposit(at, mass, cells, grid=len(at)), range(9)))
    assert_array_equal(cells, 9 * expected)


DEPOSITOR = """
import sys, numpy as np
sys.path.insert(0, sys.argv[1])
from test_irregular_kernels import deposit, particles
(at, mass, _), cells = particles(100_003), np.asarray(np.memmap(sys.argv[2], np.float64, shape=(5, 5)))
deposit(at, mass, np.zeros((5, 5)), grid=len(at))
deposit(at, 0 * mass, cells, grid=len(at))
print(flush=True), input()
for _ in range(30):
    deposit(at, mass, cells, grid=len(at))
"""


@pytest.mark.sample(0)
def test_a_deposit_loses_nothing_to_other_processes(tmp_path):
    """Each has first launched on an array of its own, which looks the same."""
    np.zeros(25).tofile(path := tmp_path / "cells")
    command = [sys.executable, "-c", DEPOSITOR, Path(__file__).parent, path]
    others = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) for _ in range(2)]
    assert all(each.stdout.readline() for each in others)
    for each in others:
        each.stdin.write(b"\n")
    assert [each.communicate()[0] for each in others] == [b"", b""]
    assert_array_equal(np.fromfile(path), 60 * particles(100_003)[2].ravel())


@pytest.mark.parametrize("far", [4, -1, 2**30 + 1, 2**32 + 1, -(2**40)])
def test_a_particle_outside_is_reported_with_its_whole_index(far):
    at, mass, _ = particles(100)
    at[37, 1] = far
    with pytest.raises(lw.BoundsError, match=str(5 if far == 4 else far)):
        deposit(at, mass, np.zeros((5, 5)), grid=100)


def test_huge_floats_and_nan_still_convert_exactly():
    @lw.kernel
    def wrapped(x, table, out):
        out[lw.global_id()] = table[int(x[lw.global_id()]) % len(table)]

    x, out = np.random.default_rng(0).uniform(-99, 99, 200), np.zeros(200, np.int64)
    x[[3, 40, 77, 110, 199]] = 2.0**40 + 3, -(2.0**31), np.nan, 2.0**30, np.inf
    wrapped(x, np.arange(7), out, grid=200)
    assert out.tolist() == [(0 if each != each else int(min(each, 2**63 - 1))) % 7 for each in x.tolist()]


def guarded(x, y, low, high, i32, u32):
    """Tests of every kind that is solved for the column, some of which wrap within a row."""
    rising, falling = (low <= 3 * x + y) & (x != 7 + y), (high - 2 * x > 0) & (u32(x - 2) < u32(90))
    return rising & falling & (i32(x) + i32(2**31 - 80) > i32(y))


@pytest.mark.parametrize("accumulates", [False, True])
def test_each_column_runs_once_whatever_its_guards(accumulates):
    is_inside = lw.func(guarded)

    @lw.kernel
    def mark(u, low, high, out):
        x, y = lw.global_id(0), lw.global_id(1)
        if is_inside(x, y, low, high, lw.i32, lw.u32):
            out[y, x] = u[y, x] + (out[y, x] if accumulates else 1)

    for width in (5, 16, 33, 47, 131):
        y, x = np.indices((40, width))
        for low, high in ((0, 999), (-(2**63), 2**62), (50, 131), (4, 65), (2**62, 999), (0, -5)):
            u, out = (x + 1000 * y).astype(np.int32), np.ones(x.shape, np.int32)
            mark(u, low, high, out, grid=(width, 40))
            assert_array_equal(out, 1 + u * guarded(x, y, low, high, np.int32, np.uint32))


@pytest.mark.parametrize("shift", [-(2**63), -(2**63) + 207, -(2**61), 2**63 - 50])
def test_a_row_that_is_far_outside(shift):
    @lw.kernel
    def shifted(x, shift, out):
        out[lw.global_id()] = lw.load(x, lw.global_id() + shift, fill=-1)

    out = np.zeros(300, np.int32)
    shifted(np.ones_like(out), shift, out, grid=300)
    assert_array_equal(out, -1)


def test_a_median_by_insertion():
    @lw.kernel
    def median(image, out):
        x, y, window = lw.global_id(0), lw.global_id(1), lw.local(image.dtype, 9)
        for i in range(9):
            value, j = image[y + i // 3, x + i % 3], i - 1
            while j >= 0 and window[j] > value:
                window[j + 1] = window[j]
                j -= 1
            window[j + 1] = value
        out[y, x] = window[4]

    image, out = np.random.default_rng(0).integers(0, 20, (9, 55), np.int32), np.zeros((7, 53), np.int32)
    median(image, out, grid=(53, 7))
    assert_array_equal(out, np.median(sliding_window_view(image, (3, 3)), axis=(2, 3)))
