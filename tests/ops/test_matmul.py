"""matmul against NumPy. Small whole numbers make every sum exact, so the results must be equal."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support import gradients
from support.fusion import assert_as_numpy, assert_same

import lanewise as lw
from lanewise import ops
from lanewise.backends.interface import HOST
from lanewise.runtime import backends


def whole(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def check(a, b, backend):
    assert_same(ops.matmul(a, b, backend=backend), a @ b)


@pytest.mark.parametrize(
    ("m", "k", "n"),
    [
        *[(1, 1, 1), (15, 3, 17), (16, 1, 16), (63, 15, 65), (64, 16, 64), (65, 17, 63), (1, 40, 300), (300, 31, 1)],
        *[(128, 8, 384), (129, 7, 257), (255, 9, 255), (385, 129, 33), (12, 128, 32), (13, 257, 31)],
        *[(4, 7, 64), (5, 9, 70), (2, 16, 2100), (8, 256, 33), (9, 256, 33), (3, 515, 95), (3, 64, 1), (3, 127, 1)],
        *[(5, 32, 1), (5, 8192, 1), (3, 8193, 1), (4, 0, 70), (0, 4, 5), (4, 5, 0)],
    ],
)
@pytest.mark.sample(host=11)
def test_sizes_around_each_boundary(m, k, n, backend):
    check(whole(m, k), whole(k, n), backend)


@pytest.mark.parametrize("turned", [(), (0,), (1,), (0, 1)], ids=str)
@pytest.mark.sample(host=2)
def test_enough_tiles_for_any_device(turned, backend):
    m, n = (2050, 2180) if backend in ("cpu", "cuda") else (130, 260)
    shapes = (m, 21), (21, n)
    check(*(whole(*each[::-1]).T if k in turned else whole(*each) for k, each in enumerate(shapes)), backend)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        *[((40,), (40,)), ((9,), (2, 9, 300)), ((2, 3, 50), (50,)), ((2, 1, 20, 5), (3, 5, 33))],
        *[((3, 20, 5), (5, 33)), ((3, 20, 5), (1, 1, 5, 33)), ((20, 5), (3, 5, 33)), ((70, 2, 3), (70, 3, 2))],
    ],
    ids=str,
)
def test_vectors_and_batches(a, b, backend):
    check(whole(*a), whole(*b), backend)


@pytest.mark.sample(host=1)
def test_any_strides(backend):
    check(whole(2, 41, 60)[::-1, 1:, ::3], whole(20, 71)[::-1, 1:], backend)
    check(np.broadcast_to(whole(20, 1), (20, 9)), np.broadcast_to(whole(30), (9, 30)), backend)
    check(whole(40, 300).T, whole(80)[::2], backend)
    check(whole(300, 3).T, whole(90, 301)[:, 1:].T, backend)
    check(whole(2, 3, 600)[..., ::2], whole(2, 300, 180)[..., ::-2], backend)


@pytest.mark.parametrize("types", ["??", "bb", "Hh", "ii", "qq", "ee", "dd", "be", "ef", "if"])
@pytest.mark.sample(host=1)
def test_dtypes_follow_numpy(types, backend):
    traits = backends.traits_of(backends.get(backend), HOST)
    if np.result_type(*types).itemsize == 8 and not (traits.has_int64 and traits.has_float64):
        pytest.skip("this adapter lacks a 64-bit type")
    check(whole(20, 33, dtype=types[0]), whole(33, 40, dtype=types[1]), backend)
    check(whole(2, 260, dtype=types[0]), whole(260, 130, dtype=types[1]), backend)


def test_integers_wrap(backend):
    check(whole(20, 40, dtype=np.int32) * 123_456_789, whole(40, 20, dtype=np.int32) * 1001, backend)


@pytest.mark.parametrize("columns", [1, 2, 40])
def test_narrow_floats_add_up_in_f32(columns, backend):
    a, b = np.ones((20, 1000), bfloat16), np.ones((1000, columns), bfloat16)
    assert_same(ops.matmul(a, b, backend=backend), np.full((20, columns), 1000, bfloat16))


def test_padding_never_meets_an_infinity(backend):
    a, b = whole(20, 5), whole(5, 40)
    a[3, 4], b[4, 7] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        assert_same(ops.matmul(a, b, backend=backend), (a[:, :, None] * b).sum(1))


@pytest.mark.parametrize("columns", [1, 5, 200, 270])
@pytest.mark.sample(host=2)
def test_a_rows_bits_do_not_depend_on_the_other_rows(columns, backend):
    a, b = (gradients.normal(*shape).astype(np.float32) for shape in ((260, 300), (300, columns)))
    assert_same(ops.matmul(a[7:8], b, backend=backend), ops.matmul(a, b, backend=backend)[7:8])


@pytest.mark.parametrize(("m", "n"), [(2, 2), (1, 40), (3, 90), (17, 17), (2, 1)])
@pytest.mark.sample(host=1)
def test_error_does_not_grow_with_the_inner_axis(m, n, backend):
    k = 1_000_000 if backend in ("cpu", "cuda") else 8192 + 300
    a, b = np.full((k, m), 0.1, np.float32).T, np.full((k, n), 0.1, np.float32)
    np.testing.assert_allclose(ops.matmul(a, b, backend=backend), k * 0.01, rtol=1e-5)


def test_error_does_not_grow_in_a_gradient():
    x = np.full((1000, 1000, 2), 0.1, np.float32)
    _, pullback = lw.vjp(ops.matmul, x, np.ones((2, 2), np.float32))
    np.testing.assert_allclose(pullback(x, wrt=1)[1], 10000, rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.int16, bfloat16])
@pytest.mark.sample(host=1)
def test_chunks_of_batches_and_views(dtype, backend):
    a, b = whole(2, 1, 3, 8200, dtype=dtype)[..., ::-1], whole(3, 2, 8200, dtype=dtype).mT
    assert_same(ops.matmul(a, b, backend=backend), (a.astype(np.int64) @ b.astype(np.int64)).astype(dtype))


def test_chunks_of_many_rows():
    a, b = np.broadcast_to(whole(4097, 1), (4097, 8193)), whole(8193, 2)
    assert_same(ops.matmul(a, b, backend="cpu"), a[:, :1] * b.sum(0) + 0)
    assert_same(ops.matmul(a, b[:, 0], backend="cpu"), a[:, 0] * b[:, 0].sum() + 0)


@pytest.mark.sample(host=1)
def test_an_infinity_outlasts_the_later_chunks(backend):
    a = np.ones((2, 8200), np.float32)
    a[0, 5] = np.inf
    assert ops.matmul(a, np.ones((8200, 2), np.float32), backend=backend).tolist() == [[np.inf] * 2, [8200] * 2]


@pytest.mark.sample(0)
def test_a_long_rows_bits_do_not_depend_on_the_other_rows(backend):
    k = 4200 if backend == "reference" else 8192 + 300
    a, b = (gradients.normal(*shape).astype(np.float32) for shape in ((40, k), (k, 7)))
    wide = np.tile(b, 6)
    expected = ops.matmul(a, b, backend=backend)
    assert_same(ops.matmul(a[:1], b, backend=backend), expected[:1])
    assert_same(ops.matmul(a[:8], wide, backend=backend)[:, :7], expected[:8])
    assert_same(ops.matmul(a[:4], wide, backend=backend)[:, :7], expected[:4])


@pytest.mark.parametrize("k", [0, 1, 17])
def test_nothing_around_a_view_is_read(k, backend):
    def among_nans(x):
        around = np.full((x.shape[0] + 2, x.shape[1] + 4), np.nan, x.dtype)
        around[1:-1, 3:-1] = x
        return around[1:-1, 3:-1]

    a, b = whole(19, k), whole(k, 35)
    assert_same(ops.matmul(among_nans(a), among_nans(b.T).T, backend=backend), a @ b)
    assert_same(ops.matmul(among_nans(a.T).T, among_nans(b), backend=backend), a @ b)


@pytest.mark.sample(host=1)
def test_sums_are_wider_than_their_operands(backend):
    ones = np.ones((2, 4096), bfloat16)
    assert ops.matmul(ones, ones.T, backend=backend).tolist() == [[4096] * 2] * 2
    assert ops.matmul(np.float16([256, 256, -256, -256]), np.float16([256] * 4), backend=backend) == 0


@pytest.mark.parametrize(
    ("operands", "result"), [(bfloat16, np.float32), (np.int8, np.int32), (np.float32, np.float16)]
)
def test_the_sums_are_rounded_once_to_dtype(operands, result, backend):
    a, b = (whole(3, 301) * 7 + 1).astype(operands), (whole(301, 2) * 9 + 2).astype(operands)
    exact = a.astype(np.float64) @ b.astype(np.float64)
    assert_same(ops.matmul(a, b, dtype=result, backend=backend), exact.astype(result))


def test_a_wider_dtype_widens_the_sums():
    assert ops.matmul(np.int32([2**30] * 2), np.int32([4, 4]), np.int64) == 2**33
    assert ops.matmul(np.float32([2**24, 1]), np.float32([1, 1]), np.float64) == 2**24 + 1


def test_floats_do_not_give_integers():
    with pytest.raises(lw.ArgumentError, match="cannot give i32 for operands of f32 and f32"):
        ops.matmul(whole(2), whole(2), dtype=np.int32)


def test_lists_are_arrays():
    assert ops.matmul([np.ones(2), np.arange(2.0)], [3, 4]).tolist() == [7, 4]


def test_a_column_gives_the_same_bits_whichever_way_the_matrix_lies(backend):
    a, v = (gradients.normal(*shape).astype(np.float32) for shape in ((300, 70), (70,)))
    assert_same(ops.matmul(np.asfortranarray(a), v, backend=backend), ops.matmul(a, v, backend=backend))


@pytest.mark.sample(1)
@pytest.mark.parametrize(("k", "n"), [(301, 37), (1101, 37), (2101, 2)])
def test_every_cpu_kernel_adds_in_the_same_order(k, n):
    a, b = (gradients.normal(*shape).astype(np.float32) for shape in ((101, k), (k, n)))
    expected = ops.matmul(a, b, backend="cpu")
    np.testing.assert_allclose(expected, a.astype(np.float64) @ b, atol=2e-4)
    for left, right in (a[:1], b), (a[:1], np.asfortranarray(b)), (np.asfortranarray(a), np.asfortranarray(b)):
        assert_same(ops.matmul(left, right, backend="cpu"), expected[: len(left)])


def test_blocks_for_each_processor(processor):
    check(whole(19, 1030), whole(37, 1030).T, "cpu")


def test_out_may_be_an_operand(backend):
    a = whole(40, 40)
    expected = a @ a
    assert_same(ops.matmul(a, a, out=a, backend=backend), expected)


def test_the_operator_on_traced_arrays(backend):
    assert_as_numpy(
        lambda x, w: np.maximum(x @ w.T, 0) + np.matmul(x, x.T), whole(20, 9), whole(20, 9), backend=backend
    )
    assert_as_numpy(lambda x: [1, 2, 3] @ x.astype(np.float64), whole(3, 4), backend="cpu")


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((3, 4), (4, 5)),
        ((4,), (4,)),
        ((4,), (2, 4, 5)),
        ((2, 3, 4), (4,)),
        ((2, 3, 4), (4, 5)),
        ((2, 1, 3, 4), (3, 4, 2)),
    ],
    ids=str,
)
def test_gradients(a, b):
    gradients.check(lambda a, b: a @ b, None, gradients.normal(*a), gradients.normal(*b, seed=1))


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (np.ones((2, 3)), np.ones((4, 2)), r"\(2, 3\) and \(4, 2\)"),
        (np.ones((2, 3, 3)), np.ones((4, 3, 3)), "do not broadcast"),
        (np.ones(()), np.ones(3), "`a` of matmul has no axes"),
        (np.ones(3), 2.0, "`b` of matmul is 2.0"),
    ],
)
def test_bad_arguments(a, b, message):
    with pytest.raises(lw.ArgumentError, match=message):
        ops.matmul(a, b)
