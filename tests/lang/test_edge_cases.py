"""Cases that kernel compilers are known to get wrong, with operands known at run time and at compile time."""

import itertools
from math import inf, nan

import numpy as np
import pytest
from support.differences import WEAK_TYPES, promised, skip_if_it_differs
from support.sources import define

import lanewise as lw
from lanewise import bf16, f16, f32, f64, i32, i64

MIN, MAX = -(2**31), 2**31 - 1

# The statements, the operands a and b, and the result: each a type and its values.
NUMBERS = [
    ("r = a // b", (i32, [-7, 7, -7, MIN, 5]), (i32, [2, -2, -2, -1, 0]), (i32, [-4, -4, 3, MIN, 0])),
    ("r = a % b", (i32, [-7, 7, -7, -7, MIN, 5]), (i32, [2, -2, -2, 1000, -1, 0]), (i32, [1, -1, -1, 993, 0, 0])),
    ("r = abs(a)", (i32, [MIN]), None, (i32, [MIN])),
    ("r = a >> b", (i64, [77]), (i64, [64]), (i64, [0])),
    ("r = a << b", (i32, [1]), (i32, [32]), (i32, [0])),
    ("r = a >> b", (i32, [-8]), (i32, [40]), (i32, [-1])),
    ("r = lw.i32(a)", (f32, [nan, inf, -inf, 3e9]), None, (i32, [0, MAX, MIN, MAX])),
    ("r = a * 0.1", (f64, [3]), None, (f64, [0.30000000000000004])),
    ("c = 0.1; r = a * c", (f64, [3]), None, (f64, [0.30000000000000004])),
    ("r = a + 1e60", (f64, [3]), None, (f64, [1e60])),
    ("r = lw.bf16(a)", (f32, [259, 257, 1.01171875]), None, (bf16, [260, 256, 1.015625])),
    ("r = lw.bf16(a)", (f64, [259, 257, 1.01171875]), None, (bf16, [260, 256, 1.015625])),
    ("r = lw.bf16(a)", (i32, [259, 257]), None, (bf16, [260, 256])),
    ("r = lw.f16(a)", (f32, [2049, 2051, 65520]), None, (f16, [2048, 2052, inf])),
    ("r = lw.f16(a)", (i32, [2049, 2051, 65520]), None, (f16, [2048, 2052, inf])),
    ("r = a ** b", (f32, [2, -3, 2, 81]), (i32, [3, 2, -1, 1]), (f32, [8, 9, 0.5, 81])),
    (
        "r = a ** b",
        (f32, [-1, -1, -0.0, nan, 2]),
        (i32, [2**24 + 1, MIN, -1, 0, -149]),
        (f32, [-1, 1, -inf, 1, 2.0**-149]),
    ),
    ("r = a ** b", (i64, [3]), (i64, [39]), (i64, [4052555153018976267])),
    ("r = a ** b", (i32, [3]), (i32, [MAX]), (i32, [-1431655765])),
]
# How an operand is written: from an array, as a typed constant, or as a bare literal.
SPELLINGS = {"array": "{name}s[{k}]", "constant": "{name}s.dtype({value})", "literal": "{value}"}
FORMS = [("array", "array"), ("constant", "constant"), ("array", "literal"), ("constant", "array")]


@pytest.mark.parametrize(("statements", "a", "b", "expected"), NUMBERS, ids=[row[0] for row in NUMBERS])
def test_numbers(statements, a, b, expected, backend):
    operands, lines = {"a": a, "b": b or a}, []
    for row, forms in enumerate(FORMS):
        for k in range(len(expected[1])):
            for (name, (_, values)), form in zip(operands.items(), forms, strict=True):
                lines.append(f"{name} = " + SPELLINGS[form].format(name=f"{name}_", k=k, value=values[k]))
            lines += [statements, "assert r.dtype == out.dtype", f"out[{row}, {k}] = r"]
    source = "@lw.kernel\ndef k(a_s, b_s, out):\n" + "".join(f"    {line}\n" for line in lines)
    out = np.full((len(FORMS), len(expected[1])), 99, expected[0].numpy)
    arrays = [np.array(values, dtype.numpy) for dtype, values in operands.values()]
    define(source, inf=inf, nan=nan)["k"](*arrays, out, grid=1, backend=backend)
    keep = promised(backend, np.array(expected[1], out.dtype))
    assert out[:, keep].tolist() == [list(itertools.compress(expected[1], keep))] * len(FORMS)


def test_bytes_add_up_past_their_type(backend):
    @lw.kernel
    def add_up(x, out):
        acc = constant = 0
        for k in range(len(x)):
            acc += x[k]
        for _ in lw.unroll(range(9)):
            constant += lw.u8(200)
        out[0], out[1] = acc, constant

    out = np.zeros(2, np.int64)
    add_up(np.full(9, 200, np.uint8), out, grid=1, backend=backend)
    assert out.tolist() == [1800, 1800]


@pytest.mark.sample(0)
def test_an_array_of_more_than_2_to_the_31_bytes():
    @lw.kernel
    def fill(x):
        x[lw.global_id()] = 1

    @lw.kernel
    def add_up(x, total):
        acc = 0
        for row in range(lw.global_id(1) * 2**12, (lw.global_id(1) + 1) * 2**12):
            acc += lw.load(x, row * 128 + lw.global_id(0), fill=0)
        lw.atomic_add(total, 0, acc)

    x, total = np.zeros(2**31 + 8, np.uint8), np.zeros(1, np.int64)
    fill(x, grid=len(x), backend="cpu")
    add_up(x, total, grid=(128, 2**12 + 1), backend="cpu")
    assert total[0] == 2147483656


def test_ranges_with_constant_bounds(backend):
    skip_if_it_differs(backend, WEAK_TYPES)

    @lw.kernel
    def loops(out):
        for _ in range(2**31 - 2, 2**31 + 3):
            out[0] += 1
        for k in range(10, -1, -3):
            out[1] += k
        j = k = 9
        for j in range(4):  # noqa: B007
            pass
        for k in range(0):  # noqa: B007
            pass
        out[2], out[3] = j, k

    out = np.zeros(4, np.int64)
    loops(out, grid=1, backend=backend)
    assert out.tolist() == [5, 22, 3, 9]


@lw.kernel
def guarded(x, n, out):
    i = lw.global_id()
    out[i] = i < n and x[i] > 0


def test_and_stops_at_a_false_operand(backend):
    out = np.ones(4, bool)
    guarded(np.array([1, -1, 1, 1]), 3, out, grid=4, backend=backend)
    assert out.tolist() == [True, False, True, False]


def test_the_sanitizer_sees_no_access_behind_a_false_operand():
    x, out = np.ones(3), np.ones(4, bool)
    guarded(x, 3, out, grid=4, backend="debug")
    assert out.tolist() == [True, True, True, False]
    with pytest.raises(lw.SanitizerError):
        guarded(x, 4, out, grid=4, backend="debug")


@pytest.mark.parametrize("name", ["double", "kernel", "storage", "filter", "main", "Δt", "加"])
def test_scalars_and_shared_arrays_take_any_name(name, backend):
    source = f"""
        @lw.kernel(workgroup_size=2)
        def k({name}, out):
            value = {name}
            {name} = lw.shared(lw.i64, 2)
            {name}[lw.local_id()] = value + lw.local_id()
            lw.barrier()
            out[lw.local_id()] = {name}[1 - lw.local_id()]
    """
    out = np.zeros(2, np.int64)
    define(source)["k"](5, out, groups=1, backend=backend)
    assert out.tolist() == [6, 5]


@pytest.mark.parametrize("text", ["a */ b", 'a" b', "a\n#error b", "a\rb", "a\\", "a??/"])
def test_odd_file_and_region_names_stay_in_their_comments(text, backend):
    from_file = define("@lw.kernel\ndef k(out):\n    out[0] = 7\n", file=text)["k"]
    b = lw.Builder("k")
    buffer = b.buffer("out", lw.i32, access="write")
    with b.region(text):
        b.store(buffer, b.global_id(), b.const(7, lw.i32))
    for kernel in (from_file, lw.kernel(b.finish())):
        out = np.zeros(1, np.int32)
        kernel(out, grid=1, backend=backend)
        assert out[0] == 7


def test_a_barrier_for_one_whole_workgroup_runs(backend):
    @lw.kernel(workgroup_size=4)
    def reverse_first(x):
        mine = x[lw.global_id()]
        if lw.group_id() == 0:
            lw.barrier()
            x[3 - lw.local_id()] = mine

    x = np.arange(8)
    reverse_first(x, groups=2, backend=backend)
    assert x.tolist() == [3, 2, 1, 0, 4, 5, 6, 7]
