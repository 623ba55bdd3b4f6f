"""Barriers, and subgroup and workgroup operations, on every backend."""

import functools
import itertools
import math

import numpy as np
import pytest
from support import scalars

import lanewise as lw

NUMBERS = [lw.i32, lw.u32, lw.i64, lw.u64, lw.f32, lw.f64]


def run_collectives(backend, names, dtype, values, size):
    """One row of results for each name. The workgroup may have several axes; values follow axis 0 fastest."""
    b = lw.Builder("collectives", workgroup_size=size)
    x, out = b.buffer("x", dtype, "read"), b.buffer("out", dtype, "write", ndim=2)
    i = b.group_id()
    for axis in reversed(range(len(size))):
        i = b.op("add", b.op("mul", i, b.const(size[axis], lw.index)), b.local_id(axis))
    for row, name in enumerate(names):
        b.store(out, (b.const(row, lw.index), i), b.op(name, b.load(x, i)))
    result = np.zeros((len(names), len(values)), dtype.numpy)
    groups = len(values) // math.prod(size)
    lw.kernel(b.finish())(scalars.array(values, dtype), result, groups=groups, backend=backend)
    return result


def chunks(values, size):
    return [values[start : start + size] for start in range(0, len(values), size)]


def butterfly(combine, x):
    for distance in (16, 8, 4, 2, 1):
        x = [combine(x[lane], x[lane ^ distance]) for lane in range(32)]
    return x


def scan(combine, x):
    for distance in (1, 2, 4, 8, 16):
        x = [combine(x[lane - distance], x[lane]) if lane >= distance else x[lane] for lane in range(32)]
    return x


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_subgroup_arithmetic_in_the_specified_order(backend, dtype):
    values = scalars.random_values(dtype, 192)
    if dtype.is_float:
        values = [scalars.nearest(x, dtype) for x in np.random.default_rng(0).standard_normal(192).tolist()]
        values[32:96] = [-0.0] * 32 + [0.0, -0.0] * 16
        values[100], values[130] = math.nan, math.inf
    cases = {"sum": (butterfly, "add"), "min": (butterfly, "minimum"), "max": (butterfly, "maximum")}
    cases["scan"] = (scan, "add")
    results = run_collectives(backend, [f"subgroup_{name}" for name in cases], dtype, values, (8, 4, 3))
    for (name, (pattern, row)), result in zip(cases.items(), results, strict=True):
        combine = functools.partial(scalars.apply, row, dtype)
        scalars.assert_same(result, [y for x in chunks(values, 32) for y in pattern(combine, x)], name)


def test_votes(backend):
    b = lw.Builder("votes", workgroup_size=64)
    x, out, i = b.buffer("x", lw.bool, "read"), b.buffer("out", lw.u32, "write", ndim=2), b.global_id()
    for row, name in enumerate(["any", "all", "ballot"]):
        b.store(out, (b.const(row, lw.index), i), b.cast(b.op(f"subgroup_{name}", b.load(x, i)), lw.u32))
    masks = [0, 2**32 - 1, 1, 2**31, 2**31 - 1, 0x12345678]
    flags = np.array([mask >> lane & 1 for mask in masks for lane in range(32)], bool)
    result = np.full((3, 192), 9, np.uint32)
    lw.kernel(b.finish())(flags, result, groups=3, backend=backend)
    assert result.T.tolist() == [[mask != 0, mask == 2**32 - 1, mask] for mask in masks for _ in range(32)]


def test_shuffles(backend):
    types = [lw.bool, *NUMBERS]
    b = lw.Builder("shuffles", workgroup_size=64)
    i = b.global_id()
    lanes = [b.cast(b.load(b.buffer("lanes", lw.i64, "read"), i), lw.index), b.const(37, lw.index)]
    for dtype in types:
        x = b.buffer(f"x_{dtype}", dtype, ndim=2)
        for row, lane in enumerate(lanes):
            place = (b.const(row, lw.index), i)
            b.store(x, place, b.op("subgroup_shuffle", b.load(x, place), lane))
    sources = np.random.default_rng(0).integers(-100, 100, 128)
    columns = [scalars.random_values(dtype, 128) for dtype in types]
    arrays = [scalars.array([column] * 2, dtype) for column, dtype in zip(columns, types, strict=True)]
    lw.kernel(b.finish())(sources, *arrays, groups=2, backend=backend)
    for dtype, column, result in zip(types, columns, arrays, strict=True):
        for row, chosen in zip(result, (sources, [5] * 128), strict=True):
            scalars.assert_same(row, [column[i // 32 * 32 + chosen[i] % 32] for i in range(128)], str(dtype))


@pytest.mark.parametrize(
    ("dtype", "size"),
    [
        (lw.i32, (1,)),
        (lw.u64, (7, 3)),
        (lw.f32, (32,)),
        (lw.f64, (100,)),
        (lw.i64, (16, 6)),
        (lw.u32, (1024,)),
    ],
    ids=str,
)
@pytest.mark.sample(host=2)
def test_workgroup_collectives(backend, dtype, size):
    count = math.prod(size)
    values = scalars.random_values(dtype, 3 * count)
    if dtype.is_float:  # Whole numbers, whose sums are exact in any order.
        values = [float(x) for x in scalars.random_values(lw.i16, 3 * count)]
    names = ["group_sum", "group_min", "group_max", "group_broadcast", "group_scan"]
    expected = {name: [] for name in names}
    for group in chunks(values, count):
        sums = list(itertools.accumulate(group, functools.partial(scalars.apply, "add", dtype)))
        for name, value in zip(names, [sums[-1], min(group), max(group), group[0]], strict=False):
            expected[name] += [value] * count
        expected["group_scan"] += sums
    for name, result in zip(names, run_collectives(backend, names, dtype, values, size), strict=True):
        scalars.assert_same(result, expected[name], name)


@pytest.mark.parametrize("dtype", [lw.bool, lw.bf16], ids=str)
def test_broadcast_of_a_narrow_type(backend, dtype):
    values = scalars.random_values(dtype, 6 * 32)
    (result,) = run_collectives(backend, ["group_broadcast"], dtype, values, (32,))
    scalars.assert_same(result, [values[i // 32 * 32] for i in range(6 * 32)], "group_broadcast")


def test_strided_partials_in_shared_memory(backend):
    b = lw.Builder("first_partial", workgroup_size=4)
    values, out = b.buffer("values", lw.u32, "read"), b.buffer("out", lw.u32, "write")
    scratch, local, zero = b.shared("scratch", lw.u32, 4), b.local_id(), b.const(0, lw.index)
    acc = b.var(b.const(0, lw.u32), "acc")
    with b.for_(local, b.length(values), b.const(4, lw.index)) as k:
        b.set(acc, b.op("add", b.get(acc), b.load(values, k)))
    b.store(scratch, local, b.get(acc))
    b.barrier()
    with b.if_(b.op("eq", local, zero)):
        b.store(out, zero, b.load(scratch, zero))
    kernel, result = lw.kernel(b.finish()), np.zeros(1, np.uint32)
    for data, expected in (([7, 11, 13, 17], 7), ([7, 11, 13, 17, 100, 1], 107)):
        kernel(np.array(data, np.uint32), result, groups=1, backend=backend)
        assert result[0] == expected


def test_barriers_under_control_that_differs_between_workgroups(backend):
    """Workgroup g rotates its values once a trip. It skips trip 1, stops at trip g, and sums if g is odd."""
    b = lw.Builder("rotate", workgroup_size=96)
    x, tile = b.buffer("x", lw.i32), b.shared("tile", lw.i32, 96, zeroed=False)
    i, local, group = b.global_id(), b.local_id(), b.group_id()
    zero, one = b.const(0, lw.index), b.const(1, lw.index)
    value = b.var(b.load(x, i))
    with b.for_(zero, b.const(5, lw.index)) as trip:
        with b.if_(b.op("eq", trip, group)):
            b.break_()
        with b.if_(b.op("eq", trip, one)):
            b.continue_()
        b.store(tile, local, b.get(value))
        b.barrier()
        b.set(value, b.load(tile, b.op("mod", b.op("add", local, one), b.length(tile))))
        b.barrier()
    with b.if_(b.op("eq", b.op("bit_and", group, one), one)):
        b.set(value, b.op("subgroup_sum", b.get(value)))
    with b.else_():
        b.barrier()
    b.store(x, i, b.get(value))
    data = np.random.default_rng(0).integers(0, 1000, (7, 96), np.int32)
    expected = [np.roll(row, -turns) for row, turns in zip(data, [0, 1, 1, 2, 3, 4, 4], strict=True)]
    expected[1::2] = [row.reshape(3, 32).sum(axis=1).repeat(32) for row in expected[1::2]]
    lw.kernel(b.finish())(data.reshape(-1), groups=7, backend=backend)
    np.testing.assert_array_equal(data, expected)
