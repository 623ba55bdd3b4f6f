"""The steps for which the host waits for the device."""

from __future__ import annotations

import ctypes
from typing import Any

from lanewise.backends.interface import HOST, Device, View
from lanewise.errors import ArgumentError
from lanewise.runtime import backends
from lanewise.runtime.plan.steps import Check


def check(step: Check, stream: int, *views: Any) -> None:
    flags, *others = views
    if any(_bytes_of(f"`{step.name}`", flags, step.operands[0].type.nbytes, stream)):
        step.fail(*others)


def fetch(view: View, stream: int) -> int:
    """The bits of one element. Any true bool is 1."""
    bits = int.from_bytes(_bytes_of("Python's use of a computed number", view, view.dtype.itemsize, stream), "little")
    return int(bool(bits)) if view.dtype.kind == "b" else bits


def _bytes_of(name: str, view: View, size: int, stream: int) -> bytes:
    if view.device == HOST:
        return ctypes.string_at(view.address, size)
    require_no_capture(name, view.device, stream)
    host = ctypes.create_string_buffer(size)
    backends.owner_of(view.device).download(ctypes.addressof(host), view.address, size, view.device, stream)
    return host.raw


def require_no_capture(name: str, device: Device, stream: int) -> None:
    if backends.owner_of(device).is_capturing(stream, device):
        raise ArgumentError(
            f"{name} waits for a result from the device, which a graph capture cannot.",
            "call it outside the capture.",
        )
