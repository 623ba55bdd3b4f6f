"""Positions, branches, loops and variables, on every backend, against the same logic in plain Python."""

import itertools
import random

import numpy as np
import pytest
from support.differences import skipping_past_adapter_limits

import lanewise as lw


def padded(sizes):
    return (*sizes, 1, 1)[:3]


@pytest.mark.parametrize(
    ("size", "grids"),
    [((64,), [(1,), (64,), (199,), (70_001,), (3, 5)]), ((5, 3, 2), [(10, 6, 4), (11, 7, 3), (2, 1, 5)])],
)
@pytest.mark.sample(host=2)
def test_positions(backend, size, grids):
    b = lw.Builder("positions", workgroup_size=size)
    out = b.buffer("out", lw.i64, access="write", ndim=4)
    x, y, z = map(b.global_id, range(3))
    kinds = (b.global_id, b.local_id, b.group_id, b.group_count)
    for row, value in enumerate([*(kind(axis) for kind in kinds for axis in range(3)), b.lane_id()]):
        b.store(out, (b.const(row, lw.index), z, y, x), b.cast(value, lw.i64))
    kernel, size = lw.kernel(b.finish()), padded(size)
    for grid in grids:
        width, height, depth = padded(grid)
        result = np.full((13, depth + 1, height + 1, width + 1), -1)
        expected = result.copy()
        kernel(result, grid=grid, backend=backend)
        ids = np.indices((depth, height, width))[::-1]
        sizes = np.reshape(size, (3, 1, 1, 1))
        local = ids % sizes
        counts = np.broadcast_to(-(-np.reshape(padded(grid), sizes.shape) // sizes), ids.shape)
        lane = (local[0] + size[0] * (local[1] + size[1] * local[2])) % 32
        expected[:, :-1, :-1, :-1] = [*ids, *local, *(ids // sizes), *counts, lane]
        np.testing.assert_array_equal(result, expected)


def test_collatz_steps(backend):
    b = lw.Builder("collatz", workgroup_size=64)
    out = b.buffer("out", lw.i64, access="write")
    zero, one, two, three = (b.const(k, lw.i64) for k in range(4))
    n, steps = b.var(b.cast(b.global_id(), lw.i64), "n"), b.var(zero, "steps")
    with b.loop():
        with b.if_(b.op("le", b.get(n), one)):
            b.break_()
        with b.if_(b.op("eq", b.op("mod", b.get(n), two), zero)):
            b.set(n, b.op("floor_div", b.get(n), two))
        with b.else_():
            b.set(n, b.op("add", b.op("mul", b.get(n), three), one))
        b.set(steps, b.op("add", b.get(steps), one))
    b.store(out, b.global_id(), b.get(steps))

    def collatz(n):
        return 0 if n <= 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)

    result = np.zeros(1001, np.int64)
    lw.kernel(b.finish())(result, grid=1001, backend=backend)
    assert result.tolist() == list(map(collatz, range(1001)))


@pytest.mark.parametrize("dtype", [lw.i32, lw.u32, lw.i64, lw.u64], ids=str)
def test_for_is_pythons_range_and_never_wraps(backend, dtype):
    low, high = dtype.min, dtype.max
    points = [low, low + 3, 0, 1, 10, high // 2, high - 3, high]
    steps = [0, 1, 3, high // 3, high] + ([-1, -3, low // 3, low] if low else [])
    cases = [
        (start, stop, step)
        for start, stop, step in itertools.product(points, points, steps)
        if not step or not range(start, stop, step)[20:]
    ]
    b = lw.Builder("ranges", workgroup_size=32)
    bounds, out = b.buffer("bounds", dtype, "read", ndim=2), b.buffer("out", dtype, "write", ndim=2)
    i, columns = b.global_id(), [b.const(k, lw.index) for k in range(3)]
    trips, last = b.var(b.const(0, dtype)), b.var(b.const(77, dtype))
    with b.for_(*(b.load(bounds, (i, column)) for column in columns)) as k:
        b.set(trips, b.op("add", b.get(trips), b.const(1, dtype)))
        b.set(last, k)
    b.store(out, (i, columns[0]), b.get(trips))
    b.store(out, (i, columns[1]), b.get(last))
    # Constant and uniform bounds take other paths through a compiler.
    total = b.var(b.const(0, dtype))
    for stop in (b.const(high, dtype), b.scalar("high", dtype)):
        with b.for_(b.const(high - 7, dtype), stop, b.const(3, dtype)) as k:
            b.set(total, b.op("add", b.get(total), b.op("sub", stop, k)))
    b.store(out, (i, columns[2]), b.get(total))

    result = np.zeros((len(cases), 3), dtype.numpy)
    lw.kernel(b.finish())(np.array(cases, dtype.numpy), result, high, grid=len(cases), backend=backend)
    ranges = [range(*case) if case[2] else () for case in cases]
    assert result.tolist() == [[len(r), r[-1] if r else 77, 2 * (7 + 4 + 1)] for r in ranges]


def test_a_variable_read_earlier_keeps_its_value(backend):
    b = lw.Builder("fibonacci")
    out = b.buffer("out", lw.u64, access="write")
    i = b.global_id()
    first, second = b.var(b.const(0, lw.u64)), b.var(b.const(1, lw.u64))
    with b.for_(b.const(0, lw.index), i):
        old_first, old_second = b.get(first), b.get(second)
        b.set(first, old_second)
        fresh = b.var(old_first)  # Set anew on each trip.
        b.set(fresh, b.op("add", b.get(fresh), old_second))
        b.set(second, b.get(fresh))
    b.store(out, i, b.get(first))
    result, expected = np.zeros(90, np.uint64), [0, 1]
    lw.kernel(b.finish())(result, grid=90, backend=backend)
    while len(expected) < 90:
        expected.append(expected[-1] + expected[-2])
    assert result.tolist() == expected


def random_statements(generator, depth=0, in_loop=False):
    """A tree of (kind, variable, number, first block, second block) over two variables that differ between
    invocations and one that starts out the same in all."""
    statements = []
    for _ in range(generator.randint(1, 3) if depth else 5):
        kind = generator.choice(["mix", "store"] + ["if", "if", "for", "loop"] * (depth < 4))
        inner = {"if": (in_loop, in_loop), "for": (True,), "loop": (True,)}.get(kind, ())
        blocks = [random_statements(generator, depth + 1, looping) for looping in inner]
        statements.append((kind, generator.randrange(3), generator.randrange(1, 99), blocks))
    if in_loop and generator.random() < 0.35:
        statements.insert(generator.randint(1, len(statements)), (generator.choice(["break", "continue"]), 0, 0, []))
    return statements


def run_in_python(statements, state):
    """Returns the jump that ended the block, if any."""
    for kind, which, number, blocks in statements:
        value = state[which]
        if kind in ("break", "continue"):
            return kind
        if kind == "mix":
            state[which] = (value * 31 + number + state[2]) % 2**32
        elif kind == "store":
            state[3] = (state[3] * 3 + value) % 2**32
        elif kind == "if":
            if jump := run_in_python(blocks[bool(value >> number % 4 & 1)], state):
                return jump
        else:
            for k in range(value & 3):
                state[number % 3] = (state[number % 3] + k + 1) % 2**32
                if run_in_python(blocks[0], state) == "break":
                    break
    return None


def build(b, statements, state, out):
    def op(name, *operands):
        return b.op(name, *(b.const(x, lw.u32) if isinstance(x, int) else x for x in operands))

    def trip(k, number, block):
        b.set(state[number % 3], op("add", b.get(state[number % 3]), op("add", k, 1)))
        build(b, block, state, out)

    for kind, which, number, blocks in statements:
        value = b.get(state[which])
        if kind in ("break", "continue"):
            getattr(b, kind + "_")()
        elif kind == "mix":
            b.set(state[which], op("add", op("add", op("mul", value, 31), number), b.get(state[2])))
        elif kind == "store":
            place = (b.const(3, lw.index), b.global_id())
            b.store(out, place, op("add", op("mul", b.load(out, place), 3), value))
        elif kind == "if":
            with b.if_(op("eq", op("bit_and", value, 1 << number % 4), 0)):
                build(b, blocks[0], state, out)
            with b.else_():
                build(b, blocks[1], state, out)
        elif kind == "for":
            with b.for_(b.const(0, lw.u32), op("bit_and", value, 3)) as k:
                trip(k, number, blocks[0])
        else:
            counter = b.var(b.const(0, lw.u32))
            with b.loop():
                k = b.get(counter)
                with b.if_(op("ge", k, op("bit_and", value, 3))):
                    b.break_()
                b.set(counter, op("add", k, 1))
                trip(k, number, blocks[0])


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.sample(host=1)
def test_nested_divergent_control_flow(backend, seed):
    statements = random_statements(random.Random(seed))
    b = lw.Builder("nested", workgroup_size=48)
    out, i = b.buffer("out", lw.u32, ndim=2), b.global_id()
    state = [b.var(b.load(out, (b.const(k, lw.index), i))) for k in range(2)] + [b.var(b.scalar("s", lw.u32))]
    build(b, statements, state, out)
    for k, variable in enumerate(state):
        b.store(out, (b.const(k, lw.index), i), b.get(variable))

    result = np.random.default_rng(seed).integers(0, 2**32, (4, 131), np.uint32)
    result[2] = 7 + seed
    expected = result.T.tolist()
    lw.kernel(b.finish())(result, 7 + seed, grid=131, backend=backend)
    for lane in expected:
        run_in_python(statements, lane)
    assert result.T.tolist() == expected


@pytest.mark.sample(host=0)
def test_blocks_nested_to_the_limit(backend):
    b = lw.Builder("deep")
    out, i = b.buffer("out", lw.i32), b.global_id()

    def nest(depth):
        b.store(out, i, b.const(depth, lw.i32))
        if depth < 100:
            with b.if_(b.op("gt", i, b.const(depth, lw.index))):
                nest(depth + 1)

    nest(0)
    result = np.full(120, -1, np.int32)
    with skipping_past_adapter_limits():
        lw.kernel(b.finish())(result, grid=120, backend=backend)
    assert result.tolist() == [min(i, 100) for i in range(120)]


def test_a_chain_longer_than_the_recursion_limit(backend):
    b = lw.Builder("chain")
    out, i = b.buffer("out", lw.u32), b.global_id()
    x = value = b.load(out, i)
    for _ in range(1500):
        value = b.op("mul", value, x)
    b.store(out, i, value)
    result = np.arange(40, dtype=np.uint32)
    lw.kernel(b.finish())(result, grid=40, backend=backend)
    assert result.tolist() == [pow(k, 1501, 2**32) for k in range(40)]
