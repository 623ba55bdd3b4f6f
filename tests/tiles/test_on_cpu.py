"""What the CPU's layout of tiles does for speed leaves their bits alone."""

import numpy as np
import pytest
from support.tiles import random

import lanewise as lw
from lanewise.backends.cpu import codegen
from lanewise.passes.tiles.shared_products import expand_in_shared


@pytest.mark.parametrize(("register_bytes", "order"), [(256, "C"), (512, "F"), (2048, "C")])
@pytest.mark.sample(1)
def test_shared_and_hoisted_copies_with_any_registers(register_bytes, order, monkeypatch):
    def expand(program, facts, **_):
        return expand_in_shared(program, facts, register_bytes)

    monkeypatch.setattr(codegen, "expand_in_shared", expand)

    @lw.kernel(workgroup_size=64)
    def mixed(x, y, out):
        kept, sums = lw.tile_load(x, (0, 0), (80, 32)), lw.tile_zeros((80, 32), lw.f32)
        for first in range(0, len(y), 48):
            each = lw.tile_load(y, (first, 0), (48, 32))
            products = kept @ each.T + lw.tile_load(y, (first, 0), (48, 80)).T
            if first > 0:
                sums = lw.tile_dot(products, each, sums)
            sums = sums + products.sum(axis=1, keepdims=True) + kept @ (kept.T @ kept)
        lw.tile_store(out, (0, 0), sums.T)

    x, y = (np.asarray(random(seed, shape, lw.f32), order=order) for seed, shape in enumerate([(76, 32), (100, 72)]))
    found = {backend: np.zeros((32, 80), np.float32) for backend in ("cpu", "reference")}
    for backend, out in found.items():
        mixed(x, y, out, groups=1, backend=backend)
    np.testing.assert_array_equal(*found.values())
