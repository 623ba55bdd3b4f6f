"""Opening an adapter through wgpu, and finding out what it can do."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from lanewise.backends.webgpu.target import STANDARD, Target
from lanewise.errors import BackendError

_FEATURES = ("shader-int64", "shader-f64", "shader-int64-atomic-all-ops", "subgroup")
_NVIDIA = 0x10DE
_LLVMPIPE_NESTING = 76
"""Mesa's software driver ignores the conditions of blocks that lie 80 deep, and adds a few of its own."""
_DEFAULT_LIMITS = {
    "max-compute-invocations-per-workgroup": STANDARD.workgroup_size,
    "max-compute-workgroup-size-x": STANDARD.workgroup_size,
    "max-compute-workgroup-storage-size": STANDARD.shared_bytes,
    "max-storage-buffers-per-shader-stage": STANDARD.bindings,
    "max-uniform-buffer-binding-size": STANDARD.parameter_bytes,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-buffer-size": 256 << 20,
}


class Opened(NamedTuple):
    device: Any
    description: str
    target: Target
    """As far as the adapter says. How it treats floats is for the probe to find."""


def open_adapter(baseline: bool) -> Opened:
    """With `baseline`, the device has WebGPU's default limits and no optional feature."""
    try:
        wgpu = importlib.import_module("wgpu")
        native = importlib.import_module("wgpu.backends.wgpu_native")
        # OpenGL has too little, and merely looking for it opens a display. This fails if wgpu is already in use.
        with contextlib.suppress(RuntimeError):
            native.extras.set_instance_extras(backends=["Primary"])
    except (ImportError, OSError) as error:
        raise BackendError(
            f"The webgpu backend needs the wgpu package: {error}.", "run `pip install 'lanewise[webgpu]'`."
        ) from None
    try:
        adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
        features = [] if baseline else [name for name in _FEATURES if name in adapter.features]
        device = adapter.request_device_sync(
            required_features=features, required_limits=_DEFAULT_LIMITS if baseline else {}
        )
    except (RuntimeError, wgpu.GPUError) as error:
        raise BackendError(
            f"WebGPU found no adapter that works: {error}",
            "install a Vulkan, Metal or Direct3D 12 driver. Debian's mesa-vulkan-drivers has one that needs no GPU.",
        ) from None
    limits, int64 = device.limits, "shader-int64" in features
    target = Target(
        int64=int64,
        float64=int64 and "shader-f64" in features,
        atomics64="shader-int64-atomic-all-ops" in features,
        subgroups="subgroup" in features and _has_subgroups_of_32(adapter.info),
        workgroup_size=min(limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"]),
        shared_bytes=limits["max-compute-workgroup-storage-size"],
        bindings=limits["max-storage-buffers-per-shader-stage"],
        parameter_bytes=min(limits["max-uniform-buffer-binding-size"], STANDARD.parameter_bytes),
    )
    if adapter.info["vendor"] == "llvmpipe":
        target = target._replace(nesting=_LLVMPIPE_NESTING, jumps_nest=True)
    return Opened(device, f"{adapter.info['device']}, {adapter.info['backend_type']}", target)


def _has_subgroups_of_32(info: Mapping[str, Any]) -> bool:
    """wgpu does not report the sizes. AMD and Intel choose one for each shader, so no probe could vouch for them."""
    return bool(info["vendor_id"] == _NVIDIA or info["device"].startswith("Apple M"))
