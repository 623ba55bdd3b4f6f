"""Loads, stores and atomics in global, shared and local arrays, on every backend."""

import itertools
import operator

import numpy as np
import pytest
from support import scalars
from support.differences import WEAK_TYPES, differs

import lanewise as lw

STRAY = [-1, -2, 2**31, 2**32, 2**32 + 1, 2**62, 2**63 - 1, -(2**32), -(2**63)]


def load_index(b, buffer, *place):
    return b.cast(b.load(buffer, place), lw.index)


def load_or_zero(b, buffer, place, flat=False):
    return b.load(buffer, place, fill=b.const(0, buffer.dtype), flat=flat)


def test_plus_one_under_a_guard(backend):
    b = lw.Builder("plus_one", workgroup_size=64)
    x, out = b.buffer("x", lw.u32, access="read"), b.buffer("out", lw.u32, access="write")
    i = b.global_id()
    with b.region("example.plus_one"), b.if_(b.op("lt", i, b.length(x))):
        b.store(out, i, b.op("add", b.load(x, i), b.const(1, lw.u32)))
    result = np.zeros(6, np.uint32)
    lw.kernel(b.finish())(np.array([1, 2, 3, 4], np.uint32), result, groups=1, backend=backend)
    assert result.tolist() == [2, 3, 4, 5, 0, 0]


VIEWS = {
    "dense": lambda a: a.reshape(-1)[:35].reshape(5, 7),
    "transposed": lambda a: a[:7, :5].T,
    "reversed": lambda a: a[4::-1, 6::-1],
    "stepped": lambda a: a[1:11:2, 15:1:-2],
    "offset": lambda a: a[3:8, 1:8],
}


@pytest.mark.parametrize("flat", [False, True])
def test_any_strides(backend, flat):
    b = lw.Builder("copy", workgroup_size=(8, 4))
    x, out = b.buffer("x", lw.i16, "read", ndim=2), b.buffer("out", lw.i16, "write", ndim=2)
    place = b.global_id() if flat else (b.global_id(1), b.global_id(0))
    b.store(out, place, load_or_zero(b, x, place, flat), flat=flat, skip_outside=True)
    kernel, source = lw.kernel(b.finish()), np.arange(256, dtype=np.int16).reshape(16, 16)
    inputs = [view(source) for view in VIEWS.values()]
    inputs += [np.broadcast_to(source[0, :7], (5, 7)), np.broadcast_to(source[:5, :1], (5, 7))]
    for x, view in zip(inputs, itertools.cycle(reversed(VIEWS.values())), strict=False):
        result, expected = np.full((2, 16, 16), -1, np.int16)
        kernel(x, view(result), grid=50 if flat else (9, 6), backend=backend)
        view(expected)[...] = x
        np.testing.assert_array_equal(result, expected)


def test_extents_and_arrays_of_no_axes_or_no_elements(backend):
    b = lw.Builder("shapes")
    x, single = b.buffer("x", lw.i64, "read", ndim=3), b.buffer("single", lw.i64, ndim=0)
    out, zero = b.buffer("out", lw.i64, "write"), b.const(0, lw.index)
    shared = b.local("scratch", lw.u8, (3, 9))
    values = [b.cast(b.length(x, axis), lw.i64) for axis in range(3)] + [b.cast(b.length(shared, 1), lw.i64)]
    values += [load_or_zero(b, x, (zero,) * 3), load_or_zero(b, x, zero, flat=True), b.load(single, ())]
    values += [load_or_zero(b, single, b.const(k, lw.index), flat=True) for k in range(2)]
    for place, value in enumerate(values):
        b.store(out, b.const(place, lw.index), value)
    b.store(single, (), b.const(6, lw.i64))
    kernel = lw.kernel(b.finish())
    for shape, first in (((2, 3, 4), 8), ((2, 0, 4), 0)):
        result, scalar = np.full(9, -1), np.array(5)
        kernel(np.full(shape, 8), scalar, result, grid=1, backend=backend)
        assert (result.tolist(), scalar) == ([*shape, 9, first, first, 5, 5, 0], 6)


@pytest.mark.parametrize("space", ["global", "shared", "local"])
def test_an_index_out_of_range_on_any_axis(backend, space):
    places = list(itertools.product([*range(5), *STRAY], [*range(6), *STRAY]))
    b = lw.Builder("stray", workgroup_size=len(places))
    where, out = b.buffer("where", lw.i64, "read", ndim=2), b.buffer("out", lw.i32, "write", ndim=2)
    argument = b.buffer("x", lw.i32, ndim=2)
    x = argument if space == "global" else getattr(b, space)("scratch", lw.i32, (3, 4))
    i, k = b.global_id(), [b.const(k, lw.index) for k in range(5)]
    place = (load_index(b, where, i, k[0]), load_index(b, where, i, k[1]))
    b.store(x, place, b.cast(b.op("add", i, k[1]), lw.i32), skip_outside=True)
    b.barrier()
    results = [load_or_zero(b, x, place), b.load(x, place, fill=b.cast(b.op("neg", i), lw.i32))]
    total = b.var(b.const(0, lw.i32))
    with b.for_(b.const(-3, lw.index), b.const(20, lw.index)) as flat:
        b.set(total, b.op("add", b.get(total), load_or_zero(b, x, flat, flat=True)))
    results.append(b.get(total))
    b.barrier()
    more = b.const(1000, lw.i32)
    results.append(results[0] if space == "local" else b.atomic("add", x, place, more, skip_outside=True))
    for row, value in enumerate(results):
        b.store(out, (k[row], i), value)

    frame, result = np.full((9, 10), -5, np.int32), np.ones((4, len(places)), np.int32)
    expected_frame = frame.copy()
    lw.kernel(b.finish())(np.array(places), result, frame[3:6, 3:7], groups=1, backend=backend)
    loaded = np.array([n + 1 if 0 <= r < 3 and 0 <= c < 4 else 0 for n, (r, c) in enumerate(places)])
    filled = np.where(loaded, loaded, -np.arange(len(places)))
    totals = loaded if space == "local" else np.full_like(loaded, loaded.sum())
    np.testing.assert_array_equal(result, [loaded, filled, totals, loaded])
    if space == "global":
        expected_frame[3:6, 3:7] = loaded[loaded > 0].reshape(3, 4) + 1000
    np.testing.assert_array_equal(frame, expected_frame)


def test_neighbouring_lanes_straddle_both_ends(backend):
    b = lw.Builder("shifted", workgroup_size=64)
    x, out = b.buffer("x", lw.f32, "read"), b.buffer("out", lw.f32, "write")
    i = b.global_id()
    loaded = b.load(x, b.op("add", i, b.scalar("read_shift", lw.index)), fill=b.const(0.5, lw.f32))
    b.store(out, b.op("add", i, b.scalar("write_shift", lw.index)), loaded, skip_outside=True)
    kernel, source = lw.kernel(b.finish()), np.arange(200, dtype=np.float32)
    far = 2**31 - 1 if differs(backend, WEAK_TYPES) else 2**32
    for read_shift, write_shift in itertools.product([0, -3, 37, far], [0, -35, 5, -far]):
        result, expected = np.full((2, 200), -1, np.float32)
        kernel(source[16:115], result[16:117], read_shift, write_shift, grid=140, backend=backend)
        for i in range(140):
            if 0 <= i + write_shift < 101:
                expected[16 + i + write_shift] = 16 + i + read_shift if 0 <= i + read_shift < 99 else 0.5
        np.testing.assert_array_equal(result, expected)


def test_overlapping_arguments_keep_one_invocations_order(backend):
    b = lw.Builder("aliased")
    x, y, out = b.buffer("x", lw.i32), b.buffer("y", lw.i32), b.buffer("out", lw.i32, "write")
    view, i = b.buffer("view", lw.i32, "read"), b.global_id()
    before = b.load(view, i)
    b.store(x, i, b.const(10, lw.i32))
    b.store(y, i, b.op("add", b.load(y, i), before))
    b.store(out, i, b.op("add", b.load(x, i), b.load(view, i)))
    data, result = np.arange(100, dtype=np.int32), np.zeros(100, np.int32)
    lw.kernel(b.finish())(data, data, result, data, grid=100, backend=backend)
    assert (data.tolist(), result.tolist()) == (list(range(10, 110)), list(range(20, 220, 2)))


def test_shared_memory_is_per_workgroup_and_starts_as_zeros(backend):
    types = [lw.bool, lw.i8, lw.f64, lw.f16, lw.u32, lw.bf16]
    b = lw.Builder("mirror", workgroup_size=40)
    i, local = b.global_id(), b.local_id()
    tiles = [(b.buffer(f"x_{dtype}", dtype), b.shared(f"tile_{dtype}", dtype, 41)) for dtype in types]
    for x, tile in tiles:
        b.store(tile, local, b.load(x, i))
    b.barrier()
    for x, tile in tiles:
        b.store(x, i, b.load(tile, b.op("sub", b.const(40, lw.index), local)))
    b.barrier()
    with b.if_(b.op("eq", local, b.const(0, lw.index))):  # The next workgroup must not see this.
        for _, tile in tiles:
            b.store(tile, b.const(40, lw.index), b.const(1, tile.dtype))
    arrays = [np.random.default_rng(0).integers(0, 9, (900, 40)).astype(dtype.numpy) for dtype in types]
    expected = [np.hstack([np.zeros_like(x[:, :1]), x[:, :0:-1]]) for x in arrays]
    lw.kernel(b.finish())(*(x.reshape(-1) for x in arrays), groups=900, backend=backend)
    assert [x.tobytes() for x in arrays] == [x.tobytes() for x in expected]


def test_local_memory_is_per_invocation_and_starts_as_zeros(backend):
    b = lw.Builder("histograms", workgroup_size=64)
    x, out = b.buffer("x", lw.i64, "read", ndim=2), b.buffer("out", lw.i32, "write", ndim=2)
    counts, i, zero = b.local("counts", lw.i32, 6), b.global_id(), b.const(0, lw.index)
    with b.for_(zero, b.length(x, 1)) as k:
        digit = load_index(b, x, i, k)
        b.store(counts, digit, b.op("add", load_or_zero(b, counts, digit), b.const(1, lw.i32)), skip_outside=True)
    with b.for_(zero, b.length(counts)) as k:
        b.store(out, (i, k), b.load(counts, k))
    digits, result = np.random.default_rng(0).integers(-1, 8, (333, 11)), np.ones((333, 6), np.int32)
    lw.kernel(b.finish())(digits, result, grid=333, backend=backend)
    np.testing.assert_array_equal(result, (digits[:, :, None] == np.arange(6)).sum(axis=1))


UPDATES = {
    "add": operator.add,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "exchange": lambda old, value: value,
    "cas": lambda old, value: value if old == 3 else old,
}


def assert_some_order_explains(first, olds, news, last):
    """Whether the steps from old to new values chain up, each used once: an Euler path from first to last."""
    assert sorted([first, *news]) == sorted([*olds, last])
    reached, steps = {first}, set(zip(olds, news, strict=True))
    while fresh := {new for old, new in steps if old in reached} - reached:
        reached |= fresh
    assert reached >= set(olds)


@pytest.mark.parametrize("space", ["global", "shared"])
@pytest.mark.parametrize("dtype", [lw.i32, lw.u32, lw.i64, lw.u64, lw.f32, lw.f64], ids=str)
def test_atomics_act_one_at_a_time(backend, dtype, space):
    names, count, cells = ["add"] if dtype.is_float else list(UPDATES), 200, 24
    b = lw.Builder("atomics", workgroup_size=count if space == "shared" else 64)
    where, values = b.buffer("where", lw.i64, "read"), b.buffer("values", dtype, "read")
    table, olds = b.buffer("table", dtype, ndim=2), b.buffer("olds", dtype, "write", ndim=2)
    target = b.shared("cells", dtype, (len(names), cells), zeroed=False) if space == "shared" else table
    i = b.global_id()
    if space == "shared":
        b.store(target, i, load_or_zero(b, table, i, flat=True), flat=True, skip_outside=True)
        b.barrier()
    for row, name in enumerate(names):
        operands = [b.const(3, dtype)] * (name == "cas") + [b.load(values, i)]
        old = b.atomic(name, target, (b.const(row, lw.index), load_index(b, where, i)), *operands)
        b.store(olds, (b.const(row, lw.index), i), old)
    if space == "shared":
        b.barrier()
        b.store(table, i, load_or_zero(b, target, i, flat=True), flat=True, skip_outside=True)

    generator = np.random.default_rng(0)
    places = generator.integers(0, cells - 1, count) * (generator.random(count) < 0.7)  # Cell 0 is crowded.
    if dtype.is_float:
        operands = generator.standard_normal(count).astype(dtype.numpy)
    else:
        operands = scalars.array(scalars.random_values(dtype, count), dtype)
    finals, found = np.full((len(names), cells), 3, dtype.numpy), np.zeros((len(names), count), dtype.numpy)
    lw.kernel(b.finish())(places, operands, finals, found, grid=count, backend=backend)
    for (row, name), cell in itertools.product(enumerate(names), range(cells)):
        before = found[row, places == cell].tolist()
        after = [
            scalars.add(dtype, old, value) if dtype.is_float else scalars.wrap(UPDATES[name](old, value), dtype)
            for old, value in zip(before, operands[places == cell].tolist(), strict=True)
        ]
        assert_some_order_explains(3, before, after, finals[row, cell].item())


def test_an_atomic_with_uniform_operands_runs_once_for_each_active_invocation(backend):
    b = lw.Builder("tickets")
    counter, out = b.buffer("counter", lw.u32), b.buffer("out", lw.i64, "write")
    i, zero = b.global_id(), b.const(0, lw.index)
    with b.if_(b.op("eq", b.op("mod", i, b.const(3, lw.index)), zero)):
        ticket = b.atomic("add", counter, zero, b.const(1, lw.u32))
        b.store(out, b.cast(ticket, lw.index), b.cast(i, lw.i64))
    count, result = np.zeros(1, np.uint32), np.full(33_334, -1)
    lw.kernel(b.finish())(count, result, grid=100_001, backend=backend)
    assert count[0] == 33_334
    np.testing.assert_array_equal(np.sort(result), np.arange(0, 100_001, 3))
