"""Arrays, vectors, helpers and compile-time values."""

import copy
import dataclasses
import types

import numpy as np
import pytest
from support.sources import define

import lanewise as lw


def test_any_rank_and_strides(backend):
    @lw.kernel(workgroup_size=(4, 2, 2))
    def gather(x, by_axes, by_flat):
        k, j, i = lw.global_id(0), lw.global_id(1), lw.global_id(2)
        by_axes[i, j, k] = x[i, j, k] + x.ndim * x.size
        position = (i * x.shape[1] + j) * x.shape[2] + k
        by_flat.flat[position] = x.flat[position]

    x = np.arange(360, dtype=np.int32).reshape(6, 10, 6)[::-2, 1::2].transpose(1, 2, 0)
    by_axes, by_flat = np.zeros(x.shape, np.int32), np.zeros(x.shape[::-1], np.int32).T
    gather(x, by_axes, by_flat, grid=x.shape[::-1], backend=backend)
    np.testing.assert_array_equal(by_axes, x + 3 * x.size)
    np.testing.assert_array_equal(by_flat, x)


def test_vectors(backend):
    @lw.kernel
    def mix(x, out, totals):
        row = lw.global_id()
        v = lw.load(x, (row, 2), width=4, fill=-1)
        v[0] = v[0] * 2
        v[row % 4] += 100
        for _ in range(row):
            v = v + lw.splat(1, 4)
        lw.store(out, (row, 1), v, skip_outside=True)
        totals[row] = lw.dot(v, lw.vector(1, 2, 3, 4)) + sum(v) + (v[row] if row < 4 else 0) + len(v)

    x = np.arange(30, dtype=np.int32).reshape(6, 5)
    out, totals = np.zeros((6, 4), np.int32), np.zeros(6, np.int32)
    mix(x, out, totals, grid=6, backend=backend)
    rows = np.arange(6)
    v = np.column_stack([x[:, 2] * 2, x[:, 3:], np.full(6, -1)])
    v[rows, rows % 4] += 100
    v += rows[:, None]
    np.testing.assert_array_equal(out, np.column_stack([np.zeros(6), v[:, :3]]))
    np.testing.assert_array_equal(totals, v @ [1, 2, 3, 4] + v.sum(1) + [*v.diagonal(), 0, 0] + 4)


def test_an_index_outside_a_vector(backend):
    @lw.kernel
    def pick(out):
        out[lw.global_id()] = lw.vector(1, 2, 3, 4)[lw.global_id()]

    with pytest.raises(lw.BoundsError, match="index 4 is outside a tuple or vector"):
        pick(np.zeros(5, np.int32), grid=5, backend=backend)


def test_a_table_of_tuples_takes_run_time_indices(backend):
    table = ((1, 2.5, 3), (4, 5, -6))

    @lw.kernel
    def look_up(out):
        out[lw.global_id()] = table[lw.global_id() % 2][lw.global_id() // 2]

    out = np.zeros(7, np.float32)
    look_up(out, grid=6, backend=backend)
    assert out.tolist() == [1, 4, 2.5, 5, 3, -6, 0]
    with pytest.raises(lw.BoundsError, match="index 3 is outside a tuple"):
        look_up(out, grid=7, backend=backend)


def test_star_args_tuples_and_compile_time_functions(backend):
    @lw.func
    def extremes(i, first, *others):
        low = high = first[i]
        for other in others:
            low, high = min(low, other[i]), max(high, other[i])
        return low, high

    @lw.func
    def difference(low, high, scale=2):
        return (high - low) * scale

    @lw.kernel
    def spread(combine, outs, negate: lw.comptime, *arrays):
        i = lw.global_id()
        assert len(outs) == 2, "two outputs"
        value = combine(*extremes(i, *arrays))
        for k in lw.unroll(range(len(outs))):
            outs[k][i] = (-value if negate else value) + k

    arrays = np.random.default_rng(0).integers(-50, 50, (3, 40), dtype=np.int16)
    outs = np.zeros(40, np.int16), np.zeros(40, np.float32)
    spread(difference, outs, True, *arrays, grid=40, backend=backend)
    np.testing.assert_array_equal(outs, -2 * np.ptp(arrays, axis=0) + [[0], [1]])


def test_a_table_takes_a_run_time_index(backend):
    primes = (2, 3, 5, 7)

    @lw.elementwise
    def prime(k):
        return primes[k]

    assert prime(np.arange(4), backend=backend).tolist() == [2, 3, 5, 7]


def test_arrays_made_in_a_loop_start_as_zeros_each_time(backend):
    @lw.kernel(workgroup_size=8)
    def fresh(n, out):
        i = lw.local_id()
        for step in range(n):
            mine, ours = lw.local(lw.i32, 3), lw.shared(lw.i32, 8)
            mine[step % 3] += 1
            ours[i] += 10
            lw.barrier()
            out[i] += mine[0] + mine[1] + mine[2] + ours[7 - i]

    out = np.zeros(8, np.int32)
    fresh(5, out, groups=1, backend=backend)
    assert out.tolist() == [55] * 8


def test_changed_captures_recompile():
    settings, weights, offset = types.SimpleNamespace(scale=1), [0], 0.0
    cell = define(
        """
        K = 2

        @lw.func
        def helper(x):
            return x * K
        """
    )
    helper = cell["helper"]

    @lw.elementwise
    def f(x):
        return lw.copysign(helper(x) * settings.scale + weights[0], offset)

    def result():
        return f(np.float32(10), backend="reference")

    assert result() == 20
    cell["K"] = 3
    assert result() == 30
    settings.scale = 2
    assert result() == 60
    weights[0] = 5
    assert result() == 65
    offset = -0.0
    assert result() == -65
    helper = lw.func(lambda x: x)
    assert result() == -25


def test_new_sizes_and_values_do_not_recompile():
    @lw.kernel
    def scale(a, x):
        x[lw.global_id()] *= a

    assert scale.program(2.0, np.zeros(3)) is scale.program(7.5, np.zeros(900))


@pytest.mark.parametrize("name", ["double", "kernel", "storage", "filter", "main", "Δt", "加"])
def test_any_name_works(backend, name):
    source = f"""
        @lw.func
        def helper(x):
            {name} = 0
            for _ in range(x):
                {name} += 2
            return {name}

        @lw.kernel
        def {name}({name}):
            {name}[lw.global_id()] = helper({name}[lw.global_id()])
    """
    x = np.arange(4)
    define(source)[name](x, grid=4, backend=backend)
    assert x.tolist() == [0, 2, 4, 6]


def test_lambdas_on_one_line_are_told_apart():
    double, square = lw.elementwise(lambda x: x + x), lw.elementwise(lambda x: x * x)
    assert (double(5, backend="reference"), square(5, backend="reference")) == (10, 25)


def test_postponed_annotations_pin_types():
    source = """
        from __future__ import annotations

        @lw.kernel
        def k(a: lw.f16, n: lw.comptime, out: np.ndarray):
            out[0] = a * len(lw.splat(0, n))
    """
    out = np.zeros(1)
    define(source)["k"](0.1, 4, out, grid=1, backend="reference")
    assert out[0] == float(np.float16(0.1)) * 4


@dataclasses.dataclass(frozen=True)
class Config:
    value: object
    ignored: object = dataclasses.field(default=1, compare=False)


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    value: object


@pytest.mark.parametrize(
    ("read", "first", "second"),
    [
        ("c.value", Config(1), Config(1.0)),
        ("c.value", Slotted(1), Slotted(1.0)),
        ("c.value[0].value", Config((Slotted(1),)), Config((Slotted(1.0),))),
        ("c.ignored", Config(0, 1), Config(0, 1.0)),
        ("sorted(c)[0]", frozenset({1}), frozenset({1.0})),
    ],
)
def test_equal_objects_that_compile_differently_recompile(read, first, second):
    body = f"out[0] = ({read}).dtype.is_float"
    cell = define(
        f"@lw.kernel\ndef captured(out):\n    {body}\n@lw.kernel\ndef given(c: lw.comptime, out):\n    {body}"
    )
    assert first == second
    for cell["c"], is_float in ((first, False), (second, True), (first, False)):
        outs = np.full((2, 1), not is_float)
        cell["captured"](outs[0], grid=1, backend="reference")
        cell["given"](cell["c"], outs[1], grid=1, backend="reference")
        assert (outs == is_float).all()
    assert cell["given"].program(copy.deepcopy(first), outs[0]) is cell["given"].program(first, outs[0])


@pytest.mark.parametrize("items", ["np.ndindex(2, 3)", "np.ndindex((3, 2))", "itertools.product((0, 2), repeat=2)"])
def test_a_loop_over_several_axes(items):
    source = f"import itertools\ndef f(x):\n    for k, (i, j) in enumerate({items}):\n        x[i, j] = k + 1"
    f, (got, want) = define(source)["f"], np.zeros((2, 3, 3))
    lw.kernel(f)(got, grid=1, backend="reference")
    f(want)
    assert got.tolist() == want.tolist()
