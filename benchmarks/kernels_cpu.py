"""The examples' kernels on all CPU cores, bounds tests on, against the same algorithms in parallel Numba.

Neither side contracts or reorders arithmetic, except in the race called "fast", where both may. Numba tests no bounds.
"""

import sys
from functools import partial
from pathlib import Path

import indexing
import numba
import numpy as np
from harness import OURS, Contender, Race, Target, main
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as lw
from lanewise.runtime import backends

sys.path.insert(0, str(Path(__file__).parents[1]))
from examples import histogram, mandelbrot, nbody, stencil

PEER = "parallel Numba"
F32 = np.float32
# NumPy's error model leaves out the test before each division, which would stop a loop from being vectorised.
parallel = partial(numba.njit, parallel=True, error_model="numpy")


def numba_diffuse(heat, rate, out):
    height, width = heat.shape
    out[0], out[-1] = heat[0], heat[-1]
    for y in numba.prange(1, height - 1):
        above, row, below, result = heat[y - 1], heat[y], heat[y + 1], out[y]
        result[0], result[-1] = row[0], row[-1]
        for x in range(width - 2):  # From 0, so that LLVM sees that no index is negative, and vectorises.
            around = row[x] + row[x + 2] + above[x + 1] + below[x + 1]
            result[x + 1] = row[x + 1] + rate * (around - F32(4) * row[x + 1])


def numba_escape_times(reals, imaginaries, limit, out):
    threads = numba.get_num_threads()
    for thread in numba.prange(threads):
        for row in range(thread, len(imaginaries), threads):  # Interleaved, as rows differ in cost.
            for column in range(len(reals)):
                cx, cy = reals[column], imaginaries[row]
                x, y, steps = F32(0), F32(0), 0
                while steps < limit and x * x + y * y <= F32(4):
                    x, y = x * x - y * y + cx, F32(2) * x * y + cy
                    steps += 1
                out[row, column] = steps


def numba_gravity(positions, masses, out):
    xs, ys, zs = positions[:, 0].copy(), positions[:, 1].copy(), positions[:, 2].copy()  # For dense vector loads.
    for i in numba.prange(len(masses)):
        ax, ay, az = F32(0), F32(0), F32(0)
        for j in range(len(masses)):
            dx, dy, dz = xs[j] - xs[i], ys[j] - ys[i], zs[j] - zs[i]
            closeness = F32(1) / np.sqrt(dx * dx + dy * dy + dz * dz + F32(nbody.SOFTENING))
            weight = masses[j] * closeness * closeness * closeness
            ax, ay, az = ax + dx * weight, ay + dy * weight, az + dz * weight
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


def numba_count_bytes(data, counts):
    threads = numba.get_num_threads()
    share = -(-len(data) // threads)
    bins = np.zeros((threads, histogram.BINS), np.uint32)
    for thread in numba.prange(threads):
        own, part = bins[thread], data[thread * share : (thread + 1) * share]
        for i in range(len(part)):
            own[part[i]] += np.uint32(1)
    for thread in range(threads):
        for k in range(histogram.BINS):
            counts[k] += bins[thread, k]


def numba_take(x, where, out):
    for i in numba.prange(len(out)):
        out[i] = x[np.uint32(where[i])]  # Unsigned, so that Numba does not wrap negative indices either.


def numba_accumulate(x, out):
    """A dense loop, which is the best that a CPU can make of the work."""
    for i in numba.prange(len(out)):
        out[i] += F32(2) * x[i]


def race(ours, peer, inputs, blank, check, floor=1.0, calls=5, is_accumulated=False):
    """Each side reads the same inputs, and writes to its own copy of `blank`."""

    def contender(kernel):
        out = blank.copy()

        def run():
            if is_accumulated:
                out.fill(0)
            kernel(*inputs, out)
            return out

        return Contender(run, check)

    return Race({OURS: contender(ours), PEER: contender(peer)}, [Target([PEER], floor)], calls=calls)


def diffusion(height, width, floor=1.0):
    heat, rate = np.random.default_rng(0).random((height, width), F32), F32(0.2)
    check = partial(assert_array_equal, desired=stencil.with_numpy(heat, rate, steps=1))
    ours, calls = partial(stencil.diffuse, grid=(width, height)), max(2**26 // heat.size, 5)
    return race(ours, parallel(numba_diffuse), (heat, rate), np.full_like(heat, np.nan), check, floor, calls)


def fractal(width=1024, height=768, limit=256):
    inputs = (*mandelbrot.axes(width, height), limit)
    check = partial(assert_array_equal, desired=mandelbrot.with_numpy(*inputs))
    ours = partial(mandelbrot.escape_times, grid=(width, height))
    return race(ours, parallel(numba_escape_times), inputs, np.full((height, width), -1, np.int32), check)


def gravity(is_fast, count=4096):
    inputs = nbody.cluster(count)
    expected = np.concatenate([nbody.with_numpy(*inputs, bodies) for bodies in np.split(np.arange(count), 16)])
    kernel = lw.kernel(math="fast")(nbody.gravity.__wrapped__) if is_fast else nbody.gravity
    ours, peer = partial(kernel, grid=count), parallel(numba_gravity, fastmath=is_fast)
    check = partial(assert_allclose, desired=expected, atol=1e-5)
    return race(ours, peer, inputs, np.full((count, 3), np.nan, F32), check, None if is_fast else 1.0)


def counting(size=64 * 2**20):
    data = np.random.default_rng(0).integers(0, histogram.BINS, size, np.uint8)
    check = partial(assert_array_equal, desired=np.bincount(data))
    ours, blank = partial(histogram.count_bytes, groups=size // histogram.CHUNK), np.zeros(histogram.BINS, np.int64)
    return race(ours, parallel(numba_count_bytes), (data,), blank, check, is_accumulated=True)


def gathering(size, count=2**24):
    x, where = indexing.table_and_indices(size, count)
    ours, check = partial(indexing.take, grid=count), partial(assert_array_equal, desired=x[where])
    return race(ours, parallel(numba_take), (x, where), np.full(count, np.nan, F32), check, floor=0.9)


def striding(invocations, count=2**25):
    x, start, check = indexing.terms_and_totals(count)
    ours = partial(indexing.accumulate, grid=invocations)
    return race(ours, parallel(numba_accumulate), (x,), start, check, floor=0.9)


RACES = {
    "stencil/4096x4096": partial(diffusion, 4096, 4096),
    "mandelbrot": fractal,
    "nbody": partial(gravity, is_fast=False),
    "histogram": counting,
    "stencil/in_cache": partial(diffusion, 1000, 1001, floor=None),
    "nbody/fast": partial(gravity, is_fast=True),
    "checks/gather": partial(gathering, 2**24),
    "checks/gather_in_cache": partial(gathering, 2**16),
    "checks/grid_stride": partial(striding, 2**18),
    "checks/grid_stride_small_grid": partial(striding, 2**12),
}

if __name__ == "__main__":
    main(RACES, lambda: backends.get("cpu").describe()[0], mean_floor=2.0, mean_leaves_out=("checks/",))
