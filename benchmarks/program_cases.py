"""The arguments of each NumPy program at each size, and how two runs are compared. The tests use them too."""

import runpy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy_programs as programs
from scipy import sparse

import lanewise as lw

RTOL = 1e-9
CANCELLATION = 1e-12
"""The error that an element near zero may have, as a share of its array's largest."""


@dataclass(frozen=True)
class Case:
    function: Callable
    make: Callable[..., tuple]
    """Gets a generator and the numbers of one of the sizes below."""
    tiny: tuple
    """For tests."""
    small: tuple
    """Fits a CPU's cache."""
    large: tuple
    """Does not."""
    huge: tuple
    """Does not fit a GPU's."""

    def arguments(self, size):
        return self.make(np.random.default_rng(0), *getattr(self, size))


def example(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))


CAVITY, CG, FRACTAL = map(example, ("cavity_flow", "conjugate_gradients", "fractal"))


def _poisson(rng, n, steps):
    return rng.random((n, n)), rng.standard_normal((n, n)), 1 / (n - 1), steps


def _plate(rng, n, steps):
    return rng.uniform(20, 100, (n, n)), 1e-4, 0.01, 0.0125, steps


def _box(rng, n, steps):
    return np.pad(rng.standard_normal((n - 2,) * 3), 1), 0.5, steps


def _dielectric(rng, n, steps):
    return rng.uniform(1, 4, (n, n)), steps


def _cavity(rng, n, steps, sweeps):
    return *CAVITY["at_rest"](n), steps, sweeps


def _channel(rng, ny, nx, steps):
    y, x = np.ogrid[:ny, :nx]
    cylinder = (x - nx / 4) ** 2 + (y - ny / 2) ** 2 < (ny / 5) ** 2
    rho, ux, uy = (mean + 0.01 * rng.random((ny, nx)) for mean in (1, 0.05, 0))
    return rho, ux, uy, cylinder, 0.8, steps


def _chemicals(rng, n, steps):
    return rng.uniform(0.5, 1, (n, n)), rng.uniform(0, 0.25, (n, n)), steps


def _dam(rng, n, steps):
    """The fastest wave moves at about 5, so there are about that many steps."""
    return np.where(np.arange(n) < n // 2, 2.0, 1.0) + 0.01 * rng.random(n), np.zeros(n), 1 / n, steps * 0.9 / n / 5


def _web(rng, n, links):
    """Each page has `links` links to it, and the last tenth of the pages link to none."""
    sources = rng.integers(0, n - n // 10, n * links)
    degree = np.bincount(sources, minlength=n)
    matrix = sparse.csr_matrix((1 / degree[sources], sources, np.arange(n + 1) * links), shape=(n, n))
    matrix.sum_duplicates()
    return matrix, degree == 0


def _stars(rng, n, steps):
    return rng.standard_normal((n, 3)), 0.3 * rng.standard_normal((n, 3)), rng.uniform(0.5, 1.5, n) / n, 0.01, steps


def _classes(rng, batches, batch, features, hidden, epochs):
    points = rng.standard_normal((batches * batch, features))
    first, second = (rng.standard_normal(shape) / shape[0] ** 0.5 for shape in [(features, hidden), (hidden, 4)])
    return points, points[:, :4].argmax(axis=1), first, second, batch, epochs


def _blobs(rng, n, dimensions, k, steps):
    """They overlap, so that the centroids take a while to settle."""
    return rng.standard_normal((k, dimensions))[rng.integers(0, k, n)] + rng.standard_normal((n, dimensions)), k, steps


def _pendulums(rng, n, steps):
    return rng.uniform(-1, 1, (2, n)), rng.uniform(0.5, 2, n), 0.05, steps


def _front(rng, n, steps):
    return np.exp(-(np.linspace(-4, 4, n) ** 2)), 1.0, 0.5, 0.1, steps


CASES = {
    "jacobi": Case(programs.jacobi, _poisson, (9, 20), (128, 200), (2048, 10), (4096, 50)),
    "heat": Case(programs.heat, _plate, (9, 20), (128, 200), (2048, 8), (4096, 40)),
    "wave": Case(programs.wave, _box, (6, 14), (24, 200), (160, 8), (256, 40)),
    "fdtd": Case(programs.fdtd, _dielectric, (10, 20), (96, 200), (1536, 12), (4096, 40)),
    "cavity_flow": Case(CAVITY["with_numpy"], _cavity, (7, 12, 12), (81, 20, 20), (1536, 2, 8), (3072, 4, 20)),
    "lattice_boltzmann": Case(
        programs.lattice_boltzmann, _channel, (5, 8, 12), (32, 96, 60), (384, 1024, 5), (1024, 2048, 20)
    ),
    "gray_scott": Case(programs.gray_scott, _chemicals, (8, 20), (96, 200), (1536, 6), (3072, 30)),
    "shallow_water": Case(programs.shallow_water, _dam, (30, 16), (4000, 200), (1 << 21, 5), (1 << 23, 30)),
    "conjugate_gradients": Case(CG["with_numpy"], lambda _, n: CG["heat_step"](n), (7,), (100,), (1024,), (2048,)),
    "pagerank": Case(programs.pagerank, _web, (40, 3), (8000, 6), (1 << 20, 6), (1 << 21, 6)),
    "nbody": Case(programs.nbody, _stars, (7, 12), (96, 50), (1200, 4), (4096, 10)),
    "train_network": Case(
        programs.train_network,
        _classes,
        (12, 4, 5, 6, 2),
        (16, 64, 16, 32, 10),
        (12, 4096, 64, 256, 1),
        (12, 16384, 64, 512, 2),
    ),
    "kmeans": Case(programs.kmeans, _blobs, (60, 2, 3, 12), (2000, 4, 5, 20), (200_000, 8, 8, 4), (1 << 20, 8, 8, 10)),
    "fractal": Case(
        FRACTAL["with_numpy"],
        lambda _, width, height, limit: (*FRACTAL["axes"](width, height), limit),
        (11, 8, 20),
        (160, 120, 50),
        (1600, 1200, 20),
        (4096, 3072, 40),
    ),
    "rk4": Case(programs.rk4, _pendulums, (6, 15), (500, 100), (200_000, 16), (1 << 21, 20)),
    "implicit_fisher": Case(programs.implicit_fisher, _front, (8, 12), (100, 20), (1200, 1), (3072, 1)),
}


def fresh(arguments):
    """Copies of the arrays, since a program may change them. None changes a sparse matrix."""
    return [x.copy() if _is_dense(x) else x for x in arguments]


def for_lanewise(arguments):
    return [lw.csr(x) if hasattr(x, "indptr") else x for x in arguments]


def outcome(result, arguments):
    """All that a call gave: its results, then its array arguments as it left them."""
    results = () if result is None else result if isinstance(result, tuple) else (result,)
    return [*results, *filter(_is_dense, arguments)]


def assert_agree(actual, expected, xp=np):
    """Compares two outcomes, where `xp` holds their arrays."""
    assert len(actual) == len(expected), f"{len(actual)} values, expected {len(expected)}"
    for number, (ours, theirs) in enumerate(zip(map(xp.asarray, actual), map(xp.asarray, expected), strict=True)):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), (
            f"value {number} is {ours.dtype} {ours.shape}, expected {theirs.dtype} {theirs.shape}"
        )
        if theirs.dtype.kind == "f":
            is_right = abs(ours - theirs) <= RTOL * abs(theirs) + CANCELLATION * abs(theirs).max()  # No NaN passes.
        else:
            is_right = ours == theirs
        assert is_right.all(), f"{int((~is_right).sum())} of the {theirs.size} elements of value {number} are wrong"


def _is_dense(x):
    return isinstance(x, np.ndarray) or hasattr(x, "__cuda_array_interface__")
