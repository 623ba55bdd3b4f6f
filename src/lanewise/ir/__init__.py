"""The intermediate representation: flat, structured and scalar.

A `Program` is what one invocation does. Its body is a list of instructions; `if`, `loop` and `for` own nested
lists. A value is defined once, and is visible from there to the end of its block. What changes in a loop or a
branch lives in a slot (`var`). Nothing converts implicitly, and arithmetic is 32 or 64 bits wide. Vectors
exist only in the kernel language, and a region is a name in each instruction's `site`.

Instructions, written `op(args) [attr] {ref}`. Indices, ids and extents have the type `index`.

    const [bit pattern]                   param {Parameter}
    NAME(operands) [math mode]            a row of `OPERATIONS`. The mode is None (accurate), "portable" or
                                          "fast", and is set only where floats are computed
    cast(x), bitcast(x)                   to the instruction's dtype. A bitcast keeps the width; no bools
    global_id, local_id, group_id, group_count [axis]
    lane_id                               the position in the workgroup, axis 0 fastest, modulo 32
    extent [axis] {Buffer}

    var(initial) [name or None]           a slot, set anew each time that this runs. Only get and set name it
    get(slot), set(slot, x)
    if(condition)                         two blocks
    loop                                  one block, repeated until a break
    for(start, stop, step)                one block, as Python's range: it never wraps, and a step of 0 runs
                                          nothing. One 32- or 64-bit integer type. The instruction is the
                                          counter's value, visible in its block only
    break, continue                       of the innermost loop or for. What follows in the block never runs

    load(indices) {Buffer}
    load_or(indices, fill) {Buffer}       `fill` when an index is out of range, which is then no error
    store(indices, x) {Buffer}
    atomic_add, _min, _max, _and, _or, _xor, _exchange(indices, x), atomic_cas(indices, expected, x) {Buffer}
                                          the old value. Relaxed; not on local arrays
    update_NAME(indices, x) {Buffer}      `array[indices] op= x` for a NAME of `UPDATE_OPERATIONS`, as one step
                                          among this launch's invocations: the element is cast to x's type, and
                                          the result back. Any element type; no value; not on local arrays
    update_cas(indices, expected, x)      the same for a compare-and-swap of the element's bits. The old value
        Each access has an index per axis or, with the attribute "flat", one index in row-major order. An index
        out of range is a `BoundsError`, whether or not the value is used. With the attribute "skip" or
        "flat_skip" it is none: nothing is written, and the value is 0.

    check(condition) [message, fix]       an `ArgumentError` unless the condition holds
    check_index(i, extent) [name, advice] a `BoundsError` unless 0 <= i < extent. Any advice joins its fix
        After an error the launch ends, and what it has written inside its arrays is unspecified.

    barrier                               orders shared and global accesses within the workgroup
    subgroup_sum, _min, _max(x)           for d = 16, 8, 4, 2, 1: x = x + (x of lane ^ d)
    subgroup_scan(x)                      for d = 1, 2, 4, 8, 16: if lane >= d, x = (x of lane - d) + x
    subgroup_any, _all(bool)              subgroup_ballot(bool) is a u32 with bit k for lane k
    subgroup_shuffle(x, lane)             x of lane `lane & 31`. `lane` is an index; x is bool or 32 or 64 bits
    group_sum, _min, _max, _scan(x)       over a workgroup of any size, as the prelude defines them
    group_broadcast(x)                    x of the workgroup's first invocation
        Every invocation of the workgroup must reach these together.

    print(values) [texts]                 one more text than values. Only the interpreter prints

`passes.lower` gives backends a smaller language. The validator refuses it, because it can touch any memory:

    read(offset, allowed, other) {Buffer}      the element `offset` from the array's first if `allowed`, else
                                               `other`. The offset counts elements, and may be negative
    write(offset, allowed, x) {Buffer}
    atomic_*(offset, allowed, operands) ["offset"] {Buffer}
    require(number, allowed, values)           an error unless `allowed`, from the instruction that is `number`th,
                                               counting from 1, in a walk of the validated program
    fence [space]                              no access moves across it, as seen by all who share that space
    back_off(failures)                         a pause before another compare-and-swap, on a backend that has it
    stride [axis] {Buffer}                     in elements
    grid [axis]                                the number of invocations launched

There, `extent` and `stride` name global buffers only, and `load`, `load_or`, `store`, the updates, the checks,
`print`, `group_count` and the `group_` collectives are gone. `atomic_cas` takes any element type and compares
bits. A program that cooperates finds its place with `local_id`, `lane_id` and `group_id`. Any other uses
`global_id` alone, and a backend may group its invocations as it likes.
"""

from lanewise.ir.builder import Builder
from lanewise.ir.emitter import Emitter
from lanewise.ir.nodes import SUBGROUP_SIZE, Block, Buffer, Instr, Parameter, Program, cooperates, walk
from lanewise.ir.operations import OPERATIONS, Operation
from lanewise.ir.types import DType

__all__ = [
    "OPERATIONS",
    "SUBGROUP_SIZE",
    "Block",
    "Buffer",
    "Builder",
    "DType",
    "Emitter",
    "Instr",
    "Operation",
    "Parameter",
    "Program",
    "cooperates",
    "walk",
]
