"""`lw.tile_dot` on every backend, against NumPy in 64 bits."""

import numpy as np
import pytest
from support.tiles import assert_is_product, random, surrounded, wide

import lanewise as lw
from lanewise import ops


def product_kernel(size=256, math="accurate"):
    @lw.kernel(workgroup_size=size, math=math)
    def product(a, b, out, shape: lw.comptime):
        rows, columns, depth = shape
        top, left = lw.group_id(1) * rows, lw.group_id() * columns
        acc = lw.tile_zeros((rows, columns), a.dtype.widened)
        for k in range(0, a.shape[1], depth):
            acc = lw.tile_dot(
                lw.tile_load(a, (top, k), (rows, depth)), lw.tile_load(b, (k, left), (depth, columns)), acc
            )
        lw.tile_store(out, (top, left), acc)

    return product


def multiply(run, a, b, dtype, shape, size=256, math="accurate", layout="rows"):
    out = surrounded(np.zeros((len(a), b.shape[1]), dtype.numpy), layout)
    around = out.base.copy()
    groups = -(-out.shape[1] // shape[1]), -(-out.shape[0] // shape[0])
    run(product_kernel(size, math), a, b, out, shape, groups=groups)
    found = out.copy()
    out[...] = 0
    assert out.base.tobytes() == around.tobytes(), "it wrote outside the array"
    return found


@pytest.mark.parametrize("layouts", ["rows rows", "rows columns", "columns rows", "columns columns", "odd odd"])
@pytest.mark.parametrize("dtype", [lw.bf16, lw.f32, lw.i8], ids=str)
@pytest.mark.sample(host=1)
def test_any_layout_and_ragged_edges(run, layouts, dtype):
    first, second = layouts.split()
    a, b = surrounded(random(0, (75, 333), dtype), first), surrounded(random(1, (333, 69), dtype), second)
    result = dtype if dtype is lw.bf16 else dtype.widened
    assert_is_product(multiply(run, a, b, result, (64, 64, 32), 128, layout=first), a, b)


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((16, 16, 16), 256),
        ((32, 48, 80), 64),
        ((48, 16, 32), 32),
        ((64, 96, 48), 256),
        ((128, 256, 64), 256),
        ((128, 80, 128), 128),
        ((192, 32, 16), 256),
        ((256, 64, 32), (16, 16)),
        ((256, 256, 64), 512),
        ((256, 48, 16), 512),
        ((320, 16, 16), 128),
        ((16, 272, 16), 32),
    ],
    ids=str,
)
@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.sample(host=2)
def test_any_shape_and_workgroup(run, shape, size, layout):
    size = 256 if run.backend == "webgpu" and size == 512 else size
    a = surrounded(random(0, (shape[0] + 9, 200), lw.f16), layout)
    b = surrounded(random(1, (200, shape[1] + 7), lw.f16), layout)
    assert_is_product(multiply(run, a, b, lw.f16, shape, size), a, b)


@pytest.mark.parametrize("dtype", [lw.f64, lw.f8e4m3, lw.f8e5m2, lw.u8, lw.i16, lw.i32, lw.i64], ids=str)
@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.sample(host=3)
def test_the_other_types(run, dtype, layout):
    if run.backend == "webgpu" and dtype.bits == 64:
        pytest.skip("64-bit types are optional in WebGPU")
    a, b = surrounded(random(0, (70, 100), dtype)), surrounded(random(1, (100, 40), dtype), layout)
    found = multiply(run, a, b, dtype.widened, (64, 32, 32), 128)
    assert_is_product(found, a, b, 2.0**-52 if dtype is lw.f64 else 2.0**-23)


@pytest.mark.parametrize(("dtype", "epsilon"), [(lw.f32, 2.0**-9 / 100), (lw.f8e4m3, 2.0**-13 * 32 / 100)], ids=str)
@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.sample(host=1)
def test_fast_math_keeps_what_tf32_and_the_fp8_instruction_do(run, dtype, epsilon, layout):
    """Each factor of TF32 is cut to 10 bits. The fp8 instruction cuts each of a step's 32 terms to 13."""
    a, b = surrounded(random(0, (70, 100), dtype)), surrounded(random(1, (100, 40), dtype), layout)
    assert_is_product(multiply(run, a, b, lw.f32, (64, 32, 32), 128, "fast"), a, b, epsilon + 2.0**-23)


@pytest.mark.parametrize(
    ("dtype", "row", "column", "expected"),
    [
        (lw.f8e4m3, [128] + [0.125] * 4095, [128] + [0.125] * 4095, 16384 + 4095 / 64),
        (lw.bf16, [1] * 4096, [1] * 4096, 4096),
        (lw.f16, [256, 256, -256, -256], [256] * 4, 0),
        (lw.f32, [1 + 2**-20], [1 + 2**-2], (1 + 2**-20) * 1.25),
    ],
    ids=["fp8", "bf16", "f16", "f32"],
)
@pytest.mark.sample(host=1)
def test_sums_keep_the_bits_of_f32(run, dtype, row, column, expected):
    a, b = (surrounded(np.array([x], dtype.numpy)) for x in (row, column))
    assert multiply(run, a, b.T, lw.f32, (64, 16, 128), 128).item() == expected


@pytest.mark.sample(host=2)
def test_the_kernel_of_the_manual(run):
    @lw.kernel(workgroup_size=256)
    def linear_gelu(x, w, bias, out):
        row, column = lw.group_id(1) * 128, lw.group_id(0) * 256
        acc = lw.tile_zeros((128, 256), lw.f32)
        for k in range(0, x.shape[1], 64):
            a = lw.tile_load(x, (row, k), (128, 64))
            b = lw.tile_load(w, (column, k), (256, 64))
            acc = lw.tile_dot(a, b.T, acc)
        lw.tile_store(out, (row, column), ops.gelu(acc + lw.tile_load(bias, (column,), (256,))))

    import torch

    x, w, bias = random(0, (130, 136), lw.bf16, 0.3), random(1, (264, 136), lw.bf16, 0.3), random(2, 264, lw.bf16)
    out = np.empty((130, 264), np.float32)
    run(linear_gelu, x, w, bias, out, groups=(2, 2))
    expected = torch.nn.functional.gelu(torch.from_numpy(wide(x) @ wide(w).T + wide(bias)))
    np.testing.assert_allclose(out, expected, atol=2e-5)


@pytest.mark.parametrize(("rows", "size"), [(128, 256), (32, 64), (256, 512)])
@pytest.mark.sample(host=1)
def test_attention_with_the_next_scores_in_flight(run, rows, size):
    size = min(size, 256) if run.backend == "webgpu" else size

    @lw.kernel(workgroup_size=size)
    def attend(q, k, v, out):
        head, top = lw.group_id(1), lw.group_id() * rows
        queries = lw.tile_load(q, (head, top, 0), (rows, 64))
        scores = lw.tile_dot(queries, lw.tile_load(k, (head, 0, 0), (64, 64)).T)
        peak, total, acc = lw.tile_full((rows, 1), -1e30, lw.f32), 0.0, lw.tile_zeros((rows, 64), lw.f32)
        for left in range(0, min(top + rows, k.shape[1]), 64):
            following = lw.tile_dot(queries, lw.tile_load(k, (head, left + 64, 0), (64, 64)).T)
            if left + 64 > top:
                is_seen = left + lw.tile_index((64,), 0) <= top + lw.tile_index((rows, 1), 0)
                scores = lw.select(is_seen, scores, -1e30)
            higher = lw.maximum(peak, scores.max(axis=1, keepdims=True))
            weights, fade = lw.exp(scores - higher), lw.exp(peak - higher)
            total = total * fade + weights.sum(axis=1, keepdims=True)
            acc = lw.tile_dot(v.dtype(weights), lw.tile_load(v, (head, left, 0), (64, 64)), acc * fade)
            peak, scores = higher, following
        lw.tile_store(out, (head, top, 0), acc / total)

    q, k, v = (random(seed, (2, 200, 48), lw.f16, 0.5) for seed in range(3))
    out = np.empty_like(q)
    run(attend, q, k, v, out, groups=(-(-200 // rows), 2))
    weights = np.tril(np.exp(wide(q) @ wide(k).mT))
    np.testing.assert_allclose(out, weights @ wide(v) / weights.sum(-1, keepdims=True), atol=2e-3)


@pytest.mark.parametrize("dtype", [lw.f16, lw.f32], ids=str)
@pytest.mark.sample(host=2)
def test_computed_tiles_on_either_side_and_either_way_round(run, dtype):
    @lw.kernel(workgroup_size=128)
    def powers(x, out):
        a = lw.tile_load(x, (0, 0), (64, 64))
        square = x.dtype(a @ a.T)
        lw.tile_store(out, (0, 0, 0), square @ x.dtype(a + 1))
        lw.tile_store(out, (1, 0, 0), x.dtype(square + a).T @ square)
        lw.tile_store(out, (2, 0, 0), a @ x.dtype(square - a).T)

    x, out = np.random.default_rng(0).integers(-2, 3, (64, 64)), np.empty((3, 64, 64), np.float32)
    run(powers, x.astype(dtype.numpy), out, groups=1)
    square = x @ x.T
    np.testing.assert_array_equal(out, [square @ (x + 1), (square + x).T @ square, x @ (square - x).T])


def test_loops_that_skip_stop_and_read_their_bounds(run):
    """Each workgroup has several tiles of the result, and of the inner axis the blocks that a list names."""

    @lw.kernel(workgroup_size=128)
    def sparse(a, b, starts, blocks, out):
        for row in range(lw.group_id(), len(starts) - 1, lw.group_count()):
            acc = lw.tile_zeros((64, 32), lw.f32)
            for entry in range(starts[row], starts[row + 1]):
                if blocks[entry] == 1:
                    continue
                k = blocks[entry] * 32
                acc = lw.tile_dot(lw.tile_load(a, (row * 64, k), (64, 32)), lw.tile_load(b, (k, 0), (32, 32)), acc)
            lw.tile_store(out, (row * 64, 0), acc)

    rng, counts = np.random.default_rng(0), [3, 0, 20, 1, 11]
    a, b = rng.integers(-3, 4, (320, 128)), rng.integers(-3, 4, (128, 32))
    blocks, out = rng.integers(0, 4, sum(counts), np.int32), np.empty((320, 32), np.float32)
    starts = np.cumsum([0, *counts], dtype=np.int32)
    run(sparse, a.astype(np.float16), b.astype(np.float16), starts, blocks, out, groups=2)
    for row, own in enumerate(np.split(blocks, starts[1:-1])):
        times = np.repeat(np.bincount(own, minlength=4) * [1, 0, 1, 1], 32)
        np.testing.assert_array_equal(out[row * 64 : row * 64 + 64], a[row * 64 : row * 64 + 64] * times @ b)


@pytest.mark.sample(host=1)
def test_more_unrolled_steps_than_stages_and_a_tile_that_stays(run):
    @lw.kernel(workgroup_size=128)
    def against_the_first(x, out):
        first, acc = lw.tile_load(x, (0, 0), (64, 16)), None
        for k in lw.unroll(range(12)):
            acc = lw.tile_dot(first, lw.tile_load(x, (64 * k, 0), (64, 16)).T, acc)
        lw.tile_store(out, (0, 0), acc)

    x, out = np.random.default_rng(0).integers(-3, 4, (768, 16)), np.empty((64, 64), np.float32)
    run(against_the_first, x.astype(np.float16), out, groups=1)
    np.testing.assert_array_equal(out, x[:64] @ x.reshape(12, 64, 16).sum(0).T)


def test_an_operand_that_the_kernel_has_just_written(run):
    @lw.kernel(workgroup_size=128)
    def squared_twice(x):
        for _ in range(2):
            a = lw.tile_load(x, (0, 0), (64, 64))
            lw.tile_store(x, (0, 0), a @ a)

    shift = np.roll(np.eye(64), 1, axis=1) * np.arange(64) % 3
    x = shift.astype(np.float16)
    run(squared_twice, x, groups=1)
    np.testing.assert_array_equal(x, np.linalg.matrix_power(shift, 4))


@pytest.mark.parametrize(("top", "left", "fill"), [(-5, -8, 0), (3, 5, 0), (0, 0, 2)])
def test_corners_and_fills_that_no_copy_engine_takes(run, top, left, fill):
    @lw.kernel(workgroup_size=128)
    def shifted(x, out, top, left, fill: lw.comptime):
        a = lw.tile_load(x, (top, left if left % 8 else -8), (64, 32), fill=fill)
        b = lw.tile_load(x, (top, -8), (64, 32))
        lw.tile_store(out, (top, -8), a @ b.T)

    x, out = np.random.default_rng(0).integers(-3, 4, (40, 24)), np.zeros((64, 64), np.float16)
    run(shifted, x.astype(np.float16), out, top, left, fill, groups=1)
    left = left if left % 8 else -8
    a = np.pad(x, 64, constant_values=fill)[64 + top : 128 + top, 64 + left : 96 + left]
    expected = np.zeros((192, 192))
    expected[64 + top : 128 + top, 56:120] = a @ np.pad(x, 64)[64 + top : 128 + top, 56:88].T
    np.testing.assert_array_equal(out, expected[64:128, 64:128])


def test_tiles_beside_the_work_of_single_invocations(run):
    @lw.kernel(workgroup_size=256)
    def mixed(x, out, count):
        scale = lw.shared(lw.f16, (64, 16))
        if lw.local_id() < 64:
            scale[lw.local_id(), lw.local_id() % 16] = lw.local_id()
        total = lw.group_sum(lw.i32(1))
        product = lw.tile_load(x, (0, 0), (64, 16)) @ lw.tile_load(scale, (0, 0), (64, 16)).T
        lw.tile_store(out, (0, 0), product + total)
        count[0] += lw.i32(out[lw.local_id() % 64, 1])

    x, out, count = np.random.default_rng(0).integers(-3, 4, (64, 16)), np.empty((64, 64), np.float32), np.int32([0])
    run(mixed, x.astype(np.float16), out, count, groups=1)
    expected = x[:, np.arange(64) % 16] * np.arange(64) + 256
    np.testing.assert_array_equal(out, expected)
    assert count == 4 * expected[:, 1].sum()


@pytest.mark.sample(host=1)
def test_an_empty_inner_axis_and_a_broadcast_batch(run):
    @lw.kernel(workgroup_size=128)
    def batched(a, b, out):
        item, acc = lw.group_id(), lw.tile_zeros((64, 16), lw.f32)
        for k in range(0, a.shape[-1], 16):
            acc = lw.tile_dot(lw.tile_load(a, (item, 0, k), (64, 16)), lw.tile_load(b, (item, k, 0), (16, 16)), acc)
        lw.tile_store(out, (item, 0, 0), acc)

    for depth in (0, 40):
        a, b = random(0, (3, 20, depth), lw.bf16), np.broadcast_to(random(1, (depth, 8), lw.bf16), (3, depth, 8))
        out = np.full((3, 20, 8), np.nan, lw.bf16.numpy)
        run(batched, a, b, out, groups=3)
        assert_is_product(out, a, b)


@pytest.mark.parametrize(("left", "right", "depth"), [(lw.u8, lw.i8, 32), (lw.i8, lw.u8, 48)], ids=str)
@pytest.mark.sample(host=1)
def test_signed_and_unsigned_bytes_mix(run, left, right, depth):
    a, b = surrounded(random(0, (64, 70), left)), surrounded(random(1, (70, 16), right), "columns")
    assert_is_product(multiply(run, a, b, lw.i32, (64, 16, depth), 128), a, b)


@pytest.mark.parametrize(("dtype", "start"), [(lw.u8, 0), (lw.u16, 1), (lw.u32, 0)], ids=str)
@pytest.mark.sample(1)
def test_several_operands_from_one_packed_load(run, dtype, start):
    @lw.kernel(workgroup_size=128)
    def halves(packed, b, out):
        acc, factor = lw.tile_zeros((64, 16), lw.f32), lw.tile_full((64, 32), 1, lw.f32)
        for k in range(0, packed.shape[1], 32):
            words = lw.tile_load(packed, (0, k + start), (64, 32))
            for half in lw.unroll(range(2)):
                left = lw.f16(lw.f32(words >> 4 * half & 15) * factor)
                acc = lw.tile_dot(left, lw.tile_load(b, (half, k + start, 0), (32, 16)), acc)
            factor = -factor
        lw.tile_store(out, (0, 0), acc)

    packed, b = random(0, (50, 304), dtype), random(1, (2, 304, 16), lw.i8).astype(np.float16)
    out, signs = np.empty((50, 16), np.float32), (-1) ** (np.arange(304 - start) // 32)
    run(halves, packed, b, out, groups=1)
    own = wide(packed)[:, start:]
    np.testing.assert_array_equal(out, sum((own >> 4 * k & 15) * signs @ wide(b[k, start:]) for k in range(2)))
