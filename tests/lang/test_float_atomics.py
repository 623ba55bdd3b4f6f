"""`atomic_min` and `atomic_max` of floats."""

import itertools
import math

import numpy as np
import pytest

import lanewise as lw

each_kind = pytest.mark.parametrize(
    ("dtype", "is_max"), [(np.float32, True), (np.float64, False), (np.float32, False), (np.float64, True)]
)


def extreme(is_max, values):
    """NaN wins, and -0 is less than +0."""
    if any(map(math.isnan, values)):
        return math.nan
    return (max if is_max else min)(values, key=lambda x: (x, math.copysign(1, x)))


def texts(values):
    return [str(float(x)) for x in values]


@lw.kernel
def keep(values, places, best, old, is_max: lw.comptime):
    i = lw.global_id()
    old[i] = (lw.atomic_max if is_max else lw.atomic_min)(best, places[i], values[i])


@pytest.mark.sample(2)
@each_kind
def test_special_values(backend, dtype, is_max):
    specials = [math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0, 1.5, -1.5, -2.5]
    first, values = np.array(list(itertools.product(specials, repeat=2)), dtype).T.copy()
    best, old = first.copy(), np.empty_like(first)
    keep(values, np.arange(len(values), dtype=np.int32), best, old, is_max, grid=len(values), backend=backend)
    assert texts(old) == texts(first)
    assert texts(best) == texts(extreme(is_max, pair) for pair in zip(first, values, strict=True))


@pytest.mark.sample(2)
@each_kind
def test_many_meet(backend, dtype, is_max, monkeypatch):
    monkeypatch.setenv("LANEWISE_THREADS", "4")
    rng, count = np.random.default_rng(0), 200_000 if backend in ("cpu", "cuda") else 2000
    values, places = rng.normal(size=count).astype(dtype), rng.integers(0, 4, count, np.int32)
    values[places == 0] = np.copysign(0, values[places == 0])
    values[np.flatnonzero(places == 1)[7]] = np.nan
    start = -math.inf if is_max else math.inf
    best, old = np.full(4, start, dtype), np.empty_like(values)
    keep(values, places, best, old, is_max, grid=count, backend=backend)
    assert texts(best) == texts(extreme(is_max, values[places == k].tolist()) for k in range(4))
    for k in (2, 3):  # The updates that changed an element form one chain.
        found, given = old[places == k], values[places == k]
        changed = given > found if is_max else given < found
        assert sorted([start, *given[changed]]) == sorted([*found[changed], best[k]])


def test_in_shared_memory(backend):
    @lw.kernel(workgroup_size=64)
    def ranges(x, out):
        ends = lw.shared(lw.f32, 2)
        lw.atomic_min(ends, 0, x[lw.global_id()])
        lw.atomic_max(ends, 1, x[lw.global_id()])
        lw.barrier()
        if lw.local_id() < 2:
            out[lw.group_id(), lw.local_id()] = ends[lw.local_id()]

    x, out = np.random.default_rng(1).normal(size=(3, 64)).astype(np.float32), np.empty((3, 2), np.float32)
    x[1, 5] = np.nan
    ranges(x.ravel(), out, groups=3, backend=backend)
    np.testing.assert_array_equal(out.T, [x.min(axis=1), x.max(axis=1)])
