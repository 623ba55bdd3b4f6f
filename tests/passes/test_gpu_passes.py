"""Coarsening, merging and narrowing change no result. The programs are interpreted, so no GPU is needed."""

import numpy as np
import pytest
from support import index_programs
from support.masked_machine import MaskedMachine
from support.streaming_kernels import CASES
from support.vector_programs import random_case

from lanewise import passes
from lanewise.backends.interface import HOST
from lanewise.ir import Instr, cooperates
from lanewise.passes import interior
from lanewise.passes.coarsen import COARSE, Coarsening, coarsen
from lanewise.passes.coarsening_choice import choose_coarsening
from lanewise.passes.merge import merge_accesses
from lanewise.passes.narrow_indices import narrow_indices

SHAPES = [Coarsening(4, 1), Coarsening(1, 4), Coarsening(2, 2), Coarsening(8, 1), Coarsening(1, 1)]


class Threads(MaskedMachine):
    """A lane is a thread. It also checks what a run promises the backend."""

    def __init__(self, program, arrays, grid, coarsening):
        super().__init__(program, arrays, grid)
        self.vector_accesses = 0
        if not cooperates(program):
            step = 1 if coarsening.repeat == 1 else 32
            self.launched &= np.isin(
                self.positions["global_id"][0] % coarsening.span, coarsening.width * np.arange(step)
            )

    def compute(self, instr, mask, args):
        if instr.ref is COARSE:
            return True
        if instr.op == "element":
            return args[0][instr.attr]
        if not instr.op.endswith("_run"):
            return super().compute(instr, mask, args)
        (offset, whole, *rest), count = args, instr.attr.count
        np.testing.assert_array_equal(whole[mask], np.all(rest[:count], axis=0)[mask])
        if instr.attr.aligned and instr.ref.space == "global":
            start = self.arrays[instr.ref].ctypes.data + offset[mask & whole] * instr.ref.dtype.itemsize
            assert not np.any(start % (count * instr.ref.dtype.itemsize))
        self.vector_accesses += np.count_nonzero(mask & whole)
        single = Instr(instr.op.removesuffix("_run"), ref=instr.ref)
        self.values[instr] = [self.access(single, mask & rest[k], offset + k, rest[count + k]) for k in range(count)]
        return None


def check(case, facts, coarsening=None):
    program = passes.lower(case.program(), facts, lambda instr: True)
    coarsening = coarsening or choose_coarsening(program, facts)
    program = narrow_indices(merge_accesses(coarsen(program, facts, coarsening), facts), facts)
    memories = case.memories()
    arrays = [a.view(m.ctypes.data, HOST).to_numpy() for a, m in zip(case.operands, memories, strict=True)]
    machine = Threads(program, dict(zip(program.buffers, arrays, strict=True)), case.grid, coarsening)
    machine.run()
    for memory, wanted in zip(memories, case.expected(), strict=True):
        np.testing.assert_array_equal(memory.view(np.uint8), wanted.view(np.uint8))
    return machine


@pytest.mark.parametrize("name", [name for name in CASES if "registers" not in name])
def test_kernel_matches_the_reference(name):
    check(CASES[name], CASES[name].facts())


def test_all_but_the_last_few_elements_move_as_vectors():
    case = CASES["add bf16"]
    assert check(case, case.facts()).vector_accesses == 3 * (2501 // 8)


@pytest.mark.parametrize("seed", range(10))
def test_random_program_matches_the_reference_in_any_shape(seed):
    case = random_case(seed)
    check(case, case.facts(known=seed % 3 > 0), SHAPES[seed % len(SHAPES)])


@pytest.mark.parametrize("seed", range(30))
def test_index_arithmetic_keeps_its_results(seed):
    case = index_programs.random_case(seed)
    program = case.lower()
    shape = Coarsening() if program.arrays or cooperates(program) else SHAPES[seed % len(SHAPES)]
    program = narrow_indices(merge_accesses(coarsen(program, case.facts, shape), case.facts), case.facts)
    arrays = (*case.arrays[:-1], case.arrays[-1].copy())
    Threads(program, dict(zip(program.buffers, arrays, strict=True)), case.grid, shape).run()
    np.testing.assert_array_equal(arrays[-1], case.run_reference())


@pytest.mark.parametrize("seed", range(30))
def test_the_interior_and_the_edges_keep_their_results(seed, monkeypatch):
    monkeypatch.setattr(interior, "_FEWEST_TESTS", 1)
    case = index_programs.random_case(seed)
    program = case.lower()
    program = program if cooperates(program) else interior.version_interior(program, case.facts)
    arrays = (*case.arrays[:-1], case.arrays[-1].copy())
    Threads(program, dict(zip(program.buffers, arrays, strict=True)), case.grid, Coarsening()).run()
    np.testing.assert_array_equal(arrays[-1], case.run_reference())
