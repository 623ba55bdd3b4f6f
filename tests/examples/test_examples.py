"""Every example runs as a script, and its kernel agrees with NumPy on every backend and upsets no debugger."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.repository import ROOT, load_example

import lanewise as lw

EXAMPLES = ROOT / "examples"
HAVE_OWN_TESTS = {"cloth", "llm", "material_points", "out_of_core", "ray_marcher", "search", "torch_llama"}
HAVE_OWN_TESTS |= {"export_to_c"}
NAMES = sorted({path.stem for path in EXAMPLES.glob("*.py")} - HAVE_OWN_TESTS)
example = cache(load_example)


def check_stencil(stencil, backend):
    for shape in (1, 1), (2, 70), (19, 131), (8, 128):
        heat = np.random.default_rng(0).random(shape, np.float32)
        assert_array_equal(stencil.simulate(heat, 0.2, 3, backend), stencil.with_numpy(heat, 0.2, 3))


def check_mandelbrot(mandelbrot, backend):
    inputs = (*mandelbrot.axes(101, 37), 60)
    assert_array_equal(mandelbrot.render(*inputs, backend), mandelbrot.with_numpy(*inputs))


def check_nbody(nbody, backend):
    inputs = nbody.cluster(77)
    assert_allclose(nbody.accelerations(*inputs, backend), nbody.with_numpy(*inputs), atol=2e-6)


def check_histogram(histogram, backend):
    for size in 0, 33, histogram.CHUNK + 1001:
        data = np.random.default_rng(0).integers(0, 256, size, np.uint8)
        assert_array_equal(histogram.histogram(data, backend), np.bincount(data, minlength=256))


def check_nearest(nearest, backend):
    inputs = nearest.clusters(130, 70, 40)
    assert_array_equal(nearest.nearest(*inputs, backend), nearest.with_numpy(*inputs))


def check_matmul(matmul, backend):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((33, 70), np.float32), rng.standard_normal((45, 70), np.float32).T
    assert_allclose(matmul.matmul(a, b, backend), a.astype(np.float64) @ b, atol=2e-5)


def check_cavity_flow(cavity, backend):
    fields = cavity.at_rest(6)
    cavity.cavity_flow(*fields, 3, sweeps=4, backend=backend)
    assert_allclose(fields, cavity.with_numpy(*cavity.at_rest(6), 3, sweeps=4), rtol=1e-9, atol=1e-12)


def check_conjugate_gradients(solver, backend):
    matrix, b = solver.heat_step(4)
    x, iterations = solver.conjugate_gradients(lw.csr(matrix), b, backend=backend)
    assert_allclose(x, np.linalg.solve(matrix.toarray(), b), rtol=1e-7)
    assert iterations == solver.with_numpy(matrix, b)[1]


def check_fractal(fractal, backend):
    inputs = (*fractal.axes(13, 7), 20)
    assert_array_equal(fractal.escape_times(*inputs, backend=backend), fractal.with_numpy(*inputs))


@pytest.mark.parametrize("name", NAMES)
def test_an_example_passes_its_own_check(name, capsys):
    example(name).main()
    assert capsys.readouterr().out


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.sample(host=1)
def test_an_example_agrees_with_numpy(name, backend):
    globals()[f"check_{name}"](example(name), backend)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.sample(5)
def test_the_debugger_finds_nothing_in_an_example(name):
    globals()[f"check_{name}"](example(name), "debug")
