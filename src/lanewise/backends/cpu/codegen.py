"""A program as an LLVM module, whose one function runs a range of units.

A unit is a workgroup if the program cooperates, and else a run of neighbouring invocations along axis 0:

    void kernel(int64 *block, void *scratch, int64 first, int64 stop)

The block is a `status` header, and then an `ArgumentBlock`.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager

from lanewise import passes
from lanewise.analysis.facts import Facts
from lanewise.analysis.lanes import steered_by_memory
from lanewise.backends.cpu.arithmetic import is_native
from lanewise.backends.cpu.body import Body
from lanewise.backends.cpu.exits import BLOCK, BUDGET, cost
from lanewise.backends.cpu.inputs import SCRATCH, KernelInputs
from lanewise.backends.cpu.interior import Interior
from lanewise.backends.cpu.memory import ZEROS
from lanewise.backends.cpu.signature import Signature
from lanewise.backends.cpu.status_code import call_poll
from lanewise.backends.cpu.sweep import STRIP, Sweep
from lanewise.backends.cpu.target import Target
from lanewise.backends.cpu.turnstile import may_lock, may_skip_locks
from lanewise.backends.cpu.values import Simd, constant
from lanewise.backends.cpu.workgroup import Workgroup, subgroup_count
from lanewise.backends.cpu.writer import I32, I64, VOID, Operand, Writer, plain_name, plain_text
from lanewise.backends.interface import Grid
from lanewise.ir import SUBGROUP_SIZE, Program, cooperates, walk
from lanewise.ir.types import bool_
from lanewise.passes.dump import dump
from lanewise.passes.float_indices import version_float_indices
from lanewise.passes.induction import count_trips
from lanewise.passes.lockstep_loops import keep_loops_in_step
from lanewise.passes.order import clean_up
from lanewise.passes.print_records import has_records
from lanewise.passes.tiles.shared_products import expand_in_shared
from lanewise.passes.unrolling import unroll_short_loops
from lanewise.validate import Validated

_FIRST, _STOP = Operand(I64, "%first"), Operand(I64, "%stop")
_DEFAULT_MXCSR = 0x1F80
_LOCK_CYCLES = 30
_LONG_LOOP = 1000


def generate(validated: Validated, facts: Facts, target: Target) -> tuple[str, Signature]:
    program = _lower(validated, facts, target)
    is_group = cooperates(program)
    simd = Simd(target, SUBGROUP_SIZE if is_group else target.width)
    subgroups = subgroup_count(program) if is_group else 1
    has_barrier = any(instr.op == "barrier" for instr in walk(program.body))
    inputs = KernelInputs(simd, program, facts, subgroups if has_barrier else 1)
    body = (Workgroup if subgroups > 1 else Body)(simd, inputs, program, facts)

    unit = program.workgroup_size if is_group else (simd.width, 1, 1)
    interior = None if is_group else Interior(body, program, facts)
    sweep = Sweep(body, program, facts)
    sweeps = not is_group and sweep.applies
    inputs.exits.turnstile.enter()
    if interior:
        interior.start()
    with _each_row(simd.out, inputs, unit) as (start, stop):
        if sweeps:
            sweep.run(start, stop)
        elif interior:
            interior.run(start, stop)
        else:
            with simd.out.count(start, stop, "units") as inputs.unit[0]:
                body.run(program.body, inputs.subgroup_mask() if subgroups == 1 else constant(bool_, True))
    simd.out.begin("leave")
    inputs.exits.turnstile.leave()
    if inputs.streamed:
        simd.out.call(VOID, "llvm.x86.sse.sfence")  # Nothing else orders such stores for other threads.
    symbol = "lanewise_" + plain_name(program.name)
    parameters = f"{BLOCK}, ptr noalias align 64 {SCRATCH.name}, {_FIRST}, {_STOP}"
    cycles = cost(program.body, extra=interior.savings() if interior else None)
    strip = STRIP if sweeps else max(BUDGET // ((cost(program.body, 1) or 1) * subgroups), 1)
    text = "\n".join(
        [
            f"; Lanewise kernel {plain_text(program.name)}, {simd.width} lanes at a time",
            f"{ZEROS.name} = private constant i64 0, align 8\n",
            simd.out.finish(f"define internal void @units({parameters}) noinline nounwind"),
            inputs.exits.functions(),
            _entry(target, f"define void @{symbol}({parameters}) nounwind", strip),
            Writer.EPILOGUE,
        ]
    )
    polls = inputs.exits.polls or sweeps  # Even a short launch may have several strips.
    cycles, together = cycles and cycles * subgroups, STRIP if sweeps else 1
    words, threads = inputs.exits.header_words, _least_threads(program, body) if may_skip_locks(program, facts) else 2
    prints = has_records(program)
    return text, Signature(symbol, unit, inputs.scratch_bytes, cycles, words, polls, together, threads, prints)


def _lower(validated: Validated, facts: Facts, target: Target) -> Program:
    native = functools.partial(is_native, target=target)
    tiles = functools.partial(expand_in_shared, facts=facts, register_bytes=target.register_bytes)
    lowered = program = passes.lower(validated, facts, native, stops=True, expand_tiles=tiles)
    if program.bounds == "checked":  # The library's kernels unroll what they want unrolled.
        program = dump("after unrolling", unroll_short_loops(program))
    program = dump("after induction", count_trips(program, facts, target.width))
    for name, run in clean_up(facts, stops=True) if program is not lowered else ():
        program = dump(f"after {name}", run(program))
    program = dump("after lockstep loops", keep_loops_in_step(program, facts))
    return dump("after float indices", version_float_indices(program, facts, target.width))


def _least_threads(program: Program, body: Body) -> int:
    """How many it takes to make up for a lock in each lane. An atomic that data may skip is taken to be rare."""
    atomics = {instr for instr in walk(program.body) if may_lock(instr) and body.lanes.stride(instr.offset) != 0}
    for control in steered_by_memory(program) if atomics else ():
        if control.op != "for":
            atomics.difference_update(walk([control]))
    locks = dict.fromkeys(atomics, _LOCK_CYCLES * body.simd.width)
    locked, plain = (cost(program.body, _LONG_LOOP, extra) or 1 for extra in (locks, None))
    return locked // plain + 1


@contextmanager
def _each_row(out: Writer, inputs: KernelInputs, unit: Grid) -> Iterator[tuple[Operand, Operand]]:
    """Loop over the rows of units, and give each one's first column and stop."""
    columns, rows = (
        out.binary("udiv", out.binary("add", size, per_unit - 1), per_unit)
        for size, per_unit in zip(inputs.grid[:2], unit, strict=False)
    )
    first_row, last_row = (out.binary("udiv", at, columns) for at in (_FIRST, out.binary("sub", _STOP, 1)))
    # A division in each row would show where rows are short.
    place = [out.alloca(I64, "place") for _ in range(2)]
    for cell, op in zip(place, ("urem", "udiv"), strict=True):
        out.store(out.binary(op, first_row, rows), cell)
    with out.count(first_row, out.binary("add", last_row, 1), "rows") as row:
        origin = out.binary("mul", row, columns)
        start = out.intrinsic("smax", out.binary("sub", _FIRST, origin), I64.constant(0))
        stop = out.intrinsic("smin", out.binary("sub", _STOP, origin), columns)
        inputs.unit[1:] = y, z = [out.load(I64, cell) for cell in place]
        yield start, stop
        wraps = out.compare("eq", y := out.binary("add", y, 1), rows)
        out.store(out.select(wraps, I64.constant(0), y), place[0])
        out.store(out.binary("add", z, out.convert("zext", wraps, "i64")), place[1])


def _entry(target: Target, header: str, strip: int) -> str:
    """Call `units` with IEEE arithmetic, even on a thread that some library has set to flush subnormals."""
    out = Writer()
    if target.architecture == "x86_64":
        saved, default = out.alloca(I32, "saved"), out.alloca(I32, "default")
        out.store(I32.constant(_DEFAULT_MXCSR), default)
        out.call(VOID, "llvm.x86.sse.stmxcsr", saved)
        out.call(VOID, "llvm.x86.sse.ldmxcsr", default)
        _in_strips(out, strip)
        out.call(VOID, "llvm.x86.sse.ldmxcsr", saved)
    elif target.architecture == "aarch64":
        saved = out.call(I64, "llvm.aarch64.get.fpcr")
        out.call(VOID, "llvm.aarch64.set.fpcr", I64.constant(0))
        _in_strips(out, strip)
        out.call(VOID, "llvm.aarch64.set.fpcr", saved)
    else:
        _in_strips(out, strip)
    return out.finish(header)


def _in_strips(out: Writer, strip: int) -> None:
    """Run `strip` units at a time, and poll between them."""
    cursor = out.alloca(I64, "cursor")
    out.store(_FIRST, cursor)
    out.begin("strip")
    first = out.load(I64, cursor)
    end = out.binary("add", first, strip)
    stop = out.select(out.compare("slt", end, _STOP), end, _STOP)
    out.do(f"call void @units({BLOCK}, {SCRATCH}, {first}, {stop})")
    out.store(stop, cursor)
    out.require(out.compare("ne", stop, _STOP), "done")
    out.branch(call_poll(out, BLOCK), "done", "strip")
    out.begin("done")
