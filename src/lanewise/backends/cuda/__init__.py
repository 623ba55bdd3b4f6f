"""NVIDIA GPUs: CUDA C++, compiled by NVRTC and launched through the driver API."""

from lanewise.backends.cuda.backend import CudaBackend
from lanewise.backends.cuda.generate import emit
from lanewise.backends.cuda.nvrtc import compile_cubin

__all__ = ["CudaBackend", "compile_cubin", "emit", "open"]


def open() -> CudaBackend:
    return CudaBackend()
