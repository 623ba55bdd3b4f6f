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
from lanewise.ops.catalog.inputs import random_values, special_values
from lanewise.ops.catalog.oracles import widen
from lanewise.ops.ordering import radix, threshold
from lanewise.ops.ordering import rows as sort_rows
from lanewise.runtime import backends
from lanewise.runtime.call.routines import Routine
from lanewise.runtime.call.workspace import ShapeInference

TARGETS = {
    "gpu": {"serial_workgroups": False, "units": 132, "shared_bytes": 48 << 10},
    "least": {"serial_workgroups": False, "shared_bytes": 16 << 10, "has_subgroups": False, "has_int64": False},
    "serial": {"serial_workgroups": True},
}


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


def check_top(x, k, backend, top_k=ops.top_k):
    order = x.shape[-1] - 1 - stable_order(x[..., ::-1])[..., : -k - 1 : -1]
    values, indices = top_k(x, k, backend=backend)
    np.testing.assert_array_equal(indices, order)
    assert_same_bits(values, np.take_along_axis(x, order, -1))


def skip_without(dtype, backend):
    if dtype.bits == 64 and not backends.traits_of(backends.get(backend), HOST).has_int64:
        pytest.skip("this adapter has no 64-bit integers")


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, lw.bool], ids=str)
@pytest.mark.sample(host=1)
def test_every_dtype_through_the_radix_passes(dtype, backend):
    skip_without(dtype, backend)
    if backend in ("reference", "webgpu") and dtype not in (lw.bool, lw.f16, lw.i32, lw.f64):
        pytest.skip("each dtype is slow to compile here, so one of each size stands for the rest")
    check_sorts(sample(dtype, 4200), backend)


@pytest.mark.parametrize("length", [1, 2, 4, 5, 32, 33, 511, 512, 513, 2047, 2048, 2049, 4096, 4097, 16384, 16385])
@pytest.mark.sample(host=5)
def test_lengths_around_each_boundary(length, backend):
    check_sorts(sample(lw.f16, 3 if length > 64 else 259, length), backend)


@pytest.mark.parametrize("shape", [(70_001,), (40, 129), (2, 20_000)], ids=str)
@pytest.mark.sample(1)
def test_the_cpus_buckets_keep_the_order_of_zeros_and_nans_whatever_the_spread(shape):
    rng = np.random.default_rng(0)
    bunched = 1 + 2.0 ** -rng.integers(1, 53, shape) * rng.integers(1, 30, shape)
    few = rng.choice([0, -0.0, np.nan, -np.nan, 1], shape)
    for x in sample(lw.f64, *shape), bunched, few, np.sort(bunched)[..., ::-1].copy(), np.full(shape, -0.0):
        assert_same_bits(ops.sort(x, backend="cpu"), np.sort(x, kind="stable"))


@pytest.mark.sample(host=1)
def test_a_row_of_many_chunks(backend):
    x = sample(lw.i32, 20_000_003 if backend == "cuda" else 140_001)
    np.testing.assert_array_equal(ops.argsort(x, backend=backend), stable_order(x))


@pytest.mark.sample(host=1)
def test_batches_of_several_chunks(backend, monkeypatch):
    monkeypatch.setattr(radix, "batch_size", lambda rows, chunks, chunk, traits: 2)
    x = sample(lw.i32, 2, 40_011)
    for where in {backend, "debug" if backend == "reference" else backend}:
        np.testing.assert_array_equal(Routine(ops.argsort.body)(x, backend=where), stable_order(x))


@pytest.mark.sample(host=1)
def test_chunks_of_several_tiles_and_places_of_64_bits(backend, monkeypatch):
    skip_without(lw.i64, backend)
    monkeypatch.setattr(sort_rows, "_LONGEST_NARROW", 0)
    monkeypatch.setattr(radix, "chunk_length", lambda rows, length, items, traits: 2 * 256 * (items or 16))
    x = sample(lw.i32, 2, 20_011)
    np.testing.assert_array_equal(Routine(ops.argsort.body)(x, backend=backend), stable_order(x))


@pytest.mark.parametrize("length", [50, 4500])
@pytest.mark.sample(host=1)
def test_equal_elements_stay_in_order(length, backend):
    x = np.full(length, 255, np.uint8)
    np.testing.assert_array_equal(ops.argsort(x, backend=backend), np.arange(length))
    np.testing.assert_array_equal(ops.top_k(x * 0, 3, backend=backend)[1], [0, 1, 2])


@pytest.mark.parametrize("length", [20, 2300])
@pytest.mark.sample(host=1)
def test_any_strides(length, backend):
    x = sample(lw.i16, length, 4, 3).T[:, ::3, ::-1]
    check_sorts(x, backend)
    check_top(x, 2, backend)
    check_sorts(np.broadcast_to(x[0, 0], (2, 2, length)), backend)


@pytest.mark.parametrize(("length", "k"), [(64, 1), (65, 1), (65, 8), (700, 700), (4100, 3), (4100, 600), (30_011, 50)])
@pytest.mark.sample(host=3)
def test_top_k(length, k, backend):
    check_top(sample(lw.f32, 2, length), k, backend)
    rising = np.arange(length, dtype=np.float32)
    check_top(np.stack([rising, -rising]), k, backend)


@pytest.mark.parametrize("dtype", [lw.u8, lw.f16, lw.f32, lw.i64], ids=str)
@pytest.mark.parametrize(("shape", "ks"), [((5, 2100), (400, 2099, 2100)), ((33_001,), (4200, 33_000))], ids=str)
@pytest.mark.sample(host=1)
def test_top_k_of_much_of_the_row(dtype, shape, ks, backend):
    skip_without(dtype, backend)
    if backend == "webgpu" and dtype is not lw.f32:
        pytest.skip("each dtype is slow to compile here, and the reference backend runs the same kernels")
    for k in ks:
        check_top(sample(dtype, *shape), k, backend)


@pytest.mark.sample(host=0)
def test_top_k_cuts_through_ties_that_span_chunks(backend):
    zeros_and_nans = np.array([0, -0.0, np.nan, -np.nan, 1, -np.inf], np.float32)
    x = np.random.default_rng(0).choice(zeros_and_nans, (2, 50_000))
    nans = np.isnan(x[0]).sum()
    for k in (9000, nans, nans + 1, 30_000, 49_999):
        check_top(x, k, backend)
    check_top(np.zeros_like(x), 20_000, backend)


@pytest.mark.sample(host=1)
def test_top_k_with_places_of_64_bits_and_any_strides(backend, monkeypatch):
    skip_without(lw.i64, backend)
    monkeypatch.setattr(sort_rows, "_LONGEST_NARROW", 0)
    x = sample(lw.i16, 17_000, 4, 2).T[:, ::3, ::-1]
    check_top(x, 3000, backend, Routine(ops.top_k.body))


def test_top_k_has_pytorchs_values():
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(sample(lw.f64, 5, 1000))
    values, indices = ops.top_k(x, 100)
    assert indices.dtype == torch.int64
    torch.testing.assert_close(values, torch.topk(x, 100).values, rtol=0, atol=0, equal_nan=True)


@pytest.mark.sample(0)
def test_the_debug_backend_finds_nothing():
    for x in sample(lw.f32, 3, 37), sample(lw.i16, 2100), sample(lw.i64, 4100):
        check_sorts(x, "debug")
        check_top(x, 2, "debug")
    check_top(sample(lw.i16, 2100), 300, "debug")


@pytest.mark.parametrize(
    "traits", [{"has_subgroups": False, "has_int64": False}, {"serial_workgroups": True}], ids=["least", "serial"]
)
@pytest.mark.sample(1)
def test_the_debug_backend_finds_nothing_in_other_targets_kernels(traits):
    @Routine
    def argsort(work, x):
        work.traits = replace(work.traits, **traits)
        return ops.argsort.body(work, x)

    for x in sample(lw.f32, 3, 37), sample(lw.u8, 600 if "serial_workgroups" in traits else 2100):
        np.testing.assert_array_equal(argsort(x, backend="debug"), stable_order(x))


def top_k_on(traits):
    @Routine
    def top_k(work, x, k):
        work.traits = replace(work.traits, **traits)
        return ops.top_k.body(work, x, k)

    return top_k


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.sample(1)
def test_the_debug_backend_finds_nothing_in_the_radix_select(target, monkeypatch):
    top_k, length = top_k_on(TARGETS[target]), 600 if target == "serial" else 2100
    check_top(sample(lw.i16, 2, length), 300, "debug", top_k)
    monkeypatch.setattr(threshold, "_SHORTEST_CHUNK", 256 if target == "serial" else 1024)
    check_top(sample(lw.f16, 2, length), length - 9, "debug", top_k_on(TARGETS[target]))


def test_sorting_in_place(backend):
    x = sample(lw.i32, 4200)
    expected = np.sort(x)
    assert ops.sort(x, out=x, backend=backend) is x
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("dtype", [lw.u8, lw.f16, lw.f32, lw.f64], ids=str)
@pytest.mark.parametrize("op", [ops.sort, ops.argsort, lambda x: ops.top_k(x, 100)[1]], ids=["sort", "argsort", "top"])
@pytest.mark.sample(1)
def test_scratch_is_at_most_input_plus_output(op, dtype):
    x = sample(dtype, 1 << 20)
    op(x)
    tracemalloc.start()
    result = op(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.nbytes <= peak <= x.nbytes + 2 * result.nbytes


@pytest.mark.parametrize("dtype", [lw.u8, lw.f16, lw.f32, lw.f64], ids=str)
@pytest.mark.parametrize("shape", [(1 << 19,), (256, 2048)], ids=str)
@pytest.mark.sample(0)
def test_top_k_takes_at_most_input_plus_output_from_the_allocator(dtype, shape):
    x = sample(dtype, *shape)
    for k in (shape[-1] // share for share in (300, 100, 30, 9, 8, 2, 1)):
        ops.top_k(x, k)
        tracemalloc.start()
        output = sum(each.nbytes for each in ops.top_k(x, k))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert output <= peak <= x.nbytes + 2 * output, k


class Meter(ShapeInference):
    """Runs nothing, and adds up every allocation."""

    allocated = 0

    def empty(self, shape, dtype):
        part = super().empty(shape, dtype)
        self.allocated += part.size * dtype.itemsize
        return part


@pytest.mark.parametrize("dtype", [lw.u8, lw.f16, lw.f32, lw.f64], ids=str)
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.sample(1)
def test_top_k_scratch_is_at_most_input_plus_output_for_every_k(dtype, target):
    cpu = backends.get("cpu")
    traits = replace(backends.traits_of(cpu, HOST), **TARGETS[target])
    if dtype.bits == 64 and not traits.has_int64:
        pytest.skip("this target has no 64-bit keys")
    long_rows = [(1, 4097), (3, 16_385), (64, 50_257), (1, 1 << 26), (1, 5 << 30 if traits.has_int64 else 1 << 30)]
    cases = [(shape, k) for shape in ((9, 65), (9, 600), (1, 2100)) for k in range(1, shape[1] + 1)]
    cases += [(shape, k) for shape in long_rows for k in {round(shape[1] ** (step / 80)) for step in range(81)}]
    cases += [(shape, shape[1] - 1) for shape in long_rows]
    for shape, k in cases:
        work = Meter("top_k", traits)
        results = ops.top_k.body(work, work.empty(shape, dtype), k)
        arrays = sum(each.size * each.dtype.itemsize for each in results) + shape[0] * shape[1] * dtype.itemsize
        assert work.allocated - arrays <= arrays, (shape, k)


def test_inside_a_fused_function(backend):
    x = sample(lw.i32, 4, 100)
    ranks = lw.fuse(lambda x: ops.argsort(ops.argsort(x >> 1)) + 1)(x, backend=backend)
    np.testing.assert_array_equal(ranks, stable_order(stable_order(x >> 1)) + 1)


def test_gradients():
    x = gradients.normal(3, 80)
    gradients.check(ops.sort, lambda x: x.sort().values, x)
    gradients.check(lambda x: ops.sort(x, 0), lambda x: x.sort(0).values, x)
    gradients.check(lambda x: ops.sort(x, None), lambda x: x.flatten().sort().values, x)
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
        (lambda: ops.sort(np.array(1.0)), "at least one axis"),
        (lambda: ops.argsort(np.ones((2, 2)), axis=2), "no axis 2"),
        (lambda: ops.argsort(3), "not an array"),
        (lambda: ops.top_k(np.ones(3), 4), "4 of a row's 3"),
        (lambda: ops.top_k(np.ones(3), -1), "from 0 to 3"),
        (lambda: ops.top_k(np.ones(3), 1.5), "k of top_k"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(lw.ArgumentError, match=message):
        call()
