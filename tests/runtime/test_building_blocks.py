import numpy as np
import pytest

import lanewise as lw


@lw.indexed_map
def reverse_scaled(i, x, scale):
    return len(x) - 1 - i, x[i] * scale


def test_indexed_map(backend):
    x, out = np.arange(300, dtype=np.uint32), np.zeros(300, np.uint32)
    reverse_scaled(x, 3, out, grid=300, backend=backend)
    np.testing.assert_array_equal(out, x[::-1] * 3)


def test_indexed_map_names_its_parameters():
    with pytest.raises(lw.ArgumentError, match=r"reverse_scaled\(x, scale, out, grid=n\)"):
        reverse_scaled(np.zeros(3), np.zeros(3), grid=3)


@pytest.mark.parametrize("n", [0, 3, 4, 23])
def test_strided_accumulate_leaves_a_partial_for_each_invocation(backend, n):
    values, out = np.arange(7, 7 + n, dtype=np.uint32), np.zeros(4, np.uint32)
    partials(values, out, groups=1, backend=backend)
    assert out.tolist() == [100 + values[lane::4].sum() for lane in range(4)][::-1]


@lw.func
def add_value(index, acc, values):
    return acc + values[index]


@lw.kernel(workgroup_size=4)
def partials(values, out):
    scratch = lw.shared(lw.u32, 4)
    lw.strided_accumulate(add_value, lw.u32(100), len(values), scratch, values)
    lw.barrier()
    out[lw.local_id()] = scratch[3 - lw.local_id()]
