"""Coarsened and merged code gives the reference's bits, and touches nothing else."""

import numpy as np
import pytest
from support.streaming_kernels import CASES
from support.vector_programs import random_case

import lanewise as lw
from lanewise.backends import cuda
from lanewise.backends.cuda import generate, geometry
from lanewise.passes.coarsen import Coarsening

pytestmark = pytest.mark.gpu

SHAPES = [Coarsening(4, 1), Coarsening(1, 4), Coarsening(2, 2), Coarsening(8, 1), Coarsening(1, 1)]


def check(case, facts, monkeypatch):
    backend = cuda.open()
    device, expected = backend.current_device(), case.expected()
    for threshold in (0, 2**40):  # Grids of any size are then coarse, or none is.
        monkeypatch.setattr(geometry, "THREADS_TO_FILL_A_UNIT", threshold)
        memories = case.memories()
        copies = [backend.allocate(memory.nbytes, device, 0) for memory in memories]
        for copy, memory in zip(copies, memories, strict=True):
            backend.upload(copy.address, memory.ctypes.data, memory.nbytes, device, 0)
        views = [a.view(copy.address, device) for a, copy in zip(case.operands, copies, strict=True)]
        backend.compile(case.program(), facts, device).launch(views, case.grid, 0)
        for copy, memory, wanted in zip(copies, memories, expected, strict=True):
            backend.download(memory.ctypes.data, copy.address, memory.nbytes, device, 0)
            np.testing.assert_array_equal(memory.view(np.uint8), wanted.view(np.uint8))


@pytest.mark.parametrize("known", [True, False], ids=["small and disjoint", "nothing known"])
@pytest.mark.parametrize("name", CASES)
def test_kernel_matches_the_reference(name, known, monkeypatch):
    check(CASES[name], CASES[name].facts(known), monkeypatch)


@pytest.mark.parametrize("seed", range(60))
def test_random_program_matches_the_reference_in_any_shape(seed, monkeypatch):
    monkeypatch.setattr(generate, "choose_coarsening", lambda *_: SHAPES[seed % len(SHAPES)])
    case = random_case(seed)
    check(case, case.facts(known=seed % 3 > 0), monkeypatch)


def test_every_reciprocal_is_correctly_rounded():
    """A quotient in f64 is so precise that rounding it again does no harm."""

    @lw.kernel
    def count_wrong(one, wrong):
        x = lw.bitcast(lw.u32(lw.global_id()), lw.f32)
        found, exact = 1 / x, lw.f32(one[0] / lw.f64(x))
        if lw.bitcast(found, lw.u32) != lw.bitcast(exact, lw.u32) and not (lw.isnan(found) and lw.isnan(exact)):
            lw.atomic_add(wrong, 0, 1)

    wrong = np.zeros(1, np.uint32)
    count_wrong(np.ones(1), wrong, grid=2**32, backend="cuda")
    assert wrong[0] == 0
