"""`@` where it is made of tiles: in every shape that the rule may choose, and at the sizes that bring in copies."""

from dataclasses import replace

import numpy as np
import pytest
from support.tiles import assert_is_product, on_the_gpu, random, surrounded, wide

import lanewise as lw
from lanewise import ops
from lanewise.runtime import backends
from lanewise.templates.products import jobs, repacking, tile_shapes

DEVICES = ["debug", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("sm_90", "sm_86", "sm_75"))]


@pytest.fixture(params=DEVICES)
def call(request, monkeypatch):
    """Runs a function fused, on a GPU with some architecture's code, or on the debug backend with Hopper's plans."""
    name, traits_of = request.param, backends.traits_of
    jobs._specialize.cache_clear()
    if name == "debug":
        hopper = {"has_tensor_cores": True, "has_warpgroups": True}
        monkeypatch.setattr(backends, "traits_of", lambda *args: replace(traits_of(*args), **hopper))
    elif name != "sm_90":
        monkeypatch.setenv("LANEWISE_GPU", name)

    def run(function, *arrays, math="accurate"):
        if name == "debug":
            return lw.fuse(function, math=math)(*arrays, backend="debug")
        with on_the_gpu(arrays) as placed:
            return lw.asarray(lw.fuse(function, math=math)(*placed)).numpy()

    yield run
    jobs._specialize.cache_clear()


def whole_numbers(seed, shape, dtype=lw.bf16):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype.numpy)


@pytest.mark.parametrize("rank", range(0, 60, 4))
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
