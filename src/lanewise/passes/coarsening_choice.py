"""Choose how many invocations a thread should run, and which."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from lanewise.analysis.facts import ALIGNMENT, Facts
from lanewise.analysis.lanes import Lanes, across_run
from lanewise.ir import OPERATIONS, Block, Instr, Program, walk
from lanewise.ir.instructions import ACCESSES, LOOPS
from lanewise.ir.sizes import floor_power
from lanewise.passes.coarsen import Coarsening
from lanewise.passes.expectations import Expectations, count_accesses
from lanewise.passes.offsets import Offsets
from lanewise.passes.print_records import has_records

_MAX_COST = 2000
"""The most machine instructions, roughly, of a body in lockstep. A greater one does not wait for memory."""
_MAX_BYTES_IN_FLIGHT = 192
_MAX_REPEAT = 8
_SHARED_COST = 4
"""How much of the work that invocations have in common may fall to each."""


def choose_coarsening(program: Program, facts: Facts) -> Coarsening:
    """For a lowered program that does not cooperate."""
    instrs = list(walk(program.body))
    loops = [instr for instr in instrs if instr.op in LOOPS]
    if program.arrays or has_records(program) or any(count_accesses(loop.blocks[0]) for loop in loops):
        return Coarsening()
    lanes = across_run(program, facts, ALIGNMENT)
    shared = sum(_cost(instr) for instr in instrs if lanes.stride(instr) == 0 and instr.dtype and instr.dtype.is_float)
    if (most := floor_power(_MAX_COST // max(sum(map(_cost, instrs)) - shared, 1))) == 1:
        return Coarsening()
    expected, offsets = Expectations(program, lanes), Offsets(program, facts)
    in_lockstep = set(_in_lockstep(program.body, lanes, expected))
    # An access at an offset that comes from memory gains nothing from any shape, nor does a uniform one.
    streams = [
        instr
        for instr in instrs
        if instr.op in ACCESSES and instr.offset in expected.early and lanes.stride(instr.offset) != 0
    ]
    reads = [instr for instr in streams if instr.op == "read"]
    if not streams:
        return Coarsening()
    neighbours = Counter((access.op, access.ref, offsets.base(access.offset)) for access in streams)

    def step(access: Instr) -> int:
        """How many bytes an invocation takes of the access's row. Shifted neighbours share theirs."""
        own = neighbours[access.op, access.ref, offsets.base(access.offset)]
        return abs(lanes.stride(access.offset) or own) * int(access.ref.dtype.itemsize)

    rows = {(read.ref, offsets.base(read.offset)): read for read in reads}
    most = min(most, floor_power(_MAX_BYTES_IN_FLIGHT // max(sum(map(step, rows.values())), 1)))

    # A row that is broadcast over the grid's other axes comes from the cache, so the rest set the shape.
    axes = _grid_axes(instrs)
    spanned = max(len(axes[access.offset]) for access in streams)
    fresh = [access for access in streams if len(axes[access.offset]) == spanned]
    # A loop with nothing to wait for gains nothing, and spreading a subgroup out makes its lanes part ways more.
    if loops and not any(access.op == "read" for access in fresh):
        return Coarsening()
    widest = max(map(step, fresh))
    width = min(floor_power(ALIGNMENT // widest), most)
    # What stays scalar is dense only if neighbouring threads have neighbouring invocations.
    if not all(access in in_lockstep and _can_be_vector(access, width, lanes, offsets) for access in streams):
        width = 1
    # Repeat until a thread loads a vector's worth of its widest input.
    loaded = max((step(access) for access in fresh if access.op == "read"), default=widest) * width
    # Or until its own work outweighs what all its invocations share, as the statistics of a row.
    repeat = max(ALIGNMENT // loaded, min(shared // (_SHARED_COST * width), _MAX_REPEAT // 2))
    return Coarsening(width, min(floor_power(repeat), most // width, _MAX_REPEAT))


def _grid_axes(instrs: list[Instr]) -> dict[Instr, frozenset[int]]:
    """The axes of the positions that each value is computed from."""
    axes: dict[Instr, frozenset[int]] = {}
    for instr in instrs:
        own = frozenset([instr.attr] if instr.op == "global_id" else [])
        axes[instr] = own.union(*(axes[arg] for arg in instr.args))
    return axes


def _cost(instr: Instr) -> int:
    if not instr.args:
        return 0
    row = OPERATIONS.get(instr.op)
    is_expanded = row is not None and row.inexact and not instr.op.startswith("approx")
    if is_expanded or instr.op in ("div", "sqrt", "quot", "rem"):
        return (20 if is_expanded else 10) * (3 if instr.type.bits == 64 else 1)
    return 1


def _in_lockstep(block: Block, lanes: Lanes, expected: Expectations) -> Iterator[Instr]:
    """The instructions that lanes run together, and those that nearly no run reaches."""
    for instr in block:
        yield instr
        arm = expected.arm(instr)
        if arm is not None or instr not in lanes.divergent:
            for inner in instr.blocks:
                yield from (_in_lockstep(inner, lanes, expected) if arm is None or inner is arm else walk(inner))


def _can_be_vector(access: Instr, width: int, lanes: Lanes, offsets: Offsets) -> bool:
    offset = access.offset
    if access.op not in ("read", "write") or not lanes.stride(offset) or not offsets.is_aligned(access.ref):
        return False
    terms, constant = offsets.forms[offset]
    # A shifted read is a vector and a few scalars that hit the cache. A shifted write would split sectors.
    if access.op == "write" and lanes.stride(offset) == 1 and constant % width:
        return False
    return all(
        (coefficient * max(lanes.alignment(term), offsets.alignment(term))) % width == 0
        for term, coefficient in terms.items()
    )
