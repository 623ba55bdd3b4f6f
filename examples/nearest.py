"""Each point's nearest centre, as in k-means, on tensor cores. The matrix of distances is never stored."""

import numpy as np

import lanewise as lw

POINTS, CENTRES, DEPTH = 128, 64, 32


@lw.kernel(workgroup_size=256)
def find_nearest(points, centres, half_norms, nearest):
    """The nearest centre c has the greatest p . c - |c|^2 / 2, and those dot products are a matrix product."""
    top = lw.group_id() * POINTS
    best, where = lw.tile_full((POINTS, 1), -np.inf, lw.f32), lw.tile_zeros((POINTS, 1), lw.i32)
    for first in range(0, len(centres), CENTRES):
        dots = lw.tile_zeros((POINTS, CENTRES), lw.f32)
        for k in range(0, points.shape[1], DEPTH):
            p = lw.tile_load(points, (top, k), (POINTS, DEPTH))
            c = lw.tile_load(centres, (first, k), (CENTRES, DEPTH))
            dots = lw.tile_dot(p, c.T, dots)
        # Past the last centre the fill makes the score -inf, which never wins.
        scores = dots - lw.tile_load(half_norms, (first,), (CENTRES,), fill=np.inf)
        highest = scores.max(axis=1, keepdims=True)
        numbers = lw.i32(first + lw.tile_index((CENTRES,), 0))
        winner = lw.select(scores == highest, numbers, lw.i32.max).min(axis=1, keepdims=True)
        best, where = lw.maximum(best, highest), lw.select(highest > best, winner, where)
    lw.tile_store(nearest, (top,), where[:, 0])


def nearest(points, centres, backend=None):
    half_norms = np.square(centres, dtype=np.float32).sum(axis=1) / 2
    found = np.empty(len(points), np.int32)
    find_nearest(points, centres, half_norms, found, groups=-(-len(points) // POINTS), backend=backend)
    return found


def with_numpy(points, centres):
    return np.linalg.norm(points[:, None].astype(np.float64) - centres, axis=2).argmin(axis=1)


def clusters(count, centre_count, dimensions):
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((centre_count, dimensions))
    points = centres[rng.integers(0, centre_count, count)] + 0.3 * rng.standard_normal((count, dimensions))
    return points.astype(np.float16), centres.astype(np.float16)


def main():
    points, centres = clusters(2000, 100, 48)
    found = nearest(points, centres)
    np.testing.assert_array_equal(found, with_numpy(points, centres))
    print(f"{len(points)} points fall into {len(set(found))} clusters, as NumPy says too.")


if __name__ == "__main__":
    main()
