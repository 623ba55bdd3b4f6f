"""Where to fetch an array's next row early.

A workgroup that goes along a row several times waits for memory in the first pass, and leaves it idle in the others.
The next workgroup on this core nearly always takes the next row, so the second pass asks for that.

A workgroup that copies a block of a matrix reads too little of each row for the processor to see what comes next.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from lanewise.analysis.lanes import Lanes
from lanewise.ir import Buffer, Instr, Program, cooperates, walk

_AHEAD_OF_A_COPY = 8
_MOVES = ("const", "read", "cast", "bitcast", "select", "subgroup_shuffle")


def rows_ahead(program: Program, lanes: Lanes) -> dict[Instr, int]:
    """The reads that ask for a later row too, each with how many rows later that is."""
    if not cooperates(program):
        return {}
    copying = dict.fromkeys(_copying_reads(program, lanes), _AHEAD_OF_A_COPY)
    return copying | dict.fromkeys(_second_pass_reads(program, lanes), 1)


def _reads_a_row(instr: Instr, lanes: Lanes) -> bool:
    return instr.op == "read" and instr.ref.space == "global" and instr.ref.ndim > 1 and lanes.stride(instr.offset) == 1


def _copying_reads(program: Program, lanes: Lanes) -> Iterator[Instr]:
    """The reads of an inner loop that fills the workgroup's own arrays, and does no arithmetic on floats."""
    nested = (inner for outer in walk(program.body) if outer.op == "for" for inner in outer.blocks[0])
    for body in (loop.blocks[0] for loop in nested if loop.op == "for"):
        spaces = {instr.ref.space for instr in body if instr.op == "write"}
        computes = any(instr.dtype and instr.dtype.is_float and instr.op not in _MOVES for instr in body)
        if spaces and "global" not in spaces and not computes:
            yield from (instr for instr in body if _reads_a_row(instr, lanes))


def _second_pass_reads(program: Program, lanes: Lanes) -> set[Instr]:
    passes: Counter[Buffer] = Counter()
    found: set[Instr] = set()
    for loop in program.body:
        reads = {
            instr.ref: instr
            for instr in (walk(loop.blocks[0]) if loop.op == "for" else ())
            if _reads_a_row(instr, lanes)
        }
        passes.update(list(reads))
        found.update(read for buffer, read in reads.items() if passes[buffer] == 2)
    return found
