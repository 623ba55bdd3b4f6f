"""The simulations agree with plain NumPy in f64, and their gradients with its central differences."""

import itertools
import re
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.repository import load_example

import lanewise as lw

example = cache(load_example)
STEPS = 12
"""Enough that a loop is not unrolled."""


def cloth_in_numpy(x, v, material):
    cloth, n = example("cloth"), len(x)
    apart = np.linalg.norm((places := np.argwhere(np.ones((n, n))))[:, None] - places, axis=-1)
    a, b = np.nonzero((apart > 0) & (apart < 1.5))
    x, v = x.reshape(-1, 3), v.reshape(-1, 3)
    for _ in range(STEPS):
        force, d = cloth.GRAVITY - material[1] * v, x[b] - x[a]
        length = np.linalg.norm(d, axis=1)
        np.add.at(force, a, material[0] * ((length - cloth.SPACING * apart[a, b]) / length)[:, None] * d)
        v = v + cloth.DT * force
        v[[0, n - 1]] = 0
        x = x + cloth.DT * v
    return x.reshape(n, n, 3), v.reshape(n, n, 3)


def material_points_in_numpy(x, v, C, F, cells=8):
    """Every particle meets every node, most with a weight of 0."""
    jelly, nodes = example("material_points"), np.argwhere(np.ones((cells,) * 3))
    for _ in range(STEPS):
        F = F + jelly.DT * C @ F
        (U, s, _), J = np.linalg.svd(F), np.linalg.det(F)[:, None]
        stress = np.einsum("pik,pk,pjk->pij", U, 2 * jelly.MU * (s - 1) * s + jelly.LAMBDA * J * (J - 1), U)
        d = nodes - x[:, None]
        w = np.where(abs(d) < 0.5, 0.75 - d**2, 0.5 * np.maximum(1.5 - abs(d), 0) ** 2).prod(axis=-1)
        momentum = w.T @ v + np.einsum("pn,pij,pnj->ni", w, C - 4 * jelly.DT * stress, d)
        u = momentum / np.maximum(w.sum(axis=0), 1e-10)[:, None] + jelly.DT * np.array(jelly.GRAVITY)
        u = np.clip(u, np.where(nodes < 3, 0, -np.inf), np.where(nodes >= cells - 3, 0, np.inf))
        v, C = w @ u, 4 * np.einsum("pn,ni,pnj->pij", w, u, d)
        x = x + jelly.DT * v
    return x, v, C, F


def cloth_inputs(rng):
    x = example("cloth").flat(4)[0] + rng.normal(0, 0.005, (4, 4, 3))
    return x, rng.normal(0, 0.1, x.shape), np.array([5000.0, 2.0])


def material_points_inputs(rng):
    """Half are not deformed, so that their singular values repeat."""
    x, v, C, strain = rng.uniform(2.5, 5, (10, 3)), rng.normal(0, 5, (10, 3)), *rng.standard_normal((2, 10, 3, 3))
    C[:5] = strain[:5] = 0
    return x, v, C, np.eye(3) + 0.1 * strain


SIMULATIONS = {
    "cloth": (cloth_inputs, cloth_in_numpy, {"steps": STEPS}),
    "material_points": (material_points_inputs, material_points_in_numpy, {"cells": 8, "steps": STEPS}),
}


@pytest.mark.parametrize("name", SIMULATIONS)
@pytest.mark.sample(1)
def test_a_simulation_agrees_with_numpy(name):
    check_in_f32(name, None)


@pytest.mark.sample(0)
@pytest.mark.parametrize("name", SIMULATIONS)
def test_a_simulation_on_every_backend(name, backend):
    check_in_f32(name, backend)


def check_in_f32(name, backend):
    make, in_numpy, sizes = SIMULATIONS[name]
    inputs = [np.float32(each) for each in make(np.random.default_rng(0))]
    found = example(name).simulate(*inputs, **sizes, backend=backend)
    for ours, expected in zip(found, in_numpy(*map(np.float64, inputs)), strict=True):
        assert_allclose(ours, expected, atol=1e-4 * abs(expected).max())


@pytest.mark.sample(0)
@pytest.mark.parametrize("name", SIMULATIONS)
def test_a_simulation_and_its_gradient_in_f64(name):
    (make, in_numpy, sizes), rng = SIMULATIONS[name], np.random.default_rng(0)
    inputs = make(rng)
    found, pullback = lw.vjp(example(name).simulate, *inputs, **sizes)
    for ours, expected in zip(found, in_numpy(*inputs), strict=True):
        assert_allclose(ours, expected, atol=1e-9)
    seeds = tuple(rng.standard_normal(each.shape) for each in found)

    def loss(k, change):
        return sum(map(np.vdot, seeds, in_numpy(*inputs[:k], inputs[k] + change, *inputs[k + 1 :])))

    for k, gradient in enumerate(pullback(seeds)):
        change = 1e-7 * rng.standard_normal(gradient.shape) * np.maximum(abs(inputs[k]), 1)
        assert_allclose(2 * np.vdot(gradient, change), loss(k, change) - loss(k, -change), rtol=1e-5)


def pixel_in_numpy(marcher, spheres, across, up):
    def nearest(point):
        distance, colour = point[1], marcher.FLOOR
        for centre, radius, its_colour in spheres:
            own = np.linalg.norm(point - centre) - radius
            h = np.clip(0.5 + 0.5 * (distance - own) / marcher.BLEND, 0, 1)
            distance = h * own + (1 - h) * distance - marcher.BLEND * h * (1 - h)
            colour = h * its_colour + (1 - h) * colour
        return distance, colour

    def march(origin, direction, t=0):
        for _ in range(100):
            if t > marcher.FAR or (distance := nearest(origin + t * direction)[0]) < marcher.NEAR:
                break
            t += distance
        return t

    direction = np.array([across, up, 1]) / np.linalg.norm([across, up, 1])
    if (t := march(marcher.EYE, direction)) >= marcher.FAR:
        return marcher.SKY
    distance, colour = nearest(point := marcher.EYE + t * direction)
    normal = np.array([nearest(each)[0] for each in point + 0.01 * np.eye(3)]) - distance
    normal /= np.linalg.norm(normal)
    sun = max(normal @ marcher.SUN, 0) * (march(point + 0.02 * normal, np.float64(marcher.SUN)) >= marcher.FAR)
    haze = (t / marcher.FAR) ** 2
    return haze * marcher.SKY + (1 - haze) * (0.25 + 0.75 * sun) * colour


@pytest.mark.sample(1, host=1)
def test_the_ray_marcher_agrees_with_numpy(backend):
    marcher, image = example("ray_marcher"), np.empty((6, 10, 3), np.float32)
    spheres = marcher.scene(4, np.random.default_rng(0))
    marcher.draw(spheres, image, grid=(10, 6), backend=backend)
    for row, column in itertools.product(range(6), range(10)):
        expected = pixel_in_numpy(marcher, spheres, (column - 5) / 6, (2 - row) / 6)
        assert_allclose(image[row, column], expected, atol=1e-3)


@pytest.mark.sample(0)
@pytest.mark.parametrize("name", [*SIMULATIONS, "ray_marcher"])
def test_a_script_saves_its_picture(name, tmp_path, monkeypatch, capsys):
    plt = pytest.importorskip("matplotlib.pyplot")
    monkeypatch.chdir(tmp_path)
    example(name).main()
    plt.close("all")
    assert capsys.readouterr().out and plt.imread(f"{name}.png").std() > 0.05


@pytest.mark.sample(0)
def test_the_cloth_is_fitted(tmp_path, monkeypatch, capsys):
    plt = pytest.importorskip("matplotlib.pyplot")
    monkeypatch.chdir(tmp_path)
    example("cloth").main()
    plt.close("all")
    _, fitted, truth = (np.float64(each.split()) for each in re.findall(r"\[(.+?)\]", capsys.readouterr().out))
    assert_allclose(fitted, truth, rtol=0.01)
