"""Loads and stores with some lanes off. LLVM has read those lanes, and has aborted on them."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.backends.cpu import jit
from lanewise.backends.cpu.target import NAMED


@lw.kernel(workgroup_size=32)
def pad_as_a_tile(x, out):
    lw.tile_store(out, (0, 0), lw.tile_load(x, (0, 0), (16, 32)) + lw.tile_load(x, (1, 0), (16, 32)))


@lw.kernel(workgroup_size=32)
def pad_in_a_workgroup(x, out):
    row, column, kept = lw.group_id(), lw.lane_id(), lw.shared(x.dtype, 32)
    kept[column] = lw.load(x, (row, column), fill=0)
    lw.barrier()
    out[row, column] = kept[column] + lw.load(x, (row + 1, column), fill=0)


@pytest.mark.parametrize(("kernel", "groups"), [(pad_as_a_tile, 1), (pad_in_a_workgroup, 16)], ids=["tile", "scalar"])
@pytest.mark.parametrize(("columns", "dtype"), [(2, np.float32), (4, np.int32), (3, np.float64)])
def test_nothing_is_read_past_a_short_row(kernel, groups, columns, dtype):
    x, out = np.arange(1, 1 + 11 * columns, dtype=dtype).reshape(11, columns), np.ones((16, 32), dtype)
    kernel(x, out, groups=groups, backend="cpu")
    padded = np.pad(x, ((0, 6), (0, 32 - columns)))
    np.testing.assert_array_equal(out, padded[:-1] + padded[1:])


@lw.kernel(workgroup_size=32)
def hide(x, hidden):
    tile = lw.tile_load(x, (0, 0), (16, 64))
    for k in range(len(hidden)):
        tile = lw.select(lw.tile_load(hidden[k], (0, 0), (16, 64)), 7, tile)
    lw.tile_store(x, (0, 0), tile)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_a_choice_that_is_stored_where_one_side_was_loaded(dtype, monkeypatch):
    rng = np.random.default_rng(0)
    x, hidden = rng.integers(10, 99, (16, 64)).astype(dtype), rng.random((2, 16, 64)) < 0.3
    expected = np.where(hidden.any(0), 7, x)
    hide(x, hidden, groups=1, backend="cpu")
    np.testing.assert_array_equal(x, expected)
    monkeypatch.setenv("LANEWISE_CPU", "x86-64-v4")  # Any machine can compile for it, and that is where LLVM aborted.
    assert jit.compile_object(lw.emit(hide.program(x, hidden), "llvm"), NAMED["x86-64-v4"])
