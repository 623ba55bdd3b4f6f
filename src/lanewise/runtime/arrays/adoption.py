"""`lw.asarray`: another library's array, or host data, as a `lw.Array`."""

from __future__ import annotations

import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.backends.interface import HOST, Device, View
from lanewise.errors import ArgumentError, BackendError
from lanewise.runtime import backends
from lanewise.runtime.arrays import library_of, refuse_items
from lanewise.runtime.arrays.host import Converted, view_of_numpy
from lanewise.runtime.arrays.meanings import Refused, refuse_attachments
from lanewise.runtime.arrays.own import OWN, OwnArray, device_of, placed


class _Borrowed:
    """Another library's device memory, which goes back only when queued kernels are done with it."""

    def __init__(self, keeper: Any, device: Device) -> None:
        self._keeper, self._device, self._backend = keeper, device, backends.owner_of(device)
        self._is_exported = False

    def mark_exported(self) -> None:
        self._is_exported = True

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if is_finalizing() or not hasattr(self, "_backend"):
            return
        with suppress(BackendError):  # After a fork or a fault, nothing is running.
            if self._is_exported:
                self._backend.synchronize(self._device)
            else:
                self._backend.finish(0, self._device)


def asarray(x: Any, backend: str | None = None) -> Any:
    """Any array, or a list of numbers, as a `lw.Array` that shares its memory.

    It is copied to reach another backend's memory. Byte-swapped or unaligned data gives a read-only copy.

    >>> lw.asarray(np.ones(4, np.float32), backend="cpu").dtype
    f32
    """
    array = x if isinstance(x, OwnArray) else _adopted(x)
    view = array._view
    stays = isinstance(x, OwnArray) or view.device != HOST
    if (backend is None and stays) or view.device.kind == (device := device_of(backend)).kind:
        return array
    return placed(array.numpy(), device)


def _adopted(x: Any) -> Any:
    library = library_of(x)
    if isinstance(library, Refused):
        refuse_attachments(x, "x")
        library = library.plain
    view = _converted(x) if library is None else library.view(x, "x")
    if isinstance(view.owner, Converted):  # What is written to the copy would not reach `x`.
        return OWN.wrap(replace(view, owner=view.owner.copy))
    if library is None:
        return OWN.wrap(view)
    loan = library.lend(view)
    owner = loan or view.owner
    if view.device != HOST:
        backends.owner_of(view.device).wait_for(0, library.stream(view.device), view.device)
        owner = _Borrowed(owner, view.device)
    return OWN.wrap(replace(view, owner=owner), loan)


def _converted(x: Any) -> View:
    if isinstance(x, list | tuple):
        refuse_items("x", x)
    try:
        view = view_of_numpy(np.asarray(x), "x")
    except ArgumentError:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        raise ArgumentError(f"`x` is not an array: {error}", "pass an array or a list of numbers.") from None
    # Nothing tells whether `__array__` gave the object's own memory or a copy.
    return replace(view, writable=False) if hasattr(x, "__array__") and not isinstance(x, np.generic) else view
