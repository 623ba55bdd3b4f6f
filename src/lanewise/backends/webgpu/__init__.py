"""Any vendor's GPU: WGSL, compiled and launched through wgpu."""

from lanewise import options
from lanewise.backends.webgpu.backend import WebGpuBackend
from lanewise.backends.webgpu.generate import emit

__all__ = ["WebGpuBackend", "emit", "open"]


def open() -> WebGpuBackend:
    return WebGpuBackend(baseline=options.webgpu_baseline())
