"""Launch shapes cover their grids, within CUDA's limits, and waste few threads."""

import itertools
import math

import pytest
from support.streaming_kernels import CASES

from lanewise import passes
from lanewise.backends.cuda import geometry
from lanewise.backends.cuda.spellings import is_native
from lanewise.passes.coarsen import Coarsening
from lanewise.passes.coarsening_choice import choose_coarsening

SIZES = [1, 3, 33, 128, 1000, 70_001, 2**24]


@pytest.mark.parametrize("coarsening", [Coarsening(), Coarsening(8, 1), Coarsening(2, 4)], ids=str)
def test_blocks_cover_the_grid_with_little_waste(coarsening):
    for grid in itertools.product(SIZES, repeat=3):
        blocks, threads, coarse = geometry.of_invocations(grid, coarsening, units=132)
        assert math.prod(threads) <= geometry.BLOCK_THREADS and threads[2] <= 64
        covered = [count * size for count, size in zip(blocks, threads, strict=True)]
        if coarse:
            covered[0] = covered[0] * coarsening.lanes // coarsening.span * coarsening.span
        assert all(have >= need for have, need in zip(covered, grid, strict=True))
        if math.prod(grid) > 2**20:
            assert math.prod(threads) >= 64 and math.prod(covered) <= 2.5 * math.prod(grid), grid


def test_a_grid_too_small_to_fill_the_chip_is_not_coarse():
    assert not geometry.of_invocations((50_000, 1, 1), Coarsening(8, 1), units=132).coarse
    assert geometry.of_invocations((50_000, 100, 1), Coarsening(8, 1), units=132).coarse


def test_a_grid_past_the_limits_is_split():
    launches = list(geometry.of_workgroups((2 * (2**31 + 4), 65_536, 3), (2, 1, 1), 2).launches())
    assert launches == [
        ((0, 0, 0), (2**31 - 1, 65_535, 3)),
        ((0, 65_535, 0), (2**31 - 1, 1, 3)),
        ((2**31 - 1, 0, 0), (5, 65_535, 3)),
        ((2**31 - 1, 65_535, 0), (5, 1, 3)),
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("add bytes", (16, 1)),
        ("widen", (4, 2)),
        ("short rows", (8, 1)),
        ("add unaligned", (1, 8)),
        ("divergent store", (1, 4)),
        ("vectors in a loop", (1, 1)),
    ],
)
def test_the_shape_follows_the_accesses(name, expected):
    facts = CASES[name].facts()
    assert choose_coarsening(passes.lower(CASES[name].program(), facts, is_native), facts) == expected
