"""Launches as pure functions, and central differences of them in f64."""

import numpy as np
import pytest

import lanewise as lw


def draw(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(0.5, 1.5, shape)


def f32(*values):
    return np.array(values, np.float32)


def launcher(kernel, **options):
    """A function that gives every array after the launch, and changes none."""

    def function(*args):
        args = [x.copy() if hasattr(x, "shape") and x.shape else x for x in args]
        kernel(*args, **options)
        return tuple(x for x in args if hasattr(x, "shape") and x.shape)

    return function


def assert_matches_differences(function, args, backend, directions=2):
    if backend == "webgpu":
        pytest.skip("differences need f64")
    rng, step = np.random.default_rng(1), 1e-6

    def noise(like):
        values = rng.normal(size=np.shape(like))
        return values + 1j * rng.normal(size=np.shape(like)) if np.iscomplexobj(like) else values

    results, pullback = lw.vjp(function, *args, backend=backend)
    seeds = tuple(noise(x) if x.dtype.kind in "fc" else None for x in results)
    gradients = pullback(seeds)

    def loss(k, change):
        moved = args[k] + change
        given = [*args[:k], moved if np.ndim(moved) else moved.item(), *args[k + 1 :]]
        return sum(np.vdot(seed, x).real for seed, x in zip(seeds, function(*given), strict=True) if seed is not None)

    for k, gradient in enumerate(gradients):
        assert (gradient is None) == (np.asarray(args[k]).dtype.kind not in "fc")
        for direction in (noise(args[k]) for _ in range(directions * (gradient is not None))):
            expected = (loss(k, step * direction) - loss(k, -step * direction)) / (2 * step)
            assert np.vdot(gradient, direction).real == pytest.approx(expected, rel=1e-5, abs=1e-6), f"argument {k}"


def adjoint_of(kernel, args, wrt=None, **options):
    results, pullback = lw.vjp(launcher(kernel, **options), *args, backend="reference")
    made = pullback.explain(tuple(map(np.ones_like, results)), wrt=wrt).kernels
    return next(each.program for each in made if each.program.name == f"{kernel.__name__}_backward")
