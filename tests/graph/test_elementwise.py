import ml_dtypes
import numpy as np
import pytest
from support.sources import formula

import lanewise as lw

bfloat16 = ml_dtypes.bfloat16


@lw.elementwise
def scaled_sum(x, y, scale=2):
    return x + y * scale


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((), ()),
        ((0,), (1,)),
        ((3, 0), (0,)),
        ((5, 1), (40,)),
        ((70, 3), (3,)),
        ((2, 1, 3, 33), (4, 1, 33)),
        ((9,), ()),
    ],
)
def test_broadcasting(backend, left, right):
    rng = np.random.default_rng(0)
    x, y = rng.random(left, np.float32), rng.random(right, np.float32)
    result = scaled_sum(np.asarray(x), np.asarray(y), backend=backend)
    np.testing.assert_array_equal(result, x + y * np.float32(2), strict=True)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.T,
        lambda a: a[::-1, ::-1],
        lambda a: a[1::3, 1::2],
        lambda a: a[:, 0],
        lambda a: a.astype(">f4"),
        lambda a: np.frombuffer(b"\0" + a.tobytes(), np.float32, offset=1),
    ],
)
def test_layouts_as_inputs_and_outputs(backend, view):
    x = view(np.random.default_rng(0).random((20, 36), np.float32))
    expected = x + x * np.float32(2)
    np.testing.assert_array_equal(scaled_sum(x, x, backend=backend), expected)
    whole = np.zeros((20, 36), np.float32)
    if (out := view(whole)).flags.writeable:
        assert scaled_sum(x, x, out=out, backend=backend) is out
        np.testing.assert_array_equal(out, expected)
        assert np.count_nonzero(whole) in (0, out.size)


def test_a_fresh_result_is_laid_out_like_its_input():
    assert scaled_sum(np.ones((4, 5)).T, 1.0, backend="reference").flags.f_contiguous


def test_an_overlapping_out_gives_what_numpy_gives(backend):
    x = np.arange(1, 6, dtype=np.float32)
    scaled_sum(x[:-1], x[1:], 1, out=x[1:], backend=backend)
    assert x.tolist() == [1, 3, 5, 7, 9]
    square = np.arange(1600.0).reshape(40, 40)
    expected = square.T + 2 * square[0]
    np.testing.assert_array_equal(scaled_sum(square.T, square[0], out=square, backend=backend), expected)


@pytest.mark.parametrize(
    ("expression", "x", "y", "expected"),
    [
        ("x + y", bfloat16, bfloat16, bfloat16),
        ("x + y", bfloat16, np.float16, np.float32),
        ("x + y", np.float16, np.int32, np.float16),
        ("x + y", np.uint8, np.int8, np.int16),
        ("x + y", np.uint8, np.uint8, np.uint8),
        ("x / y", np.int8, np.int8, np.float64),
        ("x < y", bfloat16, bfloat16, np.bool_),
        ("lw.f32(x + y)", bfloat16, bfloat16, np.float32),
        ("lw.f32(x) + y", bfloat16, bfloat16, bfloat16),
        ("lw.f32(x) if y else 0", bfloat16, bfloat16, np.float32),
        ("x if y else 0", bfloat16, bfloat16, bfloat16),
        ("1 if x else 0", np.float16, np.float16, np.float16),
        ("lw.i32(x) + 1", np.float16, np.float16, np.int32),
    ],
)
def test_result_types(expression, x, y, expected):
    assert formula(expression, "x", "y")(np.ones(2, x), np.ones(2, y), backend="reference").dtype == expected


def test_python_numbers_are_weak():
    assert scaled_sum(np.ones(2, np.float16), 0.5, 3, backend="reference").dtype == np.float16
    assert scaled_sum(np.ones(2, np.uint8), 1, backend="reference").dtype == np.uint8
    assert scaled_sum(np.ones(2, np.int32), 1, backend="reference").dtype == np.int32


def test_the_result_is_rounded_once(backend):
    @lw.elementwise
    def twice(x):
        return scaled_sum(x, x, 0.004), scaled_sum(scaled_sum(x, x, 0.004), x, -1)

    x = np.random.default_rng(0).normal(size=100).astype(bfloat16)
    wide = x.astype(np.float32)
    first, second = twice(x, backend=backend)
    np.testing.assert_array_equal(first, (wide + wide * np.float32(0.004)).astype(bfloat16))
    np.testing.assert_array_equal(second, (wide + wide * np.float32(0.004) - wide).astype(bfloat16))


def test_a_kernel_gets_the_same_bits(backend):
    @lw.kernel
    def apply(x, out):
        out[lw.global_id()] = scaled_sum(x[lw.global_id()], 0.1)

    x, out = np.random.default_rng(0).normal(size=50).astype(np.float16), np.zeros(50, np.float32)
    apply(x, out, grid=50, backend=backend)
    np.testing.assert_array_equal(out, (x.astype(np.float32) + np.float32(0.2)).astype(np.float16))


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((np.ones(3), np.ones(4)), {}, r"`x` has shape \(3,\) and `y` has shape \(4,\)"),
        ((np.ones(3),), {}, "missing a required argument: 'y'"),
        ((np.ones(3), "1"), {}, "`y` is of type str"),
        ((np.ones(3, "m8[s]"), 1), {}, "`x` has dtype timedelta64"),
        ((np.ma.ones(3), 1), {}, "masked"),
        ((np.ones((2, 3)), 1), {"out": np.zeros(3)}, r"`out` has shape \(3,\)"),
        ((np.ones(3), 1), {"out": np.zeros(3, np.float32)}, "`out` has dtype f32"),
        ((np.ones(3), 1), {"out": np.frombuffer(bytes(24))}, "read-only"),
        ((np.ones(3), 1), {"out": np.lib.stride_tricks.as_strided(np.zeros(1), (3,), (0,))}, "share memory"),
        ((np.ones(3), 1), {"out": np.zeros(3), "backend": "tpu"}, "no backend called 'tpu'"),
    ],
)
def test_a_refused_call_writes_nothing(arguments, keywords, message):
    with pytest.raises(lw.ArgumentError, match=f"(?s){message}.*Fix: "):
        scaled_sum(*arguments, **keywords)
    assert not keywords.get("out", np.zeros(1)).any()
