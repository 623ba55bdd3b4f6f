"""Views at a run-time index, of arrays whose elements repeat."""

import numpy as np
import pytest
from support.programs import assert_as_plain, values

import lanewise as lw


def tiled(x, k: lw.index):
    return np.tile(x, (2, 1))[k + 4] * 1


def counted(x, k: lw.index):
    return (np.zeros_like(x, shape=(8, 1)) + x[0]).reshape(-1)[k + 20] * 1


def moved_twice(x, k: lw.index):
    return x.reshape(-1)[:7][k : k + 4][k] * 1


def written_from_its_own_copy(x, k: lw.index):
    x[k] = np.tile(x, (2, 1))[k + 4, ::-1]


@pytest.mark.parametrize("function", [tiled, counted, moved_twice, written_from_its_own_copy])
def test_as_plain(function):
    for k in (0, 3):
        assert_as_plain(function, values(4, 70), k)


def test_a_loop_over_a_tiled_array(backend):
    def total(x):
        found = np.float32(0)
        for value in np.tile(x, 15):
            found = found * 0.5 + value
        return found

    assert_as_plain(total, np.arange(6, dtype=np.float32), backend=backend)
