"""Write out the zeros that shared and local arrays start with, so that backends only allocate."""

from __future__ import annotations

import math

from lanewise.ir import Buffer, Emitter, Instr, Program
from lanewise.ir.rewrite import Rewriter
from lanewise.passes.positions import flat_local_id

# A local array that only constants index can live in registers, so it is worth many straight stores.
_STRAIGHT_STORES = {"local": 128, "shared": 4}


def fill_with_zeros(program: Program) -> Program:
    zeroed = [array for array in program.arrays if array.zeroed]
    if not zeroed:
        return program
    emitter = Rewriter(program)
    for array in zeroed:
        emitter.site = array.site
        if array.space == "shared":
            _fill(emitter, array, flat_local_id(emitter), math.prod(program.workgroup_size))
        else:
            _fill(emitter, array, emitter.const(0), 1)
    if any(array.space == "shared" for array in zeroed):
        emitter.emit("barrier")
    return emitter.run()


def _fill(emitter: Emitter, array: Buffer, first: Instr, step: int) -> None:
    """Clear the elements `first`, `first + step` and so on. The stores' bounds tests trim the last round."""
    zero = emitter.const(0, array.dtype)

    def clear(start: Instr) -> None:
        emitter.emit("store", emitter.op("add", start, first), zero, attr="flat", ref=array)

    if array.size <= step * _STRAIGHT_STORES[array.space]:
        for start in range(0, array.size, step):
            clear(emitter.const(start))
    else:
        counter = emitter.control("for", emitter.const(0), emitter.const(array.size), emitter.const(step))
        with emitter.inside(counter.blocks[0]):
            clear(counter)
