"""Host arrays sent to a device for one launch, and the results brought back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lanewise.backends.interface import Device, DeviceBackend, View
from lanewise.backends.layout import span
from lanewise.runtime.arrays.host import view_of_numpy


def upload_all(views: Sequence[View], backend: DeviceBackend, device: Device) -> list[View]:
    """Device copies with the same strides. Views that share memory on the host share it on the device."""
    copies = list(views)
    for low, high, members in overlapping_groups(views):
        if len(members) == 1 and high - low > 2 * views[members[0]].nbytes:
            copies[members[0]] = _packed(views[members[0]])
            low, high = span(copies[members[0]])
        lead = low % 8 if len(members) > 1 else 0  # Keeps elements of every size aligned.
        memory = backend.allocate(max(lead + high - low, 1), device, 0)
        if high > low:
            backend.upload(memory.address + lead, low, high - low, device, 0)
        for k in members:
            address = memory.address + lead + copies[k].address - low
            copies[k] = replace(copies[k], address=address, device=device, owner=memory)
    return copies


def download(copy: View, host: View, backend: DeviceBackend, stream: int = 0) -> None:
    """Write the elements of a device view, and nothing between them, into a host view of the same shape."""
    low, high = span(copy)
    if high == low:
        backend.finish(stream, copy.device)  # A wait raises the kernels' errors, with or without anything to copy.
        return
    if copy.strides == host.strides and high - low == host.nbytes:
        backend.download(span(host)[0], low, high - low, copy.device, stream)
        return
    scratch = np.empty(high - low, np.uint8)
    backend.download(scratch.ctypes.data, low, high - low, copy.device, stream)
    host.to_numpy()[...] = replace(copy, address=scratch.ctypes.data + copy.address - low, owner=scratch).to_numpy()


def _packed(view: View) -> View:
    return replace(view_of_numpy(view.to_numpy().copy(), ""), dtype=view.dtype)


def overlapping_groups(views: Sequence[View]) -> list[tuple[int, int, list[int]]]:
    groups: list[tuple[int, int, list[int]]] = []
    for (low, high), k in sorted((span(view), k) for k, view in enumerate(views)):
        if groups and low < groups[-1][1]:
            first, last, members = groups.pop()
            groups.append((first, max(last, high), [*members, k]))
        else:
            groups.append((low, high, [k]))
    return groups
