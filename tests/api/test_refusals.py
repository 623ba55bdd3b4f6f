"""Near misses of the public names either work, or raise a `lw.Error` with a fix."""

import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops


def test_an_unknown_op_is_an_error_and_a_key_error():
    with pytest.raises(KeyError, match=r"(?s)'softmx'.*Fix: did you mean 'lanewise.nn.softmax'") as caught:
        lw.registry["softmx"]
    assert isinstance(caught.value, lw.ArgumentError)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert "nope" not in lw.registry and [] not in lw.registry
    assert lw.registry.get("nope") is None


@pytest.mark.parametrize("call", [lambda f, x: lw.fuse(f)(x), lw.vjp], ids=["fuse", "vjp"])
def test_size_is_no_method_of_a_traced_array(call):
    def mean(x):
        return x.sum() / x.size(0)

    with pytest.raises(lw.ArgumentError, match=r"Fix: use `\.shape\[axis\]`"):
        call(mean, np.ones(3))


def test_a_functions_own_type_error_stays_as_it_is():
    def wrong(x):
        return x.ndim()

    with pytest.raises(TypeError, match="not callable") as caught:
        lw.fuse(wrong)(np.ones(3))
    assert not isinstance(caught.value, lw.Error)


def test_jax_cannot_take_a_traced_array():
    jnp = pytest.importorskip("jax.numpy")
    for function in (lambda x: jnp.exp(x), lambda x: jnp.where(x > 0, x, 0)):
        with pytest.raises(lw.ArgumentError, match=r"Fix: use `lanewise\.ops`"):
            lw.fuse(function)(np.ones(3))


def test_an_array_is_not_made_by_calling_its_class():
    with pytest.raises(lw.ArgumentError, match=r"Fix: use `lw\.asarray`"):
        lw.Array([1, 2])


def test_an_array_is_still_a_key_and_an_operand_of_other_arrays():
    x = lw.asarray([1.0, 2.0], backend="cpu")
    assert {x: "found"}[x] == "found"
    assert x not in (None, "x")
    assert (x == np.array([1.0, 3.0])).tolist() == [True, False]
    assert lw.fuse(lambda y: x * y)(np.array([3.0, 4.0])).tolist() == [3, 8]


def test_math_on_numbers_alone_fills_out():
    out = np.zeros(2)
    assert lw.sqrt(4.0, out=out) is out
    assert out.tolist() == [2, 2]


@pytest.mark.sample(host=2)
def test_an_empty_list_passes_for_no_indices(backend):
    x = np.ones((3, 2), np.float32)
    no_edges = SimpleNamespace(indptr=[0, 0, 0], indices=[], data=x[0, :0], shape=(2, 2))
    assert ops.gather(x, [], backend=backend).shape == (0, 2)
    assert ops.gather(x, [], axis=1, backend=backend).shape == (3, 0)
    assert ops.embedding(x, [], backend=backend).shape == (0, 2)
    assert ops.cross_entropy(x[:0], [], backend=backend).shape == (0,)
    assert ops.compact(x[:0], [], backend=backend).shape == (0, 2)
    assert ops.scatter_add(x.copy(), [], 5.0, backend=backend).tolist() == x.tolist()
    assert ops.bincount([], minlength=2, backend=backend).tolist() == [0, 0]
    assert ops.bfs(no_edges, 1, backend=backend).tolist() == [-1, 0]
    assert ops.spmv(no_edges, x[0], backend=backend).tolist() == [0, 0]
    with pytest.raises(lw.ArgumentError, match="must hold integers"):
        ops.gather(x, [1.0], backend=backend)


def test_a_matrixs_entries_past_its_last_row_are_ignored(backend):
    csr = SimpleNamespace(
        indptr=np.int32([0, 1, 2]), indices=np.int32([1, 0, 99, -4]), data=np.float32([1, 2, np.nan, 4]), shape=(2, 2)
    )
    assert ops.spmv(csr, np.float32([1, 10]), backend=backend).tolist() == [10, 2]
    assert ops.spmv(csr, np.float32([[1, 3], [10, 30]]), backend=backend).tolist() == [[10, 30], [2, 6]]
    assert ops.bfs(csr, 0, backend=backend).tolist() == [0, 1]


@pytest.mark.parametrize("library", ["numpy", "torch", "lanewise"])
def test_the_source_of_bfs_may_be_an_array_without_axes(library):
    asarray = pytest.importorskip(library).asarray
    path = SimpleNamespace(indptr=np.array([0, 1, 2, 2]), indices=np.array([1, 2]), shape=(3, 3))
    hops = ops.bfs(path, asarray(1))
    assert isinstance(hops, np.ndarray) and hops.tolist() == [-1, 0, 1]
    with pytest.raises(lw.ArgumentError, match=r"`source` of bfs is 0\.5"):
        ops.bfs(path, asarray(0.5))


@pytest.mark.parametrize("method", ["count", "find"])
def test_a_matchers_error_names_the_method_called(method):
    with pytest.raises(lw.ArgumentError, match=f"`{method}` takes bytes"):
        getattr(ops.Matcher(["a"]), method)("text")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.sample(0)
def test_a_forked_child_neither_lists_nor_waits_for_its_parents_devices():
    if not {"cuda", "webgpu"} & set(lw.backends()):
        pytest.skip("needs a device")
    script = """
import os, lanewise as lw
lw.backends()
if not os.fork():
    lw.synchronize()
    print(*lw.backends(), flush=True)
    os._exit(0)
os.wait()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["cpu", "reference", "debug"]
