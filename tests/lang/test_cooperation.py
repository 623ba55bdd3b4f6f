"""Grids, local arrays, atomics and collectives, as kernels write them."""

import operator
from functools import reduce
from itertools import pairwise

import numpy as np
import pytest
from support.sources import define

import lanewise as lw


@pytest.mark.parametrize(("grid", "size"), [((37, 5), (16, 4)), ((5, 7, 3), (2, 4, 2)), ((3, 2, 9), 256)])
def test_positions(grid, size, backend):
    @lw.kernel(workgroup_size=size)
    def where(out):
        x, y, z = lw.global_id(0), lw.global_id(1), lw.global_id(2)
        for axis in lw.unroll(range(3)):
            found = lw.vector(lw.local_id(axis), lw.group_id(axis), lw.group_count(axis), lw.workgroup_size(axis))
            lw.store(out, (z, y, x, axis, 0), found)

    counts, sizes = np.array([*grid, 1][:3]), np.array([*np.ravel(size), 1, 1][:3])
    out = np.full((*counts[::-1] + 1, 3, 4), -1)
    expected, ids = out.copy(), np.stack(np.indices(counts[::-1])[::-1], -1)
    expected[:-1, :-1, :-1] = np.stack(np.broadcast_arrays(ids % sizes, ids // sizes, -(-counts // sizes), sizes), -1)
    where(out, grid=grid, backend=backend)
    np.testing.assert_array_equal(out, expected)


def test_each_invocation_has_its_own_local_array(backend):
    @lw.kernel
    def count_pairs(x, out):
        i = lw.global_id()
        counts = lw.local(lw.u8, (3, 4))
        for k in range(i % 9):
            if 0 <= x[i, k] < 3 and 0 <= x[i, k + 1] < 4:
                counts[x[i, k], x[i, k + 1]] += 1
        for k in range(counts.size):
            out[i, k] = counts.flat[k]

    x, out = np.random.default_rng(0).integers(-1, 5, (70, 9)), np.zeros((70, 12), np.uint8)
    pairs = [list(pairwise(row))[: i % 9] for i, row in enumerate(x.tolist())]
    count_pairs(x, out, grid=70, backend=backend)
    assert out.tolist() == [[row.count(divmod(k, 4)) for k in range(12)] for row in pairs]


COMBINING = {"add": np.add, "min": np.minimum, "max": np.maximum}
COMBINING |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, dtype) for name in COMBINING for dtype in (np.int32, np.uint64)]
    + [("add", np.float32), ("add", np.float64), ("min", np.uint32), ("max", np.int64)],
)
@pytest.mark.sample(host=7)
def test_atomics_combine_in_arrays_and_in_shared_memory(name, dtype, backend):
    @lw.kernel(workgroup_size=64)
    def scatter(atomic, keys, values, direct, staged):
        i, mine = lw.global_id(), lw.local_id()
        if 0 <= keys[i] < 64:
            atomic(direct, (keys[i] // 8, keys[i] % 8), values[i])
        bins = lw.shared(values.dtype, 64)
        bins[mine] = staged[lw.group_id(), mine]
        lw.barrier()
        if 0 <= keys[i] < 64:
            atomic(bins, keys[i], values[i])
        lw.barrier()
        staged[lw.group_id(), mine] = bins[mine]

    rng = np.random.default_rng(0)
    keys, values, staged = rng.integers(-2, 66, 192), *rng.integers(-999, 999, (2, 192)).astype(dtype)
    direct, staged, inside = staged[:64].reshape(8, 8).copy(), staged.reshape(3, 64), (keys >= 0) & (keys < 64)
    expected_direct, expected_staged = direct.flatten(), staged.copy()
    COMBINING[name].at(expected_direct, keys[inside], values[inside])
    COMBINING[name].at(expected_staged, (np.flatnonzero(inside) // 64, keys[inside]), values[inside])
    scatter(getattr(lw, f"atomic_{name}"), keys, values, direct, staged, groups=3, backend=backend)
    np.testing.assert_array_equal(direct.ravel(), expected_direct)
    np.testing.assert_array_equal(staged, expected_staged)


def test_atomics_return_the_old_value(backend):
    @lw.kernel
    def contend(cells, old):
        i = lw.global_id()
        old[0, i] = lw.atomic_add(cells, 0, 1)
        old[1, i] = lw.atomic_exchange(cells, 1, i + 1)
        old[2, i] = lw.atomic_cas(cells, 2, 0, i + 1)

    cells, old = np.zeros(3, np.int32), np.zeros((3, 1000), np.int32)
    contend(cells, old, grid=1000, backend=backend)
    assert sorted([*old[0], cells[0]]) == sorted([*old[1], cells[1]]) == list(range(1001))
    np.testing.assert_array_equal(old[2], np.where(np.arange(1, 1001) == cells[2], 0, cells[2]))


def collectively(expressions, x, size, backend):
    """Each expression of `v`, an element of `x`, in two workgroups."""
    source = f"""
        @lw.kernel
        def k(x, out):
            rank = lw.local_id(0) + lw.workgroup_size(0) * lw.local_id(1)
            i = lw.group_id() * lw.workgroup_size(0) * lw.workgroup_size(1) + rank
            v = x[i]
            for row, result in enumerate(({", ".join(expressions)},)):
                out[row, i] = result
    """
    out = np.zeros((len(expressions), x.size), np.float32 if x.dtype.kind == "f" else np.int64)
    define(source, then=then)["k"](x.ravel(), out, groups=2, workgroup_size=size, backend=backend)
    return out.reshape(-1, *x.shape)


@lw.func
def then(first, second):
    """The composition of two maps v -> a * v + b, which is associative but does not commute."""
    return first[0] * second[0], first[1] * second[0] + second[1]


def assert_collectives(cases, x, size, backend):
    for (expression, expected), result in zip(cases.items(), collectively(cases, x, size, backend), strict=True):
        np.testing.assert_array_equal(result, np.broadcast_to(expected, x.shape), expression)


@pytest.mark.parametrize("size", [64, (8, 8)])
def test_subgroup_operations(size, backend):
    x = np.random.default_rng(0).integers(-100, 100, (4, 32), np.int8)
    x[1], x[2] = abs(x[1]) + 1, -abs(x[2])
    cases = {
        "lw.lane_id()": np.arange(32),
        "lw.subgroup_sum(v)": x.sum(1)[:, None],
        "lw.subgroup_min(v)": x.min(1)[:, None],
        "lw.subgroup_max(lw.vector(v, -v))[1]": -x.min(1)[:, None],
        "lw.subgroup_scan(v)": x.cumsum(1),
        "lw.subgroup_any(v > 0)": (x > 0).any(1)[:, None],
        "lw.subgroup_all(v > 0)": (x > 0).all(1)[:, None],
        "lw.subgroup_ballot(v > 0)": (x > 0) @ 2 ** np.arange(32)[:, None],
        "lw.subgroup_shuffle(v, v)": np.take_along_axis(x, x % 32, 1),
    }
    assert_collectives(cases, x, size, backend)


@pytest.mark.parametrize("size", [1, 7, 32, (12, 8), 100])
def test_workgroup_operations(size, backend):
    x = np.random.default_rng(0).integers(-100, 100, (2, np.prod(size)), np.int32)
    cases = {
        "lw.group_sum(v)": x.sum(1)[:, None],
        "lw.group_min(v)": x.min(1)[:, None],
        "lw.group_max(v)": x.max(1)[:, None],
        "lw.group_scan(v)": x.cumsum(1),
        "lw.group_broadcast(v)": x[:, :1],
        "lw.group_reduce(then, (lw.u32(3), lw.u32(v)))[1]": [
            [reduce(lambda total, v: total * 3 + v, row) % 2**32] for row in x.tolist()
        ],
    }
    assert_collectives(cases, x, size, backend)


def halves(values):
    return values[0] if len(values) == 1 else halves(values[: len(values) // 2] + values[len(values) // 2 :])


def neighbours(values):
    pairs = [reduce(operator.add, values[k : k + 2]) for k in range(0, len(values), 2)]
    return pairs[0] if len(pairs) == 1 else neighbours(pairs)


def doubling(values):
    for level in range((len(values) - 1).bit_length()):
        values = np.concatenate([values[: 2**level], values[: -(2**level)] + values[2**level :]])
    return values


@pytest.mark.parametrize("size", [96, 50])
def test_floats_combine_in_the_documented_order(size, backend):
    x = np.random.default_rng(0).normal(0, 1, (2, size)).astype(np.float32)
    sums, scans = [neighbours(row) for row in x], [doubling(row) for row in x]
    if size % 32 == 0:
        subgroups = x.reshape(2, -1, 32)
        sums = [halves(np.pad([halves(lanes) for lanes in row], (0, 32 - len(row)))) for row in subgroups]
        scans = np.apply_along_axis(doubling, 2, subgroups)
        scans[:, 1:] += np.apply_along_axis(doubling, 1, scans[:, :-1, -1:])
    cases = {"lw.group_sum(v)": np.reshape(sums, (2, 1)), "lw.group_scan(v)": np.reshape(scans, x.shape)}
    assert_collectives(cases, x, size, backend)


@pytest.mark.parametrize("mode", ["accurate", "portable"])
def test_only_fast_mode_contracts(mode, backend):
    x = np.full(40, 1 + 2**-12, np.float32)
    assert not lw.elementwise(lambda a, b: a * a - b, math=mode)(x, x * x, backend=backend).any()
