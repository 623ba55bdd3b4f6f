"""Gravity between every pair of bodies: vectors, a helper function and a long loop."""

import numpy as np

import lanewise as lw

SOFTENING = 0.01
"""Added to each squared distance. It keeps near misses finite, and a body's pull on itself zero."""


@lw.func
def pull(offset, mass):
    closeness = lw.rsqrt(lw.dot(offset, offset) + SOFTENING)
    return offset * (mass * closeness * closeness * closeness)


@lw.kernel
def gravity(positions, masses, out):
    i = lw.global_id()
    here = lw.load(positions, (i, 0), 3)
    total = lw.splat(out.dtype(0), 3)
    for j in range(len(positions)):
        total += pull(lw.load(positions, (j, 0), 3) - here, masses[j])
    lw.store(out, (i, 0), total)


def accelerations(positions, masses, backend=None):
    out = np.empty_like(positions)
    gravity(positions, masses, out, grid=len(positions), backend=backend)
    return out


def with_numpy(positions, masses, bodies=slice(None)):
    """The accelerations of `bodies`, in f64."""
    offsets = positions.astype(np.float64) - positions[bodies, None]
    weights = masses / (np.sum(offsets**2, axis=-1) + SOFTENING) ** 1.5
    return np.sum(offsets * weights[..., None], axis=1)


def cluster(count):
    """Positions and masses. The masses add up to about 1."""
    rng = np.random.default_rng(0)
    return rng.standard_normal((count, 3), np.float32), (rng.uniform(0.5, 1.5, count) / count).astype(np.float32)


def main():
    positions, masses = cluster(500)
    found = accelerations(positions, masses)
    np.testing.assert_allclose(found, with_numpy(positions, masses), atol=1e-5)
    print(f"The strongest acceleration among {len(masses)} bodies is {np.linalg.norm(found, axis=1).max():.3f}.")


if __name__ == "__main__":
    main()
