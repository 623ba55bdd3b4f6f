"""JAX arrays in, and JAX arrays out."""

import os
import subprocess
import sys

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops
from lanewise.runtime.arrays.own import OWN, Own

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
HOST = np.arange(-6, 6, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def put(request, jax):
    try:
        device = jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip("needs JAX for CUDA")
    return lambda host: jax.device_put(host, device)


@pytest.mark.parametrize("host", [HOST, HOST[:1], HOST[:0], HOST[2, 2, ...], HOST.astype(lw.bf16.numpy)])
def test_jax_arrays_come_back(jax, put, host):
    x = put(host)
    plain, turned = lw.fuse(lambda x: (ops.relu(x), ops.relu(x).T))(x)
    assert isinstance(plain, jax.Array) and plain.devices() == x.devices() and plain.dtype == x.dtype
    np.testing.assert_array_equal(np.asarray(plain + 1, np.float32), np.maximum(host.astype(np.float32), 0) + 1)
    np.testing.assert_array_equal(np.asarray(turned + 1), np.asarray(plain + 1).T)


def test_nothing_is_copied(put, monkeypatch):
    made, empty = [], Own.empty
    monkeypatch.setattr(Own, "empty", lambda *args: made.append(empty(*args)) or made[-1])
    x = put(HOST)
    assert OWN.view(lw.asarray(x), "x").address == x.unsafe_buffer_pointer()
    assert ops.relu(x).unsafe_buffer_pointer() == OWN.view(made[0], "result").address


def test_pending_work_is_waited_for_and_an_input_may_be_donated_afterwards(jax, put):
    slow = jax.jit(lambda x: jax.lax.fori_loop(0, 2000, lambda _, x: x + 1, x), donate_argnums=0)
    for _ in range(2):
        x = slow(put(np.zeros(1 << 14, np.float32)))
        doubled = ops.residual_add(x, x)
        assert np.all(np.asarray(slow(x)) == 4000) and np.all(np.asarray(slow(doubled)) == 6000)


def test_a_jax_array_is_never_written(put):
    @lw.kernel
    def clear(x):
        x.flat[lw.global_id()] = 0

    x = put(HOST)
    for write in (lambda: clear(x, grid=12), lambda: ops.relu(x, out=x), lambda: clear(lw.asarray(x), grid=12)):
        with pytest.raises(lw.ArgumentError, match="JAX"):
            write()
    np.testing.assert_array_equal(x, HOST)
    out = lw.asarray(np.zeros_like(HOST), backend="cpu" if lw.asarray(x).device == "cpu" else "cuda")
    np.testing.assert_array_equal(ops.relu(x, out=out).numpy(), np.maximum(HOST, 0))


def test_gradients_and_hand_written_steps_see_jax_arrays(jax, put):
    def forward(x):
        assert isinstance(x, jax.Array)
        return x * 3

    triple = lw.custom_vjp(forward, lambda gradient, x: gradient * 3)
    result, pullback = lw.vjp(lambda x: triple(ops.relu(x)), put(HOST))
    np.testing.assert_array_equal(result, 3 * np.maximum(HOST, 0))
    np.testing.assert_array_equal(pullback(put(np.ones_like(HOST)))[0], 3 * (HOST > 0))
    _, pullback = lw.vjp(ops.embedding, put(HOST), put(np.int32([2, 2, 0])))
    gradient = pullback(put(np.ones_like(HOST)))[0]
    assert isinstance(gradient, jax.Array) and gradient.tolist() == [[1] * 4, [0] * 4, [2] * 4]


def test_an_array_without_memory_is_refused(jax):
    for transform in (jax.jit, jax.vmap):
        with pytest.raises(lw.ArgumentError, match="being traced"):
            transform(lw.asarray)(jax.numpy.ones(3))
    (x := jax.numpy.ones(3)).delete()
    with pytest.raises(lw.ArgumentError, match="deleted"):
        ops.relu(x)


@pytest.mark.sample(0)
def test_a_sharded_array_is_refused(jax):
    script = """
import jax, numpy as np, lanewise as lw
from jax.sharding import Mesh, NamedSharding, PartitionSpec
lw.ops.relu(jax.device_put(np.ones(4), NamedSharding(Mesh(jax.devices(), "a"), PartitionSpec("a"))))
"""
    settings = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    done = subprocess.run([sys.executable, "-c", script], env=settings, capture_output=True, text=True, check=False)
    assert "ArgumentError: `x` is sharded over 2 devices" in done.stderr


def test_jaxs_scalar_types_name_dtypes():
    jnp = pytest.importorskip("jax.numpy")
    narrow = lw.fuse(lambda x: x.astype(jnp.bfloat16) if x.dtype == jnp.float32 else x)
    assert narrow(np.ones(2, np.float32)).dtype == jnp.bfloat16
    assert narrow(np.ones(2, np.int32)).dtype == jnp.int32


def test_an_integer_that_jax_would_wrap_is_refused(put):
    x = put(np.full(2, 2_000_000_000, np.int32))
    assert ops.sum(x[:1]).item() == 2_000_000_000
    with pytest.raises(lw.ArgumentError, match=r"(?s)holds 4000000000.*jax_enable_x64"):
        ops.sum(x)
    assert ops.sum(lw.asarray(x)).item() == 4_000_000_000
