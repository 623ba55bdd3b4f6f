"""A grid-stride loop runs an iteration of many invocations at a time, and means the same as before."""

import numpy as np
import pytest

import lanewise as lw

SIZES = [(1, 0), (1, 700), (37, 5), (37, 9001), (256, 256), (300, 70001), (5000, 4999), (5000, 60013), (140001, 300007)]
"""Of the grid, and of the array."""


@lw.kernel
def accumulate(x, out):
    for i in range(lw.global_id(), len(out), lw.group_count() * lw.workgroup_size()):
        out[i] += 2 * x[i] + lw.global_id()


@lw.kernel
def carries_through_memory(x, out):
    step = lw.group_count() * lw.workgroup_size()
    for i in range(lw.global_id() + step, len(out), step):
        out[i] = 3 * out[i - step] + x[i]


@lw.kernel
def keeps_the_last(x, out):
    for i in range(lw.global_id(), len(x), lw.group_count() * lw.workgroup_size()):
        out[lw.global_id()] = 3 * out[lw.global_id()] + x[i]


@lw.kernel
def along_rows(x, scales, out):
    row = lw.global_id(1)
    scale = scales[row]
    for i in range(lw.global_id(0) - 3, out.shape[1] - row, 512):
        if i >= 0:
            out[row, i] = scale * x[i]


@lw.kernel
def overlapping(counts):
    for i in range(lw.global_id(), len(counts), 256):
        counts[i] += 1


@pytest.fixture(params=[1, 3], autouse=True)
def threads(request, monkeypatch):
    monkeypatch.setenv("LANEWISE_THREADS", str(request.param))


def numbers(count):
    return np.random.default_rng(count).integers(-99, 99, (2, count))


def step_of(grid):
    return -(-grid // 256) * 256


@pytest.mark.parametrize("grid, count", SIZES)
def test_each_iteration_runs_once(grid, count):
    x, out = numbers(count)
    owner = np.arange(count) % step_of(grid)
    expected = np.where(owner < grid, out + 2 * x + owner, out)
    accumulate(x, out, grid=grid, backend="cpu")
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("grid, count", SIZES)
def test_an_iteration_sees_what_the_last_one_wrote(grid, count):
    (x, out), step = numbers(count), step_of(grid)
    expected, last, expected_last = out.copy(), np.zeros(grid, np.int64), np.zeros(grid, np.int64)
    for start in range(0, count, step):
        places = np.arange(start, min(start + grid, count))
        expected_last[places - start] = 3 * expected_last[places - start] + x[places]
        if start:
            expected[places] = 3 * expected[places - step] + x[places]
    carries_through_memory(x, out, grid=grid, backend="cpu")
    keeps_the_last(x, last, grid=grid, backend="cpu")
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(last, expected_last)


@pytest.mark.parametrize("count", [2, 600, 50001])
def test_each_row_has_its_own_bounds(count):
    x, scales, out = numbers(count)[0], np.arange(1, 6), np.zeros((5, count), np.int64)
    along_rows(x, scales, out, grid=(500, 5), backend="cpu")
    row, i = np.indices(out.shape)
    np.testing.assert_array_equal(out, np.where(((i + 3) % 512 < 500) & (i < count - row), scales[:, None] * x, 0))


@pytest.mark.parametrize("count", [900, 50001])
def test_a_step_shorter_than_the_grid(count):
    counts = np.zeros(count, np.int32)
    overlapping(counts, grid=1000, backend="cpu")
    expected = np.zeros_like(counts)
    for first in range(1000):
        expected[first::256] += 1
    np.testing.assert_array_equal(counts, expected)


@pytest.mark.parametrize("grid", [256, 2**16])
def test_an_index_outside_is_reported(grid):
    with pytest.raises(lw.BoundsError, match="70000"):
        accumulate(np.zeros(70000, np.int64), np.zeros(70001, np.int64), grid=grid, backend="cpu")
