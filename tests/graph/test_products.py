"""Matrix products fuse with the steps after them. Small whole numbers make every sum exact."""

from dataclasses import replace

import numpy as np
import pytest
from support import gradients
from support.fusion import BF16, assert_as_numpy, assert_same, normal, whole

import lanewise as lw
from lanewise import ops
from lanewise.runtime import backends


def arrays(*shapes):
    return [whole(*shape, seed=k) for k, shape in enumerate(shapes)]


def count_of_products(plan):
    return sum("matmul" in kernel.operations for kernel in plan.kernels)


def test_a_linear_layer_is_one_kernel(backend):
    x, w, bias = normal(2, 9, 20), normal(35, 20, seed=1), normal(35, seed=2)
    layer = lw.fuse(lambda x, w, bias: ops.silu(x @ w.T + bias))
    exact = x.astype(np.float64) @ w.T + bias
    np.testing.assert_allclose(layer(x, w, bias, backend=backend), exact / (1 + np.exp(-exact)), atol=1e-5)
    (kernel,) = layer.explain(x, w, bias, backend=backend).kernels
    assert kernel.writes == ("out f32[2, 9, 35]",)


@pytest.mark.sample(host=1)
def test_two_products_share_a_kernel_and_keep_their_bits(backend):
    x, gate, up = (normal(*shape, seed=k).astype(BF16) for k, shape in enumerate([(9, 20), (35, 20), (35, 20)]))
    gated = lw.fuse(lambda x, gate, up: np.maximum(x @ gate.T, 0) * (x @ up.T))
    first, second = (ops.matmul(x, w.T, backend=backend) for w in (gate, up))
    assert_same(gated(x, gate, up, backend=backend), np.maximum(first, BF16.type(0)) * second)
    assert len(gated.explain(x, gate, up, backend=backend).kernels) == 1


FUNCTIONS = {
    "residual": (lambda a, b, c: c + a @ b, 1, 1),
    "transposed residual": (lambda a, b, c: c.T + a @ b, 1, 1),
    "transposed product": (lambda a, b, c: c + (a @ b).T, 1, 1),
    "several results": (lambda a, b, c: (a @ b, a @ b + c, (a @ b > 0).reshape(-1)), 1, 1),
    "shared right operand": (lambda a, b, c: a @ c - b.T @ c, 1, 1),
    "no shared operand": (lambda a, b, c: a @ b + c @ a, 2, 2),
    "products that do not meet": (lambda a, b, c: (a @ b, a @ c), 2, 2),
    "three products": (lambda a, b, c: a @ a + a @ b + a @ c, 2, 2),
    "computed operand": (lambda a, b, c: (a * 2) @ b + c, 2, 1),
    "two layers": (lambda a, b, c: np.maximum(a @ b, 0) @ c + a, 2, 2),
    "used at two places": (lambda a, b, c: a @ b + (a @ b).T, 2, 1),
    "sliced": (lambda a, b, c: (a @ b)[1:] + 1, 2, 1),
    "reduced": (lambda a, b, c: a @ b - (a @ b).max(axis=1, keepdims=True), 2, 1),
    "after a reduction": (lambda a, b, c: a @ b * c.sum(axis=1, keepdims=True), 2, 1),
    "vector": (lambda a, b, c: a @ b[0] + c[0], 1, 1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_what_joins_a_product(name):
    function, kernels, products = FUNCTIONS[name]
    plan = assert_as_numpy(function, *arrays(*[(9, 9)] * 3), backend="debug", kernels=kernels)
    assert count_of_products(plan) == products


@pytest.mark.parametrize("name", FUNCTIONS)
def test_tiny_matrices_fuse_with_everything(name, backend):
    assert_as_numpy(FUNCTIONS[name][0], *arrays(*[(4, 4)] * 3), backend=backend)


def test_a_write_that_is_no_matrix_in_memory_takes_a_copy():
    x, w = arrays((2, 3, 9), (9, 5))
    out = np.zeros((2, 4, 5), np.float32)[:, 1:]
    assert len(ops.matmul.explain(x, w, out=out).kernels) == 2
    assert_same(ops.matmul(x, w, out=out, backend="debug"), x @ w)


def accumulate(x, a, b):
    x += a @ b


def accumulate_a_part(x, a, b):
    x[1:, ::2] += a[1:] @ b[:, ::2]


def from_other_rows(x, a, b):
    x[:3] = x[6:] @ b + 1


def from_itself(x, a, b):
    x += x @ b


def from_overlapping_rows(x, a, b):
    x[1:] = a[1:] @ x


def shifted(x, a, b):
    x[1:] = x[:-1] + a[1:] @ b


def operand_changes_later(x, a, b):
    product = x @ b
    x[0] = 0
    return product + x


def product_changes_later(x, a, b):
    product = a @ b
    product[0] += x[0]
    return product


def replaced_operand(x, a, b):
    before = x.copy()
    x *= 2
    return (x.T @ a) @ before


@pytest.mark.parametrize(
    ("function", "kernels"),
    [
        *[(accumulate, 1), (accumulate_a_part, 1), (from_other_rows, 1), (from_itself, 2), (shifted, 2)],
        *[(from_overlapping_rows, 2), (operand_changes_later, 3), (product_changes_later, 2), (replaced_operand, 4)],
    ],
)
@pytest.mark.sample(5)
def test_writes_in_place(function, kernels):
    ours, theirs, fused = arrays(*[(9, 9)] * 3), arrays(*[(9, 9)] * 3), lw.fuse(function)
    assert len(fused.explain(*ours).kernels) == kernels
    result, expected = fused(*ours, backend="debug"), function(*theirs)
    assert_same(ours, theirs)
    if expected is not None:
        assert_same(result, expected)


def test_an_operand_may_be_a_result_that_takes_a_copy():
    x, w, other = arrays(*[(9, 9)] * 3)
    expected = x * 2, (x * 2).T @ w + x
    lw.fuse(lambda x, w: (x * 2, (x * 2).T @ w + x))(x, w, out=(x, other), backend="debug")
    assert_same((x, other), expected)


def test_accumulating_in_place(backend):
    x, a, b = arrays((19, 35), (19, 7), (7, 35))
    expected = x + a @ b
    lw.fuse(accumulate)(x, a, b, backend=backend)
    assert_same(x, expected)


def test_gradients_fuse_too():
    def layer(x, w):
        return (x * x) @ w.T

    x, w = gradients.normal(2, 3, 4), gradients.normal(4, 4, seed=1)
    gradients.check(layer, None, x, w)
    result, pullback = lw.vjp(layer, x, w)
    assert len(pullback.explain(result, wrt=0).kernels) == 1


def test_a_weights_gradient_is_not_stored_for_each_item():
    w, x = gradients.normal(3, 4), gradients.normal(5, 4, 2, seed=1)
    result, pullback = lw.vjp(ops.matmul, w, x)
    plan = pullback.explain(result, wrt=0)
    assert plan.kernels[-1].writes == ("out f64[3, 4]",) and "matmul" in plan.kernels[-1].operations


SSE, AVX2, AVX512 = ({"serial_workgroups": True, "register_bytes": size} for size in (256, 512, 2048))


@pytest.mark.parametrize(
    ("traits", "m", "k", "n", "schedule"),
    [
        ({}, 17, 20, 33, "in tiles"),
        ({"shared_bytes": 15 << 10}, 17, 9, 33, "in tiles"),
        ({}, 3, 300, 33, "in strips"),
        ({}, 3, 9, 5, "an element to each"),
        ({}, 3, 8200, 1, "chunks"),
        ({}, 35, 70, 1, "a row to each"),
        (SSE, 7, 35, 40, "in blocks"),
        (AVX2, 7, 35, 40, "in blocks"),
        (AVX512, 13, 9, 33, "in blocks"),
        (AVX2, 2, 35, 40, "a few rows"),
        (AVX2, 35, 41, 2, "a few columns"),
    ],
)
@pytest.mark.sample(4)
def test_the_debug_backend_finds_nothing(traits, m, k, n, schedule, monkeypatch):
    traits_of = backends.traits_of
    monkeypatch.setattr(backends, "traits_of", lambda *args: replace(traits_of(*args), **traits))
    a, b, c, bias = arrays((2, k, m), (k, n), (n, k), (n,))
    plan = assert_as_numpy(lambda a, b, c, bias: a @ b - a @ c.T + bias, a.mT, b, c, bias, backend="debug")
    assert schedule in plan.kernels[-1].schedule


@pytest.mark.parametrize("on", ["cpu", "debug"])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 512, 9), (1, 577, 131), (3, 600, 67), (70, 515, 2)])
@pytest.mark.sample(1)
def test_a_thin_product_reads_its_matrix_in_streams(on, rows, depth, columns):
    x, w, u = arrays((rows, depth), (columns, depth), (depth, columns))
    assert_as_numpy(lambda x, w, u: x @ w.T - x @ u, x, w, u, backend=on, kernels=1)
    assert_same(ops.matmul(x, w.astype(BF16).T, backend=on), x @ w.T)


@pytest.mark.sample(0)
def test_the_layers_of_a_residual_network_share_their_kernels():
    def network(x, layers):
        for w in layers.values():
            x = x + (x - x.max(axis=-1, keepdims=True)) % 3 @ w
        return x

    layers = {f"layers.{k}.weight": w for k, w in enumerate(arrays(*[(40, 40)] * 6))}
    plan = assert_as_numpy(network, whole(2, 9, 40), layers, backend="cpu", kernels=12)
    assert len({id(kernel.program) for kernel in plan.kernels[2:-1]}) == 2


def test_an_epilogue_follows_each_slab_of_rows():
    a, b, r = arrays((4100, 1), (8193, 2), (4100, 512))
    a, b = np.broadcast_to(a, (4100, 8193)), np.broadcast_to(b[:, :1], (8193, 512))
    fused = lw.fuse(lambda a, b, r: r + a @ b)
    assert len(fused.explain(a, b, r, backend="cpu").kernels) == 4
    assert_same(fused(a, b, r, backend="cpu"), r + a[:, :1] * b.sum(0))


@pytest.mark.parametrize(
    ("dtype", "value", "depth", "result"),
    [
        ("i2", 30_000, 8, "float32"),
        ("i4", -(2**31), 8, "float64"),
        ("u1", 255, 33_026, "float32"),
        ("i1", -128, 2**17, "float64"),
    ],
)
@pytest.mark.sample(1)
def test_integers_that_give_floats_do_not_wrap(dtype, value, depth, result):
    a = np.full((2, depth), value, dtype)
    np.testing.assert_allclose(ops.matmul(a, a.T, dtype=result), np.matmul(a, a.T, dtype="f8"), rtol=1e-5)


def test_bytes_that_give_floats_are_added_exactly_while_i32_holds_the_sum():
    a = np.full((2, 33_025), 255, np.uint8)
    assert_same(ops.matmul(a, a.T, dtype=np.float32), np.matmul(a, a.T, dtype="i8").astype("f4"))


def test_heads_that_lie_side_by_side_are_merged_without_a_copy():
    rng = np.random.default_rng(0)
    heads, w = rng.normal(size=(2, 10, 3, 8)).swapaxes(1, 2), rng.normal(size=(24, 16))

    def project(heads, w):
        return heads.swapaxes(1, 2).reshape(20, 24) @ w

    np.testing.assert_allclose(lw.fuse(project)(heads, w), project(heads, w), rtol=1e-12, atol=1e-12)
    assert len(lw.fuse(project).explain(heads, w).kernels) == 1


def test_one_copy_serves_a_matrix_and_its_transpose():
    rng = np.random.default_rng(0)
    heads, w = rng.normal(size=(2, 3, 10, 8)), rng.normal(size=(24, 20))

    def both(heads, w):
        merged = (heads * 2).swapaxes(1, 2).reshape(20, 24)
        return merged @ w, merged.T @ w.T

    for found, expected in zip(lw.fuse(both)(heads, w), both(heads, w), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-12)
    assert len(lw.fuse(both).explain(heads, w).kernels) == 3


def test_a_bias_joins_its_product_before_the_result_is_split():
    def parts(x, w, bias):
        first, second = np.split(x @ w + bias, 2, axis=1)
        return first @ second.T

    given = arrays((20, 30), (30, 40), (40,))
    assert_same(lw.fuse(parts)(*given), parts(*given))
    assert len(lw.fuse(parts).explain(*given).kernels) == 2
