"""What `lower` must remove, and what it must keep."""

from collections import Counter

import pytest

from lanewise import passes
from lanewise.analysis.facts import Facts
from lanewise.errors import InternalError
from lanewise.ir import Builder, cooperates, walk
from lanewise.ir.types import bf16, bool_, f32, i32, index, u32
from lanewise.validate import check


def lower(b, native=lambda instr: True, **changes):
    program = b.finish()
    return passes.lower(check(program), Facts.typical(program)._replace(**changes), native)


def count(program):
    return Counter(instr.op for instr in walk(program.body))


def find(program, op):
    (instr,) = (instr for instr in walk(program.body) if instr.op == op)
    return instr


def start(dtype=f32, ndim=1, **options):
    b = Builder("k", **options)
    return b, b.buffer("x", dtype, ndim=ndim), b.global_id()


@pytest.mark.parametrize("small", [True, False])
def test_a_guard_proves_the_bounds_test(small):
    b, x, i = start()
    with b.if_(b.op("lt", i, b.length(x))):
        b.store(x, i, b.op("neg", b.load(x, i)))
    assert count(lower(b, small=small))["in_range"] == 0


@pytest.mark.parametrize(("reach", "tests_left"), [(1, 0), (2, 2)])
def test_a_stencil_guard_becomes_one_branch_and_proves_its_neighbours(reach, tests_left):
    b, x, i = start()
    inside = b.var(b.op("gt", i, b.const(0, index)))
    with b.if_(b.get(inside)):
        b.set(inside, b.op("lt", i, b.op("sub", b.length(x), b.const(1, index))))
    with b.if_(b.get(inside)):
        left, right = (b.load(x, b.op(op, i, b.const(reach, index))) for op in ("sub", "add"))
        b.store(x, i, b.op("add", left, right))
    program = lower(b)
    assert find(program, "if").args[0].op == "bit_and"
    assert (count(program)["in_range"], count(program)["var"]) == (tests_left, 0)


def test_a_loop_over_the_length_needs_no_tests():
    b, x, _ = start()
    with b.for_(b.const(0, index), b.length(x)) as j:
        b.store(x, j, b.const(1, f32))
    assert find(lower(b, small=False), "write").args[1].constant is True


def test_a_signed_index_keeps_its_test_under_an_upper_guard():
    b, x, _ = start()
    n = b.scalar("n", index)
    with b.if_(b.op("lt", n, b.length(x))):
        b.store(x, n, b.const(1, f32))
    assert find(lower(b), "write").args[1].op == "in_range"


def test_a_tile_is_filled_once_and_indexed_without_tests():
    b, x, i = start(workgroup_size=(16, 16))
    tile, other = b.shared("tile", f32, (16, 16)), b.shared("other", f32, 2048)
    b.store(tile, (b.local_id(1), b.local_id(0)), b.load(other, b.local_id()))
    b.barrier()
    b.store(x, i, b.load(tile, (b.local_id(0), b.local_id(1))))
    ops = count(lower(b))
    assert (ops["in_range"], ops["barrier"], ops["global_id"]) == (1, 2, 0)


def test_positions_follow_when_cooperation_dies_late():
    b, x, i = start(workgroup_size=64)
    tile = b.shared("tile", f32, 64, zeroed=False)
    b.store(x, i, b.load(tile, b.const(64, index)))
    program = lower(b)
    assert not cooperates(program)
    assert {"local_id", "group_id"}.isdisjoint(count(program))


@pytest.mark.parametrize(("disjoint", "reads"), [(True, 1), (False, 2)])
def test_a_read_is_reused_only_if_nothing_can_write_it(disjoint, reads):
    b, out, i = start()
    x = b.buffer("source", f32, "read")
    b.store(out, i, b.load(x, i))
    b.store(out, b.op("neg", i), b.load(x, i))
    assert count(lower(b, disjoint=disjoint))["read"] == reads


@pytest.mark.parametrize(("op", "constant"), [("add", 0.0), ("mul", 0.0), ("sub", -0.0)])
def test_float_identities_that_ieee_lacks_are_not_applied(op, constant):
    b, x, i = start()
    b.store(x, i, b.op(op, b.load(x, i), b.const(constant, f32)))
    assert count(lower(b))[op] == 1


def test_a_negated_float_comparison_stays_negated():
    b, x, i = start(bool_)
    b.store(x, i, b.op("logical_not", b.op("lt", b.scalar("a", f32), b.scalar("b", f32))))
    assert find(lower(b), "logical_not").args[0].op == "lt"


@pytest.mark.parametrize(("outer", "inner", "casts"), [(bf16, f32, 0), (f32, bf16, 2), (i32, f32, 2)])
def test_a_round_trip_cast_goes_only_if_it_is_exact(outer, inner, casts):
    b, x, i = start(outer)
    b.store(x, i, b.cast(b.cast(b.load(x, i), inner), outer))
    assert count(lower(b))["cast"] == casts


def test_division_of_an_id_is_a_shift_or_32_bits_wide():
    b, x, i = start(index)
    b.store(x, b.op("mod", i, b.const(8, index)), b.op("floor_div", i, b.length(x)))
    program = lower(b)
    assert find(program, "quot").dtype is u32
    assert count(program)["floor_div"] == count(program)["mod"] == count(program)["rem"] == 0


@pytest.mark.parametrize(("math", "fused"), [("fast", 1), ("accurate", 0), ("portable", 0)])
def test_only_fast_mode_contracts(math, fused):
    b, x, i = start(math=math)
    value = b.load(x, i)
    b.store(x, i, b.op("sub", value, b.op("mul", value, value)))
    assert count(lower(b))["fma"] == fused


def test_unused_slots_arrays_and_loops_go():
    b, x, i = start()
    total, scratch = b.var(i), b.local("scratch", index, 4)
    with b.for_(i, b.length(x)) as j:
        b.set(total, b.op("add", b.get(total), j))
        b.store(scratch, j, b.get(total), skip_outside=True)
    program = lower(b)
    assert (program.body, program.arrays) == ([], ())


def test_an_unused_store_that_may_be_outside_leaves_only_its_check():
    b, _, i = start()
    b.store(b.local("scratch", index, 4), i, i)
    program = lower(b)
    assert (count(program)["require"], count(program)["write"], program.arrays) == (1, 0, ())


def test_expansion_keeps_the_site_and_leaves_only_native_instructions():
    b, x, i = start()
    with b.region("example.curve"):
        value = b.op("tanh", b.load(x, i))
    b.store(x, i, value)
    program = passes.expand(b.finish(), lambda instr: instr.op not in ("tanh", "exp", "expm1"))
    assert {"tanh", "exp", "expm1"}.isdisjoint(count(program))
    assert {instr.site for instr in walk(program.body) if instr.op in ("mul", "fma")} == {value.site}


def test_an_operation_that_nobody_has_is_a_compiler_fault():
    b, x, i = start()
    b.store(x, i, b.op("neg", b.load(x, i)))
    with pytest.raises(InternalError, match=r"neg\(f32\)"):
        lower(b, native=lambda instr: instr.op != "neg")


def test_a_long_chain_needs_no_recursion():
    b, x, i = start(i32)
    flag, value = b.scalar("flag", bool_), b.load(x, i)
    for k in range(1500):
        flag = b.op("bit_or", flag, b.op("lt", value, b.const(k, i32)))
    with b.if_(b.op("logical_not", flag)):
        b.store(x, i, value)
    assert count(lower(b))["bit_or"] == 1500


@pytest.mark.parametrize(("small", "dtype"), [(True, i32), (False, index)])
def test_a_gather_is_tested_in_32_bits_when_extents_fit(small, dtype):
    b, x, _ = start()
    b.store(x, b.cast(b.scalar("n", i32), index), b.const(1, f32))
    assert find(lower(b, small=small), "in_range").args[1].dtype is dtype


def test_a_guard_on_a_sum_that_may_wrap_proves_nothing():
    b, x, _ = start()
    n = b.op("maximum", b.scalar("n", index), b.const(0, index))
    with b.if_(b.op("lt", b.op("add", n, b.const(1, index)), b.length(x))):
        b.store(x, n, b.const(1, f32))
    assert find(lower(b), "write").args[1].op == "in_range"


@pytest.mark.parametrize(("leaves_if", "tests_left"), [("ge", 0), ("lt", 1)])
def test_what_follows_a_break_knows_that_it_was_not_taken(leaves_if, tests_left):
    b, x, i = start()
    with b.loop():
        with b.if_(b.op(leaves_if, i, b.length(x))):
            b.break_()
        b.store(x, i, b.const(1, f32))
    assert count(lower(b))["in_range"] == tests_left
