"""Where to fetch an array's next row early.

A workgroup that goes along a row several times waits for memory in the first pass, and leaves it idle in the others.
The next workgroup on this core nearly always takes the next row, so the second pass asks for that.
"""

from __future__ import annotations

from collections import Counter

from lanewise.analysis.lanes import Lanes
from lanewise.ir import Buffer, Instr, Program, cooperates, walk


def second_pass_reads(program: Program, lanes: Lanes) -> set[Instr]:
    passes: Counter[Buffer] = Counter()
    found: set[Instr] = set()
    for loop in program.body if cooperates(program) else ():
        reads = {
            instr.ref: instr
            for instr in (walk(loop.blocks[0]) if loop.op == "for" else ())
            if instr.op == "read" and instr.ref.space == "global" and instr.ref.ndim > 1
            if lanes.stride(instr.offset) == 1
        }
        passes.update(list(reads))
        found.update(read for buffer, read in reads.items() if passes[buffer] == 2)
    return found
