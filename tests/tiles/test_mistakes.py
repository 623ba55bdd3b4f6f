"""Each misuse of a tile is a compile error, with a fix."""

import re

import numpy as np
import pytest
from support.sources import define

import lanewise as lw
from lanewise.analysis.facts import Facts
from lanewise.backends.cuda.generate import generate
from lanewise.backends.cuda.target import Target
from lanewise.validate import check

X = np.zeros((64, 64), np.float16)


@lw.func
def square(x):
    return lw.tile_load(x, (0, 0), (32, 32))


@lw.func
def with_an_id(v):
    return v + lw.local_id()


@lw.func
def with_a_store(v, x):
    x[0, 0] = v
    return v


def ragged(x):
    lw.tile_load(x, (0, 0), (30, 32))


def three_axes(x):
    lw.tile_zeros((16, 16, 16), lw.f32)


def one_row(x):
    lw.tile_zeros((1, 32), lw.f32)


def huge(x):
    lw.tile_zeros((1024, 1024), lw.f32)


def run_time_shape(x):
    lw.tile_zeros(x.shape, lw.f32)


def short_corner(x):
    lw.tile_load(x, (0,), (32, 32))


def no_broadcast(x):
    square(x) + lw.tile_zeros((16, 32), lw.f32)


def inner_sizes(x):
    lw.tile_dot(square(x), lw.tile_load(x, (0, 0), (16, 32)))


def mixed_types(x):
    lw.tile_dot(square(x) * 2, square(x))


def mixed_integers(x):
    lw.u8(square(x)) @ lw.i16(square(x))


def narrow_sum(x):
    lw.tile_dot(square(x), square(x), square(x))


def vector_operand(x):
    lw.tile_dot(square(x), lw.tile_load(x, (0, 0), (32, 1)))


def array_operand(x):
    lw.tile_dot(x, square(x))


def third_axis(x):
    square(x).sum(axis=2)


def as_a_condition(x):
    if square(x) > 0:
        x[0, 0] = 1


def subscript(x):
    x[0, 0] = square(x)[0, 0]


def assigned(x):
    x[0, 0] = square(x)


def changing_shape(x):
    t = square(x)
    for _ in range(len(x)):
        t = lw.tile_load(x, (0, 0), (16, 32))
    lw.tile_store(x, (0, 0), t)


def growing_in_a_loop(x):
    total = lw.tile_zeros((32, 1), lw.f32)
    for _ in range(len(x)):
        for _ in range(len(x)):
            total += square(x).sum(axis=1)


def growing_in_a_branch(x):
    t = lw.tile_zeros((32, 1), lw.f32)
    if len(x):
        t = square(x).sum(axis=1)
    lw.tile_store(x, (0, 0), t)


def growing_in_place(x):
    t = lw.tile_zeros((32, 1), lw.f32)
    t += square(x).sum(axis=1)


def divergent(x):
    if lw.local_id() < 32:
        lw.tile_store(x, (0, 0), square(x))


def own_corner(x):
    lw.tile_store(x, (lw.global_id(), 0), square(x))


def own_factor(x):
    lw.tile_store(x, (0, 0), square(x) * lw.lane_id())


def own_choice(x):
    a, b = square(x), square(x).T
    lw.tile_store(x, (0, 0), a if lw.lane_id() else b)


def id_in_a_map(x):
    lw.tile_store(x, (0, 0), lw.tile_map(with_an_id, square(x)))


def store_in_a_map(x):
    lw.tile_map(with_a_store, square(x), x)


def from_a_local_array(x):
    square(lw.local(lw.f32, (32, 32)))


def deep(x):
    a = lw.tile_load(x, (0, 0), (64, 1024))
    lw.tile_store(x, (0, 0), a @ a.T)


@pytest.mark.parametrize(
    ("function", "code", "fix"),
    [
        (ragged, "tile-shapes", "(32, 32)"),
        (three_axes, "tile-shapes", "Leading indices"),
        (one_row, "tile-shapes", "(32,)"),
        (huge, "tile-shapes", "smaller"),
        (run_time_shape, "not-compile-time", "lw.comptime"),
        (short_corner, "bad-index", "one index an axis"),
        (no_broadcast, "tile-shapes", "one shape"),
        (inner_sizes, "tile-shapes", ".T"),
        (mixed_types, "wrong-kind", "lw.f16(t)"),
        (mixed_types, "wrong-kind", "lw.f32(t)"),
        (mixed_integers, "wrong-kind", "lw.i16(t)"),
        (narrow_sum, "wrong-kind", "lw.tile_zeros((32, 32), lw.f32)"),
        (vector_operand, "wrong-kind", "overhangs"),
        (array_operand, "wrong-kind", "lw.tile_load"),
        (third_axis, "bad-call", "-1 for the last"),
        (as_a_condition, "wrong-kind", "lw.select"),
        (subscript, "bad-index", "lw.tile_index"),
        (assigned, "wrong-kind", "lw.tile_store"),
        (changing_shape, "conflicting-values", "tiles of one shape"),
        (growing_in_a_loop, "conflicting-values", "keepdims=True"),
        (growing_in_a_branch, "conflicting-values", "keepdims=True"),
        (growing_in_place, "tile-shapes", "keepdims=True"),
        (divergent, "divergent-collective", "out of the branch"),
        (own_corner, "varying-operand", "lw.group_id"),
        (own_factor, "varying-operand", "lw.group_id"),
        (own_choice, "varying-operand", "lw.group_id"),
        (id_in_a_map, "tile-map", "lw.tile_index"),
        (store_in_a_map, "tile-map", "lw.tile_store"),
        (from_a_local_array, "tile-operand", "shared"),
        (deep, "too-much-memory", "shorter inner axis"),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_it_is_refused_with_a_fix(function, code, fix):
    with pytest.raises(lw.CompileError) as raised:
        lw.kernel(function)(X, groups=1, backend="reference")
    found = raised.value.diagnostics[0]
    assert (found.code, found.file) == (code, __file__) and fix in found.fix


@pytest.mark.parametrize(
    ("statement", "advice"),
    [
        ("lw.dot(t, t)", "a @ b"),
        ("sum(t)", "t.sum()"),
        ("max(t)", "t.max("),
        ("len(t)", "t.shape"),
        ("x[0:32, 0:32] * 2", "lw.tile_load"),
        ("t + x[0:32, 0:32]", "lw.tile_load"),
        ("x @ x", "lw.tile_load"),
        ("ops.matmul(t, t)", "`a @ b` on tiles"),
        ("lw.tile_load(x, (i, 0), (32, 32))", "x[rows[:, None], columns]"),
        ("(t > 0) and (t < 1)", "`&`"),
        ("0 < t < 1", "`&`"),
        ("lw.tile_load(x, (0, 0), (32, 32), mask=t > 0)", "need no mask"),
        ("if lw.local_id(): t + 1", "this operation on tiles"),
        ("t[0, 0] = 1", "lw.select"),
        ("x[i, i] = t", "lw.tile_store"),
        ("x[0, 0] += t", "slice of its own"),
        ("x[i, i] += t", "slice of its own"),
        ("lw.atomic_add(x, (i, i), t)", "slice of its own"),
        ("print(f'{t}')", "after the launch"),
    ],
)
def test_a_habit_from_elsewhere_is_pointed_to_its_spelling_here(statement, advice):
    lines = ["from lanewise import ops", "@lw.kernel", "def k(x):"]
    lines += ["    t, i = lw.tile_load(x, (0, 0), (32, 32)), lw.tile_index((32,), 0)", f"    {statement}"]
    with pytest.raises(lw.CompileError, match=re.escape(advice)):
        define("\n".join(lines))["k"](X, groups=1, backend="reference")


def test_the_debugger_says_that_tiles_are_read_and_written():
    @lw.kernel(workgroup_size=32)
    def racing(x):
        lw.tile_store(x, (0, 0), square(x) + lw.group_id())

    with pytest.raises(lw.SanitizerError, match="writes `x") as raised:
        racing(X.copy(), groups=2, backend="debug")
    assert "atomically" not in str(raised.value)


def test_a_workgroup_needs_whole_subgroups():
    @lw.kernel(workgroup_size=50)
    def copy(x):
        lw.tile_store(x, (0, 0), square(x))

    with pytest.raises(lw.CompileError, match="such as 64"):
        copy(X, groups=1)


def test_operands_that_a_smaller_gpu_cannot_hold_are_refused_for_it_alone():
    @lw.kernel
    def wide(a, b, out):
        lw.tile_store(out, (0, 0), lw.tile_load(a, (0, 0), (128, 256)) @ lw.tile_load(b, (0, 0), (256, 256)))

    program = wide.program(X, X, X)
    assert generate(check(program), Facts.typical(program), Target.of(80)).shared_bytes <= 163 << 10
    with pytest.raises(lw.CompileError, match="shorter inner axis"):
        generate(check(program), Facts.typical(program), Target.of(86))
