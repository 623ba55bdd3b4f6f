"""One short test of each thing that the processor or the system could break. Run these first on a new machine."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as lw
from lanewise import ops
from lanewise.backends.cpu import target

IS_X86 = target.host_architecture() == "x86_64"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def four_threads(monkeypatch):
    monkeypatch.setenv("LANEWISE_THREADS", "4")


def test_a_matrix_product(rng, four_threads):
    a, b = (rng.integers(-4, 5, shape).astype(np.float32) for shape in ((130, 67), (67, 99)))
    assert_array_equal(ops.matmul(a, b, backend="cpu"), a.astype(int) @ b.astype(int))


def test_attention(rng):
    q, k, v = rng.standard_normal((3, 1, 2, 37, 16), np.float32)
    scores = q.astype(float) @ k.swapaxes(-1, -2) / 4
    weights = np.tril(np.exp(scores))
    expected = weights / weights.sum(-1, keepdims=True) @ v
    assert_allclose(ops.attention(q, k, v, causal=True, backend="cpu"), expected, rtol=0, atol=2e-6)


def test_a_loop_in_a_fused_function(rng):
    def smooth(u):
        steps = 0
        while np.abs(u).max() > 0.5:
            u = 0.25 * (u + u[::-1])
            steps += 1
        return u, steps

    start = 1e6 * rng.standard_normal(50)
    (found, steps), (expected, due) = lw.fuse(smooth)(start, backend="cpu"), smooth(start)
    assert steps == due > 10
    assert_array_equal(found, expected)


def test_atomics_from_several_threads(rng, four_threads):
    @lw.kernel
    def tally(keys, counts, sums, narrow, last):
        i = lw.global_id()
        lw.atomic_add(counts, keys[i], 1)
        lw.atomic_add(sums, keys[i], 0.5)
        narrow[keys[i]] += 1
        lw.atomic_max(last, keys[i], lw.f32(i))

    keys = rng.integers(7, size=200_000)
    counts, sums, narrow, last = (np.zeros(7, dtype) for dtype in (np.int64, np.float64, np.uint16, np.float32))
    tally(keys, counts, sums, narrow, last, grid=len(keys), backend="cpu")
    for found in counts, 2 * sums, narrow:
        assert_array_equal(found, np.bincount(keys))
    assert last.tolist() == [np.flatnonzero(keys == key)[-1] for key in range(7)]


def test_print_and_an_index_error(capsys):
    @lw.kernel
    def show(x, places):
        print("at", lw.global_id(), x[places[lw.global_id()]])

    x = np.array([1.5, -0.25])
    show(x, np.array([1, 0]), grid=2, backend="cpu")
    assert capsys.readouterr().out == "at 0 -0.25\nat 1 1.5\n"
    with pytest.raises(IndexError):
        show(x, np.array([1, 2]), grid=2, backend="cpu")


def test_python_threads_share_a_kernel(four_threads):
    scale = lw.elementwise(lambda x, k: x * k)
    x = np.arange(300_000)
    with ThreadPoolExecutor(3) as pool:
        for k, found in enumerate(pool.map(lambda k: scale(x, k, backend="cpu"), range(9))):
            assert_array_equal(found, x * k)


@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats(narrow):
    x = np.array([0.0, -0.0, 1 + 2**-11, 1 + 3 * 2**-8, 6e-8, 65520, 1e-40, -np.inf], np.float32)
    with np.errstate(over="ignore"):
        expected = x.astype(narrow)
    assert lw.fuse(lambda x: x.astype(narrow))(x, backend="cpu").tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("oldest", [False, True])
def test_rounding_needs_no_c_library(monkeypatch, dtype, oldest):
    """Without SSE4.1, LLVM would call `roundevenf`, which Windows lacks."""
    if oldest:
        monkeypatch.setenv("LANEWISE_CPU", "x86-64" if IS_X86 else "generic")

    @lw.kernel
    def whole(x, out):
        i = lw.global_id()
        out[0, i], out[1, i], out[2, i], out[3, i] = lw.round(x[i]), lw.floor(x[i]), lw.ceil(x[i]), lw.trunc(x[i])

    x = np.array([0, 1e-40, 0.3, 0.5, 1.5, 2.5, 2.7, 2**22 + 0.5, 2**23 + 1, 2**51 + 1.5, 1e30, np.inf], dtype)
    x = np.concatenate([x, -x])
    out = np.empty((4, len(x)), dtype)
    whole(x, out, grid=len(x), backend="cpu")
    assert out.tobytes() == np.array([np.rint(x), np.floor(x), np.ceil(x), np.trunc(x)]).tobytes()
    if oldest and IS_X86:
        assert not re.search(r"llvm\.(roundeven|floor|ceil|trunc)", lw.emit(whole.program(x, out), "llvm"))


def test_another_process_loads_from_the_disk_cache(tmp_path):
    script = "import lanewise as lw, numpy as np, sys; print(lw.ops.relu(np.array([-1.0, 2.0]), backend='cpu'))"
    script += "; print('lanewise.backends.cpu.codegen' in sys.modules)"
    environment = {**os.environ, "LANEWISE_CACHE_DIR": str(tmp_path / "cache")}
    for compiles in True, False:
        done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
        assert done.stdout == f"[0. 2.]\n{compiles}\n", done.stderr
