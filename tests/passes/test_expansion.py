"""Expansion keeps results, whatever the operands' types and however often a function is used."""

import numpy as np
import pytest
from support.index_programs import Case, random_case

from lanewise import passes
from lanewise.analysis.facts import Facts
from lanewise.ir import Builder, walk
from lanewise.ir.types import f16, f32, f64, i32, index, weak_float
from lanewise.validate import check

LACKING = {"floor_div", "mod", "sign", "powi", "exp", "tanh"}


def native(instr):
    return instr.op not in LACKING and not (instr.op == "cast" and f16 in (instr.dtype, instr.args[0].dtype))


def lowered_map(function, values, dtype, math="accurate"):
    """The lowered program for out[i] = function(b, values[i]), and its output."""
    b = Builder("k", math=math)
    x, out, i = b.buffer("x", dtype, "read"), b.buffer("out", dtype, "write"), b.global_id()
    b.store(out, i, function(b, b.load(x, i)))
    program = b.finish()
    case = Case(program, (values, np.zeros_like(values)), (len(values), 1, 1), Facts.typical(program))
    lowered = passes.lower(check(program), case.facts, native)
    assert all(map(native, walk(lowered.body)))
    return lowered, case.run_lowered(lowered)


@pytest.mark.parametrize("seed", range(200, 225))
def test_random_programs_on_a_machine_without_floor_division(seed):
    case = random_case(seed)
    lowered = passes.lower(check(case.program), case.facts, native)
    assert all(map(native, walk(lowered.body)))
    np.testing.assert_array_equal(case.run_lowered(lowered), case.run_reference())


def test_weak_operands_reach_the_prelude_with_fixed_widths():
    def function(b, x):
        cube = b.op("powi", b.cast(x, weak_float), b.const(3, index))
        return b.cast(b.cast(cube, f16), f64)

    values = np.arange(-20, 20) / 4
    np.testing.assert_array_equal(lowered_map(function, values, f64)[1], (values**3).astype(np.float16))


def test_a_constant_exponent_leaves_no_loop():
    values = np.arange(-5, 6, dtype=np.int32)
    lowered, out = lowered_map(lambda b, x: b.op("powi", x, b.op("neg", b.const(-5, i32))), values, i32)
    np.testing.assert_array_equal(out, values**5)
    assert not any(instr.blocks for instr in walk(lowered.body))


def test_fast_functions_nest_and_contract():
    def function(b, x):
        return b.op("sub", b.op("exp", x), b.op("mul", b.op("exp", b.op("neg", x)), b.op("tanh", x)))

    values = np.linspace(0.5, 4, 32, dtype=np.float32)
    lowered, out = lowered_map(function, values, f32, math="fast")
    assert "approx_exp2" in {instr.op for instr in walk(lowered.body)}
    np.testing.assert_allclose(out, np.exp(values) - np.exp(-values) * np.tanh(values), rtol=2**-10)


def test_each_collective_gets_its_own_scratch_array():
    def arrays_for(count):
        b = Builder("k", 128)
        for _ in range(count):
            b.op("group_sum", b.cast(b.local_id(), f32))
        return set(passes.expand(b.finish(), lambda instr: instr.op != "group_sum").arrays)

    assert len(arrays_for(3)) == 3 * len(arrays_for(1)) > 0


@pytest.mark.parametrize(("divisor", "divides"), [(-8, False), (1, False), (3, True), (2.0**-140, True)])
def test_a_division_becomes_a_product_only_when_the_bits_agree(divisor, divides):
    values = np.array([1e-44, 3e-39, -0.0, 1 / 3, 3e38, -np.inf], np.float32)
    lowered, out = lowered_map(lambda b, x: b.op("div", x, b.const(divisor, f32)), values, f32)
    with np.errstate(all="ignore"):
        assert out.tobytes() == (values / np.float32(divisor)).tobytes()
    assert any(instr.op == "div" for instr in walk(lowered.body)) == divides
