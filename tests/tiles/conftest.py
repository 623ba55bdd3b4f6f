"""A test that takes `run` launches its kernels on every backend, and on a GPU in each of the three ways that it has."""

from contextlib import nullcontext
from dataclasses import replace

import pytest
from support.tiles import on_the_gpu

import lanewise as lw
from lanewise.runtime import backends
from lanewise.templates.products import jobs

_GPUS = [pytest.param(f"cuda {name}".strip(), marks=pytest.mark.gpu) for name in ("", "sm_86", "sm_75")]


@pytest.fixture(params=["debug", "cpu", pytest.param("webgpu", marks=pytest.mark.webgpu), *_GPUS])
def run(request, monkeypatch):
    """Make each kernel inside its test, so that it is compiled for this target."""
    backend, _, architecture = request.param.partition(" ")
    monkeypatch.setenv("LANEWISE_GPU", architecture)

    def launch(kernel, *args, **options):
        with on_the_gpu(args) if backend == "cuda" else nullcontext(args) as placed:
            kernel(*placed, backend=backend, **options)

    launch.backend = backend
    return launch


DEVICES = ["debug", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("sm_90", "sm_86", "sm_75"))]


@pytest.fixture(params=DEVICES)
def call(request, monkeypatch):
    """Runs a function fused, on a GPU with some architecture's code, or on the debug backend with Hopper's plans."""
    name, traits_of = request.param, backends.traits_of
    jobs._specialize.cache_clear()
    if name == "debug":
        hopper = {"has_tensor_cores": True, "has_warpgroups": True}
        monkeypatch.setattr(backends, "traits_of", lambda *args: replace(traits_of(*args), **hopper))
    elif name != "sm_90":
        monkeypatch.setenv("LANEWISE_GPU", name)

    def run(function, *arrays, math="accurate"):
        if name == "debug":
            return lw.fuse(function, math=math)(*arrays, backend="debug")
        with on_the_gpu(arrays) as placed:
            return lw.asarray(lw.fuse(function, math=math)(*placed)).numpy()

    yield run
    jobs._specialize.cache_clear()
