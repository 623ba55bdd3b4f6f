"""`@` where it is made of tiles: in every shape that the rule may choose, and at the sizes that bring in copies."""

import numpy as np
import pytest
from support.quantized import weights
from support.tiles import assert_is_product, random, surrounded, whole_numbers, wide

import lanewise as lw
from lanewise import ops
from lanewise.templates.products import repacking, tile_shapes


@pytest.mark.parametrize("rank", range(0, 60, 4))
@pytest.mark.sample(host=3)
def test_each_shape_with_an_epilogue_in_place(call, rank, monkeypatch):
    def some_shape(job, dtype, traits):
        shapes = sorted(tile_shapes._Model(job, dtype, traits).shapes(), reverse=True)
        return shapes[rank * 7 % len(shapes)]

    def step(a, b, x, row, column):
        before = x + 1
        x += a @ b * column - row
        return before * 2 + a @ b

    monkeypatch.setattr(tile_shapes, "choose", some_shape)
    a, b, x, row, column = (
        whole_numbers(k, s, lw.f16) for k, s in enumerate([(270, 72), (72, 264), (270, 264), 264, (270, 1)])
    )
    b, expected_x = b.T.copy().T if rank % 8 else b, wide(x)
    expected = step(wide(a), wide(b), expected_x, wide(row), wide(column))
    np.testing.assert_array_equal(call(step, a, b, x, row, column), expected)
    np.testing.assert_array_equal(x, expected_x)


@pytest.mark.parametrize(
    ("left", "right", "result", "math"),
    [
        (lw.bf16, lw.bf16, lw.bf16, "accurate"),
        (lw.f8e4m3, lw.f8e5m2, lw.f32, "accurate"),
        (lw.f8e4m3, lw.f8e5m2, lw.f32, "fast"),
        (lw.i8, lw.i8, lw.i32, "accurate"),
        (lw.i8, lw.bf16, lw.f32, "accurate"),
        (lw.f32, lw.f32, lw.f32, "fast"),
        (lw.f16, lw.f64, lw.f64, "accurate"),
    ],
    ids=str,
)
@pytest.mark.parametrize("layout", ["rows", "columns", "odd"])
def test_operands_that_are_repacked(call, left, right, result, math, layout, monkeypatch):
    monkeypatch.setattr(repacking, "_FEWEST_COPIED", 1)
    a, b = (
        surrounded(whole_numbers(0, (2, 67, 45), left), layout),
        surrounded(whole_numbers(1, (45, 35), right), layout),
    )
    found = call(lambda a, b: ops.matmul(a, b, dtype=result), a, b, math=math)
    np.testing.assert_array_equal(wide(found), wide(a) @ wide(b))


@pytest.mark.parametrize("depth", [1, 17])
@pytest.mark.parametrize("layout", ["rows", "columns", "odd"])
def test_the_surroundings_of_views_stay_out(call, depth, layout):
    a, b = (surrounded(random(k, shape, lw.bf16), layout) for k, shape in enumerate([(33, depth), (depth, 41)]))
    assert_is_product(call(lambda a, b: a @ b, a, b), a, b)


def test_small_terms_of_fp8_are_not_lost_beside_a_large_one(call):
    a = np.array([[128] + [0.125] * 4095] * 16, lw.f8e4m3.numpy)
    assert (call(lambda a: a @ a.T, a) == 16384 + 4095 / 64).all()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "depth", "math"),
    [
        *((dtype, 1000, "accurate") for dtype in (lw.bf16, lw.f16, lw.f32, lw.f64, lw.f8e4m3)),
        *((dtype, 1024, "fast") for dtype in (lw.f32, lw.f8e4m3)),
        (lw.f32, 5000, "accurate"),
        (lw.bf16, 20000, "accurate"),
    ],
    ids=str,
)
def test_a_rows_bits_are_the_same_in_every_tile(dtype, depth, math):
    a, b = random(0, (3000, depth), dtype), random(1, (depth, 2000), dtype)
    multiply = lw.fuse(lambda a, b: ops.matmul(a, b, dtype=dtype.widened), math=math)
    whole = multiply(a, b, backend="cuda")
    if math != "fast":
        assert_is_product(whole[::97], a[::97], b, 2.0**-52 if dtype is lw.f64 else 2.0**-23)
    for rows in (1, 16, 40, 200, 700):
        np.testing.assert_array_equal(multiply(a[77 : 77 + rows], b, backend="cuda"), whole[77 : 77 + rows])


@pytest.mark.parametrize(
    ("dtype", "sides"),
    [(lw.bf16, (9, 70, 20)), (lw.f16, (3, 16400, 1)), (lw.f32, (5, 4200, 3)), (lw.f64, (9, 70, 20))],
    ids=str,
)
@pytest.mark.sample(host=1)
def test_portable_products_have_the_same_bits_everywhere(backend, dtype, sides):
    if backend == "webgpu" and (dtype.bits > 16 or sides[1] > 100):
        pytest.skip("WebGPU need not have an fma, and its software driver ends long loops")
    a, b = random(0, sides[:2], dtype), random(1, sides[1:], dtype)
    multiply = lw.fuse(lambda a, b: ops.matmul(a, b, dtype=dtype.widened), math="portable")
    found = multiply(a, b, backend=backend)
    np.testing.assert_array_equal(found, multiply(a, b, backend="debug"))
    assert_is_product(found, a, b)


@pytest.mark.gpu
def test_replays_and_cuda_graphs_follow_the_addresses():
    import torch

    pairs = [[torch.randint(-2, 3, (256, 256), device="cuda").half() for _ in range(2)] for _ in range(4)]
    assert all(torch.equal(ops.matmul(a, b), a @ b) for a, b in pairs * 2)
    graph, (a, b) = torch.cuda.CUDAGraph(), pairs[0]
    with torch.cuda.graph(graph):
        found = ops.matmul(a, b)
    a.copy_(pairs[1][0])
    graph.replay()
    assert torch.equal(found, a @ b)


@pytest.mark.parametrize(
    ("dtype", "bits", "group", "shape", "rows"),
    [
        (lw.bf16, 4, 128, (130, 640), 3),
        (lw.f16, 8, 12, (20, 300), 40),
        (lw.bf16, 4, 1024, (2, 17, 2048), 1),
        (lw.bf16, 4, 6, (20, 66), 20),
    ],
    ids=str,
)
@pytest.mark.sample(2)
def test_quantised_weights_are_exact_and_take_an_epilogue(call, dtype, bits, group, shape, rows):
    codes, scales, w = weights(shape, bits, group)
    x, bias = np.zeros((rows, shape[-1]), dtype.numpy), random(0, shape[-2], lw.f32)
    picked = np.random.default_rng(0).permutation(shape[-1])[:rows]
    x[np.arange(rows), picked] = 1

    def linear(x, codes, scales, bias):
        return ops.matmul(x, ops.dequantize(codes, scales).astype(dtype).mT, dtype=lw.f32) + bias

    w, args = w.astype(dtype.numpy).swapaxes(-1, -2), (codes, surrounded(scales), bias)
    np.testing.assert_array_equal(call(linear, x, *args), w[..., picked, :].astype(np.float32) + bias)
    x = random(1, x.shape, dtype)
    assert_is_product(call(linear, surrounded(x), *args[:2], 0 * bias), x, w)


@pytest.mark.parametrize(("dtype", "bits", "group", "rows"), [(lw.bf16, 4, 128, 3), (lw.f16, 8, 768, 130)], ids=str)
@pytest.mark.sample(1)
def test_narrow_rows_meet_quantised_weights_of_f32(call, dtype, bits, group, rows):
    codes, scales, w = weights((140, 2304), bits, group)
    x = random(1, (rows, 2304), dtype)
    found = call(lambda x, codes, scales: x @ ops.dequantize(codes, scales).T, x, codes, scales)
    assert found.dtype == np.float32
    assert_is_product(found, x, w.T)


@pytest.mark.parametrize("rank", range(0, 24, 4))
@pytest.mark.sample(1)
def test_groups_in_each_shape(call, rank, monkeypatch):
    def some_shape(job, dtype, traits, groups=0):
        shapes = sorted(tile_shapes._Model(job, dtype, traits).shapes(), reverse=True)
        return shapes[rank * 7 % len(shapes)]._replace(is_persistent=bool(rank % 8))

    def with_gradient(x, w, offsets, seed):
        y, pull = lw.vjp(lambda w: ops.grouped_matmul(x, w, offsets), w)
        return np.concatenate([y, pull(seed)[0].reshape(-1, 136)])

    monkeypatch.setattr(tile_shapes, "choose", some_shape)
    x, w, seed = (whole_numbers(k, s, lw.f16) for k, s in enumerate([(400, 72), (4, 72, 136), (400, 136)]))
    offsets, rows = np.array([5, 300, 300, 317, 390], np.int32), np.arange(400)[:, None]
    own = wide(x) * ((offsets[:-1, None, None] <= rows) & (rows < offsets[1:, None, None]))
    expected = np.concatenate([(own @ wide(w)).sum(0), *own.swapaxes(1, 2) @ wide(seed)])
    np.testing.assert_array_equal(call(with_gradient, x, w, offsets, seed), expected)
