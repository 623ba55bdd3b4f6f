import math
import os
import subprocess
import sys
from math import inf, nan

import numpy as np
import pytest
import torch
from support.differences import skipping_past_adapter_limits
from support.fusion import normal

import lanewise as lw
from lanewise import ops
from lanewise.ir.types import INTEGERS
from lanewise.ops.catalog.oracles import identical

LIKE_NUMPY = ["sum", "prod", "mean", "var", "std", "max", "min", "argmax", "argmin", "any", "all"]
ALONG_ROWS = {
    "sum": lambda x, **call: ops.sum(x, -1, **call),
    "var": lambda x, **call: ops.var(x, -1, **call),
    "softmax": ops.softmax,
    "layer_norm": ops.layer_norm,
}
WEIGHT = 1


def assert_same(got, expected, rtol=0):
    np.testing.assert_allclose(got, np.asarray(expected), rtol=rtol, strict=True)


@pytest.mark.parametrize("name", LIKE_NUMPY)
@pytest.mark.sample(5)
def test_result_types_are_numpys(name):
    for dtype in (lw.bool, *INTEGERS, lw.f16, lw.f32, lw.f64):
        x = np.array([[1, 0, 3], [2, 2, 2]]).astype(dtype.numpy)
        assert_same(getattr(ops, name)(x, 1, backend="reference"), getattr(np, name)(x, 1), rtol=1e-3)


@pytest.mark.parametrize("name", LIKE_NUMPY)
@pytest.mark.parametrize(("shape", "axis"), [((0,), None), ((3, 0), 0), ((3, 0), 1), ((3, 0), None), ((), None)])
@pytest.mark.filterwarnings("ignore::RuntimeWarning:numpy", "ignore:Mean of empty", "ignore:Degrees of freedom")
def test_empty_arrays_and_arrays_without_axes(name, shape, axis, backend):
    x = np.full(shape, 3, np.float32)
    try:
        expected = getattr(np, name)(x, axis)
    except ValueError:
        with pytest.raises(lw.ArgumentError, match=f"no {name} of no elements"):
            getattr(ops, name)(x, axis, backend=backend)
    else:
        assert_same(getattr(ops, name)(x, axis, backend=backend), expected)


def test_no_axes_reduce_nothing(backend):
    x = np.array([[1, -2]], np.int8)
    assert_same(ops.sum(x, (), backend=backend), x.astype(np.int64))
    assert_same(ops.max(np.array(2.5), -1, backend=backend), 2.5)


@pytest.mark.parametrize(("axis", "message"), [(2, "no axis 2"), ((0, -2), "twice"), ("0", "not an integer")])
def test_a_bad_axis_is_refused(axis, message):
    with pytest.raises(lw.ArgumentError, match=message):
        ops.sum(np.ones((2, 2)), axis)


def test_what_is_no_array_is_refused():
    with pytest.raises(lw.ArgumentError, match="`x` of sum is None"):
        ops.sum(None)


def test_nan_is_the_greatest(backend):
    assert math.isnan(ops.max([2, nan, 5], backend=backend))
    assert ops.argmax([2, nan, 5], backend=backend) == 1


def test_a_position_counts_in_row_major_order_whatever_the_layout(backend):
    x = np.zeros((40, 50), np.float32).T
    x[3, 39] = x[4, 0] = 1
    assert ops.argmax(x, backend=backend) == 3 * 40 + 39


def test_the_first_of_equal_peaks_wins_across_chunks(backend):
    x = np.zeros(300_000, np.int8)
    x[[70_001, 70_002, 299_999]] = -1
    assert ops.argmin(x, backend=backend) == 70_001


@pytest.mark.parametrize("name", ALONG_ROWS)
@pytest.mark.sample(host=1)
def test_views_and_foreign_layouts_give_what_a_dense_copy_does(name, backend):
    x = normal(24, 40)
    unaligned = np.frombuffer(bytes(1) + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for view in (x.T, x[::-1, ::-1], np.broadcast_to(x[0], (5, 40)), x[::2, ::3], x.astype(">f4"), unaligned):
        dense = ALONG_ROWS[name](np.array(view, np.float32, order="C"), backend=backend)
        np.testing.assert_allclose(ALONG_ROWS[name](view, backend=backend), dense, atol=1e-5, strict=True)


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_unaligned_rows_after_aligned_ones(dtype, backend):
    assert ops.sum(np.ones((3, 6), dtype), 1, backend=backend).tolist() == [6, 6, 6]
    assert ops.sum(np.arange(21, dtype=dtype).reshape(3, 7)[:, 1:], 1, backend=backend).tolist() == [21, 63, 105]


def test_an_out_that_overlaps_the_input(backend):
    x = np.arange(1, 6, dtype=np.float32)
    ops.residual_add(x[:-1], x[1:], out=x[1:], backend=backend)
    assert x.tolist() == [1, 3, 5, 7, 9]
    rows = np.arange(4000, dtype=np.float32).reshape(100, 40)
    expected = rows.sum(1)
    assert_same(ops.sum(rows, 1, out=rows.ravel()[-100:], backend=backend), expected)


def test_a_read_only_out_is_refused(backend):
    out = np.zeros(2)
    out.flags.writeable = False
    with pytest.raises(lw.ArgumentError, match="read-only"):
        ops.sum(np.ones((2, 3)), 1, out=out, backend=backend)
    assert not out.any()


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.sample(0)
def test_more_than_2_to_the_31_bytes(backend):
    assert ops.sum(np.ones(2**31 + 8, np.uint8), backend=backend) == 2147483656


def typical_error(sums, rows):
    return np.sqrt(np.mean((sums / rows.sum(1, np.float64) - 1) ** 2))


def uniform_rows(length):
    return np.random.default_rng(length).random((max(2**20 // length, 128), length), np.float32)


@pytest.mark.parametrize("length", [30, 500, 1000, 16_000, 270_001])
def test_sums_are_as_accurate_as_numpys_pairwise_sums(length, backend):
    x = uniform_rows(length)
    with skipping_past_adapter_limits():
        sums = ops.sum(x, 1, backend=backend)
    # From 128 rows, the ratio of two such estimates has a standard deviation of 0.09.
    assert typical_error(sums, x) <= 1.3 * typical_error(x.sum(1), x)


@pytest.mark.parametrize("length", [30, 256, 5000, 50_000])
def test_the_error_of_a_column_sum_does_not_grow_with_its_length(length, backend):
    x = uniform_rows(length)
    columns = np.ascontiguousarray(x.T)
    error = typical_error(ops.sum(columns, 0, backend=backend), x)
    assert error <= min(np.finfo(np.float32).eps, typical_error(columns.sum(0), x))


def test_a_sum_goes_on_growing_where_a_running_total_would_stall(backend):
    assert ops.sum(np.broadcast_to(np.float32(1), 2**24 + 2**20), backend=backend) == 2**24 + 2**20
    assert ops.sum(np.ones(1024, lw.bf16.numpy), backend=backend) == 1024


@pytest.mark.parametrize("name", ALONG_ROWS)
@pytest.mark.parametrize("length", [5, 24, 128, 1001, 20_000, 2**18 + 8])
def test_a_rows_bits_depend_on_neither_its_neighbours_nor_its_address(name, length, backend):
    x = normal(min(2**19 // length + 1, 70), length)
    together = ALONG_ROWS[name](x, backend=backend)[-1]
    shifted = np.concatenate([x[0, :1], x[-1]])[1:]
    assert identical(ALONG_ROWS[name](shifted, backend=backend), together).all()
    assert identical(ALONG_ROWS[name](x[::-1][:2], backend=backend)[0], together).all()


@pytest.mark.sample(0)
def test_bits_repeat_for_any_thread_count():
    script = """
import hashlib, numpy as np
from lanewise import ops
x = np.random.default_rng(0).standard_normal((1500, 1001), np.float32)
results = ops.sum(x), ops.sum(x, 0), ops.var(x, 1), ops.logsumexp(x), ops.softmax(x, 0), ops.layer_norm(x)
print(hashlib.sha256(b"".join(each.tobytes() for each in results)).hexdigest())
"""
    environments = ({**os.environ, "LANEWISE_THREADS": n, "LANEWISE_BACKEND": "cpu"} for n in ("1", "2", "7"))
    assert len({subprocess.check_output([sys.executable, "-c", script], env=env) for env in environments}) == 1


def test_logsumexp_is_pytorchs(backend):
    x = np.array([[1, 2, 3], [inf, 0, -inf], [-inf] * 3, [nan, inf, 0], [-1e4, -1e4, -inf], [3e38] * 3], np.float32)
    for each in (x, x[:, :0], np.arange(6).reshape(2, 3)):
        assert_same(ops.logsumexp(each, 1, backend=backend), torch.logsumexp(torch.from_numpy(each), 1), rtol=1e-6)


@pytest.mark.parametrize("name", [*LIKE_NUMPY, "logsumexp"])
def test_a_reduction_along_rows_is_one_kernel(name):
    assert len(getattr(ops, name).explain(np.ones((64, 3000), np.float32), -1).kernels) == 1


@lw.func
def larger_in_size(a, b):
    return b if abs(b) > abs(a) else a


@lw.elementwise
def hypotenuse(a, b):
    return lw.sqrt(a * a + b * b)


def plain_sum(a, b):
    return a + b


@pytest.mark.parametrize(
    ("fn", "identity", "expected"),
    [
        (larger_in_size, 0, -12),
        (hypotenuse, 0.0, 13),
        (plain_sum, np.float32(0), -5),
        (lambda a, b: a * b, 1, -144),
        (lw.minimum, inf, -12),
        (max, -inf, 4),
        (np.add, 0, -5),
    ],
)
def test_reduce_takes_any_kind_of_function(fn, identity, expected, backend):
    assert_same(
        ops.reduce(fn, np.array([3, 4, -12], np.float32), identity, backend=backend), np.float32(expected), 1e-6
    )


def test_reduce_follows_a_changed_global(monkeypatch):
    @lw.func
    def add(a, b):
        return a + b + WEIGHT * a * b

    x = np.array([2, 3])
    assert ops.reduce(add, x, 0) == 11
    monkeypatch.setitem(globals(), "WEIGHT", 10)
    assert ops.reduce(add, x, 0) == 65


def test_reduce_takes_the_ends_of_64_bit_types_as_identities(backend):
    assert ops.reduce(min, np.zeros(0, np.uint64), 2**64 - 1, backend=backend) == 2**64 - 1
    assert ops.reduce(max, np.full(100, 1 - 2**63), -(2**63), backend=backend) == 1 - 2**63


def test_reduce_fuses_with_its_input(backend):
    @lw.fuse
    def peak(x):
        return ops.reduce(larger_in_size, x * 2, 0, axis=1)

    x = np.array([[1, -3, 3]], np.int16)
    assert_same(peak(x, backend=backend), np.array([-6], np.int16))
    assert len(peak.explain(x).kernels) == 1


@pytest.mark.parametrize(
    ("fn", "identity", "message"),
    [
        (3, 0, "not a function"),
        (max, -inf, "not a number of the array's type, u8"),
        (max, 256, "identity"),
        (max, 0.5, "identity"),
        (max, None, "identity"),
        (lambda a, b: a / b, 1, "cannot pass its result back"),
        (lambda a, b: (a, b), 1, "a tuple"),
        (lambda a: a, 1, "Fix:"),
    ],
)
def test_reduce_refuses(fn, identity, message):
    with pytest.raises(lw.Error, match=message) as caught:
        ops.reduce(fn, np.ones(3, np.uint8), identity)
    assert not isinstance(caught.value, lw.InternalError)
