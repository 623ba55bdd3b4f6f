"""What the lane analysis must find. That it never claims too much is tested against execution."""

from itertools import pairwise

import pytest

from lanewise.analysis.facts import Facts
from lanewise.analysis.lanes import across_run, across_workgroup
from lanewise.ir import Builder, Instr, Program
from lanewise.ir.types import bool_, f32, i32, index, u32


def run_lanes(b, width=32, small=True):
    program = b.finish()
    return across_run(program, Facts.typical(program)._replace(small=small), width)


@pytest.mark.parametrize(
    ("op", "constant", "stride"),
    [
        ("add", 5, 1),
        ("mul", -3, -3),
        ("shl", 2, 4),
        ("shr", 6, 0),
        ("shr", 5, 0),
        ("shr", 4, None),
        ("bit_and", 31, 1),
        ("bit_and", 255, 1),
        ("bit_and", -32, 0),
        ("bit_and", 15, None),
        ("lt", 64, 0),
        ("lt", 16, None),
        ("le", 64, None),
    ],
)
def test_stride_of_global_id_with_a_constant(op, constant, stride):
    b = Builder("k")
    value = b.op(op, b.global_id(), b.const(constant, index))
    assert run_lanes(b).stride(value) == stride


def test_a_shift_needs_lane_zero_aligned():
    b = Builder("k")
    value = b.op("shr", b.op("add", b.global_id(), b.const(1, index)), b.const(6, index))
    assert run_lanes(b).stride(value) is None


@pytest.mark.parametrize(("small", "stride"), [(True, 1), (False, None)])
def test_widening_keeps_a_stride_only_without_wrapping(small, stride):
    b = Builder("k")
    value = b.cast(b.op("add", b.cast(b.global_id(), i32), b.const(1, i32)), index)
    assert run_lanes(b, small=small).stride(value) == stride


@pytest.mark.parametrize(("size", "strides"), [((64, 2), [1, 0]), ((16, 16), [None, None]), ((48, 1), [1, None])])
def test_local_ids_over_a_subgroup(size, strides):
    b = Builder("k", size)
    ids = b.local_id(0), b.local_id(1)
    b.barrier()
    assert list(map(run_lanes(b).stride, ids)) == strides


def test_a_slot_varies_relative_to_its_declaration():
    b = Builder("k")
    one = b.const(1, index)
    outer = b.var(one)
    with b.if_(b.op("lt", b.global_id(), b.scalar("n", index))):
        inner = b.var(one)
        with b.for_(one, b.const(9, index)) as loop:
            b.set(inner, b.op("add", b.get(inner), one))
        b.set(outer, one)
    lanes = run_lanes(b)
    assert (lanes.stride(inner), lanes.stride(outer)) == (0, None)
    assert loop not in lanes.divergent


@pytest.mark.parametrize("exit_by", ["stop", "break", "continue"])
def test_a_counter_stays_strided_in_a_divergent_loop(exit_by):
    b = Builder("k")
    i, n = b.global_id(), b.scalar("n", index)
    last = b.var(n)
    with b.for_(i if exit_by == "stop" else n, n, b.const(64, index)) as counter:
        if exit_by != "stop":
            with b.if_(b.op("eq", i, n)), b.if_(b.scalar("flag", bool_)):
                b.break_() if exit_by == "break" else b.continue_()
        b.set(last, n)
    lanes = run_lanes(b)
    assert lanes.stride(counter) == (exit_by == "stop")
    assert counter in lanes.divergent
    assert lanes.stride(last) is None


def test_variance_flows_backwards_through_a_loop():
    b = Builder("k")
    slots = [b.var(b.const(0, index)) for _ in range(3000)]
    with b.loop():
        for slot, later in pairwise(slots):
            b.set(slot, b.get(later))
        b.set(slots[-1], b.global_id())
    assert across_workgroup(b.finish()).stride(slots[0]) is None


def test_subgroup_results_are_uniform_only_within_a_subgroup():
    b = Builder("k")
    x = b.cast(b.local_id(), u32)
    values = [b.op("subgroup_sum", x), b.op("subgroup_shuffle", x, b.group_id()), b.op("subgroup_scan", x)]
    program = b.finish()
    assert list(map(across_run(program, Facts.typical(program), 32).stride, values)) == [0, 0, None]
    assert list(map(across_workgroup(program).stride, values)) == [None, None, None]


def test_workgroup_uniformity_is_the_languages():
    b = Builder("k")
    table, out = b.buffer("table", f32, "read"), b.buffer("out", f32)
    group, x = b.group_id(), b.cast(b.local_id(), f32)
    uniform = [b.load(table, group), b.length(out), b.op("group_sum", x)]
    varying = [b.load(out, group), b.load(b.shared("s", f32, 4), group), b.op("group_scan", x)]
    varying.append(b.atomic("add", out, group, uniform[0]))
    lanes = across_workgroup(b.finish())
    assert {lanes.stride(value) for value in uniform} == {0}
    assert {lanes.stride(value) for value in varying} == {None}


def test_workgroup_uniformity_tolerates_malformed_programs():
    lane = Instr("lane_id")
    branch = Instr("if", (lane,), blocks=([Instr("break"), Instr("set", (Instr("var"), lane)), Instr("set")],))
    body = [Instr("get"), Instr("load"), Instr("for", blocks=([],)), lane, branch]
    program = Program("k", (), (), (1, 1, 1), body)
    assert across_workgroup(program).divergent == {branch}
