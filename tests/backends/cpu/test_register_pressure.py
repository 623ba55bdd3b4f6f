"""Kernels that keep more values alive than a processor has registers, where LLVM 22 can read the wrong one."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops


def stats(x, out):
    row, part = divmod(lw.group_id(), out.shape[1])
    total = squares = high = x.dtype(0)
    for k in range(0, 4096, 32):
        v = lw.load(x, part * 4096 + k + lw.lane_id(), fill=x.dtype(0))
        total, squares, high = total + v, squares + v * v, max(high, v)
    result = lw.subgroup_sum(total + squares + high)
    if lw.lane_id() == 0 and row < len(out):
        lw.store(out, (row, part, 0), result, skip_outside=True)  # A path for errors would hide the fault.


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_a_guarded_store_after_a_collective(processor, dtype):
    out = np.zeros((1, 2, 1), dtype)
    lw.kernel(stats, workgroup_size=32)(np.ones(8192, dtype), out, groups=2, backend="cpu")
    assert out.ravel().tolist() == [2 * 4096 + 32] * 2


def test_a_scan_of_several_chunks():
    assert ops.cumsum(np.ones(4097, np.int64), backend="cpu")[-1] == 4097
