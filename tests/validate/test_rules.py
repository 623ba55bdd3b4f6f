"""What the validator accepts, that it finds every fault once, and that it trusts nothing."""

import contextlib
import dataclasses
import itertools
import random

import numpy as np
import pytest

import lanewise as lw
from lanewise.ir import OPERATIONS, Buffer, walk
from lanewise.ir.instructions import ACCESSES, COLLECTIVES, POSITIONS
from lanewise.ir.types import BY_NAME
from lanewise.validate import validate


def codes(b):
    return [fault.code for fault in validate(b.finish())]


INTEGERS, FLOATS = {"i32", "u32", "i64", "u64", "index"}, {"f32", "f64", "float"}


@pytest.mark.parametrize(
    ("names", "arity", "accepted"),
    [
        ("neg abs sign subgroup_sum group_scan", 1, INTEGERS | FLOATS),
        ("bit_not popcount clz ctz reverse_bits", 1, INTEGERS),
        ("sin cos sqrt floor ceil round trunc isnan isinf isfinite", 1, FLOATS),
        ("logical_not subgroup_any subgroup_ballot", 1, {"bool"}),
        ("add sub mul floor_div mod minimum maximum lt ge", 2, INTEGERS | FLOATS),
        ("div pow copysign", 2, FLOATS),
        ("eq ne", 2, INTEGERS | FLOATS | {"bool"}),
        ("bit_and bit_or bit_xor", 2, INTEGERS | {"bool"}),
        ("shl shr rotl mul_high", 2, INTEGERS),
        ("fma", 3, FLOATS),
    ],
    ids=lambda value: value.split()[0] if isinstance(value, str) else "",
)
def test_operand_rules(names, arity, accepted):
    for name in names.split():
        b, refused = lw.Builder("rules"), set()
        values = {name: b.const(1, dtype) for name, dtype in BY_NAME.items()}
        for types in itertools.product(BY_NAME, repeat=arity):
            with b.region(" ".join(types)):
                b.op(name, *map(values.get, types))
            if len(set(types)) > 1 or types[0] not in accepted:
                refused.add(" ".join(types))
        assert {fault.site.regions[0] for fault in validate(b.finish())} == refused


def test_every_independent_fault_is_reported_and_nothing_that_follows_from_one():
    b = lw.Builder("faults")
    x, i = b.buffer("x", lw.f32, "read"), b.global_id()
    poisoned = b.op("add", b.load(x, i), i)
    slot = b.var(b.op("sqrt", poisoned))
    b.set(slot, i)
    with b.for_(b.get(slot), poisoned) as k, b.if_(b.op("lt", k, poisoned)):
        b.op("subgroup_ballot", b.select(poisoned, k, k))
        b.store(x, b.cast(k, lw.index), b.bitcast(poisoned, lw.f32))
    b.op("fma", poisoned, b.const(True, lw.bool), poisoned)
    b.op("neg", k)
    with b.if_(b.op("lt", i, i)):
        b.barrier()
    assert codes(b) == [
        "operand-mismatch",
        "access-mode",
        "operand-type",
        "out-of-scope",
        "divergent-collective",
    ]


def test_an_instruction_without_a_value_is_no_operand():
    b = lw.Builder("valueless")
    b.barrier()
    negated = b.op("neg", b.global_id())
    program = b.finish()
    negated.args = (program.body[0],)
    assert [fault.code for fault in validate(program)] == ["not-a-value"]


def counted_per_invocation(b):
    n = b.var(b.const(0, lw.index))
    with b.if_(b.op("lt", b.local_id(), b.const(3, lw.index))):
        b.set(n, b.const(1, lw.index))
    return b.get(n)


SOURCES = {
    "group id": (lambda b: b.group_id(), True),
    "scalar": (lambda b: b.scalar("n", lw.index), True),
    "extent": (lambda b: b.length(b.buffer("x", lw.i64)), True),
    "workgroup sum": (lambda b: b.op("group_sum", b.local_id()), True),
    "read-only load": (lambda b: b.load(b.buffer("x", lw.i64, "read"), b.group_id()), True),
    "local id": (lambda b: b.local_id(), False),
    "subgroup sum": (lambda b: b.op("subgroup_sum", b.local_id()), False),
    "workgroup scan": (lambda b: b.op("group_scan", b.group_id()), False),
    "writable load": (lambda b: b.load(b.buffer("x", lw.i64), b.group_id()), False),
    "atomic": (lambda b: b.atomic("add", b.buffer("x", lw.i64), b.group_id(), b.const(1, lw.i64)), False),
    "variable set in a branch": (counted_per_invocation, False),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("shape", ["under", "after continue", "after the loop"])
def test_uniformity(source, shape):
    make, is_uniform = SOURCES[source]
    b = lw.Builder("uniformity")
    condition = b.cast(make(b), lw.bool)
    with b.for_(b.const(0, lw.i32), b.const(4, lw.i32)):
        with b.if_(condition):
            b.barrier() if shape == "under" else b.continue_()
        if shape == "after continue":
            b.barrier()
    b.barrier()
    assert codes(b) == ([] if is_uniform or shape == "after the loop" else ["divergent-collective"])


def test_a_block_that_holds_itself():
    b = lw.Builder("cycle")
    with b.loop():
        pass
    program = b.finish()
    program.body[0].blocks[0].append(program.body[0])
    assert [fault.code for fault in validate(program)] == ["nesting-too-deep"]


def test_only_programs_are_validated():
    with pytest.raises(lw.ArgumentError, match=r"given a Builder(.|\n)*Builder.finish"):
        validate(lw.Builder("unfinished"))


def every_kind_of_instruction():
    b = lw.Builder("sample", workgroup_size=32)
    x, out = b.buffer("x", lw.i32, "read", ndim=2), b.buffer("out", lw.i32)
    tile, own = b.shared("tile", lw.i32, 32), b.local("own", lw.f32, (2, 2))
    i, zero, n = b.global_id(), b.const(0, lw.index), b.scalar("n", lw.i32)
    total = b.var(b.load(x, (zero, i), fill=n), "total")
    with b.for_(zero, b.length(x, 1)) as k:  # No arithmetic, which damage could make huge.
        with b.if_(b.op("lt", k, b.lane_id())):
            b.continue_()
        b.store(own, k, b.bitcast(b.get(total), lw.f32), flat=True, skip_outside=True)
        b.set(total, b.cast(b.op("sqrt", b.load(own, (k, zero), fill=b.load(own, (zero, zero)))), lw.i32))
    b.atomic("cas", tile, b.local_id(), n, b.get(total))
    b.barrier()
    b.update("add", out, zero, n)
    b.check_index(zero, b.length(out), "out")
    summed = b.op("subgroup_sum", b.load(tile, b.local_id()))
    b.store(out, i, b.op("subgroup_shuffle", summed, zero), skip_outside=True)
    return b.finish()


def mutate(program, generator):
    instrs = list(walk(program.body))
    instr, other = generator.choice(instrs), generator.choice(instrs)
    names = [*OPERATIONS, *sorted(ACCESSES | COLLECTIVES | POSITIONS), *(each.op for each in instrs), "?"]
    junk = [None, -1, 0, 2, 2**70, True, "flat", "skip", "flat_skip", "offset", "fast", (), ("a",), 1.5]
    block = generator.choice([program.body, *(block for each in instrs for block in each.blocks)])
    match generator.randrange(9):
        case 0:
            instr.op = generator.choice(names)
        case 1:
            instr.dtype = generator.choice([None, "f32", *BY_NAME.values()])
        case 2:
            instr.attr = generator.choice(junk)
        case 3:
            instr.ref = generator.choice([None, *program.params, *program.arrays])
        case 4:
            instr.args = generator.choice([instr.args[1:], instr.args[::-1], (*instr.args, other)])
        case 5:
            instr.args = tuple(other if generator.random() < 0.5 else arg for arg in instr.args)
        case 6:
            instr.blocks = generator.choice([(), ([],), instr.blocks[::-1]])
        case 7:
            twin = dataclasses.replace(other, blocks=tuple([] for _ in other.blocks))
            place, inserted = generator.randint(0, len(block)), generator.choice([[], [twin], [twin, twin]])
            block[place : place + generator.randrange(2)] = inserted
        case 8:
            field = generator.choice(["dtype", "ndim", "access", "space"])
            value = generator.choice([*junk, "read", "write", "local", "global", lw.u8, lw.i64])
            setattr(generator.choice([*program.buffers, *program.arrays]), field, value)


@pytest.mark.sample(host=1)
def test_a_damaged_program_is_refused_or_runs(backend):
    assert validate(every_kind_of_instruction()) == []
    survivors = []
    for seed in range(1500):
        program, generator = every_kind_of_instruction(), random.Random(seed)
        for _ in range(generator.randint(1, 3)):
            mutate(program, generator)
        if not validate(program):
            survivors.append(program)
    assert 100 < len(survivors) < 750
    for program in survivors[: None if backend == "reference" else 15]:
        arguments = [
            np.ones((5,) * param.ndim, param.dtype.numpy) if isinstance(param, Buffer) else 1
            for param in program.params
        ]
        with contextlib.suppress(lw.BoundsError):  # The damage may be to an index.
            lw.kernel(program)(*arguments, groups=2, backend=backend)
