"""Under jax.jit, jax.grad and jax.vmap, against the same formulas in JAX."""

import dataclasses
import functools

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops

jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def draw(request):
    """Random arrays, on a device that is JAX's default for the test."""
    try:
        device = jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip("needs JAX for CUDA")
    rng = np.random.default_rng(0)
    with jax.default_device(device), jax.default_matmul_precision("highest"):
        yield lambda *shape, dtype=np.float32: jnp.asarray(rng.standard_normal(shape).astype(dtype))


def assert_close(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for x, y in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        np.testing.assert_allclose(x, y, rtol=2e-4, atol=2e-5)


def is_native(function, *args):
    text = jax.jit(function).lower(*args).as_text()
    return "lanewise_" in text and "callback" not in text


@lw.fuse
def layer(x, params, gain):
    return {"y": np.tanh(x @ params["w"] + params["b"]) * gain, "top": x.argmax(axis=-1)}


def plain_layer(x, params, gain):
    return {"y": jnp.tanh(x @ params["w"] + params["b"]) * gain, "top": x.argmax(axis=-1)}


def test_jit_grad_and_vmap(draw):
    x, params = draw(3, 5, 8), {"w": draw(8, 4), "b": draw(4)}

    def everything(f):
        def loss(params, x, gain):
            return (f(x, params, gain)["y"] ** 2).sum()

        each = jax.vmap(jax.value_and_grad(loss, (0, 2)), (None, 1, None))
        return jax.jit(f)(x, params, 0.5), jax.jit(each)(params, x, 0.5), jax.grad(loss, 1)(params, x, 2.0)

    assert_close(everything(layer), everything(plain_layer))
    assert is_native(jax.grad(lambda x: layer(x, params, 2.0)["y"].sum()), x)


@lw.elementwise
def bump(x, y):
    return x * y if x > 0 else lw.exp(x)


def plain_norm(x, w):
    return x / jnp.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w


PAIRS = {
    "elementwise": (bump, lambda x, y: jnp.where(x > 0, x * y, jnp.exp(x))),
    "math": (lw.atan2, jnp.arctan2),
    "norm": (lambda x, w: ops.rms_norm(x, w, eps=1e-6), plain_norm),
    "routine": (lambda x, w: ops.cumsum(x * w, axis=1), lambda x, w: jnp.cumsum(x * w, axis=1)),
    "stop": (lambda x, w: ops.tanh(x) * lw.stop_gradient(w), lambda x, w: jnp.tanh(x) * jax.lax.stop_gradient(w)),
    "f64 inside": (lw.fuse(lambda x, w: (x * np.arange(6.0)) @ np.diag(w)), lambda x, w: x * jnp.arange(6.0) * w),
    "captured": (lambda x, w: lw.fuse(lambda x: np.sin(x * w))(x), lambda x, w: jnp.sin(x * w)),
    "only captured": (lambda x, w: lw.fuse(lambda k: x * w * k)(2.0), lambda x, w: x * w * 2),
    "complex": (lambda x, w: lw.exp(x * (w + 1j)).imag, lambda x, w: jnp.exp(x * (w + 1j)).imag),
    "vjp": (lambda x, w: lw.vjp(ops.tanh, x)[1](x * w)[0], lambda x, w: x * w / jnp.cosh(x) ** 2),
}


@pytest.mark.sample(1)
@pytest.mark.parametrize("name", PAIRS)
def test_each_kind_of_function(draw, name):
    x, w = draw(2, 4, 6), draw(6)

    def everything(f):
        gradient = jax.value_and_grad(lambda x, w: jnp.sin(f(x, w)).sum(), (0, 1))
        return jax.jit(jax.vmap(gradient, (0, None)))(x, w)

    assert_close(*map(everything, PAIRS[name]))


@pytest.mark.sample(0)
def test_loops_of_both_kinds(draw):
    def step(x, k):
        for _ in range(30):
            x = x * 0.9 + 0.01 * k
        return x + x[k]

    def everything(f):
        return jax.jit(jax.value_and_grad(lambda x: jax.lax.fori_loop(0, 4, lambda k, x: f(x, k), x).sum()))(x)

    x = draw(5)
    assert_close(everything(lw.fuse(step)), everything(step))


@lw.kernel
def add_into(x, total):
    total[0] += x[lw.global_id()]


@lw.fuse
def added(x, total):
    total = total.copy()
    add_into(x, total, grid=len(x))
    return total


def test_a_kernel_writes_a_copy(draw):
    x, total, compiled = jnp.array([4.0, 5.0]), jnp.array([100.0]), jax.jit(added)
    assert [compiled(x, total).item() for _ in range(2)] == [109, 109] and total.item() == 100
    batch = jnp.arange(6.0).reshape(2, 3)
    assert jax.vmap(added, (1, None))(batch, total).tolist() == [[103], [105], [107]]
    assert jax.grad(lambda x: added(x, total)[0] * 3)(x).tolist() == [3, 3]
    with pytest.raises(lw.ArgumentError, match=r"lw\.fuse"):
        jax.jit(lambda x, total: add_into(x, total, grid=2))(x, total)


@lw.kernel
def cube(x, out):
    out[lw.global_id()] = x[lw.global_id()] ** 3


def launching(x):
    out = np.empty_like(x)
    cube(x, out, grid=len(x))
    return out, (x * 2, 5.0)


def in_python(x):
    return np.array([each**3 for each in x.tolist()], np.float32), (np.asarray(x) * 2, 5.0)


@pytest.mark.sample(1)
@pytest.mark.filterwarnings("ignore::lanewise.PerformanceWarning")
@pytest.mark.parametrize("forward", [launching, lambda x: (ops.powi(x, 3), (x * 2, 5.0)), in_python])
@pytest.mark.parametrize("is_inside", [False, True])
def test_a_custom_vjp(draw, forward, is_inside):
    own, x = lw.custom_vjp(forward, lambda g, saved, x: g * saved[0] * saved[1], saves=True), draw(2, 4)
    f = lw.fuse(lambda x: own(x + 0)) if is_inside else own
    found = jax.jit(jax.vmap(jax.value_and_grad(lambda x: f(x).sum())))(x)
    assert_close(found, ((x**3).sum(1), 10 * x))
    assert is_inside or forward is in_python or is_native(f, x[0])


@functools.partial(jax.tree_util.register_dataclass, data_fields=["w", "b"], meta_fields=[])
@dataclasses.dataclass(frozen=True, eq=False)
class Linear:
    w: object
    b: object

    def plain(self, x):
        return x @ self.w + self.b

    fused = lw.fuse(plain)


@pytest.mark.sample(0)
def test_a_model_that_is_a_tree(draw):
    model, x = Linear(draw(3, 2), draw(2)), draw(5, 3)

    def gradient(name):
        step = jax.checkpoint(lambda model, x: getattr(model, name)(x))
        return jax.grad(jax.jit(lambda model: (jax.vmap(step, (None, 0))(model, x) ** 2).sum()))(model)

    assert_close(gradient("fused"), gradient("plain"))


@pytest.mark.sample(0)
def test_a_size_from_a_float(draw):
    first, x = lw.fuse(lambda x, share: x[: int(share * len(x))] * share), draw(8)
    assert_close(jax.jit(jax.grad(lambda x: first(x, 0.5).sum()))(x), (jnp.arange(8) < 4) * jnp.float32(0.5))
    with pytest.raises(lw.ArgumentError):
        jax.jit(first)(x, jnp.float32(0.5))


@pytest.mark.sample(0)
def test_a_second_derivative(draw):
    x, w = draw(3, 4), draw(4, 2)

    def second(f):
        return jax.grad(lambda x: (jax.grad(lambda x: f(x, w).sum())(x) ** 2).sum())(x)

    assert_close(second(lw.fuse(lambda x, w: np.sin(x @ w))), second(lambda x, w: jnp.sin(x @ w)))


def test_a_python_number_stays_weak(draw):
    x, f = draw(9).astype(jnp.bfloat16), lw.fuse(lambda x, a, n: x * a + n)
    found, expected = jax.jit(f)(x, 0.375, 2), f(x, 0.375, 2)
    assert found.dtype == jnp.bfloat16 and (found == expected).all()


@pytest.mark.sample(0)
def test_64_bits(draw):
    with jax.enable_x64(True):
        x = draw(7, dtype=np.float64)
        assert_close(jax.jit(jax.grad(lambda x: ops.softmax(x)[0]))(x), jax.grad(lambda x: jax.nn.softmax(x)[0])(x))
    with pytest.raises(Exception, match="jax_enable_x64"):
        jax.jit(lw.fuse(lambda x: x.sum()))(jnp.full(2, 2_000_000_000)).block_until_ready()


@lw.fuse
def positive(k):
    if k[1] < 0:
        raise ValueError("negative")
    return k[1]


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (lambda x, k: ops.gather(x, k), [0, 7], r"BoundsError.*7"),
        (lambda x, k: lw.fuse(lambda x, k: x[int(k[1])])(x, k), [0, 9], r"BoundsError.*9"),
        (lambda x, k: x * positive(k), [0, -1], "ValueError: negative"),
        (lambda x, k: ops.segment_sum(x, k), [3, 1], "segment_sum"),
    ],
)
def test_an_error_reaches_the_caller(draw, function, bad, message):
    compiled, x = jax.jit(function), draw(3)
    with pytest.raises(Exception, match=message):
        compiled(x, jnp.array(bad)).block_until_ready()
    compiled(x, jnp.array([0, 2])).block_until_ready()


@pytest.mark.sample(0)
def test_a_step_that_needs_python_warns(draw):
    x = draw(4, 4) + 4 * jnp.eye(4)
    with pytest.warns(lw.PerformanceWarning, match="Python"):
        assert_close(jax.jit(lw.fuse(lambda x: np.linalg.inv(x * 2)))(x), jnp.linalg.inv(x * 2))


SETTINGS = {"gain": 2}


def test_refusals():
    x, counter = jnp.ones(3), np.zeros(3, np.float32)

    @lw.fuse
    def count(x, counter):
        counter += x

    for function, message in [
        (lambda x: ops.relu(x, out=counter), "out="),
        (lambda x: count(x, counter), "writes `counter`"),
        (lw.fuse(lambda x: x * np.random.default_rng().random()), "pure"),
        (ops.nonzero, "contents"),
    ]:
        with pytest.raises(lw.ArgumentError, match=message):
            jax.jit(function)(x)
    compiled = jax.jit(lw.fuse(lambda x: (x * SETTINGS["gain"]).sum()))
    assert compiled(x) == 6
    SETTINGS["gain"] += 1
    with pytest.raises(lw.ArgumentError, match="has changed"):
        jax.grad(compiled)(x)
    SETTINGS["gain"] -= 1


def test_shard_map():
    mesh, x = jax.sharding.Mesh(jax.devices("cpu")[:1], "a"), jnp.arange(4.0, device=jax.devices("cpu")[0])
    mapped = jax.shard_map(bump, mesh=mesh, in_specs=(jax.P("a"), jax.P()), out_specs=jax.P("a"))
    assert jax.jit(jax.grad(lambda y: mapped(x, y).sum()))(x[:1] + 2).tolist() == [6]


@pytest.mark.parametrize("kind", ["fused", "custom_vjp"])
@pytest.mark.sample(1)
def test_a_result_that_a_batch_shares(draw, kind):
    def pair(x, w):
        return x * w, w * w

    def backward(gradient, x, w):
        return gradient[0] * w, gradient[0] * x + 2 * gradient[1] * w

    def total(function, x, w):
        return sum((y * y).sum() for y in jax.vmap(jax.vmap(function, (0, None)), (1, None))(x, w))

    ours, x, w = lw.fuse(pair) if kind == "fused" else lw.custom_vjp(pair, backward), draw(2, 3, 4), draw(4)
    assert_close(*(jax.jit(jax.grad(functools.partial(total, each), (0, 1)))(x, w) for each in (ours, pair)))


def test_what_to_do_about_a_traced_axis_or_a_call_of_jax():
    with pytest.raises(lw.ArgumentError, match="static_argnums"):
        jax.jit(lw.fuse(lambda x, axis: x.sum(axis=axis)))(jnp.ones(3), 0)
    with pytest.raises(lw.ArgumentError, match="use NumPy's function"):
        jax.jit(lambda x, w: lw.fuse(lambda x: x * jnp.exp(w))(x))(jnp.ones(3), jnp.ones(3))


@pytest.mark.skipif(not hasattr(jax, "shard_map"), reason="needs a newer JAX")
@pytest.mark.parametrize("function", [lw.fuse(lambda x: x * x), lw.custom_vjp(lambda x: x * x, lambda g, x: 2 * g * x)])
@pytest.mark.sample(1)
def test_shard_map_without_jit(function):
    mesh, x = jax.sharding.Mesh(jax.devices("cpu")[:1], ("a",)), np.arange(4, dtype=np.float32)
    assert jax.shard_map(function, mesh=mesh, in_specs=jax.P("a"), out_specs=jax.P("a"))(x).tolist() == [0, 1, 4, 9]


def test_is_on_one_tracer_that_is_passed_twice_is_refused():
    function, x = lw.fuse(lambda a, b: a + 1 if a is b else a - b), jnp.arange(3.0)
    assert jax.jit(function)(x, x + 1).tolist() == [-1, -1, -1]
    with pytest.raises(lw.ArgumentError, match="with `is`"):
        jax.jit(lambda a: function(a, a))(x)
