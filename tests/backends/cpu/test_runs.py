"""Reads whose offsets are evenly spaced within short runs of lanes."""

import numpy as np
import pytest

import lanewise as lw


@lw.kernel(workgroup_size=64)
def read_in_runs(x, out, length: lw.comptime, count):
    lane, me = lw.lane_id(), lw.local_id()
    run, place = lane // length, lane % length
    for k in range(2):
        lw.barrier()
        for j in range(2):
            if me < count:
                out[k, j, me, 0] = x[run + k, place + j]
                out[k, j, me, 1] = x[min(run, 1), j]
                out[k, j, me, 2] = x[place * 2 + j, k]
                out[k, j, me, 3] = x[run * length + place // 4, 20 - place]
                out[k, j, me, 4] = lw.load(x, (run, 30 + place), fill=x.dtype(0))


@pytest.mark.parametrize(("length", "dtype", "count"), [(4, np.float32, 64), (8, np.int8, 50), (16, bool, 64)])
@pytest.mark.sample(1)
def test_they_give_each_lane_its_own_element(length, dtype, count):
    x = np.random.default_rng(0).integers(0, 2 if dtype is bool else 100, (40, 36)).astype(dtype)
    out = np.zeros((2, 2, 64, 5), dtype)
    read_in_runs(x, out, length, count, groups=1, backend="cpu")
    k, j, me = np.indices((2, 2, count))
    run, place = divmod(me % 32, length)
    wide = np.pad(x, ((0, 0), (0, 16)))
    places = [(run + k, place + j), (np.minimum(run, 1), j), (place * 2 + j, k)]
    places += [(run * length + place // 4, 20 - place), (run, 30 + place)]
    np.testing.assert_array_equal(out[:, :, :count], np.stack([wide[each] for each in places], -1))
    assert not out[:, :, count:].any()
