import numpy as np
import pytest

import lanewise as lw


@lw.func
def compose(first, second):
    """Affine maps under composition, which is associative but not commutative."""
    return first[0] * second[0], first[1] * second[0] + second[1]


@lw.kernel
def compose_all(maps, out):
    i = lw.global_id()
    out[i, 0], out[i, 1] = lw.group_reduce(compose, (maps[i, 0], maps[i, 1]))
    if lw.group_reduce(lw.maximum, maps[i, 0]) > 0:
        lw.barrier()  # The result is uniform.
        out[i, 2] = 1


@pytest.mark.parametrize("size", [1, 7, 32, 96])
def test_values_combine_in_order(backend, size):
    maps = np.random.default_rng(size).integers(0, 2**32, (2 * size, 2), dtype=np.uint32) | 1
    out = np.zeros((2 * size, 3), np.uint32)
    compose_all(maps, out, groups=2, workgroup_size=size, backend=backend)
    for group, results in zip(maps.reshape(2, size, 2).tolist(), out.reshape(2, size, 3).tolist(), strict=True):
        scale, shift = 1, 0
        for a, b in group:
            scale, shift = scale * a % 2**32, (shift * a + b) % 2**32
        assert results == [[scale, shift, 1]] * size
