"""The peers in CUDA C compile, and give Warp's results and gradients when the same text is compiled for the host."""

import ctypes
import importlib
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import simulation_cases as cases

from lanewise.backends.cuda import nvrtc

ON_HOST = """
#include <math.h>
#define ON_HOST
#define KERNEL extern "C" void
#define FUNC inline
int current_thread;
inline int thread() { return current_thread; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline void atomicAdd(float* total, float value) { *total += value; }
inline void add_from_all(float* total, float value) { *total += value; }
"""


@pytest.fixture
def in_cuda_c(tmp_path, monkeypatch):
    """The peer's module, with a CuPy that runs the threads one by one on the host."""

    def raw_module(code, options):
        subprocess.run(
            ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "peer.so"],
            input=ON_HOST + code,
            text=True,
            check=True,
        )
        library = ctypes.CDLL(tmp_path / "peer.so")

        def launch(name, blocks, threads, arguments):
            arguments = [ctypes.c_void_p(x.ctypes.data) if x.ndim else int(x) for x in arguments]
            for thread in range(blocks[0] * threads[0]):
                ctypes.c_int.in_dll(library, "current_thread").value = thread
                library[name](*arguments)

        return SimpleNamespace(get_function=lambda name: lambda *arguments: launch(name, *arguments))

    makers = {name: getattr(np, name) for name in ("asarray", "empty", "empty_like", "zeros_like")}
    cuda = SimpleNamespace(runtime=SimpleNamespace(deviceSynchronize=lambda: None))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(RawModule=raw_module, cuda=cuda, **makers))
    yield importlib.import_module("simulation_peers.in_cuda_c")
    del sys.modules["simulation_peers.in_cuda_c"]


@pytest.mark.sample(0)
@pytest.mark.parametrize("name", cases.CASES)
def test_cuda_c_compiles(name, in_cuda_c):
    pytest.importorskip("cuda.bindings.nvrtc")
    assert ".entry" in nvrtc.compile_ptx(in_cuda_c.source(name), 90)


@pytest.mark.sample(0)
@pytest.mark.skipif(not shutil.which("g++"), reason="there is no g++")
@pytest.mark.parametrize("name", cases.CASES)
def test_cuda_c_agrees_with_warp(name, in_cuda_c):
    pytest.importorskip("warp")
    given = cases.arguments(name, "tiny", has_gradient=name != "ray_marcher")
    expected = [each.numpy() for each in cases.side("in_warp", "cpu").prepare(*given)()]
    cases.assert_agree(name, in_cuda_c.prepare(*given)(), expected)
