"""Opening an adapter through wgpu, and finding out what it can do."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from lanewise.backends.webgpu.target import STANDARD, Target
from lanewise.errors import BackendError

_FEATURES = ("shader-int64", "shader-f64", "shader-int64-atomic-all-ops", "subgroup")
_NVIDIA = 0x10DE
_LLVMPIPE_NESTING = 76
"""Mesa's software driver ignores the conditions of blocks that lie 80 deep, and adds a few of its own."""
_BINDINGS = "max-storage-buffers-per-shader-stage"
_DEFAULT_LIMITS = {
    "max-compute-invocations-per-workgroup": STANDARD.largest_workgroup,
    "max-compute-workgroup-size-x": STANDARD.largest_workgroup,
    "max-compute-workgroup-storage-size": STANDARD.shared_bytes,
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
    with _without_a_display():
        return _open(baseline)


def _open(baseline: bool) -> Opened:
    try:
        wgpu = importlib.import_module("wgpu")
        native = importlib.import_module("wgpu.backends.wgpu_native")
        # OpenGL has too little, and merely looking for it opens a display. This fails if wgpu is already in use.
        with contextlib.suppress(RuntimeError):
            native.extras.set_instance_extras(backends=["Primary"])
    except (ImportError, OSError) as error:
        raise BackendError(
            f"The webgpu backend needs the wgpu package: {error}.",
            'run `pip install ".[webgpu]"` in your clone of Lanewise.',
        ) from None
    try:
        adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
        is_llvmpipe = adapter.info["vendor"] == "llvmpipe"
        # The status takes a binding.
        least = _DEFAULT_LIMITS | {_BINDINGS: min(STANDARD.bindings + 1, adapter.limits[_BINDINGS])}
        features = [] if baseline else [name for name in _FEATURES if name in adapter.features]
        device = adapter.request_device_sync(required_features=features, required_limits=least if baseline else {})
    except (RuntimeError, wgpu.GPUError) as error:
        raise BackendError(
            f"WebGPU found no adapter that works: {error}",
            "install a Vulkan, Metal or Direct3D 12 driver. Debian's mesa-vulkan-drivers has one that needs no GPU.",
        ) from None
    limits, int64 = device.limits, "shader-int64" in features
    target = replace(
        STANDARD,
        has_int64=int64,
        has_float64=int64 and "shader-f64" in features,
        has_atomics64="shader-int64-atomic-all-ops" in features,
        has_subgroups="subgroup" in features and _has_subgroups_of_32(adapter.info),
        largest_workgroup=min(limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"]),
        shared_bytes=limits["max-compute-workgroup-storage-size"],
        bindings=limits[_BINDINGS] - 1,
        parameter_bytes=min(limits["max-uniform-buffer-binding-size"], STANDARD.parameter_bytes),
    )
    if is_llvmpipe:
        target = replace(
            target,
            nesting=_LLVMPIPE_NESTING,
            jumps_nest=True,
            cuts_loops=True,
            inlines_uniforms=True,
            vector_lanes=16,
        )
    return Opened(device, f"{adapter.info['device']}, {adapter.info['backend_type']}", target)


@contextlib.contextmanager
def _without_a_display() -> Iterator[None]:
    """Mesa's layer that orders devices asks Wayland, which prints an error where there is no desktop session."""
    settings = ("XDG_RUNTIME_DIR", "DISPLAY", "NODEVICE_SELECT", "MESA_VK_DEVICE_SELECT", "DRI_PRIME")
    if any(name in os.environ for name in settings):
        yield
        return
    os.environ["NODEVICE_SELECT"] = "1"
    try:
        yield
    finally:
        del os.environ["NODEVICE_SELECT"]


def _has_subgroups_of_32(info: Mapping[str, Any]) -> bool:
    """wgpu does not report the sizes. AMD and Intel choose one for each shader, so no probe could vouch for them."""
    return bool(info["vendor_id"] == _NVIDIA or info["device"].startswith("Apple M"))
