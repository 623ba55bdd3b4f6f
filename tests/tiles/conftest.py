"""A test that takes `run` launches its kernels on every backend, and on a GPU in each of the three ways that it has."""

from contextlib import nullcontext

import pytest
from support.tiles import on_the_gpu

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
