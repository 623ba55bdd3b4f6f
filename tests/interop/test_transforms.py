"""torch.vmap and torch.func give what they give for the same formula in PyTorch."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.tensors import CALLS, assert_same_gradients, double, leaves_like
from torch.func import grad, jacrev, vjp, vmap
from torch.testing import assert_close

import lanewise as lw
from lanewise import ops

layer = lw.fuse(lambda x, w: np.tanh(x @ w).sum())


def torchs_layer(x, w):
    return torch.tanh(x @ w).sum()


def attention(q):
    return ops.attention(q, q * 2, q + 1, causal=True)


def torchs_attention(q):
    return ((q @ q.mT * 2 / 8**0.5 + torch.full((3, 3), -torch.inf).triu(1)).softmax(-1)) @ (q + 1)


MORE = {
    "layer": (layer, torchs_layer, [(3, 9), (9, 10)]),
    "cumsum": (lambda x: ops.cumsum(x, axis=1), lambda x: x.cumsum(1), [(3, 8)]),
    "top_k": (lambda x: ops.top_k(x, 2)[0], lambda x: x.topk(2)[0], [(3, 8)]),
    "attention": (attention, torchs_attention, [(1, 2, 3, 8)]),
}
ALL = {name: CALLS[name] for name in ("swiglu", "softmax", "embedding", "fused", "custom_vjp")} | MORE


@pytest.mark.parametrize(("name", "way"), list(zip(ALL, itertools.cycle(["last, of one", "first"]))))
@pytest.mark.sample(1)
def test_vmap_with_autograd(name, way):
    ours, theirs, shapes = ALL[name]
    dims = (0,) * len(shapes) if way == "first" else (-1, *[None] * (len(shapes) - 1))
    ours(*leaves_like(shapes))
    shapes = [x if dim is None else (4, *x) if dim == 0 else (*x, 4) for x, dim in zip(shapes, dims, strict=True)]
    assert_same_gradients(vmap(ours, dims), vmap(theirs, dims), shapes)


@pytest.mark.parametrize("name", ["fused", "custom_vjp", "layer", "embedding"])
@pytest.mark.sample(0)
def test_each_items_gradient(name):
    ours, theirs, shapes = ALL[name]
    dims, tensors = (0, *[None] * (len(shapes) - 1)), leaves_like([(4, *shapes[0]), *shapes[1:]])

    def gradients(function):
        return vmap(grad(lambda *args: function(*args).sin().sum(), tuple(range(len(shapes)))), dims)(*tensors)

    assert_close(gradients(ours), gradients(theirs))


NESTS = {
    "vmap of vmap": lambda f, x, w: vmap(vmap(f, (0, None)), (None, 0))(x, torch.stack([w, 2 * w])),
    "grad of vmap": lambda f, x, w: grad(lambda w: vmap(f, (0, None))(x, w).square().sum())(w),
    "grad of grad": lambda f, x, w: grad(lambda x: grad(f, 1)(x, w).square().sum())(x),
    "backward of grad": lambda f, x, w: torch.autograd.grad(grad(f)(x, w.requires_grad_()).square().sum(), w),
    "vjp": lambda f, x, w: vjp(f, x, w)[1](torch.tensor(2.0, dtype=x.dtype)),
    "jacrev of jacrev": lambda f, x, w: jacrev(jacrev(f))(x[0], w),
    "nothing batched": lambda f, x, w: vmap(lambda y: y * f(x, w))(x),
    "nothing wanted": lambda f, x, w: grad(lambda y: (y * f(x, w)).sum())(x),
    "chunks": lambda f, x, w: vmap(f, (1, None), chunk_size=2)(x.T, w),
    "compiled": lambda f, x, w: torch.compile(
        lambda x, w: vmap(grad(lambda x, w: f(x, w), 1), (0, None))(x, w), backend="aot_eager", fullgraph=True
    )(x, w),
}


@pytest.mark.parametrize("name", NESTS)
@pytest.mark.sample(1)
def test_transforms_nest(name):
    x, w = (each.detach() for each in leaves_like([(3, 4), (4, 5)]))
    layer(x, w), layer(x[0], w)
    assert_close(NESTS[name](layer, x, w), NESTS[name](torchs_layer, x, w))


def test_writes_and_structures():
    @lw.fuse
    def step(state, change):
        state["x"] += change
        return {"same": state["x"], "rows": [state["x"] * k for k in range(12)], "none": None}

    x, change = torch.zeros(3, 2), torch.arange(6.0).reshape(2, 3)
    result = vmap(lambda x, change: step({"x": x}, change)["rows"], (1, 0))(x, change)
    assert_close([x, result[11]], [change.T, change * 11])
    with pytest.raises(lw.ArgumentError, match="in place"):
        vmap(lambda change: step({"x": x[:, 0]}, change)["same"])(change)


@pytest.mark.parametrize("how", ["func", "compile"])
def test_no_grad_inside_a_function_holds_where_gradients_are_off_outside(how):
    @lw.fuse
    def scaled(x):
        with torch.no_grad():
            scale = x * 2
        return (x * scale).sum()

    x = torch.tensor([1.0, 3.0], requires_grad=True)
    if how == "func":
        with torch.no_grad():
            assert grad(scaled)(x).tolist() == [2, 6]
    else:
        assert torch.autograd.grad(torch.compile(lambda x: scaled(x), backend="aot_eager")(x), x)[0].tolist() == [2, 6]


def test_what_a_transform_would_get_wrong_is_refused():
    x, noisy = torch.ones(2, 3), lw.fuse(lambda x: x + torch.rand(3))
    with pytest.raises(lw.ArgumentError, match="random"):
        vmap(noisy, randomness="different")(x)
    assert torch.equal(*vmap(noisy, randomness="same")(x))
    with pytest.raises(lw.ArgumentError, match="fused function"):
        vmap(lambda x: double(x, torch.empty(3), grid=3))(x)
    with pytest.raises(lw.ArgumentError, match="as an argument"):
        vmap(lambda x: lw.fuse(lambda y: x + y)(x))(x)
    with pytest.raises(lw.ArgumentError, match="as an argument"):
        grad(lambda x: lw.fuse(lambda y: x * y)(x).sum())(x)
    with pytest.raises(lw.ArgumentError, match="forward-mode"):
        torch.func.hessian(lambda x: ops.silu(x).sum())(x)


@pytest.mark.gpu
def test_on_a_gpu():
    for ours, theirs, shapes in (ALL[name] for name in ("fused", "layer", "cumsum", "custom_vjp")):
        assert_same_gradients(vmap(ours), vmap(theirs), [(4, *x) for x in shapes], device="cuda")
    x = torch.randn(4, 8, device="cuda")
    assert_close(vmap(grad(lambda x: ops.silu(x).sum()))(x), vmap(grad(lambda x: F.silu(x).sum()))(x))


@pytest.mark.parametrize("shape", [(2, 4, 3), (2, 0, 3), (2, 3, 0), (0, 2, 3)])
@pytest.mark.sample(2)
def test_a_custom_vjp_whose_first_call_is_a_batch(shape):
    def pair(x, w):
        return x * w, w * w

    def twice(function):
        return lambda x, w: sum(vmap(vmap(function, (0, None)), (1, None))(x, w)[k].sum() for k in range(2))

    ours = lw.custom_vjp(pair, lambda g, x, w: (g[0] * w, (g[0] * x).sum() + 2 * g[1] * w))
    assert_same_gradients(twice(ours), twice(pair), [shape, ()])


def test_one_tensor_along_two_axes_is_two_items():
    def difference(x, y):
        return x if x is y else x - 2 * y

    x, ours = torch.arange(9.0).reshape(3, 3), lw.fuse(difference)
    for axes in (0, 1), (0, None):
        assert_close(vmap(ours, axes)(x, x), vmap(difference, axes)(x, x))
