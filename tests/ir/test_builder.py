"""What `lw.Builder` records, and the misuse that it refuses at once."""

import inspect

import numpy as np
import pytest

import lanewise as lw
from lanewise.ir import cooperates, walk


def test_blocks_hold_their_instructions_in_order():
    b = lw.Builder("shape", workgroup_size=(8, 4))
    with b.loop():
        with b.if_(b.const(True, lw.bool)):
            b.break_()
        with b.else_():
            b.continue_()
        b.lane_id()
    b.group_id()
    program = b.finish()
    assert [instr.op for instr in walk(program.body)] == "loop const if break continue lane_id group_id".split()
    assert [[instr.op for instr in arm] for arm in program.body[0].blocks[0][1].blocks] == [
        ["break"],
        ["continue"],
    ]
    assert (program.name, program.workgroup_size) == ("shape", (8, 4, 1))


def test_an_instruction_knows_its_line_and_regions():
    b = lw.Builder("sites")
    with b.region("outer"):
        with b.region("inner"):
            inner, line = b.global_id(), inspect.currentframe().f_lineno
        outer = b.global_id()
    assert (inner.site.file, inner.site.line, inner.site.regions) == (__file__, line, ("outer", "inner"))
    assert (outer.site.regions, b.global_id().site.regions) == (("outer",), ())


def test_a_scalar_declared_in_a_block_is_visible_after_it():
    b = lw.Builder("late")
    with b.if_(b.const(True, lw.bool)), b.if_(b.const(True, lw.bool)):
        n = b.scalar("n", lw.i32)
        b.op("neg", n)
    with b.else_():
        b.op("neg", n)
    assert lw.validate(b.finish()) == []


def test_the_math_mode_marks_float_operations_only():
    b = lw.Builder("modes", math="fast")
    x, i = b.const(1, lw.f32), b.global_id()
    assert [b.op("add", x, x).attr, b.op("add", i, i).attr, b.op("lt", x, x).attr] == ["fast", None, None]


def test_constants_keep_their_bits():
    b = lw.Builder("constants")
    assert [b.const(value, lw.f32).attr for value in (0.0, -0.0, np.float32(1))] == [0, 2**31, 0x3F800000]
    assert [b.const(-1, lw.i8).constant, b.const(2**64 - 1, lw.u64).constant] == [-1, 2**64 - 1]


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda b: b.local("own", lw.f32, 4), False),
        (lambda b: b.shared("tile", lw.f32, 4), True),
        (lambda b: b.barrier(), True),
        (lambda b: b.op("subgroup_sum", b.lane_id()), True),
    ],
)
def test_cooperates(build, expected):
    b = lw.Builder("cooperation")
    build(b)
    assert cooperates(b.finish()) is expected


def finish_in_a_block(b):
    with b.loop():
        b.finish()


@pytest.mark.parametrize(
    ("misuse", "text"),
    [
        (lambda b: lw.Builder("k", workgroup_size=0), "workgroup_size is 0"),
        (lambda b: lw.Builder("k", workgroup_size=(1, 1, 1, 1)), "one to three positive integers"),
        (lambda b: lw.Builder("k", math="quick"), "math is 'quick'"),
        (lambda b: b.buffer("x", lw.f32, access="rw"), "access is 'rw'"),
        (lambda b: b.buffer("x", "complex64"), "complex64 is not a type"),
        (lambda b: b.buffer(3, lw.f32), "name as a string"),
        (lambda b: b.shared("tile", lw.f32, 2.5), "shape is 2.5"),
        (lambda b: b.const(256, lw.u8), "256 does not fit u8"),
        (lambda b: b.const(1.5, lw.i32), "1.5 does not fit i32"),
        (lambda b: b.const(float("nan"), lw.i32), "nan does not fit i32"),
        (lambda b: b.const("1", lw.i32), "pass a Python number"),
        (lambda b: b.op("add", b.global_id(), 1), "b.const"),
        (lambda b: b.load(b.global_id(), b.global_id()), "pass an array"),
        (lambda b: b.atomic("sub", b.buffer("x", lw.i32), b.global_id()), "no atomic called 'sub'"),
        (lambda b: b.else_(), "follows no if_"),
        (finish_in_a_block, "inside a block"),
        (lambda b: (b.finish(), b.global_id()), "has finished"),
    ],
)
def test_misuse(misuse, text):
    with pytest.raises(lw.ArgumentError, match=text):
        misuse(lw.Builder("misuse"))


def test_a_block_without_with_is_refused():
    for make in (lambda b, i: b.if_(b.op("lt", i, i)), lambda b, i: b.for_(i, i), lambda b, i: b.loop()):
        b = lw.Builder("forgetful")
        make(b, b.global_id())
        with pytest.raises(lw.ArgumentError, match="never entered"):
            b.finish()


def test_an_axis_may_be_a_numpy_integer():
    b = lw.Builder("axes")
    out = b.buffer("out", lw.i64)
    b.store(out, b.global_id(np.int64(0)), b.cast(b.length(out, np.int64(0)), lw.i64))
    assert lw.validate(b.finish()) == []


@pytest.mark.parametrize(
    ("use", "fix"),
    [
        (lambda v: 1 if v else 0, "b.if_"),
        (lambda v: not v, "b.if_"),
        (range, "b.for_"),
        (lambda v: v + v, '"add"'),
        (lambda v: 2 * v, '"mul"'),
        (lambda v: v < 4, '"lt"'),
        (lambda v: v == 0, '"eq"'),
        (lambda v: v != 0.5, '"eq"'),
    ],
)
def test_python_cannot_compute_with_a_builders_value(use, fix):
    b = lw.Builder("k")
    values = [b.global_id(), b.scalar("n", lw.i32)]
    for value in values:
        with pytest.raises(lw.ArgumentError, match=fix):
            use(value)
    assert values.index(values[1]) == 1
    assert all(walk(b.finish().body))


def test_print(capsys):
    b = lw.Builder("k")
    b.print("id", b.global_id(), "of", 2, sep="_", end="!\n")
    lw.kernel(b.finish())(grid=2, backend="reference")
    assert capsys.readouterr().out == "id_0_of_2!\nid_1_of_2!\n"
