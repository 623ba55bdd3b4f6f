"""The intermediate representation: flat, structured and scalar.

A `Program` is what one invocation does. Its body is a list of instructions; `if`, `loop` and `for` own nested
lists. A value is defined once, and is visible from there to the end of its block. What changes in a loop or a
branch lives in a slot (`var`). Nothing converts implicitly, and arithmetic is 32 or 64 bits wide. Vectors
exist only in the kernel language, and a region is a name in each instruction's `site`.

Instructions are written `op(operands) [attr] {ref}`, where `*name` is any number of operands. Each has a row in
`INSTRUCTIONS`, but for the scalar operations, which have theirs in `OPERATIONS`. Those take one math mode as their
attribute: None (accurate), "portable" or "fast", set only where floats are computed. Indices, ids and extents have
the type `index`.

A valid program has the scalar operations and these:

    const [bit pattern]
    param {Parameter}
    cast, bitcast(value)                  to the instruction's dtype. A bitcast keeps the width; no bools
    global_id, local_id, group_id, group_count [axis]
    lane_id                               the position in the workgroup, axis 0 fastest, modulo 32
    extent [axis] {Buffer}

    var(value) [name or None]             a slot, set anew each time that this runs. Only get and set name it
    get(slot)
    set(slot, value)
    if(condition)                         two blocks
    loop                                  one block, repeated until a break
    for(start, stop, step)                one block, as Python's range: it never wraps, and a step of 0 runs
                                          nothing. One 32- or 64-bit integer type. The instruction is the
                                          counter's value, visible in its block only
    break, continue                       of the innermost loop or for. What follows in the block never runs

    load(*indices) [mode] {Buffer}
    load_or(*indices, fill) [mode] {Buffer}
                                          `fill` when an index is out of range, which is then no error
    store(*indices, value) [mode] {Buffer}
    atomic_add, _min, _max, _and, _or, _xor, _exchange(*indices, value) [mode] {Buffer}
    atomic_cas(*indices, expected, value) [mode] {Buffer}
                                          the old value. Relaxed; not on local arrays. Of floats, _min and _max keep
                                          what `minimum` and `maximum` give
    update_add, _sub, _mul, _div, _floor_div, _mod(*indices, value) [mode] {Buffer}
    update_bit_and, _bit_or, _bit_xor, _shl, _shr(*indices, value) [mode] {Buffer}
                                          `array[indices] op= value`, as one step among this launch's
                                          invocations: the element is cast to the value's type, and the result
                                          back. Any element type; no value; not on local arrays
    update_cas(*indices, expected, value) [mode] {Buffer}
                                          the same for a compare-and-swap of the element's bits. The old value
        Each access has an index per axis or, with the mode "flat", one index in row-major order. An index out
        of range is a `BoundsError`, whether or not the value is used. With the mode "skip" or "flat_skip" it is
        none: nothing is written, and the value is 0.

    check(condition) [message, fix]       an `ArgumentError` unless the condition holds
    check_index(index, extent) [name, advice]
                                          a `BoundsError` unless 0 <= index < extent. Any advice is its fix
        After an error the launch ends, and what it has written inside its arrays is unspecified.

    barrier                               orders shared and global accesses within the workgroup
    subgroup_sum, _min, _max(value)       for d = 16, 8, 4, 2, 1: x = x + (x of lane ^ d)
    subgroup_scan(value)                  for d = 1, 2, 4, 8, 16: if lane >= d, x = (x of lane - d) + x
    subgroup_any, _all, _ballot(value)    of a bool. A ballot is a u32 with bit k for lane k
    subgroup_shuffle(value, lane)         that of lane `lane & 31`. `lane` is an index; the value is bool or 32
                                          or 64 bits
    group_sum, _min, _max, _scan(value)   over a workgroup of any size, as the prelude defines them
    group_broadcast(value)                that of the workgroup's first invocation
        Every invocation of the workgroup must reach these together.

    tile_load(*indices, fill) {Buffer}    a tile: an immutable value of the whole workgroup, with a type such as
                                          f32[64, 128], f32[64, 1] or f32[128]. It covers the array's last axes, from
                                          the element at `indices`, and is `fill` outside. Not of a local array
    tile_store(*indices, *rows, value) {Buffer}
                                          what is outside the array is left out. A tile with two axes may have one
                                          more index, `rows`, and then only that many of its first rows are stored
    tile_dot(left, right, *addend) [math]
                                          left @ right, plus the addend if there is one, in 32 bits or more. The
                                          products join the sum in order, but for a tensor core's own rounding.
                                          "portable" asks for Hopper's on f16 and bf16. "fast" allows TF32, and
                                          fp8's own instruction
    tile_transpose(value)                 a row and a column are each other's
    tile_sum, _min, _max(value)           of each row, as a column. Four partial results take the columns by
                                          column // 2 % 4, and join as (p0 + p1) + (p2 + p3)
    tile_map                              one block, which computes each element. It may load, and use variables and
                                          local arrays of its own. It has no other effect but errors
    tile_index [axis]                     in that block, the element's place
    tile_get(value)                       in that block, the element there of a tile from outside, which broadcasts
    tile_yield(value)                     the result, which ends that block
        These are collectives too, and every value that they take is the same for the whole workgroup. Their loads
        and stores are ordered with all that the workgroup does, as if between barriers. A slot may hold a tile.

    print(*values) [texts]                one more text than values, and then perhaps a Python format for each value

`passes.lower` gives backends a smaller language. The validator refuses it, because it can touch any memory:

    read(offset, allowed, fill) {Buffer}  the element `offset` from the array's first if `allowed`, else `fill`.
                                          The offset counts elements, and may be negative
    write(offset, allowed, value) {Buffer}
    atomic_add, _min, _max, _and, _or, _xor, _exchange(offset, allowed, value) ["offset"] {Buffer}
    atomic_cas(offset, allowed, expected, value) ["offset"] {Buffer}
                                          it takes any element type, and compares bits
    require(number, allowed, *values)     an error unless `allowed`, from the instruction that is `number`th,
                                          counting from 1, in a walk of the validated program
    record(number, *words)                adds u64 values to the launch's log, for its `number`th print: the
                                          invocation's three global ids, and the bits of what is printed
    fence [space]                         no access moves across it, as seen by all who share that space
    back_off(failures)                    a pause before another compare-and-swap, on a backend that has it
    stride [axis] {Buffer}                in elements
    grid [axis]                           the number of invocations launched
    inline(*values) [Code]                a statement in the backend's own language, which its expansion of tiles makes
    inline_value(*values) [Code]          the same for an expression
    address {Buffer}                      an array, as an operand of those two

There, `extent` and `stride` name global buffers only, and `load`, `load_or`, `store`, the updates, the checks,
`print`, `group_count`, tiles and the `group_` collectives are gone. A program that cooperates finds its place with
`local_id`, `lane_id` and `group_id`. Any other uses `global_id` alone, and a backend may group its invocations as it
likes.

A GPU backend's own passes replace `require`, may give a loop an attribute that rolls or unrolls it, and add:

    read_run(offset, whole, *tests, *fills) [Run] {Buffer}
    write_run(offset, whole, *tests, *values) [Run] {Buffer}
                                          `Run.count` reads or writes from `offset` on, each with its own test.
                                          Where `whole` holds they all pass, so that one access may do
    element(run) [place]                  one of the values that a `read_run` has read
    report(number, *sizes, *values)       records the failure of a `require`, with the grid and every argument's
                                          extents. Only the device's first report is kept

Only the front ends and differentiation see these:

    scope {Target}                        one block, whose end is a target
    exit {Target}                         a jump to a target from any depth. Its block is what is done on the way.
                                          The kernel language resolves both into `if`, `loop` and `break`
    unknown(*values) [name]               what `Builder.op` makes of a name that it does not know
    mark(value, *pairs) [is_gated]        `value`, for differentiation alone. Each pair is an x and the derivative
                                          with respect to it. If gated, a derivative of 0 is a branch not taken
"""

from lanewise.ir.builder import Builder
from lanewise.ir.emitter import Emitter
from lanewise.ir.instructions import INSTRUCTIONS, Instruction
from lanewise.ir.nodes import SUBGROUP_SIZE, Block, Buffer, Instr, Parameter, Program, cooperates, walk
from lanewise.ir.operations import OPERATIONS, Operation
from lanewise.ir.types import DType

__all__ = [
    "INSTRUCTIONS",
    "OPERATIONS",
    "SUBGROUP_SIZE",
    "Block",
    "Buffer",
    "Builder",
    "DType",
    "Emitter",
    "Instr",
    "Instruction",
    "Operation",
    "Parameter",
    "Program",
    "cooperates",
    "walk",
]
