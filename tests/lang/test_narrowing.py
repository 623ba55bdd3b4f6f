"""No integer takes a narrower type unasked and comes out wrong. Python's own integers are the oracle."""

import textwrap

import numpy as np
import pytest
from support.differences import WEAK_TYPES, skip_if_it_differs
from support.sources import define, formula

import lanewise as lw

WIDTH = 3


def function(parameters, body):
    return define(f"def f({parameters}):\n{textwrap.indent(body, '    ')}\n")["f"]


def beside_unsigned(body):
    return lw.kernel(function("width, out", f"i, w = lw.global_id(), width[0]\n{body}"))


@pytest.mark.parametrize(
    "body",
    [
        "out[i] = max(i - w, 0)",
        "out[i] = min(i - 1, w)",
        "out[i] = i - w",
        "out[i] = (i - 1) % w",
        "out[i] = (len(out) - w) // 2",
        "out[i] = i - w < 0",
        "out[i] = lw.f32(i - w)",
        "out[i] = abs(w - i)",
        "out[i] = max(i % w - 1, 0)",
        "out[i] = lw.clamp(i - 1, 0, w)",
        "out[i] = lw.select(i > 1, w, i - 1)",
        "out[i] = i - 1 if i < 2 else w",
        "out[i] = sum(lw.vector(i - 1, w))",
        "out[i] = -(i // w)",
        "width[0] //= i - 1",
        "for k in range(4):\n    out[i] = max(k - w, 0)",
        "for k in range(i - w):\n    out[i] = k",
        "j = i\nwhile j > 0:\n    j -= w\nout[i] = j",
        "j = 0\nfor k in range(3):\n    j = j * 2 + k - w\nout[i] = j",
    ],
)
@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_an_id_beside_an_unsigned_value_needs_a_cast_where_wrapping_would_show(body, dtype):
    with pytest.raises(lw.CompileError, match=r"(?s)mixed-signedness.*lw\.index\(\.\.\.\).*lw\.u(32|64)\(\.\.\.\)"):
        beside_unsigned(body).program(np.ones(1, dtype), np.ones(1))


@pytest.mark.parametrize("expression", ["i * w", "(i + w) >> 1", "(i * w) % 7", "i << 40 | w", "width[i + w]"])
def test_so_does_a_result_that_may_outgrow_u32(expression):
    with pytest.raises(lw.CompileError, match="mixed-signedness"):
        beside_unsigned(f"out[i] = {expression}").program(np.ones(1, np.uint32), np.ones(1, np.int64))


@pytest.mark.parametrize(
    ("expression", "out", "expected"),
    [
        ("max(i - lw.index(w), 0)", np.int64, lambda i, w: max(i - w, 0)),
        ("lw.u32(i) - w", np.int64, lambda i, w: (i - w) % 2**32),
        ("lw.u32(i - w)", np.int64, lambda i, w: (i - w) % 2**32),
        ("lw.i32(i - w)", np.int64, lambda i, w: i - w),
        ("i - w", np.uint32, lambda i, w: (i - w) % 2**32),
        ("(i * w + 7) * 2654435761 ^ w", np.uint32, lambda i, w: ((i * w + 7) * 2654435761 ^ w) % 2**32),
        ("(i - w) << 3", np.uint8, lambda i, w: ((i - w) << 3) % 256),
        ("(i - w) & 255", np.int64, lambda i, w: (i - w) & 255),
        ("(i - w) % 8", np.int64, lambda i, w: (i - w) % 8),
        ("i % w", np.int64, lambda i, w: i % w),
        ("len(out) // w", np.int64, lambda i, w: 6 // w),
        ("max(i, w) // min(i + 1, w)", np.int64, lambda i, w: max(i, w) // min(i + 1, w)),
        ("(i ^ w) * 2654435761 >> 16", np.int64, lambda i, w: (i ^ w) * 2654435761 % 2**32 >> 16),
        ("(w << i) + (i < w)", np.int64, lambda i, w: (w << i) + (i < w)),
        ("w * (2 if i else 3) // 2", np.int64, lambda i, w: w * (2 if i else 3) // 2),
    ],
)
def test_it_needs_none_where_both_readings_agree(backend, expression, out, expected):
    out = np.zeros(6, out)
    beside_unsigned(f"out[i] = {expression}")(np.uint32([WIDTH]), out, grid=6, backend=backend)
    assert out.tolist() == [expected(i, WIDTH) for i in range(6)]


def test_hashes_take_in_ids_and_counters(backend):
    @lw.kernel
    def hashes(seed, rounds, out):
        i = lw.global_id()
        a = b = seed[0]
        c: lw.u32 = seed[0] + i
        for k in range(rounds):
            a = a * 31 + k + i
            b = (b ^ k) * 16777619
            b ^= b >> 15
            c = c * 5 + k
            c >>= 1
        out[i, 0], out[i, 1], out[i, 2] = a, b, c

    def expected(i):
        a = b = 2**32 - 1
        c = (a + i) % 2**32
        for k in range(9):
            a, b, c = (a * 31 + k + i) % 2**32, (b ^ k) * 16777619 % 2**32, (c * 5 + k) % 2**32 >> 1
            b ^= b >> 15
        return [a, b, c]

    out = np.zeros((3, 3), np.uint32)
    hashes(np.uint32([2**32 - 1]), 9, out, grid=3, backend=backend)
    assert out.tolist() == [expected(i) for i in range(3)]


def test_a_launch_is_refused_if_an_id_or_a_length_was_taken_to_fit_and_does_not():
    width, out = np.uint32([WIDTH]), np.zeros(1, np.int64)
    with pytest.raises(lw.ArgumentError, match=r"grid is 8589934592.*i % w"):
        beside_unsigned("out[0] = i % w")(width, out, grid=2**33)
    with pytest.raises(lw.ArgumentError, match="length of `width` is 8589934592"):
        beside_unsigned("out[0] = len(width) % w")(np.broadcast_to(width, 2**33), out, grid=1)


def test_a_counter_that_outgrows_i32_is_not_cut_short():
    with pytest.raises(lw.CompileError, match=r"lw\.index"):
        beside_unsigned("for k in range(9):\n    out[i] = k * 10**9 + w").program(np.int32([1]), np.int64([1]))


def with_argument(body):
    return lw.kernel(function("x, n, out", f"i = lw.global_id()\n{body}"))


@pytest.mark.parametrize(
    ("body", "dtype", "good", "expected", "bad"),
    [
        ("out[i] = n", np.uint8, 255, 255, [256, -1]),
        ("out[i] = n", np.int8, -128, -128, [-129, 128]),
        ("out[i] = n", np.uint64, 2**62, 2**62, [-1]),
        ("out[i] = n + 1", np.uint8, -1, 0, [255, -2]),
        ("out[i] = x[i] + n", np.uint32, 5, 7, [2**32, -1]),
        ("out[i] = x[i] + n", np.int32, -5, -3, [2**40]),
        ("out[i] = i + n", np.int32, -5, -5, [2**40]),
        ("out[i] = (x[i] + n * 1000) // 1000", np.uint32, 4000, 4000, [5_000_000]),
        ("out[i] = x[i] % 10**n", np.uint32, 9, 2, [10]),
        ("out[i] = max(x[i], n)", np.uint32, 9, 9, [-1]),
        ("out[i] = min(n, 255)", np.uint8, 1000, 255, [-1]),
        ("out[i] = x[i] if x[i] > 5 else n", np.uint8, 9, 9, [300]),
        ("best = n\nfor k in range(i):\n    best = k\nout[i] = best", np.int32, -1, -1, [2**31]),
        ("v: lw.i16 = n\nout[i] = v", np.int64, -7, -7, [2**15]),
        ("out[i] *= 0\nout[i] += n", np.int32, -7, -7, [2**31]),
        ("out[i] *= 0\nout[i] += n", np.uint32, 7, 7, [-1]),
        ("lw.atomic_max(out, i, n)", np.int32, 7, 7, [2**31]),
        ("out[i] = lw.load(x, 9, fill=n)", np.int32, 7, 7, [2**31]),
        ("lw.store(out, i, lw.splat(n, 1))", np.int32, 7, 7, [2**31]),
    ],
)
def test_a_python_int_argument_must_fit_the_type_that_it_takes(backend, body, dtype, good, expected, bad):
    kernel, x, out = with_argument(body), np.array([2], dtype), np.zeros(1, dtype)
    for _ in range(2):  # The second time round, there is a replay.
        for n in bad:
            before = out.copy()
            with pytest.raises(lw.ArgumentError, match=r"(?s)`n`.*out of range.*on purpose"):
                kernel(x, n, out, grid=1, backend=backend)
            assert out == before
        kernel(x, good, out, grid=1, backend=backend)
        assert out.tolist() == [expected]


@pytest.mark.parametrize(
    ("body", "n", "expected"),
    [
        ("out[i] = lw.u32(n)", -1, 2**32 - 1),
        ("out[i] = x[i] < n", 2**40, 1),
        ("out[i] = x[i] >> n", 2**40, 0),
        ("out[i] = n % 1000", -(2**40), -(2**40) % 1000),
        ("out[i] = lw.i64(x[i]) + 2**40 - n", 2**40, 2),
    ],
)
def test_it_need_not_fit_where_it_keeps_its_type(backend, body, n, expected):
    skip_if_it_differs(backend, WEAK_TYPES)
    out = np.zeros(1, np.uint32)
    with_argument(body)(np.uint32([2]), n, out, grid=1, backend=backend)
    assert out.tolist() == [expected]


@pytest.mark.parametrize("expression", ["n", "n * 2 - n", "n + m"])
def test_a_replayed_call_is_checked_too(expression):
    kernel, out = lw.kernel(function("n, m, out", f"out[0] = {expression}")), np.zeros(1, np.int8)
    for k in range(260):
        kernel(k % 256 - 128, 0, out, grid=1, backend="cpu")
        assert out[0] == k % 256 - 128
    for n in (128, -129, 2**32):
        with pytest.raises(lw.ArgumentError, match="out of range"):
            kernel(n, 0, out, grid=1, backend="cpu")


def test_every_kind_of_launch_checks(backend):
    x, out = np.uint32([1, 2]), np.zeros(2, np.uint32)
    shift = formula("x + n", "x", "n")
    mapped = lw.indexed_map(function("i, x, n", "return i, x[i] + n"))
    tuned = lw.autotune([{"workgroup_size": 32}, {"workgroup_size": 64}])(with_argument("out[i] = x[i] + n"))
    in_a_tuple = with_argument("out[i] = x[i] + n[1]")
    fused = lw.fuse(lambda x, n: shift(x * 1, n))
    for call in (
        lambda n: shift(x, n, out=out, backend=backend),
        lambda n: fused(x, n, out=out, backend=backend),
        lambda n: mapped(x, n, out, grid=2, backend=backend),
        lambda n: tuned(x, n, out, grid=2, backend=backend),
        lambda n: in_a_tuple(x, (2**40, n), out, grid=2, backend=backend),
    ):
        for good in (5, 6):
            with pytest.raises(lw.ArgumentError, match="out of range"):
                call(2**32)
            call(good)
            assert out.tolist() == [1 + good, 2 + good]


@pytest.mark.parametrize(
    ("expression", "dtype", "n"),
    [
        ("(x + n) / 1000", np.uint32, 1_700_000_000_000),
        ("(x + n) // 1000", np.int32, 1_700_000_000_000_000),
        ("x + n", np.uint8, 300),
        ("x * n", np.int32, 2**40),
        ("lw.maximum(x, n)", np.int8, 200),
        ("x if x > 5 else n", np.uint8, -1),
    ],
)
def test_an_elementwise_function_refuses_an_int_that_its_inputs_type_does_not_hold(expression, dtype, n):
    with pytest.raises(lw.ArgumentError, match="out of range"):
        formula(expression, "x", "n")(np.array([1, 9], dtype), n)


def test_bounds_that_are_never_reached_need_not_fit(backend):
    x = np.uint8([1, 200])
    for result in (lw.clamp(x, -5, 1000, backend=backend), lw.minimum(x, 1000, backend=backend)):
        assert (result.dtype, result.tolist()) == (np.uint8, [1, 200])


def test_a_choice_of_literals_must_fit_as_one_literal_must():
    with pytest.raises(lw.CompileError, match="1000 does not fit u8"):
        with_argument("out[i] = 1000 if x[i] > 5 else 1").program(np.uint8([1]), 0, np.uint8([1]))
    out = np.uint8([7, 7])
    with_argument("c = 3 if x[i] else -1\nif c >= 0:\n    out[i] = c")(np.uint8([1, 0]), 0, out, grid=2)
    assert out.tolist() == [3, 7]


@pytest.mark.parametrize(
    "body",
    [
        "acc = 0\nfor k in range(len(x)):\n    acc += x[k]",
        "acc = n\nfor k in range(len(x)):\n    acc += x[k]",
        "acc = 0\nfor k in range(len(x)):\n    acc = x[k] + 1 + acc",
        "acc = 0\nfor k in range(len(x)):\n    acc = acc + 1 + x[k] + x[k]",
        "acc = 0\nfor k in range(len(x)):\n    acc -= x[k]",
        "acc = 0\nfor k in lw.unroll(range(4)):\n    acc += x[k]",
        "acc = 0\nacc += x[0]\nacc += x[1]",
        "acc, k = 0, 0\nwhile k < len(x):\n    acc, k = acc + x[k], k + 1",
        "acc = n\nfor k in range(len(x)):\n    if k % 2:\n        acc += x[k]\n    if k:\n        acc += x[k]",
        "acc = 0\nfor j in range(3):\n    for k in range(len(x)):\n        acc += x[k]\n        acc += k",
        "for j in range(2):\n    acc = 0\n    for k in range(len(x)):\n        acc += x[k]\n    acc //= 2",
        "acc = 0\nfor k in range(4):\n    acc += 10**9\nacc = acc + x[0]",
    ],
)
@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_a_sum_that_starts_as_a_python_int_is_64_bits_wide(backend, body, dtype):
    if "10**9" in body:
        skip_if_it_differs(backend, WEAK_TYPES)
    x, out = np.full(4, np.iinfo(dtype).max - 1, dtype), np.zeros(1, np.int64)
    lw.kernel(function("x, n, out", f"{body}\nout[0] = acc"))(x, -3, out, grid=1, backend=backend)
    assert out[0] == function("x, n", f"{body.replace('lw.unroll', '')}\nreturn acc")(x.tolist(), -3)


@pytest.mark.parametrize("start", ["0", "n"])
@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_so_is_one_that_a_helper_adds_to(backend, dtype, start):
    @lw.func
    def step(k, acc, x):
        return acc + x[k] if k else acc

    source = f"def k(x, n, out):\n    lw.strided_accumulate(step, {start}, len(x), out, x)"
    x, out = np.full(4, np.iinfo(dtype).max, dtype), np.zeros(1, np.int64)
    lw.kernel(define(source, step=step)["k"], workgroup_size=1)(x, 0, out, groups=1, backend=backend)
    assert out[0] == sum(x.tolist()[1:])


def test_a_long_sum_of_bytes():
    total = lw.kernel(function("x, out", "acc = 0\nfor k in range(len(x)):\n    acc += x[k]\nout[0] = acc"))
    out = np.zeros(1, np.int64)
    total(np.full(9_000_000, 255, np.uint8), out, grid=1, backend="cpu")
    assert out[0] == 255 * 9_000_000


def test_a_hash_that_starts_as_a_python_int_keeps_its_width(backend):
    body = "h = 0\nfor k in range(len(x)):\n    h += x[k]\n    h += h << 10\n    h ^= h >> 6\nout[0] = h"
    x, out, h = np.uint32([97, 2**32 - 1, 99]), np.zeros(1, np.int64), 0
    lw.kernel(function("x, out", body))(x, out, grid=1, backend=backend)
    for word in x.tolist():
        h = (h + word) * 1025 % 2**32
        h ^= h >> 6
    assert out[0] == h


@pytest.mark.parametrize(
    ("body", "dtype", "result"),
    [
        ("return 1000 if p > 5 else -1", np.uint8, np.int64),
        ("return 1000 if p > 5 else -1", np.int16, np.int16),
        ("return 1 if p > 5 else 0", np.uint8, np.uint8),
        ("return 1 if p > 5 else -1", np.uint64, np.int64),
        ("return 1 if p > 5 else 0", np.float32, np.float32),
        ("return 4097 if p > 5 else 0", np.float16, np.int64),
        ("return 2**40 if p > 5 else 0", np.int32, np.int64),
        ("return 1000", np.uint8, np.int64),
        ("return p if p > 5 else -1", np.uint8, np.int64),
        ("return p if p > 5 else 255", np.uint8, np.uint8),
        ("return max(p, 1000)", np.uint8, np.int64),
        ("return min(p, 1000)", np.uint8, np.uint8),
        ("return (p > 5) * 1000", np.uint8, np.int64),
        ("return (p > 5) + (p > 0)", np.uint8, np.uint8),
        ("return int(p * 100.0)", np.uint8, np.int64),
        ("return n if p > 5 else 0", np.uint8, np.int64),
        ("return p * 3 + 1", np.uint8, np.uint8),
        ("if p > 5:\n    return -1\nreturn 2", np.uint8, np.int64),
        ("c = 0\nwhile c < p * 100:\n    c += 1\nreturn c", np.uint8, np.int64),
        ("c = 0\nfor k in range(n):\n    c += p > 5\nreturn c", np.uint8, np.int64),
        ("c = 0\nfor k in range(n):\n    c += p\nreturn c", np.uint8, np.int64),
        ("c = 0\nc += p > 5\nc += p > 0\nreturn c", np.uint8, np.uint8),
        ("c = 0\nc += p\nc += p\nreturn c // 2", np.uint8, np.uint8),
        ("c = 0\nif p > 5:\n    c += 1\nif p > 0:\n    c += 1\nreturn c", np.float32, np.float32),
        ("for k in range(200):\n    if k > p:\n        return k\nreturn 0", np.uint8, np.uint8),
        ("for k in range(n):\n    if k > p * 30:\n        return k\nreturn 0", np.uint8, np.int64),
    ],
)
def test_a_label_or_a_count_keeps_the_inputs_dtype_only_if_it_surely_fits(backend, body, dtype, result):
    if "2**40" in body:
        skip_if_it_differs(backend, WEAK_TYPES)
    plain = function("p, n", body)
    labels = lw.elementwise(plain)(np.array([9, 1], dtype), 400, backend=backend)
    assert (labels.dtype, labels.tolist()) == (result, [plain(9, 400), plain(1, 400)])


def test_a_count_of_flags_is_no_flag(backend):
    flags = np.array([True, False])
    assert formula("a + b", "a", "b")(flags, flags, backend=backend).tolist() == [2, 0]
