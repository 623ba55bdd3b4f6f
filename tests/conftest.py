"""One suite, run on every backend: a test that takes `backend` runs once on each."""

import gc
import os
import tempfile

import pytest
from support.sampling import sample

import lanewise as lw
from lanewise.backends.cpu import jit
from lanewise.runtime import backends

MARKS = {"cuda": pytest.mark.gpu, "webgpu": pytest.mark.webgpu}
# The debug backend refuses what the others allow, such as a race, so tests ask for it by name.
BACKENDS = [pytest.param(name, marks=MARKS.get(name, ())) for name in backends.NAMES if name != "debug"]


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture(params=["", "x86-64-v2", "x86-64-v3", "x86-64-v4"])
def processor(request, monkeypatch):
    """The host, and each x86 level that it can run. LLVM schedules and allocates registers differently for each."""
    monkeypatch.setenv("LANEWISE_CPU", request.param)
    try:
        jit.current_target()
    except lw.BackendError:
        pytest.skip(f"this machine cannot run {request.param} code")
    return request.param


def pytest_addoption(parser):
    parser.addoption(
        "--cases",
        choices=["all", "sample", "rest"],
        default="all",
        help="run every case, the sample that `make test` runs, or what the sample leaves out",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """It comes before `-k` and `-m`, so that they do not change what is in the sample."""
    if (cases := config.getoption("cases")) != "all":
        wanted = sample(items) if cases == "sample" else set(items) - sample(items)
        config.hook.pytest_deselected(items=[item for item in items if item not in wanted])
        items[:] = [item for item in items if item in wanted]


def pytest_collection_finish():
    """PyTorch, JAX and the cases are a million objects that stay, and each full collection would visit them all."""
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def survivors_frozen():
    """So do the traces and kernels that a file leaves in caches. With them, one `gc.collect()` would take seconds."""
    yield
    gc.collect()
    gc.freeze()


def pytest_configure(config):
    """The suite has a disk cache of its own, which xdist's workers inherit."""
    gc.set_threshold(20_000)  # Compiling makes many objects and few cycles.
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="lanewise-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["LANEWISE_CACHE_DIR"] = folder.name
        os.environ.pop("LANEWISE_CACHE_SIZE", None)
        # PyTorch's and NumPy's idle threads would spin on the cores of the other workers.
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


@pytest.fixture
def monkeypatch(monkeypatch):
    """No key knows of a patch to the compiler, so a test that patches neither reads nor writes the disk cache."""
    monkeypatch.setenv("LANEWISE_CACHE_SIZE", "0")
    return monkeypatch


@pytest.fixture
def cache_folder(monkeypatch, tmp_path):
    """A disk cache for one test. It does not exist yet."""
    monkeypatch.delenv("LANEWISE_CACHE_SIZE")
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and "cuda" not in lw.backends():
        pytest.skip("needs an NVIDIA GPU, its driver and the cuda extra")
    if item.get_closest_marker("webgpu"):
        try:
            backends.get("webgpu")
        except lw.BackendError as error:
            if os.environ.get("LANEWISE_TEST_NEEDS_WEBGPU"):
                pytest.fail(f"LANEWISE_TEST_NEEDS_WEBGPU is set. {error}", pytrace=False)
            pytest.skip(str(error))
