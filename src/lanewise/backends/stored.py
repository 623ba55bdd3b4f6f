"""Machine code through the disk cache, for the backends that want that."""

from __future__ import annotations

from collections.abc import Callable

from lanewise import cache, options
from lanewise.ir import Buffer, Instr, Program, walk


def content(program: Program) -> list[object]:
    """All of a valid program but its source positions, as parts of a key."""
    numbers: dict[object, int] = {}
    parts: list[object] = [program.name, program.workgroup_size, program.bounds, program.most_registers]
    for each in (*program.params, *program.arrays):
        numbers[each] = len(numbers)
        array = (each.ndim, each.access, each.space, each.shape, each.zeroed) if isinstance(each, Buffer) else None
        parts.append((each.name, each.dtype.name, array))
    for instr in walk(program.body):
        numbers[instr] = len(numbers)
        parts.append(_instruction(instr, numbers))
    return parts


def _instruction(instr: Instr, numbers: dict[object, int]) -> tuple[object, ...]:
    operands, blocks = [numbers[arg] for arg in instr.args], [len(block) for block in instr.blocks]
    dtype, named = instr.dtype and instr.dtype.name, instr.ref and numbers[instr.ref]
    return instr.op, dtype, instr.attr, named, operands, blocks, instr.site.regions


def load_or_build(build: Callable[[], cache.Entry], *inputs: object) -> cache.Entry:
    """What `build` gives. `inputs` are all that shapes it, apart from Lanewise's own source."""
    key = cache.key_of(*inputs)
    if options.dump() or (entry := cache.load(key)) is None:
        entry = build()
        cache.store(key, entry)
    return entry
