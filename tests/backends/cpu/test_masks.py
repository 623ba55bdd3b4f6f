"""Loads of which the compiler knows some lanes to be off. LLVM has read those lanes, and has aborted on them."""

import numpy as np
import pytest

import lanewise as lw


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
