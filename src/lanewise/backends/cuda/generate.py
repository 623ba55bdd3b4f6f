"""From a validated program to CUDA source, with what a launch must know about it. It needs no driver."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.analysis.facts import Facts
from lanewise.analysis.ranges import value_ranges
from lanewise.backends.cuda import printer, tiles
from lanewise.backends.cuda.kernel_interface import KernelInterface
from lanewise.backends.cuda.spellings import is_native
from lanewise.backends.cuda.target import HOPPER, Target
from lanewise.backends.cuda.tiles.tensor_maps import TensorMap
from lanewise.ir import Program, cooperates
from lanewise.ir.nodes import has_tiles
from lanewise.passes.coarsen import Coarsening, coarsen
from lanewise.passes.coarsening_choice import choose_coarsening
from lanewise.passes.dump import dump
from lanewise.passes.fault_records import record_faults
from lanewise.passes.interior import version_interior
from lanewise.passes.loop_versions import version_loops
from lanewise.passes.merge import merge_accesses
from lanewise.passes.narrow_indices import narrow_indices
from lanewise.passes.order import checked, lower_scalars
from lanewise.validate import Validated


class Source(NamedTuple):
    text: str
    entry: str
    """The kernel's name in `text`."""
    coarsening: Coarsening | None
    """None where each block is a workgroup."""
    axes: frozenset[int]
    """The axes on which a thread of such a program tests that it is inside the grid."""
    shared_bytes: int
    dynamic_bytes: int
    """How much of the shared memory a launch must ask for."""
    reports: bool
    """Whether it takes the `REPORT_WORDS`."""
    threads: int
    """Of a block that is a workgroup. With tiles, that need not be the workgroup's size."""
    blocks: int
    """How many share a workgroup."""
    tensor_maps: tuple[TensorMap, ...]


def generate(validated: Validated, facts: Facts, target: Target = HOPPER) -> Source:
    program = checked(validated, is_native)
    expanded = tiles.expand(program, facts, target) if has_tiles(program) else tiles.Expanded(program)
    program, coarsening = lower_scalars(expanded.consumer, facts, is_native), None
    if not cooperates(program):
        coarsening = choose_coarsening(program, facts)
        if coarsening.lanes > 1:
            program = dump("after coarsen", coarsen(program, facts, coarsening))
        else:
            program = dump("after interior", version_interior(program, facts))
    if coarsening is None or coarsening.lanes == 1:  # The others have no access in a loop.
        program = dump("after loop versions", version_loops(program, facts))
    producer = expanded.producer and _finish(lower_scalars(expanded.producer, facts, is_native), facts)
    program = tiles.join(_finish(program, facts), producer, expanded.pipeline)
    interface = KernelInterface(program, facts, coarsening, expanded.block)
    return Source(
        printer.write(program, interface, value_ranges(program, facts), expanded.header),
        interface.entry,
        coarsening,
        interface.axes,
        interface.shared_bytes,
        interface.dynamic_bytes,
        interface.reports,
        interface.threads,
        interface.blocks,
        expanded.tensor_maps,
    )


def _finish(program: Program, facts: Facts) -> Program:
    program = dump("after fault records", record_faults(program, facts))
    program = dump("after merge", merge_accesses(program, facts))
    return dump("after narrow indices", narrow_indices(program, facts))


def emit(program: Validated, facts: Facts) -> str:
    """The program as CUDA C++ that needs no header."""
    return generate(program, facts).text
