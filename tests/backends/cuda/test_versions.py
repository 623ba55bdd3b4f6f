"""Which bindings, drivers and GPUs are usable, and what the others are told. No GPU is needed."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.lazy_gpu import LazyDriver

import lanewise as lw
from lanewise.backends import cuda
from lanewise.backends.cuda import driver, nvrtc
from lanewise.runtime import backends

bindings = pytest.importorskip("cuda.bindings.driver")
nvrtc_bindings = pytest.importorskip("cuda.bindings.nvrtc")


@pytest.fixture
def machine(monkeypatch):
    """A function that pretends a driver and GPUs."""
    nvrtc.version()  # Its module must load beside the real driver's.

    def pretend(version=13000, architectures=(90,), cuda_version=12090, nvrtc_major=12, nvrtc_minor=6):
        lazy = LazyDriver(bindings, version, architectures)
        lazy.CUDA_VERSION = cuda_version
        monkeypatch.setattr(nvrtc, "version", lambda: (nvrtc_major, nvrtc_minor))
        monkeypatch.setitem(sys.modules, "cuda.bindings.driver", lazy)
        monkeypatch.setattr(backends, "_opened", {})
        monkeypatch.setattr(backends, "NAMES", ("cuda",))
        return lazy

    return pretend


def test_the_bindings_have_every_name_that_is_used():
    texts = [path.read_text("utf-8") for path in Path(cuda.__file__).parent.rglob("*.py")]
    chains = {ast.unparse(node) for text in texts for node in ast.walk(ast.parse(text)) if type(node) is ast.Attribute}
    names = {found[1] for chain in chains if (found := re.search(r"api(?:\(\))?\.([\w.]+)$", chain))}
    for text in texts:
        names |= {f"CUdevice_attribute.CU_DEVICE_ATTRIBUTE_{x}" for x in re.findall(r'_attribute\("(\w+)"', text)}
    if bindings.CUDA_VERSION >= 13000:  # These are only compared as text, and some are new in CUDA 13.
        names |= {f"CUresult.CUDA_ERROR_{name}" for name in driver._FIXES}
    assert {"cuInit", "nvrtcVersion", "CUevent_flags.CU_EVENT_DISABLE_TIMING"} < names
    for name in names:
        found = nvrtc_bindings if name.startswith("nvrtc") else bindings
        for part in name.split("."):
            found = getattr(found, part)


@pytest.mark.parametrize(("version", "cuda_version"), [(12020, 12090), (13000, 12090), (13000, 13050)])
def test_a_driver_as_new_as_the_bindings_major_version_is_enough(machine, version, cuda_version):
    lazy, asked = machine(version, cuda_version=cuda_version), []
    lazy.cuGetProcAddress = lambda name, wanted, flags: asked.append(wanted) or (lazy.ok, 8, None)
    assert "cuda" in lw.backends() and driver.Driver().raw
    assert 12000 <= max(asked) <= version  # The driver refuses to be asked for a later version than its own.


@pytest.mark.parametrize(("version", "cuda_version", "said"), [(12090, 13050, "12.9"), (12000, 12090, "12.0")])
def test_an_older_driver_is_refused(machine, version, cuda_version, said):
    machine(version, cuda_version=cuda_version)
    with pytest.raises(lw.BackendError, match=rf"(?s)driver is for CUDA {said}\..*cuda12"):
        cuda.open()


def test_an_nvrtc_that_miscompiles_is_refused(machine):
    machine(nvrtc_minor=4)
    with pytest.raises(lw.BackendError, match=r"(?s)NVRTC 12\.4 is too old.*pip install"):
        cuda.open()


def test_the_driver_must_be_as_new_as_the_nvrtc_that_was_loaded(machine):
    machine(12090, nvrtc_major=13)
    with pytest.raises(lw.BackendError, match=r"(?s)NVRTC 13.*uninstall nvidia-cuda-nvrtc"):
        cuda.open()


@pytest.mark.parametrize(("architecture", "fix"), [(61, 'backend="cpu"'), (70, "cuda12"), (990, "upgrade")])
def test_a_gpu_that_cannot_be_compiled_for_is_not_offered(machine, monkeypatch, architecture, fix):
    monkeypatch.setattr(nvrtc, "architectures", lambda: [75, 90])
    machine(architectures=[architecture])
    assert "cuda" not in lw.backends()
    with pytest.raises(lw.BackendError, match=f"(?s)sm_{architecture}.*{fix}"):
        cuda.open()
    machine(architectures=[architecture, 90])
    assert "cuda" in lw.backends()


@pytest.mark.parametrize(("name", "is_a_fault"), [("ILLEGAL_ADDRESS", True), ("UNKNOWN", False), ("NO_DEVICE", False)])
def test_only_a_kernels_fault_is_sent_to_the_sanitizer(name, is_a_fault):
    error = driver.failure(getattr(bindings.CUresult, f"CUDA_ERROR_{name}"), "work")
    assert ("compute-sanitizer" in str(error)) == is_a_fault


@pytest.mark.gpu
def test_copies_and_launches_keep_their_order_when_the_bindings_have_a_stream_for_each_thread():
    script = """if True:
        import numpy as np, lanewise as lw
        x = np.arange(1 << 24, dtype=np.float32)
        for _ in range(5):
            y = lw.asarray(x, backend="cuda")
            for _ in range(50):
                y = lw.ops.relu(y)
            assert np.array_equal(y.numpy(), x)
            x = x[::-1].copy()
    """
    environment = {**os.environ, "CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM": "1"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
