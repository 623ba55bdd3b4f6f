"""Two kernels whose bounds tests cannot be proved away. `kernels_cpu.py` and `kernels_gpu.py` race them."""

from functools import partial

import numpy as np

import lanewise as lw


@lw.kernel
def take(x, where, out):
    i = lw.global_id()
    out[i] = x[where[i]]


@lw.kernel
def accumulate(x, out):
    for i in range(lw.global_id(), len(out), lw.group_count() * lw.workgroup_size()):
        out[i] += 2 * x[i]


def table_and_indices(size, count):
    rng = np.random.default_rng(0)
    return rng.random(size, np.float32), rng.integers(0, size, count, dtype=np.int32)


def terms_and_totals(count):
    """For `accumulate`, with a check for the two calls that come before the timing: one compiles, one is checked."""
    x, start = np.random.default_rng(0).random((2, count), np.float32)
    return x, start, partial(np.testing.assert_array_equal, desired=start + 2 * x + 2 * x)
