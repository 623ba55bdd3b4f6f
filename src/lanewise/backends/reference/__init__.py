"""The reference backend: an interpreter that runs the unoptimised IR in lockstep on NumPy arrays.

It is the meaning that the other backends are compared with, so it shares no optimisation with them.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lanewise import passes
from lanewise.analysis.facts import Facts
from lanewise.backends.interface import Argument, Backend, Device, Grid, Traits
from lanewise.backends.reference.batches import batches
from lanewise.backends.reference.interpreter import Interpreter
from lanewise.backends.reference.memory import Memory
from lanewise.backends.reference.plan import Plan
from lanewise.ir import OPERATIONS, Instr, Program, limits, walk
from lanewise.ir.instructions import GROUP_OPS
from lanewise.ir.types import f32
from lanewise.validate import Validated


def _is_native(instr: Instr) -> bool:
    row = OPERATIONS.get(instr.op)
    if row is None:
        return instr.op not in GROUP_OPS
    if instr.op in ("sin", "cos", "tan") and instr.dtype is not f32:
        return False  # The C library misses 4 ULP for huge angles close to a multiple of pi / 2.
    return row.evaluate is not None and not (row.inexact and instr.attr == "portable" and instr.dtype is f32)


class ReferenceExecutable:
    def __init__(self, program: Program, memory: type[Memory] = Memory) -> None:
        if not all(map(_is_native, walk(program.body))):
            program = passes.expand(program, _is_native)
        self._program = program
        self._plan = Plan(program, memory.shadow_bytes)
        self._memory = memory

    def launch(self, arguments: Sequence[Argument], grid: Grid, stream: int) -> None:
        bound = dict(zip(self._program.params, arguments, strict=True))
        memory = self._memory(self._program, bound, grid)
        with np.errstate(all="ignore"):
            for batch in batches(grid, self._program.workgroup_size, self._plan.groups_per_batch):
                memory.begin(batch)
                Interpreter(self._plan, bound, batch, memory).run()


class ReferenceBackend:
    name = "reference"
    memory = "cpu"

    def describe(self) -> list[str]:
        return [f"the interpreter, on NumPy {np.__version__}"]

    def traits(self, device: Device) -> Traits:
        # A small GPU's, so that the shapes that templates choose for one are tested without one.
        return Traits(
            serial_workgroups=False,
            vector_bytes=16,
            units=4,
            shared_bytes=limits.SHARED_BYTES,
            has_accurate_approx_exp2=True,
            finds_alignment=True,
        )

    def compile(self, program: Validated, facts: Facts, device: Device) -> ReferenceExecutable:
        return ReferenceExecutable(program.program)


def open() -> Backend:
    return ReferenceBackend()
