"""`lw.Array`: its views against NumPy's, and its exports."""

import pickle
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest

import lanewise as lw
from lanewise import ops

HOST = np.arange(-60, 60, dtype=np.float32).reshape(4, 5, 6)
VIEWS = [
    lambda a: a[1],
    lambda a: a[-1, 2, np.int64(3), ...],
    lambda a: a[::-1, 1:4, ::2],
    lambda a: a[..., None, 5:1:-3],
    lambda a: a[3:1],
    lambda a: a[:99, -99:],
    lambda a: a.T[1:],
    lambda a: a.transpose(1, -1, 0),
    lambda a: a.transpose((2, 0, 1)).reshape(6, -1),
    lambda a: a.T.reshape((10, 12)),
    lambda a: a[:, :0].reshape(0, 7),
]


@pytest.mark.parametrize("view", VIEWS)
def test_views_are_numpys(backend, view):
    got, want = view(lw.asarray(HOST, backend=backend)), view(HOST)
    for same in (got, got.contiguous(), pickle.loads(pickle.dumps(got))):
        assert same.device == got.device
        np.testing.assert_array_equal(same.numpy(), want, strict=True)
    np.testing.assert_array_equal(ops.relu(got, backend=backend).numpy(), np.maximum(want, 0))


def test_a_reshape_copies_only_when_numpys_does():
    random = np.random.default_rng(0)
    for _ in range(500):
        key = tuple(slice(None, None, random.choice([1, 1, 1, 2, -1, 9])) for _ in range(3))
        host = HOST[key].transpose(random.permutation(3) if random.random() < 0.3 else (0, 1, 2))
        shape = [host.size]
        for _ in range(3):
            shape.append(int(random.choice([n for n in range(1, shape[0] + 1) if shape[0] % n == 0])))
            shape[0] //= shape[-1]
        got, want = lw.asarray(host, backend="cpu").reshape(shape).numpy(), host.reshape(shape)
        np.testing.assert_array_equal(got, want)
        assert np.shares_memory(got, HOST) == np.shares_memory(want, HOST)


def test_a_write_to_a_view_reaches_the_array(backend):
    x = lw.zeros((2, 3), lw.f32, backend=backend)
    ops.relu(lw.asarray(np.float32([1, 2]), backend=backend), out=x.T[1], backend=backend)
    assert [row.numpy().tolist() for row in x] == [[0, 1, 0], [0, 2, 0]]


@pytest.mark.parametrize(
    "bad",
    [
        *(lambda a, key=key: a[key] for key in [4, -5, (0, 0, 0, 0), (..., ...), 1.0, [0.5], slice(0, 1, 0)]),
        *(lambda a, shape=shape: a.reshape(shape) for shape in [7, (-1, -1), (-2, -60), (0, -1), "x"]),
        *(lambda a, axes=axes: a.transpose(axes) for axes in [(0, 1), (0, 0, 1), (0, 1, 3), (0, 1, -4)]),
    ],
)
def test_a_bad_view_is_refused(bad):
    with pytest.raises(lw.ArgumentError):
        bad(lw.asarray(HOST, backend="cpu"))


def test_an_export_shares_memory_until_another_thread_lets_go():
    host = HOST.copy()
    alive, shared = weakref.ref(host), [np.from_dlpack(lw.asarray(host, backend="cpu")[1:, ::-2])]
    host[1, 4, 0] = 1234
    del host
    assert shared[0][0, 0, 0] == 1234 and alive() is not None
    thread = threading.Thread(target=shared.clear)
    thread.start()
    thread.join()
    assert alive() is None


def test_an_export_keeps_read_only_and_copies_on_request():
    x = lw.asarray(np.frombuffer(b"abc", np.uint8), backend="cpu")
    assert not np.from_dlpack(x).flags.writeable and not hasattr(x, "__cuda_array_interface__")
    assert not np.shares_memory(np.from_dlpack(x, copy=True), x.numpy())
    with pytest.raises(BufferError):
        x.__dlpack__(dl_device=(2, 0))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "bool", "uint8", "int64"])
def test_to_torch_and_back_without_a_copy(dtype):
    torch = pytest.importorskip("torch")
    tensor = torch.arange(6).reshape(2, 3).to(getattr(torch, dtype)).T
    back = torch.from_dlpack(lw.asarray(tensor, backend="cpu"))
    assert back.data_ptr() == tensor.data_ptr() and back.dtype == tensor.dtype and torch.equal(back, tensor)


def test_exports_may_outlive_the_interpreter_and_no_library_is_imported():
    script = """
import sys, numpy as np, lanewise as lw
x = lw.zeros(4, lw.f32, backend="cpu")
sys.kept = np.from_dlpack(x), x.__dlpack__(), lw.asarray(bytearray(4), backend="cpu")
assert not {"torch", "jax", "cupy"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")


def test_one_element_is_a_python_number(backend):
    x = lw.asarray(np.array([0.0, 2.5], np.float32), backend=backend)
    assert (bool(x[:1]), bool(x[1]), int(x[1]), float(x[1]), x[1].item()) == (False, True, 2, 2.5, 2.5)
    assert x.tolist() == [0, 2.5]
    with pytest.raises(lw.ArgumentError, match="not one number"):
        bool(x)


def test_its_dtype_equals_numpys_and_pytorchs():
    torch = pytest.importorskip("torch")
    dtype = lw.asarray(HOST, backend="cpu").dtype
    for same in (lw.f32, np.float32, HOST.dtype, "float32", torch.float32):
        assert (dtype == same, same == dtype, dtype != same) == (True, True, False)
    for other in (lw.i32, np.float64, np.dtype("i4"), np.floating, float, "text", torch.int32, None, 3):
        assert (dtype == other, other == dtype, dtype != other) == (False, False, True)
    assert np.dtype(dtype) is HOST.dtype
    assert lw.index != lw.i64
