"""sort, argsort and top_k against NumPy's stable sort, bit for bit."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from support import gradients

import lanewise as lw
from lanewise import ops
from lanewise.backends.interface import HOST
from lanewise.ir.types import FLOATS, INTEGERS
from lanewise.ops import sort_radix, sort_rows
from lanewise.ops.inputs import random_values, special_values
from lanewise.ops.oracles import widen
from lanewise.runtime import backends
from lanewise.runtime.routines import Routine


def sample(dtype, *shape):
    """With ties, the ends of the range, and NaNs of any sign and payload."""
    rng = np.random.default_rng(shape)
    x = random_values(rng, dtype, shape)
    if dtype is not lw.bool:
        chosen = rng.random(shape) < 0.2
        x[chosen] = rng.choice(special_values(dtype), shape)[chosen]
    return x


def stable_order(x):
    with np.errstate(invalid="ignore"):
        return np.argsort(widen(x), kind="stable")


def assert_same_bits(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(*(each.view(f"u{each.itemsize}") for each in (got, expected)))


def check_sorts(x, backend):
    order = stable_order(x)
    np.testing.assert_array_equal(ops.argsort(x, backend=backend), order)
    assert_same_bits(ops.sort(x, backend=backend), np.take_along_axis(x, order, -1))


def check_top(x, k, backend):
    order = x.shape[-1] - 1 - stable_order(x[..., ::-1])[..., : -k - 1 : -1]
    values, indices = ops.top_k(x, k, backend=backend)
    np.testing.assert_array_equal(indices, order)
    assert_same_bits(values, np.take_along_axis(x, order, -1))


def skip_without(dtype, backend):
    if dtype.bits == 64 and not backends.traits_of(backends.get(backend), HOST).has_int64:
        pytest.skip("this adapter has no 64-bit integers")


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, lw.bool], ids=str)
def test_every_dtype_through_the_radix_passes(dtype, backend):
    skip_without(dtype, backend)
    if backend in ("reference", "webgpu") and dtype not in (lw.bool, lw.f16, lw.i32, lw.f64):
        pytest.skip("each dtype is slow to compile here, so one of each size stands for the rest")
    check_sorts(sample(dtype, 4200), backend)


@pytest.mark.parametrize("length", [1, 2, 4, 5, 32, 33, 511, 512, 513, 2047, 2048, 2049, 4096, 4097, 16384, 16385])
def test_lengths_around_each_boundary(length, backend):
    check_sorts(sample(lw.f16, 3 if length > 64 else 259, length), backend)


def test_a_row_of_many_chunks(backend):
    x = sample(lw.i32, 20_000_003 if backend == "cuda" else 140_001)
    np.testing.assert_array_equal(ops.argsort(x, backend=backend), stable_order(x))


def test_chunks_of_several_tiles_and_places_of_64_bits(backend, monkeypatch):
    skip_without(lw.i64, backend)
    monkeypatch.setattr(sort_rows, "_LONGEST_NARROW", 0)
    monkeypatch.setattr(sort_radix, "chunk_length", lambda rows, length, items, traits: 2 * 256 * (items or 16))
    x = sample(lw.i32, 2, 20_011)
    np.testing.assert_array_equal(Routine(ops.argsort.body)(x, backend=backend), stable_order(x))


@pytest.mark.parametrize("length", [50, 4500])
def test_equal_elements_stay_in_order(length, backend):
    x = np.full(length, 255, np.uint8)
    np.testing.assert_array_equal(ops.argsort(x, backend=backend), np.arange(length))
    np.testing.assert_array_equal(ops.top_k(x * 0, 3, backend=backend)[1], [0, 1, 2])


@pytest.mark.parametrize("length", [20, 2300])
def test_any_strides(length, backend):
    x = sample(lw.i16, length, 4, 3).T[:, ::3, ::-1]
    check_sorts(x, backend)
    check_top(x, 2, backend)
    check_sorts(np.broadcast_to(x[0, 0], (2, 2, length)), backend)


@pytest.mark.parametrize(("length", "k"), [(64, 1), (65, 1), (65, 8), (700, 700), (4100, 3), (4100, 600), (30_011, 50)])
def test_top_k(length, k, backend):
    check_top(sample(lw.f32, 2, length), k, backend)
    rising = np.arange(length, dtype=np.float32)
    check_top(np.stack([rising, -rising]), k, backend)


def test_top_k_has_pytorchs_values():
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(sample(lw.f64, 5, 1000))
    values, indices = ops.top_k(x, 100)
    assert indices.dtype == torch.int64
    torch.testing.assert_close(values, torch.topk(x, 100).values, rtol=0, atol=0, equal_nan=True)


def test_the_debug_backend_finds_nothing():
    for x in sample(lw.f32, 3, 37), sample(lw.i16, 2100), sample(lw.i64, 4100):
        check_sorts(x, "debug")
        check_top(x, 2, "debug")
    check_top(sample(lw.i16, 2100), 300, "debug")


@pytest.mark.parametrize(
    "traits", [{"has_subgroups": False, "has_int64": False}, {"serial_workgroups": True}], ids=["least", "serial"]
)
def test_the_debug_backend_finds_nothing_in_other_targets_kernels(traits):
    @Routine
    def argsort(work, x):
        work.traits = replace(work.traits, **traits)
        return ops.argsort.body(work, x)

    for x in sample(lw.f32, 3, 37), sample(lw.u8, 600 if "serial_workgroups" in traits else 2100):
        np.testing.assert_array_equal(argsort(x, backend="debug"), stable_order(x))


def test_sorting_in_place(backend):
    x = sample(lw.i32, 4200)
    expected = np.sort(x)
    assert ops.sort(x, out=x, backend=backend) is x
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("dtype", [lw.u8, lw.f16, lw.f32, lw.f64], ids=str)
@pytest.mark.parametrize("op", [ops.sort, ops.argsort, lambda x: ops.top_k(x, 100)[1]], ids=["sort", "argsort", "top"])
def test_scratch_is_at_most_input_plus_output(op, dtype):
    x = sample(dtype, 1 << 20)
    op(x)
    tracemalloc.start()
    result = op(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.nbytes <= peak <= x.nbytes + 2 * result.nbytes


def test_inside_a_fused_function(backend):
    x = sample(lw.i32, 4, 100)
    ranks = lw.fuse(lambda x: ops.argsort(ops.argsort(x >> 1)) + 1)(x, backend=backend)
    np.testing.assert_array_equal(ranks, stable_order(stable_order(x >> 1)) + 1)


def test_gradients():
    x = gradients.normal(3, 80)
    gradients.check(ops.sort, lambda x: x.sort().values, x)
    gradients.check(lambda x: ops.top_k(x, 4)[0], lambda x: x.topk(4).values, x)


def test_the_order_of_a_tensor_that_needs_a_gradient():
    torch = pytest.importorskip("torch")
    x = torch.tensor([3.0, 1.0, 2.0], requires_grad=True)
    assert ops.argsort(x).tolist() == [1, 2, 0]
    ops.top_k(x, 2)[0].sum().backward()
    assert x.grad.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.sort(np.array(1.0)), "no axes"),
        (lambda: ops.argsort(3), "not an array"),
        (lambda: ops.top_k(np.ones(3), 4), "4 of a row's 3"),
        (lambda: ops.top_k(np.ones(3), -1), "from 0 to 3"),
        (lambda: ops.top_k(np.ones(3), 1.5), "k of top_k"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(lw.ArgumentError, match=message):
        call()
